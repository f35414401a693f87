// One call of a loaded program, from buffers to buffers.
#include "runtime/binding.h"
#include "runtime/device/buffer.h"
#include "runtime/device/executable.h"
#include "runtime/device/gathering.h"
#include "runtime/device/store.h"
#include "runtime/errors.h"

#include <string.h>

// Buffers are listed for each of the program's devices in turn.
typedef struct BufferRun {
  ApiCall call;
  const TongaExecutable *executable;
  bool has_values;
  TongaBuffer *const *inputs;
  const bool *donated;
  TongaBuffer **outputs;
  TongaReport **report;
  bool has_started; // so the donated buffers are spent
} BufferRun;

static int total_inputs(const TongaExecutable *executable) {
  return executable->device_count * executable->inputs.count;
}

static int total_outputs(const TongaExecutable *executable) {
  return executable->device_count * executable->program->outputs.count;
}

static bool is_donated(const BufferRun *self, int position) {
  return self->donated && self->donated[position];
}

// The checks are repeated here with the input's name, which takes longer to make than they do.
static _Noreturn void refuse_input(Context *context, const BufferRun *self, int position) {
  const TongaExecutable *executable = self->executable;
  const TongaBuffer *buffer = self->inputs[position];
  int count = executable->inputs.count, device = executable->constants[position / count].device;
  const char *label = array_label(context, &executable->inputs, "input", position % count);
  if (!buffer)
    fail(context, NULL, NCC_ARRAY_COUNT, "%s is missing", label);
  buffer_check(context, buffer, self->has_values, label);
  check_array(context, &buffer->array, &executable->inputs.items[position % count], label);
  if (buffer->instance != executable->instance)
    fail(context, NULL, NCC_BAD_BUFFER, "%s belongs to another instance", label);
  if (buffer->device != device)
    fail(context, NULL, NCC_BAD_BUFFER, "%s is on device %d, but is needed on device %d", label,
         buffer->device, device);
  fail(context, NULL, NCC_BAD_BUFFER, "%s is donated, so it cannot be passed twice", label);
}

static bool is_passed_twice(const BufferRun *self, int position) {
  int count = self->executable->inputs.count, first = position / count * count;
  for (int other = first; other < first + count; other++)
    if (other != position && self->inputs[other] == self->inputs[position])
      return true;
  return false;
}

static void check_inputs(Context *context, const BufferRun *self) {
  const TongaExecutable *executable = self->executable;
  int count = executable->inputs.count;
  for (int i = 0; i < total_inputs(executable); i++) {
    const TongaBuffer *buffer = self->inputs[i];
    const HostArray *wanted = &executable->inputs.items[i % count];
    if (!buffer || buffer->room.instance != executable->instance ||
        buffer->device != executable->constants[i / count].device ||
        (self->has_values && !buffer->array.data) || !array_same_type(&buffer->array, wanted) ||
        (is_donated(self, i) && is_passed_twice(self, i)))
      refuse_input(context, self, i);
  }
}

// The donated buffer that an output, by its position among all, is written over; or NULL.
static TongaBuffer *donor_of(const BufferRun *self, int position) {
  const TongaExecutable *executable = self->executable;
  int count = executable->program->outputs.count, input = executable->donors[position % count];
  int at = position / count * executable->inputs.count + input;
  return input >= 0 && is_donated(self, at) ? self->inputs[at] : NULL;
}

// All that can run out of room comes before any donated buffer is touched.
static void allocate_outputs(Context *context, const BufferRun *self) {
  const TongaExecutable *executable = self->executable;
  int count = executable->program->outputs.count;
  for (int i = 0; i < total_outputs(executable); i++) {
    self->outputs[i] =
        buffer_create(context, executable->instance, executable->constants[i / count].device,
                      &executable->outputs.items[i % count]);
    if (!donor_of(self, i))
      buffer_allocate(context, self->outputs[i], self->has_values, "an output");
  }
  Reservation *scratch = NEW_ARRAY(context, Reservation, executable->device_count);
  for (int i = 0; i < executable->device_count; i++) {
    Reservation wanted = {executable->instance, executable->constants[i].device,
                          executable->scratch_bytes};
    scratch[i] = hbm_reserve(context, wanted, "the program's scratch");
    context_defer(context, hbm_release, &scratch[i]);
  }
}

