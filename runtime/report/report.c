#include "runtime/report/report.h"

#include "runtime/report/band.h"
#include "runtime/report/baseline.h"
#include "runtime/report/groups.h"
#include "runtime/report/units.h"
#include "support/isa_table.h"
#include "support/numeric.h"

#include <math.h>
#include <string.h>

enum { BAR_COLUMNS = 30, OPS_SHOWN = 5, TITLE_COLUMNS = 36 };

// The engines that are reported, with their keys in JSON.
static const char *const ENGINE_KEYS[ENGINE_COUNT] = {
    [ENGINE_TENSOR] = "tensor", [ENGINE_VECTOR] = "vector",         [ENGINE_SCALAR] = "scalar",
    [ENGINE_GPSIMD] = "gpsimd", [ENGINE_COLLECTIVE] = "collective", [ENGINE_DMA] = "dma"};

static double share(const Report *report, double ns) {
  return report->sim.time_ns > 0 ? ns / report->sim.time_ns : 0;
}

double report_launch_ns(const Report *report) { return report->sim.launch_ns; }

static double dispatch_ns(const Report *report) {
  return (double)report_runs(report) * report->program->target->dispatch_ns;
}

static double end_to_end_ns(const Report *report) {
  return dispatch_ns(report) + report->copy_ns + report->sim.time_ns;
}

static ErrorBand band_of(const Report *report) {
  return error_band(report->program, &report->sim, &report->profile, report_launch_ns(report));
}

// The Tensor engine's wait for power is part of its work.
static double work_ns(const Report *report, Engine engine) {
  return report->sim.busy_ns[engine] +
         (engine == ENGINE_TENSOR ? report->profile.total.path_ns[ACTIVITY_THROTTLE] : 0);
}

static Engine limiting_engine(const Report *report) {
  Engine engine = busiest_engine(report->sim.busy_ns);
  return work_ns(report, ENGINE_TENSOR) > work_ns(report, engine) ? ENGINE_TENSOR : engine;
}

double peak_flops(const Target *target) {
  return 2.0 * PARTITIONS * PARTITIONS * target->tensor_ghz;
}

double peak_hbm_bytes(const Target *target, int cores) {
  return fmin((double)target->dma_engines * target->dma_engine_bytes_per_ns,
              target->hbm_stack_bytes_per_ns / (double)target_stack_cores(target, cores));
}

static double flops_share(const Report *report) {
  const Program *program = report->program;
  return share(report, (double)report->sim.flops / program->module->cores) /
         peak_flops(program->target);
}

static double bandwidth_share(const Report *report) {
  int cores = report->program->module->cores;
  double bytes = (double)(report->sim.hbm_read_bytes + report->sim.hbm_write_bytes);
  return share(report, bytes / cores) / peak_hbm_bytes(report->program->target, cores);
}

const char *program_name(Context *context, const Program *program) {
  const char *path = program->model->path;
  const char *name = *path == '<' ? path + 1 : path_basename(path);
  const char *end = strrchr(name, *path == '<' ? '>' : '.');
  return printable(context, end && end != name ? context_strndup(context, name, end - name) : name);
}

// The largest of the launch, the busiest engine's work, and the time in which that engine waits.
static const char *bottleneck(const Report *report) {
  Engine engine = limiting_engine(report);
  double busy = work_ns(report, engine), launch = report_launch_ns(report);
  double waiting = report->sim.time_ns - busy - launch;
  if (launch > busy && launch > waiting)
    return "launch";
  return waiting > busy ? "waiting" : ENGINE_KEYS[engine];
}

const char *report_verdict(Context *context, const Report *report) {
  Engine engine = limiting_engine(report);
  const char *cause = bottleneck(report), *title = enum_name(&ENGINE_TITLES, engine);
  if (!strcmp(cause, "launch"))
    return context_format(context, "launch overhead (%s): the %s too small to keep an engine busy",
                          time_text(context, report_launch_ns(report)),
                          report->parts.count > 1 ? "programs are" : "program is");
  if (!strcmp(cause, "waiting"))
    return context_format(
        context, "waiting on dependencies: even the busiest engine, %s, is mostly idle", title);
  if (engine == ENGINE_COLLECTIVE)
    return "communication: the collectives";
  double throttled = share(report, work_ns(report, engine) - report->sim.busy_ns[engine]);
  if (throttled >= 0.01)
    return context_format(context, "compute: the %s engine, throttled for power %.0f%% of the time",
                          title, 100 * throttled);
  return engine == ENGINE_DMA ? "memory: the DMA engines"
                              : context_format(context, "compute: the %s engine", title);
}

