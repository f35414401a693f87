// Turns each instruction into a job: finds its operands in host memory, and what it must wait for.
#include "sim/machine.h"

#include <fenv.h>
#include <stdlib.h>
#include <string.h>

#include "bircodegen/bir/limits.h"
#include "sim/machine/crew.h"
#include "sim/machine/errors.h"
#include "sim/machine/history.h"
#include "sim/machine/semantics.h"
#include "support/numeric.h"

enum { IN_PLACE = true };

static const Semantics SEMANTICS[OPCODE_COUNT] = {
    [OPCODE_MATMUL] = {run_matmul, SHARE_ONCE},
    [OPCODE_MATMUL_MX] = {run_matmul_mode, SHARE_MIXED},
    [OPCODE_MATMUL_SPARSE] = {run_matmul_mode, SHARE_MIXED},
    [OPCODE_ACTIVATION] = {run_activation, SHARE_ROWS, IN_PLACE},
    [OPCODE_TENSOR_TENSOR] = {run_tensor_tensor, SHARE_ROWS, IN_PLACE},
    [OPCODE_TENSOR_SCALAR] = {run_tensor_scalar, SHARE_ROWS, IN_PLACE},
    [OPCODE_SCALAR_TENSOR_TENSOR] = {run_scalar_tensor_tensor, SHARE_ROWS, IN_PLACE},
    [OPCODE_TENSOR_TENSOR_SCAN] = {run_scan, SHARE_ROWS, IN_PLACE},
    [OPCODE_TENSOR_SCALAR_CUMULATIVE] = {run_cumulative, SHARE_ROWS, IN_PLACE},
    [OPCODE_EXPONENTIAL] = {run_exponential, SHARE_ROWS, IN_PLACE},
    [OPCODE_SELECT_REDUCE] = {run_select_reduce, SHARE_ROWS, IN_PLACE},
    [OPCODE_RANGE_SELECT] = {run_range_select, SHARE_ROWS, IN_PLACE},
    [OPCODE_BN_STATS] = {run_bn_stats, SHARE_ROWS},
    [OPCODE_BN_AGGREGATE] = {run_bn_aggregate, SHARE_ROWS},
    [OPCODE_MAX8] = {run_max8, SHARE_ROWS},
    [OPCODE_FIND_INDEX8] = {run_find_index8, SHARE_ROWS},
    [OPCODE_MATCH_REPLACE8] = {run_match_replace8, SHARE_ROWS, IN_PLACE},
    [OPCODE_STREAM_SHUFFLE] = {run_stream_shuffle, SHARE_MIXED},
    [OPCODE_DROPOUT] = {run_dropout, SHARE_ROWS, IN_PLACE},
    [OPCODE_RANDOM] = {run_random, SHARE_ROWS},
    [OPCODE_QUANTIZE_MX] = {run_quantize_mx, SHARE_NONE},
    [OPCODE_LOCAL_GATHER] = {run_local_gather, SHARE_MIXED},
    [OPCODE_GATHER] = {run_gather, SHARE_ROWS},
    [OPCODE_TENSOR_REDUCE] = {run_tensor_reduce, SHARE_ROWS},
    [OPCODE_PARTITION_REDUCE] = {run_partition_reduce, SHARE_MIXED},
    [OPCODE_RECIPROCAL] = {run_reciprocal, SHARE_ROWS, IN_PLACE},
    [OPCODE_TENSOR_COPY] = {run_copy, SHARE_ROWS},
    [OPCODE_COPY_PREDICATED] = {run_copy_predicated, SHARE_ROWS, IN_PLACE},
    [OPCODE_MEMSET] = {run_memset, SHARE_ROWS},
    [OPCODE_IOTA] = {run_iota, SHARE_ROWS},
    [OPCODE_AFFINE_SELECT] = {run_affine_select, SHARE_ROWS, IN_PLACE},
    [OPCODE_STREAM_TRANSPOSE] = {run_stream_transpose, SHARE_MIXED},
    [OPCODE_ROUTINE] = {run_routine, SHARE_ROWS, IN_PLACE},
    [OPCODE_DMA_COPY] = {run_copy, SHARE_ROWS},
    [OPCODE_DMA_TRANSPOSE] = {run_copy, SHARE_MIXED},
    [OPCODE_DMA_COMPUTE] = {run_dma_compute, SHARE_ROWS, IN_PLACE},
    [OPCODE_INDIRECT_LOAD] = {run_indirect_load, SHARE_ROWS},
    [OPCODE_INDIRECT_SAVE] = {run_indirect_save, SHARE_NONE},
};

