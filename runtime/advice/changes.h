// Changes to a model or its options that are worth a trial, as its tensor ops suggest them.
#pragma once

#include "runtime/report/report.h"

typedef struct Change {
  Remedy remedy;              // without its figures
  const char *option, *value; // to set, or NULL
  GraphEdit edit;             // its `apply` may be NULL
  double lost_work; // the share of the work that it leaves out, which must not pass for a gain
} Change;

typedef VECTOR(Change) Changes;

// A GraphEdit that changes nothing, and fills the Changes that are its data.
void suggest_changes(Context *context, struct Function *function,
                     const struct CompileOptions *options, void *changes);
