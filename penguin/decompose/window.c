// reduce_window: pools and cumulative reductions.
#include "penguin/decompose/window.h"

#include <math.h>

// Above this many windows over each element of an axis, neighbouring windows share partial results.
enum { MOST_OVERLAP = 16 };
// A partition's share of a contiguous axis should be this long. A scan that then fills few
// partitions is cut into blocks, unless it is over sooner than their extra passes would start.
enum { SCANNED_RUN = 32, SHORT_SCAN = 8192 };
// A level of pairs must save more work than its three steps take to start.
enum { LEAST_PAIRED_LENGTH = 16, LEAST_PAIRED_ELEMENTS = 1 << 16 };

Window unit_window(int rank) {
  Shape ones = dims_repeat(1, rank), zeros = dims_repeat(0, rank);
  return (Window){ones, ones, ones, zeros, zeros, zeros};
}

static bool windows_equal(const Window *a, const Window *b) {
  return dims_equal(a->extents, b->extents) && dims_equal(a->strides, b->strides) &&
         dims_equal(a->dilations, b->dilations) && dims_equal(a->low, b->low) &&
         dims_equal(a->high, b->high) && dims_equal(a->interior, b->interior);
}

void read_padding(const Stmt *stmt, Window *window, Shape axes) {
  const Attribute *padding = attribute_find(&stmt->op.attributes, "padding");
  for (int i = 0; i < axes.rank; i++) {
    const Attribute *pair = &padding->list.items[i];
    window->low.dims[axes.dims[i]] = pair->list.items[0].integer;
    window->high.dims[axes.dims[i]] = pair->list.items[1].integer;
  }
}

Window window_of(Builder *b, const Stmt *stmt) {
  int rank = src_of(stmt, 0)->shape.rank;
  Window window = unit_window(rank);
  Shape base_dilations = optional_ints(b, stmt, "base_dilations", window.dilations);
  window.extents = op_ints(b->context, stmt, "window_shape");
  window.strides = op_ints(b->context, stmt, "stride");
  window.dilations = optional_ints(b, stmt, "window_dilations", window.dilations);
  for (int i = 0; i < rank; i++)
    window.interior.dims[i] = base_dilations.dims[i] - 1;
  read_padding(stmt, &window, dims_range(0, rank));
  return window;
}

// The reduction of the window at every position along one axis, in log(extent) steps. Runs of 1,
// 2, 4, ... elements are built from one another, and the extent's binary digits pick among them.
static Tensors slide_by_doubling(Builder *b, const Combiner *combiner, Tensors runs, int axis,
                                 int64_t extent, int64_t dilation) {
  int64_t positions = first_of(runs)->shape.dims[axis] - (extent - 1) * dilation, covered = 0;
  Tensors total = {0};
  for (int64_t run = 1;; run *= 2) {
    if (extent & run) {
      Tensors part = slice_each(b, runs, axis, covered * dilation, positions, 1);
      total = covered ? build_combine(b, combiner, total, part) : part;
      covered += run;
    }
    if (covered == extent)
      return total;
    int64_t length = first_of(runs)->shape.dims[axis] - run * dilation;
    Tensors earlier = slice_each(b, runs, axis, 0, length, 1);
    runs =
        build_combine(b, combiner, earlier, slice_each(b, runs, axis, run * dilation, length, 1));
  }
}

static bool overlaps_much(const Window *window, Shape positions) {
  for (int i = 0; i < positions.rank; i++)
    if (min64(window->extents.dims[i] / window->strides.dims[i], positions.dims[i]) > MOST_OVERLAP)
      return true;
  return false;
}

