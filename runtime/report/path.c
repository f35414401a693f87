// The path is known only from its end, and there are too many slices to keep. But chains of
// blockers soon merge, so, as in a Viterbi decoder, the old part of the chain behind the latest
// slice is taken as final.
#include "runtime/report/path.h"

#include "support/isa_table.h"

#include <math.h>
#include <string.h>

enum { SLICES_PER_CORE = 1 << 14, FIRST_CAPACITY = 256 };

typedef struct Link {
  const BirStmt *stmt;
  double start_ns, end_ns;
  float table_load_ns;
  SimCause cause;
  int64_t blocker;
} Link;

// A period that stands for others too.
typedef struct Skip {
  double from_ns, to_ns, periods;
} Skip;

struct CriticalPath {
  Context *context;
  PathVisitor *visit;
  void *data;
  Link *links; // a ring of the slices from `oldest` on
  const Link **chain;
  int64_t capacity, most_capacity, oldest;
  int64_t latest; // the slice that is done last
  double latest_ns;
  double visited_ns;
  const BirStmt *visited; // the last statement that was
  VECTOR(Skip) skips;
  int next_skip;
  double skipped_ns; // the times here leave it out
};

const ActivityInfo *activity_info(Activity activity) {
  static const ActivityInfo table[ACTIVITY_COUNT] = {
      [ACTIVITY_COMPUTE] = {"compute", "engines computing"},
      [ACTIVITY_TRANSFER] = {"transfer", "DMA moving data"},
      [ACTIVITY_DMA_LATENCY] = {"dma_latency", "DMA latency"},
      [ACTIVITY_DMA_ISSUE] = {"dma_issue", "issuing DMAs"},
      [ACTIVITY_SEMAPHORE] = {"semaphore", "hand-offs between engines"},
      [ACTIVITY_PIPELINE] = {"pipeline", "an engine's own pipeline"},
      [ACTIVITY_TABLE_LOAD] = {"table_load", "activation table loads"},
      [ACTIVITY_CONTROL] = {"control", "barriers and sequencers"},
      [ACTIVITY_COLLECTIVE] = {"collective", "collectives"},
      [ACTIVITY_THROTTLE] = {"throttle", "power throttling"}};
  return &table[activity];
}

CriticalPath *path_create(Context *context, const BirModule *module, const Target *target,
                          PathVisitor *visit, void *data) {
  CriticalPath *path = NEW(context, CriticalPath);
  *path = (CriticalPath){context,      visit,
                         data,         .most_capacity = (int64_t)SLICES_PER_CORE * module->cores,
                         .latest = -1, .visited_ns = module_launch_ns(module, target)};
  return path;
}

static Link *link_at(const CriticalPath *path, int64_t index) {
  return &path->links[index & (path->capacity - 1)];
}

static Activity work_of(const BirStmt *stmt) {
  if (stmt->instruction.isa.engine == ENGINE_COLLECTIVE)
    return ACTIVITY_COLLECTIVE;
  if (opcode_info(stmt->instruction.isa.opcode)->cycles)
    return ACTIVITY_COMPUTE;
  Opcode opcode = stmt->instruction.isa.opcode;
  if (opcode_is_exchange(opcode))
    return ACTIVITY_COLLECTIVE;
  bool is_transfer = opcode_info(opcode)->engines == 1U << ENGINE_DMA;
  return is_transfer ? ACTIVITY_TRANSFER : ACTIVITY_CONTROL;
}

static Activity stall_before(const CriticalPath *path, const Link *link) {
  Activity work = work_of(link->stmt);
  Activity earlier = path->visited ? work_of(path->visited) : ACTIVITY_CONTROL;
  if (work == ACTIVITY_COLLECTIVE)
    return work;
  if (link->cause == CAUSE_THROTTLE)
    return ACTIVITY_THROTTLE;
  if (work == ACTIVITY_TRANSFER) {
    bool is_queued = earlier == ACTIVITY_TRANSFER && link->cause == CAUSE_ENGINE;
    return is_queued || link->cause == CAUSE_DMA_ISSUE ? ACTIVITY_DMA_ISSUE : ACTIVITY_DMA_LATENCY;
  }
  if (earlier == ACTIVITY_TRANSFER)
    return ACTIVITY_DMA_LATENCY;
  if (link->cause == CAUSE_SEMAPHORE)
    return ACTIVITY_SEMAPHORE;
  return work == ACTIVITY_CONTROL ? ACTIVITY_CONTROL : ACTIVITY_PIPELINE;
}

