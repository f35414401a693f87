// join_cores: turns a program for logical cores into one for their physical cores.
#include "isel/allocate/allocate.h"
#include "isel/cores/sides.h"
#include "isel/isel.h"
#include "penguin/cores/pair.h"

// Each row becomes one for the first cores, and if `sides` is 2, another for the second ones.
static void name_physical_cores(Context *context, CoreGroups *groups, int sides) {
  int count = groups->count * groups->size;
  int *cores = NEW_ARRAY(context, int, (size_t)sides *count);
  for (int i = 0; i < sides * count; i++) {
    int device = groups->cores[i % count];
    cores[i] = device < 0 ? device : LOGICAL_CORE_SIZE * device + i / count;
  }
  *groups = (CoreGroups){sides * groups->count, groups->size, cores};
}

// A whole tensor is `parts` equal runs, and this core takes its half of each. Of an odd run, the
// second core takes the more.
static void take_half(Context *context, AccessPattern *pattern, int64_t parts) {
  int64_t run = pattern->dims[0].count->constant / parts, half = run / LOGICAL_CORE_SIZE;
  const AffineExpr *side = core_side(context);
  pattern->offset = affine_scale(context, side, half);
  pattern->rank = 0;
  if (parts > 1)
    pattern->dims[pattern->rank++] = (PatternDim){run, affine_constant(context, parts)};
  pattern->dims[pattern->rank++] = (PatternDim){
      1, affine_add_scaled(context, affine_constant(context, half), side, run % LOGICAL_CORE_SIZE)};
}

static void halve_collective(Context *context, IsaInstruction *isa) {
  CollectiveKind kind = isa->attributes.collective.kind;
  int members = isa->attributes.collective.groups.size;
  bool swaps = kind == COLLECTIVE_ALL_TO_ALL;
  take_half(context, &isa->ins->access, swaps || kind == COLLECTIVE_REDUCE_SCATTER ? members : 1);
  take_half(context, &isa->outs->access, swaps || kind == COLLECTIVE_ALL_GATHER ? members : 1);
}

static bool is_for_first_core(const Site *site) {
  while (site && !is_first_core_branch(site->stmt))
    site = site->parent;
  return site;
}

static void join_instruction(Context *context, const Function *function, const Site *site) {
  IsaInstruction *isa = &site->stmt->instruction;
  const AccessPattern *dst = isa_output(isa, 0);
  bool is_on_both = !is_for_first_core(site);
  // What writes shared memory on both cores has been halved, unless it is a whole tensor's
  // transfer.
  bool needs_halving = is_on_both && dst &&
                       tensor_is_shared(function->tensors.items[dst->tensor]) &&
                       (isa->opcode == OPCODE_COLLECTIVE || whole_copy_source(function, site));
  if (needs_halving && isa->opcode == OPCODE_COLLECTIVE) {
    halve_collective(context, isa);
  } else if (needs_halving) {
    take_half(context, &isa->ins->access, 1);
    take_half(context, &isa->outs->access, 1);
  }
  if (opcode_is_exchange(isa->opcode))
    name_physical_cores(context, &isa->attributes.collective.groups,
                        is_on_both ? LOGICAL_CORE_SIZE : 1);
}

// Both cores of a device hold the same block of the host's array.
static void repeat_offsets(Context *context, const Tensor *tensor) {
  FOR_EACH (attribute, tensor->attributes) {
    if (attribute != attribute_find(&tensor->attributes, "shard_offsets") ||
        attribute->kind != ATTRIBUTE_LIST)
      continue;
    Attributes by_core = {0};
    for (int core = 0; core < LOGICAL_CORE_SIZE * attribute->list.count; core++)
      PUSH(context, by_core, attribute->list.items[core / LOGICAL_CORE_SIZE]);
    attribute->list = by_core;
  }
}

static void start_by_reading_core(Context *context, Function *function) {
  Block work = function->body;
  const Location *location = work.count ? work.items[0]->location : NULL;
  Stmt *first = stmt_create(context, function, STMT_INSTRUCTION, location);
  first->instruction =
      (IsaInstruction){OPCODE_CORE_ID, ENGINE_ALL, .attributes.reg.reg = OWN_CORE_REGISTER};
  function->body = (Block){0};
  PUSH(context, function->body, first);
  if (function_is_divided(function)) {
    FOR_EACH (stmt, work)
      PUSH(context, function->body, *stmt);
    return;
  }
  Stmt *branch = first_core_branch(context, function, location);
  branch->branch.on_true = work;
  PUSH(context, function->body, branch);
}

void join_cores(Context *context, Function *function, const CompileOptions *options) {
  (void)options;
  if (!function_is_paired(function))
    return;
  function->cores *= LOGICAL_CORE_SIZE;
  FOR_EACH (tensor, function->tensors) {
    repeat_offsets(context, *tensor);
    if (function_is_undivided(function) && (*tensor)->placement.space == MEMORY_HBM)
      set_flag(context, &(*tensor)->attributes, "shared"); // the idle core needs no copy
  }
  start_by_reading_core(context, function);
  Sites sites = index_sites(context, function);
  bool is_in_kernel = false; // which is written for physical cores
  FOR_EACH (site, sites.instructions) {
    is_in_kernel ^= calls_pair_kernel((*site)->stmt);
    if (!is_in_kernel)
      join_instruction(context, function, *site);
  }
  order_shared_accesses(context, function);
}
