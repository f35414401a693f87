// Contractions on the Tensor engine.
//
// The operand whose own axes lie across the result's partitions is stationary, and the other
// moves. Each matmul fills at most one PSUM bank, and sums over one fold of the contracted axes.
#include "isel/select/sweep.h"
#include "penguin/nest/pads.h"
#include "support/numeric.h"

enum { MOST_MOVING_AXES = 3 };

// Which operand would be stationary in this layout, or -1 if neither can be.
static int stationary_side(const Emitter *e, const Node *node, const Layout *layout) {
  AxisSet across = layout_axes(layout);
  AxisSet sides[2] = {arg_of(e, node, 0)->axes, arg_of(e, node, 1)->axes};
  if ((across & node->along) || ((across & sides[0]) && (across & sides[1])))
    return -1;
  if (node->arg_count == CONTRACT_SPARSE)
    return across & sides[0] ? -1 : 1;
  if (across & (sides[0] | sides[1]))
    return across & sides[0] ? 0 : 1;
  return nest_volume(e->nest, sides[0]) > nest_volume(e->nest, sides[1]);
}

bool contraction_suits_layout(const Emitter *e, const Node *node, const Layout *layout) {
  return stationary_side(e, node, layout) >= 0;
}

// How the results of a frame are dealt to matmuls and banks.
typedef struct PsumPlan {
  AxisSet moving;
  int64_t steps[NEST_MAX_AXES];   // of one matmul
  int64_t pieces[NEST_MAX_AXES];  // of what PSUM holds at once
  int64_t strides[NEST_MAX_AXES]; // of the tile
  int64_t banks;
} PsumPlan;

static int64_t usable_banks(const Emitter *e) {
  int64_t banks = e->options->target->psum_banks;
  // A sweep's scores need two buffers, and leave half of PSUM for its transposes and sums.
  return min64(e->nest->schedule.psum_banks, e->sweep.rows ? max64(1, banks / 4) : banks);
}

// Gives an axis as many banks as remain, each holding one step of it.
static void deal_banks(const Emitter *e, PsumPlan *plan, int axis, int64_t bank_elements) {
  int64_t most = usable_banks(e) / plan->banks;
  int64_t banks = even_piece(ceil_div(size_of(e, axis), plan->steps[axis]), most);
  plan->pieces[axis] = banks * plan->steps[axis];
  plan->strides[axis] = plan->banks * bank_elements;
  plan->banks *= banks;
}

static PsumPlan plan_psum(const Emitter *e, const Node *node, const Layout *layout) {
  int64_t bank = e->options->target->psum_bank_bytes / 4, columns = 1;
  AxisSet own = node->axes & ~arg_of(e, node, stationary_side(e, node, layout))->axes;
  PsumPlan plan = {.banks = 1};
  FOR_EACH_AXIS (axis, node->axes)
    plan.steps[axis] = layout_step(layout, axis);
  int outermost = -1;
  for (AxisSet rest = live_axes(e, own); rest && columns * 2 <= bank;
       rest &= ~axis_bit(outermost)) {
    if (__builtin_popcount(plan.moving) == MOST_MOVING_AXES)
      break;
    outermost = last_axis(rest);
    int64_t size = size_of(e, outermost), most = bank / columns;
    plan.moving |= axis_bit(outermost);
    plan.steps[outermost] = size <= most ? size : bank % columns ? even_piece(size, most) : most;
    plan.pieces[outermost] = plan.steps[outermost];
    plan.strides[outermost] = columns;
    columns *= plan.steps[outermost];
    if (size > most)
      break;
  }
  // Folds share the moving operand, so they have first claim; but a row that fills its banks
  // exactly must lie inside them to stay one even stride.
  int lead = layout_lead(layout);
  AxisSet rest = node->axes & ~plan.moving;
  if (outermost >= 0 && columns == bank) {
    int64_t folds = lead >= 0 && has_axis(rest, lead) ? free_volume(e, layout, axis_bit(lead)) : 1;
    int64_t most = max64(1, usable_banks(e) / folds);
    plan.banks = even_piece(ceil_div(size_of(e, outermost), plan.steps[outermost]), most);
    plan.pieces[outermost] *= plan.banks;
  }
  for (; rest; rest &= ~axis_bit(last_axis(rest)))
    deal_banks(e, &plan, last_axis(rest), bank);
  return plan;
}

