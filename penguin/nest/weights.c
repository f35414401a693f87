// hoist_weights: moves the work that is the same on every call into the function's load part.
//
// A tensor or a value is "steady" if it depends only on weights and constants. Steady nests move
// whole. A steady value inside another nest moves if that nest then costs no more, and is stored
// the way that its matmul reads it. The results become further inputs of the call.
#include <string.h>

#include "penguin/nest/edit.h"
#include "penguin/nest/inline.h"
#include "penguin/nest/outline.h"
#include "penguin/nest/plan.h"
#include "penguin/nest/uses.h"

enum { SMALL_BYTES = 1 << 16 }; // a load of this much hides behind its own latency

static const double WORTH_A_COPY = 0.98; // of a nest's cost, for a weight that only changes layout
static const double USABLE_HBM_SHARE = 0.8;

typedef enum Steadiness { STEADY_CONSTANT, STEADY_WEIGHT, UNSTEADY } Steadiness;

typedef struct Hoister {
  Context *context;
  Function *function;
  const CompileOptions *options;
  Uses uses;
  int old_tensors;            // how many `uses` knows
  VECTOR(Steadiness) tensors; // by id
  bool has_decisions;
  int64_t hbm_room;
  Block moved;
  const AffineAxis *loop; // the innermost counted one around the block at hand
} Hoister;

// A nest without some of its values, and the nests that compute those.
typedef struct Outlining {
  LoopNest *rest;
  VECTOR(LoopNest *) parts;
  int64_t bytes;
} Outlining;

static Steadiness worse(Steadiness a, Steadiness b) { return a > b ? a : b; }

static Steadiness *steadiness_of(const Hoister *self, const Tensor *tensor) {
  return &self->tensors.items[tensor->id];
}

static void judge_nodes(const Hoister *self, const LoopNest *nest, Steadiness *nodes) {
  for (int i = 0; i < nest->nodes.count; i++) {
    const Node *node = &nest->nodes.items[i];
    nodes[i] = node->kind == NODE_LOAD      ? *steadiness_of(self, node->access->tensor)
               : node->kind == NODE_COUNTER ? UNSTEADY
                                            : STEADY_CONSTANT;
    for (int arg = 0; arg < node->arg_count; arg++)
      nodes[i] = worse(nodes[i], nodes[node->args[arg]]);
  }
}

// An estimate computes what constants decide, and could not if a load part held some of that.
static bool may_move(const Hoister *self, Steadiness steadiness) {
  return steadiness == STEADY_WEIGHT || (steadiness == STEADY_CONSTANT && !self->has_decisions);
}

static int64_t node_bytes(const LoopNest *nest, const Node *node) {
  return nest_volume(nest, node->axes) * dtype_bytes(node->dtype);
}

// What the loads behind a node read.
static int64_t source_bytes(const LoopNest *nest, int node) {
  bool is_used[NEST_MAX_NODES] = {0};
  int64_t bytes = 0;
  is_used[node] = true;
  for (int i = node; i >= 0; i--) {
    const Node *source = &nest->nodes.items[i];
    for (int arg = 0; is_used[i] && arg < source->arg_count; arg++)
      is_used[source->args[arg]] = true;
    if (!is_used[i] || source->kind != NODE_LOAD)
      continue;
    int64_t all = tensor_bytes(source->access->tensor), some = node_bytes(nest, source);
    bytes += some < all ? some : all;
  }
  return bytes;
}

// Whether its result could have stayed in SBUF, so that each call read less than the result.
static bool widens_on_chip(const Hoister *self, const LoopNest *nest, const Node *store) {
  int64_t read = source_bytes(nest, (int)(store - nest->nodes.items));
  int64_t written = node_bytes(nest, store);
  return read > SMALL_BYTES && written > read &&
         written < self->options->target->sbuf_partition_bytes * PARTITIONS;
}

static bool unsettle(const Hoister *self, const Tensor *tensor, Steadiness steadiness) {
  Steadiness *known = steadiness_of(self, tensor), before = *known;
  *known = worse(before, may_move(self, steadiness) ? steadiness : UNSTEADY);
  return *known != before;
}

