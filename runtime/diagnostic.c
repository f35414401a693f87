#include "runtime/errors.h"
#include "runtime/model.h"
#include "support/json.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { EXCERPT_COLUMNS = 120, SOURCE_FILE_LIMIT = 1 << 24 };

const char *printable(Context *context, const char *text) {
  char *copy = context_strdup(context, text);
  for (char *c = copy; *c; c++)
    if (((unsigned char)*c < ' ' && *c != '\n') || *c == '\x7F')
      *c = *c == '\t' ? ' ' : '?';
  return valid_utf8(context, copy);
}

// Has no data if there is no such line.
static Bytes find_line(Bytes text, int number) {
  const char *at = text.data;
  for (; at && number > 1; number--) {
    at = memchr(at, '\n', text.data + text.length - at);
    at = at ? at + 1 : NULL;
  }
  return at && number == 1 ? (Bytes){at, strcspn(at, "\r\n")} : (Bytes){0};
}

static bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }

// A line can hold megabytes of constants, so only the part around the column is shown.
static void print_excerpt(Text *out, Bytes text, int number, int column) {
  Bytes line = find_line(text, number);
  if (!line.length)
    return;
  size_t caret = column < 1 ? 0 : (size_t)column > line.length ? line.length : (size_t)column - 1;
  size_t start = caret > EXCERPT_COLUMNS * 2 / 3 ? caret - EXCERPT_COLUMNS / 2 : 0;
  size_t end = line.length - start > EXCERPT_COLUMNS ? start + EXCERPT_COLUMNS : line.length;
  while (start && continues_character(line.data[start]))
    start--;
  while (continues_character(line.data[end]))
    end++;
  text_printf(out, "\n%5d | %s%.*s%s", number, start ? "..." : "", (int)(end - start),
              line.data + start, end < line.length ? "..." : "");
  int indent = start ? (int)strlen("...") : 0;
  for (size_t i = start; i < caret; i++)
    indent += !continues_character(line.data[i]);
  if (column > 0)
    text_printf(out, "\n      | %*s^", indent, "");
}

// Only Python is quoted, since it is the model that names the file.
static Bytes read_python_source(Context *context, const char *path) {
  struct stat status;
  bool is_readable = path_has_suffix(path, ".py") && !stat(path, &status) &&
                     S_ISREG(status.st_mode) && status.st_size < SOURCE_FILE_LIMIT &&
                     !access(path, R_OK);
  return is_readable ? file_read(context, path) : (Bytes){0};
}

static void print_origin(Text *out, const Location *at) {
  bool is_same_place = at->file && at->source_file && !strcmp(at->file, at->source_file);
  if (!at->source_file || is_same_place)
    return;
  text_printf(out, "\n%s:%d: note: %s comes from here", at->source_file, at->source_line,
              at->op_name ? at->op_name : "it");
  print_excerpt(out, read_python_source(out->context, at->source_file), at->source_line, 0);
}

static void print_model_line(Text *out, const Location *at, const Model *model) {
  if (!at->file)
    return;
  bool is_model = model->path && !strcmp(at->file, model->path);
  print_excerpt(out, is_model ? model->text : read_python_source(out->context, at->file), at->line,
                at->column);
}

void print_source_line(Text *out, const Location *at, const Model *model) {
  size_t length = out->length;
  if (at->source_file)
    print_excerpt(out, read_python_source(out->context, at->source_file), at->source_line, 0);
  if (out->length == length)
    print_model_line(out, &(Location){at->file, at->line}, model);
}

const char *diagnostic_text(Context *context, const Diagnostic *diagnostic, const char *severity,
                            const Model *model) {
  const Location *at = &diagnostic->location;
  const char *file = at->file ? at->file : model->path;
  Text out = text_create(context);
  // A fault in a whole file is put at its start, so that every diagnostic has one form.
  if (file)
    text_printf(&out, "%s:%d:%d: ", file, at->line > 0 ? at->line : 1,
                at->column > 0 ? at->column : 1);
  else
    text_puts(&out, "tonga: ");
  text_printf(&out, "%s %s: %s", severity, diagnostic->code, diagnostic->message);
  if (at->op_name && !at->source_file && !strstr(diagnostic->message, at->op_name))
    text_printf(&out, " (in %s)", at->op_name);
  print_model_line(&out, at, model);
  print_origin(&out, at);
  for (const Location *outer = at->parent; outer; outer = outer->parent)
    if (outer->op_name)
      text_printf(&out, "\nnote: inside %s", outer->op_name);
  return printable(context, out.data);
}

void send_warnings(Context *context, const Options *options, const Model *model) {
  int count = 0;
  const Diagnostic *warnings = context_warnings(context, &count);
  for (int i = 0; i < count; i++)
    send_message(options, "warning", diagnostic_text(context, &warnings[i], "warning", model));
}

Diagnostic diagnostic_copy(Context *context, const Diagnostic *diagnostic) {
  Diagnostic copy = *diagnostic;
  Location *at = &copy.location;
  const char **texts[] = {&copy.code,   &copy.message,    &at->file,
                          &at->op_name, &at->source_file, &at->module};
  for (int i = 0; i < COUNT_OF(texts); i++)
    *texts[i] = *texts[i] ? context_strdup(context, *texts[i]) : NULL;
  at->parent = NULL;
  return copy;
}

void fail_like(Context *context, const Context *failed) {
  Diagnostic error = diagnostic_copy(context, context_error(failed));
  fail(context, &error.location, error.code, "%s", error.message);
}

Context *run_in_new_context(Context *context, void (*body)(Context *, void *), void *data) {
  Context *own = context_create();
  if (!own)
    fail(context, NULL, NCC_OUT_OF_HOST_MEMORY, OUT_OF_MEMORY_MESSAGE);
  if (context_protect(own, body, data))
    return own;
  context_defer(context, context_release, own);
  fail_like(context, own);
}
