#include "tests/frontend/model.h"

#include <stdio.h>
#include <string.h>

#define RETURNING(value, type)                                                                     \
  "func.func @main() -> " type " {\n%c = stablehlo.constant " value " : " type                     \
  "\nreturn %c : " type "\n}\n"

static void expect_bytes(Outcome outcome, const void *bytes, size_t size) {
  cr_assert(!outcome.error && outcome.source.constants.count == 1);
  const HostArray *array = outcome.source.constants.items;
  cr_expect_str_eq(array->name, "constant.1.npy");
  cr_assert_eq((size_t)host_array_bytes(array), size);
  cr_expect_eq(memcmp(array->data, bytes, size), 0);
}

Test(constants, become_npy_files) {
  static const float values[] = {1.0F, -2.5F};
  expect_bytes(printed(RETURNING("dense<[1.0, -2.5]>", "tensor<2xf32>")), values, sizeof values);
  expect_bytes(printed(RETURNING("dense<\"0x0000803F000020c0\">", "tensor<2xf32>")), values,
               sizeof values);
}

Test(constants, splats_are_single_values) {
  EXPECT_PRINTS(RETURNING("dense<-0.0>", MATRIX), "SingleValueTensor", "shape=(2, 3)",
                "value=-0.0");
  EXPECT_PRINTS(RETURNING("dense<0xFF800000>", F32), "value=float('-inf')");
  EXPECT_PRINTS(RETURNING("dense<0x7FC00123>", F32), "bits=0x7fc00123");
  EXPECT_PRINTS(RETURNING("dense<18446744073709551615>", "tensor<ui64>"),
                "value=18446744073709551615");
  EXPECT_PRINTS(RETURNING("dense<-128>", "tensor<i8>"), "value=-128");
  EXPECT_PRINTS(RETURNING("dense<true>", "tensor<9xi1>"), "value=True");
  EXPECT_PRINTS(RETURNING("dense<\"0x0500\">", "tensor<3xi16>"), "value=5");
  EXPECT_PRINTS(RETURNING("dense<>", "tensor<0xf32>"), "SingleValueTensor", "shape=(0,)");
}

Test(constants, both_hex_packings_of_i1) {
  static const uint8_t bools[] = {1, 0, 1, 0, 0, 0, 0, 0, 0, 1};
  expect_bytes(printed(RETURNING("dense<\"0x0502\">", "tensor<10xi1>")), bools, sizeof bools);
  expect_bytes(printed(RETURNING("dense<\"0x0100FF00000000000001\">", "tensor<10xi1>")), bools,
               sizeof bools);
}

#define RESOURCE(hex)                                                                              \
  "{-# dialect_resources: { builtin: { other: \"0x04000000\", w.1: \"0x04000000" hex "\" } } #-}"

Test(constants, dense_resource) {
  expect_bytes(printed(RETURNING("dense_resource<w.1>", "tensor<2xbf16>") RESOURCE("803F0040")),
               "\x80\x3F\x00\x40", 4);
  expect_refusal(RETURNING("dense_resource<w.1>", "tensor<9xbf16>") RESOURCE("803F0040"),
                 NCC_ILL_TYPED, "4 bytes");
  expect_refusal(RETURNING("dense_resource<w.1>", "tensor<2xbf16>") RESOURCE("803F004G"),
                 NCC_MLIR_SYNTAX, "hex");
}

Test(constants, elided_ones_have_no_data) {
  static const char *const models[] = {
      RETURNING("dense_resource<__elided__>", VECTOR4), RETURNING("dense_resource<absent>", F32),
      RETURNING("opaque<\"elided_large_const\", \"0xDEADBEEF\">", VECTOR4)};
  for (int i = 0; i < COUNT_OF(models); i++) {
    PenguinSource source = printed(models[i]).source;
    cr_expect(source.constants.count == 1 && !source.constants.items[0].data);
  }
}

Test(constants, f64_is_demoted) {
  static const float values[] = {0.1F, 3.0F};
  FrontendOptions demote = {.demote_f64 = true};
  expect_bytes(try_model(RETURNING("dense<[0.1, 3.0]>", "tensor<2xf64>"), demote), values,
               sizeof values);
  cr_expect(
      strstr(try_model(RETURNING("dense<(1.0, 2.0)>", "tensor<complex<f64>>"), demote).source.text,
             "dtype=\"complex64\", bits=0x400000003f800000"));
}

Test(constants, long_hex_holds_every_byte) {
  enum { COUNT = 300 };
  uint8_t bytes[COUNT];
  char hex[2 * COUNT + 1], model[4 * COUNT];
  static const char pattern[] = RETURNING("dense<\"0x?\">", "tensor<300xui8>");
  const char *hole = strchr(pattern, '?');
  for (int i = 0; i < COUNT; i++) {
    bytes[i] = (uint8_t)i;
    snprintf(hex + 2 * i, 3, i % 3 ? "%02x" : "%02X", bytes[i]);
  }
  snprintf(model, sizeof model, "%.*s%s%s", (int)(hole - pattern), pattern, hex, hole + 1);
  expect_bytes(printed(model), bytes, sizeof bytes);
}
