// Runs a hand-written kernel, whose hazards are errors only where they can change a result.
#include <string.h>

#include "sim/checker/harmless.h"
#include "sim/errors.h"

// With the NaN of the first run: zeros, and large numbers of either sign in every type.
static const unsigned char FILLS[] = {0x00, 0x76, 0xF6};

typedef struct Refill {
  const BirModule *module;
  const Target *target;
  SimOptions options;
} Refill;

static void run_refilled(Context *context, void *data) {
  const Refill *refill = data;
  simulate(context, refill->module, refill->target, &refill->options);
}

static bool outputs_depend_on_fill(Context *context, Refill refill) {
  const HostArray *first = refill.options.outputs;
  int count = refill.module->cores * refill.module->outputs.count;
  HostArray *again = refill.options.outputs = context_copy(context, first, count, sizeof *first);
  for (int i = 0; i < count; i++)
    again[i].data = context_copy(context, first[i].data, host_array_bytes(&first[i]), 1);
  refill.options.hooks.on_slice = NULL;
  refill.options.hooks.on_print = NULL;
  for (int fill = 0; fill < COUNT_OF(FILLS); fill++) {
    refill.options.excuses = &(Excuses){.fills = true, .fill = FILLS[fill]};
    if (!context_protect(context, run_refilled, &refill))
      return true;
    for (int i = 0; i < count; i++)
      if (memcmp(first[i].data, again[i].data, host_array_bytes(&first[i])) != 0)
        return true;
  }
  return false;
}

SimReport simulate_kernel(Context *context, const BirModule *module, const Target *target,
                          const SimOptions *options) {
  Excuses excuses = {0};
  Refill run = {module, target, *options};
  run.options.excuses = options->check_hazards ? &excuses : NULL;
  SimReport report = simulate(context, module, target, &run.options);
  const Diagnostic *read = &excuses.read, *rewrite = &excuses.rewrite;
  if (read->message && outputs_depend_on_fill(context, run))
    fail(context, &read->location, read->code, "%s. An output depends on this or a later such read",
         read->message);
  if (read->message)
    warn(context, &read->location, NCC_HARMLESS_READ,
         "%s. No output depends on this or any later such read", read->message);
  if (rewrite->message)
    warn(context, &rewrite->location, NCC_HARMLESS_RACE,
         "%s. Here and in every later such race, both write the same bytes", rewrite->message);
  return report;
}
