// Instructions for the ops that concern other cores.
#pragma once

#include "penguin/graph.h"

// Each rewrites its op in place.
void select_exchange(Context *context, Stmt *stmt);
void select_core_id(Context *context, Function *function, Stmt *stmt);

// Each tensor as one run of `dtype`, or with DTYPE_NONE of its own type.
IsaOperand *whole_tensors(Context *context, Tensor *const *tensors, int count, DType dtype);
