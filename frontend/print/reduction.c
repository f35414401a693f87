// Reductions and sorts, and the scalar bodies that they share with scatters and windows.
#include "frontend/print/printers.h"

#include <inttypes.h>
#include <string.h>

TensorTypes types_with_shape(const Op *op, Values sources, const Shape *shape) {
  TensorTypes types = types_of(op, sources);
  FOR_EACH (type, types)
    type->shape = *shape;
  return types;
}

TensorTypes scalar_types(const Op *op, Values sources, int times) {
  TensorTypes types = {0};
  for (int i = 0; i < times; i++)
    FOR_EACH (source, sources)
      PUSH(op->context, types, (TensorType){(*source)->dtype});
  return types;
}

TensorTypes predicate_type(const Op *op) {
  TensorTypes types = {0};
  PUSH(op->context, types, (TensorType){DTYPE_BOOL});
  return types;
}

// A body may accumulate in a wider type than its inputs'.
Value *widen_to_argument(Op *op, Value *source, MlirBlock body, int argument) {
  TensorTypes types = block_argument_types(op, body);
  if (argument >= types.count)
    return source;
  DType dtype = types.items[argument].dtype;
  bool is_alike = dtype_info(dtype)->kind == dtype_info(source->dtype)->kind ||
                  (dtype_is_integer(dtype) && dtype_is_integer(source->dtype));
  return is_alike && dtype_bytes(dtype) >= dtype_bytes(source->dtype)
             ? emit_convert(op, source, dtype)
             : source;
}

static bool has_operands(MlirOperation op, MlirValue first, MlirValue second) {
  return mlirValueEqual(mlirOperationGetOperand(op, 0), first) &&
         mlirValueEqual(mlirOperationGetOperand(op, 1), second);
}

MlirOperation sole_binary_op(MlirBlock block, bool in_either_order) {
  MlirOperation op = mlirBlockGetFirstOperation(block), none = {0};
  MlirOperation last = op.ptr ? mlirOperationGetNextInBlock(op) : none;
  if (!last.ptr || mlirOperationGetNextInBlock(last).ptr || mlirBlockGetNumArguments(block) < 2 ||
      mlirOperationGetNumOperands(op) != 2 || mlirOperationGetNumResults(op) != 1 ||
      mlirOperationGetNumOperands(last) != 1 || !prints_with(last, print_return) ||
      !mlirValueEqual(mlirOperationGetOperand(last, 0), mlirOperationGetResult(op, 0)))
    return none;
  MlirValue a = mlirBlockGetArgument(block, 0), b = mlirBlockGetArgument(block, 1);
  if (!mlirTypeIsATensor(mlirValueGetType(a)))
    return none;
  return has_operands(op, a, b) || (in_either_order && has_operands(op, b, a)) ? op : none;
}

// Holds a body that is summarised, and so never walked, to the types that it must have.
static void check_summarised(const Op *op, MlirBlock body, TensorTypes arguments,
                             TensorTypes result) {
  MlirValue value = mlirOperationGetResult(mlirBlockGetFirstOperation(body), 0);
  require_types(op, "body argument", block_argument_types(op, body), arguments);
  require_types(op, "body result", type_leaves(op, mlirValueGetType(value)), result);
}

const char *combiner_keyword(Op *op, MlirBlock body, Values sources, const char *name) {
  TensorTypes arguments = scalar_types(op, sources, 2), results = scalar_types(op, sources, 1);
  MlirOperation only = sole_binary_op(body, true);
  const SourceOp *kind = only.ptr ? source_op_of(only) : NULL;
  DType dtype = sources.items[0]->dtype;
  if (sources.count > 1 || !kind || !kind->is_associative || !(kind->accepts & type_set_of(dtype)))
    return context_format(op->context, "regions=[v%d]", printer_nest(op, body, arguments, results));
  check_summarised(op, body, arguments, results);
  return context_format(op->context, "%s=%s", name, callable_for(kind, dtype));
}

