// trim_fills: a pad is a fill and then a store inside it. Where that is faster, the fill takes only
// the gaps that the store leaves.
#include "penguin/nest/borders.h"

#include <math.h>

#include "penguin/nest/edit.h"
#include "penguin/nest/plan.h"

typedef VECTOR(LoopNest *) Gaps;

static bool is_fill(const LoopNest *nest) {
  return nest->nodes.count == 2 && !nest->nodes.items[0].axes && nest_defines_tensor(nest);
}

// A copy of the fill that covers `first`, and moves as the store inside does along its axes up to
// `outer`. It takes one step less along that one.
static void add_gap(Context *context, Gaps *gaps, const LoopNest *fill, const LoopNest *inside,
                    int outer, Interval first) {
  if (first.low > first.high)
    return;
  LoopNest *gap = nest_clone(context, fill);
  Access *access = nest_store(gap)->access;
  *access = (Access){access->tensor, first.low};
  gap->axis_count = outer + 2;
  for (int axis = 0; axis < gap->axis_count; axis++) {
    bool is_run = axis > outer;
    int64_t extent = is_run ? first.high - first.low + 1 : inside->extents[axis] - (axis == outer);
    gap->extents[axis] = extent;
    access->strides[axis] = extent == 1 ? 0
                            : is_run    ? 1
                                        : nest_store(inside)->access->strides[axis];
  }
  nest_tidy(context, gap, gap->nodes.count - 1);
  PUSH(context, *gaps, gap);
}

// Fails unless the store walks forwards, and never back into what it has passed.
static bool find_gaps(Context *context, Gaps *gaps, const LoopNest *fill, const LoopNest *inside) {
  const Node *store = nest_store(inside);
  const Access *access = store->access;
  int64_t span = 1, elements = nest_volume(fill, nest_axes(fill));
  if (store->arg_count > 1 || store->dtype != nest_store(fill)->dtype ||
      access->tensor != nest_store(fill)->access->tensor || inside->axis_count == NEST_MAX_AXES)
    return false;
  for (int axis = last_axis(store->axes); axis >= 0; axis--) {
    int64_t stride = access->strides[axis];
    if (stride < span)
      return false;
    add_gap(context, gaps, fill, inside, axis,
            (Interval){access->offset + span, access->offset + stride - 1});
    span += stride * (inside->extents[axis] - 1);
  }
  add_gap(context, gaps, fill, inside, -1, (Interval){0, access->offset - 1});
  add_gap(context, gaps, fill, inside, -1, (Interval){access->offset + span, elements - 1});
  return true;
}

NestSite *find_inside(const Uses *uses, const Stmt *fill) {
  if (fill->kind != STMT_NEST || !is_fill(fill->nest))
    return NULL;
  const NestUses *own = uses_of(uses, nest_store(fill->nest)->access->tensor);
  if (own->writers.count != 2 || own->writers.items[0]->stmt != fill)
    return NULL;
  NestSite *inside = own->writers.items[1];
  FOR_EACH (reader, own->readers) {
    if ((*reader)->position <= inside->position)
      return NULL;
  }
  return inside->block == own->writers.items[0]->block ? inside : NULL;
}

// Whether only nests lie between the statement at `at` and the later one.
static bool follows_closely(const Block *block, int at, const Stmt *later) {
  while (block->items[at] != later && block->items[at]->kind == STMT_NEST)
    at++;
  return block->items[at] == later;
}

static double gaps_cost(Context *context, const Gaps *gaps, const CompileOptions *options) {
  double ns = 0;
  FOR_EACH (gap, *gaps)
    ns += nest_best_cost(context, *gap, options);
  return ns;
}

double border_cost(Context *context, const LoopNest *fill, const LoopNest *inside,
                   const CompileOptions *options) {
  Gaps gaps = {0};
  double ns = nest_best_cost(context, fill, options);
  return find_gaps(context, &gaps, fill, inside) ? fmin(ns, gaps_cost(context, &gaps, options))
                                                 : ns;
}

static Gaps worthwhile_gaps(Context *context, const Uses *uses, const Block *block, int at,
                            const CompileOptions *options) {
  const Stmt *stmt = block->items[at];
  const NestSite *inside = find_inside(uses, stmt);
  Gaps gaps = {0};
  bool is_faster =
      inside && follows_closely(block, at, inside->stmt) &&
      find_gaps(context, &gaps, stmt->nest, inside->stmt->nest) &&
      gaps_cost(context, &gaps, options) < nest_best_cost(context, stmt->nest, options);
  return is_faster ? gaps : (Gaps){0};
}

static void trim_block(Context *context, Function *function, const Uses *uses, Block *block,
                       const CompileOptions *options) {
  Block trimmed = {0};
  for (int at = 0; at < block->count; at++) {
    Stmt *stmt = block->items[at];
    for (int i = 0; stmt->kind != STMT_OP && stmt_block(stmt, i); i++)
      trim_block(context, function, uses, stmt_block(stmt, i), options);
    Gaps gaps = worthwhile_gaps(context, uses, block, at, options);
    FOR_EACH (gap, gaps) {
      PUSH(context, trimmed, stmt_create(context, function, STMT_NEST, stmt->location));
      trimmed.items[trimmed.count - 1]->nest = *gap;
    }
    if (!gaps.count)
      PUSH(context, trimmed, stmt);
  }
  *block = trimmed;
}

void trim_fills(Context *context, Function *function, const CompileOptions *options) {
  if (options->level < 1)
    return;
  Uses uses = uses_find(context, function);
  trim_block(context, function, &uses, &function->body, options);
}
