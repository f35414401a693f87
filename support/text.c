#include "support/text.h"

#include <stdio.h>
#include <string.h>

Text text_create(Context *context) {
  enum { FIRST_CAPACITY = 64 };
  return (Text){context, NEW_ARRAY(context, char, FIRST_CAPACITY), 0, FIRST_CAPACITY};
}

void text_reserve(Text *text, size_t length) {
  if (length < text->capacity)
    return;
  text->data = memcpy(NEW_ARRAY(text->context, char, length + 1), text->data, text->length);
  text->capacity = length + 1;
}

// Returns where the next `length` bytes go; the byte after them is already NUL.
static char *extend(Text *text, size_t length) {
  if (text->length + length >= text->capacity)
    text_reserve(text, 2 * (text->length + length));
  text->length += length;
  text->data[text->length] = '\0';
  return text->data + text->length - length;
}

void text_append(Text *text, const char *bytes, size_t length) {
  if (length)
    memcpy(extend(text, length), bytes, length);
}

void text_puts(Text *text, const char *string) { text_append(text, string, strlen(string)); }

void text_printf(Text *text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  size_t room = text->capacity - text->length;
  size_t length = (size_t)vsnprintf(text->data + text->length, room, format, arguments);
  va_end(arguments);
  char *end = extend(text, length);
  if (length < room)
    return;
  va_start(arguments, format);
  vsnprintf(end, length + 1, format, arguments);
  va_end(arguments);
}
