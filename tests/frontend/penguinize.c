// The boundary of the entry function.
#include "tests/frontend/model.h"

#include <string.h>

#define WEIGHT(result, value)                                                                      \
  result " = stablehlo.custom_call @AwsNeuronTransferWithStaticRing(" value ") : (" F32            \
         ") -> " F32 "\n"

Test(penguinize, action_1_names_the_inputs) {
  EXPECT_PRINTS(
      MAIN("%a: " F32 ", %b: " F32 " {jax.arg_info = \"old\"}, %c: " F32 " loc(\"p['w']\")", ""),
      "name=\"input0\"", "name=\"old\"", "name=\"p['w']\"");
  EXPECT_PRINTS("func.func @main(%a: " F32 ") attributes {input_names = [\"given\"]} { return }",
                "name=\"given\"");
  EXPECT_PRINTS(MAIN("%a: " F32 " loc(\"x\"), %b: " F32 " loc(\"x\")", ""), "name=\"input0\"",
                "name=\"input1\"");
}

Test(penguinize, action_2_finds_main) {
  EXPECT_PRINTS("func.func @other(%a: " F32 ") { return }\n" MAIN("%a: " I32, ""), "int32");
  EXPECT_PRINTS("func.func private @helper() { return }\nfunc.func @forward(%a: " I32
                ") { return }",
                "int32");
  expect_refusal("func.func @a() { return }\nfunc.func @b() { return }", NCC_BAD_SYMBOL,
                 "2 public");
}

Test(penguinize, action_3_strips_markers_and_records_slow_changing_weights) {
  static const char model[] =
      MAIN("%x: " F32 ", %w: " F32, WEIGHT("%0", "%w") "%1 = stablehlo.add %x, %0 : " F32);
  EXPECT_PRINTS(model, "v0.markInput(v1)\n", "v0.markInput(v2, is_parameter_tensor=True)",
                "srcs=[v1, v2]");
  cr_expect_null(strstr(printed(model).source.text, "StaticRing"));
}

Test(penguinize, action_4_stamps_slow_changing_inputs_and_outputs) {
  EXPECT_PRINTS("func.func @main(%w: " F32 ") -> " F32 " {\n%0 = stablehlo.abs %w : " F32
                "\n" WEIGHT("%1", "%0") "return %1 : " F32 "\n}",
                "v0.markInput(v1)\n", "name=\"output0\"", "'slow_changing': True");
  EXPECT_PRINTS("func.func @main(%x: " F32 ", %w: " F32
                ") attributes {slowChangingIns = dense<1> : tensor<1xi32>} { return }",
                "v0.markInput(v1)\n", "v0.markInput(v2, is_parameter_tensor=True)");
}

Test(penguinize, action_5_flattens_tuples) {
  EXPECT_PRINTS("!pair = tuple<" F32 ", " I32 ">\n"
                "func.func @main(%t: !pair, %token: !stablehlo.token) -> tuple<!pair, " I32 "> {\n"
                "%i = stablehlo.get_tuple_element %t[1] : (!pair) -> " I32 "\n"
                "%r = stablehlo.tuple %t, %i : tuple<!pair, " I32 ">\n"
                "return %r : tuple<!pair, " I32 ">\n}",
                "name=\"input1\"", "\"output0\"", "OffloadedMemCpy(srcs=[v1]", "\"output1\"",
                "OffloadedMemCpy(srcs=[v2]", "\"output2\"", "OffloadedMemCpy(srcs=[v2]");
}

#define SWAP(attributes)                                                                           \
  "func.func @main(%a: " I32 ", %b: " F32 " " attributes ") -> (" I32 ", " F32 ") {\n"             \
  "return %a, %b : " I32 ", " F32 "\n}"

Test(penguinize, donated_buffers_are_aliased) {
  static const char alias[] = "v0.aliasTensors(\"output1\", \"input1\", \"must\")";
  EXPECT_PRINTS(SWAP("{tf.aliasing_output = 1 : i32}"), alias);
  EXPECT_PRINTS(SWAP("{jax.buffer_donor = true}"), alias);
  EXPECT_PRINTS("module attributes {mhlo.input_output_alias = [{alias = {kind = \"may_alias\", "
                "parameter_index = array<i64>, "
                "parameter_number = 1 : i64}, output_index = array<i64: 1>}]} {" SWAP("") "}",
                alias);
  expect_refusal(SWAP("{tf.aliasing_output = 2 : i32}"), NCC_ILL_TYPED, "tf.aliasing_output");
}

Test(penguinize, the_platform_index_is_no_input) {
  const char *python =
      printed(MAIN("%p: " I32 " {jax.global_constant = \"_platform_index\"}, %x: " F32, ""))
          .source.text;
  cr_expect_eq(count_of(python, "markInput"), 1);
}

#define YIELD(number)                                                                              \
  "{ %c = stablehlo.constant dense<" number "> : " I32 "\nstablehlo.return %c : " I32 " }"
#define APPLY(op) "{ %y = " op " : (" F32 ") -> " F32 "\nstablehlo.return %y : " F32 " }"
#define TWO_PLATFORMS(attributes, first, second)                                                   \
  "module attributes {" attributes "} {" MAIN(                                                     \
      "%p: " I32 " {jax.global_constant = \"_platform_index\"}, %x: " F32,                         \
      "%rule = \"stablehlo.case\"(%p) (" YIELD("0") ", " YIELD(                                    \
          "1") ") : (" I32 ") -> " I32 "\n"                                                        \
               "%0 = \"stablehlo.case\"(%rule) (" APPLY(first) ", " APPLY(second) ") : (" I32      \
                                                                                  ") -> " F32) "}"
#define SINE "stablehlo.sine %x"
#define LAPACK "stablehlo.custom_call @lapack_sine(%x)"

Test(penguinize, the_platform_is_neuron_or_a_portable_one) {
  EXPECT_PRINTS(TWO_PLATFORMS("", LAPACK, SINE), "np.sin");
  EXPECT_PRINTS(TWO_PLATFORMS("", SINE, LAPACK), "np.sin");
  EXPECT_PRINTS(TWO_PLATFORMS("tonga.platforms = [\"cpu\", \"tpu\"]", SINE, LAPACK), "np.sin");
  EXPECT_PRINTS(TWO_PLATFORMS("tonga.platforms = [\"neuron\", \"tpu\"]", SINE, "stablehlo.tan %x"),
                "np.sin");
  expect_refusal(TWO_PLATFORMS("", LAPACK, LAPACK), NCC_HOST_ONLY_CALL, "platforms=");
}

Test(penguinize, returned_values_match_the_signature) {
  expect_refusal("func.func @main(%a: " F32 ") -> " I32 " { return %a : " F32 " }", NCC_ILL_TYPED,
                 "returned value 0");
}
