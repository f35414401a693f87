// A sweep walks the axis of some sums in blocks. What the trips over a block share, such as keys or
// a row's statistics, is staged once for it; each trip computes a few terms and adds them up.
//
// Terms lie with their rows across the partitions, where a row's statistic is one scalar. A sum
// along the rows keeps its totals in SBUF, and may follow a running maximum. A sum down the columns
// is a matmul's own, in PSUM.
#include "isel/select/sweep.h"

#include <float.h>
#include <math.h>

#include "penguin/nest/edit.h"
#include "support/numeric.h"

enum {
  MOST_SUMS = 8,
  SHORT_ROW = 2048,
  LONG_SWEEP = 1 << 16, // terms in a partition, which take far longer than a barrier
  WAITING_BYTES = 6,    // for each term: a second copy of its score and of its exponential
};

typedef struct RowSweep {
  int axis, count;
  const Layout *layout;
  ShiftedExp exponential;
  const Node *peak, *sums[MOST_SUMS]; // the maximum, unless the shift is loaded
  const Tile *highest, *totals[MOST_SUMS];
  int64_t block;
  bool has_blocks;
  enum { LIMIT_UNUSED, LIMIT_ENDS_LOOP, LIMIT_SKIPS_BLOCKS } limiting;
  Support support;
} RowSweep;

bool is_swept_term(const Emitter *e, const Node *node) {
  const Sweep *sweep = &e->sweep;
  return sweep->block && has_axis(node->axes, sweep->axis) && (node->axes & sweep->across) &&
         !(node->axes & ~sweep->terms);
}

static bool encloses(const Frame *outer, const Frame *inner) {
  while (inner && inner != outer)
    inner = inner->parent;
  return inner != NULL;
}

// Even heads that have keys of their own share a mask.
Frame *staging_frame(const Emitter *e, const Node *node) {
  const Sweep *sweep = &e->sweep;
  if (!sweep->block || is_swept_term(e, node) || !encloses(sweep->block, home_frame(e, node)) ||
      (has_axis(node->axes, sweep->axis) && !sweep->shares_columns && node->dtype != DTYPE_BOOL) ||
      (sweep->peak && nest_depends_on(e->nest, node, sweep->peak)))
    return NULL;
  FOR_EACH_AXIS (axis, node->axes) {
    if (!range_contains(sweep->block->ranges[axis], range_of(e, axis)))
      return NULL;
  }
  return sweep->block;
}

Support support_of(const Emitter *e, const Node *node, const Node *peak) {
  return e->options->level < 2 ? (Support){0} : nest_support(e->nest, node, checks_of(e, peak));
}

static int64_t block_size(const Emitter *e, int axis, int64_t step) {
  return round_up(e->nest->schedule.tiles[axis], step);
}

bool has_computed_terms(const Emitter *e, const Node *sum) {
  bool is_source[NEST_MAX_NODES] = {0}, has_contraction = false;
  nest_mark_sources(e->nest, sum, is_source);
  for (const Node *node = e->nest->nodes.items; node < sum; node++) {
    if (!is_source[node - e->nest->nodes.items])
      continue;
    if (node->kind == NODE_REDUCE || node_is_packed(node) || (node->along & sum->along))
      return false;
    has_contraction |= node->kind == NODE_CONTRACT;
  }
  return has_contraction;
}

