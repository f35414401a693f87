// Moving a value from one layout to another.
#include "isel/select/emitter.h"
#include "support/numeric.h"

enum { STREAM_BLOCK = 32 };

// Without has_exact_transpose, Tensor's transpose is a matmul, which spreads NaN and infinity.
static bool tensor_engine_may(const Emitter *e, DType dtype, bool feeds_matmul) {
  if (e->options->target->has_exact_transpose)
    return dtype_bytes(dtype) == 2 || dtype_bytes(dtype) == 4 ||
           (feeds_matmul && dtype_is_fp8(dtype));
  return dtype_is_float(dtype) && feeds_matmul && e->options->transposes != TRANSPOSES_AVOIDED;
}

// One partition has no other rows to spoil.
static bool is_harmless(const Emitter *e, DType dtype, const Layout *from) {
  return (e->sweep.rows || e->options->target->has_exact_transpose) && !from->rank &&
         is_engine_float(dtype);
}

// The points of a layout's lead in each block of the Vector engine's; 0 if they do not fill it.
static int64_t lead_per_block(const Layout *layout) {
  int64_t packed = layout_partitions(layout) / layout->sizes[0];
  return STREAM_BLOCK % packed ? 0 : STREAM_BLOCK / packed;
}

bool can_transpose(const Emitter *e, DType dtype, const Layout *from, const Layout *to,
                   bool feeds_matmul) {
  if (feeds_matmul && to->rank && is_harmless(e, dtype, from))
    return true;
  if (!from->rank || !to->rank || (layout_axes(from) & layout_axes(to)))
    return false;
  return tensor_engine_may(e, dtype, feeds_matmul) ||
         (from->rank == 1 && to->rank == 1 && dtype_bytes(dtype) <= 4);
}

// Further blocks that one instruction takes: a dimension's count, and its steps in and out.
typedef struct BlockRepeats {
  int rank;
  struct {
    int64_t count, steps[2];
  } dims[ISA_MAX_DIMS - 2];
} BlockRepeats;

static void repeat_block(const Emitter *e, AccessPattern *block, const BlockRepeats *repeats,
                         int side) {
  AccessPattern rows = *block;
  block->rank = 1;
  for (int i = 0; i < repeats->rank; i++)
    block->dims[block->rank++] = (PatternDim){repeats->dims[i].steps[side],
                                              affine_constant(e->context, repeats->dims[i].count)};
  for (int i = 1; i < rows.rank; i++)
    block->dims[block->rank++] = rows.dims[i];
}

// One instruction for each point of the axes outside the two layouts.
static void transpose_blocks(Emitter *e, IsaInstruction isa, const Tile *from, const Tile *to,
                             const BlockRepeats *repeats) {
  Walk rows = partition_walk(e, &from->layout, to->axes);
  Walk columns = partition_walk(e, &to->layout, to->axes);
  IsaOperand in = tile_operand(e, from, &rows, &columns),
             out = tile_operand(e, to, &columns, &rows);
  if (repeats) {
    repeat_block(e, &in.access, repeats, 0);
    repeat_block(e, &out.access, repeats, 1);
  }
  isa.in_count = isa.out_count = 1;
  isa.ins = &in;
  isa.outs = &out;
  append_instruction(e, &isa);
}

// From v3 on the transpose moves bits, so integers pass as floats of their width.
static const Tile *as_float(Emitter *e, const Tile *tile) {
  Tile *view = tile_clone(e, tile);
  if (!dtype_is_float(tile->dtype))
    view->dtype = dtype_bytes(tile->dtype) == 2 ? DTYPE_BF16 : DTYPE_F32;
  return view;
}

