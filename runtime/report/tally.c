#include "runtime/report/tally.h"

#include "support/numeric.h"

#include <stdlib.h>
#include <string.h>

RunTally tally_create(Context *context, const Options *options) {
  Recording recording = {timeline_create(context, options->trace_window, 1, options->trace_limit),
                         page_create(context, NULL, options->trace_window)};
  return (RunTally){context, recording, .target = target_load(context, options->target)};
}

static void shift_window(Timeline *timeline, const Timeline *whole, double start_ns) {
  timeline->from_ns = whole->from_ns - start_ns;
  timeline->to_ns = whole->to_ns - start_ns;
}

Recording tally_recording(Context *context, const RunTally *tally, const BirModule *module) {
  const Timeline *whole = tally->recording.trace;
  Recording recording = {timeline_create(context, NULL, module->cores, whole->limit),
                         page_create(context, module, NULL)};
  shift_window(recording.trace, whole, tally->time_ns);
  shift_window(recording.page->timeline, whole, tally->time_ns);
  return recording;
}

static void add_assumption(Context *context, SimReport *sum, const char *text) {
  FOR_EACH (known, sum->assumptions)
    if (!strcmp(*known, text))
      return;
  PUSH(context, sum->assumptions, context_strdup(context, text));
}

// The sum has room for the part's cores.
static void add_figures(Context *context, Report *total, const Report *part) {
  SimReport *sum = &total->sim;
  const SimReport *sim = &part->sim;
  total->runs += report_runs(part);
  total->simulate_s += part->simulate_s;
  total->load_time_ns += part->load_time_ns;
  total->copy_ns += part->copy_ns;
  if (part->hbm.bytes > total->hbm.bytes || !total->hbm.capacity)
    total->hbm = part->hbm;
  sum->time_ns += sim->time_ns;
  sum->launch_ns += sim->launch_ns;
  sum->cycles += sim->cycles;
  sum->instructions += sim->instructions;
  for (Engine engine = 0; engine < ENGINE_COUNT; engine++)
    sum->busy_ns[engine] += sim->busy_ns[engine];
  sum->hbm_read_bytes += sim->hbm_read_bytes;
  sum->hbm_write_bytes += sim->hbm_write_bytes;
  sum->sbuf_peak_bytes = max64(sum->sbuf_peak_bytes, sim->sbuf_peak_bytes);
  sum->flops += sim->flops;
  sum->exchanges += sim->exchanges;
  sum->link_bytes += sim->link_bytes;
  FOR_EACH (text, sim->assumptions)
    add_assumption(context, sum, *text);
  for (int id = 0; id < part->program->module->cores; id++) {
    sum->cores[id].time_ns += sim->cores[id].time_ns;
    sum->cores[id].hbm_read_bytes += sim->cores[id].hbm_read_bytes;
    sum->cores[id].hbm_write_bytes += sim->cores[id].hbm_write_bytes;
  }
}

static Report empty_sum(Context *context, const Program *program) {
  return (Report){program,
                  {.cores = NEW_ARRAY(context, SimCoreReport, program->module->cores)},
                  .is_sum = true};
}

TallyPart *tally_find(const RunTally *tally, const Program *program) {
  FOR_EACH (part, tally->parts)
    if (part->sum.program == program)
      return part;
  return NULL;
}

static TallyPart *add_part(RunTally *tally, const Program *program) {
  TallyPart part = {empty_sum(tally->context, program), tally->statement_count};
  part.sum.profile = profile_create(tally->context, program->module);
  PUSH(tally->context, tally->parts, part);
  tally->statement_count += program->module->stmt_count;
  return &tally->parts.items[tally->parts.count - 1];
}

void tally_add(RunTally *tally, const Report *run, const Recording *recording) {
  TallyPart *part = tally_find(tally, run->program);
  part = part ? part : add_part(tally, run->program);
  double start_ns = tally->time_ns;
  add_figures(tally->context, &part->sum, run);
  profile_add_run(&part->sum.profile, &run->profile);
  tally->time_ns += run->sim.time_ns;
  timeline_append(tally->recording.trace, recording->trace, start_ns, part->first_statement);
  page_append(tally->recording.page, recording->page, start_ns, run->sim.time_ns,
              part->first_statement);
}

static void add_to_named_part(Context *context, Report *report, const Report *sum) {
  const char *name = program_name(context, sum->program);
  int at = 0;
  while (at < report->parts.count && strcmp(report->parts.items[at].name, name) != 0)
    at++;
  if (at == report->parts.count)
    PUSH(context, report->parts, (ReportPart){name});
  report->parts.items[at].runs += sum->runs;
  report->parts.items[at].time_ns += sum->sim.time_ns;
}

static int compare_parts(const void *left, const void *right) {
  const ReportPart *a = left, *b = right;
  return a->time_ns > b->time_ns ? -1 : a->time_ns < b->time_ns ? 1 : strcmp(a->name, b->name);
}

typedef VECTOR(const Report *) Reports;

// Stands for them all: it has the most cores of any, and the first one's target under all the
// names.
static const Program *joint_program(Context *context, const Reports *sums, const char *name,
                                    const Target *idle_target) {
  Target *target = context_copy(
      context, sums->count ? sums->items[0]->program->target : idle_target, 1, sizeof *target);
  Model *model = context_copy(context, &(Model){name}, 1, sizeof *model);
  BirModule *module = context_copy(context, &(BirModule){.cores = 1}, 1, sizeof *module);
  Program *program = context_copy(context, &(Program){model, target, module}, 1, sizeof *program);
  FOR_EACH (sum, *sums) {
    const Program *each = (*sum)->program;
    module->cores = (int)max64(module->cores, each->module->cores);
    program->compile_s += each->compile_s;
    target->is_altered |= strcmp(target->spec, each->target->spec) != 0;
    if (!strstr(target->name, each->target->name))
      target->name = context_format(context, "%s and %s", target->name, each->target->name);
  }
  return program;
}

Report tally_report(Context *context, const RunTally *tally, const char *name) {
  Reports sums = {0};
  FOR_EACH (part, tally->parts)
    if (!name || !strcmp(name, program_name(context, part->sum.program)))
      PUSH(context, sums, &part->sum);
  Report report =
      empty_sum(context, joint_program(context, &sums, name ? name : "Profile", tally->target));
  FOR_EACH (sum, sums) {
    add_figures(context, &report, *sum);
    add_to_named_part(context, &report, *sum);
    FOR_EACH (statement, (*sum)->profile.statements)
      PUSH(context, report.profile.statements, *statement);
  }
  if (report.parts.count)
    qsort(report.parts.items, report.parts.count, sizeof(ReportPart), compare_parts);
  profile_find_ops(context, &report.profile);
  return report;
}
