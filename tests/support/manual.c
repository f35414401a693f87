// The manual's tables of ops, instructions and targets, printed from the tables that the code
// reads. With TONGA_REFRESH_MANUAL set, these tests rewrite the pages instead of comparing them.
#include <criterion/criterion.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/isa_table.h"
#include "support/scalar_op.h"
#include "support/text.h"

#define INSTRUCTIONS_PAGE "docs/internals/instructions.md"
#define TARGETS_PAGE "docs/targets.md"

static void print_set(Text *text, uint64_t bits, const EnumNames *names) {
  for (const char *comma = ""; bits; bits &= bits - 1, comma = ", ") {
    int each = __builtin_ctzll(bits);
    text_printf(text, "%s%s", comma,
                names ? enum_name(names, each) : context_format(text->context, "%d", each));
  }
}

static void print_slots(Text *text, const OperandSlot *slot) {
  const char *const shapes[] = {"", " tile", " column"};
  const char *const classes[] = {
      [TYPES_ANY] = "any type",         [TYPES_ENGINE] = "",       [TYPES_SCALAR] = "float32",
      [TYPES_WORD] = "words",           [TYPES_MATMUL] = "floats", [TYPES_INTEGER] = "integers",
      [TYPES_INDEX] = "32-bit integers"};
  const EnumNames places = ENUM_NAMES("H", "S", "P", "immediate", "absent");
  const EnumNames types = {&dtype_info(DTYPE_NONE)->names[SPELLING_PENGUIN], sizeof(DTypeInfo),
                           DTYPE_COUNT};
  for (const char *gap = ""; slot->name; slot++, gap = "<br>") {
    text_printf(text, "%s`%s`%s: ", gap, slot->name, shapes[slot->shape]);
    print_set(text, slot->places, &places);
    text_printf(text, "%s%s", slot->only || *classes[slot->types] ? "; " : "",
                slot->only ? "" : classes[slot->types]);
    print_set(text, slot->only, &types);
  }
  text_puts(text, " | ");
}

static void print_attributes(Text *text, const AttributeInfo *info) {
  enum { LONGEST_LIST = 8 };
  for (const char *gap = ""; info->key; info++, gap = "<br>") {
    text_printf(text, "%s`%s`", gap, info->key);
    bool is_long = __builtin_popcountll(info->allowed) > LONGEST_LIST;
    text_puts(text, is_long ? ": not " : info->allowed ? ": " : "");
    print_set(text,
              is_long ? ~info->allowed & ((UINT64_C(1) << info->names->count) - 1) : info->allowed,
              info->names);
    if (info->most)
      text_printf(text, ": %" PRId64 " to %" PRId64, info->least, info->most);
  }
  text_puts(text, " | ");
}

static void print_quantity(Text *text, const OpcodeInfo *info, const Quantity *quantity) {
  const char *const letters[] = {
      [MEASURE_ROWS] = "P", [MEASURE_WIDTH] = "N", [MEASURE_TOTAL] = "T"};
  int index = quantity->index;
  if (quantity->times)
    text_printf(text, "%g%s", quantity->times, quantity->measure == MEASURE_ONE ? "" : " ");
  if (quantity->measure == MEASURE_ATTRIBUTE)
    text_puts(text, info->attributes[index].key);
  else if (quantity->measure != MEASURE_ONE)
    text_printf(text, "%s(%s)", letters[quantity->measure],
                index < ISA_MAX_INS ? info->ins[index].name : info->outs[index - ISA_MAX_INS].name);
  if (quantity->plus)
    text_printf(text, " %c %g", quantity->plus < 0 ? '-' : '+', fabs(quantity->plus));
}

static void print_rules(Text *text, const OpcodeInfo *info) {
  const char *const relations[] = {[SIZE_SAME] = " = ",
                                   [SIZE_AT_MOST] = " ≤ ",
                                   [SIZE_AT_LEAST] = " ≥ ",
                                   [SIZE_MULTIPLE] = " a multiple of "};
  const char *gap = "";
  for (const SizeRule *rule = info->sizes; rule->relation; rule++, gap = "<br>") {
    text_puts(text, gap);
    print_quantity(text, info, &rule->size);
    text_puts(text, relations[rule->relation]);
    print_quantity(text, info, &rule->bound);
  }
  if (info->type_rule == TYPE_RULE_KEEPS)
    text_printf(text, "%sOne type in and out", gap);
  text_puts(text, " | ");
}

