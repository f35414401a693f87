#pragma once

#include "penguin/nest.h"

// Where a contraction sums over a softmax, divides the few sums in place of the many exponentials.
void nest_defer_softmax_scale(Context *context, LoopNest *nest);
