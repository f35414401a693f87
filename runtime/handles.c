#include "runtime/handles.h"

#include "runtime/binding.h"
#include "runtime/errors.h"

#include <stdlib.h>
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

struct TongaReport {
  double time_ns;
  char *text;
  char json[]; // and then the text
};

static const TongaError OUT_OF_MEMORY = {
    .diagnostic = {NCC_OUT_OF_HOST_MEMORY, OUT_OF_MEMORY_MESSAGE},
    .text = "tonga: error " NCC_OUT_OF_HOST_MEMORY ": " OUT_OF_MEMORY_MESSAGE};

typedef struct ErrorCopy {
  const Diagnostic *cause;
  const Model *model;
  TongaError *error;
} ErrorCopy;

static void copy_error(Context *context, void *data) {
  ErrorCopy *copy = data;
  copy->error = NEW(context, TongaError);
  *copy->error = (TongaError){context, diagnostic_copy(context, copy->cause),
                              diagnostic_text(context, copy->cause, "error", copy->model)};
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

static void report_warnings(Context *context, void *data) {
  const ApiCall *call = data;
  if (call->model)
    send_warnings(context, call->options, call->model);
}

TongaError *api_invoke(void (*body)(Context *, void *), ApiCall *call,
                       const TongaOptions *options) {
  call->options = options ? &options->options : &DEFAULT_OPTIONS;
  Context *context = context_create();
  if (!context)
    return (TongaError *)&OUT_OF_MEMORY;
  TongaError *error =
      context_protect(context, body, call) ? NULL : error_from(context, call->model);
  context_protect(context, report_warnings, call);
  if (error || !call->keeps_context)
    context_destroy(context);
  return error;
}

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

typedef struct OptionsCall {
  ApiCall call;
  TongaOptions *handle;
  const char *name, *value;
} OptionsCall;

static void create_options(Context *context, void *data) {
  TongaOptions *handle = ((OptionsCall *)data)->handle = NEW(context, TongaOptions);
  *handle = (TongaOptions){context, DEFAULT_OPTIONS};
  handle->options.is_cancelled = &handle->is_cancelled;
}

TongaError *tonga_options_create(TongaOptions **options) {
  OptionsCall self = {.call.keeps_context = true};
  TongaError *error = api_invoke(create_options, &self.call, NULL);
  *options = self.handle;
  return error;
}

static void set_option(Context *context, void *data) {
  const OptionsCall *self = data;
  options_set(context, &self->handle->options, self->name, self->value);
}

TongaError *tonga_options_set(TongaOptions *options, const char *name, const char *value) {
  OptionsCall self = {.handle = options, name, value};
  bool succeeded = context_protect(options->context, set_option, &self);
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

void tonga_options_on_callback(TongaOptions *options, TongaHostCallback *callback, void *data) {
  options->options.on_callback = callback;
  options->options.callback_data = data;
}

void tonga_options_cancel(TongaOptions *options) { options->is_cancelled = true; }

void tonga_options_destroy(TongaOptions *options) {
  context_destroy(options ? options->context : NULL);
}

const Options *import_options(const TongaOptions *options) {
  return options ? &options->options : NULL;
}

HostArray import_array(Context *context, const TongaArray *given, const char *label,
                       bool needs_data) {
  HostArray array = {NULL, dtype_find(SPELLING_PENGUIN, given->dtype), {given->rank}, given->data};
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
      ((needs_data && !array.data) ||
       (uintptr_t)array.data % dtype_bytes(array_as_real(&array).dtype)))
    fail(context, NULL, NCC_USAGE, "the data of %s is absent or not aligned for its type", label);
  return array;
}

HostArray *import_arrays(Context *context, const TongaArray *given, int count,
                         const HostArrays *wanted, const char *role, bool needs_data) {
  if (count != wanted->count)
    fail(context, NULL, NCC_ARRAY_COUNT, "the model has %d %s arrays, not %d", wanted->count, role,
         count);
  HostArray *arrays = context_copy(context, wanted->items, count, sizeof *arrays);
  for (int i = 0; i < count; i++) {
    if (!needs_data && !given[i].data)
      continue;
    const char *label = array_label(context, wanted, role, i);
    HostArray array = import_array(context, &given[i], label, true);
    check_array(context, &array, &arrays[i], label);
    arrays[i].data = array.data;
  }
  return arrays;
}

TongaReport *export_report(Context *context, double time_ns, const json_t *json, const char *text) {
  const char *figures = report_json_text(context, json);
  size_t figures_size = strlen(figures) + 1, text_size = strlen(text) + 1;
  TongaReport *report = malloc(sizeof *report + figures_size + text_size);
  if (!report)
    fail(context, NULL, NCC_OUT_OF_HOST_MEMORY, OUT_OF_MEMORY_MESSAGE);
  report->time_ns = time_ns;
  memcpy(report->json, figures, figures_size);
  report->text = memcpy(report->json + figures_size, text, text_size);
  return report;
}

double tonga_report_time_ns(const TongaReport *report) { return report->time_ns; }
const char *tonga_report_json(const TongaReport *report) { return report->json; }
const char *tonga_report_text(const TongaReport *report) { return report->text; }
void tonga_report_destroy(TongaReport *report) { free(report); }

OutputBatch *api_open_batch(Context *context, const ApiCall *call, TongaReport **wanted) {
  bool is_needed =
      wanted || call->options->trace || call->options->report || call->options->outfeed;
  return is_needed ? model_output_batch(context, call->model->path, call->options) : NULL;
}

void api_close_batch(OutputBatch *batch, const Report *report, TongaReport **wanted) {
  if (!batch)
    return;
  Context *context = batch->context;
  output_commit(batch);
  if (wanted)
    *wanted = export_report(context, report->sim.time_ns, report_json(context, report),
                            report_text(context, report));
}
