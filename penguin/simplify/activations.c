// Finds the Scalar engine's functions where a framework has spelled them out. Every step must be of
// one type and read the same x. The function rounds once, and stays finite where only a step of its
// spelling overflows.
#include <math.h>

#include "penguin/simplify/rewriter.h"

enum { TERMS = 4, SEARCH_DEPTH = 5 };

// A polynomial in x and a gate g: terms[j][i] multiplies g^j x^i.
typedef struct Polynomial {
  double terms[2][TERMS];
} Polynomial;

// activation(x) is `value`, where g = gate(argument). Matching polynomials rather than trees
// covers every order in which frameworks multiply and add the pieces.
typedef struct GatedActivation {
  ScalarOp activation, gate;
  Polynomial value, argument;
} GatedActivation;

#define SQRT_2_OVER_PI (M_2_SQRTPI * M_SQRT1_2)

static const GatedActivation GATED_ACTIVATIONS[] = {
    {SCALAR_SILU, SCALAR_SIGMOID, {{{0}, {0, 1}}}, {{{0, 1}}}},
    {SCALAR_GELU, SCALAR_ERF, {{{0, 0.5}, {0, 0.5}}}, {{{0, M_SQRT1_2}}}},
    {SCALAR_GELU, SCALAR_ERFC, {{{0}, {0, 0.5}}}, {{{0, -M_SQRT1_2}}}},
    {SCALAR_GELU_TANH,
     SCALAR_TANH,
     {{{0, 0.5}, {0, 0.5}}},
     {{{0, SQRT_2_OVER_PI, 0, SQRT_2_OVER_PI * 0.044715}}}},
};

typedef struct Expansion {
  const Rewriter *r;
  const Tensor *x;
  const Stmt *gate; // the first op met that is not arithmetic
} Expansion;

static bool multiply(Polynomial a, Polynomial b, Polynomial *product) {
  *product = (Polynomial){0};
  for (int m = 0; m < 2 * TERMS; m++)
    for (int n = 0; n < 2 * TERMS; n++) {
      double term = a.terms[m / TERMS][m % TERMS] * b.terms[n / TERMS][n % TERMS];
      int j = m / TERMS + n / TERMS, i = m % TERMS + n % TERMS;
      if (j < 2 && i < TERMS)
        product->terms[j][i] += term;
      else if (term != 0)
        return false;
    }
  return true;
}

// Like terms could cancel, and lose what the polynomial keeps: (x + 1e9) - 1e9 is not x.
static bool add_unlike_terms(Polynomial *sum, Polynomial b) {
  for (int j = 0; j < 2; j++)
    for (int i = 0; i < TERMS; i++) {
      if (sum->terms[j][i] != 0 && b.terms[j][i] != 0)
        return false;
      sum->terms[j][i] += b.terms[j][i];
    }
  return true;
}

// Whether its coefficients are of the size that the known spellings have. Factors that are far from
// 1 could overflow or underflow on the way, although their product is right.
static bool is_moderate(const Polynomial *p) {
  bool has_terms = false;
  for (int j = 0; j < 2; j++)
    for (int i = 0; i < TERMS; i++) {
      double size = fabs(p->terms[j][i]);
      if (size != 0 && !(size >= 0x1p-5 && size <= 2))
        return false;
      has_terms |= size != 0;
    }
  return has_terms;
}

static Polynomial constant(double value) { return (Polynomial){{{value}}}; }

static bool expand(Expansion *e, const Tensor *tensor, int depth, Polynomial *result);

static bool expand_op(Expansion *e, const Stmt *stmt, int depth, Polynomial *result) {
  Tensor *const *srcs = stmt->op.srcs.items;
  Polynomial a, b;
  switch (scalar_op_of(stmt)) {
  case SCALAR_ADD:
    return expand(e, srcs[0], depth, result) && expand(e, srcs[1], depth, &b) &&
           add_unlike_terms(result, b);
  case SCALAR_MULTIPLY:
    return expand(e, srcs[0], depth, &a) && expand(e, srcs[1], depth, &b) && multiply(a, b, result);
  case SCALAR_DIVIDE:
    return srcs[1]->kind == TENSOR_SPLAT && expand(e, srcs[0], depth, &a) &&
           multiply(a, constant(1 / scalar_to_double(srcs[1]->value)), result);
  case SCALAR_NEGATE: return expand(e, srcs[0], depth, &a) && multiply(a, constant(-1), result);
  case SCALAR_SQUARE: return expand(e, srcs[0], depth, &a) && multiply(a, a, result);
  case SCALAR_POWER:
    return is_splat_of(srcs[1], 3) && expand(e, srcs[0], depth, &a) && multiply(a, a, &b) &&
           multiply(a, b, result);
  default:
    e->gate = e->gate ? e->gate : stmt;
    *result = (Polynomial){{{0}, {1}}};
    return e->gate == stmt;
  }
}

static bool expand(Expansion *e, const Tensor *tensor, int depth, Polynomial *result) {
  if (tensor->kind == TENSOR_SPLAT) {
    *result = constant(scalar_to_double(tensor->value));
    return true;
  }
  if (tensor == e->x) {
    *result = (Polynomial){{{0, 1}}};
    return true;
  }
  const Stmt *stmt = produced_by(e->r, tensor, OP_ELEMENTWISE);
  return stmt && depth > 0 && expand_op(e, stmt, depth - 1, result) && is_moderate(result);
}

// Each coefficient may be off by `error` for each of the constants whose product it is.
static bool is_close(const Polynomial *found, const Polynomial *wanted, double error) {
  for (int j = 0; j < 2; j++)
    for (int i = 0; i < TERMS; i++) {
      double allowed = fabs(wanted->terms[j][i]) * error * (i > 1 ? 2 : 1);
      if (!(fabs(found->terms[j][i] - wanted->terms[j][i]) <= allowed))
        return false;
    }
  return true;
}

static Tensor *match_gated(Rewriter *r, const Stmt *product, Tensor *x) {
  Expansion e = {r, x};
  Polynomial value, argument;
  if (!expand_op(&e, product, SEARCH_DEPTH, &value) || !e.gate)
    return NULL;
  double rounding = ldexp(1, -1 - dtype_info(x->dtype)->mantissa_bits);
  for (int i = 0; i < COUNT_OF(GATED_ACTIVATIONS); i++) {
    const GatedActivation *known = &GATED_ACTIVATIONS[i];
    if (scalar_op_of(e.gate) == known->gate && is_close(&value, &known->value, 0) &&
        expand(&e, e.gate->op.srcs.items[0], SEARCH_DEPTH, &argument) &&
        is_close(&argument, &known->argument, known->gate == SCALAR_SIGMOID ? 0 : rounding))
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
  Tensor *found = NULL;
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
