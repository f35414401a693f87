// The half of a nest that each core of a pair runs.
#pragma once

#include "penguin/nest.h"

// The axes that every store moves along, and that nothing reduces.
AxisSet divisible_axes(const LoopNest *nest);
// Takes half of the axis, rounded down. `side` holds 0 on the first core and 1 on the second, for
// the positions that the nest computes. NULL if the halves could meet in memory.
LoopNest *nest_halve(Context *context, const LoopNest *nest, int axis, Tensor *side);
// What that leaves of an odd axis; NULL if it is even.
LoopNest *nest_last_point(Context *context, const LoopNest *nest, int axis);

// If a tensor is cut into runs of this many bytes, a load or store keeps to the even ones on the
// first core and the odd ones on the second. 0 if there is no such length.
int64_t owned_run(const LoopNest *half, const Node *node);
// Moves such an access to a tensor that has only the core's own runs.
void access_compact(Access *access);

// A nest's largest reduction in two steps, of which the first can be halved along what it reduces.
typedef struct PartialSums {
  LoopNest *partials, *rest; // NULL if the nest has no such reduction
} PartialSums;
PartialSums nest_halve_reduction(Context *context, Function *function, const LoopNest *nest);
