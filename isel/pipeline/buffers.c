// How many copies of each scratch tile rotate.
//
// With one copy, an engine cannot fill a tile until another has read the previous trip's. So each
// tile starts with all the copies that could help. Where that overfills a memory, the copy or stage
// whose loss costs the least forecast time per byte goes, until the rest fit.
#include <math.h>

#include "isel/pipeline/planner.h"
#include "support/cost.h"
#include "support/numeric.h"

enum {
  USUAL_SPARES = 2,
  MOST_SPARES = 7,
  MOST_PREFETCHED_SPARES = 31,
  MOST_FORECAST_TILES = 64,
  MOST_FORECAST_INSTRUCTIONS = 256
};

// Spare buffers give way to a goal if that slows their loop by no more than the tolerance.
typedef struct Goal {
  Tenure tenure;
  double share; // of the memory
  double tolerance;
} Goal;

// This much of SBUF is left for the next scope's prefetches.
static const double PREFETCH_SHARE = 0.25;

// A transfer wants enough to stay in flight for the time it takes to start and signal one.
int most_useful_spares(const Pipeliner *pipeliner, const Tensor *tile) {
  const Target *target = pipeliner->target;
  const TensorUses *uses = &pipeliner->sites->tensors[tile->id];
  int64_t spares = changes_hands(uses) ? USUAL_SPARES + (tile->placement.space == MEMORY_PSUM) : 0;
  if (engines_of(uses) >> ENGINE_DMA & 1) {
    double transfer_ns = dma_stream_ns(target, (double)tensor_bytes(tile)) + target->dma_issue_ns;
    double delay_ns = dma_delay_ns(target) + target->dma_queue_gap_ns;
    spares += 1 + (int64_t)fmin(MOST_SPARES, delay_ns / (transfer_ns + 1));
  }
  return (int)min64(min64(spares, MOST_SPARES), nest_iterations(uses->loop) - 1);
}

void wish_for_buffers(const Pipeliner *pipeliner) {
  FOR_EACH (item, pipeliner->function->tensors) {
    const Tensor *tile = *item;
    const TensorUses *uses = &pipeliner->sites->tensors[tile->id];
    bool is_free = can_rotate(tile, uses) && !tile->placement.buffers && !is_long(uses->loop);
    pipeliner->spares[tile->id] =
        is_free ? min64(USUAL_SPARES, most_useful_spares(pipeliner, tile)) : -1;
  }
}

static int next_position(const Planner *planner, Tenure tenure, int at) {
  return tenure == TENURE_NEST ? nest_at(planner->sites, at)->end : at + 1;
}

static int first_position(const Planner *planner, Tenure tenure, int at) {
  return tenure == TENURE_NEST ? nest_at(planner->sites, at)->first : at;
}

static void count_slot(const Planner *planner, const Slot *slot, int sign) {
  const TensorUses *uses = &planner->sites->tensors[slot->tensor->id];
  for (Tenure tenure = 0; tenure < TENURE_COUNT; tenure++) {
    int first = first_position(planner, tenure, slot->first), last = slot->last;
    if (tenure == TENURE_LOOP && uses->loop && !is_long(uses->loop) && changes_hands(uses)) {
      first = min64(first, uses->loop->first);
      last = max64(last, uses->loop->end - 1);
    }
    for (int at = first; at <= last; at = next_position(planner, tenure, at))
      planner->pressure[slot->tensor->placement.space][tenure][at] += sign * slot->bytes;
  }
}

// Brings a slot up to date with its tile's stages and spares.
static void resize(const Planner *planner, Slot *slot) {
  Tensor *tile = slot->tensor;
  const TensorUses *uses = &planner->sites->tensors[tile->id];
  int buffers = (int)min64(stages_spanned(uses) + planner->pipeliner->spares[tile->id],
                           max64(stages_spanned(uses), nest_iterations(uses->loop)));
  if (buffers == tile->placement.buffers)
    return;
  count_slot(planner, slot, -1);
  tile->placement.buffers = buffers;
  *slot = slot_for(planner->sites, tile, buffers * buffer_bytes(tile, planner->pipeliner->target));
  count_slot(planner, slot, 1);
}

void plan_change(const Planner *planner, const Root *root, Sacrifice sacrifice, int count) {
  if (sacrifice.slot) {
    planner->pipeliner->spares[sacrifice.slot->tensor->id] += count;
    resize(planner, sacrifice.slot);
    return;
  }
  shift_stages(sacrifice.loop, sacrifice.statement, count);
  FOR_EACH (slot, root->tiles) {
    if (planner->sites->tensors[(*slot)->tensor->id].loop == sacrifice.loop)
      resize(planner, *slot);
  }
}

