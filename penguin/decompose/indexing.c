// Dynamic slices and gathers: clamped index arithmetic, then an indirect copy.
#include "penguin/decompose/indexing.h"

#include <math.h>

#include "support/cost.h"

enum {
  TABLE_SHARE = 6,    // of a partition, at most
  LEAST_INDICES = 32, // with fewer, a DMA spreads the windows themselves across partitions
  PICK_CYCLES = 2,
  TRANSPOSE_CYCLES = 12, // for each element of a table that does not lie along its rows
};

static double dma_ns(const Target *target, DType dtype, const Addressing *at) {
  int last = at->extents.rank - 1;
  int64_t run = last >= 0 && at->strides.dims[last] == 1 ? at->extents.dims[last] : 1;
  double run_ns = fmax(target->dma_descriptor_ns,
                       (double)(run * dtype_bytes(dtype)) / target->dma_engine_bytes_per_ns);
  double indices = (double)tensor_elements(at->index);
  double runs = indices * (double)dims_product(at->extents) / (double)run;
  return fmax(ceil(indices / PARTITIONS) * target->dma_issue_ns,
              runs * run_ns / (double)target->dma_engines);
}

// Either each partition has a table of its own, or all of them share one table's indices.
static double on_chip_ns(const Target *target, DType dtype, const Addressing *at) {
  double batches = 1;
  for (int axis = 0; axis < at->index->shape.rank; axis++)
    batches *= at->batch_strides.dims[axis] ? (double)at->index->shape.dims[axis] : 1;
  double tables = batches * (double)dims_product(at->extents);
  double picks = (double)tensor_elements(at->index) / batches;
  double turn_ns = at->index_stride == 1 ? 0 : TRANSPOSE_CYCLES / target->vector_ghz;
  double load_ns =
      (double)at->places * (dma_stream_ns(target, dtype_bytes(dtype) * PARTITIONS) + turn_ns) +
      target->gpsimd_start_cycles / target->gpsimd_ghz;
  double pick_ns = PICK_CYCLES / target->gpsimd_ghz;
  return fmin(ceil(tables / PARTITIONS) * (load_ns + picks * (pick_ns + 2 * turn_ns)),
              tables * (load_ns + ceil(picks / PARTITIONS) * pick_ns));
}

// Whether to load the tables whole and pick on the chip, or pay a DMA for each index.
static bool is_cheaper_on_chip(const Target *target, DType dtype, const Addressing *at) {
  return at->places > 1 && dtype_bytes(dtype) <= 4 &&
         at->places * dtype_bytes(dtype) <= target->sbuf_partition_bytes / TABLE_SHARE &&
         tensor_elements(at->index) >= LEAST_INDICES &&
         on_chip_ns(target, dtype, at) < dma_ns(target, dtype, at);
}

static Tensor *build_indirect(Builder *b, OpKind kind, Shape shape, Tensors srcs,
                              const Addressing *at) {
  return build_op(b, kind, srcs.items[0]->dtype, shape, srcs,
                  KEYWORDS(keyword_int("index_stride", at->index_stride),
                           keyword_ints(b, "batch_strides", at->batch_strides),
                           keyword_ints(b, "strides", at->strides),
                           keyword_int("places", at->places)));
}

Tensor *build_indirect_load(Builder *b, Tensor *source, const Addressing *at) {
  Shape shape = dims_join(b, at->index->shape, at->extents);
  if (source->kind == TENSOR_SPLAT)
    return build_splat(b, source->value, shape);
  Tensor *loaded = build_indirect(b, OP_INDIRECT_LOAD, shape, TENSORS(source, at->index), at);
  if (is_cheaper_on_chip(b->options->target, source->dtype, at))
    PUSH(b->context, b->block->items[b->block->count - 1]->op.attributes,
         keyword_int("table_length", at->places));
  return loaded;
}

Tensor *build_indirect_store(Builder *b, Tensor *source, const Addressing *at, Tensor *updates) {
  updates = build_reshape(b, updates, dims_join(b, at->index->shape, at->extents));
  return build_indirect(b, OP_INDIRECT_STORE, source->shape, TENSORS(source, at->index, updates),
                        at);
}

Tensor *build_take(Builder *b, Tensor *x, int axis, Tensor *places) {
  Shape strides = dims_strides(x->shape), others = dims_others(x->shape.rank, DIMS(axis));
  Addressing at = {places, strides.dims[axis], DIMS(0), dims_pick(x->shape, others),
                   dims_pick(strides, others)};
  return build_transpose(b, build_indirect_load(b, x, &at),
                         dims_inverse(dims_join(b, DIMS(axis), others)));
}

