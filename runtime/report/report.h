// What a simulation found, for people and for programs.
#pragma once

#include "runtime/driver.h"
#include "runtime/report/profile.h"
#include "support/json.h"

typedef struct Report {
  const Program *program;
  SimReport sim;
  Profile profile;
  double simulate_s;
  double load_time_ns; // of the load part, if it ran
} Report;

// A line on what limits the run.
const char *report_verdict(Context *context, const Report *report);
const char *report_text(Context *context, const Report *report);
// The value lasts until the enclosing context_protect ends.
json_t *report_json(Context *context, const Report *report);
// Indented, with a final newline.
const char *report_json_text(Context *context, const json_t *json);
