// What an estimate has in place of a run's values.
#pragma once

#include "sim/sim.h"

typedef struct LoopForecast {
  int64_t trips; // those to make whatever the data, or -1
  // What a simulation found:
  bool is_unbounded;
  int64_t entries;
  const void *counter; // the walker that counts the entries
} LoopForecast;

typedef struct Forecast {
  const bool *is_computed;   // by statement: whether a loop or a branch needs its values
  const BirModule *memories; // the module with room for only those values; NULL if there are none
  LoopForecast *loops;       // by statement
  bool *takes_true;          // by statement: the side of a branch on data that is not known
  bool *was_guessed;         // by statement: whether a simulation has met such a branch
  bool is_pricing;           // an unbounded loop makes one trip, where it would end the simulation
} Forecast;

// `forecast` may be NULL.
SimReport simulate_forecast(Context *context, const BirModule *module, const Target *target,
                            const SimOptions *options, Forecast *forecast);

// A loop's or a branch's name, and that with its place, such as "while.3 (model.mlir:12)".
const char *decision_name(Context *context, const BirStmt *stmt);
const char *decision_title(Context *context, const BirStmt *stmt);
