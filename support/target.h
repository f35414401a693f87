// The constants of one kind of NeuronCore.
#pragma once

#include "support/context.h"

enum { PARTITIONS = 128, SEMAPHORE_COUNT = 256, REGISTER_COUNT = 64 };

typedef struct Target {
  const char *name;
  int generation; // NeuronCore-v2, v3 or v4
  int64_t hbm_bytes;
  int64_t sbuf_partition_bytes;
  int64_t psum_banks, psum_bank_bytes;
  double tensor_ghz, vector_ghz, scalar_ghz, gpsimd_ghz;
  int64_t dma_engines;
  double dma_engine_bytes_per_ns;
  double dma_descriptor_ns; // the least time that an engine spends on one contiguous run
  double dma_issue_ns;      // the least time between two transfers of one queue
  double dma_latency_ns;
} Target;

// "trn1", "inf2", "trn2", "trn3", or the path of a JSON file that overrides one of them.
const Target *target_load(Context *context, const char *name_or_path);
