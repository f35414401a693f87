// Python literals, for everything that prints Python from the graph.
#pragma once

#include "support/dtype.h"
#include "support/text.h"

// A quoted string on one line, whatever its bytes.
void print_python_string(Text *text, const char *string);
// Text that cannot end the comment that it is in.
void print_python_comment(Text *text, const char *string);
void print_python_float(Text *text, double value);
void print_python_tuple(Text *text, const int64_t *values, int count);
// `value=...`, or `bits=...` if no Python number would give the same bits back.
void print_python_scalar(Text *text, Scalar scalar);
// False, printing nothing, if only its bits can spell it.
bool print_python_number(Text *text, Scalar scalar);
