// Folds down the columns of a matrix, cut so that each quadrant of the partitions holds 32 columns.
#pragma once

#include "penguin/nest.h"

// The stored axis of 32 points along which the loads run, if the nest folds along others; or -1.
int nest_quadrant_axis(const LoopNest *nest);

// A copy that has such an axis, with the reduced axes last. NULL if the nest would not gain by it.
LoopNest *nest_cut_for_quadrants(Context *context, const LoopNest *nest);
