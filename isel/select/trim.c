// Ranges cut down to what a mask by position keeps.
#include <math.h>

#include "isel/select/exchange.h"
#include "isel/select/sweep.h"
#include "support/numeric.h"

enum {
  SHARE_SAMPLES = 32,
  CHECKED_ROWS = 512,
  EXACT_POSITIONS = 1 << 23,
  LOAD_TRIPS = 4, // through HBM and back, which take as long as the barriers around a register do
};

const AffineExpr *margin_bound(const Emitter *e, const Access *margin, bool is_greatest) {
  const AffineExpr *bound = affine_constant(e->context, margin->offset);
  FOR_EACH_AXIS (axis, access_axes(margin)) {
    int64_t stride = margin->strides[axis];
    int64_t reach = (stride > 0) == is_greatest ? size_of(e, axis) - 1 : 0;
    bound = affine_add_scaled(e->context, bound,
                              affine_offset(e->context, range_of(e, axis)->start, reach), stride);
  }
  return bound;
}

// Roughly the share of the nest's points that are visited, in pieces of the frame's size.
static double visited_share(const Emitter *e, int axis, int64_t step, const Support *support) {
  double extent = (double)e->nest->extents[axis], sum = 0;
  for (int sample = 0; sample < SHARE_SAMPLES; sample++) {
    double low = 0, high = extent, place = (sample + 0.5) / SHARE_SAMPLES;
    for (const Access *margin = support->margins; margin < support->margins + support->count;
         margin++) {
      double rest = (double)margin->offset, stride = (double)margin->strides[axis];
      FOR_EACH_AXIS (other, access_axes(margin) & ~axis_bit(axis))
        rest += (double)margin->strides[other] * place * (double)e->nest->extents[other] +
                (double)(abs64(margin->strides[other]) * size_of(e, other)) / 2;
      low = stride > 0 ? fmax(low, -rest / stride - (double)step / 2) : low;
      high = stride < 0 ? fmin(high, -rest / stride + (double)step / 2) : high;
    }
    sum += fmax(1, high - low) / extent;
  }
  return sum / SHARE_SAMPLES;
}

// Steps `first` up to `end` of a range, of which there are at most `most`.
typedef struct Steps {
  const AffineExpr *first, *end;
  int64_t most;
} Steps;

static Steps kept_steps(const Emitter *e, int axis, int64_t step, const Support *support) {
  Context *context = e->context;
  const Range *range = range_of(e, axis);
  const AffineExpr *all = count_steps(e, range->count, step), *edges[MOST_MARGINS] = {0};
  Steps kept = {affine_constant(context, 0), all, ceil_div(range->size, step)};
  for (int i = 0; i < support->count; i++) {
    Access rest = support->margins[i];
    int64_t stride = rest.strides[axis];
    rest.strides[axis] = 0;
    const AffineExpr *at_start =
        affine_add_scaled(context, margin_bound(e, &rest, true), range->start, stride);
    if (stride > 0) {
      const AffineExpr *first = count_steps(e, affine_scale(context, at_start, -1), stride);
      edges[i] = affine_floor_div(context, first, step);
      kept.first = affine_max(context, kept.first, edges[i]);
    } else if (stride < 0) {
      edges[i] = affine_offset(context, affine_floor_div(context, at_start, -stride * step), 1);
      kept.end = affine_min(context, kept.end, edges[i]);
    }
  }
  for (int low = 0; low < support->count; low++)
    for (int high = 0; support->margins[low].strides[axis] > 0 && high < support->count; high++)
      if (support->margins[high].strides[axis] < 0)
        kept.most = min64(kept.most,
                          max64(1, affine_difference_range(context, edges[high], edges[low]).high));
  kept.first = affine_min(context, kept.first, affine_offset(context, all, -1));
  return kept;
}

int64_t trimmed_size(const Emitter *e, int axis, int64_t step, const Support *support) {
  return min64(size_of(e, axis), kept_steps(e, axis, step, support).most * step);
}

void trim(Emitter *e, int axis, int64_t step, const Support *support) {
  Context *context = e->context;
  const Range *outer = range_of(e, axis);
  Steps kept = kept_steps(e, axis, step, support);
  const AffineExpr *steps = affine_sub(context, kept.end, kept.first);
  steps = affine_min(context, affine_max(context, steps, affine_constant(context, 1)),
                     affine_constant(context, kept.most));
  Range range = {affine_add_scaled(context, outer->start, kept.first, step),
                 affine_scale(context, steps, step), min64(outer->size, kept.most * step), outer,
                 .is_trimmed = true};
  if (!is_whole_steps(e, outer->count, step)) {
    const AffineExpr *left = affine_add_scaled(context, outer->count, kept.first, -step);
    range.count =
        affine_max(context, affine_min(context, range.count, left), affine_constant(context, 1));
  }
  if (affine_is_constant(range.count))
    range.size = range.count->constant;
  open_range(e, axis, range);
  Frame *frame = e->frame;
  frame->visited_share *= (double)range.size / (double)outer->size;
  double chance = fmin(1, visited_share(e, axis, step, support) / frame->visited_share);
  frame->visited_share *= chance;
  frame->trips *= chance;
  frame->trips_per_tile *= chance;
}

