#include "support/json.h"

#include <stdlib.h>

static void check_memory(Context *context, bool is_enough) {
  if (!is_enough)
    fail(context, NULL, NCC_OUT_OF_HOST_MEMORY, OUT_OF_MEMORY_MESSAGE);
}

static void release(void *value) { json_decref(value); }

json_t *json_hold(Context *context, json_t *value) {
  check_memory(context, value);
  context_defer(context, release, value);
  return value;
}

json_t *json_add(Context *context, json_t *container, const char *key, json_t *value) {
  check_memory(context, !(key ? json_object_set_new(container, key, value)
                              : json_array_append_new(container, value)));
  return value;
}

const char *valid_utf8(Context *context, const char *text) {
  json_t *checked = json_string(text);
  bool is_valid = checked;
  json_decref(checked);
  if (is_valid)
    return text;
  char *ascii = context_strdup(context, text);
  for (char *c = ascii; *c; c++)
    if (*c & 0x80)
      *c = '?';
  return ascii;
}

json_t *json_text(Context *context, const char *text) {
  return text ? json_string(valid_utf8(context, text)) : json_null();
}

json_t *json_integers(const int64_t *values, int count) {
  json_t *array = json_array();
  for (int i = 0; i < count; i++) {
    if (json_array_append_new(array, json_integer(values[i]))) {
      json_decref(array);
      return NULL;
    }
  }
  return array;
}

void json_print(Text *text, const json_t *value, size_t flags) {
  char *printed = json_dumps(value, flags | JSON_ENCODE_ANY);
  check_memory(text->context, printed);
  context_defer(text->context, free, printed);
  text_puts(text, printed);
}
