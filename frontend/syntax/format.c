// Interprets the formats of frontend/source_ops.def.
#include "frontend/errors.h"
#include "frontend/syntax/rewriter.h"

#include <string.h>

static Scanner *input(const Draft *draft) { return &draft->rewriter->in; }

static void add(const Draft *draft, Spans *spans, Span span) {
  PUSH(draft->rewriter->context, *spans, span);
}

static void add_text(const Draft *draft, Spans *spans, const char *text) {
  add(draft, spans, span_of(text));
}

static Span read_term(const Draft *draft, const char *what) {
  Span term = scan_term(input(draft));
  if (!term.length)
    scan_fail_expecting(input(draft), what);
  return term;
}

static Span read_value_name(const Draft *draft) {
  if (scan_peek(input(draft)) != '%')
    scan_fail_expecting(input(draft), "a value, such as %0");
  return scan_word(input(draft));
}

// The terms between the brackets that end `term`.
static Spans terms_inside(const Draft *draft, Span term) {
  Scanner scanner = scan_within(input(draft), term);
  scan_word(&scanner);
  Span group = scan_group(&scanner);
  if (!group.length)
    scan_fail_expecting(&scanner, "a type with parameters");
  scanner = scan_within(&scanner, span_inside(group));
  Spans terms = scan_terms(&scanner);
  if (scan_peek(&scanner))
    scan_fail_expecting(&scanner, "',' between types");
  return terms;
}

// Stops before a comma that something other than a value follows. Old MHLO adds parentheses.
static void read_operands(Draft *draft) {
  Scanner *in = input(draft);
  bool parenthesized = scan_accept(in, "(");
  for (Scanner next = *in; scan_peek(&next) == '%';) {
    add(draft, &draft->operands, scan_word(&next));
    *in = next;
    if (!scan_accept(&next, ","))
      break;
  }
  if (parenthesized)
    scan_expect(in, ")");
}

static Spans read_type_list(const Draft *draft) {
  if (scan_peek(input(draft)) == '(')
    return terms_inside(draft, scan_group(input(draft)));
  Spans types = scan_terms(input(draft));
  if (!types.count)
    scan_fail_expecting(input(draft), "a type");
  return types;
}

// Any op may spell out `operands -> results`. Otherwise this leaves the types as the operands'.
static bool read_function_type(Draft *draft) {
  bool needs_arrow = scan_peek(input(draft)) == '(';
  draft->operand_types = read_type_list(draft);
  if (!scan_accept(input(draft), "->")) {
    if (needs_arrow)
      scan_fail_expecting(input(draft), "'->'");
    return false;
  }
  if (scan_peek(input(draft)) == '(')
    draft->result_types = read_type_list(draft);
  else
    add(draft, &draft->result_types, read_term(draft, "a type"));
  return true;
}

// The last type serves the result and all remaining operands.
static void read_types(Draft *draft) {
  if (read_function_type(draft))
    return;
  Span last = draft->operand_types.items[--draft->operand_types.count];
  add(draft, &draft->result_types, last);
  while (draft->operand_types.count < draft->operands.count)
    add(draft, &draft->operand_types, last);
}

static void read_operand_types(Draft *draft) { read_function_type(draft); }

static void read_pairwise_types(Draft *draft) {
  if (!read_function_type(draft))
    draft->result_types = draft->operand_types;
}

static void read_tuple_type(Draft *draft) {
  if (read_function_type(draft))
    return;
  draft->result_types = draft->operand_types;
  draft->operand_types = terms_inside(draft, draft->result_types.items[0]);
}

// tensor<4xcomplex<f32>> implies two operands of tensor<4xf32>.
static void read_complex_type(Draft *draft) {
  static const char prefix[] = "complex<";
  if (read_function_type(draft))
    return;
  Span type = draft->operand_types.items[0];
  const char *complex = memmem(type.start, type.length, prefix, strlen(prefix));
  if (!complex)
    scan_fail(input(draft), NCC_ILL_TYPED, "the result of complex must have complex elements");
  Span rest = span_between(complex + strlen(prefix), type.start + type.length - 1);
  const char *part =
      context_format(draft->rewriter->context, "%.*s%.*s", (int)(complex - type.start), type.start,
                     (int)rest.length, rest.start);
  draft->result_types = draft->operand_types;
  draft->operand_types = (Spans){0};
  add_text(draft, &draft->operand_types, part);
  add_text(draft, &draft->operand_types, part);
}

