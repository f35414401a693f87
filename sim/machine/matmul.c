// The Tensor engine's matmul: exact products, summed in order in chains of 32 with one float32
// rounding a step. The chains are added pairwise, and their sum is added to PSUM.
//
// A lane unpacks its part of the stationary operand once. Each strip of the moving operand, one
// register tile wide, is then unpacked where it stays in the first-level cache for all the rows,
// its companions' too.
#include <fenv.h>
#include <math.h>

#include "sim/machine/semantics.h"
#include "sim/machine/wide_sum.h"
#include "support/numeric.h"

enum { MOVING, STATIONARY };

// The same order as the kernel's, but only the result can overflow.
static float sum_without_overflow(const TileProduct *product, int64_t row, int column) {
  double chains[PARTITIONS / CHAIN_LENGTH] = {0};
  int depth = product->depth;
  for (int64_t k = 0; k < depth; k++)
    chains[k / CHAIN_LENGTH] =
        wide_add(chains[k / CHAIN_LENGTH], (double)product->left[k * FACTOR_PITCH + row] *
                                               product->right[k * product->right_pitch + column]);
  return (float)wide_add_pairwise(chains, (int)ceil_div(depth, CHAIN_LENGTH));
}

// An infinite or NaN operand gives the right sum as it is, and raises no overflow.
static void repair_overflow(const TileProduct *product) {
  if (!fetestexcept(FE_OVERFLOW))
    return;
  for (int64_t row = 0; row < product->rows; row++)
    for (int column = 0; column < product->columns; column++) {
      float *sum = &product->sums[row * product->sums_pitch + column];
      if (!isfinite(*sum))
        *sum = sum_without_overflow(product, row, column);
    }
  feclearexcept(FE_OVERFLOW);
}

void write_products(const Span *span, float *sums) {
  const HostTile *out = &span->job->outs[0];
  if (span->job->parameter)
    apply_words(span, ALU_ADD, sums, sums, fetch(span, out, AS_FLOATS, span->lane->blocks[1]),
                block_words(span));
  put(span, out, AS_FLOATS, sums);
}

// Moves on to the same rows of the next companion; false if there is none.
static bool next_companion(Span *span) {
  const Matmuls *companions = &span->lane->companions;
  if (span->turn == companions->count)
    return false;
  span->job = companions->items[span->turn++];
  return true;
}

// Where a row's stationary values are unpacked. Companions take the places of other lanes' rows.
static int stationary_column(const Span *span, int row) {
  return span->job->partition + row - first_partition(span->lane) +
         span->turn * lane_partitions(span->lane);
}

// Puts an operand's elements [first, first + count) at a column of the lane's factor for it.
static void unpack(const Span *rows, int operand, int64_t first, int count, int column) {
  const HostTile *tile = &rows->job->ins[operand];
  Span source = {rows->lane, rows->job, rows->kernels, 0, first, {tile->rows, count, FACTOR_PITCH}};
  fetch(&source, tile, AS_FLOATS, rows->lane->factors[operand] + column);
}

// Joins unpacked columns into the lane's pairs. False if their values are not fit for that.
static bool join_pairs(const Span *rows, int operand, int count, int column) {
  return rows->kernels->pair_rows(rows->lane->pairs[operand] + column,
                                  rows->lane->factors[operand] + column,
                                  rows->job->ins[operand].rows, count);
}

static float *unpacked(Lane *lane, int operand, bool in_pairs) {
  return in_pairs ? lane->pairs[operand] : lane->factors[operand];
}

static bool is_within_bfloat16(DType dtype) { return dtype == DTYPE_BF16 || dtype_is_fp8(dtype); }

