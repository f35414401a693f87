#include "runtime/simulation.h"

#include "runtime/advice/advice.h"
#include "runtime/errors.h"
#include "runtime/host_link.h"
#include "runtime/report/baseline.h"
#include "runtime/report/host_time.h"
#include "runtime/report/trace.h"
#include "support/sub_byte.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_THREADS = 1024 };

typedef struct Simulation {
  Context *context;
  const ProgramRun *run;
  Profile profile;
  CriticalPath *path;
  VECTOR(Recording) recordings;
  const CustomOps *custom_ops;
  HbmUse hbm;
  SimOptions sim; // of the call part, once it has run
  HostLink link;
} Simulation;

static void on_slice(void *data, const SimSlice *slice) {
  Simulation *simulation = data;
  profile_add(&simulation->profile, slice);
  path_add(simulation->path, slice);
  FOR_EACH (recording, simulation->recordings) {
    if (recording->trace)
      timeline_add(recording->trace, slice);
    if (recording->page)
      page_add(recording->page, slice);
  }
}

static void on_skip(void *data, double from_ns, double period_ns, int64_t periods) {
  path_skip(((Simulation *)data)->path, from_ns, period_ns, periods);
}

static void on_repeat(void *data, const BirBlock *skipped, const BirBlock *earlier, double ns) {
  Simulation *simulation = data;
  path_omit(simulation->path, ns);
  PUSH(simulation->context, simulation->profile.repeats, (RepeatedBlock){*skipped, *earlier});
}

static bool draws_every_slice(const Simulation *simulation) {
  FOR_EACH (recording, simulation->recordings)
    if (recording->trace || recording->page)
      return true;
  return false;
}

static void on_path(void *data, const BirStmt *stmt, Activity activity, double from_ns,
                    double to_ns) {
  Simulation *simulation = data;
  profile_add_path(&simulation->profile, stmt, activity, to_ns - from_ns);
  FOR_EACH (recording, simulation->recordings) {
    if (!recording->page)
      continue;
    series_add(&recording->page->path[activity], from_ns, to_ns, 1);
    series_add(&recording->page->hbm, from_ns, to_ns, (double)simulation->hbm.live_bytes[stmt->id]);
  }
}

static void on_progress(void *data, double fraction) {
  const Simulation *simulation = data;
  send_progress(simulation->context, simulation->run->options, "simulating", fraction);
}

static void on_print(void *data, int core, const char *prefix, const HostArray *arrays, int count) {
  const Simulation *simulation = data;
  const ProgramRun *run = simulation->run;
  if (run->take_print) {
    if (count)
      run->take_print(run->print_data, core, prefix, arrays);
    return;
  }
  print_arrays(simulation->context, run->options, prefix, arrays, count);
}

static void call_custom_op(void *data, const BirStmt *stmt, const HostArray *ins, HostArray *outs) {
  Simulation *simulation = data;
  if (is_host_call(stmt))
    host_link_call(&simulation->link, stmt, ins, outs);
  else
    custom_op_call(simulation->context, simulation->custom_ops, stmt, ins, outs);
}

// The arrays as they lie in HBM. They are the same list, unless one has to be packed.
static HostArray *as_stored(Context *context, const HostArray *arrays, int count) {
  HostArray *stored = (HostArray *)arrays;
  for (int i = 0; arrays && i < count; i++) {
    if (!dtype_is_sub_byte(arrays[i].dtype))
      continue;
    if (stored == arrays)
      stored = context_copy(context, arrays, count, sizeof *arrays);
    stored[i] = array_packed(context, &arrays[i]);
  }
  return stored;
}

static const HostArray *stored_inputs(Context *context, const ProgramRun *run) {
  const Program *program = run->program;
  return as_stored(context, run->inputs, program->module->cores * program->inputs.count);
}

static TripCount parse_trips(Context *context, const char *text) {
  const char *equals = strchr(text, '=');
  if (!equals)
    fail(context, NULL, NCC_USAGE, "--trips takes NAME=N, not '%s'", text);
  TripCount count = {context_strndup(context, text, equals - text)};
  option_store(context, &(OptionInfo){"trips", .kind = OPTION_INTEGER}, &count.trips, equals + 1);
  return count;
}

