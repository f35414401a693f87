#include "isel/allocate/pack.h"

#include <stdlib.h>

#include "support/numeric.h"

static bool repeats(const Site *site) {
  return site->stmt->kind == STMT_LOOP || site->stmt->kind == STMT_WHILE;
}

static void cover(Slot *slot, const Site *site) {
  slot->first = min64(slot->first, site->first);
  slot->last = max64(slot->last, site->end - 1);
}

// Whether a tensor may hold something from one trip to the next of a loop around all its uses.
static bool is_carried_by(const Site *loop, const Tensor *tensor, const TensorUses *uses) {
  return tensor->is_carried || !uses->uses.items[0].is_write ||
         (tensor->placement.space == MEMORY_HBM && loop->stmt->kind == STMT_LOOP &&
          !loop->holds_scopes);
}

Slot slot_for(const Sites *sites, Tensor *tensor, int64_t bytes) {
  const TensorUses *uses = &sites->tensors[tensor->id];
  const Site *ends[] = {uses->uses.items[0].site, uses->uses.items[uses->uses.count - 1].site};
  Slot slot = {tensor, ends[0]->first, ends[1]->first, bytes};
  for (int i = 0; i < COUNT_OF(ends); i++)
    for (const Site *site = ends[i]; site != uses->home; site = site->parent)
      if (repeats(site))
        cover(&slot, site);
  for (const Site *site = uses->home; site; site = site->parent)
    if (repeats(site) && is_carried_by(site, tensor, uses))
      cover(&slot, site);
  if (tensor->placement.buffers > 1 && uses->loop)
    cover(&slot, uses->loop);
  return slot;
}

static int by_first(const void *left, const void *right) {
  const Slot *a = left, *b = right;
  return a->first != b->first ? a->first - b->first : a->tensor->id - b->tensor->id;
}

void sort_slots(Slots *slots) {
  if (slots->count)
    qsort(slots->items, slots->count, sizeof(Slot), by_first);
}

const Site *nest_at(const Sites *sites, int position) {
  const Site *nest = sites->instructions.items[position];
  for (const Site *site = nest; site; site = site->parent)
    if ((site->is_overlapped && !site->holds_scopes) || site->stmt->kind == STMT_SCOPE)
      nest = site;
  return nest;
}

Slot widen_to_nests(const Sites *sites, Slot slot) {
  cover(&slot, nest_at(sites, slot.first));
  cover(&slot, nest_at(sites, slot.last));
  return slot;
}

static Slot range_of(const Slots *slots) {
  Slot all = slots->items[0];
  FOR_EACH (slot, *slots) {
    all.first = min64(all.first, slot->first);
    all.last = max64(all.last, slot->last);
  }
  return all;
}

Slot range_of_nests(const Sites *sites, const Slots *slots) {
  return widen_to_nests(sites, range_of(slots));
}

bool is_within_nest(const Sites *sites, const Slot *slot) {
  return slot->last < nest_at(sites, slot->first)->end;
}

SlotGroups split_into_groups(Context *context, const Sites *sites, const Slots *slots) {
  SlotGroups groups = {0};
  int last = -1;
  FOR_EACH (slot, *slots) {
    if (slot->first > last)
      PUSH(context, groups, (Slots){slot});
    groups.items[groups.count - 1].count++;
    last = max64(last, widen_to_nests(sites, *slot).last);
  }
  return groups;
}

static Slots tiles_in(Context *context, const Function *function, const Sites *sites,
                      Placement wanted, const Target *target) {
  Slots all = {0};
  FOR_EACH (item, function->tensors) {
    Tensor *tile = *item;
    if (tile->placement.space == wanted.space && tile->placement.allocated == wanted.allocated &&
        sites->tensors[tile->id].uses.count)
      PUSH(context, all,
           slot_for(sites, tile, buffer_bytes(tile, target) * max64(1, tile->placement.buffers)));
  }
  return all;
}

SlotGroups group_tiles(Context *context, const Function *function, const Sites *sites,
                       MemorySpace space, const Target *target) {
  Slots all = tiles_in(context, function, sites, (Placement){space}, target);
  sort_slots(&all);
  return split_into_groups(context, sites, &all);
}

int64_t *find_floors(Context *context, const Function *function, const Sites *sites,
                     MemorySpace space, const Target *target) {
  int64_t *floors = NEW_ARRAY(context, int64_t, sites->instructions.count);
  Slots fixed = tiles_in(context, function, sites, (Placement){space, .allocated = true}, target);
  FOR_EACH (slot, fixed) {
    Slot range = widen_to_nests(sites, *slot);
    for (int at = range.first; at <= range.last; at++)
      floors[at] = max64(floors[at], slot->tensor->placement.address + slot->bytes);
  }
  return floors;
}

int64_t floor_under(const Sites *sites, const int64_t *floors, const Slots *slots) {
  Slot range = range_of_nests(sites, slots);
  int64_t floor = 0;
  for (int at = range.first; at <= range.last; at++)
    floor = max64(floor, floors[at]);
  return floor;
}

