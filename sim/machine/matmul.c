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

typedef struct Panels {
  int count;
  struct {
    int row, rows;
  } at[MAX_PANELS];
} Panels;

// Panels of nearly equal heights, because a short one cannot keep the FMA units busy.
static Panels unpack_stationary(const Span *rows) {
  const HostTile *stationary = &rows->job->ins[1];
  Panels panels = {0};
  Span range = *rows, source = span_of_rows(rows, 0, stationary->rows);
  source.shape.pitch = PANEL_ROWS;
  do {
    int row = range.row;
    for (int left = (int)ceil_div(range.shape.rows, PANEL_ROWS); left; left--) {
      source.first = row;
      source.shape.count = (int)ceil_div(rows_end(&range) - row, left);
      fetch(&source, stationary, AS_FLOATS, rows->lane->panels[panels.count]);
      panels.at[panels.count].row = row;
      panels.at[panels.count++].rows = source.shape.count;
      row += source.shape.count;
    }
  } while (lane_rows(&range));
  return panels;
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
static void repair_overflow(const Span *tile, const TileProduct *product) {
  if (!fetestexcept(FE_OVERFLOW))
    return;
  for (int64_t row = 0; row < tile->shape.rows; row++)
    for (int column = 0; column < tile->shape.count; column++) {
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
    repair_overflow(&tile, &product);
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

void run_matmul(const Span *rows) {
  const HostTile *moving = &rows->job->ins[0];
  Panels panels = unpack_stationary(rows);
  Span strip = span_of_rows(rows, 0, moving->rows);
  strip.shape.pitch = STRIP_COLUMNS;
  for (; strip.first < moving->length; strip.first += STRIP_COLUMNS) {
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
