// Types narrower than a byte. On the host each element has the low bits of a byte to itself, as in
// ml_dtypes. In HBM each row is packed, from the lowest bits up, and ends at a whole byte.
#pragma once

#include "support/context.h"
#include "support/shape.h"

static inline int elements_per_byte(DType dtype) { return 8 / dtype_bits(dtype); }
static inline int64_t row_length(Shape shape) {
  return shape.rank ? shape.dims[shape.rank - 1] : 1;
}

// The shape of its bytes in HBM. Any other type keeps its own.
Shape packed_shape(DType dtype, Shape shape);
// The array as uint8 in that shape; without data, if it has none.
HostArray array_packed(Context *context, const HostArray *array);
void array_unpack(const HostArray *packed, const HostArray *array);
