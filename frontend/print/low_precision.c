// Microscaling (MX) and 2:4 sparsity: QuantizeMX, scaled dots and TongaSparseMatmul.
#include "frontend/print/printers.h"
#include "support/json.h"
#include "support/numeric.h"
#include "support/packing.h"

#include <string.h>

enum { LHS, RHS, SIDES };

#define REQUIRE_AS(op, code, condition, ...) ((condition) ? (void)0 : refuse(op, code, __VA_ARGS__))

static json_t *read_config(const Op *op, const char *code, const char *absent) {
  const char *text = attr_string(op, "backend_config");
  json_error_t error;
  json_t *config = json_loads(text && *text ? text : absent, 0, &error);
  REQUIRE_AS(op, code, config, "backend_config must be a string of JSON: %s", error.text);
  json_hold(op->context, config);
  REQUIRE_AS(op, code, json_is_object(config), "backend_config must hold a JSON object");
  return config;
}

// A negative number counts back from `negative_base`. What is not an integer gives -1.
static int64_t config_integer(const json_t *value, int64_t absent, int64_t negative_base) {
  int64_t number = value ? json_integer_value(value) : absent;
  if (value && !json_is_integer(value))
    return -1;
  return number < 0 ? number + negative_base : number;
}

static const char *config_string(const json_t *config, const char *key, const char *absent) {
  const json_t *value = json_object_get(config, key);
  return !value ? absent : json_is_string(value) ? json_string_value(value) : "?";
}

static bool is_scale(DType dtype) { return dtype == DTYPE_U8 || dtype == DTYPE_F8E8M0FNU; }

static Shape scale_shape(Shape values, int dim) {
  return dims_with(values, dim, ceil_div(values.dims[dim], MX_BLOCK));
}

static int read_quantized_dim(const Op *op, const json_t *config) {
  const Shape *shape = &operand(op, 0)->shape;
  int64_t dim = config_integer(json_object_get(config, "dim"), 0, shape->rank);
  REQUIRE_AS(op, NCC_QUANTIZE_DIM, dim >= 0 && dim < shape->rank,
             "dim must name one of the input's %d dimensions", shape->rank);
  REQUIRE_AS(op, NCC_QUANTIZE_LENGTH, shape->dims[dim] % MX_PACKING == 0,
             "dimension %d of the input must be a multiple of %d; pad it", (int)dim, MX_PACKING);
  REQUIRE_AS(op, NCC_QUANTIZE_BLOCK,
             config_integer(json_object_get(config, "block_size"), MX_BLOCK, 0) == MX_BLOCK,
             "block_size must be %d", MX_BLOCK);
  REQUIRE_AS(op, NCC_QUANTIZE_METHOD,
             !strcmp(config_string(config, "scale_method", "EMAX"), "EMAX"),
             "scale_method must be \"EMAX\"");
  return (int)dim;
}

static void check_quantized_results(const Op *op, DType element, int dim) {
  const TensorType *data = &op->declared.items[0], *scales = &op->declared.items[1];
  TensorType plain = {element, operand(op, 0)->shape};
  TensorType packed = {DTYPE_U32, dims_with(plain.shape, dim, plain.shape.dims[dim] / MX_PACKING)};
  TensorType blocks = {DTYPE_F8E8M0FNU, scale_shape(plain.shape, dim)};
  const TensorType *wanted = data->dtype == DTYPE_U32 ? &packed : &plain;
  REQUIRE_AS(op, NCC_QUANTIZE_RESULT,
             data->dtype == wanted->dtype && dims_equal(data->shape, wanted->shape),
             "its data must be %s or %s", type_text(op, packed), type_text(op, plain));
  REQUIRE_AS(op, NCC_QUANTIZE_RESULT,
             is_scale(scales->dtype) && dims_equal(scales->shape, blocks.shape),
             "its scales must be %s, or the same in ui8", type_text(op, blocks));
}

