#include "runtime/device/executable.h"

#include "runtime/device/store.h"
#include "runtime/errors.h"
#include "sim/ranges.h"
#include "support/numeric.h"

#include <string.h>

int tonga_executable_donor(const TongaExecutable *executable, int output) {
  return output >= 0 && output < executable->program->outputs.count ? executable->donors[output]
                                                                    : -1;
}

int tonga_program_device_count(const TongaProgram *program) {
  return (int)ceil_div(program->program.module->cores, program->program.device_cores);
}

static void check_fit(Context *context, const TongaExecutable *self) {
  const Program *program = self->program;
  const TongaInstance *instance = self->instance;
  if (strcmp(program->target->spec, instance->target->spec) != 0)
    fail(context, NULL, NCC_USAGE,
         "the program is compiled for %s, and the instance is of %s; give both one target",
         program->target->spec, instance->target->spec);
  if (program->module->cores > 1 && program->device_cores != instance->device_cores)
    fail(context, NULL, NCC_USAGE,
         "the program has lnc %d, and the instance's devices have lnc %d; give both the same",
         program->device_cores, instance->device_cores);
}

static int64_t bytes_on_device(const BirAllocation *allocation, int cores) {
  return allocation->bytes * (allocation->is_shared ? 1 : cores);
}

// The bytes of one device's constants, and of its scratch: whatever is not a constant or a buffer.
// What the load part prepares stays like a constant.
static int64_t measure_hbm(TongaExecutable *self, const BirModule *module) {
  int cores = self->program->device_cores;
  int64_t end = 0, placed = 0, constants = 0, shared = 0;
  RangeSet common = {0}; // scratch that its cores share
  FOR_EACH (allocation, module->allocations) {
    if (allocation->space != MEMORY_HBM)
      continue;
    end = max64(end, allocation->address + allocation->bytes);
    bool has_donor = allocation->kind == BIR_EXTERNAL_OUTPUT && allocation->alias >= 0;
    placed += allocation->kind == BIR_INTERNAL || has_donor ? 0 : allocation->bytes;
    constants += allocation->kind == BIR_CONST ? bytes_on_device(allocation, cores) : 0;
    if (allocation->kind == BIR_INTERNAL && allocation->is_shared)
      ranges_add(self->context, &common,
                 (ByteRange){allocation->address, allocation->address + allocation->bytes});
  }
  FOR_EACH (range, common)
    shared += range->end - range->start;
  for (int i = bir_given_inputs(module); i < module->inputs.count; i++)
    constants += bytes_on_device(&module->allocations.items[module->inputs.items[i]], cores);
  self->scratch_bytes =
      max64(self->scratch_bytes, shared + cores * max64(end - placed - shared, 0));
  return constants + (module->load ? measure_hbm(self, module->load) : 0);
}

static void describe_blocks(Context *context, TongaExecutable *self) {
  const Program *program = self->program;
  const BirModule *module = program->module;
  for (int i = 0; i < program->inputs.count; i++)
    PUSH(context, self->inputs,
         bir_block_array(&module->allocations.items[module->inputs.items[i]], NULL));
  for (int i = 0; i < module->outputs.count; i++) {
    HostArray block = bir_block_array(&module->allocations.items[module->outputs.items[i]], NULL);
    block.name = i < program->outputs.count ? program->outputs.items[i].name : NULL;
    PUSH(context, self->outputs, block);
  }
  self->exported_inputs = export_arrays(context, &self->inputs);
  self->exported_outputs = export_arrays(context, &self->outputs);
}

static void find_donors(Context *context, TongaExecutable *self) {
  const BirModule *module = self->program->module;
  bool *is_taken = NEW_ARRAY(context, bool, module->inputs.count);
  self->donors = NEW_ARRAY(context, int, module->outputs.count);
  for (int i = 0; i < module->outputs.count; i++) {
    const BirAllocation *output = &module->allocations.items[module->outputs.items[i]];
    self->donors[i] = -1;
    if (output->alias < 0 || is_taken[output->alias])
      continue;
    const BirAllocation *input = &module->allocations.items[module->inputs.items[output->alias]];
    is_taken[output->alias] = true;
    if (input->address == output->address && bir_tensor_bytes(input) == bir_tensor_bytes(output))
      self->donors[i] = output->alias;
  }
}

static void release_program(void *program) { tonga_program_destroy(program); }
static void release_instance(void *instance) { tonga_instance_destroy(instance); }

typedef struct LoadCall {
  ApiCall call;
  const TongaProgram *program;
  TongaInstance *instance;
  const int *devices;
  TongaExecutable **executable;
} LoadCall;

static void place_constants(Context *context, TongaExecutable *self, const int *devices) {
  bool *is_taken = NEW_ARRAY(context, bool, self->instance->device_count);
  int64_t bytes = measure_hbm(self, self->program->module);
  self->constants = NEW_ARRAY(context, Reservation, self->device_count);
  for (int i = 0; i < self->device_count; i++) {
    int device = devices ? devices[i] : i;
    instance_check_device(context, self->instance, device);
    if (is_taken[device])
      fail(context, NULL, NCC_USAGE, "device %d is listed twice", device);
    is_taken[device] = true;
    self->constants[i] = hbm_reserve(context, (Reservation){self->instance, device, bytes},
                                     "loading the program's constants");
    context_own(context, hbm_release, &self->constants[i]);
  }
}

static void load(Context *context, void *data) {
  const LoadCall *call = data;
  const Strings *libraries = &call->call.options->custom_ops;
  TongaExecutable *self = NEW(context, TongaExecutable);
  *self = (TongaExecutable){context, call->program, &call->program->program, call->instance,
                            tonga_program_device_count(call->program)};
  context_own(context, release_program, program_hold(call->program));
  context_own(context, release_instance, instance_hold(call->instance));
  check_fit(context, self);
  describe_blocks(context, self);
  find_donors(context, self);
  if (libraries->count)
    self->custom_ops = custom_ops_load(context, libraries, self->program->module);
  place_constants(context, self, call->devices);
  if (self->program->module->load)
    self->prepared = prepared_cache_create(context);
  *call->executable = self;
}

TongaError *tonga_load(const TongaProgram *program, const TongaOptions *options,
                       TongaInstance *instance, const int *devices, TongaExecutable **executable) {
  LoadCall self = {{.model = program->program.model, .keeps_context = true},
                   program,
                   instance,
                   devices,
                   executable};
  *executable = NULL;
  return api_invoke(load, &self.call, options);
}

const TongaArray *tonga_executable_inputs(const TongaExecutable *executable, int *count) {
  if (count)
    *count = executable->inputs.count;
  return executable->exported_inputs;
}

const TongaArray *tonga_executable_outputs(const TongaExecutable *executable, int *count) {
  if (count)
    *count = executable->program->outputs.count;
  return executable->exported_outputs;
}

void tonga_executable_destroy(TongaExecutable *executable) {
  context_destroy(executable ? executable->context : NULL);
}
