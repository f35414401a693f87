// Interprets the formats of frontend/source_ops.def.
#include "frontend/errors.h"
#include "frontend/syntax/rewriter.h"

#include <string.h>

static Scanner *input(const OpDraft *draft) { return &draft->rewriter->in; }

static void add(const OpDraft *draft, TextSpans *spans, TextSpan span) {
  PUSH(draft->rewriter->context, *spans, span);
}

static void add_text(const OpDraft *draft, TextSpans *spans, const char *text) {
  add(draft, spans, span_of(text));
}

static void add_all(const OpDraft *draft, TextSpans *spans, TextSpans more) {
  FOR_EACH (span, more)
    add(draft, spans, *span);
}

// The value is a piece of the source between two made-up ones. More pieces may follow.
static void add_wrapped_attribute(OpDraft *draft, TextSpan name, const char *before, TextSpan value,
                                  const char *after) {
  TextSpan pieces[] = {span_of(", "), name, span_of(" = "), span_of(before), value, span_of(after)};
  add_all(draft, &draft->attributes, (TextSpans){pieces, COUNT_OF(pieces)});
}

static void add_attribute(OpDraft *draft, const char *name, TextSpan value) {
  add_wrapped_attribute(draft, span_of(name), "", value, "");
}

// Takes in the entries of a dictionary, if one is next.
static void read_dictionary(OpDraft *draft) {
  if (scan_peek(input(draft)) != '{')
    return;
  Scanner entries = scan_within(input(draft), span_inside(scan_group(input(draft))));
  add_text(draft, &draft->attributes, scan_peek(&entries) ? ", " : "");
  add(draft, &draft->attributes, span_between(entries.at, entries.end));
}

// Reads a symbol, an enumerator or an attribute; the first two become strings.
static bool read_attribute(OpDraft *draft, TextSpan name) {
  TextSpan value = scan_term(input(draft));
  if (!value.length)
    return false;
  char first = value.start[0];
  if (first == '@')
    value = (TextSpan){value.start + 1, value.length - 1};
  bool is_bare = (first == '@' && !span_starts_with(value, "\"")) || (first >= 'A' && first <= 'Z');
  const char *quote = is_bare ? "\"" : "";
  add_wrapped_attribute(draft, name, first == '<' ? "#tonga.fields" : quote, value, quote);
  return true;
}

static TextSpan read_term(const OpDraft *draft, const char *what) {
  TextSpan term = scan_term(input(draft));
  if (!term.length)
    scan_fail_expecting(input(draft), what);
  return term;
}

static TextSpan read_value_name(const OpDraft *draft) {
  if (scan_peek(input(draft)) != '%')
    scan_fail_expecting(input(draft), "a value, such as %0");
  return scan_word(input(draft));
}

// The terms between the brackets that end `term`.
static TextSpans terms_inside(const OpDraft *draft, TextSpan term) {
  Scanner scanner = scan_within(input(draft), term);
  scan_word(&scanner);
  TextSpan group = scan_group(&scanner);
  if (!group.length)
    scan_fail_expecting(&scanner, "a type with parameters");
  scanner = scan_within(&scanner, span_inside(group));
  TextSpans terms = scan_terms(&scanner);
  if (scan_peek(&scanner))
    scan_fail_expecting(&scanner, "',' between types");
  return terms;
}

