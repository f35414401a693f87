#include "runtime/binding.h"
#include "runtime/cli/cli.h"
#include "runtime/device/host.h"
#include "runtime/diff/diff.h"
#include "runtime/errors.h"

#include <string.h>

typedef VECTOR(Comparison) Comparisons;

static StoredArrays read_inputs(Context *context, const Invocation *invocation) {
  StoredArrays given = {0};
  FOR_EACH (path, invocation->inputs)
    tensor_file_read(context, *path, &given);
  return given;
}

static const HostArray *choose_inputs(Context *context, const Invocation *invocation,
                                      const Program *program, const StoredArrays *given) {
  const HostArrays *wanted = &program->inputs;
  if (invocation->seed >= 0) {
    HostArray *inputs = arrays_allocate(context, wanted);
    for (int i = 0; i < wanted->count; i++)
      array_randomize(&inputs[i], invocation->seed, i);
    return inputs;
  }
  const StoredArray *stored = match_arrays(context, wanted, "input", given);
  HostArray *inputs = NEW_ARRAY(context, HostArray, wanted->count);
  for (int i = 0; i < wanted->count; i++)
    inputs[i] = coerce_array(context, &stored[i], &wanted->items[i],
                             array_label(context, wanted, "input", i), program->demotes_f64);
  return inputs;
}

// A reference may be of any type, since it is often computed more precisely.
static HostArray *read_expected(Context *context, const char *path, const HostArrays *wanted) {
  StoredArrays given = {0};
  tensor_file_read(context, path, &given);
  if (!given.count && wanted->count)
    fail(context, &(Location){path}, NCC_ARRAY_COUNT, "this file holds no arrays to compare with");
  const StoredArray *stored = match_arrays(context, wanted, "output", &given);
  HostArray *expected = NEW_ARRAY(context, HostArray, wanted->count);
  for (int i = 0; i < wanted->count; i++) {
    const HostArray *output = &wanted->items[i];
    bool is_comparable = !stored[i].is_void &&
                         dtype_is_complex(output->dtype) == dtype_is_complex(stored[i].array.dtype);
    expected[i] = is_comparable ? stored[i].array
                                : coerce_array(context, &stored[i], output,
                                               array_label(context, wanted, "output", i), false);
  }
  return expected;
}

static void write_json(Context *context, OutputFile *file, const json_t *json) {
  const char *text = report_json_text(context, json);
  output_write(context, file, text, strlen(text));
}

static void commit(OutputBatch *batch, const Invocation *invocation) {
  send_progress(batch->context, &invocation->options, "writing", 1);
  output_commit(batch);
}

static void conclude(OutputBatch *batch, const Invocation *invocation, const char *summary) {
  commit(batch, invocation);
  terminal_clear();
  fputs(printable(batch->context, summary), invocation->keeps_stdout ? stderr : stdout);
}

static void finish(OutputBatch *batch, const Invocation *invocation, OutputFile *json_file,
                   const Report *report, const Comparisons *comparisons) {
  Context *context = batch->context;
  if (json_file) {
    json_t *json = report_json(context, report);
    json_t *checks = invocation->expect ? json_add(context, json, "expect", json_array()) : NULL;
    FOR_EACH (comparison, *comparisons)
      json_add(context, checks, NULL, comparison_json(context, comparison));
    write_json(context, json_file, json);
  }
  Text summary = text_create(context);
  FOR_EACH (comparison, *comparisons)
    comparison_print(&summary, comparison);
  text_printf(&summary, "%s%s", summary.length ? "\n" : "", report_text(context, report));
  conclude(batch, invocation, summary.data);
}

// Runs or estimates.
static int simulate_model(OutputBatch *batch, const Invocation *invocation) {
  Context *context = batch->context;
  StoredArrays given = read_inputs(context, invocation);
  Program program = compile_model(context, &invocation->model, &invocation->options, &given, NULL);
  ProgramRun run = {&program, &invocation->options, .batch = batch};
  bool has_outputs = invocation->command->mask == FOR_RUN;
  if (has_outputs || invocation->inputs.count || invocation->seed >= 0)
    run.inputs = choose_inputs(context, invocation, &program, &given);
  const HostArray *expected =
      invocation->expect ? read_expected(context, invocation->expect, &program.outputs) : NULL;
  HostArray *outputs = run.outputs =
      has_outputs ? arrays_allocate(context, &program.outputs) : NULL;
  terminal_defer_interrupts(batch);
  OutputFile *file = output_open(batch, invocation->output);
  OutputFile *json_file = output_open(batch, invocation->json);
  Report report = run_on_host_arrays(context, run, NULL);
  Comparisons comparisons = {0};
  int status = 0;
  for (int i = 0; has_outputs && i < program.outputs.count; i++) {
    outputs[i].name = context_format(context, "output%d", i);
    if (!expected)
      continue;
    PUSH(context, comparisons,
         compare_arrays(outputs[i].name, &outputs[i], &expected[i], invocation->tolerance));
    status = comparisons.items[i].failures ? EXIT_MISMATCH : status;
  }
  if (file)
    tensor_file_write(context, file, outputs, program.outputs.count);
  finish(batch, invocation, json_file, &report, &comparisons);
  return status;
}

static int compile(OutputBatch *batch, const Invocation *invocation) {
  emit_model(batch, &invocation->model, &invocation->options, invocation->stage, invocation->output,
             terminal_defer_interrupts);
  commit(batch, invocation);
  return 0;
}

static int compare(OutputBatch *batch, const Invocation *invocation) {
  Context *context = batch->context;
  StoredArrays given = read_inputs(context, invocation);
  Diff *diff =
      diff_create(context, &invocation->model, &invocation->options, invocation->versus, &given);
  const HostArray *inputs = choose_inputs(context, invocation, &diff->programs[0], &given);
  terminal_defer_interrupts(batch);
  OutputFile *json_file = output_open(batch, invocation->json);
  diff_run(context, diff, inputs, invocation->tolerance);
  if (json_file)
    write_json(context, json_file, diff_json(context, diff));
  conclude(batch, invocation, diff_text(context, diff));
  return diff->outputs_part ? EXIT_MISMATCH : 0;
}

const CommandInfo COMMANDS[] = {
    {"run", FOR_RUN, simulate_model,
     "MODEL [--inputs FILE... | --random SEED] [-o OUT.npz] [--expect FILE]",
     "compute the outputs and the time"},
    {"estimate", FOR_ESTIMATE, simulate_model,
     "MODEL [--inputs FILE... | --random SEED] [--trips NAME=N]",
     "compute the time alone, which needs data only for loops and branches that depend on it"},
    {"compile", FOR_COMPILE, compile, "MODEL [--emit " STAGE_NAMES "] -o FILE",
     "save a stage of the compilation, which is itself a MODEL"},
    {"diff", FOR_DIFF, compare, "MODEL [--inputs FILE... | --random SEED] [OPTIONS] [--vs OPTIONS]",
     "find the first op where two configurations part, or that makes a NaN or infinity"},
    {0},
};
