// Finds a cotangent times the slope of an activation, however automatic differentiation has dealt
// the cotangent among the slope's terms.
#include "penguin/decompose/elementwise/formula.h"
#include "penguin/simplify/polynomial.h"

enum { GATE_DEPTH = 6, ARGUMENT_DEPTH = 5, SLOPE_DEPTH = 10 };

#define BELL_HEIGHT (SQRT_2_OVER_PI / 2)
#define CUBIC_SLOPE (3 * GELU_CUBIC * SQRT_2_OVER_PI)

static Value silu_slope(Value x) { return unary(SCALAR_SILU_DX, x); }
static Value gelu_slope(Value x) { return unary(SCALAR_GELU_DX, x); }

// The Scalar engine has no such function. Both differences share an instruction with their
// gradient, and no factor overflows before the square does.
static Value tanh_gelu_slope(Value x) {
  Value cubic = mul(sub(square(x), -1 / GELU_CUBIC), x);
  Value gate = unary(SCALAR_TANH, mul(cubic, GELU_CUBIC * SQRT_2_OVER_PI));
  Value bump = mul(sub(gate, 1), unary(SCALAR_GELU_TANH, x));
  Value steepness = add(mul(square(x), -CUBIC_SLOPE), -SQRT_2_OVER_PI);
  return add(mul(bump, steepness), add(mul(gate, 0.5), 0.5));
}

// formula(x) is `value`, whose gate is gate(argument).
typedef struct Slope {
  Formula1 *formula;
  ScalarOp gate;
  Polynomial value, argument;
} Slope;

static const Slope SLOPES[] = {
    {silu_slope, SCALAR_SIGMOID, {{{0}, {1, 1}, {0, -1}}}, {{{0, 1}}}},
    {gelu_slope, SCALAR_ERF, {{{0.5}, {0.5}, {0}, {0, BELL_HEIGHT}}}, {{{0, M_SQRT1_2}}}},
    {gelu_slope, SCALAR_ERFC, {{{0}, {0.5}, {0}, {0, BELL_HEIGHT}}}, {{{0, -M_SQRT1_2}}}},
    {tanh_gelu_slope,
     SCALAR_TANH,
     {{{0.5, BELL_HEIGHT, 0, CUBIC_SLOPE / 2}, {0.5}, {0, -BELL_HEIGHT, 0, -CUBIC_SLOPE / 2}}},
     {{{0, SQRT_2_OVER_PI, 0, SQRT_2_OVER_PI *GELU_CUBIC}}}},
};

typedef struct Gradient {
  Tensor *cotangent;
  Polynomial slope;
} Gradient;

static bool factor_op(Expansion *e, const Stmt *stmt, int depth, Gradient *gradient);

// What cannot be taken apart is the cotangent itself.
static Gradient factor_tensor(Expansion *e, Tensor *tensor, int depth) {
  const Stmt *stmt = produced_by(e->r, tensor, OP_ELEMENTWISE);
  Gradient gradient;
  if (stmt && depth > 0 && factor_op(e, stmt, depth - 1, &gradient))
    return gradient;
  return (Gradient){tensor, constant_polynomial(1)};
}

static bool factor_times(Expansion *e, Tensor *tensor, int depth, Polynomial by,
                         Gradient *gradient) {
  *gradient = factor_tensor(e, tensor, depth);
  return multiply_polynomials(e, gradient->slope, by, &gradient->slope);
}

static bool factor_op(Expansion *e, const Stmt *stmt, int depth, Gradient *gradient) {
  Tensor *const *srcs = stmt->op.srcs.items;
  ScalarOp op = scalar_op_of(stmt);
  Polynomial by = constant_polynomial(op == SCALAR_ADD ? 1 : -1);
  if (op == SCALAR_NEGATE)
    return factor_times(e, srcs[0], depth, by, gradient);
  for (int i = 0; op == SCALAR_MULTIPLY && i < 2; i++)
    if (expand(e, srcs[i], depth, &by))
      return factor_times(e, srcs[1 - i], depth, by, gradient);
  if (op != SCALAR_ADD && op != SCALAR_SUBTRACT)
    return false;
  Gradient first = factor_tensor(e, srcs[0], depth);
  return factor_times(e, srcs[1], depth, by, gradient) && gradient->cotangent == first.cotangent &&
         add_polynomial(e, &gradient->slope, first.slope);
}

static bool is_arithmetic(const Stmt *stmt) {
  ScalarOp op = scalar_op_of(stmt);
  return op == SCALAR_ADD || op == SCALAR_SUBTRACT || op == SCALAR_MULTIPLY || op == SCALAR_NEGATE;
}

// The x, at or behind `candidate`, of which the gate's operand is the slope's argument.
static Tensor *find_input(const Rewriter *r, const Stmt *gate, const Slope *slope,
                          Tensor *candidate, int depth) {
  Polynomial argument;
  if (expand(&(Expansion){r, candidate, gate}, gate->op.srcs.items[0], ARGUMENT_DEPTH, &argument) &&
      is_close(&argument, &slope->argument, rounding_of(candidate)))
    return candidate;
  const Stmt *stmt = produced_by(r, candidate, OP_ELEMENTWISE);
  Tensor *found = NULL;
  for (int i = 0; stmt && depth > 0 && !found && i < stmt->op.srcs.count; i++)
    found = find_input(r, gate, slope, stmt->op.srcs.items[i], depth - 1);
  return found;
}

static Tensor *match_slope(Rewriter *r, const Stmt *root, const Stmt *gate, const Slope *slope) {
  Tensor *x = find_input(r, gate, slope, gate->op.srcs.items[0], 2);
  Gradient gradient;
  if (!x || !factor_op(&(Expansion){r, x, gate, true}, root, SLOPE_DEPTH, &gradient) ||
      !is_close(&gradient.slope, &slope->value,
                slope->gate == SCALAR_SIGMOID ? 0 : 2 * rounding_of(x)))
    return NULL;
  return mul(slope->formula((Value){r->b, x}), ((Value){r->b, gradient.cotangent})).tensor;
}

// Tries each function that the root's arithmetic reads, from `stmt` back, as the gate.
static Tensor *match_gates(Rewriter *r, const Stmt *root, const Stmt *stmt, int depth) {
  Tensor *found = NULL;
  for (int i = 0; !found && i < COUNT_OF(SLOPES); i++)
    if (scalar_op_of(stmt) == SLOPES[i].gate)
      found = match_slope(r, root, stmt, &SLOPES[i]);
  for (int i = 0; !found && depth > 0 && is_arithmetic(stmt) && i < stmt->op.srcs.count; i++)
    found = match_gates(r, root, producer_of(r, stmt->op.srcs.items[i]), depth - 1);
  return found;
}

Tensor *match_gradient(Rewriter *r, const Stmt *stmt) {
  return is_arithmetic(stmt) ? match_gates(r, stmt, stmt, GATE_DEPTH) : NULL;
}
