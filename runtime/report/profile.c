#include "runtime/report/profile.h"

#include "runtime/files/file.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

Profile profile_create(Context *context, const BirModule *module) {
  return (Profile){NEW_ARRAY(context, OpCost, module->stmt_count), module->stmt_count};
}

// Every core runs the same program, so the first stands for all.
void profile_add(Profile *profile, const SimSlice *slice) {
  static const Location nowhere = {0};
  if (slice->core)
    return;
  OpCost *cost = &profile->statements[slice->stmt->id];
  if (!cost->instructions++) {
    cost->location = slice->stmt->location ? slice->stmt->location : &nowhere;
    cost->first_ns = slice->issue_ns;
  }
  cost->last_ns = slice->done_ns;
  cost->busy_ns[slice->engine] += slice->end_ns - slice->start_ns;
  cost->hbm_bytes += slice->hbm_read_bytes + slice->hbm_write_bytes;
  cost->flops += slice->flops;
}

// Slices come in no order across engines, and there are too many to keep. So a statement's work is
// spread evenly from its first execution to its last, and a sweep over those spans shares each
// moment among the statements then open, by their rates of work.
typedef struct Edge {
  double ns;
  int sign; // 1 where a span opens, and -1 where it closes
  OpCost *cost;
} Edge;

typedef struct Sweep {
  int open;
  double rate, engine_rates[ENGINE_COUNT];
  double earned[BOUND_COUNT]; // the share so far of a statement that was always open, at rate 1
} Sweep;

static int compare_edges(const void *left, const void *right) {
  const Edge *a = left, *b = right;
  return a->ns < b->ns ? -1 : a->ns > b->ns ? 1 : b->sign - a->sign;
}

static void cross_edge(Sweep *sweep, const Edge *edge) {
  static const double LEAST_RATE = 1e-3; // so that a statement that only waits gets its time too
  OpCost *cost = edge->cost;
  double span = fmax(cost->last_ns - cost->first_ns, 1), rate = LEAST_RATE;
  for (Engine engine = 0; engine < ENGINE_COUNT; engine++) {
    rate += cost->busy_ns[engine] / span;
    sweep->engine_rates[engine] += edge->sign * cost->busy_ns[engine] / span;
  }
  sweep->rate += edge->sign * rate;
  sweep->open += edge->sign;
  for (Bound bound = 0; bound < BOUND_COUNT; bound++) {
    cost->bound_ns[bound] -= edge->sign * rate * sweep->earned[bound];
    cost->time_ns -= edge->sign * rate * sweep->earned[bound];
  }
}

static Bound current_bound(const Sweep *sweep) {
  Engine busiest = busiest_engine(sweep->engine_rates);
  if (sweep->engine_rates[busiest] < 0.5)
    return BOUND_WAITING;
  return busiest == ENGINE_DMA ? BOUND_MEMORY : BOUND_COMPUTE;
}

static void share_time(Context *context, OpCost *costs, int count) {
  Edge *edges = NEW_ARRAY(context, Edge, 2 * (size_t)count);
  for (int i = 0; i < count; i++) {
    edges[i] = (Edge){costs[i].first_ns, 1, &costs[i]};
    edges[count + i] = (Edge){fmax(costs[i].first_ns, costs[i].last_ns), -1, &costs[i]};
  }
  qsort(edges, 2 * (size_t)count, sizeof *edges, compare_edges);
  Sweep sweep = {0};
  for (int i = 0; i < 2 * count; i++) {
    double passed = i ? edges[i].ns - edges[i - 1].ns : 0;
    if (sweep.open) {
      sweep.earned[current_bound(&sweep)] += passed / sweep.rate;
    } else { // a gap goes to the statement that waited through it
      edges[i].cost->bound_ns[BOUND_WAITING] += passed;
      edges[i].cost->time_ns += passed;
    }
    cross_edge(&sweep, &edges[i]);
  }
}