// `dense<...> : type`, giving the type.
static Span read_typed_value(Draft *draft) {
  Span value = read_term(draft, "a constant");
  scan_expect(input(draft), ":");
  Span type = read_term(draft, "a type");
  draft_attribute(draft, "value", span_between(value.start, type.start + type.length));
  return type;
}

static void read_constant(Draft *draft) {
  add(draft, &draft->result_types, read_typed_value(draft));
}

static void read_initial_value(Draft *draft) { read_typed_value(draft); }

static void read_modifiers(Draft *draft) {
  Scanner *in = input(draft);
  if (scan_accept(in, "private") || scan_accept(in, "nested"))
    draft_attribute(draft, "sym_visibility", span_of("\"private\""));
  while (scan_accept(in, "public") || scan_accept(in, "mutable") || scan_accept(in, "immutable"))
    continue;
}

// [start:limit, start:limit:stride, ...]
static void read_slice_ranges(Draft *draft) {
  static const char *const names[] = {"start_indices", "limit_indices", "strides"};
  Scanner *in = input(draft);
  Spans columns[COUNT_OF(names)] = {0};
  scan_expect(in, "[");
  while (!scan_accept(in, "]")) {
    if (columns[0].count)
      scan_expect(in, ",");
    add(draft, &columns[0], read_term(draft, "a start index"));
    scan_expect(in, ":");
    add(draft, &columns[1], read_term(draft, "a limit"));
    add(draft, &columns[2], scan_accept(in, ":") ? read_term(draft, "a stride") : span_of("1"));
  }
  for (int column = 0; column < COUNT_OF(names); column++) {
    draft_attribute(draft, names[column], span_of("["));
    for (int i = 0; i < columns[column].count; i++) {
      add_text(draft, &draft->attributes, i ? ", " : "");
      add(draft, &draft->attributes, columns[column].items[i]);
    }
    add_text(draft, &draft->attributes, "]");
  }
}

// e5m10
static void read_float_format(Draft *draft) {
  Span word = scan_word(input(draft));
  const char *m = memchr(word.start, 'm', word.length);
  if (!m || word.start[0] != 'e')
    scan_fail_expecting(input(draft), "a format such as e5m10");
  draft_attribute(draft, "exponent_bits", span_between(word.start + 1, m));
  draft_attribute(draft, "mantissa_bits", span_between(m + 1, word.start + word.length));
}

// [b, 0, f]x[0, i, o]->[b, 0, f]
static void read_convolution_layout(Draft *draft) {
  Scanner *in = input(draft);
  const char *start = scan_group(in).start;
  scan_expect(in, "x");
  scan_group(in);
  scan_expect(in, "->");
  scan_group(in);
  draft_attribute(draft, "dimension_numbers", span_of("#stablehlo.conv<"));
  add(draft, &draft->attributes, span_between(start, in->at));
  add_text(draft, &draft->attributes, ">");
}

static void read_window(Draft *draft) {
  Scanner *in = input(draft);
  scan_expect(in, "{");
  while (!scan_accept(in, "}")) {
    const char *start = in->at;
    draft_read_format(draft, "?( stride = $window_strides )? ?( pad = $padding )? "
                             "?( lhs_dilate = $lhs_dilation )? ?( rhs_dilate = $rhs_dilation )? "
                             "?( reverse = $window_reversal )? ?( , )?");
    if (in->at == start)
      scan_fail_expecting(in, "stride, pad, lhs_dilate, rhs_dilate or reverse");
  }
}

static void add_argument(const Draft *draft, Spans *arguments, Span name, Span type, Span where) {
  add_text(draft, arguments, arguments->count ? ", " : "");
  add(draft, arguments, name);
  add_text(draft, arguments, ": ");
  add(draft, arguments, type);
  add_text(draft, arguments, " ");
  add(draft, arguments, where);
}

