// Calls the user's C functions for custom calls, through libffi. See docs/custom-ops.md.
#pragma once

#include "bircodegen/bir/bir.h"
#include "runtime/options.h"

typedef struct CustomOps {
  const Strings *paths;
  void **libraries;
} CustomOps;

// The libraries stay loaded until the enclosing context_protect ends. Fails if the module calls a
// function that none of them defines.
CustomOps custom_ops_load(Context *context, const Strings *paths, const BirModule *module);
void custom_op_call(Context *context, const CustomOps *ops, const BirStmt *stmt,
                    const HostArray *ins, const HostArray *outs);
