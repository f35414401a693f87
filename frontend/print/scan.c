// chlo.scan: a body that takes a slice of each input and the carries, and gives a slice of each
// output and the next carries.
#include "frontend/print/printers.h"
#include "frontend/printer.h"

#include <inttypes.h>

typedef struct Scan {
  const IrRegion *body;
  HloValues inputs, initial;
  int axis, outputs;
  int64_t length;
  bool is_reverse;
} Scan;

// An input has one dimension more than its argument, and an initial value none.
static Scan read_scan(Op *op) {
  Scan scan = {printer_region(op, 0, 1), .is_reverse = attr_flag(op, "is_reverse")};
  TensorTypes arguments = type_leaves(op, scan.body->arguments.type);
  REQUIRE(op, arguments.count == op->operands.count, "its body needs an argument for each operand");
  int inputs = 0;
  while (inputs < arguments.count &&
         operand(op, inputs)->shape.rank > arguments.items[inputs].shape.rank)
    inputs++;
  scan.inputs = values_range(op->operands, 0, inputs);
  scan.initial = values_range(op->operands, inputs, arguments.count - inputs);
  scan.outputs = op->declared.count - scan.initial.count;
  REQUIRE(op, scan.outputs >= 0 && inputs + scan.outputs, "it needs an input or an output to scan");
  TensorTypes scanned = types_of(op, scan.inputs);
  for (int i = 0; i < scan.outputs; i++)
    PUSH(op->context, scanned, op->declared.items[i]);
  scan.axis = attr_axis(op, "dimension", scanned.items->shape.rank);
  scan.length = scanned.items->shape.dims[scan.axis];
  FOR_EACH (type, scanned)
    REQUIRE(op, scan.axis < type->shape.rank && type->shape.dims[scan.axis] == scan.length,
            "dimension %d of %s must be %" PRId64, scan.axis, type_text(op, *type), scan.length);
  return scan;
}

// The tensors, and then the start of their slice at `place`.
static HloValues with_start(Op *op, const Scan *scan, HloValues tensors, HloValue *place) {
  HloValues sources = {0};
  FOR_EACH (tensor, tensors)
    PUSH(op->context, sources, *tensor);
  for (int d = 0; d < tensors.items[0]->shape.rank; d++)
    PUSH(op->context, sources, d == scan->axis ? place : constant_integer(op, 0));
  return sources;
}

static Shape slice_shape(const Scan *scan, const HloValue *x) {
  return dims_without(x->shape, dims_range(scan->axis, 1));
}

static HloValue *emit_read(Op *op, const Scan *scan, HloValue *x, HloValue *place) {
  Shape one = dims_with(x->shape, scan->axis, 1), shape = slice_shape(scan, x);
  HloValue *slice = emit_tensor(op, "mhlo.dynamic_slice", with_start(op, scan, VALUES(x), place),
                                x->dtype, &one, "%s", "");
  return emit_memcpy(op, slice, x->dtype, &shape);
}

static HloValue *emit_write(Op *op, const Scan *scan, HloValue *x, HloValue *slice,
                            HloValue *place) {
  Shape one = dims_with(x->shape, scan->axis, 1), shape = slice_shape(scan, x);
  require_type(op, "a result of its body", slice, x->dtype, &shape);
  slice = emit_memcpy(op, slice, x->dtype, &one);
  return emit_tensor(op, "mhlo.dynamic_update_slice", with_start(op, scan, VALUES(x, slice), place),
                     x->dtype, &x->shape, "%s", "");
}

// The loop carries a counter, the outputs and the carries.
static int print_step(Op *op, const Scan *scan, TensorTypes carried) {
  OpenRegion region = printer_open_region(op, carried);
  HloValue **now = region.arguments.items, *place = now[0];
  if (scan->is_reverse)
    place = emit_elementwise(op, SCALAR_SUBTRACT,
                             VALUES(constant_integer(op, scan->length - 1), place));
  HloValues arguments = {0}, next = {0};
  FOR_EACH (input, scan->inputs)
    PUSH(op->context, arguments, emit_read(op, scan, *input, place));
  for (int i = 1 + scan->outputs; i < carried.count; i++)
    PUSH(op->context, arguments, now[i]);
  HloValues results = printer_inline(op, scan->body, arguments);
  REQUIRE(op, results.count == op->declared.count, "its body must give a value for each result");
  PUSH(op->context, next,
       emit_elementwise(op, SCALAR_ADD, VALUES(now[0], constant_integer(op, 1))));
  for (int i = 0; i < results.count; i++)
    PUSH(op->context, next,
         i < scan->outputs ? emit_write(op, scan, now[1 + i], results.items[i], place)
                           : results.items[i]);
  require_types(op, "carried value", types_of(op, next), carried);
  return printer_close_region(op, &region, next);
}

// What JAX makes of cumsum. It needs no loop.
static bool is_running_sum(const Op *op, const Scan *scan) {
  const IrRegion *body = scan->body;
  if (!attr_flag(op, "is_associative") || scan->is_reverse || scan->inputs.count != 1 ||
      scan->initial.count != 1 || scan->outputs != 1 || body->ops.count != 2)
    return false;
  const IrOp *sum = body->ops.items[0], *last = body->ops.items[1];
  const HloValue *initial = scan->initial.items[0];
  if (body->arguments.type->leaves.items[0]->quantization)
    return false;
  return initial->kind == VALUE_SPLAT && !initial->splat.bits &&
         initial->dtype == operand(op, 0)->dtype && initial->dtype != DTYPE_BOOL &&
         source_op_find(sum->name) == source_op_find("add") && sum->operands.count == 2 &&
         !sum->operands.items[0]->owner && !sum->operands.items[1]->owner &&
         sum->operands.items[0] != sum->operands.items[1] && last->operands.count == 2 &&
         last->operands.items[0]->owner == sum && last->operands.items[1]->owner == sum;
}

void print_scan(Op *op) {
  Scan scan = read_scan(op);
  if (scan.length && is_running_sum(op, &scan)) {
    HloValue *sums = emit_running_sum(op, operand(op, 0), scan.axis);
    yield_value(op, sums);
    yield_value(op, emit_read(op, &scan, sums, constant_integer(op, scan.length - 1)));
    return;
  }
  HloValues start = {0};
  PUSH(op->context, start, constant_integer(op, 0));
  for (int i = 0; i < scan.outputs; i++)
    PUSH(op->context, start, constant_zeros(op, op->declared.items[i]));
  FOR_EACH (initial, scan.initial)
    PUSH(op->context, start, *initial);
  if (scan.length) {
    TensorTypes carried = types_of(op, start);
    OpenRegion test = printer_open_region(op, carried);
    HloValue *goes_on = emit_elementwise(
        op, SCALAR_LESS, VALUES(test.arguments.items[0], constant_integer(op, scan.length)));
    int condition = printer_close_region(op, &test, VALUES(goes_on));
    int step = print_step(op, &scan, carried);
    start = emit_results(op, "mhlo.while", start, carried, "regions=[v%d, v%d]", condition, step);
  }
  op->results = values_range(start, 1, start.count - 1);
}
