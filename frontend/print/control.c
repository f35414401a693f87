// Calls, loops and branches, and the ops that only pass values on.
#include "frontend/print/printers.h"
#include "frontend/printer.h"

void print_nothing(Op *op) { (void)op; }

// The walk takes a return's operands itself.
void print_return(Op *op) {
  REQUIRE(op, !op->ir->results.count, "it has no results");
  op->returns = true;
}

void print_forward(Op *op) { op->results = op->operands; }

// Rewrites do not see through these copies, so what jax.checkpoint computes again is not merged
// with the first time. Integers stay in view, since they may count a loop's trips.
void print_barrier(Op *op) {
  FOR_EACH (source, op->operands) {
    HloValue *x = *source;
    if (x->kind != VALUE_SPLAT && dtype_is_float(x->dtype) && !x->block && !x->sizes)
      x = emit_tensor(op, "mhlo.copy", VALUES(x), x->dtype, &x->shape, "is_barrier=True");
    PUSH(op->context, op->results, x);
  }
}

void print_get_tuple_element(Op *op) {
  REQUIRE(op, op->ir->operands.count == 1, "it takes one tuple");
  const IrType *tuple = op->ir->operands.items[0]->type;
  int64_t index = attr_int(op, "index");
  REQUIRE(op, index >= 0 && index < tuple->parts.count, "its operand has no element %lld",
          (long long)index);
  op->results = values_range(op->operands, ir_first_leaf(tuple, index),
                             tuple->parts.items[index]->leaves.count);
}

void print_call(Op *op) {
  const IrAttribute *callee = attr_find(op, "callee");
  op->results = printer_inline(op, printer_callee(op, callee), op->operands);
  const IrAttribute *signature =
      ir_entry(ir_symbol(&op->printer->module, callee->string)->attributes, "function_type");
  if (signature->kind == IR_TYPE)
    require_types(op, "returned value", types_of(op, op->results),
                  type_leaves(op, signature->type));
}

void print_inline_region(Op *op) {
  op->results = printer_inline(op, printer_region(op, 0, 1), op->operands);
}

void print_while(Op *op) {
  TensorTypes carried = types_of(op, op->operands);
  int condition = printer_nest(op, printer_region(op, 0, 2), carried, PREDICATE_TYPE);
  int body = printer_nest(op, printer_region(op, 1, 2), carried, carried);
  op->results =
      emit_results(op, "mhlo.while", op->operands, carried, "regions=[v%d, v%d]", condition, body);
}

static void print_branches(Op *op, const char *xla_op, int count) {
  Text regions = text_create(op->context);
  for (int i = 0; i < count; i++)
    text_printf(&regions, "%sv%d", i ? ", " : "",
                printer_nest(op, printer_region(op, i, count), (TensorTypes){0}, op->declared));
  op->results = emit_results(op, xla_op, op->operands, op->declared, "regions=[%s]", regions.data);
}

void print_if(Op *op) {
  require_type(op, "the operand", operand(op, 0), DTYPE_BOOL, &(Shape){0});
  print_branches(op, "mhlo.if", 2);
}

// JAX maps the platform's index to a lowering rule by one case, and applies the rule by another.
// If that gives an index again, it is the argument of a lax.platform_dependent.
static void follow_platform(Op *op, int branch, int count) {
  enum { INDEX = 1, RULE };
  Platform *platform = &op->printer->platform;
  int depth = operand(op, 0)->platform_depth;
  platform->count = depth == INDEX ? count : platform->count;
  platform->rules += depth == RULE ? branch : 0;
  if (op->results.count != 1)
    return;
  const HloValue *result = op->results.items[0];
  if (result->kind != VALUE_SPLAT || result->dtype != DTYPE_I32 || result->shape.rank)
    return;
  if (depth == RULE)
    text_printf(&platform->choices, "%d ", (int)scalar_to_int(result->splat));
  op->results.items[0] = constant_splat(op, result->splat, &result->shape);
  op->results.items[0]->platform_depth = depth + 1;
}

// A constant index leaves one branch, so that another platform's library calls are never met.
void print_case(Op *op) {
  int count = op->ir->regions.count ? op->ir->regions.count : 1;
  const HloValue *index = operand(op, 0);
  require_type(op, "the operand", index, DTYPE_I32, &(Shape){0});
  if (index->kind != VALUE_SPLAT) {
    print_branches(op, "mhlo.case", count);
    return;
  }
  int64_t wanted = scalar_to_int(index->splat);
  int branch = wanted >= 0 && wanted < count ? (int)wanted : count - 1;
  op->results = printer_inline(op, printer_region(op, branch, count), (HloValues){0});
  if (index->platform_depth)
    follow_platform(op, branch, count);
}

void refuse_collective(Op *op) {
  refuse(op, NCC_UNSUPPORTED_SOURCE_OP,
         "it is a compiler's internal form; use the text of jax.jit(f).lower(...), with shard_map");
}
