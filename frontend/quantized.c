// Uniformly quantized tensors, which are printed as the integers that store them. As StableHLO
// defines it, arithmetic on them dequantizes, computes in the expressed type and quantizes again.
#include "frontend/quantized.h"

#include "frontend/print/printers.h"

#include <math.h>
#include <string.h>

typedef struct Quantization {
  DType expressed;
  int axis; // -1 if the whole tensor has one scale
  double least, greatest;
  const IrAttribute *numbers;   // scale, zero point, scale, ...
  HloValue *scale, *zero_point; // of rank 0, or of the tensor's shape
} Quantization;

static const IrAttribute *numbers_in(const Op *op, const IrType *type, const char *list) {
  const IrAttribute *numbers = ir_parse_attribute(op->context, &op->printer->module,
                                                  context_format(op->context, "[%s]", list));
  if (!numbers->entries.count)
    refuse(op, NCC_UNSUPPORTED_SOURCE_TYPE,
           "%s is not quantized by tensor or along one axis; export it with plain integers and "
           "scales",
           type->element_text);
  return numbers;
}

static double number_at(const Op *op, const IrAttribute *numbers, int index) {
  return scalar_to_double(constant_scalar(op, ir_element(numbers, index)));
}

// "s:z, s, ..." as "s,z,s,0,...".
static const char *with_zero_points(Context *context, const char *pairs) {
  Text text = text_create(context);
  for (const char *at = pairs; *at; at += *at == ',') {
    size_t length = strcspn(at, ","), scale = strcspn(at, ":,");
    bool has_zero = scale < length;
    text_printf(&text, "%s%.*s,%.*s", text.length ? "," : "", (int)scale, at,
                has_zero ? (int)(length - scale - 1) : 1, has_zero ? at + scale + 1 : "0");
    at += length;
  }
  return text.data;
}

// Every second number from `first` on, along the axis; or that one alone, if the axis is negative.
static HloValue *parameter(Op *op, const IrAttribute *numbers, int first, TensorType type,
                           int axis) {
  if (axis < 0)
    return constant_splat(op, scalar_from_double(type.dtype, number_at(op, numbers, first)),
                          &(Shape){0});
  int count = numbers->entries.count / 2, width = dtype_bytes(type.dtype);
  char *data = context_alloc(op->context, count, width);
  for (int i = 0; i < count; i++)
    scalar_store(scalar_from_double(type.dtype, number_at(op, numbers, 2 * i + first)),
                 data + (size_t)i * width);
  HloValue *vector =
      value_create(op->context, (HloValue){VALUE_CONSTANT, type.dtype, {1, {count}}, .data = data});
  return emit_broadcast(op, vector, &type.shape, &(Shape){1, {axis}});
}

// Takes the text up to any of `ends`.
static char *take_until(const Op *op, const char **at, const char *ends) {
  *at += strspn(*at, " ");
  char *taken = context_strndup(op->context, *at, strcspn(*at, ends));
  *at += strlen(taken);
  return taken;
}

static bool skip(const char **at, char expected) {
  *at += strspn(*at, " ");
  bool is_there = **at == expected;
  *at += is_there;
  return is_there;
}

// i8<-127:127>:f32, 0.5:3   or   i8:f32:1, {0.5:3, 0.25}
static Quantization parse_quantization(const Op *op, const IrType *type, Shape shape) {
  const char *at = type->quantization;
  double codes = ldexp(1, dtype_bits(type->dtype));
  Quantization found = {.least = dtype_is_signed(type->dtype) ? -codes / 2 : 0};
  found.greatest = found.least + codes - 1;
  take_until(op, &at, "<:");
  if (skip(&at, '<')) {
    const IrAttribute *range =
        numbers_in(op, type, with_zero_points(op->context, take_until(op, &at, ">")));
    found.least = number_at(op, range, 0);
    found.greatest = number_at(op, range, 1);
    skip(&at, '>');
  }
  skip(&at, ':');
  found.expressed = dtype_find(SPELLING_MLIR, take_until(op, &at, ":, "));
  if (!dtype_is_float(found.expressed) || found.expressed == DTYPE_F64)
    refuse(op, NCC_UNSUPPORTED_SOURCE_TYPE, "%s must stand for floats of at most 32 bits",
           type->element_text);
  int axis = -1;
  if (skip(&at, ':'))
    axis = checked_axis(op, "the quantized dimension",
                        (int64_t)number_at(op, numbers_in(op, type, take_until(op, &at, ",")), 0),
                        shape.rank);
  skip(&at, ',');
  skip(&at, '{');
  const IrAttribute *numbers =
      numbers_in(op, type, with_zero_points(op->context, take_until(op, &at, "}")));
  REQUIRE(op, numbers->entries.count == 2 * (axis < 0 ? 1 : shape.dims[axis]),
          "%s has the wrong number of scales", type->element_text);
  found.axis = axis;
  found.numbers = numbers;
  return found;
}

static Quantization read_quantization(Op *op, const IrType *type, Shape shape) {
  Quantization by = parse_quantization(op, type, shape);
  by.scale = parameter(op, by.numbers, 0, (TensorType){by.expressed, shape}, by.axis);
  by.zero_point = parameter(op, by.numbers, 1, (TensorType){DTYPE_F32, shape}, by.axis);
  return by;
}

