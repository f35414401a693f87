#pragma once

#include "penguin/nest.h"

// Restates what depends on a few tests of position, however it is spelt, as one select for each.
void nest_simplify_masks(Context *context, LoopNest *nest);
// Whether a nest only spreads a test of position and some short vectors over a large mask.
bool nest_is_mask(const LoopNest *nest);