// What the skipped periods add to the piece from visited_ns to `ns`.
static double repeated_ns(CriticalPath *path, double ns) {
  double sum = 0;
  for (; path->next_skip < path->skips.count; path->next_skip++) {
    const Skip *skip = &path->skips.items[path->next_skip];
    sum += skip->periods * fmax(0, fmin(ns, skip->to_ns) - fmax(path->visited_ns, skip->from_ns));
    if (ns < skip->to_ns)
      break;
  }
  return sum;
}

static void visit_until(CriticalPath *path, const BirStmt *stmt, Activity activity, double ns) {
  if (ns <= path->visited_ns)
    return;
  path->visit(path->data, stmt, activity, path->visited_ns, ns + repeated_ns(path, ns));
  path->visited_ns = ns;
}

// Visits the slices before `limit` on the chain behind the latest, and forgets all before it.
static void settle(CriticalPath *path, int64_t limit) {
  int count = 0, recent = 0;
  for (int64_t index = path->latest; index >= path->oldest; index = link_at(path, index)->blocker) {
    path->chain[count++] = link_at(path, index);
    recent += index >= limit;
  }
  for (int i = count - 1; i >= recent; i--) {
    const Link *link = path->chain[i];
    double until = i ? fmin(link->end_ns, path->chain[i - 1]->start_ns) : link->end_ns;
    visit_until(path, link->stmt, stall_before(path, link), link->start_ns);
    visit_until(path, link->stmt, ACTIVITY_TABLE_LOAD,
                fmin(until, link->start_ns + link->table_load_ns));
    visit_until(path, link->stmt, work_of(link->stmt), until);
    path->visited = link->stmt;
  }
  path->oldest = limit;
}

// The ring does not wrap until it has its full size.
static void grow(CriticalPath *path) {
  int64_t capacity = path->capacity ? 2 * path->capacity : FIRST_CAPACITY;
  Link *links = NEW_ARRAY(path->context, Link, capacity);
  if (path->capacity)
    memcpy(links, path->links, path->capacity * sizeof *links);
  path->links = links;
  path->chain = NEW_ARRAY(path->context, const Link *, capacity);
  path->capacity = capacity;
}

void path_add(CriticalPath *path, const SimSlice *slice) {
  if (slice->index == path->capacity && path->capacity < path->most_capacity)
    grow(path);
  if (slice->index - path->oldest == path->capacity)
    settle(path, path->oldest + path->capacity / 2);
  *link_at(path, slice->index) = (Link){slice->stmt,
                                        slice->start_ns - path->skipped_ns,
                                        slice->end_ns - path->skipped_ns,
                                        (float)slice->table_load_ns,
                                        slice->cause,
                                        slice->blocker};
  if (slice->done_ns - path->skipped_ns > path->latest_ns) {
    path->latest = slice->index;
    path->latest_ns = slice->done_ns - path->skipped_ns;
  }
}

void path_skip(CriticalPath *path, double from_ns, double period_ns, int64_t periods) {
  from_ns -= path->skipped_ns;
  PUSH(path->context, path->skips, (Skip){from_ns, from_ns + period_ns, (double)periods});
  path->skipped_ns += period_ns * (double)periods;
}

void path_omit(CriticalPath *path, double ns) { path->skipped_ns += ns; }

void path_finish(CriticalPath *path) {
  settle(path, INT64_MAX);
  if (path->visited)
    visit_until(path, path->visited, ACTIVITY_PIPELINE, path->latest_ns);
}
