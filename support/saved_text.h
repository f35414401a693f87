// Text files as editors and shells save them.
#pragma once

#include "support/text.h"

// Whether it is UTF-16 or UTF-32.
bool text_is_wide(const char *bytes, size_t length);
// A copy without a byte-order mark, and with LF for each CR that ends a line alone. Refuses wide
// text, naming `path`.
Text text_from_saved(Context *context, const char *path, const char *bytes, size_t length);
