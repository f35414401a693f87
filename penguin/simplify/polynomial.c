#include "penguin/simplify/polynomial.h"

// Whether its coefficients are of the size that the known spellings have. Factors that are far from
// 1 could overflow or underflow on the way, although their product is right.
static bool is_moderate(const Expansion *e, const Polynomial *p) {
  double least = e->is_slope ? 0x1p-6 : 0x1p-5, most = e->is_slope ? 3 : 2;
  bool has_terms = false;
  for (int j = 0; j < FACTORS; j++)
    for (int i = 0; i < POWERS; i++) {
      double size = fabs(p->terms[j][i]);
      if (size != 0 && !(size >= least && size <= most))
        return false;
      has_terms |= size != 0;
    }
  return has_terms;
}

bool multiply_polynomials(const Expansion *e, Polynomial a, Polynomial b, Polynomial *product) {
  *product = (Polynomial){0};
  for (int m = 0; m < FACTORS * POWERS; m++)
    for (int n = 0; n < FACTORS * POWERS && a.terms[m / POWERS][m % POWERS] != 0; n++) {
      double term = a.terms[m / POWERS][m % POWERS] * b.terms[n / POWERS][n % POWERS];
      int j = m / POWERS + n / POWERS, i = m % POWERS + n % POWERS;
      if ((j < TIMES_BELL || m < POWERS || n < POWERS) && i < POWERS)
        product->terms[j][i] += term;
      else if (term != 0)
        return false;
    }
  return is_moderate(e, product);
}

// Like terms could cancel, and lose what the polynomial keeps: (x + 1e9) - 1e9 is not x.
bool add_polynomial(const Expansion *e, Polynomial *sum, Polynomial b) {
  for (int j = 0; j < FACTORS; j++)
    for (int i = 0; i < POWERS; i++) {
      if (sum->terms[j][i] != 0 && b.terms[j][i] != 0 && !(e->is_slope && j != TIMES_ONE))
        return false;
      sum->terms[j][i] += b.terms[j][i];
    }
  return is_moderate(e, sum);
}

static bool expand_function(Expansion *e, const Stmt *stmt, int depth, Polynomial *result) {
  static const Polynomial EXPONENT = {{{0, 0, -0.5}}};
  if (e->is_slope && scalar_op_of(stmt) == SCALAR_EXP) {
    bool is_bell = expand(e, stmt->op.srcs.items[0], depth, result) &&
                   is_close(result, &EXPONENT, rounding_of(e->x));
    *result = (Polynomial){{[TIMES_BELL] = {1}}};
    return is_bell;
  }
  e->gate = e->gate ? e->gate : stmt;
  *result = (Polynomial){{[TIMES_GATE] = {1}}};
  return e->gate == stmt;
}

static bool expand_times(Expansion *e, const Tensor *tensor, int depth, double factor,
                         Polynomial *result) {
  return expand(e, tensor, depth, result) &&
         multiply_polynomials(e, *result, constant_polynomial(factor), result);
}

bool expand_op(Expansion *e, const Stmt *stmt, int depth, Polynomial *result) {
  Tensor *const *srcs = stmt->op.srcs.items;
  Polynomial a, b;
  switch (scalar_op_of(stmt)) {
  case SCALAR_ADD:
    return expand(e, srcs[0], depth, result) && expand(e, srcs[1], depth, &b) &&
           add_polynomial(e, result, b);
  case SCALAR_SUBTRACT:
    return expand(e, srcs[0], depth, result) && expand_times(e, srcs[1], depth, -1, &b) &&
           add_polynomial(e, result, b);
  case SCALAR_MULTIPLY:
    return expand(e, srcs[0], depth, &a) && expand(e, srcs[1], depth, &b) &&
           multiply_polynomials(e, a, b, result);
  case SCALAR_DIVIDE:
    return srcs[1]->kind == TENSOR_SPLAT &&
           expand_times(e, srcs[0], depth, 1 / scalar_to_double(srcs[1]->value), result);
  case SCALAR_NEGATE: return expand_times(e, srcs[0], depth, -1, result);
  case SCALAR_SQUARE: return expand(e, srcs[0], depth, &a) && multiply_polynomials(e, a, a, result);
  case SCALAR_POWER:
    return is_splat_of(srcs[1], 3) && expand(e, srcs[0], depth, &a) &&
           multiply_polynomials(e, a, a, &b) && multiply_polynomials(e, a, b, result);
  default: return expand_function(e, stmt, depth, result);
  }
}

bool expand(Expansion *e, const Tensor *tensor, int depth, Polynomial *result) {
  if (tensor->kind == TENSOR_SPLAT) {
    *result = constant_polynomial(scalar_to_double(tensor->value));
    return true;
  }
  if (tensor == e->x) {
    *result = (Polynomial){{{0, 1}}};
    return true;
  }
  const Stmt *stmt = produced_by(e->r, tensor, OP_ELEMENTWISE);
  return stmt && depth > 0 && expand_op(e, stmt, depth - 1, result);
}

bool is_close(const Polynomial *found, const Polynomial *wanted, double error) {
  for (int j = 0; j < FACTORS; j++)
    for (int i = 0; i < POWERS; i++) {
      double allowed = fabs(wanted->terms[j][i]) * error * (i > 1 ? 2 : i);
      if (!(fabs(found->terms[j][i] - wanted->terms[j][i]) <= allowed))
        return false;
    }
  return true;
}
