#include "runtime/pjrt/loaded.h"

#include "runtime/errors.h"
#include "runtime/pjrt/buffers.h"
#include "runtime/pjrt/layouts.h"

#include <string.h>

enum { COMPILER_STACK_BYTES = 16 << 20 };

static void release_program(void *program) { tonga_program_destroy(program); }
static void release_executable(void *executable) { tonga_executable_destroy(executable); }

static PjrtLoaded *begin(Context *context, PjrtClient *client, Bytes options) {
  PjrtLoaded *self = NEW(context, PjrtLoaded);
  *self = (PjrtLoaded){context, 1, client, request_read(context, client, options)};
  context_own(context, client_release, client_hold(client));
  self->options = client_options(context, client, &self->request.settings);
  return self;
}

static _Noreturn void fail_damaged(Context *context) {
  fail(context, NULL, NCC_NOT_A_MODEL, "this is not a program as Tonga's devices save them");
}

static void read_sharding(Context *context, PjrtPorts *ports, int at, const json_t *listed) {
  size_t length = json_array_size(listed);
  char *bytes = context_alloc(context, length, 1);
  for (size_t i = 0; i < length; i++)
    bytes[i] = (char)json_integer_value(json_array_get(listed, i));
  ports->shardings[at] = bytes;
  ports->sharding_lengths[at] = length;
}

static int type_as_seen(const json_t *port, DType dtype) {
  DType doubled = dtype_is_complex(dtype) ? DTYPE_C128 : DTYPE_F64;
  return pjrt_type(json_is_true(json_object_get(port, "is_double")) ? doubled : dtype);
}

static PjrtPorts allocate_ports(Context *context, int count, bool has_shardings) {
  return (PjrtPorts){count,
                     NEW_ARRAY(context, int, count),
                     NEW_ARRAY(context, int, count),
                     NEW_ARRAY(context, bool, count),
                     NEW_ARRAY(context, size_t, count),
                     .layouts = NEW_ARRAY(context, const char *, count),
                     NEW_ARRAY(context, const char *, count),
                     NEW_ARRAY(context, size_t, count),
                     count && has_shardings ? NEW_ARRAY(context, const char *, count) : NULL,
                     NEW_ARRAY(context, size_t, count)};
}

static PjrtPorts read_ports(const PjrtLoaded *self, const json_t *listed,
                            const HostArrays *blocks) {
  Context *context = self->context;
  PjrtPorts ports =
      allocate_ports(context, (int)json_array_size(listed), self->request.partitions > 1);
  int arrays = 0;
  for (int i = 0; i < ports.count; i++) {
    const json_t *port = json_array_get(listed, i);
    bool is_token = json_is_true(json_object_get(port, "is_token"));
    if (!is_token && arrays == blocks->count)
      fail_damaged(context);
    const HostArray *block = is_token ? &(HostArray){0} : &blocks->items[arrays];
    ports.index[i] = is_token ? -1 : arrays++;
    ports.types[i] = is_token ? TOKEN_TYPE : type_as_seen(port, block->dtype);
    ports.is_donated[i] = json_is_true(json_object_get(port, "is_donated"));
    ports.ranks[i] = block->shape.rank;
    for (int d = 0; d < block->shape.rank; d++)
      PUSH(context, ports.sizes, block->shape.dims[d]);
    ports.layouts[i] = row_major_layout(block->shape.rank);
    ports.memory_kinds[i] = MEMORY_KIND;
    ports.memory_kind_lengths[i] = strlen(MEMORY_KIND);
    if (ports.shardings)
      read_sharding(context, &ports, i, json_object_get(port, "sharding"));
  }
  if (arrays != blocks->count)
    fail_damaged(context);
  return ports;
}

static void load_on_devices(PjrtLoaded *self) {
  Context *context = self->context;
  const CompileRequest *request = &self->request;
  int count = request->replicas * request->partitions;
  if (tonga_program_device_count(self->program) != count)
    fail(context, NULL, NCC_USAGE, "the program is for %d devices, and is given %d",
         tonga_program_device_count(self->program), count);
  pjrt_check(context, tonga_load(self->program, self->options, self->client->instance,
                                 request->devices, &self->executable));
  context_own(context, release_executable, self->executable);
  self->devices = NEW_ARRAY(context, PjrtDevice *, count);
  self->places = NEW_ARRAY(context, PjrtPlace, count);
  for (int i = 0; i < count; i++) {
    self->devices[i] = self->client->devices[request->devices[i]];
    self->places[i] = (PjrtPlace){i / request->partitions, i % request->partitions};
  }
}