// Returns whether the lane's rows are in pairs too.
static bool unpack_stationary(Span rows) {
  bool is_paired = rows.kernels->pair_rows && is_within_bfloat16(rows.job->ins[MOVING].dtype);
  do {
    int column = stationary_column(&rows, rows.row);
    unpack(&rows, STATIONARY, rows.row, rows.shape.rows, column);
    is_paired = is_paired && is_within_bfloat16(rows.job->ins[STATIONARY].dtype) &&
                join_pairs(&rows, STATIONARY, rows.shape.rows, column);
  } while (next_companion(&rows));
  return is_paired;
}

static int tile_height(const Kernels *kernels, int rows_left) {
  int rows = kernels->tile_rows;
  while (rows > rows_left)
    rows /= 2;
  return rows;
}

// The tiles of one call prefetch the same line of each of an operand's rows.
static int tile_count(const Kernels *kernels, int rows_left) {
  int most = CHAIN_LENGTH / kernels->chain_prefetches;
  return (int)max64(1, min64(rows_left / kernels->tile_rows, most));
}

static int strip_count(const Kernels *kernels, int64_t columns) {
  return (int)ceil_div(columns, (int64_t)TILE_VECTORS * kernels->lanes);
}

// The strips are nearly equal in width, because a single vector cannot keep the FMA units busy.
static int strip_start(const Kernels *kernels, int64_t columns, int strip) {
  int64_t vectors = strip * ceil_div(columns, kernels->lanes) / strip_count(kernels, columns);
  return (int)min64(columns, vectors * kernels->lanes);
}

// SBUF is larger than a processor's own caches. So the kernel prefetches what is unpacked next:
// the rest of the moving operand, then what the following matmul starts with.
typedef struct Lookahead {
  struct {
    const char *line, *last; // in the first row
    int64_t pitch;
    int rows;
  } regions[2 + MOST_LANES];
  int count, at, row, rows_a_tile;
} Lookahead;

static void add_region(Lookahead *ahead, const HostTile *tile, int64_t first, int64_t end) {
  end = min64(end, tile->length);
  if (first >= end)
    return;
  const char *start = tile->data + cursor_at(tile, 0, first).offset;
  ahead->regions[ahead->count].line = start - (uintptr_t)start % CACHE_LINE;
  ahead->regions[ahead->count].last = tile->data + cursor_at(tile, 0, end - 1).offset;
  ahead->regions[ahead->count].pitch = tile->pitch;
  ahead->regions[ahead->count++].rows = tile->rows;
}

static Lookahead look_ahead(const Span *rows) {
  const Job *job = rows->job;
  const Matmuls *upcoming = &rows->lane->upcoming;
  int64_t strip = (int64_t)TILE_VECTORS * rows->kernels->lanes;
  int prefetches = job->ins[MOVING].rows * rows->kernels->chain_prefetches;
  Lookahead ahead = {.rows_a_tile = (int)ceil_div(prefetches, CHAIN_LENGTH)};
  if (rows->lane->is_assisting)
    return ahead;
  add_region(&ahead, &job->ins[MOVING], strip, INT64_MAX);
  for (int i = 0; i < upcoming->count && i <= rows->lane->companions.count; i++) {
    const HostTile *next = upcoming->items[i]->ins;
    if (next[STATIONARY].data != job->ins[STATIONARY].data)
      add_region(&ahead, &next[STATIONARY], 0, INT64_MAX);
    if (!i && next[MOVING].data != job->ins[MOVING].data)
      add_region(&ahead, &next[MOVING], 0, 2 * strip);
  }
  return ahead;
}

static void assign_prefetches(Lookahead *ahead, TileProduct *product) {
  product->ahead = (const char *)product->right;
  product->ahead_pitch = 0;
  if (ahead->at == ahead->count)
    return;
  __auto_type region = &ahead->regions[ahead->at];
  product->ahead = region->line + ahead->row * region->pitch;
  product->ahead_pitch = region->pitch;
  ahead->row += ahead->rows_a_tile * product->tiles;
  if (ahead->row < region->rows)
    return;
  ahead->row = 0;
  region->line += CACHE_LINE;
  ahead->at += region->line > region->last;
}

