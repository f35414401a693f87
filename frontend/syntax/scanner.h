// A cursor over MLIR text that knows words, strings and brackets, and nothing of their meaning.
#pragma once

#include "support/context.h"

typedef struct TextSpan {
  const char *start;
  size_t length;
} TextSpan;

typedef VECTOR(TextSpan) TextSpans;

typedef struct SourceFile {
  const char *path;
  TextSpan text;
  VECTOR(size_t) line_starts;
} SourceFile;

typedef struct Scanner {
  Context *context;
  const SourceFile *file;
  const char *at, *end;
} Scanner;

TextSpan span_of(const char *string);
TextSpan span_between(const char *start, const char *end);
bool span_equals(TextSpan span, const char *string);
bool span_starts_with(TextSpan span, const char *prefix);
// Without its first and last characters.
TextSpan span_inside(TextSpan span);

SourceFile source_file_index(Context *context, const char *path, TextSpan text);
Location source_file_locate(const SourceFile *file, size_t offset);

// A scanner over a part of another's file.
Scanner scan_within(const Scanner *outer, TextSpan span);
_Noreturn void scan_fail(const Scanner *scanner, const char *code, const char *format, ...)
    PRINTF_LIKE(3);
_Noreturn void scan_fail_expecting(Scanner *scanner, const char *what);

// All of these first skip spaces and comments. What is absent gives '\0' or an empty span.
char scan_peek(Scanner *scanner);
bool scan_accept_span(Scanner *scanner, TextSpan token);
bool scan_accept(Scanner *scanner, const char *token);
void scan_expect(Scanner *scanner, const char *token);
// A keyword, a number or a name with its sigil.
TextSpan scan_word(Scanner *scanner);
// A string, or brackets with all that is between them.
TextSpan scan_group(Scanner *scanner);
// The next word or string, past any punctuation; empty only at the end.
TextSpan scan_token(Scanner *scanner);
// A group, or a word with the groups that touch it: a type, an attribute or a location.
TextSpan scan_term(Scanner *scanner);
// Terms separated by commas.
TextSpans scan_terms(Scanner *scanner);
// The rest of the line, and of any brackets that open on it.
TextSpan scan_line(Scanner *scanner);
