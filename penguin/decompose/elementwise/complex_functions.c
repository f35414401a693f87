// Elementwise functions of complex64. On a branch cut the sign of a zero picks the side, as in C,
// except where XLA disregards it.
#include "penguin/decompose/elementwise/complex.h"

Complex complex_where(Value condition, Complex on_true, Complex on_false) {
  return (Complex){where(condition, on_true.re, on_false.re),
                   where(condition, on_true.im, on_false.im)};
}

Value complex_compare(ScalarOp op, Complex z, Complex w) {
  if (op == SCALAR_EQUAL)
    return bit_and(equal(z.re, w.re), equal(z.im, w.im));
  if (op == SCALAR_NOT_EQUAL)
    return bit_or(unequal(z.re, w.re), unequal(z.im, w.im));
  return where(equal(z.re, w.re), binary(op, z.im, w.im), binary(op, z.re, w.re));
}

static Complex constant_like(Complex z, double re, double im) {
  return (Complex){number_like(z.re, re), number_like(z.re, im)};
}

static Value is_zero(Complex z) { return bit_and(equal(z.re, 0), equal(z.im, 0)); }
static Value has_infinity(Complex z) { return bit_or(is_infinite(z.re), is_infinite(z.im)); }
static Value larger_part(Complex z) { return maximum(magnitude(z.re), magnitude(z.im)); }
static Value smaller_part(Complex z) { return minimum(magnitude(z.re), magnitude(z.im)); }
static Value norm(Complex z) { return add(square(z.re), square(z.im)); }
static Value argument(Complex z) { return real_atan2(z.im, z.re); }

static Complex scale(Complex z, Value factor) {
  return (Complex){mul(z.re, factor), mul(z.im, factor)};
}

// A product in which an exact zero wins over an infinity.
static Value mul_keeping_zero(Value x, Value maybe_zero) {
  return mul(where(equal(maybe_zero, 0), flip_sign(number_like(x, 1), x), x), maybe_zero);
}

// An even power of two that brings z to where its parts can be squared.
static Value balancer(Complex z, double exponent_share) {
  Value size = larger_part(z);
  double step = exp2(88 * exponent_share);
  return where(greater(size, 0x1p44), 1 / step, where(less(size, 0x1p-44), step, 1));
}

static Complex balance(Complex z) { return scale(z, balancer(z, 1)); }

// A power of two, mostly 1, that takes z away from the ends of the range: its parts can then be
// added without overflow, and multiplied by a fraction without underflow.
static Value headroom(Complex z, int sign) {
  Value size = larger_part(z);
  return where(greater(size, 0x1p126), ldexp(1, -sign),
               where(less(size, 0x1p-100), ldexp(1, 48 * sign), 1));
}

Value complex_abs(Complex z) {
  return where(has_infinity(z), INFINITY, mul(real_sqrt(norm(balance(z))), balancer(z, -1)));
}

static Complex complex_add(Complex z, Complex w) {
  return (Complex){add(z.re, w.re), add(z.im, w.im)};
}

static Complex complex_subtract(Complex z, Complex w) {
  return (Complex){sub(z.re, w.re), sub(z.im, w.im)};
}

static Complex complex_multiply(Complex z, Complex w) {
  return (Complex){sub(mul(z.re, w.re), mul(z.im, w.im)), add(mul(z.re, w.im), mul(z.im, w.re))};
}

static Complex complex_negate(Complex z) { return (Complex){negate(z.re), negate(z.im)}; }
static Complex complex_conj(Complex z) { return (Complex){z.re, negate(z.im)}; }

// The factors of re^2 - im^2 neither cancel nor overflow as the squares do.
static Complex complex_square(Complex z) {
  Value is_diagonal = equal(sub(magnitude(z.re), magnitude(z.im)), 0);
  return (Complex){where(is_diagonal, 0, mul(sub(z.re, z.im), add(z.re, z.im))),
                   mul(mul(z.re, z.im), 2)};
}

static Complex complex_maximum(Complex z, Complex w) {
  return complex_where(complex_compare(SCALAR_GREATER_EQUAL, z, w), z, w);
}

static Complex complex_minimum(Complex z, Complex w) {
  return complex_where(complex_compare(SCALAR_LESS_EQUAL, z, w), z, w);
}

