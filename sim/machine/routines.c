// The named programs of GpSimd. Integers are held in 64 bits, extended as their type says.
#include <math.h>
#include <stdlib.h>

#include "sim/machine/semantics.h"

typedef struct IntegerType {
  uint64_t mask, sign; // `sign` is the sign bit, or zero
  uint64_t width;
} IntegerType;

static IntegerType integer_type(DType dtype) {
  uint64_t width = 8 * (uint64_t)dtype_bytes(dtype), top = UINT64_C(1) << (width - 1);
  return (IntegerType){top | (top - 1), dtype_is_signed(dtype) ? top : 0, width};
}

static uint64_t extend(uint64_t bits, IntegerType type) {
  return ((bits & type.mask) ^ type.sign) - type.sign;
}

static bool less(uint64_t a, uint64_t b, IntegerType type) {
  return type.sign ? (int64_t)a < (int64_t)b : a < b;
}

// As in XLA, x / 0 is all ones and x % 0 is x; the most negative value over -1 is itself.
static uint64_t quotient(uint64_t a, uint64_t b, IntegerType type) {
  if (b == 0)
    return UINT64_MAX;
  if (!type.sign)
    return a / b;
  return b == UINT64_MAX ? -a : (uint64_t)((int64_t)a / (int64_t)b);
}

static uint64_t shift_arithmetic(uint64_t a, uint64_t amount, IntegerType type) {
  type.sign = (type.mask >> 1) + 1;
  return (uint64_t)((int64_t)extend(a, type) >> (amount < type.width ? amount : type.width - 1));
}

static uint64_t leading_zeros(uint64_t a, IntegerType type) {
  return a & type.mask ? __builtin_clzll(a & type.mask) - (64 - type.width) : type.width;
}

#define INTEGER_ROUTINES(X)                                                                        \
  X(ADD, a + b)                                                                                    \
  X(SUBTRACT, a - b)                                                                               \
  X(MULTIPLY, (a) * (b))                                                                           \
  X(DIVIDE, quotient(a, b, type))                                                                  \
  X(REMAINDER, a - quotient(a, b, type) * b)                                                       \
  X(MAX, less(a, b, type) ? b : a)                                                                 \
  X(MIN, less(a, b, type) ? a : b)                                                                 \
  X(EQUAL, a == b)                                                                                 \
  X(NOT_EQUAL, a != b)                                                                             \
  X(GREATER, less(b, a, type))                                                                     \
  X(GREATER_EQUAL, !less(a, b, type))                                                              \
  X(LESS, less(a, b, type))                                                                        \
  X(LESS_EQUAL, !less(b, a, type))                                                                 \
  X(AND, (a) & (b))                                                                                \
  X(OR, a | b)                                                                                     \
  X(XOR, a ^ b)                                                                                    \
  X(SHIFT_LEFT, b < type.width ? a << b : 0)                                                       \
  X(SHIFT_RIGHT_LOGICAL, b < type.width ? (a & type.mask) >> b : 0)                                \
  X(SHIFT_RIGHT_ARITHMETIC, shift_arithmetic(a, b, type))                                          \
  X(POPCOUNT, (uint64_t)__builtin_popcountll(a &type.mask))                                        \
  X(COUNT_LEADING_ZEROS, leading_zeros(a, type))

// left[i] = left[i] op right[i]
typedef void IntegerRoutine(uint64_t *left, const uint64_t *right, int count, IntegerType type);

#define DEFINE_ROUTINE(name, result)                                                               \
  static void routine_##name(uint64_t *left, const uint64_t *right, int count, IntegerType type) { \
    for (int i = 0; i < count; i++) {                                                              \
      uint64_t a = extend(left[i], type), b = extend(right[i], type);                              \
      left[i] = ((void)b, result);                                                                 \
    }                                                                                              \
  }
INTEGER_ROUTINES(DEFINE_ROUTINE)

#define ROUTINE_ENTRY(name, result) [ROUTINE_##name] = routine_##name,
static IntegerRoutine *const INTEGER_ROUTINE_TABLE[ROUTINE_COUNT] = {
    INTEGER_ROUTINES(ROUTINE_ENTRY)};

static int span_elements(const Span *span) { return span->shape.rows * span->shape.count; }

