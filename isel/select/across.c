#include "isel/select/across.h"

enum { MOST_MOVING_AXES = 3 };

bool can_sum_by_matmul(const Emitter *e, const Node *node, DType dtype, const Layout *layout) {
  AxisSet across = layout_axes(layout);
  bool suits = across & node->axes
                   ? !(across & ~node->axes)
                   : __builtin_popcount(live_axes(e, node->axes)) <= MOST_MOVING_AXES;
  // A nest's own matmuls need all of PSUM.
  return suits && node->op == SCALAR_ADD && is_engine_float(dtype) &&
         !nest_count(e->nest, NODE_CONTRACT);
}

static const Tile *ones_like(Emitter *e, const Tile *value) {
  Frame *here = e->frame;
  e->frame = e->root;
  const Tile *one = tile_constant(e, scalar_from_double(value->dtype, 1));
  const Tile *ones = as_buffer(e, one, value->dtype, &value->layout);
  e->frame = here;
  return ones;
}

// The value is stationary if its own axes are to lie across the partitions. Otherwise it moves, and
// every partition gets all of its sums. No value meets a zero, so an infinity spoils no other sum.
void sum_by_matmul(Emitter *e, const Tile *value, const Tile *out, bool adds) {
  const Frame *outer = e->frame;
  const Layout *layout = &out->layout;
  const Tile *ones = ones_like(e, value);
  bool is_stationary = layout_axes(layout) & out->axes;
  int lead = layout_lead(&value->layout);
  narrow_to(e, out->axes, layout, layout, e->options->target->psum_bank_bytes / 4);
  const Tile *sums = tile_create_ordered(e, MEMORY_PSUM, DTYPE_F32, layout, out->axes, NULL);
  const Frame *bank = e->frame;
  const AffineExpr *start = range_of(e, lead)->start;
  if (is_stationary)
    narrow_to(e, out->axes, layout, layout, 1);
  narrow(e, lead, value->layout.sizes[0]);
  Walk summed = partition_walk(e, &value->layout, axis_bit(lead));
  Walk rows = partition_walk(e, layout, out->axes), columns = {0};
  FOR_EACH_AXIS (axis, is_stationary ? 0 : live_axes(e, out->axes))
    columns.dims[columns.count++] = (struct WalkDim){axis, range_of(e, axis)->count, 1};
  IsaOperand ins[] = {tile_operand(e, is_stationary ? ones : value, &summed, &columns),
                      tile_operand(e, is_stationary ? value : ones, &summed, &rows)};
  IsaOperand result = tile_operand(e, sums, &rows, &columns);
  const AffineExpr *progress = affine_sub(e->context, range_of(e, lead)->start, start);
  append_instruction(e, &(IsaInstruction){OPCODE_MATMUL, ENGINE_TENSOR,
                                          .attributes.matmul = {progress}, .in_count = 2,
                                          .out_count = 1, .ins = ins, .outs = &result});
  close_frames(e, bank);
  if (adds)
    emit_binary(e, SCALAR_ADD, DTYPE_F32, layout, out, sums, out);
  else
    emit_copy(e, layout, sums, out);
  close_frames(e, outer);
}

// Opens a frame in which the axis has `count` points, and returns the tile as varying along them:
// from partition to partition if the axis is its lead, and otherwise by repeating.
static const Tile *with_axis(Emitter *e, const Tile *tile, int axis, int64_t count) {
  set_range(e, axis, affine_constant(e->context, 0), affine_constant(e->context, count));
  Tile *view = tile_clone(e, tile);
  view->axes |= axis_bit(axis);
  view->ranges[axis] = range_of(e, axis);
  view->strides[axis] = 0;
  return view;
}

