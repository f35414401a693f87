// Padded loads. The windows along each padded dimension are one span of a tile, which is loaded,
// and transposed if need be, once. Its borders are set first, and what the tensor has overwrites
// them.
//
// Every tile loads the same number of places: at an edge they move inwards, into a margin of the
// tile. So only offsets differ from trip to trip, and no instruction needs a guard.
#include "isel/select/emitter.h"
#include "penguin/nest/pads.h"
#include "support/numeric.h"

enum {
  LEAST_RUN_BYTES = 128, // a transfer of shorter rows takes longer than a copy on the chip
  LEAST_TRANSPOSED_ROWS = 8
};

// In steps of a padded dimension's index, less its offset.
typedef struct PaddedSpan {
  const Access *index;
  int carrier; // the axis that stands for the span
  const AffineExpr *first, *count;
  int64_t loaded;          // the places that a tile takes from the tensor
  const AffineExpr *shift; // from `first` to the first of those
} PaddedSpan;

typedef struct PaddedLoad {
  VECTOR(PaddedSpan) spans;
  Access access; // along the carriers
  Node load;     // with that access
} PaddedLoad;

static const AffineExpr *number(const Emitter *e, int64_t value) {
  return affine_constant(e->context, value);
}

static void set_loaded(const Emitter *e, PaddedSpan *span, int64_t wanted) {
  Context *context = e->context;
  span->loaded = min64(wanted, span->index->places);
  const AffineExpr *to_start = affine_sub(context, number(e, -span->index->offset), span->first);
  const AffineExpr *to_last = affine_offset(context, to_start, span->index->places - span->loaded);
  span->shift = span->loaded == span->index->places
                    ? to_start
                    : affine_max(context, to_start, affine_min(context, number(e, 0), to_last));
}

static PaddedSpan span_of(const Emitter *e, const Access *index) {
  PaddedSpan span = {index, first_axis(access_axes(index)), number(e, 0), number(e, 1)};
  FOR_EACH_AXIS (axis, access_axes(index)) {
    const Range *range = range_of(e, axis);
    const AffineExpr *last = affine_offset(e->context, range->count, -1);
    int64_t step = index->strides[axis];
    span.first = affine_add_scaled(e->context, span.first, range->start, step);
    span.first = affine_add_scaled(e->context, span.first, last, min64(step, 0));
    span.count = affine_add_scaled(e->context, span.count, last, abs64(step));
  }
  set_loaded(e, &span, span.count->range.high);
  return span;
}

// Returns false if the frame lies wholly in a border, wherever it is.
static bool find_spans(const Emitter *e, const Node *pad, PaddedLoad *padded) {
  padded->load = *arg_of(e, pad, 0);
  padded->access = *padded->load.access;
  padded->load.access = &padded->access;
  for (int dim = 0; dim < pad->arg_count - 1; dim++) {
    const Access *index = pad_index(e->nest, pad, dim);
    Interval places = access_range(e->nest, index);
    if (places.high < 0 || places.low >= index->places)
      return false;
    if (!access_axes(index))
      continue;
    PaddedSpan span = span_of(e, index);
    PUSH(e->context, padded->spans, span);
    FOR_EACH_AXIS (axis, access_axes(index))
      padded->access.strides[axis] = axis == span.carrier ? pad_stride(e->nest, pad, dim) : 0;
  }
  padded->load.axes = access_axes(&padded->access);
  return true;
}

static void open_loaded(Emitter *e, PaddedLoad *padded) {
  FOR_EACH (span, padded->spans)
    set_range(e, span->carrier, affine_add(e->context, span->first, span->shift),
              number(e, span->loaded));
}

// With the margins.
static void open_spans(Emitter *e, PaddedLoad *padded) {
  FOR_EACH (span, padded->spans) {
    int64_t low = min64(0, span->shift->range.low);
    int64_t end = max64(span->count->range.high, span->shift->range.high + span->loaded);
    set_range(e, span->carrier, affine_offset(e->context, span->first, low), number(e, end - low));
  }
}

// The layout in which to load, if the tile is better transposed than loaded as it lies. Takes a few
// more places where that makes whole folds, which one transfer can move.
static bool find_source(Emitter *e, PaddedLoad *padded, const Layout *layout, bool feeds_matmul,
                        Layout *source) {
  const Frame *outer = e->frame;
  DType dtype = padded->load.dtype;
  open_loaded(e, padded);
  bool is_better = find_dma_layout(e, &padded->load, layout, source);
  if (is_better && !can_transpose(e, dtype, source, layout, feeds_matmul))
    *source = layout_choose(e, layout_axes(source), 1);
  close_frames(e, outer);
  if (!is_better || layout_partitions(source) < LEAST_TRANSPOSED_ROWS ||
      !can_transpose(e, dtype, source, layout, feeds_matmul))
    return false;
  FOR_EACH (span, padded->spans) {
    if (span->carrier == layout_lead(source) && source->sizes[0] <= LEAST_TRANSPOSED_ROWS)
      set_loaded(e, span, round_up(span->loaded, source->sizes[0]));
  }
  return true;
}

