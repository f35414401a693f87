// Runs a compiled program on the simulator, with the profile, trace, prints and custom operators.
#pragma once

#include "runtime/report/report.h"

// Takes the device's prints in place of the message callback. Without `take` they are dropped.
typedef struct PrintSink {
  void (*take)(void *data, int core, const char *prefix, const HostArray *arrays);
  void *data;
} PrintSink;

// A run with no profile, which frees the chip's memories at once. Returns its time in ns.
double simulate_values(Context *context, const Program *program, const Options *options,
                       const HostArray *inputs, HostArray *outputs, PrintSink prints);

// `inputs` and `outputs` match the module's. Without outputs it is an estimate, for which `inputs`
// or the data of any may be NULL. A trace and an HTML report join the batch.
Report simulate_program(OutputBatch *batch, const Program *program, const Options *options,
                        const HostArray *inputs, HostArray *outputs);
