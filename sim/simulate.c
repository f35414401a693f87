// Sets up the cores, runs events until none is left, and sums up.
#include <inttypes.h>
#include <math.h>

#include "sim/errors.h"
#include "sim/liveness.h"
#include "sim/timing/exchange.h"
#include "sim/timing/repeat.h"
#include "sim/timing/stretches.h"

enum { EVENTS_PER_STREAM = 3 };

static void create_stream(Simulator *sim, Core *core, int index) {
  const StreamProgram *program = &sim->program.streams.items[index];
  Stream *stream = &core->streams[index];
  stream->core = core;
  stream->id = (int)(stream - sim->streams);
  stream->index = index;
  stream->engine = program->engine;
  stream->queue = program->queue;
  stream->time = (Moment){sim->report.launch_ns, -1, CAUSE_LAUNCH};
  walker_start(&stream->walker, &(BirCheck){sim->context, sim->module, sim->target}, program);
  for (int i = 0; i < MAX_FLIGHTS && (core->machine || core->checker); i++) {
    stream->flights[i].operands = NEW_ARRAY(sim->context, BoundOperand, program->most_operands);
    if (core->checker)
      stream->flights[i].stamp = order_create_stamp(core->order);
  }
  schedule_event(sim, EVENT_RUN, stream, stream->time.ns);
}

bool cores_are_paired(const BirModule *module) {
  FOR_EACH (allocation, module->allocations)
    if (allocation->is_shared)
      return true;
  return false;
}

double module_launch_ns(const BirModule *module, const Target *target) {
  return target->launch_ns + (cores_are_paired(module) ? target->pair_launch_ns : 0);
}

static const SimOptions *options_of_core(const Simulator *sim, int core) {
  SimOptions *own = context_copy(sim->context, sim->options, 1, sizeof *own);
  if (own->inputs)
    own->inputs += (size_t)core * sim->memories->inputs.count;
  if (own->outputs)
    own->outputs += (size_t)core * sim->memories->outputs.count;
  return own;
}

static void create_memories(Simulator *sim, Core *core) {
  Context *context = sim->context;
  bool has_values = sim->options->compute_values, is_paired = cores_are_paired(sim->module);
  const Core *first = is_paired && core->id % LOGICAL_CORE_SIZE ? core - 1 : NULL;
  if (sim->memories) {
    core->machine = machine_create(context, sim->memories, sim->target,
                                   options_of_core(sim, core->id), core->id, sim->cores->machine);
    if (first)
      machine_share(core->machine, first->machine);
  }
  if (sim->options->check_hazards) {
    core->checker = checker_create(context, sim->module, sim->target, has_values);
    core->order = order_create(context, sim->target, sim->program.streams.count, is_paired);
    if (sim->options->excuses)
      checker_excuse(core->checker, sim->options->excuses, core->machine);
    if (first)
      checker_share(core->checker, first->checker, core->order);
  }
}

static void create_cores(Simulator *sim) {
  Context *context = sim->context;
  const Target *target = sim->target;
  size_t cores = sim->report.simulated_cores, streams = sim->program.streams.count;
  sim->cores = NEW_ARRAY(context, Core, cores);
  sim->streams = NEW_ARRAY(context, Stream, cores * streams);
  sim->events = NEW_ARRAY(context, Event, cores * streams * EVENTS_PER_STREAM);
  double *stacks = NEW_ARRAY(context, double, cores);
  double *chips = NEW_ARRAY(context, double, cores);
  sim->report.cores = NEW_ARRAY(context, SimCoreReport, sim->module->cores);
  for (int engine = 0; engine <= target->dma_engines; engine++)
    sim->dma_engine_partitions[engine] = engine * PARTITIONS / (int)target->dma_engines;
  for (int id = 0; id < (int)cores; id++) {
    Core *core = &sim->cores[id];
    core->id = id;
    core->streams = &sim->streams[id * streams];
    core->last_transfer = -1;
    core->hbm_free_ns = &stacks[id / target->hbm_stack_cores];
    core->chip_paid_ns = &chips[id / target->device_cores];
    core->chip_twins =
        fmax(1, fmin(sim->module->cores, (double)target->device_cores) / (double)cores);
    create_memories(sim, core);
    for (int index = 0; index < (int)streams; index++)
      create_stream(sim, core, index);
  }
}

