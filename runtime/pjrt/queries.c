#include "runtime/pjrt/queries.h"

#include "runtime/pjrt/loaded.h"

#include <string.h>

static const PjrtPorts *inputs_of(const PjrtLoaded *self) { return &self->inputs; }
static const PjrtPorts *outputs_of(const PjrtLoaded *self) { return &self->outputs; }
static const CompileRequest *request_of(const PjrtLoaded *self) { return &self->request; }

static PjrtError *answer_count(PjrtValueArgs *args, size_t count) {
  args->count = count;
  return NULL;
}

static PjrtError *answer_ragged(PjrtRaggedArgs *args, int count, const void *items,
                                const size_t *lengths) {
  *args = (PjrtRaggedArgs){args->header, args->handle, count, items, lengths};
  return NULL;
}

static PjrtError *answer_layouts(PjrtCountFirstArgs *args, const PjrtPorts *ports) {
  args->count = ports->count;
  args->items = (const void *)ports->layouts;
  return NULL;
}

static PjrtError *answer_shardings(PjrtRaggedArgs *args, const PjrtPorts *ports) {
  return answer_ragged(args, ports->count, (const void *)ports->shardings, ports->sharding_lengths);
}

static PjrtError *answer_memories(PjrtRaggedArgs *args, const PjrtPorts *ports) {
  return answer_ragged(args, ports->count, (const void *)ports->memory_kinds,
                       ports->memory_kind_lengths);
}

PjrtError *query_input_layouts(PjrtCountFirstArgs *args) {
  return answer_layouts(args, inputs_of(args->handle));
}

PjrtError *query_output_layouts(PjrtCountFirstArgs *args) {
  return answer_layouts(args, outputs_of(args->handle));
}

PjrtError *query_input_shardings(PjrtRaggedArgs *args) {
  return answer_shardings(args, inputs_of(args->handle));
}

PjrtError *query_output_shardings(PjrtRaggedArgs *args) {
  return answer_shardings(args, outputs_of(args->handle));
}

static PjrtError *input_memories(PjrtRaggedArgs *args) {
  return answer_memories(args, inputs_of(args->handle));
}

static PjrtError *output_memories(PjrtRaggedArgs *args) {
  return answer_memories(args, outputs_of(args->handle));
}

static PjrtError *output_count(PjrtValueArgs *args) {
  return answer_count(args, outputs_of(args->handle)->count);
}

static PjrtError *output_types(PjrtListArgs *args) {
  const PjrtPorts *outputs = outputs_of(args->handle);
  return answer_list(args, outputs->types, outputs->count);
}

static PjrtError *output_shapes(PjrtRaggedArgs *args) {
  const PjrtPorts *outputs = outputs_of(args->handle);
  return answer_ragged(args, outputs->count, outputs->sizes.items, outputs->ranks);
}

static PjrtError *name(PjrtListArgs *args) {
  return answer_text(args, ((const PjrtLoaded *)args->handle)->name);
}

static PjrtError *replicas(PjrtValueArgs *args) {
  return answer_count(args, request_of(args->handle)->replicas);
}

static PjrtError *partitions(PjrtValueArgs *args) {
  return answer_count(args, request_of(args->handle)->partitions);
}

static PjrtError *devices(PjrtListArgs *args) {
  const PjrtLoaded *self = args->handle;
  return answer_list(args, (const void *)self->devices, self->executable->device_count);
}

static PjrtError *places(PjrtListArgs *args) {
  const PjrtLoaded *self = args->handle;
  return answer_list(args, self->places, self->executable->device_count);
}

static PjrtError *assignment(PjrtLentArgs *args) {
  Bytes message = request_of(args->handle)->assignment;
  return answer_lent(args, message.data, message.length);
}

static PjrtError *compile_options(PjrtLentArgs *args) {
  Bytes message = request_of(args->handle)->proto;
  return answer_lent(args, message.data, message.length);
}

