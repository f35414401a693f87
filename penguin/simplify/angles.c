// Gives sines and cosines of provably moderate angles, such as those of a rotary embedding, a range
// reduction in floats, at a fifth of the cost of the general one.
#include "penguin/decompose/elementwise/formula.h"
#include "penguin/simplify/rewriter.h"

enum { SEARCH_STEPS = 100 };

// Unknown if either end is NaN.
typedef struct Bounds {
  double low, high;
} Bounds;

static const Bounds UNKNOWN = {NAN, NAN};

typedef struct BoundsSearch {
  const Rewriter *r;
  int steps_left;
} BoundsSearch;

// NaN for an op that is not monotonic in each operand over those bounds.
static double evaluate(ScalarOp op, double x, double y, Bounds left, Bounds right) {
  switch (op) {
  case SCALAR_CONVERT: return x;
  case SCALAR_NEGATE: return -x;
  case SCALAR_EXP: return exp(x);
  case SCALAR_ADD: return x + y;
  case SCALAR_SUBTRACT: return x - y;
  case SCALAR_MULTIPLY: return x * y;
  case SCALAR_DIVIDE: return right.low > 0 ? x / y : NAN;
  case SCALAR_POWER: return left.low > 0 && !isnan(y) ? pow(x, y) : NAN;
  default: return NAN;
  }
}

// Rounding is monotonic, so it maps bounds to bounds; wrapping and overflow do not. Floats round by
// way of float32, as on the engines, and integers count only while a double holds them exactly.
static double stored_as(DType dtype, double value) {
  bool is_float = dtype_is_float(dtype);
  double stored = scalar_to_double(scalar_from_double(dtype, is_float ? (float)value : value));
  return (is_float ? isfinite(stored) : stored == value && fabs(value) < 0x1p53) ? stored : NAN;
}

// How far the engines' result may lie from the true one, before its last rounding.
static double error_of(ScalarOp op, double value) {
  bool is_inexact = op == SCALAR_EXP || op == SCALAR_POWER || op == SCALAR_DIVIDE;
  return is_inexact ? fabs(value) * 0x1p-21 + 0x1p-148 : 0;
}

static Bounds bounds_of(BoundsSearch *search, const Tensor *tensor);

static Bounds elementwise_bounds(BoundsSearch *search, const Stmt *stmt) {
  const Tensors *srcs = &stmt->op.srcs;
  DType dtype = stmt->op.dsts.items[0]->dtype;
  ScalarOp op = scalar_op_of(stmt);
  if (op == SCALAR_DIVIDE && !dtype_is_float(dtype))
    return UNKNOWN;
  Bounds x = bounds_of(search, srcs->items[0]);
  Bounds y = srcs->count > 1 ? bounds_of(search, srcs->items[1]) : x;
  Bounds result = {INFINITY, -INFINITY};
  for (int corner = 0; corner < 4; corner++) {
    double value = evaluate(op, corner & 1 ? x.high : x.low, corner & 2 ? y.high : y.low, x, y);
    double error = dtype_is_float(dtype) ? error_of(op, value) : 0;
    double low = stored_as(dtype, value - error), high = stored_as(dtype, value + error);
    if (isnan(low) || isnan(high))
      return UNKNOWN;
    result = (Bounds){fmin(result.low, low), fmax(result.high, high)};
  }
  return result;
}

static Bounds bounds_of(BoundsSearch *search, const Tensor *tensor) {
  if (search->steps_left-- <= 0 || tensor->dtype == DTYPE_C64 || tensor->dtype == DTYPE_BOOL)
    return UNKNOWN;
  if (tensor->kind == TENSOR_SPLAT) {
    double value = stored_as(tensor->dtype, scalar_to_double(tensor->value));
    return (Bounds){value, value};
  }
  const Stmt *stmt = producer_of(search->r, tensor);
  if (!stmt)
    return UNKNOWN;
  const TensorOp *op = &stmt->op;
  if (op->kind == OP_ELEMENTWISE)
    return elementwise_bounds(search, stmt);
  if (op->kind == OP_IOTA) {
    int64_t length = tensor->shape.dims[op_int(search->r->b->context, stmt, "iota_dim")];
    return (Bounds){0, stored_as(tensor->dtype, (double)length)};
  }
  bool is_view = op_only_moves(op->kind) && op->srcs.count == 1;
  return is_view && op->srcs.items[0]->dtype == tensor->dtype ? bounds_of(search, op->srcs.items[0])
                                                              : UNKNOWN;
}

Tensor *match_moderate_angle(Rewriter *r, const Stmt *stmt) {
  Value x = {r->b, stmt->op.srcs.items[0]};
  Bounds bounds = bounds_of(&(BoundsSearch){r, SEARCH_STEPS}, x.tensor);
  if (!(bounds.low >= -MODERATE_ANGLE && bounds.high <= MODERATE_ANGLE))
    return NULL;
  double phase = scalar_op_of(stmt) == SCALAR_COS ? 0.5 : 0;
  Value sine = moderate_sine(convert(x, DTYPE_F32), phase, fmax(-bounds.low, bounds.high));
  return convert(sine, type_of(x)).tensor;
}
