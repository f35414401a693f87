#include "support/tasks.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

#include "support/numeric.h"

enum {
  MOST_TASK_THREADS = 16,
  // A search gives its next tasks sooner than a sleeping thread would wake.
  YIELDS_BEFORE_SLEEP = 300
};

typedef struct TaskList {
  HostTask *task;
  void *data;
  int count;
  Context **kept; // by task; NULL if their pools are not
  atomic_int next;
} TaskList;

typedef struct TeamMember {
  TaskTeam *team;
  pthread_t thread;
  const TaskList *list;
  int index; // of the task in hand
  Context *pool;
  bool has_failed;
} TeamMember;

struct TaskTeam {
  int size, started; // both count the caller, who is the first member
  TeamMember members[MOST_TASK_THREADS];
  bool is_busy; // with a list, so that any further one comes from a task
  pthread_mutex_t lock;
  pthread_cond_t has_changed;
  // These change under the lock.
  TaskList *list;
  atomic_int seats, seated; // how many more may join in the list, and how many are at it
  atomic_bool is_stopped;
};

int host_processors(void) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
    return CPU_COUNT(&allowed);
  return (int)max64(1, sysconf(_SC_NPROCESSORS_ONLN));
}

static void run_task(Context *pool, void *data) {
  const TeamMember *self = data;
  self->list->task(pool, self->list->data, self->index);
}

// It stops at its first failure, by which time every earlier task has been taken.
static void take_tasks(TeamMember *self, TaskList *list) {
  self->list = list;
  while (!self->has_failed && (self->index = atomic_fetch_add(&list->next, 1)) < list->count) {
    self->pool = self->pool ? self->pool : context_create();
    self->has_failed = !self->pool || !context_protect(self->pool, run_task, self);
    if (self->has_failed)
      return;
    if (list->kept) {
      list->kept[self->index] = self->pool;
      self->pool = NULL;
    } else {
      context_clear(self->pool);
    }
  }
}

static bool has_orders(const TaskTeam *team) { return team->seats || team->is_stopped; }
static bool is_idle(const TaskTeam *team) { return !team->seated; }

static void lock_when(TaskTeam *team, bool (*is_due)(const TaskTeam *)) {
  for (int i = 0; i < YIELDS_BEFORE_SLEEP && !is_due(team); i++)
    sched_yield();
  pthread_mutex_lock(&team->lock);
  while (!is_due(team))
    pthread_cond_wait(&team->has_changed, &team->lock);
}

static void unlock_changed(TaskTeam *team) {
  pthread_cond_broadcast(&team->has_changed);
  pthread_mutex_unlock(&team->lock);
}

static void *serve_team(void *data) {
  TeamMember *self = data;
  TaskTeam *team = self->team;
  for (lock_when(team, has_orders); !team->is_stopped; lock_when(team, has_orders)) {
    TaskList *list = team->list;
    team->seats--;
    team->seated++;
    pthread_mutex_unlock(&team->lock);
    take_tasks(self, list);
    pthread_mutex_lock(&team->lock);
    team->seats = 0; // no task is left
    team->seated--;
    unlock_changed(team);
  }
  pthread_mutex_unlock(&team->lock);
  return NULL;
}

static void stop_team(void *data) {
  TaskTeam *team = data;
  pthread_mutex_lock(&team->lock);
  team->is_stopped = true;
  unlock_changed(team);
  for (int i = 0; i < team->started; i++) {
    if (i)
      pthread_join(team->members[i].thread, NULL);
    context_destroy(team->members[i].pool);
  }
}

TaskTeam *task_team_create(Context *context, int threads) {
  TaskTeam *team = NEW(context, TaskTeam);
  *team = (TaskTeam){(int)min64(threads, MOST_TASK_THREADS), 1, .lock = PTHREAD_MUTEX_INITIALIZER,
                     .has_changed = PTHREAD_COND_INITIALIZER};
  context_defer(context, stop_team, team);
  return team;
}

int task_team_size(const TaskTeam *team) { return team ? team->size : 1; }

// A thread that cannot be started is not missed.
static void share_tasks(TaskTeam *team, TaskList *list, int threads) {
  for (; team->started < threads; team->started++) {
    TeamMember *member = &team->members[team->started];
    member->team = team;
    if (pthread_create(&member->thread, NULL, serve_team, member))
      break;
  }
  pthread_mutex_lock(&team->lock);
  team->list = list;
  team->seats = threads - 1;
  unlock_changed(team);
  take_tasks(team->members, list);
  pthread_mutex_lock(&team->lock);
  team->seats = 0;
  pthread_mutex_unlock(&team->lock);
  lock_when(team, is_idle);
  pthread_mutex_unlock(&team->lock);
}

static _Noreturn void fail_as(Context *context, Context *pool) {
  if (!pool)
    fail(context, NULL, NCC_OUT_OF_HOST_MEMORY, OUT_OF_MEMORY_MESSAGE);
  context_own(context, context_release, pool);
  const Diagnostic *error = context_error(pool);
  fail(context, &error->location, error->code, "%s", error->message);
}

// NULL if none has failed.
static const TeamMember *first_to_fail(const TeamMember *members, int count) {
  const TeamMember *first = NULL;
  for (const TeamMember *member = members; member < members + count; member++)
    if (member->has_failed && (!first || member->index < first->index))
      first = member;
  return first;
}

// Leaves the members ready for another list.
static void pass_on_failure(Context *context, TeamMember *members, int count) {
  const TeamMember *first = first_to_fail(members, count);
  if (!first)
    return;
  Context *failed = first->pool;
  for (TeamMember *member = members; member < members + count; member++) {
    if (member != first)
      context_destroy(member->pool);
    member->pool = NULL;
    member->has_failed = false;
  }
  fail_as(context, failed);
}

static void run_alone(Context *context, TaskList *list) {
  TeamMember self = {0};
  take_tasks(&self, list);
  pass_on_failure(context, &self, 1);
  context_destroy(self.pool);
}

static void run_list(Context *context, TaskTeam *team, TaskList *list, int threads) {
  if (!team || team->is_busy) {
    run_alone(context, list);
    return;
  }
  threads = (int)min64(min64(threads, list->count), team->size);
  team->is_busy = true;
  if (threads > 1)
    share_tasks(team, list, threads);
  else
    take_tasks(team->members, list);
  team->is_busy = false;
  pass_on_failure(context, team->members, team->started);
}

void run_tasks(Context *context, TaskTeam *team, HostTask *task, void *data, int count,
               int threads) {
  run_list(context, team, &(TaskList){task, data, count}, threads);
}

static void destroy_kept(void *data) {
  const TaskList *list = data;
  for (int i = 0; i < list->count; i++)
    context_destroy(list->kept[i]);
}

void run_lasting_tasks(Context *context, TaskTeam *team, HostTask *task, void *data, int count) {
  TaskList *list = NEW(context, TaskList);
  *list = (TaskList){task, data, count, NEW_ARRAY(context, Context *, count)};
  context_own(context, destroy_kept, list);
  run_list(context, team, list, count);
}
