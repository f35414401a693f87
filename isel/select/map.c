// Elementwise ops other than arithmetic: conversions and positions.
#include "isel/select/interleave.h"
#include "isel/select/sweep.h"

const Tile *stored_arg(Emitter *e, const Node *node, int index, const Layout *layout) {
  const Node *arg = arg_of(e, node, index);
  return as_stored(e, evaluate(e, arg, layout), arg->dtype, layout);
}

static void emit_iota(Emitter *e, const Access *index, const Layout *layout, const Tile *out) {
  emit_work(e,
            &(Work){OPCODE_IOTA, ENGINE_GPSIMD, .layout = layout, .outs = {out}, .index = index});
}

static const Tile *column_op(Emitter *e, Routine routine, const Layout *layout, const Tile *a,
                             int64_t b) {
  const Tile *out = tile_create(e, DTYPE_I32, layout, 0);
  const Tile *ins[3] = {a, tile_constant(e, scalar_from_int(DTYPE_I32, b))};
  emit_routine(e, routine, layout, ins, out);
  return out;
}

// An iota has one step for all partitions. Where a packed layout needs several, this starts from
// the innermost axis's step and corrects it at each point of the outer ones.
static void emit_packed_iota(Emitter *e, const Access *index, const Layout *layout,
                             const Tile *out) {
  int innermost = layout->axes[layout->rank - 1];
  Access counter = {0};
  counter.strides[innermost] = 1;
  const Frame *outer = e->frame;
  const Tile *partition = tile_create(e, DTYPE_I32, layout, 0);
  set_range(e, innermost, affine_constant(e->context, 0), range_of(e, innermost)->count);
  emit_iota(e, &counter, layout, partition);
  close_frames(e, outer);
  emit_iota(e, index, layout, out);
  int64_t span = 1;
  for (int i = layout->rank - 1; i > 0; i--) {
    span *= layout->sizes[i];
    int64_t jump =
        index->strides[layout->axes[i - 1]] - index->strides[layout->axes[i]] * layout->sizes[i];
    const Tile *wraps = column_op(e, ROUTINE_DIVIDE, layout, partition, span);
    const Tile *ins[3] = {out, column_op(e, ROUTINE_MULTIPLY, layout, wraps, jump)};
    emit_routine(e, ROUTINE_ADD, layout, ins, out);
  }
}

void emit_index(Emitter *e, const Access *index, const Layout *layout, const Tile *out) {
  if (index_suits_layout(index, layout))
    emit_iota(e, index, layout, out);
  else
    emit_packed_iota(e, index, layout, out);
}

const Tile *produce_index(Emitter *e, const Node *node, const Layout *layout, const Tile *into) {
  const Tile *out = result_tile(e, node, layout, into);
  emit_index(e, node->access, layout, out);
  return out;
}

const Tile *produce_counter(Emitter *e, const Node *node, const Layout *layout, const Tile *into) {
  const Tile *out = result_tile(e, node, layout, into);
  emit_work(
      e, &(Work){OPCODE_IOTA, ENGINE_GPSIMD, {.index.base = node->count}, layout, .outs = {out}});
  return out;
}

const Node *widened_value(const Emitter *e, const Node *node) {
  bool widens = node->kind == NODE_MAP && node->op == SCALAR_CONVERT && node->dtype == DTYPE_F32 &&
                is_engine_float(arg_of(e, node, 0)->dtype) &&
                dtype_bytes(arg_of(e, node, 0)->dtype) == 2;
  return widens ? arg_of(e, node, 0) : node;
}

// A DMA brings bytes faster than one engine widens them, so a large tile takes two instructions,
// which Vector and Scalar can share.
static void widen_bytes(Emitter *e, const Layout *layout, const Tile *from, const Tile *to) {
  enum { LEAST_SHARED = 1024 };
  const Frame *outer = e->frame;
  int axis = last_axis(live_axes(e, from->axes & ~layout_axes(layout)));
  if (axis < 0 || free_volume(e, layout, from->axes) < LEAST_SHARED) {
    emit_copy(e, layout, from, to);
    return;
  }
  const Target *target = e->options->target;
  const Range *range = range_of(e, axis);
  double share = target->scalar_ghz / (target->scalar_ghz + target->vector_ghz);
  int64_t first = (int64_t)(share * (double)range->size);
  const AffineExpr *count =
      affine_min(e->context, affine_constant(e->context, first), range->count);
  set_range(e, axis, range->start, count);
  emit_copy(e, layout, from, to);
  close_frames(e, outer);
  const AffineExpr *rest = affine_offset(e->context, range->count, -first);
  set_range(e, axis, affine_offset(e->context, range->start, first),
            affine_max(e->context, affine_constant(e->context, 1), rest));
  e->frame->guard = rest->range.low < 1 ? affine_offset(e->context, rest, -1) : NULL;
  emit_copy(e, layout, from, to);
  close_frames(e, outer);
}

