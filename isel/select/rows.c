// The nodes that work along one axis in order: sorts, scans, gathers and the greatest few.
#include <math.h>

#include "isel/select/emitter.h"

enum {
  MOST_PICKED_AXES = 3,
  SHORT_SCAN = 32, // an instruction for each row would be mostly start-up
};

// One instruction's view of a tile: the frame's part of `axes`, in the partitions of `node`.
static IsaOperand row_operand(const Emitter *e, const Node *node, const Layout *layout,
                              const Tile *tile, AxisSet axes) {
  Walk partitions = partition_walk(e, layout, node->axes), row = {0};
  FOR_EACH_AXIS (axis, axes)
    row.dims[row.count++] = (struct WalkDim){axis, range_of(e, axis)->count, 1};
  return tile_operand(e, tile, &partitions, &row);
}

static void emit_row(Emitter *e, IsaInstruction isa, IsaOperand out, IsaOperand *ins, int count) {
  isa.in_count = count;
  isa.ins = ins;
  isa.out_count = 1;
  isa.outs = &out;
  append_instruction(e, &isa);
}

// Loops until the axes have one point in each partition.
static void narrow_to_rows(Emitter *e, AxisSet axes, const Layout *layout) {
  FOR_EACH_AXIS (axis, axes)
    narrow(e, axis, layout_step(layout, axis));
}

// The first operand, all along the node's axis. A formula is computed in the schedule's pieces.
static const Tile *whole_rows(Emitter *e, const Node *node, const Layout *layout) {
  const Node *arg = arg_of(e, node, 0);
  int axis = first_axis(node->along);
  widen_fully(e, node->along);
  if (!has_axis(arg->axes, axis)) {
    const Tile *repeated = tile_create(e, arg->dtype, layout, arg->axes | node->along);
    emit_copy(e, layout, evaluate(e, arg, layout), repeated);
    return repeated;
  }
  if (arg->kind != NODE_MAP || e->nest->schedule.tiles[axis] >= e->nest->extents[axis] ||
      recall(e, arg, layout))
    return as_buffer(e, evaluate(e, arg, layout), arg->dtype, layout);
  Frame *here = e->frame, *home = e->frame = home_frame(e, arg);
  const Tile *rows = tile_create(e, arg->dtype, layout, arg->axes);
  narrow(e, axis, e->nest->schedule.tiles[axis]);
  produce(e, arg, layout, rows);
  close_frames(e, home);
  remember(e, arg, rows);
  e->frame = here;
  return rows;
}

const Tile *produce_argsort(Emitter *e, const Node *node, const Layout *layout, const Tile *into) {
  (void)into;
  if (node->along & layout_axes(layout))
    return produce_elsewhere(e, node, layout);
  const Tile *keys = whole_rows(e, node, layout);
  const Tile *order = tile_create(e, node->dtype, layout, node->axes);
  emit_work(e, &(Work){OPCODE_ROUTINE,
                       ENGINE_GPSIMD,
                       {.routine = {ROUTINE_ARGSORT}},
                       layout,
                       {keys},
                       {order},
                       node->along,
                       true});
  return order;
}

const Tile *produce_gather(Emitter *e, const Node *node, const Layout *layout, const Tile *into) {
  if (node->along & layout_axes(layout))
    return produce_elsewhere(e, node, layout);
  const Tile *out = result_tile(e, node, layout, into);
  const Tile *index = as_buffer(e, evaluate(e, arg_of(e, node, 1), layout), DTYPE_I32, layout);
  const Tile *table = whole_rows(e, node, layout);
  AxisSet picked = live_axes(e, node->axes & ~table->axes & ~layout_axes(layout));
  while (__builtin_popcount(picked) > MOST_PICKED_AXES)
    picked &= picked - 1;
  narrow_to_rows(e, node->axes & ~picked, layout);
  IsaOperand ins[] = {row_operand(e, node, layout, table, node->along),
                      row_operand(e, node, layout, index, picked)};
  emit_row(e, (IsaInstruction){OPCODE_GATHER, ENGINE_GPSIMD},
           row_operand(e, node, layout, out, picked), ins, COUNT_OF(ins));
  return out;
}

// Whether the frame is a loop that a scan can carry its totals through: one that visits each of
// the node's points once, and those along its axis in the scan's own direction.
static bool keeps_order(const Frame *frame, const Node *node) {
  int axis = 0;
  while (frame->ranges[axis] == frame->parent->ranges[axis])
    axis++;
  return frame->axis && has_axis(node->axes, axis) &&
         (!has_axis(node->along, axis) || frame->is_backwards == (node->kind == NODE_SUFFIX));
}

