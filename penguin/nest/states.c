// alternate_states: a trip that needs its old state until the new one is complete ends with a copy.
// In pairs, trips need none: the second computes into the tensor that the first one read.
#include "penguin/nest/states.h"

#include "penguin/nest/from_ops.h"
#include "penguin/passes.h"

enum { MOST_NESTS = 12, LEAST_TRIPS = 4, STATES_IN_SBUF = 8 };

// Whether it makes many short steps.
static bool is_short(const NestLoop *loop) {
  return loop && loop->last - loop->first < MOST_NESTS &&
         (!loop->trips || loop->trips >= LEAST_TRIPS);
}

bool is_recurrent_state(const Uses *uses, const Tensor *tensor, const Target *target) {
  if (tensor_bytes(tensor) * STATES_IN_SBUF > PARTITIONS * target->sbuf_partition_bytes)
    return false;
  FOR_EACH (writer, uses_of(uses, tensor)->writers) {
    if (!is_short((*writer)->loop) || !nest_copied_tensor((*writer)->stmt->nest))
      continue;
    FOR_EACH (reader, uses_of(uses, tensor)->readers)
      if ((*reader)->loop == (*writer)->loop && nest_count((*reader)->stmt->nest, NODE_CONTRACT))
        return true;
  }
  return false;
}

bool is_read_at_each_step(const Uses *uses, const Tensor *tensor) {
  const NestUses *own = uses_of(uses, tensor);
  FOR_EACH (reader, own->readers) {
    const LoopNest *nest = (*reader)->stmt->nest;
    int load = nest_find_load(nest, tensor, 0);
    if (is_short((*reader)->loop) && load >= 0 && !nest->nodes.items[load].arg_count)
      return !own->writers.count;
  }
  return false;
}

static void rename_tensor(const NestSites *sites, const Tensor *from, Tensor *to) {
  FOR_EACH (site, *sites)
    FOR_EACH (node, (*site)->stmt->nest->nodes)
      if (node_has_access(node) && node->access->tensor == from)
        node->access->tensor = to;
}

void detach_states(Context *context, Function *function, const Target *target) {
  Uses uses = uses_find(context, function);
  FOR_EACH (entry, function->outputs) {
    Tensor *output = *entry;
    NestUses *own = uses_of(&uses, output);
    if (own->is_pinned || !is_recurrent_state(&uses, output, target))
      continue;
    Tensor *state = tensor_create(context, function, NULL, output->dtype, &output->shape);
    rename_tensor(&own->readers, output, state);
    rename_tensor(&own->writers, output, state);
    NestWriter writer = {context, function, .block = &function->body,
                         .location = own->writers.items[0]->stmt->location};
    write_copy_nest(&writer, state, output);
    own->writers.count = 0; // it may be listed twice
  }
}

typedef struct Alternation {
  Context *context;
  Function *function;
  Uses uses;
  Loop *loop;
  Tensors pairs;          // each next state, and then the state that it is copied to
  const AffineExpr *trip; // that the nests being written stand for
} Alternation;

// Whether each trip computes the tensor anew, and nothing outside the loop knows of it.
static bool is_temporary(const Alternation *self, const Tensor *tensor) {
  const NestUses *uses = uses_of(&self->uses, tensor);
  if (tensor->kind != TENSOR_INTERNAL || uses->is_pinned || uses->writers.count != 1)
    return false;
  const NestSite *writer = uses->writers.items[0];
  FOR_EACH (reader, uses->readers)
    if ((*reader)->block != writer->block || (*reader)->position <= writer->position)
      return false;
  FOR_EACH_STORE (store, writer->stmt->nest)
    if (store->access->tensor == tensor && store->arg_count > 1)
      return false;
  return writer->block == &self->loop->body;
}

