#include "kernel.h"

#include <math.h>
#include <string.h>

#include "isel/errors.h"
#include "isel/isel.h"

Kernel *kernel_create(void) {
  Context *context = context_create();
  Kernel *k = NEW(context, Kernel);
  *k = (Kernel){context, function_create(context, "kernel"), *target_load(context, "trn2")};
  k->function->level = LEVEL_ISA;
  k->block = &k->function->body;
  return k;
}

void kernel_destroy(Kernel *k) { context_destroy(k->context); }

const AffineExpr *number(Kernel *k, int64_t value) { return affine_constant(k->context, value); }

const AffineExpr *times(Kernel *k, const AffineExpr *expr, int64_t scale) {
  return affine_scale(k->context, expr, scale);
}

Tensor *tile(Kernel *k, MemorySpace space, int64_t rows, int64_t columns) {
  Tensor *tensor =
      tensor_create(k->context, k->function, NULL, DTYPE_F32, &(Shape){2, {rows, columns}});
  tensor->placement.space = space;
  return tensor;
}

Tensor *hbm(Kernel *k, TensorKind kind, int64_t rows, int64_t columns) {
  Tensor *tensor = tile(k, MEMORY_HBM, rows, columns);
  tensor->kind = kind;
  if (kind == TENSOR_INPUT)
    PUSH(k->context, k->function->inputs, tensor);
  if (kind == TENSOR_OUTPUT)
    PUSH(k->context, k->function->outputs, tensor);
  return tensor;
}

IsaOperand part(Kernel *k, const Tensor *tensor, const AffineExpr *row, int64_t rows,
                const AffineExpr *column, const AffineExpr *columns) {
  AccessPattern access = {tensor->id, tensor->dtype,
                          row,        column ? column : number(k, 0),
                          .rank = 2,  .dims = {{1, number(k, rows)}, {1, columns}}};
  if (tensor->placement.space == MEMORY_HBM) {
    access.partition = NULL;
    access.dims[0].step = tensor->shape.dims[1];
    if (row)
      access.offset = affine_add_scaled(k->context, access.offset, row, tensor->shape.dims[1]);
  }
  return (IsaOperand){OPERAND_ACCESS, .access = access};
}

IsaOperand whole(Kernel *k, const Tensor *tensor) {
  return part(k, tensor, NULL, tensor->shape.dims[0], NULL, number(k, tensor->shape.dims[1]));
}

static Stmt *append(Kernel *k, StmtKind kind) {
  Location *location = NEW(k->context, Location);
  *location = (Location){"kernel.py", ++k->line};
  Stmt *stmt = stmt_create(k->context, k->function, kind, location);
  PUSH(k->context, *k->block, stmt);
  return stmt;
}

Stmt *begin(Kernel *k, StmtKind kind) {
  Stmt *stmt = append(k, kind);
  PUSH(k->context, k->outer, k->block);
  k->block = stmt_block(stmt, 0);
  return stmt;
}

const AffineExpr *begin_range(Kernel *k, const AffineExpr *lb, const AffineExpr *ub,
                              int64_t stride) {
  const AffineAxis *axis = axis_create(k->context, k->function, lb, ub, stride);
  begin(k, STMT_LOOP)->loop.axis = axis;
  return affine_axis(k->context, axis);
}

const AffineExpr *begin_loop(Kernel *k, int64_t trips) {
  return begin_range(k, number(k, 0), number(k, trips), 1);
}

void end(Kernel *k) { k->block = k->outer.items[--k->outer.count]; }

static Stmt *emit(Kernel *k, IsaInstruction isa, const IsaOperand *out, IsaOperand a,
                  IsaOperand b) {
  Stmt *stmt = append(k, STMT_INSTRUCTION);
  isa.in_count = b.kind == OPERAND_NONE ? 1 : 2;
  isa.ins = context_copy(k->context, (IsaOperand[]){a, b}, 2, sizeof a);
  isa.out_count = out != NULL;
  isa.outs = context_copy(k->context, out, isa.out_count, sizeof a);
  stmt->instruction = isa;
  return stmt;
}

static const IsaOperand NOTHING = {OPERAND_NONE};

Stmt *dma(Kernel *k, IsaOperand to, IsaOperand from) {
  return emit(k, (IsaInstruction){OPCODE_DMA_COPY, ENGINE_DMA}, &to, from, NOTHING);
}

Stmt *subtract(Kernel *k, Engine engine, IsaOperand to, IsaOperand a, IsaOperand b) {
  IsaInstruction isa = {OPCODE_TENSOR_TENSOR, engine, .attributes.alu = {ALU_SUBTRACT}};
  return emit(k, isa, &to, a, b);
}

Stmt *negate(Kernel *k, IsaOperand to, IsaOperand from) {
  IsaOperand scale = {OPERAND_IMMEDIATE, .immediate = scalar_from_double(DTYPE_F32, -1)};
  return emit(k, (IsaInstruction){OPCODE_ACTIVATION, ENGINE_SCALAR}, &to, from, scale);
}

Stmt *subtract_from(Kernel *k, IsaOperand to, double minuend, IsaOperand from) {
  IsaInstruction isa = {OPCODE_TENSOR_SCALAR, ENGINE_VECTOR,
                        .attributes.alu = {ALU_SUBTRACT, .reverse0 = true}};
  return emit(k, isa, &to, from,
              (IsaOperand){OPERAND_IMMEDIATE, .immediate = scalar_from_double(DTYPE_F32, minuend)});
}

