// Short lists of integers (extents, axes, strides), held in a Shape.
#pragma once

#include "support/shape.h"
#include "support/text.h"

Shape dims_range(int first, int count);
Shape dims_repeat(int64_t value, int count);
// -1 if it is absent.
int dims_find(Shape list, int64_t value);
bool dims_equal(Shape a, Shape b);
// list[positions[0]], list[positions[1]], ...
Shape dims_pick(Shape list, Shape positions);
// The axes below `rank` that are not in `axes`, ascending.
Shape dims_others(int rank, Shape axes);
Shape dims_inverse(Shape permutation);
// The row-major strides of a shape, in elements.
Shape dims_strides(Shape shape);
int64_t dims_product(Shape list);
// As "[2,3]".
void dims_print(Text *text, Shape list);

static inline Shape dims_with(Shape list, int position, int64_t value) {
  list.dims[position] = value;
  return list;
}
static inline Shape dims_without(Shape list, Shape positions) {
  return dims_pick(list, dims_others(list.rank, positions));
}