// Elements written before threads are worth starting: about a millisecond of work.
enum { WORK_FOR_THREADS = 1 << 21, MATMUL_WORK_PER_ELEMENT = 8, LEAST_SHARED_COPY = 1 << 14 };

struct Machine {
  Context *context;
  const BirModule *module;
  const SimOptions *options;
  Memory memory;
  Core core;
  Crew *crew;
  History *history;
  int64_t work;
  char *snapshots[ISA_MAX_INS];
  fenv_t host_environment;
};

static void release(void *resource) {
  Machine *machine = resource;
  for (int i = 0; i < ISA_MAX_INS; i++)
    free(machine->snapshots[i]);
  fesetenv(&machine->host_environment);
}

Machine *machine_create(Context *context, const BirModule *module, const Target *target,
                        const SimOptions *options) {
  Machine *machine = NEW(context, Machine);
  *machine = (Machine){context, module, options, memory_create(context, module, options),
                       .core = {kernels_for_host(), target->generation}};
  // The caller may flush subnormals or round another way. Threads inherit this environment.
  fegetenv(&machine->host_environment);
  context_defer(context, release, machine);
  fesetenv(FE_DFL_ENV);
  seed_generators(machine->core.generators[ENGINE_VECTOR], 0);
  seed_generators(machine->core.generators[ENGINE_GPSIMD], 1);
  machine->history = history_create(context, &machine->memory);
  machine->crew = crew_create(context, &machine->core, options->threads);
  return machine;
}

static bool is_on_chip(const BoundOperand *operand) {
  return operand->kind == OPERAND_ACCESS && operand->space != MEMORY_HBM;
}

static int64_t element_count(const BoundOperand *operand) {
  int64_t count = 1;
  for (int d = 0; d < operand->rank; d++)
    count *= operand->counts[d];
  return count;
}

static const BirAllocation *allocation_of(const Machine *machine, const BoundOperand *operand) {
  return &machine->module->allocations.items[operand->allocation];
}

static char *first_element(const Machine *machine, const BoundOperand *operand) {
  return machine->memory.starts[operand->allocation] +
         (operand->address - allocation_of(machine, operand)->address) +
         operand->partition * machine->memory.pitches[operand->space];
}

// With `rows` of 0, a tile has its partitions as rows. Otherwise its elements are dealt into rows.
static void resolve(const Machine *machine, const BoundOperand *operand, int rows, Tile *tile) {
  if (operand->kind == OPERAND_NONE) {
    tile->data = NULL;
    tile->is_immediate = false;
    return;
  }
  DType dtype = operand->dtype;
  *tile = (Tile){(char *)&tile->immediate,
                 dtype,
                 dtype_bytes(dtype),
                 .rows = 1,
                 .length = 1,
                 .is_padded = is_on_chip(operand),
                 .is_immediate = operand->kind == OPERAND_IMMEDIATE,
                 .immediate = operand->immediate};
  if (operand->kind == OPERAND_ACCESS) {
    tile->data = first_element(machine, operand);
    if (is_on_chip(operand)) {
      int64_t pitch = operand->steps[0] * machine->memory.pitches[operand->space];
      if (rows && rows != operand->counts[0]) {
        tile_append(tile, operand->counts[0], pitch);
      } else {
        tile->rows = (int)operand->counts[0];
        tile->pitch = pitch;
        rows = 0;
      }
    }
    for (int d = is_on_chip(operand); d < operand->rank; d++)
      tile_append(tile, operand->counts[d], operand->steps[d] * tile->bytes);
  }
  tile_seal(tile);
  if (rows && !tile->is_immediate)
    tile_split(tile, rows);
}

