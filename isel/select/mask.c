// Selects, and masks by position such as causal attention's.
#include <float.h>
#include <math.h>

#include "isel/select/sweep.h"

// (index compare 0) ? kept : fill
typedef struct Mask {
  const Access *index;
  ScalarOp compare;
  const Node *kept, *fill;
} Mask;

static bool match_mask(const Emitter *e, const Node *node, const Layout *layout, Mask *mask) {
  static const ScalarOp opposite[SCALAR_OP_COUNT] = {
      [SCALAR_EQUAL] = SCALAR_NOT_EQUAL,    [SCALAR_NOT_EQUAL] = SCALAR_EQUAL,
      [SCALAR_GREATER] = SCALAR_LESS_EQUAL, [SCALAR_LESS_EQUAL] = SCALAR_GREATER,
      [SCALAR_GREATER_EQUAL] = SCALAR_LESS, [SCALAR_LESS] = SCALAR_GREATER_EQUAL,
  };
  const Node *test = arg_of(e, node, 0);
  if (test->kind != NODE_MAP || !scalar_op_compares(test->op) || !is_engine_float(node->dtype))
    return false;
  const Node *index = arg_of(e, test, 0), *zero = arg_of(e, test, 1);
  int kept = arg_of(e, node, 2)->kind == NODE_CONSTANT ? 1 : 2;
  *mask = (Mask){index->access, kept == 1 ? test->op : opposite[test->op], arg_of(e, node, kept),
                 arg_of(e, node, 3 - kept)};
  return index->kind == NODE_INDEX && zero->kind == NODE_CONSTANT && !zero->bits &&
         mask->fill->kind == NODE_CONSTANT && index_suits_layout(mask->index, layout);
}

static void emit_mask(Emitter *e, const Mask *mask, const Layout *layout, const Tile *value,
                      const Tile *out) {
  const Tile *fill = as_stored(e, evaluate(e, mask->fill, layout), DTYPE_F32, layout);
  emit_work(e, &(Work){OPCODE_AFFINE_SELECT,
                       ENGINE_GPSIMD,
                       {.index.compare = alu_for(mask->compare, DTYPE_F32)},
                       layout,
                       {value, fill},
                       {out},
                       .index = mask->index});
}

// An ordering keeps where this is not negative.
static Access margin_of(const Mask *mask) {
  Access margin = *mask->index;
  margin.offset -= mask->compare == SCALAR_GREATER || mask->compare == SCALAR_LESS_EQUAL;
  if (mask->compare == SCALAR_LESS || mask->compare == SCALAR_LESS_EQUAL)
    negate_margin(&margin);
  return margin;
}

// Roughly how often an expression is not negative.
static double chance(const AffineExpr *expr) {
  Interval range = expr->range;
  return fmin(1, fmax(0, (double)(range.high + 1) / (double)(range.high - range.low + 1)));
}

// Computes only the tiles that the mask keeps some of, and masks only those that it cuts through.
// `fold`, if there is one, finds the extreme of each row.
static void emit_skipping(Emitter *e, const Mask *mask, const Layout *layout, const Tile *out,
                          const Fold *fold) {
  Context *context = e->context;
  const Frame *outer = e->frame;
  int axis = last_axis(access_axes(mask->index));
  Access margin = margin_of(mask);
  const AffineExpr *keeps_some = margin_bound(e, &margin, true);
  const AffineExpr *least = margin_bound(e, &margin, false);
  open_guard(e, axis, keeps_some, chance(keeps_some));
  if (fold)
    produce_and_fold(e, mask->kept, layout, out, fold);
  else
    produce(e, mask->kept, layout, out);
  open_guard(e, axis, affine_offset(context, affine_scale(context, least, -1), -1),
             1 - chance(least) / fmax(chance(keeps_some), DBL_MIN));
  emit_mask(e, mask, layout, out, out);
  if (fold)
    emit_fold(e, fold, layout, out);
  close_frames(e, outer);
  open_guard(e, axis, affine_offset(context, affine_scale(context, keeps_some, -1), -1),
             1 - chance(keeps_some));
  emit_copy(e, layout, evaluate(e, mask->fill, layout), out);
  if (fold)
    emit_copy(e, layout, evaluate(e, mask->fill, layout), fold->total);
  close_frames(e, outer);
}

