// Rewrites of a loop nest that keep its meaning.
#pragma once

#include "penguin/nest.h"

enum { NEST_MAX_NODES = 512 };

// Returns the new node's index.
int nest_push(Context *context, LoopNest *nest, Node node);
Access *access_create(Context *context, Tensor *tensor, int64_t offset);

// Their operands are compared by index.
bool nodes_equal(const Node *a, const Node *b);

// Makes `axis` the outer part, and returns a new axis of extent `inner`, which must divide it.
// Returns -1 if the axis cannot be split.
int nest_split_axis(LoopNest *nest, int axis, int64_t inner);
// Likewise, but keeps the axes of a tidy nest in their order.
void nest_split_in_order(LoopNest *nest, int axis, int64_t inner);
// Orders the axes as tidying does, but with these after the rest, and so innermost in tiles.
void nest_put_last(LoopNest *nest, AxisSet last);
// Makes everything that uses `from` use `to`, which has the same extent.
void nest_rename_axis(LoopNest *nest, int from, int to);

// Brings a nest to its canonical form: only the nodes that its stores need, in order and none
// twice, with `store` last; index arithmetic folded; contiguous axes merged; axes ordered as that
// store walks them. The schedule becomes the plainest one. Before this, a node may use a later one.
void nest_tidy(Context *context, LoopNest *nest, int store);
// The most nodes that tidying can need, which must not pass NEST_MAX_NODES.
int nest_tidied_size(const LoopNest *nest);
// Leaves a node that tidying removes.
static inline void nest_drop_store(Node *store) { *store = (Node){NODE_CONSTANT, store->dtype}; }

// A row-major view of a tensor, outermost dimension first.
typedef struct Grid {
  int rank;
  int64_t extents[NEST_MAX_AXES], strides[NEST_MAX_AXES];
} Grid;

// The grid of a tidy nest's store, whose axes come first, outermost first.
Grid nest_stored_grid(const LoopNest *nest);

// Rewrites a direct access as one coordinate for each dimension of the grid, splitting the axes
// that cross dimensions. Fails if a coordinate would not be affine.
bool nest_delinearize(LoopNest *nest, const Access *access, const Grid *grid, Access *coordinates);
// sum += scale * term
void access_add_scaled(Access *sum, const Access *term, int64_t scale);
