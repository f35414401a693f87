// Circular and hyperbolic functions of float32, and their inverses.
#include <float.h>

#include "penguin/decompose/elementwise/formula.h"

// The first 192 bits of 1 / (2 pi) after the point.
static const uint64_t TURNS_PER_RADIAN[] = {0x28BE60DB9391054A, 0x7F09D5F47D4D3770,
                                            0x36D8A5664F10E410};
static const uint64_t QUARTER_TURN = UINT64_C(1) << 62;

// Bits `offset` to `offset` + 63 of two words; a shift by 64 gives 0.
static Value bit_window(Value high, Value low, Value offset) {
  return bit_or(shift_left(high, offset), shift_right(low, sub(64, offset)));
}

// |x| / (2 pi) modulo 1, in 64-bit fixed point (Payne and Hanek), for |x| >= 2^-41. With
// |x| = m 2^e, only the 96 bits of 1 / (2 pi) from bit e on matter: earlier ones make whole turns.
static Value turns_of(Value x) {
  Value bits = bits_of(magnitude(x));
  Value mantissa = convert(bit_or(bit_and(bits, 0x7FFFFF), 0x800000), DTYPE_U64);
  Value start = sub(convert(shift_right(bits, 23), DTYPE_U64), 150 - 64); // e + 64
  Value in_first = less(magnitude(x), 0x1p23), in_second = less(magnitude(x), 0x1p87);
  Value table[] = {number_like(start, 0), bits_like(start, TURNS_PER_RADIAN[0]),
                   bits_like(start, TURNS_PER_RADIAN[1]), bits_like(start, TURNS_PER_RADIAN[2]),
                   number_like(start, 0)};
  Value words[3];
  for (int i = 0; i < 3; i++)
    words[i] = where(in_first, table[i], where(in_second, table[i + 1], table[i + 2]));
  Value offset = bit_and(start, 63);
  Value low = shift_right(bit_window(words[1], words[2], offset), 32);
  Value high = bit_window(words[0], words[1], offset);
  return add(mul(mantissa, high), shift_right(mul(mantissa, low), 32));
}

// Reflects the angle into [-pi/2, pi/2] while it is exact, so that zeros keep their precision.
static Value sine_of_turns(Value turns) {
  Value within_half = convert(bitcast(shift_left(turns, 1), DTYPE_I64), DTYPE_F32);
  Value is_far_side =
      greater_equal(add(turns, bits_like(turns, QUARTER_TURN)), bits_like(turns, 2 * QUARTER_TURN));
  double radians = M_PI * 0x1p-64;
  return unary(SCALAR_RANGED_SIN, mul(within_half, where(is_far_side, -radians, radians)));
}

// Subtracts a multiple of pi piece by piece (Cody and Waite). All pieces but the last are short
// enough for exact products, and that is too small for its rounding to matter.
static Value sine_by_pieces(Value x, double phase, const double *pieces, int count) {
  static const double NO_FRACTION = 0x1.8p23;
  Value half_turns = mul(x, M_1_PI);
  Value shifted = add(phase ? add(half_turns, phase) : half_turns, NO_FRACTION);
  Value multiple = add(add(shifted, -NO_FRACTION), -phase);
  for (int i = 0; i < count; i++)
    x = sub(x, mul(multiple, pieces[i]));
  Value is_odd = shift_left(bits_of(shifted), 31);
  return bitcast(bit_xor(bits_of(unary(SCALAR_RANGED_SIN, x)), is_odd), DTYPE_F32);
}

Value moderate_sine(Value x, double phase, double bound) {
  // Pi's own runs of zeros let these few serve.
  static const double FEW_PIECES[] = {0x1.92p1, 0x1.FBp-11, 0x1.51p-21, 0x1.0B4612p-33};
  static const double PI_BEYOND_DOUBLE = 1.2246467991473532e-16;
  if (bound <= USUAL_ANGLE)
    return sine_by_pieces(x, phase, FEW_PIECES, COUNT_OF(FEW_PIECES));
  int multiple_bits = ilogb(bound + M_PI) + 1, count = 0;
  double pieces[DBL_MANT_DIG], rest = M_PI;
  while (ldexp(rest, multiple_bits) > 0x1p-25) {
    pieces[count] = rest - fmod(rest, ldexp(1, ilogb(rest) + 1 - (24 - multiple_bits)));
    rest -= pieces[count++];
  }
  pieces[count++] = rest + PI_BEYOND_DOUBLE;
  return sine_by_pieces(x, phase, pieces, count);
}

