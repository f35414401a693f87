// The sum of many runs, of any programs, laid end to end.
#pragma once

#include "runtime/report/page.h"

// What is kept of the order of events, for a trace and for a page. Either may be NULL.
typedef struct Recording {
  Timeline *trace;
  Page *page;
} Recording;

// One program's runs.
typedef struct TallyPart {
  Report sum;
  int first_statement; // the tally numbers all its programs' statements in a row
} TallyPart;

typedef struct RunTally {
  Context *context;
  Recording recording;
  VECTOR(TallyPart) parts;
  int statement_count;
  double time_ns;
  const Target *target; // that it names while it has no runs
} RunTally;

// Takes the target and the trace's window and limit from the options.
RunTally tally_create(Context *context, const Options *options);
// For the next run of a module to fill, in that run's context.
Recording tally_recording(Context *context, const RunTally *tally, const BirModule *module);
// NULL if that program has not run.
TallyPart *tally_find(const RunTally *tally, const Program *program);
// The report must have a profile, and its program must outlive the tally.
void tally_add(RunTally *tally, const Report *run, const Recording *recording);
// Of the programs with that name, or of all if it is NULL. Its ops are theirs, and so are its
// parts, one for each name.
Report tally_report(Context *context, const RunTally *tally, const char *name);