void sweep_columns(Emitter *e, const Node *contraction, const Layout *summed) {
  int axis = layout_lead(summed);
  if (e->sweep.rows && axis == e->sweep.axis && size_of(e, axis) > SHORT_ROW) {
    // Products take turns with transposes, or the Tensor engine would hold up the others with each.
    int64_t bank = e->options->target->psum_bank_bytes / 4;
    narrow(e, axis, max64(1, bank / layout_partitions(e->sweep.rows)) * summed->sizes[0]);
  }
  if (e->sweep.block || axis < 0 || nest_count(e->nest, NODE_CONTRACT) < 2 ||
      !has_computed_terms(e, contraction))
    return;
  ShiftedExp exponential;
  Support support = support_of(e, contraction, NULL);
  if (!support.count && !find_exponential(e->nest, contraction, &exponential))
    return;
  if (support.count)
    check_support(e, &support, NULL);
  int side = !nest_needs_folds(e->nest, arg_of(e, contraction, 0));
  AxisSet across = arg_of(e, contraction, side)->axes & ~arg_of(e, contraction, !side)->axes;
  int64_t step = summed->sizes[0];
  bool has_blocks = false;
  FOR_EACH_AXIS (other, contraction->along)
    has_blocks |= block_size(e, other, layout_step(summed, other)) < size_of(e, other);
  Frame *whole = e->frame;
  trim(e, axis, step, &support);
  confine_folds(e, axis);
  FOR_EACH_AXIS (other, contraction->along)
    narrow(e, other, block_size(e, other, layout_step(summed, other)));
  e->sweep = (Sweep){has_blocks ? e->frame : whole, axis, across,
                     arg_of(e, contraction, side)->axes, .shares_columns = true};
  narrow_to(e, contraction->along, summed, summed, 1);
}

static const Tile *constant_tile(Emitter *e, double value) {
  return tile_constant(e, scalar_from_double(DTYPE_F32, value));
}

static const Tile *row_scalars(Emitter *e, const RowSweep *sweep) {
  return tile_create(e, DTYPE_F32, sweep->layout, sweep->peak->axes);
}

// exp(from - to)
static const Tile *rescaling(Emitter *e, const RowSweep *sweep, const Tile *from, const Tile *to) {
  const Tile *factor = row_scalars(e, sweep), *ins[] = {to, constant_tile(e, -1), from};
  if (free_volume(e, sweep->layout, sweep->peak->axes) > 1) { // a bias is one column
    emit_binary(e, SCALAR_SUBTRACT, DTYPE_F32, sweep->layout, from, to, factor);
    ins[0] = factor;
    ins[1] = ins[2] = NULL;
  }
  emit_work(e, &(Work){OPCODE_ACTIVATION,
                       ENGINE_SCALAR,
                       {.activation = {ACTIVATION_EXP}},
                       sweep->layout,
                       {ins[0], ins[1], ins[2]},
                       {factor}});
  return factor;
}

// For scores select(test, x * c, fill), the product, if the select may take x straight from PSUM
// and leave c to the exponential. It then fills with -Inf, so the fill's own exponential must be
// zero.
static const Node *find_deferred_scale(const Emitter *e, const RowSweep *sweep) {
  const Node *scores = sweep->exponential.score,
             *difference = arg_of(e, sweep->exponential.node, 0);
  if (!node_is_map(scores, SCALAR_SELECT) || scores->dtype != DTYPE_F32 || scores->users != 2 ||
      !node_is_map(difference, SCALAR_SUBTRACT) || difference->users != 1)
    return NULL;
  const Node *product = arg_of(e, scores, 1);
  double fill = node_constant(arg_of(e, scores, 2));
  double scale = node_is_map(product, SCALAR_MULTIPLY) ? node_constant(arg_of(e, product, 1)) : 0;
  bool hides = fill == -INFINITY ||
               (sweep->support.shift == sweep->peak && fill <= 2 * sweep->support.least_shift);
  return hides && scale > 0 && isfinite(scale) ? product : NULL;
}

// Returns the maximum before this trip. The shift stays finite, or a row that starts with nothing
// but -Inf would become NaN.
static const Tile *advance_peak(Emitter *e, const RowSweep *sweep) {
  const Layout *layout = sweep->layout;
  const Tile *own = find_peak(e, sweep->peak, layout, find_deferred_scale(e, sweep)),
             *before = row_scalars(e, sweep);
  const Tile *shift = row_scalars(e, sweep);
  emit_copy(e, layout, sweep->highest, before);
  emit_work(e, &(Work){OPCODE_TENSOR_SCALAR,
                       ENGINE_VECTOR,
                       {.alu = {ALU_MAX, ALU_MAX}},
                       layout,
                       {own, sweep->highest, constant_tile(e, -FLT_MAX)},
                       {shift}});
  emit_binary(e, SCALAR_MAXIMUM, DTYPE_F32, layout, own, sweep->highest, sweep->highest);
  remember(e, sweep->peak, shift);
  return before;
}

