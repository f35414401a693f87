#include "sim/machine/crew.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

#include "sim/machine/batch.h"
#include "sim/machine/memory.h"
#include "support/numeric.h"
#include "support/tasks.h"

enum {
  QUEUE_JOBS = 256,
  LOOKAHEAD_JOBS = 8,
  WORK_FOR_THREADS = 1 << 21,  // elements written: about a millisecond of work
  LEAST_SHARED_WORK = 1 << 11, // a smaller job takes longer to hand over than to do
  // How long a thread waits for a lane's own thread, then for a thread in the middle of a job.
  PATIENCE_NS = 30000,
  SPIN_NS = 150000,
  NAP_NS = 50000
};

typedef struct LaneProgress {
  _Alignas(128) _Atomic int64_t done;
  atomic_bool is_taken;
  _Alignas(128) _Atomic int64_t offered; // the batch that others may assist with, by its first job
  atomic_int assistants;
  Claims claims;
  Batch batch;
} LaneProgress;

typedef struct Worker {
  _Alignas(128) Crew *crew;
  int home;                     // its first lane; each `threads`-th after that is its own too
  int lane;                     // which of those it is on
  int64_t waiting_since;        // or 0
  int64_t left_at[MOST_LANES];  // where it last left each other lane
  int64_t assisted[MOST_LANES]; // the job of each that it last assisted with
  pthread_t thread;
} Worker;

struct Crew {
  LaneProgress progress[MOST_LANES];
  _Alignas(128) _Atomic int64_t submitted;
  atomic_bool is_dismissed;
  Worker workers[MOST_LANES];
  int threads, lane_count, started;
  int devices, teams;
  int64_t work;
  int64_t known_done; // by every lane, as the submitting thread last saw
  Lane *lanes;        // by worker
  Job *jobs;
};

static int64_t now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

// Nothing wakes a waiting thread, so nothing is spent on waking.
static void pause_since(int64_t *since) {
  if (!*since)
    *since = now_ns();
  else if (now_ns() - *since > SPIN_NS)
    nanosleep(&(struct timespec){0, NAP_NS}, NULL);
}

// The last job that is done by each `step`-th lane from `first` on.
static int64_t done_by(Crew *crew, int first, int step) {
  int64_t done = INT64_MAX;
  for (int i = first; i < crew->lane_count; i += step)
    done = min64(done, atomic_load_explicit(&crew->progress[i].done, memory_order_acquire));
  return done;
}

// A later job keeps its place in the queue for as long as a lane works on this one.
static void find_upcoming(Crew *crew, Lane *lane, const Job *job) {
  int64_t last = min64(job->number + LOOKAHEAD_JOBS, atomic_load(&crew->submitted));
  for (int64_t number = job->number + 1; number <= last && lane->upcoming.count < lane->count;
       number++) {
    const Job *later = &crew->jobs[number % QUEUE_JOBS];
    if (later->semantics.run == job->semantics.run && later->core == job->core)
      lane->upcoming.items[lane->upcoming.count++] = later;
  }
}

static void take_lane(Crew *crew, Lane *own, int lane, bool is_assisting) {
  own->index = lane / crew->teams;
  own->count = crew->lane_count / crew->teams;
  own->claims = &crew->progress[lane].claims;
  own->is_assisting = is_assisting;
  own->successor = NULL;
  own->companions.count = own->upcoming.count = 0;
}

static void run_for_lane(Worker *worker, int lane, bool is_assisting) {
  Crew *crew = worker->crew;
  const Batch *batch = &crew->progress[lane].batch;
  Lane *own = &crew->lanes[worker->home];
  take_lane(crew, own, lane, is_assisting);
  if (batch->jobs[0]->semantics.sharing == SHARE_PARTS)
    find_upcoming(crew, own, batch->jobs[batch->count - 1]);
  batch_run(own, batch);
}

// Processors differ in speed from one moment to the next, so equal shares would leave one idle.
static void run_with_assistants(Worker *worker, int lane) {
  LaneProgress *progress = &worker->crew->progress[lane];
  if (!batch_has_parts(&progress->batch)) {
    run_for_lane(worker, lane, false);
    return;
  }
  atomic_store_explicit(&progress->claims.all, 0, memory_order_relaxed);
  atomic_store_explicit(&progress->claims.assisted, 0, memory_order_relaxed);
  atomic_store_explicit(&progress->offered, progress->batch.jobs[0]->number, memory_order_release);
  run_for_lane(worker, lane, false);
  atomic_store(&progress->offered, 0);
  for (int64_t since = 0; atomic_load(&progress->assistants);)
    pause_since(&since);
}

