// Signs, division, rounding, roots and logarithms of floats.
#include <float.h>

#include "penguin/decompose/elementwise/formula.h"

Value real_negate(Value x) { return flip_sign(x, number_like(x, -1)); }
Value real_abs(Value x) { return magnitude(x); }
Value real_square(Value x) { return square(x); }
Value real_is_finite(Value x) { return is_finite(x); }
Value real_is_inf(Value x) { return is_infinite(x); }
Value real_is_pos_inf(Value x) { return equal(x, INFINITY); }
Value real_is_neg_inf(Value x) { return equal(x, -INFINITY); }
Value real_part(Value x) { return x; }
Value imaginary_part(Value x) { return number_like(x, 0); }
Value real_conj(Value x) { return x; }

static bool is_constant(Value x, double number) {
  return x.tensor->kind == TENSOR_SPLAT && scalar_to_double(x.tensor->value) == number;
}

static bool has_exact_reciprocal(Value x) {
  int exponent;
  return x.tensor->kind == TENSOR_SPLAT &&
         fabs(frexp(scalar_to_double(x.tensor->value), &exponent)) == 0.5 && exponent > -126;
}

// A quotient of bfloat16 values is at least 2^-17 of itself from any tie, unless it is subnormal;
// and there float32's own rounding brings the product back onto the tie.
Value rough_quotient(Value x, Value y) {
  // The reciprocal must neither overflow nor lose bits.
  Value size = magnitude(y);
  Value scale = where(less(size, FLT_MIN), 0x1p24, where(greater(size, 0x1p126), 0.25, 1));
  return mul(mul(x, scale), reciprocal(mul(y, scale)));
}

// The power of two, with x's sign, that brings x into [1/2, 1); a subnormal stays below that.
static Value normalizer(Value x) {
  Value inverse = bitcast(bit_xor(bit_and(bits_of(x), 0x7F800000), 0x7F800000), DTYPE_F32);
  return flip_sign(maximum(minimum(mul(inverse, 0.25), 0x1p126), 0x1p-128), x);
}

// The engines round to tfloat32's 11 bits as they write it, at no cost.
static Value shortened(Value x) { return convert(convert(x, DTYPE_TF32), DTYPE_F32); }

static bool is_short_constant(Value x) {
  return x.tensor->kind == TENSOR_SPLAT && isnormal((float)scalar_to_double(x.tensor->value)) &&
         is_constant(x, scalar_to_double(scalar_convert(x.tensor->value, DTYPE_TF32)));
}

// estimate * divisor - dividend. With a short estimate the products are exact.
static Value excess_of(Value estimate, Value divisor, bool is_short, Value dividend) {
  Value high = shortened(divisor), excess = sub(mul(estimate, high), dividend);
  return is_short ? excess : add(excess, mul(estimate, sub(divisor, high)));
}

// A short estimate, less its excess over the divisor. That is off by about 2^-34 before it is
// rounded, so a quotient that float32 holds is exact. Adding zero keeps a zero estimate's sign.
Value usual_quotient(Value x, Value y) {
  Value inverse = unary(SCALAR_RANGED_RECIPROCAL, y), estimate = shortened(mul(x, inverse));
  return sub(estimate, add(mul(excess_of(estimate, y, is_short_constant(y), x), inverse), 0));
}

// The same for any divisor. Clamping the estimate and the divisor lets zeros and infinities come
// out right with no select.
static Value moderate_quotient(Value x, Value y) {
  static const double GREATEST_SHORT = 0x1.FFCp127;
  Value scale = normalizer(y);
  Value dividend = mul(x, scale), divisor = mul(y, scale);
  Value inverse = reciprocal(divisor);
  Value estimate =
      shortened(maximum(minimum(mul(dividend, inverse), GREATEST_SHORT), -GREATEST_SHORT));
  Value excess = excess_of(estimate, minimum(divisor, 1), is_short_constant(y), dividend);
  return sub(estimate, mul(excess, inverse));
}

