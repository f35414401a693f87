// One sweep for several matmuls over the same exponentials, as attention's gradient has. Those down
// the columns fill a PSUM bank each from a block of columns, and are stored as it ends. One along
// the rows keeps totals in SBUF, for all the rows.
#include "isel/select/sweep.h"
#include "support/numeric.h"

enum { MOST_COLUMN_SUMS = 3, MOST_STAGED_ELEMENTS = 1 << 20 };

typedef struct Crosswise {
  ShiftedExp exponential;
  int axis, lead, count; // along the rows, and down the columns
  AxisSet down;
  const Node *columns[MOST_COLUMN_SUMS], *row;
  const Tile *total;
  Support support;
  Layout rows;
  int64_t block;           // of columns
  const AffineExpr *reach; // of a limit, beyond which the sums stay zero; or NULL
} Crosswise;

static AxisSet own_axes(const Crosswise *sweep, const Node *sum) {
  return sum->axes & ~sweep->exponential.node->axes;
}

static bool is_one_axis(AxisSet axes) { return axes && !(axes & (axes - 1)); }

static bool add_sum(const Emitter *e, Crosswise *sweep, const Node *sum) {
  if (!is_one_axis(own_axes(sweep, sum)) || !has_computed_terms(e, sum))
    return false;
  if (sum->along == axis_bit(sweep->axis)) {
    bool is_first = !sweep->row;
    sweep->row = sum;
    return is_first && sum->axes == nest_store(e->nest)->axes;
  }
  if (sweep->count == MOST_COLUMN_SUMS || (sweep->count && sum->along != sweep->down) ||
      (sum->along & ~sweep->exponential.shift->axes))
    return false;
  sweep->down = sum->along;
  sweep->columns[sweep->count++] = sum;
  return true;
}

static bool find_sums(const Emitter *e, const Node *node, Crosswise *sweep) {
  *sweep = (Crosswise){0};
  if (!match_exponential(e->nest, node, &sweep->exponential) ||
      nest_needs_folds(e->nest, sweep->exponential.shift) ||
      !is_one_axis(node->axes & ~sweep->exponential.shift->axes))
    return false;
  sweep->axis = first_axis(node->axes & ~sweep->exponential.shift->axes);
  FOR_EACH (sum, e->nest->nodes) {
    if (sum->along && nest_depends_on(e->nest, sum, node) &&
        (sum->kind != NODE_CONTRACT || !add_sum(e, sweep, sum)))
      return false;
  }
  sweep->lead = first_axis(sweep->down);
  FOR_EACH_AXIS (axis, sweep->down)
    sweep->lead = e->nest->extents[axis] > e->nest->extents[sweep->lead] ? axis : sweep->lead;
  return sweep->count + (sweep->row != NULL) > 1;
}

// A sum along the rows needs them across the partitions, and those down the columns all of them.
static bool suits_tile(const Emitter *e, const Crosswise *sweep, const Layout *layout) {
  AxisSet stored = nest_store(e->nest)->axes;
  if (nest_overwrites_input(e->nest) || layout->rank > 1 ||
      (sweep->exponential.shift->axes & ~sweep->down & ~stored))
    return false;
  if (!sweep->row)
    return !(stored & sweep->down) && has_axis(stored, sweep->axis);
  return layout_lead(layout) == sweep->lead &&
         frame_volume(e, sweep->down) == nest_volume(e->nest, sweep->down);
}

// The margins that hold for every sum. Any other would drop the terms of some.
static Support common_support(const Emitter *e, const Crosswise *sweep) {
  Support common = support_of(e, sweep->row ? sweep->row : sweep->columns[0], NULL);
  for (int i = 0; i < sweep->count; i++) {
    Support own = support_of(e, sweep->columns[i], NULL);
    common = support_common(&common, &own);
  }
  return common;
}

