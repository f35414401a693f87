#include "penguin/nest/inline.h"

#include "penguin/nest/edit.h"
#include "support/numeric.h"

// Tidying may add two nodes for each comparison, and must stay within NEST_MAX_NODES.
enum { MOST_FUSED_NODES = NEST_MAX_NODES / 3 };

AxisSet nest_broadcast_axes(const LoopNest *nest, int node) {
  bool depends[NEST_MAX_NODES] = {0};
  depends[node] = true;
  nest_mark_dependents(nest, depends);
  for (int i = node + 1; i < nest->nodes.count; i++) {
    AxisSet added = nest->nodes.items[i].axes & ~nest->nodes.items[node].axes;
    if (depends[i] && added)
      return added;
  }
  return 0;
}

bool nest_revisits(const LoopNest *nest, const Node *load) {
  FOR_EACH_AXIS (axis, load->axes) {
    int64_t stride = abs64(load->access->strides[axis]), reach = 0;
    FOR_EACH_AXIS (inner, load->axes & ~axis_bit(axis)) {
      int64_t step = abs64(load->access->strides[inner]);
      reach += step <= stride ? step * (nest->extents[inner] - 1) : 0;
    }
    if (reach >= stride)
      return true;
  }
  return false;
}

const Node *nest_find_user(const LoopNest *nest, int node, NodeKind kind) {
  bool depends[NEST_MAX_NODES] = {0};
  depends[node] = true;
  nest_mark_dependents(nest, depends);
  for (int i = node + 1; i < nest->nodes.count; i++)
    if (depends[i] && nest->nodes.items[i].kind == kind)
      return &nest->nodes.items[i];
  return NULL;
}

static Access *substitute(Context *context, const Access *access, const Access *coordinates) {
  Access *result = access_create(context, access->tensor, access->offset);
  result->index_stride = access->index_stride;
  result->places = access->places;
  FOR_EACH_AXIS (axis, access_axes(access))
    access_add_scaled(result, &coordinates[axis], access->strides[axis]);
  return result;
}

// Appends all but the producer's store, and returns the stored value's new index.
static int append_nodes(Context *context, LoopNest *nest, const LoopNest *producer,
                        const Access *coordinates) {
  int base = nest->nodes.count;
  for (int i = 0; i < producer->nodes.count - 1; i++) {
    Node node = producer->nodes.items[i];
    for (int arg = 0; arg < node.arg_count; arg++)
      node.args[arg] += base;
    node.along = 0;
    FOR_EACH_AXIS (axis, producer->nodes.items[i].along)
      node.along |= access_axes(&coordinates[axis]);
    if (node_has_access(&node))
      node.access = substitute(context, node.access, coordinates);
    nest_push(context, nest, node);
  }
  return base + nest_store(producer)->args[0];
}

// Lets the newly bound axes be existing ones that span the same points, so that the nest's stages
// walk a row together and can share what they load. Pairs like extents, innermost first.
static void share_axes(LoopNest *nest, AxisSet bound, AxisSet existing) {
  if (nest_volume(nest, bound) != nest_volume(nest, existing))
    return;
  while (bound && existing) {
    int from = last_axis(bound), to = last_axis(existing);
    FOR_EACH_AXIS (axis, nest->extents[from] == nest->extents[to] ? 0 : existing)
      to = nest->extents[axis] == nest->extents[from] ? axis : to;
    int64_t extent = min64(nest->extents[from], nest->extents[to]);
    if (nest->extents[from] == extent)
      bound &= ~axis_bit(from);
    else
      from = nest_split_axis(nest, from, extent);
    if (nest->extents[to] == extent)
      existing &= ~axis_bit(to);
    else
      to = nest_split_axis(nest, to, extent);
    if (from < 0 || to < 0)
      return;
    nest_rename_axis(nest, from, to);
  }
}

