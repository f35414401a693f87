// One pass over rows that no schedule can hold, for a reduction that needs another's result.
#pragma once

#include "penguin/nest.h"
#include "penguin/passes.h"

typedef struct TwoLevels {
  LoopNest *pieces; // stores a few statistics of each piece of a row; NULL if there is no such form
  LoopNest *rest;   // does the nest's work from those
} TwoLevels;

// The price of both levels, or INFINITY if there are none.
double nest_two_level_cost(Context *context, const LoopNest *nest, const CompileOptions *options);
// The statistics' tensors are added to `function`.
TwoLevels nest_take_partials(Context *context, Function *function, const LoopNest *nest);
