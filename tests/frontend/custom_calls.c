// What custom calls print as, and which are refused. tests/end_to_end/ checks their values.
#include "tests/frontend/model.h"

#define CALL(target, attributes)                                                                   \
  MAIN("%x: " VECTOR4,                                                                             \
       "%0 = stablehlo.custom_call @" target "(%x) " attributes " : (" VECTOR4 ") -> " VECTOR4)

#define ORDERED(use) MAIN("%x: " F32, "%first = stablehlo.sine %x : " F32 "\n" use)

Test(custom_calls, control_dep_orders_the_users_of_its_last_operand) {
  EXPECT_PRINTS(ORDERED("%y = stablehlo.custom_call @AwsNeuronControlDep(%first, %x) : (" F32
                        ", " F32 ") -> " F32 "\n"
                        "%0 = stablehlo.cosine %y : " F32),
                "srcs=[v1], dsts=[v5]", "ir.Dependency as m9",
                "v0.add_dep_edge(m9.DependencyEdge(src=v3, dst=v5, idx_map=[], "
                "kind=m9.EdgeKind.ORDERED, predicates=[]))");
}

Test(custom_calls, control_dep_as_an_extra_operand_is_no_source) {
  EXPECT_PRINTS(ORDERED("%y = stablehlo.custom_call @AwsNeuronControlDep(%first) : (" F32
                        ") -> !stablehlo.token\n"
                        "%0 = \"stablehlo.cosine\"(%x, %y) : (" F32 ", !stablehlo.token) -> " F32),
                "srcs=[v1], dsts=[v5]", "DependencyEdge(src=v3, dst=v5");
}

Test(custom_calls, device_print) {
  EXPECT_PRINTS(CALL("AwsNeuronDevicePrint", "{backend_config = \"it's\"}"),
                "srcs=[v1], dsts=[], xla_op='mhlo.device_print', prefix='it\\'s'");
}

Test(custom_calls, a_users_call_keeps_its_scalar_attributes) {
  EXPECT_PRINTS(
      CALL("scale", "{mhlo.backend_config = {by = 0.5 : f32, n = -3 : i32, s = \"text\"}}"),
      "xla_op='mhlo.custom_call', target_name='scale', arguments=[('by', 'float32', 0.5), ('n', "
      "'int32', -3), ]");
  EXPECT_PRINTS(CALL("AwsNeuronCustomOp", "{backend_config = \"version=1.0;name=f;path=lib.so\"}"),
                "target_name='f'");
}

Test(custom_calls, ops_that_jax_wraps) {
  EXPECT_PRINTS(CALL("mhlo.erf", ""), ".erf");
  EXPECT_PRINTS(CALL("stablehlo.tan", ""), "np.tan");
  EXPECT_PRINTS(MAIN("%x: " VECTOR4,
                     "%0:2 = stablehlo.custom_call @mhlo.topk(%x) {mhlo.attributes = {k = 2 "
                     ": i64}} : (" VECTOR4 ") -> (tensor<2xf32>, tensor<2xi32>)"),
                "'mhlo.top_k', k=2, axis=0");
}

Test(custom_calls, native_kernel_is_refused_by_name) {
  expect_refusal(CALL("AwsNeuronCustomNativeKernel", ""), NCC_NATIVE_KERNEL,
                 "@AwsNeuronCustomNativeKernel");
}

Test(custom_calls, host_only_calls_say_how_to_export_without_them) {
  expect_refusal(CALL("lapack_sgeev_ffi", ""), NCC_HOST_ONLY_CALL, "platforms=");
  expect_refusal(CALL("dynamic_ducc_fft", ""), NCC_HOST_ONLY_CALL, "platforms=");
  expect_refusal(CALL("xla_python_cpu_callback", ""), NCC_HOST_ONLY_CALL, "old versions");
}

Test(custom_calls, the_vendors_private_calls_are_not_taken_for_the_users) {
  expect_refusal(CALL("AwsNeuronRmsNormBackward", ""), NCC_PRIVATE_CALL, "plain ops");
  expect_refusal(CALL("AwsNeuronDropoutMaskV1", ""), NCC_PRIVATE_CALL, "@AwsNeuronDropoutMaskV1");
  expect_refusal(CALL("AwsNeuronExit", ""), NCC_PRIVATE_CALL, "not public");
  expect_refusal(CALL("FusedRecv", "{peer_id = 0}"), NCC_PRIVATE_CALL, "not public");
  expect_refusal(CALL("stablehlo.dynamic_top_k", ""), NCC_UNSUPPORTED_SOURCE_OP, "dynamic_top_k");
}

#define ALIAS(index)                                                                               \
  "{output_operand_aliases = [#stablehlo.output_operand_alias<output_tuple_indices = [], "         \
  "operand_index = " index ", operand_tuple_indices = []>]}"

Test(custom_calls, aliases_and_layouts_are_checked) {
  EXPECT_PRINTS(CALL("f", ALIAS("0")), "target_name='f 0=0'");
  expect_refusal(CALL("f", ALIAS("1")), NCC_ILL_TYPED, "out of range");
  expect_refusal(CALL("\"f 0=0\"", ""), NCC_ILL_TYPED, "space");
  expect_refusal(CALL("f", "{operand_layouts = [dense<1> : tensor<1xindex>]}"), NCC_ILL_TYPED,
                 "operand_layouts");
  expect_refusal(CALL("f", "{result_layouts = [dense<0> : tensor<2xindex>]}"), NCC_ILL_TYPED,
                 "result_layouts");
}

Test(custom_calls, an_alias_reaches_into_tuples) {
  EXPECT_PRINTS(
      MAIN("%t: tuple<" F32 ", " VECTOR4 ">, %k: !stablehlo.token, %i: " I32,
           "%0 = stablehlo.custom_call @f(%k, %i, %t) {output_operand_aliases = ["
           "#stablehlo.output_operand_alias<output_tuple_indices = [1], operand_index = 2, "
           "operand_tuple_indices = [1]>]} : (!stablehlo.token, " I32 ", tuple<" F32 ", " VECTOR4
           ">) -> tuple<" I32 ", " VECTOR4 ">"),
      "target_name='f 1=2'");
}
