// The critical path: the chain of instructions, each held up by the one before, that sets the time.
#pragma once

#include "sim/sim.h"

// What the path is doing at a moment. The stalls follow the two kinds of work.
typedef enum Activity {
  ACTIVITY_COMPUTE,
  ACTIVITY_TRANSFER,
  ACTIVITY_DMA_LATENCY,
  ACTIVITY_DMA_ISSUE,
  ACTIVITY_SEMAPHORE,
  ACTIVITY_PIPELINE,
  ACTIVITY_TABLE_LOAD,
  ACTIVITY_CONTROL,
  ACTIVITY_COLLECTIVE,
  ACTIVITY_THROTTLE,
  ACTIVITY_COUNT
} Activity;

typedef struct ActivityInfo {
  const char *key, *title;
} ActivityInfo;

const ActivityInfo *activity_info(Activity activity);

// Receives the run from launch to end in consecutive pieces. A stall goes to the one that waited.
typedef void PathVisitor(void *data, const BirStmt *stmt, Activity activity, double from_ns,
                         double to_ns);

typedef struct CriticalPath CriticalPath;

CriticalPath *path_create(Context *context, const BirModule *module, const Target *target,
                          PathVisitor *visit, void *data);
void path_add(CriticalPath *path, const SimSlice *slice);
// As SimHooks.on_skip. The visitor then gets longer pieces, at times that leave the skips out.
void path_skip(CriticalPath *path, double from_ns, double period_ns, int64_t periods);
// Leaves out time that has no slices.
void path_omit(CriticalPath *path, double ns);
void path_finish(CriticalPath *path);
