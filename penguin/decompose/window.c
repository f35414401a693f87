// reduce_window: pools and cumulative reductions.
#include "penguin/decompose/window.h"

// Above this many windows over each element of an axis, neighbouring windows share partial results.
enum { MOST_OVERLAP = 16 };
// A scan's work for each element grows with this, and its depth shrinks.
enum { SCAN_BLOCK = 4 };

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

// Folds x[:, 0..i, :] into each x[:, i, :], or into the element after it. Each short block is a
// masked fold, joined with the same scan of the blocks' totals, so the work is linear.
static Tensor *scan_prefixes(Builder *b, ScalarOp op, Tensor *x, bool includes_self) {
  int64_t outer = x->shape.dims[0], length = x->shape.dims[1], inner = x->shape.dims[2];
  int64_t block = length <= MOST_OVERLAP ? length : SCAN_BLOCK, blocks = ceil_div(length, block);
  Tensor *identity = build_identity(b, op, x->dtype);
  x = build_pad_axis(b, x, identity, 1, 0, blocks * block - length);
  x = build_reshape(b, x, DIMS(outer, blocks, block, inner));

  Shape pairs = DIMS(outer, blocks, block, inner, block);
  Tensor *place = build_iota(b, DTYPE_F32, pairs, 2), *term = build_iota(b, DTYPE_F32, pairs, 4);
  Tensor *counts = build_binary(b, includes_self ? SCALAR_LESS_EQUAL : SCALAR_LESS, term, place);
  Tensor *terms = build_select(b, counts, build_broadcast(b, x, pairs, DIMS(0, 1, 4, 3)), identity);
  Tensor *scanned = build_fold(b, op, terms, DIMS(4));
  if (blocks > 1) {
    Tensor *before = scan_prefixes(b, op, build_fold(b, op, x, DIMS(2)), false);
    scanned = build_binary(b, op, build_spread(b, before, x->shape, DIMS(2)), scanned);
  }
  return build_slice(b, build_reshape(b, scanned, DIMS(outer, blocks * block, inner)), 1, 0, length,
                     1);
}

// A fold from its identity whose window is one whole axis, padded on one side to give every prefix
// or suffix; NULL for any other.
static Tensor *build_cumulative(Builder *b, const Reduction *reduction, const Window *window) {
  Tensor *x = first_of(reduction->values);
  int axis = dims_find(window->extents, dims_product(window->extents));
  if (axis < 0 || !tensor_elements(x) || !starts_from_identity(b, reduction) ||
      x->dtype == DTYPE_C64)
    return NULL;
  int64_t length = x->shape.dims[axis], inner = dims_strides(x->shape).dims[axis];
  bool is_reversed = !window->low.dims[axis];
  Window whole = unit_window(x->shape.rank);
  whole.extents.dims[axis] = length;
  (is_reversed ? &whole.high : &whole.low)->dims[axis] = length - 1;
  if (length <= MOST_OVERLAP || !windows_equal(window, &whole))
    return NULL;
  Shape flipped = is_reversed ? DIMS(1) : NO_DIMS;
  Tensor *rows = build_reshape(b, x, DIMS(tensor_elements(x) / length / inner, length, inner));
  rows = build_reverse(b, build_widen(b, rows), flipped);
  rows = build_reverse(b, scan_prefixes(b, reduction->combiner.op, rows, true), flipped);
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
