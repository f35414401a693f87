#pragma once

#include "penguin/nest.h"

// Where a contraction sums over a softmax, scales the few sums in place of the many probabilities.
// The exponentials are at most 1, so they round to the matmul's type as well as the quotients do.
void nest_defer_softmax_scale(Context *context, LoopNest *nest);
