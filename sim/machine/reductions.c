// Reductions, scans and the engines' accumulators.
#include <math.h>
#include <string.h>

#include "sim/machine/semantics.h"

// The value that changes nothing: a sum starts from -0, which keeps the sign of a zero.
static void fill_identity(float *words, int count, AluOp op) {
  static const float identities[ALU_COUNT] = {
      [ALU_ADD] = -0.0F,    [ALU_MULTIPLY] = 1,       [ALU_MAX] = -INFINITY,
      [ALU_MIN] = INFINITY, [ALU_ABS_MIN] = INFINITY, [ALU_LOGICAL_AND] = 1};
  if (op == ALU_BITWISE_AND) {
    memset(words, 0xFF, count * sizeof(float));
    return;
  }
  float identity = identities[op];
  for (int i = 0; i < count; i++)
    words[i] = identity;
}

static float *partials_of(const Span *span, int64_t row) {
  return span->lane->strips[0] + row * FOLD_WAYS;
}

// A reduction of each row, fed block by block. It owns the lane's strips.
static void fold_begin(const Span *rows, AluOp op) {
  float *first = partials_of(rows, rows->row);
  fill_identity(first, FOLD_WAYS, op);
  for (int row = rows->row + 1; row < rows_end(rows); row++)
    memcpy(partials_of(rows, row), first, FOLD_WAYS * sizeof(float));
}

static void fold_block(const Span *block, AluOp op, const float *values) {
  for (int row = block->row; row < rows_end(block); row++, values += block->shape.pitch)
    block->kernels->fold[op](partials_of(block, row), values, block->shape.count);
}

// Folds the upper half of the partial results into the lower, until one is left.
// Returns the rows' results as consecutive words.
static float *fold_end(const Span *rows, AluOp op) {
  int pitch = (rows->shape.rows + MAX_LANES - 1) & -MAX_LANES;
  float *ways = rows->lane->strips[1];
  rows->kernels->transpose(ways, pitch, partials_of(rows, rows->row),
                           (BlockShape){rows->shape.rows, FOLD_WAYS, FOLD_WAYS});
  for (int half = FOLD_WAYS / 2 * pitch; half >= pitch; half /= 2)
    apply_words(rows, op, ways, ways, ways + half, half);
  return ways;
}

// The engine's accumulators, for these rows.
static float *accumulators_of(const Span *rows) {
  const Job *job = rows->job;
  return &rows->lane->core
              ->accumulators[job->stmt->instruction.isa.engine][job->partition + rows->row];
}

static bool resets(AccumulatorCommand command) {
  return command == ACCUMULATOR_ZERO || command == ACCUMULATOR_ZERO_ACCUMULATE;
}

static bool accumulates(Accumulation accumulation) {
  return accumulation.command == ACCUMULATOR_ACCUMULATE ||
         accumulation.command == ACCUMULATOR_ZERO_ACCUMULATE;
}

void accumulation_begin(const Span *rows, Accumulation accumulation) {
  if (accumulates(accumulation))
    fold_begin(rows, accumulation.op);
}

void accumulation_block(const Span *block, Accumulation accumulation, const float *values) {
  if (accumulates(accumulation))
    fold_block(block, accumulation.op, values);
}

float *accumulation_partials(const Span *rows, Accumulation accumulation) {
  return accumulates(accumulation) ? partials_of(rows, rows->row) : NULL;
}

// The row's own result is folded into the accumulator last.
void accumulation_end(const Span *rows, Accumulation accumulation) {
  const Job *job = rows->job;
  if (accumulation.command == ACCUMULATOR_IDLE && !job->outs[1].data)
    return;
  int count = rows->shape.rows;
  float *held = accumulators_of(rows), *values = rows->lane->columns[COLUMN_SLOTS - 1];
  memcpy(values, held, count * sizeof(float));
  if (accumulation.command == ACCUMULATOR_ZERO && accumulation.op == ALU_ADD)
    memset(values, 0, count * sizeof(float));
  else if (resets(accumulation.command))
    fill_identity(values, count, accumulation.op);
  if (accumulates(accumulation))
    apply_words(rows, accumulation.op, values, values, fold_end(rows, accumulation.op), count);
  memcpy(held, values, count * sizeof(float));
  Span column = column_span(rows, 0);
  if (job->outs[1].data)
    put(&column, &job->outs[1], alu_domain(accumulation.op), values);
}

// Starts a fold from its first elements. Alone, those of a logical fold still become 0 or 1.
static void seed(const Span *span, AluOp op, float *values, int count) {
  if (op == ALU_LOGICAL_AND || op == ALU_LOGICAL_OR || op == ALU_LOGICAL_XOR)
    apply_words(span, ALU_LOGICAL_OR, values, values, values, count);
}

static void negate_if_asked(const Span *span, float *values, int count) {
  for (int i = 0; i < count && span->job->attributes->reduce.negate; i++)
    values[i] = -values[i];
}

// Folds many groups at once: `heads` has the first element of each.
static void fold_in_order(const Span *outs, AluOp op, HostTile heads, int64_t group) {
  const HostTile *data = &outs->job->ins[0];
  float *values = fetch(outs, &heads, alu_domain(op), outs->lane->blocks[0]);
  seed(outs, op, values, block_words(outs));
  for (int64_t i = 1; i < group; i++) {
    heads.data = data->data + cursor_at(data, 0, i).offset;
    apply_words(outs, op, values, values,
                fetch(outs, &heads, alu_domain(op), outs->lane->blocks[1]), block_words(outs));
  }
  negate_if_asked(outs, values, block_words(outs));
  put(outs, &outs->job->outs[0], alu_domain(op), values);
}

