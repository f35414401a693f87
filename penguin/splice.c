#include "penguin/splice.h"

#include "penguin/clone.h"
#include "support/isa_table.h"

typedef struct Splicer {
  Splice splice;
  int first_axis;
  const AffineAxis **axes; // the copies, by the part's ids
  Stmt **stmts;
} Splicer;

void splice_tensor(const Splice *splice, const Tensor *tensor, Tensor *heir) {
  Tensor copy = *tensor;
  copy.id = splice->tensors[tensor->id] = heir->id;
  copy.name = heir->name;
  copy.attributes = attributes_clone(splice->context, &tensor->attributes);
  *heir = copy;
}

static void copy_expression(const AffineExpr **place, void *data);

static const AffineAxis *copy_axis(const AffineAxis *axis, void *data) {
  const Splicer *self = data;
  if (!self->axes[axis->id]) {
    AffineAxis *copy = context_copy(self->splice.context, axis, 1, sizeof *axis);
    copy->id += self->first_axis;
    copy_expression(&copy->lb, data);
    copy_expression(&copy->ub, data);
    self->axes[axis->id] = copy;
  }
  return self->axes[axis->id];
}

static void copy_expression(const AffineExpr **place, void *data) {
  const Splicer *self = data;
  *place = affine_rename_axes(self->splice.context, *place, copy_axis, data);
}

static void copy_instruction(Splicer *self, IsaInstruction *isa) {
  isa->ins = context_copy(self->splice.context, isa->ins, isa->in_count, sizeof *isa->ins);
  isa->outs = context_copy(self->splice.context, isa->outs, isa->out_count, sizeof *isa->outs);
  FOR_EACH_ACCESS (access, i, isa)
    access->tensor = self->splice.tensors[access->tensor];
  isa_visit_expressions(isa, copy_expression, self);
}

static const Location *relocate(const Splice *splice, const Location *location) {
  size_t index = ((uintptr_t)location - (uintptr_t)splice->stand_ins) / sizeof *location;
  return index < (size_t)splice->location_count ? splice->locations[index] : location;
}

static void copy_block(Splicer *self, const Block *block, Block *into);

static Stmt *copy_stmt(Splicer *self, Stmt *original) {
  Stmt *stmt = self->stmts[original->id] =
      context_copy(self->splice.context, original, 1, sizeof *stmt);
  stmt->id = self->splice.whole->stmt_count++;
  stmt->location = relocate(&self->splice, stmt->location);
  switch (stmt->kind) {
  case STMT_INSTRUCTION: copy_instruction(self, &stmt->instruction); break;
  case STMT_LOOP: stmt->loop.axis = copy_axis(stmt->loop.axis, self); break;
  case STMT_WHILE: copy_expression(&stmt->repeat.condition.predicate.expr, self); break;
  case STMT_BRANCH: copy_expression(&stmt->branch.condition.predicate.expr, self); break;
  default: break;
  }
  for (int i = 0; stmt_block(stmt, i); i++) {
    *stmt_block(stmt, i) = (Block){0};
    copy_block(self, stmt_block(original, i), stmt_block(stmt, i));
  }
  return stmt;
}

static void copy_block(Splicer *self, const Block *block, Block *into) {
  RESERVE(self->splice.context, *into, into->count + block->count);
  FOR_EACH (stmt, *block)
    PUSH(self->splice.context, *into, copy_stmt(self, *stmt));
}

void splice_body(const Splice *splice, Block *into) {
  Context *context = splice->context;
  Function *whole = splice->whole;
  const Function *part = splice->part;
  Splicer self = {*splice, whole->axis_count,
                  NEW_ARRAY(context, const AffineAxis *, part->axis_count),
                  NEW_ARRAY(context, Stmt *, part->stmt_count)};
  whole->axis_count += part->axis_count;
  copy_block(&self, &part->body, into);
  FOR_EACH (edge, part->dep_edges) {
    DependencyEdge copy = {self.stmts[edge->src->id], self.stmts[edge->dst->id], edge->kind};
    if (copy.src && copy.dst)
      PUSH(context, whole->dep_edges, copy);
  }
}
