// The loops that instruction selection has open.
#include <string.h>

#include "isel/select/emitter.h"
#include "support/numeric.h"

static const Range *range_create(const Emitter *e, Range range) {
  return context_copy(e->context, &range, 1, sizeof range);
}

void open_root(Emitter *e) {
  e->frame = e->root = e->tile_frame = NEW(e->context, Frame);
  e->root->trips = e->root->trips_per_tile = e->root->visited_share = 1;
  const AffineExpr *zero = affine_constant(e->context, 0);
  FOR_EACH_AXIS (axis, nest_axes(e->nest)) {
    int64_t extent = e->nest->extents[axis];
    e->root->ranges[axis] =
        range_create(e, (Range){zero, affine_constant(e->context, extent), extent});
  }
}

static void open_frame(Emitter *e, int axis, const Range *range) {
  Frame *frame = NEW(e->context, Frame);
  frame->parent = e->frame;
  frame->trips = e->frame->trips;
  frame->trips_per_tile = e->frame->trips_per_tile;
  frame->visited_share = e->frame->visited_share;
  memcpy(frame->ranges, e->frame->ranges, sizeof frame->ranges);
  frame->ranges[axis] = range;
  e->frame = frame;
}

void open_range(Emitter *e, int axis, Range range) { open_frame(e, axis, range_create(e, range)); }

const AffineExpr *count_steps(const Emitter *e, const AffineExpr *count, int64_t step) {
  return affine_floor_div(e->context, affine_offset(e->context, count, step - 1), step);
}

bool is_whole_steps(const Emitter *e, const AffineExpr *count, int64_t step) {
  if (affine_is_constant(count))
    return count->constant % step == 0;
  return affine_is_number(affine_modulo(e->context, count, step), 0);
}

// What is left of a trimmed range is counted in whole folds if it can be, so that one instruction
// can still take several.
static const AffineExpr *piece_count(const Emitter *e, const Range *outer, const AffineExpr *left,
                                     int64_t piece) {
  Context *context = e->context;
  bool has_folds =
      outer->is_trimmed && piece % PARTITIONS == 0 && is_whole_steps(e, left, PARTITIONS);
  int64_t unit = has_folds ? PARTITIONS : 1;
  const AffineExpr *units = has_folds ? affine_floor_div(context, left, unit) : left;
  units = affine_min(context, affine_constant(context, piece / unit), units);
  return affine_scale(context, affine_max(context, affine_constant(context, 1), units), unit);
}

// The last pieces of a ragged range are short, or skipped by a guard.
static void open_loop(Emitter *e, int axis, int64_t piece, bool is_backwards,
                      const AffineExpr *most_trips) {
  const Range *outer = range_of(e, axis);
  if (outer->size <= piece)
    return;
  Context *context = e->context;
  int64_t trips = ceil_div(outer->size, piece);
  const AffineExpr *zero = affine_constant(context, 0);
  const AffineExpr *end =
      outer->is_trimmed ? count_steps(e, outer->count, piece) : affine_constant(context, trips);
  end = most_trips ? affine_min(context, end, most_trips) : end;
  const AffineAxis *loop = axis_create(context, e->function, zero, end, 1);
  const AffineExpr *step = affine_axis(context, loop);
  if (is_backwards)
    step = affine_offset(context, affine_scale(context, step, -1), trips - 1);
  const AffineExpr *left = affine_add_scaled(context, outer->count, step, -piece);
  open_range(e, axis,
             (Range){affine_add_scaled(context, outer->start, step, piece),
                     piece_count(e, outer, left, piece), piece, outer, outer->is_trimmed});
  if (left->range.low < 1 && !outer->is_trimmed)
    e->frame->guard = affine_offset(context, left, -1);
  e->frame->axis = loop;
  e->frame->is_backwards = is_backwards;
  e->frame->trips *= (double)trips;
  e->frame->trips_per_tile *= (double)trips;
}

void narrow(Emitter *e, int axis, int64_t piece) { open_loop(e, axis, piece, false, NULL); }

