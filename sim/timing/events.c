#include "sim/timing/state.h"

#include <stdlib.h>

enum { STREAM_BITS = 24 };

static bool precedes(Event a, Event b) { return a.ns < b.ns || (a.ns == b.ns && a.rank < b.rank); }

void schedule_event(Simulator *sim, EventKind kind, const Stream *stream, double ns) {
  Event event = {ns, (uint32_t)kind << STREAM_BITS | (uint32_t)stream->id};
  int at = sim->event_count++;
  for (; at > 0 && precedes(event, sim->events[(at - 1) / 2]); at = (at - 1) / 2)
    sim->events[at] = sim->events[(at - 1) / 2];
  sim->events[at] = event;
}

// Advances the clock to the next event and removes it. NULL if there is none.
static Stream *take_event(Simulator *sim, EventKind *kind) {
  if (sim->event_count == 0)
    return NULL;
  Event *events = sim->events;
  Event first = events[0], last = events[--sim->event_count];
  int at = 0;
  for (int child = 1; child < sim->event_count; at = child, child = 2 * at + 1) {
    child += child + 1 < sim->event_count && precedes(events[child + 1], events[child]);
    if (!precedes(events[child], last))
      break;
    events[at] = events[child];
  }
  events[at] = last;
  sim->now = first.ns;
  *kind = (EventKind)(first.rank >> STREAM_BITS);
  return &sim->streams[first.rank & ((1U << STREAM_BITS) - 1)];
}

Stream *run_event(Simulator *sim) {
  static void (*const HANDLERS[])(Simulator *,
                                  Stream *) = {[EVENT_COMPLETE] = stream_complete,
                                               [EVENT_START_TRANSFER] = stream_start_transfer,
                                               [EVENT_RUN] = stream_run};
  EventKind kind = EVENT_RUN;
  Stream *stream = take_event(sim, &kind);
  if (stream)
    HANDLERS[kind](sim, stream);
  BarrierWatch *watch = &sim->barrier_watch;
  if (watch->released && watch->notify)
    watch->notify(watch->data, watch->released);
  watch->released = NULL;
  return stream;
}

static int compare_events(const void *a, const void *b) {
  return precedes(*(const Event *)b, *(const Event *)a) -
         precedes(*(const Event *)a, *(const Event *)b);
}

void sort_events(Simulator *sim) {
  qsort(sim->events, sim->event_count, sizeof *sim->events, compare_events);
}