// The option, or else the variables with which a script asks AWS's runtime. -1 for neither.
static int64_t rounding_seed(Context *context, const Options *options) {
  const char *is_enabled = getenv("NEURON_RT_STOCHASTIC_ROUNDING_EN");
  if (options->rounding_seed >= 0 || !is_enabled || strcmp(is_enabled, "1") != 0)
    return options->rounding_seed;
  const char *text = getenv("NEURON_RT_STOCHASTIC_ROUNDING_SEED");
  int64_t seed = 0;
  if (text)
    option_store(context, &(OptionInfo){"stochastic-rounding", .kind = OPTION_INTEGER}, &seed,
                 text);
  return seed;
}

static SimOptions sim_options(Simulation *simulation, const HostArray *inputs, HostArray *outputs) {
  int64_t seed = rounding_seed(simulation->context, simulation->run->options);
  const Options *options = simulation->run->options;
  return (SimOptions){.compute_values = outputs,
                      .inputs = inputs,
                      .outputs = outputs,
                      .check_hazards = options->check_hazards,
                      .zeroes_unwritten = options->unwritten,
                      .rounds_stochastically = seed >= 0,
                      .rounding_seed = (uint64_t)seed + (simulation->run->earlier_runs << 32),
                      .has_alike_cores = options->alike_cores,
                      .threads =
                          options->threads < MAX_THREADS ? (int)options->threads : MAX_THREADS,
                      .trip_limit = options->trip_limit,
                      .instruction_limit = options->instruction_limit,
                      .hooks = {simulation, .on_progress = on_progress, on_print}};
}

static bool decides_on_data(const BirBlock *block) {
  FOR_EACH (stmt, *block) {
    if ((*stmt)->kind == BIR_INSTRUCTION ||
        ((*stmt)->kind == BIR_BRANCH && (*stmt)->branch.is_rare))
      continue;
    if (bir_deciding_registers(*stmt))
      return true;
    for (int i = 0; bir_block(*stmt, i); i++)
      if (decides_on_data(bir_block(*stmt, i)))
        return true;
  }
  return false;
}

// An estimate needs them if it has the weights, and they may decide a loop or a branch.
bool load_needs_values(const ProgramRun *run) {
  const Program *program = run->program;
  if (run->outputs || !run->inputs)
    return run->outputs;
  for (int i = 0; i < program->module->cores * program->inputs.count; i++)
    if (program->is_weight[i % program->inputs.count] && !run->inputs[i].data)
      return false;
  FOR_EACH (allocation, program->module->load->allocations)
    if (allocation->kind == BIR_CONST && !allocation->data)
      return false;
  return decides_on_data(&program->module->body);
}

typedef struct Loading {
  const ProgramRun *run;
  Prepared prepared;
} Loading;

static void run_load_part(Context *context, void *data) {
  Loading *self = data;
  const Program *program = self->run->program;
  Prepared *prepared = &self->prepared;
  Simulation simulation = {context, self->run};
  SimOptions sim = sim_options(&simulation, stored_inputs(context, self->run),
                               prepared->has_values ? prepared->arrays : NULL);
  prepared->time_ns = (prepared->has_values ? simulate : simulate_estimate)(
                          context, program->module->load, program->target, &sim)
                          .time_ns;
}

Prepared simulate_load(Context *context, const ProgramRun *run) {
  const BirModule *load = run->program->module->load;
  int count = load->outputs.count;
  Loading self = {
      run, {NEW_ARRAY(context, HostArray, (size_t)load->cores * count), load_needs_values(run)}};
  for (int i = 0; i < load->cores * count; i++) {
    const BirAllocation *output = &load->allocations.items[load->outputs.items[i % count]];
    self.prepared.arrays[i] = bir_block_array(
        output,
        self.prepared.has_values ? context_alloc(context, bir_tensor_bytes(output), 1) : NULL);
  }
  if (!context_protect(context, run_load_part, &self)) // which frees the chip's memories
    fail_again(context);
  return self.prepared;
}

// For each core: the caller's inputs, and then the load part's outputs.
static const HostArray *call_inputs(Context *context, const ProgramRun *run,
                                    const Prepared *prepared) {
  const BirModule *module = run->program->module;
  int count = module->inputs.count, given = bir_given_inputs(module);
  const HostArray *inputs = stored_inputs(context, run);
  if (!inputs || count == given)
    return inputs;
  HostArray *arrays = NEW_ARRAY(context, HostArray, (size_t)module->cores * count);
  for (int i = 0; i < module->cores * count; i++) {
    int core = i / count, input = i % count;
    arrays[i] = input < given ? inputs[core * given + input]
                              : prepared->arrays[core * (count - given) + input - given];
  }
  return arrays;
}

