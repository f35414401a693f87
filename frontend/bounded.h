// Dimensions whose size is known only at run time, up to a bound. A tensor has room for the bound,
// and what lies past its size is unspecified.
#pragma once

#include "frontend/op.h"

// Calls the op's printer, so that it ignores what lies past its operands' sizes.
void print_with_sizes(Op *op);
// A copy of the value, in which that dimension has the size, an int32 scalar; or all of it, if
// NULL.
HloValue *with_size(Op *op, HloValue *value, int dim, HloValue *size);
// A static tensor that is zero past the sizes.
HloValue *padded_with_zeros(Op *op, HloValue *value);

static inline HloValue *size_of(const HloValue *value, int64_t dim) {
  return value->sizes ? value->sizes[dim] : NULL;
}
