// Findings: changes that would help a program, each with a gain that is simulated.
#pragma once

#include "runtime/report/report.h"

// `sim` has the run's inputs and limits. The options are those that compiled the program.
Remedies find_remedies(Context *context, const Report *report, const Options *options,
                       const SimOptions *sim);
