// The parts of allocate_memory.
#pragma once

#include "isel/allocate/pack.h"
#include "penguin/passes.h"

// The source of an instruction that only copies one whole HBM tensor to another, or NULL.
Tensor *whole_copy_source(const Function *function, const Site *site);
// Whether a control dependency names the tensor.
bool is_ordered(const Function *function, const Tensor *tensor);
// Takes the statements that `is_removed` marks, by id, out of the block, with those left empty.
void remove_statements(Block *block, const bool *is_removed);

// May remove the copy from a donated input to the output that takes its place.
void allocate_hbm(Context *context, Function *function, const Sites *sites,
                  const CompileOptions *options);
void allocate_tiles(Context *context, Function *function, const Sites *sites, MemorySpace space,
                    const CompileOptions *options);
// Packs tiles so that those that share an address seldom wait for each other. Returns whether they
// fit.
bool pack_with_sharing(Context *context, const Sites *sites, Slots *group, int64_t capacity);
void assign_queues(const Function *function, const Sites *sites);

// Names the largest slots that are live at a position, with their bytes.
const char *describe_largest(Context *context, const Slots *slots, int position);
