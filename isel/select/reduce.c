// Reductions, which work along whole axes.
#include <string.h>

#include "isel/select/across.h"
#include "isel/select/emitter.h"
#include "isel/select/search.h"
#include "penguin/nest/edit.h"
#include "support/numeric.h"

enum {
  MOST_GROUPED = 16,
  MOST_LISTED = 256,
  MOST_FOLDED_AXES = 3,
  LEAST_FUSED_ROW = 64,
  LEAST_LONE_ROW = 512,
  LEAST_PARTITIONS_WORTH_USING = 16
};

static DType accumulator_type(const Node *node) {
  bool rounds = node->op == SCALAR_ADD || node->op == SCALAR_MULTIPLY;
  return dtype_is_fp8(node->dtype) || (rounds && dtype_is_float(node->dtype)) ? DTYPE_F32
                                                                              : node->dtype;
}

void emit_fold(Emitter *e, const Fold *fold, const Layout *layout, const Tile *value) {
  ScalarOp op = fold->node->op;
  AluOp alu = alu_for(op, accumulator_type(fold->node));
  Work work = {OPCODE_TENSOR_REDUCE, ENGINE_VECTOR, {.reduce = {alu}}, layout, {value},
               {fold->total},        fold->along};
  if (!value->tensor)
    work.ins[0] = as_buffer(e, value, value->dtype, layout);
  if (alu == ALU_COUNT) {
    work.opcode = OPCODE_ROUTINE;
    work.engine = ENGINE_GPSIMD;
    work.attributes.routine = (RoutineAttributes){ROUTINE_REDUCE, routine_for(op)};
  }
  // The Scalar engine can take a sum only if it has one row.
  work.is_one_row = alu == ALU_ADD && e->nest->schedule.engines == ENGINES_PREFER_SCALAR &&
                    frame_volume(e, fold->along) >= LEAST_LONE_ROW;
  emit_work(e, &work);
}

// The one other user of a folded value, if it only narrows it; else the value itself.
static const Node *kept_form(const Emitter *e, const Node *node) {
  FOR_EACH (user, e->nest->nodes) {
    if (node->users == 2 && user->kind == NODE_MAP && user->op == SCALAR_CONVERT &&
        arg_of(e, user, 0) == node && is_engine_float(user->dtype) && node->dtype == DTYPE_F32 &&
        node->op != SCALAR_SELECT)
      return user;
  }
  return node;
}

// The Vector and Scalar engines can fold a row as they compute it, before it is rounded to a
// narrow type. A row that comes from PSUM in pieces is folded piece by piece.
static void fold_as_produced(Emitter *e, const Fold *fold, const Node *source,
                             const Layout *layout) {
  const Frame *outer = e->frame;
  const Node *kept = kept_form(e, source), *oversized = find_oversized(e, source, layout);
  // If only the fold needs the rows, each overwrites the last, in a narrow type.
  bool is_discarded = source->users == 1 && arg_of(e, fold->node, 0)->users == 1 &&
                      source->op != SCALAR_SELECT && !oversized;
  const Tile *out = is_discarded ? tile_create(e, DTYPE_BF16, layout, fold->along)
                                 : tile_create(e, kept->dtype, layout, source->axes);
  const Tile *total = fold->total;
  Fold piece = *fold;
  bool is_masked = can_fold_as_masked(e, source, layout, fold->node->op);
  if (oversized) {
    emit_copy(e, layout, tile_constant(e, fold_identity(fold->node->op, total->dtype)), total);
    narrow_to_psum(e, oversized, layout);
    piece.total = tile_create(e, total->dtype, layout, total->axes);
  }
  if (is_masked)
    mask_and_fold(e, source, layout, out, &piece);
  else
    produce_and_fold(e, source, layout, out, &piece);
  if (oversized)
    emit_binary(e, fold->node->op, total->dtype, layout, total, piece.total, total);
  close_frames(e, outer);
  if (!is_discarded)
    remember(e, kept, out);
}