Tensors build_reduce_window(Builder *b, Reduction reduction, Window window, Shape positions) {
  bool doubles = overlaps_much(&window, positions);
  Tensors values = {0};
  for (int i = 0; i < reduction.values.count; i++) {
    Tensor *x = build_pad(b, reduction.values.items[i], reduction.initial.items[i], window.low,
                          window.high, window.interior);
    PUSH(b->context, values, doubles && !reduction.combiner.region ? build_widen(b, x) : x);
  }
  for (int axis = positions.rank - 1; doubles && axis >= 0; axis--) {
    values = slide_by_doubling(b, &reduction.combiner, values, axis, window.extents.dims[axis],
                               window.dilations.dims[axis]);
    window.extents.dims[axis] = 1;
  }

  Shape strides = dims_strides(first_of(values)->shape), inside = {0};
  ViewAxes view = {0};
  for (int i = 0; i < positions.rank; i++)
    view_add(b, &view, positions.dims[i], strides.dims[i] * window.strides.dims[i]);
  for (int i = 0; i < positions.rank; i++)
    if (window.extents.dims[i] > 1)
      dims_push(
          b, &inside,
          view_add(b, &view, window.extents.dims[i], strides.dims[i] * window.dilations.dims[i]));
  for (int i = 0; i < reduction.values.count && i < values.count; i++)
    values.items[i] =
        build_convert(b, build_view(b, values.items[i], view.extents, 0, view.strides),
                      reduction.values.items[i]->dtype);
  reduction.values = values;
  return build_reduce(b, &reduction, inside);
}

static Tensor *build_scan(Builder *b, ScalarOp op, Tensor *x, int axis, bool is_reversed) {
  return build_op(b, OP_SCAN, x->dtype, x->shape, TENSORS(x),
                  KEYWORDS(keyword_callable("op", op), keyword_int("dimension", axis),
                           keyword_int("is_reversed", is_reversed)));
}

// How many blocks x[outer, length, inner] needs to fill the partitions; by choice, equal ones.
static int64_t count_blocks(Shape shape) {
  int64_t length = shape.dims[1], lanes = shape.dims[0] * max64(1, shape.dims[2] / SCANNED_RUN);
  int64_t wanted = min64(PARTITIONS / lanes, length / SCANNED_RUN);
  bool can_turn = shape.dims[2] >= PARTITIONS && shape.dims[2] % QUADRANT == 0; // columns to rows
  if (can_turn || wanted <= 2 || length * min64(shape.dims[2], SCANNED_RUN) <= SHORT_SCAN)
    return 1;
  for (int64_t blocks = wanted; blocks > wanted / 2; blocks--)
    if (length % blocks == 0)
      return blocks;
  return wanted;
}

// Along axis 1. Each block is scanned alone, and joined with the totals of those that precede it.
static Tensor *scan_in_blocks(Builder *b, ScalarOp op, Tensor *x, bool is_reversed) {
  int64_t outer = x->shape.dims[0], length = x->shape.dims[1], inner = x->shape.dims[2];
  int64_t blocks = count_blocks(x->shape), block = ceil_div(length, blocks);
  if (blocks == 1)
    return build_scan(b, op, x, 1, is_reversed);
  Tensor *identity = build_identity(b, op, x->dtype);
  x = build_pad_axis(b, x, identity, 1, 0, blocks * block - length);
  x = build_reshape(b, x, DIMS(outer, blocks, block, inner));
  Tensor *totals = build_scan(b, op, build_fold(b, op, x, DIMS(2)), 1, is_reversed);
  int64_t shift = is_reversed ? -1 : 1;
  Tensor *before =
      build_spread(b, build_pad_axis(b, totals, identity, 1, shift, -shift), x->shape, DIMS(2));
  Tensor *scanned = build_binary(b, op, before, build_scan(b, op, x, 2, is_reversed));
  scanned = build_reshape(b, scanned, DIMS(outer, blocks * block, inner));
  return build_slice(b, scanned, 1, 0, length, 1);
}

// The window that gives every prefix along an axis, or every suffix.
static Window cumulative_window(Shape shape, int axis, bool is_reversed) {
  Window window = unit_window(shape.rank);
  window.extents.dims[axis] = shape.dims[axis];
  (is_reversed ? &window.high : &window.low)->dims[axis] = shape.dims[axis] - 1;
  return window;
}

static Tensor *combine_in_order(Builder *b, const Combiner *combiner, Tensor *near, Tensor *far,
                                bool is_reversed) {
  return first_of(build_combine(b, combiner, TENSORS(is_reversed ? far : near),
                                TENSORS(is_reversed ? near : far)));
}