// Takes the next `count` elements; false if they are too far apart.
static bool find_window(ElementWindow *window, Cursor *cursor, int count, int lanes) {
  *window = (ElementWindow){.offset = cursor->offset};
  for (int i = 0; i < count;) {
    int run = (int)min64(cursor_run(cursor), count - i);
    uint64_t distance = cursor->offset - window->offset;
    for (int end = i + run; i < end; i++, distance += tile_step(cursor->tile)) {
      if (distance >= lanes * sizeof(float))
        return false;
      window->words[i] = distance / sizeof(float);
      window->shifts[i] = distance % sizeof(float) ? 0 : 16;
    }
    cursor_advance(cursor, run);
  }
  return true;
}

// Has the strip's first tile unpack the moving operand while it waits for its products, if it can.
static bool fuse_unpacking(const Span *strip, TileProduct *product, ElementWindow *windows) {
  const HostTile *moving = &strip->job->ins[MOVING];
  int lanes = strip->kernels->lanes;
  if (moving->dtype != DTYPE_BF16 || strip->shape.rows < strip->kernels->tile_rows)
    return false;
  Cursor cursor = cursor_at(moving, 0, strip->first);
  if (tile_step(moving) == moving->bytes && cursor_run(&cursor) >= strip->shape.count) {
    product->packed = (HostRows){moving->data + cursor.offset, moving->pitch};
    return true;
  }
  for (int i = 0; i < strip->shape.count; i += lanes)
    if (!find_window(&windows[i / lanes], &cursor, (int)min64(strip->shape.count - i, lanes),
                     lanes))
      return false;
  product->packed = (HostRows){moving->data, moving->pitch};
  product->windows = windows;
  return true;
}

// Multiplies some tiles from `row` on, and returns the row after them, or PAIRS_UNFIT.
static int multiply_from(const Span *strip, int row, TileProduct *product, Lookahead *ahead,
                         bool in_pairs) {
  const Kernels *kernels = strip->kernels;
  const HostTile *out = &strip->job->outs[0];
  bool is_plain =
      out->dtype == DTYPE_F32 && tile_is_one_run(out) && strip->shape.count == strip->shape.pitch;
  int shift = stationary_column(strip, 0);
  product->left = unpacked(strip->lane, STATIONARY, in_pairs) + (shift + row);
  product->accumulate = strip->job->parameter != 0;
  product->rows = tile_height(kernels, rows_end(strip) - row);
  product->tiles = is_plain ? tile_count(kernels, rows_end(strip) - row) : 1;
  product->out = is_plain ? out->data + row * out->pitch + strip->first * out->bytes : NULL;
  assign_prefetches(ahead, product);
  int done = in_pairs ? kernels->multiply_pairs(product) : kernels->multiply(product);
  if (done == PAIRS_UNFIT)
    return PAIRS_UNFIT;
  product->packed.data = NULL;
  row += done * product->rows;
  if (done == product->tiles)
    return row;
  product->left = strip->lane->factors[STATIONARY] + (shift + row);
  if (!in_pairs)
    repair_overflow(product);
  Span tile = span_of_rows(strip, row, product->rows);
  write_products(&tile, product->sums);
  return rows_end(&tile);
}

