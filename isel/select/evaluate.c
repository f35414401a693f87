// Where and how often each node is computed.
#include "isel/select/sweep.h"
#include "support/numeric.h"

// Of one piece of a value on its way to being transposed.
enum { STAGED_PARTITION_BYTES = 8192 };

static const Tile *find_memo(const Emitter *e, const Node *node, const Layout *layout,
                             bool is_for_matmul) {
  for (const Frame *frame = e->frame; frame; frame = frame->parent)
    for (const Memo *memo = frame->memos; memo; memo = memo->next)
      if (memo->node == node && layout_equal(&memo->tile->layout, layout) &&
          (is_for_matmul || !memo->tile->is_for_matmul) && tile_covers_frame(e, memo->tile))
        return memo->tile;
  return NULL;
}

const Tile *recall(const Emitter *e, const Node *node, const Layout *layout) {
  return find_memo(e, node, layout, false);
}

void remember(Emitter *e, const Node *node, const Tile *tile) {
  Memo memo = {node, tile, e->frame->memos};
  e->frame->memos = context_copy(e->context, &memo, 1, sizeof memo);
}

static bool same_ranges(const Frame *a, const Frame *b, AxisSet axes) {
  FOR_EACH_AXIS (axis, axes) {
    if (a->ranges[axis] != b->ranges[axis])
      return false;
  }
  return true;
}

Frame *home_frame(const Emitter *e, const Node *node) {
  Frame *frame = e->frame;
  while (frame->parent && same_ranges(frame, frame->parent, node->axes))
    frame = frame->parent;
  return frame;
}

bool can_absorb(const Emitter *e, const Node *user, const Node *node, const Layout *layout) {
  bool is_squared = user->kind == NODE_MAP && user->op == SCALAR_MULTIPLY &&
                    user->args[0] == user->args[1] && is_engine_float(user->dtype);
  return node->users == 1 + is_squared && node->kind != NODE_CONSTANT &&
         (node->axes | user->along) == (user->axes | user->along) && !recall(e, node, layout);
}

const Node *find_oversized(const Emitter *e, const Node *node, const Layout *layout) {
  if (node->kind == NODE_CONTRACT)
    return contraction_suits_layout(e, node, layout) && !fits_psum(e, node, layout) ? node : NULL;
  for (int i = 0; node->kind == NODE_MAP && i < node->arg_count; i++) {
    const Node *arg = arg_of(e, node, i);
    const Node *found = can_absorb(e, node, arg, layout) ? find_oversized(e, arg, layout) : NULL;
    if (found)
      return found;
  }
  return NULL;
}

const Tile *produce(Emitter *e, const Node *node, const Layout *layout, const Tile *into) {
  static Producer *const producers[NODE_KIND_COUNT] = {
      [NODE_INDEX] = produce_index,       [NODE_LOAD] = produce_load,
      [NODE_MAP] = produce_map,           [NODE_REDUCE] = produce_reduce,
      [NODE_CONTRACT] = produce_contract, [NODE_ARGSORT] = produce_argsort,
      [NODE_PREFIX] = produce_scan,       [NODE_SUFFIX] = produce_scan,
      [NODE_GATHER] = produce_gather,     [NODE_TOP] = produce_top,
      [NODE_COUNTER] = produce_counter,   [NODE_PAD] = produce_pad,
  };
  const Frame *outer = e->frame;
  const Location *user = e->location;
  e->location = node->location ? node->location : user;
  // The epilogue runs on each piece as it leaves PSUM.
  bool is_free = !into && widened_value(e, node) != node;
  const Node *oversized =
      nest_count(e->nest, NODE_CONTRACT) && !is_free ? find_oversized(e, node, layout) : NULL;
  if (oversized) {
    into = into ? into : tile_create(e, node->dtype, layout, node->axes);
    narrow_to_psum(e, oversized, layout);
  }
  const Frame *whole = e->frame;
  const Tile *tile = producers[node->kind](e, node, layout, into);
  close_frames(e, whole); // it may have ended on a part, as a scan does on its last column
  if (into && tile != into)
    emit_copy(e, layout, tile, into);
  close_frames(e, outer);
  e->location = user;
  return into ? into : tile;
}

static const Tile *evaluate_with(Emitter *e, const Node *node, const Layout *layout,
                                 Producer *producer) {
  if (node->kind == NODE_CONSTANT)
    return tile_constant(e, (Scalar){node->dtype, node->bits});
  const Tile *tile = find_memo(e, node, layout, producer != produce);
  if (tile)
    return tile;
  Frame *here = e->frame, *staging = staging_frame(e, node);
  Sweep sweep = e->sweep;
  if (staging) {
    e->frame = staging;
    e->sweep = (Sweep){0};
  }
  e->frame = home_frame(e, node);
  bool is_kept = node->users > 1 || e->frame != here;
  tile = producer(e, node, layout, NULL);
  if (is_kept && tile_is_in(tile, MEMORY_PSUM))
    tile = as_stored(e, tile, node->dtype, layout);
  remember(e, node, tile);
  e->frame = here;
  e->sweep = sweep;
  return tile;
}

