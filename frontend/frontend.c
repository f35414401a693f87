#include "frontend/frontend.h"

#include "frontend/annotations.h"
#include "frontend/differences.h"
#include "frontend/import.h"
#include "frontend/penguinize.h"
#include "frontend/symbolic.h"

#include <string.h>

typedef struct PrintJob {
  const char *path;
  TextSpan text;
  Printer printer;
  PenguinSource source;
} PrintJob;

static void print_entry(Context *context, void *data) {
  Printer *printer = data;
  printer->context = context;
  printer->writer = writer_create(context, printer->options->constant_prefix);
  printer->platform.choices = text_create(context);
  penguinize_and_print(printer);
}

typedef struct PlatformTrial {
  Printer printer;
  bool is_portable;
} PlatformTrial;

// Prints in a pool of its own, so that neither constants nor warnings pile up.
static void try_platform(Context *context, void *data) {
  PlatformTrial *trial = data;
  Text *choices = &trial->printer.platform.choices;
  Context *scratch = context_create();
  if (!scratch)
    fail(context, NULL, NCC_OUT_OF_HOST_MEMORY, OUT_OF_MEMORY_MESSAGE);
  context_defer(context, context_release, scratch);
  trial->is_portable = context_protect(scratch, print_entry, &trial->printer);
  if (trial->is_portable)
    choices->data = context_strdup(context, choices->data);
}

// Only an artifact names its platforms; convert_model.py copies them to this attribute.
static int platform_named(const IrModule *module, const char *platform) {
  const IrAttribute *names = ir_entry(module->root->attributes, "tonga.platforms");
  for (int i = 0; ir_element(names, i)->string; i++)
    if (strcmp(ir_element(names, i)->string, platform) == 0)
      return i;
  return -1;
}

// The index of neuron, or else of a portable platform: one whose code Tonga accepts.
static int choose_platform(Context *context, const Printer *blank) {
  int neuron = platform_named(&blank->module, "neuron"), count = 1;
  if (neuron >= 0)
    return neuron;
  int tpu = platform_named(&blank->module, "tpu");
  Platform best = {-1};
  bool is_ambiguous = false;
  for (int index = 0; index < count; index++) {
    PlatformTrial trial = {*blank};
    Platform *platform = &trial.printer.platform;
    platform->index = index;
    if (!context_protect(context, try_platform, &trial))
      fail_again(context);
    count = platform->count > count ? platform->count : count;
    if (!trial.is_portable)
      continue;
    if (index == tpu)
      return tpu;
    is_ambiguous |= best.index >= 0 && strcmp(best.choices.data, platform->choices.data) != 0;
    if (best.index < 0 || platform->rules > best.rules)
      best = *platform;
  }
  if (is_ambiguous)
    fail(context, &(Location){blank->module.path, 1, 1}, NCC_AMBIGUOUS_PLATFORM,
         "this export computes something else on each of its platforms, and none is named neuron "
         "or tpu here; export it with platforms=[\"neuron\"], or give what serialize() returns");
  return best.index >= 0 ? best.index : tpu >= 0 ? tpu : count - 1;
}

static void specialise_if_symbolic(Context *context, PrintJob *job) {
  Printer *printer = &job->printer;
  Op entry = entry_op(printer);
  const char *shapes = symbolic_shapes(&entry);
  if (!shapes)
    return;
  ImportedModel fixed = frontend_specialise(context, job->path, job->text.start, job->text.length,
                                            shapes, printer->options->python);
  job->text = (TextSpan){fixed.text, fixed.length};
  printer->module =
      ir_parse(context, context_format(context, "%s (specialised)", job->path), job->text);
}

// Messages then give lines of the partitioner's text, so they must not name the user's file alone.
static void partition_if_annotated(Context *context, PrintJob *job) {
  Printer *printer = &job->printer;
  Op entry = entry_op(printer);
  int partitions = annotated_partitions(&entry);
  if (partitions == 1)
    return;
  ImportedModel divided = frontend_partition(context, job->path, job->text.start, job->text.length,
                                             partitions, printer->options->python);
  printer->module = ir_parse(context, context_format(context, "%s (partitioned)", job->path),
                             (TextSpan){divided.text, divided.length});
}

static void print_model(Context *context, void *data) {
  PrintJob *job = data;
  Printer *printer = &job->printer;
  printer->module = ir_parse(context, job->path, job->text);
  printer->context = context;
  specialise_if_symbolic(context, job);
  partition_if_annotated(context, job);
  if (takes_platform_index(find_entry(context, &printer->module)))
    printer->platform.index = choose_platform(context, printer);
  print_entry(context, printer);
  job->source = writer_finish(&printer->writer);
  job->source.differences = differences_text(printer);
}

PenguinSource frontend_print(Context *context, const char *path, const char *text, size_t length,
                             const FrontendOptions *options) {
  PrintJob job = {path ? path : "<model>", {length ? text : "", length}, {.options = options}};
  if (!context_protect(context, print_model, &job)) // which frees MLIR's objects as it ends
    fail_again(context);
  return job.source;
}
