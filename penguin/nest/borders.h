// A pad is a fill, and then a store inside it.
#pragma once

#include "penguin/nest/uses.h"
#include "penguin/passes.h"

// The nest that stores inside a fill before anything reads it; NULL if there is none, or no fill.
NestSite *find_inside(const Uses *uses, const Stmt *fill);
// The price of the fill, or of the gaps that it would be trimmed to.
double border_cost(Context *context, const LoopNest *fill, const LoopNest *inside,
                   const CompileOptions *options);