// Gives a resolved tile its operand's pattern with the first and last dimensions exchanged.
static void exchange_dimensions(const Machine *machine, const BoundOperand *operand, int rows,
                                Tile *tile) {
  *tile = (Tile){tile->data, tile->dtype, tile->bytes, .rows = 1, .length = 1};
  for (int d = 0, last = operand->rank - 1; d <= last; d++) {
    int from = d == 0 || d == last ? last - d : d;
    bool is_partition = from == 0 && is_on_chip(operand);
    tile_append(tile, operand->counts[from],
                operand->steps[from] *
                    (is_partition ? machine->memory.pitches[operand->space] : tile->bytes));
  }
  tile_seal(tile);
  tile_split(tile, rows);
}

static Footprint footprint(const BoundOperand *operand) {
  int64_t bytes = dtype_bytes(operand->dtype);
  Footprint access = {operand->space, operand->address, operand->address + bytes};
  for (int d = is_on_chip(operand); d < operand->rank; d++) {
    int64_t reach = (operand->counts[d] - 1) * operand->steps[d] * bytes;
    access.start += min64(reach, 0);
    access.end += max64(reach, 0);
  }
  return access;
}

static const IsaInstruction *isa_of(const BoundInstruction *instruction) {
  return &instruction->stmt->instruction.isa;
}

// The HBM operand that indices move, or NULL.
static const BoundOperand *indexed_operand(const BoundInstruction *instruction) {
  Opcode opcode = isa_of(instruction)->opcode;
  if (opcode == OPCODE_INDIRECT_LOAD)
    return &instruction->ins[0];
  return opcode == OPCODE_INDIRECT_SAVE ? &instruction->outs[0] : NULL;
}

// A job has the rows of its output, or of its source if it is a transfer to HBM.
static void choose_rows(Job *job, const BoundInstruction *instruction) {
  const BoundOperand *leader = &instruction->outs[0];
  job->rank = leader->rank;
  memcpy(job->counts, leader->counts, sizeof job->counts);
  if (!is_on_chip(leader))
    leader = &instruction->ins[0];
  job->partition = is_on_chip(leader) ? leader->partition : 0;
  if (is_on_chip(leader))
    job->rows = (int)leader->counts[0];
  else if (element_count(leader) >= LEAST_SHARED_COPY)
    job->rows = (int)gcd64(element_count(leader), PARTITIONS);
  else
    job->rows = 1;
}

static void resolve_operands(const Machine *machine, Job *job,
                             const BoundInstruction *instruction) {
  static const BoundOperand absent = {OPERAND_NONE};
  const IsaInstruction *isa = isa_of(instruction);
  const BoundOperand *indexed = indexed_operand(instruction);
  int rows = isa->engine == ENGINE_DMA && !indexed ? job->rows : 0;
  for (int i = 0; i < ISA_MAX_INS; i++)
    resolve(machine, i < isa->in_count ? &instruction->ins[i] : &absent, rows, &job->ins[i]);
  for (int i = 0; i < ISA_MAX_OUTS; i++)
    resolve(machine, i < isa->out_count ? &instruction->outs[i] : &absent, rows, &job->outs[i]);
  if (isa->opcode == OPCODE_DMA_TRANSPOSE)
    exchange_dimensions(machine, instruction->ins, rows, job->ins);
  if (!indexed)
    return;
  const BirAllocation *allocation = allocation_of(machine, indexed);
  Footprint reach = footprint(indexed);
  job->least_move = allocation->address - reach.start;
  job->most_move = allocation->address + allocation->bytes - reach.end;
}

