// Runs BIR on modelled engines, for its timing and, if asked, its values.
#pragma once

#include "bircodegen/bir/bir.h"

// One executed instruction.
typedef struct SimSlice {
  const BirStmt *stmt;
  int core;
  double start_ns, end_ns;
} SimSlice;

// Callbacks run on the calling thread and may fail through the context. Any may be NULL.
typedef struct SimHooks {
  void *data;
  void (*on_slice)(void *data, const SimSlice *slice);
  void (*on_progress)(void *data, double fraction);
  void (*on_print)(void *data, const char *prefix, const HostArray *arrays, int count);
  void (*call_custom_op)(void *data, const BirStmt *stmt, const HostArray *ins, HostArray *outs);
} SimHooks;

typedef struct SimOptions {
  // One array for each input and output of the module, of its type and shape. The caller owns
  // their data. Without `compute_values` they are unused and no tensor memory is needed.
  bool compute_values;
  const HostArray *inputs;
  HostArray *outputs;
  bool check_hazards;
  int threads;        // 0 for one per processor
  int64_t trip_limit; // of one while loop; 0 for the default
  SimHooks hooks;
} SimOptions;

typedef struct SimReport {
  double time_ns; // launch overhead included
  int64_t cycles; // of the Tensor clock
  int64_t instructions;
  double busy_ns[ENGINE_COUNT]; // for DMA, the mean over its engines
  int64_t hbm_read_bytes, hbm_write_bytes, sbuf_peak_bytes;
  VECTOR(const char *) assumptions; // about control flow that depends on data
} SimReport;

SimReport simulate(Context *context, const BirModule *module, const Target *target,
                   const SimOptions *options);
