// The calling thread's side: it queues jobs, and stops the queue for whatever needs the host.
#include "sim/machine.h"

#include <fenv.h>
#include <stdlib.h>

#include "bircodegen/bir/limits.h"
#include "sim/machine/collective.h"
#include "sim/machine/crew.h"
#include "sim/machine/errors.h"
#include "sim/machine/prepare.h"
#include "sim/machine/rounding.h"
#include "sim/machine/semantics.h"
#include "sim/machine/unwritten.h"
#include "support/numeric.h"

enum { MATMUL_WORK_PER_ELEMENT = 8 };

struct Machine {
  Context *context;
  const SimOptions *options;
  Memory memory;
  EngineState core;
  Crew *crew; // one for all cores
  int device;
  bool is_first;
  JobHistory *history;                     // NULL until there are threads
  Unwritten *unwritten, *shared_unwritten; // the latter is the first core's, in a pair
  uint64_t *repeats; // by statement, how often it has run; NULL unless rounding is stochastic
  char *snapshots[ISA_MAX_INS];
  VECTOR(HostArray) host_arrays; // the operands of the latest call to the host
  fenv_t host_environment;
};

static void release(void *resource) {
  Machine *machine = resource;
  for (int i = 0; i < ISA_MAX_INS; i++)
    free(machine->snapshots[i]);
  fesetenv(&machine->host_environment);
}

Machine *machine_create(Context *context, const BirModule *module, const Target *target,
                        const SimOptions *options, int core, const Machine *first) {
  // A kernel's two cores may race for the HBM that they share, so their jobs keep one order.
  int device_cores = cores_are_paired(module) && module->has_kernels ? LOGICAL_CORE_SIZE : 1;
  Machine *machine = NEW(context, Machine);
  *machine = (Machine){context,
                       options,
                       memory_create(context, module, options),
                       .core = {kernels_for_host(), target},
                       .device = core / device_cores,
                       .is_first = !first};
  // The caller may flush subnormals or round another way. Threads inherit this environment.
  fegetenv(&machine->host_environment);
  context_defer(context, release, machine);
  fesetenv(FE_DFL_ENV);
  seed_generators(machine->core.generators[ENGINE_VECTOR], 0);
  seed_generators(machine->core.generators[ENGINE_GPSIMD], 1);
  if (options->rounds_stochastically)
    machine->repeats = NEW_ARRAY(context, uint64_t, module->stmt_count);
  machine->crew =
      first ? first->crew : crew_create(context, options->threads, module->cores / device_cores);
  machine->unwritten =
      unwritten_create(context, &machine->memory, machine->crew, options->zeroes_unwritten);
  machine->shared_unwritten = machine->unwritten;
  return machine;
}

static Unwritten *unwritten_of(const Machine *machine, int allocation) {
  return machine->memory.module->allocations.items[allocation].is_shared ? machine->shared_unwritten
                                                                         : machine->unwritten;
}

static void touch(const Machine *machine, const BoundOperand *operand, UseKind use) {
  if (operand->kind == OPERAND_ACCESS)
    unwritten_touch(unwritten_of(machine, operand->allocation), operand, use);
}

static void end_reads(const Machine *machine) {
  unwritten_repay(machine->unwritten);
  unwritten_repay(machine->shared_unwritten);
}

static int64_t read_integer(Machine *machine, const BoundOperand *operand, int row) {
  touch(machine, operand, USE_READ);
  JobAccess access = {operand->space, operand_span(operand), .is_shared = true};
  if (machine->history)
    crew_complete(machine->crew, history_conflict(machine->history, access));
  const char *element =
      first_element(&machine->memory, operand) + row * machine->memory.pitches[operand->space];
  return scalar_to_int(scalar_load(operand->dtype, element));
}

// Reading the indices holds up the queue, so that is done only while part of the tensor is new.
static void touch_indexed_rows(Machine *machine, const BoundInstruction *instruction,
                               const Job *job, UseKind use) {
  const BoundOperand *rows = indexed_operand(instruction), *indices = &instruction->ins[1];
  if (unwritten_is_settled(unwritten_of(machine, rows->allocation), rows->allocation))
    return;
  for (int p = 0; p < indices->counts[0]; p++) {
    BoundOperand row = *rows;
    int64_t distance = 0;
    if (!job_index_distance(job, read_integer(machine, indices, p), rows->dtype, &distance))
      continue;
    row.address += distance;
    touch(machine, &row, use);
  }
}

