// The custom calls that stand for a NeuronCore's fused operators.
#include "frontend/print/printers.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// These calls carry one number as text: a dimension, or k.
static int64_t config_number(const Op *op, int64_t absent) {
  const char *config = attr_string(op, "backend_config");
  if (!config || !*config)
    return absent;
  char *end = NULL;
  int64_t number = strtoll(config, &end, 10);
  REQUIRE(op, !*end, "backend_config must be a number, not \"%.40s\"", config);
  return number;
}

static int config_axis(const Op *op) {
  return checked_axis(op, "the dimension in backend_config", config_number(op, -1),
                      operand(op, 0)->shape.rank);
}

// Each result may be declared in another type than it is computed in.
static void yield_as_declared(Op *op, HloValue *value) {
  int index = op->results.count;
  REQUIRE(op, index < op->declared.count, "it has too few results");
  yield_value(op, emit_convert(op, value, op->declared.items[index].dtype));
}

void print_activation(Op *op) {
  yield_as_declared(op, emit_elementwise(op, op->kind->function, op->operands));
}

void print_neuron_top_k(Op *op) {
  int axis = checked_axis(op, "the axis", -1, operand(op, 0)->shape.rank);
  REQUIRE(op, op->declared.count == 2, "it gives values and indices");
  int64_t k = config_number(op, op->declared.items[0].shape.dims[axis]);
  HloValues results = emit_top_k(op, operand(op, 0), k, axis);
  FOR_EACH (result, results)
    yield_as_declared(op, *result);
}

// top_k tells zeros and NaNs apart by their bits. To argmax zeros are equal, and any NaN wins.
static HloValue *with_plain_zeros_and_nans(Op *op, HloValue *x) {
  HloValue *zero = constant_splat(op, scalar_from_double(x->dtype, 0), &x->shape);
  HloValue *nan = constant_splat(op, scalar_from_double(x->dtype, NAN), &x->shape);
  HloValue *is_zero = emit_elementwise(op, SCALAR_EQUAL, VALUES(x, zero));
  HloValue *is_nan = emit_elementwise(op, SCALAR_NOT_EQUAL, VALUES(x, x));
  x = emit_elementwise(op, SCALAR_SELECT, VALUES(is_zero, zero, x));
  return emit_elementwise(op, SCALAR_SELECT, VALUES(is_nan, nan, x));
}

void print_arg_extreme(Op *op) {
  HloValue *source = operand(op, 0);
  int axis = config_axis(op);
  Shape shape = dims_without(source->shape, dims_range(axis, 1));
  if (strcmp(op->kind->name, "AwsNeuronArgMin") == 0)
    source = emit_reversed_order(op, source);
  if (dtype_is_float(source->dtype))
    source = with_plain_zeros_and_nans(op, source);
  HloValue *index = emit_top_k(op, source, 1, axis).items[1];
  bool keeps_axis = declared_type(op)->shape.rank == source->shape.rank;
  yield_as_declared(op, keeps_axis ? index : emit_memcpy(op, index, index->dtype, &shape));
}

static void print_along_axis(Op *op, const char *xla_op) {
  const HloValue *source = operand(op, 0);
  FOR_EACH (other, op->operands)
    require_type(op, "an operand", *other, source->dtype, &source->shape);
  yield_as_declared(op, emit_tensor(op, xla_op, op->operands, source->dtype, &source->shape,
                                    "reduce_dims=[%d]", config_axis(op)));
}

void print_softmax(Op *op) { print_along_axis(op, "mhlo.softmax"); }
void print_softmax_backward(Op *op) { print_along_axis(op, "mhlo.softmax_backward"); }

void print_rms_norm(Op *op) {
  const HloValue *source = operand(op, 0), *weight = operand(op, 1), *epsilon = operand(op, 2);
  int axis = config_axis(op);
  REQUIRE(op, dtype_is_float(weight->dtype), "the weight must be a float");
  require_type(op, "the weight", weight, weight->dtype, &(Shape){1, {source->shape.dims[axis]}});
  REQUIRE(op, epsilon->kind == VALUE_SPLAT && dtype_is_float(epsilon->dtype),
          "its last operand, epsilon, must be a constant float");
  yield_as_declared(op,
                    emit_tensor(op, "mhlo.rms_norm", values_range(op->operands, 0, 2),
                                source->dtype, &source->shape, "epsilon=%s, reduce_dims=[%d]",
                                python_float(op->context, scalar_to_double(epsilon->splat)), axis));
}