static const Tile *sum_frame(Emitter *e, const Node *sum, const Layout *layout, const Tile *into) {
  if (sum->kind == NODE_CONTRACT)
    return produce(e, sum, layout, into);
  into = into ? into : tile_create(e, DTYPE_F32, layout, sum->axes);
  // One instruction scales and sums a whole row, where pieces would each wait for the last.
  const Node *term = arg_of(e, sum, 0);
  if (node_is_map(term, SCALAR_MULTIPLY) && find_oversized(e, term, layout) &&
      arg_of(e, term, 1)->kind == NODE_CONSTANT && arg_of(e, term, 0)->kind == NODE_MAP)
    evaluate(e, arg_of(e, term, 0), layout);
  fold_frame(e, sum, layout, sum->along, into);
  return into;
}

static void emit_trip(Emitter *e, const RowSweep *sweep) {
  const Layout *layout = sweep->layout;
  const Tile *before = NULL, *factor = NULL, *parts[MOST_SUMS];
  if (sweep->peak && sweep->has_blocks) {
    before = advance_peak(e, sweep);
  } else if (sweep->peak) {
    const Tile *own = find_peak(e, sweep->peak, layout, find_deferred_scale(e, sweep));
    remember(e, sweep->peak, own);
    if (sweep->highest)
      emit_copy(e, layout, own, sweep->highest);
  }
  for (int i = 0; i < sweep->count; i++) {
    parts[i] = sum_frame(e, sweep->sums[i], layout, sweep->has_blocks ? NULL : sweep->totals[i]);
    if (before && !factor) // no sooner, or the Scalar engine would wait for the maximum twice
      factor = rescaling(e, sweep, before, recall(e, sweep->peak, layout));
  }
  for (int i = 0; i < sweep->count && sweep->has_blocks; i++) {
    const Tile *total = sweep->totals[i];
    if (factor)
      emit_work(e, &(Work){OPCODE_SCALAR_TENSOR_TENSOR,
                           ENGINE_VECTOR,
                           {.alu = {ALU_MULTIPLY, ALU_ADD}},
                           layout,
                           {total, factor, parts[i]},
                           {total}});
    else
      emit_binary(e, SCALAR_ADD, DTYPE_F32, layout, total, parts[i], total);
  }
}

// A row of nothing but -Inf has totals of zero, and must have the NaN of -Inf - -Inf. One NaN sum
// is enough, since a softmax's other sums are divided by it.
static void spoil_empty_rows(Emitter *e, const RowSweep *sweep) {
  const Tile *shift = row_scalars(e, sweep);
  emit_binary(e, SCALAR_MAXIMUM, DTYPE_F32, sweep->layout, sweep->highest,
              constant_tile(e, -FLT_MAX), shift);
  const Tile *factor = rescaling(e, sweep, shift, sweep->highest);
  for (int i = 0; i < sweep->count && sweep->sums[i]->kind == sweep->sums[0]->kind; i++)
    emit_binary(e, SCALAR_MULTIPLY, DTYPE_F32, sweep->layout, sweep->totals[i], factor,
                sweep->totals[i]);
}

static const Tile *start_total(Emitter *e, const RowSweep *sweep, const Node *fold, ScalarOp op) {
  const Tile *total = tile_create(e, DTYPE_F32, sweep->layout, fold->axes);
  if (sweep->has_blocks)
    emit_copy(e, sweep->layout, tile_constant(e, fold_identity(op, DTYPE_F32)), total);
  return total;
}

static void open_blocks(Emitter *e, const RowSweep *sweep) {
  const Layout *layout = sweep->layout;
  const Limit *limit = &sweep->support.limit;
  int axis = sweep->axis;
  widen(e, axis_bit(axis));
  FOR_EACH_AXIS (batch, sweep->limiting ? limit->bound->axes & ~layout_axes(layout) : 0) {
    if (free_volume(e, layout, sweep->exponential.node->axes & ~axis_bit(batch)) >= LONG_SWEEP)
      narrow(e, batch, 1); // each sequence stops at its own length
  }
  const AffineExpr *reach = sweep->limiting ? load_reach(e, axis, limit) : NULL;
  if (sweep->limiting == LIMIT_ENDS_LOOP) {
    narrow_until(e, axis, sweep->block, count_steps(e, reach, sweep->block));
  } else if (sweep->block < size_of(e, axis)) {
    trim(e, axis, PARTITIONS, &sweep->support);
    narrow(e, axis, sweep->block);
  }
  if (sweep->limiting == LIMIT_SKIPS_BLOCKS)
    skip_beyond(e, axis, reach);
}

