#include "sim/machine/rounding.h"

#include <math.h>
#include <string.h>

enum { F32_MANTISSA_BITS = 23, F32_BIAS = 127 };

// SplitMix64's step and finaliser.
static uint64_t mix(uint64_t state, uint64_t word) {
  uint64_t x = state + (word + 1) * 0x9E3779B97F4A7C15U;
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9U;
  x = (x ^ x >> 27) * 0x94D049BB133111EBU;
  return x ^ x >> 31;
}

uint64_t rounding_key(uint64_t seed, uint64_t statement, uint64_t repeat) {
  return mix(mix(mix(0, seed), statement), repeat) | 1;
}

bool is_narrow_float(DType dtype) {
  return dtype == DTYPE_TF32 ||
         (dtype_is_float(dtype) && dtype_bytes(dtype) < 4 && dtype != DTYPE_F8E8M0FNU);
}

typedef struct Precision {
  int mantissa_bits;
  int least_exponent; // of a normal value, biased as float32's
  float least, largest;
} Precision;

static float round_one(float x, const Precision *precision, uint32_t random) {
  if (!(fabsf(x) < precision->largest)) // NaN and overflow go as they do to nearest
    return x;
  if (fabsf(x) < precision->least)
    return copysignf(random * 0x1p-32 < (double)fabsf(x) / precision->least ? precision->least : 0,
                     x);
  uint32_t bits = 0;
  memcpy(&bits, &x, sizeof bits);
  int exponent = (int)(bits >> F32_MANTISSA_BITS & 0xFF);
  int lacking = precision->least_exponent - (exponent ? exponent : 1); // in a subnormal result
  int dropped = F32_MANTISSA_BITS - precision->mantissa_bits + (lacking > 0 ? lacking : 0);
  uint32_t mask = (UINT32_C(1) << dropped) - 1;
  bits = (bits + (random & mask)) & ~mask;
  memcpy(&x, &bits, sizeof x);
  return x;
}

void round_stochastically(Draws draws, BlockShape shape, DType dtype, const float *block,
                          float *rounded) {
  FloatFormat format = float_format(dtype);
  int padding = dtype == DTYPE_TF32 ? F32_MANTISSA_BITS - format.mantissa_bits : 0;
  Precision precision = {format.mantissa_bits, F32_BIAS + 1 - format.bias,
                         (float)scalar_to_double((Scalar){dtype, UINT64_C(1) << padding}),
                         (float)scalar_to_double((Scalar){dtype, format.largest << padding})};
  for (int row = 0; row < shape.rows; row++) {
    uint64_t key = mix(draws.key, draws.row + row);
    for (int i = 0, at = row * shape.pitch; i < shape.count; i++, at++)
      rounded[at] = round_one(block[at], &precision, (uint32_t)mix(key, draws.first + i));
  }
}
