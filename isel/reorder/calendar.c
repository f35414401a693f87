#include "isel/reorder/calendar.h"

#include <string.h>

#include "support/cost.h"

static void insert_gap(Calendar *calendar, int at, Gap gap) {
  if (gap.end <= gap.start)
    return;
  memmove(calendar->gaps + at + 1, calendar->gaps + at, (calendar->count++ - at) * sizeof(Gap));
  calendar->gaps[at] = gap;
  if (calendar->count > MOST_GAPS)
    memmove(calendar->gaps, calendar->gaps + 1, --calendar->count * sizeof(Gap));
}

double calendar_book(Calendar *calendar, double ready_ns, double busy_ns) {
  for (int at = 0; at < calendar->count; at++) {
    Gap gap = calendar->gaps[at];
    double start_ns = later(gap.start, ready_ns);
    if (start_ns + busy_ns > gap.end)
      continue;
    memmove(calendar->gaps + at, calendar->gaps + at + 1, (--calendar->count - at) * sizeof(Gap));
    insert_gap(calendar, at, (Gap){start_ns + busy_ns, gap.end});
    insert_gap(calendar, at, (Gap){gap.start, start_ns});
    return start_ns;
  }
  double start_ns = later(calendar->free_ns, ready_ns);
  insert_gap(calendar, calendar->count, (Gap){calendar->free_ns, start_ns});
  calendar->free_ns = start_ns + busy_ns;
  return start_ns;
}
