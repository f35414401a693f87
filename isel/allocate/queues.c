// DMA queues. A queue is in order, so a transfer that waits holds up those behind it, and transfers
// that wait for different things go to different queues. One queue for each kind is best: with
// more, the prefetches of later scopes overtake the loads that are needed now.
#include "isel/allocate/allocate.h"

typedef enum Queue {
  QUEUE_PREFETCHES, // loads of what nothing writes, which wait only for room
  QUEUE_STORES,
  QUEUE_OTHERS, // within one memory, or through indices
  QUEUE_LOADS,  // of earlier results
} Queue;

// Whether a tensor is in HBM, or in SBUF for longer than the nest around `site`.
static bool is_stored(const Function *function, const Sites *sites, const Site *site, int tensor) {
  const Site *home = sites->tensors[tensor].home;
  return function->tensors.items[tensor]->placement.space == MEMORY_HBM ||
         (!is_kernel(function) && !(home && site_contains(nest_at(sites, site->first), home)));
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
  return sites->tensors[from->tensor].is_written && !is_kernel(function) ? QUEUE_LOADS
                                                                         : QUEUE_PREFETCHES;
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
    isa->queue = (int)queue;
  }
}
