// The choice of an axis. A few that look good are priced, with what it costs to read a tensor that
// was halved another way.
#include "penguin/cores/tasks.h"

#include <math.h>

#include "penguin/cores/halves.h"
#include "penguin/nest/plan.h"
#include "support/cost.h"

enum { MOST_PRICED = 3 };

// Shares of the whole nest's price: one ends the search, and past the other a reduction is halved.
static const double GOOD_SHARE = 0.55, POOR_SHARE = 0.7;
// Of the time to load bytes that another choice would not: some of it hides behind other work.
static const double LOAD_EXPOSURE = 0.5;

typedef struct Halving {
  int axis;
  LoopNest *half;
  double extra_ns, rank, ns; // beyond its price; a guess that needs no price; in all
} Halving;

typedef VECTOR(Halving) Halvings;

Ownership *ownership_of(WorkDivision *self, const Tensor *tensor) {
  while (self->tensors.count <= tensor->id)
    PUSH(self->context, self->tensors, (Ownership){0});
  return &self->tensors.items[tensor->id];
}

double meeting_ns(const Target *target) {
  return target->core_signal_ns + 2 * dma_delay_ns(target);
}

static double loaded_bytes(const LoopNest *nest, const Node *load) {
  return fmin((double)nest_volume(nest, load->axes) * dtype_bytes(load->dtype),
              (double)tensor_bytes(load->access->tensor));
}

// The cores meet if one needs the other's results. A nest that is the first to be halved is charged
// for the meeting that must follow.
static double crossing_ns(WorkDivision *self, const LoopNest *nest, bool is_half) {
  const Target *target = self->options->target;
  bool follows = false;
  double crossed = 0;
  FOR_EACH (node, nest->nodes) {
    if (node->kind != NODE_LOAD && node->kind != NODE_STORE)
      continue;
    Ownership owner = *ownership_of(self, node->access->tensor);
    follows |= owner.is_divided;
    if (owner.is_divided && (!owner.run || owner.run != owned_run(nest, node)))
      crossed += loaded_bytes(nest, node);
  }
  if (crossed > 0)
    return meeting_ns(target) + LOAD_EXPOSURE * dma_stream_ns(target, crossed);
  return is_half && !follows ? meeting_ns(target) : 0;
}

static Halving describe_halving(WorkDivision *self, const LoopNest *nest, int axis,
                                LoopNest *half) {
  const Target *target = self->options->target;
  Halving halving = {axis, half, crossing_ns(self, half, true)};
  if (nest->extents[axis] % LOGICAL_CORE_SIZE)
    halving.extra_ns += meeting_ns(target);
  double repeated = 0; // bytes that both cores load
  FOR_EACH (node, half->nodes)
    repeated +=
        node->kind == NODE_LOAD && !node->access->core_stride ? loaded_bytes(half, node) : 0;
  // An index that differs between the cores is data, which no schedule can skip tiles by.
  if (nest_find_load(half, self->side, 0) >= 0)
    repeated += (double)nest_volume(half, nest_axes(half));
  halving.rank = halving.extra_ns + LOAD_EXPOSURE * dma_stream_ns(target, repeated);
  return halving;
}

// The likeliest first, and of equals the outermost.
static Halvings list_halvings(WorkDivision *self, const LoopNest *nest) {
  Halvings all = {0};
  FOR_EACH_AXIS (axis, divisible_axes(nest)) {
    LoopNest *half = nest_halve(self->context, nest, axis, self->side);
    if (!half)
      continue;
    Halving halving = describe_halving(self, nest, axis, half);
    PUSH(self->context, all, halving);
    for (int at = all.count - 1; at > 0 && all.items[at - 1].rank > halving.rank; at--) {
      all.items[at] = all.items[at - 1];
      all.items[at - 1] = halving;
    }
  }
  return all;
}

static Halving best_halving(WorkDivision *self, const LoopNest *nest, double whole_ns) {
  Halving best = {.ns = INFINITY};
  Halvings all = list_halvings(self, nest);
  for (int i = 0; i < all.count && i < MOST_PRICED && best.ns > GOOD_SHARE * whole_ns; i++) {
    Halving *halving = &all.items[i];
    if (halving->extra_ns + whole_ns / LOGICAL_CORE_SIZE >= best.ns)
      continue;
    int64_t extent = nest->extents[halving->axis];
    halving->ns = nest_best_cost(self->context, halving->half, self->options) + halving->extra_ns +
                  whole_ns * (double)(extent % LOGICAL_CORE_SIZE) / (double)extent;
    best = halving->ns < best.ns ? *halving : best;
  }
  return best;
}

static void add_halves(WorkDivision *self, Task whole, const Halving *halving) {
  PUSH(self->context, self->tasks, (Task){whole.stmt, halving->half, EACH_HALF, whole.trips});
  FOR_EACH_STORE (store, halving->half)
    *ownership_of(self, store->access->tensor) =
        (Ownership){true, .run = owned_run(halving->half, store)};
  whole.nest = nest_last_point(self->context, whole.nest, halving->axis);
  if (whole.nest)
    plan_nest_tasks(self, whole);
}

// Returns whether each core's reducing a half comes in under `bound_ns`, and has been planned.
static bool try_partial_sums(WorkDivision *self, Task whole, double whole_ns, double bound_ns) {
  PartialSums steps = nest_halve_reduction(self->context, self->function, whole.nest);
  if (!steps.partials)
    return false;
  Halving first = best_halving(self, steps.partials, whole_ns);
  double ns = first.ns + nest_best_cost(self->context, steps.rest, self->options);
  if (ns + meeting_ns(self->options->target) >= bound_ns)
    return false;
  self->saved_ns += (whole_ns - ns) * whole.trips;
  add_halves(self, (Task){whole.stmt, steps.partials, .trips = whole.trips}, &first);
  whole.nest = steps.rest;
  PUSH(self->context, self->tasks, whole);
  return true;
}

void plan_nest_tasks(WorkDivision *self, Task whole) {
  double price = nest_best_cost(self->context, whole.nest, self->options);
  double alike_ns = price + crossing_ns(self, whole.nest, false);
  double meeting = meeting_ns(self->options->target);
  Halving best = {.ns = INFINITY};
  if (alike_ns > price || price > LOGICAL_CORE_SIZE * meeting)
    best = best_halving(self, whole.nest, price);
  if (best.ns > POOR_SHARE * price + meeting && (1 - POOR_SHARE) * price > 2 * meeting &&
      try_partial_sums(self, whole, price, fmin(best.ns, alike_ns)))
    return;
  if (isfinite(price))
    self->saved_ns += (price - fmin(best.ns, alike_ns)) * whole.trips;
  if (best.ns < alike_ns)
    add_halves(self, whole, &best);
  else
    PUSH(self->context, self->tasks, whole);
}

bool force_halves(WorkDivision *self, Task *task) {
  Halvings all = list_halvings(self, task->nest);
  FOR_EACH (halving, all) {
    if (task->nest->extents[halving->axis] % LOGICAL_CORE_SIZE == 0 &&
        isfinite(nest_best_cost(self->context, halving->half, self->options))) {
      task->nest = halving->half;
      return true;
    }
  }
  return false;
}
