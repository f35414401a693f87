// The special functions of CHLO, in float32. Each table is a least-squares fit, in relative error
// and at Chebyshev points, of the function that its comment names.
#include "penguin/decompose/elementwise/formula.h"

// exp(-x^2), with the square's rounding error kept out of the exponent.
static Value gaussian(Value x) {
  Value high = leading_half(x);
  Value rest = mul(sub(high, x), add(x, high));
  return mul(exponential(rest), exponential(negate(square(high))));
}

Value real_erfc(Value x) {
  // erfc(x) exp(x^2) (x + 2) for x in [0.47, 10.5], in (x - 2) / (x + 2)
  static const double TAIL[] = {-0.000490321603, -0.000792226463, 0.00301427837,
                                0.00646447856,   -0.0214968529,   -0.0364405401,
                                0.279471219,     -0.68716073,     1.02158272};
  Value capped = minimum(x, 10.5);
  Value inverse = reciprocal(add(capped, 2));
  Value scaled = mul(polynomial(mul(sub(capped, 2), inverse), TAIL), inverse);
  return where(less(x, 0.5), sub(1, unary(SCALAR_ERF, x)), mul(scaled, gaussian(capped)));
}

// The change of variable w = -log(1 - x^2) is from Giles, "Approximating the erfinv function".
Value real_erf_inv(Value x) {
  // erfinv(x) / x for w < 5, in w - 2.5
  static const double CENTRE[] = {2.79895556e-08,  3.43073424e-07, -3.52223651e-06,
                                  -4.38963434e-06, 0.000218577377, -0.0012537298,
                                  -0.00417767884,  0.246640742,    1.50140941};
  // and for w in [5, 16], in sqrt(w) - 3
  static const double TAIL[] = {-0.0001996559,  0.000100744794, 0.00134857127,
                                -0.00367324683, 0.00573984813,  -0.00762250042,
                                0.00943882205,  1.00167406,     2.83297682};
  Value w = negate(unary(SCALAR_RANGED_LOG, mul(sub(1, x), add(1, x))));
  Value tail = polynomial(sub(unary(SCALAR_RANGED_SQRT, w), 3), TAIL);
  Value ratio = where(less(w, 5), polynomial(sub(w, 2.5), CENTRE), tail);
  return mul(x, where(equal(magnitude(x), 1), INFINITY, ratio));
}

Value real_bessel_i1e(Value x) {
  // i1e(x) (x + 3)^1.5 / x for x >= 0, in (x - 3) / (x + 3)
  static const double SCALED[] = {
      -0.00558847655, 0.00780798635, 0.0293464903, -0.0330999158, -0.0726111755, 0.0548993535,
      0.116396897,    -0.0357664973, -0.143149346, -0.0243148915, 0.164433211,   0.0952442139,
      -0.25461188,    -0.110935479,  0.700043499,  -1.05340159,   0.964249909};
  Value size = minimum(magnitude(x), 0x1p40);
  Value inverse = reciprocal(add(size, 3));
  Value scaled = mul(polynomial(mul(sub(size, 3), inverse), SCALED), inverse);
  return flip_sign(mul(size, mul(scaled, real_rsqrt(add(magnitude(x), 3)))), x);
}

static Value offset_from_integer(Value x) { return sub(x, real_round_even(x)); }

enum { STIRLING_FROM = 8 };

// Steps by the recurrence from 2 + t, where |t| <= 1/2, to x in [-1/2, STIRLING_FROM].
static Value small_lgamma(Value x) {
  // lgamma(2 + t) / t
  static const double NEAR_TWO[] = {0.000120733632, -0.00025378773, 0.000502431707, -0.00118587469,
                                    0.00289156171,  -0.00738617172, 0.0205807462,   -0.06735228,
                                    0.322467029,    0.422784328};
  Value whole = real_round_even(x), t = sub(x, whole);
  Value above = number_like(x, 1);
  for (int k = 2; k < STIRLING_FROM; k++)
    above = mul(above, where(greater(whole, k), add(t, k), 1));
  Value below = where(equal(whole, 0), mul(magnitude(x), add(x, 1)), x);
  Value steps = where(less(whole, 2), negate(real_log(below)), unary(SCALAR_RANGED_LOG, above));
  return add(mul(t, polynomial(t, NEAR_TWO)), steps);
}

static Value large_lgamma(Value x) {
  static const double STIRLING[] = {1.0 / 1260, -1.0 / 360, 1.0 / 12};
  Value inverse = reciprocal(x);
  Value series = add(mul(inverse, polynomial(square(inverse), STIRLING)), (log(2 * M_PI) - 1) / 2);
  return add(mul(sub(x, 0.5), sub(real_log(x), 1)), series);
}

Value real_lgamma(Value x) {
  Value reflects = less(x, -0.5);
  Value z = where(reflects, negate(x), x);
  Value direct = where(less(z, STIRLING_FROM), small_lgamma(z), large_lgamma(z));
  Value sine = unary(SCALAR_RANGED_SIN, mul(magnitude(offset_from_integer(x)), M_PI));
  Value reflected = sub(negate(real_log(mul(mul(sine, M_1_PI), z))), direct);
  Value is_pole = bit_or(is_infinite(x), bit_and(reflects, equal(sine, 0)));
  return where(is_pole, INFINITY, where(reflects, reflected, direct));
}

