// The engines' formulas are AWS's published ones, unless a comment says that one is assumed.
#include "support/cost.h"

#include <math.h>

#include "support/numeric.h"
#include "support/packing.h"

enum { GPSIMD_PROCESSORS = 8, SLOW_STRIDE_BYTES = 16 };

// A longer run is cut into descriptors that different engines can take.
enum { MAX_DESCRIPTOR_BYTES = 1 << 16 };

static bool is_in(const CostQuery *query, const AccessPattern *access, MemorySpace space) {
  return access && query->space_of(query->program, access) == space;
}

static int64_t count_of(const CostQuery *query, const PatternDim *dim) {
  return query->values ? affine_evaluate(dim->count, query->values)
                       : max64(1, dim->count->range.high);
}

static int64_t elements_from(const CostQuery *query, const AccessPattern *access, int first_dim) {
  int64_t elements = 1;
  for (int d = first_dim; d < access->rank; d++)
    elements *= count_of(query, &access->dims[d]);
  return elements;
}

static double partitions_of(const CostQuery *query, const AccessPattern *access) {
  return access->rank ? (double)count_of(query, &access->dims[0]) : 1;
}

static double elements_of(const CostQuery *query, const AccessPattern *access) {
  return (double)elements_from(query, access, 1);
}

double engine_ghz(const Target *target, Engine engine) {
  switch (engine) {
  case ENGINE_TENSOR: return target->tensor_ghz;
  case ENGINE_VECTOR: return target->vector_ghz;
  case ENGINE_SCALAR: return target->scalar_ghz;
  default: return target->gpsimd_ghz;
  }
}

double engine_pipeline_ns(const Target *target, Engine engine) {
  double cycles = engine == ENGINE_TENSOR   ? target->tensor_pipeline_cycles
                  : engine == ENGINE_VECTOR ? target->vector_pipeline_cycles
                  : engine == ENGINE_SCALAR ? target->scalar_pipeline_cycles
                                            : 0;
  return cycles / engine_ghz(target, engine);
}

static int64_t inner_step(const AccessPattern *access) {
  for (int d = access->rank - 1; d > 0; d--)
    if (access->dims[d].count->range.high > 1)
      return abs64(access->dims[d].step);
  return 1;
}

// The instruction's tiles: its first output and the inputs that are not columns.
typedef struct Tiles {
  double elements; // per partition, in the largest
  bool is_contiguous, is_bf16, is_half, is_narrow, has_slow_stride;
  int in_psum, psum_ins;
} Tiles;

static void add_tile(const CostQuery *query, Tiles *tiles, const AccessPattern *access) {
  bool is_half = access->dtype == DTYPE_BF16 || access->dtype == DTYPE_F16;
  int64_t step = inner_step(access);
  tiles->elements = fmax(tiles->elements, elements_of(query, access));
  tiles->is_contiguous &= step == 1;
  tiles->is_bf16 &= access->dtype == DTYPE_BF16;
  tiles->is_half &= is_half;
  tiles->is_narrow &= is_half || (query->target->has_packed_fp8 && dtype_is_fp8(access->dtype));
  tiles->has_slow_stride |= step > SLOW_STRIDE_BYTES / dtype_bytes(access->dtype);
}

static Tiles tiles_of(const CostQuery *query) {
  const IsaInstruction *isa = query->isa;
  Tiles tiles = {.is_contiguous = true, .is_bf16 = true, .is_half = true, .is_narrow = true};
  add_tile(query, &tiles, isa_output(isa, 0));
  for (int i = 0; i < isa->in_count; i++) {
    if (!isa_input(isa, i) || opcode_info(isa->opcode)->ins[i].shape == SHAPE_COLUMN)
      continue;
    add_tile(query, &tiles, isa_input(isa, i));
    tiles.psum_ins += is_in(query, isa_input(isa, i), MEMORY_PSUM);
  }
  tiles.in_psum = tiles.psum_ins + is_in(query, isa_output(isa, 0), MEMORY_PSUM);
  return tiles;
}

// Without has_fast_strides, the ports run at half of Scalar's clock for wide strides.
static double port_cycles(const CostQuery *query, const Tiles *tiles) {
  const Target *target = query->target;
  if (target->has_fast_strides || !tiles->has_slow_stride)
    return 0;
  return 2 * tiles->elements * engine_ghz(target, query->isa->engine) / target->scalar_ghz;
}

