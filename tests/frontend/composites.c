#include "tests/frontend/model.h"

#include <string.h>

#define SUM_OF_X                                                                                   \
  "%z = stablehlo.constant dense<0.0> : " F32 "\n"                                                 \
  "%s = stablehlo.reduce(%x init: %z) applies stablehlo.add across dimensions = [0] : (" VECTOR4   \
  ", " F32 ") -> " F32 "\n"
#define BODY                                                                                       \
  "func.func private @body(%x: " VECTOR4 ") -> " F32 " {\n" SUM_OF_X "return %s : " F32 "\n}\n"
#define CALL_OF(attributes)                                                                        \
  "%0 = stablehlo.composite \"my.op\" %a {" attributes "} : (" VECTOR4 ") -> " F32 "\n"
#define OF_KIND(kind)                                                                              \
  MAIN("%a: " VECTOR4, CALL_OF("CompositeKind = \"" kind "\", decomposition = @body")) BODY

static void expect_summary(const char *model, const char *summary) {
  EXPECT_PRINTS(model, "v2 = m8.NeuronTensorOp(srcs=[v1], dsts=[], xla_op='mhlo.fusion', ", summary,
                "v3 = m1.DebugLocation(", "xla_op='mhlo.reduce'", "parent=v3))");
}

Test(composites, elementwise) {
  expect_summary(OF_KIND("Elementwise"), "op='Elementwise', hilo_fusion_op='Elementwise'");
}
Test(composites, expm1) {
  expect_summary(OF_KIND("Expm1"), "op='Elementwise', hilo_fusion_op='Expm1'");
}
Test(composites, log1p) {
  expect_summary(OF_KIND("Log1p"), "op='Elementwise', hilo_fusion_op='Log1p'");
}
Test(composites, dot_softmax) {
  expect_summary(OF_KIND("DotSoftmax"), "op='DotSoftmax', hilo_fusion_op='DotSoftmax'");
}
Test(composites, dot_logistic) {
  expect_summary(OF_KIND("DotLogistic"), "op='DotFusion', hilo_fusion_op='DotLogistic'");
}
Test(composites, mul_red_sqrt) {
  expect_summary(OF_KIND("MulRedSqrt"),
                 "op='MulRedSqrt', hilo_fusion_op='MulRedSqrt', reduce_dims=[0]");
}

static void expect_only_the_body(const char *model) {
  EXPECT_PRINTS(model, "v2 = m1.DebugLocation(tensor_op_name=\"my.op.1\"", "'mhlo.reduce'",
                "parent=v2))");
  cr_expect_null(strstr(printed(model).source.text, "mhlo.fusion"));
}

Test(composites, schedule_fusion_has_no_summary) {
  expect_only_the_body(OF_KIND("ScheduleFusion"));
}

Test(composites, one_without_a_kind_runs_its_decomposition) {
  expect_only_the_body(MAIN("%a: " VECTOR4, CALL_OF("decomposition = @body")) BODY);
}

Test(composites, unknown_kind) {
  expect_refusal(OF_KIND("FusedComposite"), NCC_UNKNOWN_COMPOSITE_KIND, "FusedComposite");
}

Test(composites, a_function_must_return_what_it_declares) {
  expect_refusal(MAIN("%a: " F32, "%0 = call @same(%a) : (" F32
                                  ") -> " F32) "func.func private @same(%a: " F32 ") -> " VECTOR4
                                               " {\nreturn %a : " F32 "\n}",
                 NCC_ILL_TYPED, "returned value");
}

Test(composites, debug_location_parents_nest) {
  EXPECT_PRINTS(
      MAIN("%a: " VECTOR4, CALL_OF("decomposition = @outer") "%1 = stablehlo.abs %0 : " F32) BODY
      "func.func private @outer(%a: " VECTOR4 ") -> " F32
      " {\n" CALL_OF("decomposition = @body") "return %0 : " F32 "\n}",
      "v2 = m1.DebugLocation(", "v3 = m1.DebugLocation(", "parent=v2)\n", "'mhlo.reduce'",
      "parent=v3))", "np.abs", "model_column=6))");
}

#define FUSION(kind, end)                                                                          \
  MAIN("%a: " VECTOR4, "%0 = \"mhlo.fusion\"(%a) ({ ^bb0(%x: " VECTOR4 "):\n" SUM_OF_X end         \
                       "}) {FusionKind = \"" kind "\"} : (" VECTOR4 ") -> " F32)

Test(composites, mhlo_fusion) {
  expect_summary(FUSION("MulRedSqrt", "mhlo.return %s : " F32), "op='MulRedSqrt'");
  expect_refusal(FUSION("Other", "mhlo.return %s : " F32), NCC_UNKNOWN_FUSION_KIND, "Other");
  expect_refusal(FUSION("Log1p", ""), NCC_FUSION_WITHOUT_RETURN, "return");
}
