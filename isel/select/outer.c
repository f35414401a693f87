// x * (column * row) + y, as a normalisation ends, in two passes of the Vector engine and not
// three.
//
// An op of two tensors runs at full rate only with one of them in PSUM. The Tensor engine puts the
// outer product there, as a matmul of one term. That rounds as a product does and spreads no NaN.
// It loses the sign of a zero, which then shows only if y is a negative zero.
#include "isel/select/emitter.h"
#include "support/numeric.h"

enum { LEAST_COLUMNS = 640 }; // that pay for turning the column

typedef struct ScaledSum {
  const Node *column, *row, *x, *y;
  int axis; // of the row
} ScaledSum;

static bool is_own_product(const Emitter *e, const Node *user, const Node *node,
                           const Layout *layout) {
  return node->kind == NODE_MAP && node->op == SCALAR_MULTIPLY && node->dtype == DTYPE_F32 &&
         can_absorb(e, user, node, layout);
}

static bool match_outer(const Emitter *e, const Node *product, const Layout *layout,
                        ScaledSum *sum) {
  AxisSet across = layout_axes(layout);
  int side = (arg_of(e, product, 1)->axes & across) != 0;
  sum->column = arg_of(e, product, side);
  sum->row = arg_of(e, product, 1 - side);
  sum->axis = last_axis(live_axes(e, sum->row->axes));
  return sum->axis >= 0 && !(sum->row->axes & across) &&
         live_axes(e, sum->column->axes) == across &&
         live_axes(e, product->axes) == (across | axis_bit(sum->axis)) &&
         size_of(e, sum->axis) >= LEAST_COLUMNS;
}

static bool match_scaled_sum(const Emitter *e, const Node *node, const Layout *layout,
                             ScaledSum *sum) {
  if (node->op != SCALAR_ADD)
    return false;
  for (int sides = 0; sides < 4; sides++) {
    const Node *term = arg_of(e, node, sides / 2);
    if (!is_own_product(e, node, term, layout))
      continue;
    const Node *product = arg_of(e, term, sides % 2);
    *sum = (ScaledSum){.x = arg_of(e, term, 1 - sides % 2), .y = arg_of(e, node, 1 - sides / 2)};
    if (product->axes == node->axes && is_own_product(e, term, product, layout) &&
        match_outer(e, product, layout, sum))
      return true;
  }
  return false;
}

static const Tile *multiply_out(Emitter *e, const ScaledSum *sum, const Layout *layout,
                                const Tile *column, const Tile *row) {
  const Frame *outer = e->frame;
  const Tile *product =
      tile_create_ordered(e, MEMORY_PSUM, DTYPE_F32, layout, column->axes | row->axes, NULL);
  narrow(e, sum->axis, e->options->target->psum_bank_bytes / 4);
  Walk one = {0}, rows = partition_walk(e, layout, product->axes);
  Walk columns = {1, {{sum->axis, range_of(e, sum->axis)->count, 1}}};
  IsaOperand ins[] = {tile_operand(e, row, &one, &columns), tile_operand(e, column, &one, &rows)};
  IsaOperand out = tile_operand(e, product, &rows, &columns);
  append_instruction(e, &(IsaInstruction){OPCODE_MATMUL, ENGINE_TENSOR,
                                          .attributes.matmul = {affine_constant(e->context, 0)},
                                          .in_count = 2, .out_count = 1, .ins = ins, .outs = &out});
  close_frames(e, outer);
  return product;
}

static const Tile *in_sbuf(Emitter *e, const Node *node, const Layout *layout) {
  const Tile *tile = evaluate(e, node, layout);
  return as_stored(e, tile, tile->dtype, layout);
}

// As float32, once for all the tiles that share it.
static const Tile *in_one_partition(Emitter *e, const Node *row) {
  const Layout single = {0};
  Frame *here = e->frame;
  e->frame = home_frame(e, row);
  const Tile *tile = as_buffer(e, evaluate(e, row, &single), DTYPE_F32, &single);
  e->frame = here;
  return tile;
}

const Tile *produce_scaled_sum(Emitter *e, const Node *node, const Layout *layout,
                               const Tile *into) {
  ScaledSum sum;
  if (!e->nest->schedule.chains_in_psum || layout->rank != 1 ||
      nest_count(e->nest, NODE_CONTRACT) || (into && tile_is_in(into, MEMORY_PSUM)) ||
      !match_scaled_sum(e, node, layout, &sum))
    return NULL;
  const Tile *row = in_one_partition(e, sum.row);
  const Tile *column = as_buffer(e, evaluate(e, sum.column, layout), DTYPE_F32, layout);
  column = turn_column(e, column);
  const Tile *x = in_sbuf(e, sum.x, layout), *y = in_sbuf(e, sum.y, layout);
  const Tile *out = into ? into : tile_create(e, node->dtype, layout, node->axes);
  const Frame *outer = e->frame;
  FOR_EACH_AXIS (axis, node->axes & ~axis_bit(sum.axis))
    narrow(e, axis, layout_step(layout, axis));
  // The Tensor engine fills one half of PSUM while the Vector engine works in the other.
  int64_t bank = e->options->target->psum_bank_bytes / 4;
  int64_t banks = ceil_div(size_of(e, sum.axis), bank);
  narrow(e, sum.axis, bank * even_piece(banks, max64(1, e->options->target->psum_banks / 2)));
  const Tile *product = multiply_out(e, &sum, layout, column, row);
  emit_binary(e, SCALAR_MULTIPLY, DTYPE_F32, layout, x, product, product);
  emit_binary(e, SCALAR_ADD, DTYPE_F32, layout, product, y, out);
  close_frames(e, outer);
  return out;
}
