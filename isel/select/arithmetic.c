// Elementwise arithmetic, with as many ops to an instruction as the engines take.
#include "isel/select/emitter.h"
#include "support/isa_table.h"
#include "support/numeric.h"

// A per-partition operand pays for the loops it may force only if it serves this many elements.
enum { LEAST_SCALAR_REUSE = 64, LONG_ROW = 1024, FLOAT32_EXACT_LIMIT = 1 << 24 };

static bool is_bitwise(AluOp op) { return op >= ALU_BITWISE_AND && op <= ALU_SHIFT_RIGHT_LOGICAL; }

Routine routine_for(ScalarOp op) { return scalar_op_info(op)->routine; }

AluOp alu_for(ScalarOp op, DType dtype) {
  AluOp alu = scalar_op_info(op)->alu;
  bool can_wrap = op == SCALAR_ADD || op == SCALAR_SUBTRACT || op == SCALAR_MULTIPLY;
  bool is_exact = is_bitwise(alu) ? dtype_bytes(dtype) <= 4
                  : can_wrap      ? is_engine_float(dtype)
                                  : fits_float32(dtype);
  return alu && is_exact ? alu : ALU_COUNT;
}

static const Tile *float32_scalar(Emitter *e, const Tile *tile, const Layout *layout) {
  return as_stored(e, tile, DTYPE_F32, layout);
}

static Work tensor_tensor(Emitter *e, AluOp op, const Layout *layout, const Tile *a,
                          const Tile *b) {
  Work work = {OPCODE_TENSOR_TENSOR, ENGINE_VECTOR, {.alu = {op}}, layout, {a, b}};
  if (a->tensor && b->tensor) {
    if (tile_is_in(a, MEMORY_PSUM) && tile_is_in(b, MEMORY_PSUM))
      work.ins[1] = as_stored(e, b, b->dtype, layout);
    return work;
  }
  work.opcode = OPCODE_TENSOR_SCALAR;
  work.attributes.alu.reverse0 = !a->tensor && b->tensor;
  const Tile *constant = work.attributes.alu.reverse0 ? a : b;
  work.ins[0] = a->tensor ? a : b->tensor ? b : as_buffer(e, a, a->dtype, layout);
  work.ins[1] = is_bitwise(op) ? constant : float32_scalar(e, constant, layout);
  return work;
}

void emit_binary(Emitter *e, ScalarOp op, DType dtype, const Layout *layout, const Tile *a,
                 const Tile *b, const Tile *out) {
  AluOp alu = alu_for(op, dtype);
  if (alu == ALU_COUNT) {
    emit_routine(e, routine_for(op), layout, (const Tile *[3]){a, b}, out);
    return;
  }
  Work work = tensor_tensor(e, alu, layout, a, b);
  work.outs[0] = out;
  emit_work(e, &work);
}

// x op scalar, or if reversed scalar op x.
typedef struct AluStep {
  AluOp op;
  const Node *node, *x, *scalar;
  bool is_reversed;
} AluStep;

static bool is_small_integer(const Emitter *e, const Node *node) {
  Interval range = {(int32_t)node->bits, (int32_t)node->bits};
  if (node->kind == NODE_INDEX)
    range = access_range(e->nest, node->access);
  return node->dtype == DTYPE_I32 && (node->kind == NODE_INDEX || node->kind == NODE_CONSTANT) &&
         range.low > -FLOAT32_EXACT_LIMIT && range.high < FLOAT32_EXACT_LIMIT;
}

// The op's form on the Vector engine's float32 path, or ALU_COUNT.
static AluOp float_alu(const Emitter *e, const Node *node) {
  if (node->kind != NODE_MAP || node->arg_count != 2)
    return ALU_COUNT;
  const Node *a = arg_of(e, node, 0), *b = arg_of(e, node, 1);
  // Rounding a large integer cannot take it to a small one, or past it.
  bool compares_positions =
      scalar_op_compares(node->op) && (is_small_integer(e, a) || is_small_integer(e, b));
  AluOp alu = alu_for(node->op, compares_positions ? DTYPE_F32 : a->dtype);
  return is_bitwise(alu) ? ALU_COUNT : alu;
}

static bool serves_as_scalar(const Emitter *e, const Node *node, const Node *arg,
                             const Layout *layout) {
  int64_t own = free_volume(e, layout, arg->axes), served = free_volume(e, layout, node->axes);
  return arg->kind == NODE_CONSTANT || served >= own * (own == 1 ? 2 : LEAST_SCALAR_REUSE);
}

