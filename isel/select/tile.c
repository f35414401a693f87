// How values lie across partitions and within them.
#include <string.h>

#include "isel/cores/sides.h"
#include "isel/select/emitter.h"
#include "support/numeric.h"

AxisSet layout_axes(const Layout *layout) {
  AxisSet axes = 0;
  for (int i = 0; i < layout->rank; i++)
    axes |= axis_bit(layout->axes[i]);
  return axes;
}

int64_t layout_partitions(const Layout *layout) {
  int64_t partitions = 1;
  for (int i = 0; i < layout->rank; i++)
    partitions *= layout->sizes[i];
  return partitions;
}

int64_t layout_step(const Layout *layout, int axis) {
  for (int i = 0; i < layout->rank; i++)
    if (layout->axes[i] == axis)
      return layout->sizes[i];
  return 1;
}

bool layout_equal(const Layout *a, const Layout *b) {
  return a->rank == b->rank && !memcmp(a->axes, b->axes, a->rank * sizeof *a->axes) &&
         !memcmp(a->sizes, b->sizes, a->rank * sizeof *a->sizes);
}

Layout layout_create(const Emitter *e, int lead, AxisSet packed) {
  if (lead < 0)
    return (Layout){0};
  Layout layout = {1, {lead}, {min64(size_of(e, lead), PARTITIONS / frame_volume(e, packed))}};
  FOR_EACH_AXIS (axis, packed) {
    layout.axes[layout.rank] = axis;
    layout.sizes[layout.rank++] = size_of(e, axis);
  }
  return layout;
}

int64_t free_volume(const Emitter *e, const Layout *layout, AxisSet axes) {
  int64_t volume = 1;
  FOR_EACH_AXIS (axis, axes)
    volume *= ceil_div(size_of(e, axis), layout_step(layout, axis));
  return volume;
}

// Packs as many of the innermost of `axes` beside the lead as fit.
static AxisSet pack_beside(const Emitter *e, AxisSet axes, int most) {
  AxisSet packed = 0;
  for (int axis = last_axis(axes); axis >= 0 && most > 0; axis--) {
    if (has_axis(axes, axis) && affine_is_constant(range_of(e, axis)->count) &&
        frame_volume(e, packed | axis_bit(axis)) <= PARTITIONS / 2) {
      packed |= axis_bit(axis);
      most--;
    }
  }
  return packed;
}

Layout layout_choose(const Emitter *e, AxisSet axes, int most) {
  axes = live_axes(e, axes);
  Layout best = {0};
  for (int packed = 0; packed < most; packed++) {
    FOR_EACH_AXIS (lead, axes) {
      Layout layout = layout_create(e, lead, pack_beside(e, axes & ~axis_bit(lead), packed));
      if (free_volume(e, &layout, axes) < free_volume(e, &best, axes))
        best = layout;
    }
  }
  return best;
}

int64_t even_piece(int64_t size, int64_t most) {
  return ceil_div(size, max64(1, ceil_div(size, most)));
}

void narrow_to(Emitter *e, AxisSet axes, const Layout *a, const Layout *b, int64_t capacity) {
  int64_t pieces[NEST_MAX_AXES] = {0};
  for (int axis = last_axis(axes); axis >= 0; axis--) {
    if (!has_axis(axes, axis))
      continue;
    int64_t step = max64(layout_step(a, axis), layout_step(b, axis));
    int64_t steps = even_piece(ceil_div(size_of(e, axis), step), max64(capacity, 1));
    pieces[axis] = steps * step;
    capacity /= steps;
  }
  FOR_EACH_AXIS (axis, axes)
    narrow(e, axis, pieces[axis]);
}

int sort_axes_by(AxisSet axes, const int64_t *keys, int *sorted) {
  int count = 0;
  FOR_EACH_AXIS (axis, axes) {
    int place = count++;
    for (; keys && place > 0 && abs64(keys[axis]) > abs64(keys[sorted[place - 1]]); place--)
      sorted[place] = sorted[place - 1];
    sorted[place] = axis;
  }
  return count;
}

static Tile *tile_over_frame(Emitter *e, const Frame *frame, DType dtype, AxisSet axes) {
  Tile *tile = NEW(e->context, Tile);
  tile->dtype = dtype;
  tile->axes = axes;
  memcpy(tile->ranges, frame->ranges, sizeof tile->ranges);
  return tile;
}

Tile *tile_create_ordered(Emitter *e, MemorySpace space, DType dtype, const Layout *layout,
                          AxisSet axes, const int64_t *keys) {
  Tile *tile = tile_over_frame(e, e->frame, dtype, axes);
  tile->layout = *layout;
  tile->offset = affine_constant(e->context, 0);
  int sorted[NEST_MAX_AXES], lead = layout_lead(layout);
  int64_t elements = 1;
  for (int i = sort_axes_by(axes & ~layout_axes(layout), keys, sorted) - 1; i >= 0; i--) {
    tile->strides[sorted[i]] = elements;
    elements *= size_of(e, sorted[i]);
  }
  if (lead >= 0 && has_axis(axes, lead)) {
    tile->strides[lead] = elements;
    elements *= ceil_div(size_of(e, lead), layout->sizes[0]);
  }
  Shape shape = {2, {layout_partitions(layout), elements}};
  tile->tensor =
      tensor_create(e->context, e->function, NULL, dtype == DTYPE_BOOL ? DTYPE_U8 : dtype, &shape);
  tile->tensor->placement.space = space;
  return tile;
}

Tile *tile_create(Emitter *e, DType dtype, const Layout *layout, AxisSet axes) {
  return tile_create_ordered(e, MEMORY_SBUF, dtype, layout, axes, NULL);
}

Tile *tile_constant(Emitter *e, Scalar value) {
  Tile *tile = NEW(e->context, Tile);
  tile->dtype = value.dtype;
  tile->bits = value.bits;
  return tile;
}

Tile *tile_of_access(Emitter *e, const Access *access, DType dtype) {
  Tile *tile = tile_over_frame(e, e->root, dtype, access_axes(access));
  tile->tensor = access->tensor;
  tile->offset = affine_constant(e->context, access->offset);
  if (access->core_stride)
    tile->offset =
        affine_add_scaled(e->context, tile->offset, core_side(e->context), access->core_stride);
  memcpy(tile->strides, access->strides, sizeof tile->strides);
  return tile;
}

Tile *tile_clone(Emitter *e, const Tile *tile) {
  return context_copy(e->context, tile, 1, sizeof *tile);
}

bool tile_covers_frame(const Emitter *e, const Tile *tile) {
  FOR_EACH_AXIS (axis, tile->axes) {
    const Range *held = tile->ranges[axis], *wanted = range_of(e, axis);
    int64_t step = layout_step(&tile->layout, axis);
    if (!range_contains(held, wanted))
      return false;
    if (step == 1 || (held->start == wanted->start && held->count == wanted->count))
      continue;
    const AffineExpr *start = affine_sub(e->context, wanted->start, held->start);
    if (axis != layout_lead(&tile->layout) || affine_modulo(e->context, start, step)->range.high)
      return false;
  }
  return true;
}