const Tile *evaluate(Emitter *e, const Node *node, const Layout *layout) {
  return evaluate_with(e, node, layout, produce);
}

// What a matmul's operand is computed from.
typedef struct Sources {
  bool has_rows;    // a reduction or contraction that cannot be had in the matmul's layout
  const Node *load; // the largest
} Sources;

static void find_sources(const Emitter *e, const Node *operand, const Layout *layout,
                         Sources *sources) {
  const Node *nodes = e->nest->nodes.items;
  bool *is_used = NEW_ARRAY(e->context, bool, operand - nodes + 1);
  is_used[operand - nodes] = true;
  for (const Node *node = operand; node >= nodes; node--) {
    if (!is_used[node - nodes])
      continue;
    for (int i = 0; node->kind == NODE_MAP && i < node->arg_count; i++)
      is_used[node->args[i]] = true;
    sources->has_rows |= node->kind == NODE_CONTRACT ? !contraction_suits_layout(e, node, layout)
                                                     : (node->along & layout_axes(layout)) != 0;
    if (node->kind == NODE_LOAD &&
        (!sources->load || frame_volume(e, node->axes) > frame_volume(e, sources->load->axes)))
      sources->load = node;
  }
}

// A few long rows, as in decoding, would take a descriptor for each element to load as columns.
static bool is_few_rows(const Emitter *e, const Node *node, const Layout *layout) {
  enum { MOST_ROWS = 8, LEAST_COLUMN = 8 };
  int64_t rows = frame_volume(e, node->axes & ~layout_axes(layout));
  return e->options->target->has_exact_transpose && node->kind == NODE_LOAD && !node->arg_count &&
         layout->rank == 1 && node->access->strides[layout_lead(layout)] == 1 &&
         (rows == 1 || !e->nest->schedule.transposes_by_dma) && !e->sweep.block &&
         rows < MOST_ROWS && free_volume(e, layout, node->axes) >= LEAST_COLUMN;
}

// The layout in which to compute an operand before transposing it, if that is the better way.
static bool find_source_layout(const Emitter *e, const Node *node, const Layout *layout,
                               const Sources *sources, Layout *source) {
  if (layout_axes(layout) & ~node->axes)
    return false;
  if (e->sweep.rows && is_swept_term(e, node))
    *source = *e->sweep.rows;
  else if (sources->has_rows || is_few_rows(e, node, layout))
    *source = layout_choose(e, node->axes & ~layout_axes(layout), MAX_PARTITION_AXES);
  else if (!sources->load || !find_dma_layout(e, sources->load, layout, source))
    return false;
  return can_transpose(e, node->dtype, source, layout, true);
}

void narrow_to_staging(Emitter *e, const Node *node, const Layout *from, const Layout *to) {
  narrow_to(e, node->axes, from, to,
            STAGED_PARTITION_BYTES / dtype_bytes(node->dtype) / layout_partitions(to));
}

// Which operand of a product is a constant, or -1.
static int constant_factor(const Emitter *e, const Node *node) {
  bool is_product = node_is_map(node, SCALAR_MULTIPLY) && is_engine_float(node->dtype);
  for (int side = 1; is_product && side >= 0; side--)
    if (arg_of(e, node, side)->kind == NODE_CONSTANT)
      return side;
  return -1;
}

static const Tile *produce_operand(Emitter *e, const Node *node, const Layout *layout,
                                   const Tile *into) {
  if (node->kind == NODE_PAD)
    return load_padded(e, node, layout, true);
  Sources sources = {.has_rows = e->sweep.rows && is_swept_term(e, node)};
  Layout source;
  find_sources(e, node, layout, &sources);
  if (!find_source_layout(e, node, layout, &sources, &source))
    return produce(e, node, layout, into);
  int64_t keys[NEST_MAX_AXES] = {0};
  FOR_EACH_AXIS (axis, node->axes & ~layout_axes(&source))
    keys[axis] = 1;
  Tile *result = tile_create_ordered(e, MEMORY_SBUF, node->dtype, layout, node->axes, keys);
  const Frame *outer = e->frame;
  if (sources.has_rows)
    narrow_to(e, layout_axes(&source), &source, layout, 1);
  else
    narrow_to_staging(e, node, &source, layout);
  int factor = constant_factor(e, node);
  const Tile *value = evaluate(e, factor < 0 ? node : arg_of(e, node, !factor), &source);
  transpose_operand(e, as_buffer(e, value, node->dtype, &source), result,
                    factor < 0 ? NULL : evaluate(e, arg_of(e, node, factor), &source));
  close_frames(e, outer);
  watch_transposed(e, result, &source);
  return result;
}

const Tile *evaluate_operand(Emitter *e, const Node *node, const Layout *layout) {
  return as_buffer(e, evaluate_with(e, node, layout, produce_operand), node->dtype, layout);
}
