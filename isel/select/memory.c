// Loads and stores.
#include "isel/select/emitter.h"
#include "support/numeric.h"

enum {
  FEW_RUNS = 16,             // in a partition; too few to be worth a transpose
  LEAST_TRANSPOSED_ROWS = 8, // likewise
  LARGEST_GAP = 4,           // reading past this many elements is cheaper than a new run
};

void emit_dma(Emitter *e, const Layout *layout, const Tile *from, const Tile *to) {
  emit_work(e, &(Work){OPCODE_DMA_COPY, ENGINE_DMA, .layout = layout, .ins = {from}, .outs = {to}});
}

// The axis along which an access moves least; -1 if it stands still.
static int finest_axis(const Emitter *e, const Access *access, AxisSet among) {
  int sorted[NEST_MAX_AXES];
  int count = sort_axes_by(live_axes(e, access_axes(access) & among), access->strides, sorted);
  return count ? sorted[count - 1] : -1;
}

bool find_dma_layout(const Emitter *e, const Node *node, const Layout *layout, Layout *better) {
  AxisSet across = layout_axes(layout), axes = access_axes(node->access);
  int finest = finest_axis(e, node->access, axes), within = finest_axis(e, node->access, ~across);
  bool is_indirect = node->arg_count > (node->kind == NODE_STORE);
  if (is_indirect || within < 0 || !has_axis(across, finest) || (across & ~axes) ||
      abs64(node->access->strides[finest]) > LARGEST_GAP ||
      abs64(node->access->strides[within]) * dtype_bytes(node->dtype) <= LARGEST_GAP ||
      free_volume(e, layout, axes) <= FEW_RUNS)
    return false;
  *better = layout_choose(e, axes & ~across, MAX_PARTITION_AXES);
  return layout_partitions(better) >= LEAST_TRANSPOSED_ROWS;
}

// Axes that overlap or nearly touch in HBM, loaded as one contiguous span. So the windows of a
// convolution are loaded once, and a strided or reversed row in one run.
typedef struct Span {
  int carrier; // the axis that stands for the span in the DMA
  AxisSet axes;
  int64_t unit;
  const AffineExpr *first, *count;
} Span;

static void extend_span(const Emitter *e, Span *span, const Access *access, int axis) {
  int64_t ratio = access->strides[axis] / span->unit;
  const Range *range = range_of(e, axis);
  const AffineExpr *last = affine_offset(e->context, range->count, -1);
  const AffineExpr *lowest = ratio < 0 ? affine_add(e->context, range->start, last) : range->start;
  span->axes |= axis_bit(axis);
  span->first = affine_add_scaled(e->context, span->first, lowest, ratio);
  span->count = affine_add_scaled(e->context, span->count, last, abs64(ratio));
}

static int find_spans(const Emitter *e, const Access *access, AxisSet axes, Span *spans) {
  int sorted[NEST_MAX_AXES], count = 0;
  for (int i = sort_axes_by(axes, access->strides, sorted) - 1; i >= 0; i--) {
    int axis = sorted[i];
    int64_t stride = abs64(access->strides[axis]);
    Span *span = count ? &spans[count - 1] : NULL;
    if (range_of(e, axis)->count->range.low < 1) // an empty piece has no span
      continue;
    int64_t slack = span && span->unit == 1 ? LARGEST_GAP : 0;
    if (!span || stride % span->unit || stride / span->unit > span->count->range.low + slack) {
      span = &spans[count++];
      *span = (Span){axis, 0, count == 1 && stride <= LARGEST_GAP ? 1 : stride,
                     affine_constant(e->context, 0), affine_constant(e->context, 1)};
    }
    extend_span(e, span, access, axis);
  }
  return count;
}

// Makes the loaded spans look like the axes that they stand for.
static void unfold_span(const Emitter *e, const Span *span, const Access *access, Tile *tile) {
  int64_t step = tile->strides[span->carrier];
  tile->offset = affine_add_scaled(e->context, tile->offset, span->first, -step);
  FOR_EACH_AXIS (axis, span->axes) {
    tile->strides[axis] = access->strides[axis] / span->unit * step;
    tile->ranges[axis] = range_of(e, axis);
    tile->offset =
        affine_add_scaled(e->context, tile->offset, range_of(e, axis)->start, tile->strides[axis]);
  }
  tile->axes |= span->axes;
}

