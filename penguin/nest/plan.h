// The search for a nest's schedule.
#pragma once

#include "penguin/nest.h"
#include "penguin/passes.h"

// Gives the nest the best schedule found, and returns its price: INFINITY if none fits.
// May split its axes.
double nest_plan(Context *context, LoopNest *nest, const CompileOptions *options);
// The price alone.
double nest_best_cost(Context *context, const LoopNest *nest, const CompileOptions *options);
// The price under the schedule that it has.
double nest_price(Context *context, const LoopNest *nest, const CompileOptions *options);
// Improves a planned nest's schedule by trying its neighbours on the timing simulator.
void nest_autotune(Context *context, LoopNest *nest, const CompileOptions *options);
// Whether its engines take turns, which the cost model prices worst.
bool nest_needs_rehearsal(const LoopNest *nest);
// Tunes such a nest in bounded time, on a few tiles only.
void nest_rehearse(Context *context, LoopNest *nest, const CompileOptions *options);

// The length of the rows into which a long last axis should be cut, so that it can fill the
// partitions with contiguous runs; 0 if there is no such axis. It may not divide the axis.
int64_t nest_row_length(const LoopNest *nest, int *axis);
