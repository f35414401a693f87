#include "sim/timing/program.h"

#include <inttypes.h>
#include <math.h>

#include "sim/errors.h"
#include "support/numeric.h"

enum {
  DEFAULT_INSTRUCTION_LIMIT = 2000000000,
  DEFAULT_TRIP_LIMIT = 1000000,
  // By default a loop with a long body stops sooner, once it is past both of these.
  LONG_LOOP_TRIPS = 1000,
  LONG_LOOP_INSTRUCTIONS = 50000000,
};

typedef struct Flattener {
  BirCheck check;
  Step **steps; // by statement
  StreamProgram *stream;
  int own_steps;
} Flattener;

static int emit(Flattener *flattener, Code code) {
  PUSH(flattener->check.context, flattener->stream->code, code);
  return flattener->stream->code.count - 1;
}

static void jump_here(Flattener *flattener, int from) {
  flattener->stream->code.items[from].target = flattener->stream->code.count;
}

static bool flatten_instruction(Flattener *flattener, const BirStmt *stmt) {
  const IsaInstruction *isa = &stmt->instruction.isa;
  StreamProgram *stream = flattener->stream;
  bool is_own =
      isa->engine == stream->engine && (isa->engine != ENGINE_DMA || isa->queue == stream->queue);
  if (!is_own && isa->engine != ENGINE_ALL)
    return false;
  flattener->own_steps += is_own;
  flattener->check.stmt = stmt;
  if (!flattener->steps[stmt->id])
    flattener->steps[stmt->id] = step_create(&flattener->check);
  stream->most_operands = (int)max64(stream->most_operands, isa->in_count + isa->out_count);
  emit(flattener, (Code){CODE_STEP, .stmt = stmt, .step = flattener->steps[stmt->id]});
  return true;
}

static bool flatten_block(Flattener *flattener, const BirBlock *block);

static bool flatten_loop(Flattener *flattener, const BirStmt *stmt) {
  const BirAxis *axis = stmt->loop.axis;
  int counter = flattener->stream->counter_count++;
  int enter =
      emit(flattener, (Code){CODE_LOOP_ENTER, .counter = counter, .stmt = stmt,
                             .registers = affine_registers(axis->lb) | affine_registers(axis->ub)});
  bool has_work = flatten_block(flattener, &stmt->loop.body);
  emit(flattener, (Code){CODE_LOOP_NEXT, .target = enter + 1, .counter = counter, .stmt = stmt});
  jump_here(flattener, enter);
  return has_work;
}

static bool flatten_while(Flattener *flattener, const BirStmt *stmt) {
  int counter = flattener->stream->counter_count;
  flattener->stream->counter_count += 2; // its trips, and the instructions run before it
  int enter = emit(flattener, (Code){CODE_WHILE_ENTER, .counter = counter, .stmt = stmt});
  bool has_work = flatten_block(flattener, &stmt->repeat.test);
  int test = emit(flattener, (Code){CODE_WHILE_TEST, .counter = counter, .stmt = stmt,
                                    .registers = affine_registers(stmt->repeat.condition.expr)});
  has_work |= flatten_block(flattener, &stmt->repeat.body);
  emit(flattener, (Code){CODE_JUMP, .target = enter + 1, .stmt = stmt});
  jump_here(flattener, test);
  return has_work;
}

static bool flatten_branch(Flattener *flattener, const BirStmt *stmt) {
  int test = emit(flattener, (Code){CODE_BRANCH, .stmt = stmt,
                                    .registers = affine_registers(stmt->branch.condition.expr)});
  bool has_work = flatten_block(flattener, &stmt->branch.on_true);
  int skip = emit(flattener, (Code){CODE_JUMP, .stmt = stmt});
  jump_here(flattener, test);
  has_work |= flatten_block(flattener, &stmt->branch.on_false);
  jump_here(flattener, skip);
  return has_work;
}

// Leaves out control flow that holds nothing for the stream.
static bool flatten_block(Flattener *flattener, const BirBlock *block) {
  static bool (*const FLATTEN[])(Flattener *,
                                 const BirStmt *) = {[BIR_INSTRUCTION] = flatten_instruction,
                                                     [BIR_LOOP] = flatten_loop,
                                                     [BIR_WHILE] = flatten_while,
                                                     [BIR_BRANCH] = flatten_branch};
  int first = flattener->stream->code.count;
  FOR_EACH (stmt, *block) {
    int before = flattener->stream->code.count;
    if (!FLATTEN[(*stmt)->kind](flattener, *stmt))
      flattener->stream->code.count = before;
  }
  return flattener->stream->code.count > first;
}