bool fits_psum(const Emitter *e, const Node *node, const Layout *layout) {
  PsumPlan plan = plan_psum(e, node, layout);
  FOR_EACH_AXIS (axis, node->axes) {
    if (plan.pieces[axis] < size_of(e, axis))
      return false;
  }
  return true;
}

void narrow_to_psum(Emitter *e, const Node *node, const Layout *layout) {
  do {
    PsumPlan plan = plan_psum(e, node, layout);
    for (int i = 0; i < e->nest->axis_count; i++) {
      int axis = e->nest->schedule.order[i];
      if (has_axis(node->axes, axis))
        narrow(e, axis, plan.pieces[axis]);
    }
  } while (!fits_psum(e, node, layout));
}

static const Tile *psum_tile(Emitter *e, const Node *node, const Layout *layout,
                             const PsumPlan *plan) {
  Tile *tile = tile_create_ordered(e, MEMORY_PSUM, DTYPE_F32, layout, node->axes, NULL);
  FOR_EACH_AXIS (axis, node->axes)
    tile->strides[axis] = plan->strides[axis];
  tile->tensor->shape.dims[1] = plan->banks * e->options->target->psum_bank_bytes / 4;
  return tile;
}

// Products of 16-bit floats are exact in float32, so widening both operands first changes nothing.
static void find_operands(const Emitter *e, const Node *node, const Node *operands[2]) {
  bool are_narrow = true;
  for (int side = 0; side < 2; side++)
    are_narrow &= widened_value(e, arg_of(e, node, side)) != arg_of(e, node, side);
  for (int side = 0; side < 2; side++)
    operands[side] = are_narrow ? widened_value(e, arg_of(e, node, side)) : arg_of(e, node, side);
}

static bool is_resident(const Emitter *e, const Node *node, int side) {
  int ordinal = 0;
  for (const Node *earlier = e->nest->nodes.items; earlier < node; earlier++)
    ordinal += earlier->kind == NODE_CONTRACT;
  return e->nest->schedule.resident >> (2 * ordinal + side) & 1;
}

// Stages an operand for the store's whole tile, outside the loops opened since. Returns NULL
// where this frame has left those loops.
static const Tile *stage(Emitter *e, const Node *node, const Node *operand, const Layout *summed) {
  Frame *here = e->frame, *outer = here;
  while (outer && outer != e->tile_frame)
    outer = outer->parent;
  e->frame = outer = outer ? outer : here;
  widen(e, node->along);
  const Tile *tile = evaluate_operand(e, operand, summed);
  close_frames(e, outer);
  e->frame = here;
  return tile_covers_frame(e, tile) ? tile : NULL;
}

typedef struct Matmul {
  const Node *node;
  Layout summed;
  int stationary; // which side
  const Tile *tiles[NODE_MAX_ARGS], *result;
  PsumPlan plan;
  bool is_double_row; // each matmul takes two folds
  bool adds_on;       // to a sum that is already there
} Matmul;

// The side that an operand is, or whose scales or places it holds.
static int side_of(const Node *node, int operand) {
  return node->arg_count == CONTRACT_SPARSE ? operand > 0 : operand % 2;
}

static bool takes_double_rows(const Emitter *e, const Layout *summed, const Node *operands[2]) {
  for (int side = 0; side < 2; side++)
    if (!dtype_is_fp8(operands[side]->dtype) || operands[side]->dtype == DTYPE_F8E3M4)
      return false;
  return e->options->target->has_double_row && summed->rank &&
         size_of(e, summed->axes[0]) % (2 * summed->sizes[0]) == 0;
}

