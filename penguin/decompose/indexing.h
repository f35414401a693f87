// Addresses that depend on data.
#pragma once

#include "penguin/decompose/structural.h"

// The operands and keywords that INDIRECT_LOAD and INDIRECT_STORE share, and the window's shape.
typedef struct Addressing {
  Tensor *index;
  int64_t index_stride;
  Shape batch_strides, extents, strides;
  int64_t places; // every index is below it; 0 if that is not known
} Addressing;

Tensor *build_indirect_load(Builder *b, Tensor *source, const Addressing *at);
Tensor *build_indirect_store(Builder *b, Tensor *source, const Addressing *at, Tensor *updates);
// x's slices along an axis, at the places that an int32 vector lists.
Tensor *build_take(Builder *b, Tensor *x, int axis, Tensor *places);

// Where the windows of a gather or a scatter lie in its operand.
typedef struct Windows {
  Shape operand, extents; // one extent for each axis of the operand
  Shape batch;            // a window for each element of this shape
  // For each axis of the operand: the starts, of any integer type and of the batch's shape, or
  // NULL.
  Tensor *starts[MAX_RANK];
  Shape batch_strides; // how far each axis of the batch moves the window, in elements
} Windows;

// Sets all but the extents. Returns the operand's batching axes.
Shape read_windows(Builder *b, const Stmt *stmt, Tensor *indices, Windows *windows);
// Clamps each start so that the window fits. Its index is a splat if no window can move.
Addressing address_windows(Builder *b, const Windows *windows);
// Whether each window fits without clamping.
Tensor *build_windows_fit(Builder *b, const Windows *windows);
