#include "isel/select/verdict.h"

#include <string.h>

#include "isel/select/exchange.h"

static Tensor *create_tile(const Verdict *verdict, DType dtype, int64_t rows, int64_t columns) {
  Tensor *tile =
      tensor_create(verdict->context, verdict->function, NULL, dtype, &(Shape){2, {rows, columns}});
  tile->placement.space = MEMORY_SBUF;
  return tile;
}

static IsaOperand immediate_zero(void) {
  return (IsaOperand){OPERAND_IMMEDIATE, .immediate = {DTYPE_F32}};
}

static Stmt *instruction(const Verdict *verdict, IsaInstruction isa, IsaOperand in,
                         IsaOperand out) {
  Stmt *stmt =
      stmt_create(verdict->context, verdict->function, STMT_INSTRUCTION, verdict->location);
  IsaOperand ins[] = {in, immediate_zero()};
  stmt->instruction = isa;
  stmt->instruction.in_count = isa.opcode == OPCODE_TENSOR_SCALAR ? 2 : 1;
  stmt->instruction.out_count = out.kind != OPERAND_NONE;
  stmt->instruction.ins = context_copy(verdict->context, ins, COUNT_OF(ins), sizeof *ins);
  stmt->instruction.outs = context_copy(verdict->context, &out, 1, sizeof out);
  return stmt;
}

// Appends an instruction from one whole tile to a new one, which it returns.
static Tensor *append_step(const Verdict *verdict, Block *block, IsaInstruction isa,
                           const Tensor *from, DType dtype, int64_t rows) {
  Context *context = verdict->context;
  Tensor *to = create_tile(verdict, dtype, rows, 1);
  PUSH(context, *block,
       instruction(verdict, isa, whole_tile(context, from), whole_tile(context, to)));
  return to;
}

static const IsaInstruction SUM_ROWS = {OPCODE_TENSOR_REDUCE, ENGINE_VECTOR,
                                        .attributes.reduce = {ALU_ADD, 1}};
static const IsaInstruction SUM_PARTITIONS = {OPCODE_PARTITION_REDUCE, ENGINE_GPSIMD,
                                              .attributes.reduce = {ALU_ADD}};
static const IsaInstruction IS_NOT_ZERO = {OPCODE_TENSOR_SCALAR, ENGINE_VECTOR,
                                           .attributes.alu = {ALU_NOT_EQUAL}};
static const IsaInstruction TRANSFER = {OPCODE_DMA_COPY, ENGINE_DMA};

static void clear_at_start(const Verdict *verdict, Block *body, const Tensor *witness) {
  Stmt *clear = instruction(verdict, (IsaInstruction){OPCODE_MEMSET, ENGINE_VECTOR},
                            immediate_zero(), whole_tile(verdict->context, witness));
  PUSH(verdict->context, *body, clear);
  memmove(body->items + 1, body->items, (body->count - 1) * sizeof(Stmt *));
  body->items[0] = clear;
}

// Some elements of a tile of one row, or of the record.
static IsaOperand elements_of(const Verdict *verdict, const Tensor *tensor, int64_t first,
                              int64_t count) {
  Context *context = verdict->context;
  AccessPattern pattern = {tensor->id, DTYPE_F32, .offset = affine_constant(context, first),
                           .rank = 2};
  pattern.dims[0] = (PatternDim){1, affine_constant(context, 1)};
  pattern.dims[1] = (PatternDim){1, affine_constant(context, count)};
  return (IsaOperand){OPERAND_ACCESS, .access = pattern};
}

// A scope makes one transfer, which vanishes when the record stays in SBUF.
void verdict_hear(Verdict *verdict, Stmt *scope, const Tensors *witnesses) {
  Context *context = verdict->context;
  Block *body = &scope->scope;
  if (!witnesses->count)
    return;
  verdict->location = scope->location;
  if (!verdict->record)
    verdict->record = tensor_create(context, verdict->function, "spoilt", DTYPE_F32, &(Shape){1});
  Tensor *entries = create_tile(verdict, DTYPE_F32, 1, witnesses->count);
  for (int i = 0; i < witnesses->count; i++) {
    const Tensor *witness = witnesses->items[i];
    clear_at_start(verdict, body, witness);
    Tensor *sums = append_step(verdict, body, SUM_ROWS, witness, DTYPE_F32, witness->shape.dims[0]);
    PUSH(context, *body,
         instruction(verdict, SUM_PARTITIONS, whole_tile(context, sums),
                     elements_of(verdict, entries, i, 1)));
  }
  int64_t *recorded = &verdict->record->shape.dims[0];
  PUSH(context, *body,
       instruction(verdict, TRANSFER, whole_tile(context, entries),
                   elements_of(verdict, verdict->record, *recorded, witnesses->count)));
  *recorded += witnesses->count;
}

Block *verdict_branch(const Verdict *verdict, Block *block) {
  Context *context = verdict->context;
  Stmt *scope = stmt_create(context, verdict->function, STMT_SCOPE, verdict->location);
  int64_t count = tensor_elements(verdict->record);
  Tensor *entries = create_tile(verdict, DTYPE_F32, 1, count);
  PUSH(context, scope->scope,
       instruction(verdict, TRANSFER, elements_of(verdict, verdict->record, 0, count),
                   whole_tile(context, entries)));
  Tensor *sum = append_step(verdict, &scope->scope, SUM_ROWS, entries, DTYPE_F32, 1);
  Tensor *is_spoilt = append_step(verdict, &scope->scope, IS_NOT_ZERO, sum, DTYPE_I32, 1);
  IsaInstruction load = {OPCODE_REGISTER_LOAD, ENGINE_ALL,
                         .attributes.reg.reg = CONDITION_REGISTER};
  PUSH(context, scope->scope,
       instruction(verdict, load, whole_tile(context, is_spoilt), (IsaOperand){0}));
  Stmt *branch = stmt_create(context, verdict->function, STMT_BRANCH, verdict->location);
  branch->branch.condition.predicate.expr =
      affine_offset(context, affine_register(context, CONDITION_REGISTER), -1);
  branch->branch.is_rare = true;
  PUSH(context, *block, scope);
  PUSH(context, *block, branch);
  return &branch->branch.on_true;
}
