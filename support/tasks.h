// Independent tasks, on as many threads as pay for themselves.
#pragma once

#include "support/context.h"

// `pool` is the task's own.
typedef void HostTask(Context *pool, void *data, int index);

// Threads that wait for tasks, beside the one that gives them. NULL stands for that one alone.
// Tasks that a task gives its own team run on its thread.
typedef struct TaskTeam TaskTeam;

// The processors that this thread may run on.
int host_processors(void);

// Its threads start when they are first wanted, and stop as the innermost context_protect ends.
TaskTeam *task_team_create(Context *context, int threads);
int task_team_size(const TaskTeam *team);

// Runs tasks 0 to count - 1 in any order, on up to `threads` of the team. A task's pool is freed
// when it ends. If some fail, this fails as the first of those did.
void run_tasks(Context *context, TaskTeam *team, HostTask *task, void *data, int count,
               int threads);
// The same with a thread for each, but their pools last as long as `context`.
void run_lasting_tasks(Context *context, TaskTeam *team, HostTask *task, void *data, int count);
