#include "support/literals.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The length of the well-formed multi-byte UTF-8 sequence at `bytes`, or 0.
static int utf8_length(const unsigned char *bytes) {
  static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
  if (bytes[0] < 0xC0 || bytes[0] > 0xF7)
    return 0;
  int length = 2 + (bytes[0] >= 0xE0) + (bytes[0] >= 0xF0);
  uint32_t point = bytes[0] & (0x7FU >> length);
  for (int i = 1; i < length; i++) {
    if ((bytes[i] & 0xC0) != 0x80)
      return 0;
    point = point << 6 | (bytes[i] & 0x3FU);
  }
  bool is_surrogate = point >= 0xD800 && point <= 0xDFFF;
  return point >= smallest[length] && point <= 0x10FFFF && !is_surrogate ? length : 0;
}

const char *python_string(Context *context, const char *text, char quote) {
  static const char digits[] = "0123456789abcdef";
  enum { LONGEST_ESCAPE = 4 };
  char *literal = NEW_ARRAY(context, char, LONGEST_ESCAPE *strlen(text) + 3), *out = literal;
  *out++ = quote;
  for (const unsigned char *at = (const unsigned char *)text; *at;) {
    int length = utf8_length(at);
    if (length) {
      out = mempcpy(out, at, length);
      at += length;
      continue;
    }
    unsigned char c = *at++;
    if (c < ' ' || c > '~') {
      out = mempcpy(out, (char[]){'\\', 'x', digits[c >> 4], digits[c & 15]}, LONGEST_ESCAPE);
      continue;
    }
    if (c == '\\' || c == (unsigned char)quote)
      *out++ = '\\';
    *out++ = (char)c;
  }
  *out = quote;
  return literal;
}

static void print_integers(Text *text, const int64_t *values, int count) {
  for (int i = 0; i < count; i++)
    text_printf(text, "%s%" PRId64, i ? ", " : "", values[i]);
}

void print_python_tuple(Text *text, const int64_t *values, int count) {
  text_puts(text, "(");
  print_integers(text, values, count);
  text_puts(text, count == 1 ? ",)" : ")");
}

const char *python_list(Context *context, const Shape *integers) {
  Text text = text_create(context);
  text_puts(&text, "[");
  print_integers(&text, integers->dims, integers->rank);
  text_puts(&text, "]");
  return text.data;
}

const char *python_tuple(Context *context, const Shape *integers) {
  Text text = text_create(context);
  print_python_tuple(&text, integers->dims, integers->rank);
  return text.data;
}

enum { FEW_DIGITS = 6, ALL_DIGITS = 17 };

static const char *spell_float(Context *context, double value, DType dtype, int precision) {
  if (isnan(value))
    return "float('nan')";
  if (isinf(value))
    return value > 0 ? "float('inf')" : "float('-inf')";
  char digits[48];
  do
    snprintf(digits, sizeof digits, "%.*g", precision, value);
  while (precision++ < ALL_DIGITS &&
         scalar_to_double(scalar_from_double(dtype, strtod(digits, NULL))) != value);
  char *comma = strchr(digits, ','); // the host program may have set a locale
  if (comma)
    *comma = '.';
  return context_format(context, "%s%s", digits, strpbrk(digits, ".e") ? "" : ".0");
}

const char *python_float(Context *context, double value) {
  return spell_float(context, value, DTYPE_F64, ALL_DIGITS);
}

const char *python_short_float(Context *context, double value, DType dtype) {
  return spell_float(context, value, dtype, FEW_DIGITS);
}
