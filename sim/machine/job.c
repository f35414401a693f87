#include "sim/machine/job.h"

#include <string.h>

#include "sim/machine/rounding.h"
#include "support/numeric.h"

// The shortest runs that are worth a kernel's call of their own.
enum { LEAST_LOADED_RUN = 4, LEAST_STORED_RUN = 2 * MAX_LANES };

// A claim waits for all earlier stores, so the lane's own thread makes few: a third of the rest.
static int claim_next_part(Lane *lane, int count, int next) {
  if (next && next < lane->claimed)
    return next;
  int wanted = (int)max64(1, (count - atomic_load(&lane->claims->all)) / 3);
  int left = count - atomic_fetch_add(&lane->claims->all, wanted);
  lane->claimed = next + (int)min64(wanted, left);
  return left > 0 ? next : NO_PART;
}

int claim_part(Lane *lane, int count, int previous) {
  Claims *claims = lane->claims;
  if (!lane->is_assisting)
    return claim_next_part(lane, count, previous + 1);
  // The last part alone would not repay the cost of joining in.
  if (previous == NO_PART && atomic_load(&claims->all) + 1 >= count)
    return NO_PART;
  if (atomic_fetch_add(&claims->all, 1) >= count)
    return NO_PART;
  return count - 1 - atomic_fetch_add(&claims->assisted, 1);
}

void run_partitions(Lane *lane, const Job *job, int first, int count) {
  lane->core = job->core;
  Span rows = {lane, job, lane->core->kernels, (int)max64(first - job->partition, 0)};
  rows.shape.rows = (int)min64(first + count - job->partition, job->rows) - rows.row;
  if (rows.shape.rows > 0)
    job->semantics.run(&rows);
}

void lane_run(Lane *lane, const Job *job) {
  if (job->semantics.sharing != SHARE_NONE)
    run_partitions(lane, job, first_partition(lane), lane_partitions(lane));
  else if (lane->index == 0)
    run_partitions(lane, job, 0, PARTITIONS);
}

void report(const Span *span, IncidentKind kind, int row, int64_t value) {
  Incident *first = &span->lane->incidents[kind],
           met = {span->job->stmt, span->job->number, value, row};
  if (incident_precedes(met, *first))
    *first = met;
}

Span block_at(const Span *rows, int row, int64_t first, int64_t end) {
  Span block = *rows;
  block.row = row;
  block.first = first;
  if (first == end)
    return span_of_rows(&block, row, 0);
  block.shape.count = (int)min64(end - first, BLOCK_WORDS);
  block.shape.pitch = (block.shape.count + rows->kernels->lanes - 1) & -rows->kernels->lanes;
  block.shape.rows = (int)min64(rows_end(rows) - row, BLOCK_WORDS / block.shape.pitch);
  return block;
}

Span block_after(const Span *rows, const Span *block, int64_t first, int64_t end) {
  int64_t next = block->first + block->shape.count;
  if (next == end)
    return block_at(rows, rows_end(block), first, end);
  Span rest = block_at(rows, block->row, next, end);
  rest.shape.rows = 1;
  return rest;
}

Span column_span(const Span *rows, int64_t element) {
  Span column = *rows;
  column.first = element;
  column.shape.count = column.shape.pitch = 1;
  return column;
}

Span span_of_rows(const Span *span, int row, int rows) {
  Span other = *span;
  other.row = row;
  other.shape.rows = rows;
  return other;
}

Domain alu_domain(AluOp op) { return alu_info(op)->kind == ALU_BITWISE ? AS_BITS : AS_FLOATS; }

static Encoding encoding_of(const HostTile *tile, Domain domain) {
  static const Encoding by_size[17] = {[1] = ENCODING_RAW8, ENCODING_RAW16, [4] = ENCODING_RAW32};
  static const Encoding by_type[DTYPE_COUNT] = {
      [DTYPE_BOOL] = ENCODING_U8,       [DTYPE_U8] = ENCODING_U8,
      [DTYPE_U16] = ENCODING_U16,       [DTYPE_U32] = ENCODING_U32,
      [DTYPE_I8] = ENCODING_I8,         [DTYPE_I16] = ENCODING_I16,
      [DTYPE_I32] = ENCODING_I32,       [DTYPE_F16] = ENCODING_F16,
      [DTYPE_BF16] = ENCODING_BF16,     [DTYPE_F32] = ENCODING_F32,
      [DTYPE_TF32] = ENCODING_TF32,     [DTYPE_F8E3M4] = ENCODING_F8,
      [DTYPE_F8E4M3] = ENCODING_F8,     [DTYPE_F8E4M3FN] = ENCODING_F8,
      [DTYPE_F8E4M3FNUZ] = ENCODING_F8, [DTYPE_F8E4M3B11FNUZ] = ENCODING_F8,
      [DTYPE_F8E5M2] = ENCODING_F8,     [DTYPE_F8E5M2FNUZ] = ENCODING_F8};
  return domain == AS_BITS ? by_size[tile->bytes] : by_type[tile->dtype];
}

