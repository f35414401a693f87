#include "penguin/nest/quadrants.h"

#include "penguin/nest/edit.h"
#include "penguin/nest/spread.h"
#include "support/numeric.h"

enum { QUADRANTS = PARTITIONS / QUADRANT };

// The stored axis along which the loads run, if no fold does; or -1.
static int column_axis(const LoopNest *nest) {
  AxisSet reduced = nest_along(nest, NODE_REDUCE);
  if (nest_volume(nest, reduced) < QUADRANT || nest_count(nest, NODE_CONTRACT) ||
      nest_ordered_axes(nest))
    return -1;
  int axis = nest_finest_axis(nest, nest_axes(nest));
  return has_axis(nest_store(nest)->axes & ~reduced, axis) ? axis : -1;
}

int nest_quadrant_axis(const LoopNest *nest) {
  int axis = column_axis(nest);
  return axis >= 0 && nest->extents[axis] == QUADRANT ? axis : -1;
}

// The Tensor engine takes such sums down the columns as they lie.
static bool has_only_plain_sums(const LoopNest *nest) {
  bool is_folded[NEST_MAX_NODES] = {0};
  FOR_EACH (node, nest->nodes)
    is_folded[node - nest->nodes.items] = node->kind == NODE_REDUCE;
  nest_mark_dependents(nest, is_folded);
  FOR_EACH (node, nest->nodes) {
    if (node->kind == NODE_REDUCE && (node->op != SCALAR_ADD || is_folded[node->args[0]]))
      return false;
  }
  return true;
}

// Into how many parts to cut that many blocks of columns, one for each quadrant. With 1, another
// axis is to fill the quadrants; with 0, nothing can.
static int64_t count_parts(const LoopNest *nest, int64_t blocks, AxisSet others) {
  int64_t parts = QUADRANTS;
  while (blocks % parts)
    parts--;
  FOR_EACH_AXIS (axis, others) {
    if (nest->extents[axis] * QUADRANTS >= parts * round_up(nest->extents[axis], QUADRANTS))
      return 1;
  }
  return parts > 1 ? parts : 0;
}

LoopNest *nest_cut_for_quadrants(Context *context, const LoopNest *nest) {
  int axis = column_axis(nest);
  if (axis < 0 || nest->extents[axis] % QUADRANT || nest->axis_count + 2 > NEST_MAX_AXES ||
      has_only_plain_sums(nest))
    return NULL;
  AxisSet others = nest_store(nest)->axes & ~nest_along(nest, NODE_REDUCE) & ~axis_bit(axis);
  int64_t parts = count_parts(nest, nest->extents[axis] / QUADRANT, others);
  if (!parts)
    return NULL;
  LoopNest *cut = nest_clone(context, nest);
  nest_split_axis(cut, axis, QUADRANT);
  nest_split_axis(cut, axis, cut->extents[axis] / parts);
  nest_put_last(cut, nest_along(cut, NODE_REDUCE));
  return cut;
}
