// Scatters. Updates to one place are merged, mostly after a sort, so that a single indirect store
// gives each place its value.
#include <math.h>

#include "penguin/decompose/combiner.h"
#include "penguin/decompose/indexing.h"
#include "penguin/decompose/sort.h"

enum { SKIPPED = -1, NO_NEIGHBOUR = -2 };
enum {
  LEAST_MATMUL_WIDTH = 16, // elements of a window
  MOST_UNSORTED = 512      // updates that one matmul compares each with each
};

typedef struct Scatter {
  Combiner combiner;
  Tensors operands;
  Tensors updates; // shaped as an indirect load at `at` would be
  Addressing at;   // its index is SKIPPED for a window that does not fit
} Scatter;

// Whether each result is its own update, so that the old values are not needed.
static bool only_replaces(const Combiner *combiner) {
  const Region *region = combiner->region;
  for (int i = 0; region && i < region->results.count; i++)
    if (parameter_index(region, region->results.items[i]) != region->results.count + i)
      return false;
  return region != NULL;
}

static Tensors load_old_values(Builder *b, const Scatter *scatter) {
  Addressing at = scatter->at;
  at.index = build_with_int(b, SCALAR_MAXIMUM, at.index, 0);
  Tensors old = {0};
  for (int i = 0; i < scatter->operands.count; i++)
    PUSH(b->context, old,
         build_convert(b, build_indirect_load(b, scatter->operands.items[i], &at),
                       scatter->updates.items[i]->dtype));
  return old;
}

static Tensors apply_updates(Builder *b, const Scatter *scatter) {
  if (only_replaces(&scatter->combiner))
    return scatter->updates;
  return build_combine(b, &scatter->combiner, load_old_values(b, scatter), scatter->updates);
}

static Tensors store_values(Builder *b, const Scatter *scatter, Tensors values) {
  Tensors stored = {0};
  for (int i = 0; i < scatter->operands.count && i < values.count; i++) {
    Tensor *operand = scatter->operands.items[i];
    PUSH(b->context, stored,
         build_indirect_store(b, operand, &scatter->at,
                              build_convert(b, values.items[i], operand->dtype)));
  }
  return stored;
}

// Restates the scatter as a list of windows of which any two are the same or disjoint: the axes
// along which windows can overlap join the batch, and the batch's strides join the index.
static void list_windows(Builder *b, Scatter *scatter, const Windows *windows) {
  Addressing *at = &scatter->at;
  Shape batch = windows->batch, overlapping = {0};
  for (int axis = 0, inner = 0; axis < windows->extents.rank; axis++) {
    int64_t extent = windows->extents.dims[axis];
    if (extent > 1 && windows->starts[axis] && extent < windows->operand.dims[axis])
      dims_push(b, &overlapping, inner);
    inner += extent > 1;
  }
  Shape whole = dims_others(at->extents.rank, overlapping);
  Shape space = dims_join(b, batch, dims_pick(at->extents, overlapping));
  Shape steps = dims_join(b, at->batch_strides, dims_pick(at->strides, overlapping));
  int64_t unit = at->index_stride;
  for (int i = 0; i < steps.rank; i++)
    unit = gcd64(unit, steps.dims[i]);
  require_int32(b, max64(dims_product(windows->operand) / unit, dims_product(space)));

  Tensor *start = build_fill(b, at->index, space);
  Tensor *place = build_with_int(b, SCALAR_MULTIPLY, start, at->index_stride / unit);
  for (int i = 0; i < steps.rank; i++)
    if (steps.dims[i])
      place = build_binary(b, SCALAR_ADD, place,
                           build_with_int(b, SCALAR_MULTIPLY, build_iota(b, DTYPE_I32, space, i),
                                          steps.dims[i] / unit));
  place = build_select(b, build_with_int(b, SCALAR_LESS, start, 0), start, place);

  Shape list = DIMS(dims_product(space)), inner = dims_range(batch.rank, at->extents.rank);
  Shape order =
      dims_join(b, dims_range(0, batch.rank), dims_pick(inner, dims_join(b, overlapping, whole)));
  *at = (Addressing){build_reshape(b, place, list), unit, DIMS(0), dims_pick(at->extents, whole),
                     dims_pick(at->strides, whole)};
  scatter->updates =
      reshape_each(b, transpose_each(b, scatter->updates, order), dims_join(b, list, at->extents));
}

