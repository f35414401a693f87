// The HTML report. The C side gathers figures as JSON, and the scripts in page/ draw them.
#pragma once

#include "runtime/report/report.h"
#include "runtime/report/series.h"
#include "runtime/report/timeline.h"

// What the page needs beyond a Report.
typedef struct Page {
  Timeline *timeline;
  Occupancy sbuf;
  Series hbm; // bytes in use
  Series path[ACTIVITY_COUNT];
} Page;

// `window` limits the timeline, as for timeline_create. A page for a sum of runs has no module.
Page *page_create(Context *context, const BirModule *module, const char *window);
void page_add(Page *page, const SimSlice *slice);
// As timeline_append.
void page_append(Page *page, Page *run, double start_ns, double length_ns, int first_statement);
void page_write(Context *context, OutputFile *file, Page *page, const Report *report);
