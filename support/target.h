// The constants of one kind of NeuronCore. docs/targets.md describes each.
#pragma once

#include "support/context.h"

enum { PARTITIONS = 128, SEMAPHORE_COUNT = 256, REGISTER_COUNT = 64, DMA_QUEUE_COUNT = 16 };
enum { MAX_CORES = 1024, LOGICAL_CORE_SIZE = 2 };
enum { FIRST_GENERATION = 2 }; // NeuronCore-v2

typedef struct Target {
  const char *name;
  const char *spec; // gives target_load this target: the name, or a JSON object without spaces
  int generation;   // NeuronCore-v2, v3 or v4
  int64_t hbm_bytes;
  int64_t sbuf_partition_bytes;
  int64_t psum_banks, psum_bank_bytes;
  int64_t matmul_psum_banks; // how many one matmul may write
  double tensor_ghz, vector_ghz, scalar_ghz, gpsimd_ghz;

  int64_t dma_engines;
  double dma_engine_bytes_per_ns;
  double dma_descriptor_ns; // the least time that an engine spends on one contiguous run
  double dma_descriptor_setup_ns;
  double dma_issue_ns; // the least time between two transfers of one core, whatever their queues
  double dma_issue_descriptor_ns;
  double dma_queue_gap_ns; // a queue's pause between transfers, which other queues can fill
  double dma_latency_ns;   // from issue to the first byte
  double dma_signal_ns;    // from the last byte to a waiter's start
  int64_t hbm_stack_cores;
  double hbm_stack_bytes_per_ns;
  int64_t hbm_channels, hbm_channel_span_bytes; // addresses go to the channels in turn
  double hbm_channel_bytes_per_ns;

  int64_t device_cores;
  double link_bytes_per_ns;                  // into one device
  double collective_ns, collective_round_ns; // a collective's latency, and more for each doubling
  double core_signal_ns;                     // between the SBUFs or sequencers of one HBM stack

  double launch_ns, semaphore_ns, sequencer_ns, register_load_ns, activation_table_ns;
  double min_issue_cycles, access_cycles;
  double matmul_gap_cycles, matmul_fp32_factor, stationary_columns_per_cycle;
  double tensor_pipeline_cycles, vector_pipeline_cycles, scalar_pipeline_cycles;
  double gpsimd_start_cycles, reciprocal_cycles, custom_op_cycles;
} Target;

// "trn1", "inf2", "trn2", "trn3", or JSON that overrides one of them: an object, or a file's path.
const Target *target_load(Context *context, const char *name_or_path);

// The cores of a program that use the fullest HBM stack.
static inline int64_t target_stack_cores(const Target *target, int cores) {
  return cores < target->hbm_stack_cores ? cores : target->hbm_stack_cores;
}

// How far each core's HBM addresses may reach, if `shared_bytes` of them have one copy for a pair.
int64_t target_hbm_room(const Target *target, int cores, int64_t shared_bytes);

// The least time in which HBM serves `runs` runs whose starts differ by multiples of a stride.
// Short runs with a large power of two in their stride crowd into a few channels.
double target_channel_ns(const Target *target, int64_t runs, int64_t run_bytes,
                         int64_t stride_bytes);

// How long one DMA engine is busy with one contiguous run.
static inline double target_descriptor_ns(const Target *target, int64_t run_bytes) {
  double ns = target->dma_descriptor_setup_ns + (double)run_bytes / target->dma_engine_bytes_per_ns;
  return ns > target->dma_descriptor_ns ? ns : target->dma_descriptor_ns;
}
