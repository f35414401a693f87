// A select on the position along one short axis, between values that do not vary along it, only
// interleaves them. Each is copied to its own places.
#include "isel/select/interleave.h"

// The axis on which the node takes its first value at `*place` and its second after that; or -1.
static int match_choice(const Emitter *e, const Node *node, int64_t *place) {
  const Node *test = node->kind == NODE_MAP && node->op == SCALAR_SELECT ? arg_of(e, node, 0) : 0;
  if (!test || test->kind != NODE_MAP || test->op != SCALAR_EQUAL)
    return -1;
  const Node *index = arg_of(e, test, 0), *zero = arg_of(e, test, 1);
  int axis = first_axis(index->axes);
  if (index->kind != NODE_INDEX || zero->kind != NODE_CONSTANT || zero->bits || axis < 0 ||
      index->axes != axis_bit(axis) || index->access->strides[axis] != 1 ||
      has_axis(arg_of(e, node, 1)->axes, axis))
    return -1;
  *place = -index->access->offset;
  return axis;
}

// Lists the value at each place of the axis, and returns the axis; or -1.
static int find_strands(const Emitter *e, const Node *node, const Node **strands) {
  int64_t place = 0;
  int axis = match_choice(e, node, &place);
  if (axis < 0 || e->nest->extents[axis] > MOST_INTERLEAVED)
    return -1;
  int64_t last = e->nest->extents[axis] - 1;
  for (int64_t i = 0; i < last; i++, node = arg_of(e, node, 2)) {
    if (match_choice(e, node, &place) != axis || place != i)
      return -1;
    strands[i] = arg_of(e, node, 1);
  }
  strands[last] = node;
  return has_axis(node->axes, axis) ? -1 : axis;
}

// Whether the strand ends in arithmetic that can write to its places itself.
static bool can_write_in_place(const Emitter *e, const Node *node, const Node *strand, int axis,
                               const Layout *layout) {
  return strand->kind == NODE_MAP && strand->arg_count == 2 && is_engine_float(strand->dtype) &&
         strand->users == 1 && strand->axes == (node->axes & ~axis_bit(axis)) &&
         !recall(e, strand, layout);
}

const Tile *produce_interleaved(Emitter *e, const Node *node, const Layout *layout,
                                const Tile *into) {
  const Node *strands[MOST_INTERLEAVED] = {0};
  int axis = find_strands(e, node, strands);
  if (axis < 0 || has_axis(layout_axes(layout), axis) || range_of(e, axis) != e->root->ranges[axis])
    return NULL;
  bool converts = into && is_engine_float(into->dtype) && is_engine_float(node->dtype);
  const Tile *out = converts ? into : result_tile(e, node, layout, into);
  const Frame *outer = e->frame;
  for (int place = 0; place < e->nest->extents[axis]; place++) {
    if (can_write_in_place(e, node, strands[place], axis, layout)) {
      Tile *places = tile_clone(e, out);
      places->axes &= ~axis_bit(axis);
      places->offset = affine_offset(e->context, out->offset, place * out->strides[axis]);
      produce(e, strands[place], layout, places);
      continue;
    }
    const Tile *value = evaluate(e, strands[place], layout);
    open_range(e, axis,
               (Range){affine_constant(e->context, place), affine_constant(e->context, 1), 1,
                       range_of(e, axis)});
    emit_copy(e, layout, value, out);
    close_frames(e, outer);
  }
  return out;
}
