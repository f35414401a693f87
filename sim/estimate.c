// Estimates: which values to compute, the trips that the user gives, and the refusal without them.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "sim/errors.h"
#include "sim/timing/dataflow.h"
#include "sim/timing/program.h"
#include "sim/usage.h"
#include "support/isa_table.h"
#include "support/numeric.h"

typedef struct Estimate {
  const Target *target;
  SimOptions options;
  Dataflow flow;
  const bool *is_unknown; // by node
  Forecast forecast;
  SimReport report;
} Estimate;

typedef struct NamedLoop {
  const char *name;
  const BirStmt *stmt;
} NamedLoop;

typedef VECTOR(NamedLoop) NamedLoops;

static NamedLoops find_loops_on_data(const Dataflow *flow) {
  const bool *depends_on_data = dataflow_unknown(flow, &(SimOptions){0});
  NamedLoops loops = {0};
  FOR_EACH (stmt, flow->decisions)
    if ((*stmt)->kind != BIR_BRANCH && depends_on_data[(*stmt)->id])
      PUSH(flow->context, loops, (NamedLoop){decision_name(flow->context, *stmt), *stmt});
  return loops;
}

static bool is_first_of_name(const NamedLoops *loops, const NamedLoop *loop) {
  const NamedLoop *first = loops->items;
  while (strcmp(first->name, loop->name) != 0)
    first++;
  return first == loop;
}

static _Noreturn void fail_name(Context *context, const NamedLoops *loops, const char *name) {
  Text names = text_create(context);
  FOR_EACH (loop, *loops)
    if (is_first_of_name(loops, loop))
      text_printf(&names, "%s %s", names.length ? "," : "", decision_title(context, loop->stmt));
  fail(context, NULL, NCC_BAD_TRIPS, "--trips names '%s', but the loops that depend on data are:%s",
       name, names.length ? names.data : " none");
}

static void give_trips(Estimate *estimate, const TripCount *count) {
  Context *context = estimate->flow.context;
  NamedLoops loops = find_loops_on_data(&estimate->flow);
  bool is_found = false;
  FOR_EACH (loop, loops) {
    if (strcmp(loop->name, count->loop) != 0)
      continue;
    bool is_bounded = loop->stmt->kind == BIR_WHILE && !loop->stmt->repeat.expects_even_groups;
    int64_t bound = is_bounded ? loop->stmt->repeat.expected_trips : -1;
    if (count->trips > (bound >= 0 ? bound : INT32_MAX))
      fail(context, NULL, NCC_BAD_TRIPS, "%s cannot make more than %" PRId64 " trips", loop->name,
           bound >= 0 ? bound : INT32_MAX);
    estimate->forecast.loops[loop->stmt->id].trips = count->trips;
    is_found = true;
  }
  if (!is_found)
    fail_name(context, &loops, count->loop);
}

// Moves the allocations in a space together, if they then take less of it than they did.
static void pack_space(BirModule *module, MemorySpace space) {
  enum { ALIGNMENT = 64 };
  int64_t total = 0;
  FOR_EACH (allocation, module->allocations)
    total += allocation->space == space ? round_up(allocation->bytes, ALIGNMENT) : 0;
  if (total >= end_of_allocations(module, space))
    return;
  FOR_EACH (allocation, module->allocations) {
    if (allocation->space == space && allocation->bytes) {
      total -= round_up(allocation->bytes, ALIGNMENT);
      allocation->address = total;
    }
  }
  FOR_EACH (index, module->outputs) {
    BirAllocation *output = &module->allocations.items[*index];
    if (output->space == space && output->bytes && output->alias >= 0)
      output->address = module->allocations.items[module->inputs.items[output->alias]].address;
  }
}