// Returns where the rest starts. Folding some elements again does not change a maximum.
static int64_t fold_maximum_in_place(const Span *rows, int64_t first, int64_t end) {
  const HostTile *data = &rows->job->ins[0];
  int64_t count = (end - first) & -(2 * rows->kernels->group);
  if (data->dtype != DTYPE_BF16 || !tile_is_one_run(data) || !count)
    return first;
  for (int row = rows->row; row < rows_end(rows); row++)
    if (!rows->kernels->fold_bfloat16_maximum(
            partials_of(rows, row), data->data + cursor_at(data, row, first).offset, count))
      return first;
  return first + count;
}

static float *fold_interleaved(const Span *rows, AluOp op, int64_t first, int64_t end) {
  fold_begin(rows, op);
  if (op == ALU_MAX)
    first = fold_maximum_in_place(rows, first, end);
  FOR_EACH_BLOCK (block, rows, first, end)
    fold_block(&block, op,
               fetch(&block, &rows->job->ins[0], alu_domain(op), rows->lane->blocks[0]));
  return fold_end(rows, op);
}

// Each output folds the next group of inputs: left to right if there are fewer than FOLD_WAYS or
// the operator is subtraction, and otherwise as FOLD_WAYS interleaved folds joined by halves.
void run_tensor_reduce(const Span *rows) {
  const Job *job = rows->job;
  AluOp op = job->attributes->reduce.op;
  int64_t group = job->ins[0].length / job->outs[0].length;
  bool in_order = group < FOLD_WAYS || !rows->kernels->fold[op];
  HostTile heads = tile_group_heads(&job->ins[0], group);
  if (in_order && heads.length >= MAX_LANES) {
    FOR_EACH_BLOCK (block, rows, 0, heads.length)
      fold_in_order(&block, op, heads, group);
    return;
  }
  for (Span out = column_span(rows, 0); out.first < heads.length; out.first++) {
    if (in_order) {
      fold_in_order(&out, op, heads, group);
      continue;
    }
    float *values = fold_interleaved(rows, op, out.first * group, (out.first + 1) * group);
    negate_if_asked(rows, values, rows->shape.rows);
    put(&out, &job->outs[0], alu_domain(op), values);
  }
}

// Folds the partitions from the first to the last.
void run_partition_reduce(const Span *rows) {
  const Job *job = rows->job;
  AluOp op = job->attributes->reduce.op;
  Domain domain = alu_domain(op);
  FOR_EACH_BLOCK (block, rows, 0, job->outs[0].length) {
    float *values = fetch(&block, &job->ins[0], domain, rows->lane->blocks[0]);
    seed(rows, op, values, block.shape.count);
    for (Span next = span_of_rows(&block, 1, 1); next.row < job->ins[0].rows; next.row++)
      apply_words(rows, op, values, values,
                  fetch(&next, &job->ins[0], domain, rows->lane->blocks[1]), block.shape.count);
    negate_if_asked(rows, values, block.shape.count);
    put(&block, &job->outs[0], domain, values);
  }
}

// out[i] = (a[i] op0 state) op1 b[i], where the state is the previous result in float32.
void run_scan(const Span *rows) {
  const Job *job = rows->job;
  const AluAttributes *alu = &job->attributes->alu;
  int count = rows->shape.rows;
  float *state = fetch_column(rows, &job->ins[1], AS_FLOATS, 0) + rows->row;
  for (Span at = column_span(rows, 0); at.first < job->outs[0].length; at.first++) {
    const float *a = fetch(&at, &job->ins[0], AS_FLOATS, rows->lane->columns[1]);
    const float *b = fetch(&at, &job->ins[2], AS_FLOATS, rows->lane->columns[2]);
    apply_words(rows, alu->op0, state, alu->reverse0 ? state : a, alu->reverse0 ? a : state, count);
    apply_words(rows, alu->op1, state, alu->reverse1 ? b : state, alu->reverse1 ? state : b, count);
    put(&at, &job->outs[0], AS_FLOATS, state);
  }
}

// out[i] = state = (data[i] op0 scalar) op1 state, where the state is the accumulator.
void run_cumulative(const Span *rows) {
  const Job *job = rows->job;
  const AluAttributes *alu = &job->attributes->alu;
  int count = rows->shape.rows;
  const float *scalar = fetch_column(rows, &job->ins[1], AS_FLOATS, 0) + rows->row;
  float *state = rows->lane->columns[1] + rows->row;
  if (job->ins[2].data)
    fetch_column(rows, &job->ins[2], AS_FLOATS, 1);
  else if (resets(alu->accumulator))
    fill_identity(state, count, alu->op1);
  else
    memcpy(state, accumulators_of(rows), count * sizeof(float));
  for (Span at = column_span(rows, 0); at.first < job->outs[0].length; at.first++) {
    float *x = fetch(&at, &job->ins[0], AS_FLOATS, rows->lane->columns[2]);
    apply_words(rows, alu->op0, x, alu->reverse0 ? scalar : x, alu->reverse0 ? x : scalar, count);
    apply_words(rows, alu->op1, state, alu->reverse1 ? state : x, alu->reverse1 ? x : state, count);
    put(&at, &job->outs[0], AS_FLOATS, state);
  }
  memcpy(accumulators_of(rows), state, count * sizeof(float));
}
