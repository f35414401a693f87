// Divides a run's time and work among the statements and the source ops.
#pragma once

#include "runtime/report/path.h"

typedef struct Cost {
  double time_ns;                 // on the critical path; these add up to all but the launch
  double path_ns[ACTIVITY_COUNT]; // that time, by what the path was doing
  double busy_ns[ENGINE_COUNT];   // this and the counts are the mean over the cores
  int64_t instructions, hbm_bytes, flops;
} Cost;

typedef struct StatementCost {
  const BirStmt *stmt; // NULL if it never ran
  const BirModule *module;
  int op; // an index into Profile.ops
  Cost cost;
} StatementCost;

typedef struct OpCost {
  const Location *location; // never NULL, but it may be empty
  Cost cost;
} OpCost;

// As in SimHooks.on_repeat.
typedef struct RepeatedBlock {
  BirBlock skipped, earlier;
} RepeatedBlock;

typedef struct Profile {
  VECTOR(StatementCost) statements; // by id; those of several modules, one module after another
  VECTOR(RepeatedBlock) repeats;    // these get their costs at the end
  // Once it is finished:
  VECTOR(OpCost) ops; // the costliest first
  Cost total;
} Profile;

Profile profile_create(Context *context, const BirModule *module);
void profile_add(Profile *profile, const SimSlice *slice);
void profile_add_path(Profile *profile, const BirStmt *stmt, Activity activity, double ns);
void profile_finish(Context *context, Profile *profile, const SimReport *report);
// Adds the statements' costs in a finished profile of the same module.
void profile_add_run(Profile *sum, const Profile *run);
// Finishes a sum.
void profile_find_ops(Context *context, Profile *profile);

void cost_add(Cost *total, const Cost *part);
// "compute", "memory", "network" or "waiting": what took most of its time on the critical path.
const char *cost_bound(const Cost *cost);
Engine busiest_engine(const double busy_ns[ENGINE_COUNT]);

// The op's name, or what stands in for one.
const char *op_title(Context *context, const Location *location);
// "file:line" in the user's program, or else in the model; NULL if neither is known.
const char *op_source(Context *context, const Location *location);
