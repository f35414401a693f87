// The canonical form of a loop nest.
#include <string.h>

#include "penguin/nest/edit.h"
#include "support/numeric.h"

enum { TABLE_SIZE = 4 * NEST_MAX_NODES, UNVISITED = -1 };

// Copies the nodes that the stores need into `kept`, operands first.
typedef struct Sorter {
  Context *context;
  const LoopNest *nest;
  int count;
  Node kept[NEST_MAX_NODES];
  short new_index[NEST_MAX_NODES];
  short table[TABLE_SIZE]; // open addressing over `kept`
} Sorter;

bool nodes_equal(const Node *a, const Node *b) {
  if (a->kind != b->kind || a->dtype != b->dtype || a->op != b->op || a->along != b->along ||
      a->arg_count != b->arg_count || memcmp(a->args, b->args, a->arg_count * sizeof(int)) != 0)
    return false;
  return node_has_access(a) ? !memcmp(a->access, b->access, sizeof(Access)) : a->bits == b->bits;
}

static unsigned node_hash(const Node *node) {
  uint64_t hash = node_has_access(node) ? (uint64_t)node->access->offset : node->bits;
  if (node->kind == NODE_LOAD)
    hash += (uint64_t)node->access->tensor->id << 16;
  for (int i = 0; i < node->arg_count; i++)
    hash = hash * 1009 + node->args[i];
  return (unsigned)((hash * 131 + node->op) * UINT64_C(0x9e3779b97f4a7c15) >> 40) % TABLE_SIZE;
}

static int keep(Sorter *sorter, Node node) {
  if (node.kind == NODE_INDEX && !access_axes(node.access) && !node.access->places)
    node = (Node){NODE_CONSTANT, DTYPE_I32, .bits = (uint32_t)node.access->offset};
  unsigned slot = node_hash(&node);
  for (; sorter->table[slot] != UNVISITED; slot = (slot + 1) % TABLE_SIZE)
    if (nodes_equal(&sorter->kept[sorter->table[slot]], &node))
      return sorter->table[slot];
  sorter->kept[sorter->count] = node;
  sorter->table[slot] = (short)sorter->count;
  return sorter->count++;
}

// Positions are int32. In int64, as PyTorch has them, they are conversions of those.
static bool as_index(const Sorter *sorter, const Node *node, Access *index) {
  if (node->dtype == DTYPE_I64 && node->kind == NODE_MAP && node->op == SCALAR_CONVERT)
    return sorter->kept[node->args[0]].kind == NODE_INDEX &&
           as_index(sorter, &sorter->kept[node->args[0]], index);
  if (node->kind == NODE_INDEX)
    *index = *node->access;
  else
    *index = (Access){.offset = (int32_t)node->bits};
  if (node->dtype == DTYPE_I64)
    return node->kind == NODE_CONSTANT && (int64_t)node->bits == index->offset;
  return node->dtype == DTYPE_I32 && (node->kind == NODE_INDEX || node->kind == NODE_CONSTANT);
}

// The affine form of a binary op's result; of a comparison, its operands' difference.
static bool combine_indices(const Sorter *sorter, const Node *node, Access *result) {
  Access left, right;
  if (node->kind != NODE_MAP || node->arg_count != 2 ||
      !as_index(sorter, &sorter->kept[node->args[0]], &left) ||
      !as_index(sorter, &sorter->kept[node->args[1]], &right))
    return false;
  *result = node->op == SCALAR_MULTIPLY ? (Access){0} : left;
  if (node->op == SCALAR_ADD)
    access_add_scaled(result, &right, 1);
  else if (node->op == SCALAR_SUBTRACT || scalar_op_compares(node->op))
    access_add_scaled(result, &right, -1);
  else if (node->op == SCALAR_MULTIPLY && !access_axes(&right))
    access_add_scaled(result, &left, right.offset);
  else if (node->op == SCALAR_MULTIPLY && !access_axes(&left))
    access_add_scaled(result, &right, left.offset);
  else
    return false;
  // Half of int32's range, so that no partial sum of the pattern wraps either.
  Interval range = access_range(sorter->nest, result);
  return range.low > INT32_MIN / 2 && range.high < INT32_MAX / 2;
}

