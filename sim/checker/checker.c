#include "sim/checker/checker.h"

#include <inttypes.h>

#include "bircodegen/bir/errors.h"
#include "bircodegen/bir/limits.h"
#include "sim/checker/harmless.h"
#include "sim/errors.h"
#include "sim/usage.h"
#include "support/numeric.h"

struct Checker {
  Context *context;
  const BirModule *module;
  const Target *target;
  bool has_values;
  Shadow *shadows[MEMORY_COUNT];
  bool *is_unchecked; // by allocation: no instruction writes its bytes, or one at an unknown place
  // For the second core of a pair. Shared bytes have one history, in the first core's lanes.
  const Checker *first;
  const Order *order;
  Stamp mirrored;
  Excuser *excuser; // NULL if every hazard is an error
};

// One operand of one instruction.
typedef struct CheckedAccess {
  const Checker *checker;
  const Stamp *stamp;
  Record record;
  bool accumulates;
  bool is_excused; // it reads unwritten bytes, or writes those of another core
} CheckedAccess;

static const BirAllocation *allocation_at(const Checker *checker, int index) {
  return &checker->module->allocations.items[index];
}

static Shadow *shadow_of(const Checker *checker, int index) {
  const BirAllocation *allocation = allocation_at(checker, index);
  return (allocation->is_shared && checker->first ? checker->first : checker)
      ->shadows[allocation->space];
}

static int first_partition(PartitionSet set) {
  return (uint64_t)set ? __builtin_ctzll((uint64_t)set)
                       : 64 + __builtin_ctzll((uint64_t)(set >> 64));
}

// Such as "reads byte 512 of tile.3 (SBUF partition 0)".
static const char *describe_access(const CheckedAccess *access, int64_t address,
                                   PartitionSet partitions) {
  const BirAllocation *allocation = allocation_at(access->checker, access->record.allocation);
  Text text = text_create(access->checker->context);
  text_printf(&text, "%s byte %" PRId64 " of %s (%s", access->record.is_write ? "writes" : "reads",
              address - allocation->address, allocation->name,
              enum_name(&MEMORY_TITLES, (int)allocation->space));
  if (allocation->space != MEMORY_HBM)
    text_printf(&text, " partition %d", first_partition(partitions));
  text_puts(&text, ")");
  return text.data;
}

static const char *describe_record(const Checker *checker, const Record *record) {
  if (!record->stmt)
    return "the host";
  const char *name = bir_describe(checker->context, record->stmt);
  const Location *where = record->stmt->location;
  return where && where->op_name
             ? context_format(checker->context, "%s of %s", name, where->op_name)
             : name;
}

static Diagnostic hazard(const CheckedAccess *access, const char *code, const char *message) {
  Context *context = access->checker->context;
  const BirStmt *stmt = access->record.stmt;
  return (Diagnostic){code, context_format(context, "%s: %s", bir_describe(context, stmt), message),
                      stmt->location ? *stmt->location : (Location){0}};
}

static Diagnostic pair_hazard(const CheckedAccess *access, const Record *other, int64_t address,
                              const char *code, const char *complaint) {
  const Checker *checker = access->checker;
  PartitionSet both = access->record.partitions & other->partitions;
  return hazard(access, code,
                context_format(checker->context, "it %s, which %s %s as %s; %s",
                               describe_access(access, address, both),
                               describe_record(checker, other),
                               other->is_write ? "writes" : "reads",
                               allocation_at(checker, other->allocation)->name, complaint));
}

static Diagnostic race(const CheckedAccess *access, const Record *other, int64_t address) {
  return pair_hazard(
      access, other, address, NCC_RACE,
      allocation_at(access->checker, access->record.allocation)->is_shared
          ? "no semaphore or core barrier orders the two, on memory that two cores share"
          : "no semaphore orders the two");
}

static _Noreturn void fail_on(const CheckedAccess *access, Diagnostic found) {
  fail(access->checker->context, &found.location, found.code, "%s", found.message);
}

// Whether a read of unwritten bytes is still news. If so, give it to note_unwritten.
static bool is_first_unwritten(CheckedAccess *access) {
  const Excuser *excuser = access->checker->excuser;
  access->is_excused = excuser;
  return !excuser || !excuser->excuses->read.message;
}

