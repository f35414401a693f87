// The operators of the Vector, Scalar and GpSimd engines.

INLINE Floats truth(Ints mask) { return (Floats)((Words)mask & (Words)splat(1)); }

// IEEE 754's maximum and minimum: NaN wins, and -0 is less than +0.
INLINE Floats maximum(Floats a, Floats b) {
  return (Floats)(((Ints)greater_of(a, b) & (Ints)greater_of(b, a)) | unordered(a, b));
}

INLINE Floats minimum(Floats a, Floats b) {
  return (Floats)((Ints)lesser_of(a, b) | (Ints)lesser_of(b, a));
}

INLINE Floats if_short_shift(Words shifted, Floats amount) {
  return (Floats)(shifted & (Words)((Words)amount >> 5 == 0));
}

INLINE Floats inverse_root(Floats x) {
  Floats y = 1 / square_root(x), product = x * y;
  Floats error = fused(-fused(x, y, -product), y, fused(-product, y, splat(1)));
  return pick((x > 0) & (y > 0), fused(0.5F * y, error, y), y); // the step would spoil 0 and Inf
}

#define ASSOCIATIVE_OPS(X)                                                                         \
  X(ADD, a + b)                                                                                    \
  X(MULTIPLY, a * b)                                                                               \
  X(MAX, maximum(a, b))                                                                            \
  X(MIN, minimum(a, b))                                                                            \
  X(ABS_MAX, pick(magnitude(a) > magnitude(b), a, b))                                              \
  X(ABS_MIN, pick(magnitude(a) < magnitude(b), a, b))                                              \
  X(LOGICAL_AND, truth((a != 0) & (b != 0)))                                                       \
  X(LOGICAL_OR, truth((a != 0) | (b != 0)))                                                        \
  X(LOGICAL_XOR, truth((a != 0) ^ (b != 0)))                                                       \
  X(BITWISE_AND, (Floats)((Words)a & (Words)b))                                                    \
  X(BITWISE_OR, (Floats)((Words)a | (Words)b))                                                     \
  X(BITWISE_XOR, (Floats)((Words)a ^ (Words)b))

#define ALU_OPS(X)                                                                                 \
  ASSOCIATIVE_OPS(X)                                                                               \
  X(BYPASS, a)                                                                                     \
  X(SUBTRACT, a - b)                                                                               \
  X(POWER, SLEEF_POWER(a, b))                                                                      \
  X(EQUAL, truth(a == b))                                                                          \
  X(NOT_EQUAL, truth(a != b))                                                                      \
  X(GREATER, truth(a > b))                                                                         \
  X(GREATER_EQUAL, truth(a >= b))                                                                  \
  X(LESS, truth(a < b))                                                                            \
  X(LESS_EQUAL, truth(a <= b))                                                                     \
  X(ABS, magnitude(a))                                                                             \
  X(RSQRT, inverse_root(a))                                                                        \
  X(BITWISE_NOT, (Floats) ~(Words)a)                                                               \
  X(SHIFT_LEFT, if_short_shift((Words)a << ((Words)b & 31), b))                                    \
  X(SHIFT_RIGHT_LOGICAL, if_short_shift((Words)a >> ((Words)b & 31), b))

typedef Floats Operator(Floats a, Floats b);

#define FOR_EACH_VECTOR(i, start, end)                                                             \
  _Pragma("GCC unroll 4") for (int64_t i = start; i < (end); i += LANES)

INLINE void apply_rows(float *out, const float *a, const float *b, BlockShape shape, AluForm form,
                       Operator *op) {
  int64_t end = 0;
  for (int row = 0; row < shape.rows; row++) {
    int64_t start = end;
    end += shape.pitch;
    if (form == FORM_BLOCKS) {
      FOR_EACH_VECTOR(i, start, end) store_floats(out + i, op(load_floats(a + i), load_floats(b + i)));
      continue;
    }
    uint32_t bits;
    memcpy(&bits, b + row, sizeof bits);
    Floats scalar = (Floats)splat_word(bits);
    if (form == FORM_COLUMN)
      FOR_EACH_VECTOR(i, start, end) store_floats(out + i, op(load_floats(a + i), scalar));
    else
      FOR_EACH_VECTOR(i, start, end) store_floats(out + i, op(scalar, load_floats(a + i)));
  }
}