// Stops before a comma that something other than a value follows. Old MHLO adds parentheses.
static void read_operands(OpDraft *draft) {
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

static TextSpans read_type_list(const OpDraft *draft) {
  if (scan_peek(input(draft)) == '(')
    return terms_inside(draft, scan_group(input(draft)));
  TextSpans types = scan_terms(input(draft));
  if (!types.count)
    scan_fail_expecting(input(draft), "a type");
  return types;
}

// Any op may spell out `operands -> results`. Otherwise this leaves the types as the operands'.
static bool read_function_type(OpDraft *draft) {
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
static void read_types(OpDraft *draft) {
  if (read_function_type(draft))
    return;
  TextSpan last = draft->operand_types.items[--draft->operand_types.count];
  add(draft, &draft->result_types, last);
  while (draft->operand_types.count < draft->operands.count)
    add(draft, &draft->operand_types, last);
}

static void read_operand_types(OpDraft *draft) { read_function_type(draft); }

static void read_pairwise_types(OpDraft *draft) {
  if (!read_function_type(draft))
    draft->result_types = draft->operand_types;
}

static void read_tuple_type(OpDraft *draft) {
  if (read_function_type(draft))
    return;
  draft->result_types = draft->operand_types;
  draft->operand_types = terms_inside(draft, draft->result_types.items[0]);
}

// tensor<4xcomplex<f32>> implies two operands of tensor<4xf32>.
static void read_complex_type(OpDraft *draft) {
  static const char prefix[] = "complex<";
  if (read_function_type(draft))
    return;
  TextSpan type = draft->operand_types.items[0];
  const char *complex = memmem(type.start, type.length, prefix, strlen(prefix));
  if (!complex)
    scan_fail(input(draft), NCC_ILL_TYPED, "the result of complex must have complex elements");
  TextSpan rest = span_between(complex + strlen(prefix), type.start + type.length - 1);
  const char *part =
      context_format(draft->rewriter->context, "%.*s%.*s", (int)(complex - type.start), type.start,
                     (int)rest.length, rest.start);
  draft->result_types = draft->operand_types;
  draft->operand_types = (TextSpans){0};
  add_text(draft, &draft->operand_types, part);
  add_text(draft, &draft->operand_types, part);
}

// `dense<...> : type`, giving the type.
static TextSpan read_typed_value(OpDraft *draft) {
  TextSpan value = read_term(draft, "a constant");
  scan_expect(input(draft), ":");
  TextSpan type = read_term(draft, "a type");
  add_attribute(draft, "value", span_between(value.start, type.start + type.length));
  return type;
}

// One whose value has another type than its result, as a quantized one has, is in generic form.
static void read_constant(OpDraft *draft) {
  if (scan_peek(input(draft)) == '(') {
    draft_read_format(draft, "( ) ?( < DICTIONARY > )? DICTIONARY : TYPES");
    return;
  }
  add(draft, &draft->result_types, read_typed_value(draft));
}

static void read_initial_value(OpDraft *draft) { read_typed_value(draft); }

static void read_modifiers(OpDraft *draft) {
  Scanner *in = input(draft);
  if (scan_accept(in, "private") || scan_accept(in, "nested"))
    add_attribute(draft, "sym_visibility", span_of("\"private\""));
  while (scan_accept(in, "public") || scan_accept(in, "mutable") || scan_accept(in, "immutable"))
    continue;
}

// [start:limit, start:limit:stride, ...]
static void read_slice_ranges(OpDraft *draft) {
  static const char *const names[] = {"start_indices", "limit_indices", "strides"};
  Scanner *in = input(draft);
  TextSpans columns[COUNT_OF(names)] = {0};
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
    add_attribute(draft, names[column], span_of("["));
    for (int i = 0; i < columns[column].count; i++) {
      add_text(draft, &draft->attributes, i ? ", " : "");
      add(draft, &draft->attributes, columns[column].items[i]);
    }
    add_text(draft, &draft->attributes, "]");
  }
}

// e5m10
static void read_float_format(OpDraft *draft) {
  TextSpan word = scan_word(input(draft));
  const char *m = memchr(word.start, 'm', word.length);
  if (!m || word.start[0] != 'e')
    scan_fail_expecting(input(draft), "a format such as e5m10");
  add_attribute(draft, "exponent_bits", span_between(word.start + 1, m));
  add_attribute(draft, "mantissa_bits", span_between(m + 1, word.start + word.length));
}

// [b, 0, f]x[0, i, o]->[b, 0, f]
static void read_convolution_layout(OpDraft *draft) {
  Scanner *in = input(draft);
  const char *start = scan_group(in).start;
  scan_expect(in, "x");
  scan_group(in);
  scan_expect(in, "->");
  scan_group(in);
  add_wrapped_attribute(draft, span_of("dimension_numbers"), "#stablehlo.conv<",
                        span_between(start, in->at), ">");
}

static void read_window(OpDraft *draft) {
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

static void add_argument(const OpDraft *draft, TextSpans *arguments, TextSpan name, TextSpan type,
                         TextSpan where) {
  TextSpan pieces[] = {
      span_of(arguments->count ? ", " : ""), name, span_of(": "), type, span_of(" "), where};
  add_all(draft, arguments, (TextSpans){pieces, COUNT_OF(pieces)});
}

// `%name: type {attributes} loc(...)`, giving the attributes. A result has no name.
static TextSpan read_argument(const OpDraft *draft, TextSpans *arguments, TextSpans *types) {
  Scanner *in = input(draft);
  TextSpan name = {0};
  if (scan_peek(in) == '%') {
    name = scan_word(in);
    scan_expect(in, ":");
  }
  TextSpan type = read_term(draft, "a type");
  TextSpan attributes = scan_peek(in) == '{' ? scan_group(in) : span_of("{}");
  TextSpan where = rewrite_read_location(draft->rewriter);
  if (name.length)
    add_argument(draft, arguments, name, type, where);
  if (types) {
    add_text(draft, types, types->count ? ", " : "");
    add(draft, types, type);
  }
  return attributes;
}

// Collects the arguments' dictionaries under `attribute`, and gives their types as pieces.
static TextSpans read_argument_list(OpDraft *draft, const char *attribute) {
  TextSpans types = {0};
  scan_expect(input(draft), "(");
  add_attribute(draft, attribute, span_of("["));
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

static void read_block_arguments(OpDraft *draft) { read_argument_list(draft, "arg_attrs"); }

static void read_function(OpDraft *draft) {
  Scanner *in = input(draft);
  TextSpans inputs = read_argument_list(draft, "arg_attrs"), results = {0};
  if (scan_accept(in, "->")) {
    if (scan_peek(in) == '(')
      results = read_argument_list(draft, "res_attrs");
    else
      add(draft, &results, read_term(draft, "a type"));
  }
  add_attribute(draft, "function_type", span_of("("));
  add_all(draft, &draft->attributes, inputs);
  add_text(draft, &draft->attributes, ") -> (");
  add_all(draft, &draft->attributes, results);
  add_text(draft, &draft->attributes, ")");
  draft_read_format(draft, "?( attributes DICTIONARY )?");
  if (scan_peek(in) == '{' || draft->block_arguments.count)
    draft_read_region(draft);
}

// (%argument = %initial, ...) : types
static void read_loop_variables(OpDraft *draft) {
  TextSpans names = {0};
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
                 (TextSpan){0});
}

// (%input init: %initial), ... applies op
static void read_reduce_operands(OpDraft *draft) {
  Scanner *in = input(draft);
  TextSpans initial_values = {0};
  do {
    scan_expect(in, "(");
    add(draft, &draft->operands, read_value_name(draft));
    draft_read_format(draft, "init :");
    add(draft, &initial_values, read_value_name(draft));
    scan_expect(in, ")");
  } while (scan_accept(in, ","));
  add_all(draft, &draft->operands, initial_values);
  if (scan_accept(in, "applies"))
    draft->applied_op = read_term(draft, "an operation");
}

static void write_applied_op(OpDraft *draft) {
  if (draft->operand_types.count != 2)
    scan_fail(input(draft), NCC_ILL_TYPED, "'applies' needs one input and one initial value");
  TextSpan scalar = draft->operand_types.items[1];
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
static void read_reducer(OpDraft *draft) {
  if (draft->applied_op.length) {
    write_applied_op(draft);
    return;
  }
  TextSpans elements = {0};
  scan_expect(input(draft), "reducer");
  while (scan_accept(input(draft), "(")) {
    read_argument(draft, &draft->block_arguments, NULL);
    scan_expect(input(draft), ",");
    read_argument(draft, &elements, NULL);
    scan_expect(input(draft), ")");
  }
  add_text(draft, &draft->block_arguments, ", ");
  add_all(draft, &draft->block_arguments, elements);
  draft_read_region(draft);
}

static void skip_term(OpDraft *draft) { read_term(draft, "a value"); }

static const struct {
  const char *name;
  void (*read)(OpDraft *);
} directives[] = {
    {"OPERANDS", read_operands},
    {"DICTIONARY", read_dictionary},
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

static bool read_element(OpDraft *draft, TextSpan element) {
  TextSpan name = {element.start + 1, element.length - 1};
  if (element.start[0] == '$' || element.start[0] == '@')
    return (element.start[0] == '$' || scan_peek(input(draft)) == '@') &&
           read_attribute(draft, name);
  if (element.start[0] == '~') { // in a dialect's own syntax, which is kept as opaque text
    add_wrapped_attribute(draft, name, "#tonga.text<", read_term(draft, "an attribute"), ">");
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

void draft_read_format(OpDraft *draft, const char *format) {
  const char *group_start = NULL; // where the input stood when an optional group began
  for (const char *next = format; *next; next += strspn(next, " ")) {
    TextSpan element = {next, strcspn(next, " ")};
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
