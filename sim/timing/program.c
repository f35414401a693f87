#include "sim/timing/program.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "sim/errors.h"
#include "sim/timing/dataflow.h"
#include "support/numeric.h"

enum {
  DEFAULT_INSTRUCTION_LIMIT = 2000000000,
  DEFAULT_TRIP_LIMIT = 1000000,
  // By default a loop with a long body stops sooner, once it is past both of these.
  LONG_LOOP_TRIPS = 1000,
  LONG_LOOP_INSTRUCTIONS = 50000000,
  // An estimate past the default limit may simulate this many, to find what it can skip.
  TRIAL_INSTRUCTIONS = 1 << 24,
};

// Past this, not even skipping keeps the totals in 64 bits and the clock precise.
static const double MOST_SKIPPED_STEPS = 1e12;

typedef struct Flattener {
  Context *context;
  unsigned *streams; // by statement: a bit for each that has work in it
  StreamProgram *stream;
  int outer; // as in Code
} Flattener;

static int emit(Flattener *flattener, Code code) {
  code.outer = flattener->outer;
  PUSH(flattener->context, flattener->stream->code, code);
  return flattener->stream->code.count - 1;
}

static void jump_here(Flattener *flattener, int from) {
  flattener->stream->code.items[from].target = flattener->stream->code.count;
}

static unsigned stream_bit(Engine engine, int queue) {
  return engine == ENGINE_ALL ? ~0U : 1U << (engine + (engine == ENGINE_DMA ? queue : 0));
}

// Returns the streams that have work in a block, and adds to `owners` those that have their own.
static unsigned find_streams(const Flattener *flattener, const BirBlock *block, unsigned *owners) {
  unsigned all = 0;
  FOR_EACH (item, *block) {
    const BirStmt *stmt = *item;
    const IsaInstruction *isa = &stmt->instruction.isa;
    unsigned *streams = &flattener->streams[stmt->id];
    if (stmt->kind == BIR_INSTRUCTION) {
      *streams = stream_bit(isa->engine, isa->queue);
      *owners |= isa->engine == ENGINE_ALL ? 0 : *streams;
    }
    for (int i = 0; bir_block(stmt, i); i++)
      *streams |= find_streams(flattener, bir_block(stmt, i), owners);
    all |= *streams;
  }
  return all;
}

static void flatten_instruction(Flattener *flattener, const BirStmt *stmt) {
  const IsaInstruction *isa = &stmt->instruction.isa;
  StreamProgram *stream = flattener->stream;
  stream->most_operands = (int)max64(stream->most_operands, isa->in_count + isa->out_count);
  emit(flattener, (Code){CODE_STEP, .stmt = stmt});
}

static void flatten_block(Flattener *flattener, const BirBlock *block);

static void flatten_loop(Flattener *flattener, const BirStmt *stmt) {
  int counter = flattener->stream->counter_count++;
  int enter = emit(flattener, (Code){CODE_LOOP_ENTER, .counter = counter, .stmt = stmt,
                                     .registers = bir_deciding_registers(stmt)});
  flattener->outer = enter;
  flatten_block(flattener, &stmt->loop.body);
  emit(flattener, (Code){CODE_LOOP_NEXT, .target = enter + 1, .counter = counter, .stmt = stmt});
  jump_here(flattener, enter);
}

static void flatten_while(Flattener *flattener, const BirStmt *stmt) {
  int counter = flattener->stream->counter_count;
  flattener->stream->counter_count += 2; // its trips, and the instructions run before it
  int enter = emit(flattener, (Code){CODE_WHILE_ENTER, .counter = counter, .stmt = stmt});
  flattener->outer = enter;
  flatten_block(flattener, &stmt->repeat.test);
  int test = emit(flattener, (Code){CODE_WHILE_TEST, .counter = counter, .stmt = stmt,
                                    .registers = bir_deciding_registers(stmt)});
  flatten_block(flattener, &stmt->repeat.body);
  emit(flattener, (Code){CODE_JUMP, .target = enter + 1, .stmt = stmt});
  jump_here(flattener, test);
}

static void flatten_branch(Flattener *flattener, const BirStmt *stmt) {
  int test =
      emit(flattener, (Code){CODE_BRANCH, .stmt = stmt, .registers = bir_deciding_registers(stmt)});
  flatten_block(flattener, &stmt->branch.on_true);
  int skip = emit(flattener, (Code){CODE_JUMP, .stmt = stmt});
  jump_here(flattener, test);
  flatten_block(flattener, &stmt->branch.on_false);
  jump_here(flattener, skip);
}

