// Simplifies elementwise ops. Every rule keeps the result's bits, a NaN's payload aside.
#include <math.h>

#include "penguin/simplify/rewriter.h"

enum { MAX_OPERANDS = 3 };

// A float's total order sees the signs of zeros and NaNs, which fold_scalars does not.
static Tensor *fold_splats(Builder *b, const Stmt *stmt) {
  const Tensors *srcs = &stmt->op.srcs;
  Scalar operands[MAX_OPERANDS], result;
  for (int i = 0; i < MAX_OPERANDS; i++) {
    const Tensor *src = srcs->items[i < srcs->count ? i : 0];
    if (src->kind != TENSOR_SPLAT)
      return NULL;
    operands[i] = src->value;
  }
  if (is_total_order(&stmt->op) && dtype_is_float(operands[0].dtype))
    return NULL;
  const Tensor *dst = stmt->op.dsts.items[0];
  if (!fold_scalars(scalar_op_of(stmt), operands, dst->dtype, &result))
    return NULL;
  return build_splat(b, result, dst->shape);
}

static bool is_bits(Scalar value, int64_t bits) {
  return value.bits == scalar_from_int(value.dtype, bits).bits;
}

// The bits of an infinity, or of an integer type's limit.
static bool is_limit(Scalar value, double infinity) {
  if (dtype_is_float(value.dtype))
    return scalar_to_double(value) == infinity;
  return value.dtype != DTYPE_BOOL && value.bits == scalar_from_double(value.dtype, infinity).bits;
}

// Whether `x op constant` is x.
static bool is_right_identity(ScalarOp op, Scalar constant) {
  double number = scalar_to_double(constant);
  switch (op) {
  case SCALAR_ADD: // -0 + +0 is +0
    return number == 0 && (!dtype_is_float(constant.dtype) || signbit(number));
  case SCALAR_SUBTRACT:
  case SCALAR_OR:
  case SCALAR_XOR:
  case SCALAR_SHIFT_LEFT:
  case SCALAR_SHIFT_RIGHT_LOGICAL:
  case SCALAR_SHIFT_RIGHT_ARITHMETIC: return number == 0 && !signbit(number);
  case SCALAR_MULTIPLY:
  case SCALAR_DIVIDE:
  case SCALAR_INT_DIVIDE:
  case SCALAR_POWER: return number == 1;
  case SCALAR_AND: return is_bits(constant, -1);
  case SCALAR_MAXIMUM: return is_limit(constant, -INFINITY);
  case SCALAR_MINIMUM: return is_limit(constant, INFINITY);
  default: return false;
  }
}

// Whether `x op constant` is the constant. Never for floats: x * 0 may be NaN or -0.
static bool is_absorbing(ScalarOp op, Scalar constant) {
  if (dtype_is_float(constant.dtype))
    return false;
  if (op == SCALAR_OR)
    return is_bits(constant, -1);
  return (op == SCALAR_AND || op == SCALAR_MULTIPLY) && is_bits(constant, 0);
}

static Tensor *simplify_with_constant(ScalarOp op, Tensor *x, Tensor *constant) {
  if (constant->kind != TENSOR_SPLAT || constant->dtype == DTYPE_C64)
    return NULL;
  if (is_right_identity(op, constant->value))
    return x;
  return is_absorbing(op, constant->value) ? constant : NULL;
}

static Tensor *simplify_binary(ScalarOp op, Tensor *x, Tensor *y) {
  bool is_idempotent =
      op == SCALAR_AND || op == SCALAR_OR || op == SCALAR_MAXIMUM || op == SCALAR_MINIMUM;
  bool commutes = is_idempotent || op == SCALAR_ADD || op == SCALAR_MULTIPLY || op == SCALAR_XOR;
  if (is_idempotent && x == y)
    return x;
  Tensor *simpler = simplify_with_constant(op, x, y);
  return simpler || !commutes ? simpler : simplify_with_constant(op, y, x);
}

static Tensor *simplify_select(Tensor *condition, Tensor *on_true, Tensor *on_false) {
  if (condition->kind == TENSOR_SPLAT)
    return condition->value.bits ? on_true : on_false;
  if (on_true->dtype == DTYPE_BOOL && is_splat_of(on_true, 1) && is_splat_of(on_false, 0))
    return condition;
  return on_true == on_false ? on_true : NULL;
}

// Whether `wide` is of the same family and has every value of `narrow`.
static bool holds_exactly(DType wide, DType narrow) {
  if (dtype_is_float(narrow))
    return wide == DTYPE_F32;
  if (narrow == DTYPE_BOOL)
    return dtype_is_integer(wide) || wide == DTYPE_F32;
  return dtype_is_integer(narrow) && dtype_is_integer(wide) &&
         dtype_bytes(wide) > dtype_bytes(narrow) &&
         (dtype_is_signed(wide) || !dtype_is_signed(narrow));
}

// Two casts are one if the first loses nothing.
static Tensor *simplify_cast(Rewriter *r, ScalarOp op, Tensor *x, DType dtype) {
  if (x->dtype == dtype)
    return x;
  Tensor *const *inner = operands_of(r, x, op);
  if (!inner || (op == SCALAR_CONVERT && !holds_exactly(x->dtype, inner[0]->dtype)))
    return NULL;
  return build_elementwise(r->b, op, dtype, TENSORS(inner[0]));
}

static Tensor *apply_identity(Rewriter *r, const Stmt *stmt) {
  ScalarOp op = scalar_op_of(stmt);
  Tensor *const *srcs = stmt->op.srcs.items;
  if (op == SCALAR_CONVERT || op == SCALAR_BITCAST)
    return simplify_cast(r, op, srcs[0], stmt->op.dsts.items[0]->dtype);
  if (op == SCALAR_SELECT)
    return simplify_select(srcs[0], srcs[1], srcs[2]);
  return stmt->op.srcs.count == 2 ? simplify_binary(op, srcs[0], srcs[1]) : NULL;
}