static void fetch_slowly(const Span *span, const HostTile *tile, Domain domain, float *block) {
  for (int64_t row = 0; row < span->shape.rows; row++)
    for (int i = 0; i < span->shape.count; i++) {
      Scalar element = tile_get(tile, span->row + (int)row, span->first + i);
      scalar_store(domain == AS_BITS ? (Scalar){DTYPE_U32, element.bits}
                                     : scalar_convert(element, DTYPE_F32),
                   block + row * span->shape.pitch + i);
    }
}

static void put_slowly(const Span *span, const HostTile *tile, Domain domain, const float *block) {
  for (int64_t row = 0; row < span->shape.rows; row++)
    for (int i = 0; i < span->shape.count; i++) {
      Scalar word = scalar_load(DTYPE_F32, block + row * span->shape.pitch + i);
      tile_set(tile, span->row + (int)row, span->first + i,
               domain == AS_BITS ? word.bits : scalar_convert(word, tile->dtype).bits);
    }
}

static bool is_contiguous(const Cursor *cursor, int count) {
  return count == 1 ||
         (tile_step(cursor->tile) == cursor->tile->bytes && count <= cursor_run(cursor));
}

static HostTile staging_tile(const Span *span, const HostTile *tile) {
  return tile_dense(span->lane->staging, tile->dtype, span->shape.rows, span->shape.count);
}

// Whether a kernel can load run after run: it fills whole vectors, which must stay in their row.
static bool suits_load_runs(const Span *span, const Cursor *cursor) {
  const HostTile *tile = cursor->tile;
  int64_t run = tile->counts[tile->rank - 1], lanes = span->kernels->lanes;
  bool is_spaced = tile_step(tile) == (int64_t)2 * tile->bytes && tile->bytes < (int)sizeof(float);
  bool has_room = span->shape.count + lanes <= span->shape.pitch + 1;
  bool is_aligned = span->shape.pitch % lanes == 0 && (run | cursor_run(cursor)) % lanes == 0;
  return (tile_step(tile) == tile->bytes || is_spaced) && run >= LEAST_LOADED_RUN &&
         (has_room || is_aligned);
}

static void load_runs(Transfer *load, float *block, BlockShape shape, Cursor cursor) {
  const HostTile *tile = cursor.tile;
  for (int left = shape.count; left; left -= shape.count, block += shape.count) {
    shape.count = (int)min64(left, cursor_run(&cursor));
    load(block, shape,
         (HostRows){tile->data + cursor.offset, tile->pitch, tile->dtype,
                    .is_spaced = tile_step(tile) != tile->bytes});
    cursor_advance(&cursor, shape.count);
  }
}

float *fetch(const Span *span, const HostTile *tile, Domain domain, float *block) {
  Encoding encoding = encoding_of(tile, domain);
  if (encoding == ENCODING_OTHER) {
    fetch_slowly(span, tile, domain, block);
    return block;
  }
  Cursor cursor = cursor_at(tile, span->row, span->first);
  HostRows grid = {tile->data + cursor.offset, tile->pitch, tile->dtype};
  if (!tile->is_padded || !is_contiguous(&cursor, span->shape.count)) {
    if (tile->is_padded && suits_load_runs(span, &cursor)) {
      load_runs(span->kernels->load[encoding], block, span->shape, cursor);
      return block;
    }
    HostTile staged = staging_tile(span, tile);
    tile_copy((Cursor){&staged}, cursor, span->shape.rows, span->shape.count);
    grid = (HostRows){staged.data, staged.pitch, staged.dtype};
  }
  span->kernels->load[encoding](block, span->shape, grid);
  return block;
}

static void store_runs(Transfer *store, float *block, BlockShape shape, Cursor cursor) {
  const HostTile *tile = cursor.tile;
  for (int left = shape.count;; block += shape.count, cursor_advance(&cursor, shape.count)) {
    HostRows grid = {tile->data + cursor.offset, tile->pitch, tile->dtype};
    shape.count = (int)min64(left, cursor_run(&cursor));
    for (int row = 0; row < shape.rows && shape.rows > 2; row++)
      prefetch_for_writing(grid.data + row * grid.pitch, (int64_t)shape.count * tile->bytes);
    store(block, shape, grid);
    if (!(left -= shape.count))
      return;
  }
}

