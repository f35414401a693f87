// Chooses which tiles share addresses, when some must.
//
// Two tiles at one address take turns once in each iteration of the loops around both, and each
// turn makes one engine wait for another. Starting from any packing, each tile in turn moves to the
// legal address with the fewest such turns.
#include <stdlib.h>

#include "isel/allocate/allocate.h"
#include "support/numeric.h"

enum { MOST_TILES = 400, MOST_SWEEPS = 3 };
// More than all the turns of a group, each of which is at most INT32_MAX.
static const int64_t FORBIDDEN = INT64_C(1) << 48;

// From this address up, the cost of placing a tile changes by `cost`.
typedef struct Edge {
  int64_t address, cost;
} Edge;

static int64_t cost_of_sharing(const Sites *sites, const Slot *a, const Slot *b) {
  if (live_together(a, b))
    return FORBIDDEN;
  const TensorUses *one = &sites->tensors[a->tensor->id], *other = &sites->tensors[b->tensor->id];
  if (!changes_hands(one) && engines_of(one) == engines_of(other))
    return 0;
  const Site *loop = one->loop;
  while (loop && !site_contains(loop, other->uses.items[0].site))
    loop = loop->loop;
  return nest_iterations(loop);
}

static int by_address(const void *left, const void *right) {
  const Edge *a = left, *b = right;
  return (a->address > b->address) - (a->address < b->address);
}

// Returns whether the slot moved.
static bool move_to_cheapest(const Sites *sites, const Slots *group, Slot *slot, int64_t capacity,
                             Edge *edges) {
  int count = 0;
  int64_t least = 0;
  FOR_EACH (other, *group) {
    int64_t cost = other == slot ? 0 : cost_of_sharing(sites, slot, other);
    Edge from = {other->address - slot->bytes + 1, cost},
         to = {other->address + other->bytes, -cost};
    least += from.address <= slot->address && slot->address < to.address ? cost : 0;
    edges[count++] = from;
    edges[count++] = to;
  }
  edges[count++] = (Edge){0};
  qsort(edges, count, sizeof *edges, by_address);
  int64_t cost = 0, old = slot->address;
  for (int i = 0; i < count && edges[i].address + slot->bytes <= capacity; i++) {
    cost += edges[i].cost;
    bool is_last_here = i + 1 == count || edges[i + 1].address > edges[i].address;
    // The cost falls only where another tile ends, which is aligned.
    if (is_last_here && edges[i].address >= 0 && cost < least) {
      least = cost;
      slot->address = edges[i].address;
    }
  }
  return slot->address != old;
}

bool pack_with_sharing(Context *context, const Sites *sites, Slots *group, int64_t capacity) {
  if (!pack_in_order(context, group, FIT_NEXT, capacity) && !pack_tightly(context, group, capacity))
    return false;
  if (group->count > MOST_TILES)
    return true;
  Edge *edges = NEW_ARRAY(context, Edge, 2 * group->count + 1);
  bool has_moved = true;
  for (int sweep = 0; sweep < MOST_SWEEPS && has_moved; sweep++) {
    has_moved = false;
    FOR_EACH (slot, *group)
      has_moved |= move_to_cheapest(sites, group, slot, capacity, edges);
  }
  return true;
}
