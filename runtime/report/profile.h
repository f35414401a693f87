// Divides a run's time among the source ops.
#pragma once

#include "sim/sim.h"

typedef enum Bound { BOUND_COMPUTE, BOUND_MEMORY, BOUND_WAITING, BOUND_COUNT } Bound;

typedef struct OpCost {
  const Location *location;     // never NULL, but it may be empty
  double time_ns;               // its share of the run; the shares add up to all but the launch
  double bound_ns[BOUND_COUNT]; // that share, by what limited the core meanwhile
  double busy_ns[ENGINE_COUNT];
  double first_ns, last_ns;
  int64_t instructions, hbm_bytes, flops;
} OpCost;

typedef VECTOR(OpCost) OpCosts;

typedef struct Profile {
  OpCost *statements; // by id
  int statement_count;
} Profile;

Profile profile_create(Context *context, const BirModule *module);
void profile_add(Profile *profile, const SimSlice *slice);
// The costliest first.
OpCosts profile_ops(Context *context, const Profile *profile, const SimReport *report);

// The op's name, or what stands in for one.
const char *op_title(Context *context, const Location *location);
// "file:line" in the user's program, or else in the model; NULL if neither is known.
const char *op_source(Context *context, const Location *location);
Engine busiest_engine(const double busy_ns[ENGINE_COUNT]);
// "compute", "memory" or "waiting".
const char *op_bound(const OpCost *cost);