void put(const Span *span, const HostTile *tile, Domain domain, float *block) {
  if (span->job->rounding_key && domain == AS_FLOATS && is_narrow_float(tile->dtype)) {
    Draws draws = {span->job->rounding_key, span->row, span->first};
    round_stochastically(draws, span->shape, tile->dtype, block, span->lane->rounded);
    block = span->lane->rounded;
  }
  Encoding encoding = encoding_of(tile, domain);
  if (encoding == ENCODING_OTHER) {
    put_slowly(span, tile, domain, block);
    return;
  }
  Transfer *store = span->kernels->store[encoding];
  Cursor cursor = cursor_at(tile, span->row, span->first);
  if (is_contiguous(&cursor, span->shape.count) ||
      (tile_step(tile) == tile->bytes && tile->counts[tile->rank - 1] >= LEAST_STORED_RUN)) {
    store_runs(store, block, span->shape, cursor);
    return;
  }
  HostTile staged = staging_tile(span, tile);
  store(block, span->shape, (HostRows){staged.data, staged.pitch, staged.dtype});
  tile_copy(cursor, (Cursor){&staged}, span->shape.rows, span->shape.count);
}

float *fetch_column(const Span *rows, const HostTile *tile, Domain domain, int slot) {
  if (!tile->data)
    return NULL;
  float *column = rows->lane->columns[slot];
  Span span = column_span(rows, 0);
  if (!tile->is_immediate) {
    fetch(&span, tile, domain, column + rows->row);
    return column;
  }
  Scalar value = {tile->dtype, tile->immediate};
  uint32_t word = scalar_convert(value, domain == AS_BITS ? DTYPE_U32 : DTYPE_F32).bits;
  for (int row = rows->row; row < rows_end(rows); row++)
    memcpy(column + row, &word, sizeof word);
  return column;
}

const float ZERO_COLUMN[PARTITIONS] = {0};

void apply_column(const Span *span, AluOp op, bool reverse, float *values, const float *column) {
  span->kernels->alu[op](values, values, column + span->row, span->shape,
                         reverse ? FORM_COLUMN_REVERSED : FORM_COLUMN);
}

void apply_words(const Span *span, AluOp op, float *out, const float *a, const float *b,
                 int count) {
  span->kernels->alu[op](out, a, b, (BlockShape){1, count, count}, FORM_BLOCKS);
}

static bool suits_stages(const HostTile *tile) {
  return (tile->dtype == DTYPE_BF16 || tile->dtype == DTYPE_F32) &&
         tile_step(tile) == tile->bytes && !tile->row_advance;
}

// Limits `count` to the elements that follow one another there.
static HostRows run_at(const HostTile *tile, int row, int64_t element, int64_t *count) {
  Cursor cursor = cursor_at(tile, row, element);
  *count = min64(*count, cursor_run(&cursor));
  return (HostRows){tile->data + cursor.offset, tile->pitch, tile->dtype};
}

// The HBM of the transfer that comes next, which is then taken care of, or else the next rows.
static HostRows rows_to_prefetch(const Span *rows, HostRows from) {
  const Job *transfer = rows->lane->successor;
  if (!transfer)
    return (HostRows){from.data + from.pitch, from.pitch};
  rows->lane->successor = NULL;
  const HostTile *hbm = transfer->ins[0].is_padded ? &transfer->outs[0] : &transfer->ins[0];
  return (HostRows){hbm->data + rows->row * hbm->pitch, hbm->pitch};
}

int64_t run_stages(const Span *rows, const HostTile *from, const HostTile *other,
                   const HostTile *to, Stages stages) {
  if (!suits_stages(to) || !suits_stages(from) || (other && !suits_stages(other)) ||
      rows->job->rounding_key || !tile_is_injective(to))
    return 0;
  stages.scales = stages.scales ? stages.scales + rows->row : NULL;
  stages.biases = stages.biases ? stages.biases + rows->row : NULL;
  for (int64_t done = 0, count; true; done += count) {
    count = min64(to->length - done, INT32_MAX);
    stages.from = run_at(from, rows->row, done, &count);
    stages.to = run_at(to, rows->row, done, &count);
    if (other)
      stages.other = run_at(other, rows->row, done, &count);
    if (!(count &= -rows->kernels->group))
      return done;
    stages.ahead = rows_to_prefetch(rows, stages.from);
    rows->kernels->run_stages(&stages, (BlockShape){rows->shape.rows, (int)count});
  }
}

static void copy_together(const Span *rows, const HostTile *to, const HostTile *from) {
  if (to->dtype == from->dtype) {
    tile_copy(cursor_at(to, rows->row, 0), cursor_at(from, rows->row, 0), rows->shape.rows,
              to->length);
    return;
  }
  int64_t done = run_stages(rows, from, NULL, to, (Stages){ACTIVATION_IDENTITY});
  FOR_EACH_BLOCK (block, rows, done, to->length)
    put(&block, to, AS_FLOATS, fetch(&block, from, AS_FLOATS, rows->lane->blocks[0]));
}

void copy_rows(const Span *rows, const HostTile *to, const HostTile *from) {
  if (!to->row_advance && !from->row_advance) {
    copy_together(rows, to, from);
    return;
  }
  FOR_EACH_ROW (row, rows)
    copy_together(&row, to, from);
}
