// Ops whose every element depends on the same element of their operands.
#include "frontend/print/printers.h"
#include "frontend/printer.h"

#include <inttypes.h>
#include <string.h>

static HloValue *emit_callable(Op *op, ScalarOp function, HloValues sources,
                               const char *more_keywords) {
  static const char *const classes[] = {NULL, "mhlo.unary", "mhlo.binary", "mhlo.ternary"};
  const Shape *shape = &sources.items[0]->shape;
  FOR_EACH (source, sources)
    shape = shape->rank ? shape : &(*source)->shape;
  DType dtype = sources.items[sources.count - 1]->dtype;
  const char *callable = scalar_op_info(scalar_op_for(function, dtype))->callable;
  return emit_tensor(op, classes[sources.count], sources, scalar_op_result(function, dtype), shape,
                     "op=%s%s", writer_callable(&op->printer->writer, callable), more_keywords);
}

HloValue *emit_elementwise(Op *op, ScalarOp function, HloValues sources) {
  return emit_callable(op, function, sources, "");
}

static void require_alike(const Op *op) {
  const HloValue *first = operand(op, 0);
  if (op->operands.count == 2)
    require_type(op, "the second operand", operand(op, 1), first->dtype, &first->shape);
}

void print_elementwise(Op *op) {
  require_alike(op);
  yield_value(op, emit_elementwise(op, op->kind->function, op->operands));
}

void print_complex(Op *op) {
  REQUIRE(op, operand(op, 0)->dtype == DTYPE_F32, "the parts must be f32");
  print_elementwise(op);
}

static const struct Direction {
  const char *name, *short_name;
  ScalarOp function;
} directions[] = {
    {"EQ", "eq", SCALAR_EQUAL},         {"NE", "ne", SCALAR_NOT_EQUAL},
    {"GE", "ge", SCALAR_GREATER_EQUAL}, {"GT", "gt", SCALAR_GREATER},
    {"LE", "le", SCALAR_LESS_EQUAL},    {"LT", "lt", SCALAR_LESS},
};

static const struct Direction *read_direction(const Op *op) {
  const char *name = attr_enum(op, "comparison_direction", "EQ NE GE GT LE LT", NULL);
  const struct Direction *direction = directions;
  while (strcmp(direction->name, name) != 0)
    direction++;
  return direction;
}

// The element type fixes every other kind of comparison.
static bool is_total_order(const Op *op, DType dtype) {
  const char *choices = "NOTYPE UNSIGNED";
  if (dtype == DTYPE_BOOL)
    choices = "NOTYPE SIGNED UNSIGNED"; // exporters differ, and all mean false < true
  else if (dtype_is_signed(dtype))
    choices = "NOTYPE SIGNED";
  else if (dtype_is_float(dtype))
    choices = "NOTYPE FLOAT TOTALORDER";
  else if (dtype == DTYPE_C64)
    choices = "NOTYPE FLOAT";
  return strcmp(attr_enum(op, "compare_type", choices, "NOTYPE"), "TOTALORDER") == 0;
}

void print_compare(Op *op) {
  require_alike(op);
  bool is_total = is_total_order(op, operand(op, 0)->dtype);
  yield_value(op, emit_callable(op, read_direction(op)->function, op->operands,
                                is_total ? ", compare_type='TOTALORDER'" : ""));
}

const char *comparator_direction(const Op *op, const IrRegion *block) {
  const IrOp *only = sole_binary_op(block, false);
  if (!only || !prints_with(only, print_compare))
    return NULL;
  const Op *compare = attr_view(op, only->attributes);
  DType dtype = type_leaves(op, block->arguments.type).items[0].dtype;
  return is_total_order(compare, dtype) ? NULL : read_direction(compare)->short_name;
}

static void require_scalar_or_like(const Op *op, const char *what, const HloValue *value,
                                   DType dtype, const HloValue *like) {
  require_type(op, what, value, dtype, value->shape.rank ? &like->shape : &value->shape);
}

void print_select(Op *op) {
  const HloValue *on_true = operand(op, 1);
  require_scalar_or_like(op, "the predicate", operand(op, 0), DTYPE_BOOL, on_true);
  require_type(op, "the third operand", operand(op, 2), on_true->dtype, &on_true->shape);
  yield_value(op, emit_elementwise(op, SCALAR_SELECT, op->operands));
}

static HloValue *emit_binary(Op *op, ScalarOp function, HloValue *a, HloValue *b) {
  return emit_elementwise(op, function, VALUES(a, b));
}

static HloValue *emit_upper_half(Op *op, HloValue *value, HloValue *half_width) {
  bool is_signed = dtype_is_signed(value->dtype);
  return emit_binary(op, is_signed ? SCALAR_SHIFT_RIGHT_ARITHMETIC : SCALAR_SHIFT_RIGHT_LOGICAL,
                     value, half_width);
}

