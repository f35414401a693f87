#include "support/saved_text.h"

#include "support/errors.h"

#include <string.h>

static bool starts_with(const char *bytes, size_t length, const char *prefix, size_t size) {
  return length >= size && !memcmp(bytes, prefix, size);
}

// Without a byte-order mark, a NUL beside each of the first ASCII characters gives UTF-16 away.
static bool alternates_with_nul(const char *bytes, size_t length, int side) {
  enum { SAMPLE_BYTES = 16 };
  for (int i = 0; i < SAMPLE_BYTES; i++)
    if ((size_t)i >= length || (bytes[i] == '\0') != (i % 2 == side))
      return false;
  return true;
}

bool text_is_wide(const char *bytes, size_t length) {
  return starts_with(bytes, length, "\xFF\xFE", 2) || starts_with(bytes, length, "\xFE\xFF", 2) ||
         starts_with(bytes, length, "\0\0\xFE\xFF", 4) || alternates_with_nul(bytes, length, 0) ||
         alternates_with_nul(bytes, length, 1);
}

Text text_from_saved(Context *context, const char *path, const char *bytes, size_t length) {
  if (text_is_wide(bytes, length))
    fail(context, &(Location){path}, NCC_NOT_UTF8,
         "the file is UTF-16 or UTF-32, as PowerShell's > writes it; save it as UTF-8");
  size_t mark = starts_with(bytes, length, "\xEF\xBB\xBF", 3) ? 3 : 0;
  Text text = {context, context_strndup(context, bytes + mark, length - mark), length - mark,
               length - mark + 1};
  for (char *at = text.data; (at = memchr(at, '\r', text.data + text.length - at)); at++)
    if (at[1] != '\n')
      *at = '\n';
  return text;
}