// A nest moves with all of its stores or none.
static bool judge_nest(const Hoister *self, const LoopNest *nest, bool is_nested) {
  Steadiness all = nest_count(nest, NODE_COUNTER) ? UNSTEADY : STEADY_CONSTANT;
  FOR_EACH (node, nest->nodes) {
    if (node->kind == NODE_LOAD || node->kind == NODE_STORE)
      all = worse(all, *steadiness_of(self, node->access->tensor));
    if (node->kind == NODE_STORE &&
        (widens_on_chip(self, nest, node) ||
         (is_nested && uses_of(&self->uses, node->access->tensor)->writers.count > 1)))
      all = UNSTEADY;
  }
  bool has_changed = false;
  FOR_EACH (node, nest->nodes)
    has_changed |= node->kind == NODE_STORE && unsettle(self, node->access->tensor, all);
  return has_changed;
}

static bool judge_op(const Hoister *self, const TensorOp *op) {
  Steadiness all = op->kind == OP_QUANTIZE_COLUMNS ? STEADY_CONSTANT : UNSTEADY;
  FOR_EACH (src, op->srcs)
    all = worse(all, *steadiness_of(self, *src));
  FOR_EACH (dst, op->dsts)
    all = worse(all, *steadiness_of(self, *dst));
  bool has_changed = false;
  FOR_EACH (dst, op->dsts)
    has_changed |= unsettle(self, *dst, all);
  return has_changed;
}

static bool judge_block(const Hoister *self, const Block *block) {
  bool has_changed = false;
  FOR_EACH (stmt, *block) {
    if ((*stmt)->kind == STMT_NEST)
      has_changed |= judge_nest(self, (*stmt)->nest, block != &self->function->body);
    else if ((*stmt)->kind == STMT_OP)
      has_changed |= judge_op(self, &(*stmt)->op);
    for (int i = 0; stmt_block(*stmt, i); i++)
      has_changed |= judge_block(self, stmt_block(*stmt, i));
  }
  return has_changed;
}

static bool has_decisions(const Block *block) {
  FOR_EACH (stmt, *block) {
    if ((*stmt)->kind == STMT_WHILE || (*stmt)->kind == STMT_BRANCH ||
        (stmt_block(*stmt, 0) && has_decisions(stmt_block(*stmt, 0))))
      return true;
  }
  return false;
}

// The call would see only its last value.
static bool is_read_between_writes(const NestUses *uses) {
  return uses->writers.count > 1 && uses->readers.count &&
         uses->readers.items[0]->position < uses->writers.items[uses->writers.count - 1]->position;
}

static Steadiness first_opinion(const Hoister *self, const Tensor *tensor) {
  const NestUses *uses = uses_of(&self->uses, tensor);
  if (tensor->kind == TENSOR_INPUT)
    return tensor->is_parameter && !uses->writers.count ? STEADY_WEIGHT : UNSTEADY;
  if (tensor->kind != TENSOR_INTERNAL)
    return tensor->kind == TENSOR_OUTPUT ? UNSTEADY : STEADY_CONSTANT;
  return is_read_between_writes(uses) ? UNSTEADY : STEADY_CONSTANT;
}

// Gives up the steady results for which HBM has no room, beside what the call itself needs.
static bool ration_hbm(Hoister *self) {
  const Function *function = self->function;
  double room =
      USABLE_HBM_SHARE * (double)target_hbm_room(self->options->target, function->cores, 0);
  self->hbm_room = (int64_t)room;
  FOR_EACH (tensor, function->tensors) {
    bool is_kept = (*tensor)->kind != TENSOR_INTERNAL && (*tensor)->kind != TENSOR_SPLAT;
    self->hbm_room -= is_kept ? tensor_bytes(*tensor) : 0;
  }
  bool has_changed = false;
  FOR_EACH (tensor, function->tensors) {
    if (*steadiness_of(self, *tensor) == UNSTEADY || !uses_of(&self->uses, *tensor)->writers.count)
      continue;
    if (tensor_bytes(*tensor) > self->hbm_room)
      has_changed |= unsettle(self, *tensor, UNSTEADY);
    else
      self->hbm_room -= tensor_bytes(*tensor);
  }
  return has_changed;
}