static void describe_wait(Text *text, const Stream *stream) {
  if (stream->state == STREAM_AT_BARRIER)
    text_puts(text, "waits at a barrier");
  else
    text_printf(text, "waits for semaphore %d to reach %" PRId64 ", but it stays at %" PRId64,
                stream->awaited_semaphore, stream->awaited_value,
                stream->core->semaphores[stream->awaited_semaphore]);
}

// Blames the stream that got stuck first, since the others may be waiting for it.
static void check_for_deadlock(const Simulator *sim, const Core *core) {
  const Stream *first = NULL, *end = core->streams + sim->program.streams.count;
  for (const Stream *stream = core->streams; stream < end; stream++)
    if (stream->state != STREAM_DONE &&
        (!first || stream->state < first->state ||
         (stream->state == first->state && stream->time.ns < first->time.ns)))
      first = stream;
  if (!first)
    return;
  Text text = text_create(sim->context);
  describe_wait(&text, first);
  for (const Stream *stream = core->streams; stream < end; stream++) {
    if (stream == first || stream->state != STREAM_WAITING)
      continue;
    text_printf(&text, "; %s ", bir_describe(sim->context, stream->walker.check.stmt));
    describe_wait(&text, stream);
  }
  bir_fail(&first->walker.check, NCC_DEADLOCK, "deadlock on core %d: it %s", core->id, text.data);
}

static void finish_cores(const Simulator *sim) {
  int cores = sim->report.simulated_cores;
  exchange_check_stalled(sim);
  for (int id = 0; id < cores; id++)
    check_for_deadlock(sim, &sim->cores[id]);
  exchange_check_unread(sim);
  for (int id = 0; id < cores && sim->cores[id].machine; id++)
    machine_send(sim->cores[id].machine, NULL, NULL);
  for (int id = 0; id < cores; id++) {
    const Core *core = &sim->cores[id];
    if (core->checker)
      checker_finish(core->checker);
    if (core->machine)
      machine_finish(core->machine);
  }
}

static int cores_to_simulate(const BirModule *module, const Target *target,
                             const SimOptions *options) {
  bool has_twins = options->has_alike_cores && !options->compute_values &&
                   module->cores % target->hbm_stack_cores == 0;
  return has_twins ? (int)target->hbm_stack_cores : module->cores;
}

static void count_twins(SimReport *report, int cores) {
  int64_t *counts[] = SIM_REPORT_TOTALS(report);
  for (int i = 0; i < COUNT_OF(counts); i++)
    *counts[i] *= cores / report->simulated_cores;
  for (int id = report->simulated_cores; id < cores; id++)
    report->cores[id] = report->cores[id % report->simulated_cores];
}

static void finish_report(Simulator *sim) {
  SimReport *report = &sim->report;
  count_twins(report, sim->module->cores);
  report->cycles = (int64_t)fmin(ceil(report->time_ns * sim->target->tensor_ghz), 0x1p62);
  for (int engine = 0; engine < ENGINE_COUNT; engine++)
    report->busy_ns[engine] /= report->simulated_cores;
  report->sbuf_peak_bytes = sbuf_peak_bytes(sim->context, sim->module);
}

SimReport simulate_forecast(Context *context, const BirModule *module, const Target *target,
                            const SimOptions *options, Forecast *forecast) {
  const BirModule *memories = forecast                  ? forecast->memories
                              : options->compute_values ? module
                                                        : NULL;
  Simulator sim = {context, module, memories, target, options, program_create(context, module)};
  sim.report.time_ns = sim.report.launch_ns = module_launch_ns(module, target);
  sim.report.simulated_cores = cores_to_simulate(module, target, options);
  bool may_skip = may_skip_repeats(options) && !(forecast && forecast->is_pricing);
  sim.rules =
      walk_rules_create(context, module, &sim.program, options, forecast, &sim.report, may_skip);
  create_cores(&sim);
  start_clock(&sim);
  if (may_skip)
    run_skipping_repeats(&sim);
  while (run_event(&sim))
    continue;
  stop_clock(&sim);
  finish_cores(&sim);
  finish_report(&sim);
  return sim.report;
}

SimReport simulate(Context *context, const BirModule *module, const Target *target,
                   const SimOptions *options) {
  return simulate_forecast(context, module, target, options, NULL);
}
