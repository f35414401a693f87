// A growing string in a Context's pool.
#pragma once

#include "support/context.h"

typedef struct Text {
  Context *context;
  char *data; // always NUL-terminated
  size_t length, capacity;
} Text;

Text text_create(Context *context);
// Makes room for that many bytes in all.
void text_reserve(Text *text, size_t length);
void text_append(Text *text, const char *bytes, size_t length);
void text_puts(Text *text, const char *string);
void text_printf(Text *text, const char *format, ...) PRINTF_LIKE(2);
