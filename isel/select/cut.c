// Scores in a sweep: masks by position touch only the steps that they cut through, and the
// instruction that takes the scores out of PSUM finds their maximum.
#include <math.h>

#include "isel/select/sweep.h"

// The masks by position that lie on a value, outermost first. One with a `bias` adds that, which is
// zero within its margin.
typedef struct Cuts {
  int count;
  struct Cut {
    PositionMask mask;
    const Node *bias;
  } items[MOST_MARGINS];
  const Node *kept;
} Cuts;

static bool add_cut(const Emitter *e, const Node *node, const Layout *layout, Cuts *cuts) {
  if (cuts->count == MOST_MARGINS)
    return false;
  struct Cut *cut = &cuts->items[cuts->count];
  cut->bias = NULL;
  if (!match_position_mask(e->nest, node, &cut->mask) ||
      !index_suits_layout(&cut->mask.margin, layout))
    return false;
  cuts->count++;
  return true;
}

// Takes off the outermost mask. x + 0 is not x for -0, so a bias goes only where that cannot show.
static bool peel(const Emitter *e, const Layout *layout, Cuts *cuts, bool takes_bias) {
  const Node *node = cuts->kept;
  int count = cuts->count;
  if (add_cut(e, node, layout, cuts)) {
    cuts->kept = cuts->items[count].mask.kept;
    if (can_absorb(e, node, cuts->kept, layout))
      return true;
  }
  for (int side = 0; takes_bias && node_is_map(node, SCALAR_ADD) && side < 2; side++) {
    const Node *inside = arg_of(e, node, side);
    for (cuts->count = count; add_cut(e, inside, layout, cuts);)
      inside = cuts->items[cuts->count - 1].mask.kept;
    cuts->kept = arg_of(e, node, !side);
    if (cuts->count == count + 1 && node_constant(inside) == 0 &&
        can_absorb(e, node, cuts->kept, layout)) {
      cuts->items[count].bias = arg_of(e, node, side);
      return true;
    }
  }
  cuts->count = count;
  cuts->kept = node;
  return false;
}

// Whether the node is the score of an exponential.
static bool is_score(const Emitter *e, const Node *node) {
  FOR_EACH (user, e->nest->nodes) {
    ShiftedExp exponential;
    if (match_exponential(e->nest, user, &exponential) &&
        past_converts(e->nest, exponential.score) == node)
      return true;
  }
  return false;
}

static bool find_cuts(const Emitter *e, const Node *node, const Layout *layout, Cuts *cuts) {
  cuts->count = 0;
  cuts->kept = node;
  if (!is_swept_term(e, node) || !is_engine_float(node->dtype) ||
      (node->op != SCALAR_SELECT && node->op != SCALAR_ADD))
    return false;
  for (bool takes_bias = is_score(e, node); peel(e, layout, cuts, takes_bias);)
    ;
  return cuts->count;
}

// Not negative where the mask hides some of the frame.
static const AffineExpr *cut_depth(const Emitter *e, const struct Cut *cut) {
  Access outside = cut->mask.margin;
  negate_margin(&outside);
  return margin_bound(e, &outside, true);
}

// A mask's edge passes through about one trip of each row of them.
static double cut_chance(const Emitter *e, const Access *margin) {
  double share = 0;
  FOR_EACH_AXIS (axis, access_axes(margin))
    share = fmax(share, (double)size_of(e, axis) / (double)e->nest->extents[axis]);
  return fmin(1, share / e->frame->visited_share);
}

static void apply_cut(Emitter *e, const struct Cut *cut, const Layout *layout, const Tile *out,
                      const Node *fill) {
  const Frame *outer = e->frame;
  const Access *margin = &cut->mask.margin;
  AxisSet axes = access_axes(margin), columns = axes & ~layout_axes(layout);
  int axis = last_axis(columns ? columns : axes);
  Support hidden = {1, {*margin}};
  negate_margin(&hidden.margins[0]);
  open_guard(e, axis, cut_depth(e, cut), cut_chance(e, margin));
  if (columns)
    trim(e, axis, PARTITIONS, &hidden);
  if (cut->bias && !fill)
    emit_binary(e, SCALAR_ADD, DTYPE_F32, layout, out, produce(e, cut->bias, layout, NULL), out);
  else
    mask_outside(e, margin, fill ? fill : cut->mask.fill, layout, out);
  close_frames(e, outer);
}