// A dividend of at most 12 bits times two parts of the reciprocal. The first product is exact, and
// the sum as close as usual_quotient's. The parts have one sign, so a zero or infinity keeps its
// own.
static Value split_product(Value x, Value divisor, Value inverse, Value finite_inverse) {
  Value high = leading_half(mul(finite_inverse, 1 - 0x1p-21));
  Value excess = excess_of(high, divisor, false, number_like(high, 1));
  return add(mul(x, high), mul(x, mul(negate(excess), inverse)));
}

Value usual_short_quotient(Value x, Value y) {
  Value inverse = unary(SCALAR_RANGED_RECIPROCAL, y);
  return split_product(x, y, inverse, inverse);
}

static Value moderate_short_quotient(Value x, Value y) {
  Value scale = normalizer(y), divisor = mul(y, scale), inverse = reciprocal(divisor);
  return split_product(mul(x, scale), minimum(divisor, 1), inverse, minimum(inverse, 0x1p24));
}

// The residual of a tiny quotient would underflow, so that is computed 2^48 times too large. Both
// factors round to powers of two, and cost less than selects would.
static Value any_quotient(Formula2 *moderate, Value x, Value y) {
  Value is_tiny = indicator(less(magnitude(mul(x, normalizer(y))), 0x1p-90));
  Value boosted = moderate(mul(add(mul(is_tiny, 0x1p48), 1), x), y);
  return mul(add(sub(1, is_tiny), 0x1p-48), boosted);
}

Value short_quotient(Value x, Value y) { return any_quotient(moderate_short_quotient, x, y); }

// A constant stays one, for the special cases.
static Value widen(Value x) {
  if (x.tensor->kind != TENSOR_SPLAT)
    return convert(x, DTYPE_F32);
  Scalar wide = scalar_convert(x.tensor->value, DTYPE_F32);
  return (Value){x.builder, build_splat(x.builder, wide, x.tensor->shape)};
}

bool is_plain_quotient(Value x, Value y) { return is_constant(x, 1) || has_exact_reciprocal(y); }

// As cheaply as the rounding to the operands' type allows.
Value real_divide(Value x, Value y) {
  DType dtype = type_of(x);
  if (dtype == DTYPE_BOOL)
    return (Value){0};
  y = widen(y), x = widen(x);
  if (is_plain_quotient(x, y))
    return is_constant(x, 1) ? reciprocal(y) : mul(x, reciprocal(y));
  if (dtype == DTYPE_BF16)
    return rough_quotient(x, y);
  bool reaches_subnormals =
      dtype_info(dtype)->exponent_bits == dtype_info(DTYPE_F32)->exponent_bits;
  return reaches_subnormals ? any_quotient(moderate_quotient, x, y) : moderate_quotient(x, y);
}

// The square leaves float32's range only if the cube does.
Value real_power(Value x, Value y) {
  if (is_constant(y, 2))
    return square(x);
  if (is_constant(y, 3))
    return mul(square(x), x);
  return is_constant(y, -1) ? reciprocal(x) : binary(SCALAR_FLOAT_POWER, x, y);
}

Value real_sign(Value x) {
  return where(greater(magnitude(x), 0), flip_sign(number_like(x, 1), x), x);
}

// Adding 2^23 leaves no room for a fraction; larger values have none.
Value real_round_even(Value x) {
  Value size = magnitude(x);
  Value shift = mul(indicator(less(size, 0x1p23)), 0x1p23);
  return flip_sign(sub(add(size, shift), shift), x);
}

Value real_floor(Value x) {
  Value nearest = real_round_even(x);
  return sub(nearest, indicator(greater(nearest, x)));
}

Value real_ceil(Value x) { return negate(real_floor(negate(x))); }

Value real_round_away(Value x) {
  Value size = magnitude(x);
  Value nearest = real_round_even(size);
  return flip_sign(add(nearest, indicator(equal(sub(size, nearest), 0.5))), x);
}

// Whether x is a zero or +Inf, which no scaling brings into an activation's range.
static Value is_zero_or_infinity(Value x) { return equal(mul(x, 2), magnitude(x)); }

