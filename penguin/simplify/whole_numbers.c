// Conversions of whole floats to integers. StableHLO's conversion truncates, which takes GpSimd.
// The engines' own rounds to nearest: the same for a whole number, and it makes a rounding
// needless.
#include "penguin/decompose/elementwise/formula.h"
#include "penguin/simplify/rewriter.h"

enum { MOST_STEPS = 6 };

static bool is_whole_constant(const Tensor *tensor) {
  return tensor->kind == TENSOR_SPLAT &&
         scalar_to_double(tensor->value) == rint(scalar_to_double(tensor->value));
}

// Infinities and NaN count as whole.
static bool is_whole(const Rewriter *r, const Tensor *tensor, int steps) {
  const Stmt *producer = producer_of(r, tensor);
  if (!dtype_is_float(tensor->dtype) || is_whole_constant(tensor))
    return true;
  if (!producer || !steps || dtype_is_fp8(tensor->dtype))
    return false;
  Tensor *const *srcs = producer->op.srcs.items;
  if (producer->op.kind != OP_ELEMENTWISE)
    return producer->op.kind == OP_BROADCAST && is_whole(r, srcs[0], steps - 1);
  switch (scalar_op_of(producer)) {
  case SCALAR_ROUND_EVEN:
  case SCALAR_ROUND_AWAY:
  case SCALAR_FLOOR:
  case SCALAR_CEIL: return true;
  case SCALAR_CONVERT: return srcs[0]->dtype != DTYPE_C64 && is_whole(r, srcs[0], steps - 1);
  case SCALAR_ADD:
  case SCALAR_SUBTRACT:
  case SCALAR_MAXIMUM:
  case SCALAR_MINIMUM: return is_whole(r, srcs[0], steps - 1) && is_whole(r, srcs[1], steps - 1);
  default: return false;
  }
}

// A value that rounds to nearest as this whole one does. Rounding commutes with whole bounds.
static Tensor *before_rounding(Rewriter *r, Tensor *whole) {
  const Stmt *producer = produced_by(r, whole, OP_ELEMENTWISE);
  ScalarOp op = scalar_op_of(producer);
  if (op == SCALAR_ROUND_EVEN)
    return producer->op.srcs.items[0];
  if (op != SCALAR_MAXIMUM && op != SCALAR_MINIMUM)
    return whole;
  Tensor *const *srcs = producer->op.srcs.items;
  Tensor *left = before_rounding(r, srcs[0]), *right = before_rounding(r, srcs[1]);
  return left == srcs[0] && right == srcs[1] ? whole : build_binary(r->b, op, left, right);
}

Tensor *match_whole_conversion(Rewriter *r, const Stmt *stmt) {
  Tensor *x = stmt->op.srcs.items[0];
  DType dtype = stmt->op.dsts.items[0]->dtype;
  Tensor *const *converted = operands_of(r, x, SCALAR_CONVERT);
  bool is_done = converted && dtype_is_integer(converted[0]->dtype);
  if (!dtype_is_integer(dtype) || (dtype_bytes(dtype) > 2 && dtype != DTYPE_I32) ||
      !dtype_is_float(x->dtype) || x->kind == TENSOR_SPLAT || is_done ||
      !is_whole(r, x, MOST_STEPS))
    return NULL;
  Value nearest = unary(SCALAR_NEAREST_INT32, (Value){r->b, before_rounding(r, x)});
  // A conversion between integers would wrap.
  return dtype == DTYPE_I32 ? nearest.tensor : convert(convert(nearest, DTYPE_F32), dtype).tensor;
}
