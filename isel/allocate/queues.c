// DMA queues. A queue is in order, so a transfer that waits holds up those behind it, and transfers
// that wait for different things go to different queues. One queue for each kind is best: with
// more, the prefetches of later scopes overtake the loads that are needed now.
#include "isel/allocate/allocate.h"

typedef enum Queue {
  QUEUE_PREFETCHES, // loads of what nothing writes, which wait only for room
  QUEUE_STORES,
  QUEUE_OTHERS, // within one memory, or through indices
  QUEUE_LOADS,  // of earlier results
  QUEUE_STAGED, // of an operand that serves many of those
} Queue;

enum { LEAST_STAGED_BYTES = 1 << 21 };

// Whether a tensor is in HBM, or in SBUF for longer than the nest around `site`.
static bool is_stored(const Function *function, const Sites *sites, const Site *site, int tensor) {
  const Site *home = sites->tensors[tensor].home;
  return function->tensors.items[tensor]->placement.space == MEMORY_HBM ||
         (!is_hand_written(function, &site->stmt->instruction) &&
          !(home && site_contains(nest_at(sites, site->first), home)));
}

static Queue choose_queue(const Function *function, const Sites *sites, const Site *site) {
  const IsaInstruction *isa = &site->stmt->instruction;
  const AccessPattern *from = isa_input(isa, 0), *to = isa_output(isa, 0);
  if (!from || !to || isa->opcode == OPCODE_INDIRECT_LOAD)
    return QUEUE_OTHERS;
  bool is_load = is_stored(function, sites, site, from->tensor);
  if (is_load == is_stored(function, sites, site, to->tensor))
    return QUEUE_OTHERS;
  if (!is_load)
    return QUEUE_STORES;
  // The vendor's compiler gives a hand-written kernel one queue in each direction.
  return sites->tensors[from->tensor].is_written && !is_hand_written(function, isa)
             ? QUEUE_LOADS
             : QUEUE_PREFETCHES;
}

// Whether a large load has a spare buffer to fill, while an inner loop reads the last one and loads
// its other tiles. In their queue it would start too late, and then hold them up.
static bool is_staged(const Function *function, const Sites *sites, const Site *site) {
  const Tensor *tile = function->tensors.items[isa_output(&site->stmt->instruction, 0)->tensor];
  const TensorUses *uses = &sites->tensors[tile->id];
  const Site *reader = uses->uses.items[uses->uses.count - 1].site;
  if (tile->placement.buffers < 2 || tensor_bytes(tile) < LEAST_STAGED_BYTES || !uses->loop ||
      !reader->loop || reader->loop == uses->loop)
    return false;
  const Site *inner = reader->loop;
  while (inner->loop != uses->loop)
    inner = inner->loop;
  for (int at = inner->first; at < inner->end && !site_contains(inner, site); at++) {
    const IsaInstruction *other = &sites->instructions.items[at]->stmt->instruction;
    if (other->engine == ENGINE_DMA && other->queue == QUEUE_LOADS)
      return true;
  }
  return false;
}

void assign_queues(const Function *function, const Sites *sites) {
  Queue queue = QUEUE_OTHERS;
  for (int at = sites->instructions.count - 1; at >= 0; at--) {
    const Site *site = sites->instructions.items[at];
    IsaInstruction *isa = &site->stmt->instruction;
    if (isa->engine != ENGINE_DMA)
      continue;
    // A register load serves the transfer after it.
    if (isa->opcode != OPCODE_REGISTER_LOAD)
      queue = choose_queue(function, sites, site);
    if (isa->opcode != OPCODE_REGISTER_LOAD && queue == QUEUE_LOADS &&
        is_staged(function, sites, site))
      queue = QUEUE_STAGED;
    isa->queue = (int)queue;
  }
}