static void judge_tensors(Hoister *self) {
  const Function *function = self->function;
  FOR_EACH (tensor, function->tensors)
    PUSH(self->context, self->tensors, first_opinion(self, *tensor));
  FOR_EACH (alias, function->aliases)
    *steadiness_of(self, alias->input) = UNSTEADY;
  FOR_EACH (order, function->orders)
    *steadiness_of(self, order->before) = *steadiness_of(self, order->after) = UNSTEADY;
  while (judge_block(self, &function->body) || ration_hbm(self)) {
  }
}

static bool is_view(const LoopNest *nest, const Node *node) {
  if (node->kind != NODE_MAP)
    return node->kind == NODE_LOAD && !node->arg_count;
  const Node *source = nest_arg(nest, node, 0);
  bool widens = node->op == SCALAR_CONVERT && dtype_bytes(node->dtype) > dtype_bytes(source->dtype);
  return (widens || node->op == SCALAR_BITCAST) && is_view(nest, source);
}

// Whether loading the value beats computing it. Masks and other index arithmetic load nothing, and
// are worth more to the schedule as they are.
static bool is_worth_storing(const LoopNest *nest, int index) {
  const Node *node = &nest->nodes.items[index];
  int64_t read = source_bytes(nest, index), bytes = node_bytes(nest, node);
  return read && !is_view(nest, node) && (bytes <= read || bytes <= SMALL_BYTES);
}

// A matmul reads its batch outermost, then the axis that lies across the partitions.
static Access *place_for(Context *context, const LoopNest *nest, int index, AxisSet trips) {
  const Node *node = &nest->nodes.items[index],
             *matmul = nest_find_user(nest, index, NODE_CONTRACT);
  if (!matmul || !(matmul->along & node->axes))
    return access_for_node(context, nest, node, &trips, 1);
  int longest = first_axis(matmul->along);
  FOR_EACH_AXIS (axis, matmul->along)
    longest = nest->extents[axis] > nest->extents[longest] ? axis : longest;
  AxisSet batch = nest_arg(nest, matmul, 0)->axes & nest_arg(nest, matmul, 1)->axes & matmul->axes;
  return access_for_node(context, nest, node,
                         (AxisSet[]){trips, batch, axis_bit(longest), matmul->along}, 4);
}

static bool would_turn(Context *context, const LoopNest *nest, int index, AxisSet trips) {
  const Node *node = &nest->nodes.items[index],
             *matmul = nest_find_user(nest, index, NODE_CONTRACT);
  if (node->kind != NODE_LOAD || node->arg_count || !matmul || nest_fixed_axes(nest) ||
      !(node->axes & matmul->along) || !(node->axes & ~matmul->along & ~trips) ||
      node_bytes(nest, node) > source_bytes(nest, index))
    return false;
  const Access *place = place_for(context, nest, index, trips);
  return memcmp(place->strides, node->access->strides, sizeof place->strides) != 0;
}

// A scan's slices of stacked weights are steady too, taken all together.
static int spread_steady_slices(const Hoister *self, LoopNest *nest) {
  bool is_steady[NEST_MAX_NODES] = {0};
  FOR_EACH (node, nest->nodes)
    is_steady[node - nest->nodes.items] =
        node->kind == NODE_LOAD && *steadiness_of(self, node->access->tensor) != UNSTEADY;
  return nest_spread_trips(nest, self->loop, is_steady);
}

// Takes out the outermost steady values: those that are computed, or else loads to be turned.
static Outlining divide(const Hoister *self, const LoopNest *whole, bool turns) {
  Context *context = self->context;
  LoopNest *nest = nest_clone(context, whole);
  int trip_axis = spread_steady_slices(self, nest);
  AxisSet trips = axis_bit(trip_axis);
  Outlining division = {nest_clone(context, nest)};
  Steadiness nodes[NEST_MAX_NODES] = {0};
  bool is_needed[NEST_MAX_NODES] = {0};
  judge_nodes(self, nest, nodes);
  for (int i = nest->nodes.count - 1; i >= 0; i--) {
    const Node *node = &nest->nodes.items[i];
    if (is_needed[i] && may_move(self, nodes[i]) &&
        (turns ? would_turn(context, nest, i, trips) : is_worth_storing(nest, i))) {
      PUSH(context, division.parts,
           nest_outline(context, division.rest, i, place_for(context, nest, i, trips)));
      division.bytes += node_bytes(nest, node);
      continue;
    }
    for (int arg = 0; arg < node->arg_count; arg++)
      is_needed[node->args[arg]] |= is_needed[i] || node->kind == NODE_STORE;
  }
  nest_gather_trips(context, division.rest, self->loop, trip_axis);
  nest_tidy(context, division.rest, nest->nodes.count - 1);
  return division;
}

