// Guards. Most of a formula's cost goes to operands that hardly occur: subnormals, infinities, huge
// angles. A guard is a core op that holds a quick formula's result beside the operands. Instruction
// selection checks that those are usual, and computes the nest again in full if they are not.
#pragma once

#include "penguin/builder.h"

// Of magnitudes: above `low`, and up to `high`. A `low` of zero is no bound.
typedef struct UsualRange {
  double low, high;
  bool takes_zero;
} UsualRange;

const UsualRange *usual_range(ScalarOp guard, int operand);
// Whether the op is a guard whose result, from usual operands, is NaN or within the range.
bool is_usual_result(ScalarOp op, const UsualRange *range);
// Whether a quick formula on that many elements pays for the branch after it.
bool guard_pays(ScalarOp guard, int64_t elements);
// The guard of the quick formula of float operands, in their type. An op of one operand ignores y.
Tensor *build_guarded(Builder *b, ScalarOp guard, Tensor *x, Tensor *y);
// What the guard stands for, by the formula that holds everywhere.
Tensor *build_in_full(Builder *b, ScalarOp guard, Tensor *x, Tensor *y);
