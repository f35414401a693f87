// The functions of tonga.h that take a model, and the comparison of arrays.
#include "runtime/device/store.h"
#include "runtime/diff/diff.h"
#include "runtime/errors.h"

typedef struct ModelCall {
  ApiCall call;
  const char *path;
  Bytes contents;
  const char *stage, *output_path;
  const Options *versus;
  const TongaArray *inputs, *outputs;
  int input_count;
  Tolerance tolerance;
  TongaProgram **program;
  TongaReport **report;
} ModelCall;

const char *tonga_version(void) { return TONGA_VERSION; }

static const Model *load(Context *context, ModelCall *self) {
  Model *model = NEW(context, Model);
  self->call.model = model;
  model_load(context, model, self->path, self->contents, self->call.options);
  return model;
}

static void compile(Context *context, void *data) {
  ModelCall *self = data;
  Program program = compile_model(context, load(context, self), self->call.options, NULL, NULL);
  *self->program = program_keep(context, &program);
}

TongaError *tonga_compile(const char *path, const void *contents, size_t length,
                          const TongaOptions *options, TongaProgram **program) {
  ModelCall self = {.path = path, {contents, length}, .program = program};
  *program = NULL;
  return api_invoke(compile, &self.call, options);
}

static void emit(Context *context, void *data) {
  ModelCall *self = data;
  int stage = 0;
  option_store(context, &(OptionInfo){"emit", STAGE_NAMES, OPTION_CHOICE}, &stage, self->stage);
  OutputBatch *batch = model_output_batch(context, self->path, self->call.options);
  output_claim(batch, self->output_path, NULL);
  emit_model(batch, load(context, self), self->call.options, stage, self->output_path, NULL);
  output_commit(batch);
}

TongaError *tonga_emit(const char *path, const void *contents, size_t length,
                       const TongaOptions *options, const char *stage, const char *output_path) {
  ModelCall self = {.path = path, {contents, length}, stage, output_path};
  return api_invoke(emit, &self.call, options);
}

static void run_diff(Context *context, void *data) {
  ModelCall *self = data;
  Diff *diff = diff_create(context, load(context, self), self->call.options, self->versus, NULL);
  HostArray *inputs = import_arrays(context, self->inputs, self->input_count,
                                    &diff->programs[0].inputs, "input", true);
  diff_run(context, diff, inputs, self->tolerance);
  *self->report =
      export_report(context, diff->time_ns[0], diff_json(context, diff), diff_text(context, diff));
}

TongaError *tonga_diff(const char *path, const void *contents, size_t length,
                       const TongaOptions *first, const TongaOptions *second,
                       const TongaArray *inputs, int input_count, double rtol, double atol,
                       TongaReport **report) {
  ModelCall self = {.path = path,
                    {contents, length},
                    .versus = import_options(second),
                    inputs,
                    .input_count = input_count,
                    {rtol, atol},
                    .report = report};
  *report = NULL;
  return api_invoke(run_diff, &self.call, first);
}

static void compare(Context *context, void *data) {
  const ModelCall *self = data;
  const char *label = self->outputs->name ? self->outputs->name : "the array";
  HostArray got = import_array(context, self->outputs, label, true);
  HostArray expected = import_array(context, self->inputs, "the expected array", true);
  require_comparable(context, label, &got, &expected);
  Comparison comparison = compare_arrays(label, &got, &expected, self->tolerance);
  if (!comparison.failures)
    return;
  Text text = text_create(context);
  comparison_print(&text, &comparison);
  fail(context, NULL, NCC_MISMATCH, "%.*s", (int)text.length - 1, text.data);
}

TongaError *tonga_compare(const TongaArray *got, const TongaArray *expected, double rtol,
                          double atol) {
  ModelCall self = {.inputs = expected, .outputs = got, .tolerance = {rtol, atol}};
  return api_invoke(compare, &self.call, NULL);
}
