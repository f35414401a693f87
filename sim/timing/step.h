// An instruction prepared for running many times: what it costs and what is left to check.
#pragma once

#include "bircodegen/bir/limits.h"
#include "support/cost.h"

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
  double pipeline_ns;
  uint64_t registers; // a bit for each that its operands and attributes read

  bool has_proved_sizes;
  VECTOR(UnprovedOperand) unproved_operands;

  // Costs are cached by the values of the counts that vary.
  VECTOR(const AffineExpr *) counts;
  int64_t *keys;
  IsaCost costs[COST_CACHE_SIZE];
  int cached, next_victim;
} Step;

// The check names the instruction, and has no values.
Step *step_create(const BirCheck *check);
// Checks the sizes too. The result lasts until the next call.
const IsaCost *step_cost(Step *step, const BirCheck *check);

void step_check_placement(Step *step, const BirCheck *check);

static inline int64_t evaluate(const AffineExpr *expr, const AffineValues *values) {
  if (!expr)
    return 0;
  return affine_is_constant(expr) ? expr->constant : affine_evaluate(expr, values);
}
