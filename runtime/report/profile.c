#include "runtime/report/profile.h"

#include "runtime/files/file.h"

#include <stdlib.h>
#include <string.h>

Profile profile_create(Context *context, const BirModule *module) {
  int count = module->stmt_count;
  Profile profile = {{NEW_ARRAY(context, StatementCost, count), count, count}};
  FOR_EACH (statement, profile.statements)
    statement->module = module;
  return profile;
}

void profile_add(Profile *profile, const SimSlice *slice) {
  StatementCost *statement = &profile->statements.items[slice->stmt->id];
  statement->stmt = slice->stmt;
  int64_t count = 1 + slice->repeats;
  statement->cost.instructions += count;
  statement->cost.busy_ns[slice->engine] += (double)count * (slice->end_ns - slice->start_ns);
  statement->cost.hbm_bytes += count * (slice->hbm_read_bytes + slice->hbm_write_bytes);
  statement->cost.flops += count * slice->flops;
}

void profile_add_path(Profile *profile, const BirStmt *stmt, Activity activity, double ns) {
  Cost *cost = &profile->statements.items[stmt->id].cost;
  cost->path_ns[activity] += ns;
  cost->time_ns += ns;
}

void cost_add(Cost *total, const Cost *part) {
  total->time_ns += part->time_ns;
  for (Activity activity = 0; activity < ACTIVITY_COUNT; activity++)
    total->path_ns[activity] += part->path_ns[activity];
  for (Engine engine = 0; engine < ENGINE_COUNT; engine++)
    total->busy_ns[engine] += part->busy_ns[engine];
  total->instructions += part->instructions;
  total->hbm_bytes += part->hbm_bytes;
  total->flops += part->flops;
}

void profile_add_run(Profile *sum, const Profile *run) {
  FOR_EACH (statement, run->statements) {
    if (!statement->stmt)
      continue;
    StatementCost *total = &sum->statements.items[statement->stmt->id];
    total->stmt = statement->stmt;
    cost_add(&total->cost, &statement->cost);
  }
}

// A transfer holds its queue however few of the DMA engines it uses, so queue time is scaled to
// theirs.
static void scale_to_one_core(Profile *profile, const SimReport *report) {
  double queues_ns = 0;
  FOR_EACH (statement, profile->statements)
    queues_ns += statement->cost.busy_ns[ENGINE_DMA];
  double dma_scale = queues_ns > 0 ? report->busy_ns[ENGINE_DMA] / queues_ns : 0;
  FOR_EACH (statement, profile->statements) {
    Cost *cost = &statement->cost;
    int cores = report->simulated_cores;
    for (Engine engine = 0; engine < ENGINE_COUNT; engine++)
      cost->busy_ns[engine] *= engine == ENGINE_DMA ? dma_scale : 1.0 / cores;
    cost->instructions = (cost->instructions + cores - 1) / cores;
    cost->hbm_bytes /= cores;
    cost->flops /= cores;
  }
}

static const Location *place_of(const StatementCost *statement) {
  static const Location nowhere = {0};
  return statement->stmt->location ? statement->stmt->location : &nowhere;
}

// An NKI instruction's own name ends its op's. Traces show that, but the profile is by source line.
static size_t length_without_label(const char *name) {
  const char *label = name ? strstr(name, " name=") : NULL;
  return label ? (size_t)(label - name) : name ? strlen(name) : 0;
}

static const Location *without_label(Context *context, const Location *place) {
  size_t length = length_without_label(place->op_name);
  if (!place->op_name || !place->op_name[length])
    return place;
  Location *plain = context_copy(context, place, 1, sizeof *place);
  plain->op_name = context_strndup(context, place->op_name, length);
  return plain;
}

static int compare_places(const Location *a, const Location *b) {
  if (a->line != b->line)
    return a->line < b->line ? -1 : 1;
  size_t left = length_without_label(a->op_name), right = length_without_label(b->op_name);
  int order = left && right ? memcmp(a->op_name, b->op_name, left < right ? left : right) : 0;
  if (order || left != right)
    return order ? order : left < right ? -1 : 1;
  return strcmp(a->file ? a->file : "", b->file ? b->file : "");
}