// The direction of an infinite z, with parts of 0 and 1; a finite z stays.
static Complex direction(Complex z) {
  Complex unit = {flip_sign(indicator(is_infinite(z.re)), z.re),
                  flip_sign(indicator(is_infinite(z.im)), z.im)};
  return complex_where(has_infinity(z), unit, z);
}

static Complex smith_quotient(Complex z, Complex w) {
  Value is_wide = greater_equal(magnitude(w.re), magnitude(w.im));
  Complex top = complex_where(is_wide, z, (Complex){z.im, negate(z.re)});
  Complex bottom = complex_where(is_wide, w, (Complex){w.im, negate(w.re)});
  Value ratio = divide(bottom.im, bottom.re);
  Value divisor = add(bottom.re, mul(bottom.im, ratio));
  return (Complex){divide(add(top.re, mul(top.im, ratio)), divisor),
                   divide(sub(top.im, mul(top.re, ratio)), divisor)};
}

// Where Smith's method gives NaN for both parts, C's rules for zeros and infinities apply.
static Complex complex_divide(Complex z, Complex w) {
  Complex smith = smith_quotient(scale(z, headroom(z, 1)), scale(w, headroom(w, 1)));
  smith = scale(smith, mul(headroom(w, 1), headroom(z, -1)));

  Value limit = where(has_infinity(z), where(has_infinity(w), NAN, INFINITY), 0);
  Complex extreme = scale(complex_multiply(direction(z), complex_conj(direction(w))), limit);
  extreme = complex_where(is_zero(w), scale(z, reciprocal(w.re)), extreme);
  return complex_where(bit_and(is_nan(smith.re), is_nan(smith.im)), extreme, smith);
}

static Complex complex_reciprocal(Complex z) { return complex_divide(constant_like(z, 1, 0), z); }

static Complex complex_sign(Complex z) {
  Complex balanced = balance(z);
  Value size = real_sqrt(norm(balanced));
  return complex_where(is_zero(z), z,
                       (Complex){divide(balanced.re, size), divide(balanced.im, size)});
}

// Turns an imaginary part of -0 into +0.
static Complex upper_side(Complex z) { return (Complex){z.re, add(z.im, 0)}; }

static Complex root_of(Complex z) {
  Complex w = balance(z);
  Value major = real_sqrt(mul(add(magnitude(w.re), real_sqrt(norm(w))), 0.5));
  major = where(has_infinity(z), INFINITY, mul(major, balancer(z, -0.5)));
  Value minor = where(is_zero(z), 0, divide(magnitude(z.im), mul(major, 2)));
  minor = where(is_infinite(z.im), INFINITY, minor);
  Value is_left = less(z.re, 0);
  return (Complex){where(is_left, minor, major), flip_sign(where(is_left, major, minor), z.im)};
}

static Complex complex_sqrt(Complex z) { return root_of(upper_side(z)); }

// conj(sqrt(z)) / |z|, which lies on the axes for zeros and infinities.
static Complex complex_rsqrt(Complex z) {
  Complex root = complex_conj(root_of(z));
  Value size = real_sqrt(norm(balance(z)));
  root = scale(root, balancer(z, 1));
  Complex result = {divide(root.re, size), divide(root.im, size)};
  result = complex_where(has_infinity(z), constant_like(z, 0, 0), result);
  return complex_where(is_zero(z), constant_like(z, INFINITY, NAN), result);
}

// factor * exp(x), which may be finite where exp(x) is not.
static Value times_exponential(Value factor, Value x) {
  Value is_large = greater(x, 80);
  Value first = exponential(where(is_large, mul(x, 0.5), x));
  return mul_keeping_zero(where(is_large, first, 1), mul_keeping_zero(first, factor));
}

static Complex complex_exp(Complex z) {
  Complex result = {times_exponential(real_cos(z.im), z.re),
                    times_exponential(real_sin(z.im), z.re)};
  Value vanishes = bit_and(equal(z.re, -INFINITY), logical_not(is_finite(z.im)));
  return complex_where(vanishes, constant_like(z, 0, 0), result);
}

static Complex complex_expm1(Complex z) {
  Complex power = complex_exp(z);
  Value versine = mul(square(real_sin(mul(z.im, 0.5))), 2);
  Value near = sub(mul(real_expm1(z.re), real_cos(z.im)), versine);
  Complex result = {where(less(magnitude(z.re), 1), near, sub(power.re, 1)), power.im};
  return complex_where(is_finite(z.im), result, constant_like(z, NAN, NAN)); // as in numpy and XLA
}