// `%name: type {attributes} loc(...)`, giving the attributes. A result has no name.
static Span read_argument(const Draft *draft, Spans *arguments, Spans *types) {
  Scanner *in = input(draft);
  Span name = {0};
  if (scan_peek(in) == '%') {
    name = scan_word(in);
    scan_expect(in, ":");
  }
  Span type = read_term(draft, "a type");
  Span attributes = scan_peek(in) == '{' ? scan_group(in) : span_of("{}");
  Span where = rewrite_read_location(draft->rewriter);
  if (name.length)
    add_argument(draft, arguments, name, type, where);
  if (types) {
    add_text(draft, types, types->count ? ", " : "");
    add(draft, types, type);
  }
  return attributes;
}

// Collects the arguments' dictionaries under `attribute`, and gives their types as pieces.
static Spans read_argument_list(Draft *draft, const char *attribute) {
  Spans types = {0};
  scan_expect(input(draft), "(");
  draft_attribute(draft, attribute, span_of("["));
  while (!scan_accept(input(draft), ")")) {
    if (types.count) {
      scan_expect(input(draft), ",");
      add_text(draft, &draft->attributes, ", ");
    }
    add(draft, &draft->attributes, read_argument(draft, &draft->block_arguments, &types));
  }
  add_text(draft, &draft->attributes, "]");
  return types;
}

static void read_block_arguments(Draft *draft) { read_argument_list(draft, "arg_attrs"); }

static void read_function(Draft *draft) {
  Scanner *in = input(draft);
  Spans inputs = read_argument_list(draft, "arg_attrs"), results = {0};
  if (scan_accept(in, "->")) {
    if (scan_peek(in) == '(')
      results = read_argument_list(draft, "res_attrs");
    else
      add(draft, &results, read_term(draft, "a type"));
  }
  draft_attribute(draft, "function_type", span_of("("));
  FOR_EACH (piece, inputs)
    add(draft, &draft->attributes, *piece);
  add_text(draft, &draft->attributes, ") -> (");
  FOR_EACH (piece, results)
    add(draft, &draft->attributes, *piece);
  add_text(draft, &draft->attributes, ")");
  draft_read_format(draft, "?( attributes DICTIONARY )?");
  if (scan_peek(in) == '{' || draft->block_arguments.count)
    draft_read_region(draft);
}

// (%argument = %initial, ...) : types
static void read_loop_variables(Draft *draft) {
  Spans names = {0};
  scan_expect(input(draft), "(");
  while (!scan_accept(input(draft), ")")) {
    if (names.count)
      scan_expect(input(draft), ",");
    add(draft, &names, read_value_name(draft));
    scan_expect(input(draft), "=");
    add(draft, &draft->operands, read_value_name(draft));
  }
  draft_read_format(draft, "?( : PAIRWISE_TYPES )?");
  if (draft->operand_types.count != names.count)
    scan_fail_expecting(input(draft), "one type for each loop variable");
  for (int i = 0; i < names.count; i++)
    add_argument(draft, &draft->block_arguments, names.items[i], draft->operand_types.items[i],
                 (Span){0});
}

// (%input init: %initial), ... applies op
static void read_reduce_operands(Draft *draft) {
  Scanner *in = input(draft);
  Spans initial_values = {0};
  do {
    scan_expect(in, "(");
    add(draft, &draft->operands, read_value_name(draft));
    draft_read_format(draft, "init :");
    add(draft, &initial_values, read_value_name(draft));
    scan_expect(in, ")");
  } while (scan_accept(in, ","));
  FOR_EACH (value, initial_values)
    add(draft, &draft->operands, *value);
  if (scan_accept(in, "applies"))
    draft->applied_op = read_term(draft, "an operation");
}

static void write_applied_op(Draft *draft) {
  if (draft->operand_types.count != 2)
    scan_fail(input(draft), NCC_ILL_TYPED, "'applies' needs one input and one initial value");
  Span scalar = draft->operand_types.items[1];
  const char *type = context_strndup(draft->rewriter->context, scalar.start, scalar.length);
  draft_begin_region(draft);
  text_printf(&draft->rewriter->out.text,
              "^entry(%%tonga.a: %s, %%tonga.b: %s):\n"
              "%%tonga.c = \"%.*s\"(%%tonga.a, %%tonga.b) : (%s, %s) -> %s\n"
              "\"stablehlo.return\"(%%tonga.c) : (%s) -> ()\n}",
              type, type, (int)draft->applied_op.length, draft->applied_op.start, type, type, type,
              type);
}