// Leaves out control flow that holds nothing for the stream.
static void flatten_block(Flattener *flattener, const BirBlock *block) {
  static void (*const FLATTEN[])(Flattener *,
                                 const BirStmt *) = {[BIR_INSTRUCTION] = flatten_instruction,
                                                     [BIR_LOOP] = flatten_loop,
                                                     [BIR_WHILE] = flatten_while,
                                                     [BIR_BRANCH] = flatten_branch};
  unsigned own = stream_bit(flattener->stream->engine, flattener->stream->queue);
  FOR_EACH (stmt, *block) {
    int outer = flattener->outer;
    if (flattener->streams[(*stmt)->id] & own)
      FLATTEN[(*stmt)->kind](flattener, *stmt);
    flattener->outer = outer;
  }
}

static double middle_of(const AffineExpr *expr) {
  return ((double)expr->range.low + (double)expr->range.high) / 2;
}

static double expected_trips(const BirAxis *axis) {
  if (affine_uses_registers(axis->lb) || affine_uses_registers(axis->ub))
    return 1;
  return fmax(0, ceil((middle_of(axis->ub) - middle_of(axis->lb)) / (double)axis->stride));
}

typedef struct StepCount {
  Context *context;
  const BirModule *module;     // NULL to count every loop at its bound
  const bool *depends_on_data; // by statement; NULL until it is asked for
} StepCount;

// What the compiler counted is only a bound where data has a say.
static double while_trips(StepCount *count, const BirStmt *stmt) {
  if (stmt->repeat.expected_trips <= 1)
    return 1;
  if (!count->module)
    return (double)stmt->repeat.expected_trips;
  if (!count->depends_on_data) {
    Dataflow flow = dataflow_create(count->context, count->module);
    count->depends_on_data = dataflow_unknown(&flow, &(SimOptions){0});
  }
  return count->depends_on_data[stmt->id] ? 1 : (double)stmt->repeat.expected_trips;
}

static double expected_steps(StepCount *count, const BirBlock *block) {
  double steps = 0;
  FOR_EACH (place, *block) {
    const BirStmt *stmt = *place;
    if (stmt->kind == BIR_INSTRUCTION)
      steps++;
    else if (stmt->kind == BIR_LOOP)
      steps += expected_trips(stmt->loop.axis) * fmax(1, expected_steps(count, &stmt->loop.body));
    else if (stmt->kind == BIR_WHILE)
      steps += while_trips(count, stmt) * (expected_steps(count, &stmt->repeat.test) +
                                           expected_steps(count, &stmt->repeat.body));
    else if (stmt->branch.is_rare)
      steps += expected_steps(count, &stmt->branch.on_false);
    else
      steps += (expected_steps(count, &stmt->branch.on_true) +
                expected_steps(count, &stmt->branch.on_false)) /
               2;
  }
  return steps;
}

double block_steps(const BirBlock *block) { return expected_steps(&(StepCount){0}, block); }

FlatProgram program_create(Context *context, const BirModule *module) {
  FlatProgram program = {.expected_steps =
                             expected_steps(&(StepCount){context, module}, &module->body)};
  Flattener flattener = {context, .streams = NEW_ARRAY(context, unsigned, module->stmt_count),
                         .outer = -1};
  unsigned owners = stream_bit(ENGINE_SYNC, 0);
  find_streams(&flattener, &module->body, &owners);
  for (int i = 0; i < MAX_STREAMS; i++) {
    StreamProgram stream = {(Engine)min64(i, ENGINE_DMA), (int)max64(i - ENGINE_DMA, 0)};
    if (!(owners & stream_bit(stream.engine, stream.queue)))
      continue;
    flattener.stream = &stream;
    flatten_block(&flattener, &module->body);
    emit(&flattener, (Code){CODE_END});
    PUSH(context, program.streams, stream);
  }
  return program;
}

static _Noreturn void refuse_length(Context *context, double steps, double limit) {
  fail(context, NULL, NCC_TOO_MANY_INSTRUCTIONS,
       "the program runs about %.1e instructions, and the limit is %.1e; use a smaller model or "
       "fewer trips, or raise --instruction-limit",
       steps, limit);
}