static bool is_ordering(const Mask *mask) {
  return mask->compare != SCALAR_EQUAL && mask->compare != SCALAR_NOT_EQUAL;
}

static bool has_tiles_to_skip(const Emitter *e, const Mask *mask) {
  if (!is_ordering(mask) || e->options->level < 2)
    return false;
  Access margin = margin_of(mask);
  Interval greatest = margin_bound(e, &margin, true)->range;
  return greatest.low < 0 && greatest.high >= 0;
}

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
    emit_mask(e, &(Mask){margin, SCALAR_GREATER_EQUAL, NULL, fill ? fill : cut->mask.fill}, layout,
              out, out);
  close_frames(e, outer);
}

// `fill`, if there is one, replaces the masks' own.
static void apply_cuts(Emitter *e, const Cuts *cuts, const Layout *layout, const Tile *out,
                       const Node *fill) {
  for (int i = cuts->count - 1; i >= 0; i--)
    apply_cut(e, &cuts->items[i], layout, out, fill);
}

static void cut_and_fold(Emitter *e, const Cuts *cuts, const Layout *layout, const Tile *out,
                         const Fold *fold) {
  const Frame *outer = e->frame;
  const AffineExpr *depth = cut_depth(e, &cuts->items[0]);
  for (int i = 1; i < cuts->count; i++)
    depth = affine_max(e->context, depth, cut_depth(e, &cuts->items[i]));
  produce_and_fold(e, cuts->kept, layout, out, fold);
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

bool can_fold_as_masked(const Emitter *e, const Node *node, const Layout *layout, ScalarOp op) {
  Mask mask;
  Cuts cuts;
  if (find_cuts(e, node, layout, &cuts))
    return op == SCALAR_MAXIMUM && can_fold_as_produced(e, cuts.kept, layout, op);
  return node->kind == NODE_MAP && node->op == SCALAR_SELECT && op == SCALAR_MAXIMUM &&
         e->options->level >= 2 && match_mask(e, node, layout, &mask) && is_ordering(&mask) &&
         can_absorb(e, node, mask.kept, layout) && can_fold_as_produced(e, mask.kept, layout, op) &&
         find_oversized(e, node, layout);
}

void mask_and_fold(Emitter *e, const Node *node, const Layout *layout, const Tile *out,
                   const Fold *fold) {
  Mask mask;
  Cuts cuts;
  if (find_cuts(e, node, layout, &cuts))
    cut_and_fold(e, &cuts, layout, out, fold);
  else if (match_mask(e, node, layout, &mask))
    emit_skipping(e, &mask, layout, out, fold);
}

const Tile *produce_select(Emitter *e, const Node *node, const Layout *layout, const Tile *into) {
  const Tile *out = result_tile(e, node, layout, into);
  Mask mask;
  if (match_mask(e, node, layout, &mask)) {
    if (can_absorb(e, node, mask.kept, layout) && has_tiles_to_skip(e, &mask))
      emit_skipping(e, &mask, layout, out, NULL);
    else
      emit_mask(e, &mask, layout, as_buffer(e, evaluate(e, mask.kept, layout), node->dtype, layout),
                out);
    return out;
  }
  const Tile *test = as_buffer(e, evaluate(e, arg_of(e, node, 0), layout), DTYPE_BOOL, layout);
  if (dtype_bytes(node->dtype) == 8) {
    const Tile *ins[3] = {test, stored_arg(e, node, 1, layout)};
    ins[2] = stored_arg(e, node, 2, layout);
    emit_routine(e, ROUTINE_SELECT, layout, ins, out);
    return out;
  }
  // One side is written whole, by its own instruction if possible, and the other over it.
  int under = arg_of(e, node, 2)->kind == NODE_CONSTANT ? 1 : 2;
  const Tile *over = stored_arg(e, node, 3 - under, layout);
  if (can_absorb(e, node, arg_of(e, node, under), layout))
    produce(e, arg_of(e, node, under), layout, out);
  else
    emit_copy(e, layout, evaluate(e, arg_of(e, node, under), layout), out);
  emit_work(e, &(Work){OPCODE_COPY_PREDICATED,
                       ENGINE_VECTOR,
                       {.reverse_predicate = under == 1},
                       layout,
                       {over, test},
                       {out}});
  return out;
}
