#include "penguin/nest/spread.h"

#include "penguin/nest/edit.h"
#include "support/numeric.h"

enum {
  LONGEST_WHOLE_ROW = 8192, // that leaves SBUF room for its intermediates
  SHORTEST_ROW = 4096,      // worth cutting where there are too few rows to fill the partitions
  SHORTEST_PIECE = 64,
  LONGEST_PIECE = 2048,
  WIDEST_STEP = 256, // points further apart than this are long enough runs by themselves
};

// Of the largest load that moves along the axis; 0 if there is none.
static int64_t step_along(const LoopNest *nest, int axis) {
  const Node *largest = NULL;
  FOR_EACH (node, nest->nodes) {
    if (node->kind == NODE_LOAD && node->access->strides[axis] &&
        (!largest || nest_volume(nest, node->axes) > nest_volume(nest, largest->axes)))
      largest = node;
  }
  return largest ? abs64(largest->access->strides[axis]) : 0;
}

int nest_finest_axis(const LoopNest *nest, AxisSet axes) {
  int finest = last_axis(axes);
  FOR_EACH_AXIS (axis, axes) {
    if (step_along(nest, axis) && step_along(nest, axis) < step_along(nest, finest))
      finest = axis;
  }
  return finest;
}

static bool fills_partitions(const LoopNest *nest, AxisSet axes) {
  FOR_EACH_AXIS (axis, axes) {
    if (8 * nest->extents[axis] >= 7 * round_up(nest->extents[axis], PARTITIONS))
      return true;
  }
  return false;
}

static bool can_spread(const LoopNest *nest) {
  FOR_EACH (node, nest->nodes) {
    if (node->kind == NODE_CONTRACT || !node_is_plain(node) ||
        (node->kind == NODE_STORE && node->arg_count > 1))
      return false;
  }
  // Each reduction may gain four nodes.
  return !nest_overwrites_input(nest) && nest->axis_count + 2 <= NEST_MAX_AXES &&
         2 * nest_tidied_size(nest) + 4 * nest_count(nest, NODE_REDUCE) <= NEST_MAX_NODES;
}

static int find_long_axis(const LoopNest *nest) {
  int longest = -1;
  FOR_EACH_AXIS (axis, nest_along(nest, NODE_REDUCE)) {
    bool has_rows = fills_partitions(nest, nest_axes(nest) & ~axis_bit(axis));
    if (nest->extents[axis] >= (has_rows ? LONGEST_WHOLE_ROW + 1 : SHORTEST_ROW) &&
        step_along(nest, axis) <= WIDEST_STEP &&
        (longest < 0 || nest->extents[axis] > nest->extents[longest]))
      longest = axis;
  }
  return longest;
}

// The length that gives each partition the least to do. All of them handle the points left over.
static int64_t choose_length(int64_t extent, int64_t step) {
  int64_t wanted = min64(LONGEST_PIECE / step,
                         max64(ceil_div(extent, PARTITIONS), ceil_div(SHORTEST_PIECE, step)));
  int64_t best = wanted, least = INT64_MAX;
  for (int64_t length = max64(2, 3 * wanted / 4); length <= 2 * wanted; length++) {
    int64_t folds = ceil_div(extent / length, PARTITIONS), rest = extent % length;
    int64_t work = folds * (length + SHORTEST_PIECE) + (rest ? 2 * rest + 2 * SHORTEST_PIECE : 0);
    if (work < least) {
      least = work;
      best = length;
    }
  }
  return best;
}

// Each node that varies along `axis` gets a twin for the last points of it.
typedef struct Cutter {
  Context *context;
  LoopNest *nest;
  int axis, rest_axis; // the second is -1 if one point is left over
  int twins[NEST_MAX_NODES];
} Cutter;

static Node twin_of(const Cutter *cutter, Node node) {
  for (int i = 0; i < node.arg_count; i++)
    node.args[i] = cutter->twins[node.args[i]];
  if (has_axis(node.along, cutter->axis))
    node.along = (node.along & ~axis_bit(cutter->axis)) | axis_bit(cutter->rest_axis);
  if (!node_has_access(&node))
    return node;
  Access *access = node.access = context_copy(cutter->context, node.access, 1, sizeof(Access));
  access->offset += access->strides[cutter->axis] * cutter->nest->extents[cutter->axis];
  if (cutter->rest_axis >= 0)
    access->strides[cutter->rest_axis] = access->strides[cutter->axis];
  access->strides[cutter->axis] = 0;
  return node;
}

// Folds both parts, and rounds to a narrow type only once they are combined.
static Node combine_parts(const Cutter *cutter, const Node *reduction) {
  DType dtype = dtype_is_float(reduction->dtype) ? DTYPE_F32 : reduction->dtype;
  Node parts[] = {*reduction, twin_of(cutter, *reduction)};
  Node both = {NODE_MAP, dtype, reduction->op, 2, .location = reduction->location};
  Node convert = {NODE_MAP, dtype, SCALAR_CONVERT, 1, .location = reduction->location};
  for (int i = 0; i < 2; i++) {
    convert.args[0] = parts[i].args[0];
    parts[i].dtype = dtype;
    both.args[i] = parts[i].args[0] = nest_push(cutter->context, cutter->nest, convert);
    if (parts[i].along)
      both.args[i] = nest_push(cutter->context, cutter->nest, parts[i]);
  }
  convert.dtype = reduction->dtype;
  convert.args[0] = nest_push(cutter->context, cutter->nest, both);
  return convert;
}

static void cut_off(Context *context, LoopNest *nest, int axis, int64_t rest) {
  Cutter cutter = {context, nest, axis, rest > 1 ? nest->axis_count++ : -1};
  nest->extents[axis] -= rest;
  if (rest > 1)
    nest->extents[cutter.rest_axis] = rest;
  int count = nest->nodes.count;
  for (int i = 0; i < count; i++) {
    Node node = nest->nodes.items[i];
    cutter.twins[i] =
        has_axis(node.axes, axis) ? nest_push(context, nest, twin_of(&cutter, node)) : i;
    if (has_axis(node.along, axis)) {
      Node combined = combine_parts(&cutter, &node);
      nest->nodes.items[i] = combined;
    }
  }
  nest_tidy(context, nest, count - 1);
}

LoopNest *nest_spread_rows(Context *context, const LoopNest *nest) {
  int axis = can_spread(nest) ? find_long_axis(nest) : -1;
  if (axis < 0)
    return NULL;
  LoopNest *spread = nest_clone(context, nest);
  int64_t extent = nest->extents[axis];
  int64_t length = choose_length(extent, max64(1, step_along(nest, axis)));
  if (extent % length)
    cut_off(context, spread, axis, extent % length);
  FOR_EACH_AXIS (cut, nest_along(spread, NODE_REDUCE)) { // tidying may have renumbered it
    if (spread->extents[cut] == extent - extent % length) {
      nest_split_in_order(spread, cut, length);
      return spread;
    }
  }
  return NULL;
}