// The elements' bits, densely. An immediate is first converted to `dtype`.
static uint64_t *fetch_bits(const Span *span, const HostTile *tile, DType dtype, int slot) {
  uint64_t *bits = span->lane->integers[slot];
  int count = span_elements(span);
  uint64_t fill = 0;
  if (tile->is_immediate)
    fill = scalar_convert((Scalar){tile->dtype, tile->immediate}, dtype).bits;
  for (int i = 0; i < count; i++)
    bits[i] = fill;
  if (tile->is_immediate || !tile->data)
    return bits;
  HostTile wide = tile_dense(bits, DTYPE_U64, span->shape.rows, span->shape.count);
  wide.bytes = tile->bytes;
  tile_copy((Cursor){&wide}, cursor_at(tile, span->row, span->first), span->shape.rows,
            span->shape.count);
  if (dtype_is_signed(tile->dtype) && tile->bytes < dtype_bytes(dtype))
    for (int i = 0; i < count; i++)
      bits[i] = extend(bits[i], integer_type(tile->dtype));
  return bits;
}

static void put_bits(const Span *span, uint64_t *bits) {
  const HostTile *out = &span->job->outs[0];
  HostTile wide = tile_dense(bits, DTYPE_U64, span->shape.rows, span->shape.count);
  tile_copy(cursor_at(out, span->row, span->first), (Cursor){&wide}, span->shape.rows,
            span->shape.count);
}

// The type of the first input that is a tile.
static DType operand_type(const Job *job) {
  bool is_second = job->ins[0].is_immediate && job->ins[1].data && !job->ins[1].is_immediate;
  return job->ins[is_second].dtype;
}

static void float_remainder(uint64_t *left, const uint64_t *right, int count, DType dtype) {
  for (int i = 0; i < count; i++) {
    double rest = fmod(scalar_to_double((Scalar){dtype, left[i]}),
                       scalar_to_double((Scalar){dtype, right[i]}));
    left[i] = scalar_from_double(dtype, isnan(rest) ? NAN : rest).bits;
  }
}

static void run_elementwise(const Span *rows, Routine routine) {
  const Job *job = rows->job;
  DType dtype = operand_type(job);
  FOR_EACH_BLOCK (block, rows, 0, job->outs[0].length) {
    uint64_t *a = fetch_bits(&block, &job->ins[0], dtype, 0);
    uint64_t *b = fetch_bits(&block, &job->ins[1], dtype, 1);
    if (routine == ROUTINE_REMAINDER && dtype_is_float(dtype))
      float_remainder(a, b, span_elements(&block), dtype);
    else
      INTEGER_ROUTINE_TABLE[routine](a, b, span_elements(&block), integer_type(dtype));
    put_bits(&block, a);
  }
}

static void run_convert(const Span *rows) {
  const HostTile *in = &rows->job->ins[0], *out = &rows->job->outs[0];
  FOR_EACH_BLOCK (block, rows, 0, out->length) {
    uint64_t *bits = fetch_bits(&block, in, in->dtype, 0);
    for (int i = 0; i < span_elements(&block); i++)
      bits[i] = scalar_convert((Scalar){in->dtype, bits[i]}, out->dtype).bits;
    put_bits(&block, bits);
  }
}

static void run_select(const Span *rows) {
  const HostTile *ins = rows->job->ins, *out = &rows->job->outs[0];
  FOR_EACH_BLOCK (block, rows, 0, out->length) {
    uint64_t *bits = fetch_bits(&block, &ins[0], ins[0].dtype, 0);
    const uint64_t *on_true = fetch_bits(&block, &ins[1], out->dtype, 1);
    const uint64_t *on_false = fetch_bits(&block, &ins[2], out->dtype, 2);
    for (int i = 0; i < span_elements(&block); i++)
      bits[i] = bits[i] ? on_true[i] : on_false[i];
    put_bits(&block, bits);
  }
}