static void note_unwritten(const CheckedAccess *access, Diagnostic found) {
  if (!access->checker->excuser)
    fail_on(access, found);
  access->checker->excuser->excuses->read = found;
}

// An output starts with the contents of the input whose place it takes.
static bool inherits(const Checker *checker, int reader, int writer) {
  const BirAllocation *allocation = allocation_at(checker, reader);
  return reader == writer || (allocation->kind == BIR_EXTERNAL_OUTPUT && allocation->alias >= 0 &&
                              checker->module->inputs.items[allocation->alias] == writer);
}

static bool follows(const CheckedAccess *access, const Record *other) {
  const Record *own = &access->record;
  return (other->lane == own->lane && other->epoch == own->epoch) ||
         stamp_follows(access->stamp, other->lane, other->epoch);
}

static bool follows_a_twin(const CheckedAccess *access, const History *history) {
  FOR_EACH (other, *history)
    if (other->is_twin && follows(access, other))
      return true;
  return false;
}

static void check_pair(CheckedAccess *access, const Record *other, int64_t address) {
  const Record *own = &access->record;
  if (!follows(access, other))
    fail_on(access, race(access, other, address));
  if (own->is_write)
    return;
  if (!inherits(access->checker, own->allocation, other->allocation)) {
    if (is_first_unwritten(access))
      note_unwritten(
          access,
          pair_hazard(access, other, address, NCC_OVERWRITTEN,
                      "the buffers overlap while both are live, or this part was never written"));
  } else if (access->accumulates && !access->checker->target->accumulates_onto_any_write &&
             !opcode_is_matmul(other->stmt->instruction.isa.opcode)) {
    fail_on(access, pair_hazard(access, other, address, NCC_UNWRITTEN,
                                "on this chip a matmul can add only to what a matmul wrote"));
  }
}

// A DMA that races with a write to shared memory joins it, if it turns out to change nothing.
static bool join_as_twin(CheckedAccess *access, History *history, int64_t address) {
  const Checker *checker = access->checker;
  Record own = access->record;
  if (!checker->excuser || !own.is_write || own.stmt->instruction.isa.engine != ENGINE_DMA ||
      !allocation_at(checker, own.allocation)->is_shared)
    return false;
  FOR_EACH (other, *history)
    if (other->is_write && other->allocation == own.allocation && !follows(access, other)) {
      if (!access->is_excused)
        checker->excuser->race = race(access, other, address);
      access->is_excused = own.is_twin = true;
    }
  if (!own.is_twin)
    return false;
  FOR_EACH (other, *history)
    other->is_twin = other->is_write;
  PUSH(checker->context, *history, own);
  return true;
}

// A write replaces all that came before it, and a read replaces its own lane's earlier reads.
static void apply_access(void *data, History *history, int64_t address) {
  CheckedAccess *access = data;
  const Checker *checker = access->checker;
  const Record *own = &access->record;
  if (join_as_twin(access, history, address))
    return;
  bool has_twin = checker->excuser && !own->is_write && follows_a_twin(access, history);
  PartitionSet unwritten = own->is_write ? 0 : own->partitions;
  int kept = 0;
  for (int i = 0; i < history->count; i++) {
    Record other = history->items[i];
    if (other.partitions & own->partitions && (own->is_write || other.is_write) &&
        !(has_twin && other.is_twin))
      check_pair(access, &other, address);
    if (other.is_write)
      unwritten &= ~other.partitions;
    if (own->is_write || (!other.is_write && other.lane == own->lane && other.epoch <= own->epoch))
      other.partitions &= ~own->partitions;
    if (other.partitions)
      history->items[kept++] = other;
  }
  history->count = kept;
  if (unwritten &&
      (checker->has_values || allocation_at(checker, own->allocation)->space != MEMORY_HBM) &&
      is_first_unwritten(access))
    note_unwritten(
        access,
        hazard(access, NCC_UNWRITTEN,
               context_format(
                   checker->context,
                   "it %s before anything has surely written it; a write or a wait is missing",
                   describe_access(access, address, unwritten))));
  PUSH(checker->context, *history, *own);
}

