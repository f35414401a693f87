#include "penguin/cores/halves.h"

#include <string.h>

#include "penguin/nest/edit.h"
#include "penguin/nest/outline.h"
#include "penguin/nest/pads.h"
#include "support/numeric.h"

enum { NODES_PER_INDEX = 4 }; // that follow_side adds

AxisSet divisible_axes(const LoopNest *nest) {
  AxisSet axes = nest_axes(nest) & ~nest_ordered_axes(nest) & ~nest_padded_axes(nest);
  FOR_EACH (node, nest->nodes)
    axes &= node->kind == NODE_STORE ? access_axes(node->access) : ~node->along;
  return axes;
}

int64_t owned_run(const LoopNest *half, const Node *node) {
  const Access *access = node->access;
  int64_t run = access->core_stride, period = LOGICAL_CORE_SIZE * run;
  if (run <= 0 || access->index_stride % period)
    return 0;
  Access within = {.offset = floor_mod(access->offset, period)};
  FOR_EACH_AXIS (axis, nest_axes(half))
    within.strides[axis] = access->strides[axis] % period ? access->strides[axis] : 0;
  Interval range = access_range(half, &within);
  return range.low >= 0 && range.high < run ? run * dtype_bytes(node->dtype) : 0;
}

void access_compact(Access *access) {
  int64_t run = access->core_stride, period = LOGICAL_CORE_SIZE * run;
  access->offset = floor_div(access->offset, period) * run + floor_mod(access->offset, period);
  access->index_stride /= LOGICAL_CORE_SIZE;
  FOR_EACH_AXIS (axis, access_axes(access))
    access->strides[axis] /= access->strides[axis] % period ? 1 : LOGICAL_CORE_SIZE;
  access->core_stride = 0;
}

static int push_map(Context *context, LoopNest *nest, ScalarOp op, int left, int right) {
  const Location *location = nest->nodes.items[left].location;
  return nest_push(context, nest,
                   (Node){NODE_MAP, DTYPE_I32, op, 2, {left, right}, .location = location});
}

// Makes an index `shift` greater on the second core.
static void follow_side(Context *context, LoopNest *nest, int index, int64_t shift, Tensor *side) {
  const Location *location = nest->nodes.items[index].location;
  Node load = {NODE_LOAD, DTYPE_I32, .access = access_create(context, side, 0),
               .location = location};
  Node step = {NODE_CONSTANT, DTYPE_I32, .bits = scalar_from_int(DTYPE_I32, shift).bits,
               .location = location};
  int position = nest_push(context, nest, nest->nodes.items[index]);
  int loaded = nest_push(context, nest, load);
  int moved = push_map(context, nest, SCALAR_MULTIPLY, loaded, nest_push(context, nest, step));
  nest->nodes.items[index] =
      (Node){NODE_MAP, DTYPE_I32, SCALAR_ADD, 2, {position, moved}, .location = location};
}

static void shorten(Context *context, LoopNest *nest, int axis, int64_t extent, int store) {
  nest->extents[axis] = extent;
  FOR_EACH (node, nest->nodes)
    if (node_has_access(node) && extent == 1)
      node->access->strides[axis] = 0;
  nest_tidy(context, nest, store);
}

static bool is_indexed(const Node *node) { return node->arg_count > (node->kind == NODE_STORE); }

// Whether each core loads only what it stores itself, on any trip of a loop around the nest.
static bool keeps_to_own(const LoopNest *half, const Node *store, const Node *load) {
  if (owned_run(half, store) && owned_run(half, store) == owned_run(half, load))
    return true;
  return !is_indexed(load) && dtype_bytes(load->dtype) == dtype_bytes(store->dtype) &&
         !memcmp(load->access, store->access, sizeof(Access));
}

static bool halves_stay_apart(const LoopNest *half) {
  FOR_EACH_STORE (store, half) {
    if (is_indexed(store) && !owned_run(half, store))
      return false;
    FOR_EACH (node, half->nodes)
      if (node->kind == NODE_LOAD && node->access->tensor == store->access->tensor &&
          !keeps_to_own(half, store, node))
        return false;
  }
  return true;
}