unsigned engines_of(const TensorUses *uses) {
  unsigned engines = 0;
  FOR_EACH (use, uses->uses)
    engines |= 1U << use->site->stmt->instruction.engine;
  return engines;
}

bool changes_hands(const TensorUses *uses) {
  unsigned engines = engines_of(uses);
  return engines & (engines - 1) || engines == 1U << ENGINE_DMA;
}

bool is_prefetched(const Sites *sites, const TensorUses *tile) {
  const IsaInstruction *isa = &tile->uses.items[0].site->stmt->instruction;
  return isa->engine == ENGINE_DMA && isa_input(isa, 0) &&
         !sites->tensors[isa_input(isa, 0)->tensor].is_written;
}

int64_t total_bytes(const Slots *slots) {
  int64_t total = 0;
  FOR_EACH (slot, *slots)
    total += slot->bytes;
  return total;
}

int64_t end_address(const Slots *slots) {
  int64_t end = 0;
  FOR_EACH (slot, *slots)
    end = max64(end, slot->address + slot->bytes);
  return end;
}

int64_t peak_bytes(Context *context, const Slots *slots, int *position) {
  Slot all = range_of(slots);
  int64_t *changes = NEW_ARRAY(context, int64_t, all.last - all.first + 2);
  FOR_EACH (slot, *slots) {
    changes[slot->first - all.first] += slot->bytes;
    changes[slot->last - all.first + 1] -= slot->bytes;
  }
  int64_t live = 0, peak = -1;
  for (int at = all.first; at <= all.last; at++) {
    live += changes[at - all.first];
    if (live > peak) {
      peak = live;
      *position = at;
    }
  }
  return peak;
}

// Slots that have their addresses, in order of address.
typedef struct Placed {
  const Slot **items;
  int count;
} Placed;

static int64_t lowest_gap(const Placed *placed, const Slot *slot, int64_t from) {
  FOR_EACH (item, *placed) {
    const Slot *other = *item;
    if (other->address >= from + slot->bytes)
      break;
    if (live_together(slot, other))
      from = max64(from, other->address + other->bytes);
  }
  return from;
}

static void insert(Placed *placed, const Slot *slot) {
  int at = placed->count++;
  for (; at > 0 && placed->items[at - 1]->address > slot->address; at--)
    placed->items[at] = placed->items[at - 1];
  placed->items[at] = slot;
}

static void release_before(Placed *live, int position) {
  int kept = 0;
  for (int i = 0; i < live->count; i++)
    if (live->items[i]->last >= position)
      live->items[kept++] = live->items[i];
  live->count = kept;
}

bool pack_in_order(Context *context, Slots *slots, Fit fit, int64_t capacity) {
  Placed live = {NEW_ARRAY(context, const Slot *, slots->count)};
  int64_t cursor = 0;
  FOR_EACH (slot, *slots) {
    release_before(&live, slot->first);
    const Slot *top = live.count ? live.items[live.count - 1] : NULL;
    if (fit != FIT_NEXT)
      cursor = fit == FIT_STACK && top ? top->address + top->bytes : 0;
    slot->address = lowest_gap(&live, slot, cursor);
    if (fit == FIT_NEXT && slot->address + slot->bytes > capacity)
      slot->address = lowest_gap(&live, slot, 0);
    cursor = slot->address + slot->bytes;
    if (cursor > capacity)
      return false;
    insert(&live, slot);
  }
  return true;
}

static int by_size(const void *left, const void *right) {
  const Slot *a = *(Slot *const *)left, *b = *(Slot *const *)right;
  if (a->bytes != b->bytes)
    return a->bytes > b->bytes ? -1 : 1;
  return by_first(a, b);
}

static int by_lifetime(const void *left, const void *right) {
  const Slot *a = *(Slot *const *)left, *b = *(Slot *const *)right;
  int longer = (b->last - b->first) - (a->last - a->first);
  return longer ? longer : by_size(left, right);
}

static bool colour(Context *context, Slots *slots, int64_t capacity,
                   int (*priority)(const void *, const void *)) {
  Slot **order = NEW_ARRAY(context, Slot *, slots->count);
  for (int i = 0; i < slots->count; i++)
    order[i] = &slots->items[i];
  qsort(order, slots->count, sizeof *order, priority);
  Placed placed = {NEW_ARRAY(context, const Slot *, slots->count)};
  for (int i = 0; i < slots->count; i++) {
    order[i]->address = lowest_gap(&placed, order[i], 0);
    if (order[i]->address + order[i]->bytes > capacity)
      return false;
    insert(&placed, order[i]);
  }
  return true;
}

bool pack_tightly(Context *context, Slots *slots, int64_t capacity) {
  int position;
  return peak_bytes(context, slots, &position) <= capacity &&
         (pack_in_order(context, slots, FIT_LOWEST, capacity) ||
          colour(context, slots, capacity, by_lifetime) ||
          colour(context, slots, capacity, by_size));
}
