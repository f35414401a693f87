// The bytes of HBM, SBUF and PSUM, at the addresses that the allocator chose.
#pragma once

#include "sim/sim.h"

typedef struct Memory {
  const BirModule *module;
  int64_t pitches[MEMORY_COUNT]; // between partitions
  char **starts;                 // of each allocation, in its partition 0
  bool *is_written;              // whether any instruction can change each allocation
} Memory;

// Zeroed, and backed by the host only once touched, but refused unless the host could back it all.
// It lasts until the enclosing context_protect ends.
void *map_zeroed(Context *context, int64_t bytes);
// The same, for a little memory whose contents may be anything.
void *allocate_scratch(Context *context, int64_t bytes);

// Places the inputs and constants.
Memory memory_create(Context *context, const BirModule *module, const SimOptions *options);
void memory_read_outputs(const Memory *memory, const SimOptions *options);