static void print_engines(Text *text, const OpcodeInfo *info) {
  print_set(text, info->engines, &ENGINE_TITLES);
  if (info->needs)
    text_printf(text, "<br>`%s`", capability_field(info->needs)->key);
  for (int engine = 0; engine < ENGINE_COUNT; engine++)
    if (info->needs_on[engine])
      text_printf(text, "<br>on %s `%s`", enum_name(&ENGINE_TITLES, engine),
                  capability_field(info->needs_on[engine])->key);
  text_puts(text, " | ");
}

static void print_instructions(Text *text) {
  text_puts(text,
            "| BIR and Penguin | Engines, and what the target needs | Meaning | Inputs | Outputs | "
            "Attributes | Limits | Cost |\n|---|---|---|---|---|---|---|---|\n");
  for (Opcode opcode = 0; opcode < OPCODE_COUNT; opcode++) {
    const OpcodeInfo *info = opcode_info(opcode);
    text_printf(text, "| `%s`<br>`%s` | ", info->name, info->class_name);
    print_engines(text, info);
    text_printf(text, "%s | ", info->meaning);
    print_slots(text, info->ins);
    print_slots(text, info->outs);
    print_attributes(text, info->attributes);
    print_rules(text, info);
    text_printf(text, info->cycles ? "`%s` |\n" : "|\n", info->cycles);
  }
}

static void print_kernel_choices(Text *text) {
  text_puts(text, "| Instruction | Keyword | Values | Only with |\n|---|---|---|---|\n");
  for (Opcode opcode = 0; opcode < OPCODE_COUNT; opcode++)
    for (const KernelChoice *choice = opcode_info(opcode)->choices; choice->keyword; choice++) {
      text_printf(text, "| `%s` | `%s` | %s |", opcode_info(opcode)->name, choice->keyword,
                  choice->values);
      if (choice->needs)
        text_printf(text, " `%s`", capability_field(choice->needs)->key);
      if (choice->other_keyword)
        text_printf(text, " `%s`: %s", choice->other_keyword, choice->other_values);
      text_puts(text, " |\n");
    }
}

static void print_value(Text *text, const TargetField *field, double value) {
  bool is_size = field->kind == TARGET_INTEGER && strstr(field->key, "_bytes");
  if (field->kind >= TARGET_CAPABILITY)
    text_puts(text, value != 0 ? " yes |" : " no |");
  else if (is_size && value >= 0x1p30)
    text_printf(text, " %g GiB |", value / 0x1p30);
  else if (is_size && value >= 0x1p20)
    text_printf(text, " %g MiB |", value / 0x1p20);
  else if (is_size && value >= 0x1p10 && (int64_t)value % (1 << 10) == 0)
    text_printf(text, " %g KiB |", value / 0x1p10);
  else
    text_printf(text, " %g |", value);
}

static void print_fields(Text *text, TargetFieldKind first, TargetFieldKind last) {
  text_puts(text, "| Key | v2 | v3 | v4 | Meaning | Source |\n|---|---|---|---|---|---|\n");
  for (const TargetField *field = TARGET_FIELDS; field->key; field++) {
    if (field->kind < first || field->kind > last)
      continue;
    text_printf(text, "| `%s` |", field->key);
    for (int i = 0; i < GENERATIONS; i++)
      print_value(text, field, field->values[i]);
    text_printf(text, " %s | %s |\n", field->meaning, field->source);
  }
}

static Text read_page(Context *context, const char *path) {
  Text page = text_create(context);
  FILE *file = fopen(path, "r");
  cr_assert(file, "%s does not open", path);
  char bytes[BUFSIZ];
  for (size_t length = 0; (length = fread(bytes, 1, sizeof bytes, file));)
    text_append(&page, bytes, length);
  cr_assert_eq(fclose(file), 0);
  return page;
}