// `fill`, if there is one, replaces the masks' own.
static void apply_cuts(Emitter *e, const Cuts *cuts, const Layout *layout, const Tile *out,
                       const Node *fill) {
  for (int i = cuts->count - 1; i >= 0; i--)
    apply_cut(e, &cuts->items[i], layout, out, fill);
}

static void cut_and_refold(Emitter *e, const Cuts *cuts, const Layout *layout, const Tile *out,
                           const Fold *fold) {
  const Frame *outer = e->frame;
  const AffineExpr *depth = cut_depth(e, &cuts->items[0]);
  for (int i = 1; i < cuts->count; i++)
    depth = affine_max(e->context, depth, cut_depth(e, &cuts->items[i]));
  apply_cuts(e, cuts, layout, out, NULL);
  open_guard(e, e->sweep.axis, depth, cut_chance(e, &cuts->items[0].mask.margin));
  emit_fold(e, fold, layout, out);
  close_frames(e, outer);
}

// The exponential of a hidden score is zero, so the masks can follow it, and it can read PSUM.
static bool find_late_cuts(Emitter *e, const Node *node, const Layout *layout, Cuts *cuts) {
  ShiftedExp exponential;
  if (e->options->level < 2 || !match_exponential(e->nest, node, &exponential) ||
      !can_absorb(e, node, arg_of(e, node, 0), layout) ||
      !can_absorb(e, node, exponential.score, layout))
    return false;
  const Node *score = widened_value(e, exponential.score);
  if (!can_absorb(e, node, score, layout) || !find_cuts(e, score, layout, cuts))
    return false;
  Support support = nest_support(e->nest, node, checks_of(e, NULL));
  for (int i = 0; i < cuts->count; i++)
    if (support_find_margin(&support, &cuts->items[i].mask.margin) < 0)
      return false;
  check_support(e, &support, NULL);
  e->masked = score;
  e->unmasked = cuts->kept;
  return true;
}

const Tile *produce_masked(Emitter *e, const Node *node, const Layout *layout, const Tile *into) {
  static const Node ZERO = {NODE_CONSTANT, DTYPE_F32};
  Cuts cuts;
  bool is_late = e->sweep.block && !e->masked && find_late_cuts(e, node, layout, &cuts);
  if (!is_late && !find_cuts(e, node, layout, &cuts))
    return NULL;
  bool only_selects = true;
  for (int i = 0; i < cuts.count; i++)
    only_selects &= is_late || !cuts.items[i].bias;
  const Tile *out = into && only_selects ? into : result_tile(e, node, layout, into);
  if (is_late) {
    produce_arithmetic(e, node, layout, out);
    e->masked = NULL;
  } else {
    produce(e, cuts.kept, layout, out);
  }
  apply_cuts(e, &cuts, layout, out, is_late ? &ZERO : NULL);
  return out;
}

// The op that gives the scores, if its instruction can fold them too; else NULL.
static const Node *folding_op(const Emitter *e, const Node *kept, const Layout *layout) {
  if (node_is_map(kept, SCALAR_CONVERT) && arg_of(e, kept, 0)->dtype == DTYPE_F32 &&
      can_absorb(e, kept, arg_of(e, kept, 0), layout))
    kept = arg_of(e, kept, 0);
  if (kept->kind == NODE_CONTRACT)
    return contraction_suits_layout(e, kept, layout) ? kept : NULL;
  if (!node_is_map(kept, SCALAR_SELECT))
    return kept->kind == NODE_MAP && can_fold_step(e, kept, layout) ? kept : NULL;
  bool fills = arg_of(e, kept, 2)->kind == NODE_CONSTANT;
  return fills && can_absorb(e, kept, arg_of(e, kept, 1), layout) ? kept : NULL;
}

