// Copies the instructions of one ISA-level function into another.
#pragma once

#include "penguin/graph.h"

typedef struct Splice {
  Context *context;
  Function *whole;
  const Function *part;
  int *tensors; // the whole's id for each of the part's that it uses
  // The copy has locations[i] wherever the part has the address of stand_ins[i].
  const Location *stand_ins;
  const Location *const *locations;
  int location_count;
} Splice;

// Makes `heir`, a tensor of the whole, all that one of the part's is but for its name.
void splice_tensor(const Splice *splice, const Tensor *tensor, Tensor *heir);
// Appends the part's body to a block of the whole, which gains its axes and edges.
void splice_body(const Splice *splice, Block *into);
