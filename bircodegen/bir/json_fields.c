#include "bircodegen/bir/json_fields.h"

#include "bircodegen/bir/errors.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

// Jansson keeps no positions, so the record is found again by its name.
static Location locate_record(const JsonReader *reader) {
  Location where = {reader->path};
  const char *quoted = context_format(reader->context, "\"%s\"", reader->record);
  const char *end = reader->text + reader->length, *line = reader->text, *at = reader->text;
  for (; (at = memmem(at, end - at, quoted, strlen(quoted))); at++) {
    const char *before = at;
    while (before > reader->text && before[-1] == ' ')
      before--;
    if (before - reader->text >= 7 && !memcmp(before - 7, "\"name\":", 7))
      break;
  }
  for (const char *c = reader->text; at && c <= at; c++) {
    if (c == reader->text || c[-1] == '\n') {
      where.line++;
      line = c;
    }
  }
  where.column = at ? (int)(at - line) + 1 : 0;
  return where;
}

_Noreturn void refuse_record(const JsonReader *reader, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *problem = context_vformat(reader->context, format, arguments);
  va_end(arguments);
  Location where = reader->record ? locate_record(reader) : (Location){reader->path};
  fail(reader->context, &where, NCC_BIR_JSON, "%s: %s; write it again with `tonga compile`",
       reader->record ? reader->record : "this is not valid BIR", problem);
}

const json_t *get_member(const json_t *object, const char *key) {
  const json_t *value = json_object_get(object, key);
  return json_is_null(value) ? NULL : value;
}

int64_t as_integer(const JsonReader *reader, const json_t *value, const char *what, int64_t low,
                   int64_t high) {
  if (!json_is_integer(value) || json_integer_value(value) < low ||
      json_integer_value(value) > high)
    refuse_record(reader, "\"%s\" must be an integer from %lld to %lld", what, (long long)low,
                  (long long)high);
  return json_integer_value(value);
}

int64_t as_number(const JsonReader *reader, const json_t *value, const char *what) {
  return as_integer(reader, value, what, -MAX_NUMBER, MAX_NUMBER);
}

int get_int_or(const JsonReader *reader, const json_t *object, const char *key, int fallback) {
  const json_t *value = get_member(object, key);
  return value ? (int)as_integer(reader, value, key, INT_MIN, INT_MAX) : fallback;
}

bool get_flag(const JsonReader *reader, const json_t *object, const char *key) {
  const json_t *value = get_member(object, key);
  if (value && !json_is_boolean(value))
    refuse_record(reader, "\"%s\" must be true or false", key);
  return json_is_true(value);
}

const char *as_string(const JsonReader *reader, const json_t *value, const char *what) {
  if (!json_is_string(value))
    refuse_record(reader, "\"%s\" must be a string", what);
  return json_string_value(value);
}

const char *get_string(const JsonReader *reader, const json_t *object, const char *key) {
  return as_string(reader, get_member(object, key), key);
}

const char *get_string_copy(const JsonReader *reader, const json_t *object, const char *key) {
  return get_member(object, key) ? context_strdup(reader->context, get_string(reader, object, key))
                                 : NULL;
}

const json_t *get_list(const JsonReader *reader, const json_t *object, const char *key, int least,
                       int most) {
  const json_t *list = get_member(object, key);
  if (list && !json_is_array(list))
    refuse_record(reader, "\"%s\" must be a list", key);
  size_t size = json_array_size(list);
  if (size < (size_t)least || size > (size_t)most)
    refuse_record(reader, "\"%s\" has %zu items, but must have at %s %d", key, size,
                  size < (size_t)least ? "least" : "most", size < (size_t)least ? least : most);
  return list;
}

int as_enum(const JsonReader *reader, const json_t *value, const char *what,
            const EnumNames *names) {
  const char *name = as_string(reader, value, what);
  int found = enum_find(names, name);
  if (found < 0)
    refuse_record(reader, "\"%s\" cannot be \"%s\"", what, name);
  return found;
}

int get_enum(const JsonReader *reader, const json_t *object, const char *key,
             const EnumNames *names) {
  return as_enum(reader, get_member(object, key), key, names);
}

DType get_type(const JsonReader *reader, const json_t *object) {
  const char *name = get_string(reader, object, "dtype");
  DType dtype = dtype_find(SPELLING_BIR, name);
  if (!dtype)
    refuse_record(reader, "\"dtype\" cannot be \"%s\"", name);
  return dtype;
}

int number_in_name(const JsonReader *reader, const char *name, const char *prefix, int limit) {
  size_t skipped = strlen(prefix);
  char *end = NULL;
  bool is_numbered = !strncmp(name, prefix, skipped) && isdigit((unsigned char)name[skipped]);
  long number = is_numbered ? strtol(name + skipped, &end, 10) : limit;
  if (number >= limit || *end)
    refuse_record(reader, "\"%s\" must be %s followed by a number below %d", name, prefix, limit);
  return (int)number;
}
