// Covers a frame with instructions that keep the hardware's limits, looping over whatever one
// instruction cannot take.
#include "isel/select/emitter.h"
#include "support/isa_table.h"
#include "support/numeric.h"

enum { IN_SLOTS = 3, SLOTS = 5, LONG_PIECE = 2048, TRANSPOSED_DIMS = 4 };

static const Tile *slot_tile(const Work *work, int slot) {
  return slot < IN_SLOTS ? work->ins[slot] : work->outs[slot - IN_SLOTS];
}

static bool is_indirect(const Work *work) {
  return work->opcode == OPCODE_INDIRECT_LOAD || work->opcode == OPCODE_INDIRECT_SAVE;
}

static bool is_column(const Work *work, int slot) {
  const OpcodeInfo *info = opcode_info(work->opcode);
  if (is_indirect(work))
    return slot == 1;
  return (slot < IN_SLOTS ? info->ins[slot] : info->outs[slot - IN_SLOTS]).shape == SHAPE_COLUMN;
}

static AxisSet work_axes(const Work *work) {
  AxisSet axes = work->along;
  for (int slot = 0; slot < SLOTS; slot++)
    axes |= slot_tile(work, slot) ? slot_tile(work, slot)->axes : 0;
  return axes;
}

// The axes with more than one step: of points, or for the lead, of folds.
static AxisSet stepping_axes(const Emitter *e, const Work *work) {
  AxisSet axes = 0;
  FOR_EACH_AXIS (axis, work_axes(work))
    axes |= size_of(e, axis) > layout_step(work->layout, axis) ? axis_bit(axis) : 0;
  return axes;
}

// The axes that an instruction can never walk: those along which a column changes or the result
// does not, and a lead whose last fold is short.
static AxisSet looped_axes(const Emitter *e, const Work *work) {
  AxisSet axes = work->is_one_row ? ~work->along : ~(work->outs[0]->axes | work->along);
  for (int slot = 0; slot < SLOTS; slot++)
    if (slot_tile(work, slot) && is_column(work, slot))
      axes |= slot_tile(work, slot)->axes;
  int lead = layout_lead(work->layout);
  if (lead >= 0 && !is_whole_steps(e, range_of(e, lead)->count, work->layout->sizes[0]))
    axes |= axis_bit(lead);
  return axes & stepping_axes(e, work);
}

static void add_axes(const Emitter *e, Walk *walk, AxisSet axes, const Tile *guide) {
  int sorted[NEST_MAX_AXES], count = sort_axes_by(axes, guide->strides, sorted);
  for (int i = 0; i < count; i++)
    walk->dims[walk->count++] = (struct WalkDim){sorted[i], range_of(e, sorted[i])->count, 1};
}

// Folds first, then as the result lies in memory (for a DMA, its HBM side), then `along`.
static Walk free_walk(const Emitter *e, const Work *work) {
  Walk walk;
  walk.count = 0;
  walk.keeps_dims = work->index != NULL;
  AxisSet axes = stepping_axes(e, work);
  int lead = layout_lead(work->layout);
  if (lead >= 0 && has_axis(axes, lead)) {
    int64_t rows = work->layout->sizes[0];
    walk.dims[walk.count++] =
        (struct WalkDim){lead, count_steps(e, range_of(e, lead)->count, rows), rows};
    axes &= ~axis_bit(lead);
  }
  bool is_load = work->ins[0] && tile_is_in(work->ins[0], MEMORY_HBM);
  add_axes(e, &walk, axes & ~work->along, is_load ? work->ins[0] : work->outs[0]);
  walk.fence = walk.count;
  if (work->along)
    add_axes(e, &walk, axes & work->along ? axes & work->along : axis_bit(last_axis(work->along)),
             work->ins[0]);
  return walk;
}

bool index_suits_layout(const Access *index, const Layout *layout) {
  for (int i = 1; i < layout->rank; i++)
    if (index->strides[layout->axes[i - 1]] != index->strides[layout->axes[i]] * layout->sizes[i])
      return false;
  return true;
}

static void set_index_pattern(const Emitter *e, const Work *work, const Walk *walk,
                              IndexAttributes *pattern) {
  const int64_t *strides = work->index->strides;
  pattern->base = affine_constant(e->context, work->index->offset);
  FOR_EACH_AXIS (axis, access_axes(work->index))
    pattern->base =
        affine_add_scaled(e->context, pattern->base, range_of(e, axis)->start, strides[axis]);
  if (work->layout->rank)
    pattern->steps[0] = strides[work->layout->axes[work->layout->rank - 1]];
  for (int i = 0; i < walk->count && i + 1 < ISA_MAX_DIMS; i++)
    pattern->steps[i + 1] = strides[walk->dims[i].axis] * walk->dims[i].scale;
}

// Returns whether the operands are legal.
static bool make_operands(const Emitter *e, const Work *work, const Walk *walk,
                          IsaInstruction *isa) {
  Walk partitions = partition_walk(e, work->layout, work_axes(work)), part = *walk;
  bool is_legal = true;
  for (int slot = 0; slot < SLOTS; slot++) {
    const Tile *tile = slot_tile(work, slot);
    if (!tile)
      continue;
    bool is_folded = slot >= IN_SLOTS && !(tile->axes & work->along);
    part.count = is_column(work, slot) ? 0 : is_folded ? walk->fence : walk->count;
    IsaOperand *operand = slot < IN_SLOTS ? &isa->ins[slot] : &isa->outs[slot - IN_SLOTS];
    bool is_one_row = is_indirect(work) && tile_is_in(tile, MEMORY_HBM);
    *operand = tile_operand(e, tile, is_one_row ? NULL : &partitions, &part);
    *(slot < IN_SLOTS ? &isa->in_count : &isa->out_count) = slot % IN_SLOTS + 1;
    is_legal &= operand_is_legal(e, operand, work->engine);
  }
  return is_legal &&
         (work->opcode != OPCODE_DMA_TRANSPOSE || isa->ins[0].access.rank <= TRANSPOSED_DIMS);
}

