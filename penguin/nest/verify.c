// The rules that a loop nest keeps, which instruction selection relies on.
#include "penguin/nest/edit.h"
#include "penguin/nest/errors.h"
#include "penguin/nest/pads.h"
#include "support/numeric.h"
#include "support/packing.h"

static const int64_t LARGEST_POSITION = INT64_C(1) << 56;

static bool arguments_fit(const LoopNest *nest, const Node *node) {
  static const struct {
    int least, most;
  } counts[NODE_KIND_COUNT] = {
      [NODE_LOAD] = {0, 1},
      [NODE_MAP] = {1, 3},
      [NODE_REDUCE] = {1, 1},
      [NODE_CONTRACT] = {CONTRACT_DENSE, CONTRACT_MX},
      [NODE_ARGSORT] = {1, 1},
      [NODE_PREFIX] = {1, 1},
      [NODE_SUFFIX] = {1, 1},
      [NODE_GATHER] = {2, 2},
      [NODE_TOP] = {2, 2},
      [NODE_STORE] = {1, 2},
      [NODE_PAD] = {2, NODE_MAX_ARGS},
  };
  if (node->arg_count < counts[node->kind].least || node->arg_count > counts[node->kind].most)
    return false;
  for (int i = 0; i < node->arg_count; i++)
    if (node->args[i] < 0 || node->args[i] >= node - nest->nodes.items ||
        nest_arg(nest, node, i)->kind == NODE_STORE)
      return false;
  return true;
}

static bool is_within_tensor(const Node *node, Interval range) {
  return range.low >= 0 &&
         range.high < tensor_bytes(node->access->tensor) / dtype_bytes(node->dtype);
}

// Pads answer for a load that nothing else uses.
static bool is_only_padded(const LoopNest *nest, const Node *load) {
  int pads = 0, others = 0;
  FOR_EACH (node, nest->nodes) {
    for (int i = 0; i < node->arg_count; i++)
      *(node->kind == NODE_PAD ? &pads : &others) += node->args[i] == load - nest->nodes.items;
  }
  return pads && !others;
}

static bool access_fits(const LoopNest *nest, const Node *node) {
  const Access *access = node->access;
  if (!access || (access_axes(access) & ~nest_axes(nest)) ||
      abs64(access->offset) > LARGEST_POSITION || abs64(access->core_stride) > LARGEST_POSITION)
    return false;
  FOR_EACH_AXIS (axis, nest_axes(nest)) {
    if (abs64(access->strides[axis]) > LARGEST_POSITION / nest->extents[axis])
      return false;
  }
  if (node->kind == NODE_INDEX)
    return node->dtype == DTYPE_I32 && !access->core_stride;
  return access->tensor && access->tensor->kind != TENSOR_SPLAT &&
         (is_within_tensor(node, access_range(nest, access)) || is_only_padded(nest, node));
}

static bool is_one_axis(const LoopNest *nest, AxisSet axes, int64_t extent) {
  return __builtin_popcount(axes) == 1 && nest_volume(nest, axes) == extent;
}

static bool has_packed_form(const LoopNest *nest, const Node *node) {
  AxisSet axes[NODE_MAX_ARGS] = {0};
  for (int i = 0; i < node->arg_count; i++) {
    const Node *load = nest_arg(nest, node, i);
    if (load->kind != NODE_LOAD || load->arg_count)
      return false;
    axes[i] = access_axes(load->access);
  }
  int count = __builtin_popcount(node->along);
  if (count < 2 || count > 3)
    return false;
  if (node->arg_count == CONTRACT_SPARSE)
    return axes[1] == axes[2] && is_one_axis(nest, node->along & ~axes[1], SPARSE_GROUP) &&
           is_one_axis(nest, node->along & ~axes[0], SPARSE_KEPT);
  AxisSet row = axis_bit(last_axis(node->along)), block = axis_bit(last_axis(node->along & ~row));
  return !(node->along & ~(axes[0] & axes[1])) && axes[2] == (axes[0] & ~row) &&
         axes[3] == (axes[1] & ~row) && is_one_axis(nest, row, MX_BLOCK_ROWS) &&
         is_one_axis(nest, block, MX_QUADRANT_BLOCKS);
}

static bool has_top_form(const LoopNest *nest, const Node *node) {
  const Node *rank = nest_arg(nest, node, 1);
  int64_t length = nest_volume(nest, node->along);
  if (length < TOP_AT_ONCE || length > ARGSORT_LIMIT)
    return false;
  if (rank->kind != NODE_INDEX)
    return rank->kind == NODE_CONSTANT && !rank->bits;
  AxisSet axes = access_axes(rank->access);
  return __builtin_popcount(axes) == 1 && axes != node->along && !rank->access->offset &&
         rank->access->strides[first_axis(axes)] == 1 && nest_volume(nest, axes) <= length;
}