static bool takes_two_tensors(const Emitter *e, const Node *node, const Layout *layout) {
  return !serves_as_scalar(e, node, arg_of(e, node, 0), layout) &&
         !serves_as_scalar(e, node, arg_of(e, node, 1), layout);
}

static bool match_step(const Emitter *e, const Node *node, const Layout *layout, AluStep *step) {
  AluOp op = is_biased_contraction(e, node, layout) ? ALU_COUNT : float_alu(e, node);
  for (int side = 1; op != ALU_COUNT && side >= 0; side--) {
    const Node *scalar = arg_of(e, node, side), *x = arg_of(e, node, 1 - side);
    if (x->kind != NODE_CONSTANT && serves_as_scalar(e, node, scalar, layout)) {
      *step = (AluStep){op, node, x, scalar, side == 0};
      return true;
    }
  }
  return false;
}

// Whether the node is a load less its row's statistic, which each of its users can subtract as it
// reads. They do if the load is resident, or if the row's pieces keep them from sharing it anyway.
static bool is_repeated_by_users(const Emitter *e, const Node *user, const Node *node,
                                 const Layout *layout) {
  if (node->kind != NODE_MAP || node->op != SCALAR_SUBTRACT || node->dtype != DTYPE_F32 ||
      node->axes != user->axes || widened_value(e, arg_of(e, node, 0))->kind != NODE_LOAD)
    return false;
  FOR_EACH_AXIS (axis, node->axes & nest_along(e->nest, NODE_REDUCE)) {
    if (e->nest->schedule.tiles[axis] < e->nest->extents[axis] ||
        (e->nest->schedule.resident && !nest_count(e->nest, NODE_CONTRACT)))
      return !recall(e, node, layout);
  }
  return false;
}

// A step that `user` may take over. It then skips that step's rounding, which a comparison of
// narrow floats would notice.
static bool match_inner_step(const Emitter *e, const Node *user, const Node *node,
                             const Layout *layout, AluStep *step) {
  return (can_absorb(e, user, node, layout) || is_repeated_by_users(e, user, node, layout)) &&
         (!scalar_op_compares(user->op) || node->dtype == DTYPE_F32) &&
         match_step(e, node, layout, step);
}

// Whether the node only turns bytes into floats, as an instruction does while it reads them.
static bool widens_bytes(const Emitter *e, const Node *node) {
  return node->kind == NODE_MAP && node->op == SCALAR_CONVERT && is_engine_float(node->dtype) &&
         dtype_bytes(arg_of(e, node, 0)->dtype) == 1 && fits_float32(arg_of(e, node, 0)->dtype) &&
         arg_of(e, node, 0)->kind != NODE_CONSTANT;
}

// Two tensors of bfloat16 go twice as fast as they would with bytes for one of them.
static bool pairs_halves(const Emitter *e, const Node *user, const Layout *layout) {
  return user && user->dtype == DTYPE_BF16 && user->arg_count == 2 &&
         takes_two_tensors(e, user, layout);
}

// A value from PSUM is not yet rounded to its own type, and a comparison must see it so.
static const Tile *input_tile(Emitter *e, const Node *user, const Node *node,
                              const Layout *layout) {
  if (widens_bytes(e, node) && !pairs_halves(e, user, layout))
    return stored_arg(e, node, 0, layout);
  const Tile *tile = evaluate(e, node, layout);
  bool must_round =
      user && scalar_op_compares(user->op) && tile->dtype == DTYPE_F32 && node->dtype != DTYPE_F32;
  return must_round ? as_stored(e, tile, node->dtype, layout) : tile;
}

static const Tile *scalar_tile(Emitter *e, const Node *user, const Node *node,
                               const Layout *layout) {
  return float32_scalar(e, input_tile(e, user, node, layout), layout);
}

// For an operand that cannot be an immediate.
static const Tile *data_tile(Emitter *e, const Node *user, const Node *node, const Layout *layout) {
  const Tile *tile = input_tile(e, user, node, layout);
  return tile->tensor ? tile : as_buffer(e, tile, DTYPE_F32, layout);
}

// x * scale + bias, as the Scalar engine's first stage computes it.
typedef struct Affine {
  const Node *x, *scale, *bias;
  bool negates_bias;
} Affine;

