// Runs a compiled program on the simulator. Every run and estimate, from any front door, passes
// here.
#pragma once

#include "runtime/custom_op.h"
#include "runtime/report/report.h"

typedef struct ProgramRun {
  const Program *program;
  const Options *options;
  const HostArray *inputs;     // in an estimate, this or the data of any may be NULL
  HostArray *outputs;          // NULL for an estimate
  OutputBatch *batch;          // for the trace and the page; without one, the report has no profile
  const CustomOps *custom_ops; // NULL to load those that the options name
  // If this is set, it gets the device's prints, which the user then does not.
  void (*take_print)(void *data, int core, const char *prefix, const HostArray *arrays);
  void *print_data;
} ProgramRun;

// The arrays are the module's, for each core in turn.
Report simulate_run(Context *context, const ProgramRun *run);