static double middle_of(const AffineExpr *expr) {
  return ((double)expr->range.low + (double)expr->range.high) / 2;
}

static double expected_trips(const BirAxis *axis) {
  if (affine_uses_registers(axis->lb) || affine_uses_registers(axis->ub))
    return 1;
  return fmax(0, ceil((middle_of(axis->ub) - middle_of(axis->lb)) / (double)axis->stride));
}

static double expected_steps(const BirBlock *block) {
  double steps = 0;
  FOR_EACH (place, *block) {
    const BirStmt *stmt = *place;
    if (stmt->kind == BIR_INSTRUCTION)
      steps++;
    else if (stmt->kind == BIR_LOOP)
      steps += expected_trips(stmt->loop.axis) * fmax(1, expected_steps(&stmt->loop.body));
    else if (stmt->kind == BIR_WHILE)
      steps += (double)max64(stmt->repeat.expected_trips, 1) *
               (expected_steps(&stmt->repeat.test) + expected_steps(&stmt->repeat.body));
    else
      steps += (expected_steps(&stmt->branch.on_true) + expected_steps(&stmt->branch.on_false)) / 2;
  }
  return steps;
}

Program program_create(Context *context, const BirModule *module, const Target *target) {
  Program program = {.expected_steps = expected_steps(&module->body)};
  Flattener flattener = {.check = {context, module, target},
                         .steps = NEW_ARRAY(context, Step *, module->stmt_count)};
  for (int i = 0; i < MAX_STREAMS; i++) {
    StreamProgram stream = {(Engine)min64(i, ENGINE_DMA), (int)max64(i - ENGINE_DMA, 0)};
    flattener.stream = &stream;
    flattener.own_steps = 0;
    flatten_block(&flattener, &module->body);
    emit(&flattener, (Code){CODE_END});
    if (flattener.own_steps || stream.engine == ENGINE_SYNC)
      PUSH(context, program.streams, stream);
  }
  return program;
}

WalkRules walk_rules_create(Context *context, const BirModule *module, const Program *program,
                            const SimOptions *options, SimReport *report) {
  double limit =
      (double)(options->instruction_limit ? options->instruction_limit : DEFAULT_INSTRUCTION_LIMIT);
  if (program->expected_steps > limit)
    fail(context, NULL, NCC_TOO_MANY_INSTRUCTIONS,
         "the program runs about %.1e instructions, and the limit is %.1e; use a smaller model or "
         "fewer trips, or raise --instruction-limit",
         program->expected_steps, limit);
  return (WalkRules){.trip_limit = options->trip_limit ? options->trip_limit : DEFAULT_TRIP_LIMIT,
                     .stops_long_loops = !options->trip_limit,
                     .most_work = (int64_t)fmin(2 * limit * module->cores, 0x1p62),
                     .has_assumption = NEW_ARRAY(context, bool, module->stmt_count),
                     .report = report};
}

void walker_start(Walker *walker, const BirCheck *check, const StreamProgram *program) {
  walker->code = walker->at = program->code.items;
  walker->axes = NEW_ARRAY(check->context, int64_t, check->module->axis_count);
  walker->counters = NEW_ARRAY(check->context, int64_t, program->counter_count);
  walker->values = (AffineValues){walker->axes, walker->registers};
  walker->check = *check;
  walker->check.values = &walker->values;
}

static bool depends_on_data(const Walker *walker) {
  return walker->at->registers & walker->unknown_registers;
}

static void assume(const Walker *walker, const WalkRules *rules, const char *format,
                   int64_t value) {
  const BirStmt *stmt = walker->at->stmt;
  if (rules->has_assumption[stmt->id])
    return;
  rules->has_assumption[stmt->id] = true;
  Text text = text_create(walker->check.context);
  const Location *where = stmt->location;
  text_puts(&text, where && where->op_name ? where->op_name : bir_describe(text.context, stmt));
  if (where && where->file && where->line)
    text_printf(&text, " (%s:%d)", where->file, where->line);
  text_puts(&text, " depends on data: assumed ");
  text_printf(&text, format, value);
  PUSH(text.context, rules->report->assumptions, text.data);
}

