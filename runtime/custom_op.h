// Calls the user's C functions for custom calls, through libffi. See docs/custom-ops.md.
#pragma once

#include "bircodegen/bir/bir.h"
#include "runtime/options.h"

typedef VECTOR(void *) CustomOps; // the libraries

// The libraries stay loaded as long as the context. Fails if the module calls a
// function that none of them defines.
const CustomOps *custom_ops_load(Context *context, const Strings *paths, const BirModule *module);
void custom_op_call(Context *context, const CustomOps *ops, const BirStmt *stmt,
                    const HostArray *ins, const HostArray *outs);
