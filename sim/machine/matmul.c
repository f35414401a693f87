// The Tensor engine's matmul: exact products, summed in order in chains of 32 with one float32
// rounding a step. The chains are added pairwise, and their sum is added to PSUM.
//
// A lane unpacks its part of the stationary operand once, into panels. Each strip of the moving
// operand is then unpacked where it stays in the first-level cache while all the panels pass.
#include <fenv.h>
#include <math.h>

#include "sim/machine/semantics.h"
#include "sim/machine/wide_sum.h"
#include "support/numeric.h"

enum { NARROW_COLUMNS = STRIP_COLUMNS / 2 };

typedef struct Panels {
  int count;
  struct {
    int row, rows;
  } at[MAX_PANELS];
} Panels;

// Adds panels for an operand's elements [first, end). Their heights are nearly equal, because a
// short one cannot keep the FMA units busy.
static void unpack_panels(const Span *rows, const HostTile *operand, int64_t first, int64_t end,
                          Panels *panels) {
  Span source = span_of_rows(rows, 0, operand->rows);
  source.shape.pitch = PANEL_ROWS;
  source.first = first;
  for (int64_t left = ceil_div(end - first, PANEL_ROWS); left; left--) {
    source.shape.count = (int)ceil_div(end - source.first, left);
    fetch(&source, operand, AS_FLOATS, rows->lane->panels[panels->count]);
    panels->at[panels->count].row = (int)source.first;
    panels->at[panels->count++].rows = source.shape.count;
    source.first += source.shape.count;
  }
}

// The same order as the kernel's, but only the result can overflow.
static float sum_without_overflow(const float *stationary, const float *moving, int64_t depth) {
  double chains[PARTITIONS / CHAIN_LENGTH] = {0};
  for (int64_t k = 0; k < depth; k++)
    chains[k / CHAIN_LENGTH] = wide_add(
        chains[k / CHAIN_LENGTH], (double)stationary[k * PANEL_ROWS] * moving[k * STRIP_COLUMNS]);
  return (float)wide_add_pairwise(chains, (int)ceil_div(depth, CHAIN_LENGTH));
}

