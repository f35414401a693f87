#include "sim/machine/prepare.h"

#include <string.h>

#include "sim/machine/semantics.h"
#include "support/numeric.h"

enum { IN_PLACE = true, BY_COLUMNS = true, LEAST_SHARED_COPY = 1 << 14 };

static const Semantics SEMANTICS[OPCODE_COUNT] = {
#define RUNS(...) __VA_ARGS__
#include "support/isa.def"
};

bool opcode_is_job(Opcode opcode) { return SEMANTICS[opcode].run != NULL; }

static bool is_on_chip(const BoundOperand *operand) {
  return operand->kind == OPERAND_ACCESS && operand->space != MEMORY_HBM;
}

const BirAllocation *allocation_of(const Memory *memory, const BoundOperand *operand) {
  return &memory->module->allocations.items[operand->allocation];
}

char *first_element(const Memory *memory, const BoundOperand *operand) {
  return memory->starts[operand->allocation] +
         (operand->address - allocation_of(memory, operand)->address) +
         operand->partition * memory->pitches[operand->space];
}

// With `rows` of 0, a tile has its partitions as rows. Otherwise its elements are dealt into rows.
static void resolve(const Memory *memory, const BoundOperand *operand, int rows, HostTile *tile) {
  if (operand->kind == OPERAND_NONE) {
    tile->data = NULL;
    tile->is_immediate = false;
    return;
  }
  DType dtype = operand->dtype;
  *tile = (HostTile){(char *)&tile->immediate,
                     dtype,
                     dtype_bytes(dtype),
                     .rows = 1,
                     .length = 1,
                     .is_padded = is_on_chip(operand),
                     .is_immediate = operand->kind == OPERAND_IMMEDIATE,
                     .immediate = operand->immediate};
  if (operand->kind == OPERAND_ACCESS) {
    tile->data = first_element(memory, operand);
    if (is_on_chip(operand)) {
      int64_t pitch = operand->steps[0] * memory->pitches[operand->space];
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
static void exchange_dimensions(const Memory *memory, const BoundOperand *operand, int rows,
                                HostTile *tile) {
  *tile = (HostTile){tile->data, tile->dtype, tile->bytes, .rows = 1, .length = 1};
  for (int d = 0, last = operand->rank - 1; d <= last; d++) {
    int from = d == 0 || d == last ? last - d : d;
    bool is_partition = from == 0 && is_on_chip(operand);
    tile_append(tile, operand->counts[from],
                operand->steps[from] *
                    (is_partition ? memory->pitches[operand->space] : tile->bytes));
  }
  tile_seal(tile);
  tile_split(tile, rows);
}

// A job has the rows of its output, or of its source if it has no output on the chip.
static void choose_rows(Job *job, const BoundInstruction *instruction) {
  const BoundOperand *leader =
      isa_of(instruction)->out_count ? instruction->outs : instruction->ins;
  job->rank = leader->rank;
  memcpy(job->counts, leader->counts, sizeof job->counts);
  if (!is_on_chip(leader))
    leader = &instruction->ins[0];
  // Rows that repeat one partition would run past the last if they were counted from there.
  bool is_broadcast = !leader->steps[0] && leader->counts[0] > 1;
  job->partition = is_on_chip(leader) && !is_broadcast ? leader->partition : 0;
  if (is_on_chip(leader))
    job->rows = (int)leader->counts[0];
  else if (element_count(leader) >= LEAST_SHARED_COPY)
    job->rows = (int)gcd64(element_count(leader), PARTITIONS);
  else
    job->rows = 1;
}

static void resolve_operands(const Memory *memory, Job *job, const BoundInstruction *instruction) {
  static const BoundOperand absent = {OPERAND_NONE};
  const IsaInstruction *isa = isa_of(instruction);
  const BoundOperand *indexed = indexed_operand(instruction);
  int rows = isa->engine == ENGINE_DMA && !indexed ? job->rows : 0;
  for (int i = 0; i < ISA_MAX_INS; i++)
    resolve(memory, i < isa->in_count ? &instruction->ins[i] : &absent, rows, &job->ins[i]);
  for (int i = 0; i < ISA_MAX_OUTS; i++)
    resolve(memory, i < isa->out_count ? &instruction->outs[i] : &absent, rows, &job->outs[i]);
  if (isa->opcode == OPCODE_DMA_TRANSPOSE)
    exchange_dimensions(memory, instruction->ins, rows, job->ins);
  if (!indexed)
    return;
  const BirAllocation *allocation = allocation_of(memory, indexed);
  ByteRange reach = operand_span(indexed);
  job->least_move = allocation->address - reach.start;
  job->most_move = allocation->address + allocation->bytes - reach.end;
}

void job_prepare(const Memory *memory, Job *job, const BoundInstruction *instruction) {
  const IsaInstruction *isa = isa_of(instruction);
  job->stmt = instruction->stmt;
  job->attributes = &isa->attributes;
  job->parameter = instruction->parameter;
  job->semantics = SEMANTICS[isa->opcode];
  choose_rows(job, instruction);
  resolve_operands(memory, job, instruction);
  if (isa->opcode == OPCODE_MATMUL && isa->attributes.matmul.is_transpose)
    job->semantics = (Semantics){run_matmul_transpose, SHARE_MIXED};
  if (isa->opcode == OPCODE_MATMUL && isa->attributes.matmul.double_row)
    job->semantics = SEMANTICS[OPCODE_MATMUL_MX];
  if (isa->out_count && !is_on_chip(&instruction->outs[0]) && !tile_is_injective(&job->outs[0]))
    job->semantics.sharing = SHARE_NONE;
}

// Whether each lane touches only its own partitions of the operand.
static bool is_private(const Job *job, const BoundOperand *operand, bool is_write) {
  Sharing sharing = job->semantics.sharing;
  return is_on_chip(operand) && (is_write ? sharing != SHARE_NONE : sharing == SHARE_ROWS) &&
         operand->partition == job->partition && operand->counts[0] == job->rows &&
         operand->steps[0] == 1;
}

void job_order(const Memory *memory, JobHistory *history, Job *job,
               const BoundInstruction *instruction) {
  const IsaInstruction *isa = isa_of(instruction);
  JobAccess accesses[ISA_MAX_INS + ISA_MAX_OUTS];
  int count = 0;
  for (int i = 0; i < isa->in_count + isa->out_count; i++) {
    bool is_write = i >= isa->in_count;
    const BoundOperand *operand = &instruction->ins[i];
    if (operand->kind != OPERAND_ACCESS || !memory->is_written[operand->allocation])
      continue;
    JobAccess access = {operand->space, operand_span(operand), is_write,
                        !is_private(job, operand, is_write)};
    if (operand == indexed_operand(instruction)) {
      access.span.start += job->least_move;
      access.span.end += job->most_move;
    }
    job->after = max64(job->after, history_conflict(history, access));
    accesses[count++] = access;
  }
  while (count)
    history_record(history, accesses[--count], job->number);
}

static bool may_overlap(const BoundOperand *a, const BoundOperand *b) {
  if (a->kind != OPERAND_ACCESS || b->kind != OPERAND_ACCESS || a->space != b->space)
    return false;
  if (is_on_chip(a) &&
      (a->partition >= b->partition + b->counts[0] || b->partition >= a->partition + a->counts[0]))
    return false;
  ByteRange first = operand_span(a), second = operand_span(b);
  return first.start < second.end && second.start < first.end;
}

bool is_overwritten(const BoundInstruction *instruction, int input) {
  for (int i = 0; i < isa_of(instruction)->out_count; i++)
    if (may_overlap(&instruction->ins[input], &instruction->outs[i]))
      return true;
  return false;
}

bool job_overwrites_input(const Job *job, const BoundInstruction *instruction, int input) {
  for (int i = 0; i < isa_of(instruction)->out_count; i++)
    if (may_overlap(&instruction->ins[input], &instruction->outs[i]) &&
        !(job->semantics.in_place && tiles_have_same_elements(&job->ins[input], &job->outs[i])))
      return true;
  return false;
}
