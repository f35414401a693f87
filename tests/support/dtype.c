#include "support/dtype.h"

#include <criterion/criterion.h>
#include <math.h>

#include "support/context.h"

// Measured with ml_dtypes. The digest weighs the code of each bfloat16 value by its bits plus one.
static const struct {
  DType dtype;
  double largest, least;
  int nans;
  uint64_t digest;
} FP8[] = {{DTYPE_F8E3M4, 15.5, 0x1p-6, 30, 0x532917a200},
           {DTYPE_F8E4M3, 240, 0x1p-9, 14, 0x55a260b5c0},
           {DTYPE_F8E4M3FN, 448, 0x1p-9, 2, 0x57b4fc4e38},
           {DTYPE_F8E4M3FNUZ, 240, 0x1p-10, 1, 0x2bc758f780},
           {DTYPE_F8E4M3B11FNUZ, 30, 0x1p-13, 1, 0x2c7e55f780},
           {DTYPE_F8E5M2, 57344, 0x1p-16, 6, 0x56d866bc80},
           {DTYPE_F8E5M2FNUZ, 57344, 0x1p-17, 1, 0x2e87a4a340},
           {DTYPE_F8E8M0FNU, 0x1p127, 0x1p-127, 1, 0x74f597becf}};

Test(dtype, every_fp8_code_decodes_and_encodes_again) {
  for (int i = 0; i < COUNT_OF(FP8); i++) {
    double largest = 0, least = INFINITY;
    int nans = 0;
    for (uint64_t code = 0; code < 256; code++) {
      double value = scalar_to_double((Scalar){FP8[i].dtype, code});
      nans += isnan(value) != 0;
      cr_assert(isnan(value) || scalar_from_double(FP8[i].dtype, value).bits == code);
      if (isfinite(value) && value != 0) {
        largest = fmax(largest, fabs(value));
        least = fmin(least, fabs(value));
      }
    }
    cr_expect(largest == FP8[i].largest && least == FP8[i].least && nans == FP8[i].nans, "%s",
              dtype_name(FP8[i].dtype));
  }
}

Test(dtype, every_bfloat16_narrows_as_in_ml_dtypes) {
  for (int i = 0; i < COUNT_OF(FP8); i++) {
    uint64_t digest = 0;
    for (uint64_t bits = 0; bits < 1 << 16; bits++)
      digest += (bits + 1) * scalar_convert((Scalar){DTYPE_BF16, bits}, FP8[i].dtype).bits;
    cr_expect_eq(digest, FP8[i].digest, "%s", dtype_name(FP8[i].dtype));
  }
}

Test(dtype, floats_round_to_nearest_even) {
  cr_expect_eq(scalar_from_double(DTYPE_BF16, 1 + 0x1p-8).bits, 0x3F80);
  cr_expect_eq(scalar_from_double(DTYPE_BF16, 1 + 0x3p-8).bits, 0x3F82);
  cr_expect_eq(scalar_from_double(DTYPE_F16, 65519).bits, 0x7BFF);
  cr_expect_eq(scalar_from_double(DTYPE_F16, 65520).bits, 0x7C00);
  cr_expect_eq(scalar_from_double(DTYPE_F16, -0x1p-25).bits, 0x8000);
  cr_expect_eq(scalar_from_double(DTYPE_TF32, 1 + 0x3p-11).bits, 0x3F804000);
}

Test(dtype, floats_truncate_and_saturate_to_integers) {
  cr_expect_eq(scalar_to_int(scalar_from_double(DTYPE_I8, -2.9)), -2);
  cr_expect_eq(scalar_to_int(scalar_from_double(DTYPE_I8, -300)), INT8_MIN);
  cr_expect_eq(scalar_to_int(scalar_from_double(DTYPE_I64, 0x1p63)), INT64_MAX);
  cr_expect_eq(scalar_to_int(scalar_from_double(DTYPE_I32, NAN)), 0);
  cr_expect_eq(scalar_from_double(DTYPE_U64, INFINITY).bits, UINT64_MAX);
  cr_expect_eq(scalar_from_double(DTYPE_U16, -1).bits, 0);
}

Test(dtype, integers_wrap_and_keep_their_sign) {
  cr_expect_eq(scalar_convert(scalar_from_int(DTYPE_I8, -1), DTYPE_U32).bits, UINT32_MAX);
  cr_expect_eq(scalar_convert(scalar_from_int(DTYPE_I32, 256), DTYPE_U8).bits, 0);
  cr_expect_eq(scalar_convert(scalar_from_int(DTYPE_I32, 256), DTYPE_BOOL).bits, 1);
  cr_expect(scalar_to_double(scalar_convert((Scalar){DTYPE_U64, UINT64_MAX}, DTYPE_F32)) == 0x1p64);
}

Test(dtype, names_lead_back_to_their_types) {
  for (DType dtype = DTYPE_BOOL; dtype < DTYPE_COUNT; dtype++)
    cr_expect_eq(dtype_find(SPELLING_BIR, dtype_info(dtype)->names[SPELLING_BIR]), dtype);
  cr_expect_eq(dtype_find(SPELLING_NPY, "V2"), DTYPE_BF16);
  cr_expect_eq(dtype_find(SPELLING_MLIR, "f128"), DTYPE_NONE);
}
