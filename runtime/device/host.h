// Runs a program on whole arrays of the host, with the chip to itself. Each core gets its block of
// each input, and the outputs are put together again. None of that takes simulated time.
#pragma once

#include "runtime/simulation.h"

// The run's arrays are the program's. Unless `updated` is NULL, its arrays receive the new values
// of the inputs that a kernel stores into.
Report run_on_host_arrays(Context *context, ProgramRun run, const HostArray *updated);