// On GpSimd, whose queue is short, so that a load does not wait behind other work.
static void fill_strip(Emitter *e, const Node *pad, const Tile *tile, int axis,
                       const AffineExpr *start, int64_t width) {
  const Frame *outer = e->frame;
  if (width <= 0)
    return;
  set_range(e, axis, start, number(e, width));
  const Tile *fill = tile_constant(e, (Scalar){pad->dtype, pad->bits});
  if (dtype_bytes(pad->dtype) > 4)
    emit_copy(e, &tile->layout, fill, tile);
  else
    emit_work(e, &(Work){OPCODE_MEMSET, ENGINE_GPSIMD, .layout = &tile->layout, .ins = {fill},
                         .outs = {tile}});
  close_frames(e, outer);
}

static void fill_borders(Emitter *e, const Node *pad, const PaddedSpan *span, const Tile *tile) {
  Context *context = e->context;
  Interval places = access_range(e->nest, span->index);
  int64_t most = span->count->range.high;
  int64_t after = min64(places.high + 1 - span->index->places, most);
  const AffineExpr *kept =
      affine_max(context, number(e, 0), affine_offset(context, span->count, -after));
  fill_strip(e, pad, tile, span->carrier, span->first, min64(-places.low, most));
  fill_strip(e, pad, tile, span->carrier, affine_add(context, span->first, kept), after);
}

// The part of a tile that the frame covers, along the carriers.
static Tile *loaded_part(Emitter *e, PaddedLoad *padded, const Tile *tile) {
  Tile *part = tile_clone(e, tile);
  FOR_EACH (span, padded->spans) {
    int axis = span->carrier;
    const AffineExpr *start =
        affine_sub(e->context, range_of(e, axis)->start, tile->ranges[axis]->start);
    part->offset = affine_add_scaled(e->context, part->offset, start, tile->strides[axis]);
    part->ranges[axis] = range_of(e, axis);
  }
  return part;
}

static void load_as_it_lies(Emitter *e, PaddedLoad *padded, const Tile *part) {
  const Node *load = &padded->load;
  int sorted[NEST_MAX_AXES];
  int count =
      sort_axes_by(live_axes(e, load->axes & ~layout_axes(&part->layout)), part->strides, sorted);
  int64_t run = 1;
  for (; count > 0 && load->access->strides[sorted[count - 1]] == run &&
         part->strides[sorted[count - 1]] == run;
       count--)
    run *= size_of(e, sorted[count - 1]);
  if (run * dtype_bytes(load->dtype) >= LEAST_RUN_BYTES)
    emit_dma(e, &part->layout, tile_of_access(e, load->access, load->dtype), part);
  else
    emit_copy(e, &part->layout, produce_load(e, load, &part->layout, NULL), part);
}

static void load_transposed(Emitter *e, const Node *load, const Layout *source, Tile *part,
                            bool feeds_matmul) {
  const Frame *outer = e->frame;
  narrow_to_staging(e, load, source, &part->layout);
  const Tile *rows = produce_load(e, load, source, NULL);
  if (feeds_matmul)
    transpose_operand(e, rows, part, NULL);
  else
    transpose_tile(e, rows, part);
  close_frames(e, outer);
  if (feeds_matmul)
    watch_transposed(e, part, source);
}

// Makes a span look like the axes that it stands for.
static void unfold(const Emitter *e, const PaddedSpan *span, Tile *tile) {
  int64_t step = tile->strides[span->carrier];
  tile->offset =
      affine_add_scaled(e->context, tile->offset, tile->ranges[span->carrier]->start, -step);
  FOR_EACH_AXIS (axis, access_axes(span->index)) {
    tile->axes |= axis_bit(axis);
    tile->strides[axis] = span->index->strides[axis] * step;
    tile->ranges[axis] = range_of(e, axis);
    tile->offset =
        affine_add_scaled(e->context, tile->offset, range_of(e, axis)->start, tile->strides[axis]);
  }
}

const Tile *load_padded(Emitter *e, const Node *pad, const Layout *layout, bool feeds_matmul) {
  AxisSet bordered = nest_padded_axes(e->nest) & pad->axes;
  if (bordered & layout_axes(layout)) { // a border would be some of the partitions
    Layout other = layout_choose(e, pad->axes & ~bordered, 1);
    return relayout(e, load_padded(e, pad, &other, false), layout);
  }
  const Frame *outer = e->frame;
  PaddedLoad padded = {0};
  Layout source;
  if (!find_spans(e, pad, &padded))
    return tile_constant(e, (Scalar){pad->dtype, pad->bits});
  bool is_transposed = find_source(e, &padded, layout, feeds_matmul, &source);
  open_spans(e, &padded);
  Tile *tile = tile_create_ordered(e, MEMORY_SBUF, pad->dtype, layout, padded.load.axes,
                                   padded.access.strides);
  FOR_EACH (span, padded.spans)
    fill_borders(e, pad, span, tile);
  open_loaded(e, &padded);
  Tile *part = loaded_part(e, &padded, tile);
  if (is_transposed)
    load_transposed(e, &padded.load, &source, part, feeds_matmul);
  else
    load_as_it_lies(e, &padded, part);
  close_frames(e, outer);
  tile->is_for_matmul = part->is_for_matmul;
  FOR_EACH (span, padded.spans)
    unfold(e, span, tile);
  return tile;
}

const Tile *produce_pad(Emitter *e, const Node *node, const Layout *layout, const Tile *into) {
  (void)into;
  return load_padded(e, node, layout, false);
}
