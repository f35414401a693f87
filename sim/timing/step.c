#include "sim/timing/step.h"

#include <string.h>

#include "support/numeric.h"

enum { MAX_COUNTS = 64 };

static void note_count(Context *context, Step *step, const AffineExpr *count) {
  if (affine_is_constant(count))
    return;
  FOR_EACH (known, step->counts) {
    if (affine_equal(*known, count))
      return;
  }
  PUSH(context, step->counts, count);
}

static void note_operand(const BirCheck *check, Step *step, const AccessPattern *access,
                         bool can_run) {
  MemorySpace space = space_of(check, access);
  if (space == MEMORY_PSUM)
    step->psum_operand = access;
  step->uses_sbuf |= space == MEMORY_SBUF;
  bool only_slides =
      space != MEMORY_PSUM && (!access->partition || affine_is_constant(access->partition));
  for (int d = 0; d < access->rank; d++) {
    note_count(check->context, step, access->dims[d].count);
    only_slides &= affine_is_constant(access->dims[d].count);
  }
  if (can_run && !bir_check_placement(check, access))
    PUSH(check->context, step->unproved_operands,
         (UnprovedOperand){access, only_slides, {INT64_MAX, INT64_MIN}});
}

static MemorySpace space_in(const void *check, const AccessPattern *access) {
  return space_of(check, access);
}

static CostQuery cost_query(const BirCheck *check) {
  return (CostQuery){check->target, &check->stmt->instruction.isa, check->values, space_in, check};
}

Step *step_create(const BirCheck *check) {
  const IsaInstruction *isa = &check->stmt->instruction.isa;
  Step *step = NEW(check->context, Step);
  step->stmt = check->stmt;
  step->is_transfer = opcode_is_transfer(isa->opcode);
  step->is_exchange = opcode_is_exchange(isa->opcode);
  step->is_sequencer_only =
      !step->is_transfer && !step->is_exchange && !opcode_info(isa->opcode)->cycles;
  step->pipeline_ns = engine_pipeline_ns(check->target, isa->engine);
  step->registers = isa_registers(isa);
  bool can_run = !bir_is_empty(check);
  step->has_proved_sizes = can_run && bir_check_sizes(check);
  FOR_EACH_ACCESS (access, i, isa)
    note_operand(check, step, access, can_run);
  CostQuery query = cost_query(check);
  step->uses_shared_bus = step->uses_sbuf && !step->is_sequencer_only && !step->is_exchange &&
                          isa_uses_shared_bus(&query);
  if (step->counts.count > MAX_COUNTS)
    bir_fail(check, NCC_INTERNAL, "its operands have more than %d varying counts", MAX_COUNTS);
  step->keys = NEW_ARRAY(check->context, int64_t, (size_t)COST_CACHE_SIZE * step->counts.count);
  return step;
}

void step_check_placement(Step *step, const BirCheck *check) {
  FOR_EACH (operand, step->unproved_operands) {
    if (operand->only_slides) {
      int64_t offset = evaluate(operand->access->offset, check->values);
      Interval *passed = &operand->passed;
      if (passed->low <= offset && offset <= passed->high)
        continue;
      *passed = (Interval){min64(passed->low, offset), max64(passed->high, offset)};
    }
    bir_check_placement(check, operand->access);
  }
}

static IsaCost compute_cost(const Step *step, const BirCheck *check) {
  if (step->stmt->instruction.isa.opcode == OPCODE_CORE_BARRIER) // its operand does not move
    return (IsaCost){0};
  if (bir_is_empty(check))
    return (IsaCost){.is_empty = true};
  if (!step->has_proved_sizes)
    bir_check_sizes(check);
  CostQuery query = cost_query(check);
  return isa_cost(&query);
}

const IsaCost *step_cost(Step *step, const BirCheck *check) {
  int length = step->counts.count;
  if (length == 0 && step->cached)
    return &step->costs[0];
  int64_t key[MAX_COUNTS];
  for (int i = 0; i < length; i++)
    key[i] = affine_evaluate(step->counts.items[i], check->values);
  size_t bytes = (size_t)length * sizeof(int64_t);
  for (int entry = 0; entry < step->cached; entry++)
    if (memcmp(key, &step->keys[(size_t)entry * length], bytes) == 0)
      return &step->costs[entry];
  int entry = step->next_victim;
  step->next_victim = (entry + 1) % COST_CACHE_SIZE;
  step->cached += step->cached < COST_CACHE_SIZE;
  step->costs[entry] = compute_cost(step, check);
  memcpy(&step->keys[(size_t)entry * length], key, bytes);
  return &step->costs[entry];
}
