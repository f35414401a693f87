#include "frontend/frontend.h"

#include "frontend/penguinize.h"

#include <string.h>

typedef struct Job {
  const char *path;
  Span text;
  const FrontendOptions *options;
  PenguinSource source;
} Job;

static Span plain_text(Context *context, const char *path, Span text) {
  static const char byte_order_mark[] = "\xEF\xBB\xBF";
  if (span_starts_with(text, "\xFF\xFE") || span_starts_with(text, "\xFE\xFF"))
    fail(context, &(Location){path, 1, 1}, NCC_MLIR_SYNTAX,
         "the file is UTF-16, as PowerShell's > writes it; save it as UTF-8");
  if (span_starts_with(text, byte_order_mark))
    return span_between(text.start + strlen(byte_order_mark), text.start + text.length);
  return text;
}

static void print_model(Context *context, void *data) {
  Job *job = data;
  Span text = plain_text(context, job->path, job->text);
  Printer printer = {context, job->options, source_module_parse(context, job->path, text),
                     writer_create(context, job->options->constant_prefix)};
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