WalkRules walk_rules_create(Context *context, const BirModule *module, const FlatProgram *program,
                            const SimOptions *options, Forecast *forecast, SimReport *report,
                            bool may_skip) {
  double limit =
      (double)(options->instruction_limit ? options->instruction_limit : DEFAULT_INSTRUCTION_LIMIT);
  double steps = program->expected_steps;
  if (steps > (may_skip && !options->instruction_limit ? MOST_SKIPPED_STEPS : limit))
    refuse_length(context, steps, limit);
  return (WalkRules){.trip_limit = options->trip_limit ? options->trip_limit : DEFAULT_TRIP_LIMIT,
                     .stops_long_loops = !options->trip_limit,
                     .most_work = steps > limit ? TRIAL_INSTRUCTIONS
                                                : (int64_t)fmin(2 * limit * module->cores, 0x1p62),
                     .excessive_steps = steps > limit ? steps : 0,
                     .steps = NEW_ARRAY(context, Step *, module->stmt_count),
                     .has_assumption = NEW_ARRAY(context, bool, module->stmt_count),
                     .forecast = forecast,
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

static void assume(const Walker *walker, const WalkRules *rules, int64_t trips, const char *what) {
  const BirStmt *stmt = walker->at->stmt;
  if (rules->has_assumption[stmt->id])
    return;
  rules->has_assumption[stmt->id] = true;
  Context *context = walker->check.context;
  Text text = text_create(context);
  text_printf(&text, "%s depends on data: assumed ", decision_title(context, stmt));
  if (trips >= 0)
    text_printf(&text, "%" PRId64 " trip%s, ", trips, trips == 1 ? "" : "s");
  text_puts(&text, what);
  FOR_EACH (earlier, rules->report->assumptions) // unrolling repeats a loop
    if (!strcmp(*earlier, text.data))
      return;
  PUSH(context, rules->report->assumptions, text.data);
}

// The trips of the current loop if its registers cannot tell, and otherwise -1. `bound` is negative
// if there is none.
static int64_t assumed_trips(const Walker *walker, const WalkRules *rules, int64_t bound) {
  const BirStmt *stmt = walker->at->stmt;
  Forecast *forecast = rules->forecast;
  if (forecast && forecast->loops[stmt->id].trips >= 0) {
    assume(walker, rules, forecast->loops[stmt->id].trips, "as given");
    return forecast->loops[stmt->id].trips;
  }
  if (!depends_on_data(walker))
    return -1;
  if (bound >= 0 && (bound <= rules->trip_limit || !forecast)) {
    if (stmt->kind == BIR_WHILE && stmt->repeat.expects_even_groups)
      assume(walker, rules, -1, "groups of even size");
    else
      assume(walker, rules, bound, "its upper bound");
    return bound;
  }
  if (forecast) {
    forecast->loops[stmt->id].is_unbounded = true;
    if (!forecast->is_pricing)
      fail(walker->check.context, stmt->location, NCC_UNKNOWN_TRIPS, "a loop has no bound");
  }
  assume(walker, rules, 1, "for want of a bound");
  return 1;
}

// Every stream that has work in a loop enters it, so one of them counts for all.
static void count_entry(const Walker *walker, const WalkRules *rules) {
  if (!rules->forecast)
    return;
  LoopForecast *loop = &rules->forecast->loops[walker->at->stmt->id];
  if (!loop->counter)
    loop->counter = walker;
  loop->entries += loop->counter == walker;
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
  if (++walker->trips + rules->report->instructions - rules->skipped_work <= rules->most_work)
    return;
  if (rules->excessive_steps)
    refuse_length(walker->check.context, rules->excessive_steps, DEFAULT_INSTRUCTION_LIMIT);
  walker->check.stmt = walker->at->stmt;
  bir_fail(&walker->check, NCC_TOO_MANY_INSTRUCTIONS,
           "the program has not ended after %.1e instructions and trips; check the bounds of its "
           "loops, or raise --instruction-limit",
           (double)rules->most_work);
}

static bool holds(const Walker *walker, BirAffinePredicate predicate) {
  if (walker->drift)
    drift_predicate(walker->drift, predicate);
  int64_t value = evaluate(predicate.expr, &walker->values);
  return predicate.is_equality ? value == 0 : value >= 0;
}

// The most trips that the ranges of a loop's bounds allow, or -1 if that is no limit to speak of.
static int64_t loop_bound(const Walker *walker, const WalkRules *rules, int64_t first) {
  const BirAxis *axis = walker->at->stmt->loop.axis;
  if (affine_registers(axis->lb) & walker->unknown_registers)
    first = axis->lb->range.low;
  double trips = ceil(((double)axis->ub->range.high - (double)first) / (double)axis->stride);
  return trips <= (double)min64(rules->trip_limit, DEFAULT_TRIP_LIMIT) &&
                 axis->ub->range.high < INT32_MAX && first > INT32_MIN
             ? (int64_t)fmax(trips, 0)
             : -1;
}

int64_t walker_trips_left(const Walker *walker, const Code *loop) {
  int64_t counter = walker->counters[loop->counter];
  if (loop->kind == CODE_WHILE_ENTER)
    return INT32_MAX - counter;
  const BirAxis *axis = loop->stmt->loop.axis;
  return ceil_div(counter - walker->axes[axis->id], axis->stride);
}

static void drift_into_loop(const Walker *walker, const BirAxis *axis) {
  Drift *drift = walker->drift;
  if (walker->at->registers) { // its trips are checked or assumed
    drift_require_still(drift, axis->lb);
    drift_require_still(drift, axis->ub);
  }
  drift->axes[axis->id] = drift_slope(drift, axis->lb);
  drift->counters[walker->at->counter] = drift_slope(drift, axis->ub);
}

static bool has_trips_left(const Walker *walker, const BirAxis *axis) {
  int64_t value = walker->axes[axis->id], end = walker->counters[walker->at->counter];
  const Drift *drift = walker->drift;
  if (drift && drift->horizon->periods)
    horizon_keep_sign(drift->horizon, value - end,
                      drift->axes[axis->id] - drift->counters[walker->at->counter]);
  return value < end;
}

// Each of these returns whether to jump.

static bool enter_loop(Walker *walker, const WalkRules *rules) {
  const BirAxis *axis = walker->at->stmt->loop.axis;
  int64_t first = evaluate(axis->lb, &walker->values), end = evaluate(axis->ub, &walker->values);
  if (walker->at->registers) {
    count_entry(walker, rules);
    int64_t trips = assumed_trips(walker, rules, loop_bound(walker, rules, first));
    if (trips >= 0)
      end = first + trips * axis->stride;
    else
      check_trips(walker, ceil_div(end - first, axis->stride), rules->trip_limit);
  }
  if (walker->drift)
    drift_into_loop(walker, axis);
  walker->axes[axis->id] = first;
  walker->counters[walker->at->counter] = end;
  return !has_trips_left(walker, axis);
}

static bool next_trip(Walker *walker, const WalkRules *rules) {
  count_trip(walker, rules);
  const BirAxis *axis = walker->at->stmt->loop.axis;
  walker->axes[axis->id] += axis->stride;
  return has_trips_left(walker, axis);
}

static void enter_while(Walker *walker, const WalkRules *rules) {
  count_entry(walker, rules);
  if (walker->drift)
    walker->drift->counters[walker->at->counter] = 0;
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
  int64_t trips = assumed_trips(walker, rules, repeat->expected_trips);
  const Drift *drift = walker->drift;
  if (drift && trips < 0) // the trip limits must see every trip
    drift->horizon->periods = 0;
  else if (drift)
    horizon_keep_sign(drift->horizon, trips - trip, -drift->counters[walker->at->counter]);
  if (trips >= 0)
    return trip > trips;
  if (!holds(walker, repeat->condition))
    return true;
  if (trip > repeat->expected_trips)
    check_trips(walker, trip, while_limit(walker, rules, trip));
  return false;
}

static bool skip_branch(Walker *walker, const WalkRules *rules) {
  const BirStmt *stmt = walker->at->stmt;
  if (rules->forecast && stmt->branch.is_rare)
    return true;
  if (!rules->forecast || !depends_on_data(walker))
    return !holds(walker, stmt->branch.condition);
  rules->forecast->was_guessed[stmt->id] = true;
  assume(walker, rules, -1, "its slowest branch");
  return !rules->forecast->takes_true[stmt->id];
}

// Most of a large model's instructions are skipped or rare, so each is prepared when it is met.
static Step *enter_step(Walker *walker, const WalkRules *rules) {
  BirCheck *check = &walker->check;
  check->stmt = walker->at->stmt;
  Step **step = &rules->steps[check->stmt->id];
  if (!*step)
    *step = step_create(&(BirCheck){check->context, check->module, check->target, check->stmt});
  return *step;
}

Step *walker_find_step(Walker *walker, const WalkRules *rules) {
  for (;;) {
    const Code *code = walker->at;
    bool jumps = false;
    switch (code->kind) {
    case CODE_STEP: return enter_step(walker, rules);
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