static double at_rate(const CostQuery *query, const Tiles *tiles, double cycles_per_element) {
  double cycles = fmax(tiles->elements * cycles_per_element, port_cycles(query, tiles));
  if (query->isa->engine == ENGINE_GPSIMD)
    return query->target->gpsimd_start_cycles + cycles;
  return fmax(query->target->min_issue_cycles, cycles);
}

static double read_out_cycles(const CostQuery *query) {
  return isa_output(query->isa, 1) ? query->target->min_issue_cycles : 0;
}

static double stream_cycles(const CostQuery *query) {
  Tiles tiles = tiles_of(query);
  return at_rate(query, &tiles, 1);
}

// Assumed: one element a cycle, wherever it lies.
static double gather_columns_cycles(const CostQuery *query) {
  return fmax(query->target->min_issue_cycles, elements_of(query, isa_output(query->isa, 0)));
}

static double scatter_columns_cycles(const CostQuery *query) {
  return fmax(query->target->min_issue_cycles, elements_of(query, isa_input(query->isa, 0)));
}

static double activation_cycles(const CostQuery *query) {
  return stream_cycles(query) + read_out_cycles(query);
}

static double copy_speedup(const CostQuery *query, const Tiles *tiles) {
  Engine engine = query->isa->engine;
  if (!tiles->is_narrow || isa_output(query->isa, 1))
    return 1;
  if (engine != ENGINE_VECTOR || !query->target->has_packed_vector)
    return engine == ENGINE_SCALAR && query->target->has_packed_scalar ? 2 : 1;
  if (tiles->in_psum == 0)
    return tiles->is_contiguous ? 4 : 2;
  return tiles->in_psum == 1 && tiles->is_contiguous ? 2 : 1;
}

static double copy_cycles(const CostQuery *query) {
  enum { RSQRT_CYCLES = 4 }; // documented: a quarter of the Scalar engine's rate
  Tiles tiles = tiles_of(query);
  if (query->isa->opcode == OPCODE_TENSOR_SCALAR && query->isa->engine == ENGINE_GPSIMD)
    return at_rate(query, &tiles, RSQRT_CYCLES);
  return at_rate(query, &tiles, 1 / copy_speedup(query, &tiles)) + read_out_cycles(query);
}

static double tensor_tensor_cycles(const CostQuery *query) {
  enum { POWER_CYCLES = 16 }; // assumed: a logarithm and an exponential in software
  Tiles tiles = tiles_of(query);
  AluOp op = query->isa->attributes.alu.op0;
  if (query->isa->engine == ENGINE_GPSIMD)
    return at_rate(query, &tiles, op == ALU_POWER ? POWER_CYCLES : 2);
  bool is_packed = tiles.is_bf16 && tiles.is_contiguous &&
                   (op == ALU_ADD || op == ALU_SUBTRACT || op == ALU_MULTIPLY);
  bool is_double = query->target->has_packed_vector && tiles.is_narrow;
  return at_rate(query, &tiles, tiles.psum_ins || is_packed || is_double ? 1 : 2);
}

static double scalar_tensor_tensor_cycles(const CostQuery *query) {
  Tiles tiles = tiles_of(query);
  const AluAttributes *alu = &query->isa->attributes.alu;
  bool is_packed = tiles.is_bf16 && alu->op0 == ALU_SUBTRACT && alu->op1 == ALU_MULTIPLY &&
                   fmod(tiles.elements, 2) == 0;
  return at_rate(query, &tiles, is_packed ? 1 : 2);
}

static double scan_cycles(const CostQuery *query) {
  Tiles tiles = tiles_of(query);
  return at_rate(query, &tiles, 2);
}

static double reduce_cycles(const CostQuery *query) {
  Tiles tiles = tiles_of(query);
  AluOp op = query->isa->attributes.reduce.op;
  return at_rate(query, &tiles, tiles.is_bf16 && (op == ALU_ADD || op == ALU_MAX) ? 0.5 : 1);
}

// Assumed: each processor folds its own partitions in one pass, and their results are combined
// one processor at a time.
static double partition_reduce_cycles(const CostQuery *query) {
  Tiles tiles = tiles_of(query);
  double partitions = partitions_of(query, isa_input(query->isa, 0));
  return at_rate(query, &tiles, 1 + ceil(partitions * GPSIMD_PROCESSORS / PARTITIONS));
}