void print_quantize_mx(Op *op) {
  REQUIRE_AS(op, NCC_QUANTIZE_OPERANDS, op->operands.count == 1, "it takes one operand");
  REQUIRE_AS(op, NCC_QUANTIZE_RESULTS, op->declared.count == 2, "it gives data and scales");
  const json_t *config = read_config(op, NCC_QUANTIZE_CONFIG, "");
  DType source = operand(op, 0)->dtype;
  DType element = dtype_find(SPELLING_PENGUIN, config_string(config, "dtype", ""));
  REQUIRE_AS(op, NCC_QUANTIZE_INPUT, source == DTYPE_BF16 || source == DTYPE_F16,
             "its input is %s; convert it to bf16 or f16", dtype_name(source));
  REQUIRE_AS(op, NCC_QUANTIZE_RESULT, dtype_packed(element),
             "dtype must be \"float8_e4m3fn\" or \"float8_e5m2\"");
  int dim = read_quantized_dim(op, config);
  check_quantized_results(op, element, dim);
  TensorType types[] = {op->declared.items[0], op->declared.items[1]};
  bool is_packed = types[0].dtype == DTYPE_U32;
  types[0].dtype = is_packed ? dtype_packed(element) : element;
  op->results =
      emit_intrinsic(op, "QuantizeMXTensorOp", (TensorTypes){types, 2},
                     context_format(op->context,
                                    "mx_dtype='%s', dim=%d, block_size=%d, scale_method='EMAX', "
                                    "target_name='QuantizeMX'",
                                    dtype_name(element), dim, MX_BLOCK));
  if (is_packed) {
    op->results.items[0] = emit_memcpy(op, op->results.items[0], DTYPE_U32, &types[0].shape);
    op->results.items[0]->mx_element = element;
  }
}

typedef struct ScaledDot {
  Shape batching[SIDES];
  int contracted[SIDES];
  DType element; // of packed operands; DTYPE_NONE if it is not given
} ScaledDot;

// An operand's shape in values, of which a ui32 holds four.
static Shape value_shape(const Op *op, const ScaledDot *dot, int side) {
  Shape shape = operand(op, side)->shape;
  shape.dims[dot->contracted[side]] *= operand(op, side)->dtype == DTYPE_U32 ? MX_PACKING : 1;
  return shape;
}

static bool has_block_scales(const Op *op, const ScaledDot *dot, int side) {
  const HloValue *scales = operand(op, SIDES + side);
  return is_scale(scales->dtype) &&
         dims_equal(scales->shape, scale_shape(value_shape(op, dot, side), dot->contracted[side]));
}

static void check_scaled_side(const Op *op, const ScaledDot *dot, int side) {
  const HloValue *data = operand(op, side);
  const char *name = side == LHS ? "lhs" : "rhs";
  REQUIRE_AS(op, NCC_SCALED_DOT_INPUT, data->dtype == DTYPE_U32 || dtype_packed(data->dtype),
             "%s must be f8E4M3FN, f8E5M2, or four of them to a ui32", name);
  REQUIRE_AS(op, NCC_SCALED_DOT_CONFIG,
             data->dtype != DTYPE_U32 || dot->element || data->mx_element,
             "%s is packed; name its values' type in element_dtype", name);
  REQUIRE_AS(op, NCC_SCALED_DOT_OVERLAP, dims_find(dot->batching[side], dot->contracted[side]) < 0,
             "the contracting dimension of %s is also a batch dimension", name);
  TensorType blocks = {DTYPE_F8E8M0FNU,
                       scale_shape(value_shape(op, dot, side), dot->contracted[side])};
  REQUIRE(op, has_block_scales(op, dot, side), "the scales of %s must be %s, or the same in ui8",
          name, type_text(op, blocks));
}

