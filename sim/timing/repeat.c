#include "sim/timing/repeat.h"

#include <float.h>
#include <math.h>

#include "sim/timing/stretches.h"
#include "support/numeric.h"

enum {
  FIRST_WINDOW = 1 << 10, // events in which a period is sought; it doubles until one is found
  LEAST_GAIN = 1 << 17,   // events; a shorter loop is left for one around it to skip
  MOST_COMPARISONS = 64,  // in a window
  // These run after a skip. The first stands for those skipped, and in the rest the critical path,
  // which is traced from the end, finds its steady course.
  TAIL_PERIODS = 4,
  LEAST_PERIODS = 4 * TAIL_PERIODS
};

typedef struct Period {
  int64_t events;
  int64_t most; // of them that its loop has left
} Period;

typedef VECTOR(int64_t) Numbers;

typedef struct Skipper {
  Simulator *sim;
  Horizon horizon;
  Drift *drifts; // by stream
  Snapshot before, after;
  Numbers slopes; // by counter
  // A cheap look at the moment of `before`: the stream that had just moved, and its loops.
  const Stream *leader;
  const Code *at;
  uint64_t glance;
  Numbers trips_left;
} Skipper;

bool may_skip_repeats(const SimOptions *options) {
  return !options->compute_values && !options->check_hazards &&
         (!options->hooks.on_slice || options->hooks.on_skip);
}

// The stream of the last one, or NULL if the simulation has ended.
static Stream *run_events(Simulator *sim, int64_t count) {
  Stream *stream = run_event(sim);
  while (stream && --count > 0)
    stream = run_event(sim);
  return stream;
}

static int stream_count(const Simulator *sim) {
  return sim->report.simulated_cores * sim->program.streams.count;
}

static void create_drifts(Skipper *skipper) {
  Simulator *sim = skipper->sim;
  Context *context = sim->context;
  int64_t *semaphores = NEW_ARRAY(context, int64_t, (size_t)sim->module->cores * SEMAPHORE_COUNT);
  skipper->drifts = NEW_ARRAY(context, Drift, stream_count(sim));
  for (Stream *stream = sim->streams; stream < sim->streams + stream_count(sim); stream++)
    skipper->drifts[stream->id] = (Drift){
        &skipper->horizon, &stream->walker.values,
        NEW_ARRAY(context, int64_t, sim->module->axis_count),
        NEW_ARRAY(context, int64_t, sim->program.streams.items[stream->index].counter_count),
        .semaphores = semaphores + (size_t)stream->core->id * SEMAPHORE_COUNT};
}

// A digest of what most often tells two trips apart: the events to come, and the buffers in use.
static uint64_t glance(const Simulator *sim) {
  enum { FACTOR = 1000003 };
  uint64_t digest = 0;
  for (const Event *event = sim->events; event < sim->events + sim->event_count; event++)
    digest += (uint64_t)fmin(event->ns - sim->now, 0x1p62);
  for (const Stream *stream = sim->streams; stream < sim->streams + stream_count(sim); stream++) {
    digest = digest * FACTOR + (stream->state == STREAM_WAITING ? stream->awaited_semaphore : -1);
    for (unsigned i = stream->oldest; i != stream->issued; i++)
      digest = digest * FACTOR + stream->flights[i % MAX_FLIGHTS].semaphore;
  }
  return digest;
}

static void set_anchor(Skipper *skipper, const Stream *leader) {
  skipper->leader = leader;
  skipper->at = leader->walker.at;
  skipper->glance = glance(skipper->sim);
  skipper->trips_left.count = 0;
  FOR_EACH_OPEN_LOOP(loop, &leader->walker)
  PUSH(skipper->sim->context, skipper->trips_left, walker_trips_left(&leader->walker, loop));
  snapshot_take(&skipper->before, skipper->sim, skipper->drifts);
}

// How often the leader can repeat what it did since the anchor; 0 unless just one loop has moved.
static int64_t periods_left(const Skipper *skipper) {
  const Walker *walker = &skipper->leader->walker;
  const int64_t *earlier = skipper->trips_left.items;
  int64_t periods = 0, moved = 0;
  FOR_EACH_OPEN_LOOP(loop, walker) {
    int64_t left = walker_trips_left(walker, loop), made = *earlier++ - left;
    moved += made != 0;
    periods = made > 0 ? left / made : periods;
  }
  return moved == 1 ? periods : 0;
}

// Runs until the simulation looks as it did at the anchor. Without that, the period has no events.
static Period find_period(Skipper *skipper, int64_t window) {
  Simulator *sim = skipper->sim;
  int comparisons = 0;
  Stream *stream = NULL;
  for (int64_t events = 1; events <= window && (stream = run_event(sim)); events++) {
    if (stream != skipper->leader || stream->walker.at != skipper->at ||
        comparisons == MOST_COMPARISONS)
      continue;
    int64_t most = periods_left(skipper);
    if (most < LEAST_PERIODS || most < LEAST_GAIN / events || glance(sim) != skipper->glance)
      continue;
    comparisons++;
    snapshot_take(&skipper->after, sim, skipper->drifts);
    if (snapshots_match(&skipper->before, &skipper->after))
      return (Period){events, most};
  }
  return (Period){0};
}

static int64_t gain_of(const Skipper *skipper, int counter) {
  return skipper->after.counters.items[counter].value -
         skipper->before.counters.items[counter].value;
}

