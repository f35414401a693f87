// stablehlo.composite and mhlo.fusion: a summary op that names the kind, and then the body.
#include "frontend/print/printers.h"
#include "frontend/printer.h"

#include <string.h>

typedef struct CompositeKind {
  const char *name;
  const char *summary; // its `op`; NULL for a kind that has no summary
  bool has_reduce_dims;
} CompositeKind;

static const CompositeKind kinds[] = {
    {"Elementwise", "Elementwise"}, {"Expm1", "Elementwise"},
    {"Log1p", "Elementwise"},       {"DotSoftmax", "DotSoftmax"},
    {"DotLogistic", "DotFusion"},   {"MulRedSqrt", "MulRedSqrt", true},
    {"ScheduleFusion", NULL},
};

// NULL if the op names no kind, as those from JAX and PyTorch do not.
static const CompositeKind *read_kind(const Op *op, const char *attribute, const char *code) {
  const char *name = attr_string(op, attribute);
  if (!name)
    return NULL;
  Text known = text_create(op->context);
  for (int i = 0; i < COUNT_OF(kinds); i++) {
    if (strcmp(kinds[i].name, name) == 0)
      return &kinds[i];
    text_printf(&known, " %s", kinds[i].name);
  }
  refuse(op, code, "unknown %s \"%s\"; remove it, or use one of:%s", attribute, name, known.data);
}

static const char *reduce_dims_keyword(const Op *op, const IrRegion *body) {
  FOR_EACH (inner, body->ops) {
    if (prints_with(*inner, print_reduce)) {
      Shape dims = attr_dims(attr_view(op, (*inner)->attributes), "dimensions");
      return context_format(op->context, ", reduce_dims=%s", list_of(op, &dims));
    }
  }
  refuse(op, NCC_ILL_TYPED, "its kind is MulRedSqrt, but its body has no reduce");
}

static void print_summary_and_body(Op *op, const CompositeKind *kind, const IrRegion *body) {
  Printer *printer = op->printer;
  if (kind && kind->summary)
    emit_results(op, "mhlo.fusion", op->operands, (TensorTypes){0},
                 "op='%s', hilo_fusion_op='%s'%s", kind->summary, kind->name,
                 kind->has_reduce_dims ? reduce_dims_keyword(op, body) : "");
  const char *name = attr_string(op, "name");
  if (name || !op->statements)
    op->location.op_name = writer_new_name(&printer->writer, name ? name : op->kind->name);
  int outer = printer->composite, variable = writer_new_variable(&printer->writer);
  text_printf(&printer->writer.body, "v%d = %s\n", variable, emit_debug_location(op));
  printer->composite = variable;
  op->results = printer_inline(op, body, op->operands);
  printer->composite = outer;
}

void print_composite(Op *op) {
  attr_open(op, "composite_attributes");
  if (print_as_scaled_dot(op))
    return;
  const CompositeKind *kind = read_kind(op, "CompositeKind", NCC_UNKNOWN_COMPOSITE_KIND);
  print_summary_and_body(op, kind, printer_callee(op, attr_find(op, "decomposition")));
}

void print_fusion(Op *op) {
  const CompositeKind *kind = read_kind(op, "FusionKind", NCC_UNKNOWN_FUSION_KIND);
  print_summary_and_body(op, kind, printer_region(op, 0, 1));
}
