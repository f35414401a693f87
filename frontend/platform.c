#include "frontend/platform.h"

#include "frontend/penguinize.h"

#include <string.h>

// Only an artifact names its platforms; convert_model.py copies them to this attribute.
static int index_of(const SourceModule *module, const char *platform) {
  MlirAttribute names = mlir_op_attribute(module->root, "tonga.platforms");
  const char *name;
  for (int i = 0; (name = mlir_string(module->context, mlir_array_element(names, i))); i++)
    if (strcmp(name, platform) == 0)
      return i;
  return -1;
}

typedef struct Trial {
  SourceModule module;
  const FrontendOptions *options;
  int index;
  Printer printer;
  bool is_portable;
  Platform platform;
} Trial;

static void print_trial(Context *scratch, void *data) {
  Trial *trial = data;
  trial->module.context = scratch;
  trial->printer = printer_create(&trial->module, trial->options, trial->index);
  penguinize_and_print(&trial->printer);
}

static void destroy_scratch(void *scratch) { context_destroy(scratch); }

// Prints in a pool of its own, so that neither constants nor warnings pile up.
static void run_trial(Context *context, void *data) {
  Trial *trial = data;
  Context *scratch = context_create();
  if (!scratch)
    fail(context, NULL, NCC_OUT_OF_HOST_MEMORY, "this computer is out of memory");
  context_defer(context, destroy_scratch, scratch);
  trial->is_portable = context_protect(scratch, print_trial, trial);
  trial->platform = trial->printer.platform;
  if (trial->is_portable)
    trial->platform.choices.data = context_strdup(context, trial->platform.choices.data);
}

int choose_platform(const SourceModule *module, const FrontendOptions *options) {
  if (!takes_platform_index(module))
    return 0;
  int neuron = index_of(module, "neuron"), tpu = index_of(module, "tpu"), count = 1;
  if (neuron >= 0)
    return neuron;
  Platform best = {-1};
  bool is_ambiguous = false;
  for (int index = 0; index < count; index++) {
    Trial trial = {*module, options, index};
    if (!context_protect(module->context, run_trial, &trial))
      fail_again(module->context);
    count = trial.platform.count > count ? trial.platform.count : count;
    if (!trial.is_portable)
      continue;
    if (index == tpu)
      return tpu;
    is_ambiguous |= best.index >= 0 && strcmp(best.choices.data, trial.platform.choices.data) != 0;
    if (best.index < 0 || trial.platform.rules > best.rules)
      best = trial.platform;
  }
  if (is_ambiguous)
    fail(module->context, &(Location){module->file.path, 1, 1}, NCC_AMBIGUOUS_PLATFORM,
         "this export computes something else on each of its platforms, and none is named neuron "
         "or tpu here; export it with platforms=[\"neuron\"], or give what serialize() returns");
  return best.index >= 0 ? best.index : tpu >= 0 ? tpu : count - 1;
}