AxisSet nest_common_sum(const LoopNest *nest, const LoopNest *producer) {
  const Node *fold = nest_arg(producer, nest_store(producer), 0);
  FOR_EACH (node, producer->nodes)
    fold = node->kind == NODE_REDUCE ? node : fold;
  const Node *terms = fold->kind == NODE_REDUCE ? nest_arg(producer, fold, 0) : fold;
  while (terms->kind == NODE_MAP && terms->op == SCALAR_CONVERT)
    terms = nest_arg(producer, terms, 0);
  int load = terms->kind == NODE_LOAD ? nest_find_load(nest, terms->access->tensor, 0) : -1;
  const Node *matmul = load >= 0 ? nest_find_user(nest, load, NODE_CONTRACT) : NULL;
  if (!matmul || node_is_packed(matmul) || __builtin_popcount(fold->along) != 1 ||
      __builtin_popcount(matmul->along) != 1)
    return 0;
  const Tensor *sums = nest_store(producer)->access->tensor;
  FOR_EACH (node, nest->nodes) {
    if (node->kind == NODE_LOAD && node->access->tensor == sums && (node->axes & matmul->along))
      return 0;
  }
  return nest_volume(nest, matmul->along) == nest_volume(producer, fold->along) &&
                 nest->nodes.items[load].access->strides[first_axis(matmul->along)] ==
                     terms->access->strides[first_axis(fold->along)]
             ? matmul->along
             : 0;
}

// The axes that the producer's bound ones might share: for a reduction those of a matmul over the
// same terms, or along which its result is repeated; for a contraction those of a sibling.
static AxisSet shareable_axes(const LoopNest *nest, int load, const LoopNest *producer) {
  if (nest_fixed_axes(producer) || nest_ordered_axes(producer))
    return 0;
  if (!nest_count(producer, NODE_CONTRACT)) {
    AxisSet common = nest_common_sum(nest, producer);
    return common ? common : nest_broadcast_axes(nest, load);
  }
  FOR_EACH (node, nest->nodes) {
    if (node->kind == NODE_CONTRACT && !node_is_packed(node) &&
        !(node->along & nest->nodes.items[load].axes))
      return node->along;
  }
  return 0;
}

// Whether two loads would be one if the axes were.
static bool differ_only_in_axis(const LoopNest *nest, const Node *a, int own, const Node *b,
                                int other) {
  if (a->kind != NODE_LOAD || b->kind != NODE_LOAD || a->arg_count || b->arg_count ||
      a->access->tensor != b->access->tensor || a->access->offset != b->access->offset ||
      !has_axis(a->axes, own))
    return false;
  FOR_EACH_AXIS (axis, nest_axes(nest)) {
    int twin = axis == own ? other : axis == other ? own : axis;
    if (a->access->strides[axis] != b->access->strides[twin])
      return false;
  }
  return true;
}

// Whether a fold along one axis reads the rows that a matmul sums along another, and no value
// varies along both.
static bool walk_same_rows(const LoopNest *nest, int folded, int summed) {
  AxisSet both = axis_bit(folded) | axis_bit(summed);
  bool share_load = false;
  FOR_EACH (node, nest->nodes) {
    if ((node->axes & both) == both || (node->kind == NODE_STORE && (node->axes & both)) ||
        ((node->along & both) && !node_is_plain(node)))
      return false;
    FOR_EACH (other, nest->nodes)
      share_load |= differ_only_in_axis(nest, node, folded, other, summed);
  }
  return share_load && nest->extents[folded] == nest->extents[summed];
}

// Lets a nest's one fold and one matmul load their rows once, as for distances between vectors.
static void share_rows(Context *context, LoopNest *nest) {
  AxisSet folded = nest_along(nest, NODE_REDUCE), summed = nest_along(nest, NODE_CONTRACT);
  if (nest_count(nest, NODE_REDUCE) != 1 || nest_count(nest, NODE_CONTRACT) != 1 ||
      __builtin_popcount(folded) != 1 || __builtin_popcount(summed) != 1 || folded == summed ||
      !walk_same_rows(nest, first_axis(folded), first_axis(summed)))
    return;
  nest_rename_axis(nest, first_axis(folded), first_axis(summed));
  nest_tidy(context, nest, nest->nodes.count - 1);
}

static bool fits_limits(const LoopNest *consumer, const LoopNest *producer) {
  // A lone load or constant takes the place of the load, and so adds nothing.
  return (producer->nodes.count == 2 ||
          consumer->nodes.count + producer->nodes.count <= MOST_FUSED_NODES) &&
         nest_count(consumer, NODE_CONTRACT) + nest_count(producer, NODE_CONTRACT) <=
             NEST_MAX_CONTRACTIONS &&
         nest_full_size(consumer) + nest_full_size(producer) - 2 <= NEST_MAX_NODES &&
         !nest_count(producer, NODE_ARGSORT) && !nest_count(producer, NODE_TOP);
}

