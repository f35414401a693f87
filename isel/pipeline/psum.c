// Buffers in PSUM.
//
// There are so few banks that one tile's spare buffer often makes others share theirs, and sharing
// can cost more than the spare saves. So each plan is packed, and forecast with its real banks.
#include <math.h>

#include "isel/allocate/allocate.h"
#include "isel/pipeline/planner.h"
#include "support/numeric.h"

// With more tiles than this, as in unrolled code, a search would take too long.
enum { MOST_TILES = 24 };

typedef struct Banker {
  const Planner *planner;
  const Pipeliner *pipeliner;
  const Root *root;
} Banker;

// Infinite if the tiles do not fit.
static double time_as_packed(const Banker *banker) {
  // The forecast averages over trips, and so may miss the waits for a tile with few buffers.
  static const double WAIT_NS = 40;
  const Pipeliner *pipeliner = banker->pipeliner;
  const Target *target = pipeliner->target;
  Slot copies[MOST_TILES];
  Slots slots = {copies};
  double unforeseen_ns = 0;
  FOR_EACH (slot, banker->root->psum) {
    int id = (*slot)->tensor->id, spares = pipeliner->spares[id];
    copies[slots.count++] = **slot;
    if (spares >= 0)
      unforeseen_ns +=
          WAIT_NS * (double)nest_iterations(pipeliner->sites->tensors[id].loop) / (1 << 3 * spares);
  }
  sort_slots(&slots);
  if (!pack_with_sharing(pipeliner->context, pipeliner->sites, &slots,
                         target_capacity(target, MEMORY_PSUM)))
    return INFINITY;
  FOR_EACH (slot, slots)
    forecast_banks(pipeliner->forecaster, slot->tensor, slot->address / target->psum_bank_bytes,
                   slot->bytes / target->psum_bank_bytes);
  return forecast(pipeliner->forecaster, banker->root->loop) + unforeseen_ns;
}

static void drop_spares(const Banker *banker) {
  FOR_EACH (slot, banker->root->psum) {
    int spares = banker->pipeliner->spares[(*slot)->tensor->id];
    if (spares > 0)
      plan_change(banker->planner, banker->root, (Sacrifice){*slot}, -spares);
  }
}

// From no spares, adds the most useful while any is. Returns the time.
static double grow_spares(const Banker *banker) {
  drop_spares(banker);
  double least_ns = time_as_packed(banker);
  for (Slot *best = NULL; least_ns < INFINITY; best = NULL) {
    FOR_EACH (slot, banker->root->psum) {
      int spares = banker->pipeliner->spares[(*slot)->tensor->id];
      if (spares < 0 || spares >= most_useful_spares(banker->pipeliner, (*slot)->tensor))
        continue;
      plan_change(banker->planner, banker->root, (Sacrifice){*slot}, 1);
      double ns = time_as_packed(banker);
      plan_change(banker->planner, banker->root, (Sacrifice){*slot}, -1);
      best = ns < least_ns ? *slot : best;
      least_ns = fmin(least_ns, ns);
    }
    if (!best)
      break;
    plan_change(banker->planner, banker->root, (Sacrifice){best}, 1);
  }
  return least_ns;
}

// Whether a tile in PSUM is live where a stage starts, and so has a buffer more.
static bool costs_banks(const Banker *banker, const Site *loop, int statement) {
  const Sites *sites = banker->pipeliner->sites;
  const Block *body = &loop->stmt->loop.body;
  int start = site_of(sites, body->items[statement])->first;
  FOR_EACH (slot, banker->root->psum) {
    const TensorUses *tile = &sites->tensors[(*slot)->tensor->id];
    if (tile->loop == loop && tile->uses.items[0].site->first < start &&
        start <= tile->uses.items[tile->uses.count - 1].site->first)
      return body->items[statement]->stage > body->items[statement - 1]->stage;
  }
  return false;
}

// Gives the tiles of each loop equally many buffers, from the banks that outer tiles leave free.
// Many tiles in one loop get one each, and take banks in turn.
static void share_out_banks(const Banker *banker) {
  const Pipeliner *pipeliner = banker->pipeliner;
  const Sites *sites = pipeliner->sites;
  FOR_EACH (slot, banker->root->psum) {
    const Tensor *tile = (*slot)->tensor;
    const Site *loop = sites->tensors[tile->id].loop;
    if (!loop || pipeliner->spares[tile->id] < 0)
      continue;
    int64_t room = target_capacity(pipeliner->target, MEMORY_PSUM), inner = 0;
    FOR_EACH (other, banker->root->psum) {
      const Tensor *rival = (*other)->tensor;
      const TensorUses *uses = &sites->tensors[rival->id];
      int64_t bytes = buffer_bytes(rival, pipeliner->target);
      if (uses->loop && site_contains(loop, uses->loop))
        inner += bytes * stages_spanned(uses);
      else if ((*other)->first < loop->end && (*other)->last >= loop->first)
        room -= (*other)->bytes;
    }
    int64_t spares = min64(room / max64(1, inner) - 1, most_useful_spares(pipeliner, tile));
    if (spares > 0)
      plan_change(banker->planner, banker->root, (Sacrifice){*slot}, (int)spares);
  }
}

void plan_psum(const Planner *planner, const Root *root) {
  Banker banker = {planner, planner->pipeliner, root};
  drop_spares(&banker);
  if (root->psum.count > MOST_TILES)
    share_out_banks(&banker);
  if (!root->psum.count || root->psum.count > MOST_TILES)
    return;
  double least_ns = grow_spares(&banker);
  bool is_stale = false;
  FOR_EACH (loop, root->staged_loops) {
    for (int i = 1; i < (*loop)->stmt->loop.body.count; i++) {
      if (!costs_banks(&banker, *loop, i))
        continue;
      plan_change(planner, root, (Sacrifice){NULL, *loop, i}, -1);
      double ns = grow_spares(&banker);
      is_stale = ns > least_ns;
      if (is_stale)
        plan_change(planner, root, (Sacrifice){NULL, *loop, i}, 1);
      least_ns = fmin(least_ns, ns);
    }
  }
  if (is_stale)
    grow_spares(&banker);
  time_as_packed(&banker); // leaves the banks for the forecasts that plan SBUF
}
