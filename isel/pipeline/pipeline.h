// The parts of pipeline_loops.
#pragma once

#include "isel/allocate/pack.h"

// Whether a tensor is a tile that each trip of a loop fills afresh.
static inline bool can_rotate(const Tensor *tensor, const TensorUses *uses) {
  return tensor->placement.space != MEMORY_HBM && !tensor->is_carried && uses->loop &&
         uses->uses.items[0].is_write;
}

// A long unrolled body has enough to overlap within one trip, where tiles take addresses in turn.
static inline bool is_long(const Site *loop) { return loop->end - loop->first > 1024; }

// Gives the statements of a loop's body stages that keep each engine from waiting on its own
// earlier work. Stages that are set already are kept if they are legal.
void choose_stages(Context *context, const Function *function, const Sites *sites);
void cancel_stages(const Site *loop);
static inline int last_stage(const Loop *loop) {
  return loop->body.count ? loop->body.items[loop->body.count - 1]->stage : 0;
}
// The stage of the statement, directly in `loop`, that holds `site`.
static inline int stage_in(const Site *loop, const Site *site) {
  return site_within(site, loop)->stmt->stage;
}
// Lengthens each staged loop and delays its statements. Their guards keep the stages.
void apply_stages(Context *context, Function *function);

// Sets Placement.buffers where it is 0, cancelling the stages for which there is no room.
void choose_buffers(Context *context, Function *function, const Sites *sites, const Target *target);
