// Sums of a few weighted taps, such as a depthwise convolution's, on the Tensor engine.
//
// Each partition has weights of its own, so a tap's stationary tile is a diagonal. That leaves most
// of the array idle, and is still five times as fast as the Vector engine. The zeros off the
// diagonal spread NaN and infinity to the other partitions, so the results are watched.
#include "isel/select/emitter.h"

enum {
  LEAST_TAPS = 3,
  MOST_TAPS = 192,
  LEAST_COLUMNS = 64,       // of one matmul
  LEAST_ROWS = 16,          // likewise
  LEAST_PRODUCTS = 1 << 19, // fewer would not pay for the branch
  MOST_MOVING_AXES = 3,
};

typedef struct Taps {
  const Node *data, *weights;
  AxisSet columns; // along which the weights stay the same
} Taps;

static bool match_taps(const LoopNest *nest, const Node *node, Taps *taps) {
  if (node->kind != NODE_REDUCE || node->op != SCALAR_ADD || node->dtype != DTYPE_F32)
    return false;
  const Node *product = nest_arg(nest, node, 0);
  if (product->kind != NODE_MAP || product->op != SCALAR_MULTIPLY || product->dtype != DTYPE_F32)
    return false;
  const Node *left = nest_arg(nest, product, 0), *right = nest_arg(nest, product, 1);
  bool weighs_left = nest_volume(nest, left->axes) < nest_volume(nest, right->axes);
  *taps = weighs_left ? (Taps){right, left} : (Taps){left, right};
  taps->columns = node->axes & ~taps->weights->axes;
  int64_t count = nest_volume(nest, node->along);
  return !(node->along & ~taps->weights->axes) && count >= LEAST_TAPS && count <= MOST_TAPS &&
         nest_volume(nest, taps->columns) >= LEAST_COLUMNS &&
         nest_volume(nest, product->axes) >= LEAST_PRODUCTS;
}

bool is_sum_of_taps(const LoopNest *nest, const Node *node) {
  return match_taps(nest, node, &(Taps){0});
}

// Adds an innermost dimension.
static IsaOperand with_columns(const Emitter *e, IsaOperand operand, int64_t step, int64_t count) {
  operand.access.dims[operand.access.rank++] =
      (PatternDim){step, affine_constant(e->context, count)};
  return operand;
}

// A tile with a row of the diagonal in the place of each weight.
static const Tile *spread_on_diagonals(Emitter *e, const Node *weights, const Layout *layout,
                                       int tap) {
  Frame *here = e->frame, *home = e->frame = home_frame(e, weights);
  const Tile *values = as_buffer(e, evaluate(e, weights, layout), weights->dtype, layout);
  int64_t width = layout_partitions(layout);
  Tile *diagonals = tile_create(e, weights->dtype, layout, weights->axes);
  diagonals->tensor->shape.dims[1] *= width;
  FOR_EACH_AXIS (axis, weights->axes)
    diagonals->strides[axis] *= width;
  FOR_EACH_AXIS (axis, weights->axes & ~axis_bit(tap))
    narrow(e, axis, layout_step(layout, axis));
  Walk rows = partition_walk(e, layout, weights->axes);
  Walk taps = {1, {{tap, range_of(e, tap)->count, 1}}};
  IsaOperand ins[] = {with_columns(e, tile_operand(e, values, &rows, &taps), 0, width),
                      tile_operand(e, float_constant(e, 0), NULL, NULL)};
  IsaOperand out = with_columns(e, tile_operand(e, diagonals, &rows, &taps), 1, width);
  IndexAttributes on_diagonal = {affine_constant(e->context, 0), {1, 0, -1}, ALU_EQUAL};
  append_instruction(e, &(IsaInstruction){OPCODE_AFFINE_SELECT, ENGINE_GPSIMD,
                                          .attributes.index = on_diagonal, .in_count = 2,
                                          .out_count = 1, .ins = ins, .outs = &out});
  close_frames(e, home);
  e->frame = here;
  return diagonals;
}