static bool is_zero(const Node *node) {
  return node->kind == NODE_CONSTANT && node->dtype == DTYPE_I32 && !node->bits;
}

static int keep_simplified(Sorter *sorter, Node node) {
  bool changes_type = node.op == SCALAR_CONVERT || node.op == SCALAR_BITCAST;
  if (node.kind == NODE_MAP && changes_type && sorter->kept[node.args[0]].dtype == node.dtype)
    return node.args[0];
  if (node.kind == NODE_MAP && node.op == SCALAR_CONVERT) { // narrowing what was just widened
    const Node *wide = &sorter->kept[node.args[0]];
    if (wide->kind == NODE_MAP && wide->op == SCALAR_CONVERT && wide->dtype == DTYPE_F32 &&
        dtype_is_float(node.dtype) && sorter->kept[wide->args[0]].dtype == node.dtype)
      return wide->args[0];
  }
  Access index;
  if (!combine_indices(sorter, &node, &index) ||
      (scalar_op_compares(node.op) && is_zero(&sorter->kept[node.args[1]])))
    return keep(sorter, node);
  Access *access = context_copy(sorter->context, &index, 1, sizeof index);
  int folded =
      keep(sorter, (Node){NODE_INDEX, DTYPE_I32, .access = access, .location = node.location});
  if (node.dtype == DTYPE_I64)
    return keep(
        sorter,
        (Node){NODE_MAP, DTYPE_I64, SCALAR_CONVERT, 1, {folded}, .location = node.location});
  if (!scalar_op_compares(node.op))
    return folded;
  node.args[0] = folded;
  node.args[1] = keep(sorter, (Node){NODE_CONSTANT, DTYPE_I32});
  return keep(sorter, node);
}

static int visit(Sorter *sorter, int index) {
  if (sorter->new_index[index] == UNVISITED) {
    Node node = sorter->nest->nodes.items[index];
    for (int i = 0; i < node.arg_count; i++)
      node.args[i] = visit(sorter, node.args[i]);
    sorter->new_index[index] = (short)keep_simplified(sorter, node);
  }
  return sorter->new_index[index];
}

static void sort_nodes(Context *context, LoopNest *nest, int store) {
  Sorter sorter;
  sorter.context = context;
  sorter.nest = nest;
  sorter.count = 0;
  memset(sorter.new_index, UNVISITED, sizeof sorter.new_index);
  memset(sorter.table, UNVISITED, sizeof sorter.table);
  FOR_EACH_STORE (other, nest) {
    if (other != &nest->nodes.items[store])
      visit(&sorter, (int)(other - nest->nodes.items));
  }
  visit(&sorter, store);
  nest->nodes.count = 0;
  for (int i = 0; i < sorter.count; i++)
    PUSH(context, nest->nodes, sorter.kept[i]);
  nest_analyze(nest);
}

static bool has_dead_nodes(const LoopNest *nest) {
  FOR_EACH (node, nest->nodes) {
    if (!node->users && node->kind != NODE_STORE)
      return true;
  }
  return false;
}

static AxisSet used_axes(const LoopNest *nest) {
  AxisSet used = 0;
  FOR_EACH (node, nest->nodes)
    used |= node->axes | node->along;
  return used;
}

static bool can_merge(const LoopNest *nest, int outer, int inner) {
  FOR_EACH (node, nest->nodes) {
    if (has_axis(node->along, outer) != has_axis(node->along, inner) ||
        (node_has_access(node) &&
         node->access->strides[outer] != node->access->strides[inner] * nest->extents[inner]))
      return false;
  }
  return true;
}

static void merge(LoopNest *nest, int outer, int inner) {
  nest->extents[inner] *= nest->extents[outer];
  FOR_EACH (node, nest->nodes) {
    node->along &= ~axis_bit(outer);
    if (node_has_access(node))
      node->access->strides[outer] = 0;
  }
}

