#include "frontend/frontend.h"

#include "frontend/penguinize.h"
#include "frontend/platform.h"

typedef struct Job {
  const char *path;
  Span text;
  const FrontendOptions *options;
  PenguinSource source;
} Job;

static void print_model(Context *context, void *data) {
  Job *job = data;
  const SourceModule *module = source_module_parse(context, job->path, job->text);
  Printer printer = printer_create(module, job->options, choose_platform(module, job->options));
  penguinize_and_print(&printer);
  job->source = writer_finish(&printer.writer);
}

PenguinSource frontend_print(Context *context, const char *path, const char *text, size_t length,
                             const FrontendOptions *options) {
  Job job = {path ? path : "<model>", {length ? text : "", length}, options};
  if (!context_protect(context, print_model, &job)) // which frees MLIR's objects as it ends
    fail_again(context);
  return job.source;
}
