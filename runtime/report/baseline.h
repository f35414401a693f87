// An earlier report beside this one, to show what a change did. Both are read as their JSON.
#pragma once

#include "support/json.h"

// `source` is the JSON itself, or names a --json or --report file. NULL gives NULL. The value lasts
// until the enclosing context_protect ends.
const json_t *baseline_read(Context *context, const char *source);
// Rows of a label, a unit and the two values: the main figures, then the parts that changed most.
json_t *baseline_rows(Context *context, const json_t *before, const json_t *after);
void baseline_print(Text *text, const json_t *rows);