static UseKind use_of(const BoundInstruction *instruction, int slot) {
  const IsaInstruction *isa = isa_of(instruction);
  if (isa_is_mx_scale(isa, isa_operand(isa, slot))) // most of its partitions are never read
    return USE_WRITE;
  if (slot < isa->in_count)
    return is_overwritten(instruction, slot) ? USE_UPDATE : USE_READ;
  if (reads_its_output(instruction) || isa->opcode == OPCODE_STREAM_SHUFFLE ||
      (isa->opcode == OPCODE_INDIRECT_LOAD && isa->attributes.skips_out_of_range))
    return USE_UPDATE;
  return isa->opcode == OPCODE_DMA_COPY ? USE_OVERWRITE : USE_WRITE;
}

static void touch_operands(Machine *machine, const BoundInstruction *instruction, const Job *job) {
  const IsaInstruction *isa = isa_of(instruction);
  for (int slot = 0; slot < isa->in_count + isa->out_count; slot++) {
    const BoundOperand *operand = &instruction->ins[slot];
    if (operand == indexed_operand(instruction))
      touch_indexed_rows(machine, instruction, job, use_of(instruction, slot));
    else if (operand->kind == OPERAND_ACCESS)
      touch(machine, operand, use_of(instruction, slot));
  }
}

// Points an input at a copy of itself, so that it is all read before any output is written.
static void take_snapshot(Machine *machine, Job *job, int input) {
  HostTile *tile = &job->ins[input];
  crew_complete_all(machine->crew);
  free(machine->snapshots[input]);
  machine->snapshots[input] = calloc(tile->rows * tile->length + MAX_LANES, tile->bytes);
  if (!machine->snapshots[input])
    fail(machine->context, job->stmt->location, NCC_OUT_OF_HOST_MEMORY, "out of host memory");
  HostTile copy = tile_dense(machine->snapshots[input], tile->dtype, tile->rows, tile->length);
  for (int row = 0; row < tile->rows; row++)
    tile_copy(cursor_at(&copy, row, 0), cursor_at(tile, row, 0), 1, tile->length);
  *tile = copy;
}

static void submit(Machine *machine, const BoundInstruction *instruction) {
  const IsaInstruction *isa = isa_of(instruction);
  Job *job = crew_reserve(machine->crew);
  job_prepare(&machine->memory, job, instruction);
  job->core = &machine->core;
  job->device = machine->device;
  int id = instruction->stmt->id;
  bool is_stochastic = machine->repeats && isa->engine != ENGINE_DMA; // as measured on Trainium2
  job->rounding_key =
      is_stochastic ? rounding_key(machine->options->rounding_seed, id, machine->repeats[id]++) : 0;
  touch_operands(machine, instruction, job);
  for (int i = 0; i < isa->in_count; i++)
    if (job_overwrites_input(job, instruction, i))
      take_snapshot(machine, job, i);
  if (!machine->history && crew_is_hired(machine->crew))
    machine->history = history_create(machine->context, &machine->memory);
  if (machine->history)
    job_order(&machine->memory, machine->history, job, instruction);
  int64_t work = job->rows * job_width(job);
  crew_submit(machine->crew);
  end_reads(machine);
  crew_count_work(machine->context, machine->crew,
                  isa->engine == ENGINE_TENSOR ? work * MATMUL_WORK_PER_ELEMENT : work);
}

// Completes all work, and fails if any of it did.
static void settle(Machine *machine) {
  crew_complete_all(machine->crew);
  Incident incident = crew_incident(machine->crew, INCIDENT_BAD_INDEX);
  if (incident.stmt)
    fail(machine->context, incident.stmt->location, NCC_INDEX_OUT_OF_RANGE,
         "%s: index %lld in partition %d is outside the tensor; clamp the indices first",
         bir_describe(machine->context, incident.stmt), (long long)incident.value, incident.row);
  incident = crew_incident(machine->crew, INCIDENT_NO_MEMORY);
  if (incident.stmt)
    fail(machine->context, incident.stmt->location, NCC_OUT_OF_HOST_MEMORY, "out of host memory");
}

static void add_host_arrays(Machine *machine, const BoundOperand *operands, int count) {
  for (int i = 0; i < count; i++) {
    const BirAllocation *allocation = allocation_of(&machine->memory, &operands[i]);
    unwritten_touch_whole(unwritten_of(machine, operands[i].allocation), operands[i].allocation);
    PUSH(machine->context, machine->host_arrays,
         (HostArray){allocation->name, allocation->dtype, allocation->shape,
                     machine->memory.starts[operands[i].allocation]});
  }
}

