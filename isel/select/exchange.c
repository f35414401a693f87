#include "isel/select/exchange.h"

#include "penguin/cores/pair.h"
#include "support/isa_table.h"

static AluOp reducer_of(Context *context, const Stmt *stmt) {
  ScalarOp op = op_callable(context, stmt, "op");
  return op == SCALAR_ADD ? ALU_ADD : op == SCALAR_MAXIMUM ? ALU_MAX : ALU_MIN;
}

void select_exchange(Context *context, Stmt *stmt) {
  const TensorOp *op = &stmt->op;
  Opcode opcode = !op->dsts.count   ? OPCODE_SEND
                  : !op->srcs.count ? OPCODE_RECEIVE
                                    : OPCODE_COLLECTIVE;
  IsaInstruction isa = {opcode, ENGINE_COLLECTIVE, .in_count = op->srcs.count,
                        .out_count = op->dsts.count};
  isa.ins = whole_tensors(context, op->srcs.items, op->srcs.count, DTYPE_NONE);
  isa.outs = whole_tensors(context, op->dsts.items, op->dsts.count, DTYPE_NONE);
  CollectiveAttributes *attributes = &isa.attributes.collective;
  *attributes = (CollectiveAttributes){.groups = op_groups(context, stmt)};
  if (opcode == OPCODE_COLLECTIVE) {
    attributes->kind = enum_find(&COLLECTIVE_NAMES, op_string(context, stmt, "kind"));
    attributes->op = collective_reduces(attributes->kind) ? reducer_of(context, stmt) : ALU_BYPASS;
  } else {
    attributes->channel = (int)op_int(context, stmt, "channel");
  }
  stmt->kind = STMT_INSTRUCTION;
  stmt->instruction = isa;
}

IsaOperand whole_tile(Context *context, const Tensor *tile) {
  AccessPattern pattern = {tile->id, tile->dtype, .offset = affine_constant(context, 0), .rank = 2};
  for (int d = 0; d < pattern.rank; d++)
    pattern.dims[d] = (PatternDim){1, affine_constant(context, tile->shape.dims[d])};
  return (IsaOperand){OPERAND_ACCESS, .access = pattern};
}

static IsaOperand *one_element(Context *context, const Tensor *tile) {
  IsaOperand operand = whole_tile(context, tile);
  return context_copy(context, &operand, 1, sizeof operand);
}

static const AffineExpr *number_of_core(Context *context, const Function *function,
                                        const Stmt *stmt) {
  const AffineExpr *physical = affine_register(context, CORE_ID_REGISTER);
  if (attribute_find(&stmt->op.attributes, WITHIN_PAIR))
    return affine_modulo(context, physical, LOGICAL_CORE_SIZE);
  return function_is_paired(function) ? affine_floor_div(context, physical, LOGICAL_CORE_SIZE)
                                      : physical;
}

// The number goes through a register and a tile.
void select_core_id(Context *context, Function *function, Stmt *stmt) {
  Tensor *tile = tensor_create(context, function, NULL, DTYPE_I32, &(Shape){2, {1, 1}});
  tile->placement.space = MEMORY_SBUF;
  const IsaInstruction steps[] = {
      {OPCODE_CORE_ID, ENGINE_GPSIMD, .attributes.reg.reg = CORE_ID_REGISTER},
      {OPCODE_IOTA, ENGINE_GPSIMD, .attributes.index.base = number_of_core(context, function, stmt),
       .out_count = 1, .outs = one_element(context, tile)},
      {OPCODE_DMA_COPY, ENGINE_DMA, .in_count = 1, .out_count = 1,
       .ins = one_element(context, tile),
       .outs = whole_tensors(context, stmt->op.dsts.items, 1, DTYPE_I32)}};
  stmt->kind = STMT_SCOPE;
  stmt->scope = (Block){0};
  for (int i = 0; i < COUNT_OF(steps); i++) {
    Stmt *step = stmt_create(context, function, STMT_INSTRUCTION, stmt->location);
    step->instruction = steps[i];
    PUSH(context, stmt->scope, step);
  }
}