static double reciprocal_cycles(const CostQuery *query) {
  Tiles tiles = tiles_of(query);
  return at_rate(query, &tiles, query->target->reciprocal_cycles);
}

static double predicated_cycles(const CostQuery *query) {
  Tiles tiles = tiles_of(query);
  return at_rate(query, &tiles, tiles.psum_ins || !isa_input(query->isa, 0) ? 1 : 2) +
         read_out_cycles(query);
}

static double memset_cycles(const CostQuery *query) {
  Tiles tiles = tiles_of(query);
  bool is_packed = tiles.is_half && query->isa->ins[0].immediate.bits == 0;
  return at_rate(query, &tiles, is_packed ? 0.5 : 1);
}

// Without has_fourfold_vector, one element a cycle is assumed.
static double fourfold_cycles(const CostQuery *query) {
  Tiles tiles = tiles_of(query);
  bool is_fast = query->target->has_fourfold_vector && query->isa->engine == ENGINE_VECTOR;
  return at_rate(query, &tiles, is_fast ? 0.25 : 1);
}

static double exponential_cycles(const CostQuery *query) {
  return fourfold_cycles(query) + read_out_cycles(query);
}

static double aggregate_cycles(const CostQuery *query) {
  Tiles tiles = tiles_of(query);
  return at_rate(query, &tiles, 13.0 / 3);
}

// Assumed.
static double seed_cycles(const CostQuery *query) { return query->target->min_issue_cycles; }

static double local_gather_cycles(const CostQuery *query) {
  const AccessPattern *dst = isa_output(query->isa, 0);
  double run = query->isa->attributes.gather_elements;
  double constant = (28 + 4 * run) / (4 * run) / fmin(4.0 / dtype_bytes(dst->dtype), run);
  return query->target->gpsimd_start_cycles + elements_of(query, dst) / constant;
}

// Assumed: each group of 512 starts anew, and reads an index and an element in turn.
static double gather_cycles(const CostQuery *query) {
  double elements = elements_of(query, isa_output(query->isa, 0));
  return ceil(elements / 512) * query->target->gpsimd_start_cycles + 2 * elements;
}

static double top_k_cycles(const CostQuery *query) {
  return query->target->gpsimd_start_cycles + 4.0 * query->isa->attributes.list_length +
         elements_of(query, isa_output(query->isa, 0));
}

// Assumed. 64-bit elements take two words, and a sort is a bitonic network.
static double routine_cycles(const CostQuery *query) {
  const IsaInstruction *isa = query->isa;
  const RoutineAttributes *attributes = &isa->attributes.routine;
  Tiles tiles = tiles_of(query);
  double cycles = routine_info(attributes->routine)->cycles;
  if (attributes->routine == ROUTINE_REDUCE)
    cycles = routine_info(attributes->combiner)->cycles;
  if (attributes->routine == ROUTINE_ARGSORT) {
    double levels = ceil(log2(fmax(tiles.elements, 2)));
    cycles *= levels * (levels + 1) / 2;
  }
  bool is_wide = dtype_bytes(isa_output(isa, 0)->dtype) > 4;
  for (int i = 0; i < isa->in_count; i++)
    is_wide |= isa_input(isa, i) && dtype_bytes(isa_input(isa, i)->dtype) > 4;
  return at_rate(query, &tiles, is_wide ? 2 * cycles : cycles);
}

// Assumed: one processor reads or writes every element.
static double custom_op_cycles(const CostQuery *query) {
  const IsaInstruction *isa = query->isa;
  double elements = 0;
  FOR_EACH_ACCESS (access, i, isa)
    elements += partitions_of(query, access) * elements_of(query, access);
  return query->target->gpsimd_start_cycles + elements * query->target->custom_op_cycles;
}

// How many passes through the array a column takes.
static double precision_factor(const CostQuery *query) {
  if (query->isa->opcode == OPCODE_MATMUL_SPARSE) // a cell holds one weight, and picks its input
    return SPARSE_KEPT;
  if (isa_input(query->isa, 0)->dtype != DTYPE_F32)
    return 1;
  double factor = query->target->matmul_fp32_factor;
  if (!query->isa->attributes.matmul.is_transpose)
    return factor;
  // The identity is all zeros and ones, which halves the passes; moving bits does so again.
  return fmax(1, factor / (query->target->has_exact_transpose ? 4 : 2));
}

