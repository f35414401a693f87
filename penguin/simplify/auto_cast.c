// --auto-cast: computes float32 ops in a narrower type. Tensors keep their types; simplify_ops then
// cancels the conversions between neighbouring narrowed ops.
#include "penguin/simplify/rewriter.h"

static bool is_matmul(const TensorOp *op) {
  return op->kind == OP_DOT || op->kind == OP_RAGGED_DOT || op->kind == OP_CONVOLUTION;
}

// Conversions and ops on a float's bits mean something else in another type.
static bool is_arithmetic(const Stmt *stmt) {
  ScalarOp op = scalar_op_of(stmt);
  return op != SCALAR_OP_COUNT && op != SCALAR_CONVERT && op != SCALAR_BITCAST &&
         op != SCALAR_NEXT_AFTER && op != SCALAR_COMPLEX;
}

// Data that was only just widened may as well move narrow.
static bool moves_widened_data(const Rewriter *r, const TensorOp *op, DType narrow) {
  if (!op_only_moves(op->kind) || op->srcs.count != 1 || op->dsts.items[0]->dtype != DTYPE_F32)
    return false;
  Tensor *const *widened = operands_of(r, op->srcs.items[0], SCALAR_CONVERT);
  return widened && widened[0]->dtype == narrow;
}

static Tensor *narrow_op(Rewriter *r, const Stmt *stmt) {
  Builder *b = r->b;
  DType narrow = b->options->auto_cast_type;
  // Only the Tensor engine computes in tf32 and fp8.
  bool narrows_all = b->options->auto_cast == AUTO_CAST_ALL && dtype_bytes(narrow) == 2;
  if (!is_matmul(&stmt->op) &&
      !(narrows_all && (is_arithmetic(stmt) || moves_widened_data(r, &stmt->op, narrow))))
    return NULL;

  bool reads_f32 = false;
  FOR_EACH (src, stmt->op.srcs)
    reads_f32 |= (*src)->dtype == DTYPE_F32;
  if (!reads_f32)
    return NULL;
  Tensors srcs = {0};
  FOR_EACH (src, stmt->op.srcs)
    PUSH(b->context, srcs, (*src)->dtype == DTYPE_F32 ? build_convert(b, *src, narrow) : *src);
  const Tensor *dst = stmt->op.dsts.items[0];
  DType dtype = narrows_all && dst->dtype == DTYPE_F32 ? narrow : dst->dtype;
  return build_convert(b, rebuild_op(b, stmt, dtype, dst->shape, srcs), dst->dtype);
}

void apply_auto_cast(Context *context, Function *function, const CompileOptions *options) {
  if (options->auto_cast == AUTO_CAST_NONE)
    return;
  rewrite_function(context, function, options, narrow_op, NULL);
  simplify_ops(context, function, options);
}
