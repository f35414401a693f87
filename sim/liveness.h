// When each tensor holds data, and how much of SBUF a program needs.
#pragma once

#include "bircodegen/bir/bir.h"

// Positions among the instructions, in the program's order.
typedef struct Lifetime {
  int first, end;
} Lifetime;

typedef struct Lifetimes {
  Lifetime *of_allocations; // empty for those that are unused, or in another memory
  int *positions;           // of the instructions, by id
  int end;
} Lifetimes;

Lifetimes find_lifetimes(Context *context, const BirModule *module, MemorySpace space);
// The most bytes of one core's SBUF that are live at one point of the program's order. A tile takes
// its addresses in every partition, with all of its rotating buffers.
int64_t sbuf_peak_bytes(Context *context, const BirModule *module);