static double stationary_columns(const CostQuery *query) {
  bool is_transpose = query->isa->attributes.matmul.is_transpose;
  return is_transpose ? elements_of(query, isa_input(query->isa, 0))
                      : partitions_of(query, isa_output(query->isa, 0));
}

static double matmul_cycles(const CostQuery *query) {
  // A column of the result a pass, however deep the mode contracts.
  double streamed = elements_of(query, isa_output(query->isa, 0));
  double least = fmin(query->target->min_issue_cycles, stationary_columns(query));
  return fmax(least, streamed) * precision_factor(query) + query->target->matmul_gap_cycles;
}

// Its work, as cycles in which every cell of the array is active. The gap counts: with it, the
// profiler's limits give the rates that trn1 and inf2 sustain, and without it 2% more.
static double array_cycles(const CostQuery *query) {
  const AccessPattern *dst = isa_output(query->isa, 0);
  double cells = partitions_of(query, isa_input(query->isa, 0)) * partitions_of(query, dst);
  double streamed = elements_of(query, dst);
  double gap =
      query->target->matmul_gap_cycles * fmin(1, streamed / query->target->min_issue_cycles);
  return (streamed * precision_factor(query) + gap) * cells / (PARTITIONS * PARTITIONS);
}

static const struct {
  double (*cycles)(const CostQuery *query);
} FORMULAS[OPCODE_COUNT] = {
#define COSTS(function) function
#include "support/isa.def"
};

static bool has_plain_stationary(const CostQuery *query) {
  const IsaInstruction *isa = query->isa;
  const AccessPattern *tile = isa_input(isa, isa_input(isa, 1) ? 1 : 0);
  return stationary_columns(query) == PARTITIONS && inner_step(tile) == 1;
}

// To load a matmul's stationary tile, which overlaps the previous matmul.
static double stationary_cycles(const CostQuery *query) {
  const Target *target = query->target;
  double per_column = precision_factor(query) / target->stationary_columns_per_cycle;
  if (!target->loads_any_stationary_fast && !has_plain_stationary(query))
    per_column = fmax(per_column, 1);
  return target->access_cycles + stationary_columns(query) * per_column;
}

bool isa_uses_shared_bus(const CostQuery *query) {
  const IsaInstruction *isa = query->isa;
  if (isa->engine != ENGINE_VECTOR || !query->target->has_own_ports)
    return isa->engine == ENGINE_VECTOR || isa->engine == ENGINE_GPSIMD;
  if (isa->opcode == OPCODE_TENSOR_TENSOR) {
    Tiles tiles = tiles_of(query);
    return tiles.is_narrow && !tiles.psum_ins;
  }
  if (FORMULAS[isa->opcode].cycles != copy_cycles)
    return false;
  Tiles tiles = tiles_of(query);
  return copy_speedup(query, &tiles) > 1;
}

static IsaCost engine_cost(const CostQuery *query) {
  const IsaInstruction *isa = query->isa;
  double ghz = engine_ghz(query->target, isa->engine);
  IsaCost cost = {FORMULAS[isa->opcode].cycles ? FORMULAS[isa->opcode].cycles(query) / ghz : 0};
  FOR_EACH_ACCESS (access, i, isa)
    if (is_in(query, access, MEMORY_HBM))
      *(i < isa->in_count ? &cost.hbm_read_bytes : &cost.hbm_write_bytes) +=
          elements_from(query, access, 0) * dtype_bytes(access->dtype);
  if (!opcode_is_matmul(isa->opcode))
    return cost;
  cost.lead_ns = stationary_cycles(query) / ghz;
  cost.active_ns = array_cycles(query) / ghz;
  if (isa_input(isa, 1))
    cost.flops = 2 * elements_from(query, isa_input(isa, 0), 0) *
                 count_of(query, isa_output(isa, 0)->dims) *
                 (isa->opcode == OPCODE_MATMUL_MX ? 4 : 1);
  return cost;
}

// The elements in each contiguous run, which in SBUF stays within a partition.
static int64_t run_elements(const CostQuery *query, const AccessPattern *access) {
  int64_t run = 1;
  for (int d = access->rank - 1, first = !is_in(query, access, MEMORY_HBM); d >= first; d--) {
    int64_t count = count_of(query, &access->dims[d]);
    if (count > 1 && access->dims[d].step != run)
      break;
    run *= count;
  }
  return run;
}

