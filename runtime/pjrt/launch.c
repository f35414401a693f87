#include "runtime/pjrt/launch.h"

#include "runtime/errors.h"
#include "runtime/pjrt/buffers.h"
#include "runtime/pjrt/loaded.h"

// The program's inputs, without tokens, for each device in turn.
typedef struct LaunchInputs {
  int count;
  PjrtBuffer **buffers;
  TongaBuffer **inner;
  bool *is_given_up; // by the caller
  bool *is_donated;  // which also takes that no other thread is using it
} LaunchInputs;

static void check_call(Context *context, const PjrtLoaded *self, const PjrtExecuteArgs *args) {
  if (args->device_count != (size_t)self->executable->device_count ||
      args->input_count != (size_t)self->inputs.count)
    fail(context, NULL, NCC_ARRAY_COUNT,
         "%s takes %d arguments on each of %d devices, not %zu on %zu", self->name,
         self->inputs.count, self->executable->device_count, args->input_count, args->device_count);
  if (args->device && args->device != self->devices[0])
    fail(context, NULL, NCC_USAGE, "%s is loaded on another device", self->name);
}

static bool *given_up(Context *context, const PjrtPorts *ports, const PjrtExecuteOptions *options) {
  bool *flags = context_copy(context, ports->is_donated, ports->count, sizeof *flags);
  for (size_t i = 0; options && i < options->kept_count; i++)
    if (options->kept_inputs[i] >= 0 && options->kept_inputs[i] < ports->count)
      flags[options->kept_inputs[i]] = false;
  return flags;
}

static LaunchInputs use_inputs(Context *context, const PjrtLoaded *self,
                               const PjrtExecuteArgs *args) {
  size_t most = args->device_count * args->input_count;
  LaunchInputs inputs = {0, NEW_ARRAY(context, PjrtBuffer *, most),
                         NEW_ARRAY(context, TongaBuffer *, most), NEW_ARRAY(context, bool, most),
                         NEW_ARRAY(context, bool, most)};
  const bool *is_given_up = given_up(context, &self->inputs, args->options);
  for (size_t i = 0; i < most; i++) {
    size_t port = i % args->input_count;
    if (self->inputs.index[port] < 0)
      continue;
    PjrtBuffer *buffer = args->inputs[i / args->input_count][port];
    pjrt_buffer_use(context, buffer);
    inputs.buffers[inputs.count] = buffer;
    inputs.inner[inputs.count] = buffer->inner;
    inputs.is_given_up[inputs.count++] = is_given_up[port];
  }
  return inputs;
}

static void create_outputs(Context *context, const PjrtLoaded *self, const PjrtExecuteArgs *args) {
  for (size_t device = 0; device < args->device_count; device++)
    for (int i = 0; i < self->outputs.count; i++)
      args->outputs[device][i] =
          pjrt_buffer_create(context, self->devices[device], self->outputs.types[i]);
}

// A buffer that is also another argument, or is in use elsewhere, is read like any and then
// deleted.
static TongaError *run(const PjrtLoaded *self, const LaunchInputs *inputs, TongaBuffer **outputs) {
  for (int i = 0; i < inputs->count; i++)
    inputs->is_donated[i] = inputs->is_given_up[i] && pjrt_buffer_claim(inputs->buffers[i], 1);
  TongaError *error = tonga_execute(self->executable, self->options, TONGA_VALUES, inputs->inner,
                                    inputs->is_donated, outputs, NULL);
  for (int i = 0; i < inputs->count; i++) {
    if (inputs->is_given_up[i] && !error)
      pjrt_buffer_delete(inputs->buffers[i]);
    else if (inputs->is_donated[i] && inputs->inner[i] &&
             !tonga_buffer_is_deleted(inputs->inner[i]))
      pjrt_buffer_restore(inputs->buffers[i]);
  }
  return error;
}

static void launch(Context *context, void *data) {
  const PjrtExecuteArgs *args = data;
  const PjrtLoaded *self = args->executable;
  check_call(context, self, args);
  LaunchInputs inputs = use_inputs(context, self, args);
  create_outputs(context, self, args);
  TongaBuffer **results =
      NEW_ARRAY(context, TongaBuffer *, args->device_count * self->outputs.count);
  pjrt_check(context, run(self, &inputs, results));
  for (size_t device = 0; device < args->device_count; device++) {
    for (int i = 0; i < self->outputs.count; i++)
      if (self->outputs.index[i] >= 0)
        ((PjrtBuffer *)args->outputs[device][i])->inner = *results++;
    if (args->events)
      args->events[device] = &READY_EVENT;
  }
}

static PjrtError *execute(PjrtExecuteArgs *args) {
  int count = ((const PjrtLoaded *)args->executable)->outputs.count;
  for (size_t device = 0; device < args->device_count; device++)
    for (int i = 0; i < count; i++)
      args->outputs[device][i] = NULL;
  PjrtError *error = pjrt_invoke(launch, args);
  for (size_t device = 0; error && device < args->device_count; device++)
    for (int i = 0; i < count; i++)
      pjrt_buffer_destroy(args->outputs[device][i]);
  return error;
}

const PjrtEntry LAUNCH_ENTRIES[] = {ENTRY(SLOT_LOADED_EXECUTE, execute), {0}};