// The last start at which the window fits, or the greatest of the start's type if that is less.
static int64_t last_start(const Windows *windows, int axis) {
  uint64_t greatest = integer_maximum(windows->starts[axis]->dtype).bits;
  uint64_t slack = (uint64_t)(windows->operand.dims[axis] - windows->extents.dims[axis]);
  return (int64_t)(slack < greatest ? slack : greatest);
}

static bool can_move(const Windows *windows, int axis) {
  const Tensor *start = windows->starts[axis];
  return start && last_start(windows, axis) && !(start->kind == TENSOR_SPLAT && !start->value.bits);
}

Addressing address_windows(Builder *b, const Windows *windows) {
  Shape strides = dims_strides(windows->operand);
  Addressing at = {.index_stride = 1, .batch_strides = windows->batch_strides, .places = 1};
  for (int axis = 0; axis < strides.rank; axis++) {
    if (can_move(windows, axis))
      at.index_stride = strides.dims[axis];
    if (windows->extents.dims[axis] > 1) {
      dims_push(b, &at.extents, windows->extents.dims[axis]);
      dims_push(b, &at.strides, strides.dims[axis]);
    }
  }
  for (int axis = 0; axis < strides.rank; axis++) {
    if (!can_move(windows, axis))
      continue;
    int64_t step = strides.dims[axis] / at.index_stride;
    require_int32(b, windows->operand.dims[axis] * step);
    at.places += last_start(windows, axis) * step;
    Tensor *start = windows->starts[axis];
    if (dtype_is_signed(start->dtype))
      start = build_with_int(b, SCALAR_MAXIMUM, start, 0);
    start = build_with_int(b, SCALAR_MINIMUM, start, last_start(windows, axis));
    start = build_convert(b, start, DTYPE_I32);
    if (step > 1)
      start = build_with_int(b, SCALAR_MULTIPLY, start, step);
    at.index = at.index ? build_binary(b, SCALAR_ADD, at.index, start) : start;
  }
  if (!at.index)
    at.index = build_splat(b, (Scalar){DTYPE_I32}, windows->batch);
  return at;
}

Tensor *build_windows_fit(Builder *b, const Windows *windows) {
  Tensor *fits = build_splat(b, (Scalar){DTYPE_BOOL, 1}, windows->batch);
  for (int axis = 0; axis < windows->operand.rank; axis++) {
    Tensor *start = windows->starts[axis];
    if (!start)
      continue;
    fits = build_binary(b, SCALAR_AND, fits,
                        build_with_int(b, SCALAR_LESS_EQUAL, start, last_start(windows, axis)));
    if (dtype_is_signed(start->dtype))
      fits = build_binary(b, SCALAR_AND, fits, build_with_int(b, SCALAR_GREATER_EQUAL, start, 0));
  }
  return fits;
}

Shape read_windows(Builder *b, const Stmt *stmt, Tensor *indices, Windows *windows) {
  const IndexKeywords *keywords = index_keywords(stmt->op.kind);
  Shape operand = src_of(stmt, 0)->shape, strides = dims_strides(operand);
  int vector_axis = op_axis(b, stmt, "index_vector_dim");
  if (vector_axis == indices->shape.rank)
    indices = build_reshape(b, indices, dims_join(b, indices->shape, DIMS(1)));
  Shape map = op_axes(b, stmt, keywords->index_map);
  *windows = (Windows){operand, .batch = dims_without(indices->shape, DIMS(vector_axis))};
  for (int i = 0; i < map.rank; i++)
    windows->starts[map.dims[i]] =
        build_reshape(b, build_slice(b, indices, vector_axis, i, 1, 1), windows->batch);

  Shape batching = op_axes(b, stmt, keywords->operand_batch);
  Shape paired = op_axes(b, stmt, keywords->index_batch);
  Shape batch_strides = dims_repeat(0, indices->shape.rank);
  for (int i = 0; i < batching.rank; i++)
    batch_strides.dims[paired.dims[i]] = strides.dims[batching.dims[i]];
  windows->batch_strides = dims_without(batch_strides, DIMS(vector_axis));
  return batching;
}

// The windows, one after another, without their axes of one element.
static Tensor *load_windows(Builder *b, Tensor *source, const Windows *windows) {
  Addressing at = address_windows(b, windows);
  if (at.index->kind != TENSOR_SPLAT)
    return build_indirect_load(b, source, &at);
  return build_view(b, source, dims_join(b, windows->batch, at.extents), 0,
                    dims_join(b, at.batch_strides, at.strides));
}

