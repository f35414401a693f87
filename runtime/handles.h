// What the functions of tonga.h share: a protected call, and its options, arrays and reports.
#pragma once

#include "runtime/report/report.h"

// A call's arguments start with this.
typedef struct ApiCall {
  const Options *options;
  const Model *model; // what diagnostics quote, or NULL
  bool keeps_context; // if it succeeds, for a handle that lives there
} ApiCall;

// Runs `body` on the call, in a new context.
TongaError *api_invoke(void (*body)(Context *, void *), ApiCall *call, const TongaOptions *options);

struct TongaProgram {
  Context *context;
  atomic_int holders;
  Program program;
  const TongaArray *inputs, *outputs;
  atomic_uint_least64_t runs; // that computed values
};

// NULL stays NULL.
const Options *import_options(const TongaOptions *options);
// Checks the caller's description. The data may be NULL unless `needs_data`.
HostArray import_array(Context *context, const TongaArray *given, const char *label,
                       bool needs_data);
// The same, and that they are the arrays that a program has.
HostArray *import_arrays(Context *context, const TongaArray *given, int count,
                         const HostArrays *wanted, const char *role, bool needs_data);
TongaReport *export_report(Context *context, double time_ns, const json_t *json, const char *text);

// For a run's files. NULL if there are none and no report is wanted, which spares the profiling.
OutputBatch *api_open_batch(Context *context, const ApiCall *call, TongaReport **wanted);
// Puts the files in place, and gives the report if it is wanted.
void api_close_batch(OutputBatch *batch, const Report *report, TongaReport **wanted);
