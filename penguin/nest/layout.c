// assign_layouts: stores intermediate tensors feature-major where that spares transposes.
//
// A matmul wants its contracted axis across partitions, and can write its result either way round.
// So a tensor of [rows, features] that feeds one is better kept as [features, rows]. Tensors that
// nests walk in step must turn together; each such class turns if its nests then cost less.
#include "penguin/nest/edit.h"
#include "penguin/nest/plan.h"
#include "penguin/nest/states.h"
#include "support/cost.h"

enum { LEAST_ELEMENTS = 1 << 14 }; // a smaller tensor's transpose hides behind latency

// Transposes cost more than their price: they need watching, and keep tensors out of SBUF.
static const double UNPRICED_GAIN = 1.02;

typedef struct Turning {
  Context *context, *scratch;
  const CompileOptions *options;
  Uses uses;
  bool *is_settled; // by tensor id
  // The class on trial. The grid's first extent varies from member to member.
  Grid grid;
  int order[NEST_MAX_AXES]; // the grid's dimensions as they would lie, outermost first
  Tensors members;
  bool *is_member;
  int64_t *features; // by tensor id: a member's own second extent, if that is not the grid's
  NestSites sites;
} Turning;

static Grid grid_of(const Turning *turning, const Tensor *tensor) {
  Grid grid = turning->grid;
  if (turning->features[tensor->id])
    grid.extents[1] = grid.strides[0] = turning->features[tensor->id];
  grid.extents[0] = tensor_elements(tensor) / grid.strides[0];
  return grid;
}

static bool can_turn(const Turning *turning, const Tensor *tensor) {
  Grid grid = grid_of(turning, tensor);
  return tensor->kind == TENSOR_INTERNAL && !uses_of(&turning->uses, tensor)->is_pinned &&
         !turning->is_settled[tensor->id] && tensor_elements(tensor) >= LEAST_ELEMENTS &&
         grid.extents[0] > 1 && tensor_elements(tensor) % grid.strides[0] == 0;
}

// False if the access is not affine in the grid.
static bool find_coordinates(const Turning *turning, LoopNest *nest, const Node *node,
                             Access *coordinates) {
  const Tensor *tensor = node->access->tensor;
  Grid grid = grid_of(turning, tensor);
  return node->arg_count == (node->kind == NODE_STORE) &&
         dtype_bytes(node->dtype) == dtype_bytes(tensor->dtype) &&
         nest_delinearize(nest, node->access, &grid, coordinates);
}

static bool accesses_tensor(const Node *node) {
  return node->kind == NODE_LOAD || node->kind == NODE_STORE;
}

static void add_member(Turning *turning, Tensor *tensor) {
  if (turning->is_member[tensor->id] || !can_turn(turning, tensor))
    return;
  turning->is_member[tensor->id] = true;
  PUSH(turning->context, turning->members, tensor);
}

// The length of the peer's last dimension, if each row of the member goes with one of those, as
// with a slice of its features; else 0.
static int64_t own_features(const Turning *turning, const Access *member, const Access *peer) {
  const Shape *shape = &peer->tensor->shape;
  FOR_EACH_AXIS (axis, shape->rank ? access_axes(member) : 0) {
    if (member->strides[axis] == grid_of(turning, member->tensor).strides[0] &&
        peer->strides[axis] == shape->dims[shape->rank - 1])
      return peer->strides[axis];
  }
  return 0;
}

// Adds the tensors whose features the nest walks along the same axes as this one's.
static void add_companions(Turning *turning, const LoopNest *original, const Tensor *tensor) {
  LoopNest *nest = nest_clone(turning->scratch, original);
  Access own[2], other[2];
  FOR_EACH (node, nest->nodes) {
    if (!accesses_tensor(node) || node->access->tensor != tensor)
      continue;
    FOR_EACH (peer, nest->nodes) {
      if (!accesses_tensor(peer) || turning->is_member[peer->access->tensor->id])
        continue;
      Tensor *companion = peer->access->tensor;
      turning->features[companion->id] = own_features(turning, node->access, peer->access);
      if (can_turn(turning, companion) && find_coordinates(turning, nest, peer, other) &&
          find_coordinates(turning, nest, node, own) &&
          access_axes(&own[1]) == access_axes(&other[1]))
        add_member(turning, companion);
    }
  }
  context_clear(turning->scratch);
}