static void print_path(Text *text, const Report *report) {
  const Cost *total = &report->profile.total;
  Activity worst = ACTIVITY_DMA_LATENCY;
  for (Activity stall = worst; stall < ACTIVITY_COUNT; stall++)
    worst = total->path_ns[stall] > total->path_ns[worst] ? stall : worst;
  double compute = total->path_ns[ACTIVITY_COMPUTE], memory = total->path_ns[ACTIVITY_TRANSFER];
  if (total->path_ns[worst] > 0)
    text_printf(text, "Critical path   %.0f%% compute, %.0f%% memory, %.0f%% waiting (most: %s)\n",
                100 * share(report, compute), 100 * share(report, memory),
                100 * share(report, total->time_ns - compute - memory),
                activity_info(worst)->title);
}

static void print_engines(Text *text, const Report *report) {
  text_puts(text, "\nEngine utilisation\n");
  for (Engine engine = 0; engine < ENGINE_COUNT; engine++) {
    if (!ENGINE_KEYS[engine] || (engine == ENGINE_COLLECTIVE && !report->sim.exchanges))
      continue;
    double busy = report->sim.busy_ns[engine], part = share(report, busy);
    text_printf(text, "  %-7s %5.1f%% %10s  ", enum_name(&ENGINE_TITLES, engine), 100 * part,
                time_text(text->context, busy));
    for (int column = 0; column < BAR_COLUMNS; column++)
      text_puts(text, column + 0.5 < part * BAR_COLUMNS ? "#" : ".");
    text_puts(text, "\n");
  }
}

static void print_groups(Text *text, const Report *report, const char *heading, CostGroups groups) {
  Context *context = text->context;
  if (groups.count)
    text_printf(text, "\nCostliest %s\n", heading);
  groups.count = (int)min64(groups.count, OPS_SHOWN);
  FOR_EACH (group, groups)
    text_printf(text, "  %5.1f%% %10s  %-7s  %-*s  %s%s\n",
                100 * share(report, group->cost.time_ns), time_text(context, group->cost.time_ns),
                cost_bound(&group->cost), TITLE_COLUMNS,
                clipped(context, group->name, TITLE_COLUMNS), group->source ? group->source : "",
                group->is_backward ? ", backward" : "");
}

static void print_ops(Text *text, const Report *report) {
  CostGroups modules = group_by_module(text->context, &report->profile);
  if (modules.count > 1)
    print_groups(text, report, "modules", modules);
  print_groups(text, report, "ops", group_by_line(text->context, &report->profile));
}

static void print_passes(Text *text, const Report *report) {
  double backward = backward_ns(&report->profile);
  if (backward > 0)
    text_printf(text, "Passes          %s backward, %s forward and the rest\n",
                time_text(text->context, backward),
                time_text(text->context, report->profile.total.time_ns - backward));
}

static const char *gain_text(Context *context, const Report *report, const Remedy *remedy) {
  Text text = text_create(context);
  if (remedy->saved_ns > 0)
    text_printf(&text, "%s%s (%.0f%%)", remedy->is_bound ? "up to " : "",
                time_text(context, remedy->saved_ns), 100 * share(report, remedy->saved_ns));
  if (100 * remedy->saved_hbm_bytes > report->hbm.bytes)
    text_printf(&text, "%s%s of HBM", text.length ? " and " : "",
                bytes_text(context, remedy->saved_hbm_bytes));
  return context_format(context, "Saves %s", text.data);
}

static void print_remedies(Text *text, const Report *report) {
  if (report->has_sought_remedies)
    text_printf(text, "\nFindings%s\n",
                report->remedies.count ? "" : ": no change that was tried helps");
  FOR_EACH (remedy, report->remedies)
    text_printf(text, "  %s%s%s\n    %s.\n", gain_text(text->context, report, remedy),
                remedy->source ? ", at " : "", remedy->source ? remedy->source : "",
                remedy->advice);
}

static void print_parts(Text *text, const Report *report) {
  if (report->parts.count)
    text_puts(text, "\nCostliest programs\n");
  for (int i = 0; i < report->parts.count && i < OPS_SHOWN; i++) {
    const ReportPart *part = &report->parts.items[i];
    text_printf(text, "  %5.1f%% %10s  %s, %lld run%s\n", 100 * share(report, part->time_ns),
                time_text(text->context, part->time_ns), part->name, (long long)part->runs,
                part->runs == 1 ? "" : "s");
  }
}

