// Applies the stages: a statement of stage s runs s trips late, in a loop that is longer by the
// last.
#include "isel/pipeline/pipeline.h"
#include "support/isa_table.h"

typedef struct Delayer {
  Context *context;
  Function *function;
  const AffineExpr **values; // by the id of an axis that has been replaced
} Delayer;

static const AffineExpr *new_value(const AffineAxis *axis, void *data) {
  return ((Delayer *)data)->values[axis->id];
}

static void rewrite(const AffineExpr **expr, void *data) {
  *expr = affine_map_axes(((Delayer *)data)->context, *expr, new_value, data);
}

// Returns the block in which `limit` >= 0.
static Block *append_guard(Delayer *delayer, Block *block, const Stmt *first,
                           const AffineExpr *limit) {
  Stmt *guard = stmt_create(delayer->context, delayer->function, STMT_BRANCH, first->location);
  guard->branch.condition.predicate.expr = limit;
  PUSH(delayer->context, *block, guard);
  return &guard->branch.on_true;
}

static void delay_statement(Delayer *delayer, Stmt *stmt, bool in_staged_loop);

static void delay_loop(Delayer *delayer, Loop *loop) {
  Context *context = delayer->context;
  AffineAxis old = *loop->axis;
  rewrite(&old.lb, delayer);
  rewrite(&old.ub, delayer);
  int stages = last_stage(loop), stage = -1;
  loop->axis = axis_create(context, delayer->function, old.lb,
                           affine_offset(context, old.ub, stages * old.stride), old.stride);
  Block body = loop->body, *guarded = NULL;
  loop->body = (Block){0};
  FOR_EACH (stmt, body) {
    if (!guarded || (*stmt)->stage != stage) {
      stage = (*stmt)->stage;
      const AffineExpr *value =
          affine_offset(context, affine_axis(context, loop->axis), -stage * old.stride);
      delayer->values[old.id] = value;
      guarded = &loop->body;
      if (stage > 0)
        guarded = append_guard(delayer, guarded, *stmt, affine_sub(context, value, old.lb));
      if (stage < stages)
        guarded = append_guard(delayer, guarded, *stmt,
                               affine_offset(context, affine_sub(context, old.ub, value), -1));
      if (stages > 0)
        loop->body.items[loop->body.count - 1]->stage = stage;
    }
    (*stmt)->stage = 0;
    delay_statement(delayer, *stmt, true);
    PUSH(context, *guarded, *stmt);
  }
  delayer->values[old.id] = NULL;
}

static void delay_statement(Delayer *delayer, Stmt *stmt, bool in_staged_loop) {
  if (stmt->kind == STMT_LOOP && (in_staged_loop || last_stage(&stmt->loop))) {
    delay_loop(delayer, &stmt->loop);
    return;
  }
  if (in_staged_loop && stmt->kind == STMT_INSTRUCTION)
    isa_visit_expressions(&stmt->instruction, rewrite, delayer);
  if (in_staged_loop && stmt->kind == STMT_BRANCH)
    rewrite(&stmt->branch.condition.predicate.expr, delayer);
  for (int i = 0; stmt_block(stmt, i); i++) {
    FOR_EACH (inner, *stmt_block(stmt, i))
      delay_statement(delayer, *inner, in_staged_loop);
  }
}

void apply_stages(Context *context, Function *function) {
  Delayer delayer = {context, function,
                     NEW_ARRAY(context, const AffineExpr *, function->axis_count)};
  FOR_EACH (stmt, function->body)
    delay_statement(&delayer, *stmt, false);
}
