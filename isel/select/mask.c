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

void mask_outside(Emitter *e, const Access *margin, const Node *fill, const Layout *layout,
                  const Tile *tile) {
  emit_mask(e, &(Mask){margin, SCALAR_GREATER_EQUAL, NULL, fill}, layout, tile, tile);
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

bool can_fold_as_masked(const Emitter *e, const Node *node, const Layout *layout, ScalarOp op) {
  Mask mask;
  return node->kind == NODE_MAP && node->op == SCALAR_SELECT && op == SCALAR_MAXIMUM &&
         e->options->level >= 2 && match_mask(e, node, layout, &mask) && is_ordering(&mask) &&
         can_absorb(e, node, mask.kept, layout) && can_fold_as_produced(e, mask.kept, layout, op) &&
         find_oversized(e, node, layout);
}

void mask_and_fold(Emitter *e, const Node *node, const Layout *layout, const Tile *out,
                   const Fold *fold) {
  Mask mask;
  if (match_mask(e, node, layout, &mask))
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