// Along axis 1, by any combiner, which it applies twice for each element where doubling would
// log n times. A scan of the pairs gives every other result, and those give the ones between.
static Tensor *scan_by_pairs(Builder *b, Reduction reduction, Tensor *x, bool is_reversed) {
  Shape shape = x->shape;
  Tensor *initial = first_of(reduction.initial);
  int64_t length = shape.dims[1], half = ceil_div(length, 2);
  if (length < LEAST_PAIRED_LENGTH || tensor_elements(x) < LEAST_PAIRED_ELEMENTS) {
    reduction.values = TENSORS(x);
    return first_of(
        build_reduce_window(b, reduction, cumulative_window(shape, 1, is_reversed), shape));
  }
  x = build_pad_axis(b, x, initial, 1, 0, 2 * half - length);
  Tensor *near = build_slice(b, x, 1, is_reversed, half, 2);
  Tensor *far = build_slice(b, x, 1, !is_reversed, half, 2);
  Tensor *pairs = combine_in_order(b, &reduction.combiner, near, far, is_reversed);
  Tensor *totals = scan_by_pairs(b, reduction, pairs, is_reversed);
  int64_t shift = is_reversed ? -1 : 1;
  Tensor *before = build_pad_axis(b, totals, initial, 1, shift, -shift);
  Tensor *between = combine_in_order(b, &reduction.combiner, before, near, is_reversed);
  Shape apart = DIMS(shape.dims[0], half, 1, shape.dims[2]);
  Tensors parts = is_reversed ? TENSORS(totals, between) : TENSORS(between, totals);
  Tensor *woven = build_concatenate(b, reshape_each(b, parts, apart), 2);
  woven = build_reshape(b, woven, dims_with(shape, 1, 2 * half));
  return build_slice(b, woven, 1, 0, length, 1);
}

// The padding repeats the initial value, and an infinity is no different for that.
static bool starts_from_infinity(const Reduction *reduction) {
  const Tensor *initial = first_of(reduction->initial);
  return reduction->combiner.region && reduction->values.count == 1 &&
         initial->kind == TENSOR_SPLAT && dtype_is_float(initial->dtype) &&
         isinf(scalar_to_double(initial->value));
}

// For a window that is one whole axis, padded on one side to give every prefix or suffix; NULL for
// any other, or if the initial value would matter.
static Tensor *build_cumulative(Builder *b, const Reduction *reduction, const Window *window) {
  Tensor *x = first_of(reduction->values);
  int axis = dims_find(window->extents, dims_product(window->extents));
  if (axis < 0 || !tensor_elements(x) || x->dtype == DTYPE_C64 ||
      !(starts_from_identity(b, reduction) || starts_from_infinity(reduction)))
    return NULL;
  int64_t length = x->shape.dims[axis], inner = dims_strides(x->shape).dims[axis];
  bool is_reversed = !window->low.dims[axis];
  Window whole = cumulative_window(x->shape, axis, is_reversed);
  if (length == 1 || !windows_equal(window, &whole))
    return NULL;
  Tensor *rows = build_reshape(b, x, DIMS(tensor_elements(x) / length / inner, length, inner));
  rows = reduction->combiner.region
             ? scan_by_pairs(b, *reduction, rows, is_reversed)
             : scan_in_blocks(b, scalar_op_for(reduction->combiner.op, x->dtype),
                              build_widen(b, rows), is_reversed);
  return build_reshape(b, rows, x->shape);
}

bool decompose_reduce_window(Builder *b, const Stmt *stmt, Tensor **results) {
  Reduction reduction = reduction_of(b, stmt);
  Window window = window_of(b, stmt);
  Tensor *cumulative = build_cumulative(b, &reduction, &window);
  if (cumulative)
    return set_results(b, stmt, results, TENSORS(cumulative));
  return set_results(b, stmt, results,
                     build_reduce_window(b, reduction, window, dst_of(stmt, 0)->shape));
}
