// Sorting, as its decomposers and the scatter's use it.
#pragma once

#include "penguin/decompose/structural.h"

// For integer keys of one shape [rows, length], the most significant first: the positions, as
// int32, that put each row in stable ascending order.
Tensor *build_order(Builder *b, Tensors keys);
// Integers that ascend as x does, or descends. Floats take the total order if asked; otherwise
// both zeros are equal, and every NaN is greatest.
Tensor *build_key(Builder *b, Tensor *x, bool descends, bool is_total);
// Keys whose lexicographic order is the comparator's; none if it is not known to have such keys.
Tensors build_comparator_keys(Builder *b, const Region *comparator, Tensors operands);