static PjrtError *program_text(PjrtProgramArgs *args) {
  Bytes text = ((const PjrtLoaded *)args->executable)->model.text;
  PjrtProgram *program = args->program;
  if (program->code && program->length >= text.length)
    memcpy(program->code, text.data, text.length);
  *program = (PjrtProgram){program->header, program->code, text.length, "mlir", strlen("mlir")};
  return NULL;
}

// Instructions are not given a place in HBM.
static PjrtError *code_size(PjrtValueArgs *args) { return answer_count(args, 0); }

static PjrtError *footprint(PjrtFootprintArgs *args) {
  const TongaExecutable *executable = ((const PjrtLoaded *)args->executable)->executable;
  PjrtFootprint bytes = {.code = executable->constants[0].bytes,
                         .scratch = executable->scratch_bytes};
  FOR_EACH (input, executable->inputs)
    bytes.inputs += host_array_bytes(input);
  for (int i = 0; i < executable->outputs.count; i++) {
    int64_t size = host_array_bytes(&executable->outputs.items[i]);
    bytes.outputs += size;
    bytes.aliased += tonga_executable_donor(executable, i) >= 0 ? size : 0;
  }
  bytes.peak = bytes.total =
      bytes.code + bytes.inputs + bytes.outputs - bytes.aliased + bytes.scratch;
  args->bytes = bytes;
  return NULL;
}

static PjrtNamedValue cost(const char *key, double value) {
  PjrtNamedValue named = named_value(key, NAMED_FLOAT, 1);
  named.real = (float)value;
  return named;
}

// Under XLA's names, and as there for one device. No profile sees this estimate.
static void estimate_costs(Context *context, void *data) {
  PjrtCountFirstArgs *args = data;
  PjrtLoaded *self = args->handle;
  ProgramRun run = {&self->program->program, import_options(self->options)};
  SimReport sim = simulate_run(context, &run).sim;
  double count = self->executable->device_count;
  const PjrtNamedValue costs[] = {
      cost("flops", (double)sim.flops / count),
      cost("bytes accessed", (double)(sim.hbm_read_bytes + sim.hbm_write_bytes) / count),
      cost("optimal_seconds", sim.time_ns * 1e-9)};
  pthread_mutex_lock(&self->client->lock);
  if (!self->costs[0].name)
    memcpy(self->costs, costs, sizeof self->costs);
  pthread_mutex_unlock(&self->client->lock);
  args->count = COUNT_OF(costs);
  args->items = self->costs;
}

static PjrtError *costs(PjrtCountFirstArgs *args) { return pjrt_invoke(estimate_costs, args); }

const PjrtEntry QUERY_ENTRIES[] = {
    ENTRY(SLOT_EXECUTABLE_NAME, name),
    ENTRY(SLOT_EXECUTABLE_REPLICAS, replicas),
    ENTRY(SLOT_EXECUTABLE_PARTITIONS, partitions),
    ENTRY(SLOT_EXECUTABLE_INPUT_MEMORIES, input_memories),
    ENTRY(SLOT_EXECUTABLE_OUTPUT_MEMORIES, output_memories),
    ENTRY(SLOT_EXECUTABLE_OUTPUT_COUNT, output_count),
    ENTRY(SLOT_EXECUTABLE_OUTPUT_TYPES, output_types),
    ENTRY(SLOT_EXECUTABLE_OUTPUT_SHAPES, output_shapes),
    ENTRY(SLOT_EXECUTABLE_COMPILE_OPTIONS, compile_options),
    ENTRY(SLOT_EXECUTABLE_PROGRAM, program_text),
    ENTRY(SLOT_EXECUTABLE_CODE_SIZE, code_size),
    ENTRY(SLOT_EXECUTABLE_MEMORY_STATS, footprint),
    ENTRY(SLOT_EXECUTABLE_COSTS, costs),
    ENTRY(SLOT_LOADED_DEVICES, devices),
    ENTRY(SLOT_LOADED_PLACES, places),
    ENTRY(SLOT_LOADED_ASSIGNMENT, assignment),
    {0},
};
