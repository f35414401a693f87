// Writes the generic text, with the way back to the source.
#include "frontend/syntax/rewriter.h"

#include <string.h>

static void put_anchored(SyntaxRewriter *rewriter, TextSpan span) {
  GenericText *out = &rewriter->out;
  size_t source = span.start - rewriter->in.file->text.start;
  PUSH(rewriter->context, out->anchors, (Anchor){out->text.length, source, span.length});
  text_append(&out->text, span.start, span.length);
}

static TextSpan hex_digits(TextSpan string) {
  return span_starts_with(string, "\"0x") ? (TextSpan){string.start + 3, string.length - 4}
                                          : (TextSpan){0};
}

// Whether the word just read starts dense<"0x...">, dense_resource<name> or an old elided constant.
static bool read_blob(Scanner *scanner, TextSpan word, Blob *blob) {
  bool is_dense = span_equals(word, "dense"), is_resource = span_equals(word, "dense_resource");
  if (!(is_dense || is_resource || span_equals(word, "opaque")) || scan_peek(scanner) != '<')
    return false;
  Scanner inside = scan_within(scanner, span_inside(scan_group(scanner)));
  if (is_resource)
    blob->resource = scan_term(&inside);
  else if (is_dense && scan_peek(&inside) == '"')
    blob->hex = hex_digits(scan_group(&inside));
  return !is_dense || blob->hex.start;
}

void generic_put(SyntaxRewriter *rewriter, TextSpan span) {
  TextSpan source = rewriter->in.file->text;
  if (!span.length)
    return;
  if ((uintptr_t)span.start - (uintptr_t)source.start >= source.length) {
    text_append(&rewriter->out.text, span.start, span.length);
    return;
  }
  Scanner scanner = scan_within(&rewriter->in, span);
  const char *copied = span.start;
  for (TextSpan word; (word = scan_token(&scanner)).length;) {
    Blob blob = {0};
    if (read_blob(&scanner, word, &blob)) {
      put_anchored(rewriter, span_between(copied, word.start));
      text_printf(&rewriter->out.text, "#tonga.blob<%d>", rewriter->out.blobs.count);
      PUSH(rewriter->context, rewriter->out.blobs, blob);
      copied = scanner.at;
    }
  }
  put_anchored(rewriter, span_between(copied, scanner.end));
}

void generic_put_list(SyntaxRewriter *rewriter, TextSpans spans) {
  text_puts(&rewriter->out.text, "(");
  for (int i = 0; i < spans.count; i++) {
    text_puts(&rewriter->out.text, i ? ", " : "");
    generic_put(rewriter, spans.items[i]);
  }
  text_puts(&rewriter->out.text, ")");
}

static void define_resource(SyntaxRewriter *rewriter, TextSpan name, TextSpan hex) {
  enum { ALIGNMENT_DIGITS = 8 }; // a blob starts with its alignment
  if (hex.length < ALIGNMENT_DIGITS)
    return;
  FOR_EACH (blob, rewriter->out.blobs)
    if (blob->resource.length == name.length &&
        memcmp(blob->resource.start, name.start, name.length) == 0)
      blob->hex = (TextSpan){hex.start + ALIGNMENT_DIGITS, hex.length - ALIGNMENT_DIGITS};
}

void generic_read_resources(SyntaxRewriter *rewriter, TextSpan section) {
  Scanner scanner = scan_within(&rewriter->in, section);
  for (TextSpan key; (key = scan_token(&scanner)).length;)
    if (scan_accept(&scanner, ":") && scan_peek(&scanner) == '"')
      define_resource(rewriter, key, hex_digits(scan_group(&scanner)));
}

size_t generic_source_offset(const GenericText *generic, int line, int column) {
  const char *line_start = generic->text.data;
  for (const char *newline; --line > 0 && (newline = strchr(line_start, '\n'));)
    line_start = newline + 1;
  size_t offset = line_start - generic->text.data + column - 1, source = 0;
  FOR_EACH (anchor, generic->anchors) {
    if (anchor->generic > offset)
      break;
    size_t into = offset - anchor->generic;
    source = anchor->source + (into < anchor->length ? into : 0);
  }
  return source;
}