// `source` is the model's text, or its BIR, which takes no options.
static void finish(PjrtLoaded *self, Bytes source, bool is_bir) {
  Context *context = self->context;
  json_t *interface = json_loadb(self->model.interface.data, self->model.interface.length, 0, NULL);
  const char *name = json_string_value(json_object_get(interface, "name"));
  if (interface)
    json_hold(context, interface);
  if (!name)
    fail_damaged(context);
  self->name = context_strdup(context, name);
  pjrt_check(context,
             tonga_compile(context_format(context, "<%s>.%s", name, is_bir ? "json" : "mlir"),
                           source.data, source.length, is_bir ? NULL : self->options,
                           &self->program));
  context_own(context, release_program, self->program);
  load_on_devices(self);
  self->inputs = read_ports(self, json_object_get(interface, "inputs"), &self->executable->inputs);
  self->outputs =
      read_ports(self, json_object_get(interface, "outputs"), &self->executable->outputs);
}

static void compile_program(Context *context, void *data) {
  PjrtCompileArgs *args = data;
  const PjrtProgram *program = args->program;
  if (strcmp(context_strndup(context, program->format, program->format_length), "mlir") != 0)
    fail(context, NULL, NCC_NOT_A_MODEL, "Tonga's devices take StableHLO, not HLO");
  PjrtLoaded *self = begin(context, args->client, (Bytes){args->options, args->options_length});
  self->model =
      package_read(context, (Bytes){program->code, program->length}, self->request.partitions);
  finish(self, self->model.text, false);
  args->executable = self;
}

static void *compile_here(void *args) { return pjrt_construct(compile_program, args); }

// jaxlib's threads have stacks of 2 MiB, and the compiler's limits on nesting assume the usual 8.
static PjrtError *compile(PjrtCompileArgs *args) {
  pthread_attr_t attributes;
  pthread_t thread;
  void *error = NULL;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, COMPILER_STACK_BYTES);
  if (pthread_create(&thread, &attributes, compile_here, args) == 0)
    pthread_join(thread, &error);
  else
    error = compile_here(args);
  pthread_attr_destroy(&attributes);
  return error;
}

// Saved, it is three texts with a NUL after each, and then the compile options.
enum { SAVED_INTERFACE, SAVED_TEXT, SAVED_BIR, SAVED_TEXTS };

static void save_program(Context *context, void *data) {
  PjrtLentArgs *args = data;
  const PjrtLoaded *self = args->handle;
  Text saved = text_create(context);
  text_append(&saved, self->model.interface.data, self->model.interface.length + 1);
  text_append(&saved, self->model.text.data, self->model.text.length + 1);
  bir_write_json(&saved, self->program->program.module);
  text_append(&saved, "", 1);
  text_append(&saved, self->request.proto.data, self->request.proto.length);
  args->items = saved.data;
  args->count = saved.length;
  args->owner = context;
}

static PjrtError *serialize(PjrtLentArgs *args) {
  args->release = context_release;
  return pjrt_construct(save_program, args);
}

static Bytes keep_bytes(Context *context, Bytes bytes) {
  return (Bytes){context_strndup(context, bytes.data, bytes.length), bytes.length};
}

static void restore_program(Context *context, void *data) {
  PjrtDeserializeArgs *args = data;
  Bytes texts[SAVED_TEXTS], rest = {args->bytes, args->length};
  for (int i = 0; i < SAVED_TEXTS; i++) {
    texts[i] = (Bytes){rest.data, strnlen(rest.data, rest.length)};
    if (texts[i].length == rest.length)
      fail_damaged(context);
    rest = (Bytes){rest.data + texts[i].length + 1, rest.length - texts[i].length - 1};
  }
  PjrtLoaded *self = begin(context, args->client,
                           args->options ? (Bytes){args->options, args->options_length} : rest);
  self->model = (ReadModel){keep_bytes(context, texts[SAVED_TEXT]),
                            keep_bytes(context, texts[SAVED_INTERFACE])};
  finish(self, texts[SAVED_BIR], true);
  args->executable = self;
}

static PjrtError *deserialize(PjrtDeserializeArgs *args) {
  return pjrt_construct(restore_program, args);
}

static PjrtError *hold(PjrtValueArgs *args) {
  PjrtLoaded *self = args->handle;
  self->holders++;
  args->pointer = self;
  return NULL;
}

static PjrtError *release(PjrtHandleArgs *args) {
  PjrtLoaded *self = args->handle;
  if (self && --self->holders == 0)
    context_destroy(self->context);
  return NULL;
}

const PjrtEntry LOADED_ENTRIES[] = {
    ENTRY(SLOT_CLIENT_COMPILE, compile),
    ENTRY(SLOT_EXECUTABLE_SERIALIZE, serialize),
    ENTRY(SLOT_CLIENT_DESERIALIZE, deserialize),
    ENTRY(SLOT_LOADED_EXECUTABLE, hold),
    ENTRY(SLOT_LOADED_DESTROY, release),
    ENTRY(SLOT_EXECUTABLE_DESTROY, release),
    {0},
};
