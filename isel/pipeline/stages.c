// Software pipelining.
//
// An engine runs in order. If its result goes to another engine and comes back within one trip, it
// idles meanwhile. Running the statements after the return a trip late fills the gap with the next
// trip's earlier work. Stages never decrease along a body, so each is a run of statements.
#include <math.h>

#include "isel/cost.h"
#include "isel/pipeline/pipeline.h"
#include "support/numeric.h"

// A stage must save this share of its loop's time, and is tried at this many of the longest stalls.
static const double LEAST_GAIN = 0.02;
enum { MOST_TRIES = 6, MOST_STAGED_INSTRUCTIONS = 512 };

typedef struct Stager {
  const Pipeliner *pipeliner;
  const Sites *sites;
  const Site **seen_in; // by Tensor.id: the loop whose bonds include the tensor
  int *bonds;           // by instruction: a stage cannot start after it until after this one
  double *stalls;       // by the index of a statement in the current loop
} Stager;

void shift_stages(const Site *loop, int first, int stages) {
  for (int i = first; i < loop->stmt->loop.body.count; i++)
    loop->stmt->loop.body.items[i]->stage += stages;
}

void cancel_stages(const Site *loop) {
  FOR_EACH (stmt, loop->stmt->loop.body)
    (*stmt)->stage = 0;
}

void copy_stages(const Site *loop, const Site *original) {
  for (int i = 0; i < loop->stmt->loop.body.count; i++)
    loop->stmt->loop.body.items[i]->stage = original->stmt->loop.body.items[i]->stage;
}

// A tensor that the loop changes and cannot rotate binds all of its uses there into one stage.
static void bind_uses(Stager *stager, const Site *loop, int tensor) {
  const TensorUses *uses = &stager->sites->tensors[tensor];
  if (stager->seen_in[tensor] == loop || !uses->is_written ||
      (uses->loop == loop && stager->pipeliner->spares[tensor] >= 0))
    return;
  stager->seen_in[tensor] = loop;
  int first = loop->end, last = 0;
  bool is_written = false;
  FOR_EACH (use, uses->uses) {
    if (site_contains(loop, use->site)) {
      first = min64(first, use->site->first);
      last = use->site->first;
      is_written |= use->is_write;
    }
  }
  if (is_written)
    stager->bonds[first] = max64(stager->bonds[first], last);
}

// Returns false if the loop cannot be staged at all.
static bool find_bonds(Stager *stager, const Site *loop) {
  if (!loop->is_overlapped || loop->holds_scopes || loop->is_dynamic || loop->trips < 2 ||
      loop->end - loop->first > MOST_STAGED_INSTRUCTIONS)
    return false;
  for (int at = loop->first; at < loop->end; at++) {
    const IsaInstruction *isa = &stager->sites->instructions.items[at]->stmt->instruction;
    bool serves_next = isa->opcode == OPCODE_REGISTER_LOAD && isa->engine == ENGINE_DMA &&
                       !is_kernel(stager->pipeliner->function);
    if (has_hidden_state(isa) && !serves_next)
      return false;
    stager->bonds[at] =
        max64(at > loop->first ? stager->bonds[at - 1] : 0, serves_next ? at + 1 : 0);
    FOR_EACH_ACCESS (access, i, isa)
      bind_uses(stager, loop, access->tensor);
  }
  return true;
}

static bool can_start_stage(const Stager *stager, const Site *loop, const Site *site) {
  return site->first == loop->first || stager->bonds[site->first - 1] < site->first;
}

static int take_longest_stall(const Stager *stager, const Block *body) {
  int longest = 0;
  for (int i = 1; i < body->count; i++)
    longest = stager->stalls[i] > stager->stalls[longest] ? i : longest;
  stager->stalls[longest] = 0;
  return longest;
}

// Starts a new stage at one of the statements that wait longest, and returns the forecast.
static double add_stage(const Stager *stager, const Site *loop) {
  Forecaster *forecaster = stager->pipeliner->forecaster;
  const Block *body = &loop->stmt->loop.body;
  double least_ns = forecast(forecaster, loop);
  for (int i = 0; i < body->count; i++) {
    const Site *site = site_of(stager->sites, body->items[i]);
    bool can_start =
        site->first > loop->first && site->first < site->end && can_start_stage(stager, loop, site);
    stager->stalls[i] = can_start ? forecast_stall(forecaster, site) : 0;
  }
  int best = 0;
  for (int tries = 0, start; tries < MOST_TRIES && (start = take_longest_stall(stager, body));
       tries++) {
    shift_stages(loop, start, 1);
    double ns = forecast(forecaster, loop);
    shift_stages(loop, start, -1);
    if (ns < least_ns) {
      least_ns = ns;
      best = start;
    }
  }
  shift_stages(loop, best, best > 0);
  return best ? least_ns : INFINITY;
}

