// The Scalar engine's functions. Those made of several steps work in double, to stay within an ulp.
// exp and erf are written here because they are hot, and SLEEF's reproducible ones, which may not
// use FMA, take several times as long.

// Replaces each x, of magnitude up to 104, so that e^x = fraction * 2^exponent. The exponents are
// where a float has its own, and without a bias.
INLINE void exponential_fractions(Floats *x, Words *exponents, int count) {
  const float magic = 0x1.8p23F;
  // Cephes' polynomial for (e^r - 1 - r) / r^2.
  static const float series[] = {1.9875691500e-4F, 1.3981999507e-3F, 8.3334519073e-3F,
                                 4.1665795894e-2F, 1.6666665459e-1F, 5.0000001201e-1F};
  Floats p[GROUP];
  FOR_EACH_OF(count) {
    Floats shifted = fused(x[v], splat((float)M_LOG2E), splat(magic)), n = shifted - magic;
    exponents[v] = (Words)shifted << 23;
    x[v] = fused(n, splat(2.12194440e-4F), fused(n, splat(-0.693359375F), x[v]));
    p[v] = splat(series[0]);
  }
  UNROLL for (int i = 1; i < COUNT_OF(series); i++)
    FOR_EACH_OF(count) p[v] = fused(p[v], x[v], splat(series[i]));
  FOR_EACH_OF(count) x[v] = fused(p[v], x[v] * x[v], x[v]) + 1;
}

INLINE Floats exponential(Floats x) {
  Words exponent;
  Floats p = lesser_of(splat(89), greater_of(splat(-104), x));
  exponential_fractions(&p, &exponent, 1);
  // Masked scores are common, and some processors are slow to underflow.
  p = (Floats)((Ints)p & ~(x < -104));
  // In two steps, so that 2^n need not be a float.
  Words half = (Words)((Ints)exponent >> 24) << 23, one = (Words)splat(1);
  return p * (Floats)(half + one) * (Floats)(exponent - half + one);
}

// Leaves any NaN canonical.
INLINE void exponentiate_group(Floats *x) {
  Ints is_extreme = {0};
  FOR_EACH_OF(GROUP) is_extreme |= (Ints)magnitude(x[v]) > (Ints)splat(86);
  if (any(is_extreme)) {
    FOR_EACH_OF(GROUP) x[v] = exponential(x[v]);
    make_canonical(x);
    return;
  }
  Words exponents[GROUP]; // of normal numbers
  exponential_fractions(x, exponents, GROUP);
  FOR_EACH_OF(GROUP) x[v] = (Floats)((Words)x[v] + exponents[v]);
}

static void map_exponential(float *values, int count) {
  for (; count >= GROUP * LANES; count -= GROUP * LANES, values += (int64_t)GROUP * LANES) {
    Floats x[GROUP];
    FOR_EACH_OF(GROUP) x[v] = load_floats(values + v * LANES);
    exponentiate_group(x);
    FOR_EACH_OF(GROUP) store_floats(values + v * LANES, x[v]);
  }
  for (int i = 0; i < count; i += LANES)
    store_floats(values + i, exponential(load_floats(values + i)));
}

INLINE Doubles clamp_below(Doubles x, double limit) { return greater_doubles(splat_double(limit), x); }

// The highest power's coefficient is first.
INLINE Doubles polynomial(Doubles x, const double *coefficients, int count) {
  Doubles sum = splat_double(coefficients[0]);
  UNROLL for (int i = 1; i < count; i++) sum = fused_doubles(sum, x, splat_double(coefficients[i]));
  return sum;
}

// Past this magnitude, every function here has reached its limit in float32.
#define SATURATED 120.0
INLINE Doubles clamp_both(Doubles x, double limit) {
  return clamp_below(lesser_doubles(splat_double(limit), x), -limit);
}

// e^x = scale * (1 + fraction), to about 32 bits.
typedef struct Exponential {
  Doubles scale, fraction;
} Exponential;

INLINE Exponential split_exponential(Doubles x) {
  const double magic = 0x1.8p52;
  x = clamp_both(x, 2 * SATURATED);
  Doubles shifted = fused_doubles(x, splat_double(M_LOG2E), splat_double(magic));
  Doubles r = fused_doubles(shifted - magic, splat_double(-M_LN2), x);
  static const double series[] = {1. / 40320, 1. / 5040, 1. / 720, 1. / 120, 1. / 24, 1. / 6, .5, 1};
  Doubles p = polynomial(r, series, COUNT_OF(series));
  return (Exponential){(Doubles)(((Longs)shifted + 1023) << 52), p * r};
}

INLINE Doubles wide_exp(Doubles x) {
  Exponential e = split_exponential(x);
  return fused_doubles(e.scale, e.fraction, e.scale);
}

INLINE Doubles wide_tanh(Doubles x) {
  Exponential e = split_exponential(2 * wide_magnitude(x));
  Doubles minus_one = fused_doubles(e.scale, e.fraction, e.scale - 1);
  return with_sign_of(minus_one / (minus_one + 2), x);
}

INLINE Doubles sigmoid(Doubles x) { return 1 / (1 + wide_exp(-x)); }
// x * sigmoid(gate)
INLINE Doubles gated(Doubles x, Doubles gate) {
  return clamp_below(x, -SATURATED) / (1 + wide_exp(-gate));
}

