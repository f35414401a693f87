#include "support/form.h"

#include "support/isa_table.h"

Form form_create(Context *context, int axis_count, int tensor_count) {
  return (Form){context, .axes = {NEW_ARRAY(context, int, axis_count)},
                .tensors = {NEW_ARRAY(context, int, tensor_count)}};
}

static inline void add(Form *form, int64_t word) {
  if (form->words.count < form->words.capacity)
    form->words.items[form->words.count++] = word;
  else
    PUSH(form->context, form->words, word);
}

void form_add(Form *form, int64_t word) { add(form, word); }

void form_add_all(Form *form, const int64_t *words, int count) {
  for (int i = 0; i < count; i++)
    add(form, words[i]);
}

// Returns whether the id is new to the run.
static bool add_id(Form *form, Numbering *numbering, int id) {
  bool is_new = !numbering->numbers[id];
  if (is_new) {
    PUSH(form->context, numbering->met, id);
    numbering->numbers[id] = numbering->met.count;
  }
  add(form, numbering->numbers[id]);
  return is_new;
}

int form_add_tensor(Form *form, int id) {
  add_id(form, &form->tensors, id);
  return form->tensors.numbers[id] - 1;
}

void form_add_expr(Form *form, const AffineExpr *expr) {
  add(form, expr ? expr->term_count : -1);
  if (!expr)
    return;
  add(form, expr->constant);
  for (const AffineTerm *term = expr->terms; term < expr->terms + expr->term_count; term++) {
    add(form, term->kind);
    add(form, term->coefficient);
    if (term->kind == TERM_AXIS)
      form_add_axis(form, term->axis);
    else if (term->kind == TERM_REGISTER)
      add(form, term->reg);
    else if (term->kind >= TERM_MIN)
      form_add_expr(form, term->right);
    else
      add(form, term->divisor);
    if (term->kind > TERM_REGISTER)
      form_add_expr(form, term->left);
  }
}

void form_add_axis(Form *form, const AffineAxis *axis) {
  if (!add_id(form, &form->axes, axis->id))
    return;
  form_add_expr(form, axis->lb);
  form_add_expr(form, axis->ub);
  add(form, axis->stride);
}

void form_add_predicate(Form *form, AffinePredicate predicate) {
  form_add_expr(form, predicate.expr);
  add(form, predicate.is_equality);
}

static void add_scalar(Form *form, Scalar scalar) {
  add(form, scalar.dtype);
  add(form, (int64_t)scalar.bits);
}

static void add_operands(Form *form, const IsaOperand *operands, int count) {
  add(form, count);
  for (int i = 0; i < count; i++) {
    add(form, operands[i].kind);
    if (operands[i].kind == OPERAND_IMMEDIATE)
      add_scalar(form, operands[i].immediate);
    if (operands[i].kind != OPERAND_ACCESS)
      continue;
    const AccessPattern *access = &operands[i].access;
    form_add_tensor(form, access->tensor);
    add(form, access->dtype);
    form_add_expr(form, access->partition);
    form_add_expr(form, access->offset);
    form_add_expr(form, access->buffer);
    add(form, access->rank);
    for (int d = 0; d < access->rank; d++) {
      add(form, access->dims[d].step);
      form_add_expr(form, access->dims[d].count);
    }
  }
}

static void add_groups(Form *form, const CoreGroups *groups) {
  add(form, groups->count);
  add(form, groups->size);
  for (int i = 0; i < groups->count * groups->size; i++)
    add(form, groups->cores[i]);
}

void form_add_string(Form *form, const char *string) {
  for (; string && *string; string++)
    add(form, *string);
  add(form, 0);
}

static void add_attribute(Form *form, const IsaAttributes *attributes, const AttributeInfo *info) {
  const void *value = isa_attribute(attributes, info);
  switch (info->kind) {
  case ISA_ATTRIBUTE_BOOL: add(form, *(const bool *)value); break;
  case ISA_ATTRIBUTE_INT:
  case ISA_ATTRIBUTE_ENUM: add(form, *(const int *)value); break;
  case ISA_ATTRIBUTE_INT64: add(form, *(const int64_t *)value); break;
  case ISA_ATTRIBUTE_EXPR: form_add_expr(form, *(const AffineExpr *const *)value); break;
  case ISA_ATTRIBUTE_GROUPS: add_groups(form, value); break;
  case ISA_ATTRIBUTE_STRING: form_add_string(form, *(const char *const *)value); break;
  case ISA_ATTRIBUTE_STEPS: form_add_all(form, value, ISA_MAX_DIMS); break;
  case ISA_ATTRIBUTE_ARGUMENTS:
    add(form, attributes->call.argument_count);
    for (int i = 0; i < attributes->call.argument_count; i++)
      add_scalar(form, attributes->call.arguments[i]);
    break;
  }
}

void form_add_instruction(Form *form, const IsaInstruction *isa) {
  add(form, isa->opcode);
  add(form, isa->engine);
  add(form, isa->queue);
  for (const AttributeInfo *info = opcode_info(isa->opcode)->attributes; info->key; info++)
    add_attribute(form, &isa->attributes, info);
  add_operands(form, isa->ins, isa->in_count);
  add_operands(form, isa->outs, isa->out_count);
}

static void forget(Numbering *numbering) {
  FOR_EACH (id, numbering->met)
    numbering->numbers[*id] = 0;
  numbering->met.count = 0;
}

int form_finish(Form *form) {
  int number = intern(form->context, &form->known, form->words.items,
                      form->words.count * sizeof *form->words.items);
  form->words.count = 0;
  forget(&form->axes);
  forget(&form->tensors);
  return number;
}
