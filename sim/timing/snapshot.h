// All that decides how a simulation goes on, seen from its present time.
#pragma once

#include "sim/timing/state.h"

// A number that each period may add to.
typedef struct Counter {
  int64_t *place, *slope; // a total of the report has no slope to follow
  int64_t value;
} Counter;

typedef struct Amount {
  double *place, value;
} Amount;

typedef struct Snapshot {
  double now;
  VECTOR(uint64_t) shape; // what must be the same in each period, times to come included
  VECTOR(Counter) counters;
  VECTOR(Amount) times, busy_times;
} Snapshot;

// Reuses the snapshot's memory. There is a drift for each stream.
void snapshot_take(Snapshot *snapshot, Simulator *sim, Drift *drifts);
// If so, their other lists correspond.
bool snapshots_match(const Snapshot *a, const Snapshot *b);
