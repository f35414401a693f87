// How many copies of each scratch tile rotate.
//
// With one copy, an engine cannot fill a tile until another has read the previous trip's. Each
// round below gives one more copy to every tile that gains from it, the busiest first, while there
// is room.
#include <stdlib.h>

#include "isel/pipeline/pipeline.h"
#include "support/numeric.h"

enum { MOST_SPARE_BUFFERS = 7 };

typedef struct Candidate {
  Slot *slot;
  const TensorUses *uses;
  int64_t bytes; // of one copy
  int needed;    // by the stages that it lives through
  int wanted;
  bool is_moved; // by DMA
} Candidate;

typedef struct Pressure {
  int first; // the position that bytes[0] stands for
  int64_t *bytes;
  const Sites *nests; // if set, only the first position of each nest is kept
} Pressure;

typedef struct Planner {
  Context *context;
  const Sites *sites;
  const Target *target;
  MemorySpace space;
  Slots *group;
  VECTOR(Candidate) candidates;
  Pressure live;     // the bytes that are live at each instruction
  Pressure unshared; // likewise, if each tile lived through its whole nest
} Planner;

// Enough copies that transfers stay in flight for the time it takes to start and signal one.
static int spare_buffers_for_dma(const Planner *planner, const Tensor *tile, int64_t bytes) {
  const Target *target = planner->target;
  double rate = (double)target->dma_engines * target->dma_engine_bytes_per_ns;
  double transfer_ns = (double)(bytes * tile->shape.dims[0]) / rate + target->dma_issue_ns;
  double delay_ns = target->dma_latency_ns + target->dma_signal_ns + target->dma_queue_gap_ns;
  return (int)min64(MOST_SPARE_BUFFERS, 3 + (int64_t)(delay_ns / (transfer_ns + 1)));
}

static Candidate appraise(const Planner *planner, Slot *slot) {
  const TensorUses *uses = &planner->sites->tensors[slot->tensor->id];
  Candidate candidate = {slot, uses, buffer_bytes(slot->tensor, planner->target), 1, 1};
  if (!can_rotate(slot->tensor, uses) || is_long(uses->loop))
    return candidate;
  unsigned engines = 0;
  FOR_EACH (use, uses->uses)
    engines |= 1U << use->site->stmt->instruction.engine;
  candidate.is_moved = engines >> ENGINE_DMA & 1;
  candidate.needed += stage_in(uses->loop, uses->uses.items[uses->uses.count - 1].site) -
                      stage_in(uses->loop, uses->uses.items[0].site);
  int spare = 0;
  if (candidate.is_moved)
    spare = spare_buffers_for_dma(planner, slot->tensor, candidate.bytes);
  else if (engines & (engines - 1))
    spare = planner->space == MEMORY_PSUM ? 3 : 2;
  candidate.wanted =
      (int)max64(candidate.needed, min64(candidate.needed + spare, loop_iterations(uses->loop)));
  return candidate;
}

// Transfers first, since they take longest; then the tiles that change hands most often.
static int by_gain(const void *left, const void *right) {
  const Candidate *a = left, *b = right;
  int64_t more = loop_iterations(b->uses->loop) - loop_iterations(a->uses->loop);
  if (a->is_moved != b->is_moved)
    return b->is_moved - a->is_moved;
  if (more)
    return more > 0 ? 1 : -1;
  return a->slot->tensor->id - b->slot->tensor->id;
}

static int next_position(const Pressure *pressure, int at) {
  return pressure->nests ? nest_at(pressure->nests, at)->end : at + 1;
}

static int first_position(const Pressure *pressure, const Slot *slot) {
  return pressure->nests ? nest_at(pressure->nests, slot->first)->first : slot->first;
}

static void add_pressure(const Pressure *pressure, const Slot *slot, int sign) {
  for (int at = first_position(pressure, slot); at <= slot->last; at = next_position(pressure, at))
    pressure->bytes[at - pressure->first] += sign * slot->bytes;
}

static bool exceeds(const Pressure *pressure, const Slot *slot, int64_t budget) {
  for (int at = first_position(pressure, slot); at <= slot->last; at = next_position(pressure, at))
    if (pressure->bytes[at - pressure->first] > budget)
      return true;
  return false;
}

static void count_slot(const Planner *planner, const Slot *slot, int sign) {
  add_pressure(&planner->live, slot, sign);
  add_pressure(&planner->unshared, slot, sign);
}

static void set_buffers(const Planner *planner, const Candidate *candidate, int buffers) {
  Slot *slot = candidate->slot;
  int old = slot->tensor->placement.buffers;
  slot->tensor->placement.buffers = buffers;
  if (max64(1, old) == buffers)
    return;
  count_slot(planner, slot, -1);
  *slot = slot_for(planner->sites, slot->tensor, buffers * candidate->bytes);
  count_slot(planner, slot, 1);
}

