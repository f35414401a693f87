// Loads and stores.
#include "isel/select/blocks.h"
#include "isel/select/exchange.h"
#include "support/numeric.h"

enum {
  SHORT_RUN_BYTES = 64,      // a shorter run wastes most of its descriptor's time
  FEW_RUNS = 16,             // in a partition; too few to be worth a transpose
  LEAST_TRANSPOSED_ROWS = 8, // likewise
  LARGEST_GAP = 4,           // reading past this many elements is cheaper than a new run
};

void emit_dma(Emitter *e, const Layout *layout, const Tile *from, const Tile *to) {
  emit_work(e, &(Work){OPCODE_DMA_COPY, ENGINE_DMA, .layout = layout, .ins = {from}, .outs = {to}});
}

static const Node *index_arg(const Emitter *e, const Node *node) {
  return node->arg_count > (node->kind == NODE_STORE) ? arg_of(e, node, node->arg_count - 1) : NULL;
}

// NULL unless constants and loop counters decide the index.
static const AffineExpr *known_index(const Emitter *e, const Node *index) {
  if (index->kind == NODE_COUNTER)
    return index->count;
  bool is_place = index->kind == NODE_CONSTANT && (int32_t)index->bits >= 0;
  return is_place ? affine_constant(e->context, (int32_t)index->bits) : NULL;
}

// An index that is the same for all partitions only moves a plain transfer. A store's must be
// known, since a negative one would skip it.
static bool is_indirect(const Emitter *e, const Node *node, const Layout *layout) {
  const Node *index = index_arg(e, node);
  if (!index || node->kind == NODE_LOAD)
    return index && live_axes(e, index->axes & layout_axes(layout));
  return !known_index(e, index) || node->axes != access_axes(node->access);
}

// The queue reads the index for the transfer that follows.
static const AffineExpr *index_in_register(Emitter *e, const Node *node) {
  const Layout single = {0};
  const Tile *tile = as_buffer(e, evaluate(e, index_arg(e, node), &single), DTYPE_I32, &single);
  IsaOperand source = tile_operand(e, tile, &(Walk){0}, &(Walk){0});
  append_instruction(e, &(IsaInstruction){OPCODE_REGISTER_LOAD, ENGINE_DMA,
                                          .attributes.reg.reg = INDEX_REGISTER, .in_count = 1,
                                          .ins = &source});
  Context *context = e->context;
  const Access *access = node->access;
  int64_t slack = tensor_bytes(access->tensor) / dtype_bytes(node->dtype) - 1 -
                  access_range(e->nest, access).high;
  const AffineExpr *last = affine_constant(context, slack / max64(1, access->index_stride));
  return affine_max(context, affine_constant(context, 0),
                    affine_min(context, affine_register(context, INDEX_REGISTER), last));
}

// Moves the HBM side of the plain transfer that must come next by its index, if it has one.
static Tile *apply_index(Emitter *e, const Node *node, Tile *view) {
  const Node *index = index_arg(e, node);
  if (!index)
    return view;
  const AffineExpr *place = known_index(e, index);
  view->offset =
      affine_add_scaled(e->context, view->offset, place ? place : index_in_register(e, node),
                        node->access->index_stride);
  return view;
}

static bool turns_in_blocks(const Emitter *e, const Node *node, const Layout *layout) {
  const Node *index = index_arg(e, node);
  return can_turn_in_blocks(e, node, layout) && (!index || known_index(e, index));
}

static const Tile *view_of(Emitter *e, const Node *node) {
  return apply_index(e, node, tile_of_access(e, node->access, node->dtype));
}

// The axis along which an access moves least; -1 if it stands still.
static int finest_axis(const Emitter *e, const Access *access, AxisSet among) {
  int sorted[NEST_MAX_AXES];
  int count = sort_axes_by(live_axes(e, access_axes(access) & among), access->strides, sorted);
  return count ? sorted[count - 1] : -1;
}

