// The second program runs as a coroutine of the first: on a thread of its own, but only while the
// first waits for it. So custom operators never run at once.
#include "runtime/diff/lockstep.h"

#include "runtime/diff/probes.h"
#include "runtime/errors.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

// Cores interleave as their timing has it, so a reading may have to wait for the leader's.
typedef struct KeptReading {
  STAILQ_ENTRY(KeptReading) link;
  int probe;
  HostArray array;
  max_align_t data[];
} KeptReading;

typedef STAILQ_HEAD(, KeptReading) Backlog;

typedef struct Lockstep {
  Context *context, *follower_context;
  const ProgramRun *leader, *follower;
  ReadingVisitor *visit;
  void *data;
  pthread_t thread;
  sem_t leader_turn, follower_turn;
  Reading reading;   // the follower's latest; without an array if it only paused to show progress
  Backlog *backlogs; // the follower's, by core
  int cores;
  KeptReading *taken; // from a backlog, until the next is
  double fraction;
  bool has_ended, has_failed, is_abandoned;
} Lockstep;

static void await(sem_t *turn) {
  while (sem_wait(turn)) {
  } // a signal interrupted it
}

static void yield(Lockstep *self, Reading reading) {
  self->reading = reading;
  sem_post(&self->leader_turn);
  await(&self->follower_turn);
  if (self->is_abandoned)
    fail(self->follower_context, NULL, NCC_CANCELLED, "cancelled");
}

static Reading reading_of(const ProgramRun *run, int core, const char *prefix,
                          const HostArray *arrays) {
  return (Reading){probe_index(prefix), arrays, core / run->program->device_cores};
}

static void yield_reading(void *data, int core, const char *prefix, const HostArray *arrays) {
  Lockstep *self = data;
  if (probe_index(prefix) >= 0)
    yield(self, reading_of(self->follower, core, prefix, arrays));
}

static bool yield_progress(void *data, const char *stage, double fraction) {
  (void)stage;
  ((Lockstep *)data)->fraction = fraction;
  yield(data, (Reading){-1});
  return true;
}

static void run_follower(Context *context, void *data) {
  ProgramRun run = *((Lockstep *)data)->follower;
  Options options = *run.options;
  options.on_progress = yield_progress;
  options.progress_data = run.print_data = data;
  run.options = &options;
  run.take_print = yield_reading;
  run_on_host_arrays(context, run, NULL);
}

static void *follow(void *data) {
  Lockstep *self = data;
  await(&self->follower_turn);
  self->has_failed =
      self->is_abandoned || !context_protect(self->follower_context, run_follower, self);
  self->has_ended = true;
  sem_post(&self->leader_turn);
  return NULL;
}

static Reading next_reading(Lockstep *self) {
  while (!self->has_ended) {
    sem_post(&self->follower_turn);
    await(&self->leader_turn);
    if (self->has_failed)
      fail_like(self->context, self->follower_context);
    if (self->has_ended || !self->reading.array)
      send_progress(self->context, self->leader->options, "simulating", self->fraction);
    else
      return self->reading;
  }
  return (Reading){-1};
}

static void keep_reading(Lockstep *self, Reading reading) {
  size_t bytes = host_array_bytes(reading.array);
  KeptReading *kept = malloc(sizeof *kept + bytes);
  if (!kept)
    fail(self->context, NULL, NCC_OUT_OF_HOST_MEMORY, OUT_OF_MEMORY_MESSAGE);
  *kept = (KeptReading){.probe = reading.probe, *reading.array};
  kept->array.data = memcpy(kept->data, reading.array->data, bytes);
  STAILQ_INSERT_TAIL(&self->backlogs[reading.core], kept, link);
}

static Reading take_kept(Lockstep *self, int core) {
  free(self->taken);
  self->taken = STAILQ_FIRST(&self->backlogs[core]);
  if (!self->taken)
    return (Reading){-1};
  STAILQ_REMOVE_HEAD(&self->backlogs[core], link);
  return (Reading){self->taken->probe, &self->taken->array, core};
}

static Reading next_reading_of(Lockstep *self, int core) {
  Reading reading = take_kept(self, core);
  while (!reading.array && (reading = next_reading(self)).array && reading.core != core) {
    keep_reading(self, reading);
    reading.array = NULL;
  }
  return reading;
}

static void meet(void *data, int core, const char *prefix, const HostArray *arrays) {
  Lockstep *self = data;
  Reading reading = reading_of(self->leader, core, prefix, arrays);
  if (reading.probe >= 0)
    self->visit(self->data, (Reading[]){reading, next_reading_of(self, reading.core)});
}

static void dismiss(void *resource) {
  Lockstep *self = resource;
  self->is_abandoned = true;
  sem_post(&self->follower_turn);
  pthread_join(self->thread, NULL);
  sem_destroy(&self->leader_turn);
  sem_destroy(&self->follower_turn);
  context_destroy(self->follower_context);
  for (int core = 0; core < self->cores; core++)
    while (take_kept(self, core).array) {
    }
}

static void start_follower(Lockstep *self) {
  sem_init(&self->leader_turn, 0, 0);
  sem_init(&self->follower_turn, 0, 0);
  self->follower_context = context_create();
  if (!self->follower_context || pthread_create(&self->thread, NULL, follow, self)) {
    context_destroy(self->follower_context);
    fail(self->context, NULL, NCC_OUT_OF_HOST_MEMORY, "this computer cannot start another thread");
  }
  context_defer(self->context, dismiss, self);
}

static void lead(Context *context, void *data) {
  Lockstep *self = data;
  ProgramRun run = *self->leader;
  run.take_print = meet;
  run.print_data = self;
  self->cores = run.program->module->cores / run.program->device_cores;
  self->backlogs = NEW_ARRAY(context, Backlog, self->cores);
  for (int core = 0; core < self->cores; core++)
    STAILQ_INIT(&self->backlogs[core]);
  if (!self->has_ended)
    start_follower(self);
  run_on_host_arrays(context, run, NULL);
  for (int core = 0; core < self->cores; core++)
    for (Reading reading; (reading = take_kept(self, core)).array;)
      self->visit(self->data, (Reading[]){{-1}, reading});
  for (Reading reading; (reading = next_reading(self)).array;)
    self->visit(self->data, (Reading[]){{-1}, reading});
}

void run_in_lockstep(Context *context, const ProgramRun *runs, int count, ReadingVisitor *visit,
                     void *data) {
  Lockstep self = {context,        .leader = runs, .follower = runs + 1,
                   .visit = visit, .data = data,   .has_ended = count < 2};
  if (!context_protect(context, lead, &self))
    fail_again(context);
}
