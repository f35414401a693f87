#include "penguin/nest.h"

bool tensors_contain(const Tensors *tensors, const Tensor *tensor) {
  FOR_EACH (known, *tensors)
    if (*known == tensor)
      return true;
  return false;
}

AxisSet access_axes(const Access *access) {
  AxisSet axes = 0;
  for (int axis = 0; axis < NEST_MAX_AXES; axis++)
    axes |= access->strides[axis] ? axis_bit(axis) : 0;
  return axes;
}

Interval access_range(const LoopNest *nest, const Access *access) {
  Interval range = {access->offset, access->offset};
  *(access->core_stride < 0 ? &range.low : &range.high) += access->core_stride;
  FOR_EACH_AXIS (axis, nest_axes(nest)) {
    int64_t reach = access->strides[axis] * (nest->extents[axis] - 1);
    *(reach < 0 ? &range.low : &range.high) += reach;
  }
  return range;
}

int64_t nest_volume(const LoopNest *nest, AxisSet axes) {
  int64_t volume = 1;
  FOR_EACH_AXIS (axis, axes) {
    if (__builtin_mul_overflow(volume, nest->extents[axis], &volume))
      return INT64_MAX;
  }
  return volume;
}

int nest_count(const LoopNest *nest, NodeKind kind) {
  int count = 0;
  FOR_EACH (node, nest->nodes)
    count += node->kind == kind;
  return count;
}

AxisSet nest_along(const LoopNest *nest, NodeKind kind) {
  AxisSet along = 0;
  FOR_EACH (node, nest->nodes)
    along |= node->kind == kind ? node->along : 0;
  return along;
}

AxisSet nest_fixed_axes(const LoopNest *nest) {
  AxisSet fixed = 0;
  FOR_EACH (node, nest->nodes)
    fixed |= node_is_packed(node) ? node->along : 0;
  return fixed;
}

Node *nest_next_store(const LoopNest *nest, const Node *previous) {
  for (int i = previous ? (int)(previous - nest->nodes.items) + 1 : 0; i < nest->nodes.count; i++)
    if (nest->nodes.items[i].kind == NODE_STORE)
      return &nest->nodes.items[i];
  return NULL;
}

int nest_find_load(const LoopNest *nest, const Tensor *tensor, int start) {
  for (int i = start; i < nest->nodes.count; i++)
    if (nest->nodes.items[i].kind == NODE_LOAD && nest->nodes.items[i].access->tensor == tensor)
      return i;
  return -1;
}

bool nest_overwrites_input(const LoopNest *nest) {
  FOR_EACH_STORE (store, nest) {
    if (nest_find_load(nest, store->access->tensor, 0) >= 0)
      return true;
  }
  return false;
}

void nest_mark_dependents(const LoopNest *nest, bool *is_marked) {
  for (int i = 0; i < nest->nodes.count; i++)
    for (int arg = 0; arg < nest->nodes.items[i].arg_count; arg++)
      is_marked[i] |= is_marked[nest->nodes.items[i].args[arg]];
}

AxisSet nest_ordered_axes(const LoopNest *nest) {
  AxisSet ordered = 0;
  FOR_EACH (node, nest->nodes) {
    ordered |= node_is_ordered(node) ? node->along : 0;
    if (node->kind == NODE_TOP && nest_arg(nest, node, 1)->kind == NODE_INDEX)
      ordered |= access_axes(nest_arg(nest, node, 1)->access);
  }
  return ordered;
}

// The engines compare as float32, which orders only the narrow integers exactly.
bool node_is_guarded(const LoopNest *nest, const Node *node) {
  if (node->kind != NODE_TOP)
    return node->kind == NODE_MAP && scalar_op_info(node->op)->is_guard;
  DType keys = nest_arg(nest, node, 0)->dtype;
  return dtype_is_float(keys) || dtype_bytes(keys) > 2;
}

int nest_full_size(const LoopNest *nest) {
  enum { LONGEST_FULL_FORM = 80 };
  int size = nest->nodes.count;
  FOR_EACH (node, nest->nodes)
    size += node_is_guarded(nest, node) ? LONGEST_FULL_FORM : 0;
  return size;
}

void nest_analyze(LoopNest *nest) {
  FOR_EACH (node, nest->nodes) {
    node->users = 0;
    node->axes = node_has_access(node) ? access_axes(node->access) : 0;
    for (int i = 0; i < node->arg_count; i++) {
      node->axes |= nest_arg(nest, node, i)->axes;
      nest_arg(nest, node, i)->users++;
    }
    bool keeps_axis = node->kind == NODE_ARGSORT || node_is_scan(node);
    node->axes = keeps_axis ? node->axes | node->along : node->axes & ~node->along;
  }
}

LoopNest *nest_clone(Context *context, const LoopNest *nest) {
  LoopNest *copy = context_copy(context, nest, 1, sizeof *nest);
  copy->nodes.items = context_copy(context, nest->nodes.items, nest->nodes.count, sizeof(Node));
  copy->nodes.capacity = nest->nodes.count;
  FOR_EACH (node, copy->nodes) {
    if (node_has_access(node))
      node->access = context_copy(context, node->access, 1, sizeof(Access));
  }
  return copy;
}

bool nest_defines_tensor(const LoopNest *nest) {
  const Node *store = nest_store(nest);
  int64_t stride = 1;
  for (int axis = last_axis(store->axes); axis >= 0; axis--) {
    if (store->access->strides[axis] != stride)
      return false;
    stride *= nest->extents[axis];
  }
  return store->arg_count == 1 &&
         stride * dtype_bytes(store->dtype) == tensor_bytes(store->access->tensor);
}

Tensor *nest_copied_tensor(const LoopNest *nest) {
  const Node *load = &nest->nodes.items[0], *store = nest_store(nest);
  bool is_copy = nest->nodes.count == 2 && load->kind == NODE_LOAD && nest->axis_count <= 1 &&
                 load->access->strides[0] == store->access->strides[0] &&
                 nest_defines_tensor(nest) &&
                 tensor_bytes(load->access->tensor) == tensor_bytes(store->access->tensor);
  return is_copy ? load->access->tensor : NULL;
}

Function *nest_isolate(Context *context, const LoopNest *nest) {
  Function *function = function_create(context, "nest");
  Stmt *stmt = stmt_create(context, function, STMT_NEST, NULL);
  stmt->nest = nest_clone(context, nest);
  FOR_EACH (node, stmt->nest->nodes) {
    if (node->kind == NODE_COUNTER)
      node->count = affine_constant(context, node->count->range.low);
    if (node->kind != NODE_LOAD && node->kind != NODE_STORE)
      continue;
    const Tensor *original = node->access->tensor;
    Tensor *tensor = tensor_create(context, function, "", original->dtype, &original->shape);
    Tensors *boundary = node->kind == NODE_LOAD ? &function->inputs : &function->outputs;
    tensor->kind = node->kind == NODE_LOAD ? TENSOR_INPUT : TENSOR_OUTPUT;
    PUSH(context, *boundary, tensor);
    node->access->tensor = tensor;
    node->access->core_stride = 0;
  }
  PUSH(context, function->body, stmt);
  function->level = LEVEL_NEST;
  return function;
}
