// Each engine's and queue's own part of a module, flattened to jumps, and a walker over it.
#pragma once

#include "sim/timing/drift.h"
#include "sim/timing/forecast.h"

enum { MAX_STREAMS = ENGINE_DMA + DMA_QUEUE_COUNT };

typedef enum CodeKind {
  CODE_STEP,
  CODE_LOOP_ENTER, // jumps if the loop has no trips
  CODE_LOOP_NEXT,  // jumps if it has another
  CODE_WHILE_ENTER,
  CODE_WHILE_TEST, // jumps out
  CODE_BRANCH,     // jumps if false
  CODE_JUMP,
  CODE_END
} CodeKind;

typedef struct Code {
  CodeKind kind;
  int target;
  int counter; // of a loop: indexes Walker.counters
  const BirStmt *stmt;
  uint64_t registers; // those that decide a jump
  int outer;          // the code that enters the loop around this one, or -1
} Code;

typedef struct StreamProgram {
  Engine engine;
  int queue;
  VECTOR(Code) code;
  int counter_count, most_operands;
} StreamProgram;

typedef struct FlatProgram {
  VECTOR(StreamProgram) streams; // those with work of their own, and always Sync
  double expected_steps;         // on one core, roughly
} FlatProgram;

// Roughly how many instructions a block runs.
double block_steps(const BirBlock *block);
FlatProgram program_create(Context *context, const BirModule *module);

// What all walkers of one simulation share.
typedef struct WalkRules {
  int64_t trip_limit, most_work;
  bool stops_long_loops;
  Step **steps;         // by statement
  bool *has_assumption; // likewise
  Forecast *forecast;   // NULL except in an estimate
  SimReport *report;
  int64_t skipped_work;
  // Of a program that is past the instruction limit unless it skips; otherwise 0.
  double excessive_steps;
} WalkRules;

// Refuses a program that is sure to pass the instruction limit.
WalkRules walk_rules_create(Context *context, const BirModule *module, const FlatProgram *program,
                            const SimOptions *options, Forecast *forecast, SimReport *report,
                            bool may_skip);

typedef struct Walker {
  const Code *code, *at;
  int64_t *axes, *counters;
  int64_t trips; // of all loops so far
  int64_t registers[REGISTER_COUNT];
  uint64_t unknown_registers; // in an estimate, those that depend on data
  AffineValues values;
  BirCheck check; // names the current statement, with these values
  Drift *drift;   // NULL except while a period is being proved
} Walker;

// The codes that entered the loops that a walker is in, innermost first.
#define FOR_EACH_OPEN_LOOP(loop, walker)                                                           \
  for (const Code *(loop) = (walker)->at;                                                          \
       (loop)->outer >= 0 && ((loop) = &(walker)->code[(loop)->outer]);)

void walker_start(Walker *walker, const BirCheck *check, const StreamProgram *program);
// A while counts down from more than it can make.
int64_t walker_trips_left(const Walker *walker, const Code *loop);
// Follows control flow up to the next instruction; NULL at the end. Increment `at` to pass it.
Step *walker_find_step(Walker *walker, const WalkRules *rules);