static void print_cores(Text *text, const Report *report) {
  const SimReport *sim = &report->sim;
  int cores = report->program->module->cores;
  if (cores > 1)
    text_printf(text, "Cores           %d, each moving %s of HBM; counts below are totals\n", cores,
                bytes_text(text->context, (sim->hbm_read_bytes + sim->hbm_write_bytes) / cores));
  if (sim->exchanges)
    text_printf(text, "Collectives     %lld, with %s between devices\n", (long long)sim->exchanges,
                bytes_text(text->context, sim->link_bytes));
}

const char *report_text(Context *context, const Report *report) {
  const SimReport *sim = &report->sim;
  const Target *target = report->program->target;
  Text text = text_create(context);
  text_printf(&text, "Simulated time  %s on %s (%lld cycles, %lld instructions)\n",
              time_text(context, sim->time_ns), target->name, (long long)sim->cycles,
              (long long)sim->instructions);
  ErrorBand band = band_of(report);
  text_printf(&text, "Error band      %s\n", error_band_text(context, &band));
  text_printf(&text, "With the host   %s, of which %s is dispatch and %s copies over PCIe\n",
              time_text(context, end_to_end_ns(report)), time_text(context, dispatch_ns(report)),
              time_text(context, report->copy_ns));
  if (report->load_time_ns > 0)
    text_printf(&text, "Load time       %s, once, to prepare the weights\n",
                time_text(context, report->load_time_ns));
  if (report->is_sum)
    text_printf(&text, "Runs            %lld, laid end to end\n", (long long)report->runs);
  print_cores(&text, report);
  if (sim->flops)
    text_printf(&text, "Matmul rate     %.3g TFLOP/s, %.0f%% of the 16-bit peak\n",
                share(report, (double)sim->flops) / 1e3, 100 * flops_share(report));
  text_printf(&text, "HBM traffic     %s read, %s written (%.1f GB/s, %.0f%% of the peak)\n",
              bytes_text(context, sim->hbm_read_bytes), bytes_text(context, sim->hbm_write_bytes),
              share(report, (double)(sim->hbm_read_bytes + sim->hbm_write_bytes)),
              100 * bandwidth_share(report));
  text_printf(&text, "HBM peak        %s\n", hbm_peak_text(context, &report->hbm));
  text_printf(&text, "SBUF peak       %s of %s\n", bytes_text(context, sim->sbuf_peak_bytes),
              bytes_text(context, target->sbuf_partition_bytes * PARTITIONS));
  text_printf(&text, "Bottleneck      %s\n", report_verdict(context, report));
  print_path(&text, report);
  print_passes(&text, report);
  FOR_EACH (assumption, sim->assumptions)
    text_printf(&text, "Assumed         %s\n", *assumption);
  print_engines(&text, report);
  print_parts(&text, report);
  print_ops(&text, report);
  print_remedies(&text, report);
  if (report->baseline)
    baseline_print(&text, json_object_get(report_json(context, report), "baseline"));
  return printable(context, text.data);
}

static json_t *op_json(Context *context, const OpCost *op) {
  const char *title = op_title(context, op->location), *source = op_source(context, op->location);
  return json_pack("{s:o, s:o, s:o, s:b, s:f, s:s, s:s, s:I, s:I, s:I}", "name",
                   json_text(context, title), "source", json_text(context, source), "module",
                   json_text(context, op->location->module), "backward", op->location->is_backward,
                   "time_ns", op->cost.time_ns, "bound", cost_bound(&op->cost), "engine",
                   ENGINE_KEYS[busiest_engine(op->cost.busy_ns)], "instructions",
                   (json_int_t)op->cost.instructions, "hbm_bytes", (json_int_t)op->cost.hbm_bytes,
                   "flops", (json_int_t)op->cost.flops);
}

static void add_remedies_json(Context *context, json_t *root, const Report *report) {
  json_t *findings = json_add(context, root, "findings", json_array());
  FOR_EACH (remedy, report->remedies) {
    const char *gain = gain_text(context, report, remedy);
    json_add(context, findings, NULL,
             json_pack("{s:s, s:o, s:o, s:s, s:f, s:I, s:b}", "kind", remedy->kind, "advice",
                       json_text(context, remedy->advice), "source",
                       json_text(context, remedy->source), "gain", gain, "saved_ns",
                       remedy->saved_ns, "saved_hbm_bytes", (json_int_t)remedy->saved_hbm_bytes,
                       "is_bound", remedy->is_bound));
  }
}

static void add_cores_json(Context *context, json_t *root, const Report *report) {
  const SimReport *sim = &report->sim;
  json_add(context, root, "collectives",
           json_pack("{s:I, s:I}", "count", (json_int_t)sim->exchanges, "link_bytes",
                     (json_int_t)sim->link_bytes));
  json_t *cores = json_add(context, root, "per_core", json_array());
  for (int id = 0; id < report->program->module->cores; id++)
    json_add(context, cores, NULL,
             json_pack("{s:f, s:I, s:I}", "time_ns", sim->cores[id].time_ns, "hbm_read_bytes",
                       (json_int_t)sim->cores[id].hbm_read_bytes, "hbm_write_bytes",
                       (json_int_t)sim->cores[id].hbm_write_bytes));
}

