#include "frontend/printer.h"

#include "frontend/bounded.h"
#include "frontend/differences.h"
#include "frontend/model_limits.h"
#include "frontend/quantized.h"
#include "frontend/sharding.h"
#include "frontend/verify.h"

typedef struct Binding {
  HloValues leaves;
  HloValues after; // control dependencies that pass to whatever uses the value
} Binding;

// Shares out `leaves` among the values.
static void bind_values(const Op *op, IrValues values, HloValues leaves, HloValues after) {
  int first = 0;
  FOR_EACH (value, values) {
    Binding *binding = NEW(op->context, Binding);
    *binding = (Binding){values_range(leaves, first, (*value)->type->leaves.count), after};
    pointer_map_set(op->context, &op->printer->bindings, *value, binding);
    first += binding->leaves.count;
  }
}

static void add_dependencies(Op *op, HloValues after) {
  FOR_EACH (value, after) {
    bool is_new = true;
    FOR_EACH (known, op->after)
      is_new &= *known != *value;
    if (is_new)
      PUSH(op->context, op->after, *value);
  }
}

void printer_gather_operands(Op *op) {
  int wanted = op->kind->operands;
  for (int i = 0; i < op->ir->operands.count; i++) {
    const Binding *binding = pointer_map_get(&op->printer->bindings, op->ir->operands.items[i]);
    REQUIRE(op, binding, "operand %d is used before it is defined", i);
    add_dependencies(op, binding->after);
    bool is_tensor = op->ir->operands.items[i]->type->is_tensor;
    bool only_orders = binding->after.count && (!is_tensor || (wanted >= 0 && i >= wanted));
    if (only_orders && wanted != STRUCTURED)
      continue;
    REQUIRE(op, is_tensor || wanted == STRUCTURED, "operand %d must be a tensor", i);
    FOR_EACH (leaf, binding->leaves)
      PUSH(op->context, op->operands, *leaf);
  }
  if (wanted == VARIADIC)
    REQUIRE(op, op->operands.count, "it needs at least one operand");
  require_operands(op, wanted < 0 ? op->operands.count : wanted,
                   computes_on_quantized(op) ? 0 : op->kind->accepts);
}

static Op print_op(const Op *outer, const IrOp *ir) {
  Op op = {outer->printer,
           outer->context,
           ir,
           source_op_find(ir->name),
           ir->name,
           ir_locate(ir, outer->location),
           ++outer->printer->op_count,
           ir->attributes};
  if (!op.kind)
    source_op_refuse(op.context, &op.location, op.name);
  REQUIRE(&op, op.kind->print, "it cannot stand inside a function");
  add_dependencies(&op, outer->after);
  printer_gather_operands(&op);
  if (!source_op_keeps_blocks(op.kind))
    make_whole(&op, op.operands);
  op.declared = type_leaves(&op, ir->results.type);
  (computes_on_quantized(&op) ? print_quantized : print_with_sizes)(&op);
  require_types(&op, "result", op.declared, types_of(&op, op.results));
  verify_stablehlo(&op);
  differences_note(&op);
  bind_values(&op, ir->results, op.results, op.statements ? (HloValues){0} : op.after);
  FOR_EACH (result, op.results)
    attr_mark_tensor(&op, *result);
  return op;
}

HloValues printer_inline(Op *op, const IrRegion *body, HloValues arguments) {
  require_types(op, "body argument", type_leaves(op, body->arguments.type),
                types_of(op, arguments));
  REQUIRE(op, body->blocks == 1, "a body must have exactly one block");
  bind_values(op, body->arguments, arguments, (HloValues){0});
  for (int i = 0; i < body->ops.count; i++) {
    Op inner = print_op(op, body->ops.items[i]);
    op->statements += inner.statements;
    if (inner.returns) {
      REQUIRE(&inner, i + 1 == body->ops.count, "it must end its block");
      return inner.operands;
    }
  }
  refuse(op, op->kind == source_op_find("fusion") ? NCC_FUSION_WITHOUT_RETURN : NCC_ILL_TYPED,
         "its body does not end with a return");
}

