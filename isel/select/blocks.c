// The Vector engine transposes each 32 x 32 block where it stands, in all four quadrants at once.
// Moving blocks between quadrants takes four times as long, so here the DMA does that: it deals the
// rows of a block to the partitions of the quadrant that is to hold its columns.
#include "isel/select/blocks.h"

#include "support/numeric.h"

enum {
  SPARE_AXES = 3,
  STAGED_ELEMENTS = 2048, // in a partition
  LONG_RUN_BYTES = 256,
  MOST_ROWS_IN_A_RUN = 4, // which then lie that far apart, and a wider step would slow the port
};

typedef struct Turn {
  const Layout *layout;
  const Tile *chip, *hbm;
  bool is_load;
  int rows;      // the free axis that the DMA puts across partitions
  int64_t group; // how many of its points each partition takes from a block
} Turn;

static int column_axis(const Layout *layout) { return layout->axes[layout->rank - 1]; }

// It looks inside the minimum that a ragged count is.
static bool is_multiple(const AffineExpr *count, int64_t block) {
  for (const AffineTerm *term = count->terms; term < count->terms + count->term_count; term++) {
    bool has_multiples =
        term->kind == TERM_MIN && is_multiple(term->left, block) && is_multiple(term->right, block);
    if (term->coefficient % block && !has_multiples)
      return false;
  }
  return count->constant % block == 0;
}

static bool is_whole_blocks(const Emitter *e, int axis, int64_t block) {
  return is_multiple(range_of(e, axis)->count, block);
}

// The longest free axis that has a block's worth of points even at a ragged edge, or -1.
static int row_axis(const Emitter *e, AxisSet axes, const Layout *layout) {
  int best = -1;
  FOR_EACH_AXIS (axis, axes & ~layout_axes(layout)) {
    if (range_of(e, axis)->count->range.low >= QUADRANT &&
        (best < 0 || size_of(e, axis) >= size_of(e, best)))
      best = axis;
  }
  return best;
}

bool can_turn_in_blocks(const Emitter *e, const Node *node, const Layout *layout) {
  if (!e->nest->schedule.transposes_by_dma || e->options->target->has_fast_dma_transpose ||
      !layout->rank || layout->rank > 2 || dtype_bytes(node->dtype) > 4 ||
      e->nest->axis_count + SPARE_AXES > NEST_MAX_AXES)
    return false;
  AxisSet axes = access_axes(node->access);
  int columns = column_axis(layout);
  bool fills_quadrants =
      layout->rank == 2 ? layout->sizes[1] == QUADRANT
                        : layout->sizes[0] % QUADRANT == 0 && is_whole_blocks(e, columns, QUADRANT);
  return fills_quadrants && node->access->strides[columns] == 1 && axes == node->axes &&
         !(layout_axes(layout) & ~axes) && row_axis(e, axes, layout) >= 0;
}

// The tile, with its offset at the frame's first point.
static Tile *view_from_here(Emitter *e, const Tile *tile) {
  Tile *view = tile_clone(e, tile);
  view->offset = tile_operand(e, tile, &(Walk){0}, &(Walk){0}).access.offset;
  return view;
}

static void count_from_zero(Emitter *e, int axis, const AffineExpr *count) {
  set_range(e, axis, affine_constant(e->context, 0), count);
}

static int add_axis(Emitter *e, int spare, int64_t count) {
  count_from_zero(e, e->nest->axis_count + spare, affine_constant(e->context, count));
  return e->nest->axis_count + spare;
}

static void add_stride(Tile *view, int axis, int64_t stride) {
  view->axes |= (AxisSet)1 << axis;
  view->strides[axis] = stride;
}

