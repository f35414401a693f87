// Functions of a float's representation, for every float type.
#include "penguin/decompose/decompose.h"
#include "penguin/decompose/elementwise/formula.h"
#include "penguin/errors.h"

static double sign_bit_of(Value x) { return ldexp(1, width_of(x) - 1); }

Value total_order_key(Value x) {
  static const DType SIGNED_OF_SIZE[] = {[1] = DTYPE_I8, [2] = DTYPE_I16, [4] = DTYPE_I32};
  Value bits = bitcast(x, SIGNED_OF_SIZE[dtype_bytes(type_of(x))]);
  if (type_of(x) == DTYPE_F8E8M0FNU) // it has no sign
    return bit_xor(bits, -sign_bit_of(x));
  Value sign = binary(SCALAR_SHIFT_RIGHT_ARITHMETIC, bits, width_of(x) - 1);
  return bit_xor(bits, shift_right(sign, 1));
}

Value next_after(Value x, Value toward) {
  Value bits = bits_of(x);
  Value rises = less(x, toward);
  Value stepped = where(bit_xor(rises, less(x, 0)), add(bits, 1), sub(bits, 1));
  Value least = where(rises, number_like(bits, 1), sign_bit_of(x) + 1);
  Value next = bitcast(where(equal(x, 0), least, stepped), type_of(x));
  // Where a type has one zero, the bits of the other are its NaN.
  if (isnan(scalar_to_double((Scalar){type_of(x), (uint64_t)sign_bit_of(x)})))
    next = where(is_nan(next), where(equal(bits, sign_bit_of(x) + 1), 0, next), next);
  return where(bit_or(is_nan(x), is_nan(toward)), NAN, where(equal(x, toward), toward, next));
}

// Clears the low bits, rounding to nearest even; a carry moves into the exponent as it should.
static Value round_off_bits(Value bits, int count) {
  double unit = ldexp(1, count);
  Value is_odd = bit_and(shift_right(bits, count), 1);
  return bit_and(add(bits, add(is_odd, unit / 2 - 1)), 2 * sign_bit_of(bits) - unit);
}

// Overflows to infinity and flushes what would be subnormal.
static Value limit_exponent(Value x, int64_t exponent_bits) {
  int bias = (1 << (exponent_bits - 1)) - 1;
  Value wide = convert(x, DTYPE_F32), size = magnitude(wide);
  size = where(greater_equal(size, ldexp(2, bias)), INFINITY, size);
  size = where(less(size, ldexp(2, -bias)), 0, size);
  return convert(flip_sign(size, wide), type_of(x));
}

bool decompose_reduce_precision(Builder *b, const Stmt *stmt, Tensor **results) {
  Value x = {b, stmt->op.srcs.items[0]}, reduced = x;
  const DTypeInfo *type = dtype_info(type_of(x));
  int64_t exponent_bits = op_int(b->context, stmt, "exponent_bits");
  int64_t mantissa_bits = op_int(b->context, stmt, "mantissa_bits");
  if (type->kind != KIND_FLOAT || exponent_bits < 1 || mantissa_bits < 0)
    fail(b->context, stmt->location, NCC_BAD_KEYWORD,
         "reduce_precision takes floats, exponent_bits of at least 1 and mantissa_bits of at "
         "least 0");
  if (mantissa_bits < type->mantissa_bits)
    reduced = bitcast(round_off_bits(bits_of(x), type->mantissa_bits - mantissa_bits), type_of(x));
  if (exponent_bits < type->exponent_bits)
    reduced = limit_exponent(reduced, exponent_bits);
  results[0] = where(is_nan(x), x, reduced).tensor;
  return true;
}