// The greatest bound in the frame, in a register. Beyond 2^24 it may be rounded, as no position is.
static const AffineExpr *load_bound(Emitter *e, const Node *bound) {
  const Layout one_row = {0};
  const Tile *values = as_buffer(e, evaluate(e, bound, &one_row), DTYPE_F32, &one_row);
  const Tile *greatest = tile_create(e, DTYPE_F32, &one_row, 0);
  if (live_axes(e, bound->axes))
    emit_fold(e, &(Fold){&(Node){NODE_REDUCE, DTYPE_F32, SCALAR_MAXIMUM}, bound->axes, greatest},
              &one_row, values);
  else
    emit_copy(e, &one_row, values, greatest);
  Walk none = {0};
  IsaOperand source = tile_operand(e, as_stored(e, greatest, DTYPE_I32, &one_row), &none, &none);
  Stmt *load = stmt_create(e->context, e->function, STMT_INSTRUCTION, e->location);
  load->instruction =
      (IsaInstruction){OPCODE_REGISTER_LOAD, ENGINE_ALL, .attributes.reg.reg = LIMIT_REGISTER,
                       .in_count = 1, .ins = context_copy(e->context, &source, 1, sizeof source)};
  PUSH(e->context, e->frame->body, load);
  return affine_register(e->context, LIMIT_REGISTER);
}

bool can_stop_at(const Emitter *e, int axis, const Limit *limit) {
  if (!limit->bound)
    return false;
  Interval positions = access_range(e->nest, &limit->margin);
  return e->nest->extents[axis] >= LEAST_LIMITED_ROW && limit->margin.strides[axis] < 0 &&
         !has_axis(limit->bound->axes, axis) && positions.low >= -EXACT_POSITIONS &&
         positions.high <= EXACT_POSITIONS;
}

const AffineExpr *load_reach(Emitter *e, int axis, const Limit *limit) {
  Context *context = e->context;
  Access rest = limit->margin;
  rest.strides[axis] = 0;
  const AffineExpr *room =
      affine_add(context, margin_bound(e, &rest, true), load_bound(e, limit->bound));
  const AffineExpr *last = affine_floor_div(context, room, -limit->margin.strides[axis]);
  e->spills += LOAD_TRIPS * e->frame->trips;
  return affine_max(context, affine_offset(context, last, 1), affine_constant(context, 1));
}

// A loop of at most one trip, not a branch, since an estimate knows which way is the slower.
void skip_beyond(Emitter *e, int axis, const AffineExpr *reach) {
  Context *context = e->context;
  const Range *range = range_of(e, axis);
  const AffineExpr *zero = affine_constant(context, 0);
  const AffineExpr *left = affine_max(context, affine_sub(context, reach, range->start), zero);
  open_range(e, axis, *range);
  e->frame->ranges[axis] = range;
  e->frame->axis = axis_create(context, e->function, zero,
                               affine_min(context, left, affine_constant(context, 1)), 1);
  e->spills += e->frame->trips;
}

Checks checks_of(const Emitter *e, const Node *peak) {
  return e->options->visits_hidden_terms ? (Checks){0} : (Checks){true, peak};
}

static void add_witness(Emitter *e, const Tile *shift, double least) {
  const Tile *witness = tile_create(e, DTYPE_F32, &shift->layout, shift->axes);
  emit_work(e, &(Work){OPCODE_SCALAR_TENSOR_TENSOR,
                       ENGINE_VECTOR,
                       {.alu = {ALU_LESS, ALU_ADD}},
                       &shift->layout,
                       {shift, tile_constant(e, scalar_from_double(DTYPE_F32, least)), witness},
                       {witness}});
  PUSH(e->context, e->witnesses, witness->tensor);
}

// A loaded shift is checked whole and first, since a trimmed loop may never meet some of its rows.
void check_support(Emitter *e, const Support *support, const Tile *peak) {
  const Node *shift = support->shift;
  if (!shift || (shift == e->checked.shift && support->least_shift <= e->checked.least))
    return;
  e->checked.shift = shift;
  e->checked.least = support->least_shift;
  if (peak) {
    add_witness(e, peak, support->least_shift);
    return;
  }
  Frame *here = e->frame;
  Sweep sweep = e->sweep;
  e->frame = e->root;
  e->sweep = (Sweep){0};
  Layout layout = layout_create(e, first_axis(shift->axes), 0);
  narrow_to(e, shift->axes, &layout, &layout, CHECKED_ROWS);
  FOR_EACH_AXIS (axis, shift->axes) // or its value would stay on the chip
    trim(e, axis, size_of(e, axis), &(Support){0});
  add_witness(e, as_buffer(e, evaluate(e, shift, &layout), DTYPE_F32, &layout),
              support->least_shift);
  close_frames(e, e->root);
  e->frame = here;
  e->sweep = sweep;
}
