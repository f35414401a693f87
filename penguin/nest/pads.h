// Pads that are part of a load: NODE_PAD.
#pragma once

#include "penguin/nest.h"

// The index that gives a point's place along one padded dimension, counted from 0.
static inline const Access *pad_index(const LoopNest *nest, const Node *pad, int dim) {
  return nest_arg(nest, pad, 1 + dim)->access;
}
// How far the load moves for each step of that index; 0 if the index stands still.
int64_t pad_stride(const LoopNest *nest, const Node *pad, int dim);
// The axes along which some pad's indices move.
AxisSet nest_padded_axes(const LoopNest *nest);
// Whether its operands are a direct load, and indices along separate axes that the load follows.
bool pad_is_well_formed(const LoopNest *nest, const Node *pad);
// The least and greatest positions that it really loads; 0 if there are none.
Interval pad_range(const LoopNest *nest, const Node *pad);