Stmt *transpose(Kernel *k, IsaOperand to, IsaOperand from) {
  IsaInstruction isa = {OPCODE_MATMUL, ENGINE_TENSOR, .attributes.matmul.is_transpose = true};
  return emit(k, isa, &to, from, NOTHING);
}

Stmt *fill(Kernel *k, IsaOperand to, Scalar value) {
  return emit(k, (IsaInstruction){OPCODE_MEMSET, ENGINE_VECTOR}, &to,
              (IsaOperand){OPERAND_IMMEDIATE, .immediate = value}, NOTHING);
}

Stmt *load_register(Kernel *k, int reg, IsaOperand from) {
  IsaInstruction isa = {OPCODE_REGISTER_LOAD, ENGINE_ALL, .attributes.reg.reg = reg};
  return emit(k, isa, NULL, from, NOTHING);
}

typedef struct Run {
  Kernel *kernel;
  int level;
  SimOptions options;
} Run;

static void compile(Context *context, void *data) {
  Run *run = data;
  Kernel *k = run->kernel;
  CompileOptions options = {&k->target, run->level};
  if (k->has_peepholes)
    peephole_optimizations(context, k->function, &options);
  coalesce_copies(context, k->function, &options);
  keep_in_sbuf(context, k->function, &options);
  pipeline_loops(context, k->function, &options);
  allocate_memory(context, k->function, &options);
  k->module = codegen_function(context, k->function, &options);
  bir_verify(context, k->module, &k->target);
}

bool try_compile(Kernel *k, int level) {
  return context_protect(k->context, compile, &(Run){k, level});
}

static void keep_slice(void *data, const SimSlice *slice) {
  Kernel *k = data;
  PUSH(k->context, k->slices, *slice);
}

static void run_simulator(Context *context, void *data) {
  Run *run = data;
  simulate(context, run->kernel->module, &run->kernel->target, &run->options);
}

static HostArray *host_arrays(Kernel *k, const Tensors *tensors, float **contents) {
  HostArray *arrays = NEW_ARRAY(k->context, HostArray, tensors->count);
  for (int i = 0; i < tensors->count; i++) {
    const Tensor *tensor = tensors->items[i];
    arrays[i] =
        (HostArray){tensor->name, tensor->dtype, tensor->shape,
                    context_copy(k->context, contents[tensor->id], tensor_bytes(tensor), 1)};
  }
  return arrays;
}

static float **initial_contents(Kernel *k) {
  float **contents = NEW_ARRAY(k->context, float *, k->function->tensors.count);
  FOR_EACH (item, k->function->tensors) {
    const Tensor *tensor = *item;
    contents[tensor->id] = NEW_ARRAY(k->context, float, tensor_elements(tensor));
    for (int64_t i = 0; tensor->kind == TENSOR_INPUT && i < tensor_elements(tensor); i++)
      contents[tensor->id][i] = (float)((i * 7919 + tensor->id * 613) % 10007);
  }
  return contents;
}

bool try_check(Kernel *k, int level) {
  Context *context = k->context;
  const Function *function = k->function;
  float **expected = initial_contents(k);
  Run run = {k,
             level,
             {true, host_arrays(k, &function->inputs, expected),
              host_arrays(k, &function->outputs, expected), true, .threads = 1,
              .hooks = {k, keep_slice}}};
  interpret(context, function, expected);
  bool is_compiled = try_compile(k, level);
  const Diagnostic *error = context_error(context);
  if (!is_compiled &&
      (!strcmp(error->code, NCC_SBUF_OVERFLOW) || !strcmp(error->code, NCC_PSUM_OVERFLOW)))
    return false;
  if (!is_compiled || !context_protect(context, run_simulator, &run))
    cr_assert_fail("%s at -O%d: %s", function->name, level, context_error(context)->message);
  for (int i = 0; i < function->outputs.count; i++) {
    const Tensor *output = function->outputs.items[i];
    const float *actual = run.options.outputs[i].data, *wanted = expected[output->id];
    for (int64_t at = 0; at < tensor_elements(output); at++)
      if (actual[at] != wanted[at] && !(isnan(actual[at]) && isnan(wanted[at])))
        cr_assert_fail("%s at -O%d: %s[%ld] is %g, not %g", function->name, level, output->name, at,
                       actual[at], wanted[at]);
  }
  return true;
}

void check(Kernel *k, int level) { cr_assert(try_check(k, level), "the tiles do not fit"); }

static bool stands_for(const BirStmt *emitted, const Stmt *stmt) {
  return emitted->location == stmt->location &&
         emitted->instruction.isa.opcode == stmt->instruction.opcode;
}

SimSlice execution(const Kernel *k, const Stmt *stmt, int n) {
  FOR_EACH (slice, k->slices) {
    if (stands_for(slice->stmt, stmt) && n-- == 0)
      return *slice;
  }
  cr_assert_fail("line %d did not run that often", stmt->location->line);
  return (SimSlice){0};
}

int count_executions(const Kernel *k, const Stmt *stmt) {
  int count = 0;
  FOR_EACH (slice, k->slices)
    count += stands_for(slice->stmt, stmt);
  return count;
}

const BirInstruction *bir_of(const Kernel *k, const Stmt *stmt) {
  return &execution(k, stmt, 0).stmt->instruction;
}
