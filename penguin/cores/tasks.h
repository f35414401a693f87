// Which core of a pair does each piece of a function's work.
#pragma once

#include "penguin/nest.h"
#include "penguin/passes.h"

typedef enum Workers {
  BOTH_ALIKE, // each computes all of it, for itself
  EACH_HALF,
  FIRST_ALONE,
} Workers;

// A nest may become several, which stand in a row.
typedef struct Task {
  Stmt *stmt;
  LoopNest *nest; // NULL for an op or a test
  Workers workers;
  double trips;
} Task;

// What is known of a tensor.
typedef struct Ownership {
  bool is_divided; // no core writes all that both need
  bool is_crossed; // a core may touch the other's part
  int64_t run;     // the owned_run of its accesses, if they have one
} Ownership;

typedef struct WorkDivision {
  Context *context;
  Function *function;
  const CompileOptions *options;
  Tensor *side;
  VECTOR(Task) tasks;        // in program order
  VECTOR(Ownership) tensors; // by id
  double saved_ns;
} WorkDivision;

Ownership *ownership_of(WorkDivision *self, const Tensor *tensor);
// What it costs to pass a result from one core to the other.
double meeting_ns(const Target *target);
// Adds the tasks of a nest, halved if that is faster.
void plan_nest_tasks(WorkDivision *self, Task whole);
// Halves a nest even if that gains nothing. Returns false if it has no even axis to halve.
bool force_halves(WorkDivision *self, Task *task);
