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

typedef struct Planner {
  Context *context;
  const Sites *sites;
  const Target *target;
  MemorySpace space;
  Slots *group;
  VECTOR(Candidate) candidates;
  int first;         // the position that pressure[0] stands for
  int64_t *pressure; // the bytes that are live at each instruction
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
  if (!can_rotate(slot->tensor, uses))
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

static void add_pressure(Planner *planner, const Slot *slot, int sign) {
  for (int at = slot->first; at <= slot->last; at++)
    planner->pressure[at - planner->first] += sign * slot->bytes;
}

static void set_buffers(Planner *planner, const Candidate *candidate, int buffers) {
  Slot *slot = candidate->slot;
  add_pressure(planner, slot, -1);
  slot->tensor->placement.buffers = buffers;
  *slot = slot_for(planner->sites, slot->tensor, buffers * candidate->bytes);
  add_pressure(planner, slot, 1);
}

static Planner plan_group(Planner planner, Slots *group) {
  int end = 0;
  planner.group = group;
  planner.first = INT32_MAX;
  FOR_EACH (slot, *group) {
    const Site *loop = planner.sites->tensors[slot->tensor->id].loop;
    planner.first = min64(planner.first, min64(slot->first, loop ? loop->first : INT32_MAX));
    end = max64(end, max64(slot->last + 1, loop ? loop->end : 0));
    if (!slot->tensor->placement.buffers)
      PUSH(planner.context, planner.candidates, appraise(&planner, slot));
  }
  planner.pressure = NEW_ARRAY(planner.context, int64_t, end - planner.first);
  FOR_EACH (slot, *group)
    add_pressure(&planner, slot, 1);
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

// Stages are worth having only if they leave each transfer a spare buffer. Those of outer loops
// gain least, so they go first.
static void cancel_stages_without_room(Planner *planner) {
  for (;;) {
    const Site *outermost = NULL;
    FOR_EACH (candidate, planner->candidates) {
      *candidate = appraise(planner, candidate->slot);
      const Site *loop = candidate->uses->loop;
      if (candidate->needed > 1 && (!outermost || loop->depth < outermost->depth))
        outermost = loop;
      set_buffers(planner, candidate,
                  min64(candidate->wanted, candidate->needed + candidate->is_moved));
    }
    if (!outermost || group_fits(planner))
      break;
    cancel_stages(outermost);
  }
}

static bool exceeds(const Planner *planner, const Slot *slot, int64_t budget) {
  for (int at = slot->first; at <= slot->last; at++)
    if (planner->pressure[at - planner->first] > budget)
      return true;
  return false;
}

// The first spare buffer is worth making other tiles share addresses. Later ones are not, and in
// SBUF they leave room for the next scope's first loads.
static void deepen(Planner *planner, int64_t budget) {
  FOR_EACH (candidate, planner->candidates)
    set_buffers(planner, candidate, candidate->needed);
  int64_t total = total_bytes(planner->group);
  int64_t unshared_budget = planner->space == MEMORY_PSUM ? budget : budget / 4 * 3;
  for (int spare = 1; spare <= MOST_SPARE_BUFFERS; spare++) {
    FOR_EACH (candidate, planner->candidates) {
      int buffers = candidate->needed + spare;
      if (buffers > candidate->wanted ||
          candidate->slot->tensor->placement.buffers != buffers - 1 ||
          (spare > 1 && total + candidate->bytes > unshared_budget))
        continue;
      set_buffers(planner, candidate, buffers);
      if (exceeds(planner, candidate->slot, budget))
        set_buffers(planner, candidate, buffers - 1);
      else
        total += candidate->bytes;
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
