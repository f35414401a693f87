// How a stream's numbers change from one period of a repeating schedule to the next, and for how
// many periods they lead to the same decisions.
#pragma once

#include "sim/timing/step.h"

typedef struct Horizon {
  int64_t periods;  // that are sure to go as the one being run
  int64_t multiple; // so many periods, taken as one, would hold whole rotations of the buffers
} Horizon;

// Each number is a slope: what a period adds to the value of the same name.
typedef struct Drift {
  Horizon *horizon;
  const AffineValues *values;
  int64_t *axes, *counters, registers[REGISTER_COUNT];
  int64_t *semaphores, awaited_value;
} Drift;

// Ends the horizon before `value >= 0` changes.
void horizon_keep_sign(Horizon *horizon, int64_t value, int64_t slope);
// Ends it before the value's magnitude passes the limit.
void horizon_keep_within(Horizon *horizon, int64_t value, int64_t slope, int64_t limit);
void horizon_need_multiple(Horizon *horizon, int64_t multiple);

// Ends the horizon where the expression stops being linear.
int64_t drift_slope(const Drift *drift, const AffineExpr *expr);
void drift_require_still(const Drift *drift, const AffineExpr *expr);

// Each follows one thing that a stream does, before it does it.
void drift_predicate(const Drift *drift, AffinePredicate predicate);
void drift_wait(Drift *drift, const BirWait *wait, const int64_t *semaphores);
void drift_instruction(const Drift *drift, const Step *step, const BirCheck *check);
