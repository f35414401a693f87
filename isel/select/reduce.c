// Reductions and sorts, which work along whole axes.

#include "isel/select/emitter.h"
#include "support/numeric.h"

enum { MOST_FOLDED_AXES = 3, LEAST_FUSED_ROW = 64, LEAST_PARTITIONS_WORTH_USING = 16 };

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
  const Tile *out = tile_create(e, kept->dtype, layout, source->axes), *total = fold->total;
  Fold piece = *fold;
  if (oversized) {
    emit_copy(e, layout, tile_constant(e, fold_identity(fold->node->op, total->dtype)), total);
    narrow_to_psum(e, oversized, layout);
    piece.total = tile_create(e, total->dtype, layout, total->axes);
  }
  if (source->op == SCALAR_SELECT)
    mask_and_fold(e, source, layout, out, &piece);
  else
    produce_and_fold(e, source, layout, out, &piece);
  if (oversized)
    emit_binary(e, fold->node->op, total->dtype, layout, total, piece.total, total);
  close_frames(e, outer);
  remember(e, kept, out);
}

// Folds what the frame covers of `along`, all of it within partitions.
static void fold_frame(Emitter *e, const Node *node, const Layout *layout, AxisSet along,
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
  else
    emit_fold(e, &fold, layout, evaluate(e, arg, layout));
}

static void open_pieces(Emitter *e, const Node *node, const Layout *layout) {
  widen(e, node->along);
  FOR_EACH_AXIS (axis, node->along) {
    bool is_inner = __builtin_popcount(node->along >> axis) <= MOST_FOLDED_AXES;
    int64_t step = layout_step(layout, axis), tile = e->nest->schedule.tiles[axis];
    narrow(e, axis, is_inner ? round_up(tile, step) : step);
  }
}

static bool is_one_piece(const Emitter *e, const Node *node) {
  FOR_EACH_AXIS (axis, node->along) {
    if (e->nest->schedule.tiles[axis] < e->nest->extents[axis])
      return false;
  }
  return __builtin_popcount(node->along) <= MOST_FOLDED_AXES;
}

// Adds every piece into `total`, which may vary along no reduced axis.
static void accumulate(Emitter *e, const Node *node, const Layout *layout, const Tile *total) {
  const Frame *outer = e->frame;
  AxisSet across = node->along & layout_axes(layout), within = node->along & ~across;
  emit_copy(e, layout, tile_constant(e, fold_identity(node->op, total->dtype)), total);
  open_pieces(e, node, layout);
  const Tile *partial = NULL;
  if (within) {
    partial = tile_create(e, total->dtype, layout, node->axes | across);
    fold_frame(e, node, layout, within, partial);
  } else {
    partial = evaluate(e, arg_of(e, node, 0), layout);
  }
  emit_binary(e, node->op, total->dtype, layout, total, partial, total);
  close_frames(e, outer);
}

static int axis_for_partitions(const Emitter *e, const Node *node) {
  FOR_EACH_AXIS (axis, node->along & arg_of(e, node, 0)->axes) {
    if (e->nest->extents[axis] >= LEAST_PARTITIONS_WORTH_USING)
      return axis;
  }
  return -1;
}

// For few results or a slow-moving reduced axis: each partition folds its share of that axis, and
// only those totals change layout.
static void fold_across_partitions(Emitter *e, const Node *node, int axis, const Layout *layout,
                                   const Tile *out) {
  const Frame *outer = e->frame;
  widen(e, axis_bit(axis));
  Layout across = layout_create(e, axis, 0);
  Tile *totals = tile_create(e, accumulator_type(node), &across, node->axes);
  accumulate(e, node, &across, totals);
  set_range(e, axis, affine_constant(e->context, 0), affine_constant(e->context, across.sizes[0]));
  totals = tile_clone(e, totals);
  totals->axes |= axis_bit(axis);
  totals->ranges[axis] = range_of(e, axis);
  emit_fold(e, &(Fold){node, axis_bit(axis), out}, layout, relayout(e, totals, layout));
  close_frames(e, outer);
}

// A node that works along a partition axis is computed in another layout and moved.
static const Tile *produce_elsewhere(Emitter *e, const Node *node, const Layout *layout) {
  Layout other = layout_choose(e, node->axes & ~node->along, MAX_PARTITION_AXES);
  return relayout(e, evaluate(e, node, &other), layout);
}

const Tile *produce_reduce(Emitter *e, const Node *node, const Layout *layout, const Tile *into) {
  (void)into;
  if (node->along & layout_axes(layout))
    return produce_elsewhere(e, node, layout);
  const Frame *outer = e->frame;
  e->row_trips = e->row_trips ? min64(e->row_trips, innermost_trips(e)) : innermost_trips(e);
  const Tile *total = tile_create(e, accumulator_type(node), layout, node->axes);
  int axis = e->nest->schedule.fold_across_partitions ? axis_for_partitions(e, node) : -1;
  if (axis >= 0) {
    fold_across_partitions(e, node, axis, layout, total);
  } else if (is_one_piece(e, node)) {
    widen(e, node->along);
    fold_frame(e, node, layout, node->along, total);
    close_frames(e, outer);
  } else {
    accumulate(e, node, layout, total);
  }
  return as_stored(e, total, node->dtype, layout);
}

const Tile *produce_argsort(Emitter *e, const Node *node, const Layout *layout, const Tile *into) {
  (void)into;
  if (node->along & layout_axes(layout))
    return produce_elsewhere(e, node, layout);
  const Frame *outer = e->frame;
  const Node *arg = arg_of(e, node, 0);
  widen(e, node->along);
  const Tile *keys = as_buffer(e, evaluate(e, arg, layout), arg->dtype, layout);
  const Tile *order = tile_create(e, node->dtype, layout, node->axes);
  emit_work(e, &(Work){OPCODE_ROUTINE,
                       ENGINE_GPSIMD,
                       {.routine = {ROUTINE_ARGSORT}},
                       layout,
                       {keys},
                       {order},
                       node->along,
                       true});
  close_frames(e, outer);
  return order;
}
