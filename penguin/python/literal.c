#include "penguin/python/literal.h"

#include "support/isa_table.h"

#include <inttypes.h>
#include <math.h>

void print_python_string(Text *text, const char *string) {
  text_puts(text, python_string(text->context, string, '"'));
}

void print_python_comment(Text *text, const char *string) {
  for (; *string; string++)
    text_append(text, *string >= ' ' && *string <= '~' ? string : "?", 1);
}

static bool has_number(Scalar scalar) {
  if (!dtype_is_float(scalar.dtype))
    return dtype_info(scalar.dtype)->kind < KIND_FLOAT;
  double value = scalar_to_double(scalar);
  return scalar_from_double(scalar.dtype, isnan(value) ? NAN : value).bits == scalar.bits;
}

bool print_python_number(Text *text, Scalar scalar) {
  if (!has_number(scalar))
    return false;
  if (dtype_is_float(scalar.dtype))
    text_puts(text, python_short_float(text->context, scalar_to_double(scalar), scalar.dtype));
  else if (dtype_is_signed(scalar.dtype))
    text_printf(text, "%" PRId64, scalar_to_int(scalar));
  else
    text_printf(text, "%" PRIu64, scalar.bits);
  return true;
}

void print_python_scalar(Text *text, Scalar scalar) {
  text_puts(text, has_number(scalar) ? "value=" : "bits=");
  if (!print_python_number(text, scalar))
    text_printf(text, "0x%" PRIx64, scalar.bits);
}

void print_python_immediate(Text *text, const char *class_name, Scalar scalar) {
  text_printf(text, "%s(\"%s\", ", class_name, dtype_name(scalar.dtype));
  print_python_scalar(text, scalar);
  text_puts(text, ")");
}

static void print_arguments(Text *text, const CallAttributes *call, const char *immediate_class) {
  text_puts(text, "[");
  for (int i = 0; i < call->argument_count; i++) {
    text_puts(text, i ? ", " : "");
    print_python_immediate(text, immediate_class, call->arguments[i]);
  }
  text_puts(text, "]");
}

static void print_steps(Text *text, const int64_t *steps) {
  int count = ISA_MAX_DIMS;
  while (count && !steps[count - 1])
    count--;
  print_python_tuple(text, steps, count);
}

static void print_groups(Text *text, const CoreGroups *groups) {
  text_puts(text, "[");
  for (int i = 0; i < groups->count * groups->size; i++)
    text_printf(text, "%s%s%d%s", i ? ", " : "", i % groups->size ? "" : "[", groups->cores[i],
                (i + 1) % groups->size ? "" : "]");
  text_puts(text, "]");
}

static bool is_left_out(IsaAttributeKind kind, const void *place) {
  switch (kind) {
  case ISA_ATTRIBUTE_BOOL: return !*(const bool *)place;
  case ISA_ATTRIBUTE_EXPR: return !*(const AffineExpr *const *)place;
  case ISA_ATTRIBUTE_STRING: return !*(const char *const *)place;
  default: return false;
  }
}

static void print_attributes(Text *text, const IsaInstruction *isa, const char *immediate_class) {
  for (const AttributeInfo *info = opcode_info(isa->opcode)->attributes; info->key; info++) {
    const void *place = isa_attribute(&isa->attributes, info);
    if (is_left_out(info->kind, place) || isa_attribute_is_unused(&isa->attributes, info))
      continue;
    text_printf(text, ", %s=", info->key);
    switch (info->kind) {
    case ISA_ATTRIBUTE_BOOL: text_puts(text, "True"); break;
    case ISA_ATTRIBUTE_INT: text_printf(text, "%d", *(const int *)place); break;
    case ISA_ATTRIBUTE_INT64: text_printf(text, "%" PRId64, *(const int64_t *)place); break;
    case ISA_ATTRIBUTE_ENUM:
      print_python_string(text, enum_name(info->names, *(const int *)place));
      break;
    case ISA_ATTRIBUTE_EXPR: affine_print(text, *(const AffineExpr *const *)place); break;
    case ISA_ATTRIBUTE_STEPS: print_steps(text, place); break;
    case ISA_ATTRIBUTE_GROUPS: print_groups(text, place); break;
    case ISA_ATTRIBUTE_STRING: print_python_string(text, *(const char *const *)place); break;
    case ISA_ATTRIBUTE_ARGUMENTS: print_arguments(text, place, immediate_class); break;
    }
  }
}

static void print_operands(Text *text, const CallStyle *style, const OperandSlot *slots,
                           bool is_variadic, const IsaOperand *operands, int count) {
  for (int i = 0; i < count; i++) {
    if (operands[i].kind == OPERAND_NONE)
      continue;
    if (is_variadic && i > 0)
      text_puts(text, ", ");
    else
      text_printf(text, ", %s=%s", slots[i].name, is_variadic ? "[" : "");
    if (operands[i].kind == OPERAND_ACCESS)
      style->print_access(style->data, &operands[i].access);
    else
      print_python_immediate(text, style->immediate_class, operands[i].immediate);
  }
  text_puts(text, is_variadic && count ? "]" : "");
}

void print_python_instruction(Text *text, const IsaInstruction *isa, const CallStyle *style) {
  const OpcodeInfo *info = opcode_info(isa->opcode);
  text_printf(text, "%s.%s(engine=\"%s\"", style->module, info->class_name,
              enum_name(&ENGINE_NAMES, isa->engine));
  if (isa->queue)
    text_printf(text, ", queue=%d", isa->queue);
  print_operands(text, style, info->outs, info->is_variadic, isa->outs, isa->out_count);
  print_operands(text, style, info->ins, info->is_variadic, isa->ins, isa->in_count);
  print_attributes(text, isa, style->immediate_class);
}

const char *add_constant_file(Context *context, WrittenPython *written, const char *stem,
                              const Tensor *constant) {
  const char *file = context_format(context, "%s.%d.npy", stem, written->constants.count);
  PUSH(context, written->constants,
       (HostArray){file, constant->dtype, constant->shape, (void *)constant->data});
  return file;
}
