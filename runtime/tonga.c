// The public API. Each handle owns the Context of the call that made it.
#include "runtime/tonga.h"

#include "runtime/binding.h"
#include "runtime/diff/diff.h"
#include "runtime/errors.h"
#include "runtime/report/compare.h"
#include "runtime/simulation.h"

#include <string.h>

struct TongaError {
  Context *context;
  Diagnostic diagnostic;
  const char *text;
};

struct TongaOptions {
  Context *context;
  Options options;
  atomic_bool is_cancelled;
};

struct TongaProgram {
  Context *context;
  Program program;
  const TongaArray *inputs, *outputs;
};

struct TongaReport {
  Context *context;
  double time_ns;
  const char *json, *text;
};

static const TongaError OUT_OF_MEMORY = {
    .diagnostic = {NCC_OUT_OF_HOST_MEMORY, "this computer is out of memory"},
    .text = "tonga: error " NCC_OUT_OF_HOST_MEMORY ": this computer is out of memory"};

// The arguments and results of any call.
typedef struct Call {
  void (*body)(Context *context, struct Call *call);
  const Options *options, *versus;
  const Model *model; // what diagnostics quote
  const char *path, *stage, *output_path;
  Bytes contents;
  const Program *program;
  bool computes_values;
  const TongaArray *inputs, *outputs;
  int input_count, output_count;
  Tolerance tolerance;
  void *handle;
} Call;

typedef struct ErrorCopy {
  const Diagnostic *cause;
  const Model *model;
  TongaError *error;
} ErrorCopy;

static void copy_error(Context *context, void *data) {
  ErrorCopy *copy = data;
  const Diagnostic *cause = copy->cause;
  const Location *at = &cause->location;
  TongaError *error = NEW(context, TongaError);
  *error =
      (TongaError){context,
                   {context_strdup(context, cause->code),
                    context_strdup(context, cause->message),
                    {at->file ? context_strdup(context, at->file) : NULL, at->line, at->column}},
                   diagnostic_text(context, cause, "error", copy->model)};
  copy->error = error;
}

// The copy outlives the failed call's memory and the program.
static TongaError *error_from(const Context *failed, const Model *model) {
  ErrorCopy copy = {context_error(failed), model ? model : &(Model){0}};
  Context *context = context_create();
  if (context && context_protect(context, copy_error, &copy))
    return copy.error;
  context_destroy(context);
  return (TongaError *)&OUT_OF_MEMORY;
}

static void run_body(Context *context, void *data) {
  Call *call = data;
  call->body(context, call);
}

static void report_warnings(Context *context, void *data) {
  const Call *call = data;
  if (call->model)
    send_warnings(context, call->options, call->model);
}

static TongaError *invoke(Call *call, const TongaOptions *options) {
  call->options = options ? &options->options : &DEFAULT_OPTIONS;
  Context *context = context_create();
  if (!context)
    return (TongaError *)&OUT_OF_MEMORY;
  TongaError *error =
      context_protect(context, run_body, call) ? NULL : error_from(context, call->model);
  context_protect(context, report_warnings, call);
  if (error)
    call->handle = NULL;
  if (!call->handle)
    context_destroy(context);
  return error;
}

const char *tonga_version(void) { return TONGA_VERSION; }

const char *tonga_error_code(const TongaError *error) { return error->diagnostic.code; }
const char *tonga_error_message(const TongaError *error) { return error->diagnostic.message; }
const char *tonga_error_text(const TongaError *error) { return error->text; }

const char *tonga_error_location(const TongaError *error, int *line, int *column) {
  const Location *at = &error->diagnostic.location;
  if (line)
    *line = at->line;
  if (column)
    *column = at->column;
  return at->file;
}

void tonga_error_destroy(TongaError *error) { context_destroy(error ? error->context : NULL); }

static void create_options(Context *context, Call *call) {
  TongaOptions *handle = call->handle = NEW(context, TongaOptions);
  handle->context = context;
  handle->options = DEFAULT_OPTIONS;
  handle->options.is_cancelled = &handle->is_cancelled;
}

TongaError *tonga_options_create(TongaOptions **options) {
  Call call = {create_options};
  TongaError *error = invoke(&call, NULL);
  *options = call.handle;
  return error;
}

typedef struct Setting {
  Options *options;
  const char *name, *value;
} Setting;

static void apply_setting(Context *context, void *data) {
  const Setting *setting = data;
  options_set(context, setting->options, setting->name, setting->value);
}

TongaError *tonga_options_set(TongaOptions *options, const char *name, const char *value) {
  Setting setting = {&options->options, name, value};
  bool succeeded = context_protect(options->context, apply_setting, &setting);
  return succeeded ? NULL : error_from(options->context, NULL);
}

void tonga_options_on_progress(TongaOptions *options, TongaProgressCallback *callback, void *data) {
  options->options.on_progress = callback;
  options->options.progress_data = data;
}

