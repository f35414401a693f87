// An engine runs in order, so one that waits for a collective's result holds up all its later work.
// So a collective starts early, and its users come late, with nests between that need neither.
#include "penguin/nest/collectives.h"

#include <math.h>

#include "penguin/nest/plan.h"
#include "support/cost.h"

// The nests that hide a collective are priced this many times as long, since both are guesses.
static const double MARGIN = 1.5;

typedef struct Hider {
  Context *context;
  const CompileOptions *options;
  Effects *list;
  int count;
  bool are_in_step;
} Hider;

static bool is_exchange(const Stmt *stmt) {
  return stmt->kind == STMT_OP && stmt->op.kind == OP_EXCHANGE;
}

// Not a send or a receive.
static bool is_collective(const Effects *effects) {
  return is_exchange(effects->stmt) && effects->stmt->op.srcs.count && effects->writes.count;
}

static bool has_exchange(const Block *block, bool only_if_chosen) {
  FOR_EACH (entry, *block) {
    Stmt *stmt = *entry;
    if (is_exchange(stmt) && !only_if_chosen)
      return true;
    for (int i = 0; stmt->kind != STMT_OP && stmt_block(stmt, i); i++)
      if (has_exchange(stmt_block(stmt, i), only_if_chosen && stmt->kind == STMT_LOOP))
        return true;
  }
  return false;
}

bool cores_keep_in_step(const Block *block) { return !has_exchange(block, true); }

static double bytes_in(const Tensors *tensors) {
  return tensors->count ? (double)tensor_bytes(tensors->items[0]) : 0;
}

// As an all-gather does. Starting it sooner than needed only takes HBM.
static bool grows(const Effects *effects) {
  return is_collective(effects) && bytes_in(&effects->writes) > bytes_in(&effects->reads);
}

// Its operand and its result over a chip's own links.
static double flight_ns(const Hider *self, const Effects *exchange) {
  const Target *target = self->options->target;
  double bytes = bytes_in(&exchange->reads) + bytes_in(&exchange->writes);
  return target->collective_ns + target->collective_reduce_ns +
         bytes / target->chip_link_bytes_per_ns;
}

static double work_ns(const Hider *self, const Effects *effects) {
  if (effects->stmt->kind != STMT_NEST)
    return 0;
  return nest_best_cost(self->context, effects->stmt->nest, self->options) / self->options->lnc;
}

// Gathers behind the exchange enough of the nests that depend on it in no way.
static void delay_users(const Hider *self, int exchange) {
  Effects *list = self->list;
  double wanted_ns = MARGIN * flight_ns(self, &list[exchange]);
  int end = exchange + 1;
  for (int at = end; at < self->count && at <= exchange + REORDER_WINDOW && wanted_ns > 0; at++) {
    bool is_free = !effects_conflict(&list[at], &list[exchange]) &&
                   (list[at].stmt->kind == STMT_NEST || at == end);
    for (int passed = end; is_free && passed < at; passed++)
      is_free = !must_follow(&list[at], &list[passed]);
    if (!is_free)
      continue;
    wanted_ns -= work_ns(self, &list[at]);
    move_earlier(list, at, end++);
  }
}

static bool may_pass(const Hider *self, const Effects *later, const Effects *earlier) {
  if (!is_collective(later) || !is_collective(earlier))
    return !must_follow(later, earlier);
  return self->are_in_step && !effects_conflict(later, earlier) &&
         !(grows(later) && grows(earlier));
}

// Whether the nest only prepares an operand, as a cast does, and needs no collective for that.
static bool is_preparation(const Hider *self, int at) {
  const Effects *effects = &self->list[at];
  if (effects->stmt->kind != STMT_NEST || has_matmul(effects->stmt))
    return false;
  for (const Effects *earlier = self->list; earlier < effects; earlier++)
    if (is_exchange(earlier->stmt) && tensors_intersect(&effects->reads, &earlier->writes))
      return false;
  return true;
}

// Moves the collective, with the nests that prepare its operand, up to what computes that. One that
// grows stops when it is hidden.
static void start_early(const Hider *self, int collective) {
  enum { MOST_MOVED = 4 };
  Effects *list = self->list;
  double wanted_ns =
      grows(&list[collective]) ? MARGIN * flight_ns(self, &list[collective]) : INFINITY;
  int moved[MOST_MOVED] = {collective}, count = 1, kept = 0, to = collective;
  for (int at = collective - 1; at >= 0 && wanted_ns > 0; at--) {
    bool passes = true;
    for (int i = 0; i < count; i++)
      passes &= may_pass(self, &list[moved[i]], &list[at]);
    if (!passes && (count == MOST_MOVED || !is_preparation(self, at)))
      break;
    if (!passes) {
      moved[count++] = at;
    } else if (list[at].stmt->kind == STMT_NEST) {
      wanted_ns -= isfinite(wanted_ns) ? work_ns(self, &list[at]) : 0;
      kept = count;
      to = at;
    }
  }
  while (kept > 0)
    move_earlier(list, moved[--kept], to++);
}

void hide_collectives(Context *context, Effects *list, int count, bool are_in_step,
                      const CompileOptions *options) {
  Hider self = {context, options, list, count, are_in_step};
  for (int at = 0; at < count; at++)
    if (is_collective(&list[at]))
      start_early(&self, at);
  for (int at = 0; at < count; at++)
    if (is_exchange(list[at].stmt))
      delay_users(&self, at);
  for (int at = 0; at < count; at++) // those that compute their operands may have moved
    if (is_collective(&list[at]) && !grows(&list[at]))
      start_early(&self, at);
}