static HloValue *dequantize(Op *op, HloValue *stored, const IrType *type) {
  Quantization by = read_quantization(op, type, stored->shape);
  HloValue *steps = emit_elementwise(op, SCALAR_SUBTRACT,
                                     VALUES(emit_convert(op, stored, DTYPE_F32), by.zero_point));
  return emit_elementwise(op, SCALAR_MULTIPLY,
                          VALUES(emit_convert(op, steps, by.expressed), by.scale));
}

static HloValue *with_number(Op *op, ScalarOp function, HloValue *x, double number) {
  HloValue *constant = constant_splat(op, scalar_from_double(x->dtype, number), &(Shape){0});
  return emit_elementwise(op, function, VALUES(x, constant));
}

static HloValue *quantize(Op *op, HloValue *x, const IrType *type) {
  Quantization by = read_quantization(op, type, x->shape);
  x = emit_elementwise(op, SCALAR_DIVIDE, VALUES(emit_convert(op, x, by.expressed), by.scale));
  x = emit_elementwise(op, SCALAR_ADD, VALUES(x, emit_convert(op, by.zero_point, by.expressed)));
  x = with_number(op, SCALAR_MAXIMUM, emit_convert(op, x, DTYPE_F32), by.least);
  x = with_number(op, SCALAR_MINIMUM, x, by.greatest);
  return emit_convert(op, emit_elementwise(op, SCALAR_ROUND_EVEN, VALUES(x)), type->dtype);
}

static bool holds_quantized(IrValues values) {
  FOR_EACH (leaf, values.type->leaves)
    if ((*leaf)->quantization)
      return true;
  return false;
}

// A body does its own arithmetic, on the types that it names.
static bool only_moves_integers(const Op *op) {
  static OpPrinter *const movers[] = {
      print_constant,      print_global,  print_reshape,        print_bitcast_convert,
      print_transpose,     print_reverse, print_slice,          print_broadcast_in_dim,
      print_dynamic_slice, print_gather,  print_dimension_size, print_set_dimension_size};
  for (int i = 0; i < COUNT_OF(movers); i++)
    if (op->kind->print == movers[i])
      return true;
  return op->kind->operands == STRUCTURED || op->ir->regions.count;
}

static void require_body_types(const Op *op) {
  OpPrinter *print = op->kind->print;
  const IrRegion *body = ir_body(op->ir);
  if (!body || print == print_sort || print == print_scan || op->kind->operands == STRUCTURED)
    return;
  for (int i = 0; i < op->ir->operands.count && i < body->arguments.count; i++) {
    const char *given = op->ir->operands.items[i]->type->quantization;
    const char *taken = body->arguments.items[i]->type->quantization;
    if (given && (!taken || strcmp(given, taken) != 0))
      refuse(op, NCC_UNSUPPORTED_SOURCE_TYPE,
             "its body takes another quantized type than its operand; requantize the operand");
  }
}

bool computes_on_quantized(const Op *op) {
  if (!holds_quantized(op->ir->operands) && !holds_quantized(op->ir->results))
    return false;
  require_body_types(op);
  return !only_moves_integers(op);
}

// A sum may change the scales and zero points, and nothing else.
static void require_like_terms(const Op *op) {
  const IrType *result = op->ir->results.items[0]->type;
  Shape shape = declared_type(op)->shape;
  REQUIRE(op, result->quantization, "its result must be quantized, as its operands are");
  Quantization sum = parse_quantization(op, result, shape);
  bool has_axis = false;
  FOR_EACH (value, op->ir->operands) {
    const IrType *type = (*value)->type;
    REQUIRE(op, type->quantization, "its operands must be quantized, as its result is");
    Quantization term = parse_quantization(op, type, shape);
    REQUIRE(op, type->dtype == result->dtype && term.expressed == sum.expressed,
            "its operands and result must have one storage type and one expressed type");
    REQUIRE(op, term.axis < 0 || term.axis == sum.axis,
            "its result must be quantized along its operands' axis");
    has_axis |= term.axis >= 0;
  }
  REQUIRE(op, has_axis || sum.axis < 0, "its result is quantized along an axis, but no operand is");
}

void print_quantized(Op *op) {
  const IrType *ins = op->ir->operands.type, *outs = op->ir->results.type;
  REQUIRE(op, ins->leaves.count == op->operands.count, "its operands must all be tensors");
  if (strcmp(op->kind->name, "add") == 0 && op->declared.count)
    require_like_terms(op);
  for (int i = 0; i < op->operands.count; i++) {
    if (operand(op, i)->sizes)
      refuse(op, NCC_DYNAMIC_SHAPE, "a quantized tensor needs fixed sizes");
    if (ins->leaves.items[i]->quantization)
      op->operands.items[i] = dequantize(op, operand(op, i), ins->leaves.items[i]);
  }
  require_operands(op, op->operands.count, op->kind->accepts);
  for (int i = 0; i < op->declared.count; i++)
    if (outs->leaves.items[i]->quantization)
      op->declared.items[i].dtype = op->operands.count ? operand(op, 0)->dtype : DTYPE_F32;
  op->kind->print(op);
  op->declared = type_leaves(op, outs);
  for (int i = 0; i < op->results.count && i < op->declared.count; i++)
    if (outs->leaves.items[i]->quantization)
      op->results.items[i] = quantize(op, op->results.items[i], outs->leaves.items[i]);
}