// The free axes that make up one contiguous run, and the axis at which the run ends.
static AxisSet run_axes(const Emitter *e, const Access *access, AxisSet across, int *next) {
  AxisSet run = 0;
  for (int64_t length = 1;; run |= axis_bit(*next)) {
    *next = finest_axis(e, access, ~run);
    if (*next < 0 || abs64(access->strides[*next]) > length * LARGEST_GAP) {
      *next = -1;
      return run;
    }
    if (has_axis(across, *next))
      return run;
    length = abs64(access->strides[*next]) * size_of(e, *next);
  }
}

// Whether a load has the schedule's leave to turn rows of HBM into columns of SBUF as it goes.
static bool transposes_itself(const Emitter *e, const Node *node, const Layout *layout) {
  int bytes = dtype_bytes(node->dtype);
  return e->nest->schedule.transposes_by_dma && e->options->target->has_fast_dma_transpose &&
         node->kind == NODE_LOAD && !node->arg_count && layout->rank == 1 &&
         node->access->strides[layout_lead(layout)] == 1 && (bytes == 2 || bytes == 4) &&
         live_axes(e, node->axes & ~layout_axes(layout));
}

bool find_dma_layout(const Emitter *e, const Node *node, const Layout *layout, Layout *better) {
  AxisSet across = layout_axes(layout), axes = access_axes(node->access);
  int next = -1;
  AxisSet run = run_axes(e, node->access, across, &next);
  if (is_indirect(e, node, layout) || transposes_itself(e, node, layout) || next < 0 ||
      (across & ~axes) || frame_volume(e, run) * dtype_bytes(node->dtype) >= SHORT_RUN_BYTES ||
      free_volume(e, layout, axes & ~run) <= FEW_RUNS)
    return false;
  *better = layout_choose(e, axes & ~across & ~run, MAX_PARTITION_AXES);
  return layout_partitions(better) >= LEAST_TRANSPOSED_ROWS && !is_indirect(e, node, better);
}

// Axes that overlap or nearly touch in HBM, loaded as one contiguous span. So the windows of a
// convolution are loaded once, and a strided or reversed row in one run.
typedef struct DmaSpan {
  int carrier; // the axis that stands for the span in the DMA
  AxisSet axes;
  int64_t unit;
  const AffineExpr *first, *count;
} DmaSpan;

static void extend_span(const Emitter *e, DmaSpan *span, const Access *access, int axis) {
  int64_t ratio = access->strides[axis] / span->unit;
  const Range *range = range_of(e, axis);
  const AffineExpr *last = affine_offset(e->context, range->count, -1);
  const AffineExpr *lowest = ratio < 0 ? affine_add(e->context, range->start, last) : range->start;
  span->axes |= axis_bit(axis);
  span->first = affine_add_scaled(e->context, span->first, lowest, ratio);
  span->count = affine_add_scaled(e->context, span->count, last, abs64(ratio));
}

// Where a pair of cores updates a tensor in place, the other may be writing the gaps.
static int64_t largest_gap(const Emitter *e, const Access *access) {
  FOR_EACH_STORE (store, e->nest)
    if (store->access->core_stride && store->access->tensor == access->tensor)
      return 0;
  return LARGEST_GAP;
}

static int find_spans(const Emitter *e, const Access *access, AxisSet axes, DmaSpan *spans) {
  int sorted[NEST_MAX_AXES], count = 0;
  int64_t gap = largest_gap(e, access);
  for (int i = sort_axes_by(axes, access->strides, sorted) - 1; i >= 0; i--) {
    int axis = sorted[i];
    int64_t stride = abs64(access->strides[axis]);
    DmaSpan *span = count ? &spans[count - 1] : NULL;
    int64_t slack = span && span->unit == 1 ? gap : 0;
    if (!span || stride % span->unit || stride / span->unit > span->count->range.low + slack) {
      span = &spans[count++];
      *span = (DmaSpan){axis, 0, count == 1 && stride <= gap ? 1 : stride,
                        affine_constant(e->context, 0), affine_constant(e->context, 1)};
    }
    extend_span(e, span, access, axis);
  }
  return count;
}

