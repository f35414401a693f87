// Checks a module's allocations and control flow, and each instruction in it.
#include <inttypes.h>
#include <string.h>

#include "bircodegen/bir/errors.h"
#include "bircodegen/bir/limits.h"
#include "bircodegen/bir/retarget.h"
#include "support/dims.h"
#include "support/sub_byte.h"

enum { MAX_NESTING = 256 };

typedef struct BirVerifier {
  BirCheck check;
  const BirAxis **open_axes; // by id
  bool *seen_stmts;
  int depth;
} BirVerifier;

static bool is_packed_rightly(const BirAllocation *allocation) {
  if (!allocation->packed_dtype)
    return !dtype_is_sub_byte(allocation->dtype);
  HostArray block = bir_block_array(allocation, NULL);
  return allocation->dtype == DTYPE_U8 && dtype_is_sub_byte(block.dtype) &&
         allocation->packed_length >= 0 &&
         allocation->packed_length / 4 <= row_length(allocation->shape) &&
         dims_equal(packed_shape(block.dtype, block.shape), allocation->shape);
}

// Whether the allocation is large enough for the array that the host copies in or out.
static bool holds_its_shape(const BirAllocation *allocation) {
  if (allocation->dtype <= DTYPE_NONE || allocation->dtype >= DTYPE_COUNT ||
      allocation->shape.rank < 0 || allocation->shape.rank > MAX_RANK)
    return false;
  double bytes = dtype_bytes(allocation->dtype);
  for (int d = 0; d < allocation->shape.rank; d++) {
    if (allocation->shape.dims[d] < 0)
      return false;
    bytes *= (double)allocation->shape.dims[d];
  }
  return bytes <= (double)allocation->bytes && is_packed_rightly(allocation);
}

static void verify_allocation(const BirCheck *check, const BirAllocation *allocation) {
  Context *context = check->context;
  const char *memory = enum_name(&MEMORY_TITLES, (int)allocation->space);
  if (!allocation->name || !memory)
    fail(context, NULL, NCC_BIR_MODULE, "an allocation has no name or no memory");
  // An address in the runtime's part of SBUF exists, though the allocator never chooses it.
  int64_t capacity = allocation->space == MEMORY_SBUF
                         ? check->target->sbuf_partition_bytes
                         : target_capacity(check->target, allocation->space);
  if (allocation->address < 0 || allocation->bytes < 0 || allocation->bytes > capacity ||
      allocation->address > capacity - allocation->bytes)
    fail(context, NULL, NCC_BIR_CAPACITY,
         "%s takes %" PRId64 " bytes at address %" PRId64 " of %s, which has %" PRId64 "%s on %s",
         allocation->name, allocation->bytes, allocation->address, memory, capacity,
         allocation->space == MEMORY_HBM ? "" : " per partition", check->target->name);
  if (allocation->space != MEMORY_HBM &&
      (allocation->partitions < 0 || allocation->partitions > PARTITIONS))
    fail(context, NULL, NCC_BIR_CAPACITY, "%s has %d partitions, and %s has %d", allocation->name,
         allocation->partitions, memory, PARTITIONS);
  if (allocation->kind != BIR_INTERNAL &&
      (allocation->space != MEMORY_HBM || !holds_its_shape(allocation)))
    fail(context, NULL, NCC_BIR_MODULE,
         "%s is an input, output or constant, so it must be in HBM and hold its whole shape",
         allocation->name);
}

static const BirAllocation *external_at(const BirCheck *check, int index, BirAllocationKind kind) {
  const BirModule *module = check->module;
  if (index < 0 || index >= module->allocations.count ||
      module->allocations.items[index].kind != kind)
    fail(check->context, NULL, NCC_BIR_MODULE, "an %s is not an allocation of that kind",
         kind == BIR_EXTERNAL_INPUT ? "input" : "output");
  return &module->allocations.items[index];
}

static void verify_interface(const BirCheck *check) {
  const BirModule *module = check->module;
  FOR_EACH (index, module->inputs)
    external_at(check, *index, BIR_EXTERNAL_INPUT);
  FOR_EACH (index, module->outputs) {
    const BirAllocation *output = external_at(check, *index, BIR_EXTERNAL_OUTPUT);
    if (output->alias >= module->inputs.count)
      fail(check->context, NULL, NCC_BIR_MODULE, "%s takes the place of input %d, which is absent",
           output->name, output->alias);
  }
}

// The call takes the load part's inputs, and then its outputs.
static void verify_load_part(const BirCheck *check) {
  const BirModule *call = check->module, *load = call->load;
  bir_verify(check->context, load, check->target);
  int given = load->inputs.count;
  bool fits = call->inputs.count == given + load->outputs.count;
  for (int i = 0; fits && i < call->inputs.count; i++) {
    int index = i < given ? load->inputs.items[i] : load->outputs.items[i - given];
    const BirAllocation *from = &load->allocations.items[index];
    const BirAllocation *to = &call->allocations.items[call->inputs.items[i]];
    fits = from->dtype == to->dtype && bir_tensor_bytes(from) == bir_tensor_bytes(to) &&
           (i < given || from->alias < 0);
  }
  FOR_EACH (index, call->outputs)
    fits = fits && call->allocations.items[*index].alias < given;
  if (!fits)
    fail(check->context, NULL, NCC_BIR_MODULE,
         "the call's inputs must be the load part's inputs, and then its outputs, which are not "
         "donated");
}

