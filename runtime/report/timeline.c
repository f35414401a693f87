#include "runtime/report/timeline.h"

#include "runtime/errors.h"
#include "support/isa_table.h"
#include "support/numeric.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// Returns where the number ends.
static const char *parse_bound(const char *text, double *ns) {
  char *end = NULL;
  double microseconds = strtod(text, &end);
  if (end != text)
    *ns = microseconds * 1e3;
  return end;
}

static void parse_window(Timeline *timeline, const char *window) {
  const char *colon = parse_bound(window, &timeline->from_ns);
  if (*colon != ':' || *parse_bound(colon + 1, &timeline->to_ns) ||
      !(timeline->from_ns < timeline->to_ns))
    fail(timeline->context, NULL, NCC_USAGE,
         "--trace-window takes FROM:TO in microseconds, such as 100:250, not '%s'", window);
}

Timeline *timeline_create(Context *context, const char *window, int cores, int64_t limit) {
  int tracks = cores * TRACKS_PER_CORE;
  Timeline *timeline = NEW(context, Timeline);
  // Summing leaves a span on each track, and must be able to get well below the limit.
  *timeline = (Timeline){context, .to_ns = INFINITY, .tracks = NEW_ARRAY(context, Track, tracks),
                         .track_count = tracks, .limit = max64(limit, 2 * (int64_t)tracks)};
  if (window)
    parse_window(timeline, window);
  return timeline;
}

// Adds `next` to `span` if both lie within the grain. The statement is chosen by Boyer and Moore's
// majority vote, weighted by time.
static bool absorb(TrackSpan *span, const TrackSpan *next, double grain_ns) {
  if (next->end_ns - span->start_ns >= grain_ns)
    return false;
  span->margin_ns += span->stmt == next->stmt ? next->margin_ns : -next->margin_ns;
  if (span->margin_ns < 0) {
    span->stmt = next->stmt;
    span->number = next->number;
    span->margin_ns = -span->margin_ns;
  }
  span->end_ns = fmax(span->end_ns, next->end_ns);
  span->drain_ns = next->drain_ns;
  span->busy_ns += next->busy_ns;
  span->instructions += next->instructions;
  return true;
}

static void coarsen(Timeline *timeline) {
  timeline->grain_ns = timeline->grain_ns > 0 ? 2 * timeline->grain_ns : 125;
  for (Track *track = timeline->tracks; track < timeline->tracks + timeline->track_count; track++) {
    int kept = 0;
    FOR_EACH (span, *track)
      if (!kept || !absorb(&track->items[kept - 1], span, timeline->grain_ns))
        track->items[kept++] = *span;
    timeline->span_count -= track->count - kept;
    track->count = kept;
  }
}

static void add_span(Timeline *timeline, Track *track, const TrackSpan *span) {
  if (track->count && absorb(&track->items[track->count - 1], span, timeline->grain_ns))
    return;
  PUSH(timeline->context, *track, *span);
  for (timeline->span_count++; timeline->span_count > timeline->limit;)
    coarsen(timeline);
}

void timeline_add(Timeline *timeline, const SimSlice *slice) {
  int index = slice->core * TRACKS_PER_CORE +
              (slice->engine == ENGINE_DMA ? ENGINE_COUNT + slice->queue : (int)slice->engine);
  if (index >= timeline->track_count || slice->end_ns < timeline->from_ns ||
      slice->start_ns > timeline->to_ns)
    return;
  double busy_ns = slice->end_ns - slice->start_ns;
  TrackSpan span = {slice->stmt,
                    slice->stmt->id,
                    slice->start_ns,
                    slice->end_ns,
                    busy_ns,
                    .lead_ns = (float)(slice->start_ns - slice->issue_ns),
                    .drain_ns = (float)(slice->done_ns - slice->end_ns),
                    .margin_ns = (float)busy_ns,
                    .instructions = 1};
  add_span(timeline, &timeline->tracks[index], &span);
}

static void widen(Timeline *timeline, int track_count) {
  Track *tracks = NEW_ARRAY(timeline->context, Track, track_count);
  memcpy(tracks, timeline->tracks, timeline->track_count * sizeof *tracks);
  timeline->tracks = tracks;
  timeline->track_count = track_count;
  timeline->limit = max64(timeline->limit, 2 * (int64_t)track_count);
}

void timeline_append(Timeline *timeline, const Timeline *run, double start_ns,
                     int first_statement) {
  if (run->track_count > timeline->track_count)
    widen(timeline, run->track_count);
  while (timeline->grain_ns < run->grain_ns)
    coarsen(timeline);
  for (int track = 0; track < run->track_count; track++) {
    FOR_EACH (span, run->tracks[track]) {
      TrackSpan later = *span;
      later.number += first_statement;
      later.start_ns += start_ns;
      later.end_ns += start_ns;
      add_span(timeline, &timeline->tracks[track], &later);
    }
  }
}

const char *track_title(Context *context, int track) {
  track %= TRACKS_PER_CORE;
  return track < ENGINE_COUNT ? enum_name(&ENGINE_TITLES, track)
                              : context_format(context, "DMA queue %d", track - ENGINE_COUNT);
}
