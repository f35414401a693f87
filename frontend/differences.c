#include "frontend/differences.h"

#include "frontend/print/printers.h"

#include <string.h>

static void note_refused(const Op *op, const char *what, const char *code) {
  Printer *printer = op->printer;
  const char *entry = context_format(op->context, "%s (NCC_%s)", what, code);
  FOR_EACH (known, printer->refused)
    if (!strcmp(*known, entry))
      return;
  PUSH(op->context, printer->refused, entry);
}

static void note_type(const Op *op, const HloValue *value) {
  const char *name = dtype_info(value->dtype)->names[SPELLING_MLIR];
  if (value->sizes)
    note_refused(op, "bounded sizes", "EMOD025");
  switch (value->dtype) {
  case DTYPE_C64: note_refused(op, "complex numbers", "EVRF004"); break;
  case DTYPE_F8E4M3FNUZ:
  case DTYPE_F8E4M3B11FNUZ:
  case DTYPE_F8E5M2FNUZ: note_refused(op, name, "EVRF005"); break;
  case DTYPE_F8E4M3FN:
    if (!op->printer->options->has_e4m3fn)
      note_refused(op, "f8E4M3FN on this chip", "EVRF051");
    break;
  case DTYPE_I64:
  case DTYPE_U64:
    op->printer->has_long_integers |= value->kind == VALUE_RESULT || value->kind == VALUE_ARGUMENT;
    break;
  default: break;
  }
}

static bool exceeds_one(const Op *op, const char *name) {
  Integers factors = attr_integers(op, name);
  FOR_EACH (factor, factors)
    if (*factor > 1)
      return true;
  return false;
}

static void note_windows(const Op *op) {
  if (op->kind->print == print_convolution && exceeds_one(op, "lhs_dilation")) {
    if (exceeds_one(op, "rhs_dilation"))
      note_refused(op, "convolution with both dilations", "EVRF010");
    if (exceeds_one(op, "window_strides"))
      note_refused(op, "strided convolution of a dilated input", "EVRF011");
  }
  if (op->kind->print != print_reduce_window)
    return;
  if (exceeds_one(op, "base_dilations"))
    note_refused(op, "reduce_window of a dilated input", "EVRF017");
  if (exceeds_one(op, "window_dilations"))
    note_refused(op, "reduce_window with a dilated window", "EVRF018");
  if (op->results.count > 1)
    note_refused(op, "reduce_window of several inputs", "EVRF019");
}

// A library's routine, a Python function or the user's own target.
static bool calls_foreign_code(const Op *op) {
  const char *target = attr_string(op, "call_target_name");
  if (!target || strstr(target, "TongaKernel.") == target) // an NKI kernel, which it would take
    return false;
  return op->kind->print == print_custom_call || op->kind->print == print_callback ||
         strstr(target, "_ffi");
}

static void note_op(const Op *op) {
  OpPrinter *print = op->kind->print;
  DType first = op->operands.count ? operand(op, 0)->dtype : DTYPE_NONE;
  if (print == print_triangular_solve)
    note_refused(op, "triangular_solve", "EVRF001");
  if (print == print_rng_bit_generator &&
      strcmp(attr_enum(op, "rng_algorithm", "DEFAULT THREE_FRY PHILOX", NULL), "DEFAULT") != 0)
    note_refused(op, "rng_bit_generator with a named algorithm", "EVRF006");
  if ((print == print_top_k || print == print_neuron_top_k) &&
      (first == DTYPE_I32 || first == DTYPE_I64))
    note_refused(op, "top_k of integers", "EVRF013");
  if (op->kind->function == SCALAR_SHIFT_RIGHT_ARITHMETIC && dtype_bits(first) != 32)
    note_refused(op, "shift_right_arithmetic on other than 32 bits", "EVRF022");
  if (calls_foreign_code(op))
    note_refused(op, context_format(op->context, "@%.60s", attr_string(op, "call_target_name")),
                 "EVRF015");
}

void differences_note(const Op *op) {
  if (op->ir->operands.type->holds_double)
    note_refused(op, "f64", "ESPP004");
  FOR_EACH (value, op->operands)
    note_type(op, *value);
  note_op(op);
  note_windows(op);
}

const char *differences_text(const Printer *printer) {
  int count = printer->refused.count;
  if (!count && !printer->has_long_integers)
    return NULL;
  Text text = text_create(printer->context);
  text_puts(&text, "neuronx-cc would");
  for (int i = 0; i < count; i++)
    text_printf(&text, "%s %s", i ? "," : " refuse", printer->refused.items[i]);
  if (printer->has_long_integers)
    text_printf(&text, "%s narrow 64-bit integers to 32 bits, unless --native-int64 is on",
                count ? "; and" : "");
  return text.data;
}
