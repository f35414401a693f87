// Reductions: a FOLD where the combiner allows, two for an argmax, and otherwise a tree.
#include "penguin/decompose/combiner.h"
#include "penguin/decompose/elementwise/formula.h"

enum { LONGEST_HELD_ROW = 1 << 20, SHORTEST_PIECE = 256, LONGEST_PIECE = 4096 };

// Merges neighbours until one element is left along the axis, keeping their order.
static Tensors reduce_axis_by_tree(Builder *b, const Combiner *combiner, Tensors values, int axis) {
  Tensors tail = {0}; // the elements that levels of odd length left over
  for (int64_t length = values.items[0]->shape.dims[axis]; length > 1; length /= 2) {
    if (length % 2) {
      Tensors last = slice_each(b, values, axis, length - 1, 1, 1);
      tail = tail.count ? build_combine(b, combiner, last, tail) : last;
    }
    Tensors even = slice_each(b, values, axis, 0, length / 2, 2);
    values = build_combine(b, combiner, even, slice_each(b, values, axis, 1, length / 2, 2));
  }
  return tail.count ? build_combine(b, combiner, values, tail) : values;
}

static Tensors reduce_by_tree(Builder *b, const Combiner *combiner, Tensors values, Shape axes) {
  Shape shape = values.items[0]->shape;
  for (int axis = shape.rank - 1; axis >= 0; axis--)
    if (dims_find(axes, axis) >= 0)
      values = reduce_axis_by_tree(b, combiner, values, axis);
  return reshape_each(b, values, dims_without(shape, axes));
}

// Whether each element falls short of its row's extreme, which is NaN if any element is. Such a
// row's numbers are first capped below the bar, so that one instruction tests every kind of row.
static Tensor *falls_short(Builder *b, ScalarOp extremum, Tensor *x, Tensor *best, Shape axes) {
  if (!dtype_is_float(x->dtype))
    return build_binary(b, SCALAR_NOT_EQUAL, x, build_spread(b, best, x->shape, axes));
  bool is_maximum = extremum == SCALAR_MAXIMUM;
  Value extreme = convert((Value){b, best}, DTYPE_F32), has_nan = is_nan(extreme);
  Value cap = where(has_nan, 0, extreme), bar = where(has_nan, is_maximum ? 1 : -1, extreme);
  Tensor *capped =
      build_binary(b, is_maximum ? SCALAR_MINIMUM : SCALAR_MAXIMUM, build_convert(b, x, DTYPE_F32),
                   build_spread(b, cap.tensor, x->shape, axes));
  return build_binary(b, is_maximum ? SCALAR_LESS : SCALAR_GREATER, capped,
                      build_spread(b, bar.tensor, x->shape, axes));
}

// The extreme value, and the lowest index that has it.
static Tensors find_extremum(Builder *b, ScalarOp extremum, Tensors values, Shape axes) {
  Tensor *x = values.items[0], *index = values.items[1];
  Tensor *best = build_fold(b, extremum, x, axes);
  Tensor *candidates = build_select(b, falls_short(b, extremum, x, best, axes),
                                    build_identity(b, SCALAR_MINIMUM, index->dtype), index);
  return join_tensors(b, TENSORS(best), TENSORS(build_fold(b, SCALAR_MINIMUM, candidates, axes)));
}

// A row that SBUF cannot hold would be read twice, so the winners of its pieces are found first.
static Tensors reduce_to_extremum(Builder *b, ScalarOp extremum, Tensors values, Shape axes) {
  Shape shape = values.items[0]->shape;
  int last = shape.rank - 1;
  if (dims_find(axes, last) < 0 || shape.dims[last] <= LONGEST_HELD_ROW || shape.rank == MAX_RANK)
    return find_extremum(b, extremum, values, axes);
  int64_t piece = LONGEST_PIECE;
  while (piece >= SHORTEST_PIECE && shape.dims[last] % piece)
    piece--;
  if (piece >= SHORTEST_PIECE) {
    shape.dims[last] /= piece;
    shape.dims[shape.rank++] = piece;
    values = find_extremum(b, extremum, reshape_each(b, values, shape), (Shape){1, {last + 1}});
  }
  return find_extremum(b, extremum, values, axes);
}

// A fold for each value, if the region keeps them apart; otherwise nothing.
static Tensors reduce_separately(Builder *b, const Region *region, Tensors values, Shape axes) {
  for (int i = 0; i < values.count; i++)
    if (fold_of_result(region, i) == SCALAR_OP_COUNT)
      return NO_TENSORS;
  Tensors reduced = {0};
  for (int i = 0; i < values.count; i++)
    PUSH(b->context, reduced, build_fold(b, fold_of_result(region, i), values.items[i], axes));
  return reduced;
}

