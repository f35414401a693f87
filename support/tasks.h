// Independent tasks, on as many threads as pay for themselves.
#pragma once

#include "support/context.h"

// `scratch` is the task's own pool, and is freed when it ends.
typedef void HostTask(Context *scratch, void *data, int index);

// The processors that this thread may run on.
int host_processors(void);

// Runs tasks 0 to count - 1 in any order, on up to `threads` threads, this one among them. If some
// fail, this fails as the first of those did.
void run_tasks(Context *context, HostTask *task, void *data, int count, int threads);
// The same, but each task's pool lasts as long as `context`.
void run_lasting_tasks(Context *context, HostTask *task, void *data, int count, int threads);
