// Windows that slide over a padded tensor.
#pragma once

#include "penguin/decompose/combiner.h"

// Each list has an entry for each axis of the tensor.
typedef struct Window {
  Shape extents, strides, dilations;
  Shape low, high, interior; // the padding
} Window;

// One element, at every position of an unpadded tensor of that rank.
Window unit_window(int rank);
// Sets the low and high padding of `axes` from the op's `padding`.
void read_padding(const Stmt *stmt, Window *window, Shape axes);
Window window_of(Builder *b, const Stmt *stmt);
// `positions` is the shape of the results.
Tensors build_reduce_window(Builder *b, Reduction reduction, Window window, Shape positions);

// The axes of a STRIDED_VIEW in the making.
typedef struct ViewAxes {
  Shape extents, strides;
} ViewAxes;

// Returns the new axis.
static inline int view_add(Builder *b, ViewAxes *view, int64_t extent, int64_t stride) {
  dims_push(b, &view->extents, extent);
  dims_push(b, &view->strides, extent > 1 ? stride : 0);
  return view->extents.rank - 1;
}
