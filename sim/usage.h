// Facts about a module's allocations, each an array with a flag for every one.
#pragma once

#include "bircodegen/bir/bir.h"

// Whether an instruction has it as an output.
bool *find_written(Context *context, const BirModule *module);
// Whether it is in HBM and shares an address with another.
bool *find_overlaps(Context *context, const BirModule *module);
