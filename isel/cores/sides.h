// How the one program of a logical core tells its two physical cores apart.
#pragma once

#include "penguin/graph.h"

// Every sequencer keeps the core's number here, from the start.
enum { OWN_CORE_REGISTER = REGISTER_COUNT - 1 };

// 0 on the first core of a pair, and 1 on the second.
const AffineExpr *core_side(Context *context);
// A branch that only the first core takes.
Stmt *first_core_branch(Context *context, Function *function, const Location *location);
bool is_first_core_branch(const Stmt *stmt);
// Before instruction selection, puts under such branches the work that only one core may do.
void confine_to_first_core(Context *context, Function *function, Block *block);

// After allocation, adds the barriers that order the two cores' uses of shared memory.
void order_shared_accesses(Context *context, Function *function);
