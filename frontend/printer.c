#include "frontend/printer.h"

#include "frontend/print/printers.h"
#include "frontend/sharding.h"

#include <string.h>

typedef struct Binding {
  Values leaves;
  Values after; // control dependencies that pass to whatever uses the value
} Binding;

Printer printer_create(const SourceModule *module, const FrontendOptions *options, int platform) {
  Context *context = module->context;
  return (Printer){context,
                   options,
                   module,
                   writer_create(context, options->constant_prefix),
                   {platform, .choices = text_create(context)}};
}

const SourceOp *source_op_of(MlirOperation op) {
  return source_op_find(mlir_op_name(op), strlen(mlir_op_name(op)));
}

static void append_values(Context *context, Values *values, Values more) {
  FOR_EACH (value, more)
    PUSH(context, *values, *value);
}

static void bind_value(Printer *printer, MlirValue value, Binding binding) {
  pointer_map_set(printer->context, &printer->bindings, value.ptr,
                  context_copy(printer->context, &binding, 1, sizeof binding));
}

static void add_dependencies(Op *op, Values after) {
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
  for (int i = 0; i < mlirOperationGetNumOperands(op->mlir); i++) {
    MlirValue value = mlirOperationGetOperand(op->mlir, i);
    const Binding *binding = pointer_map_get(&op->printer->bindings, value.ptr);
    REQUIRE(op, binding, "operand %d is used before it is defined", i);
    add_dependencies(op, binding->after);
    bool is_tensor = mlirTypeIsATensor(mlirValueGetType(value));
    bool only_orders = binding->after.count && (!is_tensor || (wanted >= 0 && i >= wanted));
    if (only_orders && wanted != STRUCTURED)
      continue;
    REQUIRE(op, is_tensor || wanted == STRUCTURED, "operand %d must be a tensor", i);
    append_values(op->context, &op->operands, binding->leaves);
  }
  if (wanted == VARIADIC)
    REQUIRE(op, op->operands.count, "it needs at least one operand");
  require_operands(op, wanted < 0 ? op->operands.count : wanted, op->kind->accepts);
}

void printer_make_whole(Op *op, Values values) {
  FOR_EACH (value, values)
    *value = whole_value(op, *value);
}

static void gather_declared_types(Op *op) {
  for (int i = 0; i < mlirOperationGetNumResults(op->mlir); i++) {
    TensorTypes leaves = type_leaves(op, mlirValueGetType(mlirOperationGetResult(op->mlir, i)));
    FOR_EACH (leaf, leaves)
      PUSH(op->context, op->declared, *leaf);
  }
}

static void bind_results(Op *op) {
  require_types(op, "result", op->declared, types_of(op, op->results));
  int first = 0;
  for (int i = 0; i < mlirOperationGetNumResults(op->mlir); i++) {
    MlirValue result = mlirOperationGetResult(op->mlir, i);
    int count = type_leaves(op, mlirValueGetType(result)).count;
    bind_value(op->printer, result,
               (Binding){values_range(op->results, first, count),
                         op->statements ? (Values){0} : op->after});
    first += count;
  }
  FOR_EACH (result, op->results)
    attr_mark_tensor(op, (MlirAttribute){0}, *result);
}

static Op print_op(const Op *outer, MlirOperation mlir) {
  Printer *printer = outer->printer;
  Op op = {printer, printer->context, mlir, .name = mlir_op_name(mlir)};
  op.location = source_module_locate(printer->module, mlir, outer->location);
  op.kind = source_op_of(mlir);
  if (!op.kind)
    source_op_refuse(op.context, &op.location, op.name);
  REQUIRE(&op, op.kind->print, "it cannot stand inside a function");
  op.hlo_id = ++printer->op_count;
  add_dependencies(&op, outer->after);
  printer_gather_operands(&op);
  if (!keeps_blocks(&op))
    printer_make_whole(&op, op.operands);
  gather_declared_types(&op);
  op.kind->print(&op);
  bind_results(&op);
  return op;
}

Values printer_inline(Op *op, MlirBlock block, Values arguments) {
  require_types(op, "body argument", block_argument_types(op, block), types_of(op, arguments));
  REQUIRE(op, !mlirBlockGetNextInRegion(block).ptr, "a body must have exactly one block");
  int first = 0;
  for (int i = 0; i < mlirBlockGetNumArguments(block); i++) {
    MlirValue argument = mlirBlockGetArgument(block, i);
    int count = type_leaves(op, mlirValueGetType(argument)).count;
    bind_value(op->printer, argument, (Binding){values_range(arguments, first, count)});
    first += count;
  }
  FOR_EACH_MLIR_OP(mlir, block) {
    Op inner = print_op(op, mlir);
    op->statements += inner.statements;
    if (inner.kind->print == print_return) {
      REQUIRE(&inner, !mlirOperationGetNextInBlock(mlir).ptr, "it must end its block");
      return inner.operands;
    }
  }
  refuse(op,
         op->kind && op->kind->print == print_fusion ? NCC_FUSION_WITHOUT_RETURN : NCC_ILL_TYPED,
         "its body does not end with a return");
}

MlirBlock printer_callee(const Op *op, MlirAttribute symbol) {
  const char *name = mlir_string(op->context, symbol);
  REQUIRE(op, name, "it does not name a function");
  MlirOperation function = source_module_symbol(op->printer->module, name);
  if (!function.ptr || !mlir_op_block(function, 0).ptr)
    refuse(op, NCC_BAD_SYMBOL, "the model does not define a function @%s", name);
  return mlir_op_block(function, 0);
}

MlirBlock printer_region(const Op *op, int index, int count) {
  MlirBlock block = mlir_op_block(op->mlir, index);
  REQUIRE(op, block.ptr && mlirOperationGetNumRegions(op->mlir) == count,
          "it needs %d region%s with a body", count, count == 1 ? "" : "s");
  return block;
}

int printer_nest(Op *op, MlirBlock block, TensorTypes arguments, TensorTypes results) {
  Writer *writer = &op->printer->writer;
  int region = writer_new_variable(writer), outer_scope = writer->scope;
  Values inputs = {0};
  text_printf(&writer->body, "v%d = m0.Region(parent=v%d)\n", region, outer_scope);
  writer->scope = region;
  FOR_EACH (type, arguments) {
    Value *argument = NEW(op->context, Value);
    *argument = (Value){VALUE_ARGUMENT, type->dtype, type->shape, writer_new_name(writer, "arg")};
    writer_declare(writer, argument);
    PUSH(op->context, inputs, argument);
  }
  Op body = *op; // the op's control dependencies hold for it as a whole, not inside it
  body.after = (Values){0};
  Values outputs = printer_inline(&body, block, inputs);
  printer_make_whole(&body, outputs);
  require_types(op, "body result", types_of(op, outputs), results);
  FOR_EACH (result, outputs) {
    writer_declare(writer, *result);
    text_printf(&writer->body, "v%d.markOutput(v%d)\n", region, (*result)->variable);
  }
  writer->scope = outer_scope;
  return region;
}

void printer_warn_of_sharding(const Op *op) {
  if (!op->printer->warned_of_sharding)
    warn(op->context, &op->location, NCC_SHARDING_IGNORED,
         "sharding hints are ignored, and the whole model runs on one core%s; shard_map divides it",
         op->printer->cores > 1 ? " for each replica" : "");
  op->printer->warned_of_sharding = true;
}
