#include "penguin/decompose/structural.h"

#include <string.h>

int64_t optional_int(Builder *b, const Stmt *stmt, const char *name, int64_t otherwise) {
  return attribute_find(&stmt->op.attributes, name) ? op_int(b->context, stmt, name) : otherwise;
}

Shape optional_ints(Builder *b, const Stmt *stmt, const char *name, Shape otherwise) {
  return attribute_find(&stmt->op.attributes, name) ? op_ints(b->context, stmt, name) : otherwise;
}

void require(Builder *b, const Stmt *stmt, bool holds, const char *rule) {
  if (!holds)
    fail(b->context, stmt->location, NCC_BAD_KEYWORD, "%s: %s", op_info(stmt->op.kind)->xla_op,
         rule);
}

int op_axis(Builder *b, const Stmt *stmt, const char *name) {
  return (int)op_int(b->context, stmt, name);
}

Shape op_axes(Builder *b, const Stmt *stmt, const char *name) {
  return optional_ints(b, stmt, name, NO_DIMS);
}

int op_choice(Builder *b, const Stmt *stmt, const char *name, const char *const *choices) {
  const char *value = op_string(b->context, stmt, name), *known = choices[0];
  for (int i = 0; choices[i]; i++)
    if (strcmp(value, choices[i]) == 0)
      return i;
  for (int i = 1; choices[i]; i++)
    known = context_format(b->context, "%s, %s", known, choices[i]);
  fail(b->context, stmt->location, NCC_BAD_KEYWORD, "%s: `%s` is '%s'; use one of %s",
       op_info(stmt->op.kind)->xla_op, name, value, known);
}

bool set_results(Builder *b, const Stmt *stmt, Tensor **results, Tensors values) {
  for (int i = 0; i < stmt->op.dsts.count; i++)
    results[i] = build_convert(b, values.items[i], dst_of(stmt, i)->dtype);
  return true;
}

const TensorOp *region_writer(const Region *region, const Tensor *tensor) {
  for (int i = region->body.count - 1; i >= 0; i--) {
    const TensorOp *op = &region->body.items[i]->op;
    if (op->kind == OP_FUSION || op->dsts.count != 1 || op->dsts.items[0] != tensor)
      continue;
    if (op->kind != OP_COPY || op->srcs.items[0]->dtype != tensor->dtype)
      return op;
    tensor = op->srcs.items[0];
  }
  return NULL;
}

int parameter_index(const Region *region, const Tensor *tensor) {
  for (int i = 0; i < region->parameters.count; i++)
    if (region->parameters.items[i] == tensor)
      return i;
  return -1;
}

Scalar integer_maximum(DType dtype) {
  uint64_t ones = dtype == DTYPE_BOOL ? 1 : UINT64_MAX >> (64 - 8 * dtype_bytes(dtype));
  return (Scalar){dtype, dtype_is_signed(dtype) ? ones >> 1 : ones};
}

Tensors slice_each(Builder *b, Tensors list, int axis, int64_t start, int64_t count,
                   int64_t stride) {
  Tensors slices = {0};
  FOR_EACH (x, list)
    PUSH(b->context, slices, build_slice(b, *x, axis, start, count, stride));
  return slices;
}

Tensors reshape_each(Builder *b, Tensors list, Shape shape) {
  Tensors reshaped = {0};
  FOR_EACH (x, list)
    PUSH(b->context, reshaped, build_reshape(b, *x, shape));
  return reshaped;
}

Tensors transpose_each(Builder *b, Tensors list, Shape permutation) {
  Tensors transposed = {0};
  FOR_EACH (x, list)
    PUSH(b->context, transposed, build_transpose(b, *x, permutation));
  return transposed;
}

Tensors select_each(Builder *b, Tensor *condition, Tensors on_true, Tensors on_false) {
  Tensors chosen = {0};
  for (int i = 0; i < on_true.count; i++)
    PUSH(b->context, chosen, build_select(b, condition, on_true.items[i], on_false.items[i]));
  return chosen;
}

Tensors join_tensors(Builder *b, Tensors first, Tensors second) {
  Tensors both = {0};
  FOR_EACH (x, first)
    PUSH(b->context, both, *x);
  FOR_EACH (x, second)
    PUSH(b->context, both, *x);
  return both;
}

Tensor *build_spread(Builder *b, Tensor *folded, Shape shape, Shape axes) {
  return build_broadcast(b, folded, shape, dims_others(shape.rank, axes));
}

Tensor *build_positions(Builder *b, DType dtype, Shape shape) {
  return build_reshape(b, build_iota(b, dtype, DIMS(dims_product(shape)), 0), shape);
}

void require_int32(Builder *b, int64_t count) {
  if (count > INT32_MAX)
    fail(b->context, b->location, NCC_INDEX_TOO_WIDE,
         "this op addresses %lld places, and an index reaches %d; split the tensor",
         (long long)count, INT32_MAX);
}

DType counting_type(Builder *b, int64_t count) {
  require_int32(b, count);
  return count <= FLOAT_EXACT_LIMIT ? DTYPE_F32 : DTYPE_I32;
}

RareCase build_rare_begin(Builder *b, Tensor *is_usual) {
  Tensor *side = build_convert(b, is_usual, DTYPE_I32);
  RareCase rare = {
      *b, build_stmt(b, OP_CASE, TENSORS(side), KEYWORDS(keyword_int("first_is_rare", true)))};
  for (int i = 0; i < 2; i++)
    PUSH(b->context, rare.choice->op.regions, NEW(b->context, Region));
  rare.builder.block = &rare.choice->op.regions.items[0]->body;
  return rare;
}

Tensors build_rare_end(Builder *b, const RareCase *rare, Tensors careful, Tensors usual) {
  Tensors results = {0};
  for (int i = 0; i < usual.count; i++) {
    PUSH(b->context, rare->choice->op.regions.items[0]->results, careful.items[i]);
    PUSH(b->context, rare->choice->op.regions.items[1]->results, usual.items[i]);
    PUSH(b->context, results,
         build_result(b, rare->choice, usual.items[i]->dtype, usual.items[i]->shape));
  }
  return results;
}
