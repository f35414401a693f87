// The parts of pipeline_loops.
#pragma once

#include "isel/allocate/pack.h"
#include "isel/pipeline/forecast.h"
#include "isel/pipeline/twins.h"

typedef struct Pipeliner {
  Context *context;
  Function *function;
  const Sites *sites;
  const Target *target;
  // By Tensor.id: a tile's buffers beyond those that its stages need, or -1 if there is no choice.
  int *spares;
  bool
      *is_joined; // by Stmt.id: a loop that becomes one with the loop inside it, if that has stages
  Twins twins;
  Forecaster *forecaster;
} Pipeliner;

// Whether a tensor is a tile that each trip of a loop fills afresh.
static inline bool can_rotate(const Tensor *tensor, const TensorUses *uses) {
  return tensor->placement.space != MEMORY_HBM && !tensor->is_carried && uses->loop &&
         uses->uses.items[0].is_write;
}

// A long unrolled body has enough to overlap within one trip, where tiles take addresses in turn.
static inline bool is_long(const Site *loop) {
  return loop->holds_scopes || loop->end - loop->first > 4096;
}

void narrow_register_loads(const Function *function);
// Gives each tile the spare buffers that it would have in a memory without limit.
void wish_for_buffers(const Pipeliner *pipeliner);
// Gives the statements of loops the stages that shorten their forecasts. Stages that are set
// already are kept if they are legal.
void choose_stages(const Pipeliner *pipeliner);
// Gives up the buffers and stages for which there is no room, and sets Placement.buffers.
void fit_buffers(const Pipeliner *pipeliner);
// Cuts long instructions into pieces, so that work on the first piece need not wait for the last.
void split_instructions(const Pipeliner *pipeliner);

void cancel_stages(const Site *loop);
void copy_stages(const Site *loop, const Site *original);
// Moves the statements of a loop from the given one on by a number of stages.
void shift_stages(const Site *loop, int first, int stages);
// Lengthens each staged loop and delays its statements. Their guards keep the stages.
void apply_stages(const Pipeliner *pipeliner);