static void check_trips(Walker *walker, int64_t trips, int64_t limit) {
  walker->check.stmt = walker->at->stmt;
  if (trips > limit)
    bir_fail(&walker->check, NCC_TRIP_LIMIT,
             "it does not end within %" PRId64 " trips; check its condition, or raise --trip-limit",
             limit);
}

// Catches what the count made beforehand could not foresee, even trips that run nothing.
static void count_trip(Walker *walker, const WalkRules *rules) {
  if (++walker->trips + rules->report->instructions <= rules->most_work)
    return;
  walker->check.stmt = walker->at->stmt;
  bir_fail(&walker->check, NCC_TOO_MANY_INSTRUCTIONS,
           "the program has not ended after %.1e instructions and trips; check the bounds of its "
           "loops, or raise --instruction-limit",
           (double)rules->most_work);
}

static bool holds(const Walker *walker, BirAffinePredicate predicate) {
  int64_t value = evaluate(predicate.expr, &walker->values);
  return predicate.is_equality ? value == 0 : value >= 0;
}

// Each of these returns whether to jump.

static bool enter_loop(Walker *walker, const WalkRules *rules) {
  const BirAxis *axis = walker->at->stmt->loop.axis;
  int64_t first = evaluate(axis->lb, &walker->values), end = evaluate(axis->ub, &walker->values);
  walker->axes[axis->id] = first;
  walker->counters[walker->at->counter] = end;
  if (walker->at->registers) {
    int64_t trips = max64(0, ceil_div(end - first, axis->stride));
    check_trips(walker, trips, rules->trip_limit);
    if (depends_on_data(walker))
      assume(walker, rules, "%" PRId64 " trips, as if the data were 0", trips);
  }
  return first >= end;
}

static bool next_trip(Walker *walker, const WalkRules *rules) {
  count_trip(walker, rules);
  const BirAxis *axis = walker->at->stmt->loop.axis;
  walker->axes[axis->id] += axis->stride;
  return walker->axes[axis->id] < walker->counters[walker->at->counter];
}

static void enter_while(Walker *walker, const WalkRules *rules) {
  walker->counters[walker->at->counter] = 0;
  walker->counters[walker->at->counter + 1] = rules->report->instructions;
}

static int64_t while_limit(const Walker *walker, const WalkRules *rules, int64_t trip) {
  int64_t run = rules->report->instructions - walker->counters[walker->at->counter + 1];
  bool is_long = trip > LONG_LOOP_TRIPS && run > LONG_LOOP_INSTRUCTIONS;
  return rules->stops_long_loops && is_long ? trip - 1 : rules->trip_limit;
}

static bool leave_while(Walker *walker, const WalkRules *rules) {
  count_trip(walker, rules);
  const BirWhile *repeat = &walker->at->stmt->repeat;
  int64_t trip = ++walker->counters[walker->at->counter];
  if (depends_on_data(walker)) {
    bool is_counted = repeat->expected_trips >= 0;
    int64_t trips = is_counted ? repeat->expected_trips : 1;
    assume(walker, rules,
           is_counted ? "%" PRId64 " trips, from its counter"
                      : "%" PRId64 " trip, for want of a bound",
           trips);
    return trip > trips;
  }
  if (!holds(walker, repeat->condition))
    return true;
  if (trip > repeat->expected_trips)
    check_trips(walker, trip, while_limit(walker, rules, trip));
  return false;
}

static bool skip_branch(Walker *walker, const WalkRules *rules) {
  bool is_taken = holds(walker, walker->at->stmt->branch.condition);
  if (depends_on_data(walker) && !walker->at->stmt->branch.is_rare)
    assume(walker, rules, "the branch that runs when the data is %" PRId64, 0);
  return !is_taken;
}

Step *walker_find_step(Walker *walker, const WalkRules *rules) {
  for (;;) {
    const Code *code = walker->at;
    bool jumps = false;
    switch (code->kind) {
    case CODE_STEP: walker->check.stmt = code->stmt; return code->step;
    case CODE_END: return NULL;
    case CODE_LOOP_ENTER: jumps = enter_loop(walker, rules); break;
    case CODE_LOOP_NEXT: jumps = next_trip(walker, rules); break;
    case CODE_WHILE_ENTER: enter_while(walker, rules); break;
    case CODE_WHILE_TEST: jumps = leave_while(walker, rules); break;
    case CODE_BRANCH: jumps = skip_branch(walker, rules); break;
    case CODE_JUMP: jumps = true; break;
    }
    walker->at = jumps ? &walker->code[code->target] : code + 1;
  }
}