// By allocation; NULL if no instruction that is computed has an operand.
static const bool *find_used(const Dataflow *flow, const bool *is_needed) {
  const BirModule *module = flow->module;
  bool *is_used = NEW_ARRAY(flow->context, bool, module->allocations.count), has_any = false;
  for (int i = 0; i < module->allocations.count; i++)
    has_any |= is_used[i] = is_needed[allocation_node(module, i)];
  FOR_EACH (stmt, flow->instructions) {
    const IsaInstruction *isa = &(*stmt)->instruction.isa;
    for (int i = 0; i < isa->out_count && is_needed[(*stmt)->id]; i++)
      if (isa_output(isa, i))
        is_used[isa_output(isa, i)->tensor] = true;
  }
  return has_any ? is_used : NULL;
}

// Makes room for only the values that are computed, and keeps only the inputs that they read.
static void shrink_memories(Estimate *estimate, const bool *is_used) {
  Context *context = estimate->flow.context;
  BirModule *module = context_copy(context, estimate->flow.module, 1, sizeof *module);
  module->allocations.items = context_copy(context, module->allocations.items,
                                           module->allocations.count, sizeof(BirAllocation));
  bool keeps_addresses = estimate->options.check_hazards; // the checker sees the same operands
  for (int i = 0; i < module->allocations.count; i++) {
    BirAllocation *allocation = &module->allocations.items[i];
    if (!is_used[i])
      *allocation = (BirAllocation){allocation->name,
                                    .dtype = allocation->dtype,
                                    .shape = {1},
                                    .space = allocation->space,
                                    .address = keeps_addresses ? allocation->address : 0,
                                    .alias = -1};
  }
  if (!keeps_addresses) {
    pack_space(module, MEMORY_HBM);
    pack_space(module, MEMORY_SBUF);
  }
  module->outputs.count = 0;
  int count = module->cores * module->inputs.count;
  HostArray *inputs = NEW_ARRAY(context, HostArray, count);
  for (int i = 0; i < count && estimate->options.inputs; i++)
    if (is_used[module->inputs.items[i % module->inputs.count]])
      inputs[i] = estimate->options.inputs[i];
  estimate->options.inputs = inputs;
  estimate->forecast.memories = module;
}

static void choose_values(Estimate *estimate) {
  const Dataflow *flow = &estimate->flow;
  Nodes roots = {0};
  FOR_EACH (stmt, flow->decisions)
    if (estimate->forecast.loops[(*stmt)->id].trips < 0)
      PUSH(flow->context, roots, (*stmt)->id);
  estimate->is_unknown = dataflow_unknown(flow, &estimate->options);
  const bool *is_needed = dataflow_needed(flow, roots, estimate->is_unknown);
  estimate->forecast.is_computed = is_needed;
  const bool *is_used = find_used(flow, is_needed);
  if (is_used)
    shrink_memories(estimate, is_used);
}

static void run_estimate(Context *context, void *data) {
  Estimate *estimate = data;
  estimate->report = simulate_forecast(context, estimate->flow.module, estimate->target,
                                       &estimate->options, &estimate->forecast);
}

static double trial_ns(Estimate trial) {
  trial.options.hooks.on_slice = NULL;
  trial.options.check_hazards = false;
  if (!context_protect(trial.flow.context, run_estimate, &trial))
    fail_again(trial.flow.context);
  return trial.report.time_ns;
}

// Starts from the sides with more instructions. Then tries each other side, inner branches first,
// for as long as that is cheap.
static void choose_slowest_branches(Estimate *estimate) {
  enum { MOST_TRIALS = 64, TRIAL_INSTRUCTIONS = 20000000 };
  const Dataflow *flow = &estimate->flow;
  bool *takes_true = estimate->forecast.takes_true, has_any = false;
  FOR_EACH (stmt, flow->decisions) {
    if ((*stmt)->kind != BIR_BRANCH || !estimate->is_unknown[(*stmt)->id])
      continue;
    const BirBranch *branch = &(*stmt)->branch;
    takes_true[(*stmt)->id] = block_steps(&branch->on_true) > block_steps(&branch->on_false);
    has_any = true;
  }
  double steps = block_steps(&flow->module->body) * flow->module->cores;
  int trials = (int)fmin(MOST_TRIALS, TRIAL_INSTRUCTIONS / (steps + 1));
  double slowest_ns = has_any && trials ? trial_ns(*estimate) : 0;
  for (int i = flow->decisions.count - 1; i >= 0 && trials; i--) {
    int id = flow->decisions.items[i]->id;
    if (!estimate->forecast.was_guessed[id])
      continue;
    trials--;
    takes_true[id] ^= true;
    double ns = trial_ns(*estimate);
    takes_true[id] ^= ns <= slowest_ns;
    slowest_ns = fmax(slowest_ns, ns);
  }
}