// The page holds `table` from the line after "<!-- printed: NAME -->" up to an empty line.
static void expect_table(const char *path, const char *name, const Text *table) {
  Context *context = table->context;
  const char *page = read_page(context, path).data;
  const char *mark = context_format(context, "<!-- printed: %s -->\n", name);
  const char *start = strstr(page, mark);
  cr_assert(start, "%s lacks %s", path, mark);
  start += strlen(mark);
  const char *end = start;
  while (*end == '|')
    end += strcspn(end, "\n") + (strchr(end, '\n') != NULL);
  if (getenv("TONGA_REFRESH_MANUAL")) {
    FILE *file = fopen(path, "w");
    cr_assert(file && fprintf(file, "%.*s%s%s", (int)(start - page), page, table->data, end) > 0);
    cr_assert_eq(fclose(file), 0);
    return;
  }
  cr_expect(strcmp(context_strndup(context, start, end - start), table->data) == 0,
            "%s is out of date: TONGA_REFRESH_MANUAL=1 build/tests/test_support", path);
}

static void print_elementwise_ops(Text *text) {
  const EnumNames kinds = ENUM_NAMES("bool", "integers", "floats", "complex");
  text_puts(text, "| Operands | Ops |\n|---|---|\n");
  for (int types = ON_ANY; types > 0; types--) {
    Text names = text_create(text->context);
    for (ScalarOp op = 0; op < SCALAR_OP_COUNT; op++)
      if (scalar_op_info(op)->types == types && *scalar_op_info(op)->source)
        text_printf(&names, "%s`%s`", names.length ? ", " : "", scalar_op_info(op)->source);
    if (!names.length)
      continue;
    text_puts(text, "| ");
    print_set(text, types, &kinds);
    text_printf(text, " | %s |\n", names.data);
  }
}

Test(manual, lists_every_elementwise_op) {
  Text table = text_create(context_create());
  print_elementwise_ops(&table);
  expect_table("docs/ops.md", "elementwise ops", &table);
  context_destroy(table.context);
}

Test(manual, lists_every_instruction) {
  Text table = text_create(context_create());
  print_instructions(&table);
  expect_table(INSTRUCTIONS_PAGE, "instructions", &table);
  context_destroy(table.context);
}

Test(manual, lists_what_kernels_may_choose) {
  Text table = text_create(context_create());
  print_kernel_choices(&table);
  expect_table(INSTRUCTIONS_PAGE, "kernel choices", &table);
  context_destroy(table.context);
}

static void print_named_targets(Context *context, void *text) {
  text_puts(text,
            "| Name | Chips | Cores | What it is | Keys that differ |\n|---|---|---|---|---|\n");
  for (const NamedTarget *named = NAMED_TARGETS; named->name; named++) {
    const Target *target = target_load(context, named->name);
    long chips = target->instances * target->instance_chips;
    text_printf(text, "| `%s` | %s | %s |", named->name,
                chips ? context_format(context, "%ld | %ld", chips, chips * target->device_cores)
                      : "any | any",
                named->meaning);
    text_printf(text, named->base ? " `%s` with `%s` |\n" : " |\n", named->base, named->keys);
  }
}

Test(manual, lists_every_chip_and_instance) {
  Text table = text_create(context_create());
  cr_assert(context_protect(table.context, print_named_targets, &table));
  expect_table(TARGETS_PAGE, "names", &table);
  context_destroy(table.context);
}

Test(manual, lists_every_key_of_a_target) {
  static const struct {
    const char *name;
    TargetFieldKind first, last;
  } tables[] = {{"constants", TARGET_INTEGER, TARGET_REAL},
                {"capabilities", TARGET_CAPABILITY, TARGET_CAPABILITY},
                {"fast modes", TARGET_FAST_MODE, TARGET_FAST_MODE}};
  for (int i = 0; i < COUNT_OF(tables); i++) {
    Text table = text_create(context_create());
    print_fields(&table, tables[i].first, tables[i].last);
    expect_table(TARGETS_PAGE, tables[i].name, &table);
    context_destroy(table.context);
  }
}
