// The one cost model: what an instruction takes on an idle core. The scheduler plans with it, and
// the simulator adds the waiting for whatever else holds the engines, ports and HBM.
#pragma once

#include "support/isa_table.h"

typedef struct CostQuery {
  const Target *target;
  const IsaInstruction *isa;
  const AffineValues *values; // NULL takes each count at its largest
  MemorySpace (*space_of)(const void *program, const AccessPattern *access);
  const void *program;
} CostQuery;

typedef struct IsaCost {
  double busy_ns;            // of its engine; for a DMA, of each of its shares
  double lead_ns;            // before that: a matmul's stationary load, or a DMA's issue
  double active_ns;          // a matmul's work, as time in which all the array's cells multiply
  double channel_ns;         // the least time in which HBM's channels can serve a DMA
  const AccessPattern *tile; // a DMA's SBUF side, whose partitions choose its engines; or NULL
  int shares;                // those partitions, or without them the engines that it takes
  bool is_empty;             // for the caller to set: it only waits and signals
  int64_t descriptors;       // a DMA's contiguous runs
  int64_t flops, hbm_read_bytes, hbm_write_bytes;
} IsaCost;

// Of a sequencer instruction or an exchange it gives only the traffic.
IsaCost isa_cost(const CostQuery *query);
// Whether it uses the path to SBUF that Vector and GpSimd share: their only one, or with
// has_own_ports the one that Vector's 16-bit modes borrow.
bool isa_uses_shared_bus(const CostQuery *query);
// The clock of one of the four compute engines.
double engine_ghz(const Target *target, Engine engine);
// From the moment when an engine is free again until its results are complete.
double engine_pipeline_ns(const Target *target, Engine engine);

// As fmax, which is a call.
static inline double later(double a, double b) { return a > b ? a : b; }

// How long a DMA engine is busy with some of a transfer's shares.
static inline double transfer_engine_ns(const IsaCost *cost, int64_t shares) {
  return later((double)shares * cost->busy_ns, cost->channel_ns);
}

static inline double hbm_stack_ns(const Target *target, const IsaCost *cost) {
  return (double)(cost->hbm_read_bytes + cost->hbm_write_bytes) / target->hbm_stack_bytes_per_ns;
}

// For bytes in long runs, spread over all the DMA engines.
static inline double dma_stream_ns(const Target *target, double bytes) {
  return bytes / (double)target->dma_engines / target->dma_engine_bytes_per_ns;
}

// What a waiter sees of a transfer, beyond its issue and its bytes.
static inline double dma_delay_ns(const Target *target) {
  return target->dma_latency_ns + target->dma_signal_ns;
}
