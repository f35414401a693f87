// Finds the Scalar engine's functions where a framework has spelled them out. Every step must be of
// one type and read the same x. The function rounds once, and stays finite where only a step of its
// spelling overflows.
#include "penguin/simplify/polynomial.h"

enum { SEARCH_DEPTH = 5 };

// activation(x) is `value`, where g = gate(argument). Matching polynomials rather than trees
// covers every order in which frameworks multiply and add the pieces.
typedef struct GatedActivation {
  ScalarOp activation, gate;
  Polynomial value, argument;
} GatedActivation;

static const GatedActivation GATED_ACTIVATIONS[] = {
    {SCALAR_SILU, SCALAR_SIGMOID, {{{0}, {0, 1}}}, {{{0, 1}}}},
    {SCALAR_GELU, SCALAR_ERF, {{{0, 0.5}, {0, 0.5}}}, {{{0, M_SQRT1_2}}}},
    {SCALAR_GELU, SCALAR_ERFC, {{{0}, {0, 0.5}}}, {{{0, -M_SQRT1_2}}}},
    {SCALAR_GELU_TANH,
     SCALAR_TANH,
     {{{0, 0.5}, {0, 0.5}}},
     {{{0, SQRT_2_OVER_PI, 0, SQRT_2_OVER_PI *GELU_CUBIC}}}},
};

static Tensor *match_gated(Rewriter *r, const Stmt *product, Tensor *x) {
  Expansion e = {r, x};
  Polynomial value, argument;
  if (!expand_op(&e, product, SEARCH_DEPTH, &value) || !e.gate)
    return NULL;
  for (int i = 0; i < COUNT_OF(GATED_ACTIVATIONS); i++) {
    const GatedActivation *known = &GATED_ACTIVATIONS[i];
    if (scalar_op_of(e.gate) == known->gate && is_close(&value, &known->value, 0) &&
        expand(&e, e.gate->op.srcs.items[0], SEARCH_DEPTH, &argument) &&
        is_close(&argument, &known->argument, known->gate == SCALAR_SIGMOID ? 0 : rounding_of(x)))
      return build_unary(r->b, known->activation, x);
  }
  return NULL;
}

// Tries each factor of `factors`, and of those in turn, as the activation's input.
static Tensor *match_product(Rewriter *r, const Stmt *product, const Stmt *factors, int depth) {
  FOR_EACH (factor, factors->op.srcs) {
    Tensor *found = match_gated(r, product, *factor);
    const Stmt *inner = produced_by(r, *factor, OP_ELEMENTWISE);
    ScalarOp op = scalar_op_of(inner);
    if (!found && depth > 0 && (op == SCALAR_MULTIPLY || op == SCALAR_DIVIDE))
      found = match_product(r, product, inner, depth - 1);
    if (found)
      return found;
  }
  return NULL;
}

// The argument of a unary op; NULL if `tensor` is NULL or something else.
static Tensor *argument_of(const Rewriter *r, const Tensor *tensor, ScalarOp op) {
  Tensor *const *operands = tensor ? operands_of(r, tensor, op) : NULL;
  return operands ? operands[0] : NULL;
}

// The x of a commutative `x op value`.
static Tensor *operand_beside(const Rewriter *r, const Tensor *tensor, ScalarOp op, double value) {
  Tensor *const *operands = operands_of(r, tensor, op);
  for (int i = 0; operands && i < 2; i++)
    if (is_splat_of(operands[i], value))
      return operands[1 - i];
  return NULL;
}

// 1 / (1 + exp(-x)) and x / (1 + exp(-x)). A NULL numerator is 1.
static Tensor *match_sigmoid(Rewriter *r, const Tensor *numerator, const Tensor *denominator) {
  Tensor *exponent = argument_of(r, operand_beside(r, denominator, SCALAR_ADD, 1), SCALAR_EXP);
  Tensor *x = argument_of(r, exponent, SCALAR_NEGATE);
  if (x && x == numerator)
    return build_unary(r->b, SCALAR_SILU, x);
  if (!exponent || (numerator && !is_splat_of(numerator, 1)))
    return NULL;
  return build_unary(r->b, SCALAR_SIGMOID, x ? x : build_unary(r->b, SCALAR_NEGATE, exponent));
}

// The x of log1p(exp(x)).
static Tensor *naive_softplus_input(const Rewriter *r, const Tensor *tensor) {
  return argument_of(r, argument_of(r, tensor, SCALAR_LOG1P), SCALAR_EXP);
}

// max(x, 0) + log1p(exp(-|x|)), from JAX's logaddexp.
static Tensor *match_stable_softplus(Rewriter *r, const Tensor *ramp, const Tensor *rest) {
  Tensor *x = operand_beside(r, ramp, SCALAR_MAXIMUM, 0);
  Tensor *magnitude = argument_of(r, naive_softplus_input(r, rest), SCALAR_NEGATE);
  if (!x || x != argument_of(r, magnitude, SCALAR_ABS))
    return NULL;
  return build_unary(r->b, SCALAR_SOFTPLUS, x);
}

// JAX's guard against NaN around a softplus, which gives NaN itself, and PyTorch's
// x > 20 ? x : log1p(exp(x)), where softplus(x) rounds to x beyond the threshold.
static Tensor *match_guarded_softplus(Rewriter *r, Tensor *const *select) {
  Tensor *x = argument_of(r, select[2], SCALAR_SOFTPLUS);
  Tensor *const *test = operands_of(r, select[0], SCALAR_NOT_EQUAL);
  if (x && test && test[0] == x && test[1] == x && operand_beside(r, select[1], SCALAR_ADD, 0) == x)
    return select[2];
  x = naive_softplus_input(r, select[2]);
  test = operands_of(r, select[0], SCALAR_GREATER);
  if (x && test && test[0] == x && is_splat_of(test[1], 20) && select[1] == x)
    return build_unary(r->b, SCALAR_SOFTPLUS, x);
  return NULL;
}

static Tensor *recognize_activation(Rewriter *r, const Stmt *stmt) {
  Tensor *const *srcs = stmt->op.srcs.items;
  DType dtype = stmt->op.dsts.items[0]->dtype;
  if (!dtype_is_float(dtype) || dtype_is_fp8(dtype))
    return NULL;
  Tensor *found = match_gradient(r, stmt);
  if (found)
    return found;
  switch (scalar_op_of(stmt)) {
  case SCALAR_MULTIPLY: return match_product(r, stmt, stmt, 1);
  case SCALAR_RECIPROCAL: return match_sigmoid(r, NULL, srcs[0]);
  case SCALAR_SIN:
  case SCALAR_COS: return match_moderate_angle(r, stmt);
  case SCALAR_SELECT: return match_guarded_softplus(r, srcs);
  case SCALAR_ADD:
    found = match_stable_softplus(r, srcs[0], srcs[1]);
    return found ? found : match_stable_softplus(r, srcs[1], srcs[0]);
  case SCALAR_DIVIDE:
    found = match_sigmoid(r, srcs[0], srcs[1]);
    return found ? found : match_product(r, stmt, stmt, 1);
  default: return NULL;
  }
}

void recognize_activations(Context *context, Function *function, const CompileOptions *options) {
  rewrite_function(context, function, options, recognize_activation, NULL);
  relax_arithmetic(context, function, options);
}
