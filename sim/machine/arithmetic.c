// Elementwise arithmetic. Each stage rounds to float32; none is fused with the next.
#include <math.h>

#include "sim/machine/semantics.h"

static void scale_negatives(const Span *block, float *values, const float *slopes) {
  for (int row = block->row; row < rows_end(block); row++, values += block->shape.pitch)
    for (int i = 0; i < block->shape.count; i++)
      if (values[i] < 0)
        values[i] *= slopes ? slopes[row] : 0;
}

// Closes the gaps between short rows, so that a costly function fills its vectors.
static void close_gaps(Span *block, float *values) {
  if (2 * block->shape.count > block->shape.pitch)
    return;
  HostRows rows = {(char *)values, block->shape.pitch * (int64_t)sizeof(float)};
  block->shape.pitch = block->shape.count;
  block->kernels->load[ENCODING_RAW32](values, block->shape, rows);
}

// Returns the elements of each row that are done.
static int64_t run_usual_activation(const Span *rows, Stages stages, Accumulation sum) {
  stages.sums = accumulation_partials(rows, sum);
  bool is_usual = stages.function == ACTIVATION_IDENTITY || stages.function == ACTIVATION_RELU ||
                  stages.function == ACTIVATION_EXP;
  if (!is_usual || (stages.sums && sum.op != ALU_ADD))
    return 0;
  return run_stages(rows, &rows->job->ins[0], NULL, &rows->job->outs[0], stages);
}

// out = func(data * scale + bias), or NaN outside the function's valid range.
void run_activation(const Span *rows) {
  const Job *job = rows->job;
  ActivationFunction function = job->attributes->activation.func;
  const ActivationInfo *info = activation_info(function);
  AluOp fold = job->attributes->activation.reduce_op;
  Accumulation sum = {fold == ALU_BYPASS ? ALU_ADD : fold, job->attributes->activation.accumulator};
  const float *scale = fetch_column(rows, &job->ins[1], AS_FLOATS, 0);
  const float *bias = fetch_column(rows, &job->ins[2], AS_FLOATS, 1);
  const float *slopes = fetch_column(rows, &job->ins[3], AS_FLOATS, 2);
  accumulation_begin(rows, sum);
  int64_t done = run_usual_activation(rows, (Stages){function, scale, bias}, sum);
  FOR_EACH_BLOCK (block, rows, done, job->outs[0].length) {
    float *values = fetch(&block, &job->ins[0], AS_FLOATS, rows->lane->blocks[0]);
    if (scale)
      apply_column(&block, ALU_MULTIPLY, false, values, scale);
    if (bias)
      apply_column(&block, ALU_ADD, false, values, bias);
    if (function == ACTIVATION_PRELU)
      scale_negatives(&block, values, slopes);
    close_gaps(&block, values);
    if (isfinite(info->high))
      rows->kernels->confine(values, block_words(&block), (float)info->low, (float)info->high,
                             info->by_magnitude);
    rows->kernels->activation[function](values, block_words(&block));
    accumulation_block(&block, sum, values);
    put(&block, &job->outs[0], AS_FLOATS, values);
  }
  accumulation_end(rows, sum);
}

// out = exp(data - maximum)
void run_exponential(const Span *rows) {
  const Job *job = rows->job;
  Accumulation sum = {ALU_ADD, job->attributes->alu.accumulator};
  const float *maximum = fetch_column(rows, &job->ins[1], AS_FLOATS, 0);
  accumulation_begin(rows, sum);
  FOR_EACH_BLOCK (block, rows, 0, job->outs[0].length) {
    float *values = fetch(&block, &job->ins[0], AS_FLOATS, rows->lane->blocks[0]);
    if (maximum)
      apply_column(&block, ALU_SUBTRACT, false, values, maximum);
    rows->kernels->activation[ACTIVATION_EXP](values, block_words(&block));
    accumulation_block(&block, sum, values);
    put(&block, &job->outs[0], AS_FLOATS, values);
  }
  accumulation_end(rows, sum);
}

