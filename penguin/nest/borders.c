// trim_fills: a pad is a fill and then a store inside it. Where that is faster, the fill takes only
// the gaps that the store leaves.
#include "penguin/nest/edit.h"
#include "penguin/nest/plan.h"
#include "penguin/nest/uses.h"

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

// The nest that stores inside the fill at `at` before anything reads it, or NULL.
static const LoopNest *find_inside(const Uses *uses, const Block *block, int at) {
  const Stmt *fill = block->items[at];
  const NestUses *own = uses_of(uses, nest_store(fill->nest)->access->tensor);
  if (own->writers.count != 2 || own->writers.items[0]->stmt != fill)
    return NULL;
  const NestSite *inside = own->writers.items[1];
  FOR_EACH (reader, own->readers) {
    if ((*reader)->position <= inside->position)
      return NULL;
  }
  while (at < block->count && block->items[at]->kind == STMT_NEST)
    if (block->items[at++] == inside->stmt)
      return inside->stmt->nest;
  return NULL;
}

static Gaps worthwhile_gaps(Context *context, const Uses *uses, const Block *block, int at,
                            const CompileOptions *options) {
  const Stmt *stmt = block->items[at];
  const LoopNest *inside =
      stmt->kind == STMT_NEST && is_fill(stmt->nest) ? find_inside(uses, block, at) : NULL;
  Gaps gaps = {0};
  if (!inside || !find_gaps(context, &gaps, stmt->nest, inside))
    return (Gaps){0};
  double ns = 0;
  FOR_EACH (gap, gaps)
    ns += nest_best_cost(context, *gap, options);
  return ns < nest_best_cost(context, stmt->nest, options) ? gaps : (Gaps){0};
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
