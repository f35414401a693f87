// Folds across the partitions, of values whose lead is a reduced axis.
#pragma once

#include "isel/select/emitter.h"

// Whether a product with ones can be that reduction of a `dtype` value, with its result in
// `layout`.
bool can_sum_by_matmul(const Emitter *e, const Node *node, DType dtype, const Layout *layout);
// Sums what the frame covers of the value's lead into `out`, or with `adds` onto it.
void sum_by_matmul(Emitter *e, const Tile *value, const Tile *out, bool adds);
// Whether each point of the lead has a quadrant to itself, in which the reduction's results lie.
bool can_fold_quadrants(const Emitter *e, const Node *node, const Layout *layout);
// Folds the partitions' own totals into one, in `layout`.
const Tile *fold_partitions(Emitter *e, const Node *node, const Tile *totals, const Layout *layout);