static bool adds_or_multiplies(AluOp op) { return op == ALU_ADD || op == ALU_MULTIPLY; }

// out = (data op scalar) join other, if the stages can do that. Returns the elements that are done.
static int64_t run_usual_join(const Span *rows, AluOp op, const float *scalar, AluOp join,
                              const HostTile *other) {
  if (!adds_or_multiplies(join) || (scalar && !adds_or_multiplies(op)))
    return 0;
  Stages stages = {ACTIVATION_IDENTITY, op == ALU_MULTIPLY ? scalar : NULL,
                   op == ALU_ADD ? scalar : NULL, .join = join};
  return run_stages(rows, &rows->job->ins[0], other, &rows->job->outs[0], stages);
}

// out = a op0 b
void run_tensor_tensor(const Span *rows) {
  const Job *job = rows->job;
  AluOp op = job->attributes->alu.op0;
  Domain domain = alu_domain(op);
  if (run_integer_tensor_tensor(rows))
    return;
  int64_t done = run_usual_join(rows, ALU_BYPASS, NULL, op, &job->ins[1]);
  FOR_EACH_BLOCK (block, rows, done, job->outs[0].length) {
    float *a = fetch(&block, &job->ins[0], domain, rows->lane->blocks[0]);
    float *b = fetch(&block, &job->ins[1], domain, rows->lane->blocks[1]);
    apply_words(rows, op, a, a, b, block_words(&block));
    put(&block, &job->outs[0], domain, a);
  }
}

// out = (data op0 first) op1 second
void run_tensor_scalar(const Span *rows) {
  const Job *job = rows->job;
  const AluAttributes *alu = &job->attributes->alu;
  Domain domain = alu_domain(alu->op0 == ALU_BYPASS ? alu->op1 : alu->op0);
  Accumulation accumulation = {alu->reduce_op, alu->accumulator};
  const float *first = fetch_column(rows, &job->ins[1], domain, 0);
  const float *second = fetch_column(rows, &job->ins[2], domain, 1);
  accumulation_begin(rows, accumulation);
  FOR_EACH_BLOCK (block, rows, 0, job->outs[0].length) {
    float *values = fetch(&block, &job->ins[0], domain, rows->lane->blocks[0]);
    apply_column(&block, alu->op0, alu->reverse0, values, first);
    if (second)
      apply_column(&block, alu->op1, alu->reverse1, values, second);
    accumulation_block(&block, accumulation, values);
    put(&block, &job->outs[0], domain, values);
  }
  accumulation_end(rows, accumulation);
}

// out = (data op0 scalar) op1 other
void run_scalar_tensor_tensor(const Span *rows) {
  const Job *job = rows->job;
  const AluAttributes *alu = &job->attributes->alu;
  const float *scalar = fetch_column(rows, &job->ins[1], AS_FLOATS, 0);
  int64_t done = run_usual_join(rows, alu->op0, scalar, alu->op1, &job->ins[2]);
  FOR_EACH_BLOCK (block, rows, done, job->outs[0].length) {
    float *values = fetch(&block, &job->ins[0], AS_FLOATS, rows->lane->blocks[0]);
    float *other = fetch(&block, &job->ins[2], AS_FLOATS, rows->lane->blocks[1]);
    apply_column(&block, alu->op0, alu->reverse0, values, scalar);
    apply_words(rows, alu->op1, values, alu->reverse1 ? other : values,
                alu->reverse1 ? values : other, block_words(&block));
    put(&block, &job->outs[0], AS_FLOATS, values);
  }
}

// out = 1 / data, correctly rounded for every input.
void run_reciprocal(const Span *rows) {
  const Job *job = rows->job;
  FOR_EACH_BLOCK (block, rows, 0, job->outs[0].length) {
    float *values = fetch(&block, &job->ins[0], AS_FLOATS, rows->lane->blocks[0]);
    rows->kernels->activation[ACTIVATION_RECIPROCAL](values, block_words(&block));
    put(&block, &job->outs[0], AS_FLOATS, values);
  }
}
