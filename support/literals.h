// Python literals. Text from the model must never become code.
#pragma once

#include "support/shape.h"
#include "support/text.h"

const char *python_string(Context *context, const char *text, char quote);
const char *python_list(Context *context, const Shape *integers);
const char *python_tuple(Context *context, const Shape *integers);
const char *python_float(Context *context, double value);
// With few digits, but enough to give the value back once it is rounded to `dtype`.
const char *python_short_float(Context *context, double value, DType dtype);
static inline const char *python_bool(bool value) { return value ? "True" : "False"; }

// A tuple of any length.
void print_python_tuple(Text *text, const int64_t *values, int count);
