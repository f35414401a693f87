#include "frontend/syntax/scanner.h"

#include "frontend/errors.h"
#include "frontend/model_limits.h"

#include <string.h>

TextSpan span_of(const char *string) { return (TextSpan){string, strlen(string)}; }
TextSpan span_between(const char *start, const char *end) { return (TextSpan){start, end - start}; }
TextSpan span_inside(TextSpan span) { return (TextSpan){span.start + 1, span.length - 2}; }

bool span_starts_with(TextSpan span, const char *prefix) {
  size_t length = strlen(prefix);
  return span.length >= length && (!length || memcmp(span.start, prefix, length) == 0);
}

bool span_equals(TextSpan span, const char *string) {
  return span.length == strlen(string) && span_starts_with(span, string);
}

SourceFile source_file_index(Context *context, const char *path, TextSpan text) {
  SourceFile file = {path, text};
  PUSH(context, file.line_starts, 0);
  const char *end = text.start + text.length;
  for (const char *at = text.start; (at = memchr(at, '\n', end - at));)
    PUSH(context, file.line_starts, ++at - text.start);
  return file;
}

Location source_file_locate(const SourceFile *file, size_t offset) {
  int low = 0;
  for (int high = file->line_starts.count; high - low > 1;) {
    int middle = low + (high - low) / 2;
    if (file->line_starts.items[middle] <= offset)
      low = middle;
    else
      high = middle;
  }
  return (Location){file->path, low + 1, (int)(offset - file->line_starts.items[low] + 1)};
}

Scanner scan_within(const Scanner *outer, TextSpan span) {
  return (Scanner){outer->context, outer->file, span.start, span.start + span.length};
}

void scan_fail(const Scanner *scanner, const char *code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *message = context_vformat(scanner->context, format, arguments);
  va_end(arguments);
  Location where = source_file_locate(scanner->file, scanner->at - scanner->file->text.start);
  fail(scanner->context, &where, code, "%s", message);
}

void scan_fail_expecting(Scanner *scanner, const char *what) {
  scan_peek(scanner);
  bool at_end = scanner->at == scanner->file->text.start + scanner->file->text.length;
  scan_fail(scanner, NCC_MLIR_SYNTAX, "expected %s%s", what,
            at_end ? ", but the file ends here; it may have been cut off" : "");
}

static bool is_one_of(char c, const char *set) { return c && strchr(set, c); }

static bool is_word_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
         is_one_of(c, "_.$");
}

static bool looking_at(const Scanner *scanner, const char *text) {
  return span_starts_with(span_between(scanner->at, scanner->end), text);
}

char scan_peek(Scanner *scanner) {
  while (scanner->at < scanner->end) {
    char c = *scanner->at;
    if (c == ' ' || c == '\n' || c == '\r' || c == '\t') {
      scanner->at++;
    } else if (c == '/' && looking_at(scanner, "//")) {
      const char *newline = memchr(scanner->at, '\n', scanner->end - scanner->at);
      scanner->at = newline ? newline : scanner->end;
    } else {
      return c;
    }
  }
  return '\0';
}

bool scan_accept_span(Scanner *scanner, TextSpan token) {
  scan_peek(scanner);
  size_t left = scanner->end - scanner->at;
  if (left < token.length || memcmp(scanner->at, token.start, token.length) != 0)
    return false;
  if (left > token.length && is_word_character(token.start[token.length - 1]) &&
      is_word_character(scanner->at[token.length]))
    return false;
  scanner->at += token.length;
  return true;
}

bool scan_accept(Scanner *scanner, const char *token) {
  return scan_accept_span(scanner, span_of(token));
}

void scan_expect(Scanner *scanner, const char *token) {
  if (!scan_accept(scanner, token))
    scan_fail_expecting(scanner, context_format(scanner->context, "'%s'", token));
}

TextSpan scan_word(Scanner *scanner) {
  char first = scan_peek(scanner);
  const char *start = scanner->at;
  if (is_one_of(first, "%@#!^"))
    scanner->at++;
  while (scanner->at < scanner->end &&
         (is_word_character(*scanner->at) || (first == '%' && *scanner->at == '#') ||
          (*scanner->at == '-' && !looking_at(scanner, "->"))))
    scanner->at++;
  return span_between(start, scanner->at);
}

// Strings may hold gigabytes of hex, so this goes from quote to quote.
static void skip_string(Scanner *scanner) {
  for (const char *quote = scanner->at;;) {
    quote = memchr(quote + 1, '"', scanner->end - quote - 1);
    if (!quote)
      scan_fail(scanner, NCC_MLIR_SYNTAX, "this string never ends; the file may have been cut off");
    size_t backslashes = 0;
    while (*(quote - 1 - backslashes) == '\\')
      backslashes++;
    if (backslashes % 2 == 0) {
      scanner->at = quote + 1;
      return;
    }
  }
}

static char closer_of(char opener) {
  switch (opener) {
  case '(': return ')';
  case '[': return ']';
  case '{': return '}';
  case '<': return '>';
  default: return '\0';
  }
}

TextSpan scan_group(Scanner *scanner) {
  char first = scan_peek(scanner);
  const char *start = scanner->at;
  if (first != '"' && !closer_of(first))
    return (TextSpan){start, 0};
  char closers[MAX_SYNTAX_DEPTH] = {0};
  int depth = 0;
  do {
    char c = scan_peek(scanner);
    if (c == '"') {
      skip_string(scanner);
      continue;
    }
    if (closer_of(c)) {
      if (depth == MAX_SYNTAX_DEPTH)
        scan_fail(scanner, NCC_MODEL_LIMIT, "brackets nest more than %d deep", MAX_SYNTAX_DEPTH);
      closers[depth++] = closer_of(c);
    } else if (c == '-' && looking_at(scanner, "->")) {
      scanner->at++;
    } else if (depth && (!c || c == ')' || c == ']' || c == '}' || c == '>')) {
      if (c != closers[--depth])
        scan_fail_expecting(scanner, context_format(scanner->context, "'%c'", closers[depth]));
    }
    scanner->at++;
  } while (depth);
  return span_between(start, scanner->at);
}

TextSpan scan_token(Scanner *scanner) {
  for (char next; (next = scan_peek(scanner)); scanner->at++) {
    TextSpan token = next == '"' ? scan_group(scanner) : scan_word(scanner);
    if (token.length)
      return token;
  }
  return (TextSpan){0};
}

TextSpan scan_term(Scanner *scanner) {
  TextSpan word = scan_word(scanner);
  if (!word.length)
    return scan_group(scanner);
  while (scanner->at < scanner->end && word.start[0] != '%' &&
         is_one_of(*scanner->at, word.start[0] == '@' ? "\"" : "<("))
    scan_group(scanner);
  return span_between(word.start, scanner->at);
}

TextSpans scan_terms(Scanner *scanner) {
  TextSpans terms = {0};
  do {
    TextSpan term = scan_term(scanner);
    if (!term.length)
      break;
    PUSH(scanner->context, terms, term);
  } while (scan_accept(scanner, ","));
  return terms;
}

TextSpan scan_line(Scanner *scanner) {
  scan_peek(scanner);
  const char *start = scanner->at;
  while (scanner->at < scanner->end && *scanner->at != '\n' && !looking_at(scanner, "//")) {
    if (*scanner->at == '"' || closer_of(*scanner->at))
      scan_group(scanner);
    else
      scanner->at++;
  }
  return span_between(start, scanner->at);
}