static void open_trips(Emitter *e, const RowSweep *sweep) {
  const Layout *layout = sweep->layout;
  int axis = sweep->axis, lead = layout_lead(layout);
  AxisSet rows = sweep->exponential.shift->axes;
  open_blocks(e, sweep);
  e->sweep = (Sweep){e->frame,
                     axis,
                     lead < 0 ? rows : layout_axes(layout),
                     sweep->exponential.node->axes,
                     layout,
                     sweep->peak,
                     lead >= 0 && e->nest->extents[lead] > layout->sizes[0]};
  if (sweep->has_blocks && lead >= 0)
    trim(e, lead, layout->sizes[0], &sweep->support);
  double blocks = e->frame->trips;
  narrow_to(e, rows, layout, layout, 1);
  e->row_trips = max64(innermost_trips(e), (int64_t)(e->frame->trips / blocks));
  trim(e, axis, PARTITIONS, &sweep->support);
  e->pipelined_bytes = max64(e->pipelined_bytes, WAITING_BYTES * size_of(e, axis));
  confine_folds(e, axis);
  int row = lead < 0 ? first_axis(rows) : lead;
  trim(e, row, layout_step(layout, row), &(Support){0}); // holds in what depends on the maximum
}

static void keep_total(Emitter *e, const Node *fold, const Tile *total) {
  remember(e, fold,
           fold->kind == NODE_CONTRACT ? total : as_stored(e, total, fold->dtype, &total->layout));
}

static void emit_sweep(Emitter *e, RowSweep *sweep) {
  Frame *here = e->frame;
  Node all = {0};
  for (int i = 0; i < sweep->count; i++)
    all.axes |= sweep->sums[i]->axes;
  const Frame *home = e->frame = home_frame(e, &all);
  if (sweep->support.shift != sweep->peak)
    check_support(e, &sweep->support, NULL);
  if (sweep->peak && (sweep->has_blocks || sweep->support.shift || sweep->peak->users > 1))
    sweep->highest = start_total(e, sweep, sweep->peak, SCALAR_MAXIMUM);
  for (int i = 0; i < sweep->count; i++)
    sweep->totals[i] = start_total(e, sweep, sweep->sums[i], SCALAR_ADD);
  open_trips(e, sweep);
  emit_trip(e, sweep);
  close_frames(e, home);
  e->sweep = (Sweep){0};
  if (sweep->highest) {
    check_support(e, &sweep->support, sweep->highest);
    if (sweep->has_blocks)
      spoil_empty_rows(e, sweep);
    keep_total(e, sweep->peak, sweep->highest);
  }
  for (int i = 0; i < sweep->count; i++)
    keep_total(e, sweep->sums[i], sweep->totals[i]);
  e->frame = here;
}

static bool can_join(const Emitter *e, const RowSweep *sweep, const Node *sum) {
  ShiftedExp own;
  if (!node_is_sum(sum) || !is_engine_float(sum->dtype) || sum->along != axis_bit(sweep->axis) ||
      (sum->axes & ~nest_store(e->nest)->axes) || recall(e, sum, sweep->layout) ||
      (sum->kind == NODE_CONTRACT && !contraction_suits_layout(e, sum, sweep->layout)))
    return false;
  if (sweep->peak)
    return sum_follows_peak(e->nest, sum, &sweep->exponential);
  return find_exponential(e->nest, sum, &own) && own.node == sweep->exponential.node &&
         has_computed_terms(e, sum) && !sweep->count;
}