// Images are NHWC.
static void print_resize(Op *op, const char *xla_op, const char *more_keywords) {
  const HloValue *source = operand(op, 0);
  REQUIRE(op, source->shape.rank == 4 && declared_type(op)->shape.rank == 4,
          "it takes and gives NHWC images");
  Shape shape = declared_type(op)->shape;
  shape.dims[0] = source->shape.dims[0];
  shape.dims[3] = source->shape.dims[3];
  // XLA's spelling is two digits in quotes: align_corners, then half_pixel_centers.
  const char *config = attr_string(op, "backend_config");
  const char *flags = config ? config + (*config == '"') : "";
  REQUIRE(op, !*flags || strspn(flags, "01") == 2, "backend_config must be two digits, such as 01");
  YIELD_TENSOR(op, xla_op, source->dtype, &shape, "align_corners=%s, half_pixel_centers=%s%s",
               python_bool(flags[0] == '1'), python_bool(flags[0] && flags[1] == '1'),
               more_keywords);
}

void print_resize_nearest(Op *op) { print_resize(op, "mhlo.resize_nearest", ""); }
void print_resize_bilinear(Op *op) { print_resize(op, "mhlo.resize_bilinear", ""); }

void print_resize_bilinear_gradient(Op *op) {
  print_resize(op, "tonga.resize_gradient", ", bilinear=True");
}

// For whole factors, the only ones that torch-neuronx gives it, it sums each block of the gradient.
void print_resize_nearest_gradient(Op *op) {
  HloValue *gradient = operand(op, 0);
  const Shape *image = &declared_type(op)->shape;
  REQUIRE(op, gradient->shape.rank == 4 && image->rank == 4, "it takes and gives NHWC images");
  const int64_t *large = gradient->shape.dims, height = image->dims[1], width = image->dims[2];
  const char *config = attr_string(op, "backend_config");
  if (!height || !width || large[1] % height || large[2] % width ||
      (config && config[*config == '"'] == '1')) {
    print_resize(op, "tonga.resize_gradient", ", bilinear=False");
    return;
  }
  Shape blocks = {6, {large[0], height, large[1] / height, width, large[2] / width, large[3]}};
  yield_value(
      op, emit_sum(op, emit_memcpy(op, gradient, gradient->dtype, &blocks), (Shape){2, {2, 4}}));
}

// AWS documents only its name, so just the form that can mean nothing else is taken.
void print_integer_matmul(Op *op) {
  const char *config = attr_string(op, "backend_config");
  if ((config && *config) || operand(op, 0)->shape.rank != 2 || operand(op, 1)->shape.rank != 2)
    refuse(op, NCC_PRIVATE_CALL,
           "its meaning is not public, except on two matrices with no backend_config; export the "
           "model with dot_general instead");
  print_dot(op);
}

// (x, rate, seed) gives the result and perhaps the mask, which is the same dropout of ones.
void print_dropout(Op *op) {
  const Shape *shape = &operand(op, 0)->shape;
  REQUIRE(op, op->declared.count <= 2, "it gives a result and a mask, and no more");
  for (int i = 0; i < op->declared.count; i++) {
    HloValue *x = i ? constant_splat(op, scalar_from_int(DTYPE_F32, 1), shape) : operand(op, 0);
    yield_as_declared(op, emit_tensor(op, "mhlo.dropout", VALUES(x, operand(op, 1), operand(op, 2)),
                                      x->dtype, shape, "%s", ""));
  }
}

// Its results, if it has any, are its operands.
void print_device_print(Op *op) {
  const char *prefix = attr_string(op, "backend_config");
  emit_results(op, "mhlo.device_print", op->operands, (TensorTypes){0}, "prefix=%s",
               python_string(op->context, prefix ? prefix : "", '\''));
  if (op->declared.count)
    op->results = op->operands;
}