// Sorts the places, and returns the order that the updates should take.
static Tensor *sort_places(Builder *b, Scatter *scatter) {
  Tensor *places = scatter->at.index;
  Tensor *order = build_order(b, TENSORS(build_reshape(b, places, DIMS(1, places->shape.dims[0]))));
  order = build_reshape(b, order, places->shape);
  scatter->at.index = build_take(b, places, 0, order);
  return order;
}

// Moves each element of axis 0 later by `distance`.
static Tensor *shift(Builder *b, Tensor *x, int64_t distance) {
  return build_pad_axis(b, x, build_int(b, x->dtype, NO_NEIGHBOUR), 0, distance, -distance);
}

// Whether the update that far before each goes to the same place.
static Tensor *shares_place(Builder *b, Tensor *places, int64_t distance, Shape shape) {
  return build_fill(b, build_binary(b, SCALAR_EQUAL, places, shift(b, places, distance)), shape);
}

// Folds into each update the earlier ones to its place.
static Tensor *scan_runs(Builder *b, ScalarOp op, Tensor *places, Tensor *x) {
  for (int64_t distance = 1; distance < places->shape.dims[0]; distance *= 2) {
    Tensor *merged = build_binary(b, op, shift(b, x, distance), x);
    x = build_select(b, shares_place(b, places, distance, x->shape), merged, x);
  }
  return x;
}

static bool sums_by_matmul(const Scatter *scatter) {
  return combiner_folds(&scatter->combiner) && scatter->combiner.op == SCALAR_ADD &&
         dtype_is_float(first_of(scatter->updates)->dtype) &&
         dtype_bytes(first_of(scatter->updates)->dtype) >= 2 &&
         dims_product(scatter->at.extents) >= LEAST_MATMUL_WIDTH;
}

static const DotAxes PICKED_ROWS = {{1, {0}}, {1, {2}}, {1, {0}}, {1, {1}}};

// Zero times infinity is NaN, so here what is not finite is counted apart.
static Tensor *sum_picked_apart(Builder *b, Tensor *picks, Tensor *x) {
  Tensor *is_below = build_with_float(b, SCALAR_LESS, x, INFINITY);
  Tensor *is_above = build_with_float(b, SCALAR_GREATER, x, -INFINITY);
  Tensor *finite = build_select(b, build_binary(b, SCALAR_AND, is_below, is_above), x,
                                build_int(b, x->dtype, 0));
  Tensor *sums = build_dot(b, DTYPE_F32, picks, finite, &PICKED_ROWS);
  for (int side = 0; side < 2; side++) {
    Tensor *flags = build_unary(b, SCALAR_NOT, side ? is_above : is_below);
    Tensor *count = build_dot(b, DTYPE_F32, picks, build_convert(b, flags, x->dtype), &PICKED_ROWS);
    sums = build_binary(b, SCALAR_ADD, sums,
                        build_select(b, build_with_float(b, SCALAR_GREATER, count, 0),
                                     build_float(b, DTYPE_F32, side ? -INFINITY : INFINITY),
                                     build_float(b, DTYPE_F32, 0)));
  }
  return sums;
}

// For places[block, row]: whether two rows of a block have one place.
static Tensor *pair_places(Builder *b, Tensor *places) {
  Shape pairs = dims_join(b, places->shape, DIMS(places->shape.dims[1]));
  return build_binary(b, SCALAR_EQUAL, build_broadcast(b, places, pairs, DIMS(0, 1)),
                      build_broadcast(b, places, pairs, DIMS(0, 2)));
}

// x[block, row, column], from its rows in that order if there is one.
static Tensor *rows_in_blocks(Builder *b, Tensor *x, Tensor *order, Shape grid) {
  int64_t columns = tensor_elements(x) / x->shape.dims[0];
  return build_reshape(b, order ? build_take(b, x, 0, order) : x,
                       dims_join(b, grid, DIMS(columns)));
}