// The search for the cheapest way to free bytes at one position.
typedef struct Relief {
  const Planner *planner;
  const Root *root;
  const int64_t *bytes;
  int64_t excess, least_freed;
  double ns, tolerance;
  Sacrifice best;
  double best_ns, best_price;
} Relief;

// The forecast averages over trips, and so may miss the waits for a tile's only buffer.
static double unforeseen_ns(const Planner *planner, Sacrifice sacrifice) {
  static const double WAIT_NS = 200;
  const Tensor *tile = sacrifice.slot ? sacrifice.slot->tensor : NULL;
  if (tile && planner->pipeliner->spares[tile->id] > 0)
    return 0;
  const Site *loop = tile ? planner->sites->tensors[tile->id].loop : sacrifice.loop;
  return WAIT_NS * (double)nest_iterations(loop);
}

static void consider(Relief *relief, Sacrifice sacrifice) {
  int64_t before = *relief->bytes;
  plan_change(relief->planner, relief->root, sacrifice, -1);
  int64_t freed = before - *relief->bytes;
  if (freed >= relief->least_freed) {
    double ns = forecast(relief->planner->pipeliner->forecaster, relief->root->loop);
    double loss =
        fmax(0, fmax(ns - relief->ns, unforeseen_ns(relief->planner, sacrifice))) / relief->ns;
    double price = (loss + 1e-5) / (double)min64(freed, relief->excess);
    if (loss <= relief->tolerance && price < relief->best_price) {
      relief->best = sacrifice;
      relief->best_ns = ns;
      relief->best_price = price;
    }
  }
  plan_change(relief->planner, relief->root, sacrifice, 1);
}

static bool find_sacrifice(Relief *relief) {
  relief->best_price = INFINITY;
  FOR_EACH (slot, relief->root->tiles) {
    if (relief->planner->pipeliner->spares[(*slot)->tensor->id] > 0)
      consider(relief, (Sacrifice){*slot});
  }
  FOR_EACH (loop, relief->root->staged_loops) {
    const Block *body = &(*loop)->stmt->loop.body;
    for (int i = 0; i < body->count; i++)
      if (body->items[i]->stage > (i ? body->items[i - 1]->stage : 0))
        consider(relief, (Sacrifice){NULL, *loop, i});
  }
  return relief->best_price < INFINITY;
}

static const int64_t *fullest(const Planner *planner, MemorySpace space, Tenure tenure, int first,
                              int end) {
  const int64_t *pressure = planner->pressure[space][tenure];
  const int64_t *most = &pressure[first_position(planner, tenure, first)];
  for (int at = first; at < end && tenure != TENURE_NEST; at++)
    most = pressure[at] > *most ? &pressure[at] : most;
  return most;
}

static void give_up_everything(const Planner *planner, const Root *root) {
  FOR_EACH (loop, root->staged_loops)
    cancel_stages(*loop);
  FOR_EACH (slot, root->tiles) {
    planner->pipeliner->spares[(*slot)->tensor->id] = 0;
    resize(planner, *slot);
  }
}

// The round in which a tile loses its last spare, when there is no forecast. One that is live for a
// small part of its loop can take addresses in turn instead.
static int expendable_round(const Root *root, const TensorUses *uses) {
  int life = uses->uses.items[uses->uses.count - 1].site->first - uses->uses.items[0].site->first;
  if (life < (uses->loop->end - uses->loop->first) / 8)
    return 1;
  return uses->loop == root->loop ? 2 : 3;
}

// For a loop too large to forecast the loss of each tile. Second spares go first. Within a round
// the last tiles go first, since a load that waits holds up those behind it.
static void relieve_blindly(const Planner *planner, const Root *root, MemorySpace space,
                            const Goal *goal, int64_t budget) {
  const Site *loop = root->loop;
  int rounds = goal->tenure == TENURE_LIVE ? 4 : 1;
  for (int round = 0; round < rounds; round++) {
    for (int i = root->tiles.count - 1; i >= 0; i--) {
      Slot *slot = root->tiles.items[i];
      const TensorUses *uses = &planner->sites->tensors[slot->tensor->id];
      int excess =
          planner->pipeliner->spares[slot->tensor->id] - (round < expendable_round(root, uses));
      if (slot->tensor->placement.space != space || excess <= 0)
        continue;
      if (*fullest(planner, space, goal->tenure, loop->first, loop->end) <= budget)
        return;
      plan_change(planner, root, (Sacrifice){slot}, -excess);
    }
  }
  if (rounds > 1 && *fullest(planner, space, goal->tenure, loop->first, loop->end) > budget)
    give_up_everything(planner, root);
}

