#include "penguin/nest/outline.h"

#include "penguin/nest/edit.h"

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

LoopNest *nest_outline(Context *context, LoopNest *nest, int node, const Access *place) {
  Node *value = &nest->nodes.items[node];
  LoopNest *producer = nest_clone(context, nest);
  producer->nodes.count = node + 1;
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
