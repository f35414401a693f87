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

static bool fills_quadrants(const LoopNest *nest, AxisSet axes, int64_t least) {
  FOR_EACH_AXIS (axis, axes) {
    if (nest->extents[axis] * QUADRANTS >= least * round_up(nest->extents[axis], QUADRANTS))
      return true;
  }
  return false;
}

// A stored and reduced axis of which each quadrant can take an equal part, or -1.
static int shared_rows(const LoopNest *nest) {
  FOR_EACH_AXIS (axis, nest_store(nest)->axes & nest_along(nest, NODE_REDUCE)) {
    if (nest->extents[axis] % QUADRANTS == 0 && nest->extents[axis] >= QUADRANTS * QUADRANT)
      return axis;
  }
  return -1;
}

// The quadrants take points of another axis, or parts of the columns, or else parts of the rows.
LoopNest *nest_cut_for_quadrants(Context *context, const LoopNest *nest) {
  int axis = column_axis(nest);
  if (axis < 0 || nest->extents[axis] % QUADRANT || nest->axis_count + 2 > NEST_MAX_AXES ||
      has_only_plain_sums(nest))
    return NULL;
  AxisSet others = nest_store(nest)->axes & ~nest_along(nest, NODE_REDUCE) & ~axis_bit(axis);
  int64_t blocks = nest->extents[axis] / QUADRANT, parts = QUADRANTS;
  while (blocks % parts)
    parts--;
  int rows =
      parts < QUADRANTS && !fills_quadrants(nest, others, QUADRANTS - 1) ? shared_rows(nest) : -1;
  bool has_lead = rows >= 0 || fills_quadrants(nest, others, parts);
  if (!has_lead && parts == 1)
    return NULL;
  LoopNest *cut = nest_clone(context, nest);
  nest_split_axis(cut, axis, QUADRANT);
  if (rows >= 0)
    nest_split_axis(cut, rows, nest->extents[rows] / QUADRANTS);
  else if (!has_lead)
    nest_split_axis(cut, axis, blocks / parts);
  nest_put_last(cut, nest_along(cut, NODE_REDUCE));
  return cut;
}
