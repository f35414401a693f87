#include "runtime/device/host.h"

#include "runtime/device/gathering.h"
#include "runtime/device/store.h"
#include "runtime/errors.h"
#include "support/numeric.h"

#include <string.h>

static int64_t block_bytes(const BirAllocation *allocation) {
  HostArray block = bir_block_array(allocation, NULL);
  return host_array_bytes(&block);
}

static void copy_block(const BirAllocation *allocation, int core, char *whole, char *block,
                       bool to_block) {
  HostArray type = bir_block_array(allocation, NULL);
  const Shape *shape = &type.shape, *outer = &allocation->sharding.shape;
  int64_t bytes = dtype_bytes(allocation->dtype);
  int64_t row = shape->rank ? shape->dims[shape->rank - 1] : 1;
  for (int64_t at = 0, count = shape_elements(shape); at < count; at += row) {
    int64_t position = allocation->sharding.offsets.items[core], rest = at, stride = 1;
    for (int back = 1; back <= shape->rank; back++) {
      position += rest % shape->dims[shape->rank - back] * stride;
      rest /= shape->dims[shape->rank - back];
      stride *= outer->dims[outer->rank - back];
    }
    char *in_block = block + at * bytes, *in_whole = whole + position * bytes;
    memcpy(to_block ? in_block : in_whole, to_block ? in_whole : in_block, row * bytes);
  }
}

// Whether each block lies in one piece in the whole array.
static bool has_dense_blocks(const BirAllocation *allocation) {
  HostArray type = bir_block_array(allocation, NULL);
  const Shape *shape = &type.shape, *outer = &allocation->sharding.shape;
  for (int back = 1; back < shape->rank; back++)
    if (shape->dims[shape->rank - back] != outer->dims[outer->rank - back])
      return false;
  return true;
}

static void *block_of_input(Context *context, const BirAllocation *input, int core, char *whole) {
  if (!whole || !input->sharding.offsets.count)
    return whole;
  if (has_dense_blocks(input))
    return whole + input->sharding.offsets.items[core] * dtype_bytes(input->dtype);
  char *block = context_alloc(context, block_bytes(input), 1);
  copy_block(input, core, whole, block, true);
  return block;
}

static HostArray *scatter_inputs(Context *context, const BirModule *module,
                                 const HostArray *inputs) {
  int count = bir_given_inputs(module);
  HostArray *blocks = NEW_ARRAY(context, HostArray, (size_t)module->cores * count);
  for (int i = 0; i < count; i++) {
    const BirAllocation *input = &module->allocations.items[module->inputs.items[i]];
    HostArray whole = inputs[i];
    array_normalize_bools(context, &whole);
    for (int core = 0; core < module->cores; core++)
      blocks[core * count + i] =
          bir_block_array(input, block_of_input(context, input, core, whole.data));
  }
  return blocks;
}

// The first core writes an output that all hold straight into the host's array.
static HostArray *place_outputs(Context *context, const Program *program,
                                const HostArray *outputs) {
  const BirModule *module = program->module;
  int count = module->outputs.count;
  HostArray *blocks = NEW_ARRAY(context, HostArray, (size_t)module->cores * count);
  for (int i = 0; i < count; i++) {
    const BirAllocation *output = &module->allocations.items[module->outputs.items[i]];
    int direct = i < program->outputs.count && !output->sharding.offsets.count;
    int64_t pitch = round_up(block_bytes(output), sizeof(max_align_t));
    char *room = context_alloc(context, module->cores - direct, pitch);
    for (int core = 0; core < module->cores; core++)
      blocks[core * count + i] =
          bir_block_array(output, core < direct ? outputs[i].data : room + (core - direct) * pitch);
  }
  return blocks;
}

// Backwards, so that the first core to hold a block gives it.
static void gather_output(const BirModule *module, const HostArray *blocks, int index,
                          void *whole) {
  const BirAllocation *output = &module->allocations.items[module->outputs.items[index]];
  if (!output->sharding.offsets.count && whole != blocks[index].data && block_bytes(output))
    memcpy(whole, blocks[index].data, block_bytes(output));
  for (int core = module->cores - 1; core >= 0 && output->sharding.offsets.count; core--)
    copy_block(output, core, whole, blocks[core * module->outputs.count + index].data, false);
}

Report run_on_host_arrays(Context *context, ProgramRun run, const HostArray *updated) {
  const Program *program = run.program;
  const HostArray *outputs = run.outputs;
  run.inputs = run.inputs ? scatter_inputs(context, program->module, run.inputs) : NULL;
  run.outputs = outputs ? place_outputs(context, program, outputs) : NULL;
  run.is_from_host = true;
  Report report = simulate_run(context, &run);
  for (int i = 0; outputs && i < program->outputs.count; i++)
    gather_output(program->module, run.outputs, i, outputs[i].data);
  FOR_EACH (update, program->updates)
    if (outputs && updated)
      gather_output(program->module, run.outputs, update->output, updated[update->input].data);
  return report;
}

typedef struct HostCall {
  ApiCall call;
  const TongaProgram *handle;
  TongaReport **report;
  const TongaArray *inputs;
  int input_count;
  bool has_outputs;
  const TongaArray *outputs;
  int output_count;
} HostCall;

static void run_host_call(Context *context, void *data) {
  HostCall *self = data;
  const Program *program = &self->handle->program;
  if (self->has_outputs && tonga_profile_skips_values())
    fail(context, NULL, NCC_BAD_BUFFER,
         "there are no values to give the host inside a profile without values; estimate instead");
  ProgramRun run = {program, self->call.options,
                    .batch = api_open_batch(context, &self->call, self->report)};
  if (self->inputs || self->has_outputs)
    run.inputs = import_arrays(context, self->inputs, self->input_count, &program->inputs, "input",
                               self->has_outputs);
  if (self->has_outputs)
    run.outputs = import_arrays(context, self->outputs, self->output_count, &program->outputs,
                                "output", true);
  run.earlier_runs = self->has_outputs ? program_count_run(self->handle) : 0;
  Audience audience = audience_gather(context, &run);
  Report report = run_on_host_arrays(context, run, run.inputs);
  api_close_batch(run.batch, &report, self->report);
  audience_tell(context, &audience, self->handle, &run, &report);
}

static TongaError *invoke_host_call(HostCall self, const TongaOptions *options) {
  self.call.model = self.handle->program.model;
  if (self.report)
    *self.report = NULL;
  return api_invoke(run_host_call, &self.call, options);
}

TongaError *tonga_run(const TongaProgram *program, const TongaOptions *options,
                      const TongaArray *inputs, int input_count, const TongaArray *outputs,
                      int output_count, TongaReport **report) {
  return invoke_host_call(
      (HostCall){.handle = program, report, inputs, input_count, true, outputs, output_count},
      options);
}

TongaError *tonga_estimate_with_inputs(const TongaProgram *program, const TongaOptions *options,
                                       const TongaArray *inputs, int input_count,
                                       TongaReport **report) {
  return invoke_host_call((HostCall){.handle = program, report, inputs, input_count}, options);
}

TongaError *tonga_estimate(const TongaProgram *program, const TongaOptions *options,
                           TongaReport **report) {
  return tonga_estimate_with_inputs(program, options, NULL, 0, report);
}