void tonga_options_on_message(TongaOptions *options, TongaMessageCallback *callback, void *data) {
  options->options.on_message = callback;
  options->options.message_data = data;
}

void tonga_options_cancel(TongaOptions *options) { options->is_cancelled = true; }

void tonga_options_destroy(TongaOptions *options) {
  context_destroy(options ? options->context : NULL);
}

static const Model *load(Context *context, Call *call) {
  Model *model = NEW(context, Model);
  call->model = model;
  model_load(context, model, call->path, call->contents, call->options);
  return model;
}

static const TongaArray *publish(Context *context, const HostArrays *arrays) {
  TongaArray *published = NEW_ARRAY(context, TongaArray, arrays->count);
  for (int i = 0; i < arrays->count; i++) {
    const HostArray *array = &arrays->items[i];
    published[i] =
        (TongaArray){array->name, dtype_name(array->dtype), array->shape.rank, array->shape.dims};
  }
  return published;
}

static void compile(Context *context, Call *call) {
  TongaProgram *handle = call->handle = NEW(context, TongaProgram);
  handle->context = context;
  handle->program = compile_model(context, load(context, call), call->options, NULL);
  handle->inputs = publish(context, &handle->program.inputs);
  handle->outputs = publish(context, &handle->program.outputs);
}

TongaError *tonga_compile(const char *path, const void *contents, size_t length,
                          const TongaOptions *options, TongaProgram **program) {
  Call call = {compile, .path = path, .contents = {contents, length}};
  TongaError *error = invoke(&call, options);
  *program = call.handle;
  return error;
}

static void emit(Context *context, Call *call) {
  int stage = 0;
  option_store(context, &(OptionInfo){"emit", STAGE_NAMES, OPTION_CHOICE}, &stage, call->stage);
  OutputBatch *batch = model_output_batch(context, call->path, call->options);
  output_claim(batch, call->output_path, NULL);
  Emission emission =
      emit_model(context, load(context, call), call->options, stage, call->output_path);
  emission_write(batch, &emission, call->output_path);
  output_commit(batch);
}

TongaError *tonga_emit(const char *path, const void *contents, size_t length,
                       const TongaOptions *options, const char *stage, const char *output_path) {
  Call call = {emit, .path = path, .stage = stage, .output_path = output_path,
               .contents = {contents, length}};
  return invoke(&call, options);
}

const TongaArray *tonga_program_inputs(const TongaProgram *program, int *count) {
  if (count)
    *count = program->program.inputs.count;
  return program->inputs;
}

const TongaArray *tonga_program_outputs(const TongaProgram *program, int *count) {
  if (count)
    *count = program->program.outputs.count;
  return program->outputs;
}

bool tonga_program_updates_input(const TongaProgram *program, int input) {
  FOR_EACH (update, program->program.updates)
    if (update->input == input)
      return true;
  return false;
}

void tonga_program_destroy(TongaProgram *program) {
  context_destroy(program ? program->context : NULL);
}

static HostArray import_array(Context *context, const TongaArray *given, const char *label) {
  HostArray array = {label, dtype_find(SPELLING_PENGUIN, given->dtype), {given->rank}, given->data};
  if (!array.dtype)
    fail(context, NULL, NCC_ARRAY_TYPE, "%s has the type '%s', which Tonga lacks; convert it",
         label, given->dtype);
  if (given->rank < 0 || given->rank > MAX_RANK)
    fail(context, NULL, NCC_ARRAY_SHAPE, "%s has rank %d, and the limit is %d", label, given->rank,
         MAX_RANK);
  for (int d = 0; d < given->rank; d++)
    array.shape.dims[d] = given->shape[d];
  if (array_checked_bytes(&array) < 0)
    fail(context, NULL, NCC_ARRAY_SHAPE, "%s has a negative or impossibly large size", label);
  if (host_array_bytes(&array) &&
      (!array.data || (uintptr_t)array.data % dtype_bytes(array_as_real(&array).dtype)))
    fail(context, NULL, NCC_USAGE, "the data of %s is absent or not aligned for its type", label);
  return array;
}

static HostArray *import_arrays(Context *context, const TongaArray *given, int count,
                                const HostArrays *wanted, const char *role, bool needs_data) {
  if (count != wanted->count)
    fail(context, NULL, NCC_ARRAY_COUNT, "the model has %d %s arrays, not %d", wanted->count, role,
         count);
  HostArray *arrays = NEW_ARRAY(context, HostArray, count);
  for (int i = 0; i < count; i++) {
    arrays[i] = wanted->items[i];
    if (!needs_data && !given[i].data)
      continue;
    const char *label = array_label(context, wanted, role, i);
    arrays[i] = import_array(context, &given[i], label);
    arrays[i].name = wanted->items[i].name;
    check_array(context, &arrays[i], &wanted->items[i], label);
  }
  return arrays;
}