// The engines round and saturate as they write an integer.
static const Tile *produce_nearest(Emitter *e, const Node *node, const Node *arg,
                                   const Layout *layout, const Tile *into) {
  const Tile *value = evaluate(e, arg, layout), *out = result_tile(e, node, layout, into);
  if (!value->tensor || value->dtype != arg->dtype)
    value = as_buffer(e, value, arg->dtype, layout);
  emit_work(e, &(Work){OPCODE_TENSOR_COPY, ENGINE_VECTOR, .layout = layout, .ins = {value},
                       .outs = {out}});
  return out;
}

// The x of a conversion of float32(nearest_int32(x)) to a narrower integer, or NULL.
static const Node *rounded_by(const Emitter *e, const Node *convert) {
  const Node *whole = arg_of(e, convert, 0);
  bool narrows = dtype_is_integer(convert->dtype) && dtype_bytes(convert->dtype) < 4 &&
                 whole->dtype == DTYPE_F32 && node_is_map(whole, SCALAR_CONVERT) &&
                 node_is_map(arg_of(e, whole, 0), SCALAR_NEAREST_INT32);
  return narrows ? arg_of(e, arg_of(e, whole, 0), 0) : NULL;
}

static const Tile *produce_convert(Emitter *e, const Node *node, const Layout *layout,
                                   const Tile *into) {
  const Node *arg = arg_of(e, node, 0);
  if (rounded_by(e, node))
    return produce_nearest(e, node, rounded_by(e, node), layout, into);
  bool between_floats = is_engine_float(arg->dtype) && is_engine_float(node->dtype);
  if (between_floats && node->dtype == DTYPE_F32) // the engines widen as they read
    return stored_arg(e, node, 0, layout);
  const Tile *out = result_tile(e, node, layout, into);
  if (between_floats && arg->dtype == DTYPE_F32 && can_absorb(e, node, arg, layout))
    return produce(e, arg, layout, out);
  const Tile *value = stored_arg(e, node, 0, layout);
  if (dtype_bytes(arg->dtype) == 1 && is_engine_float(node->dtype)) {
    widen_bytes(e, layout, value, out);
    return out;
  }
  if (node->dtype != DTYPE_BOOL) {
    emit_copy(e, layout, value, out);
    return out;
  }
  DType compared = dtype_is_fp8(arg->dtype) ? DTYPE_F32 : arg->dtype;
  emit_binary(e, SCALAR_NOT_EQUAL, compared, layout, as_buffer(e, value, compared, layout),
              tile_constant(e, (Scalar){compared}), out);
  return out;
}

const Tile *produce_map(Emitter *e, const Node *node, const Layout *layout, const Tile *into) {
  const Tile *masked = produce_masked(e, node, layout, into);
  if (masked)
    return masked;
  if (node->op == SCALAR_CONVERT)
    return produce_convert(e, node, layout, into);
  if (node->op == SCALAR_SELECT) {
    const Tile *woven = produce_interleaved(e, node, layout, into);
    return woven ? woven : produce_select(e, node, layout, into);
  }
  if (node->op == SCALAR_AS_OPERAND)
    return evaluate_operand(e, arg_of(e, node, 0), layout);
  if (node->op == SCALAR_NEAREST_INT32)
    return produce_nearest(e, node, arg_of(e, node, 0), layout, into);
  if (node_is_guarded(e->nest, node))
    return produce_guard(e, node, layout, into);
  if (node->op != SCALAR_BITCAST)
    return produce_arithmetic(e, node, layout, into);
  Tile *view = tile_clone(e, stored_arg(e, node, 0, layout));
  view->dtype = node->dtype;
  return view;
}
