#include "runtime/arrays.h"
#include "support/dims.h"
#include "support/sub_byte.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const char *short_type_name(DType dtype) {
  const char *name = dtype_info(dtype)->names[SPELLING_MLIR];
  return name ? name : dtype_name(dtype);
}

const char *array_type_text(Context *context, const HostArray *array) {
  Text text = text_create(context);
  text_puts(&text, short_type_name(array->dtype));
  dims_print(&text, array->shape);
  return text.data;
}

static DType find_type(Context *context, const char *name) {
  DType dtype = dtype_find(SPELLING_MLIR, name);
  if (!dtype)
    dtype = dtype_find(SPELLING_PENGUIN, name);
  if (!dtype && name[0] == 'u') // XLA's u8 is MLIR's ui8
    dtype = dtype_find(SPELLING_MLIR, context_format(context, "ui%s", name + 1));
  return dtype;
}

bool array_type_parse(Context *context, const char *text, HostArray *array) {
  const char *equals = strchr(text, '=');
  *array = (HostArray){equals ? context_strndup(context, text, equals - text) : NULL};
  const char *type = equals ? equals + 1 : text, *at = strchr(type, '[');
  if (!at)
    return false;
  array->dtype = find_type(context, context_strndup(context, type, at - type));
  at++;
  while (isdigit((unsigned char)*at) && array->shape.rank < MAX_RANK) {
    char *end = NULL;
    array->shape.dims[array->shape.rank++] = strtoll(at, &end, 10);
    at = end + strspn(end, ", ");
  }
  return array->dtype && !strcmp(at, "]") && array_checked_bytes(array) >= 0;
}

int64_t array_checked_bytes(const HostArray *array) {
  int64_t bound = dtype_bytes(array->dtype); // which leaves out zeros, so no product overflows
  for (int d = 0; d < array->shape.rank; d++) {
    int64_t size = array->shape.dims[d];
    if (size < 0 || (size && __builtin_mul_overflow(bound, size, &bound)))
      return -1;
  }
  return host_array_bytes(array);
}

int64_t array_stored_bytes(const HostArray *array) {
  return dims_product(packed_shape(array->dtype, array->shape)) * dtype_bytes(array->dtype);
}

bool array_same_shape(const HostArray *a, const HostArray *b) {
  return dims_equal(a->shape, b->shape);
}

bool array_same_type(const HostArray *a, const HostArray *b) {
  return a->dtype == b->dtype && array_same_shape(a, b);
}

DType saved_type(DType dtype) {
  if (dtype_is_integer(dtype) && dtype_is_sub_byte(dtype))
    return dtype_is_signed(dtype) ? DTYPE_I8 : DTYPE_U8;
  return dtype_is_float(dtype) && dtype != DTYPE_F16 && dtype != DTYPE_F64 ? DTYPE_F32 : dtype;
}

HostArray array_as_real(const HostArray *array) {
  HostArray real = *array;
  if (!dtype_is_complex(array->dtype))
    return real;
  real.dtype = array->dtype == DTYPE_C64 ? DTYPE_F32 : DTYPE_F64;
  if (!real.shape.rank)
    real.shape = (Shape){1, {1}};
  real.shape.dims[real.shape.rank - 1] *= 2;
  return real;
}

Scalar array_element(const HostArray *array, int64_t index) {
  return scalar_load(array->dtype, (const char *)array->data + index * dtype_bytes(array->dtype));
}

void array_convert_part(const HostArray *array, int64_t first, int64_t count, DType dtype,
                        void *to) {
  if (array->dtype == dtype && count) {
    memcpy(to, (const char *)array->data + first * dtype_bytes(dtype), count * dtype_bytes(dtype));
    return;
  }
  if (array->dtype == DTYPE_BF16 && dtype == DTYPE_F32) { // the usual case, and only a shift
    for (int64_t i = 0; i < count; i++) {
      uint32_t bits = (uint32_t)((const uint16_t *)array->data)[first + i] << 16;
      memcpy((char *)to + i * sizeof bits, &bits, sizeof bits);
    }
    return;
  }
  for (int64_t i = 0, size = dtype_bytes(dtype); i < count; i++)
    scalar_store(scalar_convert(array_element(array, first + i), dtype), (char *)to + i * size);
}

HostArray array_convert(Context *context, const HostArray *array, DType dtype) {
  HostArray result = {array->name, dtype, array->shape};
  result.data = context_alloc(context, shape_elements(&array->shape), dtype_bytes(dtype));
  HostArray from = array_as_real(array);
  array_convert_part(&from, 0, shape_elements(&from.shape), array_as_real(&result).dtype,
                     result.data);
  return result;
}

static int64_t count_bools(const HostArray *array) {
  return array->dtype == DTYPE_BOOL && array->data ? shape_elements(&array->shape) : 0;
}

void *array_copy_bools(const HostArray *array, void *to) {
  for (int64_t i = 0, count = count_bools(array); i < count; i++)
    ((uint8_t *)to)[i] = ((const uint8_t *)array->data)[i] != 0;
  return to;
}