// The totals so far, set to the identity outside the loops over the scanned axis; or NULL.
static const Tile *open_carry(Emitter *e, const Node *node, const Layout *layout) {
  int axis = first_axis(node->along);
  Frame *here = e->frame, *outer = here;
  for (; outer->ranges[axis] != e->root->ranges[axis]; outer = outer->parent)
    if (!keeps_order(outer, node))
      return NULL;
  e->frame = outer;
  DType dtype = dtype_is_float(node->dtype) ? DTYPE_F32 : node->dtype;
  const Tile *carry = tile_create(e, dtype, layout, node->axes & ~node->along);
  e->frame = here;
  if (!tile_covers_frame(e, carry))
    return NULL;
  e->frame = outer;
  emit_copy(e, layout, tile_constant(e, fold_identity(node->op, dtype)), carry);
  e->frame = here;
  return carry;
}

static IsaOperand scanned_operand(const Emitter *e, const Node *node, const Layout *layout,
                                  const Tile *tile) {
  IsaOperand operand = row_operand(e, node, layout, tile, node->along);
  PatternDim *row = &operand.access.dims[1];
  if (node->kind == NODE_SUFFIX) {
    operand.access.offset = affine_add_scaled(e->context, operand.access.offset,
                                              affine_offset(e->context, row->count, -1), row->step);
    row->step = -row->step;
  }
  return operand;
}

// An instruction for each row: the Vector engine's for floats, and a routine for integers.
static void scan_rows(Emitter *e, const Node *node, const Layout *layout, const Tile *data,
                      const Tile *carry, const Tile *out) {
  const Frame *outer = e->frame;
  narrow_to_rows(e, node->axes & ~node->along, layout);
  IsaOperand ins[3] = {scanned_operand(e, node, layout, data)};
  IsaOperand result = scanned_operand(e, node, layout, out);
  if (dtype_is_float(node->dtype)) {
    ins[1] = row_operand(e, node, layout, float_constant(e, 1), 0);
    ins[2] = row_operand(e, node, layout, carry, 0);
    AluAttributes alu = {ALU_MULTIPLY, alu_for(node->op, DTYPE_F32),
                         .accumulator = ACCUMULATOR_ACCUMULATE};
    emit_row(
        e, (IsaInstruction){OPCODE_TENSOR_SCALAR_CUMULATIVE, ENGINE_VECTOR, .attributes.alu = alu},
        result, ins, 3);
  } else {
    ins[1] = row_operand(e, node, layout, carry, node->along);
    RoutineAttributes scan = {ROUTINE_SCAN, routine_for(node->op)};
    emit_row(e, (IsaInstruction){OPCODE_ROUTINE, ENGINE_GPSIMD, .attributes.routine = scan}, result,
             ins, 2);
  }
  close_frames(e, outer);
  int axis = first_axis(node->along);
  const Range *range = range_of(e, axis);
  if (range == e->root->ranges[axis])
    return;
  const AffineExpr *last =
      affine_offset(e->context, affine_add(e->context, range->start, range->count), -1);
  set_range(e, axis, node->kind == NODE_SUFFIX ? range->start : last,
            affine_constant(e->context, 1));
  emit_copy(e, layout, out, carry);
}

const Tile *produce_scan(Emitter *e, const Node *node, const Layout *layout, const Tile *into) {
  (void)into;
  if (node->along & layout_axes(layout))
    return produce_elsewhere(e, node, layout);
  const Tile *carry = open_carry(e, node, layout);
  if (!carry) {
    widen_fully(e, node->along);
    carry = open_carry(e, node, layout);
  }
  const Tile *data = evaluate(e, arg_of(e, node, 0), layout);
  data = as_buffer(e, data, data->dtype, layout);
  const Tile *out = tile_create(e, carry->dtype, layout, node->axes);
  int axis = first_axis(node->along);
  int64_t length = size_of(e, axis);
  bool can_step = has_axis(nest_along(e->nest, NODE_SUFFIX), axis) == (node->kind == NODE_SUFFIX);
  if (!can_step || length >= SHORT_SCAN || length >= free_volume(e, layout, carry->axes)) {
    scan_rows(e, node, layout, data, carry, out);
    return out;
  }
  narrow_in_order(e, axis, 1);
  emit_binary(e, node->op, carry->dtype, layout, carry, data, carry);
  emit_copy(e, layout, carry, out);
  return out;
}

// One row in each partition, over what the frame covers of the node's own axis.
static Tile *create_row(Emitter *e, const Node *node, const Layout *layout, DType dtype) {
  return tile_create(e, dtype, layout, (node->axes & layout_axes(layout)) | node->along);
}

