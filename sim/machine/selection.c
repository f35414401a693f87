// Fills, index patterns and selects.
#include <math.h>

#include "sim/machine/semantics.h"
#include "support/numeric.h"

// An immediate in another type: exact between integers, and otherwise as the engines convert.
static uint64_t immediate_bits(const HostTile *immediate, DType dtype) {
  Scalar value = {immediate->dtype, immediate->immediate};
  if (dtype_is_float(value.dtype) && dtype_is_integer(dtype))
    return scalar_from_double(dtype, rint(scalar_to_double(value))).bits;
  return scalar_convert(value, dtype).bits;
}

// The operand itself, or an immediate converted into `storage`.
static const HostTile *in_output_type(const Job *job, const HostTile *operand, HostTile *storage) {
  if (!operand->is_immediate)
    return operand;
  *storage = tile_dense(&storage->immediate, job->outs[0].dtype, 1, 1);
  storage->immediate = immediate_bits(operand, storage->dtype);
  storage->pitch = 0;
  storage->is_padded = false;
  return storage;
}

void run_memset(const Span *rows) {
  HostTile value;
  copy_rows(rows, &rows->job->outs[0], in_output_type(rows->job, &rows->job->ins[0], &value));
}

// The index pattern as a tile of no memory, whose "addresses" are its values.
static HostTile index_tile(const Job *job) {
  const int64_t *steps = job->attributes->index.steps;
  HostTile pattern = {.pitch = (int32_t)steps[0], .length = 1};
  for (int d = 1; d < job->rank; d++)
    tile_append(&pattern, job->counts[d], (int32_t)steps[d]);
  tile_seal(&pattern);
  return pattern;
}

// Writes the pattern's int32 values, and returns them as a tile whose row 0 is the block's first.
static HostTile generate_indices(const Span *block, const HostTile *pattern, float *words) {
  for (int64_t row = 0; row < block->shape.rows; row++) {
    Cursor cursor = cursor_at(pattern, block->row + (int)row, block->first);
    for (int done = 0, run; done < block->shape.count; done += run) {
      run = (int)min64(block->shape.count - done, cursor_run(&cursor));
      block->kernels->ramp(words + row * block->shape.pitch + done,
                           (uint32_t)block->job->parameter + (uint32_t)cursor.offset,
                           (uint32_t)tile_step(pattern), run);
      cursor_advance(&cursor, run);
    }
  }
  return tile_dense(words, DTYPE_I32, block->shape.rows, block->shape.pitch);
}

static float *indices_as_floats(const Span *block, const HostTile *pattern, float *words) {
  HostTile indices = generate_indices(block, pattern, words);
  block->kernels->load[ENCODING_I32](words, block->shape, (HostRows){indices.data, indices.pitch});
  return words;
}

// Exact into 32-bit integers; any other type is reached through float32.
void run_iota(const Span *rows) {
  const HostTile *out = &rows->job->outs[0];
  HostTile pattern = index_tile(rows->job);
  float *words = rows->lane->blocks[0];
  FOR_EACH_BLOCK (block, rows, 0, out->length) {
    if (out->dtype == DTYPE_I32 || out->dtype == DTYPE_U32) {
      generate_indices(&block, &pattern, words);
      put(&block, out, AS_BITS, words);
    } else {
      put(&block, out, AS_FLOATS, indices_as_floats(&block, &pattern, words));
    }
  }
}

// out = (index compare 0) ? data : fill. Rounding an index to float32 keeps its sign.
void run_affine_select(const Span *rows) {
  const Job *job = rows->job;
  HostTile pattern = index_tile(job), storage;
  Domain domain = job->ins[0].dtype == job->outs[0].dtype ? AS_BITS : AS_FLOATS;
  const HostTile *fill = in_output_type(job, &job->ins[1], &storage);
  FOR_EACH_BLOCK (block, rows, 0, job->outs[0].length) {
    float *mask = indices_as_floats(&block, &pattern, rows->lane->blocks[0]);
    float *values = fetch(&block, &job->ins[0], domain, rows->lane->blocks[1]);
    apply_column(&block, job->attributes->index.compare, false, mask, ZERO_COLUMN);
    rows->kernels->select(values, mask, fetch(&block, fill, domain, rows->lane->blocks[2]),
                          block_words(&block));
    put(&block, &job->outs[0], domain, values);
  }
}

// Where the predicate holds, out = source, bit for bit.
void run_copy_predicated(const Span *rows) {
  const Job *job = rows->job;
  HostTile storage;
  const HostTile *source = in_output_type(job, &job->ins[0], &storage), *out = &job->outs[0];
  bool reverse = job->attributes->reverse_predicate;
  FOR_EACH_BLOCK (block, rows, 0, out->length) {
    float *mask = fetch(&block, &job->ins[1], AS_FLOATS, rows->lane->blocks[0]);
    float *values = fetch(&block, reverse ? out : source, AS_BITS, rows->lane->blocks[1]);
    float *others = fetch(&block, reverse ? source : out, AS_BITS, rows->lane->blocks[2]);
    rows->kernels->select(values, mask, others, block_words(&block));
    put(&block, out, AS_BITS, values);
  }
}

static float *predicate_mask(const Span *block, const float *const *bounds) {
  (void)bounds;
  float *mask = fetch(block, &block->job->ins[1], AS_FLOATS, block->lane->blocks[0]);
  if (block->job->attributes->alu.reverse0)
    apply_column(block, ALU_EQUAL, false, mask, ZERO_COLUMN);
  return mask;
}

static float *range_mask(const Span *block, const float *const *bounds) {
  const AluAttributes *alu = &block->job->attributes->alu;
  HostTile positions = {.rank = 1, .counts = {INT64_MAX}, .steps = {1}};
  float *first = indices_as_floats(block, &positions, block->lane->blocks[0]);
  float *second = indices_as_floats(block, &positions, block->lane->blocks[1]);
  apply_column(block, alu->op0, false, first, bounds[0]);
  apply_column(block, alu->op1, false, second, bounds[1]);
  apply_words(block, ALU_LOGICAL_AND, first, first, second, block_words(block));
  return first;
}

// out = mask ? data : otherwise, with the maximum into the accumulator.
static void select_and_reduce(const Span *rows, const HostTile *otherwise,
                              const float *const *bounds,
                              float *(*mask_of)(const Span *, const float *const *)) {
  const Job *job = rows->job;
  Accumulation maximum = {ALU_MAX, job->attributes->alu.accumulator};
  accumulation_begin(rows, maximum);
  FOR_EACH_BLOCK (block, rows, 0, job->outs[0].length) {
    const float *mask = mask_of(&block, bounds);
    float *values = fetch(&block, &job->ins[0], AS_FLOATS, rows->lane->blocks[1]);
    rows->kernels->select(values, mask, fetch(&block, otherwise, AS_FLOATS, rows->lane->blocks[2]),
                          block_words(&block));
    accumulation_block(&block, maximum, values);
    put(&block, &job->outs[0], AS_FLOATS, values);
  }
  accumulation_end(rows, maximum);
}

void run_select_reduce(const Span *rows) {
  select_and_reduce(rows, &rows->job->ins[2], NULL, predicate_mask);
}

void run_range_select(const Span *rows) {
  const float *bounds[] = {fetch_column(rows, &rows->job->ins[1], AS_FLOATS, 0),
                           fetch_column(rows, &rows->job->ins[2], AS_FLOATS, 1)};
  select_and_reduce(rows, &rows->job->ins[3], bounds, range_mask);
}