// Scales x into [2^-85, 2^64], where both roots are valid, and the root back by `unscale`.
static Value scaled_root(ScalarOp root, Value x, double unscale) {
  Value is_small = less(x, 1);
  Value scaled = mul(x, where(is_small, 0x1p64, 0x1p-64));
  return mul(unary(root, scaled), where(is_small, unscale, 1 / unscale));
}

Value real_sqrt(Value x) {
  return where(is_zero_or_infinity(x), x, scaled_root(SCALAR_RANGED_SQRT, x, 0x1p-32));
}

// The addend, which only a zero notices, is the least that the engine takes.
Value usual_sqrt(Value x) {
  return minimum(unary(SCALAR_RANGED_SQRT, add(x, 0x1p-116)), mul(x, 0x1p100));
}

Value offset_sqrt(Value x, Value offset) { return add(real_sqrt(x), offset); }

// The scale brings subnormals into range. The addend changes only roots that the offset swamps.
Value usual_offset_sqrt(Value x, Value offset) {
  return add(mul(unary(SCALAR_RANGED_SQRT, add(mul(x, 0x1p40), 0x1p-116)), 0x1p-20), offset);
}

Value real_rsqrt(Value x) {
  Value swapped = bitcast(bit_xor(bits_of(x), 0x7F800000), DTYPE_F32); // 0 for Inf, Inf for 0
  return where(is_zero_or_infinity(x), swapped, scaled_root(SCALAR_RANGED_RSQRT, x, 0x1p32));
}

Value real_cbrt(Value x) {
  Value size = magnitude(x);
  Value guess = exponential(mul(real_log(size), 1.0 / 3));
  Value newton = add(guess, mul(sub(mul(size, reciprocal(square(guess))), guess), 1.0 / 3));
  return where(is_zero_or_infinity(size), x, flip_sign(newton, x));
}

// x 2^n for a whole n of at most 190 in size, by two factors that are both in range. Beside 2^23,
// the first one's exponent field lies in the low bits.
static Value times_power_of_two(Value x, Value n) {
  Value is_down = less(n, 0);
  Value field = bits_of(add(n, where(is_down, 0x1p23 + 127 + 64, 0x1p23 + 127 - 64)));
  return mul(mul(x, bitcast(shift_left(field, 23), DTYPE_F32)), where(is_down, 0x1p-64, 0x1p64));
}

// Exact for whole numbers.
Value real_exp2(Value x) {
  x = maximum(minimum(x, 129), -151);
  Value whole = real_round_even(x);
  return times_power_of_two(exponential(mul(sub(x, whole), M_LN2)), whole);
}

Value real_log(Value x) {
  Value is_small = less(x, 0x1p-63), is_large = greater(x, 0x1p63);
  Value scale = where(is_small, 0x1p88, where(is_large, 0x1p-88, 1));
  Value offset = mul(sub(indicator(is_large), indicator(is_small)), 88 * M_LN2);
  Value logarithm = add(unary(SCALAR_RANGED_LOG, mul(x, scale)), offset);
  return where(is_zero_or_infinity(x), where(is_large, INFINITY, -INFINITY), logarithm);
}

// Exact for powers of two.
Value real_log2(Value x) {
  Value whole = real_round_even(mul(real_log(x), M_LOG2E));
  Value rest = unary(SCALAR_RANGED_LOG, times_power_of_two(x, negate(whole)));
  return where(is_finite(whole), add(mul(rest, M_LOG2E), whole), whole);
}

// log(1 + x), less the first-order effect of rounding the sum.
Value real_log1p(Value x) {
  Value sum = add(x, 1);
  Value rounding = mul(sub(sub(sum, 1), x), reciprocal(sum));
  Value logarithm = sub(real_log(sum), where(is_nan(rounding), 0, rounding));
  return where(equal(sum, 1), x, logarithm);
}

Value real_expm1(Value x) {
  static const double TAYLOR[] = {1.0 / 362880, 1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120,
                                  1.0 / 24,     1.0 / 6,     1.0 / 2,    1};
  return where(less(magnitude(x), M_LN2), mul(x, polynomial(x, TAYLOR)), sub(exponential(x), 1));
}
