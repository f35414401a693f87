// A program's load part: which inputs are weights, and how a saved file holds both parts.
#pragma once

#include "penguin/python/python.h"

// Fails unless `ranges` is a list such as "0:4,7:".
void check_weight_ranges(Context *context, const char *ranges);
// Makes just those inputs parameters. Fails if the function has too few.
void mark_weights(Context *context, Function *function, const char *ranges);

typedef WrittenPython PythonWriter(Context *context, const Function *function, const char *stem);

// The load part's script, if there is one, then a dividing comment and the call part's.
WrittenPython write_both_parts(Context *context, PythonWriter *write, const Function *function,
                               const char *stem);
// Takes the load part out of such a text, whose lines keep their numbers. Its text is NULL if there
// is none.
PythonScript take_load_script(Context *context, PythonScript *script);
