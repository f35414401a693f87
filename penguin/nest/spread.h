// Long reduced rows, cut so that each can lie across the partitions.
#pragma once

#include "penguin/nest.h"

// Of these axes, the one along which the loads move least; -1 if there is none.
int nest_finest_axis(const LoopNest *nest, AxisSet axes);

// A copy in which the longest reduced axis is two, and the points that those leave over are a
// third. NULL if no axis would gain by it.
LoopNest *nest_spread_rows(Context *context, const LoopNest *nest);
