// Types, shapes and lists of dimensions: reading them and holding ops to them.
#include "frontend/model_limits.h"
#include "frontend/printer.h"

#include <inttypes.h>
#include <string.h>

void refuse(const Op *op, const char *code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *message = context_vformat(op->context, format, arguments);
  va_end(arguments);
  fail(op->context, &op->location, code, "%s: %s", op->name, message);
}

static DType read_element_type(const Op *op, MlirType type) {
  if (mlirTypeIsAIndex(type))
    return DTYPE_I64;
  const char *name = mlir_type_text(op->context, type);
  DType dtype = dtype_find(SPELLING_MLIR, name + (strncmp(name, "si", 2) == 0));
  if (dtype == DTYPE_NONE || dtype == DTYPE_TF32)
    refuse(op, NCC_UNSUPPORTED_SOURCE_TYPE,
           "a NeuronCore has no %s; use integers of 8 to 64 bits, or floats of 8 to 32", name);
  if (dtype != DTYPE_F64 && dtype != DTYPE_C128)
    return dtype;
  if (!op->printer->options->demote_f64)
    refuse(op, NCC_F64_IN_MODEL, "a NeuronCore has no %s; pass --demote-f64 to compute it in f32",
           name);
  return dtype == DTYPE_F64 ? DTYPE_F32 : DTYPE_C64;
}

static TensorType read_tensor_type(const Op *op, MlirType type) {
  const char *text = mlir_type_text(op->context, type);
  if (!mlirTypeIsATensor(type))
    refuse(op, NCC_UNSUPPORTED_SOURCE_TYPE, "%s is not a tensor, a tuple or a token", text);
  if (!mlirShapedTypeHasStaticShape(type))
    refuse(op, NCC_DYNAMIC_SHAPE, "%s has a dynamic shape; export the model with fixed sizes",
           text);
  if (strstr(text, "#sparse_tensor"))
    refuse(op, NCC_UNSUPPORTED_SOURCE_TYPE, "%s is sparse; export it as a dense tensor", text);
  TensorType tensor = {read_element_type(op, mlirShapedTypeGetElementType(type))};
  for (int i = 0; i < mlirShapedTypeGetRank(type); i++)
    dims_append(op, &tensor.shape, mlirShapedTypeGetDimSize(type, i));
  require_size(op, &tensor.shape);
  return tensor;
}

static bool is_token(MlirType type) {
  if (!mlirTypeIsAOpaque(type))
    return false;
  MlirStringRef name = mlirOpaqueTypeGetData(type);
  return span_equals((Span){name.data, name.length}, "token");
}

static TensorTypes nested_leaves(const Op *op, MlirType type, int depth) {
  TensorTypes *leaves = pointer_map_get(&op->printer->types, type.ptr);
  if (leaves)
    return *leaves;
  leaves = NEW(op->context, TensorTypes);
  if (mlirTypeIsATuple(type)) {
    for (int i = 0; i < mlirTupleTypeGetNumTypes(type); i++) {
      if (depth > MAX_SYNTAX_DEPTH || leaves->count > MAX_TUPLE_LEAVES)
        refuse(op, NCC_MODEL_LIMIT, "a tuple nests more than %d deep or holds more than %d tensors",
               MAX_SYNTAX_DEPTH, MAX_TUPLE_LEAVES);
      TensorTypes element = nested_leaves(op, mlirTupleTypeGetType(type, i), depth + 1);
      FOR_EACH (leaf, element)
        PUSH(op->context, *leaves, *leaf);
    }
  } else if (!is_token(type)) {
    PUSH(op->context, *leaves, read_tensor_type(op, type));
  }
  pointer_map_set(op->context, &op->printer->types, type.ptr, leaves);
  return *leaves;
}

TensorTypes type_leaves(const Op *op, MlirType type) { return nested_leaves(op, type, 0); }

TensorTypes block_argument_types(const Op *op, MlirBlock block) {
  TensorTypes types = {0};
  for (int i = 0; i < mlirBlockGetNumArguments(block); i++) {
    TensorTypes leaves = type_leaves(op, mlirValueGetType(mlirBlockGetArgument(block, i)));
    FOR_EACH (leaf, leaves)
      PUSH(op->context, types, *leaf);
  }
  return types;
}

TensorTypes types_of(const Op *op, Values values) {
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

int type_set_of(DType dtype) {
  if (dtype == DTYPE_BOOL)
    return ON_BOOL;
  if (dtype == DTYPE_C64)
    return ON_COMPLEX;
  return dtype_is_float(dtype) ? ON_FLOAT : ON_INTEGER;
}

void require_operands(const Op *op, int count, int accepts) {
  REQUIRE(op, op->operands.count == count, "it takes %d operand%s, not %d", count,
          count == 1 ? "" : "s", op->operands.count);
  if (accepts && count)
    REQUIRE(op, accepts & type_set_of(operand(op, 0)->dtype), "it is not defined on %s",
            type_text(op, value_type(operand(op, 0))));
}

void require_type(const Op *op, const char *what, const Value *value, DType dtype,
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
    refuse(op, NCC_MODEL_LIMIT, "a tensor may have at most %d dimensions", MAX_RANK);
  dims->dims[dims->rank++] = dim;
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
