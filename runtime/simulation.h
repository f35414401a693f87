// Runs a compiled program on the simulator. Every run and estimate, from any front door, passes
// here.
#pragma once

#include "runtime/custom_op.h"
#include "runtime/report/tally.h"

// What a load part gives.
typedef struct Prepared {
  HostArray *arrays; // its outputs, for each core in turn
  bool has_values;
  double time_ns;
} Prepared;

typedef struct ProgramRun {
  const Program *program;
  const Options *options;
  const HostArray *inputs;     // in an estimate, this or the data of any may be NULL
  HostArray *outputs;          // NULL for an estimate
  OutputBatch *batch;          // for the trace and the page that the options name
  const CustomOps *custom_ops; // NULL to load those that the options name
  // If this is set, it gets the device's prints, which the user then does not.
  void (*take_print)(void *data, int core, const char *prefix, const HostArray *arrays);
  void *print_data;
  uint64_t earlier_runs;        // so that stochastic rounding draws new numbers in each
  bool is_from_host;            // its arrays are the host's, not a device's buffers
  const Prepared *prepared;     // NULL to run the load part first, if there is one
  VECTOR(Recording) recordings; // to fill. Without these or a batch, the report has no profile.
} ProgramRun;

// Whether the run needs its load part's values, and not only its time.
bool load_needs_values(const ProgramRun *run);
// Runs only the load part. The arrays are the context's.
Prepared simulate_load(Context *context, const ProgramRun *run);
// The arrays are the program's inputs and the module's outputs, for each core in turn.
Report simulate_run(Context *context, const ProgramRun *run);