// Between two powers of two a sum rounds alike after any shift by an even number of last bits. So
// a skip stops short of the next power, and gives the very times that running would.
static void keep_rounding(Skipper *skipper) {
  double start = skipper->before.now, shift = skipper->after.now - start;
  double latest = skipper->after.now;
  FOR_EACH (time, skipper->after.times)
    latest = later(latest, time->value);
  double power = start > 0 ? ldexp(2, ilogb(start)) : 0;
  Horizon *horizon = &skipper->horizon;
  if (latest >= power || shift <= 0) {
    *horizon = (Horizon){0, 1};
    return;
  }
  horizon->periods = min64(horizon->periods, (int64_t)((power - latest) / shift) - 1);
  if (fmod(shift, power * DBL_EPSILON) != 0) {
    horizon->periods = 0;
    horizon_need_multiple(horizon, 2);
  }
}

static void follow_drifts(Skipper *skipper, bool is_following) {
  Simulator *sim = skipper->sim;
  for (int id = 0; id < stream_count(sim); id++)
    sim->streams[id].walker.drift = is_following ? &skipper->drifts[id] : NULL;
}

// Runs a period between the two snapshots, and returns whether they match.
static bool run_period(Skipper *skipper, Period period) {
  snapshot_take(&skipper->before, skipper->sim, skipper->drifts);
  bool goes_on = run_events(skipper->sim, period.events);
  snapshot_take(&skipper->after, skipper->sim, skipper->drifts);
  return goes_on && snapshots_match(&skipper->before, &skipper->after);
}

static void suppose_slopes(Skipper *skipper) {
  skipper->slopes.count = 0;
  for (int i = 0; i < skipper->after.counters.count; i++) {
    int64_t *slope = skipper->after.counters.items[i].slope;
    if (slope)
      *slope = gain_of(skipper, i);
    PUSH(skipper->sim->context, skipper->slopes, gain_of(skipper, i));
  }
}

// Runs another period, supposing that each counter gains what it did in the last. If that leads to
// the same state and the same slopes, then by induction it does so up to the horizon.
static Horizon prove_period(Skipper *skipper, Period period) {
  Horizon *horizon = &skipper->horizon;
  *horizon = (Horizon){INT64_MAX, 1};
  suppose_slopes(skipper);
  follow_drifts(skipper, true);
  bool is_same = run_period(skipper, period);
  follow_drifts(skipper, false);
  if (!is_same)
    return (Horizon){0, horizon->multiple};
  int64_t most_count = (INT64_C(1) << 61) / skipper->sim->module->cores;
  for (int i = 0; i < skipper->after.counters.count; i++) {
    const Counter *counter = &skipper->after.counters.items[i];
    int64_t gain = gain_of(skipper, i);
    if (counter->slope && (*counter->slope != gain || skipper->slopes.items[i] != gain))
      horizon->periods = 0;
    horizon_keep_within(horizon, counter->value, gain, most_count);
  }
  keep_rounding(skipper);
  return *horizon;
}

static void skip(Skipper *skipper, Period period, int64_t periods) {
  Simulator *sim = skipper->sim;
  const Snapshot *before = &skipper->before, *after = &skipper->after;
  double period_ns = after->now - before->now, skipped_ns = period_ns * (double)periods;
  int64_t instructions = sim->report.instructions;
  for (int i = 0; i < after->counters.count; i++)
    *after->counters.items[i].place += gain_of(skipper, i) * periods;
  for (int i = 0; i < after->busy_times.count; i++) {
    const Amount *busy = &after->busy_times.items[i];
    *busy->place += (busy->value - before->busy_times.items[i].value) * (double)periods;
  }
  FOR_EACH (time, after->times) // some are listed twice
    *time->place = time->value + skipped_ns;
  sim->now += skipped_ns;
  sim->rules.skipped_work += sim->report.instructions - instructions;
  const SimHooks *hooks = &sim->options->hooks;
  if (hooks->on_slice)
    hooks->on_skip(hooks->data, after->now - sim->origin_ns, period_ns, periods);
  sim->skipped_periods = periods;
  run_events(sim, period.events);
  sim->skipped_periods = 0;
}

// Returns the events of the period that it skipped, or 0.
static int64_t try_to_skip(Skipper *skipper, Period period) {
  Horizon horizon = prove_period(skipper, period);
  while (horizon.multiple > 1 && horizon.periods < horizon.multiple &&
         period.most / horizon.multiple >= LEAST_PERIODS) {
    period = (Period){period.events * horizon.multiple, period.most / horizon.multiple};
    if (!run_period(skipper, period))
      return 0;
    horizon = prove_period(skipper, period);
  }
  if (horizon.periods <= TAIL_PERIODS)
    return 0;
  skip(skipper, period, horizon.periods - TAIL_PERIODS);
  return period.events;
}

void run_skipping_repeats(Simulator *sim) {
  Skipper skipper = {sim};
  if (sim->origin_ns) {
    create_drifts(&skipper);
    skip_stretches(sim, skipper.drifts);
  }
  int64_t window = FIRST_WINDOW;
  for (const Stream *leader = run_events(sim, window); leader; leader = run_event(sim)) {
    if (!skipper.drifts)
      create_drifts(&skipper);
    set_anchor(&skipper, leader);
    Period period = find_period(&skipper, window);
    int64_t events = period.events ? try_to_skip(&skipper, period) : 0;
    if (period.events) // to get past whatever ended the skip, or forbade it
      run_events(sim, events ? (TAIL_PERIODS + 2) * events : window);
    window = events ? max64(FIRST_WINDOW, 2 * events) : 2 * window;
  }
}