Values reduction_inputs(Op *op, MlirBlock body) {
  int count = op->operands.count / 2;
  REQUIRE(op, op->operands.count == 2 * count, "it needs an initial value for each input");
  Shape shape = operand(op, 0)->shape;
  for (int i = 0; i < count; i++) {
    Value **input = &op->operands.items[i], **initial = &op->operands.items[count + i];
    *input = widen_to_argument(op, *input, body, i);
    *initial = widen_to_argument(op, *initial, body, i);
    require_type(op, "an input", *input, (*input)->dtype, &shape);
    require_type(op, "an initial value", *initial, (*input)->dtype, &(Shape){0});
  }
  return values_range(op->operands, 0, count);
}

void print_reduce(Op *op) {
  MlirBlock body = printer_region(op, 0, 1);
  Values inputs = reduction_inputs(op, body);
  const Shape *source = &operand(op, 0)->shape;
  Shape dims = attr_dims(op, "dimensions");
  Shape kept = dims_outside(dims_claim(op, "dimensions", &dims, source->rank, 0), source->rank);
  Shape shape = dims_pick(*source, kept);
  const char *combiner = combiner_keyword(op, body, inputs, "op");
  op->results = emit_results(op, "mhlo.reduce", op->operands, types_with_shape(op, inputs, &shape),
                             "reduce_dims=%s, %s", list_of(op, &dims), combiner);
}

static const char *comparator_keyword(Op *op, Values sources, MlirBlock comparator) {
  TensorTypes arguments = {0};
  FOR_EACH (source, sources)
    for (int side = 0; side < 2; side++)
      PUSH(op->context, arguments, (TensorType){(*source)->dtype});
  const char *direction = comparator_direction(op, comparator);
  if (!direction || !strchr("lg", direction[0]) || sources.items[0]->dtype == DTYPE_C64)
    return context_format(op->context, "regions=[v%d]",
                          printer_nest(op, comparator, arguments, predicate_type(op)));
  check_summarised(op, comparator, arguments, predicate_type(op));
  return context_format(op->context, "comparison_dir='%s'", direction);
}

Values emit_sort(Op *op, Values sources, int dimension, MlirBlock comparator) {
  FOR_EACH (source, sources)
    require_type(op, "an operand", *source, (*source)->dtype, &sources.items[0]->shape);
  const char *order = comparator_keyword(op, sources, comparator);
  return emit_results(op, "mhlo.sort", sources, types_of(op, sources),
                      "dimension=%d, is_stable=%s, %s", dimension,
                      python_bool(attr_int_or(op, "is_stable", false)), order);
}

void print_sort(Op *op) {
  int dim =
      attr_axis(op, "dimension", attr_int_or(op, "dimension", -1), operand(op, 0)->shape.rank);
  op->results = emit_sort(op, op->operands, dim, printer_region(op, 0, 1));
}

Values emit_top_k(Op *op, Value *source, int64_t k, int axis) {
  REQUIRE(op, source->dtype != DTYPE_C64, "complex numbers have no order");
  REQUIRE(op, k >= 0 && k <= source->shape.dims[axis],
          "k is %" PRId64 ", but must be from 0 to %" PRId64, k, source->shape.dims[axis]);
  TensorType types[] = {value_type(source), {DTYPE_I32, source->shape}};
  types[0].shape.dims[axis] = types[1].shape.dims[axis] = k;
  return emit_results(op, "mhlo.top_k", VALUES(source), (TensorTypes){types, COUNT_OF(types)},
                      "k=%" PRId64 ", axis=%d", k, axis);
}

// Negating a float or inverting an integer's bits reverses its order exactly.
Value *emit_reversed_order(Op *op, Value *value) {
  const char *name = dtype_is_float(value->dtype) ? "negate" : "not";
  return emit_elementwise(op, callable_for(source_op_find(name, strlen(name)), value->dtype),
                          VALUES(value), value->dtype);
}

void print_top_k(Op *op) {
  Value *source = operand(op, 0);
  int axis = attr_axis(op, "the axis", -1, source->shape.rank);
  bool is_largest = attr_int_or(op, "largest", true);
  op->results = emit_top_k(op, is_largest ? source : emit_reversed_order(op, source),
                           attr_int(op, "k"), axis);
  if (!is_largest)
    op->results.items[0] = emit_reversed_order(op, op->results.items[0]);
}