// Two waits may hide each other, so a stage that gains little is kept if the next one pays for
// both.
static void add_stages(const Stager *stager, const Site *loop) {
  const Block *body = &loop->stmt->loop.body;
  cancel_stages(loop);
  if (body->count < 2)
    return;
  int *kept = NEW_ARRAY(stager->pipeliner->context, int, body->count);
  double kept_ns = forecast(stager->pipeliner->forecaster, loop), ns = 0;
  for (int stage = 0; stage < LAST_STAGE && (ns = add_stage(stager, loop)) < INFINITY; stage++) {
    if (ns > kept_ns * (1 - LEAST_GAIN))
      continue;
    kept_ns = ns;
    for (int i = 0; i < body->count; i++)
      kept[i] = body->items[i]->stage;
  }
  for (int i = 0; i < body->count; i++)
    body->items[i]->stage = kept[i];
}

static bool has_legal_stages(const Stager *stager, const Site *loop) {
  int stage = 0;
  FOR_EACH (stmt, loop->stmt->loop.body) {
    if ((*stmt)->stage < stage ||
        ((*stmt)->stage > stage && !can_start_stage(stager, loop, site_of(stager->sites, *stmt))))
      return false;
    stage = (*stmt)->stage;
  }
  return stage > 0 && stage <= LAST_STAGE;
}

static bool is_plain(const Site *loop) {
  const AffineAxis *axis = loop->stmt->loop.axis;
  return loop->is_exact && affine_is_constant(axis->lb) && affine_is_constant(axis->ub);
}

// The outermost loop that holds nothing but this one.
static const Site *outermost_wrapper(const Site *loop) {
  while (is_plain(loop) && loop->loop && loop->parent == loop->loop && is_plain(loop->loop) &&
         loop->loop->stmt->loop.body.count == 1 && loop_iterations(loop) < INT32_MAX)
    loop = loop->loop;
  return loop;
}

// Once loops are joined their axes are quotients and remainders, under which the dependence
// analysis cannot tell stores apart. So each must be able to finish before the next trip's starts.
static bool can_serialise_stores(const Stager *stager, const Site *loop, double trip_ns) {
  const Pipeliner *pipeliner = stager->pipeliner;
  double ns = 0;
  for (int at = loop->first; at < loop->end; at++) {
    const IsaInstruction *isa = &stager->sites->instructions.items[at]->stmt->instruction;
    if (isa->engine != ENGINE_DMA || !isa_output(isa, 0) ||
        pipeliner->spares[isa_output(isa, 0)->tensor] >= 0)
      continue;
    InstructionCost cost = instruction_cost(pipeliner->function, isa, pipeliner->target);
    ns += cost.busy_ns + cost.delay_ns;
  }
  return ns < trip_ns;
}

// A pipeline drains each time that its loop ends. If the loop is short and all that the loops
// around it hold, they may be better joined into one, whose sites then count all trips in the
// innermost.
static void try_joining(const Stager *stager, const Site *loop, const Site *outermost) {
  Forecaster *forecaster = stager->pipeliner->forecaster;
  Site *sites = stager->sites->statements, *inner = &sites[loop->stmt->id];
  double apart_ns = forecast(forecaster, outermost);
  int64_t own_trips = loop->trips;
  for (const Site *wrapper = loop; wrapper != outermost; wrapper = wrapper->loop)
    inner->trips *= wrapper->loop->trips;
  add_stages(stager, loop);
  double joined_ns = forecast(forecaster, loop);
  if (last_stage(&loop->stmt->loop) && joined_ns < apart_ns * (1 - LEAST_GAIN) &&
      can_serialise_stores(stager, loop, joined_ns / (double)loop->trips)) {
    for (const Site *wrapper = loop; wrapper != outermost; wrapper = wrapper->loop) {
      sites[wrapper->loop->stmt->id].trips = 1;
      stager->pipeliner->is_joined[wrapper->loop->stmt->id] = true;
    }
    return;
  }
  inner->trips = own_trips;
  add_stages(stager, loop);
}

void choose_stages(const Pipeliner *pipeliner) {
  Context *context = pipeliner->context;
  const Function *function = pipeliner->function;
  const Sites *sites = pipeliner->sites;
  Stager stager = {pipeliner, sites, NEW_ARRAY(context, const Site *, function->tensors.count),
                   NEW_ARRAY(context, int, sites->instructions.count),
                   NEW_ARRAY(context, double, function->stmt_count)};
  for (int i = sites->loops.count - 1; i >= 0; i--) {
    const Site *loop = sites->loops.items[i];
    if (original_of(&pipeliner->twins, loop))
      continue;
    if (loop->first == loop->end || !find_bonds(&stager, loop)) {
      cancel_stages(loop);
    } else if (!has_legal_stages(&stager, loop)) {
      add_stages(&stager, loop);
      if (loop->stmt->loop.body.count > 1 && outermost_wrapper(loop) != loop)
        try_joining(&stager, loop, outermost_wrapper(loop));
    }
  }
  FOR_EACH (loop, sites->loops) {
    const Site *original = original_of(&pipeliner->twins, *loop);
    if (!original)
      continue;
    copy_stages(*loop, original);
    sites->statements[(*loop)->stmt->id].trips = original->trips;
    pipeliner->is_joined[(*loop)->stmt->id] = pipeliner->is_joined[original->stmt->id];
  }
}
