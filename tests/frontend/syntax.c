// Text as users have it: both op forms, old spellings, other editors, and damage.
#include "tests/frontend/model.h"

#include "support/text.h"

#include <string.h>

static const char *const located_model =
    "#file = loc(\"/lib/site-packages/flax/linear.py\":7:1)\n"
    "module @jit_f attributes {mhlo.num_partitions = 1 : i32} {\n"
    "  func.func public @main(%x: " VECTOR4 " loc(\"x\")) -> (" VECTOR4
    " {jax.result_info = \"}\"}) {\n"
    "    // a comment with \" and {\n"
    "    %0 = stablehlo.tanh %x : " VECTOR4 " loc(#op)\n"
    "    return %0 : " VECTOR4 " loc(#op)\n"
    "  } loc(unknown)\n"
    "} loc(unknown)\n"
    "#user = loc(\"net.py\":12:3 to :9)\n"
    "#op = loc(\"jit(f)/tanh\"(callsite(\"dense\"(#file) at \"f\"(#user))))\n";

Test(syntax, location_aliases_lead_to_the_users_line) {
  EXPECT_PRINTS(located_model, "file=\"net.py\", line=12", "model_line=5, model_column=10");
}

Test(syntax, crlf_changes_nothing) {
  Context *context = context_create();
  Text windows = text_create(context);
  for (const char *at = located_model; *at; at++)
    text_printf(&windows, "%s%c", *at == '\n' ? "\r" : "", *at);
  const char *expected = context_strdup(context, printed(located_model).source.text);
  cr_expect_str_eq(printed(windows.data).source.text, expected);
  context_destroy(context);
}

Test(syntax, every_cut_of_a_file_is_refused) {
  char cut[1000];
  for (size_t length = 0; length < strlen(located_model) - 1; length++) {
    *(char *)mempcpy(cut, located_model, length) = '\0';
    const Diagnostic *error = try_model(cut, (FrontendOptions){0}).error;
    cr_assert(error && error->location.line, "%s", cut);
  }
}

Test(syntax, mlirs_own_errors_point_into_the_source) {
  Diagnostic error = expect_refusal(MAIN("%x: " F32, "%0 = stablehlo.add %x,   %y : " F32),
                                    NCC_MLIR_SYNTAX, "undeclared");
  cr_expect(error.location.line == 2 && error.location.column == 26);
  error = expect_refusal(MAIN("%x: " F32, "\n%0 = stablehlo.abs %x : " I32), NCC_MLIR_SYNTAX,
                         "different type");
  cr_expect(error.location.line == 3 && error.location.column == 20);
}

Test(syntax, unknown_ops_are_named_in_both_forms) {
  expect_refusal(MAIN("%x: " F32, "%0 = torch.aten.relu %x : " F32), NCC_UNSUPPORTED_SOURCE_OP,
                 "torch.aten.relu");
  Diagnostic error =
      expect_refusal(MAIN("", "\"stablehlo.novel\"() : () -> () loc(\"net.py\":4:0)"),
                     NCC_UNSUPPORTED_SOURCE_OP, "stablehlo.novel");
  cr_expect_eq(error.location.source_line, 4);
}

Test(syntax, generic_module_and_function) {
  EXPECT_PRINTS("\"builtin.module\"() <{sym_name = \"m\"}> ({\n"
                "\"func.func\"() <{function_type = (" F32 ") -> " F32 ", sym_name = \"main\"}> ({\n"
                "^bb0(%x: " F32 "):\n"
                "%0 = \"stablehlo.negate\"(%x) : (" F32 ") -> " F32 "\n"
                "\"func.return\"(%0) : (" F32 ") -> ()\n}) : () -> ()\n}) : () -> ()",
                "name=\"output0\"", "op=np.negative");
}

Test(syntax, old_mhlo_spellings) {
  EXPECT_PRINTS(
      "func @main(%x: " MATRIX ") {\n"
      "%0 = mhlo.convert(%x) : (" MATRIX ") -> tensor<2x3xf16>\n"
      "%1 = \"mhlo.transpose\"(%x) {permutation = dense<[1, 0]> : tensor<2xi64>} : (" MATRIX
      ") -> tensor<3x2xf32>\n"
      "%2 = \"mhlo.compare\"(%x, %x) {comparison_direction = \"LT\"} : (" MATRIX ", " MATRIX
      ") -> tensor<2x3xi1>\n"
      "%3 = \"mhlo.compare\"(%x, %x) {comparison_direction = #mhlo<\"comparison_direction GE\">} : "
      "(" MATRIX ", " MATRIX ") -> tensor<2x3xi1>\n"
      "%4 = \"mhlo.dot_general\"(%x, %x) {dot_dimension_numbers = {lhs_contracting_dimensions = "
      "dense<1> : tensor<1xi64>, "
      "rhs_contracting_dimensions = dense<1> : tensor<1xi64>}} : (" MATRIX ", " MATRIX
      ") -> tensor<2x2xf32>\n"
      "return\n}",
      "mhlo.convert", "permutation=(1, 0)", "np.less", "np.greater_equal", "lhs_contract_dims=[1]");
}

Test(syntax, globals_of_torch_mlir_and_iree) {
  EXPECT_PRINTS("ml_program.global private mutable @seed(dense<7> : " I32 ") : " I32 "\n"
                "util.global private @w {noinline} = dense<[1.0, 2.0, 3.0, 4.0]> : " VECTOR4 "\n"
                "util.func public @forward() -> (" I32 ", " VECTOR4 ") {\n"
                "%0 = ml_program.global_load @seed : " I32 "\n"
                "%1 = util.global.load immutable @w : " VECTOR4 "\n"
                "util.return %0, %1 : " I32 ", " VECTOR4 "\n}",
                "value=7", "weight_load(\"constant.2.npy\")");
}

Test(syntax, text_from_the_model_stays_text) {
  EXPECT_PRINTS(MAIN("%x: " F32 " loc(\"a\\22); evil(\\5C\\0A\\FF\\C3\\A9\")", ""),
                "name=\"a\\\"); evil(\\\\\\x0a\\xff\xC3\xA9\"");
}