static void produce_with_peak(Emitter *e, const Node *node, const Layout *layout, const Tile *out,
                              const Fold *fold, const Node *scaled) {
  Work work = {OPCODE_TENSOR_SCALAR, ENGINE_VECTOR, .layout = layout, .outs = {out, fold->total},
               .along = fold->along};
  if (node->kind == NODE_CONTRACT) {
    work.attributes.alu = (AluAttributes){ALU_MULTIPLY, .reduce_op = ALU_MAX,
                                          .accumulator = ACCUMULATOR_ZERO_ACCUMULATE};
    work.ins[0] = produce(e, node, layout, NULL);
    work.ins[1] = tile_constant(e, scalar_from_double(DTYPE_F32, 1));
  } else if (node->op == SCALAR_SELECT) {
    work.opcode = OPCODE_SELECT_REDUCE;
    work.attributes.alu.accumulator = ACCUMULATOR_ZERO_ACCUMULATE;
    work.ins[1] = as_buffer(e, evaluate(e, arg_of(e, node, 0), layout), DTYPE_BOOL, layout);
    work.ins[2] = scaled ? float_constant(e, -INFINITY)
                         : as_stored(e, evaluate(e, arg_of(e, node, 2), layout), DTYPE_F32, layout);
    work.ins[0] = evaluate(e, scaled ? arg_of(e, scaled, 0) : arg_of(e, node, 1), layout);
  } else {
    produce_and_fold(e, node, layout, out, fold);
    return;
  }
  emit_work(e, &work);
}

// Rounding keeps the order, so the scaled maximum is the maximum of the scaled scores.
static void defer_scale(Emitter *e, const Node *scores, const Layout *layout, const Tile *unscaled,
                        const Tile *peak) {
  const Node *scale = arg_of(e, arg_of(e, scores, 1), 1);
  emit_binary(e, SCALAR_MULTIPLY, DTYPE_F32, layout, peak, evaluate(e, scale, layout), peak);
  e->sweep.unscaled.scores = scores;
  e->sweep.unscaled.scale = scale;
  e->sweep.unscaled.tile = unscaled;
}

// The accumulator sees scores before they are rounded, so it is read out in their type.
const Tile *find_peak(Emitter *e, const Node *peak, const Layout *layout, const Node *scaled) {
  const Frame *outer = e->frame;
  const Node *scores = widened_value(e, arg_of(e, peak, 0));
  const Tile *total = tile_create(e, scores->dtype, layout, peak->axes);
  Cuts cuts;
  find_cuts(e, scores, layout, &cuts);
  const Node *op = recall(e, scores, layout) ? NULL : folding_op(e, cuts.kept, layout);
  if (!op || size_of(e, e->sweep.axis) == 1) {
    emit_fold(e, &(Fold){peak, peak->along, total}, layout, evaluate(e, scores, layout));
    return total;
  }
  const Node *oversized = find_oversized(e, op, layout);
  const Tile *out = tile_create(e, scores->dtype, layout, scores->axes);
  if (oversized)
    narrow_to_psum(e, oversized, layout);
  int axis = e->sweep.axis;
  const Frame *pieces = e->frame;
  const Range *row = outer->ranges[axis];
  int64_t width = size_of(e, axis);
  const AffineExpr *zero = affine_constant(e->context, 0);
  Fold piece = {peak, peak->along, total};
  Tile *list = NULL;
  if (width < row->size) { // each piece has its own maximum, until all are known
    set_range(e, axis, zero, count_steps(e, row->count, width));
    list = tile_create(e, total->dtype, layout, peak->axes | peak->along);
    close_frames(e, pieces);
    Tile *entry = tile_clone(e, list);
    entry->axes = peak->axes;
    entry->offset = affine_floor_div(
        e->context, affine_sub(e->context, range_of(e, axis)->start, row->start), width);
    piece.total = entry;
  }
  if (cuts.count || op != scores)
    scaled = NULL;
  produce_with_peak(e, op, layout, out, &piece, scaled);
  if (cuts.count)
    cut_and_refold(e, &cuts, layout, out, &piece);
  close_frames(e, outer);
  if (list) {
    open_range(e, axis, *list->ranges[axis]);
    emit_fold(e, &(Fold){peak, peak->along, total}, layout, list);
    close_frames(e, outer);
  }
  if (scaled)
    defer_scale(e, scores, layout, out, total);
  else
    remember(e, scores, out);
  return total;
}