// The one window of an op whose last sources are its starts.
static Windows single_window(const Stmt *stmt, int first_start, Shape extents) {
  Windows window = {src_of(stmt, 0)->shape, extents};
  for (int axis = 0; axis < extents.rank; axis++)
    window.starts[axis] = src_of(stmt, first_start + axis);
  return window;
}

// Applies the starts that are constants by slicing the source, if all of them are.
static Tensor *slice_statically(Builder *b, Tensor *source, const Windows *window) {
  for (int axis = 0; axis < window->operand.rank; axis++)
    if (can_move(window, axis) && window->starts[axis]->kind != TENSOR_SPLAT)
      return NULL;
  for (int axis = 0; axis < window->operand.rank; axis++) {
    bool moves = can_move(window, axis);
    double start = moves ? scalar_to_double(window->starts[axis]->value) : 0;
    int64_t last = moves ? last_start(window, axis) : 0;
    source = build_slice(b, source, axis, start > (double)last ? last : max64((int64_t)start, 0),
                         window->extents.dims[axis], 1);
  }
  return source;
}

bool decompose_dynamic_slice(Builder *b, const Stmt *stmt, Tensor **results) {
  Windows window = single_window(stmt, 1, dst_of(stmt, 0)->shape);
  results[0] = slice_statically(b, src_of(stmt, 0), &window);
  if (!results[0])
    results[0] = build_reshape(b, load_windows(b, src_of(stmt, 0), &window), window.extents);
  return true;
}

bool decompose_dynamic_update_slice(Builder *b, const Stmt *stmt, Tensor **results) {
  Tensor *x = src_of(stmt, 0), *update = src_of(stmt, 1);
  Windows window = single_window(stmt, 2, update->shape);
  if (dims_equal(x->shape, update->shape))
    return set_results(b, stmt, results, TENSORS(update));
  Addressing at = address_windows(b, &window);
  return set_results(b, stmt, results, TENSORS(build_indirect_store(b, x, &at, update)));
}

// A DMA pays for each contiguous run, so a gather of many columns is cheaper as a transpose and
// then a gather of rows. Restates the windows for the tensor that it returns.
static Tensor *make_windows_contiguous(Builder *b, Tensor *x, Windows *windows) {
  enum { LEAST_WINDOW = 32, ELEMENTS_PER_RUN = 16 }; // a transpose moves that many in a run's time
  Shape narrow = {0};
  for (int axis = 0; axis < x->shape.rank; axis++)
    if (windows->extents.dims[axis] == 1)
      dims_push(b, &narrow, axis);
  int64_t window = dims_product(windows->extents);
  if (window < LEAST_WINDOW || windows->extents.dims[x->shape.rank - 1] > 1 ||
      window * dims_product(windows->batch) < tensor_elements(x) / ELEMENTS_PER_RUN)
    return x;
  Addressing at = address_windows(b, windows);
  if (is_cheaper_on_chip(b->options->target, x->dtype, &at))
    return x;
  Shape order = dims_join(b, narrow, dims_others(x->shape.rank, narrow));
  Windows old = *windows;
  windows->operand = dims_pick(old.operand, order);
  windows->extents = dims_pick(old.extents, order);
  for (int axis = 0; axis < order.rank; axis++)
    windows->starts[axis] = old.starts[order.dims[axis]];
  return build_transpose(b, x, order);
}

bool decompose_gather(Builder *b, const Stmt *stmt, Tensor **results) {
  Tensor *x = src_of(stmt, 0);
  Windows windows;
  Shape batching = read_windows(b, stmt, src_of(stmt, 1), &windows);
  windows.extents = op_ints(b->context, stmt, "slice_sizes");
  if (!tensor_elements(x))
    return set_results(b, stmt, results, TENSORS(build_int(b, x->dtype, 0)));

  Shape dropped = dims_join(b, batching, op_axes(b, stmt, "collapsed_slice_dims"));
  for (int i = 0; i < dropped.rank; i++)
    windows.extents.dims[dropped.dims[i]] = 1;
  Shape shape = dims_join(b, windows.batch, dims_without(windows.extents, dropped));
  Shape offsets = op_axes(b, stmt, "offset_dims");
  if (!batching.rank)
    x = make_windows_contiguous(b, x, &windows);
  Tensor *loaded = build_reshape(b, load_windows(b, x, &windows), shape);
  Shape order = dims_inverse(dims_join(b, dims_others(shape.rank, offsets), offsets));
  return set_results(b, stmt, results, TENSORS(build_transpose(b, loaded, order)));
}