// Takes the copies at the end of the body, and returns how many nests come before them.
static int find_pairs(Alternation *self) {
  const Block *body = &self->loop->body;
  int count = body->count;
  for (self->pairs.count = 0; count > 1; count--) {
    const LoopNest *nest = body->items[count - 1]->nest;
    Tensor *next = nest_copied_tensor(nest), *state = nest_store(nest)->access->tensor;
    if (!next || next->dtype != state->dtype || !is_temporary(self, next) ||
        state->kind != TENSOR_INTERNAL || uses_of(&self->uses, state)->is_pinned ||
        tensors_contain(&self->pairs, next) || tensors_contain(&self->pairs, state))
      break;
    PUSH(self->context, self->pairs, next);
    PUSH(self->context, self->pairs, state);
  }
  return count;
}

static void exchange_pairs(const Alternation *self, const LoopNest *nest) {
  FOR_EACH (node, nest->nodes) {
    for (int i = 0; node_has_access(node) && i < self->pairs.count; i++) {
      if (node->access->tensor == self->pairs.items[i]) {
        node->access->tensor = self->pairs.items[i ^ 1];
        break;
      }
    }
  }
}

static const AffineExpr *present_trip(const AffineAxis *axis, void *data) {
  const Alternation *self = data;
  return axis == self->loop->axis ? self->trip : NULL;
}

static void append_trip(Alternation *self, int count, const AffineExpr *trip, bool is_second,
                        Block *to) {
  self->trip = trip;
  for (int i = 0; i < count; i++) {
    const Stmt *original = self->loop->body.items[i];
    Stmt *stmt = stmt_create(self->context, self->function, STMT_NEST, original->location);
    stmt->nest = nest_clone(self->context, original->nest);
    FOR_EACH (node, stmt->nest->nodes)
      if (node->kind == NODE_COUNTER)
        node->count = affine_map_axes(self->context, node->count, present_trip, self);
    if (is_second)
      exchange_pairs(self, stmt->nest);
    PUSH(self->context, *to, stmt);
  }
}

// 0 unless it is a short loop of nests alone, counted from zero.
static int64_t count_trips(const Stmt *stmt) {
  if (stmt->kind != STMT_LOOP || stmt->loop.body.count > MOST_NESTS)
    return 0;
  FOR_EACH (inner, stmt->loop.body)
    if ((*inner)->kind != STMT_NEST)
      return 0;
  const AffineAxis *axis = stmt->loop.axis;
  bool is_plain =
      affine_is_number(axis->lb, 0) && affine_is_constant(axis->ub) && axis->stride == 1;
  return is_plain ? axis->ub->constant : 0;
}

// An odd trip goes after the loop, and leaves the states in the other tensors for all that follows.
static bool alternate(Alternation *self, Stmt *stmt, Block *block) {
  Context *context = self->context;
  int64_t trips = count_trips(stmt);
  self->loop = &stmt->loop;
  int count = trips >= LEAST_TRIPS ? find_pairs(self) : 0;
  if (!count || !self->pairs.count)
    return false;
  if (trips % 2) {
    append_trip(self, count, affine_constant(context, trips - 1), false, block);
    int last = uses_of(&self->uses, self->pairs.items[0])->writers.items[0]->loop->last;
    FOR_EACH (site, self->uses.sites)
      if ((*site)->position > last)
        exchange_pairs(self, (*site)->stmt->nest);
  }
  Loop pairs = {axis_create(context, self->function, self->loop->axis->lb,
                            affine_constant(context, trips / 2), 1)};
  const AffineExpr *first = affine_scale(context, affine_axis(context, pairs.axis), 2);
  append_trip(self, count, first, false, &pairs.body);
  append_trip(self, count, affine_offset(context, first, 1), true, &pairs.body);
  self->loop->axis = pairs.axis;
  self->loop->body = pairs.body;
  return true;
}

void alternate_states(Context *context, Function *function, const CompileOptions *options) {
  if (options->level < 2)
    return;
  Alternation self = {context, function, uses_find(context, function)};
  Block body = {0};
  FOR_EACH (stmt, function->body) {
    PUSH(context, body, *stmt);
    if (alternate(&self, *stmt, &body))
      self.uses = uses_find(context, function);
  }
  function->body = body;
}
