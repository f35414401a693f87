#include "runtime/simulation.h"

#include "runtime/custom_op.h"
#include "runtime/errors.h"
#include "runtime/report/page.h"
#include "runtime/report/trace.h"

#include <string.h>

enum { MAX_THREADS = 1024 };

typedef struct Simulation {
  Context *context;
  const Options *options;
  Profile profile;
  CriticalPath *path;
  Timeline *trace;
  Page *page;
  CustomOps custom_ops;
} Simulation;

static void on_slice(void *data, const SimSlice *slice) {
  Simulation *simulation = data;
  profile_add(&simulation->profile, slice);
  path_add(simulation->path, slice);
  if (simulation->trace)
    timeline_add(simulation->trace, slice);
  if (simulation->page)
    page_add(simulation->page, slice);
}

static void on_path(void *data, const BirStmt *stmt, Activity activity, double from_ns,
                    double to_ns) {
  Simulation *simulation = data;
  profile_add_path(&simulation->profile, stmt, activity, to_ns - from_ns);
  if (simulation->page)
    series_add(&simulation->page->path[activity], from_ns, to_ns, 1);
}

static void on_progress(void *data, double fraction) {
  const Simulation *simulation = data;
  send_progress(simulation->context, simulation->options, "simulating", fraction);
}

static void on_print(void *data, int core, const char *prefix, const HostArray *arrays, int count) {
  (void)core;
  const Simulation *simulation = data;
  Text text = text_create(simulation->context);
  text_puts(&text, prefix ? prefix : "");
  for (int i = 0; i < count; i++) {
    if (text.length)
      text_puts(&text, arrays[i].shape.rank > 1 ? "\n" : " ");
    array_print(&text, &arrays[i]);
  }
  send_message(simulation->options, "print", printable(simulation->context, text.data));
}

static void call_custom_op(void *data, const BirStmt *stmt, const HostArray *ins, HostArray *outs) {
  const Simulation *simulation = data;
  custom_op_call(simulation->context, &simulation->custom_ops, stmt, ins, outs);
}

static TripCount parse_trips(Context *context, const char *text) {
  const char *equals = strchr(text, '=');
  if (!equals)
    fail(context, NULL, NCC_USAGE, "--trips takes NAME=N, not '%s'", text);
  TripCount count = {context_strndup(context, text, equals - text)};
  option_store(context, &(OptionInfo){"trips", .kind = OPTION_INTEGER}, &count.trips, equals + 1);
  return count;
}

static SimOptions prepare(Simulation *simulation, const BirModule *module, const HostArray *inputs,
                          HostArray *outputs) {
  const Options *options = simulation->options;
  bool calls_out = outputs || (inputs && options->custom_ops.count);
  if (calls_out)
    simulation->custom_ops = custom_ops_load(simulation->context, &options->custom_ops, module);
  SimOptions sim = {.compute_values = outputs != NULL,
                    .inputs = inputs,
                    .outputs = outputs,
                    .check_hazards = options->check_hazards,
                    .threads = options->threads < MAX_THREADS ? (int)options->threads : MAX_THREADS,
                    .trip_limit = options->trip_limit,
                    .instruction_limit = options->instruction_limit,
                    .hooks = {.data = simulation,
                              .on_progress = on_progress,
                              .on_print = on_print,
                              .call_custom_op = calls_out ? call_custom_op : NULL}};
  FOR_EACH (text, options->trips)
    PUSH(simulation->context, sim.trips, parse_trips(simulation->context, *text));
  on_progress(simulation, 0);
  return sim;
}

typedef struct ValueRun {
  Simulation simulation; // first, since the hooks share one pointer
  const Program *program;
  const HostArray *inputs;
  HostArray *outputs;
  PrintSink prints;
  double time_ns;
} ValueRun;

static void divert_print(void *data, int core, const char *prefix, const HostArray *arrays,
                         int count) {
  const ValueRun *run = data;
  if (run->prints.take && count)
    run->prints.take(run->prints.data, core, prefix, arrays);
}

static void run_for_values(Context *context, void *data) {
  ValueRun *run = data;
  const Program *program = run->program;
  SimOptions sim = prepare(&run->simulation, program->module, run->inputs,
                           program_all_outputs(context, program, run->outputs));
  sim.hooks.on_print = divert_print;
  run->time_ns = simulate(context, program->module, program->target, &sim).time_ns;
}

double simulate_values(Context *context, const Program *program, const Options *options,
                       const HostArray *inputs, HostArray *outputs, PrintSink prints) {
  ValueRun run = {{context, options}, program, inputs, outputs, prints};
  if (!context_protect(context, run_for_values, &run))
    fail_again(context);
  return run.time_ns;
}

Report simulate_program(OutputBatch *batch, const Program *program, const Options *options,
                        const HostArray *inputs, HostArray *outputs) {
  Context *context = batch->context;
  const BirModule *module = program->module;
  Simulation simulation = {context, options, profile_create(context, module),
                           path_create(context, module, program->target, on_path, &simulation)};
  if (options->trace)
    simulation.trace =
        timeline_create(context, options->trace_window, module->cores, options->trace_limit);
  if (options->report)
    simulation.page = page_create(context, module, options->trace_window);
  OutputFile *trace_file = output_open_if_named(batch, options->trace);
  OutputFile *page_file = output_open_if_named(batch, options->report);
  SimOptions sim = prepare(&simulation, module, inputs, outputs);
  sim.hooks.on_slice = on_slice;
  double started = seconds_now();
  Report report = {
      program, (outputs ? simulate : simulate_estimate)(context, module, program->target, &sim)};
  report.simulate_s = seconds_now() - started;
  path_finish(simulation.path);
  profile_finish(context, &simulation.profile, &report.sim);
  report.profile = simulation.profile;
  if (trace_file)
    trace_write(context, trace_file, simulation.trace, module);
  if (page_file)
    page_write(context, page_file, simulation.page, &report);
  return report;
}