static Value log_abs(Complex z) {
  Value large = larger_part(z), small = smaller_part(z);
  Value near = mul(real_log1p(add(mul(sub(large, 1), add(large, 1)), square(small))), 0.5);
  Value far = sub(mul(real_log(norm(balance(z))), 0.5), real_log(balancer(z, 1)));
  Value result = where(less(magnitude(sub(large, 1)), 0.5), near, far);
  return where(has_infinity(z), INFINITY, result);
}

static Complex complex_log(Complex z) { return (Complex){log_abs(z), argument(z)}; }

static Complex complex_log1p(Complex z) {
  Complex logarithm = complex_log((Complex){add(z.re, 1), z.im});
  Value near = mul(real_log1p(add(mul(z.re, add(z.re, 2)), square(z.im))), 0.5);
  return (Complex){where(less(larger_part(z), 0.5), near, logarithm.re), logarithm.im};
}

static Complex complex_power(Complex z, Complex w) {
  Value angle = argument(z), log_size = log_abs(z);
  // A real exponent is the common case, and pow rounds less than exp and log do.
  Value real_size = mul(real_power(complex_abs(scale(z, headroom(z, 1))), w.re),
                        real_power(headroom(z, -1), w.re));
  Value size =
      where(equal(w.im, 0), real_size, exponential(sub(mul(w.re, log_size), mul(w.im, angle))));
  Value phase = add(mul(w.re, angle), mul_keeping_zero(log_size, w.im));
  Complex power = {mul(size, real_cos(phase)), mul_keeping_zero(size, real_sin(phase))};
  power = complex_where(bit_and(is_zero(z), greater(w.re, 0)), constant_like(z, 0, 0), power);
  Value is_one = bit_or(is_zero(w), bit_and(equal(z.re, 1), equal(z.im, 0)));
  return complex_where(is_one, constant_like(z, 1, 0), power);
}

static Complex complex_cbrt(Complex z) { return complex_power(z, constant_like(z, 1.0 / 3, 0)); }

// Circular functions are the hyperbolic ones, turned: f(z) = -i g(i z).
static Complex times_i(Complex z) { return (Complex){negate(z.im), z.re}; }
static Complex over_i(Complex z) { return (Complex){z.im, negate(z.re)}; }

// factor * sinh(x) or cosh(x), given as `hyperbolic`, without overflow on the way.
static Value times_hyperbolic(Value factor, Value hyperbolic, Value x) {
  Value far = flip_sign(times_exponential(mul(factor, 0.5), magnitude(x)), hyperbolic);
  return where(greater(magnitude(x), 80), far, mul_keeping_zero(hyperbolic, factor));
}

static Complex complex_sinh(Complex z) {
  return (Complex){times_hyperbolic(real_cos(z.im), real_sinh(z.re), z.re),
                   times_hyperbolic(real_sin(z.im), real_cosh(z.re), z.re)};
}

static Complex complex_cosh(Complex z) {
  return (Complex){times_hyperbolic(real_cos(z.im), real_cosh(z.re), z.re),
                   times_hyperbolic(real_sin(z.im), real_sinh(z.re), z.re)};
}

// (sinh x cosh x + i sin y cos y) / (sinh^2 x + cos^2 y), over cosh^2 x so that nothing overflows.
static Complex complex_tanh(Complex z) {
  Value tangent = unary(SCALAR_TANH, z.re), secant = reciprocal(real_cosh(z.re));
  Value y = where(bit_and(is_infinite(z.re), logical_not(is_finite(z.im))), 0, z.im);
  Value cosine = mul(real_cos(y), secant);
  Value divisor = add(square(tangent), square(cosine));
  Value im = divide(mul(mul(real_sin(y), secant), cosine), divisor);
  return (Complex){divide(tangent, divisor), where(equal(y, 0), y, im)};
}

static Complex complex_sin(Complex z) { return over_i(complex_sinh(times_i(z))); }
static Complex complex_cos(Complex z) { return complex_cosh(times_i(z)); }
static Complex complex_tan(Complex z) { return over_i(complex_tanh(times_i(z))); }

// The exponential is taken on the side where it cannot overflow.
static Complex complex_sigmoid(Complex z) {
  Value is_left = less(z.re, 0);
  Complex power = complex_exp(complex_where(is_left, z, complex_negate(z)));
  return complex_divide(complex_where(is_left, power, constant_like(z, 1, 0)),
                        (Complex){add(power.re, 1), power.im});
}