static void grow_class(Turning *turning, Tensor *seed) {
  FOR_EACH (member, turning->members)
    turning->is_member[(*member)->id] = false;
  turning->members.count = turning->sites.count = 0;
  add_member(turning, seed);
  for (int i = 0; i < turning->members.count; i++) {
    const Tensor *tensor = turning->members.items[i];
    const NestUses *uses = uses_of(&turning->uses, tensor);
    for (int j = 0; j < uses->readers.count + uses->writers.count; j++) {
      NestSite *site = j < uses->readers.count ? uses->readers.items[j]
                                               : uses->writers.items[j - uses->readers.count];
      sites_add(turning->context, &turning->sites, site);
      if (turning->grid.rank == 2)
        add_companions(turning, site->stmt->nest, tensor);
    }
  }
}

// The nest with the class turned, or NULL.
static LoopNest *turn_nest(const Turning *turning, const LoopNest *original) {
  LoopNest *nest = nest_clone(turning->context, original);
  FOR_EACH (node, nest->nodes) {
    Access coordinates[NEST_MAX_AXES];
    if (!accesses_tensor(node) || !turning->is_member[node->access->tensor->id])
      continue;
    if (!find_coordinates(turning, nest, node, coordinates))
      return NULL;
    Grid grid = grid_of(turning, node->access->tensor);
    *node->access = (Access){node->access->tensor};
    int64_t stride = 1;
    for (int i = grid.rank - 1; i >= 0; i--) {
      access_add_scaled(node->access, &coordinates[turning->order[i]], stride);
      stride *= grid.extents[turning->order[i]];
    }
  }
  nest_tidy(turning->context, nest, nest->nodes.count - 1);
  return nest;
}

// A transfer that transposes in blocks cannot come from SBUF. So the class's members that would
// have stayed there make a trip to HBM and back, which the nest's price does not know.
static double cost_in_class(const Turning *turning, const LoopNest *original) {
  const Target *target = turning->options->target;
  LoopNest *nest = nest_clone(turning->context, original);
  double ns = nest_plan(turning->context, nest, turning->options);
  if (target->has_fast_dma_transpose || !nest->schedule.transposes_by_dma ||
      nest_count(nest, NODE_CONTRACT))
    return ns;
  FOR_EACH (node, nest->nodes) {
    if (accesses_tensor(node) && turning->is_member[node->access->tensor->id] &&
        is_likely_resident(node->access->tensor, target))
      ns += dma_stream_ns(target, (double)nest_volume(nest, node->axes) * dtype_bytes(node->dtype));
  }
  return ns;
}

// Returns what turning the seed's class would save, with the nests that would result, or NULL.
static double try_class(Turning *turning, Tensor *seed, LoopNest ***nests) {
  turning->features[seed->id] = 0;
  *nests = NULL;
  if (!can_turn(turning, seed))
    return 0;
  grow_class(turning, seed);
  const NestSites *sites = &turning->sites;
  LoopNest **turned = NEW_ARRAY(turning->context, LoopNest *, sites->count);
  for (int i = 0; i < sites->count; i++)
    if (!(turned[i] = turn_nest(turning, sites->items[i]->stmt->nest)))
      return 0;
  *nests = turned;
  double gain = 0;
  PoolMark mark = context_mark(turning->context);
  for (int i = 0; i < sites->count; i++)
    gain += UNPRICED_GAIN * cost_in_class(turning, sites->items[i]->stmt->nest) -
            cost_in_class(turning, turned[i]);
  context_rewind(turning->context, mark);
  return gain;
}

// Settles the class last tried: turned, if there are nests for that.
static void settle(Turning *turning, LoopNest **turned) {
  FOR_EACH (member, turning->members) {
    turning->is_settled[(*member)->id] = true;
    turning->is_member[(*member)->id] = false;
    Grid grid = grid_of(turning, *member);
    for (int i = 0; turned && i < grid.rank; i++)
      (*member)->shape.dims[i] = grid.extents[turning->order[i]];
    (*member)->shape.rank = turned ? grid.rank : (*member)->shape.rank;
  }
  for (int i = 0; turned && i < turning->sites.count; i++)
    turning->sites.items[i]->stmt->nest = turned[i];
  turning->members.count = 0;
}

static double try_features(Turning *turning, Tensor *seed, int64_t features, LoopNest ***nests) {
  turning->grid = (Grid){2, {0, features}, {features, 1}};
  turning->order[0] = 1;
  turning->order[1] = 0;
  return features < 2 ? 0 : try_class(turning, seed, nests);
}

