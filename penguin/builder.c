#include "penguin/builder.h"

#include "penguin/errors.h"
#include "support/numeric.h"

void dims_push(Builder *b, Shape *list, int64_t value) {
  if (list->rank == MAX_RANK)
    fail(b->context, b->location, NCC_TOO_MANY_AXES,
         "lowering this op needs a tensor of more than %d axes; merge adjacent axes by a reshape",
         MAX_RANK);
  list->dims[list->rank++] = value;
}

Shape dims_join(Builder *b, Shape first, Shape second) {
  for (int i = 0; i < second.rank; i++)
    dims_push(b, &first, second.dims[i]);
  return first;
}

Attribute keyword_int(const char *name, int64_t value) {
  return (Attribute){.name = name, .kind = ATTRIBUTE_INT, .integer = value};
}

Attribute keyword_string(const char *name, const char *value) {
  return (Attribute){.name = name, .kind = ATTRIBUTE_STRING, .string = value};
}

Attribute keyword_callable(const char *name, ScalarOp value) {
  return (Attribute){.name = name, .kind = ATTRIBUTE_CALLABLE, .callable = value};
}

Attribute keyword_ints(Builder *b, const char *name, Shape values) {
  Attribute *items = NEW_ARRAY(b->context, Attribute, values.rank);
  for (int i = 0; i < values.rank; i++)
    items[i] = keyword_int(NULL, values.dims[i]);
  return (Attribute){
      .name = name, .kind = ATTRIBUTE_LIST, .list = {items, values.rank, values.rank}};
}

Stmt *build_stmt(Builder *b, OpKind kind, Tensors srcs, Attributes keywords) {
  Stmt *stmt = stmt_create(b->context, b->function, STMT_OP, b->location);
  stmt->op.kind = kind;
  FOR_EACH (src, srcs)
    PUSH(b->context, stmt->op.srcs, *src);
  FOR_EACH (keyword, keywords)
    PUSH(b->context, stmt->op.attributes, *keyword);
  PUSH(b->context, *b->block, stmt);
  return stmt;
}

Tensor *build_result(Builder *b, Stmt *stmt, DType dtype, Shape shape) {
  Tensor *result = tensor_create(b->context, b->function, NULL, dtype, &shape);
  PUSH(b->context, stmt->op.dsts, result);
  return result;
}

Tensor *build_op(Builder *b, OpKind kind, DType dtype, Shape shape, Tensors srcs,
                 Attributes keywords) {
  return build_result(b, build_stmt(b, kind, srcs, keywords), dtype, shape);
}

void build_assign(Builder *b, Tensor *dst, Tensor *value) {
  Tensor *filled = build_fill(b, value, dst->shape);
  Stmt *copy = build_stmt(b, OP_COPY, TENSORS(filled), NO_KEYWORDS);
  PUSH(b->context, copy->op.dsts, dst);
}

Tensor *build_splat(Builder *b, Scalar value, Shape shape) {
  Tensor *splat = tensor_create(b->context, b->function, NULL, value.dtype, &shape);
  splat->kind = TENSOR_SPLAT;
  splat->value = value;
  return splat;
}

Tensor *build_bits(Builder *b, DType dtype, uint64_t bits) {
  return build_splat(b, (Scalar){dtype, bits}, NO_DIMS);
}

// A real number's bits as a complex64 are those of its float32.
static DType real_type(DType dtype) { return dtype == DTYPE_C64 ? DTYPE_F32 : dtype; }

Tensor *build_float(Builder *b, DType dtype, double value) {
  return build_bits(b, dtype, scalar_from_double(real_type(dtype), value).bits);
}

Tensor *build_int(Builder *b, DType dtype, int64_t value) {
  return build_bits(b, dtype, scalar_from_int(real_type(dtype), value).bits);
}

Tensor *build_iota(Builder *b, DType dtype, Shape shape, int axis) {
  return build_op(b, OP_IOTA, dtype, shape, NO_TENSORS, KEYWORDS(keyword_int("iota_dim", axis)));
}

Tensor *build_elementwise(Builder *b, ScalarOp op, DType dtype, Tensors operands) {
  Shape shape = NO_DIMS;
  FOR_EACH (operand, operands)
    if ((*operand)->shape.rank)
      shape = (*operand)->shape;
  return build_op(b, OP_ELEMENTWISE, dtype, shape, operands, KEYWORDS(keyword_callable("op", op)));
}

