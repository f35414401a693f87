// Picks cheaper forms of division and negation where their users cannot tell. Correcting a
// quotient's last bit costs several times as much as the product with a reciprocal.
#include "penguin/decompose/elementwise/formula.h"
#include "penguin/simplify/rewriter.h"

// By tensor id: whether anything sees more of it than its rounding to 16 bits or fewer.
typedef struct FullReads {
  bool *is_read;
  int count;
} FullReads;

static bool is_narrow_float(DType dtype) { return dtype_is_float(dtype) && dtype_bytes(dtype) < 4; }

static bool reads_fully(const bool *is_read, const Stmt *stmt) {
  if (scalar_op_of(stmt) == SCALAR_CONVERT)
    return !is_narrow_float(stmt->op.dsts.items[0]->dtype);
  return !op_only_moves(stmt->op.kind) || stmt->op.dsts.items[0]->dtype != DTYPE_F32 ||
         is_read[stmt->op.dsts.items[0]->id];
}

static void find_full_reads(bool *is_read, const Block *block) {
  for (int i = block->count - 1; i >= 0; i--) {
    const Stmt *stmt = block->items[i];
    FOR_EACH (region, stmt->op.regions) {
      mark_tensors(is_read, &(*region)->results);
      find_full_reads(is_read, &(*region)->body);
    }
    if (reads_fully(is_read, stmt))
      mark_tensors(is_read, &stmt->op.srcs);
  }
}

// Looks through conversions and the views that keep every element.
static const Tensor *origin_of(const Rewriter *r, const Tensor *tensor) {
  static const OpKind VIEWS[] = {OP_BROADCAST, OP_TRANSPOSE, OP_COPY};
  Tensor *const *inner = operands_of(r, tensor, SCALAR_CONVERT);
  for (int i = 0; i < COUNT_OF(VIEWS); i++) {
    const Stmt *view = produced_by(r, tensor, VIEWS[i]);
    if (view && view->op.srcs.items[0]->dtype == tensor->dtype)
      inner = view->op.srcs.items;
  }
  return inner ? origin_of(r, inner[0]) : tensor;
}

static bool is_reduction_of(const Rewriter *r, const Tensor *tensor, const Tensor *source) {
  const Stmt *reduce = produced_by(r, origin_of(r, tensor), OP_REDUCE);
  return reduce && origin_of(r, reduce->op.srcs.items[0]) == origin_of(r, source);
}

// A softmax's denominator has exp(0) among its terms, so its reciprocal cannot overflow.
static bool is_softmax(const Rewriter *r, const Tensor *numerator, const Tensor *denominator) {
  Tensor *const *exponent = operands_of(r, numerator, SCALAR_EXP);
  Tensor *const *shift = exponent ? operands_of(r, exponent[0], SCALAR_SUBTRACT) : NULL;
  return shift && is_reduction_of(r, shift[1], shift[0]) &&
         is_reduction_of(r, denominator, numerator);
}

static Tensor *relax_quotient(Rewriter *r, const Stmt *stmt) {
  const FullReads *reads = r->data;
  const Tensor *dst = stmt->op.dsts.items[0];
  bool is_narrowed = dst->dtype == DTYPE_F32 && dst->id < reads->count && !reads->is_read[dst->id];
  Tensor *const *srcs = stmt->op.srcs.items;
  // A softmax's only whole quotients are 0 and 1 / 1, which need no correction.
  bool is_probability = dst->dtype == DTYPE_F32 && is_softmax(r, srcs[0], srcs[1]);
  if (!is_narrowed && !is_probability && !is_narrow_float(dst->dtype))
    return NULL;
  Value x = convert((Value){r->b, srcs[0]}, DTYPE_F32);
  Value y = convert((Value){r->b, srcs[1]}, DTYPE_F32);
  Value quotient = is_softmax(r, srcs[0], srcs[1]) ? mul(x, reciprocal(y)) : rough_quotient(x, y);
  return convert(quotient, dst->dtype).tensor;
}

// Arithmetic cannot see a NaN's sign, so a product with -1, which folds into the instruction that
// reads it, may stand for the flip of a bit.
static Tensor *relax_negations(Rewriter *r, const Stmt *stmt) {
  const Tensor *dst = stmt->op.dsts.items[0];
  if (!dtype_is_float(dst->dtype))
    return NULL;
  for (int i = 0; i < stmt->op.srcs.count; i++) {
    Tensor *const *negated = operands_of(r, stmt->op.srcs.items[i], SCALAR_NEGATE);
    if (!negated)
      continue;
    Tensors srcs = stmt->op.srcs;
    srcs.items = context_copy(r->b->context, srcs.items, srcs.count, sizeof(Tensor *));
    srcs.items[i] = negate((Value){r->b, negated[0]}).tensor;
    return rebuild_op(r->b, stmt, dst->dtype, dst->shape, srcs);
  }
  return NULL;
}

static Tensor *relax_op(Rewriter *r, const Stmt *stmt) {
  switch (scalar_op_of(stmt)) {
  case SCALAR_DIVIDE: return relax_quotient(r, stmt);
  case SCALAR_ADD:
  case SCALAR_SUBTRACT:
  case SCALAR_MULTIPLY:
  case SCALAR_EXP:
  case SCALAR_SIGMOID:
  case SCALAR_SOFTPLUS: return relax_negations(r, stmt);
  default: return NULL;
  }
}

void relax_arithmetic(Context *context, Function *function, const CompileOptions *options) {
  FullReads reads = {NEW_ARRAY(context, bool, function->tensors.count), function->tensors.count};
  mark_tensors(reads.is_read, &function->outputs);
  find_full_reads(reads.is_read, &function->body);
  rewrite_function(context, function, options, relax_op, &reads);
}