// Each output folds the next group of inputs, left to right.
static void run_reduce(const Span *rows) {
  const HostTile *in = &rows->job->ins[0], *out = &rows->job->outs[0];
  IntegerRoutine *combine = INTEGER_ROUTINE_TABLE[rows->job->attributes->routine.combiner];
  int64_t group = in->length / out->length;
  for (Span to = column_span(rows, 0); to.first < out->length; to.first++) {
    Span from = column_span(rows, to.first * group);
    uint64_t *results = fetch_bits(&from, in, out->dtype, 0);
    while (++from.first < (to.first + 1) * group)
      combine(results, fetch_bits(&from, in, out->dtype, 1), rows->shape.rows,
              integer_type(out->dtype));
    put_bits(&to, results);
  }
}

static void run_integer_scan(const Span *rows) {
  const HostTile *ins = rows->job->ins, *out = &rows->job->outs[0];
  IntegerRoutine *combine = INTEGER_ROUTINE_TABLE[rows->job->attributes->routine.combiner];
  Span at = column_span(rows, 0);
  for (uint64_t *state = fetch_bits(&at, &ins[1], out->dtype, 0); at.first < out->length;
       at.first++) {
    combine(state, fetch_bits(&at, &ins[0], out->dtype, 1), rows->shape.rows,
            integer_type(out->dtype));
    put_bits(&at, state);
  }
}

typedef struct SortEntry {
  uint64_t key;
  int64_t position;
} SortEntry;

static int compare_entries(const void *left, const void *right) {
  const SortEntry *a = left, *b = right;
  if (a->key != b->key)
    return a->key < b->key ? -1 : 1;
  return a->position < b->position ? -1 : 1;
}

static void run_argsort(const Span *rows) {
  const HostTile *keys = &rows->job->ins[0];
  uint64_t sign = integer_type(keys->dtype).sign;
  SortEntry *entries = malloc(keys->length * sizeof *entries);
  if (!entries) {
    report(rows, INCIDENT_NO_MEMORY, rows->row, 0);
    return;
  }
  for (int row = rows->row; row < rows_end(rows); row++) {
    for (int64_t i = 0; i < keys->length; i++)
      entries[i] = (SortEntry){tile_get(keys, row, i).bits ^ sign, i};
    qsort(entries, keys->length, sizeof *entries, compare_entries);
    for (int64_t i = 0; i < keys->length; i++)
      tile_set(&rows->job->outs[0], row, i, entries[i].position);
  }
  free(entries);
}

void run_routine(const Span *rows) {
  static void (*const others[ROUTINE_COUNT])(const Span *) = {[ROUTINE_CONVERT] = run_convert,
                                                              [ROUTINE_SELECT] = run_select,
                                                              [ROUTINE_REDUCE] = run_reduce,
                                                              [ROUTINE_SCAN] = run_integer_scan,
                                                              [ROUTINE_ARGSORT] = run_argsort};
  Routine routine = rows->job->attributes->routine.routine;
  if (others[routine])
    others[routine](rows);
  else
    run_elementwise(rows, routine);
}

bool run_integer_tensor_tensor(const Span *rows) {
  static const struct {
    AluOp op;
    Routine routine;
  } native[] = {{ALU_ADD, ROUTINE_ADD},
                {ALU_SUBTRACT, ROUTINE_SUBTRACT},
                {ALU_MULTIPLY, ROUTINE_MULTIPLY},
                {ALU_MAX, ROUTINE_MAX},
                {ALU_MIN, ROUTINE_MIN},
                {ALU_EQUAL, ROUTINE_EQUAL},
                {ALU_NOT_EQUAL, ROUTINE_NOT_EQUAL},
                {ALU_GREATER, ROUTINE_GREATER},
                {ALU_GREATER_EQUAL, ROUTINE_GREATER_EQUAL},
                {ALU_LESS, ROUTINE_LESS},
                {ALU_LESS_EQUAL, ROUTINE_LESS_EQUAL}};
  const Job *job = rows->job;
  DType dtype = job->outs[0].dtype;
  if (job->stmt->instruction.isa.engine != ENGINE_GPSIMD || job->ins[0].dtype != dtype ||
      job->ins[1].dtype != dtype || (dtype != DTYPE_I32 && dtype != DTYPE_U32))
    return false;
  for (int i = 0; i < COUNT_OF(native); i++)
    if (native[i].op == job->attributes->alu.op0) {
      run_elementwise(rows, native[i].routine);
      return true;
    }
  return false;
}