// Adds up one matmul for each tap. The diagonals stay while the data moves along `moving`; or with
// no such axes the data stays, and its places across the array become the sums' partitions.
static void multiply_taps(Emitter *e, const Node *node, AxisSet moving, const Tile *data,
                          const Tile *diagonals, const Tile *sums) {
  const Frame *outer = e->frame;
  const AffineExpr *progress = affine_constant(e->context, 0);
  FOR_EACH_AXIS (axis, node->along) {
    narrow(e, axis, 1);
    progress = affine_add(e->context, progress, range_of(e, axis)->start);
  }
  Walk channels = partition_walk(e, &diagonals->layout, node->axes);
  Walk places = moving ? (Walk){0} : partition_walk(e, &sums->layout, node->axes);
  FOR_EACH_AXIS (axis, moving)
    places.dims[places.count++] = (struct WalkDim){axis, range_of(e, axis)->count, 1};
  IsaOperand ins[2], *diagonal = &ins[moving != 0];
  ins[!moving] = tile_operand(e, data, &channels, &places);
  *diagonal = tile_operand(e, diagonals, &channels, &(Walk){0});
  diagonal->access.dims[1].count = diagonal->access.dims[0].count;
  IsaOperand out = moving ? tile_operand(e, sums, &channels, &places)
                          : tile_operand(e, sums, &places, &channels);
  append_instruction(e, &(IsaInstruction){OPCODE_MATMUL, ENGINE_TENSOR,
                                          .attributes.matmul = {progress}, .in_count = 2,
                                          .out_count = 1, .ins = ins, .outs = &out});
  close_frames(e, outer);
}

// Where the results' partitions share their weights, as channels-last ones do, the layout for
// those.
static Layout channels_layout(const Emitter *e, const Node *node, const Taps *taps,
                              const Layout *layout) {
  AxisSet channels = node->axes & taps->weights->axes & taps->data->axes;
  bool holds_places = layout->rank && !(layout_axes(layout) & ~taps->columns);
  return holds_places && live_axes(e, channels) ? layout_choose(e, channels, 1) : *layout;
}

const Tile *sum_taps_by_matmul(Emitter *e, const Node *node, const Layout *layout) {
  Taps taps;
  if (e->options->avoids_zero_weights || !match_taps(e->nest, node, &taps))
    return NULL;
  Layout channels = channels_layout(e, node, &taps, layout);
  bool is_turned = !layout_equal(&channels, layout);
  AxisSet moving = is_turned ? 0 : live_axes(e, taps.columns & ~layout_axes(layout));
  while (__builtin_popcount(moving) > MOST_MOVING_AXES)
    moving &= moving - 1;
  if (is_turned ? layout_partitions(layout) < LEAST_ROWS : frame_volume(e, moving) < LEAST_COLUMNS)
    return NULL;
  if (widened_value(e, taps.data) != taps.data && widened_value(e, taps.weights) != taps.weights)
    taps = (Taps){widened_value(e, taps.data), widened_value(e, taps.weights)};
  const Frame *outer = e->frame;
  const Tile *total = tile_create(e, DTYPE_F32, layout, node->axes);
  widen(e, node->along);
  const Tile *diagonals = spread_on_diagonals(e, taps.weights, &channels, last_axis(node->along));
  const Tile *data = evaluate_operand(e, taps.data, &channels);
  AxisSet banked = is_turned ? layout_axes(&channels) : moving;
  int64_t bank = e->options->target->psum_bank_bytes / 4;
  narrow_to(e, node->axes & ~banked, layout, layout, 1);
  narrow_to(e, banked, layout, &channels, is_turned ? bank / layout_partitions(&channels) : bank);
  const Tile *sums = tile_create_ordered(e, MEMORY_PSUM, DTYPE_F32, layout, node->axes, NULL);
  const Frame *filled = e->frame;
  narrow_to(e, layout_axes(&channels), layout, &channels, 1);
  multiply_taps(e, node, moving, data, diagonals, sums);
  close_frames(e, filled);
  watch_tile(e, measure_tile(e, sums, (Gauge){ACTIVATION_IDENTITY, banked, .values = total}),
             ALU_MULTIPLY, float_constant(e, 0));
  close_frames(e, outer);
  return total;
}
