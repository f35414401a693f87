#include "support/tasks.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

#include "support/numeric.h"

enum { MOST_TASK_THREADS = 16 };

typedef struct TaskList {
  HostTask *task;
  void *data;
  int count;
  Context **kept; // by task; NULL if their pools are not
  atomic_int next;
} TaskList;

typedef struct TaskThread {
  TaskList *list;
  pthread_t thread;
  int index;        // of the task in hand; past the last once there are no more
  Context *scratch; // of that task, kept if it has failed
} TaskThread;

int host_processors(void) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
    return CPU_COUNT(&allowed);
  return (int)max64(1, sysconf(_SC_NPROCESSORS_ONLN));
}

static void run_task(Context *scratch, void *data) {
  const TaskThread *self = data;
  self->list->task(scratch, self->list->data, self->index);
}

// It stops at its first failure, by which time every earlier task has been taken.
static void *take_tasks(void *data) {
  TaskThread *self = data;
  while ((self->index = atomic_fetch_add(&self->list->next, 1)) < self->list->count) {
    self->scratch = context_create();
    if (!self->scratch || !context_protect(self->scratch, run_task, self))
      break;
    if (self->list->kept)
      self->list->kept[self->index] = self->scratch;
    else
      context_destroy(self->scratch);
    self->scratch = NULL;
  }
  return NULL;
}

static _Noreturn void fail_as(Context *context, Context *scratch) {
  if (!scratch)
    fail(context, NULL, NCC_OUT_OF_HOST_MEMORY, OUT_OF_MEMORY_MESSAGE);
  context_adopt(context, scratch);
  const Diagnostic *error = context_error(scratch);
  fail(context, &error->location, error->code, "%s", error->message);
}

// A thread that cannot be started is not missed.
static void run_list(Context *context, TaskList *list, int threads) {
  TaskThread all[MOST_TASK_THREADS] = {{list}}, *first = all;
  int started = 1, count = list->count;
  for (; started < min64(min64(threads, count), MOST_TASK_THREADS); started++) {
    all[started].list = list;
    if (pthread_create(&all[started].thread, NULL, take_tasks, &all[started]))
      break;
  }
  take_tasks(all);
  for (int i = 1; i < started; i++) {
    pthread_join(all[i].thread, NULL);
    first = all[i].index < first->index ? &all[i] : first;
  }
  for (int i = 0; i < started; i++)
    if (&all[i] != first)
      context_destroy(all[i].scratch);
  if (first->index < count)
    fail_as(context, first->scratch);
}

void run_tasks(Context *context, HostTask *task, void *data, int count, int threads) {
  run_list(context, &(TaskList){task, data, count}, threads);
}

static void destroy_kept(void *data) {
  const TaskList *list = data;
  for (int i = 0; i < list->count; i++)
    context_destroy(list->kept[i]);
}

void run_lasting_tasks(Context *context, HostTask *task, void *data, int count, int threads) {
  TaskList *list = NEW(context, TaskList);
  *list = (TaskList){task, data, count, NEW_ARRAY(context, Context *, count)};
  context_own(context, destroy_kept, list);
  run_list(context, list, threads);
}