Tensor *build_unary(Builder *b, ScalarOp op, Tensor *x) {
  return build_elementwise(b, op, scalar_op_result(op, x->dtype), TENSORS(x));
}

Tensor *build_binary(Builder *b, ScalarOp op, Tensor *x, Tensor *y) {
  return build_elementwise(b, op, scalar_op_result(op, y->dtype), TENSORS(x, y));
}

Tensor *build_with_float(Builder *b, ScalarOp op, Tensor *x, double constant) {
  return build_binary(b, op, x, build_float(b, x->dtype, constant));
}

Tensor *build_with_int(Builder *b, ScalarOp op, Tensor *x, int64_t constant) {
  return build_binary(b, op, x, build_int(b, x->dtype, constant));
}

Tensor *build_select(Builder *b, Tensor *condition, Tensor *on_true, Tensor *on_false) {
  return build_elementwise(b, SCALAR_SELECT, on_false->dtype,
                           TENSORS(condition, on_true, on_false));
}

Tensor *build_convert(Builder *b, Tensor *x, DType dtype) {
  return x->dtype == dtype ? x : build_elementwise(b, SCALAR_CONVERT, dtype, TENSORS(x));
}

Tensor *build_bitcast(Builder *b, Tensor *x, DType dtype) {
  return x->dtype == dtype ? x : build_elementwise(b, SCALAR_BITCAST, dtype, TENSORS(x));
}

// An op that only rearranges the elements of x.
static Tensor *rearrange(Builder *b, OpKind kind, Tensor *x, Shape shape, Attributes keywords) {
  if (x->kind == TENSOR_SPLAT)
    return build_splat(b, x->value, shape);
  return build_op(b, kind, x->dtype, shape, TENSORS(x), keywords);
}

Tensor *build_copy(Builder *b, Tensor *x, DType dtype, Shape shape) {
  if (x->dtype == dtype)
    return build_reshape(b, x, shape);
  return build_op(b, OP_COPY, dtype, shape, TENSORS(x), NO_KEYWORDS);
}

Tensor *build_reshape(Builder *b, Tensor *x, Shape shape) {
  return dims_equal(x->shape, shape) ? x : rearrange(b, OP_COPY, x, shape, NO_KEYWORDS);
}

Tensor *build_transpose(Builder *b, Tensor *x, Shape permutation) {
  if (dims_equal(permutation, dims_range(0, x->shape.rank)))
    return x;
  return rearrange(b, OP_TRANSPOSE, x, dims_pick(x->shape, permutation),
                   KEYWORDS(keyword_ints(b, "permutation", permutation)));
}

Tensor *build_broadcast(Builder *b, Tensor *x, Shape shape, Shape axes) {
  if (dims_equal(x->shape, shape) && dims_equal(axes, dims_range(0, shape.rank)))
    return x;
  return rearrange(b, OP_BROADCAST, x, shape,
                   KEYWORDS(keyword_ints(b, "broadcast_dimensions", axes)));
}

Tensor *build_fill(Builder *b, Tensor *x, Shape shape) {
  return build_broadcast(b, x, shape, dims_range(0, x->shape.rank));
}

Tensor *build_slice(Builder *b, Tensor *x, int axis, int64_t start, int64_t count, int64_t stride) {
  if (count == x->shape.dims[axis])
    return x;
  int rank = x->shape.rank;
  int64_t limit = count ? start + (count - 1) * stride + 1 : start;
  return rearrange(
      b, OP_SLICE, x, dims_with(x->shape, axis, count),
      KEYWORDS(keyword_ints(b, "start_indices", dims_with(dims_repeat(0, rank), axis, start)),
               keyword_ints(b, "limit_indices", dims_with(x->shape, axis, limit)),
               keyword_ints(b, "strides", dims_with(dims_repeat(1, rank), axis, stride))));
}

Tensor *build_reverse(Builder *b, Tensor *x, Shape axes) {
  if (dims_product(dims_pick(x->shape, axes)) <= 1)
    return x;
  return rearrange(b, OP_REVERSE, x, x->shape, KEYWORDS(keyword_ints(b, "dimensions", axes)));
}

