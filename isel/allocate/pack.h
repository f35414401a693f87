// Lifetimes of tensors, and ways to give those that are live together separate addresses.
#pragma once

#include "penguin/sites.h"

typedef struct Slot {
  Tensor *tensor;
  int first, last; // positions of instructions, inclusive
  int64_t bytes;
  int64_t address;
} Slot;

typedef VECTOR(Slot) Slots;
typedef VECTOR(Slots) SlotGroups;

// The lifetime of a tensor that has uses. A rotating tile lives through all of its loop.
Slot slot_for(const Sites *sites, Tensor *tensor, int64_t bytes);
// The tiles of one memory, in groups that share no scope or loop, in program order. Each group is
// sorted by `first`.
SlotGroups group_tiles(Context *context, const Function *function, const Sites *sites,
                       MemorySpace space, const Target *target);
int64_t tile_capacity(MemorySpace space, const Target *target);

void sort_slots(Slots *slots);
int64_t total_bytes(const Slots *slots);
// The most bytes that are live together, and a position where they are.
int64_t peak_bytes(Context *context, const Slots *slots, int *position);

typedef enum Fit {
  FIT_STACK,  // above everything that is live
  FIT_LOWEST, // the lowest gap
  FIT_NEXT,   // the next gap after the previous slot, so that addresses rest as long as they can
} Fit;

// These return whether the slots, which are sorted by `first`, fit.
bool pack_in_order(Context *context, Slots *slots, Fit fit, int64_t capacity);
// Falls back on colouring the interference graph, longest lived or largest first.
bool pack_tightly(Context *context, Slots *slots, int64_t capacity);
