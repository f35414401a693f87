// Skips the trips of a long loop once its timing repeats. docs/internals/timing.md has the method.
#pragma once

#include "sim/timing/state.h"

// Whether the options ask for nothing that needs every instruction.
bool may_skip_repeats(const SimOptions *options);
// Runs events until none is left.
void run_skipping_repeats(Simulator *sim);
