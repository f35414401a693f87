#include "isel/pipeline/twins.h"

#include "isel/allocate/pack.h"
#include "support/form.h"
#include "support/numeric.h"

typedef struct OriginalScope {
  const Site *site;
  const int *tensors; // in the order of their first uses
} OriginalScope;

typedef struct TwinFinder {
  const Function *function;
  const Sites *sites;
  Twins twins;
  Form form;
  VECTOR(OriginalScope) originals; // by form
  // By instruction position: the bytes of the tiles that are live there and outlast their nests.
  int64_t *lasting[MEMORY_COUNT];
} TwinFinder;

static void count_lasting_tiles(TwinFinder *self, const Target *target) {
  int count = self->sites->instructions.count;
  for (MemorySpace space = MEMORY_SBUF; space <= MEMORY_PSUM; space++)
    self->lasting[space] = NEW_ARRAY(self->form.context, int64_t, count + 1);
  FOR_EACH (item, self->function->tensors) {
    Tensor *tile = *item;
    if (tile->placement.space == MEMORY_HBM || !self->sites->tensors[tile->id].uses.count)
      continue;
    Slot slot =
        slot_for(self->sites, tile, buffer_bytes(tile, target) * max64(1, tile->placement.buffers));
    if (is_within_nest(self->sites, &slot))
      continue;
    self->lasting[tile->placement.space][slot.first] += slot.bytes;
    self->lasting[tile->placement.space][slot.last + 1] -= slot.bytes;
  }
  for (MemorySpace space = MEMORY_SBUF; space <= MEMORY_PSUM; space++)
    for (int at = 1; at < count; at++)
      self->lasting[space][at] += self->lasting[space][at - 1];
}

static void describe_statement(TwinFinder *self, Stmt *stmt) {
  Form *form = &self->form;
  const Site *site = site_of(self->sites, stmt);
  form_add(form, stmt->kind);
  form_add(form, stmt->stage);
  if (stmt->kind == STMT_INSTRUCTION) {
    form_add_instruction(form, &stmt->instruction);
    form_add(form, self->lasting[MEMORY_SBUF][site->first]);
    form_add(form, self->lasting[MEMORY_PSUM][site->first]);
  } else if (stmt->kind == STMT_LOOP) {
    form_add_axis(form, stmt->loop.axis);
    form_add(form, site->is_dynamic);
  } else if (stmt->kind == STMT_BRANCH) {
    form_add_predicate(form, stmt->branch.condition.predicate);
  }
  for (int i = 0; stmt_block(stmt, i); i++) {
    form_add(form, stmt_block(stmt, i)->count);
    FOR_EACH (inner, *stmt_block(stmt, i))
      describe_statement(self, *inner);
  }
}

static void describe_tensor(TwinFinder *self, const Site *scope, const Tensor *tensor) {
  Form *form = &self->form;
  const TensorUses *uses = &self->sites->tensors[tensor->id];
  form_add(form, tensor->placement.space);
  form_add(form, uses->is_written);
  if (tensor->placement.space == MEMORY_HBM)
    return;
  form_add(form, uses->home && site_contains(scope, uses->home));
  form_add(form, tensor->is_carried);
  form_add(form, tensor->placement.buffers);
  form_add(form, tensor->placement.allocated ? tensor->placement.address : -1);
  form_add(form, tensor->dtype);
  form_add(form, tensor->shape.rank);
  for (int d = 0; d < tensor->shape.rank; d++)
    form_add(form, tensor->shape.dims[d]);
}

static void pair_statements(TwinFinder *self, Stmt *twin, Stmt *original) {
  self->twins.originals[twin->id] = site_of(self->sites, original);
  for (int i = 0; stmt_block(twin, i); i++)
    for (int j = 0; j < stmt_block(twin, i)->count; j++)
      pair_statements(self, stmt_block(twin, i)->items[j], stmt_block(original, i)->items[j]);
}

static void match_scope(TwinFinder *self, const Site *scope) {
  Form *form = &self->form;
  form_add(form, loop_iterations(scope->loop));
  describe_statement(self, scope->stmt);
  FOR_EACH (id, form->tensors.met)
    describe_tensor(self, scope, self->function->tensors.items[*id]);
  int count = form->tensors.met.count;
  const int *tensors = context_copy(form->context, form->tensors.met.items, count, sizeof(int));
  int number = form_finish(form);
  if (number == self->originals.count) {
    PUSH(form->context, self->originals, (OriginalScope){scope, tensors});
    return;
  }
  const OriginalScope *original = &self->originals.items[number];
  pair_statements(self, scope->stmt, original->site->stmt);
  for (int i = 0; i < count; i++)
    self->twins.tiles[tensors[i]] = original->tensors[i];
}

Twins find_twins(Context *context, const Function *function, const Sites *sites,
                 const Target *target) {
  TwinFinder self = {function,
                     sites,
                     {NEW_ARRAY(context, const Site *, function->stmt_count),
                      NEW_ARRAY(context, int, function->tensors.count)},
                     form_create(context, function->axis_count, function->tensors.count)};
  if (is_kernel(function)) // its own addresses and spills make each of its parts a case apart
    return self.twins;
  count_lasting_tiles(&self, target);
  for (int at = 0; at < sites->instructions.count; at = nest_at(sites, at)->end) {
    const Site *nest = nest_at(sites, at);
    if (nest->stmt->kind == STMT_SCOPE)
      match_scope(&self, nest);
  }
  return self.twins;
}