// Turns the totals into rows, folds those, and turns the results back into every partition. A lone
// result borrows an axis that the nest does not have.
static const Tile *fold_and_repeat(Emitter *e, const Node *node, const Tile *totals,
                                   const Layout *layout) {
  int lead = layout_lead(&totals->layout), spare = e->nest->axis_count;
  Layout rows = layout_choose(e, node->axes, 1);
  if (!rows.rank) {
    totals = with_axis(e, totals, spare, 1);
    rows = layout_create(e, spare, 0);
  }
  const Tile *folded = tile_create(e, totals->dtype, &rows, totals->axes & ~axis_bit(lead));
  emit_fold(e, &(Fold){node, axis_bit(lead), folded}, &rows, relayout(e, totals, &rows));
  if (layout->rank || layout_lead(&rows) != spare) {
    folded = with_axis(e, folded, lead, layout_partitions(layout));
    Layout all = layout_create(e, lead, 0);
    folded = relayout(e, folded, &all);
  }
  Tile *result = tile_clone(e, folded);
  result->layout = *layout;
  result->axes = node->axes;
  return result;
}

bool can_fold_quadrants(const Emitter *e, const Node *node, const Layout *layout) {
  return layout->rank == 2 && layout->sizes[1] == QUADRANT &&
         has_axis(node->axes, layout->axes[1]) && is_engine_float(node->dtype) &&
         layout->sizes[0] == e->nest->extents[layout_lead(layout)];
}

// A tile of such a layout, as if its lead counted single partitions. With `moves`, it is the
// quadrant that the frame covers, and otherwise always the first.
static const Tile *by_partition(Emitter *e, const Tile *tile, bool moves) {
  int lead = layout_lead(&tile->layout);
  Tile *view = tile_clone(e, tile);
  view->axes = (tile->axes & ~layout_axes(&tile->layout)) | axis_bit(moves ? lead : -1);
  view->layout = (Layout){1, {lead}, {layout_partitions(&tile->layout)}};
  view->ranges[lead] = e->root->ranges[lead];
  view->strides[lead] = 0;
  return view;
}

static void open_quadrant(Emitter *e, int lead, int64_t quadrant) {
  set_range(e, lead, affine_constant(e->context, quadrant * QUADRANT),
            affine_constant(e->context, QUADRANT));
}

// A copy may start in one quadrant and end in another. The first collects the totals, and then
// hands their fold to all.
static const Tile *fold_quadrants(Emitter *e, const Node *node, const Tile *totals) {
  const Frame *outer = e->frame;
  const Layout *layout = &totals->layout;
  int lead = layout_lead(layout);
  const Layout one = {1, {lead}, {QUADRANT}};
  const Tile *result = tile_create(e, totals->dtype, layout, node->axes);
  const Tile *folded = by_partition(e, totals, false), *first = by_partition(e, result, false);
  for (int64_t quadrant = 1; quadrant < layout->sizes[0]; quadrant++) {
    const Tile *moved = by_partition(e, tile_create(e, totals->dtype, layout, node->axes), false);
    open_quadrant(e, lead, quadrant);
    emit_copy(e, &one, by_partition(e, totals, true), moved);
    emit_binary(e, node->op, totals->dtype, &one, folded, moved, first);
    close_frames(e, outer);
    folded = first;
  }
  for (int64_t quadrant = 1; quadrant < layout->sizes[0]; quadrant++) {
    open_quadrant(e, lead, quadrant);
    emit_copy(e, &one, first, by_partition(e, result, true));
    close_frames(e, outer);
  }
  return result;
}

const Tile *fold_partitions(Emitter *e, const Node *node, const Tile *totals,
                            const Layout *layout) {
  if (totals->layout.rank > 1)
    return fold_quadrants(e, node, totals);
  const Frame *outer = e->frame;
  int lead = layout_lead(&totals->layout);
  const Tile *result = tile_create(e, totals->dtype, layout, node->axes);
  totals = with_axis(e, totals, lead, totals->layout.sizes[0]);
  if (can_sum_by_matmul(e, node, totals->dtype, layout))
    sum_by_matmul(e, totals, result, false);
  else if (!(layout_axes(layout) & node->axes) && e->nest->axis_count < NEST_MAX_AXES)
    result = fold_and_repeat(e, node, totals, layout);
  else
    emit_fold(e, &(Fold){node, axis_bit(lead), result}, layout, relayout(e, totals, layout));
  close_frames(e, outer);
  return result;
}