// reducer(%accumulator, %element) ... The block takes all accumulators, then all elements.
static void read_reducer(Draft *draft) {
  if (draft->applied_op.length) {
    write_applied_op(draft);
    return;
  }
  Spans elements = {0};
  scan_expect(input(draft), "reducer");
  while (scan_accept(input(draft), "(")) {
    read_argument(draft, &draft->block_arguments, NULL);
    scan_expect(input(draft), ",");
    read_argument(draft, &elements, NULL);
    scan_expect(input(draft), ")");
  }
  add_text(draft, &draft->block_arguments, ", ");
  FOR_EACH (piece, elements)
    add(draft, &draft->block_arguments, *piece);
  draft_read_region(draft);
}

static void skip_term(Draft *draft) { read_term(draft, "a value"); }

// For attributes in a dialect's own syntax, which are kept as opaque text.
static void read_opaque_attribute(Draft *draft, Span name) {
  draft_begin_attribute(draft, name);
  add_text(draft, &draft->attributes, "#tonga.text<");
  add(draft, &draft->attributes, read_term(draft, "an attribute"));
  add_text(draft, &draft->attributes, ">");
}

static const struct {
  const char *name;
  void (*read)(Draft *);
} directives[] = {
    {"OPERANDS", read_operands},
    {"DICTIONARY", draft_read_dictionary},
    {"TYPES", read_types},
    {"CONSTANT", read_constant},
    {"SKIP", skip_term},
    {"REGION", draft_read_region},
    {"OPERAND_TYPES", read_operand_types},
    {"PAIRWISE_TYPES", read_pairwise_types},
    {"TUPLE_TYPE", read_tuple_type},
    {"COMPLEX_TYPE", read_complex_type},
    {"INITIAL_VALUE", read_initial_value},
    {"MODIFIERS", read_modifiers},
    {"SLICE_RANGES", read_slice_ranges},
    {"FLOAT_FORMAT", read_float_format},
    {"CONVOLUTION_LAYOUT", read_convolution_layout},
    {"WINDOW", read_window},
    {"BLOCK_ARGUMENTS", read_block_arguments},
    {"FUNCTION", read_function},
    {"LOOP_VARIABLES", read_loop_variables},
    {"REDUCE_OPERANDS", read_reduce_operands},
    {"REDUCER", read_reducer},
};

static bool read_element(Draft *draft, Span element) {
  Span name = {element.start + 1, element.length - 1};
  if (element.start[0] == '$' || element.start[0] == '@')
    return (element.start[0] == '$' || scan_peek(input(draft)) == '@') &&
           draft_read_value(draft, name);
  if (element.start[0] == '~') {
    read_opaque_attribute(draft, name);
    return true;
  }
  for (int i = 0; i < COUNT_OF(directives); i++) {
    if (element.start[0] == directives[i].name[0] && span_equals(element, directives[i].name)) {
      directives[i].read(draft);
      return true;
    }
  }
  return scan_accept_span(input(draft), element);
}

void draft_read_format(Draft *draft, const char *format) {
  const char *group_start = NULL; // where the input stood when an optional group began
  for (const char *next = format; *next; next += strspn(next, " ")) {
    Span element = {next, strcspn(next, " ")};
    next += element.length;
    if (span_equals(element, "?(")) {
      group_start = input(draft)->at;
    } else if (span_equals(element, ")?")) {
      group_start = NULL;
    } else if (!read_element(draft, element)) {
      if (!group_start)
        scan_fail_expecting(input(draft),
                            context_format(draft->rewriter->context, "'%.*s' in %.*s",
                                           (int)element.length, element.start,
                                           (int)draft->name.length, draft->name.start));
      input(draft)->at = group_start;
      next = strstr(next, ")?");
    }
  }
}