static void relieve(const Planner *planner, const Root *root, MemorySpace space, const Goal *goal) {
  int64_t capacity = target_capacity(planner->pipeliner->target, space);
  int64_t budget = (int64_t)(goal->share * (double)capacity);
  if (root->tiles.count > MOST_FORECAST_TILES ||
      root->loop->end - root->loop->first > MOST_FORECAST_INSTRUCTIONS) {
    relieve_blindly(planner, root, space, goal, budget);
    return;
  }
  // Small tiles are not worth a forecast each, while a larger one can go.
  Relief relief = {planner, root, .least_freed = 1 + capacity / 128, .tolerance = goal->tolerance};
  for (;;) {
    relief.bytes = fullest(planner, space, goal->tenure, root->loop->first, root->loop->end);
    relief.excess = *relief.bytes - budget;
    if (relief.excess <= 0)
      return;
    if (relief.ns == 0)
      relief.ns = forecast(planner->pipeliner->forecaster, root->loop);
    if (find_sacrifice(&relief)) {
      plan_change(planner, root, relief.best, -1);
      relief.ns = relief.best_ns;
    } else if (goal->tenure == TENURE_LIVE && relief.least_freed > 1) {
      relief.least_freed = 1;
    } else {
      return;
    }
  }
}

static bool has_free_room(const Planner *planner, const Root *root, const Tensor *tile) {
  const Target *target = planner->pipeliner->target;
  int64_t bytes = *fullest(planner, MEMORY_SBUF, TENURE_NEST, root->loop->first, root->loop->end);
  return tile->placement.space == MEMORY_SBUF &&
         (double)(bytes + buffer_bytes(tile, target)) <=
             (1 - PREFETCH_SHARE) * (double)target_sbuf_room(target);
}

// The forecast leaves out contention and jitter, which deeper buffers absorb.
static void use_free_room(const Planner *planner, const Root *root) {
  const Pipeliner *pipeliner = planner->pipeliner;
  for (int spares = 0; spares < MOST_SPARES; spares++) {
    FOR_EACH (slot, root->tiles) {
      const Tensor *tile = (*slot)->tensor;
      if (pipeliner->spares[tile->id] == spares && spares < most_useful_spares(pipeliner, tile) &&
          has_free_room(planner, root, tile))
        plan_change(planner, root, (Sacrifice){*slot}, 1);
    }
  }
}

// Weights can load while earlier scopes compute, as far as they have buffers. Their queue is in
// order, so the tile that has them for the smallest share of its trips gets the next.
static void deepen_prefetches(const Planner *planner, const Root *root) {
  const Pipeliner *pipeliner = planner->pipeliner;
  double budget = PREFETCH_SHARE * (double)pipeliner->target->sbuf_partition_bytes;
  for (;;) {
    Slot *neediest = NULL;
    double least_share = 1, held = 0;
    FOR_EACH (slot, root->tiles) {
      const TensorUses *uses = &planner->sites->tensors[(*slot)->tensor->id];
      double share = (*slot)->tensor->placement.buffers / (double)loop_iterations(uses->loop);
      if (!is_prefetched(planner->sites, uses))
        continue;
      held += (double)(*slot)->bytes;
      neediest = share < least_share ? *slot : neediest;
      least_share = fmin(least_share, share);
    }
    if (!neediest || pipeliner->spares[neediest->tensor->id] >= MOST_PREFETCHED_SPARES ||
        held + (double)buffer_bytes(neediest->tensor, pipeliner->target) > budget ||
        !has_free_room(planner, root, neediest->tensor))
      return;
    plan_change(planner, root, (Sacrifice){neediest}, 1);
  }
}

static bool group_fits(const Planner *planner, const Slots *group, MemorySpace space) {
  Context *context = planner->pipeliner->context;
  int64_t capacity = target_capacity(planner->pipeliner->target, space) -
                     floor_under(planner->sites, planner->floors[space], group);
  if (total_bytes(group) <= capacity)
    return true;
  Slots copy = {context_copy(context, group->items, group->count, sizeof(Slot)), group->count};
  sort_slots(&copy);
  return pack_tightly(context, &copy, capacity);
}

// Gaps between tiles can defeat a plan whose live bytes fit, so the budget shrinks until one packs.
static void shrink_until_packed(const Planner *planner, const Slots *group, MemorySpace space) {
  enum { STEPS = 8 };
  Slot range = range_of_nests(planner->sites, group);
  for (int step = 1; step <= STEPS && !group_fits(planner, group, space); step++) {
    Goal goal = {TENURE_LIVE, 1 - (double)(step * step) / (STEPS * STEPS), INFINITY};
    for (int at = range.first; at <= range.last; at++) {
      const Root *root = planner->roots[at];
      if (root)
        at = root->loop->end - 1;
      if (root && step < STEPS)
        relieve(planner, root, space, &goal);
      else if (root)
        give_up_everything(planner, root);
    }
  }
}

