// How a signed float narrower than float32 lays out its codes.
#pragma once

#include "support/dtype.h"

typedef struct FloatFormat {
  int mantissa_bits, bias;
  uint64_t sign, largest, overflow, nan; // the last three without the sign
  bool unsigned_zero;                    // the code of -0 is the one NaN
} FloatFormat;

FloatFormat float_format(DType dtype);