static Shape scaled_result_shape(Op *op, const ScaledDot *dot) {
  Shape shape = dims_pick(operand(op, LHS)->shape, dot->batching[LHS]);
  REQUIRE_AS(op, NCC_SCALED_DOT_BATCH,
             dims_equal(shape, dims_pick(operand(op, RHS)->shape, dot->batching[RHS])),
             "its operands' batch sizes differ");
  int64_t depth = value_shape(op, dot, LHS).dims[dot->contracted[LHS]];
  REQUIRE_AS(op, NCC_SCALED_DOT_DEPTH,
             depth == value_shape(op, dot, RHS).dims[dot->contracted[RHS]],
             "its operands' contracting sizes differ");
  for (int side = LHS; side < SIDES; side++) {
    Shape used = dims_extend(op, dot->batching[side], dims_range(dot->contracted[side], 1));
    shape = dims_extend(op, shape, dims_without(operand(op, side)->shape, used));
  }
  op->printer->writer.mac_count += (double)shape_elements(&shape) * (double)depth;
  return shape;
}

static void emit_scaled_dot(Op *op, const ScaledDot *dot) {
  for (int side = LHS; side < SIDES; side++) {
    dims_claim(op, "the batch dimensions", &dot->batching[side], operand(op, side)->shape.rank, 0);
    check_scaled_side(op, dot, side);
  }
  Shape shape = scaled_result_shape(op, dot);
  HloValue *sources[] = {operand(op, 0), operand(op, 1), operand(op, 2), operand(op, 3)};
  for (int side = LHS; side < SIDES && !dot->element; side++)
    if (sources[side]->dtype == DTYPE_U32)
      sources[side] = emit_memcpy(op, sources[side], dtype_packed(sources[side]->mx_element),
                                  &sources[side]->shape);
  yield_value(op, emit_tensor(op, "mhlo.scaled_dot", (HloValues){sources, COUNT_OF(sources)},
                              declared_type(op)->dtype, &shape,
                              "lhs_batching_dims=%s, lhs_contract_dims=[%d], rhs_batching_dims=%s, "
                              "rhs_contract_dims=[%d], element_dtype='%s'",
                              list_of(op, &dot->batching[LHS]), dot->contracted[LHS],
                              list_of(op, &dot->batching[RHS]), dot->contracted[RHS],
                              dot->element ? dtype_name(dot->element) : ""));
}

static Shape config_dims(const Op *op, const json_t *config, int side, const char *role,
                         const char *code) {
  const char *key = context_format(op->context, "%s_%s_dimensions", side ? "rhs" : "lhs", role);
  const json_t *list = json_object_get(config, key);
  REQUIRE_AS(op, NCC_SCALED_DOT_CONFIG, !list || json_is_array(list), "%s must be a list", key);
  Shape dims = {0};
  int rank = operand(op, side)->shape.rank;
  for (size_t i = 0; i < json_array_size(list); i++) {
    int64_t dim = config_integer(json_array_get(list, i), 0, 0);
    REQUIRE_AS(op, code, dim >= 0 && dim < rank, "%s must hold numbers from 0 to %d", key,
               rank - 1);
    dims_append(op, &dims, dim);
  }
  return dims;
}