INLINE void fold_values(float *partials, const float *values, int count, Operator *op) {
  enum { VECTORS = FOLD_WAYS / LANES };
  Floats sums[VECTORS];
  memcpy(sums, partials, sizeof sums);
  for (; count >= FOLD_WAYS; count -= FOLD_WAYS, values += FOLD_WAYS) {
    UNROLL for (int64_t v = 0; v < VECTORS; v++) sums[v] = op(sums[v], load_floats(values + v * LANES));
  }
  UNROLL for (int64_t v = 0; v < VECTORS; v++, count -= LANES) {
    if (count > 0)
      sums[v] = pick(lane_numbers() < count, op(sums[v], load_floats(values + v * LANES)), sums[v]);
    store_floats(partials + v * LANES, sums[v]);
  }
}

#define DEFINE_ALU(name, result)                                                                   \
  INLINE Floats operator_##name(Floats a, Floats b) { return (void)b, result; }                    \
  static void alu_##name(float *out, const float *a, const float *b, BlockShape shape,             \
                         AluForm form) {                                                           \
    apply_rows(out, a, b, shape, form, operator_##name);                                           \
  }
ALU_OPS(DEFINE_ALU)

#define DEFINE_FOLD(name, result)                                                                  \
  static void fold_##name(float *partials, const float *values, int count) {                       \
    fold_values(partials, values, count, operator_##name);                                         \
  }
ASSOCIATIVE_OPS(DEFINE_FOLD)

// The processor's own maximum is right unless it meets a NaN or ends at a zero, and is much faster.
// A row's maximum does not depend on which of its partial results holds an element.
// Of a pair of bfloat16, the lower one only adds bits below the last of the upper.
INLINE bool fold_usual_maximum(float *partials, const char *words, int64_t count, bool in_pairs) {
  Floats most[GROUP], all = splat(-INFINITY);
  Ints has_nan = {0};
  FOR_EACH_OF(GROUP) most[v] = all;
  for (int64_t i = 0; i < count; i += (int64_t)GROUP * LANES) {
    Floats x[GROUP], lower[GROUP];
    FOR_EACH_OF(GROUP) x[v] = load_floats(words + (i + v * LANES) * sizeof(float));
    FOR_EACH_OF(GROUP) most[v] = greater_of(most[v], x[v]);
    if (in_pairs) {
      FOR_EACH_OF(GROUP) lower[v] = (Floats)((Words)x[v] << 16);
      FOR_EACH_OF(GROUP) has_nan |= unordered(x[v], lower[v]);
      FOR_EACH_OF(GROUP) most[v] = greater_of(most[v], lower[v]);
    } else {
      FOR_EACH_OF(GROUP / 2) has_nan |= unordered(x[2 * v], x[2 * v + 1]);
    }
  }
  FOR_EACH_OF(GROUP) all = greater_of(all, most[v]);
  if (in_pairs)
    all = (Floats)((Words)all & 0xFFFF0000);
  if (any(has_nan | (all == 0)))
    return false;
  store_floats(partials, maximum(load_floats(partials), all));
  return true;
}

static void fold_maximum(float *partials, const float *values, int count) {
  int whole = count & -(GROUP * LANES);
  int done = fold_usual_maximum(partials, (const char *)values, whole, false) ? whole : 0;
  fold_MAX(partials, values + done, count - done);
}

static bool fold_bfloat16_maximum(float *partials, const char *row, int64_t count) {
  return fold_usual_maximum(partials, row, count / 2, true);
}

#define ALU_ENTRY(name, result) [ALU_##name] = alu_##name,
#define FOLD_ENTRY(name, result) [ALU_##name] = ALU_##name == ALU_MAX ? fold_maximum : fold_##name,
static AluKernel *const ALU[ALU_COUNT] = {ALU_OPS(ALU_ENTRY)};
static FoldKernel *const FOLDS[ALU_COUNT] = {ASSOCIATIVE_OPS(FOLD_ENTRY)};
