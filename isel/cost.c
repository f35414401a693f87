#include "isel/cost.h"

#include <math.h>

#include "support/numeric.h"

static MemorySpace space_in(const void *function, const AccessPattern *pattern) {
  return pattern_space(function, pattern);
}

// Issue overlaps the bytes of the transfer before, so the slower of the two sets the pace.
static InstructionCost paced_transfer(const Target *target, const IsaCost *cost) {
  int64_t shares = cost->tile ? min64(cost->shares, ceil_div(PARTITIONS, target->dma_engines)) : 1;
  double ns = fmax(transfer_engine_ns(cost, shares), hbm_stack_ns(target, cost));
  return (InstructionCost){fmax(ns, cost->lead_ns), fmin(ns, cost->lead_ns) + dma_delay_ns(target)};
}

InstructionCost instruction_cost(const Function *function, const IsaInstruction *isa,
                                 const Target *target) {
  bool is_transfer = opcode_is_transfer(isa->opcode), uses_psum = false;
  if (isa->opcode == OPCODE_REGISTER_LOAD && isa->engine == ENGINE_DMA)
    return (InstructionCost){target->register_load_ns};
  if (!isa_output(isa, 0) || (!is_transfer && isa->engine > ENGINE_GPSIMD))
    return (InstructionCost){target->sequencer_ns};
  IsaCost cost = isa_cost(&(CostQuery){target, isa, NULL, space_in, function});
  if (is_transfer)
    return paced_transfer(target, &cost);
  for (int i = 0; i <= isa->in_count; i++)
    uses_psum |= isa_operand(isa, i) && pattern_space(function, isa_operand(isa, i)) == MEMORY_PSUM;
  return (InstructionCost){fmax(cost.busy_ns, cost.lead_ns),
                           engine_pipeline_ns(target, isa->engine) + target->semaphore_ns,
                           uses_psum};
}
