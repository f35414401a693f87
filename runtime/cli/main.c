#include "runtime/cli/cli.h"
#include "runtime/errors.h"
#include "sim/errors.h"
#include "support/errors.h"

#include <string.h>

typedef struct Process {
  int count;
  char **words;
  Invocation invocation;
  bool has_failed;
  int status;
} Process;

static OutputBatch *claim_files(Context *context, const Invocation *invocation) {
  OutputBatch *batch = model_output_batch(context, invocation->model_path, &invocation->options);
  FOR_EACH (path, invocation->inputs)
    output_claim(batch, *path, "an input");
  output_claim(batch, invocation->expect, "the file of expected outputs");
  if (invocation->versus)
    output_claim(batch, invocation->versus->target, "the target");
  output_claim(batch, invocation->output, NULL);
  output_claim(batch, invocation->json, NULL);
  return batch;
}

static void run_command(Context *context, void *data) {
  Process *process = data;
  Invocation *invocation = &process->invocation;
  if (process->count > 1 && !strcmp(process->words[1], "plan"))
    run_plan(context, process->count, process->words);
  parse_arguments(context, invocation, process->count, process->words);
  if (!invocation->command)
    return;
  terminal_attach(invocation);
  OutputBatch *batch = claim_files(context, invocation);
  model_load(context, &invocation->model, invocation->model_path, (Bytes){0}, &invocation->options);
  process->status = invocation->command->run(batch, invocation);
}

static void print_diagnostics(Context *context, void *data) {
  Process *process = data;
  const Model *model = &process->invocation.model;
  send_warnings(context, &process->invocation.options, model);
  if (!process->has_failed)
    return;
  const Diagnostic *error = context_error(context);
  const Invocation *invocation = &process->invocation;
  const Options *last = invocation->versus ? invocation->versus : &invocation->options;
  bool names_target = last->target != DEFAULT_OPTIONS.target;
  bool is_usage = !strcmp(error->code, NCC_USAGE) || !strcmp(error->code, NCC_BAD_TRIPS) ||
                  (names_target && !strcmp(error->code, NCC_UNKNOWN_TARGET));
  process->status = is_usage ? EXIT_USAGE : EXIT_REFUSED;
  fprintf(stderr, "%s\n%s",
          diagnostic_text(context, error, "error", is_usage ? &(Model){0} : model),
          is_usage ? "For usage, run: tonga --help\n" : "");
}

int tonga_main(int count, char **words) {
  Process process = {count, words};
  Context *context = context_create();
  process.has_failed = !context || !context_protect(context, run_command, &process);
  terminal_resume_interrupt();
  terminal_clear();
  if (!context || !context_protect(context, print_diagnostics, &process)) {
    fputs("tonga: error " NCC_OUT_OF_HOST_MEMORY ": " OUT_OF_MEMORY_MESSAGE "\n", stderr);
    process.status = EXIT_REFUSED;
  }
  context_destroy(context);
  if (fflush(stdout) && !process.status) {
    perror("tonga: error " NCC_CANNOT_WRITE ": cannot write to standard output");
    return EXIT_REFUSED;
  }
  return process.status;
}
