// Whether two footprints meet is whether a bounded linear equation has an integer solution.
#include "bircodegen/sync/footprint.h"
#include "support/numeric.h"

// Past either limit, the answer is that there may be a solution.
enum { MOST_UNKNOWNS = 48, MOST_GUESSES = 256 };

// step * x, for x from 0 to `last`.
typedef struct Unknown {
  int64_t step, last;
} Unknown;

// The sum of the unknowns, which are kept in order of their steps, equals `target`.
typedef struct Equation {
  int64_t target;
  int count, guesses;
  bool is_impossible;
  Unknown unknowns[MOST_UNKNOWNS];
} Equation;

static void add_unknown(Equation *equation, int64_t step, Interval span) {
  equation->is_impossible |= step && span.low > span.high;
  equation->target -= step * (step > 0 ? span.low : span.high);
  if (!step || span.low >= span.high)
    return;
  if (equation->count == MOST_UNKNOWNS) {
    equation->guesses = MOST_GUESSES;
    return;
  }
  int at = equation->count++;
  for (; at > 0 && equation->unknowns[at - 1].step > abs64(step); at--)
    equation->unknowns[at] = equation->unknowns[at - 1];
  equation->unknowns[at] = (Unknown){abs64(step), span.high - span.low};
}

// Two unknowns act as one where the smaller step fills the gaps that the larger leaves.
static void merge_dense(Equation *equation) {
  int kept = 0;
  for (int i = 0; i < equation->count; i++) {
    Unknown next = equation->unknowns[i], *previous = &equation->unknowns[kept ? kept - 1 : 0];
    if (kept && next.step % previous->step == 0 && next.step / previous->step <= previous->last + 1)
      previous->last += next.step / previous->step * next.last;
    else
      equation->unknowns[kept++] = next;
  }
  equation->count = kept;
}

// `reach` is the largest sum of the first `count` unknowns.
static bool search(Equation *equation, int count, int64_t target, int64_t reach) {
  if (count == 0)
    return target == 0;
  const Unknown *unknown = &equation->unknowns[count - 1];
  reach -= unknown->step * unknown->last;
  int64_t last = min64(unknown->last, floor_div(target, unknown->step));
  for (int64_t x = max64(0, ceil_div(target - reach, unknown->step)); x <= last; x++)
    if (++equation->guesses > MOST_GUESSES ||
        search(equation, count - 1, target - x * unknown->step, reach))
      return true;
  return false;
}

static bool may_have_solution(Equation *equation) {
  if (equation->is_impossible || equation->guesses)
    return !equation->is_impossible;
  merge_dense(equation);
  int64_t reach = 0;
  for (int i = 0; i < equation->count; i++)
    reach += equation->unknowns[i].step * equation->unknowns[i].last;
  return search(equation, equation->count, equation->target, reach);
}

static Interval intersect(Interval a, Interval b) {
  return (Interval){max64(a.low, b.low), min64(a.high, b.high)};
}

static Interval differences(Interval earlier, Interval later) {
  return (Interval){later.low - earlier.high, later.high - earlier.low};
}

static bool is_related(Relation relation, int depth) {
  return depth < relation.same + (relation.distance.low > 0);
}

// How far the later execution's axis is ahead, in a loop that the relation constrains.
static Interval axis_lead(const Footprint *earlier, const Footprint *later, Relation relation,
                          int depth) {
  int64_t stride = later->loops[depth]->stmt->loop.axis->stride;
  Interval lead = {0, 0};
  if (depth == relation.same)
    lead = (Interval){relation.distance.low * stride, relation.distance.high * stride};
  return intersect(lead, differences(earlier->visited[depth], later->visited[depth]));
}

static bool move_together(const LoopStride *a, const LoopStride *b) {
  return a->step == b->step && a->factor == b->factor;
}

static bool cancels(const OpaqueStride *opaque, const Coordinate *other, Relation relation) {
  FOR_EACH (twin, other->opaque) {
    if (opaque->depth <= relation.same && twin->step == opaque->step &&
        affine_terms_match(twin->term, opaque->term))
      return true;
  }
  return false;
}