static void find_roots(Planner *planner) {
  Context *context = planner->pipeliner->context;
  planner->roots = NEW_ARRAY(context, Root *, planner->sites->instructions.count);
  FOR_EACH (item, planner->sites->loops) {
    const Site *loop = *item;
    if (!loop->is_overlapped || is_long(loop) || loop->first == loop->end)
      continue;
    Root *root = planner->roots[loop->first];
    if (!root) {
      root = context_copy(context, &(Root){loop}, 1, sizeof(Root));
      for (int at = loop->first; at < loop->end; at++)
        planner->roots[at] = root;
    }
    if (last_stage(&loop->stmt->loop))
      PUSH(context, root->staged_loops, loop);
  }
}

static SlotGroups count_tiles(Planner *planner, MemorySpace space) {
  const Pipeliner *pipeliner = planner->pipeliner;
  Context *context = pipeliner->context;
  planner->floors[space] =
      find_floors(context, pipeliner->function, planner->sites, space, pipeliner->target);
  for (Tenure tenure = 0; tenure < TENURE_COUNT; tenure++)
    planner->pressure[space][tenure] = context_copy(
        context, planner->floors[space], planner->sites->instructions.count, sizeof(int64_t));
  SlotGroups groups =
      group_tiles(context, pipeliner->function, planner->sites, space, pipeliner->target);
  FOR_EACH (group, groups) {
    FOR_EACH (slot, *group) {
      count_slot(planner, slot, 1);
      for (int at = slot->first; space == MEMORY_PSUM && at <= slot->last; at++) {
        if (planner->roots[at]) {
          PUSH(context, planner->roots[at]->psum, slot);
          at = planner->roots[at]->loop->end - 1;
        }
      }
      if (pipeliner->spares[slot->tensor->id] < 0)
        continue;
      resize(planner, slot);
      PUSH(context, planner->roots[slot->first]->tiles, slot);
    }
  }
  return groups;
}

// Whether tiles reach into the runtime's part of SBUF even with one buffer each.
static bool needs_reserve(const Pipeliner *pipeliner) {
  const Target *target = pipeliner->target;
  if (!target->sbuf_reserved_bytes)
    return false;
  SlotGroups groups =
      group_tiles(pipeliner->context, pipeliner->function, pipeliner->sites, MEMORY_SBUF, target);
  FOR_EACH (group, groups) {
    int position = 0;
    FOR_EACH (slot, *group)
      slot->bytes = buffer_bytes(slot->tensor, target);
    if (group->count && peak_bytes(pipeliner->context, group, &position) > target_sbuf_room(target))
      return true;
  }
  return false;
}

static void copy_plan(const Planner *planner, const Root *root) {
  const Pipeliner *pipeliner = planner->pipeliner;
  FOR_EACH (loop, root->staged_loops)
    copy_stages(*loop, original_of(&pipeliner->twins, *loop));
  FOR_EACH (slot, root->tiles) {
    int id = (*slot)->tensor->id;
    pipeliner->spares[id] = pipeliner->spares[pipeliner->twins.tiles[id]];
    resize(planner, *slot);
  }
}

static void plan_buffers(const Pipeliner *pipeliner) {
  Planner planner = {pipeliner, pipeliner->sites};
  find_roots(&planner);
  SlotGroups groups[] = {[MEMORY_SBUF] = count_tiles(&planner, MEMORY_SBUF),
                         [MEMORY_PSUM] = count_tiles(&planner, MEMORY_PSUM)};
  for (int at = 0; at < planner.sites->instructions.count; at++) {
    const Root *root = planner.roots[at];
    if (!root || root->loop->first != at)
      continue;
    if (original_of(&pipeliner->twins, root->loop)) {
      copy_plan(&planner, root);
      continue;
    }
    // What must go goes first, since each loss makes others cheaper.
    const Goal goals[] = {{TENURE_LIVE, 1, INFINITY},
                          {TENURE_LOOP, 1, 0.02},
                          {TENURE_NEST, 1 - PREFETCH_SHARE, 0.002}};
    plan_psum(&planner, root);
    for (int i = 0; i < COUNT_OF(goals); i++)
      relieve(&planner, root, MEMORY_SBUF, &goals[i]);
    use_free_room(&planner, root);
    if (!is_kernel(pipeliner->function))
      deepen_prefetches(&planner, root);
  }
  for (MemorySpace space = MEMORY_SBUF; space <= MEMORY_PSUM; space++) {
    FOR_EACH (group, groups[space])
      shrink_until_packed(&planner, group, space);
  }
}

// Giving up every buffer would not free the reserve for such a kernel, so it plans with all of
// SBUF.
void fit_buffers(const Pipeliner *pipeliner) {
  Pipeliner planning = *pipeliner;
  Target whole = *pipeliner->target;
  whole.sbuf_reserved_bytes = 0;
  if (needs_reserve(pipeliner))
    planning.target = &whole;
  plan_buffers(&planning);
}
