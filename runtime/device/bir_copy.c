#include "runtime/device/bir_copy.h"

#include "support/isa_table.h"

enum { RECENT_COPIES = 1021 };

typedef struct Copier {
  Context *context;
  BirStmt *stmts;          // by id
  const AffineAxis **axes; // by id; NULL until it is met
  struct {                 // expressions and locations are much shared, mostly by neighbours
    const void *original;
    void *copy;
  } recent[RECENT_COPIES];
} Copier;

#define OWN_ITEMS(self, vector)                                                                    \
  ((vector).items =                                                                                \
       context_copy((self)->context, (vector).items, (vector).capacity = (vector).count,           \
                    sizeof(__typeof__(*(vector).items))))

static void own_text(Copier *self, const char **text) {
  *text = *text ? context_strdup(self->context, *text) : NULL;
}

// A shallow copy. It is new if the original has not been met lately.
static void *share(Copier *self, const void *original, size_t size, bool *is_new) {
  size_t slot = (uintptr_t)original % RECENT_COPIES;
  *is_new = self->recent[slot].original != original;
  if (*is_new)
    self->recent[slot].copy = context_copy(self->context, original, 1, size);
  self->recent[slot].original = original;
  return self->recent[slot].copy;
}

static void own_location(Copier *self, const Location **place) {
  bool is_new = false;
  Location *copy = *place ? share(self, *place, sizeof *copy, &is_new) : NULL;
  *place = copy;
  if (!is_new)
    return;
  own_text(self, &copy->file);
  own_text(self, &copy->op_name);
  own_text(self, &copy->source_file);
  own_text(self, &copy->module);
  own_location(self, &copy->parent);
}

static void own_expr(const AffineExpr **place, void *copier);

static void own_axis(Copier *self, const AffineAxis **place) {
  int id = (*place)->id;
  if (!self->axes[id]) {
    AffineAxis *copy = context_copy(self->context, *place, 1, sizeof *copy);
    self->axes[id] = copy;
    own_text(self, &copy->name);
    own_expr(&copy->lb, self);
    own_expr(&copy->ub, self);
  }
  *place = self->axes[id];
}

static void own_expr(const AffineExpr **place, void *copier) {
  if (!*place)
    return;
  bool is_new = false;
  AffineExpr *copy =
      share(copier, *place, sizeof *copy + (*place)->term_count * sizeof(AffineTerm), &is_new);
  *place = copy;
  for (AffineTerm *term = copy->terms; is_new && term < copy->terms + copy->term_count; term++) {
    own_expr(&term->left, copier);
    if (term->kind == TERM_AXIS)
      own_axis(copier, &term->axis);
    if (term->kind == TERM_MIN || term->kind == TERM_MAX)
      own_expr(&term->right, copier);
  }
}

static void own_attributes(Copier *self, IsaInstruction *isa) {
  for (const AttributeInfo *info = opcode_info(isa->opcode)->attributes; info->key; info++) {
    void *field = isa_attribute(&isa->attributes, info);
    CallAttributes *call = &isa->attributes.call;
    CoreGroups *groups = field;
    switch (info->kind) {
    case ISA_ATTRIBUTE_STRING: own_text(self, field); break;
    case ISA_ATTRIBUTE_GROUPS:
      groups->cores = context_copy(self->context, groups->cores,
                                   (size_t)groups->count * groups->size, sizeof(int));
      break;
    case ISA_ATTRIBUTE_ARGUMENTS:
      call->arguments =
          context_copy(self->context, call->arguments, call->argument_count, sizeof(Scalar));
      break;
    case ISA_ATTRIBUTE_EXPR: // which isa_visit_expressions finds
    case ISA_ATTRIBUTE_BOOL:
    case ISA_ATTRIBUTE_INT:
    case ISA_ATTRIBUTE_INT64:
    case ISA_ATTRIBUTE_ENUM:
    case ISA_ATTRIBUTE_STEPS: break;
    }
  }
}

static void own_instruction(Copier *self, BirInstruction *instruction) {
  IsaInstruction *isa = &instruction->isa;
  isa->ins = context_copy(self->context, isa->ins, isa->in_count, sizeof(IsaOperand));
  isa->outs = context_copy(self->context, isa->outs, isa->out_count, sizeof(IsaOperand));
  isa_visit_expressions(isa, own_expr, self);
  own_attributes(self, isa);
  OWN_ITEMS(self, instruction->waits);
  FOR_EACH (wait, instruction->waits) {
    own_expr(&wait->semaphore, self);
    own_expr(&wait->value, self);
  }
  own_expr(&instruction->update.semaphore, self);
  own_expr(&instruction->update.value, self);
  OWN_ITEMS(self, instruction->dependencies);
  FOR_EACH (dependency, instruction->dependencies)
    dependency->producer = &self->stmts[dependency->producer->id];
}

static void own_block(Copier *self, BirBlock *block) {
  OWN_ITEMS(self, *block);
  FOR_EACH (place, *block) {
    BirStmt *stmt = &self->stmts[(*place)->id];
    *stmt = **place;
    *place = stmt;
    own_location(self, &stmt->location);
    switch (stmt->kind) {
    case BIR_INSTRUCTION: own_instruction(self, &stmt->instruction); break;
    case BIR_LOOP:
      own_axis(self, &stmt->loop.axis);
      own_block(self, &stmt->loop.body);
      break;
    case BIR_WHILE:
      own_expr(&stmt->repeat.condition.expr, self);
      own_block(self, &stmt->repeat.test);
      own_block(self, &stmt->repeat.body);
      break;
    case BIR_BRANCH:
      own_expr(&stmt->branch.condition.expr, self);
      own_block(self, &stmt->branch.on_true);
      own_block(self, &stmt->branch.on_false);
      break;
    }
  }
}

BirModule *bir_copy(Context *context, const BirModule *module) {
  Copier *self = &(Copier){context, NEW_ARRAY(context, BirStmt, module->stmt_count),
                           NEW_ARRAY(context, const AffineAxis *, module->axis_count)};
  BirModule *copy = context_copy(context, module, 1, sizeof *module);
  own_text(self, &copy->name);
  own_text(self, &copy->target_spec);
  OWN_ITEMS(self, copy->inputs);
  OWN_ITEMS(self, copy->outputs);
  OWN_ITEMS(self, copy->allocations);
  FOR_EACH (allocation, copy->allocations) {
    own_text(self, &allocation->name);
    OWN_ITEMS(self, allocation->sharding.offsets);
    if (allocation->data)
      allocation->data = context_copy(context, allocation->data, bir_tensor_bytes(allocation), 1);
  }
  own_block(self, &copy->body);
  copy->load = module->load ? bir_copy(context, module->load) : NULL;
  return copy;
}