void fold_frame(Emitter *e, const Node *node, const Layout *layout, AxisSet along,
                const Tile *out) {
  const Node *arg = arg_of(e, node, 0), *source = widened_value(e, arg);
  Fold fold = {node, along, out};
  AxisSet live = live_axes(e, along);
  bool is_one_long_row = live && !(live & (live - 1)) && frame_volume(e, live) >= LEAST_FUSED_ROW;
  if (is_one_long_row && is_engine_float(source->dtype) && out->dtype == DTYPE_F32 &&
      source->axes == (out->axes | along) && !recall(e, source, layout) &&
      (can_fold_as_produced(e, source, layout, node->op) ||
       can_fold_as_masked(e, source, layout, node->op)))
    fold_as_produced(e, &fold, source, layout);
  else if (!fold_by_search(e, &fold, layout))
    emit_fold(e, &fold, layout, evaluate(e, arg, layout));
}

// Reductions that share one loop over the pieces of their axes.
typedef struct FoldGroup {
  AxisSet along;
  const Layout *layout; // of the results
  Layout source;        // of what they fold
  int across;           // the reduced axis that is the source's lead, or -1
  bool has_loops;
  int64_t listed; // if not 0, each of this many pieces keeps its own total until the last
  int count;
  struct GroupMember {
    const Node *node;
    const Tile *total; // in `source`, unless it is summed by matmuls
    bool is_by_matmul;
  } members[MOST_GROUPED];
} FoldGroup;

static bool is_one_piece(const Emitter *e, const Node *node) {
  FOR_EACH_AXIS (axis, node->along) {
    if (e->nest->schedule.tiles[axis] < e->nest->extents[axis])
      return false;
  }
  return __builtin_popcount(node->along) <= MOST_FOLDED_AXES;
}

// For few results or a slow-moving reduced axis, each partition folds its share of that axis.
// An operand that only repeats along it has no shares.
static int axis_for_partitions(const Emitter *e, const Node *node, const Layout *layout) {
  AxisSet varying = node->along & arg_of(e, node, 0)->axes;
  if (!e->nest->schedule.fold_across_partitions)
    return -1;
  if ((layout->rank == 1 || can_fold_quadrants(e, node, layout)) &&
      has_axis(nest_along(e->nest, NODE_REDUCE), layout_lead(layout)))
    return has_axis(varying, layout_lead(layout)) ? layout_lead(layout) : -1;
  FOR_EACH_AXIS (axis, node->along & layout_axes(layout) ? 0 : varying) {
    if (e->nest->extents[axis] >= LEAST_PARTITIONS_WORTH_USING)
      return axis;
  }
  return -1;
}

// Marks the nodes that cannot be computed until the reductions under way have ended.
static void mark_waiting(const Emitter *e, bool *must_wait) {
  memcpy(must_wait, e->is_folding, e->nest->nodes.count * sizeof(bool));
  nest_mark_dependents(e->nest, must_wait);
}

static bool can_join(const Emitter *e, const FoldGroup *group, const Node *node) {
  const Node *first = group->members[0].node;
  if (node->kind != NODE_REDUCE || node->along != first->along ||
      arg_of(e, node, 0)->axes != arg_of(e, first, 0)->axes || recall(e, node, group->layout))
    return false;
  bool must_wait[NEST_MAX_NODES], needs_it[NEST_MAX_NODES] = {0};
  mark_waiting(e, must_wait);
  needs_it[index_of(e, node)] = true;
  nest_mark_dependents(e->nest, needs_it);
  for (int i = 0; i < group->count; i++)
    if (needs_it[index_of(e, group->members[i].node)])
      return false;
  return !must_wait[index_of(e, node)];
}

// Whether one instruction for each row gives the totals, with no earlier ones to add to.
static bool is_direct(const Emitter *e, const FoldGroup *group) {
  return !group->has_loops &&
         (group->across < 0 || (e->nest->extents[group->across] == group->source.sizes[0] &&
                                group->along != axis_bit(group->across)));
}

// Adding up a few pieces at the end lets one engine fold them while the other moves on.
static int64_t pieces_to_list(const Emitter *e, const FoldGroup *group, const Node *node) {
  int axis = first_axis(group->along);
  if (axis < 0)
    return 0;
  int64_t pieces = ceil_div(e->nest->extents[axis], e->nest->schedule.tiles[axis]);
  return group->along == axis_bit(axis) && group->across < 0 && group->has_loops &&
                 !nest_count(e->nest, NODE_CONTRACT) && e->nest->axis_count < NEST_MAX_AXES &&
                 pieces * free_volume(e, group->layout, node->axes) <= MOST_LISTED
             ? pieces
             : 0;
}