void narrow_until(Emitter *e, int axis, int64_t piece, const AffineExpr *most_trips) {
  open_loop(e, axis, piece, false, most_trips);
}

void narrow_in_order(Emitter *e, int axis, int64_t piece) {
  bool has_suffix = has_axis(nest_along(e->nest, NODE_SUFFIX), axis);
  open_loop(e, axis, piece, has_suffix && !range_of(e, axis)->is_trimmed, NULL);
}

void widen_fully(Emitter *e, AxisSet axes) {
  FOR_EACH_AXIS (axis, axes) {
    if (range_of(e, axis) != e->root->ranges[axis])
      open_frame(e, axis, e->root->ranges[axis]);
  }
}

bool range_contains(const Range *outer, const Range *inner) {
  while (inner && inner != outer)
    inner = inner->parent;
  return inner != NULL;
}

void confine_folds(Emitter *e, int axis) {
  Range same = *range_of(e, axis);
  same.parent = range_of(e, axis);
  same.confines_folds = true;
  open_range(e, axis, same);
}

const Range *whole_range(const Emitter *e, int axis) {
  const Range *range = range_of(e, axis);
  while (range && !range->confines_folds)
    range = range->parent;
  return range ? range : e->root->ranges[axis];
}

void widen(Emitter *e, AxisSet axes) {
  FOR_EACH_AXIS (axis, axes) {
    if (range_of(e, axis) != whole_range(e, axis))
      open_frame(e, axis, whole_range(e, axis));
  }
}

void open_guard(Emitter *e, int axis, const AffineExpr *guard, double chance) {
  Range same = *range_of(e, axis);
  same.parent = range_of(e, axis);
  same.confines_folds = false;
  open_range(e, axis, same);
  e->frame->guard = guard;
  e->frame->trips *= chance;
  e->frame->trips_per_tile *= chance;
}

void set_range(Emitter *e, int axis, const AffineExpr *start, const AffineExpr *count) {
  open_frame(e, axis, range_create(e, (Range){start, count, count->range.high}));
}

static Block enclose(const Emitter *e, Stmt content) {
  Stmt *stmt = stmt_create(e->context, e->function, content.kind, e->location);
  if (content.kind == STMT_LOOP)
    stmt->loop = content.loop;
  else
    stmt->branch = content.branch;
  Block block = {0};
  PUSH(e->context, block, stmt);
  return block;
}

void swap_with_tail(Emitter *e) {
  Block body = e->frame->body;
  e->frame->body = e->frame->tail;
  e->frame->tail = body;
}

Block frame_block(const Emitter *e, const Frame *frame) {
  Block block = frame->body;
  FOR_EACH (stmt, frame->tail)
    PUSH(e->context, block, *stmt);
  return block;
}

void close_frames(Emitter *e, const Frame *until) {
  while (e->frame != until) {
    const Frame *frame = e->frame;
    Block body = frame_block(e, frame);
    if (frame->guard && body.count)
      body = enclose(e, (Stmt){STMT_BRANCH, .branch = {{.predicate = {frame->guard}}, body}});
    if (frame->axis && body.count)
      body = enclose(e, (Stmt){STMT_LOOP, .loop = {frame->axis, body}});
    e->frame = frame->parent;
    FOR_EACH (stmt, body)
      PUSH(e->context, e->frame->body, *stmt);
  }
}

int64_t innermost_trips(const Emitter *e) {
  const Frame *frame = e->frame;
  while (frame && !frame->axis)
    frame = frame->parent;
  return frame ? frame->axis->ub->range.high : 1;
}

AxisSet live_axes(const Emitter *e, AxisSet axes) {
  FOR_EACH_AXIS (axis, axes) {
    if (size_of(e, axis) == 1)
      axes &= ~axis_bit(axis);
  }
  return axes;
}

int64_t frame_volume(const Emitter *e, AxisSet axes) {
  int64_t volume = 1;
  FOR_EACH_AXIS (axis, axes)
    volume *= size_of(e, axis);
  return volume;
}
