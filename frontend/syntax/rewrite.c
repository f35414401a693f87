// The structure of a file: aliases, ops, regions and blocks.
#include "frontend/errors.h"
#include "frontend/model_limits.h"
#include "frontend/source_ops.h"
#include "frontend/syntax/rewriter.h"

#include <ctype.h>
#include <string.h>

static void rewrite_op(Rewriter *rewriter);

static void put_text(Rewriter *rewriter, const char *text) { text_puts(&rewriter->out.text, text); }

static void put_pieces(Rewriter *rewriter, Spans pieces) {
  FOR_EACH (piece, pieces)
    generic_put(rewriter, *piece);
}

void draft_begin_attribute(Draft *draft, Span name) {
  Context *context = draft->rewriter->context;
  PUSH(context, draft->attributes, span_of(", "));
  PUSH(context, draft->attributes, name);
  PUSH(context, draft->attributes, span_of(" = "));
}

void draft_attribute(Draft *draft, const char *name, Span value) {
  draft_begin_attribute(draft, span_of(name));
  PUSH(draft->rewriter->context, draft->attributes, value);
}

void draft_read_dictionary(Draft *draft) {
  Rewriter *rewriter = draft->rewriter;
  if (scan_peek(&rewriter->in) != '{')
    return;
  Scanner entries = scan_within(&rewriter->in, span_inside(scan_group(&rewriter->in)));
  if (!scan_peek(&entries))
    return;
  PUSH(rewriter->context, draft->attributes, span_of(", "));
  PUSH(rewriter->context, draft->attributes, span_between(entries.at, entries.end));
}

bool draft_read_value(Draft *draft, Span name) {
  Context *context = draft->rewriter->context;
  Span value = scan_term(&draft->rewriter->in);
  if (!value.length)
    return false;
  const char *before = "", *after = "";
  char first = value.start[0];
  if (first == '@')
    value = (Span){value.start + 1, value.length - 1};
  if (first == '<')
    before = "#tonga.fields";
  else if ((first == '@' && !span_starts_with(value, "\"")) || (first >= 'A' && first <= 'Z'))
    before = after = "\"";
  draft_begin_attribute(draft, name);
  PUSH(context, draft->attributes, span_of(before));
  PUSH(context, draft->attributes, value);
  PUSH(context, draft->attributes, span_of(after));
  return true;
}

Span rewrite_read_location(Rewriter *rewriter) {
  scan_peek(&rewriter->in);
  const char *start = rewriter->in.at;
  if (scan_accept(&rewriter->in, "loc"))
    scan_group(&rewriter->in);
  return span_between(start, rewriter->in.at);
}

static void put_head(const Draft *draft) {
  put_text(draft->rewriter, "\"");
  generic_put(draft->rewriter, draft->name);
  put_text(draft->rewriter, "\"");
  generic_put_list(draft->rewriter, draft->operands);
}

static void put_tail(const Draft *draft) {
  Rewriter *rewriter = draft->rewriter;
  if (draft->regions)
    put_text(rewriter, ")");
  else
    put_head(draft);
  text_printf(&rewriter->out.text, " {" SOURCE_OFFSET_ATTRIBUTE " = %td",
              draft->start - rewriter->in.file->text.start);
  put_pieces(rewriter, draft->attributes);
  put_text(rewriter, "} : ");
  generic_put_list(rewriter, draft->operand_types);
  put_text(rewriter, " -> ");
  generic_put_list(rewriter, draft->result_types);
  generic_put(rewriter, rewrite_read_location(rewriter));
  put_text(rewriter, "\n");
}

void draft_begin_region(Draft *draft) {
  if (!draft->regions)
    put_head(draft);
  put_text(draft->rewriter, draft->regions++ ? ", {\n" : " ({\n");
  if (!draft->block_arguments.count)
    return;
  put_text(draft->rewriter, "^entry(");
  put_pieces(draft->rewriter, draft->block_arguments);
  put_text(draft->rewriter, "):\n");
}

static void rewrite_block_label(Rewriter *rewriter) {
  const char *start = rewriter->in.at;
  scan_word(&rewriter->in);
  scan_group(&rewriter->in);
  scan_expect(&rewriter->in, ":");
  generic_put(rewriter, span_between(start, rewriter->in.at));
}