// The list runs along an axis that the nest does not have.
static AxisSet list_axis(const Emitter *e, const FoldGroup *group) {
  return axis_bit(group->listed ? e->nest->axis_count : -1);
}

static void add_member(Emitter *e, FoldGroup *group, const Node *node) {
  struct GroupMember *member = &group->members[group->count++];
  member->node = node;
  member->is_by_matmul = group->source.rank == 1 && group->along == axis_bit(group->across) &&
                         can_sum_by_matmul(e, node, node->dtype, group->layout);
  const Layout *layout = member->is_by_matmul ? group->layout : &group->source;
  // Whole tiles are folded into the totals twice as fast if those are in PSUM.
  bool is_in_psum = e->nest->schedule.invariant_in_psum &&
                    group->along == axis_bit(group->across) && !member->is_by_matmul &&
                    accumulator_type(node) == DTYPE_F32;
  member->total =
      tile_create_ordered(e, is_in_psum ? MEMORY_PSUM : MEMORY_SBUF, accumulator_type(node), layout,
                          node->axes | list_axis(e, group), NULL);
  if (member->is_by_matmul ? group->has_loops : !is_direct(e, group) && !group->listed)
    emit_copy(e, layout, tile_constant(e, fold_identity(node->op, member->total->dtype)),
              member->total);
  e->is_folding[index_of(e, node)] = true;
}

// Later passes over the rows then find them on the chip, though all else is computed in pieces.
static void load_whole_rows(Emitter *e, const FoldGroup *group) {
  NodeKind whole = nest_count(e->nest, NODE_PAD) ? NODE_PAD : NODE_LOAD; // its load may overreach
  FOR_EACH (node, e->nest->nodes) {
    if (node->kind == whole && (whole == NODE_PAD || !node->arg_count) &&
        node->axes == arg_of(e, group->members[0].node, 0)->axes)
      evaluate(e, node, &group->source);
  }
}

static void open_pieces(Emitter *e, const FoldGroup *group) {
  const Frame *outer = e->frame;
  int64_t row_trips = innermost_trips(e);
  widen(e, group->along);
  if (e->nest->schedule.resident && !nest_count(e->nest, NODE_CONTRACT))
    load_whole_rows(e, group);
  FOR_EACH_AXIS (axis, group->has_loops ? group->along : 0) {
    bool is_inner = __builtin_popcount(group->along >> axis) <= MOST_FOLDED_AXES;
    int64_t step = layout_step(&group->source, axis), tile = e->nest->schedule.tiles[axis];
    narrow(e, axis, is_inner ? round_up(tile, step) : step);
  }
  if (e->frame->trips > outer->trips && !nest_count(e->nest, NODE_CONTRACT)) {
    row_trips = (int64_t)e->frame->trips; // pieces overlap each other as tiles do
    e->frame->trips_per_tile = outer->trips_per_tile;
  }
  e->row_trips = e->row_trips ? min64(e->row_trips, row_trips) : row_trips;
}

static void fold_piece(Emitter *e, const FoldGroup *group, const struct GroupMember *member) {
  const Node *node = member->node, *arg = arg_of(e, node, 0);
  const Layout *layout = &group->source;
  AxisSet across = axis_bit(group->across), within = group->along & ~across;
  const Tile *total = member->total;
  if (member->is_by_matmul) {
    const Tile *value = evaluate(e, arg, layout);
    sum_by_matmul(e, as_buffer(e, value, value->dtype, layout), total, group->has_loops);
  } else if (group->listed) {
    int axis = first_axis(within);
    Tile *entry = tile_clone(e, total);
    entry->axes = node->axes;
    entry->offset = affine_floor_div(e->context, range_of(e, axis)->start, size_of(e, axis));
    fold_frame(e, node, layout, within, entry);
  } else if (is_direct(e, group)) {
    Tile *out = tile_clone(e, total);
    out->axes |= across;
    FOR_EACH_AXIS (axis, across)
      out->ranges[axis] = range_of(e, axis);
    fold_frame(e, node, layout, within, out);
  } else if (within) {
    const Tile *partial = tile_create(e, total->dtype, layout, node->axes | across);
    fold_frame(e, node, layout, within, partial);
    emit_binary(e, node->op, total->dtype, layout, total, partial, total);
  } else {
    emit_binary(e, node->op, total->dtype, layout, total, evaluate(e, arg, layout), total);
  }
}

