// The Tensor engine's matmul: exact products, summed in order in chains of 32 with one float32
// rounding a step. The chains are added pairwise, and their sum is added to PSUM.
//
// A lane unpacks its part of the stationary operand once. Each strip of the moving operand, one
// register tile wide, is then unpacked where it stays in the first-level cache for all the rows.
#include <fenv.h>
#include <math.h>

#include "sim/machine/semantics.h"
#include "sim/machine/wide_sum.h"
#include "support/numeric.h"

enum { MOVING, STATIONARY };

// The same order as the kernel's, but only the result can overflow.
static float sum_without_overflow(const float *left, const float *right, int64_t depth) {
  double chains[PARTITIONS / CHAIN_LENGTH] = {0};
  for (int64_t k = 0; k < depth; k++)
    chains[k / CHAIN_LENGTH] = wide_add(chains[k / CHAIN_LENGTH],
                                        (double)left[k * FACTOR_PITCH] * right[k * FACTOR_PITCH]);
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
        *sum = sum_without_overflow(product->left + row, product->right + column, product->depth);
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

// Puts an operand's elements [first, first + count) at a column of the lane's factor for it.
static void unpack(const Span *rows, int operand, int64_t first, int count, int column) {
  const HostTile *tile = &rows->job->ins[operand];
  Span source = {rows->lane, rows->job, rows->kernels, 0, first, {tile->rows, count, FACTOR_PITCH}};
  fetch(&source, tile, AS_FLOATS, rows->lane->factors[operand] + column);
}

static int tile_height(const Kernels *kernels, int rows_left) {
  int rows = kernels->tile_rows;
  while (rows > rows_left)
    rows /= 2;
  return rows;
}

// Leaves no single vector for the end, since that cannot keep the FMA units busy.
static int tile_width(const Kernels *kernels, int64_t columns_left) {
  int vectors = ceil_div(columns_left, kernels->lanes) == TILE_VECTORS + 1 ? 2 : TILE_VECTORS;
  return (int)min64(columns_left, (int64_t)vectors * kernels->lanes);
}

// SBUF is larger than a processor's own caches. So the kernel prefetches what is unpacked next:
// the rest of the moving operand, then what the following matmul starts with.
typedef struct Lookahead {
  struct {
    const char *line, *last; // in the first row
    int64_t pitch;
    int rows;
  } regions[3];
  int count, at, row;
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
  const Job *job = rows->job, *next = rows->lane->successor;
  int64_t strip = tile_width(rows->kernels, PARTITIONS);
  Lookahead ahead = {0};
  add_region(&ahead, &job->ins[MOVING], strip, INT64_MAX);
  if (next && next->ins[STATIONARY].data != job->ins[STATIONARY].data)
    add_region(&ahead, &next->ins[STATIONARY], 0, INT64_MAX);
  if (next && next->ins[MOVING].data != job->ins[MOVING].data)
    add_region(&ahead, &next->ins[MOVING], 0, 2 * strip);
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
  ahead->row += (product->depth + STEPS_PER_PREFETCH - 1) / STEPS_PER_PREFETCH;
  if (ahead->row < region->rows)
    return;
  ahead->row = 0;
  region->line += CACHE_LINE;
  ahead->at += region->line > region->last;
}

// Multiplies the unpacked strip, whose columns and rows of the result `strip` has.
static void multiply_strip(const Span *strip, Lookahead *ahead) {
  const HostTile *out = &strip->job->outs[0];
  Lane *lane = strip->lane;
  bool is_plain = out->dtype == DTYPE_F32 && out->rank == 1 && out->steps[0] == out->bytes &&
                  strip->shape.count == strip->shape.pitch;
  TileProduct product = {.right = lane->factors[MOVING],
                         .depth = strip->job->ins[MOVING].rows,
                         .columns = strip->shape.count,
                         .out_pitch = out->pitch,
                         .accumulate = strip->job->parameter != 0,
                         .sums = lane->blocks[0],
                         .sums_pitch = strip->shape.pitch};
  for (int row = strip->row; row < rows_end(strip); row += product.rows) {
    product.left = lane->factors[STATIONARY] + row;
    product.rows = tile_height(strip->kernels, rows_end(strip) - row);
    product.out = is_plain ? out->data + row * out->pitch + strip->first * out->bytes : NULL;
    assign_prefetches(ahead, &product);
    if (strip->kernels->multiply(&product))
      continue;
    repair_overflow(&product);
    Span tile = span_of_rows(strip, row, product.rows);
    write_products(&tile, product.sums);
  }
}

// The last few columns would leave most of each vector idle, so the operands change places.
static void multiply_turned(const Span *strip, Lookahead *ahead) {
  const Kernels *kernels = strip->kernels;
  Lane *lane = strip->lane;
  TileProduct product = {.depth = strip->job->ins[MOVING].rows, .sums_pitch = PARTITIONS};
  for (int row = 0; row < strip->shape.rows; row += product.columns) {
    product.right = lane->factors[STATIONARY] + strip->row + row;
    product.columns = tile_width(kernels, strip->shape.rows - row);
    for (int64_t column = 0; column < strip->shape.count; column += product.rows) {
      product.left = lane->factors[MOVING] + column;
      product.rows = tile_height(kernels, strip->shape.count - (int)column);
      product.sums = lane->blocks[2] + column * PARTITIONS + row;
      assign_prefetches(ahead, &product);
      kernels->multiply(&product);
      repair_overflow(&product);
    }
  }
  kernels->transpose(lane->blocks[0], strip->shape.pitch, lane->blocks[2],
                     (BlockShape){strip->shape.count, strip->shape.rows, PARTITIONS});
  write_products(strip, lane->blocks[0]);
}

void run_matmul(const Span *rows) {
  int lanes = rows->kernels->lanes;
  int64_t columns = rows->job->ins[MOVING].length, rest = columns % lanes;
  int64_t wide = columns < MAX_LANES ? 0 : 2 * rest <= lanes ? columns - rest : columns;
  Lookahead ahead = look_ahead(rows);
  Span strip = *rows;
  do
    unpack(rows, STATIONARY, strip.row, strip.shape.rows, strip.row);
  while (lane_rows(&strip));
  for (int64_t first = 0; first < columns; first += strip.shape.count) {
    strip = *rows;
    strip.first = first;
    strip.shape.count =
        first < wide ? tile_width(rows->kernels, wide - first) : (int)(columns - first);
    strip.shape.pitch = (strip.shape.count + lanes - 1) & -lanes;
    unpack(rows, MOVING, first, strip.shape.count, 0);
    do
      (first < wide ? multiply_strip : multiply_turned)(&strip, &ahead);
    while (lane_rows(&strip));
  }
}
