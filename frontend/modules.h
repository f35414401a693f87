// Which part of the user's model an op belongs to, from the names in its MLIR location.
#pragma once

#include "support/context.h"

// Of a stack such as "jit(step)/transpose(jvp(Block_0))/attention/dot_general", which ends with the
// op: "Block_0.attention". NULL if it names only transforms and control flow.
const char *module_in_stack(Context *context, const char *stack);
bool stack_is_backward(const char *stack);
// Of a Python function's qualified name, such as "main.<locals>.Attention.__call__": "Attention".
// NULL if it has no name of its own.
const char *module_of_function(Context *context, const char *name);
