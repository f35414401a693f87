// Numbers strings of bytes from 0, in the order in which they are first seen.
#pragma once

#include "support/context.h"

typedef struct InternedBytes InternedBytes;

// All zeros is an empty one.
typedef struct Interner {
  InternedBytes *slots;
  int count, capacity;
} Interner;

// Equal strings, and only those, get the same number.
int intern(Context *context, Interner *interner, const void *bytes, size_t length);
