// Runs a compiled program on the simulator, with the profile, trace, prints and custom operators.
#pragma once

#include "runtime/report/report.h"

// `inputs` and `outputs` match the program's, or are both NULL for timing alone. A trace and an
// HTML report join the batch.
Report simulate_program(OutputBatch *batch, const Program *program, const Options *options,
                        const HostArray *inputs, HostArray *outputs);