static HloValue *emit_multiply_add(Op *op, HloValue *a, HloValue *b, HloValue *addend) {
  return emit_binary(op, SCALAR_ADD, emit_binary(op, SCALAR_MULTIPLY, a, b), addend);
}

// Long multiplication of half-words, so that 64-bit operands need no wider type.
void print_multiply_high(Op *op) {
  require_alike(op);
  DType dtype = operand(op, 0)->dtype;
  int bits = dtype_bits(dtype) / 2;
  HloValue *half = constant_splat(op, scalar_from_int(dtype, bits), &(Shape){0});
  HloValue *mask =
      constant_splat(op, scalar_from_int(dtype, (INT64_C(1) << bits) - 1), &(Shape){0});
  HloValue *low[2], *high[2];
  for (int i = 0; i < 2; i++) {
    low[i] = emit_binary(op, SCALAR_AND, operand(op, i), mask);
    high[i] = emit_upper_half(op, operand(op, i), half);
  }
  HloValue *carry = emit_binary(op, SCALAR_SHIFT_RIGHT_LOGICAL,
                                emit_binary(op, SCALAR_MULTIPLY, low[0], low[1]), half);
  HloValue *first = emit_multiply_add(op, high[0], low[1], carry);
  HloValue *second =
      emit_multiply_add(op, low[0], high[1], emit_binary(op, SCALAR_AND, first, mask));
  HloValue *top = emit_multiply_add(op, high[0], high[1], emit_upper_half(op, first, half));
  yield_value(op, emit_binary(op, SCALAR_ADD, top, emit_upper_half(op, second, half)));
}

// The minimum comes last, so that the upper bound wins when the bounds cross, as StableHLO says.
void print_clamp(Op *op) {
  HloValue *low = operand(op, 0), *source = operand(op, 1), *high = operand(op, 2);
  require_scalar_or_like(op, "the lower bound", low, source->dtype, source);
  require_scalar_or_like(op, "the upper bound", high, source->dtype, source);
  yield_value(op,
              emit_binary(op, SCALAR_MINIMUM, emit_binary(op, SCALAR_MAXIMUM, source, low), high));
}

HloValue *emit_convert(Op *op, HloValue *source, DType dtype) {
  if (source->dtype == dtype)
    return source;
  if (source->platform_depth == 1 && dtype == DTYPE_I32) { // an i64 under jax_enable_x64
    HloValue *index = constant_splat(op, scalar_convert(source->splat, dtype), &source->shape);
    index->platform_depth = source->platform_depth;
    return index;
  }
  return emit_tensor(op, "mhlo.convert", VALUES(source), dtype, &source->shape, "dtype=%s",
                     writer_dtype(&op->printer->writer, dtype));
}

void print_convert(Op *op) {
  yield_value(op, emit_convert(op, operand(op, 0), declared_type(op)->dtype));
}

void print_reduce_precision(Op *op) {
  const HloValue *source = operand(op, 0);
  int64_t exponent = attr_int(op, "exponent_bits"), mantissa = attr_int(op, "mantissa_bits");
  REQUIRE(op, exponent >= 1 && mantissa >= 0, "a format needs at least one exponent bit");
  YIELD_TENSOR(op, "mhlo.reduce_precision", source->dtype, &source->shape,
               "exponent_bits=%" PRId64 ", mantissa_bits=%" PRId64, exponent, mantissa);
}

void print_map(Op *op) {
  const Shape *shape = &operand(op, 0)->shape;
  FOR_EACH (source, op->operands)
    require_type(op, "an operand", *source, (*source)->dtype, shape);
  TensorType element = {declared_type(op)->dtype};
  int body = printer_nest(op, printer_region(op, 0, 1), scalar_types(op, op->operands, 1),
                          (TensorTypes){&element, 1});
  YIELD_TENSOR(op, "mhlo.map", element.dtype, shape, "regions=[v%d]", body);
}

// CHLO's broadcast_<op>: trailing dimensions line up, unless broadcast_dimensions says otherwise.
void print_broadcasting(Op *op) {
  op->kind = source_op_find(op->kind->name + strlen("broadcast_"));
  require_operands(op, op->kind->operands, op->kind->accepts);
  const Shape *shape = &declared_type(op)->shape;
  FOR_EACH (source, op->operands) {
    int rank = (*source)->shape.rank;
    REQUIRE(op, rank <= shape->rank, "an operand has a higher rank than the result");
    Shape dims = attr_dims(op, "broadcast_dimensions");
    if (rank == shape->rank || !dims.rank)
      dims = dims_range(shape->rank - rank, rank);
    *source = emit_broadcast(op, *source, shape, &dims);
  }
  op->kind->print(op);
}
