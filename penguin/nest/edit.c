#include "penguin/nest/edit.h"

#include "support/numeric.h"

int nest_push(Context *context, LoopNest *nest, Node node) {
  PUSH(context, nest->nodes, node);
  return nest->nodes.count - 1;
}

Access *access_create(Context *context, Tensor *tensor, int64_t offset) {
  Access *access = NEW(context, Access);
  access->tensor = tensor;
  access->offset = offset;
  return access;
}

void access_add_scaled(Access *sum, const Access *term, int64_t scale) {
  sum->offset += scale * term->offset;
  for (int axis = 0; axis < NEST_MAX_AXES; axis++)
    sum->strides[axis] += scale * term->strides[axis];
}

int nest_split_axis(LoopNest *nest, int axis, int64_t inner) {
  if (nest->axis_count == NEST_MAX_AXES ||
      has_axis(nest_ordered_axes(nest) | nest_fixed_axes(nest), axis) || inner < 2 ||
      inner >= nest->extents[axis] || nest->extents[axis] % inner)
    return -1;
  int added = nest->axis_count++;
  nest->extents[added] = inner;
  nest->extents[axis] /= inner;
  FOR_EACH (node, nest->nodes) {
    node->along |= has_axis(node->along, axis) ? axis_bit(added) : 0;
    node->axes |= has_axis(node->axes, axis) ? axis_bit(added) : 0;
    if (node_has_access(node)) {
      node->access->strides[added] = node->access->strides[axis];
      node->access->strides[axis] *= inner;
    }
  }
  return added;
}

void nest_rename_axis(LoopNest *nest, int from, int to) {
  FOR_EACH (node, nest->nodes) {
    if (has_axis(node->along, from))
      node->along = (node->along & ~axis_bit(from)) | axis_bit(to);
    if (node_has_access(node)) {
      node->access->strides[to] += node->access->strides[from];
      node->access->strides[from] = 0;
    }
  }
}

// Splits the axis wherever it steps evenly from one dimension of the grid into the next.
static void split_at_boundaries(LoopNest *nest, const Access *access, int axis, const Grid *grid) {
  for (int dim = grid->rank - 1; dim >= 0; dim--) {
    int64_t step = abs64(access->strides[axis]), boundary = grid->strides[dim];
    if (step < boundary && boundary % step == 0)
      nest_split_axis(nest, axis, boundary / step);
  }
}

bool nest_delinearize(LoopNest *nest, const Access *access, const Grid *grid, Access *coordinates) {
  FOR_EACH_AXIS (axis, access_axes(access))
    split_at_boundaries(nest, access, axis, grid);
  Access rest = *access;
  for (int dim = 0; dim < grid->rank; dim++) {
    Access *coordinate = &coordinates[dim];
    *coordinate = (Access){.offset = rest.offset / grid->strides[dim]};
    FOR_EACH_AXIS (axis, nest_axes(nest))
      coordinate->strides[axis] = rest.strides[axis] / grid->strides[dim];
    access_add_scaled(&rest, coordinate, -grid->strides[dim]);
    Interval range = access_range(nest, coordinate);
    if (range.low < 0 || range.high >= grid->extents[dim])
      return false;
  }
  return !rest.offset && !access_axes(&rest);
}

Grid nest_stored_grid(const LoopNest *nest) {
  const Node *store = nest_store(nest);
  Grid grid = {last_axis(store->axes) + 1};
  for (int axis = 0; axis < grid.rank; axis++) {
    grid.extents[axis] = nest->extents[axis];
    grid.strides[axis] = store->access->strides[axis];
  }
  return grid;
}