static void run_slowest(Context *context, void *estimate) {
  choose_slowest_branches(estimate);
  run_estimate(context, estimate);
}

// The time with these trips, divided by how often the loop starts. NaN if it cannot make them.
static double time_with_trips(Estimate trial, const NamedLoops *loops, const char *name,
                              int64_t trips) {
  Context *context = trial.flow.context;
  LoopForecast *forecasts = trial.forecast.loops = context_copy(
      context, trial.forecast.loops, trial.flow.module->stmt_count, sizeof(LoopForecast));
  FOR_EACH (loop, *loops)
    if (!strcmp(loop->name, name))
      forecasts[loop->stmt->id] = (LoopForecast){trips};
  if (!context_protect(context, run_estimate, &trial))
    return NAN;
  int64_t entries = 0;
  FOR_EACH (loop, *loops)
    entries += strcmp(loop->name, name) ? 0 : forecasts[loop->stmt->id].entries;
  return trial.report.time_ns / (double)entries;
}

// The first trip is unlike the rest, but a loop over a short array may have no other.
static double trip_ns(const Estimate *estimate, const NamedLoops *loops, const char *name) {
  double once = time_with_trips(*estimate, loops, name, 1);
  double later = (time_with_trips(*estimate, loops, name, 3) - once) / 2;
  return isfinite(later) ? later : once - time_with_trips(*estimate, loops, name, 0);
}

static _Noreturn void refuse_unbounded(Estimate *estimate) {
  enum { MOST_PRICED = 4 };
  Context *context = estimate->flow.context;
  Location first = context_error(context)->location;
  estimate->options.hooks.on_slice = NULL;
  estimate->options.check_hazards = false;
  estimate->forecast.is_pricing = true;
  context_protect(context, run_estimate, estimate); // finds the loops after the first
  NamedLoops loops = {0};
  FOR_EACH (stmt, estimate->flow.decisions)
    if (estimate->forecast.loops[(*stmt)->id].is_unbounded)
      PUSH(context, loops, (NamedLoop){decision_name(context, *stmt), *stmt});
  Text costs = text_create(context), flags = text_create(context);
  int count = 0;
  FOR_EACH (loop, loops) {
    if (!is_first_of_name(&loops, loop))
      continue;
    double ns = count < MOST_PRICED ? trip_ns(estimate, &loops, loop->name) : NAN;
    text_printf(&costs, "%s %s", count++ ? "," : "", loop->name);
    if (isfinite(ns))
      text_printf(&costs, " (%.2f us a trip)", ns / 1e3);
    text_printf(&flags, " --trips %s=N", loop->name);
  }
  fail(context, &first, NCC_UNKNOWN_TRIPS,
       "data decides the trips of%s, and no bound is known; give --inputs, or%s", costs.data,
       flags.data);
}

SimReport simulate_estimate(Context *context, const BirModule *module, const Target *target,
                            const SimOptions *options) {
  Estimate estimate = {target, *options, dataflow_create(context, module),
                       .forecast = {.loops = NEW_ARRAY(context, LoopForecast, module->stmt_count),
                                    .takes_true = NEW_ARRAY(context, bool, module->stmt_count),
                                    .was_guessed = NEW_ARRAY(context, bool, module->stmt_count)}};
  for (int id = 0; id < module->stmt_count; id++)
    estimate.forecast.loops[id].trips = -1;
  FOR_EACH (count, options->trips)
    give_trips(&estimate, count);
  choose_values(&estimate);
  if (context_protect(context, run_slowest, &estimate))
    return estimate.report;
  if (!strcmp(context_error(context)->code, NCC_UNKNOWN_TRIPS))
    refuse_unbounded(&estimate);
  fail_again(context);
}
