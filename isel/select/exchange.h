// Instructions for the ops that concern other cores.
#pragma once

#include "penguin/graph.h"

// Each test is read just before it is used, so nested ones can share a register.
enum { CONDITION_REGISTER, CORE_ID_REGISTER, INDEX_REGISTER, LIMIT_REGISTER };

// Each rewrites its op in place.
void select_exchange(Context *context, Stmt *stmt);
void select_core_id(Context *context, Function *function, Stmt *stmt);

// Each tensor as one run of `dtype`, or with DTYPE_NONE of its own type.
IsaOperand *whole_tensors(Context *context, Tensor *const *tensors, int count, DType dtype);
IsaOperand whole_tile(Context *context, const Tensor *tile);
