// Skips the stretches between barriers that repeat earlier ones, as those of identical layers do.
//
// Nothing is in flight at a barrier, and the semaphores start again. So the course of a stretch
// follows from its form and from what little state is left, such as the debt of power.
#pragma once

#include "sim/timing/snapshot.h"

// With many barriers the clock starts late, so that its sums round alike for the first seconds,
// and a stretch takes the very same time wherever it stands. All else sees times without this.
void start_clock(Simulator *sim);
void stop_clock(Simulator *sim);

// Watches the barriers from now on, if any stretch may be skipped.
void skip_stretches(Simulator *sim, Drift *drifts);