static void verify_expression(const BirVerifier *verifier, const AffineExpr *expr) {
  const BirCheck *check = &verifier->check;
  if (!expr)
    bir_fail(check, NCC_BIR_FORM, "an expression is missing");
  for (const AffineTerm *term = expr->terms; term < expr->terms + expr->term_count; term++) {
    if (term->kind == TERM_AXIS) {
      int id = term->axis->id;
      if (id < 0 || id >= check->module->axis_count || !verifier->open_axes[id])
        bir_fail(check, NCC_BIR_FORM, "it uses the axis %s outside its loop", term->axis->name);
    } else if (term->kind == TERM_REGISTER) {
      if (term->reg < 0 || term->reg >= REGISTER_COUNT)
        bir_fail(check, NCC_BIR_LIMIT, "it reads register %d, and a sequencer has %d", term->reg,
                 REGISTER_COUNT);
    } else {
      verify_expression(verifier, term->left);
      if (term->kind == TERM_MIN || term->kind == TERM_MAX)
        verify_expression(verifier, term->right);
    }
  }
}

static void visit_expression(const AffineExpr **expr, void *verifier) {
  verify_expression(verifier, *expr);
}

static void verify_signal(const BirVerifier *verifier, const AffineExpr *semaphore,
                          const AffineExpr *value) {
  verify_expression(verifier, semaphore);
  verify_expression(verifier, value);
  if (semaphore->range.high < 0 || semaphore->range.low >= SEMAPHORE_COUNT)
    bir_fail(&verifier->check, NCC_BIR_LIMIT, "it uses semaphore %" PRId64 ", and a core has %d",
             semaphore->range.low, SEMAPHORE_COUNT);
}

static void verify_instruction(BirVerifier *verifier, const BirInstruction *instruction) {
  const BirCheck *check = &verifier->check;
  const IsaInstruction *isa = &instruction->isa;
  bir_check_form(check);
  isa_visit_expressions((IsaInstruction *)isa, visit_expression, verifier);
  FOR_EACH (wait, instruction->waits)
    verify_signal(verifier, wait->semaphore, wait->value);
  if (instruction->update.semaphore)
    verify_signal(verifier, instruction->update.semaphore, instruction->update.value);
  if (instruction->update.semaphore && isa->opcode == OPCODE_ALL_ENGINE_BARRIER)
    bir_fail(check, NCC_BIR_FORM, "a barrier clears the semaphores, so it cannot signal one");
  if (bir_is_empty(check))
    return;
  bir_check_sizes(check);
  FOR_EACH_ACCESS (access, i, isa) {
    bir_check_placement(check, access);
    const BirAllocation *allocation = &check->module->allocations.items[access->tensor];
    if (i >= isa->in_count && allocation->kind == BIR_CONST)
      bir_fail(check, NCC_BIR_MEMORY, "it writes the constant %s", allocation->name);
  }
}

static void verify_block(BirVerifier *verifier, const BirBlock *block);

static void verify_loop(BirVerifier *verifier, const BirLoop *loop) {
  const BirAxis *axis = loop->axis;
  if (!axis || axis->id < 0 || axis->id >= verifier->check.module->axis_count ||
      verifier->open_axes[axis->id] || axis->stride <= 0 || axis->stride > INT64_MAX / 4)
    bir_fail(&verifier->check, NCC_BIR_FORM,
             "a loop needs an axis of its own, with a positive stride");
  verify_expression(verifier, axis->lb);
  verify_expression(verifier, axis->ub);
  verifier->open_axes[axis->id] = axis;
  verify_block(verifier, &loop->body);
  verifier->open_axes[axis->id] = NULL;
}

static void verify_stmt(BirVerifier *verifier, const BirStmt *stmt) {
  BirCheck *check = &verifier->check;
  check->stmt = stmt;
  if (stmt->id < 0 || stmt->id >= check->module->stmt_count || verifier->seen_stmts[stmt->id])
    bir_fail(check, NCC_BIR_FORM, "its id is out of range or used twice");
  if (verifier->depth > MAX_NESTING)
    bir_fail(check, NCC_BIR_LIMIT, "control flow nests deeper than %d levels", MAX_NESTING);
  verifier->seen_stmts[stmt->id] = true;
  switch (stmt->kind) {
  case BIR_INSTRUCTION: verify_instruction(verifier, &stmt->instruction); break;
  case BIR_LOOP: verify_loop(verifier, &stmt->loop); break;
  case BIR_WHILE:
    verify_expression(verifier, stmt->repeat.condition.expr);
    verify_block(verifier, &stmt->repeat.test);
    verify_block(verifier, &stmt->repeat.body);
    break;
  case BIR_BRANCH:
    verify_expression(verifier, stmt->branch.condition.expr);
    verify_block(verifier, &stmt->branch.on_true);
    verify_block(verifier, &stmt->branch.on_false);
    break;
  }
}

static void verify_block(BirVerifier *verifier, const BirBlock *block) {
  verifier->depth++;
  FOR_EACH (stmt, *block)
    verify_stmt(verifier, *stmt);
  verifier->depth--;
}

void bir_verify(Context *context, const BirModule *module, const Target *target) {
  if (module->cores < 1 || module->cores > MAX_CORES)
    fail(context, NULL, NCC_BIR_MODULE, "the program asks for %d cores; 1 to %d can be simulated",
         module->cores, MAX_CORES);
  if (strcmp(module->target_spec, target->spec) != 0)
    check_retargeting(context, SAVED_SEMAPHORES, target_load(context, module->target_spec), target);
  BirVerifier verifier = {.check = {context, module, target},
                          .open_axes = NEW_ARRAY(context, const BirAxis *, module->axis_count),
                          .seen_stmts = NEW_ARRAY(context, bool, module->stmt_count)};
  FOR_EACH (allocation, module->allocations)
    verify_allocation(&verifier.check, allocation);
  bir_check_sharing(&verifier.check);
  verify_interface(&verifier.check);
  if (module->load)
    verify_load_part(&verifier.check);
  verify_block(&verifier, &module->body);
}