// How much of a contracted axis one matmul takes.
static int64_t summed_step(const Emitter *e, const Matmul *matmul, int axis) {
  if (node_is_packed(matmul->node) && axis != layout_lead(&matmul->summed))
    return size_of(e, axis);
  bool is_doubled = matmul->is_double_row && axis == layout_lead(&matmul->summed);
  return layout_step(&matmul->summed, axis) * (is_doubled ? 2 : 1);
}

static IsaOperand matmul_input(const Emitter *e, const Matmul *matmul, const Tile *tile,
                               const Walk *own) {
  Walk summed = partition_walk(e, &matmul->summed, matmul->node->along), walk = {0};
  if (matmul->is_double_row)
    walk.dims[walk.count++] =
        (struct WalkDim){matmul->summed.axes[0], affine_constant(e->context, 2), 1};
  AxisSet in_cell = matmul->node->along & tile->axes & ~layout_axes(&matmul->summed);
  FOR_EACH_AXIS (axis, node_is_packed(matmul->node) ? in_cell : 0)
    walk.dims[walk.count++] = (struct WalkDim){axis, range_of(e, axis)->count, 1};
  walk.fence = walk.count;
  for (int i = 0; i < own->count; i++)
    walk.dims[walk.count++] = own->dims[i];
  return tile_operand(e, tile, &summed, &walk);
}

static void emit_matmul(Emitter *e, const Matmul *matmul) {
  static const Opcode opcodes[] = {[CONTRACT_DENSE] = OPCODE_MATMUL,
                                   [CONTRACT_SPARSE] = OPCODE_MATMUL_SPARSE,
                                   [CONTRACT_MX] = OPCODE_MATMUL_MX};
  const Node *node = matmul->node;
  Walk rows = partition_walk(e, &matmul->result->layout, node->axes), columns = {0};
  FOR_EACH_AXIS (axis, matmul->plan.moving)
    columns.dims[columns.count++] = (struct WalkDim){axis, range_of(e, axis)->count, 1};
  IsaOperand ins[NODE_MAX_ARGS], out = tile_operand(e, matmul->result, &rows, &columns);
  for (int i = 0; i < NODE_MAX_ARGS && matmul->tiles[i];
       i++) // of each pair, the moving one comes first
    ins[matmul->stationary ? i : i ^ 1] = matmul_input(
        e, matmul, matmul->tiles[i], side_of(node, i) == matmul->stationary ? &rows : &columns);
  e->is_illegal |= node->arg_count == CONTRACT_MX && !has_even_rows(e, &matmul->result->layout);
  const AffineExpr *progress = affine_constant(e->context, matmul->adds_on);
  FOR_EACH_AXIS (axis, matmul->adds_on ? 0 : node->along)
    progress =
        affine_add(e->context, progress,
                   affine_sub(e->context, range_of(e, axis)->start, whole_range(e, axis)->start));
  append_instruction(
      e, &(IsaInstruction){opcodes[node->arg_count], ENGINE_TENSOR,
                           .attributes.matmul = {progress, .double_row = matmul->is_double_row},
                           .in_count = node->arg_count, .out_count = 1, .ins = ins, .outs = &out});
}

// In a layout that suits it: the side with more rows to spread is stationary.
static const Tile *contract_elsewhere(Emitter *e, const Node *node, const Layout *layout) {
  AxisSet sides[2] = {arg_of(e, node, 0)->axes, arg_of(e, node, 1)->axes};
  Layout first = layout_choose(e, node->axes & ~sides[1], MAX_PARTITION_AXES);
  Layout second = layout_choose(e, node->axes & ~sides[0], MAX_PARTITION_AXES);
  bool is_first =
      node->arg_count != CONTRACT_SPARSE && layout_partitions(&first) >= layout_partitions(&second);
  const Layout *other = is_first ? &first : &second;
  return relayout(e, as_stored(e, evaluate(e, node, other), node->dtype, other), layout);
}

