// Divides a run's time among the source ops.
#pragma once

#include "sim/sim.h"

typedef struct OpCost {
  const Location *location; // never NULL, but it may be empty
  // Each moment belongs to the first instruction to reach past it, so these add up to the run.
  double time_ns;
  double idle_ns; // the part of that time in which no engine ran
  double busy_ns[ENGINE_COUNT];
  int64_t instructions, hbm_bytes, flops;
} OpCost;

typedef VECTOR(OpCost) OpCosts;

typedef struct Profile {
  OpCost *statements; // by id
  int statement_count;
  double reached_ns;
} Profile;

Profile profile_create(Context *context, const BirModule *module);
void profile_add(Profile *profile, const SimSlice *slice);
// The costliest first.
OpCosts profile_ops(Context *context, const Profile *profile);

// The op's name, or what stands in for one.
const char *op_title(Context *context, const Location *location);
// "file:line" in the user's program, or else in the model; NULL if neither is known.
const char *op_source(Context *context, const Location *location);
Engine busiest_engine(const double busy_ns[ENGINE_COUNT]);
// "compute", "memory" or "waiting".
const char *op_bound(const OpCost *cost);