// Makes the loaded spans look like the axes that they stand for.
static void unfold_span(const Emitter *e, const DmaSpan *span, const Access *access, Tile *tile) {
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

// A tile whose runs are as long as its source's: the axes of an index go outermost.
static Tile *tile_in_order_of(Emitter *e, const Tile *source, AxisSet indexed,
                              const Layout *layout) {
  int64_t keys[NEST_MAX_AXES] = {0};
  FOR_EACH_AXIS (axis, source->axes)
    keys[axis] = has_axis(indexed, axis) ? INT64_MAX : source->strides[axis];
  return tile_create_ordered(e, MEMORY_SBUF, source->dtype, layout, source->axes, keys);
}

static const Tile *load_directly(Emitter *e, const Node *node, const Layout *layout) {
  const Frame *outer = e->frame;
  Opcode opcode = transposes_itself(e, node, layout) ? OPCODE_DMA_TRANSPOSE : OPCODE_DMA_COPY;
  DmaSpan spans[NEST_MAX_AXES];
  AxisSet indexed = node->arg_count ? index_arg(e, node)->axes : 0;
  int count = find_spans(e, node->access,
                         live_axes(e, node->axes & ~layout_axes(layout) & ~indexed), spans);
  Tile *source = tile_of_access(e, node->access, node->dtype);
  source->axes |= indexed;
  for (const DmaSpan *span = spans; span < spans + count; span++) {
    set_range(e, span->carrier, span->first, span->count);
    source->axes = (source->axes & ~span->axes) | axis_bit(span->carrier);
    source->strides[span->carrier] = span->unit;
  }
  Tile *tile = tile_in_order_of(e, source, indexed, layout);
  if (indexed) // all of them at once, for each transfer to recall its own
    evaluate(e, index_arg(e, node), &(Layout){0});
  FOR_EACH_AXIS (axis, indexed)
    narrow(e, axis, 1);
  const Tile *from = apply_index(e, node, source);
  emit_work(e, &(Work){opcode, ENGINE_DMA, .layout = layout, .ins = {from}, .outs = {tile}});
  close_frames(e, outer);
  for (int i = 0; i < count; i++)
    unfold_span(e, &spans[i], node->access, tile);
  return tile;
}

// The access's movement across partitions, in the largest unit that also counts its index's. An
// index may not be negative, so a movement backwards starts from its whole length.
static Access steps_across(const Emitter *e, const Node *node, const Layout *layout) {
  Access steps = {.index_stride = node->access->index_stride};
  FOR_EACH_AXIS (axis, layout_axes(layout))
    steps.index_stride = gcd64(steps.index_stride, node->access->strides[axis]);
  FOR_EACH_AXIS (axis, layout_axes(layout))
    steps.strides[axis] = node->access->strides[axis] / max64(1, steps.index_stride);
  steps.offset = -access_range(e->nest, &steps).low;
  return steps;
}

// If a store's places are known, each transfer counts its indices from its own first row, and this
// bounds them; else 0. Transfers that cannot meet then do not wait for each other.
static int64_t limit_in_fold(const Emitter *e, const Node *node, const Layout *layout,
                             const Access *steps) {
  int lead = layout_lead(layout);
  if (node->kind != NODE_STORE || !node->access->places || layout->rank != 1 ||
      !has_axis(index_arg(e, node)->axes, lead) || steps->strides[lead] <= 0 ||
      node->access->index_stride <= 0)
    return 0;
  int64_t scale = node->access->index_stride / steps->index_stride;
  int64_t last = (layout->sizes[0] - 1) * steps->strides[lead] + (node->access->places - 1) * scale;
  return last < INT32_MAX ? last + 1 : 0;
}

// The steps over one fold, which serve every fold.
static const Tile *steps_in_fold(Emitter *e, const Layout *layout, const Access *steps) {
  const Frame *outer = e->frame;
  const Tile *column = tile_create(e, DTYPE_I32, layout, 0);
  set_range(e, layout_lead(layout), affine_constant(e->context, 0),
            affine_constant(e->context, layout->sizes[0]));
  emit_index(e, steps, layout, column);
  close_frames(e, outer);
  return column;
}

// index * scale + steps, or a negative number where the index is one.
static const Tile *add_steps(Emitter *e, const Node *node, const Layout *layout, const Tile *index,
                             const Access *steps, bool is_within_fold) {
  AxisSet axes = index->axes | access_axes(steps);
  const Tile *scaled = tile_create(e, DTYPE_I32, layout, index->axes);
  const Tile *sum = tile_create(e, DTYPE_I32, layout, axes);
  Scalar scale = scalar_from_int(DTYPE_I32, node->access->index_stride / steps->index_stride);
  emit_binary(e, SCALAR_MULTIPLY, DTYPE_I32, layout, index, tile_constant(e, scale), scaled);
  if (!is_within_fold)
    emit_index(e, steps, layout, sum);
  emit_binary(e, SCALAR_ADD, DTYPE_I32, layout,
              is_within_fold ? steps_in_fold(e, layout, steps) : sum, scaled, sum);
  if (node->kind == NODE_STORE) {
    const Tile *sign = tile_create(e, DTYPE_I32, layout, index->axes);
    emit_binary(e, SCALAR_SHIFT_RIGHT_ARITHMETIC, DTYPE_I32, layout, index,
                tile_constant(e, scalar_from_int(DTYPE_I32, 31)), sign);
    emit_binary(e, SCALAR_OR, DTYPE_I32, layout, sum, sign, sum);
  }
  e->is_illegal |= tensor_elements(node->access->tensor) / steps->index_stride > INT32_MAX;
  return sum;
}

// An indirect DMA has one HBM pattern for all partitions, so whatever else differs between them
// goes into the index.
static void emit_indirect(Emitter *e, const Node *node, const Layout *layout, const Tile *tile) {
  const Tile *index = as_buffer(e, evaluate(e, index_arg(e, node), layout), DTYPE_I32, layout);
  Access steps = steps_across(e, node, layout);
  int64_t limit = limit_in_fold(e, node, layout, &steps);
  if (access_axes(&steps))
    index = add_steps(e, node, layout, index, &steps, limit > 0);
  Tile *view = tile_of_access(e, node->access, node->dtype);
  view->axes = node->axes;
  view->offset = affine_offset(e->context, view->offset, -steps.offset * steps.index_stride);
  FOR_EACH_AXIS (axis, limit ? 0 : layout_axes(layout))
    view->strides[axis] = 0;
  bool is_load = node->kind == NODE_LOAD;
  emit_work(e, &(Work){is_load ? OPCODE_INDIRECT_LOAD : OPCODE_INDIRECT_SAVE,
                       ENGINE_DMA,
                       {.index_stride = steps.index_stride, .index_limit = limit},
                       layout,
                       {is_load ? view : tile, index},
                       {is_load ? tile : view}});
}

const Tile *produce_load(Emitter *e, const Node *node, const Layout *layout, const Tile *into) {
  Layout better;
  if (is_indirect(e, node, layout)) {
    Tile *source = tile_of_access(e, node->access, node->dtype);
    source->axes = node->axes;
    const Tile *tile = tile_in_order_of(e, source, index_arg(e, node)->axes, layout);
    emit_indirect(e, node, layout, tile);
    return tile;
  }
  if (turns_in_blocks(e, node, layout)) {
    const Tile *tile = tile_create(e, node->dtype, layout, node->axes);
    turn_in_blocks(e, layout, view_of(e, node), tile);
    return tile;
  }
  if (!find_dma_layout(e, node, layout, &better) ||
      !can_transpose(e, node->dtype, &better, layout, false))
    return load_directly(e, node, layout);
  const Tile *out = into && into->axes == node->axes ? result_tile(e, node, layout, into)
                                                     : result_tile(e, node, layout, NULL);
  transpose_tile(e, load_directly(e, node, &better), out);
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
  if (is_indirect(e, store, layout)) {
    emit_indirect(e, store, layout, ready_to_store(e, store, value, layout));
    return;
  }
  if (value->axes == store->axes && turns_in_blocks(e, store, layout)) {
    turn_in_blocks(e, layout, as_buffer(e, value, store->dtype, layout), view_of(e, store));
    return;
  }
  if (value->axes == store->axes && find_dma_layout(e, store, layout, &better) &&
      can_transpose(e, store->dtype, layout, &better, false)) {
    const Tile *turned = tile_create(e, store->dtype, &better, store->axes);
    transpose_tile(e, as_buffer(e, value, store->dtype, layout), turned);
    value = turned;
    layout = &turned->layout;
  }
  emit_dma(e, layout, ready_to_store(e, store, value, layout), view_of(e, store));
}