static void prepare(const Machine *machine, Job *job, const BoundInstruction *instruction) {
  const IsaInstruction *isa = isa_of(instruction);
  job->stmt = instruction->stmt;
  job->attributes = &isa->attributes;
  job->parameter = instruction->parameter;
  job->semantics = SEMANTICS[isa->opcode];
  choose_rows(job, instruction);
  resolve_operands(machine, job, instruction);
  if (isa->opcode == OPCODE_MATMUL && isa->attributes.matmul.is_transpose)
    job->semantics = (Semantics){run_matmul_transpose, SHARE_MIXED};
  if (isa->opcode == OPCODE_MATMUL && isa->attributes.matmul.double_row)
    job->semantics = SEMANTICS[OPCODE_MATMUL_MX];
  if (!is_on_chip(&instruction->outs[0]) && !tile_is_injective(&job->outs[0]))
    job->semantics.sharing = SHARE_NONE;
}

// Whether each lane touches only its own partitions of the operand.
static bool is_private(const Job *job, const BoundOperand *operand, bool is_write) {
  Sharing sharing = job->semantics.sharing;
  return is_on_chip(operand) && (is_write ? sharing != SHARE_NONE : sharing == SHARE_ROWS) &&
         operand->partition == job->partition && operand->counts[0] == job->rows &&
         operand->steps[0] == 1;
}

static void order_after_conflicts(Machine *machine, Job *job, const BoundInstruction *instruction) {
  const IsaInstruction *isa = isa_of(instruction);
  Footprint accesses[ISA_MAX_INS + ISA_MAX_OUTS];
  int count = 0;
  for (int i = 0; i < isa->in_count + isa->out_count; i++) {
    bool is_write = i >= isa->in_count;
    const BoundOperand *operand =
        is_write ? &instruction->outs[i - isa->in_count] : &instruction->ins[i];
    if (operand->kind != OPERAND_ACCESS || !machine->memory.is_written[operand->allocation])
      continue;
    Footprint access = footprint(operand);
    if (operand == indexed_operand(instruction)) {
      access.start += job->least_move;
      access.end += job->most_move;
    }
    access.is_write = is_write;
    access.is_shared = !is_private(job, operand, is_write);
    job->after = max64(job->after, history_conflict(machine->history, access));
    accesses[count++] = access;
  }
  while (count)
    history_record(machine->history, accesses[--count], job->number);
}

static bool may_overlap(const BoundOperand *a, const BoundOperand *b) {
  if (a->kind != OPERAND_ACCESS || b->kind != OPERAND_ACCESS || a->space != b->space)
    return false;
  if (is_on_chip(a) &&
      (a->partition >= b->partition + b->counts[0] || b->partition >= a->partition + a->counts[0]))
    return false;
  Footprint first = footprint(a), second = footprint(b);
  return first.start < second.end && second.start < first.end;
}

static bool same_elements(const Tile *a, const Tile *b) {
  return a->data == b->data && a->bytes == b->bytes && a->pitch == b->pitch && a->rank == b->rank &&
         memcmp(a->steps, b->steps, a->rank * sizeof(int64_t)) == 0 &&
         memcmp(a->counts, b->counts, a->rank * sizeof(int64_t)) == 0;
}

static bool is_overwritten(const Job *job, const BoundInstruction *instruction, int input) {
  for (int i = 0; i < isa_of(instruction)->out_count; i++)
    if (may_overlap(&instruction->ins[input], &instruction->outs[i]) &&
        !(job->semantics.in_place && same_elements(&job->ins[input], &job->outs[i])))
      return true;
  return false;
}

