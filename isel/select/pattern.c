// From tiles to the operands of one instruction.

#include "isel/select/emitter.h"

#include "support/isa_table.h"
#include "support/numeric.h"

enum { MOST_SBUF_ELEMENTS = UINT16_MAX, MOST_PSUM_ELEMENTS = 4096 };

Walk partition_walk(const Emitter *e, const Layout *layout, AxisSet axes) {
  Walk walk;
  walk.count = walk.fence = layout->rank;
  walk.keeps_dims = false;
  for (int i = 0; i < layout->rank; i++) {
    int axis = layout->axes[i];
    bool is_last_fold = i == 0 && has_axis(axes, axis) && size_of(e, axis) <= layout->sizes[0];
    const AffineExpr *count =
        is_last_fold ? range_of(e, axis)->count : affine_constant(e->context, layout->sizes[i]);
    walk.dims[i] = (struct WalkDim){axis, count, 1};
  }
  return walk;
}

// Only the lead's count varies.
static const AffineExpr *walk_volume(const Emitter *e, const Walk *walk) {
  const AffineExpr *volume = walk->count ? walk->dims[0].count : affine_constant(e->context, 1);
  for (int i = 1; i < walk->count; i++)
    volume = affine_scale(e->context, volume, walk->dims[i].count->constant);
  return volume;
}

// Adds an inner dimension, merging it into the last if that has at least index `first_mergeable`.
static void add_dim(const Emitter *e, AccessPattern *pattern, PatternDim dim, int first_mergeable) {
  if (pattern->rank > ISA_MAX_DIMS)
    return;
  PatternDim *last = pattern->rank > first_mergeable ? &pattern->dims[pattern->rank - 1] : NULL;
  if (last && affine_is_constant(dim.count) && last->step == dim.step * dim.count->constant)
    *last = (PatternDim){dim.step, affine_scale(e->context, last->count, dim.count->constant)};
  else if (pattern->rank++ < ISA_MAX_DIMS)
    pattern->dims[pattern->rank - 1] = dim;
}

static void add_walk(const Emitter *e, AccessPattern *pattern, const Tile *tile, const Walk *walk) {
  int first = pattern->rank;
  for (int i = 0; i < walk->count; i++) {
    const struct WalkDim *dim = &walk->dims[i];
    int64_t step = has_axis(tile->axes, dim->axis) ? tile->strides[dim->axis] : 0;
    if (walk->keeps_dims || i == walk->fence)
      first = pattern->rank;
    add_dim(e, pattern,
            (PatternDim){tile_is_in(tile, MEMORY_HBM) ? step * dim->scale : step, dim->count},
            first);
  }
  if (!walk->count)
    add_dim(e, pattern, (PatternDim){1, affine_constant(e->context, 1)}, pattern->rank);
}

static void place(const Emitter *e, AccessPattern *pattern, const Tile *tile) {
  Context *context = e->context;
  pattern->offset = tile->offset;
  FOR_EACH_AXIS (axis, tile->axes) {
    if (range_of(e, axis) == tile->ranges[axis])
      continue;
    const AffineExpr *start =
        affine_sub(context, range_of(e, axis)->start, tile->ranges[axis]->start);
    if (axis == layout_lead(&tile->layout)) {
      const AffineExpr *row = affine_modulo(context, start, tile->layout.sizes[0]);
      row = affine_scale(context, row, layout_partitions(&tile->layout) / tile->layout.sizes[0]);
      pattern->partition = row->range.high ? row : NULL;
      start = affine_floor_div(context, start, tile->layout.sizes[0]);
    }
    pattern->offset = affine_add_scaled(context, pattern->offset, start, tile->strides[axis]);
  }
}

IsaOperand tile_operand(const Emitter *e, const Tile *tile, const Walk *partitions,
                        const Walk *free) {
  DType dtype = tile->dtype == DTYPE_BOOL ? DTYPE_U8 : tile->dtype;
  if (!tile->tensor)
    return (IsaOperand){OPERAND_IMMEDIATE, .immediate = {dtype, tile->bits}};
  AccessPattern pattern = {tile->tensor->id, dtype};
  place(e, &pattern, tile);
  if (!tile_is_in(tile, MEMORY_HBM))
    pattern.dims[pattern.rank++] = (PatternDim){1, walk_volume(e, partitions)};
  else if (partitions)
    add_walk(e, &pattern, tile, partitions);
  add_walk(e, &pattern, tile, free);
  return (IsaOperand){OPERAND_ACCESS, .access = pattern};
}

bool operand_is_legal(const Emitter *e, const IsaOperand *operand, Engine engine) {
  const AccessPattern *pattern = &operand->access;
  if (operand->kind != OPERAND_ACCESS)
    return true;
  if (pattern->rank > ISA_MAX_DIMS)
    return false;
  if (engine == ENGINE_DMA)
    return true;
  for (int dim = 1; dim < pattern->rank; dim++)
    if (abs64(pattern->dims[dim].step) > INT16_MAX)
      return false;
  return largest_row(pattern) <= (pattern_space(e->function, pattern) == MEMORY_PSUM
                                      ? MOST_PSUM_ELEMENTS
                                      : MOST_SBUF_ELEMENTS);
}

void append_instruction(Emitter *e, const IsaInstruction *isa) {
  for (int i = 0; i < isa->in_count + isa->out_count; i++) {
    const IsaOperand *operand = i < isa->in_count ? &isa->ins[i] : &isa->outs[i - isa->in_count];
    e->is_illegal |= !operand_is_legal(e, operand, isa->engine);
  }
  if (e->is_illegal)
    return;
  Stmt *stmt = stmt_create(e->context, e->function, STMT_INSTRUCTION, e->location);
  stmt->instruction = *isa;
  stmt->instruction.ins = context_copy(e->context, isa->ins, isa->in_count, sizeof(IsaOperand));
  stmt->instruction.outs = context_copy(e->context, isa->outs, isa->out_count, sizeof(IsaOperand));
  PUSH(e->context, e->frame->body, stmt);
  PUSH(e->context, e->charges,
       (Charge){&stmt->instruction, e->frame->trips, e->frame->trips_per_tile});
}
