#pragma once

#include "penguin/graph.h"

// Passes may change the copy, and the lists within it, without touching the original.
Attributes attributes_clone(Context *context, const Attributes *original);
// The copy has tensors[id] in place of each tensor, and the ids of the original statements.
Block block_clone(Context *context, const Block *original, Tensor **tensors);