static Planner plan_group(Planner planner, Slots *group) {
  Context *context = planner.context;
  int first = widen_to_nests(planner.sites, group->items[0]).first, last = first;
  planner.group = group;
  FOR_EACH (slot, *group) {
    last = max64(last, widen_to_nests(planner.sites, *slot).last);
    if (!slot->tensor->placement.buffers && planner.sites->tensors[slot->tensor->id].loop)
      PUSH(context, planner.candidates, appraise(&planner, slot));
  }
  planner.live = (Pressure){first, NEW_ARRAY(context, int64_t, last - first + 1)};
  planner.unshared =
      (Pressure){first, NEW_ARRAY(context, int64_t, last - first + 1), planner.sites};
  FOR_EACH (slot, *group)
    count_slot(&planner, slot, 1);
  if (planner.candidates.count)
    qsort(planner.candidates.items, planner.candidates.count, sizeof(Candidate), by_gain);
  return planner;
}

static bool group_fits(const Planner *planner) {
  int64_t capacity = tile_capacity(planner->space, planner->target);
  if (total_bytes(planner->group) <= capacity)
    return true;
  Slots copy = *planner->group;
  copy.items = context_copy(planner->context, copy.items, copy.count, sizeof(Slot));
  sort_slots(&copy);
  return pack_tightly(planner->context, &copy, capacity);
}

// Cancels the stages of the outermost loops, which gain least, among those that have more live
// bytes than the budget. Returns whether there were any.
static bool cancel_outermost_stages(const Planner *planner, int64_t budget) {
  int depth = INT32_MAX;
  for (int is_cancelling = 0; is_cancelling < 2; is_cancelling++) {
    FOR_EACH (candidate, planner->candidates) {
      const Site *loop = candidate->uses->loop;
      if (candidate->needed == 1 || loop->depth > depth ||
          !exceeds(&planner->live, candidate->slot, budget))
        continue;
      depth = loop->depth;
      if (is_cancelling)
        cancel_stages(loop);
    }
  }
  return depth != INT32_MAX;
}

static bool is_under_stages(const Site *loop) {
  return loop && (last_stage(&loop->stmt->loop) > 0 || is_under_stages(loop->loop));
}

// Stages are worth having only if they leave each transfer a spare buffer.
static void cancel_stages_without_room(const Planner *planner) {
  do {
    FOR_EACH (candidate, planner->candidates) {
      *candidate = appraise(planner, candidate->slot);
      int spare = candidate->is_moved && is_under_stages(candidate->uses->loop);
      set_buffers(planner, candidate, min64(candidate->wanted, candidate->needed + spare));
    }
  } while (!group_fits(planner) &&
           (cancel_outermost_stages(planner, tile_capacity(planner->space, planner->target)) ||
            cancel_outermost_stages(planner, 0)));
}

// The first spare buffer is worth making other tiles share addresses. Later ones are not, and in
// SBUF they leave room for the next scope's first loads.
static void deepen(const Planner *planner, int64_t budget) {
  FOR_EACH (candidate, planner->candidates)
    set_buffers(planner, candidate, candidate->needed);
  int64_t unshared_budget = planner->space == MEMORY_PSUM ? budget : budget / 4 * 3;
  for (int spare = 1; spare <= MOST_SPARE_BUFFERS; spare++) {
    FOR_EACH (candidate, planner->candidates) {
      const Slot *slot = candidate->slot;
      int buffers = candidate->needed + spare;
      if (buffers > candidate->wanted || slot->tensor->placement.buffers != buffers - 1 ||
          (spare > 1 && exceeds(&planner->unshared, slot, unshared_budget - candidate->bytes)))
        continue;
      set_buffers(planner, candidate, buffers);
      if (exceeds(&planner->live, slot, budget))
        set_buffers(planner, candidate, buffers - 1);
    }
  }
}

// Gaps between tiles can defeat a plan whose live bytes fit, so the budget shrinks until one packs.
static void deepen_while_it_fits(Planner *planner) {
  enum { STEPS = 16 };
  int64_t capacity = tile_capacity(planner->space, planner->target);
  for (int step = STEPS; step >= 0; step--) {
    deepen(planner, capacity * step / STEPS);
    if (group_fits(planner))
      return;
  }
}

void choose_buffers(Context *context, Function *function, const Sites *sites,
                    const Target *target) {
  VECTOR(Planner) planners = {0};
  for (MemorySpace space = MEMORY_SBUF; space <= MEMORY_PSUM; space++) {
    SlotGroups groups = group_tiles(context, function, sites, space, target);
    FOR_EACH (group, groups)
      PUSH(context, planners, plan_group((Planner){context, sites, target, space}, group));
  }
  FOR_EACH (planner, planners)
    cancel_stages_without_room(planner);
  FOR_EACH (planner, planners) {
    FOR_EACH (candidate, planner->candidates)
      *candidate = appraise(planner, candidate->slot);
    deepen_while_it_fits(planner);
  }
}