// Gives each row the float32 sum of its block's rows with its place. An element that is not finite
// spoils its column in all of them, so one row of each block tells whether to sum again with care.
static Tensor *sum_within_blocks(Builder *b, Tensor *places, Tensor *x, Tensor *order) {
  Tensor *picks = build_convert(b, pair_places(b, places), x->dtype);
  Tensor *sums =
      build_dot(b, DTYPE_F32, picks, rows_in_blocks(b, x, order, places->shape), &PICKED_ROWS);
  Tensor *witnesses = build_with_float(b, SCALAR_MULTIPLY, build_slice(b, sums, 1, 0, 1, 1), 0);
  Tensor *witness = build_fold(b, SCALAR_ADD, witnesses, DIMS(0, 1, 2));
  RareCase rare = build_rare_begin(b, build_with_float(b, SCALAR_EQUAL, witness, 0));
  Builder *careful = &rare.builder;
  Tensor *apart =
      sum_picked_apart(careful, build_convert(careful, pair_places(careful, places), x->dtype),
                       rows_in_blocks(careful, x, order, places->shape));
  return first_of(build_rare_end(b, &rare, TENSORS(apart), TENSORS(sums)));
}

// The same over all rows, for sorted places, but only the last row of each place is sure to have
// the whole sum. A scan carries the last rows of blocks on.
static Tensor *sum_runs(Builder *b, Tensor *places, Tensor *x, Tensor *order) {
  int64_t rows = places->shape.dims[0], spare = round_up(rows, PARTITIONS) - rows;
  Shape grid = DIMS((rows + spare) / PARTITIONS, PARTITIONS);
  Tensor *absent = build_int(b, places->dtype, NO_NEIGHBOUR);
  places = build_reshape(b, build_pad_axis(b, places, absent, 0, 0, spare), grid);
  order = build_pad_axis(b, order, build_int(b, DTYPE_I32, 0), 0, 0, spare);
  Tensor *sums = sum_within_blocks(b, places, x, order);
  Shape space = sums->shape;
  Tensor *last_places =
      build_reshape(b, build_slice(b, places, 1, PARTITIONS - 1, 1, 1), DIMS(grid.dims[0]));
  Tensor *last_sums =
      build_reshape(b, build_slice(b, sums, 1, PARTITIONS - 1, 1, 1), dims_without(space, DIMS(1)));
  Tensor *carries = shift(b, scan_runs(b, SCALAR_ADD, last_places, last_sums), 1);
  Tensor *continues = build_binary(b, SCALAR_EQUAL, places,
                                   build_broadcast(b, shift(b, last_places, 1), grid, DIMS(0)));
  sums = build_select(
      b, build_broadcast(b, continues, space, DIMS(0, 1)),
      build_binary(b, SCALAR_ADD, sums, build_broadcast(b, carries, space, DIMS(0, 2))), sums);
  return build_slice(b, build_reshape(b, sums, dims_with(x->shape, 0, rows + spare)), 0, 0, rows,
                     1);
}

// The places in a type that the Vector engine compares, if one holds them all.
static Tensor *comparable_places(Builder *b, const Scatter *scatter) {
  int64_t count = tensor_elements(first_of(scatter->operands)) / scatter->at.index_stride;
  return build_convert(b, scatter->at.index, count < FLOAT_EXACT_LIMIT ? DTYPE_F32 : DTYPE_I32);
}

// For a combiner that needs the updates in order. After n trips, the first n to each place are in.
static Tensors apply_in_rounds(Builder *b, const Scatter *scatter) {
  Tensor *places = scatter->at.index;
  Tensor *counts = build_convert(b, build_with_int(b, SCALAR_GREATER_EQUAL, places, 0), DTYPE_I32);
  Tensor *rounds = build_fold(b, SCALAR_MAXIMUM, scan_runs(b, SCALAR_ADD, places, counts), DIMS(0));
  Tensors old = load_old_values(b, scatter), previous = {0};
  Tensor *follows = shares_place(b, places, 1, first_of(old)->shape);

  CountedLoop loop = build_dynamic_loop_begin(b, rounds, old);
  PUSH(b->context, loop.stmt->op.attributes, keyword_int("expected_trips", places->shape.dims[0]));
  FOR_EACH (value, loop.carried)
    PUSH(b->context, previous, shift(b, *value, 1));
  Tensors current = select_each(b, follows, previous, old);
  return build_loop_end(b, &loop, build_combine(b, &scatter->combiner, current, scatter->updates));
}

