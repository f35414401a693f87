#include "isel/select/search.h"

#include "penguin/nest/terms.h"

enum { SLOTS = 8, SHORTEST_SEARCH = 32, LONGEST_SEARCH = 16384 };

typedef struct FirstPosition {
  const Node *test, *index, *absent;
  bool wanted; // of the test
  int axis;
} FirstPosition;

static const Node *past_widening(const Emitter *e, const Node *node) {
  bool widens = node->kind == NODE_MAP && node->op == SCALAR_CONVERT &&
                dtype_is_integer(node->dtype) && dtype_bytes(node->dtype) >= 4;
  return widens ? arg_of(e, node, 0) : node;
}

static bool match_first(const Emitter *e, const Fold *fold, FirstPosition *first) {
  const Node *choice = arg_of(e, fold->node, 0);
  AxisSet live = live_axes(e, fold->along);
  if (fold->node->op != SCALAR_MINIMUM || choice->kind != NODE_MAP || choice->op != SCALAR_SELECT ||
      __builtin_popcount(live) != 1 || e->nest->axis_count == NEST_MAX_AXES)
    return false;
  bool wanted = arg_of(e, choice, 2)->kind == NODE_CONSTANT;
  *first = (FirstPosition){arg_of(e, choice, 0), past_widening(e, arg_of(e, choice, 2 - wanted)),
                           arg_of(e, choice, 1 + wanted), wanted, first_axis(live)};
  if (first->index->kind != NODE_INDEX || first->absent->kind != NODE_CONSTANT)
    return false;
  Interval positions = access_range(e->nest, first->index->access);
  const Range *range = range_of(e, first->axis);
  return first->index->access->strides[first->axis] == 1 && positions.low >= 0 &&
         (double)positions.high <= scalar_to_double((Scalar){choice->dtype, first->absent->bits}) &&
         range->count->range.low >= SLOTS && range->size >= SHORTEST_SEARCH &&
         range->size <= LONGEST_SEARCH;
}

// The test min(x, cap) < bar, or its mirror image, where a fold gives x's extreme. If that extreme
// equals both columns, the test fails just where x has it.
typedef struct Shortfall {
  const Node *x, *extreme, *columns[2];
} Shortfall;

static bool match_shortfall(const LoopNest *nest, const Node *fold, Shortfall *found) {
  if (fold->kind != NODE_REDUCE || fold->op != SCALAR_MINIMUM)
    return false;
  const Node *choice = nest_arg(nest, fold, 0);
  if (!node_is_map(choice, SCALAR_SELECT) || nest_arg(nest, choice, 2)->kind == NODE_CONSTANT)
    return false;
  const Node *test = nest_arg(nest, choice, 0);
  bool is_maximum = node_is_map(test, SCALAR_LESS);
  if (!is_maximum && !node_is_map(test, SCALAR_GREATER))
    return false;
  const Node *capped = nest_arg(nest, test, 0);
  if (!node_is_map(capped, is_maximum ? SCALAR_MINIMUM : SCALAR_MAXIMUM) ||
      capped->dtype != DTYPE_F32)
    return false;
  const Node *x = nest_arg(nest, capped, 0);
  *found = (Shortfall){node_is_map(x, SCALAR_CONVERT) ? nest_arg(nest, x, 0) : x,
                       .columns = {nest_arg(nest, capped, 1), nest_arg(nest, test, 1)}};
  FOR_EACH (node, nest->nodes) {
    if (node->kind == NODE_REDUCE && node->op == (is_maximum ? SCALAR_MAXIMUM : SCALAR_MINIMUM) &&
        node->along == fold->along && nest_arg(nest, node, 0) == found->x)
      found->extreme = node;
  }
  return found->extreme && found->x->kind == NODE_LOAD && is_engine_float(found->x->dtype) &&
         found->x->axes == choice->axes && found->columns[0]->axes == fold->axes &&
         found->columns[1]->axes == fold->axes;
}

