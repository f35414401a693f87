// Copies and transposes.
#include <math.h>
#include <string.h>

#include "sim/machine/semantics.h"
#include "support/numeric.h"

void run_copy(const Span *rows) { copy_rows(rows, &rows->job->outs[0], &rows->job->ins[0]); }

// Moves `tile` by a row's index; false if that row is to be skipped.
static bool move_by_index(const Span *row, HostTile *tile) {
  const Job *job = row->job;
  int64_t index = scalar_to_int(tile_get(&job->ins[1], row->row, 0)), distance = 0;
  if (index < 0 && job->stmt->instruction.isa.opcode == OPCODE_INDIRECT_SAVE)
    return false;
  if (!job_index_distance(job, index, tile->dtype, &distance)) {
    if (!job->attributes->skips_out_of_range)
      report(row, INCIDENT_BAD_INDEX, row->row, (int32_t)index); // -1, not 4294967295
    return false;
  }
  tile->data += distance;
  return true;
}

static void copy_indexed(const Span *rows, bool is_load) {
  FOR_EACH_ROW (row, rows) {
    HostTile to = rows->job->outs[0], from = rows->job->ins[0];
    if (move_by_index(&row, is_load ? &from : &to))
      copy_rows(&row, &to, &from);
  }
}

void run_indirect_load(const Span *rows) { copy_indexed(rows, true); }
void run_indirect_save(const Span *rows) { copy_indexed(rows, false); }

// Sums the sources from the first to the last.
void run_dma_compute(const Span *rows) {
  const Job *job = rows->job;
  const CallAttributes *scales = &job->attributes->call;
  FOR_EACH_ROW (row, rows) {
    FOR_EACH_BLOCK (block, &row, 0, job->outs[0].length) {
      float *sum = rows->lane->blocks[0];
      for (int i = 0; i < ISA_MAX_INS; i++) {
        if (!job->ins[i].data)
          continue;
        float *values = fetch(&block, &job->ins[i], AS_FLOATS, rows->lane->blocks[i > 0]);
        float scale = scales->argument_count ? (float)scalar_to_double(scales->arguments[i]) : 1;
        rows->kernels->alu[ALU_MULTIPLY](values, values, &scale, block.shape, FORM_COLUMN);
        if (i > 0)
          apply_words(rows, ALU_ADD, sum, sum, values, block_words(&block));
      }
      put(&block, &job->outs[0], AS_FLOATS, sum);
    }
  }
}

// Copies `count` elements of a row from wherever `index` points in the first input.
static void gather_run(const Span *row, int64_t position, int64_t index, int count) {
  const HostTile *data = &row->job->ins[0];
  if (index < 0 || (index + 1) * count > data->length)
    report(row, INCIDENT_BAD_INDEX, row->row, index);
  else
    tile_copy(cursor_at(&row->job->outs[0], row->row, position * count),
              cursor_at(data, row->row, index * count), 1, count);
}

// The first input is one run, of elements of 1, 2 or 4 bytes. False if an index lies outside it.
static bool gather_words(const Span *block, float *words) {
  const HostTile *data = &block->job->ins[0];
  const char *row = data->data + cursor_at(data, block->row, 0).offset;
  fetch(block, &block->job->ins[1], AS_FLOATS, words); // exact for any index within a partition
  for (int i = 0; i < block->shape.count; i++) {
    if (!(words[i] >= 0 && words[i] < (float)data->length))
      return false;
    memcpy(&words[i], row + (int64_t)words[i] * data->bytes, sizeof *words);
  }
  return true;
}

void run_gather(const Span *rows) {
  const Job *job = rows->job;
  bool is_plain = tile_is_one_run(&job->ins[0]) && job->ins[0].is_padded &&
                  job->ins[0].bytes <= (int)sizeof(float);
  FOR_EACH_ROW (row, rows)
    FOR_EACH_BLOCK (block, &row, 0, job->outs[0].length) {
      if (is_plain && gather_words(&block, rows->lane->blocks[0]))
        put(&block, &job->outs[0], AS_BITS, rows->lane->blocks[0]);
      else
        for (int64_t i = block.first; i < block.first + block.shape.count; i++)
          gather_run(&row, i, scalar_to_int(tile_get(&job->ins[1], row.row, i)), 1);
    }
}

// Each group of partitions reads the second input as one list, partitions first.
static int64_t listed_index(const Span *row, int group, int64_t position) {
  int partition = row->row / group * group + (int)(position % group);
  return scalar_to_int(tile_get(&row->job->ins[1], partition, position / group));
}

static void gather_listed(const Span *rows, int group, int count) {
  FOR_EACH_ROW (row, rows)
    for (int64_t i = 0; i < rows->job->outs[0].length / count; i++)
      gather_run(&row, i, listed_index(&row, group, i), count);
}

void run_local_gather(const Span *rows) {
  enum { GROUP = 16 };
  gather_listed(rows, GROUP, rows->job->attributes->gather_elements);
}

void run_gather_columns(const Span *rows) {
  gather_listed(rows, rows->job->attributes->indirection.group, 1);
}

static void scatter_element(const Span *row, int64_t position, int64_t offset) {
  const Job *job = row->job;
  Span from = *row, to = *row;
  from.first = position;
  to.first = offset;
  from.shape = to.shape = (BlockShape){1, 1, row->kernels->lanes};
  Domain domain = job->ins[0].dtype == job->outs[0].dtype && !job->parameter ? AS_BITS : AS_FLOATS;
  float *value = fetch(&from, &job->ins[0], domain, row->lane->blocks[0]);
  if (job->parameter)
    *value += *fetch(&to, &job->outs[0], domain, row->lane->blocks[1]);
  put(&to, &job->outs[0], domain, value);
}

void run_scatter_columns(const Span *rows) {
  const Job *job = rows->job;
  const IndirectionAttributes *form = &job->attributes->indirection;
  FOR_EACH_ROW (row, rows)
    for (int64_t i = 0; i < job->ins[0].length; i++) {
      int64_t offset = listed_index(&row, form->group, i);
      if (offset < 0 || offset >= job->outs[0].length)
        report(&row, INCIDENT_BAD_INDEX, row.row, offset);
      else if (!job->ins[2].data ||
               (tile_get(&job->ins[2], row.row, i).bits != 0) != form->reverse_predicate)
        scatter_element(&row, i, offset);
    }
}

enum { SQUARE = 32 };

void run_stream_shuffle(const Span *rows) {
  const Job *job = rows->job;
  for (int row = rows->row; row < rows_end(rows); row++) {
    int source = (int)scalar_to_int(job->attributes->call.arguments[row % SQUARE]);
    if (source < SQUARE)
      tile_copy(cursor_at(&job->outs[0], row, 0),
                cursor_at(&job->ins[0], row - row % SQUARE + source, 0), 1, job->outs[0].length);
  }
}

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
  apply_column(target, ALU_ADD, false, values, ZERO_COLUMN); // a sum from +0 loses the sign of -0
  if (target->shape.count == target->shape.pitch &&
      target->kernels->all_finite(values, block_words(target)))
    return;
  for (int row = target->row; row < rows_end(target); row++, values += target->shape.pitch)
    if (!target->kernels->all_finite(values, target->shape.count))
      spread_non_finite(target, row, values);
}

// Bit exact with has_exact_transpose; otherwise a true multiplication by the identity.
void run_matmul_transpose(const Span *rows) {
  const Job *job = rows->job;
  bool is_exact = rows->lane->core->target->has_exact_transpose;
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
