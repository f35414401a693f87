#include "sim/timing/step.h"

#include <math.h>
#include <string.h>

#include "support/numeric.h"

// A longer run is cut into descriptors that different engines can take.
enum { MAX_DESCRIPTOR_BYTES = 1 << 16, MAX_COUNTS = 64 };

static void note_registers(const AffineExpr **expr, void *step) {
  ((Step *)step)->registers |= affine_registers(*expr);
}

static void note_count(Context *context, Step *step, const AffineExpr *count) {
  if (affine_is_constant(count))
    return;
  FOR_EACH (known, step->counts) {
    if (affine_equal(*known, count))
      return;
  }
  PUSH(context, step->counts, count);
}

static double pipeline_ns(const Target *target, Engine engine) {
  double cycles = engine == ENGINE_TENSOR   ? target->tensor_pipeline_cycles
                  : engine == ENGINE_VECTOR ? target->vector_pipeline_cycles
                  : engine == ENGINE_SCALAR ? target->scalar_pipeline_cycles
                                            : 0;
  return cycles / engine_ghz(target, engine);
}

static void note_operand(const BirCheck *check, Step *step, const AccessPattern *access,
                         bool can_run) {
  MemorySpace space = space_of(check, access);
  if (space == MEMORY_PSUM)
    step->psum_operand = access;
  step->uses_sbuf |= space == MEMORY_SBUF;
  if (space == MEMORY_SBUF && access != isa_input(&step->stmt->instruction.isa, 1))
    step->dma_tile = access;
  bool only_slides =
      space != MEMORY_PSUM && (!access->partition || affine_is_constant(access->partition));
  for (int d = 0; d < access->rank; d++) {
    note_count(check->context, step, access->dims[d].count);
    only_slides &= affine_is_constant(access->dims[d].count);
  }
  if (can_run && !bir_check_placement(check, access))
    PUSH(check->context, step->unproved_operands,
         (UnprovedOperand){access, only_slides, {INT64_MAX, INT64_MIN}});
}

static CostQuery cost_query(const BirCheck *check) {
  const IsaInstruction *isa = &check->stmt->instruction.isa;
  CostQuery query = {check->target, isa, check->values};
  for (int i = 0; i < isa->in_count; i++)
    if (isa_input(isa, i) && space_of(check, isa_input(isa, i)) == MEMORY_PSUM)
      query.psum_ins |= 1U << i;
  query.psum_out = isa_output(isa, 0) && space_of(check, isa_output(isa, 0)) == MEMORY_PSUM;
  return query;
}

Step *step_create(const BirCheck *check) {
  const IsaInstruction *isa = &check->stmt->instruction.isa;
  Step *step = NEW(check->context, Step);
  step->stmt = check->stmt;
  step->is_transfer = opcode_info(isa->opcode)->engines == 1U << ENGINE_DMA;
  step->is_exchange = opcode_is_exchange(isa->opcode);
  step->is_sequencer_only =
      !step->is_transfer && !step->is_exchange && !opcode_info(isa->opcode)->cycles;
  step->pipeline_ns = pipeline_ns(check->target, isa->engine);
  isa_visit_expressions((IsaInstruction *)isa, note_registers, step);
  bool can_run = !bir_is_empty(check);
  step->has_proved_sizes = can_run && bir_check_sizes(check);
  for (int i = 0; i < isa->in_count + isa->out_count; i++)
    if (isa_operand(isa, i))
      note_operand(check, step, isa_operand(isa, i), can_run);
  CostQuery query = cost_query(check);
  step->uses_shared_bus = step->uses_sbuf && !step->is_sequencer_only && !step->is_exchange &&
                          isa_uses_shared_bus(&query);
  if (step->counts.count > MAX_COUNTS)
    bir_fail(check, NCC_INTERNAL, "its operands have more than %d varying counts", MAX_COUNTS);
  step->keys = NEW_ARRAY(check->context, int64_t, (size_t)COST_CACHE_SIZE * step->counts.count);
  return step;
}

void step_check_placement(Step *step, const BirCheck *check) {
  FOR_EACH (operand, step->unproved_operands) {
    if (operand->only_slides) {
      int64_t offset = evaluate(operand->access->offset, check->values);
      Interval *passed = &operand->passed;
      if (passed->low <= offset && offset <= passed->high)
        continue;
      *passed = (Interval){min64(passed->low, offset), max64(passed->high, offset)};
    }
    bir_check_placement(check, operand->access);
  }
}

static int64_t elements_from(const BirCheck *check, const AccessPattern *access, int first_dim) {
  int64_t elements = 1;
  for (int d = first_dim; d < access->rank; d++)
    elements *= evaluate(access->dims[d].count, check->values);
  return elements;
}

// The elements in each contiguous run, which in SBUF stays within a partition.
static int64_t run_elements(const BirCheck *check, const AccessPattern *access) {
  int64_t run = 1;
  for (int d = access->rank - 1; d >= (space_of(check, access) != MEMORY_HBM); d--) {
    int64_t count = evaluate(access->dims[d].count, check->values);
    if (count > 1 && access->dims[d].step != run)
      break;
    run *= count;
  }
  return run;
}

// How much longer than a copy a transfer takes. v2's transpose has no published figure: it is
// assumed to run at an eighth of the rate.
static double transfer_slowdown(const BirCheck *check, const IsaInstruction *isa) {
  if (isa->opcode == OPCODE_DMA_COMPUTE)
    return 1 + (isa->in_count - 1) * (check->target->has_fast_dma_sum ? 1 : 2);
  if (isa->opcode != OPCODE_DMA_TRANSPOSE)
    return 1;
  if (!check->target->has_fast_dma_transpose)
    return 8;
  return space_of(check, isa_input(isa, 0)) == MEMORY_HBM ? 1 / 0.9 : 2;
}