// Returns the axes that remain.
static AxisSet merge_contiguous_axes(LoopNest *nest, AxisSet axes) {
  FOR_EACH_AXIS (outer, axes) {
    FOR_EACH_AXIS (inner, axes & ~axis_bit(outer)) {
      if (can_merge(nest, outer, inner)) {
        merge(nest, outer, inner);
        return merge_contiguous_axes(nest, axes & ~axis_bit(outer));
      }
    }
  }
  return axes;
}

// Stored axes come first, by their stride in the store; then the rest, by that in the first load.
static bool comes_before(const LoopNest *nest, int a, int b) {
  const Node *store = nest_store(nest);
  if (has_axis(store->axes, a) != has_axis(store->axes, b))
    return has_axis(store->axes, a);
  if (has_axis(store->axes, a)) // an axis that only the store's index moves along is outermost
    return (uint64_t)abs64(store->access->strides[a]) - 1 >
           (uint64_t)abs64(store->access->strides[b]) - 1;
  FOR_EACH (node, nest->nodes) {
    if (node->kind == NODE_LOAD && node->access->strides[a] && node->access->strides[b])
      return abs64(node->access->strides[a]) > abs64(node->access->strides[b]);
  }
  return false;
}

static void renumber_axes(LoopNest *nest, const int *order, int count) {
  FOR_EACH (node, nest->nodes) {
    AxisSet along = 0;
    int64_t strides[NEST_MAX_AXES] = {0};
    for (int i = 0; i < count; i++) {
      along |= has_axis(node->along, order[i]) ? axis_bit(i) : 0;
      strides[i] = node_has_access(node) ? node->access->strides[order[i]] : 0;
    }
    node->along = along;
    if (node_has_access(node))
      memcpy(node->access->strides, strides, sizeof strides);
  }
  int64_t extents[NEST_MAX_AXES] = {0};
  for (int i = 0; i < count; i++)
    extents[i] = nest->extents[order[i]];
  memcpy(nest->extents, extents, sizeof extents);
  nest->axis_count = count;
}

// Returns how many they are.
static int list_in_order(const LoopNest *nest, AxisSet axes, int *order) {
  int count = 0;
  FOR_EACH_AXIS (axis, axes) {
    int place = count++;
    for (; place > 0 && comes_before(nest, axis, order[place - 1]); place--)
      order[place] = order[place - 1];
    order[place] = axis;
  }
  return count;
}

static void sort_axes(LoopNest *nest, AxisSet axes) {
  int order[NEST_MAX_AXES];
  renumber_axes(nest, order, list_in_order(nest, axes, order));
}

static void reset_schedule(LoopNest *nest) {
  nest->schedule = (Schedule){.lead = -1, .contraction_axes = 1, .psum_banks = 1};
  FOR_EACH_AXIS (axis, nest_axes(nest)) {
    nest->schedule.tiles[axis] = 1;
    nest->schedule.order[axis] = axis;
  }
}

void nest_put_last(LoopNest *nest, AxisSet last) {
  int order[NEST_MAX_AXES], count = list_in_order(nest, nest_axes(nest) & ~last, order);
  renumber_axes(nest, order, count + list_in_order(nest, last, order + count));
  nest_analyze(nest);
  reset_schedule(nest);
}

void nest_split_in_order(LoopNest *nest, int axis, int64_t inner) {
  if (nest_split_axis(nest, axis, inner) < 0)
    return;
  sort_axes(nest, nest_axes(nest));
  nest_analyze(nest);
  reset_schedule(nest);
}

int nest_tidied_size(const LoopNest *nest) {
  int size = nest_full_size(nest);
  FOR_EACH (node, nest->nodes)
    size += node->kind != NODE_MAP         ? 0
            : scalar_op_compares(node->op) ? 2
                                           : node->dtype == DTYPE_I64;
  return size;
}

void nest_tidy(Context *context, LoopNest *nest, int store) {
  sort_nodes(context, nest, store);
  if (has_dead_nodes(nest)) // left by folding
    sort_nodes(context, nest, nest->nodes.count - 1);
  AxisSet fixed = nest_fixed_axes(nest);
  sort_axes(nest, fixed | merge_contiguous_axes(nest, used_axes(nest) & ~fixed));
  nest_analyze(nest);
  reset_schedule(nest);
}
