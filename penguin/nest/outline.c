#include "penguin/nest/outline.h"

#include "penguin/nest/edit.h"
#include "support/numeric.h"

Access *access_for_node(Context *context, const LoopNest *nest, const Node *node,
                        const AxisSet *groups, int group_count) {
  int64_t stride = nest_volume(nest, node->axes);
  Tensor *tensor = NEW(context, Tensor);
  *tensor = (Tensor){.name = "", .dtype = node->dtype, .shape = {1, {stride}}};
  Access *access = access_create(context, tensor, 0);
  AxisSet left = node->axes;
  for (int i = 0; i <= group_count; i++) {
    AxisSet group = i < group_count ? groups[i] & left : left;
    FOR_EACH_AXIS (axis, group)
      access->strides[axis] = stride /= nest->extents[axis];
    left &= ~group;
  }
  return access;
}

int nest_spread_trips(LoopNest *nest, const AffineAxis *loop, const bool *is_chosen) {
  int axis = nest->axis_count;
  if (!loop || loop->ub->constant < 2 || axis == NEST_MAX_AXES)
    return -1;
  FOR_EACH (load, nest->nodes) {
    if (!is_chosen[load - nest->nodes.items] || !load->arg_count ||
        nest_arg(nest, load, 0)->kind != NODE_COUNTER)
      continue;
    const AffineExpr *count = nest_arg(nest, load, 0)->count;
    if (count->term_count != 1 || count->terms->kind != TERM_AXIS || count->terms->axis != loop)
      continue;
    Access *access = load->access;
    access->offset += count->constant * access->index_stride;
    access->strides[axis] = count->terms->coefficient * access->index_stride;
    access->index_stride = load->arg_count = 0;
    nest->extents[axis] = loop->ub->constant;
    nest->axis_count = axis + 1;
  }
  nest_analyze(nest);
  return nest->axis_count > axis ? axis : -1;
}

void nest_gather_trips(Context *context, LoopNest *nest, const AffineAxis *loop, int axis) {
  for (int i = nest->nodes.count - 1; axis >= 0 && i >= 0; i--) {
    Node load = nest->nodes.items[i];
    if (load.kind != NODE_LOAD || !load.access->strides[axis])
      continue;
    int64_t stride = load.access->strides[axis], first = stride < 0 ? loop->ub->constant - 1 : 0;
    const AffineExpr *count =
        affine_scale(context, affine_axis(context, loop), stride < 0 ? -1 : 1);
    load.access->offset += first * stride;
    load.access->index_stride = abs64(stride);
    load.access->strides[axis] = 0;
    load.arg_count = 1;
    load.args[0] =
        nest_push(context, nest,
                  (Node){NODE_COUNTER, DTYPE_I32, .count = affine_offset(context, count, first)});
    nest->nodes.items[i] = load;
  }
}

LoopNest *nest_outline(Context *context, LoopNest *nest, int node, const Access *place) {
  Node *value = &nest->nodes.items[node];
  LoopNest *producer = nest_clone(context, nest);
  producer->nodes.count = node + 1;
  FOR_EACH_STORE (other, producer)
    nest_drop_store(other);
  Node store = {NODE_STORE,
                value->dtype,
                .arg_count = 1,
                .args = {node},
                .access = context_copy(context, place, 1, sizeof *place),
                .location = value->location};
  nest_tidy(context, producer, nest_push(context, producer, store));
  *value = (Node){NODE_LOAD, value->dtype, .access = context_copy(context, place, 1, sizeof *place),
                  .location = value->location, .axes = value->axes};
  return producer;
}