static bool assist(Worker *worker, int lane) {
  LaneProgress *progress = &worker->crew->progress[lane];
  int64_t number = atomic_load(&progress->offered);
  if (!number || number == worker->assisted[lane])
    return false;
  worker->assisted[lane] = number;
  atomic_fetch_add(&progress->assistants, 1);
  if (atomic_load(&progress->offered) == number)
    run_for_lane(worker, lane, true);
  atomic_fetch_sub(&progress->assistants, 1);
  return true;
}

// Fills the lane's batch with its next jobs that are ready. Returns the last that it has visited.
static int64_t gather_batch(Crew *crew, int lane) {
  Batch *batch = &crew->progress[lane].batch;
  int team = lane % crew->teams;
  int64_t last = atomic_load(&crew->progress[lane].done), submitted = atomic_load(&crew->submitted);
  int64_t done = done_by(crew, team, crew->teams);
  for (batch->count = 0; last < submitted; last++) {
    const Job *job = &crew->jobs[(last + 1) % QUEUE_JOBS];
    if (job->device % crew->teams == team &&
        (job->after > done || !batch_add(batch, job, crew->lane_count / crew->teams)))
      break;
  }
  return last;
}

// Runs the lane's next jobs, if any are ready and no other thread has the lane.
static bool advance(Worker *worker, int lane) {
  Crew *crew = worker->crew;
  LaneProgress *progress = &crew->progress[lane];
  if (atomic_load_explicit(&progress->is_taken, memory_order_relaxed) ||
      atomic_load(&progress->done) == atomic_load(&crew->submitted) ||
      atomic_exchange_explicit(&progress->is_taken, true, memory_order_acquire))
    return false;
  int64_t last = gather_batch(crew, lane);
  bool is_ready = last > atomic_load(&progress->done);
  if (progress->batch.count)
    run_with_assistants(worker, lane);
  if (is_ready)
    atomic_store_explicit(&progress->done, last, memory_order_release);
  atomic_store_explicit(&progress->is_taken, false, memory_order_release);
  return is_ready;
}

// Takes a job of another lane. That moves data between caches, so a thread does it only after
// waiting, or for a lane that nobody else has advanced since it last did.
static bool help(Worker *worker, bool is_impatient) {
  Crew *crew = worker->crew;
  for (int lane = 0; lane < crew->lane_count; lane++) {
    bool is_abandoned = worker->left_at[lane] == atomic_load(&crew->progress[lane].done);
    bool is_own = lane % crew->threads == worker->home;
    if (!is_own && (is_impatient || is_abandoned) && advance(worker, lane)) {
      worker->left_at[lane] = atomic_load(&crew->progress[lane].done);
      return true;
    }
  }
  for (int lane = 0; lane < crew->lane_count; lane++)
    if (assist(worker, lane))
      return true;
  return false;
}

// A thread with several lanes stays on one while it can, since that device's data is in its cache.
static bool advance_own(Worker *worker) {
  const Crew *crew = worker->crew;
  int first = worker->lane;
  do {
    if (advance(worker, worker->lane))
      return true;
    worker->lane += crew->threads;
    worker->lane = worker->lane < crew->lane_count ? worker->lane : worker->home;
  } while (worker->lane != first);
  return false;
}

// Runs one job, or waits a moment.
static void work(Worker *worker) {
  int64_t waited = worker->waiting_since ? now_ns() - worker->waiting_since : 0;
  if (advance_own(worker) || help(worker, waited > PATIENCE_NS))
    worker->waiting_since = 0;
  else
    pause_since(&worker->waiting_since);
}

static void *worker_main(void *data) {
  Worker *worker = data;
  while (!atomic_load_explicit(&worker->crew->is_dismissed, memory_order_relaxed))
    work(worker);
  return NULL;
}

static void dismiss(void *resource) {
  Crew *crew = resource;
  atomic_store(&crew->is_dismissed, true);
  for (int i = 1; i < crew->started; i++)
    pthread_join(crew->workers[i].thread, NULL);
}