void draft_read_region(Draft *draft) {
  Rewriter *rewriter = draft->rewriter;
  scan_expect(&rewriter->in, "{");
  if (++rewriter->depth > MAX_SYNTAX_DEPTH)
    scan_fail(&rewriter->in, NCC_MODEL_LIMIT, "regions nest more than %d deep", MAX_SYNTAX_DEPTH);
  draft_begin_region(draft);
  if (span_equals(draft->name, "builtin.module") && scan_peek(&rewriter->in) == '}')
    put_text(rewriter, "^empty:");
  while (!scan_accept(&rewriter->in, "}")) {
    if (scan_peek(&rewriter->in) == '^')
      rewrite_block_label(rewriter);
    else
      rewrite_op(rewriter);
  }
  put_text(rewriter, "}");
  rewriter->depth--;
}

// An op that is generic already may still hold custom ones. Its properties become attributes.
static void read_generic_op(Draft *draft) {
  Scanner *in = &draft->rewriter->in;
  draft->name = span_inside(scan_group(in));
  draft_read_format(draft, "( OPERANDS ) ?( < DICTIONARY > )?");
  if (scan_accept(in, "(")) {
    do
      draft_read_region(draft);
    while (scan_accept(in, ","));
    scan_expect(in, ")");
  }
  draft_read_format(draft, "DICTIONARY : TYPES");
}

static void read_custom_op(Draft *draft) {
  Scanner *in = &draft->rewriter->in;
  draft->name = scan_word(in);
  if (!draft->name.length || !scan_peek(in))
    scan_fail_expecting(in, "an operation");
  const SourceOp *kind = source_op_find(draft->name.start, draft->name.length);
  if (!kind || !kind->format) {
    in->at = draft->name.start;
    Location where = source_file_locate(in->file, in->at - in->file->text.start);
    const char *name = context_strndup(in->context, draft->name.start, draft->name.length);
    if (kind)
      scan_fail(in, NCC_MLIR_SYNTAX, "%s has no custom syntax; write it as \"%s\"(...)", name,
                name);
    source_op_refuse(in->context, &where, name);
  }
  if (span_equals(draft->name, "module"))
    draft->name = span_of("builtin.module");
  draft_read_format(draft, kind->format);
}

static void rewrite_results(Rewriter *rewriter) {
  Scanner *in = &rewriter->in;
  const char *start = in->at;
  do {
    scan_word(in);
    if (scan_accept(in, ":"))
      scan_word(in);
  } while (scan_accept(in, ","));
  scan_expect(in, "=");
  generic_put(rewriter, span_between(start, in->at));
}

static void rewrite_op(Rewriter *rewriter) {
  if (scan_peek(&rewriter->in) == '%')
    rewrite_results(rewriter);
  bool is_generic = scan_peek(&rewriter->in) == '"';
  Draft draft = {rewriter, rewriter->in.at};
  if (is_generic)
    read_generic_op(&draft);
  else
    read_custom_op(&draft);
  put_tail(&draft);
}

// MLIR makes room for every result up to the one that `%name#N` asks for, before checking N.
static void check_result_numbers(Context *context, const SourceFile *file) {
  const char *start = file->text.start, *end = start + file->text.length;
  for (const char *at = start; (at = memchr(at, '#', end - at)); at++) {
    const char *last = at + 1, *name = at;
    while (last < end && isdigit((unsigned char)*last))
      last++;
    if (last - at - 1 <= MAX_RESULT_DIGITS)
      continue;
    while (name > start && isspace((unsigned char)name[-1]))
      name--;
    while (name > start && (isalnum((unsigned char)name[-1]) || strchr("_.$-", name[-1])))
      name--;
    if (name > start && name[-1] == '%')
      scan_fail(&(Scanner){context, file, at, end}, NCC_MODEL_LIMIT,
                "a result's number may have at most %d digits", MAX_RESULT_DIGITS);
  }
}

GenericText rewrite_to_generic(Context *context, const SourceFile *file) {
  check_result_numbers(context, file);
  Rewriter rewriter = {.context = context, .out.text = text_create(context)};
  rewriter.in = scan_within(&(Scanner){context, file}, file->text);
  Spans resource_sections = {0};
  for (char next; (next = scan_peek(&rewriter.in)) || rewriter.in.at < rewriter.in.end;) {
    if (next == '#' || next == '!') {
      rewrite_alias(&rewriter);
    } else if (span_starts_with(span_between(rewriter.in.at, rewriter.in.end), "{-#")) {
      PUSH(context, resource_sections, scan_group(&rewriter.in));
    } else {
      rewrite_op(&rewriter);
    }
  }
  FOR_EACH (section, resource_sections)
    generic_read_resources(&rewriter, *section);
  return rewriter.out;
}
