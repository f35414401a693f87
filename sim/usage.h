// Facts about a module's allocations.
#pragma once

#include "bircodegen/bir/bir.h"

// The end of the highest one: in HBM, or within each partition.
int64_t end_of_allocations(const BirModule *module, MemorySpace space);
// For each, whether an instruction has it as an output.
bool *find_written(Context *context, const BirModule *module);
// For each, whether it is in HBM and shares an address with another.
bool *find_overlaps(Context *context, const BirModule *module);