// Takes the steps of `node` that are a bias and a scale.
static Affine match_affine(const Emitter *e, const Node *user, const Node *node,
                           const Layout *layout, bool takes_bias) {
  Affine affine = {node};
  AluStep step;
  bool found = match_inner_step(e, user, node, layout, &step);
  if (found && takes_bias &&
      (step.op == ALU_ADD || (step.op == ALU_SUBTRACT && !step.is_reversed))) {
    affine = (Affine){step.x, NULL, step.scalar, step.op == ALU_SUBTRACT};
    found = match_inner_step(e, node, step.x, layout, &step);
  }
  if (found && step.op == ALU_MULTIPLY) {
    affine.x = step.x;
    affine.scale = step.scalar;
  }
  return affine;
}

static const Tile *negated(Emitter *e, const Tile *scalar, const Layout *layout) {
  if (!scalar->tensor)
    return float_constant(e, -scalar_to_double((Scalar){scalar->dtype, scalar->bits}));
  const Tile *result = tile_create(e, DTYPE_F32, layout, scalar->axes);
  emit_binary(e, SCALAR_MULTIPLY, DTYPE_F32, layout, scalar, float_constant(e, -1), result);
  return result;
}

const Tile *as_bias(Emitter *e, const Tile *tile, const Layout *layout) {
  return e->options->target->has_constant_bias ? float32_scalar(e, tile, layout)
                                               : as_buffer(e, tile, DTYPE_F32, layout);
}

static const Tile *bias_tile(Emitter *e, const Affine *affine, const Layout *layout) {
  const Tile *bias = evaluate(e, affine->bias, layout);
  return as_bias(e, affine->negates_bias ? negated(e, bias, layout) : bias, layout);
}

static Work activation(Emitter *e, ActivationFunction function, const Affine *affine,
                       const Layout *layout) {
  Work work = {OPCODE_ACTIVATION, ENGINE_SCALAR, {.activation = {function}}, layout};
  bool is_unscaled = affine->x == e->sweep.unscaled.scores && !affine->scale &&
                     layout_equal(&e->sweep.unscaled.tile->layout, layout) &&
                     tile_covers_frame(e, e->sweep.unscaled.tile);
  const Node *scale = is_unscaled ? e->sweep.unscaled.scale : affine->scale;
  work.ins[1] = scale ? scalar_tile(e, NULL, scale, layout) : NULL;
  work.ins[2] = affine->bias ? bias_tile(e, affine, layout) : NULL;
  work.ins[0] = is_unscaled ? e->sweep.unscaled.tile : data_tile(e, NULL, affine->x, layout);
  return work;
}

static Work tensor_scalar(Emitter *e, const Node *node, const AluStep *last, const Layout *layout,
                          bool takes_two) {
  Work work = {OPCODE_TENSOR_SCALAR, ENGINE_VECTOR, .layout = layout};
  AluStep first = *last;
  if (takes_two && match_inner_step(e, node, last->x, layout, &first)) {
    work.attributes.alu.op1 = last->op;
    work.attributes.alu.reverse1 = last->is_reversed;
    work.ins[2] = scalar_tile(e, node, last->scalar, layout);
  }
  work.attributes.alu.op0 = first.op;
  work.attributes.alu.reverse0 = first.is_reversed;
  work.ins[1] = scalar_tile(e, first.node, first.scalar, layout);
  // As an addition, the Scalar engine can take it too.
  if (first.op == ALU_SUBTRACT && first.is_reversed && !work.ins[2] && work.ins[1]->tensor &&
      takes_two && free_volume(e, layout, node->axes) >= LONG_ROW / 2) {
    work.attributes.alu = (AluAttributes){ALU_MULTIPLY, ALU_ADD};
    work.ins[2] = work.ins[1];
    work.ins[1] = float_constant(e, -1);
  }
  if (first.op == ALU_SUBTRACT && !first.is_reversed && !work.ins[2] && work.ins[1]->tensor &&
      free_volume(e, layout, node->axes) >= LONG_ROW) {
    work.attributes.alu.op0 = ALU_ADD;
    work.ins[1] = negated(e, work.ins[1], layout);
  }
  int added = work.ins[2] ? 2 : 1;
  if (last->op == ALU_ADD && free_volume(e, layout, node->axes) >= LONG_ROW)
    work.ins[added] = as_bias(e, work.ins[added], layout);
  work.ins[0] = data_tile(e, first.node, first.x, layout);
  return work;
}

