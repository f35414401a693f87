// Elementwise ops on booleans and integers.
#include "penguin/decompose/elementwise/formula.h"

static Value truth_of(Value x) { return convert(x, DTYPE_BOOL); }

// Numpy's logic, on any numbers.
Value is_false(Value x) { return logical_not(truth_of(x)); }
Value both_are_true(Value x, Value y) { return bit_and(truth_of(x), truth_of(y)); }
Value either_is_true(Value x, Value y) { return bit_or(truth_of(x), truth_of(y)); }
Value one_is_true(Value x, Value y) { return bit_xor(truth_of(x), truth_of(y)); }

Value invert_bits(Value x) { return bit_xor(x, bits_like(x, UINT64_MAX >> (64 - width_of(x)))); }

// False is less than true.
Value decompose_bool_op(ScalarOp op, Value x, Value y) {
  switch (op) {
  case SCALAR_SUBTRACT:
  case SCALAR_NOT_EQUAL: return bit_xor(x, y);
  case SCALAR_EQUAL: return logical_not(bit_xor(x, y));
  case SCALAR_GREATER: return bit_and(x, logical_not(y));
  case SCALAR_GREATER_EQUAL: return bit_or(x, logical_not(y));
  case SCALAR_LESS: return bit_and(logical_not(x), y);
  case SCALAR_LESS_EQUAL: return bit_or(logical_not(x), y);
  case SCALAR_ABS:
  case SCALAR_SIGN:
  case SCALAR_SQUARE:
  case SCALAR_NEGATE:
  case SCALAR_POPCOUNT: return x;
  default: return (Value){0};
  }
}

// Squares and multiplies for each bit of the exponent. With a constant one, simplify_ops leaves
// only the steps that matter.
static Value integer_power(Value base, Value exponent) {
  Value power = number_like(base, 1), factor = base;
  for (int bit = 0; bit < width_of(base); bit++) {
    Value is_set = unequal(bit_and(exponent, bits_like(base, UINT64_C(1) << bit)), 0);
    power = mul(power, where(is_set, factor, 1));
    factor = square(factor);
  }
  if (!dtype_is_signed(type_of(base)))
    return power;
  // A negative power of anything but 1 and -1 truncates to zero.
  Value is_fraction = bit_and(less(exponent, 0), bit_and(unequal(base, 1), unequal(base, -1)));
  return where(is_fraction, 0, power);
}

Value decompose_integer_op(ScalarOp op, Value x, Value y) {
  bool is_signed = dtype_is_signed(type_of(x));
  switch (op) {
  case SCALAR_POWER: return integer_power(x, y);
  case SCALAR_NEGATE: return sub(0, x);
  case SCALAR_ABS: return is_signed ? maximum(x, sub(0, x)) : x;
  case SCALAR_SIGN: return minimum(is_signed ? maximum(x, -1) : x, 1);
  case SCALAR_SQUARE: return square(x);
  default: return (Value){0};
  }
}