// Fills a PSUM bank with transposed blocks before each copy out of it.
static void transpose_on_tensor_engine(Emitter *e, const Tile *from, const Tile *to,
                                       const Tile *factor) {
  const Target *target = e->options->target;
  int64_t capacity = target->psum_bank_bytes / 4 / layout_partitions(&from->layout);
  narrow_to(e, to->axes, &from->layout, &to->layout, capacity);
  int64_t keys[NEST_MAX_AXES] = {0};
  FOR_EACH_AXIS (axis, to->axes)
    keys[axis] = NEST_MAX_AXES - axis + MAX_PARTITION_AXES;
  for (int i = 0; i < from->layout.rank; i++)
    keys[from->layout.axes[i]] = MAX_PARTITION_AXES - i;
  DType dtype = e->options->target->has_exact_transpose && !dtype_is_fp8(from->dtype) ? from->dtype
                                                                                      : DTYPE_F32;
  const Tile *turned = tile_create_ordered(e, MEMORY_PSUM, dtype, &to->layout, to->axes, keys);
  const Frame *bank = e->frame;
  narrow_to(e, to->axes, &from->layout, &to->layout, 1);
  transpose_blocks(
      e, (IsaInstruction){OPCODE_MATMUL, ENGINE_TENSOR, .attributes.matmul.is_transpose = true},
      from, turned, NULL);
  close_frames(e, bank);
  if (factor)
    emit_binary(e, SCALAR_MULTIPLY, DTYPE_F32, &to->layout, turned, factor, to);
  else
    emit_copy(e, &to->layout, turned, to);
}

static bool is_whole_blocks(const Emitter *e, const Layout *layout) {
  const AffineExpr *count = range_of(e, layout_lead(layout))->count;
  return layout_partitions(layout) % STREAM_BLOCK == 0 &&
         is_whole_steps(e, count, layout->sizes[0]);
}

// Moves the axis's steps from the frame into the instruction, if the pattern can take them.
static void add_repeat(Emitter *e, BlockRepeats *repeats, int axis, const Tile *from,
                       const Tile *to) {
  const Range *range = range_of(e, axis);
  int64_t rows_in = layout_step(&from->layout, axis), rows_out = layout_step(&to->layout, axis);
  int64_t in = has_axis(from->axes, axis) ? from->strides[axis] * rows_out : 0;
  int64_t out = to->strides[axis] * rows_in, step = rows_in * rows_out;
  int most = ISA_MAX_DIMS - 1 - (int)max64(from->layout.rank, to->layout.rank);
  if (repeats->rank == most || range->size <= step || !affine_is_constant(range->count) ||
      max64(abs64(in), abs64(out)) > INT16_MAX)
    return;
  repeats->dims[repeats->rank].count = range->size / step;
  repeats->dims[repeats->rank].steps[0] = in;
  repeats->dims[repeats->rank++].steps[1] = out;
  set_range(e, axis, range->start, affine_constant(e->context, step));
}

// An instruction moves blocks from one quadrant of the partitions to one other. A single block is
// shorter than the shortest instruction, so it takes all the whole ones that go the same way.
static void transpose_on_vector_engine(Emitter *e, const Tile *from, const Tile *to) {
  BlockRepeats repeats = {0};
  bool is_whole = is_whole_blocks(e, &from->layout) && is_whole_blocks(e, &to->layout);
  FOR_EACH_AXIS (axis, is_whole ? to->axes : 0)
    add_repeat(e, &repeats, axis, from, to);
  narrow_to(e, to->axes, &from->layout, &to->layout, 1);
  narrow(e, layout_lead(&from->layout), lead_per_block(&from->layout));
  narrow(e, layout_lead(&to->layout), lead_per_block(&to->layout));
  transpose_blocks(e, (IsaInstruction){OPCODE_STREAM_TRANSPOSE, ENGINE_VECTOR}, from, to, &repeats);
}

const Tile *turn_column(Emitter *e, const Tile *column) {
  const Frame *outer = e->frame;
  const Tile *row = tile_create(e, column->dtype, &(Layout){0}, column->axes);
  int lead = layout_lead(&column->layout);
  narrow(e, lead, column->layout.sizes[0]);
  narrow(e, lead, STREAM_BLOCK);
  transpose_blocks(e, (IsaInstruction){OPCODE_STREAM_TRANSPOSE, ENGINE_VECTOR}, column, row, NULL);
  close_frames(e, outer);
  return row;
}

