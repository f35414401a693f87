// A cursor over MLIR text that knows words, strings and brackets, and nothing of their meaning.
#pragma once

#include "support/context.h"

typedef struct Span {
  const char *start;
  size_t length;
} Span;

typedef VECTOR(Span) Spans;

typedef struct SourceFile {
  const char *path;
  Span text;
  VECTOR(size_t) line_starts;
} SourceFile;

typedef struct Scanner {
  Context *context;
  const SourceFile *file;
  const char *at, *end;
} Scanner;

Span span_of(const char *string);
Span span_between(const char *start, const char *end);
bool span_equals(Span span, const char *string);
bool span_starts_with(Span span, const char *prefix);
// Without its first and last characters.
Span span_inside(Span span);

SourceFile source_file_index(Context *context, const char *path, Span text);
Location source_file_locate(const SourceFile *file, size_t offset);

// A scanner over a part of another's file.
Scanner scan_within(const Scanner *outer, Span span);
_Noreturn void scan_fail(const Scanner *scanner, const char *code, const char *format, ...)
    PRINTF_LIKE(3);
_Noreturn void scan_fail_expecting(Scanner *scanner, const char *what);

// All of these first skip spaces and comments. What is absent gives '\0' or an empty span.
char scan_peek(Scanner *scanner);
bool scan_accept_span(Scanner *scanner, Span token);
bool scan_accept(Scanner *scanner, const char *token);
void scan_expect(Scanner *scanner, const char *token);
// A keyword, a number or a name with its sigil.
Span scan_word(Scanner *scanner);
// A string, or brackets with all that is between them.
Span scan_group(Scanner *scanner);
// A group, or a word with the groups that touch it: a type, an attribute or a location.
Span scan_term(Scanner *scanner);
// Terms separated by commas.
Spans scan_terms(Scanner *scanner);
// The rest of the line, and of any brackets that open on it.
Span scan_line(Scanner *scanner);