// The sum of the exponentials themselves is first, for one instruction to compute and fold them.
static void find_sums(const Emitter *e, RowSweep *sweep) {
  for (int rank = 0; rank < 3; rank++) {
    FOR_EACH (node, e->nest->nodes) {
      if (!node->along || sweep->count == MOST_SUMS)
        continue;
      bool is_plain = past_converts(e->nest, arg_of(e, node, 0)) == sweep->exponential.node;
      if (rank == (node->kind == NODE_CONTRACT ? 2 : !is_plain) && can_join(e, sweep, node))
        sweep->sums[sweep->count++] = node;
    }
  }
}

// Whether anything but the sweep needs the row's terms, which it would then compute again.
static bool leaves_work(const Emitter *e, const RowSweep *sweep) {
  int users = 0;
  FOR_EACH (node, e->nest->nodes)
    users += has_axis(node->kind == NODE_STORE ? node->axes : node->along, sweep->axis);
  return users > sweep->count + 1;
}

// Trips of a loop on a register overlap only if no loop inside depends on them. So its blocks must
// all be whole, and no other edge may cut them.
static void plan_limit(const Emitter *e, RowSweep *sweep, int64_t reached) {
  enum { LEAST_BLOCKS = 4, LEAST_BLOCK = 512 };
  if (!can_stop_at(e, sweep->axis, &sweep->support.limit))
    return;
  int64_t extent = e->nest->extents[sweep->axis];
  int64_t folds = free_volume(e, sweep->layout, sweep->exponential.shift->axes);
  int64_t block = min64(sweep->block, extent / LEAST_BLOCKS / PARTITIONS * PARTITIONS);
  while (block >= LEAST_BLOCK && extent % block)
    block -= PARTITIONS;
  if (!sweep->support.count && block >= LEAST_BLOCK) {
    sweep->limiting = LIMIT_ENDS_LOOP;
    sweep->block = block;
  } else if (reached > LEAST_LIMITED_ROW && LEAST_LIMITED_ROW * folds >= LONG_SWEEP) {
    sweep->limiting = LIMIT_SKIPS_BLOCKS;
    sweep->block = min64(sweep->block, LEAST_LIMITED_ROW);
  }
}

static bool plan_sweep(const Emitter *e, const Node *node, RowSweep *sweep) {
  const ShiftedExp *exponential = &sweep->exponential;
  if (!match_exponential(e->nest, node, &sweep->exponential))
    return false;
  AxisSet along = node->axes & ~exponential->shift->axes;
  sweep->peak = is_shifted_by_peak(e->nest, exponential) ? exponential->shift : NULL;
  // Rows take the partitions, unless each has operands of its own for the matmuls.
  if (!sweep->layout->rank && !(exponential->shift->axes && nest_count(e->nest, NODE_CONTRACT) > 1))
    return false;
  if ((along & (along - 1)) || (layout_axes(sweep->layout) & ~exponential->shift->axes) ||
      (sweep->peak ? recall(e, sweep->peak, sweep->layout) != NULL
                   : nest_needs_folds(e->nest, exponential->shift)))
    return false;
  sweep->axis = first_axis(along);
  find_sums(e, sweep);
  if (!sweep->count)
    return false;
  sweep->block = block_size(e, sweep->axis, PARTITIONS);
  sweep->support = support_of(e, sweep->peak ? node : sweep->sums[0], sweep->peak);
  int64_t reached = size_of(e, sweep->axis) == e->nest->extents[sweep->axis]
                        ? trimmed_size(e, sweep->axis, PARTITIONS, &sweep->support)
                        : e->nest->extents[sweep->axis];
  plan_limit(e, sweep, reached);
  if (!sweep->limiting && !sweep->support.count)
    sweep->support = (Support){0};
  sweep->has_blocks = sweep->block < reached;
  bool gains =
      sweep->support.count || (nest_count(e->nest, NODE_CONTRACT) &&
                               free_volume(e, sweep->layout, exponential->shift->axes) > 1);
  return !sweep->peak || sweep->has_blocks || (gains && !leaves_work(e, sweep));
}

void sweep_rows(Emitter *e, const Layout *layout) {
  FOR_EACH (node, e->nest->nodes) {
    if (!node_is_map(node, SCALAR_EXP) || sweep_crosswise(e, node, layout))
      continue;
    RowSweep sweep = {.layout = layout};
    if (plan_sweep(e, node, &sweep))
      emit_sweep(e, &sweep);
  }
}
