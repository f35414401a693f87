// Convolutions, as dots of overlapping views.
#pragma once

#include "penguin/decompose/window.h"

// Where one tensor of a convolution keeps each of its axes. In the kernel, `batch` is the axis of
// output features.
typedef struct ConvLayout {
  int batch, feature;
  Shape spatial;
} ConvLayout;

typedef struct Convolution {
  ConvLayout input, kernel, output;
  Window window;  // over the input's axes
  Shape reversed; // the kernel's axes
  int64_t feature_groups, batch_groups, groups;
  bool is_depthwise;
  DType dtype; // of the result
} Convolution;

// `shape` is the result's.
Tensor *build_convolution(Builder *b, const Convolution *conv, Tensor *x, Tensor *kernel,
                          Shape shape);
// The same, without the products with the zeros between a dilated input's elements.
Tensor *build_convolution_by_phases(Builder *b, Convolution conv, Tensor *x, Tensor *kernel,
                                    Shape shape);

// A dot as a sum of products, which instruction selection may still give to the Tensor engine.
Tensor *sum_taps(Builder *b, DType dtype, Tensor *x, Tensor *kernel, const DotAxes *axes);