static void visit_run(const CheckedAccess *access, Shadow *shadow, ByteRange run) {
  Excuser *excuser = access->checker->excuser;
  shadow_visit(shadow, run.start, run.end - run.start);
  if (access->is_excused && access->record.is_write)
    excuser_watch(excuser, shadow, &access->record, run);
  else if (access->is_excused && excuser->excuses->fills)
    excuser_fill(excuser, shadow, &access->record, run);
}

static void visit_runs(const CheckedAccess *access, Shadow *shadow, const Runs *runs, int rank,
                       int64_t address) {
  if (rank == 0) {
    visit_run(access, shadow, (ByteRange){address, address + runs->run_bytes});
    return;
  }
  for (int64_t i = 0; i < runs->counts[rank - 1]; i++)
    visit_runs(access, shadow, runs, rank - 1, address + i * runs->steps[rank - 1]);
}

typedef struct Execution {
  Checker *checker;
  const Stamp *stamp;
  const BoundInstruction *instruction;
  const int64_t *indices;
} Execution;

// Negative if the row is skipped.
static int64_t address_of_row(const CheckedAccess *access, const BoundOperand *operand,
                              const Runs *row, int64_t index) {
  const BirStmt *stmt = access->record.stmt;
  const BirAllocation *allocation = allocation_at(access->checker, operand->allocation);
  __int128 first = row->address + (__int128)index * stmt->instruction.isa.attributes.index_stride *
                                      dtype_bytes(operand->dtype);
  __int128 end = first + runs_span(row, row->rank, 0).end;
  if (first >= allocation->address && end <= allocation->address + allocation->bytes)
    return (int64_t)first;
  if (!stmt->instruction.isa.attributes.skips_out_of_range)
    bir_fail(&(BirCheck){access->checker->context, .stmt = stmt}, NCC_BIR_OUT_OF_RANGE,
             "the index %" PRId64 " selects a row outside %s", index, allocation->name);
  return -1;
}

static void check_operand(const Execution *execution, const BoundOperand *operand, bool is_write) {
  Checker *checker = execution->checker;
  if (operand->kind != OPERAND_ACCESS || checker->is_unchecked[operand->allocation])
    return;
  const BirStmt *stmt = execution->instruction->stmt;
  const Stamp *stamp = execution->stamp;
  if (checker->first && allocation_at(checker, operand->allocation)->is_shared) {
    order_mirror(checker->order, stamp, &checker->mirrored);
    stamp = &checker->mirrored;
  }
  const IsaInstruction *isa = &stmt->instruction.isa;
  CheckedAccess access = {
      checker,
      stamp,
      {operand_partitions(operand), stmt, stamp->epoch, stamp->lane, operand->allocation, is_write},
      opcode_is_matmul(isa->opcode) && operand->space == MEMORY_PSUM};
  Shadow *shadow = shadow_of(checker, operand->allocation);
  Runs runs = operand_runs(operand);
  shadow_begin(shadow, apply_access, &access);
  if (operand != indexed_operand(execution->instruction)) {
    visit_runs(&access, shadow, &runs, runs.rank, runs.address);
    return;
  }
  for (int p = 0; execution->indices && p < execution->instruction->ins[1].counts[0]; p++) {
    int64_t index = execution->indices[p];
    bool is_skipped = index < 0 && (is_write || isa->attributes.skips_out_of_range);
    int64_t address = is_skipped ? -1 : address_of_row(&access, operand, &runs, index);
    if (address >= 0)
      visit_runs(&access, shadow, &runs, runs.rank, address);
  }
}

// MX scales take only the first four partitions of each quadrant.
static void check_slot(const Execution *execution, int slot, const BoundOperand *operand) {
  const IsaInstruction *isa = &execution->instruction->stmt->instruction.isa;
  if (!isa_is_mx_scale(isa, isa_operand(isa, slot))) {
    check_operand(execution, operand, slot >= isa->in_count);
    return;
  }
  BoundOperand quadrant = *operand;
  quadrant.counts[0] = 4;
  for (int row = 0; row < execution->instruction->ins[0].counts[0]; row += 32) {
    quadrant.partition = operand->partition + row;
    check_operand(execution, &quadrant, slot >= isa->in_count);
  }
}