const IrRegion *printer_callee(const Op *op, const IrAttribute *symbol) {
  REQUIRE(op, symbol->string, "it does not name a function");
  const IrRegion *body = ir_body(ir_symbol(&op->printer->module, symbol->string));
  if (!body)
    refuse(op, NCC_BAD_SYMBOL, "the model does not define a function @%s", symbol->string);
  return body;
}

const IrRegion *printer_region(const Op *op, int index, int count) {
  REQUIRE(op, op->ir->regions.count == count && op->ir->regions.items[index].blocks,
          "it needs %d region%s with a body", count, count == 1 ? "" : "s");
  return &op->ir->regions.items[index];
}

OpenRegion printer_open_region(const Op *op, TensorTypes arguments) {
  ScriptWriter *writer = &op->printer->writer;
  OpenRegion region = {writer_new_variable(writer), writer->scope};
  text_printf(&writer->body, "v%d = m0.Region(parent=v%d)\n", region.variable, region.outer_scope);
  writer->scope = region.variable;
  FOR_EACH (type, arguments) {
    HloValue *argument =
        value_create(op->context, (HloValue){VALUE_ARGUMENT, type->dtype, type->shape,
                                             writer_new_name(writer, "arg")});
    writer_declare(writer, argument);
    PUSH(op->context, region.arguments, argument);
  }
  return region;
}

int printer_close_region(const Op *op, const OpenRegion *region, HloValues results) {
  ScriptWriter *writer = &op->printer->writer;
  FOR_EACH (result, results) {
    writer_declare(writer, *result);
    text_printf(&writer->body, "v%d.markOutput(v%d)\n", region->variable, (*result)->variable);
  }
  writer->scope = region->outer_scope;
  return region->variable;
}

int printer_nest(Op *op, const IrRegion *body, TensorTypes arguments, TensorTypes results) {
  OpenRegion region = printer_open_region(op, arguments);
  Op inside = *op; // the op's control dependencies hold for it as a whole, not inside it
  inside.after = (HloValues){0};
  HloValues outputs = printer_inline(&inside, body, region.arguments);
  make_whole(&inside, outputs);
  FOR_EACH (result, outputs)
    if ((*result)->sizes)
      refuse(op, NCC_DYNAMIC_SHAPE,
             "its body gives a tensor of bounded size; give the whole bound and the size apart");
  require_types(op, "body result", types_of(op, outputs), results);
  return printer_close_region(op, &region, outputs);
}

static const IrOp *callee_of(const IrModule *module, const IrOp *call) {
  const char *name = ir_entry(call->attributes, "callee")->string;
  name = name ? name : ir_entry(call->attributes, "decomposition")->string;
  return ir_symbol(module,
                   name ? name
                        : ir_element(ir_entry(call->attributes, "called_computations"), 0)->string);
}

// `sizes` holds each function's, which is 0 while it is being measured.
static int64_t inlined_size(const Op *entry, PointerMap *sizes, const IrOp *op, int depth) {
  const IrOp *callee = depth <= MAX_CALL_DEPTH ? callee_of(&entry->printer->module, op) : NULL;
  Location where = ir_locate(op, (Location){entry->printer->module.path});
  int64_t *called = callee ? pointer_map_get(sizes, callee) : NULL;
  if (called && !*called)
    fail(entry->context, &where, NCC_BAD_SYMBOL,
         "@%s calls itself, and a NeuronCore has no stack; use a while loop",
         ir_entry(callee->attributes, "sym_name")->string);
  if (callee && !called) {
    pointer_map_set(entry->context, sizes, callee, called = NEW(entry->context, int64_t));
    *called = inlined_size(entry, sizes, callee, depth);
  }
  int64_t size = called ? 1 + *called : 1;
  FOR_EACH (region, op->regions)
    for (int i = 0; depth <= MAX_CALL_DEPTH && i < region->ops.count; i++)
      size += inlined_size(entry, sizes, region->ops.items[i], depth + 1);
  if (depth > MAX_CALL_DEPTH || size > MAX_INLINED_OPS)
    fail(entry->context, &where, NCC_MODEL_LIMIT,
         "with its calls inlined, this has more than %d ops or nests more than %d deep; "
         "use a while loop for what repeats",
         MAX_INLINED_OPS, MAX_CALL_DEPTH);
  return size;
}

void printer_check_calls(const Op *entry) { inlined_size(entry, &(PointerMap){0}, entry->ir, 0); }