// A transfer holds its queue however few of the DMA engines it uses.
static void scale_to_dma_engines(OpCost *costs, int count, double engines_busy_ns) {
  double queues_busy_ns = 0;
  for (int i = 0; i < count; i++)
    queues_busy_ns += costs[i].busy_ns[ENGINE_DMA];
  for (int i = 0; i < count && queues_busy_ns > 0; i++)
    costs[i].busy_ns[ENGINE_DMA] *= engines_busy_ns / queues_busy_ns;
}

static int compare_places(const void *left, const void *right) {
  const Location *a = ((const OpCost *)left)->location, *b = ((const OpCost *)right)->location;
  if (a->line != b->line)
    return a->line < b->line ? -1 : 1;
  return strcmp(a->op_name ? a->op_name : "", b->op_name ? b->op_name : "");
}

static int compare_times(const void *left, const void *right) {
  const OpCost *a = left, *b = right;
  return a->time_ns > b->time_ns ? -1 : a->time_ns < b->time_ns ? 1 : compare_places(a, b);
}

static void merge(OpCost *total, const OpCost *part) {
  total->time_ns += part->time_ns;
  total->first_ns = fmin(total->first_ns, part->first_ns);
  total->last_ns = fmax(total->last_ns, part->last_ns);
  for (Bound bound = 0; bound < BOUND_COUNT; bound++)
    total->bound_ns[bound] += part->bound_ns[bound];
  for (Engine engine = 0; engine < ENGINE_COUNT; engine++)
    total->busy_ns[engine] += part->busy_ns[engine];
  total->instructions += part->instructions;
  total->hbm_bytes += part->hbm_bytes;
  total->flops += part->flops;
}

OpCosts profile_ops(Context *context, const Profile *profile, const SimReport *report) {
  OpCost *costs = NEW_ARRAY(context, OpCost, profile->statement_count);
  int count = 0;
  for (int i = 0; i < profile->statement_count; i++)
    if (profile->statements[i].instructions)
      costs[count++] = profile->statements[i];
  scale_to_dma_engines(costs, count, report->busy_ns[ENGINE_DMA]);
  share_time(context, costs, count);
  qsort(costs, count, sizeof *costs, compare_places);
  OpCosts ops = {costs, 0, count};
  for (int i = 0; i < count; i++) {
    if (ops.count && !compare_places(&costs[ops.count - 1], &costs[i]))
      merge(&costs[ops.count - 1], &costs[i]);
    else
      costs[ops.count++] = costs[i];
  }
  qsort(costs, ops.count, sizeof *costs, compare_times);
  return ops;
}

const char *op_title(Context *context, const Location *location) {
  if (location && location->op_name && *location->op_name)
    return location->op_name;
  return location && location->line ? context_format(context, "line %d", location->line)
                                    : "(no source op)";
}

const char *op_source(Context *context, const Location *location) {
  if (!location || (!location->source_file && !location->file))
    return NULL;
  bool is_users = location->source_file;
  return context_format(context, "%s:%d",
                        path_basename(is_users ? location->source_file : location->file),
                        is_users ? location->source_line : location->line);
}

Engine busiest_engine(const double busy_ns[ENGINE_COUNT]) {
  Engine busiest = ENGINE_DMA;
  for (Engine engine = 0; engine < ENGINE_SYNC; engine++)
    if (busy_ns[engine] > busy_ns[busiest])
      busiest = engine;
  return busiest;
}

const char *op_bound(const OpCost *cost) {
  static const char *const names[BOUND_COUNT] = {
      [BOUND_COMPUTE] = "compute", [BOUND_MEMORY] = "memory", [BOUND_WAITING] = "waiting"};
  Bound most = 0;
  for (Bound bound = 0; bound < BOUND_COUNT; bound++)
    if (cost->bound_ns[bound] > cost->bound_ns[most])
      most = bound;
  return names[most];
}
