// What JAX's device reads back from a cache: a program's interface, a newline, and the protocol
// buffer of its compile options. The program itself is fixed, since BIR has a target of its own.
#include "tests/fuzz/fuzz.h"

#include "runtime/pjrt/loaded.h"
#include "runtime/pjrt/plugin.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_PORTS = 8, FLOAT32 = 11 };

static const char MODEL[] =
    "module attributes {mhlo.num_replicas = 2 : i32} {\n"
    "  func.func @main(%x: tensor<4xf32> {tf.aliasing_output = 0 : i32}, %y: tensor<4xf32>)\n"
    "      -> tensor<4xf32> {\n"
    "    %0 = stablehlo.add %x, %y : tensor<4xf32>\n"
    "    return %0 : tensor<4xf32>\n"
    "  }\n"
    "}\n";

static bool call(PjrtSlot slot, void *args) {
  PjrtError *error = ((PjrtError * (*)(void *)) pjrt_table()->functions[slot])(args);
  if (!error)
    return true;
  const PjrtErrorMethods *methods = *(const PjrtErrorMethods **)error;
  if (methods->status(error) == STATUS_INTERNAL)
    abort();
  methods->destroy(error);
  return false;
}

static void append(void *text, const void *bytes, size_t length) {
  text_append(text, bytes, length);
}

static Text saved_program(Context *context, Bytes interface, Bytes options) {
  static TongaProgram *program;
  if (!program && tonga_compile("sum.mlir", MODEL, strlen(MODEL), NULL, &program))
    abort();
  Text saved = text_create(context);
  text_append(&saved, interface.data, interface.length);
  text_append(&saved, "", 1);
  text_append(&saved, MODEL, sizeof MODEL);
  fuzz_succeeds(tonga_program_serialize(program, append, &saved));
  text_append(&saved, "", 1);
  text_append(&saved, options.data, options.length);
  return saved;
}

static void *put(void *client, void *device) {
  PjrtPutArgs args = {
      .client = client, (const char *)(float[4]){0}, FLOAT32, (int64_t[]){4}, 1, .device = device};
  return call(SLOT_CLIENT_PUT, &args) ? args.buffer : NULL;
}

static void read_and_destroy(void *buffer) {
  char bytes[64];
  call(SLOT_BUFFER_GET, &(PjrtGetArgs){.buffer = buffer, NULL, bytes, sizeof bytes});
  call(SLOT_BUFFER_DESTROY, &(PjrtHandleArgs){.handle = buffer});
}

static void execute(PjrtLoaded *loaded) {
  void *inputs[2][MOST_PORTS], *outputs[2][MOST_PORTS];
  for (int device = 0; device < 2; device++)
    for (int i = 0; i < loaded->inputs.count; i++)
      inputs[device][i] = put(loaded->client, loaded->devices[device]);
  PjrtExecuteArgs args = {.executable = loaded,
                          .inputs = (void *const *[]){inputs[0], inputs[1]},
                          2,
                          loaded->inputs.count,
                          (void **[]){outputs[0], outputs[1]}};
  bool has_outputs = call(SLOT_LOADED_EXECUTE, &args);
  for (int device = 0; device < 2; device++) {
    for (int i = 0; i < loaded->inputs.count; i++)
      read_and_destroy(inputs[device][i]);
    for (int i = 0; has_outputs && i < loaded->outputs.count; i++)
      read_and_destroy(outputs[device][i]);
  }
}

static bool is_fit_to_run(const PjrtLoaded *loaded) {
  FOR_EACH (setting, loaded->request.settings)
    if (fuzz_names_file(setting->name, setting->value))
      return false;
  return loaded->inputs.count <= MOST_PORTS && loaded->outputs.count <= MOST_PORTS;
}

void fuzz(Context *context, Bytes input) {
  const char *newline = input.length ? memchr(input.data, '\n', input.length) : NULL;
  if (!newline || memmem(input.data, input.length, "custom-op", strlen("custom-op")))
    return;
  size_t length = newline - input.data;
  Text saved = saved_program(context, (Bytes){input.data, length},
                             (Bytes){newline + 1, input.length - length - 1});
  PjrtCreateArgs create = {{sizeof create}};
  if (!call(SLOT_CLIENT_CREATE, &create))
    abort();
  PjrtDeserializeArgs load = {.client = create.client, saved.data, saved.length};
  if (call(SLOT_CLIENT_DESERIALIZE, &load)) {
    call(SLOT_EXECUTABLE_MEMORY_STATS, &(PjrtFootprintArgs){.executable = load.executable});
    if (is_fit_to_run(load.executable))
      execute(load.executable);
    call(SLOT_LOADED_DESTROY, &(PjrtHandleArgs){.handle = load.executable});
  }
  call(SLOT_CLIENT_DESTROY, &(PjrtHandleArgs){.handle = create.client});
}
