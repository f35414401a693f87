// The meaning of the test programs, with no addresses, buffers or semaphores.
#include "kernel.h"

typedef struct Interpreter {
  const Function *function;
  float **tensors;
  int64_t *axes, registers[REGISTER_COUNT];
} Interpreter;

static int64_t value_of(const Interpreter *self, const AffineExpr *expr) {
  return expr ? affine_evaluate(expr, &(AffineValues){self->axes, self->registers}) : 0;
}

static float *element(const Interpreter *self, const IsaOperand *operand, int64_t row,
                      int64_t column) {
  const AccessPattern *access = &operand->access;
  int64_t width = self->function->tensors.items[access->tensor]->shape.dims[1];
  return &self->tensors[access->tensor][(value_of(self, access->partition) + row) * width +
                                        value_of(self, access->offset) + column];
}

static float compute(const Interpreter *self, const IsaInstruction *isa, int64_t row,
                     int64_t column) {
  switch (isa->opcode) {
  case OPCODE_MEMSET: return (float)scalar_to_double(isa->ins[0].immediate);
  case OPCODE_MATMUL: return *element(self, isa->ins, column, row);
  case OPCODE_ACTIVATION: return -*element(self, isa->ins, row, column);
  case OPCODE_TENSOR_SCALAR:
    return (float)scalar_to_double(isa->ins[1].immediate) - *element(self, isa->ins, row, column);
  case OPCODE_TENSOR_TENSOR:
    return *element(self, isa->ins, row, column) - *element(self, isa->ins + 1, row, column);
  default: return *element(self, isa->ins, row, column);
  }
}

static void execute(Interpreter *self, const IsaInstruction *isa) {
  if (isa->opcode == OPCODE_REGISTER_LOAD) {
    self->registers[isa->attributes.reg.reg] = (int64_t)*element(self, isa->ins, 0, 0);
    return;
  }
  const PatternDim *dims = isa->outs[0].access.dims;
  for (int64_t row = 0; row < value_of(self, dims[0].count); row++)
    for (int64_t column = 0; column < value_of(self, dims[1].count); column++)
      *element(self, isa->outs, row, column) = compute(self, isa, row, column);
}

static bool holds(const Interpreter *self, const Condition *condition) {
  int64_t value = value_of(self, condition->predicate.expr);
  return condition->predicate.is_equality ? value == 0 : value >= 0;
}

static void run(Interpreter *self, const Block *block) {
  FOR_EACH (item, *block) {
    const Stmt *stmt = *item;
    if (stmt->kind == STMT_INSTRUCTION) {
      execute(self, &stmt->instruction);
    } else if (stmt->kind == STMT_SCOPE) {
      run(self, &stmt->scope);
    } else if (stmt->kind == STMT_BRANCH) {
      const Branch *branch = &stmt->branch;
      run(self, holds(self, &branch->condition) ? &branch->on_true : &branch->on_false);
    } else if (stmt->kind == STMT_WHILE) {
      for (run(self, &stmt->repeat.test); holds(self, &stmt->repeat.condition);
           run(self, &stmt->repeat.test))
        run(self, &stmt->repeat.body);
    } else {
      const AffineAxis *axis = stmt->loop.axis;
      int64_t *value = &self->axes[axis->id], ub = value_of(self, axis->ub);
      for (*value = value_of(self, axis->lb); *value < ub; *value += axis->stride)
        run(self, &stmt->loop.body);
    }
  }
}

void interpret(Context *context, const Function *function, float **tensors) {
  run(&(Interpreter){function, tensors, NEW_ARRAY(context, int64_t, function->axis_count)},
      &function->body);
}