// Whether each stored axis that the producer scans is one whole axis of the consumer, and only it.
static bool keeps_scans(const LoopNest *nest, const LoopNest *producer, const Access *coordinates,
                        int rank) {
  FOR_EACH_AXIS (scanned, nest_ordered_axes(producer) & (axis_bit(rank) - 1)) {
    AxisSet axes = access_axes(&coordinates[scanned]);
    if (__builtin_popcount(axes) != 1 || coordinates[scanned].strides[first_axis(axes)] != 1 ||
        nest_volume(nest, axes) != producer->extents[scanned])
      return false;
    for (int other = 0; other < rank; other++)
      if (other != scanned && (access_axes(&coordinates[other]) & axes))
        return false;
  }
  return true;
}

LoopNest *nest_inline(Context *context, const LoopNest *consumer, int load,
                      const LoopNest *producer) {
  const Node *loaded = &consumer->nodes.items[load];
  if (!fits_limits(consumer, producer) ||
      dtype_bytes(loaded->dtype) != dtype_bytes(nest_store(producer)->dtype))
    return NULL;
  LoopNest *nest = nest_clone(context, consumer);
  Grid grid = nest_stored_grid(producer);
  Access coordinates[NEST_MAX_AXES];
  if (!nest_delinearize(nest, nest->nodes.items[load].access, &grid, coordinates) ||
      nest->axis_count + producer->axis_count - grid.rank > NEST_MAX_AXES ||
      !keeps_scans(nest, producer, coordinates, grid.rank))
    return NULL;
  AxisSet shareable = shareable_axes(nest, load, producer), bound = 0;
  for (int axis = grid.rank; axis < producer->axis_count; axis++) {
    coordinates[axis] = (Access){0};
    coordinates[axis].strides[nest->axis_count] = 1;
    bound |= axis_bit(nest->axis_count);
    nest->extents[nest->axis_count++] = producer->extents[axis];
  }
  int store = nest->nodes.count - 1, value = append_nodes(context, nest, producer, coordinates);
  nest->nodes.items[load] =
      (Node){NODE_MAP, loaded->dtype, SCALAR_BITCAST, 1, {value}, .location = loaded->location};
  share_axes(nest, bound, shareable);
  nest_tidy(context, nest, store);
  share_rows(context, nest);
  return nest;
}

// The grid of a load that walks its whole tensor, and the axis of each dimension.
static bool find_loaded_grid(const LoopNest *nest, const Access *access, Grid *grid, int *axes) {
  *grid = (Grid){nest->axis_count};
  int64_t stride = 1;
  for (int dim = grid->rank - 1; dim >= 0; dim--) {
    axes[dim] = -1;
    FOR_EACH_AXIS (axis, nest_axes(nest))
      axes[dim] = access->strides[axis] == stride ? axis : axes[dim];
    if (axes[dim] < 0)
      return false;
    grid->strides[dim] = stride;
    stride *= grid->extents[dim] = nest->extents[axes[dim]];
  }
  return stride == tensor_elements(access->tensor);
}

LoopNest *nest_inline_part(Context *context, const LoopNest *consumer, int load,
                           const LoopNest *part) {
  const Node *loaded = &consumer->nodes.items[load];
  int bytes = dtype_bytes(loaded->access->tensor->dtype), axes[NEST_MAX_AXES];
  LoopNest *nest = nest_clone(context, part);
  Access by_dim[NEST_MAX_AXES], by_axis[NEST_MAX_AXES];
  Grid grid;
  if (!fits_limits(consumer, part) || dtype_bytes(loaded->dtype) != bytes ||
      dtype_bytes(nest_store(part)->dtype) != bytes ||
      !find_loaded_grid(consumer, loaded->access, &grid, axes) ||
      !nest_delinearize(nest, nest_store(nest)->access, &grid, by_dim))
    return NULL;
  for (int dim = 0; dim < grid.rank; dim++)
    by_axis[axes[dim]] = by_dim[dim];
  Node store = *nest_store(consumer);
  int computed = nest_store(nest)->args[0], base = --nest->nodes.count;
  store.args[0] = append_nodes(context, nest, consumer, by_axis);
  store.access = substitute(context, store.access, by_axis);
  nest->nodes.items[base + load] =
      (Node){NODE_MAP, loaded->dtype, SCALAR_BITCAST, 1, {computed}, .location = loaded->location};
  nest_tidy(context, nest, nest_push(context, nest, store));
  return nest;
}
