#include "penguin/nest/join.h"

#include <string.h>

#include "penguin/nest/edit.h"
#include "penguin/nest/spread.h"
#include "support/numeric.h"

// A load or store of the first nest, and a load of the same tensor in the second.
typedef struct SharedAccess {
  int first, second;
  int64_t volume;
} SharedAccess;

static bool is_direct(const Node *node) {
  return node->kind == NODE_LOAD ? !node->arg_count
                                 : node->kind == NODE_STORE && node->arg_count == 1;
}

static bool is_joinable(const LoopNest *nest) {
  FOR_EACH (node, nest->nodes) {
    bool is_counted = node->arg_count == 2 && nest_arg(nest, node, 1)->kind == NODE_COUNTER;
    if (node->kind == NODE_STORE ? !is_direct(node) && !is_counted : !node_is_plain(node))
      return false;
  }
  return !nest_copied_tensor(nest);
}

static bool start_alike(const Node *a, const Node *b) {
  return is_direct(a) && is_direct(b) && a->access->tensor == b->access->tensor &&
         a->access->offset == b->access->offset && dtype_bytes(a->dtype) == dtype_bytes(b->dtype);
}

static bool walk_alike(const Node *a, const Node *b) {
  return start_alike(a, b) && !memcmp(a->access, b->access, sizeof(Access));
}

static SharedAccess find_shared(const LoopNest *first, const LoopNest *second) {
  SharedAccess best = {0};
  FOR_EACH (load, second->nodes) {
    int64_t volume = load->kind == NODE_LOAD ? nest_volume(second, load->axes) : 0;
    FOR_EACH (node, first->nodes) {
      if (volume > best.volume && start_alike(node, load) &&
          nest_volume(first, node->axes) == volume)
        best = (SharedAccess){(int)(node - first->nodes.items), (int)(load - second->nodes.items),
                              volume};
    }
  }
  return best;
}

static bool stores_within(const LoopNest *nest, AxisSet axes) {
  FOR_EACH_STORE (store, nest) {
    if (store->axes & ~axes)
      return false;
  }
  return true;
}

int64_t nest_shared_volume(const LoopNest *first, const LoopNest *second) {
  if (!is_joinable(first) || !is_joinable(second) ||
      first->axis_count + second->axis_count > NEST_MAX_AXES ||
      nest_tidied_size(first) + nest_tidied_size(second) > NEST_MAX_NODES)
    return 0;
  SharedAccess shared = find_shared(first, second);
  AxisSet early = first->nodes.items[shared.first].axes;
  AxisSet late = second->nodes.items[shared.second].axes;
  bool is_epilogue =
      first->nodes.items[shared.first].kind == NODE_STORE && late == nest_axes(second);
  bool runs_in_step = (is_epilogue || stores_within(first, early)) && stores_within(second, late) &&
                      !(nest_along(second, NODE_REDUCE) & ~late) &&
                      !(nest_along(first, NODE_CONTRACT) & early) &&
                      !(nest_along(second, NODE_CONTRACT) & late);
  return runs_in_step ? shared.volume : 0;
}

// Puts the second's nodes, on axes of their own, after the first's.
static LoopNest *concatenate(Context *context, const LoopNest *first, const LoopNest *second) {
  LoopNest *nest = nest_clone(context, first);
  int shift = first->axis_count;
  FOR_EACH_AXIS (axis, nest_axes(second))
    nest->extents[nest->axis_count++] = second->extents[axis];
  FOR_EACH (original, second->nodes) {
    Node node = *original;
    node.along <<= shift;
    for (int arg = 0; arg < node.arg_count; arg++)
      node.args[arg] += first->nodes.count;
    if (node_has_access(&node)) {
      node.access = access_create(context, original->access->tensor, original->access->offset);
      node.access->index_stride = original->access->index_stride;
      FOR_EACH_AXIS (axis, nest_axes(second))
        node.access->strides[shift + axis] = original->access->strides[axis];
    }
    nest_push(context, nest, node);
  }
  return nest;
}

static int finest_of(const Access *access, AxisSet axes) {
  int finest = first_axis(axes);
  FOR_EACH_AXIS (axis, axes)
    finest = abs64(access->strides[axis]) < abs64(access->strides[finest]) ? axis : finest;
  return finest;
}