static HostArray *import_inputs(Context *context, const Call *call, const Program *program) {
  HostArray *inputs = import_arrays(context, call->inputs, call->input_count, &program->inputs,
                                    "input", call->computes_values);
  for (int i = 0; i < call->input_count; i++)
    if (inputs[i].data)
      array_normalize_bools(context, &inputs[i]);
  return inputs;
}

static void run_simulator(Context *context, Call *call) {
  const Program *program = call->program;
  HostArray *inputs = NULL, *outputs = NULL;
  call->model = program->model;
  if (call->computes_values || call->inputs)
    inputs = import_inputs(context, call, program);
  if (call->computes_values)
    outputs = program_all_outputs(context, program,
                                  import_arrays(context, call->outputs, call->output_count,
                                                &program->outputs, "output", true));
  OutputBatch *batch = model_output_batch(context, program->model->path, call->options);
  Report report = simulate_program(batch, program, call->options, inputs, outputs);
  TongaReport *handle = call->handle = NEW(context, TongaReport);
  *handle = (TongaReport){context, report.sim.time_ns,
                          report_json_text(context, report_json(context, &report)),
                          report_text(context, &report)};
  output_commit(batch);
  for (int i = 0; outputs && i < program->updates.count; i++) {
    const InputUpdate *update = &program->updates.items[i];
    if (host_array_bytes(&inputs[update->input]))
      memcpy(call->inputs[update->input].data, outputs[update->output].data,
             host_array_bytes(&inputs[update->input]));
  }
}

TongaError *tonga_run(const TongaProgram *program, const TongaOptions *options,
                      const TongaArray *inputs, int input_count, const TongaArray *outputs,
                      int output_count, TongaReport **report) {
  Call call = {run_simulator,
               .program = &program->program,
               .computes_values = true,
               .inputs = inputs,
               .outputs = outputs,
               .input_count = input_count,
               .output_count = output_count};
  TongaError *error = invoke(&call, options);
  *report = call.handle;
  return error;
}

TongaError *tonga_estimate(const TongaProgram *program, const TongaOptions *options,
                           TongaReport **report) {
  return tonga_estimate_with_inputs(program, options, NULL, 0, report);
}

TongaError *tonga_estimate_with_inputs(const TongaProgram *program, const TongaOptions *options,
                                       const TongaArray *inputs, int input_count,
                                       TongaReport **report) {
  Call call = {run_simulator, .program = &program->program, .inputs = inputs,
               .input_count = input_count};
  TongaError *error = invoke(&call, options);
  *report = call.handle;
  return error;
}

static void run_diff(Context *context, Call *call) {
  Diff *diff = diff_create(context, load(context, call), call->options, call->versus, NULL);
  diff_run(context, diff, import_inputs(context, call, &diff->programs[0]), call->tolerance);
  TongaReport *handle = call->handle = NEW(context, TongaReport);
  *handle =
      (TongaReport){context, diff->time_ns[0], report_json_text(context, diff_json(context, diff)),
                    diff_text(context, diff)};
}

TongaError *tonga_diff(const char *path, const void *contents, size_t length,
                       const TongaOptions *first, const TongaOptions *second,
                       const TongaArray *inputs, int input_count, double rtol, double atol,
                       TongaReport **report) {
  Call call = {run_diff,
               .computes_values = true,
               .versus = second ? &second->options : NULL,
               .path = path,
               .contents = {contents, length},
               .inputs = inputs,
               .input_count = input_count,
               .tolerance = {rtol, atol}};
  TongaError *error = invoke(&call, first);
  *report = call.handle;
  return error;
}

double tonga_report_time_ns(const TongaReport *report) { return report->time_ns; }
const char *tonga_report_json(const TongaReport *report) { return report->json; }
const char *tonga_report_text(const TongaReport *report) { return report->text; }
void tonga_report_destroy(TongaReport *report) { context_destroy(report ? report->context : NULL); }

static void compare(Context *context, Call *call) {
  const char *label = call->outputs->name ? call->outputs->name : "the array";
  HostArray got = import_array(context, call->outputs, label);
  HostArray expected = import_array(context, call->inputs, "the expected array");
  if (!array_same_shape(&got, &expected) ||
      dtype_is_complex(got.dtype) != dtype_is_complex(expected.dtype))
    fail(context, NULL, NCC_MISMATCH, "%s is %s, but %s is expected", label,
         array_type_text(context, &got), array_type_text(context, &expected));
  Comparison comparison = compare_arrays(label, &got, &expected, call->tolerance);
  if (!comparison.failures)
    return;
  Text text = text_create(context);
  comparison_print(&text, &comparison);
  fail(context, NULL, NCC_MISMATCH, "%.*s", (int)text.length - 1, text.data);
}

TongaError *tonga_compare(const TongaArray *got, const TongaArray *expected, double rtol,
                          double atol) {
  return invoke(&(Call){compare, .inputs = expected, .outputs = got, .tolerance = {rtol, atol}},
                NULL);
}