// What is wrong with a node, or NULL.
static const char *node_fault(const LoopNest *nest, const Node *node) {
  bool binds = node->kind >= NODE_REDUCE && node->kind <= NODE_TOP;
  if (!arguments_fit(nest, node))
    return "has the wrong number of operands, or one that is not an earlier value";
  if (!dtype_bytes(node->dtype) || dtype_is_complex(node->dtype))
    return "has no real type";
  if (node == nest_store(nest) && node->kind != NODE_STORE)
    return "breaks the rule that a nest ends in a store";
  if (binds != (node->along != 0) || (node->along & ~nest_axes(nest)) ||
      (node_is_ordered(node) && (node->along & (node->along - 1))))
    return "works along the wrong axes";
  if (node->kind == NODE_MAP &&
      (!scalar_op_info(node->op)->is_core || node->arg_count != scalar_op_info(node->op)->operands))
    return "is not a core elementwise op with its operands";
  if (node_is_packed(node) && !has_packed_form(nest, node))
    return "does not have the loads and axes of an MX or sparse contraction";
  if ((node->kind == NODE_REDUCE || node_is_scan(node)) && !scalar_op_folds(node->op))
    return "folds with an op that cannot reduce";
  if (node->kind == NODE_COUNTER && (node->dtype != DTYPE_I32 || node->count->range.low < 0 ||
                                     affine_uses_registers(node->count)))
    return "is not an int32 of loop axes that is never negative";
  if (node->kind == NODE_TOP && !has_top_form(nest, node))
    return "does not rank 8 to 4096 keys by an index that counts along another axis";
  if (node->kind == NODE_PAD && !pad_is_well_formed(nest, node))
    return "does not pad a direct load by indices that it follows, each along axes of its own";
  if (node->kind == NODE_PAD ? !is_within_tensor(nest_arg(nest, node, 0), pad_range(nest, node))
                             : node_has_access(node) && !access_fits(nest, node))
    return "has an access that leaves its tensor";
  return NULL;
}

static bool schedule_fits(const LoopNest *nest) {
  const Schedule *schedule = &nest->schedule;
  AxisSet ordered = 0, stored = nest_store(nest)->axes;
  FOR_EACH_AXIS (axis, nest_axes(nest)) {
    int next = schedule->order[axis];
    if (schedule->tiles[axis] < 1 || next < 0 || next >= nest->axis_count)
      return false;
    ordered |= axis_bit(next);
  }
  AxisSet leads =
      schedule->packed ? stored & ~schedule->packed : stored | nest_along(nest, NODE_REDUCE);
  if (schedule->lead >= 0 &&
      (schedule->lead >= nest->axis_count || !has_axis(leads, schedule->lead)))
    return false;
  return ordered == nest_axes(nest) && !(schedule->packed & ~stored) &&
         (schedule->lead >= 0 || !schedule->packed) &&
         __builtin_popcount(schedule->packed) < MAX_PARTITION_AXES &&
         nest_volume(nest, schedule->packed) <= PARTITIONS && schedule->psum_banks >= 1 &&
         schedule->contraction_axes >= 1 && schedule->contraction_axes <= MAX_PARTITION_AXES;
}

static bool has_valid_size(const LoopNest *nest) {
  if (nest->axis_count < 0 || nest->axis_count > NEST_MAX_AXES || nest->nodes.count < 2 ||
      nest->nodes.count > NEST_MAX_NODES)
    return false;
  FOR_EACH_AXIS (axis, nest_axes(nest)) {
    if (nest->extents[axis] < 2 || nest->extents[axis] > LARGEST_POSITION)
      return false;
  }
  return nest_count(nest, NODE_CONTRACT) <= NEST_MAX_CONTRACTIONS;
}

void nest_verify(Context *context, LoopNest *nest, const Location *where) {
  if (!has_valid_size(nest))
    fail(context, where, NCC_BAD_NEST,
         "a loop nest may have %d axes of extent 2 or more, and 2 to %d nodes, %d of them "
         "contractions",
         NEST_MAX_AXES, NEST_MAX_NODES, NEST_MAX_CONTRACTIONS);
  FOR_EACH (node, nest->nodes) {
    const char *fault = node_fault(nest, node);
    if (fault)
      fail(context, where, NCC_BAD_NEST, "node %d of this loop nest %s",
           (int)(node - nest->nodes.items), fault);
  }
  if (nest_full_size(nest) > NEST_MAX_NODES)
    fail(context, where, NCC_BAD_NEST, "this loop nest has too many guarded nodes");
  nest_analyze(nest);
  if (!schedule_fits(nest))
    fail(context, where, NCC_BAD_NEST, "this loop nest's schedule does not suit its axes");
}
