#include "support/sub_byte.h"

#include "support/numeric.h"

Shape packed_shape(DType dtype, Shape shape) {
  if (shape.rank && dtype_is_sub_byte(dtype))
    shape.dims[shape.rank - 1] = ceil_div(row_length(shape), elements_per_byte(dtype));
  return shape;
}

// Calls with constant `bits` and `packs` become tight loops.
static inline void move_rows(uint8_t *bytes, uint8_t *elements, Shape shape, int bits, bool packs) {
  int64_t length = row_length(shape), count = shape_elements(&shape);
  int lanes = 8 / bits, mask = (1 << bits) - 1;
  for (int64_t row = 0; row < count; row += length, bytes += ceil_div(length, lanes))
    for (int64_t i = 0; i < length; i++) {
      if (packs)
        bytes[i / lanes] |= (elements[row + i] & mask) << (i % lanes * bits);
      else
        elements[row + i] = bytes[i / lanes] >> (i % lanes * bits) & mask;
    }
}

static inline void move_array(const HostArray *packed, const HostArray *array, bool packs) {
  if (dtype_bits(array->dtype) == 4)
    move_rows(packed->data, array->data, array->shape, 4, packs);
  else
    move_rows(packed->data, array->data, array->shape, 2, packs);
}

HostArray array_packed(Context *context, const HostArray *array) {
  HostArray packed = {array->name, DTYPE_U8, packed_shape(array->dtype, array->shape)};
  if (array->data) {
    packed.data = context_alloc(context, host_array_bytes(&packed), 1);
    move_array(&packed, array, true);
  }
  return packed;
}

void array_unpack(const HostArray *packed, const HostArray *array) {
  move_array(packed, array, false);
}
