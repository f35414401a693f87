// Quantities over time, for a run whose length is not known until it ends.
#pragma once

#include "sim/sim.h"

enum { SERIES_BINS = 1024 };

// The integral of a level over each of a fixed number of bins, which widen to cover the run. All
// zeros is an empty one.
typedef struct Series {
  int doublings; // of the bins' width, from a nanosecond
  double sums[SERIES_BINS];
} Series;

void series_add(Series *series, double from_ns, double to_ns, double level);
// Adds a run of `length_ns` that began at `start_ns`.
void series_append(Series *series, const Series *run, double start_ns, double length_ns);
// Widens the bins until they reach `ns`, and returns their width.
double series_cover(Series *series, double ns);

// Follows how much of the first core's SBUF is in use. A tile is, from its first access to the last
// one before another tile takes its place.
typedef struct Occupancy {
  Context *context;
  const BirModule *module;
  struct Tenancy *tenancies; // by allocation
  VECTOR(int) tenants;
  Series bytes;
} Occupancy;

void occupancy_start(Occupancy *occupancy, Context *context, const BirModule *module);
void occupancy_add(Occupancy *occupancy, const SimSlice *slice);
void occupancy_finish(Occupancy *occupancy);
