// A hash table from addresses to anything.
#pragma once

#include "support/context.h"

typedef struct PointerEntry {
  const void *key;
  void *value;
} PointerEntry;

// All zeros is an empty map.
typedef struct PointerMap {
  PointerEntry *entries;
  size_t count, capacity;
} PointerMap;

// NULL if absent.
void *pointer_map_get(const PointerMap *map, const void *key);
void pointer_map_set(Context *context, PointerMap *map, const void *key, void *value);
