// Random numbers from the counter-based generators Threefry-2x32 and Philox-4x32 (Salmon et al.,
// "Parallel random numbers: as easy as 1, 2, 3"). States and outputs are laid out as XLA's are.
#include "penguin/decompose/structural.h"

#include <math.h>

static Tensor *low_word(Builder *b, Tensor *x) { return build_convert(b, x, DTYPE_U32); }

static Tensor *high_word(Builder *b, Tensor *x) {
  return low_word(b, build_with_int(b, SCALAR_SHIFT_RIGHT_LOGICAL, x, 32));
}

static Tensor *join_words(Builder *b, Tensor *low, Tensor *high) {
  high = build_with_int(b, SCALAR_SHIFT_LEFT, build_convert(b, high, DTYPE_U64), 32);
  return build_binary(b, SCALAR_OR, build_convert(b, low, DTYPE_U64), high);
}

static Tensor *rotate_left(Builder *b, Tensor *x, int distance) {
  Tensor *wrapped = build_with_int(b, SCALAR_SHIFT_RIGHT_LOGICAL, x, 32 - distance);
  return build_binary(b, SCALAR_OR, build_with_int(b, SCALAR_SHIFT_LEFT, x, distance), wrapped);
}

// Two words for each 64-bit counter.
static void threefry(Builder *b, Tensor *key, Tensor *counters, Tensor *x[2]) {
  enum { INJECTIONS = 5, PARITY = 0x1BD11BDA };
  static const int ROTATIONS[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
  Tensor *keys[3] = {low_word(b, key)};
  keys[1] = high_word(b, key);
  keys[2] = build_with_int(b, SCALAR_XOR, build_binary(b, SCALAR_XOR, keys[0], keys[1]), PARITY);
  x[0] = build_binary(b, SCALAR_ADD, low_word(b, counters), keys[0]);
  x[1] = build_binary(b, SCALAR_ADD, high_word(b, counters), keys[1]);
  for (int injection = 1; injection <= INJECTIONS; injection++) {
    for (int round = 0; round < 4; round++) {
      x[0] = build_binary(b, SCALAR_ADD, x[0], x[1]);
      x[1] = rotate_left(b, x[1], ROTATIONS[(injection - 1) % 2][round]);
      x[1] = build_binary(b, SCALAR_XOR, x[0], x[1]);
    }
    x[0] = build_binary(b, SCALAR_ADD, x[0], keys[injection % 3]);
    x[1] = build_binary(b, SCALAR_ADD, x[1],
                        build_with_int(b, SCALAR_ADD, keys[(injection + 1) % 3], injection));
  }
}

// Four words for each 128-bit counter.
static void philox(Builder *b, Tensor *key, Tensor *const counters[2], Tensor *x[4]) {
  enum { ROUNDS = 10 };
  static const int64_t MULTIPLIERS[] = {0xD2511F53, 0xCD9E8D57}, BUMPS[] = {0x9E3779B9, 0xBB67AE85};
  Tensor *keys[2], *products[2];
  for (int i = 0; i < 4; i++)
    x[i] = i % 2 ? high_word(b, counters[i / 2]) : low_word(b, counters[i / 2]);
  keys[0] = low_word(b, key);
  keys[1] = high_word(b, key);
  for (int round = 0; round < ROUNDS; round++) {
    for (int i = 0; i < 4; i += 2)
      products[i / 2] =
          build_with_int(b, SCALAR_MULTIPLY, build_convert(b, x[i], DTYPE_U64), MULTIPLIERS[i / 2]);
    for (int i = 0; i < 4; i += 2) {
      Tensor *product = products[1 - i / 2];
      x[i] = build_binary(b, SCALAR_XOR, high_word(b, product), x[i + 1]);
      x[i] = build_binary(b, SCALAR_XOR, x[i], keys[i / 2]);
      x[i + 1] = low_word(b, product);
      keys[i / 2] = build_with_int(b, SCALAR_ADD, keys[i / 2], BUMPS[i / 2]);
    }
  }
}

// Each state is a uint64 of rank 0. Generating advances the counter.
typedef struct Generator {
  Tensor *key;
  Tensor *counter[2]; // low and high; only Philox has the latter
} Generator;

static Tensor *take_counters(Builder *b, Generator *generator, int64_t count) {
  require_int32(b, count);
  Tensor *first = generator->counter[0];
  generator->counter[0] = build_with_int(b, SCALAR_ADD, first, count);
  Tensor *steps = build_convert(b, build_iota(b, DTYPE_I32, DIMS(count), 0), DTYPE_U64);
  return build_binary(b, SCALAR_ADD, first, steps);
}

// Deals from the lists in turn, `run` elements at a time.
static Tensor *interleave(Builder *b, Tensors lists, int64_t run) {
  int64_t length = tensor_elements(lists.items[0]);
  Tensor *dealt = build_concatenate(b, reshape_each(b, lists, DIMS(length / run, run)), 1);
  return build_reshape(b, dealt, DIMS(length * lists.count));
}

// The axis whose neighbours share a counter: the first of even length, or else the longest.
static int paired_axis(Shape shape) {
  int longest = 0;
  for (int axis = 0; axis < shape.rank; axis++) {
    if (shape.dims[axis] % 2 == 0)
      return axis;
    if (shape.dims[axis] > shape.dims[longest])
      longest = axis;
  }
  return longest;
}

// uint64 if `is_wide`, and otherwise uint32.
static Tensor *threefry_bits(Builder *b, Generator *generator, Shape shape, bool is_wide) {
  Tensor *words[2];
  if (is_wide) {
    threefry(b, generator->key, take_counters(b, generator, dims_product(shape)), words);
    return build_reshape(b, join_words(b, words[0], words[1]), shape);
  }
  Shape full = shape.rank ? shape : DIMS(1);
  int axis = paired_axis(full);
  Shape even = dims_with(full, axis, round_up(full.dims[axis], 2));
  threefry(b, generator->key, take_counters(b, generator, dims_product(even) / 2), words);
  Tensor *bits = interleave(b, TENSORS(words[0], words[1]), dims_strides(even).dims[axis]);
  bits = build_slice(b, build_reshape(b, bits, even), axis, 0, full.dims[axis], 1);
  return build_reshape(b, bits, shape);
}

// The high half of a counter whose low half has moved on from the generator's to `low`.
static Tensor *carry_into_high(Builder *b, const Generator *generator, Tensor *low) {
  Tensor *wrapped = build_binary(b, SCALAR_LESS, low, generator->counter[0]);
  return build_binary(b, SCALAR_ADD, generator->counter[1], build_convert(b, wrapped, DTYPE_U64));
}

static Tensor *philox_bits(Builder *b, Generator *generator, Shape shape, bool is_wide) {
  Generator start = *generator;
  int64_t count = dims_product(shape);
  Tensor *counters[2] = {take_counters(b, generator, ceil_div(count, is_wide ? 2 : 4))}, *x[4];
  counters[1] = carry_into_high(b, &start, counters[0]);
  generator->counter[1] = carry_into_high(b, &start, generator->counter[0]);
  philox(b, generator->key, counters, x);
  for (int i = 0; is_wide && i < 4; i += 2)
    x[i / 2] = join_words(b, x[i], x[i + 1]);
  Tensor *bits = interleave(b, (Tensors){x, is_wide ? 2 : 4}, 1);
  return build_reshape(b, build_slice(b, bits, 0, 0, count, 1), shape);
}

bool decompose_rng_bit_generator(Builder *b, const Stmt *stmt, Tensor **results) {
  static const char *const ALGORITHMS[] = {"THREE_FRY", "PHILOX", "DEFAULT", NULL};
  bool is_philox = op_choice(b, stmt, "rng_algorithm", ALGORITHMS) > 0;
  Tensor *state = src_of(stmt, 0), *words[3] = {0};
  int64_t count = tensor_bytes(state) / 8;
  require(b, stmt,
          stmt->op.dsts.count == 2 && tensor_bytes(state) % 8 == 0 && count >= 2 && count <= 3,
          "it takes a state of two or three 64-bit words, and gives the next state and the bits");
  const Tensor *dst = dst_of(stmt, 1);
  if (!tensor_elements(dst))
    return set_results(b, stmt, results, TENSORS(state, build_int(b, dst->dtype, 0)));

  Tensor *packed = build_copy(b, state, DTYPE_U64, DIMS(count));
  for (int i = 0; i < 3; i++) // with two words, the key doubles as the high counter
    words[i] = build_reshape(b, build_slice(b, packed, 0, i % count, 1, 1), NO_DIMS);
  Generator generator = {words[0], {words[1], words[2]}};
  Tensor *bits = (is_philox ? philox_bits : threefry_bits)(b, &generator, dst->shape,
                                                           dtype_bytes(dst->dtype) == 8);
  if (dst->dtype == DTYPE_BOOL)
    bits = build_with_int(b, SCALAR_AND, bits, 1);
  bits = build_copy(b, build_convert(b, bits, dtype_unsigned(dst->dtype)), dst->dtype, dst->shape);
  Tensors next =
      reshape_each(b, TENSORS(generator.key, generator.counter[0], generator.counter[1]), DIMS(1));
  packed = build_concatenate(b, tensors_range(next, 0, (int)count), 0);
  return set_results(b, stmt, results,
                     TENSORS(build_copy(b, packed, state->dtype, state->shape), bits));
}

// In [0, 1), as float32, in steps that `dtype` can tell apart.
static Tensor *unit_uniform(Builder *b, Generator *generator, Shape shape, DType dtype) {
  int digits = dtype_info(dtype)->mantissa_bits;
  Tensor *bits = threefry_bits(b, generator, shape, false);
  bits = build_with_int(b, SCALAR_SHIFT_RIGHT_LOGICAL, bits, 32 - digits);
  return build_with_float(b, SCALAR_MULTIPLY, build_convert(b, bits, DTYPE_F32), ldexp(1, -digits));
}

// By the Box-Muller transform.
static Tensor *unit_normal(Builder *b, Generator *generator, Shape shape) {
  Tensor *radius = unit_uniform(b, generator, shape, DTYPE_F32);
  radius = build_binary(b, SCALAR_SUBTRACT, build_int(b, DTYPE_F32, 1), radius);
  radius = build_with_float(b, SCALAR_MULTIPLY, build_unary(b, SCALAR_LOG, radius), -2);
  radius = build_unary(b, SCALAR_SQRT, radius);
  Tensor *angle = unit_uniform(b, generator, shape, DTYPE_F32);
  angle = build_with_float(b, SCALAR_MULTIPLY, angle, 2 * M_PI);
  return build_binary(b, SCALAR_MULTIPLY, radius, build_unary(b, SCALAR_SIN, angle));
}

static Tensor *uniform_integers(Builder *b, Generator *generator, Shape shape, Tensor *low,
                                Tensor *high) {
  low = build_convert(b, low, DTYPE_U64);
  Tensor *range = build_binary(b, SCALAR_SUBTRACT, build_convert(b, high, DTYPE_U64), low);
  Tensor *bits = threefry_bits(b, generator, shape, true);
  return build_binary(b, SCALAR_ADD, low, build_binary(b, SCALAR_REMAINDER, bits, range));
}

static Tensor *uniform_floats(Builder *b, Generator *generator, const Tensor *dst, Tensor *low,
                              Tensor *high) {
  // In two halves, since the whole range may overflow.
  Tensor *half = build_with_float(b, SCALAR_MULTIPLY, high, 0.5);
  half = build_binary(b, SCALAR_SUBTRACT, half, build_with_float(b, SCALAR_MULTIPLY, low, 0.5));
  half = build_binary(b, SCALAR_MULTIPLY, unit_uniform(b, generator, dst->shape, dst->dtype), half);
  Tensor *x = build_binary(b, SCALAR_ADD, build_binary(b, SCALAR_ADD, half, low), half);
  // Rounding may reach the upper bound, which is excluded.
  x = build_widen(b, build_convert(b, x, dst->dtype));
  return build_select(b, build_binary(b, SCALAR_LESS, x, high), x, low);
}

// Appends a source to every RNG op in one region of `op`. Without one, only counts those ops.
static int feed_rng_ops(Builder *b, const TensorOp *op, int region, Tensor *source) {
  int count = 0;
  FOR_EACH (stmt, op->regions.items[region]->body) {
    TensorOp *inner = &(*stmt)->op;
    count += inner->kind == OP_RNG;
    if (inner->kind == OP_RNG && source)
      PUSH(b->context, inner->srcs, source);
    for (int i = 0; i < inner->regions.count; i++)
      count += feed_rng_ops(b, inner, i, source);
  }
  return count;
}

void number_trips_for_rng(Builder *b, Stmt *loop) {
  TensorOp *op = &loop->op;
  if (!feed_rng_ops(b, op, 0, NULL) && !feed_rng_ops(b, op, 1, NULL))
    return;
  PUSH(b->context, op->srcs, build_int(b, DTYPE_U64, 0));
  build_result(b, loop, DTYPE_U64, NO_DIMS);
  Region *test = op->regions.items[0], *body = op->regions.items[1];
  feed_rng_ops(b, op, 0, build_parameter(b, test, DTYPE_U64, NO_DIMS));
  Tensor *trip = build_parameter(b, body, DTYPE_U64, NO_DIMS);
  feed_rng_ops(b, op, 1, trip);
  Builder inner = *b;
  inner.block = &body->body;
  PUSH(b->context, body->results, build_with_int(&inner, SCALAR_ADD, trip, 1));
}

// The op has no state, so its key is its place in the program and the trips of the loops around it.
static Tensor *rng_key(Builder *b, const Stmt *stmt) {
  enum { SPREAD = 0x7FFFFFFF }; // keeps the keys of different ops and trips apart
  Tensor *key = build_int(b, DTYPE_U64, stmt->id);
  FOR_EACH (src, tensors_range(stmt->op.srcs, 2, stmt->op.srcs.count - 2))
    if ((*src)->dtype == DTYPE_U64 && !(*src)->shape.rank)
      key = build_binary(b, SCALAR_ADD, build_with_int(b, SCALAR_MULTIPLY, key, SPREAD), *src);
  return key;
}

bool decompose_rng(Builder *b, const Stmt *stmt, Tensor **results) {
  static const char *const DISTRIBUTIONS[] = {"UNIFORM", "NORMAL", NULL};
  bool is_normal = op_choice(b, stmt, "rng_distribution", DISTRIBUTIONS) == 1;
  const Tensor *dst = dst_of(stmt, 0);
  bool is_float = dtype_is_float(dst->dtype);
  require(b, stmt, dst->dtype != DTYPE_C64 && (is_float || !is_normal),
          "it takes two real parameters, and a normal distribution is of floats");
  Generator generator = {rng_key(b, stmt), {build_int(b, DTYPE_U64, 0)}};
  Tensor *first = build_widen(b, src_of(stmt, 0)), *second = build_widen(b, src_of(stmt, 1));
  Tensor *x = NULL;
  if (is_normal) {
    x = build_binary(b, SCALAR_MULTIPLY, unit_normal(b, &generator, dst->shape), second);
    x = build_binary(b, SCALAR_ADD, x, first);
  } else {
    x = is_float ? uniform_floats(b, &generator, dst, first, second)
                 : uniform_integers(b, &generator, dst->shape, first, second);
  }
  return set_results(b, stmt, results, TENSORS(x));
}

// As the chip's dropout instruction does, this zeroes elements and leaves the others unscaled.
bool decompose_dropout(Builder *b, const Stmt *stmt, Tensor **results) {
  require(b, stmt,
          stmt->op.srcs.count == 3 && tensor_elements(src_of(stmt, 1)) == 1 &&
              tensor_elements(src_of(stmt, 2)) == 1,
          "it takes the data, one rate and one seed");
  Tensor *x = src_of(stmt, 0);
  Tensors scalars = reshape_each(b, tensors_range(stmt->op.srcs, 1, 2), NO_DIMS);
  Generator generator = {build_convert(b, scalars.items[1], DTYPE_U64),
                         {build_int(b, DTYPE_U64, 0)}};
  Tensor *rate = build_convert(b, scalars.items[0], DTYPE_F32);
  Tensor *drops =
      build_binary(b, SCALAR_LESS, unit_uniform(b, &generator, x->shape, DTYPE_F32), rate);
  return set_results(b, stmt, results,
                     TENSORS(build_select(b, drops, build_int(b, x->dtype, 0), x)));
}
