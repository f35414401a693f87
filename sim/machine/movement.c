// Copies and transposes.
#include <math.h>

#include "sim/machine/semantics.h"
#include "support/numeric.h"

void run_copy(const Span *rows) { copy_rows(rows, &rows->job->outs[0], &rows->job->ins[0]); }

// Moves `tile` by a row's index; false if that row is to be skipped.
static bool move_by_index(const Span *row, Tile *tile) {
  const Job *job = row->job;
  int64_t index = scalar_to_int(tile_get(&job->ins[1], row->row, 0)), distance = 0;
  if (index < 0)
    return false;
  if (__builtin_mul_overflow(index * tile->bytes, job->attributes->index_stride, &distance) ||
      distance < job->least_move || distance > job->most_move) {
    report(row, INCIDENT_BAD_INDEX, row->row, index);
    return false;
  }
  tile->data += distance;
  return true;
}

static void copy_indexed(const Span *rows, bool is_load) {
  for (Span row = span_of_rows(rows, rows->row, 1); row.row < rows_end(rows); row.row++) {
    Tile to = rows->job->outs[0], from = rows->job->ins[0];
    if (move_by_index(&row, is_load ? &from : &to))
      copy_rows(&row, &to, &from);
  }
}

void run_indirect_load(const Span *rows) { copy_indexed(rows, true); }
void run_indirect_save(const Span *rows) { copy_indexed(rows, false); }

enum { SQUARE = 32 };

// Fetches `source`, of at most SQUARE elements a row, and returns its columns as a block.
static float *fetch_transposed(Span source, Domain domain) {
  Lane *lane = source.lane;
  source.shape.pitch = SQUARE;
  fetch(&source, &source.job->ins[0], domain, lane->strips[0]);
  source.kernels->transpose(lane->strips[1], PARTITIONS, lane->strips[0], source.shape);
  return lane->strips[1];
}

static Domain transpose_domain(const Job *job) {
  return job->ins[0].dtype == job->outs[0].dtype ? AS_BITS : AS_FLOATS;
}

// out[32 i + a][32 j + b] = data[32 i + b][32 j + a]
void run_stream_transpose(const Span *rows) {
  const Job *job = rows->job;
  Domain domain = transpose_domain(job);
  for (int row = rows->row, count; row < rows_end(rows); row += count) {
    int within = row % SQUARE, top = row - within;
    count = (int)min64(SQUARE - within, rows_end(rows) - row);
    for (int64_t left = 0; left < job->outs[0].length; left += SQUARE) {
      Span source = span_of_rows(rows, top, (int)min64(SQUARE, job->ins[0].rows - top));
      source.first = left + within;
      source.shape.count = (int)min64(count, job->ins[0].length - source.first);
      Span target = span_of_rows(rows, row, source.shape.count);
      target.first = left;
      target.shape.count = (int)min64(source.shape.rows, job->outs[0].length - left);
      target.shape.pitch = PARTITIONS;
      if (source.shape.rows > 0 && source.shape.count > 0)
        put(&target, &job->outs[0], domain, fetch_transposed(source, domain));
    }
  }
}

// An output is a sum of a whole input column times ones and zeros, and 0 * Inf is NaN.
static void spread_non_finite(const Span *target, int row, float *values) {
  int count = target->shape.count, specials = 0;
  for (int i = 0; i < count; i++)
    specials += !isfinite(values[i]);
  for (int i = 0; i < count; i++)
    if (specials > 1 || isfinite(values[i]))
      values[i] = NAN;
  if (count > 1)
    report(target, INCIDENT_SPREAD_NAN, row, 0);
}

static void multiply_by_identity(const Span *target, float *values) {
  static const float zeros[PARTITIONS];
  apply_column(target, ALU_ADD, false, values, zeros); // a sum from +0 loses the sign of -0
  for (int row = target->row; row < rows_end(target); row++, values += target->shape.pitch)
    if (!target->kernels->all_finite(values, target->shape.count))
      spread_non_finite(target, row, values);
}

// Bit exact from NeuronCore-v3 on; before that, a true multiplication by the identity.
void run_matmul_transpose(const Span *rows) {
  const Job *job = rows->job;
  bool is_exact = rows->lane->core->generation >= 3;
  Domain domain = is_exact && !job->parameter ? transpose_domain(job) : AS_FLOATS;
  for (int row = rows->row; row < rows_end(rows); row += SQUARE) {
    Span source = span_of_rows(rows, 0, job->ins[0].rows);
    source.first = row;
    source.shape.count = (int)min64(SQUARE, rows_end(rows) - row);
    Span target = span_of_rows(rows, row, source.shape.count);
    target.shape.count = source.shape.rows;
    target.shape.pitch = PARTITIONS;
    float *values = fetch_transposed(source, domain);
    if (!is_exact)
      multiply_by_identity(&target, values);
    if (job->parameter)
      apply_words(rows, ALU_ADD, values, values,
                  fetch(&target, &job->outs[0], AS_FLOATS, rows->lane->strips[0]),
                  block_words(&target));
    put(&target, &job->outs[0], domain, values);
  }
}