bool is_search_for_extreme(const LoopNest *nest, const Node *node) {
  Shortfall shortfall;
  return match_shortfall(nest, node, &shortfall);
}

// The extreme of each row, with a witness of those for which it is not what to look for.
static const Tile *watched_extreme(Emitter *e, const Shortfall *shortfall, const Layout *layout) {
  Frame *here = e->frame;
  e->frame = home_frame(e, shortfall->extreme);
  const Tile *extreme = as_buffer(e, evaluate(e, shortfall->extreme, layout), DTYPE_F32, layout);
  for (int i = 0; i < COUNT_OF(shortfall->columns); i++) {
    const Tile *column = evaluate(e, shortfall->columns[i], layout);
    watch_tile(e, as_buffer(e, column, DTYPE_F32, layout), ALU_NOT_EQUAL, extreme);
  }
  e->frame = here;
  return extreme;
}

// How far into each row the test first has the wanted value, or -1.
static const Tile *find_offsets(Emitter *e, const Fold *fold, const FirstPosition *first,
                                const Layout *layout) {
  const Frame *outer = e->frame;
  AxisSet rows = fold->total->axes;
  Shortfall shortfall;
  const Tile *test, *wanted;
  if (!e->options->searches_for_nan && match_shortfall(e->nest, fold->node, &shortfall)) {
    wanted = watched_extreme(e, &shortfall, layout);
    test = as_buffer(e, evaluate(e, shortfall.x, layout), shortfall.x->dtype, layout);
  } else {
    test = as_buffer(e, evaluate(e, first->test, layout), DTYPE_BOOL, layout);
    wanted = as_buffer(e, tile_constant(e, (Scalar){DTYPE_U8, first->wanted}), DTYPE_U8, layout);
  }
  int slot = e->nest->axis_count;
  set_range(e, slot, affine_constant(e->context, 0), affine_constant(e->context, SLOTS));
  Tile *found = tile_create(e, DTYPE_U32, layout, rows | axis_bit(slot));
  narrow_to(e, rows, layout, layout, 1);
  Walk partitions = partition_walk(e, layout, rows);
  Walk row = {1, {{first->axis, range_of(e, first->axis)->count, 1}}};
  Walk slots = {1, {{slot, range_of(e, slot)->count, 1}}};
  IsaOperand ins[] = {tile_operand(e, test, &partitions, &row),
                      tile_operand(e, wanted, &partitions, &slots)};
  IsaOperand out = tile_operand(e, found, &partitions, &slots);
  append_instruction(e, &(IsaInstruction){OPCODE_FIND_INDEX8, ENGINE_VECTOR, .in_count = 2,
                                          .out_count = 1, .ins = ins, .outs = &out});
  close_frames(e, outer);
  found->axes = rows;
  found->dtype = DTYPE_I32;
  return found;
}

bool fold_by_search(Emitter *e, const Fold *fold, const Layout *layout) {
  FirstPosition first;
  if (!match_first(e, fold, &first))
    return false;
  const Tile *out = fold->total, *offsets = find_offsets(e, fold, &first, layout);
  const Tile *position = tile_create(e, DTYPE_I32, layout, out->axes);
  const Tile *is_absent = tile_create(e, DTYPE_BOOL, layout, out->axes);
  emit_index(e, first.index->access, layout, position); // of each row's start
  emit_binary(e, SCALAR_ADD, DTYPE_I32, layout, position, offsets, position);
  emit_binary(e, SCALAR_LESS, DTYPE_I32, layout, offsets, tile_constant(e, (Scalar){DTYPE_I32}),
              is_absent);
  const Tile *ins[3] = {is_absent, evaluate(e, first.absent, layout),
                        as_stored(e, position, out->dtype, layout)};
  emit_routine(e, ROUTINE_SELECT, layout, ins, out);
  return true;
}
