#include "support/interner.h"

#include <string.h>

struct InternedBytes {
  const void *bytes; // NULL in a free slot
  size_t length;
  uint32_t hash;
  int number;
};

static uint64_t mix(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * UINT64_C(0x9E3779B97F4A7C15);
  return hash ^ hash >> 32;
}

static uint32_t hash_bytes(const unsigned char *bytes, size_t length) {
  uint64_t hash = length, word = 0;
  size_t at = 0;
  for (; at + sizeof word <= length; at += sizeof word) {
    memcpy(&word, bytes + at, sizeof word);
    hash = mix(hash, word);
  }
  for (; at < length; at++)
    hash = mix(hash, bytes[at]);
  return (uint32_t)hash;
}

static InternedBytes *find_slot(const Interner *interner, const InternedBytes *key) {
  for (uint32_t i = key->hash;; i++) {
    InternedBytes *slot = &interner->slots[i & (interner->capacity - 1)];
    if (!slot->bytes || (slot->hash == key->hash && slot->length == key->length &&
                         (!key->length || !memcmp(slot->bytes, key->bytes, key->length))))
      return slot;
  }
}

static void grow(Context *context, Interner *interner) {
  enum { FIRST_CAPACITY = 16 };
  Interner old = *interner;
  interner->capacity = old.capacity ? 2 * old.capacity : FIRST_CAPACITY;
  interner->slots = NEW_ARRAY(context, InternedBytes, interner->capacity);
  for (int i = 0; i < old.capacity; i++)
    if (old.slots[i].bytes)
      *find_slot(interner, &old.slots[i]) = old.slots[i];
}

int intern(Context *context, Interner *interner, const void *bytes, size_t length) {
  if (2 * interner->count >= interner->capacity)
    grow(context, interner);
  InternedBytes key = {bytes, length, hash_bytes(bytes, length), interner->count};
  InternedBytes *slot = find_slot(interner, &key);
  if (!slot->bytes) {
    key.bytes = context_copy(context, bytes, length, 1);
    *slot = key;
    interner->count++;
  }
  return slot->number;
}