// How much longer than a copy a transfer takes. v2's transpose has no published figure: it is
// assumed to run at an eighth of the rate.
static double transfer_slowdown(const CostQuery *query) {
  const IsaInstruction *isa = query->isa;
  if (isa->opcode == OPCODE_DMA_COMPUTE)
    return 1 + (isa->in_count - 1) * (query->target->has_fast_dma_sum ? 1 : 2);
  if (isa->opcode != OPCODE_DMA_TRANSPOSE)
    return 1;
  if (!query->target->has_fast_dma_transpose)
    return 8;
  return is_in(query, isa_input(isa, 0), MEMORY_HBM) ? 1 / 0.9 : 2;
}

// Short runs with a large power of two in their stride crowd into a few channels.
static double channel_ns(const CostQuery *query, const AccessPattern *access) {
  const Target *target = query->target;
  if (!target->hbm_channels || !is_in(query, access, MEMORY_HBM))
    return 0;
  int64_t run = run_elements(query, access), stride = 0, bytes = dtype_bytes(access->dtype);
  for (const PatternDim *dim = access->dims; dim < access->dims + access->rank; dim++)
    if (abs64(dim->step) >= run && count_of(query, dim) > 1)
      stride = gcd64(stride, abs64(dim->step));
  if (stride == 0) // one run, however often it is repeated
    return 0;
  int64_t runs = elements_from(query, access, 0) / run, span = target->hbm_channel_span_bytes;
  int64_t period = target->hbm_channels * span;
  int64_t places = min64(runs, period / gcd64(period, stride * bytes));
  int64_t channels = min64(target->hbm_channels, places * ceil_div(run * bytes, span));
  return (double)(runs * run * bytes) / ((double)channels * target->hbm_channel_bytes_per_ns);
}

// How long one DMA engine is busy with one contiguous run.
static double descriptor_ns(const CostQuery *query, int64_t bytes) {
  const Target *target = query->target;
  double rate = target->dma_engine_bytes_per_ns;
  if (isa_descriptors(query->isa) == DESCRIPTORS_HOST)
    rate *= target->dma_host_speedup;
  return fmax(target->dma_descriptor_ns, target->dma_descriptor_setup_ns + (double)bytes / rate);
}

static IsaCost transfer_cost(const CostQuery *query) {
  const Target *target = query->target;
  const IsaInstruction *isa = query->isa;
  const AccessPattern *src = isa_input(isa, 0), *dst = isa_output(isa, 0);
  IsaCost cost = {.channel_ns = fmax(channel_ns(query, src), channel_ns(query, dst))};
  FOR_EACH_ACCESS (access, i, isa) // a second input may hold indices
    if (is_in(query, access, MEMORY_SBUF) && access != isa_input(isa, 1))
      cost.tile = access;
  int64_t elements = elements_from(query, cost.tile ? cost.tile : dst, 0);
  FOR_EACH_ACCESS (access, i, isa)
    if (is_in(query, access, MEMORY_HBM))
      *(i < isa->in_count ? &cost.hbm_read_bytes : &cost.hbm_write_bytes) +=
          elements * dtype_bytes(access->dtype);

  int64_t run = run_elements(query, dst);
  if (isa->opcode != OPCODE_DMA_TRANSPOSE) // whose crossbar gathers whole rows of dst
    run = min64(run, run_elements(query, src));
  // An engine's rate bounds both its sides, so a cast saves HBM's time but not the engine's.
  int64_t element_bytes = max64(dtype_bytes(src->dtype), dtype_bytes(dst->dtype));
  int64_t pieces = ceil_div(run * element_bytes, MAX_DESCRIPTOR_BYTES);
  int64_t descriptors = cost.descriptors = ceil_div(elements, run) * pieces;
  cost.shares =
      (int)(cost.tile ? count_of(query, cost.tile->dims) : min64(descriptors, target->dma_engines));
  cost.busy_ns = (double)descriptors * descriptor_ns(query, run * element_bytes / pieces) *
                 transfer_slowdown(query) / cost.shares;
  cost.lead_ns = isa_descriptors(isa) == DESCRIPTORS_HOST
                     ? target->dma_trigger_ns
                     : target->dma_issue_ns + (double)descriptors * target->dma_issue_descriptor_ns;
  return cost;
}

IsaCost isa_cost(const CostQuery *query) {
  return opcode_is_transfer(query->isa->opcode) ? transfer_cost(query) : engine_cost(query);
}
