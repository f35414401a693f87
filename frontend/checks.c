// Types, shapes and lists of dimensions: reading them and holding ops to them.
#include "frontend/model_limits.h"
#include "frontend/op.h"

#include <inttypes.h>
#include <string.h>

void refuse(const Op *op, const char *code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *message = context_vformat(op->context, format, arguments);
  va_end(arguments);
  fail(op->context, &op->location, code, "%s: %s", op->name, message);
}

static DType read_element_type(const Op *op, const IrType *type) {
  if (type->dtype == DTYPE_NONE || type->dtype == DTYPE_TF32)
    refuse(op, NCC_UNSUPPORTED_SOURCE_TYPE,
           "a NeuronCore has no %s; use integers of 2, 4, 8, 16, 32 or 64 bits, or floats of 4, 8, "
           "16 or 32",
           type->element_text);
  if (!type->holds_double)
    return type->dtype;
  if (!op->printer->options->demote_f64)
    refuse(op, NCC_F64_IN_MODEL, "a NeuronCore has no %s; pass --demote-f64 to compute it in f32",
           type->element_text);
  return type->dtype == DTYPE_F64 ? DTYPE_F32 : DTYPE_C64;
}

static TensorType read_tensor_type(const Op *op, const IrType *type) {
  const char *text = type->text;
  if (!type->is_tensor)
    refuse(op, NCC_UNSUPPORTED_SOURCE_TYPE, "%s is not a tensor, a tuple or a token", text);
  if (type->is_dynamic)
    refuse(op, NCC_DYNAMIC_SHAPE, "%s has a dynamic shape; export the model with fixed sizes",
           text);
  if (strstr(text, "#sparse_tensor"))
    refuse(op, NCC_UNSUPPORTED_SOURCE_TYPE, "%s is sparse; export it as a dense tensor", text);
  TensorType tensor = {read_element_type(op, type)};
  tensor.shape = integers_as_dims(op, type->dims);
  require_size(op, &tensor.shape);
  return tensor;
}

TensorTypes type_leaves(const Op *op, const IrType *type) {
  int count = type->leaves.count;
  TensorTypes types = {NEW_ARRAY(op->context, TensorType, count), count, count};
  for (int i = 0; i < count; i++)
    types.items[i] = read_tensor_type(op, type->leaves.items[i]);
  return types;
}

TensorTypes types_of(const Op *op, HloValues values) {
  TensorTypes types = {NEW_ARRAY(op->context, TensorType, values.count), values.count,
                       values.count};
  for (int i = 0; i < values.count; i++)
    types.items[i] = value_type(values.items[i]);
  return types;
}

const TensorType *declared_type(const Op *op) {
  REQUIRE(op, op->declared.count == 1, "it has one result, not %d", op->declared.count);
  return op->declared.items;
}

const char *type_text(const Op *op, TensorType type) {
  Text text = text_create(op->context);
  text_puts(&text, "tensor<");
  for (int i = 0; i < type.shape.rank; i++)
    text_printf(&text, "%" PRId64 "x", type.shape.dims[i]);
  text_printf(&text, "%s>", dtype_info(type.dtype)->names[SPELLING_MLIR]);
  return text.data;
}

void require_operands(const Op *op, int count, int accepts) {
  REQUIRE(op, op->operands.count == count, "it takes %d operand%s, not %d", count,
          count == 1 ? "" : "s", op->operands.count);
  if (accepts && count)
    REQUIRE(op, accepts & type_set_of(operand(op, 0)->dtype), "it is not defined on %s",
            type_text(op, value_type(operand(op, 0))));
}

void require_type(const Op *op, const char *what, const HloValue *value, DType dtype,
                  const Shape *shape) {
  REQUIRE(op, value->dtype == dtype && dims_equal(value->shape, *shape), "%s is %s, but must be %s",
          what, type_text(op, value_type(value)), type_text(op, (TensorType){dtype, *shape}));
}

void require_types(const Op *op, const char *what, TensorTypes actual, TensorTypes expected) {
  REQUIRE(op, actual.count == expected.count, "it has %d %s%s, but must have %d", actual.count,
          what, actual.count == 1 ? "" : "s", expected.count);
  for (int i = 0; i < actual.count; i++) {
    const TensorType *is = &actual.items[i], *wanted = &expected.items[i];
    REQUIRE(op, is->dtype == wanted->dtype && dims_equal(is->shape, wanted->shape),
            "%s %d is %s, but must be %s", what, i, type_text(op, *is), type_text(op, *wanted));
  }
}

// Empty dimensions count as 1, so that no product of a tensor's dimensions can overflow.
void require_size(const Op *op, const Shape *shape) {
  int64_t elements = 1;
  for (int i = 0; i < shape->rank; i++) {
    REQUIRE(op, shape->dims[i] >= 0, "dimension %d would have the size %" PRId64, i,
            shape->dims[i]);
    if (shape->dims[i] > MAX_TENSOR_ELEMENTS / elements)
      refuse(op, NCC_MODEL_LIMIT, "the shape %s is past the limit of 2^40 elements",
             list_of(op, shape));
    elements *= shape->dims[i] ? shape->dims[i] : 1;
  }
}

void dims_append(const Op *op, Shape *dims, int64_t dim) {
  if (dims->rank == MAX_RANK)
    refuse(op, NCC_MODEL_LIMIT, "a tensor or a list may have at most %d dimensions", MAX_RANK);
  dims->dims[dims->rank++] = dim;
}

Shape integers_as_dims(const Op *op, Integers integers) {
  Shape dims = {0};
  FOR_EACH (integer, integers)
    dims_append(op, &dims, *integer);
  return dims;
}

Shape dims_extend(const Op *op, Shape first, Shape second) {
  for (int i = 0; i < second.rank; i++)
    dims_append(op, &first, second.dims[i]);
  return first;
}

Shape dims_outside(uint32_t set, int rank) {
  Shape dims = {0};
  for (int dim = 0; dim < rank; dim++)
    if (!dims_contain(set, dim))
      dims.dims[dims.rank++] = dim;
  return dims;
}

uint32_t dims_claim(const Op *op, const char *what, const Shape *dims, int rank, uint32_t set) {
  for (int i = 0; i < dims->rank; i++) {
    int64_t dim = dims->dims[i];
    REQUIRE(op, dim >= 0 && dim < rank, "%s has dimension %" PRId64 ", but the rank is %d", what,
            dim, rank);
    REQUIRE(op, !dims_contain(set, (int)dim), "%s uses dimension %" PRId64 " again", what, dim);
    set |= 1U << dim;
  }
  return set;
}

int64_t dilated_extent(const Op *op, int64_t size, int64_t dilation) {
  require_size(op, &(Shape){2, {size ? size - 1 : 0, dilation}});
  return size ? (size - 1) * dilation + 1 : 0;
}
