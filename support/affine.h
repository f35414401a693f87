// Quasi-affine expressions over loop axes and sequencer registers.
//
// Expressions are immutable and kept as a sorted sum, so equal forms compare equal. Constructors
// simplify with the ranges of the axes, so a result holds only while its axes are in range.
#pragma once

#include "support/context.h"
#include "support/text.h"

typedef struct AffineExpr AffineExpr;

// for (name: range(lb, ub, stride)), with a positive stride. Immutable.
// It is a DynamicAxis if a bound reads a register.
typedef struct AffineAxis {
  int id; // unique in its function; indexes AffineValues.axes
  const char *name;
  const AffineExpr *lb, *ub;
  int64_t stride;
} AffineAxis;

typedef enum AffineTermKind {
  TERM_AXIS,
  TERM_REGISTER,
  TERM_FLOOR_DIV, // floor(left / divisor)
  TERM_MODULO,    // left mod divisor, never negative
  TERM_MIN,
  TERM_MAX
} AffineTermKind;

typedef struct AffineTerm {
  AffineTermKind kind;
  int64_t coefficient;
  const AffineExpr *left;
  union {
    const AffineAxis *axis;
    int reg;
    int64_t divisor;
    const AffineExpr *right;
  };
} AffineTerm;

// Inclusive bounds; a register may hold any 32-bit signed value.
typedef struct Interval {
  int64_t low, high;
} Interval;

struct AffineExpr {
  int64_t constant;
  Interval range;
  int term_count;
  bool uses_registers;
  AffineTerm terms[];
};

// expr >= 0, or expr == 0.
typedef struct AffinePredicate {
  const AffineExpr *expr;
  bool is_equality;
} AffinePredicate;

typedef struct AffineValues {
  const int64_t *axes, *registers;
} AffineValues;

const AffineExpr *affine_constant(Context *context, int64_t value);
const AffineExpr *affine_axis(Context *context, const AffineAxis *axis);
const AffineExpr *affine_register(Context *context, int reg);
const AffineExpr *affine_add(Context *context, const AffineExpr *a, const AffineExpr *b);
const AffineExpr *affine_sub(Context *context, const AffineExpr *a, const AffineExpr *b);
// a + scale * b
const AffineExpr *affine_add_scaled(Context *context, const AffineExpr *a, const AffineExpr *b,
                                    int64_t scale);
const AffineExpr *affine_offset(Context *context, const AffineExpr *a, int64_t offset);
const AffineExpr *affine_scale(Context *context, const AffineExpr *a, int64_t scale);
const AffineExpr *affine_floor_div(Context *context, const AffineExpr *a, int64_t divisor);
const AffineExpr *affine_modulo(Context *context, const AffineExpr *a, int64_t divisor);
const AffineExpr *affine_min(Context *context, const AffineExpr *a, const AffineExpr *b);
const AffineExpr *affine_max(Context *context, const AffineExpr *a, const AffineExpr *b);
// The range of a - b.
Interval affine_difference_range(Context *context, const AffineExpr *a, const AffineExpr *b);

// Rebuilds expr with each axis replaced by what `replacement` returns; NULL keeps the axis.
const AffineExpr *affine_map_axes(Context *context, const AffineExpr *expr,
                                  const AffineExpr *(*replacement)(const AffineAxis *, void *),
                                  void *data);
// The same sum over other axes, which have the ranges and the order of ids of those they replace.
const AffineExpr *affine_rename_axes(Context *context, const AffineExpr *expr,
                                     const AffineAxis *(*rename)(const AffineAxis *, void *),
                                     void *data);

static inline bool affine_is_constant(const AffineExpr *expr) { return expr->term_count == 0; }
// NULL counts as 0.
static inline bool affine_is_number(const AffineExpr *expr, int64_t value) {
  return expr ? affine_is_constant(expr) && expr->constant == value : value == 0;
}
bool affine_equal(const AffineExpr *a, const AffineExpr *b);
// These two ignore coefficients.
bool affine_terms_match(const AffineTerm *a, const AffineTerm *b);
Interval affine_term_range(const AffineTerm *term);
bool affine_uses_axis(const AffineExpr *expr, const AffineAxis *axis);
// The same, for what a quotient, remainder, minimum or maximum holds. False for any other term.
bool affine_inside_uses_axis(const AffineTerm *term, const AffineAxis *axis);
// A bit for each register that is read.
uint64_t affine_registers(const AffineExpr *expr);
uint64_t affine_term_registers(const AffineTerm *term);
static inline bool affine_uses_registers(const AffineExpr *expr) { return expr->uses_registers; }
int64_t affine_evaluate(const AffineExpr *expr, const AffineValues *values);
// Python syntax: axes by name, registers as r0, r1, ...
void affine_print(Text *text, const AffineExpr *expr);