Value usual_sin(Value x) { return moderate_sine(x, 0, USUAL_ANGLE); }
Value usual_cos(Value x) { return moderate_sine(x, 0.5, USUAL_ANGLE); }

// A usual angle gives the same bits whichever form computes it. x - x is NaN for the arguments that
// have no sine, and otherwise zero.
static Value by_size_of_angle(Value x, Value usual, Value huge) {
  return where(less_equal(magnitude(x), USUAL_ANGLE), usual, add(huge, sub(x, x)));
}

Value real_sin(Value x) {
  return by_size_of_angle(x, usual_sin(x), flip_sign(sine_of_turns(turns_of(x)), x));
}

Value real_cos(Value x) {
  Value turns = turns_of(x);
  return by_size_of_angle(x, usual_cos(x),
                          sine_of_turns(add(turns, bits_like(turns, QUARTER_TURN))));
}

Value real_tan(Value x) { return divide(unary(SCALAR_SIN, x), unary(SCALAR_COS, x)); }

Value real_atan(Value x) {
  Value size = magnitude(x);
  Value is_steep = greater(size, 1.5);
  Value angle = unary(SCALAR_RANGED_ATAN, where(is_steep, reciprocal(size), size));
  return flip_sign(where(is_steep, sub(M_PI_2, angle), angle), x);
}

Value real_atan2(Value y, Value x) {
  Value rise = magnitude(y), run = magnitude(x);
  Value slope = divide(minimum(rise, run), maximum(rise, run));
  // Two zeros or two infinities have no slope.
  Value angle =
      where(equal(rise, run), where(equal(run, 0), 0, M_PI_4), unary(SCALAR_RANGED_ATAN, slope));
  angle = where(greater(rise, run), sub(M_PI_2, angle), angle);
  Value is_left = less(flip_sign(number_like(x, 1), x), 0);
  return flip_sign(where(is_left, sub(M_PI, angle), angle), y);
}

// sqrt(1 - x^2)
static Value other_leg(Value x) { return real_sqrt(mul(sub(1, x), add(1, x))); }

Value real_asin(Value x) { return real_atan2(x, other_leg(x)); }
Value real_acos(Value x) { return real_atan2(other_leg(x), x); }

// exp(x) / 2, which is finite a little longer than exp(x).
static Value half_exponential(Value x) {
  Value is_large = greater(x, 80);
  return mul(exponential(where(is_large, sub(x, 2), x)), where(is_large, M_E * M_E / 2, 0.5));
}

Value real_sinh(Value x) {
  static const double TAYLOR[] = {1.0 / 39916800, 1.0 / 362880, 1.0 / 5040, 1.0 / 120, 1.0 / 6, 1};
  Value size = magnitude(x);
  Value far = sub(half_exponential(size), mul(exponential(negate(size)), 0.5));
  return where(less(size, 1), mul(x, polynomial(square(x), TAYLOR)), flip_sign(far, x));
}

Value real_cosh(Value x) {
  Value size = magnitude(x);
  return add(half_exponential(size), mul(exponential(negate(size)), 0.5));
}

// log1p(excess), or log(2 x) where x^2 swamps 1 and might overflow.
static Value inverse_hyperbolic(Value x, Value excess) {
  Value is_large = greater(x, 0x1p25);
  return add(real_log1p(where(is_large, x, excess)), mul(indicator(is_large), M_LN2));
}

Value real_asinh(Value x) {
  Value size = magnitude(x), squared = square(x);
  Value excess = add(size, mul(squared, reciprocal(add(real_sqrt(add(squared, 1)), 1))));
  return flip_sign(inverse_hyperbolic(size, excess), x);
}

Value real_acosh(Value x) {
  Value above = sub(x, 1);
  Value excess = add(above, real_sqrt(mul(above, add(x, 1))));
  return where(less(x, 1), NAN, inverse_hyperbolic(x, excess));
}

Value real_atanh(Value x) {
  Value size = magnitude(x);
  Value half_log = mul(real_log1p(divide(mul(size, 2), sub(1, size))), 0.5);
  return flip_sign(half_log, x);
}