static bool compute_alike(const LoopNest *a, const LoopNest *b) {
  if (a->nodes.count != b->nodes.count || a->axis_count != b->axis_count ||
      memcmp(a->extents, b->extents, a->axis_count * sizeof *a->extents) != 0)
    return false;
  for (int i = 0; i < a->nodes.count - 1; i++)
    if (!nodes_equal(&a->nodes.items[i], &b->nodes.items[i]))
      return false;
  return nest_store(a)->args[0] == nest_store(b)->args[0] && nest_defines_tensor(a) &&
         nest_count(a, NODE_STORE) == 1 &&
         !memcmp(nest_store(a)->access->strides, nest_store(b)->access->strides,
                 sizeof nest_store(a)->access->strides);
}

// The tensor that holds a part's result. Layers that share a weight share this too.
static Tensor *adopt_part(Hoister *self, LoopNest *part, const Location *location) {
  Tensor **result = &nest_store(part)->access->tensor;
  FOR_EACH (stmt, self->moved) {
    if ((*stmt)->kind != STMT_NEST || !compute_alike((*stmt)->nest, part))
      continue;
    Tensor *known = nest_store((*stmt)->nest)->access->tensor;
    if (known->id >= self->old_tensors)
      return known;
  }
  Steadiness nodes[NEST_MAX_NODES] = {0};
  judge_nodes(self, part, nodes);
  *result = tensor_create(self->context, self->function, NULL, (*result)->dtype, &(*result)->shape);
  PUSH(self->context, self->tensors, nodes[part->nodes.count - 1]);
  self->hbm_room -= tensor_bytes(*result);
  Stmt *stmt = stmt_create(self->context, self->function, STMT_NEST, location);
  stmt->nest = part;
  PUSH(self->context, self->moved, stmt);
  return *result;
}

static void try_dividing(Hoister *self, Stmt *stmt, bool turns) {
  Context *context = self->context;
  Outlining division = divide(self, stmt->nest, turns);
  if (!division.parts.count || division.bytes > self->hbm_room)
    return;
  LoopNest *rest = division.rest;
  if (nest_best_cost(context, rest, self->options) >
      nest_best_cost(context, stmt->nest, self->options) * (turns ? WORTH_A_COPY : 1))
    return;
  FOR_EACH (part, division.parts) {
    const Tensor *draft = nest_store(*part)->access->tensor;
    Tensor *tensor = adopt_part(self, *part, stmt->location);
    FOR_EACH (node, rest->nodes)
      if (node->kind == NODE_LOAD && node->access->tensor == draft)
        node->access->tensor = tensor;
  }
  stmt->nest = rest;
}

static bool moves_whole(const Hoister *self, const Stmt *stmt) {
  if (stmt->kind == STMT_NEST)
    return *steadiness_of(self, nest_store(stmt->nest)->access->tensor) != UNSTEADY;
  return stmt->kind == STMT_OP && stmt->op.dsts.count &&
         *steadiness_of(self, stmt->op.dsts.items[0]) != UNSTEADY;
}

