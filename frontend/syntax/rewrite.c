// The structure of a file: aliases, ops, regions and blocks.
#include "frontend/errors.h"
#include "frontend/model_limits.h"
#include "frontend/source_ops.h"
#include "frontend/syntax/rewriter.h"

#include <ctype.h>
#include <string.h>

static void rewrite_op(SyntaxRewriter *rewriter);

static void put_text(SyntaxRewriter *rewriter, const char *text) {
  text_puts(&rewriter->out.text, text);
}

static void put_pieces(SyntaxRewriter *rewriter, TextSpans pieces) {
  FOR_EACH (piece, pieces)
    generic_put(rewriter, *piece);
}

TextSpan rewrite_read_location(SyntaxRewriter *rewriter) {
  scan_peek(&rewriter->in);
  const char *start = rewriter->in.at;
  if (scan_accept(&rewriter->in, "loc"))
    scan_group(&rewriter->in);
  return span_between(start, rewriter->in.at);
}

static void put_head(const OpDraft *draft) {
  put_text(draft->rewriter, "\"");
  generic_put(draft->rewriter, draft->name);
  put_text(draft->rewriter, "\"");
  generic_put_list(draft->rewriter, draft->operands);
}

static void put_tail(const OpDraft *draft) {
  SyntaxRewriter *rewriter = draft->rewriter;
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

void draft_begin_region(OpDraft *draft) {
  if (!draft->regions)
    put_head(draft);
  put_text(draft->rewriter, draft->regions++ ? ", {\n" : " ({\n");
  if (!draft->block_arguments.count)
    return;
  put_text(draft->rewriter, "^entry(");
  put_pieces(draft->rewriter, draft->block_arguments);
  put_text(draft->rewriter, "):\n");
}

static void rewrite_block_label(SyntaxRewriter *rewriter) {
  const char *start = rewriter->in.at;
  scan_word(&rewriter->in);
  scan_group(&rewriter->in);
  scan_expect(&rewriter->in, ":");
  generic_put(rewriter, span_between(start, rewriter->in.at));
}

void draft_read_region(OpDraft *draft) {
  SyntaxRewriter *rewriter = draft->rewriter;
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
static void read_generic_op(OpDraft *draft) {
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

static void read_custom_op(OpDraft *draft) {
  Scanner *in = &draft->rewriter->in;
  draft->name = scan_word(in);
  if (!draft->name.length || !scan_peek(in))
    scan_fail_expecting(in, "an operation");
  const char *name = context_strndup(in->context, draft->name.start, draft->name.length);
  const SourceOp *kind = source_op_find(name);
  if (!kind || !kind->format) {
    in->at = draft->name.start;
    Location where = source_file_locate(in->file, in->at - in->file->text.start);
    if (kind)
      scan_fail(in, NCC_MLIR_SYNTAX, "%s has no custom syntax; write it as \"%s\"(...)", name,
                name);
    source_op_refuse(in->context, &where, name);
  }
  if (span_equals(draft->name, "module"))
    draft->name = span_of("builtin.module");
  draft_read_format(draft, kind->format);
}

static void rewrite_results(SyntaxRewriter *rewriter) {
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

static void rewrite_op(SyntaxRewriter *rewriter) {
  if (scan_peek(&rewriter->in) == '%')
    rewrite_results(rewriter);
  bool is_generic = scan_peek(&rewriter->in) == '"';
  OpDraft draft = {rewriter, rewriter->in.at};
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
  SyntaxRewriter rewriter = {.context = context, .out.text = text_create(context)};
  rewriter.in = scan_within(&(Scanner){context, file}, file->text);
  TextSpans resource_sections = {0};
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
