// What the caller may ask of a loaded program.
#pragma once

#include "runtime/pjrt/call.h"

extern const PjrtEntry QUERY_ENTRIES[];

// For the extensions.
PjrtError *query_input_layouts(PjrtCountFirstArgs *args);
PjrtError *query_output_layouts(PjrtCountFirstArgs *args);
PjrtError *query_input_shardings(PjrtRaggedArgs *args);
PjrtError *query_output_shardings(PjrtRaggedArgs *args);