static Value is_nonpositive_integer(Value x) {
  return bit_and(less_equal(x, 0), equal(x, real_round_even(x)));
}

Value real_digamma(Value x) {
  static const double ASYMPTOTIC[] = {1.0 / 240, -1.0 / 252, 1.0 / 120, -1.0 / 12};
  enum { STEPS = 5 };
  Value reflects = less(x, 0);
  Value z = where(reflects, sub(1, x), x);
  Value far = add(z, STEPS), inverse = reciprocal(far), inverse_squared = square(inverse);
  Value steps =
      sub(mul(inverse, 0.5), mul(inverse_squared, polynomial(inverse_squared, ASYMPTOTIC)));
  for (int k = STEPS - 1; k >= 0; k--)
    steps = add(steps, reciprocal(add(z, k)));
  Value direct = sub(real_log(far), steps);

  Value offset = offset_from_integer(x);
  Value cosine = unary(SCALAR_RANGED_SIN, mul(sub(0.5, magnitude(offset)), M_PI));
  Value pole = divide(mul(cosine, M_PI), unary(SCALAR_RANGED_SIN, mul(offset, M_PI)));
  return where(is_nonpositive_integer(x), NAN, where(reflects, sub(direct, pole), direct));
}

// The sum of ((q + k) unit)^-s over k >= 0, for q > 0: a few terms, then Euler and Maclaurin's
// estimate of the rest.
static Value sum_of_powers(Value s, Value q, Value unit) {
  // B(2j) / (2j)!, from j = 5 down
  static const double BERNOULLI[] = {1.0 / 47900160, -1.0 / 1209600, 1.0 / 30240, -1.0 / 720,
                                     1.0 / 12};
  enum { TERMS = 10 };
  Value far = add(q, TERMS), inverse = reciprocal(far);
  Value series = number_like(s, BERNOULLI[0]);
  for (int i = 1; i < COUNT_OF(BERNOULLI); i++) {
    int j = COUNT_OF(BERNOULLI) - i;
    Value growth = mul(mul(add(s, 2 * j - 1), inverse), mul(add(s, 2 * j), inverse));
    series = add(mul(series, growth), BERNOULLI[i]);
  }
  Value integral = mul(real_power(mul(far, unit), sub(1, s)), reciprocal(unit));
  Value ends = mul(add(mul(mul(series, s), inverse), 0.5), inverse);
  Value sum = real_power(mul(q, unit), negate(s));
  for (int k = 1; k < TERMS; k++)
    sum = add(sum, real_power(mul(add(q, k), unit), negate(s)));
  return add(sum, where(equal(integral, 0), 0, mul(integral, add(reciprocal(sub(s, 1)), ends))));
}

// zeta(s, q) / unit^s. A negative q needs a whole s. Its terms are then those from the first
// positive base on, and the mirror images of those between the last negative base and q.
static Value scaled_zeta(Value s, Value q, Value unit) {
  Value is_negative = less(q, 0), is_even = equal(offset_from_integer(mul(s, 0.5)), 0);
  Value first = where(is_negative, sub(q, real_floor(q)), q), last = sub(real_ceil(q), q);
  Value sum = sum_of_powers(s, first, unit), sign = where(is_even, 1, -1);
  Value endless = add(sum, mul(sign, sum_of_powers(s, last, unit)));
  endless = where(bit_or(is_even, unequal(first, last)), endless, 0); // even if both overflow
  sum = where(is_negative, sub(endless, mul(sign, sum_of_powers(s, sub(1, q), unit))), sum);

  sum = where(is_nonpositive_integer(q), where(is_even, INFINITY, NAN), sum);
  Value is_undefined =
      bit_or(less(s, 1), bit_and(less_equal(q, 0), unequal(s, real_round_even(s))));
  return where(equal(s, 1), INFINITY, where(is_undefined, NAN, sum));
}

Value real_zeta(Value s, Value q) { return scaled_zeta(s, q, number_like(q, 1)); }

// (-1)^(n + 1) n! zeta(n + 1, x). Either factor may be out of range where the product is not, so
// n! goes into the bases as its root. While n! is in range, it corrects that root's rounding.
Value real_polygamma(Value n, Value x) {
  Value order = add(n, 1), log_factorial = real_lgamma(order);
  Value unit = exponential(negate(mul(log_factorial, reciprocal(order))));
  Value factorial = real_round_even(exponential(log_factorial));
  Value correction = where(less(n, 30), mul(factorial, real_power(unit, order)), 1);
  Value sign = where(equal(offset_from_integer(mul(n, 0.5)), 0), -1, 1);
  Value value = mul(mul(sign, correction), scaled_zeta(order, x, unit));
  return where(is_nonpositive_integer(negate(n)), where(equal(n, 0), real_digamma(x), value), NAN);
}