void array_normalize_bools(Context *context, HostArray *array) {
  uint8_t seen = 0;
  for (int64_t i = 0, count = count_bools(array); i < count; i++)
    seen |= ((const uint8_t *)array->data)[i];
  if (seen > 1)
    array->data = array_copy_bools(array, context_alloc(context, count_bools(array), 1));
}

const char *array_index_text(Context *context, const Shape *shape, int64_t index) {
  Shape position = {shape->rank};
  for (int d = shape->rank - 1; d >= 0; d--) {
    position.dims[d] = index % shape->dims[d];
    index /= shape->dims[d];
  }
  Text text = text_create(context);
  dims_print(&text, position);
  return text.data;
}

void array_print_element(Text *text, const HostArray *array, int64_t index) {
  HostArray real = array_as_real(array);
  if (real.dtype != array->dtype)
    text_printf(text, "%.9g%+.9gj", scalar_to_double(array_element(&real, 2 * index)),
                scalar_to_double(array_element(&real, 2 * index + 1)));
  else if (dtype_is_float(array->dtype))
    text_printf(text, "%.9g", scalar_to_double(array_element(array, index)));
  else if (dtype_is_signed(array->dtype))
    text_printf(text, "%lld", (long long)scalar_to_int(array_element(array, index)));
  else
    text_printf(text, "%llu", (unsigned long long)array_element(array, index).bits);
}

static void print_dimension(Text *text, const HostArray *array, int dimension, int64_t outer) {
  enum { WHOLE_LIMIT = 1000, EDGE = 3 }; // numpy's
  if (dimension == array->shape.rank) {
    array_print_element(text, array, outer);
    return;
  }
  int64_t size = array->shape.dims[dimension];
  bool is_cut = shape_elements(&array->shape) > WHOLE_LIMIT && size > 2 * EDGE;
  text_puts(text, "[");
  for (int64_t i = 0; i < size; i++) {
    if (i && dimension + 1 == array->shape.rank)
      text_puts(text, ", ");
    else if (i)
      text_printf(text, ",\n%*s", dimension + 1, "");
    if (is_cut && i == EDGE) {
      text_puts(text, "...");
      i = size - EDGE - 1;
    } else {
      print_dimension(text, array, dimension + 1, outer * size + i);
    }
  }
  text_puts(text, "]");
}

void array_print(Text *text, const HostArray *array) {
  if (shape_elements(&array->shape))
    print_dimension(text, array, 0, 0);
  else
    text_puts(text, "[]");
}

// SplitMix64, by Steele, Lea and Flood.
static uint64_t next_random(uint64_t *state) {
  uint64_t z = *state += 0x9E3779B97F4A7C15;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
  return z ^ (z >> 31);
}

enum { PALETTE_SIZE = 4096 };

// The values that an element of any type but float32 is drawn from.
static uint64_t palette_entry(DType dtype, int index) {
  if (dtype == DTYPE_F8E8M0FNU) // which has no sign and no zero
    return scalar_from_double(dtype, 2.0 * (index + 1) / PALETTE_SIZE).bits;
  if (dtype_is_float(dtype))
    return scalar_from_double(dtype, 2.0 * index / PALETTE_SIZE - 1).bits;
  return index % (dtype == DTYPE_BOOL ? 2 : dtype_bits(dtype) == 2 ? 4 : 16);
}

void array_randomize(HostArray *array, uint64_t seed, uint64_t stream) {
  uint64_t state = next_random(&seed) + stream;
  state = next_random(&state);
  HostArray real = array_as_real(array);
  int64_t count = shape_elements(&real.shape), size = dtype_bytes(real.dtype);
  if (real.dtype == DTYPE_F32) {
    for (int64_t i = 0; i < count; i++)
      ((float *)real.data)[i] = (float)(int32_t)(next_random(&state) >> 40) * 0x1p-23F - 1;
    return;
  }
  uint64_t palette[PALETTE_SIZE];
  for (int i = 0; i < PALETTE_SIZE; i++)
    palette[i] = palette_entry(real.dtype, i);
  for (int64_t i = 0; i < count; i++) {
    uint64_t bits = palette[next_random(&state) % PALETTE_SIZE];
    if (size == sizeof(uint16_t))
      ((uint16_t *)real.data)[i] = bits;
    else
      memcpy((char *)real.data + i * size, &bits, size);
  }
}

HostArray *arrays_allocate(Context *context, const HostArrays *types) {
  HostArray *arrays = context_copy(context, types->items, types->count, sizeof *arrays);
  for (int i = 0; i < types->count; i++)
    arrays[i].data = context_alloc(context, host_array_bytes(&arrays[i]), 1);
  return arrays;
}

TongaArray export_array(const HostArray *array) {
  return (TongaArray){array->name, dtype_name(array->dtype), array->shape.rank, array->shape.dims,
                      array->data};
}

const TongaArray *export_arrays(Context *context, const HostArrays *arrays) {
  TongaArray *exported = NEW_ARRAY(context, TongaArray, arrays->count);
  for (int i = 0; i < arrays->count; i++)
    exported[i] = export_array(&arrays->items[i]);
  return exported;
}