static const Tile *finish_member(Emitter *e, const FoldGroup *group,
                                 const struct GroupMember *member) {
  const Tile *total = member->total;
  if (group->listed) {
    total = tile_create(e, total->dtype, group->layout, member->node->axes);
    emit_fold(e, &(Fold){member->node, list_axis(e, group), total}, group->layout, member->total);
  }
  if (group->across >= 0 && !member->is_by_matmul)
    total = fold_partitions(e, member->node, as_stored(e, total, total->dtype, &group->source),
                            group->layout);
  e->is_folding[index_of(e, member->node)] = false;
  return as_stored(e, total, member->node->dtype, group->layout);
}

// Computes the reduction, and with it all others that can use the same pieces while they are here.
static const Tile *fold_in_group(Emitter *e, const Node *node, const Layout *layout, int across) {
  const Frame *outer = e->frame;
  FoldGroup group = {node->along, layout, *layout, across, !is_one_piece(e, node)};
  if (across >= 0 && across != layout_lead(layout))
    group.source = (Layout){1, {across}, {min64(e->nest->extents[across], PARTITIONS)}};
  group.listed = pieces_to_list(e, &group, node);
  if (group.listed)
    set_range(e, e->nest->axis_count, affine_constant(e->context, 0),
              affine_constant(e->context, group.listed));
  const Frame *lists = e->frame;
  add_member(e, &group, node);
  FOR_EACH (other, e->nest->nodes) {
    if (group.has_loops && group.count < MOST_GROUPED && can_join(e, &group, other))
      add_member(e, &group, other);
  }
  open_pieces(e, &group);
  for (int i = 0; i < group.count; i++)
    fold_piece(e, &group, &group.members[i]);
  if (group.has_loops) {
    bool must_wait[NEST_MAX_NODES];
    mark_waiting(e, must_wait);
    host_stores(e, outer, group.along, &group.source, must_wait);
  }
  close_frames(e, lists);
  const Tile *results[MOST_GROUPED];
  for (int i = 0; i < group.count; i++)
    results[i] = finish_member(e, &group, &group.members[i]);
  close_frames(e, outer);
  for (int i = 1; i < group.count; i++)
    remember(e, group.members[i].node, results[i]);
  return results[0];
}

const Tile *produce_elsewhere(Emitter *e, const Node *node, const Layout *layout) {
  Layout other = layout_choose(e, node->axes & ~node->along, MAX_PARTITION_AXES);
  return relayout(e, evaluate(e, node, &other), layout);
}

// The result of a pass already made for another layout, or NULL.
static const Tile *recall_elsewhere(Emitter *e, const Node *node) {
  for (const Frame *frame = e->frame; frame; frame = frame->parent) {
    for (const Memo *memo = frame->memos; memo; memo = memo->next) {
      if (memo->node != node || memo->tile->is_for_matmul || !tile_covers_frame(e, memo->tile))
        continue;
      Tile *tile = tile_clone(e, memo->tile);
      if (!(layout_axes(&tile->layout) & tile->axes)) // the first partition has it all
        tile->layout = (Layout){0};
      if (!(layout_axes(&tile->layout) & ~tile->axes))
        return tile;
    }
  }
  return NULL;
}

const Tile *produce_reduce(Emitter *e, const Node *node, const Layout *layout, const Tile *into) {
  (void)into;
  const Tile *known = is_one_piece(e, node) ? NULL : recall_elsewhere(e, node);
  if (known && !(layout_axes(&known->layout) & layout_axes(layout)))
    return relayout(e, known, layout);
  int across = axis_for_partitions(e, node, layout);
  if (across < 0 && (node->along & layout_axes(layout)))
    return produce_elsewhere(e, node, layout);
  const Tile *by_matmul = across < 0 ? sum_taps_by_matmul(e, node, layout) : NULL;
  return by_matmul ? by_matmul : fold_in_group(e, node, layout, across);
}
