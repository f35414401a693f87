// Arithmetic on a tensor x and on functions of it, multiplied out. Comparing polynomials rather
// than trees covers every order in which frameworks multiply and add the pieces.
#pragma once

#include <math.h>

#include "penguin/simplify/rewriter.h"

#define SQRT_2_OVER_PI (M_2_SQRTPI * M_SQRT1_2)
#define GELU_CUBIC 0.044715

enum { POWERS = 4 };
// The gate is one function of x, such as a tanh. The bell is exp(-x^2 / 2).
enum { TIMES_ONE, TIMES_GATE, TIMES_GATE_SQUARED, TIMES_BELL, FACTORS };

// terms[j][i] multiplies factor j and x^i.
typedef struct Polynomial {
  double terms[FACTORS][POWERS];
} Polynomial;

typedef struct Expansion {
  const Rewriter *r;
  const Tensor *x;
  const Stmt *gate; // unless it is given, the first op met that is not arithmetic
  bool is_slope;    // as in a derivative, like terms may meet, and the bell may occur
} Expansion;

// All these fail if the result has terms that a Polynomial has not, or ones far from 1 in size.
bool expand(Expansion *e, const Tensor *tensor, int depth, Polynomial *result);
bool expand_op(Expansion *e, const Stmt *stmt, int depth, Polynomial *result);
bool multiply_polynomials(const Expansion *e, Polynomial a, Polynomial b, Polynomial *product);
bool add_polynomial(const Expansion *e, Polynomial *sum, Polynomial b);

static inline Polynomial constant_polynomial(double value) { return (Polynomial){{{value}}}; }
// The relative error of a constant of x's type.
static inline double rounding_of(const Tensor *x) {
  return ldexp(1, -1 - dtype_info(x->dtype)->mantissa_bits);
}
// The coefficients of x may be off by `error`, and those of its higher powers, which are products
// of more constants, by twice that.
bool is_close(const Polynomial *found, const Polynomial *wanted, double error);
