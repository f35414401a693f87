// Streams slices as Chrome trace events: a process for each core, a track for each engine and
// queue.
#pragma once

#include "runtime/files/file.h"
#include "sim/sim.h"

typedef struct Trace Trace;

// `window` is "FROM:TO" in microseconds, of which either may be left out, or NULL.
Trace *trace_begin(OutputBatch *batch, const char *path, const char *window,
                   const BirModule *module);
void trace_add(Trace *trace, const SimSlice *slice);
void trace_end(Trace *trace);