Crew *crew_create(Context *context, int threads, int devices) {
  Crew *crew = map_zeroed(context, sizeof(Crew));
  crew->threads = threads;
  crew->devices = devices;
  crew->lane_count = crew->started = crew->teams = 1;
  crew->lanes = allocate_scratch(context, sizeof(Lane));
  crew->jobs = map_zeroed(context, sizeof(Job));
  memset(crew->lanes[0].incidents, 0, sizeof crew->lanes[0].incidents);
  take_lane(crew, &crew->lanes[0], 0, false);
  crew->workers[0].crew = crew;
  return crew;
}

// A thread that cannot be started is not missed: the others take over its lane.
static void hire(Context *context, Crew *crew) {
  crew->threads = (int)min64(crew->threads > 0 ? crew->threads : host_processors(), MOST_LANES);
  if (crew->threads == 1)
    return;
  Lane *lanes = map_zeroed(context, crew->threads * (int64_t)sizeof(Lane));
  memcpy(lanes[0].incidents, crew->lanes[0].incidents, sizeof lanes[0].incidents);
  crew->lanes = lanes;
  crew->jobs = map_zeroed(context, QUEUE_JOBS * (int64_t)sizeof(Job));
  context_defer(context, dismiss, crew);
  // With more lanes than threads, one that runs out of work finds a whole device to take over.
  while (crew->lane_count < crew->threads ||
         (crew->lane_count < MOST_LANES && crew->devices % (2 * crew->lane_count) == 0))
    crew->lane_count *= 2;
  crew->teams = (int)gcd64(crew->lane_count, crew->devices); // so that each has as many
  for (int i = 0; i < crew->lane_count; i++)
    atomic_store(&crew->progress[i].done, atomic_load(&crew->submitted));
  for (; crew->started < crew->threads; crew->started++) {
    Worker *worker = &crew->workers[crew->started];
    *worker = (Worker){.crew = crew, .home = crew->started, .lane = crew->started};
    if (pthread_create(&worker->thread, NULL, worker_main, worker) != 0)
      break;
  }
}

void crew_count_work(Context *context, Crew *crew, int64_t elements) {
  if (elements >= LEAST_SHARED_WORK && crew->work < WORK_FOR_THREADS &&
      (crew->work += elements) >= WORK_FOR_THREADS)
    hire(context, crew);
}

bool crew_is_hired(const Crew *crew) { return crew->lane_count > 1; }

Lane *crew_own_lane(const Crew *crew) { return &crew->lanes[0]; }

void crew_complete(Crew *crew, int64_t number) {
  crew->workers[0].waiting_since = 0;
  while (crew->known_done < number && (crew->known_done = done_by(crew, 0, 1)) < number)
    work(&crew->workers[0]);
}

void crew_complete_all(Crew *crew) { crew_complete(crew, atomic_load(&crew->submitted)); }

// Alone, the caller runs each job at once, and so needs only one place.
static Job *place_of(const Crew *crew, int64_t number) {
  return &crew->jobs[crew_is_hired(crew) ? number % QUEUE_JOBS : 0];
}

Job *crew_reserve(Crew *crew) {
  int64_t number = atomic_load(&crew->submitted) + 1;
  crew_complete(crew, number - QUEUE_JOBS);
  Job *job = place_of(crew, number);
  job->number = number;
  job->after = 0;
  return job;
}

void crew_submit(Crew *crew) {
  int64_t number = atomic_load(&crew->submitted) + 1;
  atomic_store_explicit(&crew->submitted, number, memory_order_release);
  if (crew_is_hired(crew))
    return;
  atomic_store_explicit(&crew->progress[0].claims.all, 0, memory_order_relaxed);
  lane_run(&crew->lanes[0], place_of(crew, number));
  atomic_store_explicit(&crew->progress[0].done, number, memory_order_relaxed);
  crew->known_done = number;
}

Incident crew_incident(const Crew *crew, IncidentKind kind) {
  Incident first = {NULL};
  for (int i = 0; i < crew->started; i++)
    if (incident_precedes(crew->lanes[i].incidents[kind], first))
      first = crew->lanes[i].incidents[kind];
  return first;
}