static SimReport simulate_as_asked(Context *context, const ProgramRun *run, const SimOptions *sim) {
  const Program *program = run->program;
  if (!run->outputs)
    return simulate_estimate(context, program->module, program->target, sim);
  if (program->module->has_kernels)
    return simulate_kernel(context, program->module, program->target, sim);
  return simulate(context, program->module, program->target, sim);
}

static Report run_simulator(Simulation *simulation) {
  Context *context = simulation->context;
  const ProgramRun *run = simulation->run;
  const Options *options = run->options;
  const BirModule *module = run->program->module;
  simulation->custom_ops = run->custom_ops;
  if (!run->custom_ops && (run->outputs || (run->inputs && options->custom_ops.count)))
    simulation->custom_ops = custom_ops_load(context, &options->custom_ops, module);
  on_progress(simulation, 0);
  Prepared prepared = run->prepared  ? *run->prepared
                      : module->load ? simulate_load(context, run)
                                     : (Prepared){0};
  int output_count = module->cores * module->outputs.count;
  HostArray *outputs = as_stored(context, run->outputs, output_count);
  simulation->link = (HostLink){context, options};
  SimOptions sim = sim_options(simulation, call_inputs(context, run, &prepared), outputs);
  sim.hooks.on_slice = simulation->path ? on_slice : NULL;
  sim.hooks.on_skip = simulation->path && !draws_every_slice(simulation) ? on_skip : NULL;
  sim.hooks.on_repeat = sim.hooks.on_skip ? on_repeat : NULL;
  sim.hooks.call_custom_op = simulation->custom_ops ? call_custom_op : NULL;
  FOR_EACH (text, options->trips)
    PUSH(context, sim.trips, parse_trips(context, *text));
  simulation->sim = sim;
  Report report = {run->program, simulate_as_asked(context, run, &sim),
                   .load_time_ns = prepared.time_ns,
                   .copy_ns = run->is_from_host ? host_copy_ns(run->program) : 0};
  if (simulation->link.was_called) // a trial that times the run again must not repeat the calls
    simulation->sim.hooks.call_custom_op = NULL;
  for (int i = 0; outputs != run->outputs && i < output_count; i++)
    if (dtype_is_sub_byte(run->outputs[i].dtype))
      array_unpack(&outputs[i], &run->outputs[i]);
  return report;
}

// A report has them unless the user says no.
static bool wants_findings(Context *context, const Options *options) {
  return options->findings || (options->report && !options_has(context, options, "findings"));
}

Report simulate_run(Context *context, const ProgramRun *run) {
  const Program *program = run->program;
  const Options *options = run->options;
  const BirModule *module = program->module;
  if (!run->batch && !run->recordings.count)
    return run_simulator(&(Simulation){context, run});
  Simulation simulation = {context, run, profile_create(context, module),
                           path_create(context, module, program->target, on_path, &simulation)};
  Recording own = {options->trace ? timeline_create(context, options->trace_window, module->cores,
                                                    options->trace_limit)
                                  : NULL,
                   options->report ? page_create(context, module, options->trace_window) : NULL};
  PUSH(context, simulation.recordings, own);
  FOR_EACH (recording, run->recordings)
    PUSH(context, simulation.recordings, *recording);
  OutputFile *trace_file = output_open(run->batch, options->trace);
  OutputFile *page_file = output_open(run->batch, options->report);
  const json_t *baseline = baseline_read(context, options->baseline);
  simulation.hbm = hbm_use(context, program);
  FOR_EACH (recording, simulation.recordings) // the critical path begins after the launch
    if (recording->page)
      series_add(&recording->page->hbm, 0, module_launch_ns(module, program->target),
                 (double)(simulation.hbm.peak.bytes - simulation.hbm.peak.by_role[HBM_SCRATCH]));
  OutputFile *outfeed_file =
      run->batch && run->outputs ? output_open(run->batch, options->outfeed) : NULL;
  double started = seconds_now();
  Report report = run_simulator(&simulation);
  report.simulate_s = seconds_now() - started;
  path_finish(simulation.path);
  profile_finish(context, &simulation.profile, &report.sim);
  report.profile = simulation.profile;
  report.hbm = simulation.hbm.peak;
  report.baseline = baseline;
  report.has_sought_remedies = wants_findings(context, options);
  if (report.has_sought_remedies)
    report.remedies = find_remedies(context, &report, options, &simulation.sim);
  if (outfeed_file)
    tensor_file_write(context, outfeed_file, simulation.link.outfeed.items,
                      simulation.link.outfeed.count);
  if (trace_file)
    trace_write(context, trace_file, own.trace, module->stmt_count);
  if (page_file)
    page_write(context, page_file, own.page, &report);
  return report;
}
