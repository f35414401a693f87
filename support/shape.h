// Tensor shapes, and dense arrays on the host.
#pragma once

#include "support/dtype.h"

enum { MAX_RANK = 16 };

typedef struct Shape {
  int rank;
  int64_t dims[MAX_RANK];
} Shape;

static inline int64_t shape_elements(const Shape *shape) {
  int64_t elements = 1;
  for (int i = 0; i < shape->rank; i++)
    elements *= shape->dims[i];
  return elements;
}

// Row-major and little-endian.
typedef struct HostArray {
  const char *name;
  DType dtype;
  Shape shape;
  void *data;
} HostArray;

static inline int64_t host_array_bytes(const HostArray *array) {
  return shape_elements(&array->shape) * dtype_bytes(array->dtype);
}
