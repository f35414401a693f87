// Lifetimes of tensors, and ways to give those that are live together separate addresses.
#pragma once

#include "penguin/sites.h"

// Whether the function was written by hand, and so keeps its transfers as they are.
static inline bool is_kernel(const Function *function) {
  return attribute_find(&function->attributes, "nki_kernel");
}

// Whether an instruction is a kernel's, which inside a model shows in its tensors.
static inline bool is_hand_written(const Function *function, const IsaInstruction *isa) {
  FOR_EACH_ACCESS (access, i, isa)
    if (attribute_find(&function->tensors.items[access->tensor]->attributes, "nki_kernel"))
      return true;
  return is_kernel(function);
}

typedef struct Slot {
  Tensor *tensor;
  int first, last; // positions of instructions, inclusive
  int64_t bytes;
  int64_t address;
} Slot;

typedef VECTOR(Slot) Slots;
typedef VECTOR(Slots) SlotGroups;

static inline bool live_together(const Slot *a, const Slot *b) {
  return a->first <= b->last && b->first <= a->last;
}

// The lifetime of a tensor that has uses. A rotating tile lives through all of its loop.
Slot slot_for(const Sites *sites, Tensor *tensor, int64_t bytes);

// A nest is an outermost scope, or overlapped loop of no scopes, or an instruction outside both.
// The work within one overlaps, so tiles that share an address there slow each other even if never
// live together.
const Site *nest_at(const Sites *sites, int position);
Slot widen_to_nests(const Sites *sites, Slot slot);
Slot range_of_nests(const Sites *sites, const Slots *slots);
bool is_within_nest(const Sites *sites, const Slot *slot);
// Cuts slots that are sorted by `first` into runs that share no nest.
SlotGroups split_into_groups(Context *context, const Sites *sites, const Slots *slots);

// The same for the tiles of one memory that have no address yet.
SlotGroups group_tiles(Context *context, const Function *function, const Sites *sites,
                       MemorySpace space, const Target *target);

// By instruction position: the end of the tiles that have addresses already and are live in its
// nest.
int64_t *find_floors(Context *context, const Function *function, const Sites *sites,
                     MemorySpace space, const Target *target);
int64_t floor_under(const Sites *sites, const int64_t *floors, const Slots *slots);

// A bit for each engine that uses a tensor.
unsigned engines_of(const TensorUses *uses);
// Whether its uses wait for each other through semaphores.
bool changes_hands(const TensorUses *uses);
// Whether a tile is filled from a tensor that nothing writes, and so can be long before its scope.
bool is_prefetched(const Sites *sites, const TensorUses *tile);

void sort_slots(Slots *slots);
int64_t total_bytes(const Slots *slots);
int64_t end_address(const Slots *slots);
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
