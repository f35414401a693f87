// Recognises a softmax's division, whose denominator has exp(0) among its terms.
#include "penguin/decompose/combiner.h"
#include "penguin/simplify/rewriter.h"

// A fold of each row of `source`, repeated along that row.
typedef struct RowFold {
  const Tensor *source;
  Shape kept; // the source's axes that tell the rows apart, less those of one element
} RowFold;

// The source of a conversion between floats, or NULL. With `exact`, only of one to float32.
static const Tensor *converted_from(const Rewriter *r, const Tensor *tensor, bool exact) {
  Tensor *const *inner = operands_of(r, tensor, SCALAR_CONVERT);
  bool counts = exact ? tensor->dtype == DTYPE_F32 : dtype_is_float(tensor->dtype);
  return counts && inner && dtype_is_float(inner[0]->dtype) ? inner[0] : NULL;
}

static const Tensor *before_conversions(const Rewriter *r, const Tensor *tensor, bool exact) {
  const Tensor *inner = converted_from(r, tensor, exact);
  return inner ? before_conversions(r, inner, exact) : tensor;
}

// Those of `items` at whose places the shape has more than one element.
static Shape at_long_axes(Shape items, Shape shape) {
  Shape picked = {0};
  for (int axis = 0; axis < shape.rank; axis++)
    if (shape.dims[axis] != 1)
      picked.dims[picked.rank++] = items.dims[axis];
  return picked;
}

// Restates `labels`, one for each axis of an op's result, for the axes of its source. False for an
// op that does more than repeat elements and reorder, add or drop whole axes.
static bool label_source(Context *context, const Stmt *view, Shape *labels) {
  if (view->op.kind == OP_BROADCAST) {
    *labels = dims_pick(*labels, op_ints(context, view, "broadcast_dimensions"));
    return true;
  }
  if (view->op.kind == OP_TRANSPOSE) {
    *labels = dims_pick(*labels, dims_inverse(op_ints(context, view, "permutation")));
    return true;
  }
  if (view->op.kind != OP_COPY || src_of(view, 0)->dtype != dst_of(view, 0)->dtype)
    return false;
  Shape from = src_of(view, 0)->shape, to = dst_of(view, 0)->shape;
  if (!dims_equal(at_long_axes(from, from), at_long_axes(to, to)))
    return false;
  Shape long_labels = at_long_axes(*labels, to);
  labels->rank = from.rank;
  for (int axis = 0, next = 0; axis < from.rank; axis++)
    labels->dims[axis] = from.dims[axis] == 1 ? -1 : long_labels.dims[next++];
  return true;
}

// Whether a REDUCE is that fold, from an initial value that changes nothing.
static bool is_plain_fold(const Rewriter *r, const Stmt *reduce, ScalarOp op) {
  Builder aside = *r->b;
  aside.block = &(Block){0};
  Reduction reduction = reduction_of(&aside, reduce);
  return reduction.combiner.op == op && starts_from_identity(&aside, &reduction);
}

// A maximum must arrive unrounded. A sum of at least 1 stays so in every float type.
// `labels` has the axis of the source for each of the tensor's.
static bool find_row_fold(const Rewriter *r, const Tensor *tensor, Shape labels, ScalarOp op,
                          RowFold *fold) {
  bool exact = op == SCALAR_MAXIMUM;
  const Stmt *stmt = producer_of(r, before_conversions(r, tensor, exact));
  while (stmt && label_source(r->b->context, stmt, &labels))
    stmt = producer_of(r, before_conversions(r, src_of(stmt, 0), exact));
  if (!stmt || stmt->op.kind != OP_REDUCE || !is_plain_fold(r, stmt, op))
    return false;
  const Tensor *source = src_of(stmt, 0), *folded = dst_of(stmt, 0);
  Shape kept = dims_others(source->shape.rank, op_ints(r->b->context, stmt, "reduce_dims"));
  *fold = (RowFold){before_conversions(r, source, exact), at_long_axes(kept, folded->shape)};
  return source->dtype == folded->dtype &&
         dims_equal(fold->kept, at_long_axes(labels, folded->shape));
}

bool is_softmax(const Rewriter *r, const Tensor *numerator, const Tensor *denominator) {
  const Tensor *terms = before_conversions(r, numerator, false);
  Tensor *const *exponent = operands_of(r, terms, SCALAR_EXP);
  Tensor *const *shift =
      exponent ? operands_of(r, before_conversions(r, exponent[0], false), SCALAR_SUBTRACT) : NULL;
  if (!shift)
    return false;
  // vmap may transpose the scores after it has taken their maximum.
  const Tensor *scores = before_conversions(r, shift[0], true);
  const Stmt *turn = produced_by(r, scores, OP_TRANSPOSE);
  Shape own = dims_range(0, terms->shape.rank), axes = own;
  RowFold greatest, sum;
  if (turn &&
      !(find_row_fold(r, shift[1], own, SCALAR_MAXIMUM, &greatest) && greatest.source == scores)) {
    axes = op_ints(r->b->context, turn, "permutation");
    scores = before_conversions(r, src_of(turn, 0), true);
  }
  return axes.rank == own.rank && find_row_fold(r, shift[1], axes, SCALAR_MAXIMUM, &greatest) &&
         find_row_fold(r, denominator, own, SCALAR_ADD, &sum) && greatest.source == scores &&
         sum.source == terms &&
         dims_equal(dims_others(own.rank, greatest.kept),
                    dims_others(own.rank, dims_pick(axes, sum.kept)));
}
