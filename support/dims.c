#include "support/dims.h"

Shape dims_range(int first, int count) {
  Shape list = {count};
  for (int i = 0; i < count; i++)
    list.dims[i] = first + i;
  return list;
}

Shape dims_repeat(int64_t value, int count) {
  Shape list = {count};
  for (int i = 0; i < count; i++)
    list.dims[i] = value;
  return list;
}

int dims_find(Shape list, int64_t value) {
  for (int i = 0; i < list.rank; i++)
    if (list.dims[i] == value)
      return i;
  return -1;
}

bool dims_equal(Shape a, Shape b) {
  for (int i = 0; i < a.rank && a.rank == b.rank; i++)
    if (a.dims[i] != b.dims[i])
      return false;
  return a.rank == b.rank;
}

Shape dims_pick(Shape list, Shape positions) {
  for (int i = 0; i < positions.rank; i++)
    positions.dims[i] = list.dims[positions.dims[i]];
  return positions;
}

Shape dims_others(int rank, Shape axes) {
  Shape others = {0};
  for (int axis = 0; axis < rank; axis++)
    if (dims_find(axes, axis) < 0)
      others.dims[others.rank++] = axis;
  return others;
}

Shape dims_inverse(Shape permutation) {
  Shape inverse = {permutation.rank};
  for (int i = 0; i < permutation.rank; i++)
    inverse.dims[permutation.dims[i]] = i;
  return inverse;
}

Shape dims_strides(Shape shape) {
  Shape strides = dims_repeat(1, shape.rank);
  for (int i = shape.rank - 1; i > 0; i--)
    strides.dims[i - 1] = strides.dims[i] * shape.dims[i];
  return strides;
}

int64_t dims_product(Shape list) { return shape_elements(&list); }

void dims_print(Text *text, Shape list) {
  text_puts(text, "[");
  for (int i = 0; i < list.rank; i++)
    text_printf(text, "%s%lld", i ? "," : "", (long long)list.dims[i]);
  text_puts(text, "]");
}
