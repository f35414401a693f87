// What is known about the terms of a sum: which follow a row's maximum, and which a mask hides.
#pragma once

#include "penguin/nest.h"

enum {
  MOST_MARGINS = 4,
  LEAST_LIMITED_ROW = 4096, // a shorter one is not worth stopping the engines to read a length
};

static inline bool node_is_map(const Node *node, ScalarOp op) {
  return node->kind == NODE_MAP && node->op == op;
}
static inline bool node_is_fold(const Node *node, ScalarOp op) {
  return node->kind == NODE_REDUCE && node->op == op;
}
static inline bool node_is_sum(const Node *node) {
  return node_is_fold(node, SCALAR_ADD) || (node->kind == NODE_CONTRACT && !node_is_packed(node));
}
// NaN for a node that is not a constant.
double node_constant(const Node *node);
// The value before any conversions between floats of 16 bits or more.
const Node *past_converts(const LoopNest *nest, const Node *node);
// Marks `node` and all that it is computed from, in an array of NEST_MAX_NODES.
void nest_mark_sources(const LoopNest *nest, const Node *node, bool *is_source);
bool nest_depends_on(const LoopNest *nest, const Node *node, const Node *source);
// Whether a reduction or contraction is among the node's sources.
bool nest_needs_folds(const LoopNest *nest, const Node *node);

// exp(score - shift), where one shift serves a row of scores.
typedef struct ShiftedExp {
  const Node *node, *score, *shift;
} ShiftedExp;

bool match_exponential(const LoopNest *nest, const Node *node, ShiftedExp *found);
// Whether the shift is the row's maximum, so that no result passes 1.
bool is_shifted_by_peak(const LoopNest *nest, const ShiftedExp *exponential);
// Finds one of which `node` is an elementwise function.
bool find_exponential(const LoopNest *nest, const Node *node, ShiftedExp *found);
// Whether a shift that is too low only scales the sum, by exp of the difference, and cannot make
// it overflow unless its terms nearly do. Such a sum can follow a running maximum.
bool sum_follows_peak(const LoopNest *nest, const Node *sum, const ShiftedExp *exponential);

// margin >= 0 ? kept : fill
typedef struct PositionMask {
  Access margin;
  const Node *kept, *fill;
} PositionMask;

// A test of an index's order; it holds where `margin` is not negative.
bool match_position_test(const LoopNest *nest, const Node *test, Access *margin);
// Makes a margin negative just where it was not.
void negate_margin(Access *margin);
bool match_position_mask(const LoopNest *nest, const Node *node, PositionMask *mask);

// A test of position against data, such as a length: it holds where margin + bound >= 0.
typedef struct Limit {
  Access margin;
  const Node *bound; // an int32 that needs no fold; NULL if there is no limit
} Limit;

// Finds one that must hold for the test to have that truth.
bool find_limit(const LoopNest *nest, const Node *test, bool truth, Limit *limit);

// A value is zero where any of the margins is negative. If `shift` is set, that holds only while it
// is at least `least_shift`, which is for the caller to check.
typedef struct Support {
  int count;
  Access margins[MOST_MARGINS];
  Limit limit; // and outside this
  const Node *shift;
  double least_shift;
} Support;

// These return the margin's index; -1 if it is absent, or there is no room for it.
int support_find_margin(const Support *support, const Access *margin);
int support_add_margin(Support *support, const Access *margin);
// Outside this, both values are zero.
Support support_common(const Support *a, const Support *b);

// What the caller can check.
typedef struct Checks {
  bool of_loads;    // a shift that needs no fold
  const Node *peak; // this one, if not NULL
} Checks;

// Of a value, or of the terms of a sum. Zero times an infinity or a NaN counts as zero.
Support nest_support(const LoopNest *nest, const Node *node, Checks checks);
// Whether a limit hides some of a long row whose maximum the nest finds.
bool nest_has_limit(const LoopNest *nest);
// Whether some support in the nest may rest on a check.
bool nest_hides_by_shift(const LoopNest *nest);
// The longest axis of a sum over exponentials of a contraction's results, along no axis of the main
// store; else -1. It is a row's own if the shift does not vary along it.
int nest_scored_axis(const LoopNest *nest, bool *is_rows_own);