// If all that is left of a nest is a slice of what was prepared, its readers take that themselves.
// Returns whether all of them do.
static bool hand_slice_to_readers(const Hoister *self, const LoopNest *nest) {
  const Node *store = nest_store(nest), *load = nest_arg(nest, store, 0);
  const Tensor *slice = store->access->tensor;
  const NestUses *uses = uses_of(&self->uses, slice);
  if (nest->nodes.count != 3 || load->kind != NODE_LOAD || !nest_count(nest, NODE_COUNTER) ||
      load->access->tensor->id < self->old_tensors || !nest_defines_tensor(nest) ||
      slice->kind != TENSOR_INTERNAL || uses->is_pinned || uses->writers.count > 1)
    return false;
  FOR_EACH (reader, uses->readers) {
    Stmt *stmt = (*reader)->stmt;
    for (int at; (at = nest_find_load(stmt->nest, slice, 0)) >= 0;) {
      LoopNest *fused = stmt->nest->nodes.items[at].arg_count
                            ? NULL
                            : nest_inline(self->context, stmt->nest, at, nest);
      if (!fused)
        return false;
      stmt->nest = fused;
    }
  }
  return true;
}

static void hoist_from(Hoister *self, Block *block) {
  int kept = 0;
  FOR_EACH (entry, *block) {
    Stmt *stmt = *entry;
    if (moves_whole(self, stmt)) {
      PUSH(self->context, self->moved, stmt);
      continue;
    }
    if (stmt->kind == STMT_NEST) {
      try_dividing(self, stmt, false);
      try_dividing(self, stmt, true);
      if (hand_slice_to_readers(self, stmt->nest))
        continue;
    }
    const AffineAxis *outer = self->loop;
    self->loop = stmt->kind == STMT_LOOP ? stmt->loop.axis : outer;
    for (int i = 0; stmt_block(stmt, i); i++)
      hoist_from(self, stmt_block(stmt, i));
    self->loop = outer;
    block->items[kept++] = stmt;
  }
  block->count = kept;
}

static bool is_written_by(const Block *block, const Tensor *tensor) {
  FOR_EACH (stmt, *block) {
    if ((*stmt)->kind == STMT_OP) {
      FOR_EACH (dst, (*stmt)->op.dsts)
        if (*dst == tensor)
          return true;
      continue;
    }
    FOR_EACH (node, (*stmt)->nest->nodes)
      if (node->kind == NODE_STORE && node->access->tensor == tensor)
        return true;
  }
  return false;
}

// The steady results that the call still uses.
static Tensors find_prepared(const Hoister *self) {
  Uses uses = uses_find(self->context, self->function);
  Tensors prepared = {0};
  FOR_EACH (item, self->function->tensors) {
    Tensor *tensor = *item;
    const NestUses *left = uses_of(&uses, tensor);
    if (tensor->kind == TENSOR_INTERNAL && *steadiness_of(self, tensor) != UNSTEADY &&
        (left->readers.count || left->is_pinned) && is_written_by(&self->moved, tensor))
      PUSH(self->context, prepared, tensor);
  }
  return prepared;
}

static Function *make_load_part(const Hoister *self, Tensors prepared) {
  const Function *function = self->function;
  Function *load = function_clone(
      self->context,
      &(Function){"load", function->level, function->cores, .tensors = function->tensors,
                  .inputs = function->inputs, .outputs = prepared, .body = self->moved,
                  .stmt_count = function->stmt_count, .axis_count = function->axis_count});
  PUSH(self->context, load->attributes, (Attribute){"load_part", ATTRIBUTE_INT, .integer = 1});
  FOR_EACH (output, function->outputs)
    load->tensors.items[(*output)->id]->kind = TENSOR_INTERNAL;
  FOR_EACH (output, load->outputs)
    (*output)->kind = TENSOR_OUTPUT;
  return load;
}

void hoist_weights(Context *context, Function *function, const CompileOptions *options) {
  if (!options->has_weights)
    return;
  Hoister self = {context,
                  function,
                  options,
                  uses_find(context, function),
                  function->tensors.count,
                  .has_decisions = has_decisions(&function->body)};
  judge_tensors(&self);
  hoist_from(&self, &function->body);
  Tensors prepared = find_prepared(&self);
  if (!prepared.count)
    return;
  function->load = make_load_part(&self, prepared);
  FOR_EACH (tensor, prepared) {
    (*tensor)->kind = TENSOR_INPUT;
    (*tensor)->name = context_format(context, "prepared%d", (int)(tensor - prepared.items));
    PUSH(context, function->inputs, *tensor);
  }
}
