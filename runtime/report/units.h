// Quantities as the summaries print them.
#pragma once

#include "support/context.h"

const char *time_text(Context *context, double ns);
const char *bytes_text(Context *context, int64_t bytes);
// The text's end, which is the telling part of a scoped name, in at most that many columns.
const char *clipped(Context *context, const char *text, int columns);