// The repeats of a place all get its sum, and so store the same value.
static Tensors scatter_unsorted(Builder *b, Scatter *scatter) {
  Tensor *places = comparable_places(b, scatter), **update = &scatter->updates.items[0];
  places = build_reshape(b, places, DIMS(1, tensor_elements(places)));
  *update = build_reshape(b, sum_within_blocks(b, places, *update, NULL), (*update)->shape);
  return store_values(b, scatter, apply_updates(b, scatter));
}

static Tensors scatter_with_repeats(Builder *b, Scatter *scatter) {
  bool folds = combiner_folds(&scatter->combiner), multiplies = sums_by_matmul(scatter);
  if (multiplies && tensor_elements(scatter->at.index) <= MOST_UNSORTED)
    return scatter_unsorted(b, scatter);
  Tensor *order = sort_places(b, scatter), *places = scatter->at.index;
  FOR_EACH (update, scatter->updates) {
    *update = multiplies ? sum_runs(b, comparable_places(b, scatter), *update, order)
                         : build_take(b, *update, 0, order);
    if (folds && !multiplies)
      *update = scan_runs(b, scatter->combiner.op, places, build_widen(b, *update));
  }
  Tensors values = folds || only_replaces(&scatter->combiner) ? apply_updates(b, scatter)
                                                              : apply_in_rounds(b, scatter);
  Tensor *is_superseded = shares_place(b, places, -1, places->shape);
  scatter->at.index = build_select(b, is_superseded, build_int(b, DTYPE_I32, SKIPPED), places);
  return store_values(b, scatter, values);
}

// Returns the order of the updates' axes that puts the batch first.
static Shape read_scatter_windows(Builder *b, const Stmt *stmt, Windows *windows) {
  int count = stmt->op.dsts.count, rank = src_of(stmt, 0)->shape.rank;
  Shape updates = src_of(stmt, count + 1)->shape;
  Shape batching = read_windows(b, stmt, src_of(stmt, count), windows);
  Shape inside = op_axes(b, stmt, "update_window_dims");
  Shape spanned =
      dims_others(rank, dims_join(b, batching, op_axes(b, stmt, "inserted_window_dims")));
  windows->extents = dims_repeat(1, rank);
  for (int i = 0; i < inside.rank; i++)
    windows->extents.dims[spanned.dims[i]] = updates.dims[inside.dims[i]];
  return dims_join(b, dims_others(updates.rank, inside), inside);
}

// Windows are apart if the op says so, or if only batching axes have more than one.
static bool may_repeat(Builder *b, const Stmt *stmt, const Windows *windows) {
  for (int i = 0; i < windows->batch.rank; i++)
    if (windows->batch.dims[i] > 1 && !windows->batch_strides.dims[i])
      return !optional_int(b, stmt, "unique_indices", false);
  return false;
}

bool decompose_scatter(Builder *b, const Stmt *stmt, Tensor **results) {
  int count = stmt->op.dsts.count;
  Scatter scatter = {combiner_of(b, stmt, 0, "scatter_kind")};
  for (int i = 0; i < count; i++) {
    DType dtype = dst_of(stmt, i)->dtype;
    PUSH(b->context, scatter.operands, build_convert(b, src_of(stmt, i), dtype));
    PUSH(b->context, scatter.updates, build_convert(b, src_of(stmt, count + 1 + i), dtype));
  }
  if (!tensor_elements(src_of(stmt, count + 1)))
    return set_results(b, stmt, results, scatter.operands);

  Windows windows;
  Shape order = read_scatter_windows(b, stmt, &windows);
  scatter.at = address_windows(b, &windows);
  scatter.at.index = build_select(b, build_windows_fit(b, &windows), scatter.at.index,
                                  build_int(b, DTYPE_I32, SKIPPED));
  scatter.updates = reshape_each(b, transpose_each(b, scatter.updates, order),
                                 dims_join(b, windows.batch, scatter.at.extents));
  if (!may_repeat(b, stmt, &windows))
    return set_results(b, stmt, results, store_values(b, &scatter, apply_updates(b, &scatter)));
  list_windows(b, &scatter, &windows);
  return set_results(b, stmt, results, scatter_with_repeats(b, &scatter));
}