// An operand as the broadcast of a smaller tensor.
typedef struct Repeated {
  Tensor *source;
  Shape axes;
} Repeated;

static bool find_repeated(Rewriter *r, Tensor *operand, Repeated *repeated) {
  const Stmt *broadcast = produced_by(r, operand, OP_BROADCAST);
  if (broadcast)
    *repeated = (Repeated){broadcast->op.srcs.items[0],
                           op_ints(r->b->context, broadcast, "broadcast_dimensions")};
  else
    *repeated = (Repeated){operand, NO_DIMS};
  return broadcast || operand->kind == TENSOR_SPLAT || operand->shape.rank == 0;
}

static bool varies(const Repeated *operand) { return operand->axes.rank > 0; }

// The least shape over which the operands vary, and where its axes lie in the result.
static Shape varying_shape(const Repeated *operands, int count, int rank, Shape *axes) {
  Shape shape = NO_DIMS, cover = dims_repeat(1, rank);
  bool are_alike = true;
  *axes = NO_DIMS;
  for (const Repeated *operand = operands; operand < operands + count; operand++) {
    if (!varies(operand))
      continue;
    const Shape *source = &operand->source->shape;
    are_alike &= !axes->rank || (dims_equal(shape, *source) && dims_equal(*axes, operand->axes));
    shape = *source, *axes = operand->axes;
    for (int d = 0; d < source->rank; d++)
      if (source->dims[d] != 1)
        cover.dims[axes->dims[d]] = source->dims[d];
  }
  if (are_alike)
    return shape;
  *axes = dims_range(0, rank);
  return cover;
}

// Computes an op once for each distinct element, if all its operands are broadcasts or constants.
static Tensor *hoist_above_broadcasts(Rewriter *r, const Stmt *stmt) {
  const Tensor *dst = stmt->op.dsts.items[0];
  int count = stmt->op.srcs.count;
  Repeated operands[MAX_OPERANDS];
  for (int i = 0; i < count; i++)
    if (!find_repeated(r, stmt->op.srcs.items[i], &operands[i]))
      return NULL;
  Shape axes, shape = varying_shape(operands, count, dst->shape.rank, &axes);
  if (shape_elements(&shape) >= tensor_elements(dst) && shape.rank == dst->shape.rank)
    return NULL;

  Tensor *srcs[MAX_OPERANDS];
  for (int i = 0; i < count; i++) {
    srcs[i] = operands[i].source;
    if (srcs[i]->kind == TENSOR_SPLAT)
      srcs[i] = build_splat(r->b, srcs[i]->value, NO_DIMS);
    else if (varies(&operands[i]) &&
             !(dims_equal(operands[i].axes, axes) && dims_equal(srcs[i]->shape, shape)))
      srcs[i] = build_broadcast(r->b, srcs[i], shape, operands[i].axes);
  }
  Tensor *small = rebuild_op(r->b, stmt, dst->dtype, shape, (Tensors){srcs, count});
  return build_broadcast(r->b, small, dst->shape, axes);
}

static bool is_uniform(Rewriter *r, Tensor *operand) {
  Repeated repeated;
  return find_repeated(r, operand, &repeated) && tensor_elements(repeated.source) == 1;
}

// If `scaled` is x times or over some numbers, the same with 1 for each of them where the select
// takes x, which is its operand `side`. Otherwise NULL.
static Tensor *scale_unless_chosen(Rewriter *r, Tensor *const *select, int side, Tensor *scaled,
                                   int depth) {
  if (scaled == select[side])
    return scaled;
  const Stmt *step = produced_by(r, scaled, OP_ELEMENTWISE);
  ScalarOp op = scalar_op_of(step);
  for (int i = 1; depth && (op == SCALAR_MULTIPLY ? i >= 0 : op == SCALAR_DIVIDE && i == 1); i--) {
    Tensor *number = step->op.srcs.items[i];
    Tensor *rest = number->kind == TENSOR_SPLAT || is_uniform(r, number)
                       ? scale_unless_chosen(r, select, side, step->op.srcs.items[1 - i], depth - 1)
                       : NULL;
    if (!rest)
      continue;
    Tensor *one = build_splat(r->b, scalar_from_double(number->dtype, 1), NO_DIMS);
    number = build_select(r->b, select[0], side == 1 ? one : number, side == 1 ? number : one);
    return build_binary(r->b, op, rest, number);
  }
  return NULL;
}

// One choice between a tensor and a multiple of it, as in clipping by a norm, is one of factors.
static Tensor *select_factors(Rewriter *r, const Stmt *stmt) {
  enum { MOST_FACTORS = 3 };
  Tensor *const *srcs = stmt->op.srcs.items;
  if (scalar_op_of(stmt) != SCALAR_SELECT || !dtype_is_float(srcs[1]->dtype) ||
      dtype_is_fp8(srcs[1]->dtype) || !is_uniform(r, srcs[0]))
    return NULL;
  Tensor *found = scale_unless_chosen(r, srcs, 1, srcs[2], MOST_FACTORS);
  return found ? found : scale_unless_chosen(r, srcs, 2, srcs[1], MOST_FACTORS);
}

Tensor *simplify_elementwise(Rewriter *r, const Stmt *stmt) {
  Tensor *simpler = fold_splats(r->b, stmt);
  if (!simpler)
    simpler = apply_identity(r, stmt);
  if (!simpler)
    simpler = hoist_above_broadcasts(r, stmt);
  return simpler ? simpler : select_factors(r, stmt);
}
