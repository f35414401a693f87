// What a simulation found, for people and for programs.
#pragma once

#include "runtime/driver.h"
#include "runtime/report/profile.h"
#include "support/json.h"

// In a sum of runs, those of the programs of one name.
typedef struct ReportPart {
  const char *name;
  int64_t runs;
  double time_ns;
} ReportPart;

typedef struct Report {
  const Program *program;
  SimReport sim;
  Profile profile;
  double simulate_s;
  double load_time_ns; // of the load part, if it ran
  double copy_ns;      // of inputs and outputs, over PCIe
  bool is_sum;         // of `runs` runs; see tally.h
  int64_t runs;
  VECTOR(ReportPart) parts; // the costliest first
} Report;

static inline int64_t report_runs(const Report *report) {
  return report->is_sum ? report->runs : 1;
}
// Of all its runs.
double report_launch_ns(const Report *report);
// Its file's name without the suffix, or the name within "<...>" that stands for a file.
const char *program_name(Context *context, const Program *program);
// A line on what limits the run.
const char *report_verdict(Context *context, const Report *report);
const char *report_text(Context *context, const Report *report);
// The value lasts until the enclosing context_protect ends.
json_t *report_json(Context *context, const Report *report);
// Indented, with a final newline.
const char *report_json_text(Context *context, const json_t *json);