void checker_access(Checker *checker, const Stamp *stamp, const BoundInstruction *instruction,
                    const int64_t *indices) {
  const IsaInstruction *isa = &instruction->stmt->instruction.isa;
  Execution execution = {checker, stamp, instruction, indices};
  for (int i = 0; i < isa->in_count; i++)
    check_slot(&execution, i, &instruction->ins[i]);
  if (reads_its_output(instruction))
    check_operand(&execution, instruction->outs, false);
  for (int i = 0; i < isa->out_count; i++)
    check_slot(&execution, isa->in_count + i, &instruction->outs[i]);
}

void checker_give_up(Checker *checker, const IsaInstruction *isa) {
  for (int i = 0; i < isa->out_count; i++)
    if (isa_output(isa, i))
      checker->is_unchecked[isa_output(isa, i)->tensor] = true;
}

static void write_from_host(void *data, History *history, int64_t address) {
  const CheckedAccess *access = data;
  (void)address;
  history->count = 0;
  PUSH(access->checker->context, *history, access->record);
}

static void place_host_data(Checker *checker) {
  const BirModule *module = checker->module;
  const bool *is_written = find_written(checker->context, module);
  const bool *overlaps = find_overlaps(checker->context, module);
  for (int i = 0; i < module->allocations.count; i++) {
    const BirAllocation *allocation = allocation_at(checker, i);
    if (allocation->kind != BIR_EXTERNAL_INPUT && allocation->kind != BIR_CONST)
      continue;
    checker->is_unchecked[i] = !is_written[i] && !overlaps[i];
    if (checker->is_unchecked[i])
      continue;
    CheckedAccess access = {checker,
                            .record = {.partitions = 1, .allocation = i, .is_write = true}};
    shadow_begin(checker->shadows[MEMORY_HBM], write_from_host, &access);
    shadow_visit(checker->shadows[MEMORY_HBM], allocation->address, allocation->bytes);
  }
}

Checker *checker_create(Context *context, const BirModule *module, const Target *target,
                        bool has_values) {
  Checker *checker = NEW(context, Checker);
  *checker = (Checker){context, module, target, has_values};
  checker->is_unchecked = NEW_ARRAY(context, bool, module->allocations.count);
  for (int space = 0; space < MEMORY_COUNT; space++)
    checker->shadows[space] = shadow_create(context, end_of_allocations(module, space));
  place_host_data(checker);
  return checker;
}

void checker_excuse(Checker *checker, Excuses *excuses, Machine *machine) {
  checker->excuser = NEW(checker->context, Excuser);
  *checker->excuser = (Excuser){checker->context, excuses, machine};
}

void checker_confirm(Checker *checker) {
  if (checker->excuser)
    excuser_confirm(checker->excuser);
}

void checker_share(Checker *checker, const Checker *first, const Order *order) {
  if (checker->excuser) {
    checker->excuser->sibling = first->excuser->own;
    first->excuser->sibling = checker->excuser->own;
  }
  checker->first = first;
  checker->order = order;
  checker->mirrored = order_create_stamp(order);
}

static void read_from_host(void *data, History *history, int64_t address) {
  const CheckedAccess *access = data;
  FOR_EACH (record, *history) {
    if (record->is_write &&
        inherits(access->checker, access->record.allocation, record->allocation))
      return;
  }
  const BirAllocation *output = allocation_at(access->checker, access->record.allocation);
  fail(access->checker->context, NULL, NCC_UNWRITTEN,
       "byte %" PRId64 " of the output %s is never written, or another buffer overwrites it",
       address - output->address, output->name);
}

void checker_finish(Checker *checker) {
  if (!checker->has_values)
    return;
  FOR_EACH (index, checker->module->outputs) {
    const BirAllocation *output = allocation_at(checker, *index);
    CheckedAccess access = {checker, .record = {.allocation = *index}};
    shadow_begin(shadow_of(checker, *index), read_from_host, &access);
    shadow_visit(shadow_of(checker, *index), output->address, bir_tensor_bytes(output));
  }
}
