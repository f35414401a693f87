// Reductions and sorts, and the scalar bodies that they share with scatters and windows.
#include "frontend/print/printers.h"
#include "frontend/printer.h"

#include <inttypes.h>
#include <string.h>

TensorTypes types_with_shape(const Op *op, HloValues sources, const Shape *shape) {
  TensorTypes types = types_of(op, sources);
  FOR_EACH (type, types)
    type->shape = *shape;
  return types;
}

TensorTypes scalar_types(const Op *op, HloValues sources, int times) {
  TensorTypes types = {0};
  for (int i = 0; i < times; i++)
    FOR_EACH (source, sources)
      PUSH(op->context, types, (TensorType){(*source)->dtype});
  return types;
}

// A body may accumulate in a wider type than its inputs'.
HloValue *widen_to_argument(Op *op, HloValue *source, const IrRegion *body, int argument) {
  TensorTypes types = type_leaves(op, body->arguments.type);
  if (argument >= types.count)
    return source;
  DType dtype = types.items[argument].dtype;
  bool is_alike = dtype_info(dtype)->kind == dtype_info(source->dtype)->kind ||
                  (dtype_is_integer(dtype) && dtype_is_integer(source->dtype));
  return is_alike && dtype_bytes(dtype) >= dtype_bytes(source->dtype)
             ? emit_convert(op, source, dtype)
             : source;
}

const IrOp *sole_binary_op(const IrRegion *body, bool in_either_order) {
  if (body->ops.count != 2 || body->arguments.count < 2)
    return NULL;
  const IrOp *op = body->ops.items[0], *last = body->ops.items[1];
  const IrValue *a = body->arguments.items[0], *b = body->arguments.items[1];
  if (op->operands.count != 2 || op->results.count != 1 || last->operands.count != 1 ||
      !prints_with(last, print_return) || last->operands.items[0]->owner != op ||
      !a->type->is_tensor || a->type->quantization)
    return NULL;
  const IrValue *left = op->operands.items[0], *right = op->operands.items[1];
  return (left == a && right == b) || (in_either_order && left == b && right == a) ? op : NULL;
}

// Holds a body that is summarised, and so never walked, to the types that it must have.
static void check_summarised(const Op *op, const IrRegion *body, TensorTypes arguments,
                             TensorTypes result) {
  require_types(op, "body argument", type_leaves(op, body->arguments.type), arguments);
  require_types(op, "body result", type_leaves(op, body->ops.items[0]->results.type), result);
}

const char *combiner_keyword(Op *op, const IrRegion *body, HloValues sources, const char *name) {
  TensorTypes arguments = scalar_types(op, sources, 2), results = scalar_types(op, sources, 1);
  const IrOp *only = sole_binary_op(body, true);
  const SourceOp *kind = only ? source_op_find(only->name) : NULL;
  DType dtype = sources.items[0]->dtype;
  if (sources.count > 1 || !kind || kind->print != print_elementwise ||
      !scalar_op_folds(kind->function) || !(kind->accepts & type_set_of(dtype)))
    return context_format(op->context, "regions=[v%d]", printer_nest(op, body, arguments, results));
  check_summarised(op, body, arguments, results);
  return context_format(op->context, "%s=%s", name,
                        scalar_op_info(scalar_op_for(kind->function, dtype))->callable);
}

HloValues reduction_inputs(Op *op, const IrRegion *body) {
  int count = op->operands.count / 2;
  REQUIRE(op, op->operands.count == 2 * count, "it needs an initial value for each input");
  Shape shape = operand(op, 0)->shape;
  for (int i = 0; i < count; i++) {
    HloValue **input = &op->operands.items[i], **initial = &op->operands.items[count + i];
    *input = widen_to_argument(op, *input, body, i);
    *initial = widen_to_argument(op, *initial, body, i);
    require_type(op, "an input", *input, (*input)->dtype, &shape);
    require_type(op, "an initial value", *initial, (*input)->dtype, &(Shape){0});
  }
  return values_range(op->operands, 0, count);
}

