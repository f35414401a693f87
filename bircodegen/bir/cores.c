// The rules of a program on several cores.
#include <inttypes.h>
#include <math.h>

#include "bircodegen/bir/errors.h"
#include "bircodegen/bir/limits.h"
#include "support/numeric.h"

static void require(const BirCheck *check, bool holds, const char *rule) {
  if (!holds)
    bir_fail(check, NCC_BIR_GROUPS, "%s", rule);
}

// Whether a core stands twice in columns [first, end).
static bool has_repeat(const CoreGroups *groups, int first, int end) {
  bool is_seen[MAX_CORES] = {0};
  for (int i = 0; i < groups->count * groups->size; i++) {
    int core = groups->cores[i], column = i % groups->size;
    if (core < 0 || column < first || column >= end)
      continue;
    if (is_seen[core])
      return true;
    is_seen[core] = true;
  }
  return false;
}

static void check_groups(const BirCheck *check, const IsaInstruction *isa) {
  const CoreGroups *groups = &isa->attributes.collective.groups;
  CollectiveKind kind = isa->attributes.collective.kind;
  bool may_pad = isa->opcode == OPCODE_COLLECTIVE && kind == COLLECTIVE_ALL_REDUCE;
  for (int i = 0; i < groups->count * groups->size; i++) {
    int core = groups->cores[i];
    if (core >= check->module->cores)
      bir_fail(check, NCC_BIR_GROUPS, "its groups name core %d, but the program has %d cores", core,
               check->module->cores);
    require(check, core >= 0 || (may_pad && core == -1),
            "its groups differ in size, as only those of a float add, min or max all-reduce may");
  }
  if (!isa_has_pairs(isa)) {
    require(check, groups->count && groups->size, "it has no group");
    require(check, !has_repeat(groups, 0, groups->size), "a core is in its groups twice");
    return;
  }
  require(check, !groups->count || groups->size == 2, "its groups must be source-target pairs");
  require(check, isa->opcode == OPCODE_RECEIVE || !has_repeat(groups, 0, 1),
          "a core is the source of two pairs");
  require(check, isa->opcode == OPCODE_SEND || !has_repeat(groups, 1, 2),
          "a core is the target of two pairs");
}

// The length of each list of elements.
static double list_length(const BirCheck *check, const AccessPattern *access, bool per_partition) {
  double elements = 1;
  for (int d = 0; d < access->rank; d++) {
    const AffineExpr *count = access->dims[d].count;
    require(check, affine_is_constant(count), "its operands must have constant sizes");
    elements *= d == 0 && per_partition ? 1 : (double)count->constant;
  }
  return elements;
}

static void check_collective(const BirCheck *check, const IsaInstruction *isa) {
  const CollectiveAttributes *attributes = &isa->attributes.collective;
  const AccessPattern *src = isa_input(isa, 0), *dst = isa_output(isa, 0);
  const BirAllocation *allocations = check->module->allocations.items;
  MemorySpace space = allocations[src->tensor].space;
  CollectiveKind kind = attributes->kind;
  require(check, src->dtype == dst->dtype && space == allocations[dst->tensor].space,
          "src and dst must have one type and be in one memory");
  double in = list_length(check, src, attributes->per_partition);
  double out = list_length(check, dst, attributes->per_partition);
  require(check,
          !attributes->per_partition ||
              (space == MEMORY_SBUF && affine_equal(src->dims[0].count, dst->dims[0].count)),
          "per_partition needs two SBUF tiles of as many partitions");
  int members = attributes->groups.size;
  require(check,
          in * (kind == COLLECTIVE_ALL_GATHER ? members : 1) ==
                  out * (kind == COLLECTIVE_REDUCE_SCATTER ? members : 1) &&
              (kind != COLLECTIVE_ALL_TO_ALL || fmod(in, members) == 0),
          "the sizes of src and dst do not fit its kind and the size of its groups");
  AluOp op = attributes->op;
  require(check,
          !collective_reduces(kind) || ((op == ALU_ADD || op == ALU_MAX || op == ALU_MIN) &&
                                        target_has_type(check->target, src->dtype)),
          "it reduces with add, max or min, on a type that converts to float32");
}

