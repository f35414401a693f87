// Picks cheaper forms of arithmetic where their users cannot tell, or under a guard. Correcting a
// quotient's last bit costs several times as much as the product with a reciprocal.
#include "penguin/decompose/decompose.h"
#include "penguin/decompose/elementwise/formula.h"
#include "penguin/decompose/elementwise/usual.h"
#include "penguin/simplify/rewriter.h"
#include "support/numeric.h"

// By tensor id: whether anything sees more of it than its rounding to bfloat16.
typedef struct FullReads {
  bool *is_read;
  int count;
} FullReads;

static bool reads_fully(const bool *is_read, const Stmt *stmt) {
  if (scalar_op_of(stmt) == SCALAR_CONVERT)
    return stmt->op.dsts.items[0]->dtype != DTYPE_BF16;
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

// Whether each element of a float32 tensor is a bfloat16 value.
static bool holds_bfloat16(const Rewriter *r, const Tensor *tensor) {
  if (tensor->kind == TENSOR_SPLAT)
    return is_splat_of(tensor, scalar_to_double(scalar_convert(tensor->value, DTYPE_BF16)));
  const Stmt *broadcast = produced_by(r, tensor, OP_BROADCAST);
  if (broadcast)
    return holds_bfloat16(r, broadcast->op.srcs.items[0]);
  Tensor *const *widened = operands_of(r, tensor, SCALAR_CONVERT);
  return widened && widened[0]->dtype == DTYPE_BF16;
}

// An uncorrected quotient may fall on the wrong side of a tie. That cannot happen to bfloat16
// operands (see rough_quotient), and an exponential is either 0, 1 or inexact itself.
static bool narrows_alike(const Rewriter *r, const Stmt *division) {
  const FullReads *reads = r->data;
  const Tensor *dst = division->op.dsts.items[0];
  Tensor *const *srcs = division->op.srcs.items;
  if (dst->dtype != DTYPE_F32 || dst->id >= reads->count || reads->is_read[dst->id])
    return false;
  return operands_of(r, srcs[0], SCALAR_EXP) ||
         (holds_bfloat16(r, srcs[0]) && holds_bfloat16(r, srcs[1]));
}

// The elements that a tensor has, or that the rows have whose statistic it is. A statistic's
// formula runs for each tile of those rows, and each of its steps waits for the one before.
static int64_t elements_behind(const Rewriter *r, const Tensor *tensor, int steps) {
  const Stmt *producer = producer_of(r, tensor);
  OpKind kind = producer ? producer->op.kind : OP_COPY;
  if (kind == OP_REDUCE || kind == OP_FOLD)
    return tensor_elements(producer->op.srcs.items[0]);
  int64_t most = tensor_elements(tensor);
  if (!producer || !steps || (kind != OP_ELEMENTWISE && kind != OP_COPY && kind != OP_BROADCAST))
    return most;
  FOR_EACH (src, producer->op.srcs)
    most = max64(most, elements_behind(r, *src, steps - 1));
  return most;
}

// Without fusion a quick formula would save nothing.
static Tensor *guard_operands(Rewriter *r, const Stmt *stmt, ScalarOp guard, Tensor *x, Tensor *y) {
  enum { LEAST_ROWS = 32, MOST_STEPS = 6 };
  int64_t elements = tensor_elements(stmt->op.dsts.items[0]);
  if (elements >= LEAST_ROWS)
    elements = elements_behind(r, x, MOST_STEPS);
  if (!dtype_is_float(x->dtype) || r->b->options->level < 1 || !guard_pays(guard, elements))
    return NULL;
  return build_guarded(r->b, guard, x, y);
}

static Tensor *guard_op(Rewriter *r, const Stmt *stmt, ScalarOp guard) {
  const Tensors *srcs = &stmt->op.srcs;
  return guard_operands(r, stmt, guard, srcs->items[0], srcs->items[srcs->count - 1]);
}

// sqrt(x) + epsilon, as optimisers divide by. The sum hides the sign of a zero, so x + 0 may be x.
static Tensor *guard_offset_root(Rewriter *r, const Stmt *stmt) {
  const UsualRange *range = usual_range(SCALAR_USUAL_OFFSET_SQRT, 1);
  for (int i = 0; i < 2; i++) {
    Tensor *const *root = operands_of(r, stmt->op.srcs.items[i], SCALAR_SQRT);
    Tensor *offset = stmt->op.srcs.items[1 - i];
    if (!root || offset->kind != TENSOR_SPLAT || offset->dtype != DTYPE_F32 ||
        !(scalar_to_double(offset->value) > range->low &&
          scalar_to_double(offset->value) <= range->high))
      continue;
    Tensor *const *sum = operands_of(r, root[0], SCALAR_ADD);
    Tensor *x = sum && is_splat_of(sum[1], 0) ? sum[0] : root[0];
    return guard_operands(r, stmt, SCALAR_USUAL_OFFSET_SQRT, x, offset);
  }
  return NULL;
}

// Whether it was widened to float32 from 12 significant bits or fewer.
static bool is_short(const Rewriter *r, const Tensor *tensor) {
  Tensor *const *widened = operands_of(r, tensor, SCALAR_CONVERT);
  return widened && tensor->dtype == DTYPE_F32 &&
         dtype_bytes(widened[0]->dtype) <= (dtype_is_float(widened[0]->dtype) ? 2 : 1);
}

static bool is_repeated(const Rewriter *r, const Tensor *tensor) {
  return tensor->kind == TENSOR_SPLAT || !tensor->shape.rank ||
         produced_by(r, tensor, OP_BROADCAST);
}

static Tensor *relax_softmax(Rewriter *r, const Stmt *stmt) {
  DType dtype = stmt->op.dsts.items[0]->dtype;
  Value x = {r->b, stmt->op.srcs.items[0]}, y = {r->b, stmt->op.srcs.items[1]};
  // The reciprocal cannot overflow, and the only exact numerators, 0 and 1, need no correction.
  if (dtype_is_float(dtype) && !dtype_is_fp8(dtype) && is_softmax(r, x.tensor, y.tensor)) {
    x = convert(x, DTYPE_F32);
    return convert(mul(x, reciprocal(convert(y, DTYPE_F32))), dtype).tensor;
  }
  return NULL;
}

static Tensor *relax_quotient(Rewriter *r, const Stmt *stmt) {
  DType dtype = stmt->op.dsts.items[0]->dtype;
  Value x = {r->b, stmt->op.srcs.items[0]}, y = {r->b, stmt->op.srcs.items[1]};
  bool narrows = narrows_alike(r, stmt), is_rough = narrows || dtype == DTYPE_BF16;
  Tensor *guarded = NULL;
  ScalarOp exact = is_short(r, x.tensor) && is_repeated(r, y.tensor) ? SCALAR_USUAL_SHORT_DIVIDE
                                                                     : SCALAR_USUAL_DIVIDE;
  if (!is_plain_quotient(x, y) && !(is_rough && is_repeated(r, y.tensor)))
    guarded = guard_op(r, stmt, is_rough ? SCALAR_USUAL_ROUGH_DIVIDE : exact);
  return guarded || !narrows ? guarded : rough_quotient(x, y).tensor;
}

// As its formula does, but early enough for the three ops to get their guards.
static Tensor *relax_tangent(Rewriter *r, const Stmt *stmt) {
  Value x = {r->b, stmt->op.srcs.items[0]};
  if (!dtype_is_float(type_of(x)))
    return NULL;
  Value wide = convert(x, DTYPE_F32);
  return convert(real_tan(wide), type_of(x)).tensor;
}

// (g / s + t) * e, where e / s is a softmax, is its gradient. The reciprocal cannot overflow, and
// the quotient's error is no greater than that of e, and so of t.
static Tensor *relax_softmax_gradient(Rewriter *r, const Stmt *stmt) {
  DType dtype = stmt->op.dsts.items[0]->dtype;
  Tensor *const *srcs = stmt->op.srcs.items;
  Tensor *const *terms = operands_of(r, srcs[0], SCALAR_ADD);
  Tensor *const *quotient = terms ? operands_of(r, terms[0], SCALAR_DIVIDE) : NULL;
  if (!quotient || !dtype_is_float(dtype) || dtype_is_fp8(dtype) ||
      !is_softmax(r, srcs[1], quotient[1]))
    return NULL;
  Value g = convert((Value){r->b, quotient[0]}, DTYPE_F32);
  Value inverse = reciprocal(convert((Value){r->b, quotient[1]}, DTYPE_F32));
  Value scaled = mul(g, inverse), sum = add(scaled, convert((Value){r->b, terms[1]}, DTYPE_F32));
  return rebuild_with_source(r, stmt, 0, convert(sum, dtype).tensor);
}

// Arithmetic cannot see a NaN's sign, so a product with -1, which folds into the instruction that
// reads it, may stand for the flip of a bit.
static Tensor *relax_negations(Rewriter *r, const Stmt *stmt) {
  const Tensor *dst = stmt->op.dsts.items[0];
  if (!dtype_is_float(dst->dtype))
    return NULL;
  for (int i = 0; i < stmt->op.srcs.count; i++) {
    Tensor *const *negated = operands_of(r, stmt->op.srcs.items[i], SCALAR_NEGATE);
    if (negated)
      return rebuild_with_source(r, stmt, i, negate((Value){r->b, negated[0]}).tensor);
  }
  return NULL;
}

// log1p(exp(-|x|)), as in logaddexp, is a softplus that cannot overflow.
static Tensor *relax_logarithm_of_sum(Rewriter *r, const Stmt *stmt) {
  DType dtype = stmt->op.dsts.items[0]->dtype;
  Tensor *const *power = operands_of(r, stmt->op.srcs.items[0], SCALAR_EXP);
  Tensor *const *product = power ? operands_of(r, power[0], SCALAR_MULTIPLY) : NULL;
  if (!product || !dtype_is_float(dtype) || dtype_is_fp8(dtype) || !is_splat_of(product[1], -1))
    return NULL;
  Tensor *const *of = operands_of(r, product[0], SCALAR_ABS);
  if (!of || of[0]->dtype != dtype)
    return NULL;
  return unary(SCALAR_SOFTPLUS, negate(magnitude((Value){r->b, of[0]}))).tensor;
}

// The byte that an integer was widened from, or NULL.
static Tensor *byte_behind(const Rewriter *r, const Tensor *tensor) {
  Tensor *const *widened = operands_of(r, tensor, SCALAR_CONVERT);
  bool keeps_value = widened && dtype_is_integer(tensor->dtype) && dtype_bytes(tensor->dtype) > 1 &&
                     (dtype_is_signed(tensor->dtype) || !dtype_is_signed(widened[0]->dtype));
  return keeps_value && dtype_bytes(widened[0]->dtype) == 1 && !dtype_is_float(widened[0]->dtype)
             ? widened[0]
             : NULL;
}

// Only as bytes can integers use the Tensor engine.
static Tensor *relax_widened_bytes(Rewriter *r, const Stmt *stmt) {
  const Tensor *dst = stmt->op.dsts.items[0];
  Tensor *lhs = byte_behind(r, stmt->op.srcs.items[0]);
  Tensor *rhs = byte_behind(r, stmt->op.srcs.items[1]);
  if (!lhs || !rhs || !dtype_is_integer(dst->dtype))
    return NULL;
  return rebuild_op(r->b, stmt, dst->dtype, dst->shape, TENSORS(lhs, rhs));
}

// The Tensor engine widens one side's fp8 itself.
static Tensor *relax_widened_fp8(Rewriter *r, const Stmt *stmt) {
  const Tensor *dst = stmt->op.dsts.items[0];
  Tensor *srcs[] = {stmt->op.srcs.items[0], stmt->op.srcs.items[1]};
  for (int side = 1; side >= 0 && srcs[0]->dtype == srcs[1]->dtype; side--) {
    Tensor *const *widened = operands_of(r, srcs[side], SCALAR_CONVERT);
    if (widened && pairs_with_fp8(r->b->options->target, srcs[side]->dtype, widened[0]->dtype)) {
      srcs[side] = widened[0];
      return rebuild_op(r->b, stmt, dst->dtype, dst->shape, (Tensors){srcs, COUNT_OF(srcs)});
    }
  }
  return NULL;
}

static Tensor *relax_op(Rewriter *r, const Stmt *stmt) {
  if (stmt->op.kind == OP_DOT || stmt->op.kind == OP_CONVOLUTION)
    return dtype_is_float(stmt->op.dsts.items[0]->dtype) ? relax_widened_fp8(r, stmt)
                                                         : relax_widened_bytes(r, stmt);
  Tensor *found = match_index_constant(r, stmt);
  if (!found && scalar_op_of(stmt) == SCALAR_MULTIPLY)
    found = relax_softmax_gradient(r, stmt);
  if (!found && scalar_op_of(stmt) == SCALAR_ADD)
    found = guard_offset_root(r, stmt);
  if (found)
    return found;
  switch (scalar_op_of(stmt)) {
  case SCALAR_LOG1P: return relax_logarithm_of_sum(r, stmt);
  case SCALAR_SELECT: return match_floor_division(r, stmt);
  case SCALAR_CONVERT: return match_whole_conversion(r, stmt);
  case SCALAR_DIVIDE: return relax_softmax(r, stmt);
  case SCALAR_ADD:
  case SCALAR_SUBTRACT:
  case SCALAR_MULTIPLY:
  case SCALAR_EXP:
  case SCALAR_SIGMOID:
  case SCALAR_SOFTPLUS: return relax_negations(r, stmt);
  default: return NULL;
  }
}

// It comes second, since it hides the ops that the first looks for.
static Tensor *relax_formula(Rewriter *r, const Stmt *stmt) {
  switch (scalar_op_of(stmt)) {
  case SCALAR_DIVIDE: return relax_quotient(r, stmt);
  case SCALAR_SQRT: return guard_op(r, stmt, SCALAR_USUAL_SQRT);
  case SCALAR_RSQRT: return guard_op(r, stmt, SCALAR_USUAL_RSQRT);
  case SCALAR_LOG: return guard_op(r, stmt, SCALAR_USUAL_LOG);
  case SCALAR_SIN: return guard_op(r, stmt, SCALAR_USUAL_SIN);
  case SCALAR_COS: return guard_op(r, stmt, SCALAR_USUAL_COS);
  case SCALAR_TAN: return relax_tangent(r, stmt);
  default: return NULL;
  }
}

void relax_arithmetic(Context *context, Function *function, const CompileOptions *options) {
  rewrite_function(context, function, options, relax_op, NULL);
  FullReads reads = {NEW_ARRAY(context, bool, function->tensors.count), function->tensors.count};
  mark_tensors(reads.is_read, &function->outputs);
  find_full_reads(reads.is_read, &function->body);
  rewrite_function(context, function, options, relax_formula, &reads);
}