LoopNest *nest_halve(Context *context, const LoopNest *nest, int axis, Tensor *side) {
  int count = nest->nodes.count;
  if (nest_tidied_size(nest) + 2 * NODES_PER_INDEX * nest_count(nest, NODE_INDEX) > NEST_MAX_NODES)
    return NULL;
  LoopNest *half = nest_clone(context, nest);
  int64_t extent = nest->extents[axis] / LOGICAL_CORE_SIZE;
  for (int i = 0; i < count; i++) {
    Node *node = &half->nodes.items[i];
    int64_t shift = node_has_access(node) ? node->access->strides[axis] * extent : 0;
    if (shift && node->kind == NODE_INDEX)
      follow_side(context, half, i, shift, side);
    else if (shift)
      node->access->core_stride = shift;
  }
  shorten(context, half, axis, extent, count - 1);
  return halves_stay_apart(half) ? half : NULL;
}

LoopNest *nest_last_point(Context *context, const LoopNest *nest, int axis) {
  if (nest->extents[axis] % LOGICAL_CORE_SIZE == 0)
    return NULL;
  LoopNest *rest = nest_clone(context, nest);
  FOR_EACH (node, rest->nodes)
    if (node_has_access(node))
      node->access->offset += node->access->strides[axis] * (nest->extents[axis] - 1);
  shorten(context, rest, axis, 1, rest->nodes.count - 1);
  return rest;
}

// Partial sums are kept in float32, so that nothing rounds that did not before.
static bool can_take_partials(const Node *node) {
  if (node->kind == NODE_CONTRACT)
    return !node_is_packed(node) && dtype_is_float(node->dtype);
  return node->kind == NODE_REDUCE && (!dtype_is_float(node->dtype) || node->dtype == DTYPE_F32 ||
                                       node->op == SCALAR_MAXIMUM || node->op == SCALAR_MINIMUM);
}

static const Node *largest_reduction(const LoopNest *nest) {
  const Node *largest = NULL;
  FOR_EACH (node, nest->nodes)
    if (node->along && (!largest || nest_volume(nest, node->axes | node->along) >
                                        nest_volume(nest, largest->axes | largest->along)))
      largest = node;
  return largest;
}

static int outermost_even_axis(const LoopNest *nest, AxisSet axes) {
  FOR_EACH_AXIS (axis, axes)
    if (nest->extents[axis] % LOGICAL_CORE_SIZE == 0)
      return axis;
  return -1;
}

PartialSums nest_halve_reduction(Context *context, Function *function, const LoopNest *nest) {
  const Node *whole = largest_reduction(nest);
  if (!whole || !can_take_partials(whole) || nest_count(nest, NODE_STORE) > 1 ||
      nest_tidied_size(nest) + 3 > NEST_MAX_NODES)
    return (PartialSums){0};
  int axis = outermost_even_axis(nest, whole->along & nest_arg(nest, whole, 0)->axes);
  if (axis < 0 || nest_volume(nest, whole->along) == LOGICAL_CORE_SIZE)
    return (PartialSums){0};
  LoopNest *rest = nest_clone(context, nest);
  int64_t half = nest->extents[axis] / LOGICAL_CORE_SIZE;
  if (half > 1 && nest_split_axis(rest, axis, half) < 0)
    return (PartialSums){0};

  int index = (int)(whole - nest->nodes.items);
  bool is_sum = whole->kind == NODE_CONTRACT;
  Node *node = &rest->nodes.items[index];
  node->along &= ~axis_bit(axis);
  node->dtype = is_sum ? DTYPE_F32 : node->dtype;
  nest_analyze(rest);
  Access *place = access_for_node(context, rest, node, (AxisSet[]){axis_bit(axis)}, 1);
  place->tensor = tensor_create(context, function, NULL, node->dtype, &place->tensor->shape);
  LoopNest *partials = nest_outline(context, rest, index, place);

  Node total = {NODE_REDUCE,
                node->dtype,
                is_sum ? SCALAR_ADD : whole->op,
                1,
                .along = axis_bit(axis),
                .location = whole->location};
  total.args[0] = nest_push(context, rest, *node);
  if (total.dtype != whole->dtype)
    total = (Node){NODE_MAP,
                   whole->dtype,
                   SCALAR_CONVERT,
                   1,
                   {nest_push(context, rest, total)},
                   .location = whole->location};
  rest->nodes.items[index] = total;
  nest_tidy(context, rest, nest->nodes.count - 1);
  return (PartialSums){partials, rest};
}