static bool is_relu(const AluStep *step) {
  return step->op == ALU_MAX && step->scalar->kind == NODE_CONSTANT && !step->scalar->bits;
}

// Only the Scalar engine takes a scale, a bias and a relu at once.
static Work step_work(Emitter *e, const Node *node, const AluStep *step, const Layout *layout) {
  Affine affine = match_affine(e, node, step->x, layout, true);
  if (is_relu(step) && affine.scale && affine.bias)
    return activation(e, ACTIVATION_RELU, &affine, layout);
  return tensor_scalar(e, node, step, layout, true);
}

// With one input in PSUM a tensor_tensor runs twice as fast, so an input that serves many tiles
// may be worth keeping there.
static const Tile *second_input(Emitter *e, const Node *user, const Node *node,
                                const Layout *layout) {
  Frame *here = e->frame, *home = home_frame(e, node);
  if (!e->nest->schedule.invariant_in_psum || e->has_invariant_in_psum ||
      home->trips >= here->trips || node->kind == NODE_CONSTANT ||
      free_volume(e, layout, node->axes) < LEAST_SCALAR_REUSE || !is_engine_float(node->dtype))
    return input_tile(e, user, node, layout);
  e->has_invariant_in_psum = true;
  e->frame = home;
  const Tile *value = input_tile(e, user, node, layout);
  const Tile *kept = tile_create_ordered(e, MEMORY_PSUM, DTYPE_F32, layout, node->axes, NULL);
  emit_copy(e, layout, value, kept);
  e->frame = here;
  return kept;
}

// The operand whose step a two-tensor op should take over, or -1. The later a step's scalar is
// known, the more it is worth not having to wait for another instruction after it.
static int side_to_absorb(const Emitter *e, const Node *node, const Layout *layout, AluStep *step) {
  int best = -1;
  for (int side = 0; side < 2 && !scalar_op_compares(node->op); side++) {
    AluStep found;
    if (arg_of(e, node, 1 - side)->kind != NODE_CONSTANT &&
        match_inner_step(e, node, arg_of(e, node, side), layout, &found) &&
        (best < 0 || found.scalar > step->scalar)) {
      best = side;
      *step = found;
    }
  }
  return best;
}

// A scalar_tensor_tensor takes two cycles an element. Where a tensor_tensor alone takes one, the
// step is better an instruction of its own, which the Scalar engine may take.
static bool is_faster_apart(const Emitter *e, const Node *node, int side, const AluStep *step,
                            const Layout *layout) {
  bool is_packed = e->options->target->has_packed_vector
                       ? dtype_bytes(node->dtype) == 2
                       : node->dtype == DTYPE_BF16 && float_alu(e, node) != ALU_MAX &&
                             float_alu(e, node) != ALU_MIN;
  if (node->dtype == DTYPE_BF16 && step->op == ALU_SUBTRACT && node->op == SCALAR_MULTIPLY)
    return false;
  return (is_packed || arg_of(e, node, 1 - side)->kind == NODE_CONTRACT) &&
         free_volume(e, layout, node->axes) >= LONG_ROW / 4;
}

static Work two_tensor_work(Emitter *e, const Node *node, const Layout *layout) {
  AluOp op = float_alu(e, node);
  AluStep step = {0};
  int side = side_to_absorb(e, node, layout, &step);
  if (side < 0 || is_faster_apart(e, node, side, &step, layout)) {
    const Tile *a = input_tile(e, node, arg_of(e, node, 0), layout);
    return tensor_tensor(e, op, layout, a, second_input(e, node, arg_of(e, node, 1), layout));
  }
  Work work = {OPCODE_SCALAR_TENSOR_TENSOR,
               ENGINE_VECTOR,
               {.alu = {step.op, op, step.is_reversed, side == 1}},
               layout};
  const Tile *y = evaluate(e, arg_of(e, node, 1 - side), layout);
  work.ins[2] = as_buffer(e, y, y->dtype, layout);
  work.ins[1] = scalar_tile(e, step.node, step.scalar, layout);
  work.ins[0] = data_tile(e, step.node, step.x, layout);
  return work;
}

static bool is_square(const Node *node) {
  return node->op == SCALAR_MULTIPLY && node->args[0] == node->args[1] &&
         is_engine_float(node->dtype);
}

static bool is_activation(const Node *node) {
  return node->kind == NODE_MAP && (scalar_op_info(node->op)->activation || is_square(node));
}