// An infinite or NaN operand gives the right sum as it is, and raises no overflow.
static void repair_overflow(const TileProduct *product, int columns) {
  if (!fetestexcept(FE_OVERFLOW))
    return;
  for (int64_t row = 0; row < product->rows; row++)
    for (int column = 0; column < columns; column++) {
      float *sum = &product->sums[row * STRIP_COLUMNS + column];
      if (!isfinite(*sum))
        *sum = sum_without_overflow(product->stationary + row, product->moving + column,
                                    product->depth);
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

// Multiplies one panel by the strip. `strip` has the panel's rows.
static void multiply_panel(const Span *strip, const float *panel) {
  const Job *job = strip->job;
  const HostTile *out = &job->outs[0];
  int width = 2 * strip->kernels->lanes;
  TileProduct product = {panel,
                         .depth = job->ins[0].rows,
                         .rows = strip->shape.rows,
                         .out_pitch = out->pitch,
                         .accumulate = job->parameter != 0,
                         .sums = strip->lane->blocks[0]};
  bool is_plain = out->dtype == DTYPE_F32 && out->rank == 1 && out->steps[0] == out->bytes;
  for (int column = 0; column < strip->shape.count; column += width) {
    int64_t first = strip->first + column;
    product.moving = strip->lane->strips[0] + column;
    product.out = is_plain && column + width <= strip->shape.count
                      ? out->data + strip->row * out->pitch + first * out->bytes
                      : NULL;
    if (strip->kernels->multiply(&product))
      continue;
    Span tile = *strip;
    tile.first = first;
    tile.shape.count = (int)min64(width, strip->shape.count - column);
    repair_overflow(&product, tile.shape.count);
    write_products(&tile, product.sums);
  }
}

// Where the moving operand's next strip begins and ends in its first row.
typedef struct Lookahead {
  const char *first, *last;
} Lookahead;

static Lookahead look_ahead(const HostTile *moving, int64_t first) {
  int64_t last = min64(first + STRIP_COLUMNS, moving->length) - 1;
  return (Lookahead){moving->data + cursor_at(moving, 0, min64(first, last)).offset,
                     moving->data + cursor_at(moving, 0, last).offset};
}

// The columns before `end`.
static void multiply_strips(const Span *rows, int64_t end) {
  const HostTile *moving = &rows->job->ins[0];
  Panels panels = {0};
  Span range = *rows;
  do
    unpack_panels(rows, &rows->job->ins[1], range.row, rows_end(&range), &panels);
  while (lane_rows(&range));
  Span strip = span_of_rows(rows, 0, moving->rows);
  strip.shape.pitch = STRIP_COLUMNS;
  for (; strip.first < end; strip.first += STRIP_COLUMNS) {
    strip.shape.count = (int)min64(STRIP_COLUMNS, moving->length - strip.first);
    fetch(&strip, moving, AS_FLOATS, rows->lane->strips[0]);
    Lookahead next = look_ahead(moving, strip.first + STRIP_COLUMNS);
    Span part = strip;
    for (int i = 0; i < panels.count; i++) {
      // Each panel prefetches its share of the rows.
      for (int row = i; row < moving->rows; row += panels.count) {
        if (next.last - next.first >= CACHE_LINE)
          __builtin_prefetch(next.first + row * moving->pitch, 0, 2);
        __builtin_prefetch(next.last + row * moving->pitch, 0, 2);
      }
      part.row = panels.at[i].row;
      part.shape.rows = panels.at[i].rows;
      multiply_panel(&part, rows->lane->panels[i]);
    }
  }
}

// The panels are of the moving operand here, and the strip is of the stationary one.
static void multiply_turned(const Span *tile, const Panels *panels) {
  Lane *lane = tile->lane;
  const HostTile *stationary = &tile->job->ins[1];
  Span strip = span_of_rows(tile, 0, stationary->rows);
  strip.first = tile->row;
  strip.shape = (BlockShape){stationary->rows, tile->shape.rows, STRIP_COLUMNS};
  fetch(&strip, stationary, AS_FLOATS, lane->strips[0]);
  int width = 2 * tile->kernels->lanes;
  for (int i = 0; i < panels->count; i++) {
    float *sums = lane->blocks[2] + (panels->at[i].row - tile->first) * STRIP_COLUMNS;
    for (int row = 0; row < tile->shape.rows; row += width) {
      TileProduct product = {lane->panels[i], lane->strips[0] + row, stationary->rows,
                             panels->at[i].rows, .sums = sums + row};
      tile->kernels->multiply(&product);
      repair_overflow(&product, (int)min64(width, tile->shape.rows - row));
    }
  }
  tile->kernels->transpose(lane->blocks[0], tile->shape.pitch, lane->blocks[2],
                           (BlockShape){tile->shape.count, tile->shape.rows, STRIP_COLUMNS});
  write_products(tile, lane->blocks[0]);
}

// The last few columns would leave most of each vector idle, so the operands change places.
static void multiply_narrow(const Span *rows, int64_t first) {
  const HostTile *moving = &rows->job->ins[0];
  Panels panels = {0};
  unpack_panels(rows, moving, first, moving->length, &panels);
  Span range = *rows, tile = *rows;
  tile.first = first;
  tile.shape.count = (int)(moving->length - first);
  tile.shape.pitch = NARROW_COLUMNS;
  do {
    for (tile.row = range.row; tile.row < rows_end(&range); tile.row += STRIP_COLUMNS) {
      tile.shape.rows = (int)min64(STRIP_COLUMNS, rows_end(&range) - tile.row);
      multiply_turned(&tile, &panels);
    }
  } while (lane_rows(&range));
}

void run_matmul(const Span *rows) {
  int64_t columns = rows->job->ins[0].length, rest = columns % STRIP_COLUMNS;
  int64_t wide = rest < NARROW_COLUMNS ? columns - rest : columns;
  if (wide)
    multiply_strips(rows, wide);
  if (wide < columns)
    multiply_narrow(rows, wide);
}
