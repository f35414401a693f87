// Jansson's values under a Context's rules for memory and errors.
#pragma once

#include "support/text.h"

#include <jansson.h>

// Keeps a new value until the enclosing context_protect ends. Here and below, a NULL value is one
// that Jansson had no memory for.
json_t *json_hold(Context *context, json_t *value);
// Gives a new value to an object, or to an array if `key` is NULL, and returns it.
json_t *json_add(Context *context, json_t *container, const char *key, json_t *value);
// The text itself if it is UTF-8, and otherwise with '?' for each byte outside ASCII.
const char *valid_utf8(Context *context, const char *text);
// A string from any bytes. NULL gives null.
json_t *json_text(Context *context, const char *text);
json_t *json_integers(const int64_t *values, int count);
void json_print(Text *text, const json_t *value, size_t flags);
