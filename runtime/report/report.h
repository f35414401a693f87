// What a simulation found, for people and for programs.
#pragma once

#include "runtime/driver.h"
#include "runtime/report/memory.h"
#include "runtime/report/profile.h"
#include "support/json.h"

// In a sum of runs, those of the programs of one name.
typedef struct ReportPart {
  const char *name;
  int64_t runs;
  double time_ns;
} ReportPart;

// A finding: something to change, and what a simulation of that change saved.
typedef struct Remedy {
  const char *kind, *advice, *source; // the last may be NULL
  bool is_bound;                      // the cost was taken out of the target, not the model
  double saved_ns;
  int64_t saved_hbm_bytes;
} Remedy;

typedef VECTOR(Remedy) Remedies;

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
  HbmPeak hbm;
  bool has_sought_remedies;
  Remedies remedies;      // the largest gain first
  const json_t *baseline; // an earlier report, or NULL
} Report;

static inline int64_t report_runs(const Report *report) {
  return report->is_sum ? report->runs : 1;
}
// Of all its runs.
double report_launch_ns(const Report *report);
// Its file's name without the suffix, or the name within "<...>" that stands for a file.
const char *program_name(Context *context, const Program *program);
// Of one core, a nanosecond. The Tensor engine's is for 16-bit operands.
double peak_flops(const Target *target);
double peak_hbm_bytes(const Target *target, int cores);
// A line on what limits the run.
const char *report_verdict(Context *context, const Report *report);
const char *report_text(Context *context, const Report *report);
// The value lasts until the enclosing context_protect ends.
json_t *report_json(Context *context, const Report *report);
// Indented, with a final newline.
const char *report_json_text(Context *context, const json_t *json);
