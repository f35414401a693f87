// Ops that make a tensor from no data.
#include "frontend/bounded.h"
#include "frontend/print/printers.h"

#include <string.h>

void print_constant(Op *op) { yield_value(op, constant_read(op, attr_find(op, "value"))); }

void print_constant_like(Op *op) {
  const HloValue *like = operand(op, 0);
  const IrAttribute *value = attr_find(op, "value");
  Scalar element = {like->dtype};
  if (value->dialect) { // #complex.number<:f32 re, im>
    const char *parts = strchr(value->dialect, ' ');
    const char *text =
        context_format(op->context, "dense<(%s)> : tensor<complex<f32>>", parts ? parts : "");
    element = constant_read(op, ir_parse_attribute(op->context, &op->printer->module, text))->splat;
  } else if (like->dtype == DTYPE_C64) {
    element.bits = scalar_convert(constant_scalar(op, value), DTYPE_F32).bits;
  } else {
    element = scalar_convert(constant_scalar(op, value), like->dtype);
  }
  yield_value(op, constant_splat(op, element, &like->shape));
}

// No op that writes a global is accepted, so each keeps its initial value.
void print_global(Op *op) {
  const char *name = attr_string(op, "global");
  const IrOp *global = ir_symbol(&op->printer->module, name);
  if (!global)
    refuse(op, NCC_BAD_SYMBOL, "the model does not define the global @%s", name ? name : "");
  const IrAttribute *value = ir_entry(global->attributes, "value");
  value = value->kind ? value : ir_entry(global->attributes, "initial_value");
  REQUIRE(op, value->kind, "@%s has no initial value; export its weights with the model", name);
  yield_value(op, constant_read(op, value));
}

void print_iota(Op *op) {
  const TensorType *type = declared_type(op);
  int dim = attr_axis(op, "iota_dimension", type->shape.rank);
  yield_value(op, emit_tensor(op, "mhlo.iota", (HloValues){0}, type->dtype, &type->shape,
                              "iota_dim=%d", dim));
}

void print_dimension_size(Op *op) {
  const HloValue *source = operand(op, 0);
  int dim = attr_axis(op, "dimension", source->shape.rank);
  HloValue *size = size_of(source, dim);
  yield_value(op, size ? size : constant_integer(op, source->shape.dims[dim]));
}