static void add_parts_json(Context *context, json_t *root, const Report *report) {
  json_add(context, root, "runs", json_integer(report->runs));
  json_t *programs = json_add(context, root, "programs", json_array());
  FOR_EACH (part, report->parts)
    json_add(context, programs, NULL,
             json_pack("{s:o, s:I, s:f}", "name", json_text(context, part->name), "runs",
                       (json_int_t)part->runs, "time_ns", part->time_ns));
}

static json_t *band_json(Context *context, const Report *report) {
  ErrorBand band = band_of(report);
  json_t *json = json_pack("{s:s, s:i, s:s}", "kind", band.kind, "measurements", band.measurements,
                           "text", error_band_text(context, &band));
  if (band.measurements)
    json_object_update_new(json, json_pack("{s:f, s:f, s:f}", "low", band.low, "median",
                                           band.median, "high", band.high));
  return json;
}

json_t *report_json(Context *context, const Report *report) {
  const SimReport *sim = &report->sim;
  json_t *root = json_hold(context, json_object());
  json_add(context, root, "target", json_text(context, report->program->target->name));
  json_add(context, root, "cores", json_integer(report->program->module->cores));
  json_add(context, root, "time_ns", json_real(sim->time_ns));
  json_add(context, root, "end_to_end_ns", json_real(end_to_end_ns(report)));
  json_add(context, root, "error_band", band_json(context, report));
  json_add(context, root, "load_time_ns", json_real(report->load_time_ns));
  json_add(context, root, "cycles", json_integer(sim->cycles));
  json_add(context, root, "instructions", json_integer(sim->instructions));
  json_add(context, root, "flops", json_integer(sim->flops));
  json_add(context, root, "bottleneck", json_string(bottleneck(report)));
  json_t *engines = json_add(context, root, "engines", json_object());
  for (Engine engine = 0; engine < ENGINE_COUNT; engine++)
    if (ENGINE_KEYS[engine] && (engine != ENGINE_COLLECTIVE || sim->exchanges))
      json_add(context, engines, ENGINE_KEYS[engine],
               json_pack("{s:f, s:f}", "busy_ns", sim->busy_ns[engine], "utilization",
                         share(report, sim->busy_ns[engine])));
  json_add(context, root, "hbm_read_bytes", json_integer(sim->hbm_read_bytes));
  json_add(context, root, "hbm_write_bytes", json_integer(sim->hbm_write_bytes));
  json_add(context, root, "peak_flops_share", json_real(flops_share(report)));
  json_add(context, root, "peak_bandwidth_share", json_real(bandwidth_share(report)));
  hbm_peak_add_json(context, root, &report->hbm);
  json_add(context, root, "sbuf_peak_bytes", json_integer(sim->sbuf_peak_bytes));
  if (report->program->module->cores > 1)
    add_cores_json(context, root, report);
  if (report->is_sum)
    add_parts_json(context, root, report);
  json_add(context, root, "host",
           json_pack("{s:f, s:f}", "compile_s", report->program->compile_s, "simulate_s",
                     report->simulate_s));
  json_t *assumptions = json_add(context, root, "assumptions", json_array());
  FOR_EACH (assumption, sim->assumptions)
    json_add(context, assumptions, NULL, json_text(context, *assumption));
  json_t *path = json_add(context, root, "critical_path_ns", json_object());
  for (Activity activity = 0; activity < ACTIVITY_COUNT; activity++)
    json_add(context, path, activity_info(activity)->key,
             json_real(report->profile.total.path_ns[activity]));
  json_add(context, root, "backward_ns", json_real(backward_ns(&report->profile)));
  if (report->has_sought_remedies)
    add_remedies_json(context, root, report);
  groups_add_json(context, root, "modules", group_by_module(context, &report->profile));
  groups_add_json(context, root, "lines", group_by_line(context, &report->profile));
  if (report->baseline)
    json_add(context, root, "baseline",
             json_incref(baseline_rows(context, report->baseline, root)));
  json_t *ops = json_add(context, root, "ops", json_array());
  FOR_EACH (op, report->profile.ops)
    json_add(context, ops, NULL, op_json(context, op));
  return root;
}

const char *report_json_text(Context *context, const json_t *json) {
  Text text = text_create(context);
  json_print(&text, json, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
  text_puts(&text, "\n");
  return text.data;
}