static void call_host(Machine *machine, const BoundInstruction *instruction) {
  const IsaInstruction *isa = isa_of(instruction);
  const SimHooks *hooks = &machine->options->hooks;
  settle(machine);
  machine->host_arrays.count = 0;
  add_host_arrays(machine, instruction->ins, isa->in_count);
  add_host_arrays(machine, instruction->outs, isa->out_count);
  HostArray *ins = machine->host_arrays.items;
  if (isa->opcode == OPCODE_DEVICE_PRINT) {
    if (hooks->on_print)
      hooks->on_print(hooks->data, instruction->core, isa->attributes.call.name, ins,
                      isa->in_count);
    return;
  }
  if (!hooks->call_custom_op)
    fail(machine->context, instruction->stmt->location, NCC_NO_CUSTOM_OP,
         "nothing supplies the custom operator '%s'; name its library with --custom-op",
         isa->attributes.call.name);
  hooks->call_custom_op(hooks->data, instruction->stmt, ins, ins ? ins + isa->in_count : NULL);
}

static void reseed(Machine *machine, const BoundInstruction *instruction) {
  const BoundOperand *seed = &instruction->ins[0];
  crew_complete_all(machine->crew);
  seed_generators(machine->core.generators[isa_of(instruction)->engine],
                  seed->kind == OPERAND_IMMEDIATE
                      ? seed->immediate
                      : (uint64_t)machine_read_integer(machine, seed, 0));
}

void machine_execute(Machine *machine, const BoundInstruction *instruction) {
  Opcode opcode = isa_of(instruction)->opcode;
  if (opcode == OPCODE_CUSTOM_OP || opcode == OPCODE_DEVICE_PRINT)
    call_host(machine, instruction);
  else if (opcode == OPCODE_RANDOM_SEED)
    reseed(machine, instruction);
  else if (opcode_is_job(opcode))
    submit(machine, instruction);
}

int64_t machine_read_integer(Machine *machine, const BoundOperand *operand, int row) {
  int64_t value = read_integer(machine, operand, row);
  end_reads(machine);
  return value;
}

char *machine_bytes(Machine *machine, int allocation, int partition, ByteRange range) {
  BoundOperand bytes = {.kind = OPERAND_ACCESS, .dtype = DTYPE_U8, .allocation = allocation};
  bytes.space = allocation_of(&machine->memory, &bytes)->space;
  bytes.partition = partition;
  bytes.address = range.start;
  bytes.rank = 2;
  bytes.steps[0] = bytes.steps[1] = bytes.counts[0] = 1;
  bytes.counts[1] = range.end - range.start;
  settle(machine);
  touch(machine, &bytes, USE_UPDATE);
  return first_element(&machine->memory, &bytes);
}

void machine_share(Machine *machine, const Machine *first) {
  const BirModule *module = machine->memory.module;
  for (int i = 0; i < module->allocations.count; i++)
    if (module->allocations.items[i].is_shared)
      machine->memory.starts[i] = first->memory.starts[i];
  machine->shared_unwritten = first->unwritten;
}

void machine_send(Machine *machine, const BoundOperand *operand, char *list) {
  settle(machine);
  if (!operand)
    return;
  touch(machine, operand, USE_READ);
  collective_pack(&machine->memory, operand, list);
  end_reads(machine);
}

static Span scratch_row(const Machine *machine) {
  static const Job NO_JOB; // so nothing rounds stochastically
  return (Span){crew_own_lane(machine->crew), &NO_JOB, machine->core.kernels, .shape.rows = 1};
}

void machine_fold(const Machine *machine, const IsaInstruction *isa, const char *const *lists,
                  int count, char *result, int64_t bytes) {
  Span scratch = scratch_row(machine);
  collective_fold(&scratch, isa, lists, count, result, bytes);
}

void machine_receive(Machine *machine, const BoundInstruction *instruction,
                     const char *const *lists, int count, int rank) {
  settle(machine);
  touch(machine, instruction->outs, USE_OVERWRITE);
  Span scratch = scratch_row(machine);
  collective_unpack(&scratch, &machine->memory, instruction, lists, count, rank);
}

// A program that watches its transposes redoes the spoilt work under a rare branch.
static bool has_slow_path(const Machine *machine) {
  BirBlock all = bir_statements(machine->context, &machine->memory.module->body);
  FOR_EACH (stmt, all)
    if ((*stmt)->kind == BIR_BRANCH && (*stmt)->branch.is_rare)
      return true;
  return false;
}

void machine_finish(Machine *machine) {
  settle(machine);
  Incident spread = crew_incident(machine->crew, INCIDENT_SPREAD_NAN);
  if (spread.stmt && machine->is_first && !has_slow_path(machine))
    warn(machine->context, spread.stmt->location, NCC_TRANSPOSE_SPREAD_NAN,
         "I-%d transposed a NaN or an infinity on the Tensor engine, which on NeuronCore-v2 turns "
         "other elements into NaN, on the chip too",
         spread.stmt->id);
  FOR_EACH (output, machine->memory.module->outputs)
    unwritten_touch_whole(unwritten_of(machine, *output), *output);
  memory_read_outputs(&machine->memory, machine->options);
}