static Work activation_work(Emitter *e, const Node *node, const Layout *layout) {
  ActivationFunction function =
      is_square(node) ? ACTIVATION_SQUARE : scalar_op_info(node->op)->activation;
  Affine affine =
      match_affine(e, node, arg_of(e, node, 0), layout, function != ACTIVATION_RECIPROCAL);
  return activation(e, function, &affine, layout);
}

// Shifts by a constant are bit operations on the Vector engine.
static AluOp constant_shift(const Emitter *e, const Node *node) {
  bool shifts = node->op == SCALAR_SHIFT_LEFT || node->op == SCALAR_SHIFT_RIGHT_LOGICAL;
  if (!shifts || dtype_bytes(node->dtype) != 4 || arg_of(e, node, 1)->kind != NODE_CONSTANT ||
      arg_of(e, node, 1)->bits >= 32)
    return ALU_COUNT;
  return node->op == SCALAR_SHIFT_LEFT ? ALU_SHIFT_LEFT : ALU_SHIFT_RIGHT_LOGICAL;
}

// An operand in SBUF, in just its own type.
static const Tile *exact_input(Emitter *e, const Node *node, int index, const Layout *layout) {
  const Tile *tile = stored_arg(e, node, index, layout);
  bool takes_immediates = node->op != SCALAR_FLOAT_POWER && node->op != SCALAR_RECIPROCAL;
  return takes_immediates ? tile : as_buffer(e, tile, tile->dtype, layout);
}

// The ops that convert nothing on the way in or out.
static const Tile *produce_exact(Emitter *e, const Node *node, const Layout *layout,
                                 const Tile *into) {
  const Tile *a = exact_input(e, node, 0, layout);
  const Tile *b = node->arg_count == 2 ? exact_input(e, node, 1, layout) : a;
  const Tile *out = result_tile(e, node, layout, into);
  AluOp alu = node->op == SCALAR_FLOAT_POWER ? ALU_POWER : constant_shift(e, node);
  if (node->op == SCALAR_RECIPROCAL) {
    emit_work(
        e, &(Work){OPCODE_RECIPROCAL, ENGINE_VECTOR, .layout = layout, .ins = {a}, .outs = {out}});
  } else if (node->arg_count == 1) {
    emit_routine(e, routine_for(node->op), layout, (const Tile *[3]){a}, out);
  } else if (alu == ALU_COUNT) {
    emit_binary(e, node->op, a->dtype, layout, a, b, out);
  } else {
    Work work = tensor_tensor(e, alu, layout, a, b);
    work.engine = alu == ALU_POWER ? ENGINE_GPSIMD : ENGINE_VECTOR;
    work.outs[0] = out;
    emit_work(e, &work);
  }
  return out;
}

static Work arithmetic_work(Emitter *e, const Node *node, const Layout *layout) {
  // A few elements are not worth a trip to the Scalar engine and back.
  bool is_small = free_volume(e, layout, node->axes) < LEAST_SCALAR_REUSE;
  AluStep step;
  if (is_small && node->op == SCALAR_FLOAT_ABS)
    return tensor_tensor(e, ALU_ABS, layout, data_tile(e, node, arg_of(e, node, 0), layout),
                         tile_constant(e, (Scalar){DTYPE_F32}));
  if (is_small && node->op == SCALAR_RANGED_RECIPROCAL)
    return (Work){OPCODE_RECIPROCAL, ENGINE_VECTOR, .layout = layout,
                  .ins = {data_tile(e, node, arg_of(e, node, 0), layout)}};
  if (is_activation(node) && !(is_small && is_square(node)))
    return activation_work(e, node, layout);
  return match_step(e, node, layout, &step) ? step_work(e, node, &step, layout)
                                            : two_tensor_work(e, node, layout);
}

// Whether the Vector engine computes the node, in 32 bits, from two operands.
static bool is_vector_word(const Emitter *e, const Node *node) {
  return node->kind == NODE_MAP && node->arg_count == 2 && dtype_bytes(node->dtype) == 4 &&
         !is_activation(node) &&
         (alu_for(node->op, node->dtype) != ALU_COUNT || constant_shift(e, node) != ALU_COUNT);
}