// The cores of a device read the same buffers.
static HostArray *inputs_by_core(Context *context, const BufferRun *self) {
  const Program *program = self->executable->program;
  int count = program->inputs.count, cores = program->module->cores;
  HostArray *arrays = NEW_ARRAY(context, HostArray, (size_t)cores * count);
  for (int i = 0; i < cores * count; i++)
    arrays[i] = self->inputs[i / count / program->device_cores * count + i % count]->array;
  return arrays;
}

// A device's first core fills its buffers. Other cores and outputs get memory that is dropped.
static HostArray *outputs_by_core(Context *context, const BufferRun *self) {
  const Program *program = self->executable->program;
  int count = program->module->outputs.count, cores = program->module->cores;
  HostArray *arrays = NEW_ARRAY(context, HostArray, (size_t)cores * count);
  for (int i = 0; i < cores * count; i++) {
    int core = i / count, output = i % count;
    arrays[i] = self->executable->outputs.items[output];
    if (core % program->device_cores || output >= program->outputs.count) {
      arrays[i].data = context_alloc(context, host_array_bytes(&arrays[i]), 1);
      continue;
    }
    int position = core / program->device_cores * program->outputs.count + output;
    const TongaBuffer *donor = donor_of(self, position);
    arrays[i].data = (donor ? donor : self->outputs[position])->array.data;
  }
  return arrays;
}

static void update_inputs(const BufferRun *self, const HostArray *results) {
  const Program *program = self->executable->program;
  for (int device = 0; device < self->executable->device_count; device++) {
    FOR_EACH (update, program->updates) {
      int position = device * program->inputs.count + update->input;
      int result = device * program->device_cores * program->module->outputs.count + update->output;
      TongaBuffer *buffer = self->inputs[position];
      buffer_note_change(buffer);
      if (!results)
        buffer_forget_values(buffer);
      else if (!is_donated(self, position))
        memcpy(buffer->array.data, results[result].data, host_array_bytes(&buffer->array));
    }
  }
}

static void inherit_donated(const BufferRun *self) {
  for (int i = 0; i < total_outputs(self->executable); i++) {
    TongaBuffer *donor = donor_of(self, i);
    if (donor && !self->has_values)
      buffer_forget_values(donor);
    if (donor)
      buffer_take_over(self->outputs[i], donor);
  }
}

static void execute(Context *context, void *data) {
  BufferRun *self = data;
  const TongaExecutable *executable = self->executable;
  check_inputs(context, self);
  OutputBatch *batch = api_open_batch(context, &self->call, self->report);
  allocate_outputs(context, self);
  ProgramRun run = {executable->program,
                    self->call.options,
                    inputs_by_core(context, self),
                    self->has_values ? outputs_by_core(context, self) : NULL,
                    batch,
                    executable->custom_ops};
  Prepared prepared = {0};
  if (executable->prepared)
    prepared =
        prepared_for(context, executable->prepared, &run, self->inputs, total_inputs(executable));
  run.prepared = &prepared;
  run.earlier_runs = self->has_values ? program_count_run(executable->handle) : 0;
  Audience audience = audience_gather(context, &run);
  self->has_started = self->has_values;
  Report report = simulate_run(context, &run);
  api_close_batch(batch, &report, self->report);
  audience_tell(context, &audience, executable->handle, &run, &report);
  self->has_started = true;
  update_inputs(self, run.outputs);
  inherit_donated(self);
  for (int i = 0; i < executable->device_count; i++)
    instance_count_run(executable->instance, executable->constants[i].device,
                       report.load_time_ns + report.sim.time_ns);
}

TongaError *tonga_execute(const TongaExecutable *executable, const TongaOptions *options,
                          TongaExecuteMode mode, TongaBuffer *const *inputs, const bool *donated,
                          TongaBuffer **outputs, TongaReport **report) {
  BufferRun self = {{.model = executable->program->model},
                    executable,
                    mode != TONGA_TIME_ONLY && !tonga_profile_skips_values(),
                    inputs,
                    donated,
                    outputs,
                    report};
  for (int i = 0; i < total_outputs(executable); i++)
    outputs[i] = NULL;
  if (report)
    *report = NULL;
  TongaError *error = api_invoke(execute, &self.call, options);
  for (int i = 0; self.has_started && i < total_inputs(executable); i++)
    if (is_donated(&self, i))
      tonga_buffer_delete(inputs[i]);
  for (int i = 0; error && i < total_outputs(executable); i++) {
    tonga_buffer_destroy(outputs[i]);
    outputs[i] = NULL;
  }
  return error;
}
