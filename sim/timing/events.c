#include "sim/timing/state.h"

enum { STREAM_BITS = 24 };

static bool precedes(Event a, Event b) { return a.ns < b.ns || (a.ns == b.ns && a.rank < b.rank); }

void schedule_event(Simulator *sim, EventKind kind, const Stream *stream, double ns) {
  Event event = {ns, (uint32_t)kind << STREAM_BITS | (uint32_t)stream->id};
  int at = sim->event_count++;
  for (; at > 0 && precedes(event, sim->events[(at - 1) / 2]); at = (at - 1) / 2)
    sim->events[at] = sim->events[(at - 1) / 2];
  sim->events[at] = event;
}

Stream *take_event(Simulator *sim, EventKind *kind) {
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
