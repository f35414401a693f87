// Running two nests as one, which keeps the stores of both.
#pragma once

#include "penguin/nest.h"

// The points of the largest access that the two share, if they could walk it in step; otherwise 0,
// and they cannot be joined.
int64_t nest_shared_volume(const LoopNest *first, const LoopNest *second);

// Returns a nest that does what `first` and then `second` do, but does not store the `unread`
// tensors. Returns NULL if the two cannot walk what they share in step.
LoopNest *nest_join(Context *context, const LoopNest *first, const LoopNest *second,
                    const Tensors *unread);

// Whether two independent nests each contract exponentials of scores, under one stored shift.
bool nests_share_scores(const LoopNest *first, const LoopNest *second);
// Returns a nest that does both, and computes those scores once; or NULL.
LoopNest *nest_join_scores(Context *context, const LoopNest *first, const LoopNest *second);
