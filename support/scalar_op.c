#include "support/scalar_op.h"

#include <math.h>

#define ALU(name) .alu = ALU_##name,
#define GPSIMD(name) .routine = ROUTINE_##name,
#define TABLE(name) .activation = ACTIVATION_##name,
#define FOR_BOOL(name) .for_bool = SCALAR_##name,
#define FOR_INTEGER(name) .for_integer = SCALAR_##name,
#define GIVES(type) .gives = GIVES_##type,
#define READS(types) .reads = READS_##types,
#define FOLDS .folds = true,
#define GUARD .is_guard = true,
#define COMPARES .compares = true, GIVES(BOOL)

// SCALAR_OP_COUNT, which stands for no op, has no traits.
const ScalarOpInfo *scalar_op_info(ScalarOp op) {
  static const ScalarOpInfo table[SCALAR_OP_COUNT + 1] = {
#define CORE_OP(name, source, callable, operands, types, complex, ...)                             \
  {source, callable, operands, types, true, __VA_ARGS__},
#define FORMULA_OP(name, source, callable, operands, types, real, complex, ...)                    \
  {source, callable, operands, types, false, __VA_ARGS__},
#include "support/scalar_ops.def"
  };
  return &table[op];
}

int type_set_of(DType dtype) {
  if (dtype == DTYPE_BOOL)
    return ON_BOOL;
  if (dtype == DTYPE_C64)
    return ON_COMPLEX;
  return dtype_is_float(dtype) ? ON_FLOAT : ON_INTEGER;
}

ScalarOp scalar_op_for(ScalarOp op, DType dtype) {
  const ScalarOpInfo *info = scalar_op_info(op);
  if (dtype == DTYPE_BOOL && info->for_bool)
    return info->for_bool;
  return dtype_is_integer(dtype) && info->for_integer ? info->for_integer : op;
}

DType scalar_op_result(ScalarOp op, DType operand) {
  switch (scalar_op_info(op)->gives) {
  case GIVES_BOOL: return DTYPE_BOOL;
  case GIVES_REAL: return operand == DTYPE_C64 ? DTYPE_F32 : operand;
  case GIVES_COMPLEX: return DTYPE_C64;
  case GIVES_INT32: return DTYPE_I32;
  default: return operand;
  }
}

Scalar fold_identity(ScalarOp op, DType dtype) {
  if (op != SCALAR_MAXIMUM && op != SCALAR_MINIMUM)
    return scalar_from_int(dtype, op == SCALAR_AND ? -1 : op == SCALAR_MULTIPLY);
  if (dtype == DTYPE_BOOL)
    return (Scalar){dtype, op == SCALAR_MINIMUM};
  return scalar_from_double(dtype, op == SCALAR_MAXIMUM ? -INFINITY : INFINITY); // saturates
}
