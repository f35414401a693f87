// Arithmetic on compile-time scalars. Only exactly specified functions fold, so that a constant
// gives the bits that the same value gives as an input.
#include <math.h>

#include "penguin/simplify/rewriter.h"

static bool fold_comparison(ScalarOp op, const Scalar *operands, bool *result) {
  Scalar a = operands[0], b = operands[1];
  bool less = a.bits<b.bits, equal = a.bits == b.bits, greater = a.bits> b.bits;
  if (dtype_is_float(a.dtype)) {
    double x = scalar_to_double(a), y = scalar_to_double(b);
    less = x<y, equal = x == y, greater = x> y;
  } else if (dtype_is_signed(a.dtype)) {
    less = scalar_to_int(a) < scalar_to_int(b), greater = !less && !equal;
  }
  switch (op) {
  case SCALAR_EQUAL: *result = equal; return true;
  case SCALAR_NOT_EQUAL: *result = !equal; return true;
  case SCALAR_GREATER: *result = greater; return true;
  case SCALAR_GREATER_EQUAL: *result = greater || equal; return true;
  case SCALAR_LESS: *result = less; return true;
  case SCALAR_LESS_EQUAL: *result = less || equal; return true;
  default: return false;
  }
}

// The engines' arithmetic gives one NaN, where each host has its own.
static float as_on_chip(float x) { return isnan(x) ? NAN : x; }

static bool fold_floats(ScalarOp op, float x, float y, float *result) {
  switch (op) {
  case SCALAR_ADD: *result = as_on_chip(x + y); return true;
  case SCALAR_SUBTRACT: *result = as_on_chip(x - y); return true;
  case SCALAR_MULTIPLY: *result = as_on_chip(x * y); return true;
  case SCALAR_DIVIDE: *result = as_on_chip(x / y); return true;
  case SCALAR_RECIPROCAL: *result = as_on_chip(1 / x); return true;
  case SCALAR_MAXIMUM: *result = isnan(x) || x > y || (x == y && signbit(y)) ? x : y; return true;
  case SCALAR_MINIMUM: *result = isnan(x) || x < y || (x == y && signbit(x)) ? x : y; return true;
  case SCALAR_NEGATE: *result = -x; return true;
  case SCALAR_SQRT: *result = as_on_chip(sqrtf(x)); return true;
  case SCALAR_ABS:
  case SCALAR_FLOAT_ABS: *result = fabsf(x); return true;
  default: return false;
  }
}

static bool fold_bits(ScalarOp op, const Scalar *operands, uint64_t *result) {
  uint64_t x = operands[0].bits, y = operands[1].bits;
  bool shifts_out = y >= 8U * dtype_bytes(operands[0].dtype);
  switch (op) {
  case SCALAR_AND: *result = x & y; return true;
  case SCALAR_OR: *result = x | y; return true;
  case SCALAR_XOR: *result = x ^ y; return true;
  case SCALAR_SHIFT_LEFT: *result = shifts_out ? 0 : x << y; return true;
  case SCALAR_SHIFT_RIGHT_LOGICAL: *result = shifts_out ? 0 : x >> y; return true;
  default: return false;
  }
}

static bool fold_integers(ScalarOp op, const Scalar *operands, uint64_t *result) {
  uint64_t x = operands[0].bits, y = operands[1].bits;
  bool less = false;
  fold_comparison(SCALAR_LESS, operands, &less);
  switch (op) {
  case SCALAR_ADD: *result = x + y; return true;
  case SCALAR_SUBTRACT: *result = x - y; return true;
  case SCALAR_MULTIPLY: *result = x * y; return true;
  case SCALAR_MAXIMUM: *result = less ? y : x; return true;
  case SCALAR_MINIMUM: *result = less ? x : y; return true;
  default: return false;
  }
}

bool fold_scalars(ScalarOp op, const Scalar *operands, DType dtype, Scalar *result) {
  DType source = operands[0].dtype;
  bool truth;
  float real;
  uint64_t bits;
  if (source == DTYPE_C64 || dtype == DTYPE_C64)
    return false;
  if (op == SCALAR_CONVERT)
    *result = scalar_convert(operands[0], dtype);
  else if (op == SCALAR_BITCAST)
    *result = (Scalar){dtype, operands[0].bits};
  else if (fold_comparison(op, operands, &truth))
    *result = scalar_from_int(dtype, truth);
  else if (dtype_is_float(source) && fold_floats(op, (float)scalar_to_double(operands[0]),
                                                 (float)scalar_to_double(operands[1]), &real))
    *result = scalar_from_double(dtype, real);
  else if (fold_bits(op, operands, &bits) ||
           (dtype_is_integer(source) && fold_integers(op, operands, &bits)))
    *result = scalar_from_int(dtype, (int64_t)bits);
  else
    return false;
  return true;
}
