// Elementwise work on a concatenation, done on each part where that part is computed.
#pragma once

#include "penguin/passes.h"

void distribute_over_parts(Context *context, Function *function, const CompileOptions *options);
