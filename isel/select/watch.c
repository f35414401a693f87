// Guards, and the witnesses that tell redo.c of unusual data. The Scalar engine sums as it
// computes, so it does the looking, and leaves the Vector engine one number for each row.
#include <math.h>

#include "isel/select/emitter.h"

enum { MOST_SUMMED_AXES = 3, LEAST_SUMMED = 32 };
// A sum of magnitudes can stand for the greatest of them, against a bound this far off.
static const double DISTANT_BOUND = 0x1p40;
static const double ROUNDS_TO_ZERO = 0x1p-150;

const Tile *measure_tile(Emitter *e, const Tile *tile, Gauge gauge) {
  const Layout *layout = &tile->layout;
  Work work = {OPCODE_ACTIVATION, ENGINE_SCALAR, {.activation = {gauge.function}}, layout, {tile}};
  work.ins[1] = gauge.scale ? float_constant(e, gauge.scale) : NULL;
  work.ins[2] = gauge.bias ? as_bias(e, float_constant(e, gauge.bias), layout) : NULL;
  work.outs[0] = gauge.values
                     ? gauge.values
                     : tile_create(e, gauge.along ? DTYPE_BF16 : DTYPE_F32, layout, tile->axes);
  if (gauge.along) {
    work.attributes.activation.accumulator = ACCUMULATOR_ZERO_ACCUMULATE;
    work.along = gauge.along;
    work.outs[1] = tile_create(e, DTYPE_F32, layout, tile->axes & ~gauge.along);
  }
  emit_work(e, &work);
  return work.outs[gauge.along != 0];
}

static const Tile *create_witness(Emitter *e, const Tile *like) {
  const Tile *witness = tile_create(e, DTYPE_F32, &like->layout, like->axes);
  PUSH(e->context, e->witnesses, witness->tensor);
  return witness;
}

// witness = max(witness, doubt op limit). It comes last, so that the Vector engine's real work does
// not wait for the Scalar engine's looking.
static void testify(Emitter *e, const Tile *witness, const Tile *doubt, AluOp op,
                    const Tile *limit) {
  Work work = {OPCODE_SCALAR_TENSOR_TENSOR, ENGINE_VECTOR, {.alu = {op, ALU_MAX}}, &witness->layout,
               {doubt, limit, witness},     {witness}};
  swap_with_tail(e);
  if (limit->tensor && free_volume(e, work.layout, limit->axes) > 1) {
    const Tile *judged = tile_create(e, DTYPE_F32, work.layout, doubt->axes);
    emit_work(e, &(Work){OPCODE_TENSOR_TENSOR,
                         ENGINE_VECTOR,
                         {.alu = {op}},
                         work.layout,
                         {doubt, limit},
                         {judged}});
    emit_binary(e, SCALAR_MAXIMUM, DTYPE_F32, work.layout, judged, witness, witness);
  } else {
    emit_work(e, &work);
  }
  swap_with_tail(e);
}

void watch_tile(Emitter *e, const Tile *doubt, AluOp op, const Tile *limit) {
  testify(e, create_witness(e, doubt), doubt, op, limit);
}

static AxisSet axes_to_sum(const Emitter *e, const Tile *tile) {
  AxisSet along = live_axes(e, tile->axes & ~layout_axes(&tile->layout));
  while (__builtin_popcount(along) > MOST_SUMMED_AXES)
    along &= along - 1;
  return frame_volume(e, along) < LEAST_SUMMED ? 0 : along;
}

void watch_range(Emitter *e, const Tile *tile, const UsualRange *range) {
  AxisSet along = axes_to_sum(e, tile);
  const Tile *sizes = tile_create(e, DTYPE_F32, &tile->layout, tile->axes);
  const Tile *sum = measure_tile(e, tile, (Gauge){ACTIVATION_ABS, along, .values = sizes});
  const Tile *witness = create_witness(e, sum), *zero = float_constant(e, 0);
  if (range->high >= DISTANT_BOUND || !along) {
    testify(e, witness, sum, ALU_SUBTRACT, float_constant(e, range->high));
  } else {
    Gauge excess = {ACTIVATION_RELU, along, 0, -range->high};
    testify(e, witness, measure_tile(e, sizes, excess), ALU_SUBTRACT, zero);
  }
  if (range->takes_zero) { // too small is what is not zero, until a scale flushes it
    const Tile *nonzero = measure_tile(e, sizes, (Gauge){ACTIVATION_SIGN, along});
    Gauge large = {ACTIVATION_SIGN, along, ROUNDS_TO_ZERO / range->low};
    testify(e, witness, nonzero, ALU_SUBTRACT, measure_tile(e, sizes, large));
  } else if (range->low) {
    Gauge shortfall = {ACTIVATION_RELU, along, -1 / range->low, 1};
    testify(e, witness, measure_tile(e, sizes, shortfall), ALU_SUBTRACT, zero);
  }
}

static bool is_always_usual(const Node *operand, const UsualRange *range) {
  if (operand->kind == NODE_MAP && is_usual_result(operand->op, range))
    return true;
  if (operand->kind != NODE_CONSTANT)
    return !range->low && isinf(range->high);
  double size = fabs(scalar_to_double((Scalar){operand->dtype, operand->bits}));
  return size > range->low && size <= range->high;
}

const Tile *produce_guard(Emitter *e, const Node *node, const Layout *layout, const Tile *into) {
  const Node *quick = arg_of(e, node, node->arg_count - 1);
  const Tile *result = into && can_absorb(e, node, quick, layout) ? produce(e, quick, layout, into)
                                                                  : evaluate(e, quick, layout);
  Frame *here = e->frame;
  for (int i = 0; i < node->arg_count - 1; i++) {
    const Node *operand = arg_of(e, node, i);
    if (is_always_usual(operand, usual_range(node->op, i)))
      continue;
    e->frame = home_frame(e, operand);
    const Tile *tile = evaluate(e, operand, layout);
    watch_range(e, as_buffer(e, tile, tile->dtype, layout), usual_range(node->op, i));
    e->frame = here;
  }
  return result;
}