// Points an input at a copy of itself, so that it is all read before any output is written.
static void take_snapshot(Machine *machine, Job *job, int input) {
  Tile *tile = &job->ins[input];
  crew_complete_all(machine->crew);
  free(machine->snapshots[input]);
  machine->snapshots[input] = calloc(tile->rows * tile->length + MAX_LANES, tile->bytes);
  if (!machine->snapshots[input])
    fail(machine->context, job->stmt->location, NCC_OUT_OF_HOST_MEMORY, "out of host memory");
  Tile copy = tile_dense(machine->snapshots[input], tile->dtype, tile->rows, tile->length);
  for (int row = 0; row < tile->rows; row++)
    tile_copy(cursor_at(&copy, row, 0), cursor_at(tile, row, 0), 1, tile->length);
  *tile = copy;
}

static void submit(Machine *machine, const BoundInstruction *instruction) {
  const IsaInstruction *isa = isa_of(instruction);
  Job *job = crew_reserve(machine->crew);
  prepare(machine, job, instruction);
  for (int i = 0; i < isa->in_count; i++)
    if (is_overwritten(job, instruction, i))
      take_snapshot(machine, job, i);
  if (crew_is_hired(machine->crew))
    order_after_conflicts(machine, job, instruction);
  int64_t work = job->rows * max64(job->outs[0].length, job->ins[0].data ? job->ins[0].length : 0);
  crew_submit(machine->crew);
  if (machine->work >= WORK_FOR_THREADS)
    return;
  machine->work += isa->engine == ENGINE_TENSOR ? work * MATMUL_WORK_PER_ELEMENT : work;
  if (machine->work >= WORK_FOR_THREADS)
    crew_hire(machine->crew);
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

static HostArray *whole_tensors(const Machine *machine, const BoundOperand *operands, int count) {
  HostArray *arrays = NEW_ARRAY(machine->context, HostArray, count);
  for (int i = 0; i < count; i++) {
    const BirAllocation *allocation = allocation_of(machine, &operands[i]);
    arrays[i] = (HostArray){allocation->name, allocation->dtype, allocation->shape,
                            machine->memory.starts[operands[i].allocation]};
  }
  return arrays;
}

static void call_host(Machine *machine, const BoundInstruction *instruction) {
  const IsaInstruction *isa = isa_of(instruction);
  const SimHooks *hooks = &machine->options->hooks;
  settle(machine);
  const HostArray *ins = whole_tensors(machine, instruction->ins, isa->in_count);
  if (isa->opcode == OPCODE_DEVICE_PRINT) {
    if (hooks->on_print)
      hooks->on_print(hooks->data, isa->attributes.call.name, ins, isa->in_count);
    return;
  }
  if (!hooks->call_custom_op)
    fail(machine->context, instruction->stmt->location, NCC_NO_CUSTOM_OP,
         "nothing supplies the custom operator '%s'; name its library with --custom-op",
         isa->attributes.call.name);
  hooks->call_custom_op(hooks->data, instruction->stmt, ins,
                        whole_tensors(machine, instruction->outs, isa->out_count));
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
  else if (SEMANTICS[opcode].run)
    submit(machine, instruction);
}

int64_t machine_read_integer(Machine *machine, const BoundOperand *operand, int row) {
  Footprint access = footprint(operand);
  access.is_shared = true;
  crew_complete(machine->crew, history_conflict(machine->history, access));
  const char *element =
      first_element(machine, operand) + row * machine->memory.pitches[operand->space];
  return scalar_to_int(scalar_load(operand->dtype, element));
}

void machine_finish(Machine *machine) {
  settle(machine);
  Incident spread = crew_incident(machine->crew, INCIDENT_SPREAD_NAN);
  if (spread.stmt)
    warn(machine->context, spread.stmt->location, NCC_TRANSPOSE_SPREAD_NAN,
         "I-%d transposed a NaN or an infinity on the Tensor engine, which on NeuronCore-v2 turns "
         "other elements into NaN; --exact-transposes avoids this",
         spread.stmt->id);
  memory_read_outputs(&machine->memory, machine->module, machine->options);
}
