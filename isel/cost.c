#include "isel/cost.h"

#include <math.h>

#include "support/isa_table.h"
#include "support/numeric.h"

static int64_t elements_from(const AccessPattern *pattern, int first_dim) {
  int64_t elements = 1;
  for (int d = first_dim; d < pattern->rank; d++)
    elements *= max64(1, pattern->dims[d].count->range.high);
  return elements;
}

// The elements in each contiguous run, which in SBUF stays within a partition.
static int64_t run_length(const Function *function, const AccessPattern *pattern) {
  int64_t run = 1;
  int first_dim = pattern_space(function, pattern) != MEMORY_HBM;
  for (int d = pattern->rank - 1; d >= first_dim && pattern->dims[d].step == run; d--)
    run = elements_from(pattern, d);
  return run;
}

static double channel_ns(const Function *function, const AccessPattern *pattern,
                         const Target *target) {
  int64_t run = run_length(function, pattern), stride = 0, bytes = dtype_bytes(pattern->dtype);
  for (int d = 0; d < pattern->rank; d++)
    if (abs64(pattern->dims[d].step) >= run && pattern->dims[d].count->range.high > 1)
      stride = gcd64(stride, pattern->dims[d].step);
  if (!stride || pattern_space(function, pattern) != MEMORY_HBM)
    return 0;
  return target_channel_ns(target, elements_from(pattern, 0) / run, run * bytes, stride * bytes);
}

static InstructionCost transfer_cost(const Function *function, const AccessPattern *from,
                                     const AccessPattern *to, const Target *target) {
  const AccessPattern *tile = pattern_space(function, to) == MEMORY_HBM ? from : to;
  int64_t run = min64(run_length(function, from), run_length(function, to));
  int64_t descriptors = ceil_div(ceil_div(elements_from(to, 0), run), target->dma_engines);
  if (pattern_space(function, tile) != MEMORY_HBM)
    descriptors =
        min64(tile->dims[0].count->range.high, ceil_div(PARTITIONS, target->dma_engines)) *
        ceil_div(elements_from(tile, 1), run);
  double ns = (double)descriptors * target_descriptor_ns(target, run * dtype_bytes(from->dtype));
  ns = fmax(ns, fmax(channel_ns(function, from, target), channel_ns(function, to, target)));
  return (InstructionCost){fmax(ns, target->dma_issue_ns), fmin(ns, target->dma_issue_ns) +
                                                               target->dma_latency_ns +
                                                               target->dma_signal_ns};
}

InstructionCost instruction_cost(const Function *function, const IsaInstruction *isa,
                                 const Target *target) {
  const AccessPattern *out = isa_output(isa, 0);
  if (isa->engine == ENGINE_DMA && out && isa_input(isa, 0))
    return transfer_cost(function, isa_input(isa, 0), out, target);
  if (isa->engine > ENGINE_GPSIMD || !out)
    return (InstructionCost){target->sequencer_ns};
  CostQuery query = {target, isa, .psum_out = pattern_space(function, out) == MEMORY_PSUM};
  for (int i = 0; i < isa->in_count && i < ISA_MAX_INS; i++)
    if (isa_input(isa, i) && pattern_space(function, isa_input(isa, i)) == MEMORY_PSUM)
      query.psum_ins |= 1U << i;
  double cycles = isa_cycles(&query), ghz = engine_ghz(target, isa->engine);
  if (opcode_is_matmul(isa->opcode))
    cycles = fmax(cycles, isa_stationary_cycles(&query));
  const double pipelines[] = {[ENGINE_TENSOR] = target->tensor_pipeline_cycles,
                              [ENGINE_VECTOR] = target->vector_pipeline_cycles,
                              [ENGINE_SCALAR] = target->scalar_pipeline_cycles,
                              [ENGINE_GPSIMD] = 0};
  return (InstructionCost){cycles / ghz, pipelines[isa->engine] / ghz + target->semaphore_ns,
                           query.psum_ins || query.psum_out};
}
