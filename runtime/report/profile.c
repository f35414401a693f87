#include "runtime/report/profile.h"

#include "runtime/files/file.h"

#include <stdlib.h>
#include <string.h>

Profile profile_create(Context *context, const BirModule *module) {
  return (Profile){NEW_ARRAY(context, OpCost, module->stmt_count), module->stmt_count, -1};
}

// Every core runs the same program, so the first stands for all.
void profile_add(Profile *profile, const SimSlice *slice) {
  static const Location nowhere = {0};
  if (slice->core)
    return;
  OpCost *cost = &profile->statements[slice->stmt->id];
  if (!cost->instructions++)
    cost->location = slice->stmt->location ? slice->stmt->location : &nowhere;
  cost->busy_ns[slice->engine] += slice->end_ns - slice->start_ns;
  cost->hbm_bytes += slice->hbm_read_bytes + slice->hbm_write_bytes;
  cost->flops += slice->flops;
  if (profile->reached_ns < 0) // the launch belongs to no op
    profile->reached_ns = slice->issue_ns;
  if (slice->start_ns > profile->reached_ns)
    cost->idle_ns += slice->start_ns - profile->reached_ns;
  if (slice->end_ns > profile->reached_ns) {
    cost->time_ns += slice->end_ns - profile->reached_ns;
    profile->reached_ns = slice->end_ns;
  }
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
  total->idle_ns += part->idle_ns;
  for (Engine engine = 0; engine < ENGINE_COUNT; engine++)
    total->busy_ns[engine] += part->busy_ns[engine];
  total->instructions += part->instructions;
  total->hbm_bytes += part->hbm_bytes;
  total->flops += part->flops;
}

OpCosts profile_ops(Context *context, const Profile *profile) {
  OpCost *costs = NEW_ARRAY(context, OpCost, profile->statement_count);
  int count = 0;
  for (int i = 0; i < profile->statement_count; i++)
    if (profile->statements[i].instructions)
      costs[count++] = profile->statements[i];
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
  if (2 * cost->idle_ns > cost->time_ns)
    return "waiting";
  return busiest_engine(cost->busy_ns) == ENGINE_DMA ? "memory" : "compute";
}
