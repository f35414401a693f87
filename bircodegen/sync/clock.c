// What one wait tells an instruction about other streams, and so which waits it can do without.
#include "bircodegen/sync/sync.h"
#include "support/numeric.h"

// Whether the execution that a dependence names really runs. If not, its signal is made up, and
// says nothing about what it would have waited for.
static bool is_certain(const Dependence *dependence, const Site *waiter) {
  for (const Site *site = dependence->producer; site->parent; site = site->parent) {
    const Site *outer = site->parent;
    bool is_shared = site_contains(outer, waiter) && site_within(waiter, outer)->side == site->side;
    if (outer->has_barrier || (is_shared && !dependence->distance))
      break;
    if (outer->stmt->kind == STMT_BRANCH || (outer->stmt->kind == STMT_LOOP && !outer->is_exact))
      return false;
  }
  return true;
}

void learn(Clock *clock, const Dependence *dependence, const Site *waiter, const Clock *clocks) {
  const Site *producer = dependence->producer;
  int limit = producer->first;
  for (const Site *loop = producer->loop; loop && dependence->trips; loop = loop->loop)
    if (dependence->trips[loop->depth])
      limit = loop->first - 1;
  int *own = &clock->finished[stream_of(producer)];
  *own = max64(*own, limit);
  if (!is_certain(dependence, waiter))
    return;
  for (int stream = 0; stream < STREAM_COUNT; stream++)
    clock->finished[stream] =
        max64(clock->finished[stream], min64(limit, clocks[producer->first].finished[stream]));
}

static bool implies(const Dependence *strong, const Clock *known, const Dependence *weak) {
  int finished = known->finished[stream_of(weak->producer)];
  if (strong->idle && first_wait(strong) > first_wait(weak))
    return false;
  if (!weak->distance)
    return !strong->distance && finished >= weak->producer->first;
  const Site *loop = weak->producer->loop;
  while (loop->depth >= weak->shared)
    loop = loop->loop;
  if (strong->distance && (strong->shared != weak->shared || strong->same > weak->same ||
                           strong->distance > weak->distance))
    return false;
  return finished >= (strong->distance < weak->distance ? loop->first : weak->producer->first);
}

void drop_implied(Dependences *dependences, const Site *waiter, const Clock *clocks) {
  for (int strong = 0; strong < dependences->count && dependences->count > 1; strong++) {
    Clock known;
    for (int stream = 0; stream < STREAM_COUNT; stream++)
      known.finished[stream] = -1;
    Dependence wait = dependences->items[strong];
    learn(&known, &wait, waiter, clocks);
    int kept = 0;
    for (int weak = 0, self = strong; weak < dependences->count; weak++) {
      if (weak == self)
        strong = kept;
      if (weak == self || !implies(&wait, &known, &dependences->items[weak]))
        dependences->items[kept++] = dependences->items[weak];
    }
    dependences->count = kept;
  }
}