static void open_trips(Emitter *e, const Crosswise *sweep) {
  const Layout *rows = &sweep->rows;
  int64_t step = rows->sizes[0];
  e->sweep =
      (Sweep){e->frame, sweep->axis,           axis_bit(sweep->lead), sweep->exponential.node->axes,
              rows,     .shares_columns = true};
  double blocks = e->frame->trips;
  narrow_to(e, sweep->down & ~axis_bit(sweep->lead), rows, rows, 1);
  trim(e, sweep->lead, step, &sweep->support);
  narrow(e, sweep->lead, step);
  e->row_trips = max64(1, (int64_t)(e->frame->trips / blocks));
  trim(e, sweep->axis, PARTITIONS, &sweep->support);
  FOR_EACH_AXIS (axis, sweep->down | axis_bit(sweep->axis))
    confine_folds(e, axis);
}

// Loads come first, since the scores transpose the same ones; then all the terms, so that the
// Tensor engine waits for the others just once.
static void emit_trip(Emitter *e, const Crosswise *sweep, const Tile *const *sums) {
  const Layout *rows = e->sweep.rows;
  for (int are_terms = 0; are_terms < 2; are_terms++)
    for (int i = 0; i < sweep->count; i++)
      evaluate_operands(e, sweep->columns[i], rows, are_terms);
  for (int i = 0; i < sweep->count; i++)
    add_products(e, sweep->columns[i], sums[i]);
  if (sweep->row)
    emit_binary(e, SCALAR_ADD, DTYPE_F32, rows, sweep->total, produce(e, sweep->row, rows, NULL),
                sweep->total);
}

// A sum's sign of zero depends on the terms that are skipped anyway, so a transpose may lose it.
static void store_column_sum(Emitter *e, const Crosswise *sweep, const Node *sum,
                             const Tile *result) {
  Layout turned = layout_create(e, sweep->axis, 0);
  FOR_EACH_STORE (store, e->nest) {
    if (!nest_depends_on(e->nest, store, sum))
      continue;
    const Layout *layout = &result->layout;
    if (store->access->strides[sweep->axis] != 1 &&
        can_transpose(e, sum->dtype, layout, &turned, true)) {
      Tile *tile = tile_create(e, sum->dtype, &turned, sum->axes);
      transpose_operand(e, result, tile, NULL);
      watch_transposed(e, tile, layout);
      tile->is_for_matmul = false;
      remember(e, sum, tile);
      layout = &turned;
    }
    store_once(e, store, layout);
  }
}

static Layout own_layout(const Emitter *e, const Crosswise *sweep, int column) {
  return layout_create(e, first_axis(own_axes(sweep, sweep->columns[column])), 0);
}

// Sums the frame's columns over its rows, into PSUM.
static void sweep_block(Emitter *e, const Crosswise *sweep, const Tile **sums) {
  const Frame *block = e->frame;
  for (int i = 0; i < sweep->count; i++) {
    Layout own = own_layout(e, sweep, i);
    sums[i] = start_products(e, sweep->columns[i], &own);
  }
  if (sweep->reach)
    skip_beyond(e, sweep->axis, sweep->reach);
  open_trips(e, sweep);
  emit_trip(e, sweep, sums);
  close_frames(e, block);
  e->sweep = (Sweep){0};
}

// Likewise into SBUF, for more rows than can be staged. Each batch of them serves several blocks.
static void sweep_batches(Emitter *e, const Crosswise *sweep, int64_t batch, const Tile **totals) {
  const Frame *outer = e->frame;
  const Layout *rows = &sweep->rows;
  for (int i = 0; i < sweep->count; i++) {
    Layout own = own_layout(e, sweep, i);
    totals[i] = tile_create(e, DTYPE_F32, &own, sweep->columns[i]->axes);
    emit_copy(e, &own, tile_constant(e, (Scalar){DTYPE_F32}), totals[i]);
  }
  narrow_to(e, sweep->down & ~axis_bit(sweep->lead), rows, rows, 1);
  trim(e, sweep->lead, rows->sizes[0], &sweep->support);
  narrow(e, sweep->lead, round_up(batch, rows->sizes[0]));
  FOR_EACH_AXIS (axis, sweep->down)
    confine_folds(e, axis);
  trim(e, sweep->axis, sweep->block, &sweep->support);
  narrow(e, sweep->axis, sweep->block);
  const Tile *parts[MOST_COLUMN_SUMS] = {0};
  sweep_block(e, sweep, parts);
  for (int i = 0; i < sweep->count; i++)
    emit_binary(e, SCALAR_ADD, DTYPE_F32, &totals[i]->layout, totals[i], parts[i], totals[i]);
  close_frames(e, outer);
}

