#include "sim/timing/drift.h"

#include "support/numeric.h"

enum { MOST_MULTIPLE = 1 << 12 };
// Past this an expression saturates. The difference of two such numbers cannot overflow.
static const int64_t MOST_VALUE = INT64_MAX / 4;

void horizon_keep_sign(Horizon *horizon, int64_t value, int64_t slope) {
  if (value >= 0 && slope < 0)
    horizon->periods = min64(horizon->periods, value / -slope);
  if (value < 0 && slope > 0)
    horizon->periods = min64(horizon->periods, (-1 - value) / slope);
}

void horizon_keep_within(Horizon *horizon, int64_t value, int64_t slope, int64_t limit) {
  if (value < -limit || value > limit)
    horizon->periods = 0;
  else
    horizon_keep_sign(horizon, slope < 0 ? limit + value : limit - value, -abs64(slope));
}

void horizon_need_multiple(Horizon *horizon, int64_t multiple) {
  int64_t factor = multiple / gcd64(multiple, horizon->multiple);
  if (factor <= MOST_MULTIPLE / horizon->multiple)
    horizon->multiple *= factor;
}

// A numerator that moves by whole divisors is followed for ever, and another until it wraps.
static int64_t slope_of_division(const Drift *drift, const AffineTerm *term) {
  int64_t slope = drift_slope(drift, term->left), divisor = term->divisor;
  if (slope % divisor == 0)
    return term->kind == TERM_FLOOR_DIV ? slope / divisor : 0;
  int64_t rest = floor_mod(evaluate(term->left, drift->values), divisor);
  horizon_keep_sign(drift->horizon, rest, slope);
  horizon_keep_sign(drift->horizon, rest - divisor, slope);
  horizon_need_multiple(drift->horizon, divisor / gcd64(slope, divisor));
  return term->kind == TERM_FLOOR_DIV ? 0 : slope;
}

static int64_t slope_of_choice(const Drift *drift, const AffineTerm *term) {
  int64_t left = drift_slope(drift, term->left), right = drift_slope(drift, term->right);
  if (!drift->horizon->periods)
    return 0;
  int64_t lead = evaluate(term->left, drift->values) - evaluate(term->right, drift->values);
  horizon_keep_sign(drift->horizon, lead, left - right);
  return (lead >= 0) == (term->kind == TERM_MAX) ? left : right;
}

static int64_t slope_of_term(const Drift *drift, const AffineTerm *term) {
  switch (term->kind) {
  case TERM_AXIS: return drift->axes[term->axis->id];
  case TERM_REGISTER: return drift->registers[term->reg];
  case TERM_FLOOR_DIV:
  case TERM_MODULO: return slope_of_division(drift, term);
  default: return slope_of_choice(drift, term);
  }
}

int64_t drift_slope(const Drift *drift, const AffineExpr *expr) {
  if (!expr)
    return 0;
  __int128 slope = 0;
  for (const AffineTerm *term = expr->terms; term < expr->terms + expr->term_count; term++) {
    slope += (__int128)term->coefficient * slope_of_term(drift, term);
    if (slope < -MOST_VALUE || slope > MOST_VALUE)
      slope = drift->horizon->periods = 0;
  }
  horizon_keep_within(drift->horizon, evaluate(expr, drift->values), (int64_t)slope, MOST_VALUE);
  return (int64_t)slope;
}

void drift_require_still(const Drift *drift, const AffineExpr *expr) {
  if (drift_slope(drift, expr))
    drift->horizon->periods = 0;
}

void drift_predicate(const Drift *drift, AffinePredicate predicate) {
  int64_t slope = drift_slope(drift, predicate.expr);
  if (!drift->horizon->periods)
    return;
  int64_t value = evaluate(predicate.expr, drift->values);
  horizon_keep_sign(drift->horizon, value, slope);
  if (predicate.is_equality)
    horizon_keep_sign(drift->horizon, -value, -slope);
}

void drift_wait(Drift *drift, const BirWait *wait, const int64_t *semaphores) {
  drift_require_still(drift, wait->semaphore);
  drift->awaited_value = drift_slope(drift, wait->value);
  if (!drift->horizon->periods)
    return;
  int64_t id = evaluate(wait->semaphore, drift->values);
  horizon_keep_sign(drift->horizon, semaphores[id] - evaluate(wait->value, drift->values),
                    drift->semaphores[id] - drift->awaited_value);
}

// A transfer's address does not change its time. It moves in a line, so it is in range throughout
// if it is in the periods that run before and after those skipped.
static void drift_operand(const Drift *drift, const AccessPattern *access, bool may_move) {
  drift_require_still(drift, access->partition);
  for (int d = 0; d < access->rank; d++)
    drift_require_still(drift, access->dims[d].count);
  if (drift_slope(drift, access->offset) && !may_move)
    drift->horizon->periods = 0;
}

void drift_instruction(const Drift *drift, const Step *step, const BirCheck *check) {
  const BirInstruction *instruction = &step->stmt->instruction;
  const IsaInstruction *isa = &instruction->isa;
  drift_require_still(drift, instruction->update.semaphore);
  drift_require_still(drift, instruction->update.value);
  FOR_EACH_ACCESS (access, i, isa)
    drift_operand(drift, access, step->is_transfer || space_of(check, access) == MEMORY_HBM);
}
