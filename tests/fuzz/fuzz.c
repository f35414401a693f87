#include "tests/fuzz/fuzz.h"

#include "penguin/errors.h"
#include "runtime/errors.h"
#include "sim/sim.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_SLICES = 2000, MOST_INSTRUCTIONS = 100000, MOST_HBM_BYTES = 1 << 22, MOST_CORES = 4 };

static void close_stream(void *stream) { fclose(stream); }

const char *fuzz_file(Context *context, Bytes bytes) {
  FILE *stream = fdopen(memfd_create("input", 0), "wb");
  if (!stream || fwrite(bytes.data, 1, bytes.length, stream) != bytes.length || fflush(stream))
    abort();
  context_own(context, close_stream, stream);
  return context_format(context, "/proc/self/fd/%d", fileno(stream));
}

bool fuzz_names_file(const char *name, const char *value) {
  const OptionInfo *option = option_find(OPTIONS, name);
  const char *takes = option && option->placeholder ? option->placeholder : "";
  return strchr(value, '/') || !strncmp(takes, "FILE", 4) || !strcmp(takes, "PATH") ||
         !strcmp(takes, "LIB.so");
}

void fuzz_settings(Context *context, Bytes text, Options *options) {
  char *rest = context_strndup(context, text.data, text.length);
  for (char *line = NULL; (line = strsep(&rest, "\n"));) {
    char *value = strstr(line, "--");
    const char *name = value ? strsep(&value, "=") + strlen("--") : NULL;
    if (value && !fuzz_names_file(name, value))
      options_set(context, options, name, value);
  }
}

static void stop_early(void *context, const SimSlice *slice) {
  if (slice->index > MOST_SLICES)
    fail(context, NULL, NCC_CANCELLED, "cancelled");
}

static bool is_small(const BirModule *module) {
  FOR_EACH (allocation, module->allocations)
    if (allocation->address + allocation->bytes > MOST_HBM_BYTES)
      return false;
  return true;
}

static HostArray *random_blocks(Context *context, const BirModule *module, const int *indices,
                                int count) {
  HostArrays types = {0};
  for (int i = 0; i < module->cores * count; i++)
    PUSH(context, types, bir_block_array(&module->allocations.items[indices[i % count]], NULL));
  HostArray *arrays = arrays_allocate(context, &types);
  for (int i = 0; i < types.count; i++)
    array_randomize(&arrays[i], 0, i);
  return arrays;
}

typedef struct Attempt {
  Model model;
  Options options;
} Attempt;

static void compile_and_simulate(Context *context, void *data) {
  const Attempt *attempt = data;
  Program program = compile_model(context, &attempt->model, &attempt->options, NULL, NULL);
  if (program.module->cores > MOST_CORES)
    return;
  SimOptions options = {.threads = 1,
                        .instruction_limit = MOST_INSTRUCTIONS,
                        .hooks = {.data = context, .on_slice = stop_early}};
  if (is_small(program.module) && !program.module->load) { // whose results cannot be random
    options.compute_values = true;
    // What is written by hand runs on past its hazards, to reach the machine with more of it.
    options.check_hazards = attempt->model.kind == MODEL_MLIR || attempt->model.text.length % 2;
    const BirModule *module = program.module;
    options.inputs = random_blocks(context, module, module->inputs.items, module->inputs.count);
    options.outputs = random_blocks(context, module, module->outputs.items, module->outputs.count);
  }
  simulate(context, program.module, program.target, &options);
}

static void abort_on(const Diagnostic *error, const char *code_prefix) {
  if (!strncmp(error->code, code_prefix, strlen(code_prefix))) {
    fprintf(stderr, "a fault of Tonga's own: %s: %s\n", error->code, error->message);
    abort();
  }
}

bool fuzz_succeeds(TongaError *error) {
  if (!error)
    return true;
  abort_on(&(Diagnostic){.code = tonga_error_code(error), .message = tonga_error_text(error)},
           NCC_INTERNAL);
  tonga_error_destroy(error);
  return false;
}

void fuzz_model(Context *context, ModelKind kind, Bytes text, const char *target) {
  text.data = context_strndup(context, text.data, text.length);
  Attempt attempt = {{"input", text, kind}, DEFAULT_OPTIONS};
  if (kind != MODEL_BIR)
    fuzz_settings(context, text, &attempt.options);
  if (target)
    options_set(context, &attempt.options, "target", target);
  if (context_protect(context, compile_and_simulate, &attempt))
    return;
  const Diagnostic *error = context_error(context);
  diagnostic_text(context, error, "error", &attempt.model);
  // What the compiler makes is valid and free of hazards, but may be past a semaphore's range.
  if (kind == MODEL_MLIR && strcmp(error->code, NCC_TOO_MANY_ITERATIONS) != 0) {
    abort_on(error, "NCC_EBVF");
    abort_on(error, "NCC_EHAZ");
  }
  fail_again(context);
}

static void call_target(Context *context, void *input) { fuzz(context, *(Bytes *)input); }

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Context *context = context_create();
  if (!context_protect(context, call_target, &(Bytes){(const char *)data, size}))
    abort_on(context_error(context), NCC_INTERNAL);
  context_destroy(context);
  return 0;
}