// Opens frames in which the lead counts quadrants and the rows count blocks, and returns the
// layout of the two views. A block's `element` is a column in HBM, and a row on the chip.
static Layout cut_into_blocks(Emitter *e, const Turn *turn, Tile *chip, Tile *hbm, int *element) {
  const Layout *layout = turn->layout;
  int lead = layout_lead(layout), rows = turn->rows;
  int64_t quadrants = layout->sizes[0], block = QUADRANT * turn->group;
  if (layout->rank == 1) {
    quadrants /= QUADRANT;
    hbm->strides[lead] = QUADRANT;
    count_from_zero(e, lead, affine_floor_div(e->context, range_of(e, lead)->count, QUADRANT));
  } else {
    hbm->axes &= ~axis_bit(column_axis(layout));
    chip->axes &= ~axis_bit(column_axis(layout));
  }
  count_from_zero(e, rows, affine_floor_div(e->context, range_of(e, rows)->count, block));
  int partition = add_axis(e, 0, QUADRANT), member = add_axis(e, 1, turn->group);
  *element = add_axis(e, 2, QUADRANT);
  add_stride(hbm, partition, hbm->strides[rows] * turn->group);
  add_stride(hbm, *element, 1);
  add_stride(chip, *element, chip->strides[rows] * turn->group);
  Layout blocks = {2, {lead, partition}, {quadrants, QUADRANT}};
  chip->layout = blocks;
  Tile *views[] = {chip, hbm};
  for (int i = 0; i < COUNT_OF(views); i++) {
    add_stride(views[i], member, views[i]->strides[rows]);
    views[i]->strides[rows] *= block;
    FOR_EACH_AXIS (axis, views[i]->axes)
      views[i]->ranges[axis] = range_of(e, axis);
  }
  return blocks;
}

// Takes as many whole blocks as the frame's rows hold.
static void turn_whole_blocks(Emitter *e, const Turn *turn) {
  const Frame *outer = e->frame;
  Tile *chip = view_from_here(e, turn->chip), *hbm = view_from_here(e, turn->hbm);
  int element;
  Layout layout = cut_into_blocks(e, turn, chip, hbm, &element);
  int64_t block_volume = free_volume(e, &layout, hbm->axes & ~axis_bit(turn->rows));
  narrow(e, turn->rows,
         even_piece(size_of(e, turn->rows), max64(1, STAGED_ELEMENTS / block_volume)));
  int64_t keys[NEST_MAX_AXES] = {0};
  FOR_EACH_AXIS (axis, hbm->axes & ~axis_bit(element))
    keys[axis] = hbm->strides[axis];
  const Tile *staged = tile_create_ordered(e, MEMORY_SBUF, hbm->dtype, &layout, hbm->axes, keys);
  if (turn->is_load)
    emit_dma(e, &layout, hbm, staged);
  emit_work(e, &(Work){OPCODE_STREAM_TRANSPOSE, ENGINE_VECTOR, .layout = &layout,
                       .ins = {turn->is_load ? staged : chip},
                       .outs = {turn->is_load ? chip : staged}, .along = axis_bit(element)});
  if (!turn->is_load)
    emit_dma(e, &layout, staged, hbm);
  close_frames(e, outer);
}

// It ends with the rows, and so overlaps the block before. It goes first, to be over before that.
static void turn_last_block(Emitter *e, const Turn *turn) {
  const Frame *outer = e->frame;
  const Range *range = range_of(e, turn->rows);
  int64_t block = QUADRANT * turn->group;
  const AffineExpr *end = affine_add(e->context, range->start, range->count);
  set_range(e, turn->rows, affine_offset(e->context, end, -block),
            affine_constant(e->context, block));
  turn_whole_blocks(e, turn);
  close_frames(e, outer);
}

// Short rows that follow each other in HBM go to a partition together.
static int64_t rows_in_a_run(const Emitter *e, const Turn *turn) {
  int64_t row_bytes = abs64(turn->hbm->strides[turn->rows]) * dtype_bytes(turn->hbm->dtype);
  int64_t group = 1, least = range_of(e, turn->rows)->count->range.low;
  while (turn->layout->rank == 2 && group < MOST_ROWS_IN_A_RUN &&
         group * row_bytes < LONG_RUN_BYTES && 2 * group * QUADRANT <= least)
    group *= 2;
  return group;
}

void turn_in_blocks(Emitter *e, const Layout *layout, const Tile *from, const Tile *to) {
  bool is_load = tile_is_in(from, MEMORY_HBM);
  Turn turn = {layout, is_load ? to : from, is_load ? from : to, is_load};
  turn.rows = row_axis(e, turn.hbm->axes, layout);
  turn.group = rows_in_a_run(e, &turn);
  if (!is_whole_blocks(e, turn.rows, QUADRANT * turn.group))
    turn_last_block(e, &turn);
  turn_whole_blocks(e, &turn);
}
