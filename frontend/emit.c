// Assembles one op's Python statement.
#include "frontend/op.h"

static const char *base_name(const Op *op) {
  const char *given = attr_string(op, "neuron.symName");
  if (given)
    return given;
  return op->kind ? op->kind->name : "copy";
}

const char *emit_debug_location(const Op *op) {
  Context *context = op->context;
  const Location *where = &op->location;
  Text text = text_create(context);
  text_printf(&text,
              "m1.DebugLocation(tensor_op_name=%s, file=%s, line=%d, column=0, hlo_id=%d, "
              "model_file=model_file, model_line=%d, model_column=%d",
              python_string(context, where->op_name, '"'),
              python_string(context, where->source_file ? where->source_file : "", '"'),
              where->source_line, op->hlo_id, where->line, where->column);
  if (where->module)
    text_printf(&text, ", module=%s", python_string(context, where->module, '"'));
  if (where->is_backward)
    text_puts(&text, ", backward=1");
  if (op->printer->composite)
    text_printf(&text, ", parent=v%d", op->printer->composite);
  text_puts(&text, ")");
  return text.data;
}

// The strings of mhlo.frontend_attributes. Their keys are the user's text, so they stay strings.
static void write_frontend_attributes(const Op *op, Text *out) {
  const IrAttribute *dictionary = ir_entry(op->attributes, "mhlo.frontend_attributes");
  if (dictionary->kind != IR_DICTIONARY)
    return;
  text_puts(out, ", frontend_attributes=[");
  FOR_EACH (entry, dictionary->entries)
    if (entry->value->string)
      text_printf(out, "(%s, %s),", python_string(op->context, entry->name, '\''),
                  python_string(op->context, entry->value->string, '\''));
  text_puts(out, "]");
}

static HloValues declare_results(Op *op, TensorTypes types, const char *name) {
  HloValues results = {0};
  for (int i = 0; i < types.count; i++) {
    require_size(op, &types.items[i].shape);
    HloValue *result = value_create(
        op->context,
        (HloValue){VALUE_RESULT, types.items[i].dtype, types.items[i].shape,
                   types.count == 1 ? name : context_format(op->context, "%s#%d", name, i)});
    writer_declare(&op->printer->writer, result);
    PUSH(op->context, results, result);
  }
  return results;
}

static void write_dependencies(const Op *op, HloValues results) {
  ScriptWriter *writer = &op->printer->writer;
  FOR_EACH (before, op->after)
    FOR_EACH (result, results)
      if ((*before)->kind == VALUE_RESULT && (*before)->parent == writer->scope)
        writer_order(writer, *before, *result);
}

// With no `xla_op`, the statement is the intrinsic, or without that either an OffloadedMemCpy.
static HloValues emit_statement(Op *op, const char *xla_op, const char *intrinsic,
                                HloValues sources, TensorTypes types, const char *keywords) {
  ScriptWriter *writer = &op->printer->writer;
  Text *out = &writer->body;
  const char *source_list = writer_values(writer, sources);
  int variable = writer_new_variable(writer);
  const char *name = writer_new_name(writer, base_name(op));
  if (!op->statements++ || !op->location.op_name)
    op->location.op_name = name;
  HloValues results = declare_results(op, types, name);
  const char *class_name = xla_op ? "NeuronTensorOp" : intrinsic;
  int module =
      class_name ? writer_import(writer, xla_op ? MODULE_XLA_FRONTEND : MODULE_INTRINSICS) : 0;
  text_printf(out, "v%d = m%d.%s(srcs=%s, dsts=%s", variable, module,
              class_name ? class_name : "OffloadedMemCpy", source_list,
              writer_values(writer, results));
  if (xla_op)
    text_printf(out, ", xla_op='%s'", xla_op);
  text_printf(out, "%s%s", *keywords ? ", " : "", keywords);
  if (xla_op)
    write_frontend_attributes(op, out);
  text_printf(out, ", id=%d, parent=v%d, dl=%s)\n", ++writer->id_count, writer->scope,
              emit_debug_location(op));
  write_dependencies(op, results);
  return results;
}

HloValues emit_results(Op *op, const char *xla_op, HloValues sources, TensorTypes types,
                       const char *keywords, ...) {
  va_list arguments;
  va_start(arguments, keywords);
  const char *text = context_vformat(op->context, keywords, arguments);
  va_end(arguments);
  return emit_statement(op, xla_op, NULL, sources, types, text);
}

HloValue *emit_tensor(Op *op, const char *xla_op, HloValues sources, DType dtype,
                      const Shape *shape, const char *keywords, ...) {
  va_list arguments;
  va_start(arguments, keywords);
  const char *text = context_vformat(op->context, keywords, arguments);
  va_end(arguments);
  return emit_statement(op, xla_op, NULL, sources, (TensorTypes){&(TensorType){dtype, *shape}, 1},
                        text)
      .items[0];
}

HloValues emit_intrinsic(Op *op, const char *name, TensorTypes types, const char *keywords) {
  return emit_statement(op, NULL, name, op->operands, types, keywords);
}

HloValue *emit_memcpy(Op *op, HloValue *source, DType dtype, const Shape *shape) {
  return emit_tensor(op, NULL, VALUES(source), dtype, shape, "dtype=%s",
                     writer_dtype(&op->printer->writer, dtype));
}

HloValue *emit_transpose(Op *op, HloValue *source, const Shape *permutation) {
  dims_claim(op, "permutation", permutation, source->shape.rank, 0);
  Shape shape = dims_pick(source->shape, *permutation);
  return emit_tensor(op, "mhlo.transpose", VALUES(source), source->dtype, &shape,
                     "src_shape=%s, permutation=%s", python_tuple(op->context, &source->shape),
                     python_tuple(op->context, permutation));
}

void yield_value(Op *op, HloValue *value) { PUSH(op->context, op->results, value); }