void transpose_tile(Emitter *e, const Tile *from, const Tile *to) {
  const Frame *outer = e->frame;
  if (tensor_engine_may(e, from->dtype, false))
    transpose_on_tensor_engine(e, as_float(e, from), as_float(e, to), NULL);
  else
    transpose_on_vector_engine(e, from, to);
  close_frames(e, outer);
}

void transpose_operand(Emitter *e, const Tile *from, const Tile *to, const Tile *factor) {
  const Frame *outer = e->frame;
  if (tensor_engine_may(e, from->dtype, true) || is_harmless(e, from->dtype, &from->layout)) {
    transpose_on_tensor_engine(e, as_float(e, from), as_float(e, to), factor);
    close_frames(e, outer);
    return;
  }
  transpose_tile(e, from, to);
  if (factor)
    emit_binary(e, SCALAR_MULTIPLY, DTYPE_F32, &to->layout, to, factor, to);
}

// A value that is not finite spoils its whole row of a transposed block, so the first column of
// each block tells. Those columns, times zero, are summed into a witness, which stays zero unless
// one of them was spoilt.
void watch_transposed(Emitter *e, Tile *tile, const Layout *source) {
  if (e->options->target->has_exact_transpose || !tensor_engine_may(e, tile->dtype, true))
    return;
  tile->is_for_matmul = true;
  if (e->options->transposes != TRANSPOSES_WATCHED || !source->rank)
    return;
  Context *context = e->context;
  const Frame *outer = e->frame;
  int lead = layout_lead(source);
  int64_t block = source->sizes[0];
  const AffineExpr *padded = affine_offset(context, range_of(e, lead)->count, block - 1);
  set_range(e, lead, affine_constant(context, 0), affine_floor_div(context, padded, block));
  Tile *firsts = tile_clone(e, tile);
  firsts->axes = (tile->axes & ~layout_axes(source)) | axis_bit(lead);
  firsts->ranges[lead] = range_of(e, lead);
  firsts->strides[lead] *= block;
  const Tile *witness = tile_create(e, DTYPE_F32, &tile->layout, firsts->axes);
  emit_work(e, &(Work){OPCODE_SCALAR_TENSOR_TENSOR,
                       ENGINE_VECTOR,
                       {.alu = {ALU_MULTIPLY, ALU_ADD}},
                       &tile->layout,
                       {firsts, tile_constant(e, (Scalar){DTYPE_F32}), witness},
                       {witness}});
  close_frames(e, outer);
  PUSH(context, e->witnesses, witness->tensor);
}

// Packed layouts are slow on the Vector engine, though not as slow as a trip through HBM.
static bool fill_blocks(const Tile *tile, const Layout *layout) {
  const Layout *from = &tile->layout;
  return from->rank && layout->rank && !(layout_axes(from) & layout_axes(layout)) &&
         lead_per_block(from) && lead_per_block(layout) && dtype_bytes(tile->dtype) <= 4;
}

const Tile *relayout(Emitter *e, const Tile *tile, const Layout *layout) {
  if (!tile->tensor) // a constant suits any
    return tile;
  const Layout *from = &tile->layout;
  tile = as_stored(e, tile, tile->dtype, from);
  const Tile *moved = tile_create(e, tile->dtype, layout, tile->axes);
  if (!(layout_axes(layout) & ~tile->axes) &&
      (can_transpose(e, tile->dtype, from, layout, false) || fill_blocks(tile, layout))) {
    transpose_tile(e, tile, moved);
    return moved;
  }
  const Tile *spill =
      tile_create_ordered(e, MEMORY_HBM, tile->dtype, &(Layout){0}, tile->axes, NULL);
  e->spills += e->frame->trips;
  emit_dma(e, from, tile, spill);
  emit_dma(e, layout, spill, moved);
  return moved;
}
