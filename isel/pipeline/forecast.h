// How long a loop will take with its present stages and buffers.
//
// Each statement of a body is a rigid block of instructions. A few trips are played with in-order
// engines, and the rest are extrapolated, so a forecast costs time in statements alone.
#pragma once

#include "isel/pipeline/twins.h"

enum { LAST_STAGE = 4 };

static inline int last_stage(const Loop *loop) {
  return loop->body.count ? loop->body.items[loop->body.count - 1]->stage : 0;
}
// The stage of the statement, directly in `loop`, that holds `site`.
static inline int stage_in(const Site *loop, const Site *site) {
  return site_within(site, loop)->stmt->stage;
}
// The buffers that a rotating tile needs.
static inline int stages_spanned(const TensorUses *tile) {
  return 1 + stage_in(tile->loop, tile->uses.items[tile->uses.count - 1].site) -
         stage_in(tile->loop, tile->uses.items[0].site);
}

typedef struct Forecaster Forecaster;

// `spares` is read at each forecast. It has, by Tensor.id, the buffers of a tile beyond those that
// its stages need, or -1 where Placement.buffers is fixed.
Forecaster *forecaster_create(Context *context, const Function *function, const Sites *sites,
                              const int *spares, const Twins *twins, const Target *target);
// Tiles that share a bank of PSUM take turns in it.
void forecast_banks(Forecaster *self, const Tensor *tile, int64_t first, int64_t count);
double forecast(Forecaster *self, const Site *loop);
// How long a statement directly in the loop last forecast keeps its engines waiting on each trip.
double forecast_stall(const Forecaster *self, const Site *site);