// Adds the parts of one side that vary independently of the other.
static void add_side(Equation *equation, const Coordinate *side, int depth, const Coordinate *other,
                     Relation relation, int sign) {
  equation->target -= sign * side->constant;
  for (int d = 0; d < depth; d++)
    if (!is_related(relation, d) || !move_together(&side->loops[d], &other->loops[d]))
      add_unknown(equation, sign * side->loops[d].step, side->loops[d].span);
  FOR_EACH (opaque, side->opaque) {
    if (!cancels(opaque, other, relation))
      add_unknown(equation, sign * opaque->step, opaque->span);
  }
  for (int d = 0; d < side->dim_count; d++)
    add_unknown(equation, sign * side->dims[d].step, side->dims[d].span);
}

static bool coordinates_may_meet(const Footprint *earlier, const Footprint *later,
                                 Relation relation, bool in_bytes) {
  const Coordinate *from = in_bytes ? &earlier->bytes : &earlier->partitions;
  const Coordinate *to = in_bytes ? &later->bytes : &later->partitions;
  Equation equation;
  equation.target = equation.count = equation.guesses = equation.is_impossible = 0;
  add_side(&equation, from, earlier->site->depth, to, relation, -1);
  add_side(&equation, to, later->site->depth, from, relation, 1);
  for (int d = 0; is_related(relation, d); d++) {
    const LoopStride *a = &from->loops[d], *b = &to->loops[d];
    Interval lead = axis_lead(earlier, later, relation, d);
    if (lead.low > lead.high)
      return false;
    lead = (Interval){a->factor * lead.low - (a->width - 1), a->factor * lead.high + b->width - 1};
    if (move_together(a, b))
      add_unknown(&equation, a->step, intersect(lead, differences(a->span, b->span)));
  }
  if (in_bytes && !relation.same_buffer) {
    add_unknown(&equation, -earlier->buffers.step, earlier->buffers.span);
    add_unknown(&equation, later->buffers.step, later->buffers.span);
  }
  return may_have_solution(&equation);
}

bool footprints_may_meet(const Footprint *earlier, const Footprint *later, Relation relation) {
  return coordinates_may_meet(earlier, later, relation, true) &&
         (later->tensor->placement.space == MEMORY_HBM ||
          coordinates_may_meet(earlier, later, relation, false));
}

static int64_t least(int64_t step, Interval span) {
  return step * (step > 0 ? span.low : span.high);
}

// Turns a bound on a coordinate that holds on every trip of a loop into one for the current trip.
// The sign is 1 for a lower bound and -1 for a negated upper one.
static const AffineExpr *follow_loop(Context *context, const AffineExpr *bound,
                                     const Footprint *footprint, int depth, int sign) {
  const LoopStride *loop = &footprint->bytes.loops[depth];
  int64_t step = sign * loop->step;
  if (!step)
    return bound;
  const AffineExpr *axis = affine_axis(context, footprint->loops[depth]->stmt->loop.axis);
  return affine_offset(context, affine_add_scaled(context, bound, axis, step * loop->factor),
                       least(step, (Interval){0, loop->width - 1}) - least(step, loop->span));
}

const AffineExpr *last_meeting_trip(Context *context, const Footprint *earlier,
                                    const Footprint *later, Relation relation, int depth) {
  const Site *loop = earlier->loops[depth];
  const AffineAxis *axis = loop->stmt->loop.axis;
  const LoopStride *stride = &earlier->bytes.loops[depth];
  if (stride->step <= 0 || loop->trips == 1 || loop->is_dynamic || !affine_is_constant(axis->lb) ||
      (!relation.same_buffer && (earlier->buffers.step || later->buffers.step)))
    return NULL;
  // The earlier access starts at or above `lowest` + trip * pace; the later ends at or below its
  // highest byte. The excess is the first less the second, on trip 0.
  int64_t pace = stride->step * stride->factor * axis->stride;
  int64_t lowest = earlier->bytes.hull.low +
                   stride->step * (stride->factor * axis->lb->constant - stride->span.low);
  if (later->bytes.hull.low - lowest >= pace * (loop->trips - 1) && !relation.same)
    return NULL;
  const AffineExpr *excess = affine_constant(context, lowest - later->bytes.hull.high);
  for (int d = 0; d < relation.same; d++)
    excess = follow_loop(context, excess, earlier, d, 1);
  for (int d = 0; d < later->site->depth; d++)
    excess = follow_loop(context, excess, later, d, -1);
  if (floor_div(-excess->range.high, pace) >= loop->trips - 1)
    return NULL;
  const AffineExpr *trip = affine_floor_div(context, affine_scale(context, excess, -1), pace);
  return affine_min(context, affine_max(context, trip, affine_constant(context, 0)),
                    affine_constant(context, loop->trips - 1));
}
