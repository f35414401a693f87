// The profiles that are open, which gather every run and estimate in the process.
#pragma once

#include "runtime/handles.h"
#include "runtime/simulation.h"

// The profiles that were open when a run began, in the order of its recordings.
typedef VECTOR(TongaProfile *) Audience;

// Gives the run a recording for each open profile.
Audience audience_gather(Context *context, ProgramRun *run);
// Adds the finished run of that program to each.
void audience_tell(Context *context, const Audience *audience, const TongaProgram *program,
                   const ProgramRun *run, const Report *report);
