// How a reduction or a scatter merges two values: by a callable, or by a region.
#pragma once

#include "penguin/decompose/structural.h"

typedef struct Combiner {
  const Region *region; // NULL if `op` says it all
  ScalarOp op;
} Combiner;

// The fold that a region applies to one result's own two parameters, or SCALAR_OP_COUNT.
ScalarOp fold_of_result(const Region *region, int result);
// From the op's region of that index or, if it has none, from the callable under `keyword`.
Combiner combiner_of(Builder *b, const Stmt *stmt, int region, const char *keyword);
// Whether FOLD has it: it is associative and commutative, with an identity.
bool combiner_folds(const Combiner *combiner);
// `earlier` and `later` have a tensor for each operand of a variadic op.
Tensors build_combine(Builder *b, const Combiner *combiner, Tensors earlier, Tensors later);
// Rank 0.
Tensor *build_identity(Builder *b, ScalarOp op, DType dtype);

// What REDUCE and REDUCE_WINDOW have in common. The values have the types of the results.
typedef struct Reduction {
  Combiner combiner;
  Tensors values, initial;
} Reduction;

Reduction reduction_of(Builder *b, const Stmt *stmt);
// Whether it is a fold whose initial value changes nothing.
bool starts_from_identity(Builder *b, const Reduction *reduction);
// Reduces over `axes` in their row-major order, starting from the initial values.
Tensors build_reduce(Builder *b, const Reduction *reduction, Shape axes);

// SCALAR_MAXIMUM for the region of an argmax, SCALAR_MINIMUM for that of an argmin, and
// SCALAR_OP_COUNT for any other.
ScalarOp match_arg_extremum(Context *context, const Region *region);
