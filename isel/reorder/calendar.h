// When an engine is idle.
#pragma once

enum { MOST_GAPS = 64 }; // older ones are forgotten

typedef struct Gap {
  double start, end;
} Gap;

typedef struct Calendar {
  Gap gaps[MOST_GAPS + 1]; // in order
  int count;
  double free_ns; // for good
} Calendar;

// Takes the first idle time at or after `ready_ns` that is long enough, and returns its start.
double calendar_book(Calendar *calendar, double ready_ns, double busy_ns);
