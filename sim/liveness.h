// How much of SBUF a program needs.
#pragma once

#include "bircodegen/bir/bir.h"

// The most bytes of one core's SBUF that are live at one point of the program's order. A tile takes
// its addresses in every partition, with all of its rotating buffers.
int64_t sbuf_peak_bytes(Context *context, const BirModule *module);
