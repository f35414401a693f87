#pragma once

#include "penguin/nest/uses.h"

// Where several sums need a softmax of a shallow contraction's many results, as attention's
// gradient does, each computes those again from the rows' maxima and sums, which alone are stored.
// Returns whether it changed a nest; `uses` is then out of date.
bool recompute_scores(Context *context, const Uses *uses);
