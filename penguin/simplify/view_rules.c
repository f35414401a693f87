// Simplifies the ops that only move elements. Two of one kind compose, whatever their values.
#include "penguin/simplify/rewriter.h"

static bool is_identity(Shape axes) { return dims_equal(axes, dims_range(0, axes.rank)); }

static Tensor *simplify_copy(Rewriter *r, Tensor *src, const Tensor *dst) {
  if (src->dtype == dst->dtype && dims_equal(src->shape, dst->shape))
    return src;
  const Stmt *inner = produced_by(r, src, OP_COPY);
  return inner ? build_copy(r->b, inner->op.srcs.items[0], dst->dtype, dst->shape) : NULL;
}

static Tensor *simplify_transpose(Rewriter *r, Tensor *src, Shape permutation) {
  if (is_identity(permutation))
    return src;
  const Stmt *inner = produced_by(r, src, OP_TRANSPOSE);
  if (!inner)
    return NULL;
  Shape first = op_ints(r->b->context, inner, "permutation");
  return build_transpose(r->b, inner->op.srcs.items[0], dims_pick(first, permutation));
}

static Tensor *simplify_broadcast(Rewriter *r, Tensor *src, const Tensor *dst, Shape axes) {
  if (is_identity(axes) && dims_equal(src->shape, dst->shape))
    return src;
  const Stmt *inner = produced_by(r, src, OP_BROADCAST);
  if (!inner)
    return NULL;
  Shape first = op_ints(r->b->context, inner, "broadcast_dimensions");
  return build_broadcast(r->b, inner->op.srcs.items[0], dst->shape, dims_pick(axes, first));
}

// The whole source, or the part of a concatenation that has the slice's start and shape.
static Tensor *simplify_slice(Rewriter *r, const Stmt *stmt, Tensor *src, const Tensor *dst) {
  if (dims_equal(src->shape, dst->shape))
    return src;
  const Stmt *joined = produced_by(r, src, OP_CONCATENATE);
  if (!joined)
    return NULL;
  Context *context = r->b->context;
  int64_t axis = op_int(context, joined, "dimension");
  int64_t start = op_ints(context, stmt, "start_indices").dims[axis];
  if (op_ints(context, stmt, "strides").dims[axis] != 1)
    return NULL;
  FOR_EACH (part, joined->op.srcs) {
    if (start == 0 && dims_equal((*part)->shape, dst->shape))
      return *part;
    start -= (*part)->shape.dims[axis];
  }
  return NULL;
}

// The splat, if every source has the same bits and the result's elements are as wide.
static Tensor *view_of_splats(Builder *b, const Tensors *srcs, const Tensor *dst) {
  const Tensor *first = srcs->items[0];
  FOR_EACH (src, *srcs)
    if ((*src)->kind != TENSOR_SPLAT || (*src)->value.bits != first->value.bits)
      return NULL;
  if (dtype_bytes(first->dtype) != dtype_bytes(dst->dtype))
    return NULL;
  return build_splat(b, (Scalar){dst->dtype, first->value.bits}, dst->shape);
}

Tensor *simplify_view(Rewriter *r, const Stmt *stmt) {
  Context *context = r->b->context;
  Tensor *src = stmt->op.srcs.items[0], *dst = stmt->op.dsts.items[0];
  Tensor *splat = view_of_splats(r->b, &stmt->op.srcs, dst);
  if (splat)
    return splat;
  switch (stmt->op.kind) {
  case OP_COPY: return simplify_copy(r, src, dst);
  case OP_TRANSPOSE: return simplify_transpose(r, src, op_ints(context, stmt, "permutation"));
  case OP_BROADCAST:
    return simplify_broadcast(r, src, dst, op_ints(context, stmt, "broadcast_dimensions"));
  case OP_SLICE: return simplify_slice(r, stmt, src, dst);
  case OP_REVERSE: return op_ints(context, stmt, "dimensions").rank ? NULL : src;
  case OP_CONCATENATE: return stmt->op.srcs.count == 1 ? src : NULL;
  default: return NULL;
  }
}
