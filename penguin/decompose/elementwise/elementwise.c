// Reduces each elementwise op on real types to the core of scalar_ops.def.
#include "penguin/decompose/decompose.h"
#include "penguin/decompose/elementwise/formula.h"
#include "penguin/errors.h"

static const struct {
  Formula1 *of_1;
  Formula2 *of_2;
} FORMULAS[SCALAR_OP_COUNT] = {
#define CORE_OP(...)
#define FORMULA_OP(name, source, callable, operands, types, real, ...)                             \
  [SCALAR_##name] = {.of_##operands = (real)},
#include "support/scalar_ops.def"
};

static Value apply(ScalarOp op, Value x, Value y) {
  if (scalar_op_info(op)->operands == 1)
    return FORMULAS[op].of_1 ? FORMULAS[op].of_1(x) : unary(op, x);
  return FORMULAS[op].of_2 ? FORMULAS[op].of_2(x, y) : binary(op, x, y);
}

// The result may be wider than the operands.
static Value decompose_float_op(ScalarOp op, Value x, Value y) {
  const ScalarOpInfo *info = scalar_op_info(op);
  bool is_fp8 = dtype_is_fp8(type_of(x));
  if (info->is_core && !is_fp8)
    return (Value){0};
  if (info->reads != READS_FLOAT32 && !is_fp8)
    return apply(op, x, y);
  x = convert(x, DTYPE_F32);
  return apply(op, x, info->operands == 1 ? x : convert(y, DTYPE_F32));
}

static Value decompose_real_op(ScalarOp op, Value x, Value y) {
  if (op == SCALAR_SELECT || op == SCALAR_CONVERT || op == SCALAR_BITCAST)
    return (Value){0};
  ScalarOp own = scalar_op_for(op, type_of(x));
  if (own != op || scalar_op_info(op)->reads == READS_ANY_TYPE)
    return apply(own, x, y);
  if (dtype_is_float(type_of(x)))
    return decompose_float_op(op, x, y);
  return type_of(x) == DTYPE_BOOL ? decompose_bool_op(op, x, y) : decompose_integer_op(op, x, y);
}

bool decompose_elementwise(Builder *b, const Stmt *stmt, Tensor **results) {
  const Tensors *srcs = &stmt->op.srcs;
  DType dtype = stmt->op.dsts.items[0]->dtype;
  Value x = {b, srcs->items[0]}, y = {b, srcs->items[srcs->count - 1]}, result;
  if (dtype == DTYPE_C64 || type_of(x) == DTYPE_C64)
    return false;
  ScalarOp op = op_callable(b->context, stmt, "op");
  if (!is_total_order(&stmt->op))
    result = decompose_real_op(op, x, y);
  else if (dtype_is_float(type_of(x)))
    result = binary(op, total_order_key(x), total_order_key(y));
  else
    result = binary(op, x, y);

  if (result.tensor)
    results[0] = convert(result, dtype).tensor;
  else if (!scalar_op_info(op)->is_core)
    fail(b->context, stmt->location, NCC_BAD_OPERANDS,
         "%s is not defined for %s; convert its operands to a type that it takes",
         scalar_op_info(op)->callable, dtype_name(type_of(x)));
  return result.tensor != NULL;
}