// The inverse functions follow Kahan, "Branch cuts for complex elementary functions".
typedef struct InverseSine {
  Value sine, cosine; // of the real part, up to a common factor
  Value im;
} InverseSine;

static InverseSine inverse_sine(Complex z) {
  Complex below = root_of((Complex){sub(1, z.re), negate(z.im)});
  Complex above = root_of((Complex){add(1, z.re), z.im});
  Value cosine = sub(mul(below.re, above.re), mul(below.im, above.im));
  Value im = real_asinh(sub(mul(below.re, above.im), mul(below.im, above.re)));
  // Far out, those products overflow, and 1 no longer counts.
  Value is_far = bit_or(greater(larger_part(z), 0x1p24), has_infinity(z));
  return (InverseSine){z.re, where(is_far, magnitude(z.im), magnitude(cosine)),
                       where(is_far, flip_sign(add(log_abs(z), M_LN2), z.im), im)};
}

static Complex complex_asin(Complex z) {
  InverseSine parts = inverse_sine(upper_side(z));
  return (Complex){real_atan2(parts.sine, parts.cosine), parts.im};
}

static Complex complex_acos(Complex z) {
  InverseSine parts = inverse_sine(upper_side(z));
  return (Complex){real_atan2(parts.cosine, parts.sine), negate(parts.im)};
}

static Complex complex_asinh(Complex z) { return over_i(complex_asin(times_i(z))); }

static Complex complex_acosh(Complex z) {
  Complex angle = complex_acos(z);
  return (Complex){magnitude(angle.im), flip_sign(angle.re, upper_side(z).im)};
}

static Complex complex_atanh(Complex z) {
  Value x = magnitude(z.re), y = z.im, gap = sub(1, x);
  Value re = mul(real_log1p(divide(mul(x, 4), add(square(gap), square(y)))), 0.25);
  Value at_pole = mul(sub(M_LN2, real_log(magnitude(y))), 0.5);
  re = where(bit_and(equal(gap, 0), less(magnitude(y), 0x1p-24)), at_pole, re);
  Value im = mul(real_atan2(mul(y, 2), sub(mul(gap, add(1, x)), square(y))), 0.5);

  Complex balanced = balance(z);
  Value inverse = mul(divide(magnitude(balanced.re), norm(balanced)), balancer(z, 1));
  Complex far = {where(has_infinity(z), 0, inverse), flip_sign(number_like(y, M_PI_2), y)};
  Value is_far = bit_or(greater(larger_part(z), 0x1p26), has_infinity(z));
  return (Complex){flip_sign(where(is_far, far.re, re), z.re),
                   where(bit_and(is_far, equal(y, y)), far.im, im)};
}

static Complex complex_atan(Complex z) { return over_i(complex_atanh(times_i(z))); }

// -i log((x + i y) / sqrt(x^2 + y^2)), which a common factor does not change.
static Complex complex_atan2(Complex y, Complex x) {
  Value factor = balancer((Complex){larger_part(x), larger_part(y)}, 1);
  x = scale(x, factor), y = scale(y, factor);
  Complex radius = complex_sqrt(complex_add(complex_square(x), complex_square(y)));
  return over_i(complex_log(complex_divide(complex_add(x, times_i(y)), radius)));
}

static Complex complex_exp2(Complex z) { return complex_power(constant_like(z, 2, 0), z); }
static Complex complex_log2(Complex z) { return scale(complex_log(z), number_like(z.re, M_LOG2E)); }
static Complex complex_itself(Complex z) { return z; }
static Complex complex_of_parts(Complex re, Complex im) { return (Complex){re.re, im.re}; }

static const struct {
  Complex (*of_1)(Complex z), (*of_2)(Complex z, Complex w), (*of_3)(void);
} FORMULAS[] = {
#define CORE_OP(name, source, callable, operands, types, complex, ...) {.of_##operands = (complex)},
#define FORMULA_OP(name, source, callable, operands, types, real, complex, ...)                    \
  {.of_##operands = (complex)},
#include "support/scalar_ops.def"
};

Complex complex_function(ScalarOp op, Complex z, Complex w) {
  if (FORMULAS[op].of_1)
    return FORMULAS[op].of_1(z);
  return FORMULAS[op].of_2 ? FORMULAS[op].of_2(z, w) : (Complex){0};
}