// How many dimensions of a reduction's input come from `along`.
static int folded_dims(const Emitter *e, const Work *work, const Walk *walk, int rank) {
  if (!walk->fence)
    return rank - 1;
  Walk none = {0}, kept = *walk;
  kept.count = walk->fence;
  return rank - tile_operand(e, work->ins[0], &none, &kept).access.rank;
}

// A transposing DMA's source is a copy's, with the partitions' dimension and the last exchanged.
static void exchange_ends(AccessPattern *source) {
  PatternDim partitions = source->dims[0];
  source->dims[0] = source->dims[source->rank - 1];
  source->dims[source->rank - 1] = partitions;
}

// Also of a ragged count.
static bool is_multiple(const AffineExpr *expr, int factor) {
  for (const AffineTerm *term = expr->terms; term < expr->terms + expr->term_count; term++) {
    if (term->coefficient % factor && !(term->kind == TERM_MIN && is_multiple(term->left, factor) &&
                                        is_multiple(term->right, factor)))
      return false;
  }
  return expr->constant % factor == 0;
}

// Whether a pattern is whole words, each `ratio` of its elements.
static bool is_in_words(const AccessPattern *pattern, int ratio) {
  const PatternDim *run = &pattern->dims[pattern->rank - 1];
  for (const PatternDim *dim = pattern->dims + 1; dim < run; dim++)
    if (dim->step % ratio)
      return false;
  return run->step == 1 && is_multiple(run->count, ratio) && is_multiple(pattern->offset, ratio);
}

static void count_in_words(const Emitter *e, AccessPattern *pattern, int ratio) {
  PatternDim *run = &pattern->dims[pattern->rank - 1];
  for (PatternDim *dim = pattern->dims + 1; dim < run; dim++)
    dim->step /= ratio;
  run->count = affine_floor_div(e->context, run->count, ratio);
  pattern->offset = affine_floor_div(e->context, pattern->offset, ratio);
  pattern->dtype = DTYPE_U32;
}

// A mask by a constant treats all bytes alike, so it can take four of them at a time.
static void mask_by_words(const Emitter *e, IsaInstruction *isa) {
  enum { RATIO = 4, IN_EVERY_BYTE = 0x01010101 };
  AluOp op = isa->attributes.alu.op0;
  if (isa->opcode != OPCODE_TENSOR_SCALAR || isa->in_count != 2 || isa->out_count != 1 ||
      (op != ALU_BITWISE_AND && op != ALU_BITWISE_OR && op != ALU_BITWISE_XOR) ||
      isa->ins[1].kind != OPERAND_IMMEDIATE)
    return;
  AccessPattern *in = &isa->ins[0].access, *out = &isa->outs[0].access;
  if (dtype_bytes(in->dtype) != 1 || dtype_bytes(out->dtype) != 1 || !is_in_words(in, RATIO) ||
      !is_in_words(out, RATIO))
    return;
  count_in_words(e, in, RATIO);
  count_in_words(e, out, RATIO);
  Scalar *mask = &isa->ins[1].immediate;
  *mask = (Scalar){DTYPE_U32, (mask->bits & UINT8_MAX) * IN_EVERY_BYTE};
}

static void emit_instruction(Emitter *e, const Work *work) {
  IsaOperand operands[SLOTS] = {0};
  IsaInstruction isa = {work->opcode, work->engine, .attributes = work->attributes, .ins = operands,
                        .outs = operands + IN_SLOTS};
  Walk walk = free_walk(e, work);
  if (!make_operands(e, work, &walk, &isa) && walk.fence) {
    int axis = walk.dims[0].axis;
    bool is_long_row = walk.count == 1 && size_of(e, axis) > LONG_PIECE * walk.dims[0].scale;
    narrow(e, axis, walk.dims[0].scale * (is_long_row ? LONG_PIECE : 1));
    emit_instruction(e, work);
    return;
  }
  if (work->index)
    set_index_pattern(e, work, &walk, &isa.attributes.index);
  if (work->opcode == OPCODE_DMA_TRANSPOSE)
    exchange_ends(&operands[0].access);
  if (work->opcode == OPCODE_TENSOR_REDUCE)
    isa.attributes.reduce.dims = folded_dims(e, work, &walk, operands[0].access.rank);
  if (work->opcode == OPCODE_ROUTINE && work->attributes.routine.routine == ROUTINE_REDUCE)
    isa.attributes.routine.dims = folded_dims(e, work, &walk, operands[0].access.rank);
  mask_by_words(e, &isa);
  append_instruction(e, &isa);
}

void emit_work(Emitter *e, const Work *work) {
  const Frame *outer = e->frame;
  FOR_EACH_AXIS (axis, looped_axes(e, work))
    narrow(e, axis, layout_step(work->layout, axis));
  emit_instruction(e, work);
  close_frames(e, outer);
}