// Renames the axes of `late` as those of `early`, splitting either where they differ in extent.
static bool align(LoopNest *nest, const Access *early, const Access *late) {
  for (;;) {
    int to = finest_of(early, access_axes(early) & ~access_axes(late));
    int from = finest_of(late, access_axes(late) & ~access_axes(early));
    if (to < 0 || from < 0 || early->strides[to] != late->strides[from])
      return to < 0 && from < 0;
    int64_t extent = min64(nest->extents[to], nest->extents[from]);
    to = nest->extents[to] == extent ? to : nest_split_axis(nest, to, extent);
    from = nest->extents[from] == extent ? from : nest_split_axis(nest, from, extent);
    if (to < 0 || from < 0)
      return false;
    nest_rename_axis(nest, from, to);
  }
}

// Hands a stored value to the nodes from `start` on that would load it.
static bool forward(LoopNest *nest, const Node *store, int start) {
  for (Node *node = nest->nodes.items + start; node <= nest_store(nest); node++) {
    if (!node_has_access(node) || node->access->tensor != store->access->tensor)
      continue;
    if (node->kind == NODE_STORE || !walk_alike(store, node))
      return false;
    *node = (Node){NODE_MAP, node->dtype,      SCALAR_BITCAST,
                   1,        {store->args[0]}, .location = node->location};
  }
  return true;
}

// Each tile must read just the elements that it overwrites, and no other tile may.
static bool overwrites_safely(const LoopNest *nest, const Node *store) {
  FOR_EACH (load, nest->nodes) {
    if (load->kind != NODE_LOAD || load->access->tensor != store->access->tensor)
      continue;
    FOR_EACH (node, nest->nodes) {
      if ((node->along & store->axes) || (node->kind == NODE_STORE && node->axes != store->axes))
        return false;
    }
    if (!walk_alike(store, load))
      return false;
  }
  return true;
}

// Whether the store needs a reduction along axes that only other stores have, and they do not.
// Those can then be written as its pieces pass.
static bool closes_over_others(const LoopNest *nest, const Node *store) {
  FOR_EACH (reduction, nest->nodes) {
    if (reduction->kind != NODE_REDUCE)
      continue;
    bool depends[NEST_MAX_NODES] = {0}, has_wider = false, serves_wider = false;
    depends[reduction - nest->nodes.items] = true;
    nest_mark_dependents(nest, depends);
    FOR_EACH_STORE (other, nest) {
      has_wider |= (other->axes & reduction->along) != 0;
      serves_wider |= (other->axes & reduction->along) && depends[other - nest->nodes.items];
    }
    if (depends[store - nest->nodes.items] && has_wider && !serves_wider)
      return true;
  }
  return false;
}

// Whether a store suits the tile loops better than another, as it does if it has fewer points. But
// the loops over a reduction's pieces should not run along the finest axis.
static bool closes_better(const LoopNest *nest, const Node *store, const Node *other) {
  int finest = nest_finest_axis(nest, nest_axes(nest));
  if (store->axes && other->axes && has_axis(store->axes ^ other->axes, finest))
    return has_axis(store->axes, finest);
  return nest_volume(nest, store->axes) <= nest_volume(nest, other->axes);
}

// One that closes over the others, or else the largest. NULL if none would run well.
static const Node *choose_main_store(const LoopNest *nest) {
  const Node *largest = NULL, *closing = NULL;
  FOR_EACH_STORE (store, nest) {
    if (!largest || nest_volume(nest, store->axes) >= nest_volume(nest, largest->axes))
      largest = store;
    if ((!closing || closes_better(nest, store, closing)) && closes_over_others(nest, store))
      closing = store;
  }
  return !closing ? largest : nest_count(nest, NODE_CONTRACT) ? NULL : closing;
}

LoopNest *nest_join(Context *context, const LoopNest *first, const LoopNest *second,
                    const Tensors *unread) {
  SharedAccess shared = find_shared(first, second);
  LoopNest *nest = concatenate(context, first, second);
  Node *nodes = nest->nodes.items;
  int start = first->nodes.count;
  if (!align(nest, nodes[shared.first].access, nodes[start + shared.second].access))
    return NULL;
  for (Node *store = nodes; store < nodes + start; store++) {
    if (store->kind != NODE_STORE)
      continue;
    if (!forward(nest, store, start))
      return NULL;
    if (tensors_contain(unread, store->access->tensor))
      nest_drop_store(store);
  }
  nest_analyze(nest);
  FOR_EACH_STORE (store, nest) {
    if (!overwrites_safely(nest, store))
      return NULL;
  }
  nest_tidy(context, nest, nest->nodes.count - 1); // so that equal reductions are one
  const Node *main_store = choose_main_store(nest);
  if (!main_store)
    return NULL;
  nest_tidy(context, nest, (int)(main_store - nest->nodes.items));
  return nest;
}