// The contracted axis along which a window slides over a row, or none.
static AxisSet sliding_axis(const Emitter *e, const Node *node) {
  FOR_EACH (load, e->nest->nodes) {
    FOR_EACH_AXIS (tap, load->kind == NODE_LOAD ? load->axes & node->along : 0) {
      FOR_EACH_AXIS (place, load->access->strides[tap] == 1 ? load->axes & ~node->along : 0)
        if (abs64(load->access->strides[place]) < e->nest->extents[tap])
          return axis_bit(tap);
    }
  }
  return 0;
}

// Across the partitions such a window loads its row once for each tap. Within them the taps share
// it, so this axis is the first to be left out.
static Layout summed_layout(const Emitter *e, const Node *node) {
  int most = e->nest->schedule.contraction_axes;
  AxisSet axes = node->along & ~nest_padded_axes(e->nest); // whose borders lie within partitions
  axes = axes ? axes : node->along;
  bool leaves_out = most > 1 && __builtin_popcount(axes) > most;
  return layout_choose(e, axes & ~(leaves_out ? sliding_axis(e, node) : 0), most);
}

// Stages the resident sides, and opens the loops over which the others stream.
static void fetch_operands(Emitter *e, Matmul *matmul) {
  const Node *node = matmul->node, *operands[NODE_MAX_ARGS] = {0};
  Layout layouts[NODE_MAX_ARGS];
  find_operands(e, node, operands);
  matmul->is_double_row = !node_is_packed(node) && takes_double_rows(e, &matmul->summed, operands);
  bool streams = false;
  for (int i = 0; i < node->arg_count; i++) {
    operands[i] = i < 2 ? operands[i] : arg_of(e, node, i);
    layouts[i] =
        i >= 2 && node->arg_count == CONTRACT_MX ? scale_layout(&matmul->summed) : matmul->summed;
    if (!e->sweep.block && is_resident(e, node, side_of(node, i)))
      matmul->tiles[i] = stage(e, node, operands[i], &layouts[i]);
    streams |= !matmul->tiles[i];
  }
  FOR_EACH_AXIS (axis, streams ? node->along : 0)
    narrow(e, axis, round_up(e->nest->schedule.tiles[axis], summed_step(e, matmul, axis)));
  for (int i = 0; i < node->arg_count; i++)
    if (!matmul->tiles[i])
      matmul->tiles[i] = evaluate_operand(e, operands[i], &layouts[i]);
}

static void emit_products(Emitter *e, Matmul *matmul) {
  const Frame *outer = e->frame;
  const Node *node = matmul->node;
  widen(e, node->along);
  matmul->summed = node_is_packed(node) ? packed_layout(e, node) : summed_layout(e, node);
  Sweep around = e->sweep;
  sweep_columns(e, node, &matmul->summed);
  fetch_operands(e, matmul);
  FOR_EACH_AXIS (axis, node->along)
    narrow(e, axis, summed_step(e, matmul, axis));
  FOR_EACH_AXIS (axis, node->axes)
    narrow(e, axis, matmul->plan.steps[axis]);
  emit_matmul(e, matmul);
  e->sweep = around;
  close_frames(e, outer);
}

const Tile *produce_contract(Emitter *e, const Node *node, const Layout *layout, const Tile *into) {
  (void)into;
  int side = stationary_side(e, node, layout);
  if (side < 0)
    return contract_elsewhere(e, node, layout);
  Matmul matmul = {node, .stationary = side, .plan = plan_psum(e, node, layout)};
  matmul.result = psum_tile(e, node, layout, &matmul.plan);
  emit_products(e, &matmul);
  return matmul.result;
}

