// Chrome trace events: a process for each core, and a track for each engine and queue.
#pragma once

#include "runtime/files/file.h"
#include "runtime/report/timeline.h"

void trace_write(Context *context, OutputFile *file, const Timeline *timeline, int statement_count);
