#include "penguin/nest/pads.h"

#include "support/numeric.h"

int64_t pad_stride(const LoopNest *nest, const Node *pad, int dim) {
  const Access *index = pad_index(nest, pad, dim);
  int axis = first_axis(access_axes(index));
  return axis < 0 ? 0 : nest_arg(nest, pad, 0)->access->strides[axis] / index->strides[axis];
}

AxisSet nest_padded_axes(const LoopNest *nest) {
  AxisSet axes = 0;
  FOR_EACH (node, nest->nodes) {
    for (int arg = 1; node->kind == NODE_PAD && arg < node->arg_count; arg++)
      axes |= nest_arg(nest, node, arg)->axes;
  }
  return axes;
}

static bool follows_index(const Access *load, const Access *index, int64_t stride) {
  FOR_EACH_AXIS (axis, access_axes(index)) {
    if (stride <= 0 || load->strides[axis] % stride ||
        load->strides[axis] / stride != index->strides[axis])
      return false;
  }
  return true;
}

bool pad_is_well_formed(const LoopNest *nest, const Node *pad) {
  const Node *load = nest_arg(nest, pad, 0);
  AxisSet taken = 0;
  if (load->kind != NODE_LOAD || load->arg_count || load->dtype != pad->dtype)
    return false;
  for (int dim = 0; dim < pad->arg_count - 1; dim++) {
    const Access *index = pad_index(nest, pad, dim);
    if (nest_arg(nest, pad, 1 + dim)->kind != NODE_INDEX || index->places < 1 ||
        index->places > INT32_MAX || abs64(index->offset) > INT32_MAX ||
        (access_axes(index) & taken) ||
        !follows_index(load->access, index, pad_stride(nest, pad, dim)))
      return false;
    taken |= access_axes(index);
  }
  return true;
}

Interval pad_range(const LoopNest *nest, const Node *pad) {
  Interval range = access_range(nest, nest_arg(nest, pad, 0)->access);
  for (int dim = 0; dim < pad->arg_count - 1; dim++) {
    const Access *index = pad_index(nest, pad, dim);
    Interval places = access_range(nest, index);
    if (places.high < 0 || places.low >= index->places)
      return (Interval){0};
    range.low += pad_stride(nest, pad, dim) * max64(0, -places.low);
    range.high -= pad_stride(nest, pad, dim) * max64(0, places.high + 1 - index->places);
  }
  return range;
}