void print_block_scaled_dot(Op *op) {
  REQUIRE_AS(op, NCC_SCALED_DOT_OPERANDS, op->operands.count == 2 * SIDES,
             "it takes lhs, rhs, lhs_scale and rhs_scale");
  DType result = declared_type(op)->dtype;
  REQUIRE_AS(op, NCC_SCALED_DOT_RESULT, result == DTYPE_F32 || result == DTYPE_BF16,
             "its result must be f32 or bf16");
  const json_t *config =
      json_object_get(read_config(op, NCC_SCALED_DOT_CONFIG, "{}"), "scaled_dot_backend_config");
  const char *element = config_string(config, "element_dtype", "");
  ScaledDot dot = {.element = dtype_find(SPELLING_PENGUIN, element)};
  REQUIRE_AS(op, NCC_SCALED_DOT_CONFIG, !config || json_is_object(config),
             "scaled_dot_backend_config must be a JSON object");
  REQUIRE_AS(op, NCC_SCALED_DOT_CONFIG, !*element || dtype_packed(dot.element),
             "element_dtype must be \"float8_e4m3fn\" or \"float8_e5m2\"");
  for (int side = LHS; side < SIDES; side++) {
    int rank = operand(op, side)->shape.rank;
    REQUIRE_AS(op, side == LHS ? NCC_SCALED_DOT_LHS_RANK : NCC_SCALED_DOT_RHS_RANK, rank >= 2,
               "its operands need two dimensions or more; reshape them");
    dot.batching[side] = config_dims(op, config, side, "batch", NCC_SCALED_DOT_BATCH_DIM);
    Shape summed = config_dims(op, config, side, "contracting", NCC_SCALED_DOT_CONTRACTED_DIM);
    REQUIRE(op, summed.rank <= 1, "it contracts one dimension of each operand; reshape them");
    dot.contracted[side] = summed.rank ? (int)summed.dims[0] : rank - 1;
  }
  emit_scaled_dot(op, &dot);
}

// dimension_numbers is [[lhs contracting, rhs contracting], [lhs batch, rhs batch]].
static Shape composite_dims(const Op *op, int role, int side) {
  const IrAttribute *list = ir_element(ir_element(attr_find(op, "dimension_numbers"), role), side);
  Shape dims = {0};
  while (ir_element(list, dims.rank)->kind == IR_INTEGER)
    dims_append(op, &dims, scalar_to_int(constant_scalar(op, ir_element(list, dims.rank))));
  return dims;
}

bool print_as_scaled_dot(Op *op) {
  const char *name = attr_string(op, "name");
  if (!op->printer->options->has_mx || !name || strcmp(name, "xla.scaled_dot") != 0 ||
      op->operands.count != 2 * SIDES || op->declared.count != 1 ||
      !dtype_is_float(declared_type(op)->dtype))
    return false;
  ScaledDot dot = {0};
  for (int side = LHS; side < SIDES; side++) {
    const HloValue *data = operand(op, side);
    Shape summed = composite_dims(op, 0, side);
    if (summed.rank != 1 || summed.dims[0] < 0 || summed.dims[0] >= data->shape.rank)
      return false;
    dot.contracted[side] = (int)summed.dims[0];
    dot.batching[side] = composite_dims(op, 1, side);
    if (!dtype_packed(data->dtype) || data->shape.dims[summed.dims[0]] % MX_BLOCK ||
        operand(op, SIDES + side)->dtype != DTYPE_F8E8M0FNU || !has_block_scales(op, &dot, side))
      return false;
  }
  emit_scaled_dot(op, &dot);
  return true;
}

void print_sparse_matmul(Op *op) {
  const HloValue *x = operand(op, 0), *weights = operand(op, 1), *places = operand(op, 2);
  int last = x->shape.rank - 1;
  REQUIRE(op, dtype_bytes(x->dtype) <= 2, "it takes floats of up to 16 bits; convert them to bf16");
  REQUIRE(op, last >= 0 && x->shape.dims[last] % SPARSE_GROUP == 0 && weights->shape.rank == 2,
          "it takes x[..., K], with K a multiple of 4, and weights[K/2, N]");
  Shape kept = dims_with(weights->shape, 0, x->shape.dims[last] / SPARSE_GROUP * SPARSE_KEPT);
  require_type(op, "the weights", weights, x->dtype, &kept);
  require_type(op, "the indices", places, DTYPE_U8, &kept);
  REQUIRE(op, dtype_is_float(declared_type(op)->dtype), "its result must be a float");
  Shape shape = dims_with(x->shape, last, kept.dims[1]);
  op->printer->writer.mac_count += (double)shape_elements(&shape) * (double)kept.dims[0];
  YIELD_TENSOR(op, "tonga.sparse_dot", declared_type(op)->dtype, &shape, "%s", "");
}
