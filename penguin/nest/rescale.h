// Moves the factors of a softmax's terms to where they cost least.
#pragma once

#include "penguin/nest.h"

// Where a sum runs over a softmax, divides the few sums in place of the many exponentials.
void nest_defer_softmax_scale(Context *context, LoopNest *nest);
// Gives a constant factor of an exponential's product to the product's own instruction.
void nest_advance_constant_scales(Context *context, LoopNest *nest);
