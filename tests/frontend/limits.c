// Models past a stated limit, and types that a NeuronCore lacks.
#include "tests/frontend/model.h"

#include "support/text.h"

#include <string.h>

static void expect_repeated_refusal(const char *start, const char *piece, const char *words) {
  Context *context = context_create();
  Text text = text_create(context);
  text_puts(&text, start);
  for (int i = 0; i < 100000; i++)
    text_puts(&text, piece);
  expect_refusal(text.data, NCC_MODEL_LIMIT, words);
  context_destroy(context);
}

Test(limits, nesting) {
  expect_repeated_refusal("", "module {", "regions nest");
  expect_repeated_refusal("#a = ", "[", "brackets nest");
}

// Neither the aliases nor the brackets of any one of them nest too deep.
static void expect_alias_chain_refusal(const char *first, const char *next, const char *use) {
  Context *context = context_create();
  Text text = text_create(context);
  text_puts(&text, first);
  for (int i = 1; i <= 60; i++)
    text_printf(&text, next, i, i - 1);
  text_puts(&text, use);
  expect_refusal(text.data, NCC_MODEL_LIMIT, "nests more than 100 deep");
  context_destroy(context);
}

Test(limits, nesting_through_aliases) {
  expect_alias_chain_refusal("#a0 = 1\n", "#a%d = [[#a%d]]\n",
                             MAIN("%x: " F32, "%0 = stablehlo.abs %x {deep = #a60} : " F32));
  expect_alias_chain_refusal("!t0 = " F32 "\n", "!t%d = tuple<tuple<!t%d>>\n",
                             MAIN("%x: !t60", ""));
}

Test(limits, result_numbers) {
  expect_refusal(MAIN("", "%y = stablehlo.abs %x#2147483648 : " F32), NCC_MODEL_LIMIT, "5 digits");
  expect_refusal(MAIN("", "%y = \"stablehlo.abs\"(%x #100000) : (" F32 ") -> " F32),
                 NCC_MODEL_LIMIT, "5 digits");
}

Test(limits, rank_and_element_count) {
  expect_refusal(MAIN("%x: tensor<1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1xf32>", ""), NCC_MODEL_LIMIT,
                 "16 dimensions");
  expect_refusal(MAIN("%x: tensor<4294967296x4294967296xf32>", ""), NCC_MODEL_LIMIT, "2^40");
}

static void expect_call_chain_refusal(int functions, const char *call_format) {
  Context *context = context_create();
  Text text = text_create(context);
  text_puts(&text, MAIN("", "call @f0() : () -> ()"));
  for (int i = 0; i < functions; i++) {
    text_printf(&text, "func.func private @f%d() {\n", i);
    text_printf(&text, call_format, i + 1, i + 1);
    text_puts(&text, "return\n}\n");
  }
  expect_refusal(text.data, NCC_MODEL_LIMIT, "inlined");
  context_destroy(context);
}

Test(limits, inlining) {
  expect_call_chain_refusal(70, "call @f%d() : () -> ()\ncall @f%d() : () -> ()\n");
  expect_call_chain_refusal(1000, "call @f%d() : () -> ()\n");
}

Test(limits, recursion_and_missing_functions) {
  expect_refusal(MAIN("", "call @main() : () -> ()"), NCC_BAD_SYMBOL, "@main calls itself");
  expect_refusal(MAIN("", "call @f() : () -> ()") "func.func private @f()", NCC_BAD_SYMBOL, "@f");
  expect_refusal("module {}", NCC_BAD_SYMBOL, "no function @main");
}

Test(limits, dynamic_shapes) {
  expect_refusal(MAIN("%x: tensor<?x3xf32>", ""), NCC_DYNAMIC_SHAPE, "tensor<?x3xf32>");
  expect_refusal(MAIN("%x: tensor<*xf32>", ""), NCC_DYNAMIC_SHAPE, "--shapes");
  expect_refusal(MAIN("%x: " VECTOR4 ", %i: tensor<1xi32>",
                      "%0 = stablehlo.real_dynamic_slice %x, %i, %i, %i : (" VECTOR4
                      ", tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<2xf32>"),
                 NCC_DYNAMIC_SHAPE, "start_indices must be a constant");
}

Test(limits, element_types) {
  expect_refusal(MAIN("%x: tensor<2xi3>", ""), NCC_UNSUPPORTED_SOURCE_TYPE, "i3");
  expect_refusal(MAIN("%x: tensor<2xf64>", ""), NCC_F64_IN_MODEL, "--demote-f64");
  expect_refusal(MAIN("%x: tensor<2xcomplex<f64>>", ""), NCC_F64_IN_MODEL, "--demote-f64");
}

Test(limits, demoted_f64_has_no_bits) {
  const Diagnostic *error =
      try_model(MAIN("%x: tensor<f64>",
                     "%0 = stablehlo.bitcast_convert %x : (tensor<f64>) -> tensor<i64>"),
                (FrontendOptions){.demote_f64 = true})
          .error;
  cr_assert(error && strstr(error->message, "bits of an f64"));
}

static void print_small_model(Context *context, void *data) {
  static const char text[] = MAIN("%x: " F32, "%0 = stablehlo.abs %x : " F32);
  frontend_print(context, "model.mlir", text, strlen(text), data);
}

Test(limits, any_allocation_may_fail) {
  bool succeeded = false;
  for (int allowed = 0; !succeeded; allowed++) {
    Context *context = context_create();
    context_limit_allocations(context, allowed);
    succeeded = context_protect(context, print_small_model, &(FrontendOptions){0});
    cr_assert(succeeded || strcmp(context_error(context)->code, NCC_OUT_OF_HOST_MEMORY) == 0);
    context_destroy(context);
  }
}
