#include "penguin/nest/join.h"

#include <string.h>

#include "penguin/nest/edit.h"
#include "penguin/nest/spread.h"
#include "penguin/nest/terms.h"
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

// A contraction over exponentials of scores that the nest computes, from a shift that it loads.
static bool find_scores(const LoopNest *nest, ShiftedExp *exponential) {
  FOR_EACH (node, nest->nodes) {
    if (node->kind == NODE_CONTRACT && find_exponential(nest, node, exponential) &&
        exponential->shift->kind == NODE_LOAD && nest_needs_folds(nest, exponential->score))
      return is_joinable(nest);
  }
  return false;
}

bool nests_share_scores(const LoopNest *first, const LoopNest *second) {
  ShiftedExp early, late;
  if (!find_scores(first, &early) || !find_scores(second, &late) ||
      !start_alike(early.shift, late.shift))
    return false;
  FOR_EACH_STORE (store, first) {
    if (nest_find_load(second, store->access->tensor, 0) >= 0)
      return false;
  }
  return first->axis_count + second->axis_count <= NEST_MAX_AXES &&
         nest_tidied_size(first) + nest_tidied_size(second) <= NEST_MAX_NODES;
}

// Aligns the loads of two contractions, which tidying then makes one.
static bool align_contractions(LoopNest *nest, const Node *early, const Node *late) {
  for (int side = 0; side < 2; side++)
    if (!align(nest, past_converts(nest, nest_arg(nest, early, side))->access,
               past_converts(nest, nest_arg(nest, late, side))->access))
      return false;
  return true;
}

static bool is_scores(const LoopNest *nest, const Node *node) {
  return node->kind == NODE_CONTRACT && !nest_needs_folds(nest, nest_arg(nest, node, 0)) &&
         !nest_needs_folds(nest, nest_arg(nest, node, 1));
}

static bool load_alike(const LoopNest *nest, const Node *a, const Node *b) {
  for (int side = 0; side < 2; side++)
    if (!start_alike(past_converts(nest, nest_arg(nest, a, side)),
                     past_converts(nest, nest_arg(nest, b, side))))
      return false;
  return true;
}

// Whether renaming has made one axis of two that some node tells apart.
static bool confuses_axes(const LoopNest *nest, const LoopNest *before) {
  for (int i = 0; i < nest->nodes.count; i++)
    if (nest_volume(nest, nest->nodes.items[i].axes) !=
            nest_volume(before, before->nodes.items[i].axes) ||
        nest_volume(nest, nest->nodes.items[i].along) !=
            nest_volume(before, before->nodes.items[i].along))
      return true;
  return false;
}

// A matmul down the columns has an operand that some scores load too, along an axis of its own.
// Returns the nest with one load for both, if it finds such a pair.
static LoopNest *share_operand(Context *context, const LoopNest *nest) {
  FOR_EACH (early, nest->nodes) {
    FOR_EACH (late, nest->nodes) {
      if (early->kind != NODE_LOAD || late->kind != NODE_LOAD || !start_alike(early, late))
        continue;
      AxisSet to = early->axes & ~late->axes, from = late->axes & ~early->axes;
      if (__builtin_popcount(to) != 1 || __builtin_popcount(from) != 1 ||
          !(to & nest_along(nest, NODE_CONTRACT)) ||
          (from & (nest_along(nest, NODE_CONTRACT) | nest_store(nest)->axes)) ||
          nest_volume(nest, to) != nest_volume(nest, from))
        continue;
      LoopNest *shared = nest_clone(context, nest);
      nest_rename_axis(shared, first_axis(from), first_axis(to));
      nest_analyze(shared);
      if (confuses_axes(shared, nest))
        continue;
      nest_tidy(context, shared, shared->nodes.count - 1);
      if (shared->nodes.count < nest->nodes.count)
        return shared;
    }
  }
  return NULL;
}

LoopNest *nest_join_scores(Context *context, const LoopNest *first, const LoopNest *second) {
  LoopNest *nest = concatenate(context, first, second);
  nest_analyze(nest);
  const LoopNest *before = nest_clone(context, nest);
  const Node *start = nest->nodes.items + first->nodes.count;
  for (const Node *late = start; late <= nest_store(nest); late++)
    for (const Node *early = nest->nodes.items; is_scores(nest, late) && early < start; early++)
      if (is_scores(nest, early) && load_alike(nest, early, late) &&
          !align_contractions(nest, early, late))
        return NULL;
  nest_analyze(nest);
  if (confuses_axes(nest, before) || nest_overwrites_input(nest))
    return NULL;
  // The sum along the rows lives longest, so it is the main store.
  ShiftedExp exponential;
  bool sums_rows =
      find_scores(second, &exponential) && !(exponential.shift->axes & ~nest_store(second)->axes);
  nest_tidy(context, nest, (sums_rows ? nest->nodes.count : first->nodes.count) - 1);
  for (LoopNest *shared; (shared = share_operand(context, nest));)
    nest = shared;
  return nest_count(nest, NODE_CONTRACT) <= NEST_MAX_CONTRACTIONS ? nest : NULL;
}
