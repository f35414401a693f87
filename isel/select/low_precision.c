// How MX and sparse operands lie on the chip, and quantization to MX.
#include "isel/select/emitter.h"
#include "penguin/cores/pair.h"
#include "support/numeric.h"
#include "support/packing.h"

enum {
  QUANTIZED_COLUMNS = 2048,  // at a time: enough to hide the issue of the scales' short transfers
  SBUF_BYTES_PER_COLUMN = 64 // values, words and scales, with room to rotate them
};

Layout packed_layout(const Emitter *e, const Node *node) {
  AxisSet across = node->along & arg_of(e, node, 0)->axes & arg_of(e, node, 1)->axes;
  return layout_create(e, first_axis(across), across & (across - 1));
}

// A quadrant's four scales lie in its first four partitions. With the rows of a block outside the
// blocks they do, and repeat through the rest.
Layout scale_layout(const Layout *data) {
  Layout layout = *data;
  for (int i = 1; i <= 2; i++) {
    layout.axes[data->rank - i] = data->axes[data->rank - 3 + i];
    layout.sizes[data->rank - i] = data->sizes[data->rank - 3 + i];
  }
  return layout;
}

bool has_even_rows(const Emitter *e, const Layout *layout) {
  for (int i = 0; i < layout->rank; i++) {
    const Range *range = range_of(e, layout->axes[i]);
    while (range && range->size % 2 == 0)
      range = range->parent;
    if (!range)
      return true;
  }
  return false;
}

// The axes of a quantization. Blocks of a quadrant, rows of a block and lanes of a word walk depth.
enum { AT_QUADRANT, BLOCK, ROW, LANE, COLUMN, AXIS_COUNT };

// A matrix in HBM whose dimension `dim` is walked by the axes up to `innermost`. The columns that
// the first core leaves are the second's.
static const Tile *matrix_view(Emitter *e, Tensor *tensor, int dim, int innermost) {
  Access access = {tensor, .strides[COLUMN] = dim ? tensor->shape.dims[1] : 1};
  access.core_stride =
      (tensor->shape.dims[1 - dim] - e->nest->extents[COLUMN]) * access.strides[COLUMN];
  int64_t stride = dim ? 1 : tensor->shape.dims[1];
  for (int axis = innermost; axis >= 0; stride *= e->nest->extents[axis--])
    access.strides[axis] = stride;
  return tile_of_access(e, &access, tensor->dtype);
}

static const Tile *load_values(Emitter *e, Tensor *source, int dim, const Layout *layout) {
  Layout loaded = dim ? layout_create(e, COLUMN, 0) : *layout;
  const Tile *values = tile_create(e, source->dtype, &loaded, nest_axes(e->nest));
  emit_dma(e, &loaded, matrix_view(e, source, dim, LANE), values);
  return dim ? relayout(e, values, layout) : values;
}

static void emit_quantize(Emitter *e, const Tile *values, const Tile *words, const Tile *scales) {
  Walk rows = partition_walk(e, &values->layout, values->axes);
  Walk columns = {1, {{COLUMN, range_of(e, COLUMN)->count, 1}}}, lanes = columns;
  lanes.dims[lanes.count++] = (struct WalkDim){LANE, range_of(e, LANE)->count, 1};
  IsaOperand in = tile_operand(e, values, &rows, &lanes);
  IsaOperand outs[] = {tile_operand(e, words, &rows, &columns),
                       tile_operand(e, scales, &rows, &columns)};
  append_instruction(e, &(IsaInstruction){OPCODE_QUANTIZE_MX, ENGINE_VECTOR, .in_count = 1,
                                          .out_count = 2, .ins = &in, .outs = outs});
}

// A transfer takes neighbouring partitions, so each quadrant needs its own.
static void store_scales(Emitter *e, const Tile *scales, const Tile *to) {
  const AffineExpr *first = range_of(e, AT_QUADRANT)->start;
  Walk blocks = {1, {{BLOCK, range_of(e, BLOCK)->count, 1}}};
  Walk columns = {1, {{COLUMN, range_of(e, COLUMN)->count, 1}}};
  IsaOperand in = tile_operand(e, scales, &blocks, &columns);
  narrow(e, AT_QUADRANT, 1);
  IsaOperand out = tile_operand(e, to, &blocks, &columns);
  const AffineExpr *quadrant = affine_sub(e->context, range_of(e, AT_QUADRANT)->start, first);
  in.access.partition = affine_scale(e->context, quadrant, MX_QUADRANT / MX_PACKING);
  append_instruction(e, &(IsaInstruction){OPCODE_DMA_COPY, ENGINE_DMA, .in_count = 1,
                                          .out_count = 1, .ins = &in, .outs = &out});
}

// One instruction gives both results, which a nest with its single store could not keep.
void select_quantize(Context *context, Function *function, Stmt *stmt,
                     const CompileOptions *options) {
  Tensor *source = stmt->op.srcs.items[0], *const *results = stmt->op.dsts.items;
  int dim = (int)op_int(context, stmt, "dim");
  bool is_halved = function_is_divided(function) && tensor_is_shared(results[0]) &&
                   has_even_halves(context, stmt);
  int64_t columns = source->shape.dims[1 - dim] / (is_halved ? LOGICAL_CORE_SIZE : 1);
  const LoopNest space = {AXIS_COUNT,
                          {source->shape.dims[dim] / MX_QUADRANT, MX_QUADRANT_BLOCKS, MX_BLOCK_ROWS,
                           MX_PACKING, columns}};
  Emitter e = {context, function, options, &space, stmt->location};
  open_root(&e);
  Layout layout = layout_create(&e, AT_QUADRANT, axis_bit(BLOCK) | axis_bit(ROW));
  int64_t room = max64(1, options->target->sbuf_partition_bytes / SBUF_BYTES_PER_COLUMN);
  narrow(&e, AT_QUADRANT, layout.sizes[0]);
  narrow(&e, COLUMN, min64(QUANTIZED_COLUMNS, room));
  const Tile *values = load_values(&e, source, dim, &layout);
  const Tile *words = tile_create(&e, DTYPE_U32, &layout, values->axes & ~axis_bit(LANE));
  const Tile *scales = tile_create(&e, results[1]->dtype, &layout, words->axes);
  Tile *packed = tile_clone(&e, words);
  packed->dtype = dtype_packed(dtype_find(SPELLING_PENGUIN, op_string(context, stmt, "mx_dtype")));
  emit_quantize(&e, values, packed, scales);
  emit_dma(&e, &layout, words, matrix_view(&e, results[0], 0, ROW));
  store_scales(&e, scales, matrix_view(&e, results[1], 0, BLOCK));
  close_frames(&e, e.root);
  stmt->kind = STMT_SCOPE;
  stmt->scope = e.root->body;
}