// Later chips add only to what a matmul wrote, so the zeros are a product too.
const Tile *start_products(Emitter *e, const Node *node, const Layout *layout) {
  const Frame *outer = e->frame;
  Matmul matmul = {node, .stationary = stationary_side(e, node, layout),
                   .plan = plan_psum(e, node, layout)};
  matmul.result = psum_tile(e, node, layout, &matmul.plan);
  matmul.tiles[0] = matmul.tiles[1] =
      as_buffer(e, tile_constant(e, (Scalar){DTYPE_BF16}), DTYPE_BF16, &matmul.summed);
  e->is_illegal |= !fits_psum(e, node, layout);
  FOR_EACH_AXIS (axis, node->axes)
    narrow(e, axis, matmul.plan.steps[axis]);
  emit_matmul(e, &matmul);
  close_frames(e, outer);
  return matmul.result;
}

void evaluate_operands(Emitter *e, const Node *node, const Layout *summed, bool are_terms) {
  const Node *operands[2];
  find_operands(e, node, operands);
  for (int side = 0; side < 2; side++)
    if (is_swept_term(e, operands[side]) == are_terms)
      evaluate_operand(e, operands[side], summed);
}

void add_products(Emitter *e, const Node *node, const Tile *sums) {
  const Layout *layout = &sums->layout;
  emit_products(e, &(Matmul){node, .stationary = stationary_side(e, node, layout), .result = sums,
                             .plan = plan_psum(e, node, layout), .adds_on = true});
}

// A 16-bit value that a node adds to a contraction's results, or subtracts from them.
typedef struct Bias {
  const Node *sum, *value;
  int side; // of the contraction: one that has all the value's axes
} Bias;

static bool match_bias(const Emitter *e, const Node *node, const Layout *layout, Bias *bias) {
  if (e->nest->schedule.engines != ENGINES_BIAS_ON_TENSOR || node->kind != NODE_MAP ||
      (node->op != SCALAR_ADD && node->op != SCALAR_SUBTRACT))
    return false;
  int first = node->op == SCALAR_ADD && arg_of(e, node, 0)->kind != NODE_CONTRACT;
  const Node *sum = arg_of(e, node, first), *value = widened_value(e, arg_of(e, node, 1 - first));
  if (sum->kind != NODE_CONTRACT || node_is_packed(sum) || !can_absorb(e, node, sum, layout) ||
      !contraction_suits_layout(e, sum, layout) || !value->axes || !is_engine_float(value->dtype) ||
      dtype_bytes(value->dtype) != 2)
    return false;
  *bias = (Bias){sum, value, (value->axes & ~arg_of(e, sum, 0)->axes) != 0};
  return !(value->axes & ~arg_of(e, sum, bias->side)->axes);
}

bool is_biased_contraction(const Emitter *e, const Node *node, const Layout *layout) {
  Bias bias;
  return match_bias(e, node, layout, &bias);
}

// The bias lies in one partition, and is multiplied by ones: exactly, and with no broadcast.
const Tile *produce_biased(Emitter *e, const Node *node, const Layout *layout, const Tile *into) {
  Bias bias = {0};
  if (!match_bias(e, node, layout, &bias))
    return NULL;
  Matmul matmul = {bias.sum, .stationary = stationary_side(e, bias.sum, layout),
                   .plan = plan_psum(e, bias.sum, layout), .adds_on = true};
  DType dtype = bias.value->dtype;
  Scalar sign = scalar_from_double(dtype, node->op == SCALAR_ADD ? 1 : -1);
  matmul.tiles[bias.side] =
      as_buffer(e, evaluate(e, bias.value, &matmul.summed), dtype, &matmul.summed);
  matmul.tiles[!bias.side] = as_buffer(e, tile_constant(e, sign), dtype, &matmul.summed);
  matmul.result = produce_contract(e, bias.sum, layout, into);
  const Frame *outer = e->frame;
  FOR_EACH_AXIS (axis, node->axes)
    narrow(e, axis, matmul.plan.steps[axis]);
  emit_matmul(e, &matmul);
  close_frames(e, outer);
  return matmul.result;
}