void bir_check_exchange(const BirCheck *check) {
  const IsaInstruction *isa = &check->stmt->instruction.isa;
  check_groups(check, isa);
  if (isa->opcode == OPCODE_COLLECTIVE)
    check_collective(check, isa);
  else if (isa->in_count + isa->out_count && isa_operand(isa, 0))
    list_length(check, isa_operand(isa, 0), false);
}

static bool block_fits(const Shape *whole, const Shape *block, int64_t offset) {
  if (!shape_elements(block))
    return true;
  for (int d = whole->rank - 1, own = block->rank - 1; d >= 0; d--, own--) {
    if (offset < 0 || !whole->dims[d] ||
        offset % whole->dims[d] + (own >= 0 ? block->dims[own] : 1) > whole->dims[d])
      return false;
    offset /= whole->dims[d];
  }
  return offset == 0;
}

static bool is_valid_sharding(const BirModule *module, const BirAllocation *allocation) {
  const BirSharding *sharding = &allocation->sharding;
  HostArray block = bir_block_array(allocation, NULL);
  double bytes = dtype_bits(block.dtype) / 8.0;
  for (int d = 0; d < sharding->shape.rank; d++)
    bytes *= sharding->shape.dims[d] < 0 ? INFINITY : (double)sharding->shape.dims[d];
  bool is_valid =
      (allocation->kind == BIR_EXTERNAL_INPUT || allocation->kind == BIR_EXTERNAL_OUTPUT) &&
      sharding->offsets.count == module->cores && sharding->shape.rank >= allocation->shape.rank &&
      bytes <= (double)allocation->bytes * module->cores;
  FOR_EACH (offset, sharding->offsets)
    is_valid = is_valid && block_fits(&sharding->shape, &block.shape, *offset);
  return is_valid;
}

static void check_stack_capacity(const BirCheck *check) {
  const Target *target = check->target;
  int64_t end = 0, shared_bytes = 0;
  FOR_EACH (allocation, check->module->allocations) {
    if (allocation->space != MEMORY_HBM)
      continue;
    end = max64(end, allocation->address + allocation->bytes);
    bool takes_input_place = allocation->kind == BIR_EXTERNAL_OUTPUT && allocation->alias >= 0;
    if (allocation->is_shared && !takes_input_place)
      shared_bytes = min64(end, shared_bytes + allocation->bytes);
  }
  int64_t room = target_hbm_room(target, check->module->cores, shared_bytes);
  if (end > room)
    fail(check->context, NULL, NCC_BIR_CAPACITY,
         "each core takes %" PRId64 " bytes of HBM and has %" PRId64 ", since %" PRId64
         " cores of %s share %" PRId64 "; shard the model over more cores",
         end, room, target_stack_cores(target, check->module->cores), target->name,
         target->hbm_bytes);
}

void bir_check_sharing(const BirCheck *check) {
  const BirModule *module = check->module;
  const Target *target = check->target;
  if (module->cores > target_core_limit(target))
    fail(check->context, NULL, NCC_BIR_CAPACITY,
         "the program runs on %d cores, and %s has %" PRId64
         "; choose a larger instance, or --target %s for as many instances as it needs",
         module->cores, target->name, target_core_limit(target), target->chip);
  FOR_EACH (allocation, module->allocations) {
    if (allocation->sharding.offsets.count && !is_valid_sharding(module, allocation))
      fail(check->context, NULL, NCC_BIR_MODULE,
           "%s must be an input or output whose shard_offsets put one block for each of the %d "
           "cores inside its global_shape",
           allocation->name, module->cores);
    if (allocation->is_shared &&
        (allocation->space != MEMORY_HBM || module->cores % LOGICAL_CORE_SIZE))
      fail(check->context, NULL, NCC_BIR_MODULE,
           "%s is shared, so it must be in HBM and the cores must come in pairs", allocation->name);
  }
  check_stack_capacity(check);
}
