// Sequences of calls on devices, buffers, executables and profiles. Each byte chooses a call or an
// argument. Every program adds its two inputs, so each buffer's value is known and checked.
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

enum { DEVICES = 3, SLOTS = 8, ELEMENTS = 4, MOST_CALLS = 64, MOST_PORTS = 4 };

#define ROW "tensor<4xf32>"
#define MAIN(attributes, body)                                                                     \
  "func.func @main(%x: " ROW attributes ", %y: " ROW ") -> " ROW " {\n" body "\nreturn %r : " ROW  \
  "}"
#define SUM "%r = stablehlo.add %x, %y : " ROW
#define DONATED " {tf.aliasing_output = 0 : i32}"
#define THROUGH_WEIGHTS                                                                            \
  "%w = stablehlo.add %y, %y : " ROW "\n%s = stablehlo.add %x, %w : " ROW                          \
  "\n%r = stablehlo.subtract %s, %y : " ROW

static const struct {
  const char *text, *option, *value;
} MODELS[] = {
    {MAIN("", SUM), "target", "trn1"},
    {MAIN(DONATED, SUM), "target", "trn1"},
    {MAIN("", SUM), "target", "trn2"},
    {MAIN("", THROUGH_WEIGHTS), "weights", "1:2"},
    {MAIN(DONATED, THROUGH_WEIGHTS), "weights", "0:2"},
    {"module attributes {mhlo.num_replicas = 2 : i32} {" MAIN(DONATED, SUM) "}", "target", "trn1"},
};

typedef struct Session {
  Bytes script;
  TongaInstance *instance;
  TongaExecutable *executables[SLOTS];
  int device_counts[SLOTS];
  TongaBuffer *buffers[SLOTS];
  float values[SLOTS];
  TongaProfile *profile;
} Session;

static void require(bool holds) {
  if (!holds)
    abort();
}

static int choose(Session *self, int count) {
  if (!self->script.length)
    return 0;
  self->script.length--;
  return (unsigned char)*self->script.data++ % count;
}

// One past the last is there to be refused.
static int choose_device(Session *self) { return choose(self, DEVICES + 1); }

static const TongaProgram *program_of(int model) {
  static TongaProgram *programs[COUNT_OF(MODELS)];
  if (!programs[model]) {
    TongaOptions *options = NULL;
    require(!tonga_options_create(&options));
    require(!tonga_options_set(options, MODELS[model].option, MODELS[model].value));
    const char *text = MODELS[model].text;
    require(!tonga_compile("sum.mlir", text, strlen(text), options, &programs[model]));
    tonga_options_destroy(options);
  }
  return programs[model];
}

static void keep(Session *self, TongaBuffer *buffer, float value) {
  int slot = choose(self, SLOTS);
  tonga_buffer_destroy(self->buffers[slot]);
  self->buffers[slot] = buffer;
  self->values[slot] = value;
}

static void put(Session *self) {
  float value = (float)choose(self, 16), data[ELEMENTS] = {value, value, value, value};
  int64_t shape[] = {choose(self, 8) ? ELEMENTS : choose(self, ELEMENTS) - 1};
  TongaArray array = {NULL, "float32", 1, shape, value ? data : NULL};
  TongaBuffer *buffer = NULL;
  fuzz_succeeds(tonga_buffer_create(self->instance, choose_device(self), &array, &buffer));
  keep(self, buffer, value);
}

static void free_memory(Session *self) {
  TongaBuffer *buffer = self->buffers[choose(self, SLOTS)];
  if (buffer)
    tonga_buffer_delete(buffer);
}

static void load(Session *self) {
  const TongaProgram *program = program_of(choose(self, COUNT_OF(MODELS)));
  int slot = choose(self, SLOTS), devices[2] = {choose_device(self)};
  devices[1] = choose_device(self);
  tonga_executable_destroy(self->executables[slot]);
  fuzz_succeeds(tonga_load(program, NULL, self->instance, devices, &self->executables[slot]));
  self->device_counts[slot] = tonga_program_device_count(program);
}

static void execute(Session *self) {
  int slot = choose(self, SLOTS), count = self->device_counts[slot];
  if (!self->executables[slot])
    return;
  TongaBuffer *inputs[MOST_PORTS], *outputs[MOST_PORTS];
  bool donated[MOST_PORTS];
  float sums[MOST_PORTS] = {0};
  for (int i = 0; i < 2 * count; i++) {
    int from = choose(self, SLOTS);
    inputs[i] = self->buffers[from];
    donated[i] = !choose(self, 4);
    sums[i / 2] += self->values[from];
  }
  TongaExecuteMode mode = choose(self, 4) ? TONGA_VALUES : TONGA_TIME_ONLY;
  TongaReport *report = NULL;
  if (fuzz_succeeds(tonga_execute(self->executables[slot], NULL, mode, inputs, donated, outputs,
                                  choose(self, 4) ? NULL : &report)))
    for (int device = 0; device < count; device++)
      keep(self, outputs[device], sums[device]);
  tonga_report_destroy(report);
}

static void start_profile(Session *self) {
  tonga_profile_destroy(self->profile);
  TongaExecuteMode mode = choose(self, 4) ? TONGA_VALUES : TONGA_TIME_ONLY;
  require(!tonga_profile_start(NULL, mode, &self->profile));
}

static void read_profile(Session *self) {
  if (!self->profile)
    return;
  if (choose(self, 2))
    tonga_profile_stop(self->profile);
  TongaReport *report = NULL;
  fuzz_succeeds(tonga_profile_report(self->profile, NULL, choose(self, 2) ? "sum" : NULL, &report));
  tonga_report_destroy(report);
}

static void check_values(const Session *self) {
  enum { LARGEST_EXACT = 1 << 22 };
  for (int slot = 0; slot < SLOTS; slot++) {
    const TongaArray *array = self->buffers[slot] ? tonga_buffer_array(self->buffers[slot]) : NULL;
    for (int i = 0; array && array->data && i < array->shape[0]; i++)
      require(((const float *)array->data)[i] == self->values[slot] ||
              self->values[slot] > LARGEST_EXACT);
  }
}

static void finish(Session *self) {
  for (int slot = 0; slot < SLOTS; slot++) {
    tonga_executable_destroy(self->executables[slot]);
    tonga_buffer_destroy(self->buffers[slot]);
  }
  tonga_profile_destroy(self->profile);
  for (int device = 0; device < DEVICES; device++)
    require(tonga_device_stat(self->instance, device, TONGA_BYTES_IN_USE) == 0);
  tonga_instance_destroy(self->instance);
}

void fuzz(Context *context, Bytes input) {
  (void)context;
  static void (*const CALLS[])(Session *) = {put,     put,         load,          execute,
                                             execute, free_memory, start_profile, read_profile};
  Session self = {input};
  require(!tonga_instance_create(NULL, DEVICES, &self.instance));
  for (int i = 0; i < MOST_CALLS && self.script.length; i++) {
    CALLS[choose(&self, COUNT_OF(CALLS))](&self);
    check_values(&self);
  }
  finish(&self);
}
