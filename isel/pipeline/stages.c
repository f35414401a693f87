// Software pipelining.
//
// An engine runs in order. If its result goes to another engine and comes back within one trip, it
// idles meanwhile. Running the statements after the return a trip late fills the gap with the next
// trip's earlier work. Stages never decrease along a body, so each is a run of statements.
#include "isel/pipeline/pipeline.h"
#include "support/isa_table.h"
#include "support/numeric.h"

enum { LAST_STAGE = 3 };

// What went into a tile during the current stage.
typedef struct Lineage {
  const Stmt *stage_start;
  unsigned engines; // a bit for each
  Engine writer;
} Lineage;

typedef struct Stager {
  Context *context;
  const Function *function;
  const Sites *sites;
  Lineage *lineages;       // by Tensor.id
  const Site **seen_in;    // by Tensor.id: the loop whose bonds include the tensor
  int *bonds;              // by instruction: a stage cannot start after it until after this one
  const Stmt *stage_start; // the first statement of the current stage
} Stager;

void cancel_stages(const Site *loop) {
  FOR_EACH (stmt, loop->stmt->loop.body)
    (*stmt)->stage = 0;
}

// Registers, accumulators and generators pass values between instructions with no tile to rotate.
static bool has_hidden_state(const IsaInstruction *isa) {
  AccumulatorCommand command = isa_accumulator(isa);
  if (isa->opcode == OPCODE_RANDOM || isa->opcode == OPCODE_RANDOM_SEED ||
      isa->opcode == OPCODE_DROPOUT)
    return true;
  if (command != ACCUMULATOR_IDLE ||
      (isa->out_count > 1 && opcode_info(isa->opcode)->outs[1].shape == SHAPE_COLUMN))
    return isa_output(isa, 1) ? command != ACCUMULATOR_ZERO_ACCUMULATE
                              : command != ACCUMULATOR_IDLE;
  return isa->opcode == OPCODE_REGISTER_ALU || isa->opcode == OPCODE_REGISTER_LOAD ||
         isa->opcode == OPCODE_DEVICE_PRINT;
}

static bool can_rotate_in(const Site *loop, const Tensor *tensor, const TensorUses *uses) {
  return can_rotate(tensor, uses) && !tensor->placement.buffers && uses->loop == loop;
}

// A tensor that the loop changes and cannot rotate binds all of its uses there into one stage.
static void bind_uses(Stager *stager, const Site *loop, int tensor) {
  const TensorUses *uses = &stager->sites->tensors[tensor];
  if (stager->seen_in[tensor] == loop || !uses->is_written ||
      can_rotate_in(loop, stager->function->tensors.items[tensor], uses))
    return;
  stager->seen_in[tensor] = loop;
  int first = loop->end, last = 0;
  bool is_written = false;
  FOR_EACH (use, uses->uses) {
    if (site_contains(loop, use->site)) {
      first = min64(first, use->site->first);
      last = use->site->first;
      is_written |= use->is_write;
    }
  }
  if (is_written)
    stager->bonds[first] = max64(stager->bonds[first], last);
}

// Returns false if the loop cannot be staged at all.
static bool find_bonds(Stager *stager, const Site *loop) {
  if (!loop->is_overlapped || loop->is_dynamic || loop->trips < 2 || is_long(loop) || is_long(loop))
    return false;
  for (int at = loop->first; at < loop->end; at++) {
    const IsaInstruction *isa = &stager->sites->instructions.items[at]->stmt->instruction;
    if (has_hidden_state(isa))
      return false;
    stager->bonds[at] = at > loop->first ? stager->bonds[at - 1] : 0;
    for (int i = 0; i < isa->in_count + isa->out_count; i++)
      if (operand_access(isa, i))
        bind_uses(stager, loop, operand_access(isa, i)->tensor);
  }
  return true;
}

static bool can_start_stage(const Stager *stager, const Site *loop, const Site *site) {
  return site->first == loop->first || stager->bonds[site->first - 1] < site->first;
}

static const Lineage *lineage_of_input(const Stager *stager, const IsaInstruction *isa, int i) {
  const Lineage *lineage = isa_input(isa, i) ? &stager->lineages[isa_input(isa, i)->tensor] : NULL;
  return lineage && lineage->stage_start == stager->stage_start ? lineage : NULL;
}

static bool awaits_round_trip(const Stager *stager, const Site *site) {
  for (int at = site->first; at < site->end; at++) {
    const IsaInstruction *isa = &stager->sites->instructions.items[at]->stmt->instruction;
    for (int i = 0; i < isa->in_count && isa->engine != ENGINE_DMA; i++) {
      const Lineage *input = lineage_of_input(stager, isa, i);
      if (input && input->writer != isa->engine && (input->engines >> isa->engine & 1))
        return true;
    }
  }
  return false;
}

static void trace_lineage(Stager *stager, const Site *site) {
  for (int at = site->first; at < site->end; at++) {
    const IsaInstruction *isa = &stager->sites->instructions.items[at]->stmt->instruction;
    Lineage result = {stager->stage_start, 1U << isa->engine, isa->engine};
    for (int i = 0; i < isa->in_count; i++)
      if (lineage_of_input(stager, isa, i))
        result.engines |= lineage_of_input(stager, isa, i)->engines;
    for (int i = 0; i < isa->out_count; i++)
      if (isa_output(isa, i))
        stager->lineages[isa_output(isa, i)->tensor] = result;
  }
}

static void cut_at_round_trips(Stager *stager, const Site *loop) {
  const Block *body = &loop->stmt->loop.body;
  int stage = 0;
  stager->stage_start = body->items[0];
  FOR_EACH (stmt, *body) {
    const Site *site = site_of(stager->sites, *stmt);
    if (stage < LAST_STAGE && can_start_stage(stager, loop, site) &&
        awaits_round_trip(stager, site)) {
      stage++;
      stager->stage_start = *stmt;
    }
    (*stmt)->stage = stage;
    trace_lineage(stager, site);
  }
}

static bool has_legal_stages(const Stager *stager, const Site *loop) {
  int stage = 0;
  FOR_EACH (stmt, loop->stmt->loop.body) {
    if ((*stmt)->stage < stage ||
        ((*stmt)->stage > stage && !can_start_stage(stager, loop, site_of(stager->sites, *stmt))))
      return false;
    stage = (*stmt)->stage;
  }
  return stage > 0 && stage <= LAST_STAGE;
}

void choose_stages(Context *context, const Function *function, const Sites *sites) {
  Stager stager = {context,
                   function,
                   sites,
                   NEW_ARRAY(context, Lineage, function->tensors.count),
                   NEW_ARRAY(context, const Site *, function->tensors.count),
                   NEW_ARRAY(context, int, sites->instructions.count)};
  FOR_EACH (item, sites->loops) {
    const Site *loop = *item;
    if (loop->first == loop->end || !find_bonds(&stager, loop))
      cancel_stages(loop);
    else if (!has_legal_stages(&stager, loop))
      cut_at_round_trips(&stager, loop);
  }
}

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
