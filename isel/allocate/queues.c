// DMA queues. A queue is in order, so a transfer that waits holds up those behind it. Transfers
// that wait for different things therefore go to different queues.
#include "isel/allocate/allocate.h"
#include "support/isa_table.h"

typedef enum Traffic {
  TRAFFIC_PREFETCH, // loads of what nothing writes, which wait only for room
  TRAFFIC_LOAD,     // loads of earlier results
  TRAFFIC_STORE,
  TRAFFIC_OTHER, // within one memory, or through indices
  TRAFFIC_COUNT
} Traffic;

typedef struct QueueRange {
  int first, count;
} QueueRange;

static const QueueRange COMPILED_QUEUES[TRAFFIC_COUNT] = {{0, 2}, {2, 2}, {4, 2}, {6, 2}};
// The vendor's compiler gives a hand-written kernel one queue in each direction.
static const QueueRange KERNEL_QUEUES[TRAFFIC_COUNT] = {{0, 1}, {0, 1}, {1, 1}, {2, 1}};

static Traffic classify(const Function *function, const Sites *sites, const IsaInstruction *isa) {
  const AccessPattern *from = isa_input(isa, 0), *to = isa_output(isa, 0);
  if (!from || !to || isa->opcode == OPCODE_INDIRECT_LOAD)
    return TRAFFIC_OTHER;
  MemorySpace source = function->tensors.items[from->tensor]->placement.space;
  if (source == function->tensors.items[to->tensor]->placement.space)
    return TRAFFIC_OTHER;
  if (source != MEMORY_HBM)
    return TRAFFIC_STORE;
  return sites->tensors[from->tensor].is_written ? TRAFFIC_LOAD : TRAFFIC_PREFETCH;
}

void assign_queues(const Function *function, const Sites *sites) {

  const QueueRange *ranges = is_kernel(function) ? KERNEL_QUEUES : COMPILED_QUEUES;
  int turns[TRAFFIC_COUNT] = {0};
  FOR_EACH (site, sites->instructions) {
    IsaInstruction *isa = &(*site)->stmt->instruction;
    if (isa->engine != ENGINE_DMA)
      continue;
    Traffic traffic = classify(function, sites, isa);
    isa->queue = ranges[traffic].first + turns[traffic]++ % ranges[traffic].count;
  }
}