static const Tile *load_directly(Emitter *e, const Node *node, const Layout *layout) {
  const Frame *outer = e->frame;
  Span spans[NEST_MAX_AXES];
  int count = find_spans(e, node->access, live_axes(e, node->axes & ~layout_axes(layout)), spans);
  Tile *source = tile_of_access(e, node->access, node->dtype);
  for (const Span *span = spans; span < spans + count; span++) {
    set_range(e, span->carrier, span->first, span->count);
    source->axes = (source->axes & ~span->axes) | axis_bit(span->carrier);
    source->strides[span->carrier] = span->unit;
  }
  Tile *tile =
      tile_create_ordered(e, MEMORY_SBUF, node->dtype, layout, source->axes, source->strides);
  emit_dma(e, layout, source, tile);
  close_frames(e, outer);
  for (int i = 0; i < count; i++)
    unfold_span(e, &spans[i], node->access, tile);
  return tile;
}

static Work indirect_work(Emitter *e, Opcode opcode, const Node *node, const Layout *layout) {
  const Tile *index = evaluate(e, arg_of(e, node, node->arg_count - 1), layout);
  return (Work){opcode,
                ENGINE_DMA,
                {.index_stride = node->access->index_stride},
                layout,
                .ins[1] = as_buffer(e, index, DTYPE_I32, layout)};
}

// An indirect access also moves along its index's axes, by no stride of its own.
static const Tile *indirect_view(Emitter *e, const Node *node, AxisSet axes) {
  Tile *view = tile_of_access(e, node->access, node->dtype);
  view->axes = axes;
  return view;
}

const Tile *produce_load(Emitter *e, const Node *node, const Layout *layout, const Tile *into) {
  Layout better;
  if (node->arg_count) {
    Work work = indirect_work(e, OPCODE_INDIRECT_LOAD, node, layout);
    work.ins[0] = indirect_view(e, node, node->axes);
    work.outs[0] = tile_create(e, node->dtype, layout, node->axes);
    emit_work(e, &work);
    return work.outs[0];
  }
  if (!find_dma_layout(e, node, layout, &better) ||
      !can_transpose(e, node->dtype, &better, layout, false))
    return load_directly(e, node, layout);
  const Tile *out = into && into->axes == node->axes ? result_tile(e, node, layout, into)
                                                     : result_tile(e, node, layout, NULL);
  transpose_tile(e, load_directly(e, node, &better), out, false);
  return out;
}

// The value in the store's type, with the store's contiguous axis contiguous.
static const Tile *ready_to_store(Emitter *e, const Node *store, const Tile *value,
                                  const Layout *layout) {
  int finest = finest_axis(e, store->access, ~layout_axes(layout));
  bool is_scattered = finest >= 0 && store->access->strides[finest] == 1 &&
                      (!has_axis(value->axes, finest) || value->strides[finest] != 1);
  if (!is_scattered)
    return as_buffer(e, value, store->dtype, layout);
  const Tile *dense =
      tile_create(e, store->dtype, layout, value->axes | (store->axes & ~layout_axes(layout)));
  emit_copy(e, layout, value, dense);
  return dense;
}

void emit_store(Emitter *e, const Node *store, const Layout *layout) {
  const Tile *value = evaluate(e, arg_of(e, store, 0), layout);
  Layout better;
  if (store->arg_count > 1) {
    value = ready_to_store(e, store, value, layout);
    Work work = indirect_work(e, OPCODE_INDIRECT_SAVE, store, layout);
    work.ins[0] = value;
    work.outs[0] = indirect_view(e, store, store->axes);
    emit_work(e, &work);
    return;
  }
  if (value->axes == store->axes && find_dma_layout(e, store, layout, &better) &&
      can_transpose(e, store->dtype, layout, &better, false)) {
    const Tile *turned = tile_create(e, store->dtype, &better, store->axes);
    transpose_tile(e, as_buffer(e, value, store->dtype, layout), turned, false);
    value = turned;
    layout = &turned->layout;
  }
  emit_dma(e, layout, ready_to_store(e, store, value, layout),
           tile_of_access(e, store->access, store->dtype));
}