static void sum_columns(Emitter *e, const Crosswise *sweep) {
  int64_t width = e->nest->extents[first_axis(own_axes(sweep, sweep->columns[0]))];
  int64_t staged = max64(PARTITIONS, MOST_STAGED_ELEMENTS / max64(width, PARTITIONS));
  const Tile *sums[MOST_COLUMN_SUMS] = {0};
  if (nest_volume(e->nest, sweep->down) > staged) {
    narrow(e, sweep->axis, round_up(e->nest->schedule.tiles[sweep->axis], PARTITIONS));
    sweep_batches(e, sweep, staged / 2, sums);
  } else {
    narrow(e, sweep->axis, sweep->block);
    sweep_block(e, sweep, sums);
  }
  for (int i = 0; i < sweep->count; i++) {
    sums[i] = as_stored(e, sums[i], sweep->columns[i]->dtype, &sums[i]->layout);
    remember(e, sweep->columns[i], sums[i]);
  }
  for (int i = 0; i < sweep->count; i++)
    store_column_sum(e, sweep, sweep->columns[i], sums[i]);
}

// Each store must follow from one sum alone, and cover just its points.
static bool has_own_stores(const Emitter *e, const Crosswise *sweep) {
  FOR_EACH_STORE (store, e->nest) {
    int sums = sweep->row && nest_depends_on(e->nest, store, sweep->row);
    for (int i = 0; i < sweep->count; i++)
      if (nest_depends_on(e->nest, store, sweep->columns[i]))
        sums += store->axes == sweep->columns[i]->axes ? 1 : 2;
    if (sums > 1)
      return false;
  }
  return true;
}

bool sweep_crosswise(Emitter *e, const Node *exponential, const Layout *layout) {
  Crosswise sweep;
  if (nest_count(e->nest, NODE_STORE) < 2 || !find_sums(e, exponential, &sweep) ||
      !suits_tile(e, &sweep, layout) || !has_own_stores(e, &sweep))
    return false;
  const Frame *tile = e->frame;
  sweep.support = common_support(e, &sweep);
  bool is_limited =
      can_stop_at(e, sweep.axis, &sweep.support.limit) &&
      nest_volume(e->nest, sweep.down) >= LEAST_LIMITED_ROW * (1 + sweep.support.count);
  if (is_limited || sweep.support.count)
    check_support(e, &sweep.support, NULL);
  if (sweep.row) {
    sweep.total = tile_create(e, DTYPE_F32, layout, sweep.row->axes);
    emit_copy(e, layout, tile_constant(e, (Scalar){DTYPE_F32}), sweep.total);
  }
  FOR_EACH_AXIS (batch, sweep.exponential.shift->axes & ~sweep.down)
    narrow(e, batch, 1);
  sweep.reach = is_limited ? load_reach(e, sweep.axis, &sweep.support.limit) : NULL;
  sweep.block = min64(e->options->target->psum_bank_bytes / 4,
                      round_up(e->nest->schedule.tiles[sweep.axis], PARTITIONS));
  sweep.rows = layout_create(e, sweep.lead, 0);
  sum_columns(e, &sweep);
  close_frames(e, tile);
  if (sweep.row)
    remember(e, sweep.row, sweep.total);
  return true;
}