static int64_t hbm_source_bytes(const BirCheck *check, const IsaInstruction *isa,
                                int64_t elements) {
  int64_t bytes = 0;
  for (int i = 0; i < isa->in_count; i++)
    if (isa_input(isa, i) && space_of(check, isa_input(isa, i)) == MEMORY_HBM)
      bytes += elements * dtype_bytes(isa_input(isa, i)->dtype);
  return bytes;
}

static double channel_ns(const BirCheck *check, const AccessPattern *access) {
  if (space_of(check, access) != MEMORY_HBM)
    return 0;
  int64_t run = run_elements(check, access), stride = 0, bytes = dtype_bytes(access->dtype);
  for (int d = 0; d < access->rank; d++) {
    int64_t step = abs64(access->dims[d].step);
    if (step >= run && evaluate(access->dims[d].count, check->values) > 1)
      stride = gcd64(stride, step);
  }
  if (stride == 0) // one run, however often it is repeated
    return 0;
  return target_channel_ns(check->target, elements_from(check, access, 0) / run, run * bytes,
                           stride * bytes);
}

static Cost transfer_cost(const Step *step, const BirCheck *check) {
  const Target *target = check->target;
  const IsaInstruction *isa = &step->stmt->instruction.isa;
  const AccessPattern *src = isa_input(isa, 0), *dst = isa_output(isa, 0);
  const AccessPattern *tile = step->dma_tile;
  bool reads_hbm = space_of(check, src) == MEMORY_HBM;
  bool writes_hbm = space_of(check, dst) == MEMORY_HBM;
  int64_t elements = elements_from(check, tile ? tile : dst, 0);
  int64_t run = min64(run_elements(check, src), run_elements(check, dst));
  if (isa->opcode == OPCODE_DMA_TRANSPOSE) // its crossbar gathers whole rows of dst
    run = run_elements(check, dst);
  int64_t element_bytes = max64(dtype_bytes(src->dtype), dtype_bytes(dst->dtype));
  if (reads_hbm != writes_hbm)
    element_bytes = dtype_bytes((reads_hbm ? src : dst)->dtype);
  int64_t pieces = ceil_div(run * element_bytes, MAX_DESCRIPTOR_BYTES);
  int64_t descriptors = ceil_div(elements, run) * pieces;
  return (Cost){
      .busy_ns = (double)descriptors * target_descriptor_ns(target, run * element_bytes / pieces) *
                 transfer_slowdown(check, isa),
      .lead_ns = target->dma_issue_ns + (double)descriptors * target->dma_issue_descriptor_ns,
      .channel_ns = fmax(channel_ns(check, src), channel_ns(check, dst)),
      .partitions = tile ? (int)evaluate(tile->dims[0].count, check->values) : 0,
      .dma_engines = (int)min64(descriptors, target->dma_engines),
      .hbm_read_bytes = hbm_source_bytes(check, isa, elements),
      .hbm_write_bytes = writes_hbm ? elements * dtype_bytes(dst->dtype) : 0};
}

static Cost engine_cost(const Step *step, const BirCheck *check) {
  const IsaInstruction *isa = &step->stmt->instruction.isa;
  CostQuery query = cost_query(check);
  Cost cost = {0};
  for (int i = 0; i < isa->in_count + isa->out_count; i++) {
    const AccessPattern *access = isa_operand(isa, i);
    if (access && space_of(check, access) == MEMORY_HBM)
      *(i < isa->in_count ? &cost.hbm_read_bytes : &cost.hbm_write_bytes) +=
          elements_from(check, access, 0) * dtype_bytes(access->dtype);
  }
  double ghz = engine_ghz(check->target, isa->engine);
  cost.busy_ns = isa_cycles(&query) / ghz;
  if (opcode_is_matmul(isa->opcode)) {
    cost.lead_ns = isa_stationary_cycles(&query) / ghz;
    if (isa_input(isa, 1))
      cost.flops = 2 * elements_from(check, isa_input(isa, 0), 0) *
                   evaluate(isa_output(isa, 0)->dims[0].count, check->values) *
                   (isa->opcode == OPCODE_MATMUL_MX ? 4 : 1);
  }
  return cost;
}

static Cost compute_cost(const Step *step, const BirCheck *check) {
  if (step->stmt->instruction.isa.opcode == OPCODE_CORE_BARRIER) // its operand does not move
    return (Cost){0};
  if (bir_is_empty(check))
    return (Cost){.is_empty = true};
  if (!step->has_proved_sizes)
    bir_check_sizes(check);
  return step->is_transfer ? transfer_cost(step, check) : engine_cost(step, check);
}

const Cost *step_cost(Step *step, const BirCheck *check) {
  int length = step->counts.count;
  if (length == 0 && step->cached)
    return &step->costs[0];
  int64_t key[MAX_COUNTS];
  for (int i = 0; i < length; i++)
    key[i] = affine_evaluate(step->counts.items[i], check->values);
  size_t bytes = (size_t)length * sizeof(int64_t);
  for (int entry = 0; entry < step->cached; entry++)
    if (memcmp(key, &step->keys[(size_t)entry * length], bytes) == 0)
      return &step->costs[entry];
  int entry = step->next_victim;
  step->next_victim = (entry + 1) % COST_CACHE_SIZE;
  step->cached += step->cached < COST_CACHE_SIZE;
  step->costs[entry] = compute_cost(step, check);
  memcpy(&step->keys[(size_t)entry * length], key, bytes);
  return &step->costs[entry];
}
