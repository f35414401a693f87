// Constants: dense attributes, and the hex blobs that the rewrite kept in the source.
#include "frontend/model_limits.h"
#include "frontend/op.h"

#include <string.h>

// Elements as the model stores them, which for f64 is not how they are printed.
typedef struct Elements {
  uint8_t *bytes; // NULL if elided
  bool is_splat;
} Elements;

HloValue *constant_splat(const Op *op, Scalar element, const Shape *shape) {
  return value_create(op->context,
                      (HloValue){VALUE_SPLAT, element.dtype, *shape, .splat = element});
}

HloValue *constant_zero(const Op *op, DType dtype) {
  return constant_splat(op, (Scalar){dtype}, &(Shape){0});
}

Scalar constant_scalar(const Op *op, const IrAttribute *attribute) {
  REQUIRE(op, attribute->number.dtype, "an attribute must be a number of at most 64 bits");
  return attribute->number;
}

static Elements read_dense(const Op *op, const IrAttribute *attribute, int64_t count, int width) {
  count = attribute->is_splat ? 1 : count;
  return (Elements){count ? context_copy(op->context, attribute->dense, count, width) : NULL,
                    attribute->is_splat};
}

enum { HEX_BLOCK_BYTES = 64, HEX_BLOCK_DIGITS = 2 * HEX_BLOCK_BYTES };

// Of fixed length and free of branches, so that it vectorises: weights run to gigabytes.
static bool decode_hex_block(const uint8_t *restrict digits, uint8_t *restrict bytes) {
  uint8_t nibbles[HEX_BLOCK_DIGITS], invalid = 0;
  for (int i = 0; i < HEX_BLOCK_DIGITS; i++) {
    uint8_t number = digits[i] - '0', letter = (digits[i] | 0x20) - 'a';
    invalid |= (number > 9) & (letter > 5);
    nibbles[i] = number > 9 ? letter + 10 : number;
  }
  for (int i = 0; i < HEX_BLOCK_BYTES; i++)
    bytes[i] = nibbles[2 * i] << 4 | nibbles[2 * i + 1];
  return !invalid;
}

static uint8_t *decode_hex(const Op *op, TextSpan hex) {
  size_t blocks = hex.length / HEX_BLOCK_DIGITS;
  const uint8_t *digits = (const uint8_t *)hex.start;
  uint8_t *bytes = context_alloc(op->context, blocks + 1, HEX_BLOCK_BYTES), last[HEX_BLOCK_DIGITS];
  memset(last, '0', sizeof last);
  memcpy(last, digits + blocks * HEX_BLOCK_DIGITS, hex.length % HEX_BLOCK_DIGITS);
  for (size_t i = 0; i <= blocks; i++)
    if (hex.length % 2 || !decode_hex_block(i < blocks ? digits + i * HEX_BLOCK_DIGITS : last,
                                            bytes + i * HEX_BLOCK_BYTES))
      refuse(op, NCC_MLIR_SYNTAX, "its data is not a whole number of hex bytes");
  return bytes;
}

// Older MLIR packs eight to a byte; newer MLIR and resources give each its own.
static Elements unpack_bools(const Op *op, uint8_t *bytes, int64_t size, int64_t count) {
  bool is_packed = size != count && size == (count + 7) / 8;
  uint8_t *bools = is_packed ? context_alloc(op->context, count, 1) : bytes;
  for (int64_t i = 0; i < (is_packed ? count : size); i++)
    bools[i] = is_packed ? bytes[i / 8] >> (i % 8) & 1 : bytes[i] != 0;
  return (Elements){bools, !is_packed && size == 1};
}

static Elements read_blob(const Op *op, const IrAttribute *attribute, int64_t count, int width) {
  TextSpan hex = attribute->hex;
  if (!hex.start)
    return (Elements){0}; // elided, or a reference to weights in another file
  int64_t size = (int64_t)hex.length / 2;
  bool is_bool = attribute->type->dtype == DTYPE_BOOL;
  uint8_t *bytes = decode_hex(op, hex);
  REQUIRE(op, size == count * width || size == width || (is_bool && size == (count + 7) / 8),
          "its data has %zu bytes, which does not fit %s", hex.length / 2, attribute->type->text);
  return is_bool ? unpack_bools(op, bytes, size, count) : (Elements){bytes, size == width};
}

static void demote_in_place(uint8_t *bytes, int64_t count) {
  for (int64_t i = 0; i < count; i++)
    scalar_store(scalar_convert(scalar_load(DTYPE_F64, bytes + i * sizeof(double)), DTYPE_F32),
                 bytes + i * sizeof(float));
}

static HloValue *read_constant(const Op *op, const IrAttribute *attribute) {
  REQUIRE(op, attribute->dialect || attribute->kind == IR_DENSE,
          "its value must be a dense constant");
  REQUIRE(op, attribute->type->is_tensor, "its value must be a tensor");
  const TensorType *type = type_leaves(op, attribute->type).items;
  bool is_demoted = attribute->type->holds_double;
  int width = dtype_bytes(type->dtype) * (is_demoted ? 2 : 1);
  int64_t count = shape_elements(&type->shape);
  Elements elements = (attribute->dialect ? read_blob : read_dense)(op, attribute, count, width);
  count = elements.is_splat ? 1 : count;
  if (is_demoted && elements.bytes)
    demote_in_place(elements.bytes, count * width / (int)sizeof(double));
  if (!count)
    return constant_splat(op, (Scalar){type->dtype}, &type->shape);
  if (count == 1 && elements.bytes)
    return constant_splat(op, scalar_load(type->dtype, elements.bytes), &type->shape);
  return value_create(op->context,
                      (HloValue){VALUE_CONSTANT, type->dtype, type->shape, .data = elements.bytes});
}

HloValue *constant_read(const Op *op, const IrAttribute *attribute) {
  REQUIRE(op, attribute->kind, "the attribute value is missing");
  HloValue *value = pointer_map_get(&op->printer->constants, attribute);
  if (!value) {
    value = read_constant(op, attribute);
    pointer_map_set(op->context, &op->printer->constants, attribute, value);
  }
  return value;
}

static Scalar constant_element(const Op *op, const char *what, const HloValue *value,
                               int64_t index) {
  if (value->kind == VALUE_SPLAT)
    return value->splat;
  if (!value->data)
    refuse(op, NCC_DYNAMIC_SHAPE, "%s must be a constant; export the model with fixed sizes", what);
  return scalar_load(value->dtype, (const char *)value->data + index * dtype_bytes(value->dtype));
}

Integers constant_integers(const Op *op, const char *what, const HloValue *value) {
  int64_t count = shape_elements(&value->shape);
  REQUIRE(op, dtype_is_integer(value->dtype) || value->dtype == DTYPE_BOOL, "%s must hold integers",
          what);
  REQUIRE(op, count <= MAX_TUPLE_LEAVES, "%s has too many entries", what);
  Integers integers = {0};
  for (int64_t i = 0; i < count; i++)
    integers_append(op, what, &integers, scalar_to_int(constant_element(op, what, value, i)));
  return integers;
}
