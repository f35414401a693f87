// An instruction prepared for running many times: what it costs and what is left to check.
#pragma once

#include "bircodegen/bir/limits.h"

// For one set of operand counts.
typedef struct Cost {
  bool is_empty;     // it only waits and signals
  double busy_ns;    // of its engine; for a DMA, of the engines' total
  double lead_ns;    // before that: a matmul's stationary load, or a DMA's issue
  double channel_ns; // the least time in which HBM can serve a DMA
  int partitions;    // of a DMA's SBUF side; 0 if it has none
  int dma_engines;   // how many share a DMA that has no SBUF side
  int64_t flops, hbm_read_bytes, hbm_write_bytes;
} Cost;

// One whose placement the ranges of its expressions leave open.
typedef struct UnprovedOperand {
  const AccessPattern *access;
  bool only_slides; // so an offset between two that passed needs no check
  Interval passed;
} UnprovedOperand;

enum { COST_CACHE_SIZE = 4 };

typedef struct Step {
  const BirStmt *stmt;
  bool is_transfer, is_exchange;
  bool is_sequencer_only; // it uses no data path
  bool uses_sbuf, uses_shared_bus;
  const AccessPattern *psum_operand; // any one, or NULL
  const AccessPattern *dma_tile;     // the operand whose partitions choose a DMA's engines
  double pipeline_ns;
  uint64_t registers; // a bit for each that its operands and attributes read

  bool has_proved_sizes;
  VECTOR(UnprovedOperand) unproved_operands;

  // Costs are cached by the values of the counts that vary.
  VECTOR(const AffineExpr *) counts;
  int64_t *keys;
  Cost costs[COST_CACHE_SIZE];
  int cached, next_victim;
} Step;

// The check names the instruction, and has no values.
Step *step_create(const BirCheck *check);
// Checks the sizes too. The result lasts until the next call.
const Cost *step_cost(Step *step, const BirCheck *check);

void step_check_placement(Step *step, const BirCheck *check);

static inline int64_t evaluate(const AffineExpr *expr, const AffineValues *values) {
  if (!expr)
    return 0;
  return affine_is_constant(expr) ? expr->constant : affine_evaluate(expr, values);
}
