#include "penguin/cores/pair.h"

#include "support/isa_table.h"

#include <string.h>

static bool is_collective(const TensorOp *op) {
  return op->kind == OP_EXCHANGE && op->srcs.count && op->dsts.count;
}

bool has_even_halves(Context *context, const Stmt *op) {
  if (op->op.kind == OP_QUANTIZE_COLUMNS)
    return op->op.dsts.items[0]->shape.dims[1] % LOGICAL_CORE_SIZE == 0;
  if (!is_collective(&op->op))
    return false;
  CollectiveKind kind = enum_find(&COLLECTIVE_NAMES, op_string(context, op, "kind"));
  bool is_cut = kind == COLLECTIVE_REDUCE_SCATTER || kind == COLLECTIVE_ALL_TO_ALL;
  int64_t parts = is_cut ? op_groups(context, op).size : 1;
  return parts && tensor_elements(op->op.srcs.items[0]) % (parts * LOGICAL_CORE_SIZE) == 0;
}

bool calls_pair_kernel(const Stmt *stmt) {
  const char *name = "";
  if (stmt->kind == STMT_INSTRUCTION && stmt->instruction.opcode == OPCODE_CUSTOM_OP) {
    name = stmt->instruction.attributes.call.name;
  } else if (stmt->kind == STMT_OP && stmt->op.kind == OP_CUSTOM_OP) {
    const Attribute *target = attribute_find(&stmt->op.attributes, "target_name");
    name = target && target->kind == ATTRIBUTE_STRING ? target->string : name;
  }
  return !strncmp(name, PAIR_KERNEL_PREFIX, strlen(PAIR_KERNEL_PREFIX));
}

bool happens_once(const Stmt *op) {
  OpKind kind = op->op.kind;
  return kind != OP_CORE_ID && kind != OP_QUANTIZE_COLUMNS && !is_collective(&op->op) &&
         !calls_pair_kernel(op);
}