// The Vector engine passes over NaN, and takes the two zeros as equal. This watches for the first,
// and returns a number for each row that is positive if it has a negative zero.
static const Tile *watch_float_keys(Emitter *e, const Node *node, const Tile *keys) {
  const Tile *sum = measure_tile(e, keys, (Gauge){ACTIVATION_ABS, node->along});
  watch_tile(e, sum, ALU_NOT_EQUAL, sum);
  Tile *bits = tile_clone(e, keys);
  bool is_wide = dtype_bytes(keys->dtype) == 4;
  bits->dtype = is_wide ? DTYPE_I32 : DTYPE_I16;
  double next_to_least = is_wide ? nextafterf(INT32_MIN, 0) : INT16_MIN + 1;
  return measure_tile(e, bits, (Gauge){ACTIVATION_RELU, node->along, -1, next_to_least});
}

static void watch_chosen_zeros(Emitter *e, const Tile *chosen, const Tile *negative_zeros) {
  const Tile *is_zero = tile_create(e, DTYPE_F32, &chosen->layout, chosen->axes);
  emit_binary(e, SCALAR_EQUAL, DTYPE_F32, &chosen->layout, chosen, float_constant(e, 0), is_zero);
  watch_tile(e, is_zero, ALU_MULTIPLY, negative_zeros);
}

// Finds the next eight of the frame's rows, and strikes them out of `keys` if more are wanted.
// Returns their places, as a tile along the axis of ranks.
static const Tile *find_eight(Emitter *e, const Node *node, const Layout *layout, const Tile *keys,
                              const Tile *negative_zeros) {
  Context *context = e->context;
  const Frame *outer = e->frame;
  int axis = first_axis(node->along), rank = first_axis(arg_of(e, node, 1)->axes);
  IsaOperand ins[3] = {row_operand(e, node, layout, keys, node->along)};
  set_range(e, axis, affine_constant(context, 0), affine_constant(context, TOP_AT_ONCE));
  const Tile *greatest = create_row(e, node, layout, DTYPE_F32);
  Tile *places = create_row(e, node, layout, DTYPE_U32);
  ins[1] = row_operand(e, node, layout, greatest, node->along);
  emit_row(e, (IsaInstruction){OPCODE_MAX8, ENGINE_VECTOR}, ins[1], ins, 1);
  emit_row(e, (IsaInstruction){OPCODE_FIND_INDEX8, ENGINE_VECTOR},
           row_operand(e, node, layout, places, node->along), ins, 2);
  if (negative_zeros)
    watch_chosen_zeros(e, greatest, negative_zeros);
  close_frames(e, outer);
  places->axes &= ~node->along;
  if (rank < 0)
    return places;
  places->axes |= axis_bit(rank);
  places->strides[rank] = 1;
  int64_t later = e->nest->extents[rank] - TOP_AT_ONCE;
  if (later > 0) {
    const AffineExpr *start = range_of(e, rank)->start;
    open_guard(e, rank, affine_offset(context, affine_scale(context, start, -1), later - 1),
               (double)later / (double)e->nest->extents[rank]);
    ins[2] = row_operand(e, node, layout, float_constant(e, NAN), 0);
    emit_row(e, (IsaInstruction){OPCODE_MATCH_REPLACE8, ENGINE_VECTOR}, ins[0], ins, 3);
    close_frames(e, outer);
  }
  return places;
}

const Tile *produce_top(Emitter *e, const Node *node, const Layout *layout, const Tile *into) {
  static const UsualRange EXACT_INTEGERS = {0, 0x1p24 - 1};
  (void)into;
  AxisSet ranks = arg_of(e, node, 1)->axes;
  if ((node->along | ranks) & layout_axes(layout)) {
    Layout other = layout_choose(e, node->axes & ~ranks, MAX_PARTITION_AXES);
    return relayout(e, evaluate(e, node, &other), layout);
  }
  widen_fully(e, ranks);
  const Tile *out = tile_create(e, DTYPE_I32, layout, node->axes);
  const Tile *keys = whole_rows(e, node, layout), *negative_zeros = NULL;
  if (dtype_is_float(keys->dtype))
    negative_zeros = watch_float_keys(e, node, keys);
  else if (node_is_guarded(e->nest, node))
    watch_range(e, keys, &EXACT_INTEGERS);
  narrow_to_rows(e, node->axes & ~ranks, layout);
  if (nest_volume(e->nest, ranks) > TOP_AT_ONCE) {
    const Tile *copy = create_row(e, node, layout, DTYPE_F32);
    emit_copy(e, layout, keys, copy);
    keys = copy;
    narrow(e, first_axis(ranks), TOP_AT_ONCE);
  }
  // A row of NaN has no places, and until it is redone its users must still get some in range.
  emit_work(e, &(Work){OPCODE_TENSOR_SCALAR,
                       ENGINE_VECTOR,
                       {.alu = {ALU_MIN}},
                       layout,
                       {find_eight(e, node, layout, keys, negative_zeros),
                        float_constant(e, (double)nest_volume(e->nest, node->along) - 1)},
                       {out}});
  return out;
}
