#include "tests/sim/timing/script.h"

#include <stdlib.h>

#include "support/numeric.h"

static Context *shared_context;

static void destroy_context(void) { context_destroy(shared_context); }

static void keep_slice(void *data, const SimSlice *slice) {
  Script *s = data;
  PUSH(s->context, s->slices, *slice);
}

Script *script(const char *target) {
  if (!shared_context) {
    shared_context = context_create();
    cr_assert_eq(atexit(destroy_context), 0);
  }
  Script *s = NEW(shared_context, Script);
  s->context = shared_context;
  s->target = *target_load(s->context, target);
  s->target.launch_ns = 0;
  s->module = (BirModule){"test", target, s->target.generation, 1};
  s->block = &s->module.body;
  s->options = (SimOptions){.inputs = s->inputs,
                            .outputs = s->outputs,
                            .threads = 1,
                            .hooks = {.data = s, .on_slice = keep_slice}};
  return s;
}

int tile(Script *s, MemorySpace space, DType dtype, int64_t elements) {
  int index = s->module.allocations.count;
  int64_t bytes = elements * dtype_bytes(dtype);
  PUSH(s->context, s->module.allocations,
       (BirAllocation){context_format(s->context, "t%d", index),
                       BIR_INTERNAL,
                       dtype,
                       {1, {elements}},
                       space,
                       s->used[space],
                       bytes,
                       PARTITIONS,
                       .alias = -1});
  s->used[space] += round_up(bytes, space == MEMORY_PSUM ? s->target.psum_bank_bytes : 8);
  return index;
}

static int external(Script *s, BirAllocationKind kind, HostArray *array, DType dtype,
                    int64_t elements) {
  int index = tile(s, MEMORY_HBM, dtype, elements);
  s->module.allocations.items[index].kind = kind;
  *array = (HostArray){
      "array", dtype, {1, {elements}}, context_alloc(s->context, elements, dtype_bytes(dtype))};
  return index;
}

int input(Script *s, DType dtype, int64_t elements) {
  HostArray *array = &s->inputs[s->module.inputs.count];
  int index = external(s, BIR_EXTERNAL_INPUT, array, dtype, elements);
  for (int64_t i = 0; i < elements; i++)
    scalar_store(scalar_from_int(dtype, i), (char *)array->data + i * dtype_bytes(dtype));
  PUSH(s->context, s->module.inputs, index);
  return index;
}

int output(Script *s, DType dtype, int64_t elements) {
  int index =
      external(s, BIR_EXTERNAL_OUTPUT, &s->outputs[s->module.outputs.count], dtype, elements);
  PUSH(s->context, s->module.outputs, index);
  return index;
}

const AffineExpr *number(Script *s, int64_t value) { return affine_constant(s->context, value); }

IsaOperand rows(Script *s, int allocation, int64_t count, int64_t elements) {
  const BirAllocation *info = &s->module.allocations.items[allocation];
  return (IsaOperand){
      OPERAND_ACCESS,
      .access = {allocation, info->dtype, .offset = number(s, 0), .rank = 2,
                 .dims = {{info->space == MEMORY_HBM ? elements : 1, number(s, count)},
                          {1, number(s, elements)}}}};
}

IsaOperand fresh(Script *s, MemorySpace space, DType dtype, int64_t count, int64_t elements) {
  return rows(s, tile(s, space, dtype, space == MEMORY_HBM ? count * elements : elements), count,
              elements);
}

IsaOperand shifted(Script *s, IsaOperand operand, int64_t partition, int64_t offset) {
  operand.access.partition = number(s, partition);
  operand.access.offset = number(s, offset);
  return operand;
}

IsaOperand strided(IsaOperand operand, int64_t step) {
  operand.access.dims[1].step = step;
  return operand;
}

IsaOperand immediate(float value) {
  return (IsaOperand){OPERAND_IMMEDIATE, .immediate = scalar_from_double(DTYPE_F32, value)};
}

static BirStmt *add_stmt(Script *s, BirStmtKind kind) {
  BirStmt *stmt = NEW(s->context, BirStmt);
  Location where = {.file = "test.mlir", .line = 100 + s->module.stmt_count};
  stmt->kind = kind;
  stmt->id = s->module.stmt_count++;
  stmt->location = context_copy(s->context, &where, 1, sizeof where);
  PUSH(s->context, *s->block, stmt);
  return stmt;
}

BirInstruction *bare(Script *s, Opcode opcode, Engine engine) {
  BirInstruction *instruction = &add_stmt(s, BIR_INSTRUCTION)->instruction;
  instruction->isa = (IsaInstruction){opcode, engine};
  return instruction;
}

BirInstruction *emit_list(Script *s, Opcode opcode, Engine engine, IsaOperand out,
                          const IsaOperand *ins) {
  BirInstruction *instruction = bare(s, opcode, engine);
  IsaInstruction *isa = &instruction->isa;
  while (ins[isa->in_count].kind != (OperandKind)-1)
    isa->in_count++;
  isa->ins = context_copy(s->context, ins, isa->in_count, sizeof *ins);
  isa->outs = context_copy(s->context, (IsaOperand[]){out, NOTHING}, 2, sizeof out);
  isa->out_count = out.kind != OPERAND_NONE;
  return instruction;
}

BirInstruction *dma(Script *s, int queue, IsaOperand to, IsaOperand from) {
  BirInstruction *instruction = EMIT(s, DMA_COPY, DMA, to, from);
  instruction->isa.queue = queue;
  return instruction;
}

BirInstruction *fill(Script *s, Engine engine, IsaOperand to, float value) {
  BirInstruction *instruction = EMIT(s, MEMSET, VECTOR, to, immediate(value));
  instruction->isa.engine = engine;
  return instruction;
}

BirInstruction *waits(Script *s, BirInstruction *instruction, int semaphore, int64_t value) {
  PUSH(s->context, instruction->waits, (BirWait){number(s, semaphore), number(s, value)});
  return instruction;
}

BirInstruction *signals(Script *s, BirInstruction *instruction, int semaphore) {
  instruction->update = (BirUpdate){number(s, semaphore), number(s, 1)};
  return instruction;
}

const AffineExpr *begin_loop(Script *s, const AffineExpr *trips) {
  BirLoop *loop = &add_stmt(s, BIR_LOOP)->loop;
  BirAxis axis = {s->module.axis_count++, "i", number(s, 0), trips, 1};
  loop->axis = context_copy(s->context, &axis, 1, sizeof axis);
  s->block = &loop->body;
  return affine_axis(s->context, loop->axis);
}

BirWhile *begin_while(Script *s, const AffineExpr *nonnegative) {
  BirWhile *repeat = &add_stmt(s, BIR_WHILE)->repeat;
  *repeat = (BirWhile){.condition = {nonnegative}, .expected_trips = -1};
  s->block = &repeat->body;
  return repeat;
}

static void verify_and_simulate(Context *context, void *data) {
  Script *s = data;
  bir_verify(context, &s->module, &s->target);
  s->report = simulate(context, &s->module, &s->target, &s->options);
}

static const char *attempt(Script *s, bool compute_values, bool check_hazards) {
  s->options.compute_values = compute_values;
  s->options.check_hazards = check_hazards;
  s->slices.count = 0;
  return context_protect(s->context, verify_and_simulate, s) ? "ok"
                                                             : context_error(s->context)->code;
}

const char *estimate(Script *s) { return attempt(s, false, false); }
const char *run(Script *s) { return attempt(s, true, false); }
const char *check(Script *s) { return attempt(s, true, true); }
