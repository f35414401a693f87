// What each engine and DMA queue ran when, in bounded memory.
#pragma once

#include "sim/sim.h"

enum { TRACKS_PER_CORE = ENGINE_COUNT + DMA_QUEUE_COUNT };

// One instruction, or several in a row that are summed.
typedef struct TrackSpan {
  const BirStmt *stmt; // of several, the one that prevails
  int number;          // its id, which in a sum of runs follows those of earlier programs
  double start_ns, end_ns, busy_ns;
  float lead_ns, drain_ns; // from issue to start, and from the end to the results
  float margin_ns;         // by which `stmt` outweighs the others
  int64_t instructions;
} TrackSpan;

typedef VECTOR(TrackSpan) Track;

typedef struct Timeline {
  Context *context;
  double from_ns, to_ns;
  Track *tracks; // by core, then engines and then queues
  int track_count;
  int64_t span_count, limit;
  double grain_ns; // instructions within this time are summed; 0 while all fit the limit
} Timeline;

// Keeps at most about `limit` spans of the first `cores` cores. `window` is "FROM:TO" in
// microseconds, of which either may be left out, or NULL.
Timeline *timeline_create(Context *context, const char *window, int cores, int64_t limit);
void timeline_add(Timeline *timeline, const SimSlice *slice);
// Adds a run that began at `start_ns`, and whose statements are numbered from `first_statement`.
void timeline_append(Timeline *timeline, const Timeline *run, double start_ns, int first_statement);
// Such as "Vector" or "DMA queue 3".
const char *track_title(Context *context, int track);
