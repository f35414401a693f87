// A model and its options, through the public calls that explain it: the page, the trace, the
// findings and the comparison of two runs.
#include "tests/fuzz/fuzz.h"

#include "runtime/device/store.h"

#include <string.h>

enum { MOST_ELEMENTS = 1 << 16, MOST_DEVICES = 4 };

static void release_options(void *options) { tonga_options_destroy(options); }
static void release_program(void *program) { tonga_program_destroy(program); }

static TongaOptions *options_in(Context *context, Bytes input) {
  TongaOptions *options = NULL;
  fuzz_succeeds(tonga_options_create(&options));
  context_own(context, release_options, options);
  fuzz_settings(context, input, (Options *)import_options(options));
  fuzz_succeeds(tonga_options_set(options, "instruction-limit", "20000"));
  fuzz_succeeds(tonga_options_set(options, "trip-limit", "100"));
  fuzz_succeeds(tonga_options_set(options, "threads", "1"));
  return options;
}

static bool are_small(const HostArrays *arrays) {
  FOR_EACH (array, *arrays)
    if (shape_elements(&array->shape) > MOST_ELEMENTS)
      return false;
  return true;
}

static void explain(Context *context, Bytes input, const TongaProgram *program) {
  TongaOptions *options = options_in(context, input);
  TongaReport *report = NULL;
  fuzz_succeeds(tonga_options_set(options, "report", fuzz_file(context, (Bytes){""})));
  fuzz_succeeds(tonga_options_set(options, "trace", fuzz_file(context, (Bytes){""})));
  fuzz_succeeds(tonga_estimate(program, options, &report));
  tonga_report_destroy(report);
}

static void compare(Context *context, Bytes input, const HostArrays *types) {
  HostArrays inputs = {.items = arrays_allocate(context, types), .count = types->count};
  for (int i = 0; i < inputs.count; i++)
    array_randomize(&inputs.items[i], 0, i);
  TongaOptions *narrow = options_in(context, input);
  fuzz_succeeds(tonga_options_set(narrow, "auto-cast", "all"));
  TongaReport *report = NULL;
  fuzz_succeeds(tonga_diff("input.mlir", input.data, input.length, options_in(context, input),
                           narrow, export_arrays(context, &inputs), inputs.count, -1, -1, &report));
  tonga_report_destroy(report);
}

void fuzz(Context *context, Bytes input) {
  TongaProgram *program = NULL;
  // A NUL would have it taken for a binary model, which goes to jaxlib.
  if (!input.length || memchr(input.data, 0, input.length) ||
      !fuzz_succeeds(tonga_compile("input.mlir", input.data, input.length,
                                   options_in(context, input), &program)))
    return;
  context_own(context, release_program, program);
  const Program *compiled = &program->program;
  if (tonga_program_device_count(program) > MOST_DEVICES)
    return;
  explain(context, input, program);
  if (are_small(&compiled->inputs) && are_small(&compiled->outputs))
    compare(context, input, &compiled->inputs);
}
