// Reduces each elementwise op on real types to the core of scalar_ops.def.
#include "penguin/decompose/decompose.h"
#include "penguin/decompose/elementwise/formula.h"
#include "penguin/errors.h"

static Value flip_sign_bit(Value x) { return flip_sign(x, number_like(x, -1)); }
static Value is_positive_infinity(Value x) { return equal(x, INFINITY); }
static Value is_negative_infinity(Value x) { return equal(x, -INFINITY); }

typedef struct FloatFormula {
  UnaryFormula *of_one;
  BinaryFormula *of_two;
  bool keeps_16_bits; // it rounds at most once, so it need not widen
} FloatFormula;

static const FloatFormula FLOAT_FORMULAS[SCALAR_OP_COUNT] = {
    [SCALAR_NEGATE] = {flip_sign_bit, .keeps_16_bits = true},
    [SCALAR_ABS] = {magnitude, .keeps_16_bits = true},
    [SCALAR_SQUARE] = {square, .keeps_16_bits = true},
    [SCALAR_SIGN] = {real_sign, .keeps_16_bits = true},
    [SCALAR_IS_FINITE] = {is_finite, .keeps_16_bits = true},
    [SCALAR_IS_INF] = {is_infinite, .keeps_16_bits = true},
    [SCALAR_IS_POS_INF] = {is_positive_infinity, .keeps_16_bits = true},
    [SCALAR_IS_NEG_INF] = {is_negative_infinity, .keeps_16_bits = true},
    [SCALAR_FLOOR] = {real_floor},
    [SCALAR_CEIL] = {real_ceil},
    [SCALAR_ROUND_EVEN] = {real_round_even},
    [SCALAR_ROUND_AWAY] = {real_round_away},
    [SCALAR_LOG] = {real_log},
    [SCALAR_LOG1P] = {real_log1p},
    [SCALAR_EXPM1] = {real_expm1},
    [SCALAR_SQRT] = {real_sqrt},
    [SCALAR_RSQRT] = {real_rsqrt},
    [SCALAR_CBRT] = {real_cbrt},
    [SCALAR_SIN] = {real_sin},
    [SCALAR_COS] = {real_cos},
    [SCALAR_TAN] = {real_tan},
    [SCALAR_ASIN] = {real_asin},
    [SCALAR_ACOS] = {real_acos},
    [SCALAR_ATAN] = {real_atan},
    [SCALAR_SINH] = {real_sinh},
    [SCALAR_COSH] = {real_cosh},
    [SCALAR_ASINH] = {real_asinh},
    [SCALAR_ACOSH] = {real_acosh},
    [SCALAR_ATANH] = {real_atanh},
    [SCALAR_ERFC] = {real_erfc},
    [SCALAR_ERF_INV] = {real_erf_inv},
    [SCALAR_LGAMMA] = {real_lgamma},
    [SCALAR_DIGAMMA] = {real_digamma},
    [SCALAR_BESSEL_I1E] = {real_bessel_i1e},
    [SCALAR_POWER] = {.of_two = real_power},
    [SCALAR_ATAN2] = {.of_two = real_atan2},
    [SCALAR_ZETA] = {.of_two = real_zeta},
    [SCALAR_POLYGAMMA] = {.of_two = real_polygamma},
};

static bool is_core(ScalarOp op) { return op < SCALAR_DIVIDE; }

// A constant stays one, for the formulas that have special cases.
static Value widen(Value x) {
  if (x.tensor->kind != TENSOR_SPLAT)
    return convert(x, DTYPE_F32);
  Scalar wide = scalar_convert(x.tensor->value, DTYPE_F32);
  return (Value){x.builder, build_splat(x.builder, wide, x.tensor->shape)};
}

// The result may be wider than the operands.
static Value decompose_float_op(ScalarOp op, Value x, Value y) {
  if (op == SCALAR_NEXT_AFTER)
    return next_after(x, y);
  if (op == SCALAR_DIVIDE)
    return quotient_for(type_of(x), widen(x), widen(y));
  FloatFormula formula = FLOAT_FORMULAS[op];
  if (!formula.of_one && !formula.of_two && !(is_core(op) && dtype_is_fp8(type_of(x))))
    return (Value){0};
  if (!formula.keeps_16_bits || dtype_is_fp8(type_of(x)))
    x = convert(x, DTYPE_F32);
  if (scalar_op_info(op)->operands == 1)
    return formula.of_one ? formula.of_one(x) : unary(op, x);
  y = convert(y, DTYPE_F32);
  return formula.of_two ? formula.of_two(x, y) : binary(op, x, y);
}

// Numpy's logic, on numbers.
static Value decompose_logic(ScalarOp op, Value x, Value y) {
  return decompose_bool_op(op, convert(x, DTYPE_BOOL), convert(y, DTYPE_BOOL));
}

static Value decompose_real_op(ScalarOp op, Value x, Value y) {
  switch (op) {
  case SCALAR_SELECT:
  case SCALAR_CONVERT:
  case SCALAR_BITCAST: return (Value){0};
  case SCALAR_REAL:
  case SCALAR_CONJ: return x;
  case SCALAR_IMAG: return number_like(x, 0);
  case SCALAR_LOGICAL_NOT: return logical_not(convert(x, DTYPE_BOOL));
  case SCALAR_LOGICAL_AND:
  case SCALAR_LOGICAL_OR:
  case SCALAR_LOGICAL_XOR: return decompose_logic(op, x, y);
  default: break;
  }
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
  else if (!is_core(op))
    fail(b->context, stmt->location, NCC_BAD_OPERANDS,
         "%s is not defined for %s; convert its operands to a type that it takes",
         scalar_op_info(op)->callable, dtype_name(type_of(x)));
  return result.tensor != NULL;
}