void print_reduce(Op *op) {
  const IrRegion *body = printer_region(op, 0, 1);
  HloValues inputs = reduction_inputs(op, body);
  const Shape *source = &operand(op, 0)->shape;
  Shape dims = attr_dims(op, "dimensions");
  dims_claim(op, "dimensions", &dims, source->rank, 0);
  Shape shape = dims_without(*source, dims);
  const char *combiner = combiner_keyword(op, body, inputs, "op");
  op->results = emit_results(op, "mhlo.reduce", op->operands, types_with_shape(op, inputs, &shape),
                             "reduce_dims=%s, %s", list_of(op, &dims), combiner);
}

HloValue *emit_sum(Op *op, HloValue *source, Shape dims) {
  Shape shape = dims_without(source->shape, dims);
  return emit_tensor(op, "mhlo.reduce", VALUES(source, constant_zero(op, source->dtype)),
                     source->dtype, &shape, "reduce_dims=%s, op=np.add", list_of(op, &dims));
}

static const char *comparator_keyword(Op *op, HloValues sources, const IrRegion *comparator) {
  TensorTypes arguments = {0};
  FOR_EACH (source, sources)
    for (int side = 0; side < 2; side++)
      PUSH(op->context, arguments, (TensorType){(*source)->dtype});
  const char *direction = comparator_direction(op, comparator);
  if (!direction || !strchr("lg", direction[0]) || sources.items[0]->dtype == DTYPE_C64)
    return context_format(op->context, "regions=[v%d]",
                          printer_nest(op, comparator, arguments, PREDICATE_TYPE));
  check_summarised(op, comparator, arguments, PREDICATE_TYPE);
  return context_format(op->context, "comparison_dir='%s'", direction);
}

HloValues emit_sort(Op *op, HloValues sources, int dimension, const IrRegion *comparator) {
  FOR_EACH (source, sources)
    require_type(op, "an operand", *source, (*source)->dtype, &sources.items[0]->shape);
  const char *order = comparator_keyword(op, sources, comparator);
  return emit_results(op, "mhlo.sort", sources, types_of(op, sources),
                      "dimension=%d, is_stable=%s, %s", dimension,
                      python_bool(attr_int_or(op, "is_stable", false)), order);
}

void print_sort(Op *op) {
  int dim =
      checked_axis(op, "dimension", attr_int_or(op, "dimension", -1), operand(op, 0)->shape.rank);
  op->results = emit_sort(op, op->operands, dim, printer_region(op, 0, 1));
}

HloValues emit_top_k(Op *op, HloValue *source, int64_t k, int axis) {
  REQUIRE(op, source->dtype != DTYPE_C64, "complex numbers have no order");
  REQUIRE(op, k >= 0 && k <= source->shape.dims[axis],
          "k is %" PRId64 ", but must be from 0 to %" PRId64, k, source->shape.dims[axis]);
  TensorType types[] = {value_type(source), {DTYPE_I32, source->shape}};
  types[0].shape.dims[axis] = types[1].shape.dims[axis] = k;
  return emit_results(op, "mhlo.top_k", VALUES(source), (TensorTypes){types, COUNT_OF(types)},
                      "k=%" PRId64 ", axis=%d", k, axis);
}

// Negating a float or inverting an integer's bits reverses its order exactly.
HloValue *emit_reversed_order(Op *op, HloValue *value) {
  return emit_elementwise(op, dtype_is_float(value->dtype) ? SCALAR_NEGATE : SCALAR_NOT,
                          VALUES(value));
}

void print_top_k(Op *op) {
  HloValue *source = operand(op, 0);
  int axis = checked_axis(op, "the axis", -1, source->shape.rank);
  bool is_largest = attr_int_or(op, "largest", true);
  op->results = emit_top_k(op, is_largest ? source : emit_reversed_order(op, source),
                           attr_int(op, "k"), axis);
  if (!is_largest)
    op->results.items[0] = emit_reversed_order(op, op->results.items[0]);
}