static int compare_statements(const void *left, const void *right) {
  const StatementCost *a = *(StatementCost *const *)left, *b = *(StatementCost *const *)right;
  if (a->module != b->module)
    return a < b ? -1 : 1;
  return compare_places(place_of(a), place_of(b));
}

// An op, with its statements.
typedef struct OpGroup {
  OpCost op;
  int first, end;
} OpGroup;

static int compare_groups(const void *left, const void *right) {
  const OpGroup *a = left, *b = right;
  double longer = a->op.cost.time_ns - b->op.cost.time_ns;
  return longer > 0 ? -1 : longer < 0 ? 1 : a->first - b->first;
}

// A rare branch may differ between the two, but has not run.
static void copy_costs(Profile *profile, const BirBlock *to, const BirBlock *from) {
  for (int i = 0; i < to->count; i++) {
    const BirStmt *stmt = to->items[i], *earlier = from->items[i];
    StatementCost *copy = &profile->statements.items[stmt->id];
    *copy = profile->statements.items[earlier->id];
    copy->stmt = copy->stmt ? stmt : NULL;
    for (int side = stmt->kind == BIR_BRANCH && stmt->branch.is_rare; bir_block(stmt, side); side++)
      copy_costs(profile, bir_block(stmt, side), bir_block(earlier, side));
  }
}

void profile_finish(Context *context, Profile *profile, const SimReport *report) {
  FOR_EACH (repeat, profile->repeats)
    copy_costs(profile, &repeat->skipped, &repeat->earlier);
  scale_to_one_core(profile, report);
  profile_find_ops(context, profile);
}

void profile_find_ops(Context *context, Profile *profile) {
  StatementCost **ran = NEW_ARRAY(context, StatementCost *, profile->statements.count);
  int count = 0;
  FOR_EACH (statement, profile->statements)
    if (statement->stmt)
      ran[count++] = statement;
  if (!count)
    return;
  qsort(ran, count, sizeof(StatementCost *), compare_statements);
  VECTOR(OpGroup) groups = {0};
  for (int i = 0; i < count; i++) {
    if (!i || compare_statements(&ran[i - 1], &ran[i]))
      PUSH(context, groups, (OpGroup){{without_label(context, place_of(ran[i]))}, i});
    cost_add(&groups.items[groups.count - 1].op.cost, &ran[i]->cost);
    groups.items[groups.count - 1].end = i + 1;
  }
  qsort(groups.items, groups.count, sizeof(OpGroup), compare_groups);
  FOR_EACH (group, groups) {
    for (int i = group->first; i < group->end; i++)
      ran[i]->op = profile->ops.count;
    PUSH(context, profile->ops, group->op);
    cost_add(&profile->total, &group->op.cost);
  }
}

// An op that is wholly hidden behind others is bound by the engine that it loads most.
const char *cost_bound(const Cost *cost) {
  if (cost->time_ns <= 0)
    return busiest_engine(cost->busy_ns) == ENGINE_DMA          ? "memory"
           : busiest_engine(cost->busy_ns) == ENGINE_COLLECTIVE ? "network"
                                                                : "compute";
  double compute = cost->path_ns[ACTIVITY_COMPUTE] + cost->path_ns[ACTIVITY_THROTTLE];
  double memory = cost->path_ns[ACTIVITY_TRANSFER];
  if (cost->path_ns[ACTIVITY_COLLECTIVE] > cost->time_ns / 2)
    return "network";
  double waiting = cost->time_ns - compute - memory;
  return waiting > compute && waiting > memory ? "waiting"
         : memory > compute                    ? "memory"
                                               : "compute";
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
  for (Engine engine = 0; engine < ENGINE_DMA; engine++)
    if (engine != ENGINE_SYNC && busy_ns[engine] > busy_ns[busiest])
      busiest = engine;
  return busiest;
}