// The operand that should reach an op of two tensors through PSUM, or -1. One that is such an op
// itself comes first, since it makes the chain longer.
static int side_to_chain(const Emitter *e, const Node *node, const Layout *layout) {
  int64_t bytes = 4 * free_volume(e, layout, node->axes);
  if (!e->nest->schedule.chains_in_psum || !is_vector_word(e, node) ||
      !takes_two_tensors(e, node, layout) || bytes < e->options->target->psum_bank_bytes / 2 ||
      bytes > target_capacity(e->options->target, MEMORY_PSUM))
    return -1;
  int best = -1;
  for (int side = 0; side < 2; side++) {
    const Node *user = node, *arg = arg_of(e, node, side);
    if (arg->kind == NODE_MAP && node_is_guarded(e->nest, arg) && can_absorb(e, node, arg, layout))
      user = arg, arg = arg_of(e, user, user->arg_count - 1);
    if (can_absorb(e, user, arg, layout) && is_vector_word(e, arg) &&
        (best < 0 || takes_two_tensors(e, arg, layout)))
      best = side;
  }
  // A lone step costs as much within a scalar_tensor_tensor, and saves waiting for its result.
  AluStep step, inner;
  bool is_lone_step = best >= 0 && float_alu(e, node) != ALU_COUNT &&
                      match_step(e, arg_of(e, node, best), layout, &step) &&
                      !match_inner_step(e, step.node, step.x, layout, &inner);
  return is_lone_step ? -1 : best;
}

// The other operand is finished first, and the chain works in place, so one tile of PSUM serves.
static const Tile *produce_chained(Emitter *e, const Node *node, const Layout *layout,
                                   const Tile *into, int side) {
  const Tile *ins[2];
  const Tile *other = evaluate(e, arg_of(e, node, 1 - side), layout);
  ins[1 - side] = as_stored(e, other, other->dtype, layout);
  bool continues = into && tile_is_in(into, MEMORY_PSUM);
  ins[side] = produce(
      e, arg_of(e, node, side), layout,
      continues ? into
                : tile_create_ordered(e, MEMORY_PSUM, node->dtype, layout, node->axes, NULL));
  const Tile *out = into && dtype_is_float(node->dtype) ? into : result_tile(e, node, layout, into);
  emit_binary(e, node->op, node->dtype, layout, ins[0], ins[1], out);
  return out;
}

const Tile *produce_arithmetic(Emitter *e, const Node *node, const Layout *layout,
                               const Tile *into) {
  const Tile *by_tensor = produce_biased(e, node, layout, into);
  by_tensor = by_tensor ? by_tensor : produce_scaled_sum(e, node, layout, into);
  if (by_tensor)
    return by_tensor;
  int chained = side_to_chain(e, node, layout);
  if (chained >= 0)
    return produce_chained(e, node, layout, into, chained);
  if (!is_activation(node) && float_alu(e, node) == ALU_COUNT)
    return produce_exact(e, node, layout, into);
  Work work = arithmetic_work(e, node, layout);
  work.outs[0] = into ? into : tile_create(e, node->dtype, layout, node->axes);
  emit_work(e, &work);
  return work.outs[0];
}

bool can_fold_step(const Emitter *e, const Node *node, const Layout *layout) {
  AluStep step;
  return !is_activation(node) && match_step(e, node, layout, &step);
}

bool can_fold_as_produced(const Emitter *e, const Node *node, const Layout *layout, ScalarOp op) {
  if (is_activation(node))
    return op == SCALAR_ADD;
  return node->dtype == DTYPE_F32 && can_fold_step(e, node, layout);
}

void produce_and_fold(Emitter *e, const Node *node, const Layout *layout, const Tile *out,
                      const Fold *fold) {
  AluStep step;
  Work work;
  if (is_activation(node) || !match_step(e, node, layout, &step)) {
    work = activation_work(e, node, layout);
    work.attributes.activation.accumulator = ACCUMULATOR_ZERO_ACCUMULATE;
  } else {
    work = tensor_scalar(e, node, &step, layout, false);
    work.attributes.alu.reduce_op = scalar_op_info(fold->node->op)->alu;
    work.attributes.alu.accumulator = ACCUMULATOR_ZERO_ACCUMULATE;
  }
  work.along = fold->along;
  work.outs[0] = out;
  work.outs[1] = fold->total;
  // A scalar that changes along the row would split it between instructions.
  for (int i = 1; i < COUNT_OF(work.ins); i++)
    e->is_illegal |= work.ins[i] && live_axes(e, work.ins[i]->axes & work.along);
  emit_work(e, &work);
}