Tensor *build_view(Builder *b, Tensor *x, Shape shape, int64_t offset, Shape strides) {
  return rearrange(b, OP_STRIDED_VIEW, x, shape,
                   KEYWORDS(keyword_int("offset", offset), keyword_ints(b, "strides", strides)));
}

Tensor *build_pad(Builder *b, Tensor *x, Tensor *value, Shape low, Shape high, Shape interior) {
  Shape shape = x->shape;
  bool changes = false;
  for (int i = 0; i < shape.rank; i++) {
    int64_t gaps = max64(shape.dims[i] - 1, 0) * interior.dims[i];
    shape.dims[i] = max64(low.dims[i] + shape.dims[i] + gaps + high.dims[i], 0);
    changes |= low.dims[i] || high.dims[i] || gaps;
  }
  if (!changes)
    return x;
  return build_op(b, OP_PAD, x->dtype, shape, TENSORS(x, value),
                  KEYWORDS(keyword_ints(b, "edge_padding_low", low),
                           keyword_ints(b, "edge_padding_high", high),
                           keyword_ints(b, "interior_padding", interior)));
}

Tensor *build_pad_axis(Builder *b, Tensor *x, Tensor *value, int axis, int64_t low, int64_t high) {
  Shape none = dims_repeat(0, x->shape.rank);
  return build_pad(b, x, value, dims_with(none, axis, low), dims_with(none, axis, high), none);
}

Tensor *build_concatenate(Builder *b, Tensors parts, int axis) {
  Tensor *first = parts.items[0];
  if (parts.count == 1)
    return first;
  int64_t length = 0;
  FOR_EACH (part, parts)
    length += (*part)->shape.dims[axis];
  return build_op(b, OP_CONCATENATE, first->dtype, dims_with(first->shape, axis, length), parts,
                  KEYWORDS(keyword_int("dimension", axis)));
}

Tensor *build_fold(Builder *b, ScalarOp op, Tensor *x, Shape axes) {
  Shape shape = dims_without(x->shape, axes);
  if (dims_product(dims_pick(x->shape, axes)) == 1)
    return build_reshape(b, x, shape);
  return build_op(b, OP_FOLD, x->dtype, shape, TENSORS(x),
                  KEYWORDS(keyword_callable("op", op), keyword_ints(b, "reduce_dims", axes)));
}

Tensor *build_dot(Builder *b, DType dtype, Tensor *lhs, Tensor *rhs, const DotAxes *axes) {
  Shape rows = dims_without(lhs->shape, dims_join(b, axes->lhs_batch, axes->lhs_contract));
  Shape columns = dims_without(rhs->shape, dims_join(b, axes->rhs_batch, axes->rhs_contract));
  Shape shape = dims_join(b, dims_pick(lhs->shape, axes->lhs_batch), dims_join(b, rows, columns));
  return build_op(b, OP_DOT, dtype, shape, TENSORS(lhs, rhs),
                  KEYWORDS(keyword_ints(b, "lhs_batching_dims", axes->lhs_batch),
                           keyword_ints(b, "lhs_contract_dims", axes->lhs_contract),
                           keyword_ints(b, "rhs_batching_dims", axes->rhs_batch),
                           keyword_ints(b, "rhs_contract_dims", axes->rhs_contract)));
}

Tensor *build_dynamic_slice(Builder *b, Tensor *x, int axis, Tensor *start, int64_t count) {
  Stmt *stmt = build_stmt(b, OP_DYNAMIC_SLICE, TENSORS(x), NO_KEYWORDS);
  for (int i = 0; i < x->shape.rank; i++)
    PUSH(b->context, stmt->op.srcs, i == axis ? start : build_int(b, start->dtype, 0));
  return build_result(b, stmt, x->dtype, dims_with(x->shape, axis, count));
}

Tensor *build_dynamic_update(Builder *b, Tensor *x, int axis, Tensor *start, Tensor *update) {
  Stmt *stmt = build_stmt(b, OP_DYNAMIC_UPDATE_SLICE, TENSORS(x, update), NO_KEYWORDS);
  for (int i = 0; i < x->shape.rank; i++)
    PUSH(b->context, stmt->op.srcs, i == axis ? start : build_int(b, start->dtype, 0));
  return build_result(b, stmt, x->dtype, x->shape);
}