// `strip` has the columns of the result, and the lane's rows. False, with nothing written,
// if the moving operand is not fit for pairs.
static bool multiply_strip(Span strip, Lookahead *ahead, bool in_pairs) {
  TileProduct product = {.right = unpacked(strip.lane, MOVING, in_pairs),
                         .depth = strip.job->ins[MOVING].rows,
                         .columns = strip.shape.count,
                         .out_pitch = strip.job->outs[0].pitch,
                         .sums = strip.lane->blocks[0],
                         .sums_pitch = strip.shape.pitch};
  ElementWindow windows[TILE_VECTORS];
  bool is_fused = !(in_pairs && product.depth % 2) && fuse_unpacking(&strip, &product, windows);
  // Without gaps, a strip leaves room in the first-level cache for the rows that pass it.
  product.right_pitch = is_fused ? TILE_VECTORS * strip.kernels->lanes : FACTOR_PITCH;
  if (!is_fused) {
    unpack(&strip, MOVING, strip.first, strip.shape.count, 0);
    if (in_pairs && !join_pairs(&strip, MOVING, strip.shape.count, 0))
      return false;
  }
  do
    for (int row = strip.row; row < rows_end(&strip);)
      if ((row = multiply_from(&strip, row, &product, ahead, in_pairs)) == PAIRS_UNFIT)
        return false;
  while (next_companion(&strip));
  return true;
}

// The last few columns would leave most of each vector idle, so the operands change places.
static void multiply_turned(Span strip, Lookahead *ahead) {
  const Kernels *kernels = strip.kernels;
  Lane *lane = strip.lane;
  unpack(&strip, MOVING, strip.first, strip.shape.count, 0);
  TileProduct product = {.right_pitch = FACTOR_PITCH,
                         .depth = strip.job->ins[MOVING].rows,
                         .tiles = 1,
                         .sums_pitch = PARTITIONS};
  do {
    for (int i = 1, row = 0; row < strip.shape.rows; i++, row += product.columns) {
      product.right = lane->factors[STATIONARY] + stationary_column(&strip, strip.row + row);
      product.columns = strip_start(kernels, strip.shape.rows, i) - row;
      for (int64_t column = 0; column < strip.shape.count; column += product.rows) {
        product.left = lane->factors[MOVING] + column;
        product.rows = tile_height(kernels, strip.shape.count - (int)column);
        product.sums = lane->blocks[2] + column * PARTITIONS + row;
        assign_prefetches(ahead, &product);
        kernels->multiply(&product);
        repair_overflow(&product);
      }
    }
    kernels->transpose(lane->blocks[0], strip.shape.pitch, lane->blocks[2],
                       (BlockShape){strip.shape.count, strip.shape.rows, PARTITIONS});
    write_products(&strip, lane->blocks[0]);
  } while (next_companion(&strip));
}

static Span strip_of(Span rows, int64_t first, int64_t end) {
  rows.first = first;
  rows.shape.count = (int)(end - first);
  rows.shape.pitch = (rows.shape.count + rows.kernels->lanes - 1) & -rows.kernels->lanes;
  return rows;
}

void run_matmul(const Span *rows) {
  const Kernels *kernels = rows->kernels;
  int64_t columns = rows->job->ins[MOVING].length, rest = columns % kernels->lanes;
  int64_t wide = columns < MAX_LANES ? 0 : 2 * rest <= kernels->lanes ? columns - rest : columns;
  // Columns that share an address land one after another, whatever the vectors' width.
  bool is_in_order = !tile_is_injective(&rows->job->outs[0]);
  wide = is_in_order ? 0 : wide;
  int strips = strip_count(kernels, wide), parts = strips + (wide < columns);
  int part = claim_part(rows->lane, parts, NO_PART);
  if (part == NO_PART)
    return;
  Lookahead ahead = look_ahead(rows);
  bool in_pairs = unpack_stationary(*rows);
  for (; part != NO_PART; part = claim_part(rows->lane, parts, part))
    if (part < strips) {
      Span strip =
          strip_of(*rows, strip_start(kernels, wide, part), strip_start(kernels, wide, part + 1));
      // One unfit strip suggests more.
      in_pairs = in_pairs && multiply_strip(strip, &ahead, true);
      if (!in_pairs)
        multiply_strip(strip, &ahead, false);
    } else {
      for (int64_t first = wide, step = is_in_order ? 1 : columns - wide; first < columns;
           first += step)
        multiply_turned(strip_of(*rows, first, first + step), &ahead);
    }
}
