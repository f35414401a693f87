// Applies the stages: a statement of stage s runs s trips late, in a loop that is longer by the
// last.
#include "isel/pipeline/pipeline.h"
#include "support/numeric.h"

typedef struct Delayer {
  Context *context;
  Function *function;
  const bool *is_joined;     // by Stmt.id
  const AffineExpr **values; // by the id of an axis that has been replaced
} Delayer;

static const AffineExpr *new_value(const AffineAxis *axis, void *data) {
  return ((Delayer *)data)->values[axis->id];
}

static void rewrite(const AffineExpr **expr, void *data) {
  *expr = affine_map_axes(((Delayer *)data)->context, *expr, new_value, data);
}

// Returns the block in which `limit` >= 0.
static Block *append_guard(Delayer *delayer, Block *block, const Stmt *first, int stage,
                           const AffineExpr *limit) {
  Stmt *guard = stmt_create(delayer->context, delayer->function, STMT_BRANCH, first->location);
  guard->stage = stage;
  guard->branch.condition.predicate.expr = limit;
  PUSH(delayer->context, *block, guard);
  return &guard->branch.on_true;
}

// Returns the block for the stage that starts with `first`, where the old axis has `value`.
static Block *guard_stage(Delayer *delayer, Block *body, const Stmt *first, const AffineAxis *old,
                          const AffineExpr *value, int stages) {
  Context *context = delayer->context;
  Block *guarded = body;
  if (first->stage > 0)
    guarded =
        append_guard(delayer, guarded, first, first->stage, affine_sub(context, value, old->lb));
  if (first->stage < stages)
    guarded = append_guard(delayer, guarded, first, 0,
                           affine_offset(context, affine_sub(context, old->ub, value), -1));
  return guarded;
}

static void delay_statement(Delayer *delayer, Stmt *stmt, bool in_staged_loop);

// The loop inside, if this one is to be joined with it; otherwise NULL.
static Stmt *joined_with(const Delayer *delayer, const Stmt *loop) {
  return delayer->is_joined[loop->id] ? loop->loop.body.items[0] : NULL;
}

static Stmt *innermost_joined(const Delayer *delayer, Stmt *loop) {
  return joined_with(delayer, loop) ? innermost_joined(delayer, joined_with(delayer, loop)) : loop;
}

static int64_t trips_of(const AffineAxis *axis) {
  return ceil_div(axis->ub->constant - axis->lb->constant, axis->stride);
}

// The trips of a loop and of those that it is joined with.
static int64_t joined_trips(const Delayer *delayer, const Stmt *loop) {
  return loop ? trips_of(loop->loop.axis) * joined_trips(delayer, joined_with(delayer, loop)) : 1;
}

// The axes of joined loops are the digits of their common trip.
static void set_digits(Delayer *delayer, const Stmt *outermost, const AffineExpr *trip) {
  Context *context = delayer->context;
  for (const Stmt *loop = outermost; loop; loop = joined_with(delayer, loop)) {
    const AffineAxis *axis = loop->loop.axis;
    const AffineExpr *digit =
        affine_floor_div(context, trip, joined_trips(delayer, joined_with(delayer, loop)));
    delayer->values[axis->id] = affine_add_scaled(
        context, axis->lb, affine_modulo(context, digit, trips_of(axis)), axis->stride);
  }
}

static void delay_loop(Delayer *delayer, Stmt *stmt, const Loop *innermost) {
  Context *context = delayer->context;
  bool is_joined = innermost != &stmt->loop;
  AffineAxis old = *stmt->loop.axis;
  if (is_joined)
    old = (AffineAxis){old.id, old.name, affine_constant(context, 0),
                       affine_constant(context, joined_trips(delayer, stmt)), 1};
  rewrite(&old.lb, delayer);
  rewrite(&old.ub, delayer);
  int stages = last_stage(innermost), stage = -1;
  Loop loop = {axis_create(context, delayer->function, old.lb,
                           affine_offset(context, old.ub, stages * old.stride), old.stride)};
  Block *guarded = &loop.body;
  for (int i = 0; i < innermost->body.count; i++) {
    Stmt *inner = innermost->body.items[i];
    if (i == 0 || inner->stage != stage) {
      stage = inner->stage;
      const AffineExpr *value =
          affine_offset(context, affine_axis(context, loop.axis), -stage * old.stride);
      delayer->values[old.id] = value;
      if (is_joined)
        set_digits(delayer, stmt, value);
      guarded = guard_stage(delayer, &loop.body, inner, &old, value, stages);
    }
    inner->stage = 0;
    delay_statement(delayer, inner, true);
    PUSH(context, *guarded, inner);
  }
  for (const Stmt *done = stmt; done; done = is_joined ? joined_with(delayer, done) : NULL)
    delayer->values[done->loop.axis->id] = NULL;
  stmt->loop = loop;
}

static void delay_statement(Delayer *delayer, Stmt *stmt, bool in_staged_loop) {
  if (stmt->kind == STMT_LOOP) {
    // The axis of a loop that never runs has no true range for a delay to widen.
    const AffineAxis *axis = stmt->loop.axis;
    if (in_staged_loop && affine_difference_range(delayer->context, axis->ub, axis->lb).high <= 0)
      stmt->loop.body.count = 0;
    const Loop *innermost = &innermost_joined(delayer, stmt)->loop;
    if (in_staged_loop || last_stage(innermost)) {
      delay_loop(delayer, stmt, last_stage(innermost) ? innermost : &stmt->loop);
      return;
    }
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

void apply_stages(const Pipeliner *pipeliner) {
  Function *function = pipeliner->function;
  Delayer delayer = {pipeliner->context, function, pipeliner->is_joined,
                     NEW_ARRAY(pipeliner->context, const AffineExpr *, function->axis_count)};
  FOR_EACH (stmt, function->body)
    delay_statement(&delayer, *stmt, false);
}