// erfc(|x|). The polynomial is a Chebyshev fit of e^(x^2) erfc(x) / t, for x from 0 to 11.
INLINE Doubles erfc_of_magnitude(Doubles x) {
  static const double fit[] = {
      -0.0015367930707927476, -0.015945953472531853, 0.14542037234987812, -0.41683262458140635,
      0.569730258396854, -0.4714151330790711, 0.3564729958961529, -0.034447595586835064,
      0.16489819778958018, 0.14894457026402141, 0.17866623936606452, 0.18797927532130285,
      0.18806619036680117};
  Doubles t = 3 / (3 + wide_magnitude(x));
  return wide_exp(-x * x) * t * polynomial(t, fit, COUNT_OF(fit));
}

INLINE Doubles wide_erf(Doubles x) {
  static const double series[] = {-1. / 42, 1. / 10, -1. / 3, 1};
  Doubles near_zero = M_2_SQRTPI * x * polynomial(x * x, series, COUNT_OF(series));
  return pick_doubles((Longs)(x * x < 0.01), near_zero, with_sign_of(1 - erfc_of_magnitude(x), x));
}

INLINE Doubles normal_cdf(Doubles x) {
  Doubles tail = 0.5 * erfc_of_magnitude(x * M_SQRT1_2);
  return pick_doubles((Longs)(x < 0), tail, 1 - tail);
}

INLINE Doubles softplus(Doubles x) {
  Doubles positive = clamp_below(x, 0), tail = wide_exp(-wide_magnitude(x));
  return positive + SLEEF_DOUBLES(log1p, u10, tail);
}

// The derivative of x * sigmoid(x).
INLINE Doubles silu_slope(Doubles x) {
  x = clamp_both(x, SATURATED);
  Doubles s = sigmoid(x);
  return s * (1 + x * (1 - s));
}

INLINE Doubles gelu_slope(Doubles x) {
  x = clamp_both(x, SATURATED);
  return normal_cdf(x) + x * wide_exp(-0.5 * x * x) * (M_2_SQRTPI * M_SQRT1_2 / 2);
}

static void confine(float *values, int count, float low, float high, bool by_magnitude) {
  for (int i = 0; i < count; i += LANES) {
    Floats x = load_floats(values + i), size = by_magnitude ? magnitude(x) : x;
    store_floats(values + i, pick((size >= low) & (size <= high), x, splat(NAN)));
  }
}

#define FLOAT_FUNCTIONS(X)                                                                         \
  X(IDENTITY, x)                                                                                   \
  X(SQUARE, x * x)                                                                                 \
  X(ABS, magnitude(x))                                                                             \
  X(SIGN, pick(x > 0, splat(1), pick(x < 0, splat(-1), x)))                                        \
  X(RELU, maximum(x, splat(0)))                                                                    \
  X(PRELU, x) /* run_activation has applied the slope */                                           \
  X(LOG, SLEEF_FLOATS(log, u10, x))                                                                \
  X(SQRT, square_root(x))                                                                          \
  X(RSQRT, inverse_root(x))                                                                        \
  X(RECIPROCAL, 1 / x)                                                                             \
  X(SIN, SLEEF_FLOATS(sin, u10, x))                                                                \
  X(ARCTAN, SLEEF_FLOATS(atan, u10, x))

#define DOUBLE_FUNCTIONS(X)                                                                        \
  X(ERF, wide_erf(x))                                                                              \
  X(TANH, wide_tanh(x))                                                                            \
  X(SIGMOID, sigmoid(x))                                                                           \
  X(SOFTPLUS, softplus(x))                                                                         \
  X(MISH, clamp_below(x, -SATURATED) * wide_tanh(softplus(x)))                                     \
  X(SILU, gated(x, x))                                                                             \
  X(GELU, clamp_below(x, -SATURATED) * normal_cdf(x))                                              \
  X(GELU_TANH, gated(x, 2 * M_2_SQRTPI * M_SQRT1_2 * x * (1 + 0.044715 * x * x)))                  \
  X(GELU_SIGMOID, gated(x, 1.702 * x))                                                             \
  X(ERF_DX, M_2_SQRTPI * wide_exp(-x * x))                                                         \
  X(SILU_DX, silu_slope(x))                                                                        \
  X(GELU_SIGMOID_DX, silu_slope(1.702 * x))                                                        \
  X(GELU_DX, gelu_slope(x))

#define DEFINE_FLOAT_FUNCTION(name, result)                                                        \
  static void map_##name(float *values, int count) {                                               \
    for (int i = 0; i < count; i += LANES) {                                                       \
      Floats x = load_floats(values + i);                                                          \
      store_floats(values + i, result);                                                            \
    }                                                                                              \
  }
FLOAT_FUNCTIONS(DEFINE_FLOAT_FUNCTION)

#define DEFINE_DOUBLE_FUNCTION(name, result)                                                       \
  static void map_##name(float *values, int count) {                                               \
    for (int i = 0; i < count; i += LANES / 2) {                                                   \
      Doubles x = load_widened(values + i); \
      HalfFloats narrow = __builtin_convertvector(result, HalfFloats);                                        \
      memcpy(values + i, &narrow, sizeof narrow);                                                  \
    }                                                                                              \
  }
DOUBLE_FUNCTIONS(DEFINE_DOUBLE_FUNCTION)

#define FUNCTION_ENTRY(name, result) [ACTIVATION_##name] = map_##name,
static MapKernel *const FUNCTIONS[ACTIVATION_COUNT] = {
    [ACTIVATION_EXP] = map_exponential,
    FLOAT_FUNCTIONS(FUNCTION_ENTRY) DOUBLE_FUNCTIONS(FUNCTION_ENTRY)};
