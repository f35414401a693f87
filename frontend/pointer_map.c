#include "frontend/pointer_map.h"

static PointerEntry *find_slot(const PointerMap *map, const void *key) {
  for (size_t i = ((uintptr_t)key * UINT64_C(0x9E3779B97F4A7C15)) >> 32;; i++) {
    PointerEntry *entry = &map->entries[i & (map->capacity - 1)];
    if (!entry->key || entry->key == key)
      return entry;
  }
}

void *pointer_map_get(const PointerMap *map, const void *key) {
  return map->capacity ? find_slot(map, key)->value : NULL;
}

void pointer_map_set(Context *context, PointerMap *map, const void *key, void *value) {
  if (2 * map->count >= map->capacity) {
    PointerMap old = *map;
    map->capacity = old.capacity ? 2 * old.capacity : 64;
    map->entries = NEW_ARRAY(context, PointerEntry, map->capacity);
    for (size_t i = 0; i < old.capacity; i++)
      if (old.entries[i].key)
        *find_slot(map, old.entries[i].key) = old.entries[i];
  }
  PointerEntry *entry = find_slot(map, key);
  map->count += !entry->key;
  *entry = (PointerEntry){key, value};
}