bool starts_from_identity(Builder *b, const Reduction *reduction) {
  const Tensor *initial = first_of(reduction->initial);
  return combiner_folds(&reduction->combiner) && initial->kind == TENSOR_SPLAT &&
         !dtype_is_fp8(initial->dtype) &&
         initial->value.bits ==
             build_identity(b, reduction->combiner.op, initial->dtype)->value.bits;
}

Tensors build_reduce(Builder *b, const Reduction *reduction, Shape axes) {
  const Combiner *combiner = &reduction->combiner;
  Tensor *first = first_of(reduction->values);
  if (!tensor_elements(first))
    return reduction->initial;
  Tensors reduced = {0};
  ScalarOp extremum =
      combiner->region ? match_arg_extremum(b->context, combiner->region) : SCALAR_OP_COUNT;
  if (combiner_folds(combiner)) {
    PUSH(b->context, reduced, build_fold(b, combiner->op, first, axes));
    if (starts_from_identity(b, reduction))
      return reduced;
  } else if (extremum != SCALAR_OP_COUNT) {
    reduced = reduce_to_extremum(b, extremum, reduction->values, axes);
  } else if (combiner->region) {
    reduced = reduce_separately(b, combiner->region, reduction->values, axes);
  }
  if (!reduced.count)
    reduced = reduce_by_tree(b, combiner, reduction->values, axes);
  return build_combine(b, combiner, reduction->initial, reduced);
}

// For an op without an initial value among its sources.
static Tensor *initial_from_keyword(Builder *b, const Stmt *stmt, ScalarOp op, DType dtype) {
  const Attribute *value = attribute_find(&stmt->op.attributes, "init_value");
  if (!value)
    return build_identity(b, op, dtype);
  return value->kind == ATTRIBUTE_INT
             ? build_int(b, dtype, value->integer)
             : build_float(b, dtype, op_float(b->context, stmt, "init_value"));
}

Reduction reduction_of(Builder *b, const Stmt *stmt) {
  int count = stmt->op.dsts.count, srcs = stmt->op.srcs.count;
  Reduction reduction = {combiner_of(b, stmt, 0, "op")};
  for (int i = 0; i < count; i++) {
    DType dtype = dst_of(stmt, i)->dtype;
    Tensor *initial = srcs == 1 ? initial_from_keyword(b, stmt, reduction.combiner.op, dtype)
                                : src_of(stmt, count + i);
    PUSH(b->context, reduction.values, build_convert(b, src_of(stmt, i), dtype));
    PUSH(b->context, reduction.initial,
         build_convert(b, build_reshape(b, initial, NO_DIMS), dtype));
  }
  return reduction;
}

bool decompose_reduce(Builder *b, const Stmt *stmt, Tensor **results) {
  Reduction reduction = reduction_of(b, stmt);
  Shape axes = op_axes(b, stmt, "reduce_dims");
  return set_results(b, stmt, results, build_reduce(b, &reduction, axes));
}

static Tensor *fold_complex(Builder *b, ScalarOp op, Tensor *x, Shape axes) {
  if (op != SCALAR_ADD)
    return reduce_by_tree(b, &(Combiner){.op = op}, TENSORS(x), axes).items[0];
  Tensor *real = build_fold(b, op, build_unary(b, SCALAR_REAL, x), axes);
  Tensor *imaginary = build_fold(b, op, build_unary(b, SCALAR_IMAG, x), axes);
  return build_binary(b, SCALAR_COMPLEX, real, imaginary);
}

// Leaves the core with folds of the types that its arithmetic has.
bool decompose_fold(Builder *b, const Stmt *stmt, Tensor **results) {
  Tensor *x = src_of(stmt, 0), *folded = NULL;
  ScalarOp op = op_callable(b->context, stmt, "op");
  Shape axes = op_axes(b, stmt, "reduce_dims");
  if (x->dtype == DTYPE_C64)
    folded = fold_complex(b, op, x, axes);
  else if (dtype_is_fp8(x->dtype))
    folded = build_fold(b, op, build_widen(b, x), axes);
  else if (scalar_op_for(op, x->dtype) != op)
    folded = build_fold(b, scalar_op_for(op, x->dtype), x, axes);
  return folded && set_results(b, stmt, results, TENSORS(folded));
}