// A transpose of a recurrence's state would hold up every step, and a step is too short to be
// worth watching the Tensor engine's. Those of its inputs and outputs run beside the steps.
static bool must_turn(const Turning *turning, const Tensor *tensor, int64_t rows) {
  const Target *target = turning->options->target;
  return !target->has_exact_transpose && rows >= QUADRANT &&
         is_recurrent_state(&turning->uses, tensor, target);
}

// Features are the tensor's last dimension, or all that lies inside its longest run of rows.
static void try_operand(Turning *turning, const LoopNest *nest, const Node *load, AxisSet summed) {
  int rows = -1;
  bool is_summed_innermost = false;
  FOR_EACH_AXIS (axis, access_axes(load->access)) {
    if (has_axis(summed, axis))
      is_summed_innermost |= load->access->strides[axis] == 1;
    else if (rows < 0 || nest->extents[axis] > nest->extents[rows])
      rows = axis;
  }
  Tensor *tensor = load->access->tensor;
  if (!is_summed_innermost || rows < 0 || !tensor->shape.rank)
    return;
  int64_t last = tensor->shape.dims[tensor->shape.rank - 1], inside = load->access->strides[rows];
  LoopNest **turned = NULL;
  bool has_two_forms = inside != last && nest->extents[rows] >= PARTITIONS;
  double other_gain = has_two_forms ? try_features(turning, tensor, inside, &turned) : 0;
  double gain = try_features(turning, tensor, last, &turned);
  if (other_gain > gain)
    gain = try_features(turning, tensor, inside, &turned);
  settle(turning, gain > 0 || must_turn(turning, tensor, nest->extents[rows]) ? turned : NULL);
}

// Rows that a nest reduces lie across partitions, so they should not be its result's last axis.
// Tries the result with that axis first, and those along which the rows do not vary last.
static void try_result(Turning *turning, const LoopNest *nest) {
  const Node *store = nest_store(nest);
  AxisSet rows = 0;
  FOR_EACH (node, nest->nodes)
    rows |= node->kind == NODE_REDUCE ? node->axes & store->axes : 0;
  int last = last_axis(store->axes), count = 0;
  if (last < 1 || last >= MAX_RANK || !has_axis(rows, last) || rows == store->axes ||
      !nest_count(nest, NODE_CONTRACT) || !nest_defines_tensor(nest))
    return;
  turning->grid = nest_stored_grid(nest);
  turning->order[count++] = last;
  FOR_EACH_AXIS (axis, rows & ~axis_bit(last))
    turning->order[count++] = axis;
  FOR_EACH_AXIS (axis, store->axes & ~rows)
    turning->order[count++] = axis;
  LoopNest **turned = NULL;
  double gain = try_class(turning, store->access->tensor, &turned);
  settle(turning, gain > 0 ? turned : NULL);
}

// A matmul's result that elementwise work reads across its rows, as an optimiser may read a
// weight's gradient, would take the Vector engine's transposes.
static void try_crossed(Turning *turning, const LoopNest *nest, const Node *load) {
  Tensor *tensor = load->access->tensor;
  const NestSites *writers = &uses_of(&turning->uses, tensor)->writers;
  int finest = last_axis(nest_store(nest)->axes);
  if (nest_count(nest, NODE_CONTRACT) || finest < 0 || tensor->shape.rank != 2 ||
      load->access->strides[finest] != tensor->shape.dims[1] || writers->count != 1 ||
      !nest_count(writers->items[0]->stmt->nest, NODE_CONTRACT))
    return;
  LoopNest **turned = NULL;
  turning->is_settled[tensor->id] = false; // it may have been, in its matmul's operand's class
  double gain = try_features(turning, tensor, tensor->shape.dims[1], &turned);
  settle(turning, gain > 0 ? turned : NULL);
}

void assign_layouts(Context *context, Function *function, const CompileOptions *options) {
  if (options->level < 2)
    return;
  Turning turning = {context,
                     context_scratch(context),
                     options,
                     uses_find(context, function),
                     NEW_ARRAY(context, bool, function->tensors.count),
                     .is_member = NEW_ARRAY(context, bool, function->tensors.count),
                     .features = NEW_ARRAY(context, int64_t, function->tensors.count)};
  FOR_EACH (site, turning.uses.sites) {
    const LoopNest *nest = (*site)->stmt->nest;
    FOR_EACH (node, nest->nodes) {
      if (node->kind != NODE_LOAD)
        continue;
      try_operand(&turning, nest, node, nest_along(nest, NODE_CONTRACT));
      try_crossed(&turning, nest, node);
    }
    try_result(&turning, (*site)->stmt->nest);
  }
}
