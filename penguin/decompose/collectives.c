// Collectives on any axis, type and reducer, as the chip's, which cut and join whole runs of
// memory.
#include "penguin/decompose/combiner.h"
#include "support/isa_table.h"

static int members_of(Builder *b, const Stmt *stmt) { return op_groups(b->context, stmt).size; }

static Stmt *build_exchange_stmt(Builder *b, const Stmt *stmt, CollectiveKind kind, Tensors srcs) {
  return build_stmt(b, OP_EXCHANGE, srcs,
                    KEYWORDS(keyword_string("kind", enum_name(&COLLECTIVE_NAMES, kind)),
                             *attribute_find(&stmt->op.attributes, "replica_groups")));
}

static Tensor *build_exchange(Builder *b, const Stmt *stmt, CollectiveKind kind, Tensor *x,
                              Shape shape) {
  return build_result(b, build_exchange_stmt(b, stmt, kind, TENSORS(x)), x->dtype, shape);
}

// A shape as three axes: those before `axis`, `middle`, and what is left.
static Shape around(Shape shape, int axis, int64_t middle) {
  int64_t outer = dims_product(dims_pick(shape, dims_range(0, axis)));
  return DIMS(outer, middle, dims_product(shape) / outer / middle);
}

static Tensor *swap_leading_axes(Builder *b, Tensor *x, Shape view) {
  if (view.dims[0] == 1 || view.dims[1] == 1)
    return x;
  return build_transpose(b, build_reshape(b, x, view), DIMS(1, 0, 2));
}

// The parts of x along an axis, one after the other in memory.
static Tensor *split_into_parts(Builder *b, Tensor *x, int axis, int members) {
  return swap_leading_axes(b, x, around(x->shape, axis, members));
}

// The reverse, for a result of that shape.
static Tensor *join_parts(Builder *b, Tensor *parts, Shape shape, int axis, int members) {
  Shape view = dims_pick(around(shape, axis, members), DIMS(1, 0, 2));
  return build_reshape(b, swap_leading_axes(b, parts, view), shape);
}

// Folds the rows of a matrix, in their order.
static Tensor *fold_rows(Builder *b, const Combiner *combiner, Tensor *rows) {
  if (combiner_folds(combiner) && rows->dtype != DTYPE_C64)
    return build_fold(b, combiner->op, rows, DIMS(0));
  Tensor *total = build_slice(b, rows, 0, 0, 1, 1);
  for (int64_t row = 1; row < rows->shape.dims[0]; row++)
    total = first_of(
        build_combine(b, combiner, TENSORS(total), TENSORS(build_slice(b, rows, 0, row, 1, 1))));
  return total;
}

// The chip reduces in float32, which would round integers. So it only moves those, like the
// operands of a reducer that it lacks, and each core folds them itself.
static Tensor *build_reduction(Builder *b, const Stmt *stmt, CollectiveKind kind, Tensor *x,
                               Shape shape) {
  Combiner combiner = combiner_of(b, stmt, 0, "op");
  ScalarOp op = combiner.op;
  if (!combiner.region && (op == SCALAR_ADD || op == SCALAR_MAXIMUM || op == SCALAR_MINIMUM) &&
      dtype_is_float(x->dtype) && target_has_type(b->options->target, x->dtype)) {
    Stmt *exchange = build_exchange_stmt(b, stmt, kind, TENSORS(x));
    PUSH(b->context, exchange->op.attributes, keyword_callable("op", op));
    return build_result(b, exchange, x->dtype, shape);
  }
  CollectiveKind move =
      kind == COLLECTIVE_ALL_REDUCE ? COLLECTIVE_ALL_GATHER : COLLECTIVE_ALL_TO_ALL;
  Tensor *rows = build_exchange(b, stmt, move, x, DIMS(members_of(b, stmt), dims_product(shape)));
  return build_reshape(b, fold_rows(b, &combiner, rows), shape);
}

static Tensor *build_collective(Builder *b, const Stmt *stmt, Tensor *x, Shape shape) {
  int members = members_of(b, stmt);
  switch (stmt->op.kind) {
  case OP_ALL_REDUCE: return build_reduction(b, stmt, COLLECTIVE_ALL_REDUCE, x, shape);
  case OP_ALL_GATHER:
    x = build_exchange(b, stmt, COLLECTIVE_ALL_GATHER, x, shape);
    return join_parts(b, x, shape, op_axis(b, stmt, "all_gather_dim"), members);
  case OP_REDUCE_SCATTER:
    x = split_into_parts(b, x, op_axis(b, stmt, "scatter_dimension"), members);
    return build_reduction(b, stmt, COLLECTIVE_REDUCE_SCATTER, x, shape);
  default:
    x = split_into_parts(b, x, op_axis(b, stmt, "split_dimension"), members);
    x = build_exchange(b, stmt, COLLECTIVE_ALL_TO_ALL, x, shape);
    return join_parts(b, x, shape, op_axis(b, stmt, "concat_dimension"), members);
  }
}

bool decompose_collective(Builder *b, const Stmt *stmt, Tensor **results) {
  for (int i = 0; i < stmt->op.srcs.count; i++) {
    Tensor *x = src_of(stmt, i);
    if (tensor_elements(x))
      results[i] =
          members_of(b, stmt) == 1 ? x : build_collective(b, stmt, x, dst_of(stmt, i)->shape);
  }
  return true;
}

// A permute, a broadcast, a send or a receive.
bool decompose_transfer(Builder *b, const Stmt *stmt, Tensor **results) {
  const TensorOp *op = &stmt->op;
  CollectiveKind kind =
      op->kind == OP_COLLECTIVE_BROADCAST ? COLLECTIVE_BROADCAST : COLLECTIVE_PERMUTE;
  Tensors moved = op->srcs.count ? op->srcs : op->dsts;
  for (int i = 0; i < moved.count; i++) {
    Tensor *x = moved.items[i];
    if (!tensor_elements(x))
      continue;
    Stmt *exchange = build_exchange_stmt(b, stmt, kind, op->srcs.count ? TENSORS(x) : NO_TENSORS);
    PUSH(b->context, exchange->op.attributes,
         keyword_int("channel", optional_int(b, stmt, "channel", 0)));
    if (op->dsts.count)
      results[i] = build_result(b, exchange, x->dtype, x->shape);
  }
  return true;
}
