// How long an exchange takes once its cores have met. The algorithms, and the sizes at which they
// take over, are those of AWS's guides to intra-node and inter-node collectives. Every core of the
// program is taken to be in some group of the same shape, so that the groups share the links.
#include <math.h>

#include "sim/timing/exchange.h"
#include "sim/timing/topology.h"
#include "support/numeric.h"

typedef struct Group {
  const Target *target;
  Spread at[LEVEL_COUNT];
  double members;
} Group;

typedef struct Plan {
  double latency_ns, wire_ns; // the second is what the busiest link, or writing to the peers, takes
  double moved;               // bytes through this core's DMA engines
  double hbm;                 // bytes that it reads or writes there
  double link;                // its share of the bytes that enter its chip
} Plan;

static Plan in_sequence(Plan a, Plan b) {
  return (Plan){a.latency_ns + b.latency_ns, a.wire_ns + b.wire_ns, a.moved + b.moved,
                a.hbm + b.hbm, a.link + b.link};
}

static double duration_ns(Plan plan) { return plan.latency_ns + plan.wire_ns; }

// The part of a whole that lies with the other `parts`.
static double foreign(double parts) { return (parts - 1) / parts; }

static double groups_on_node(const Spread *at) { return (double)at->tenants / at->neighbours; }

static double routed_ns(const Spread *at, double bytes) {
  return bytes / (at->level.link_bytes_per_ns * at->level.routed_share);
}

// NeuronLink's levels work at once, on different slices. The network's turn follows theirs.
static void add_stage(Plan *plan, const Group *group, LevelKind kind, double steps, double ns) {
  plan->latency_ns += steps * group->at[kind].level.step_ns;
  plan->wire_ns = kind == LEVEL_NETWORK ? plan->wire_ns + ns : fmax(plan->wire_ns, ns);
}

// Each node writes its part straight to all the others. Returns how many those are.
static double add_mesh(Plan *plan, const Group *group, LevelKind kind, double bytes) {
  const Spread *at = &group->at[kind];
  double part = bytes / at->nodes;
  // Within a chip one read is duplicated to all stacks, both ways round.
  add_stage(plan, group, kind, 1,
            routed_ns(at, part * (kind == LEVEL_CHIP ? (at->nodes - 1.0) / at->ports
                                                     : (double)at->node_hops)));
  return at->nodes - 1;
}

// Recursive doubling or halving: nodes swap all they have with one neighbour after another.
static void add_doubling(Plan *plan, const Group *group, LevelKind kind, double bytes) {
  const Spread *at = &group->at[kind];
  add_stage(plan, group, kind, ceil(log2(at->nodes)),
            bytes * foreign(at->nodes) / at->level.link_bytes_per_ns);
}

// Across chips, one ring runs through each port. Each also crosses every chip from stack to stack.
static void add_ring(Plan *plan, const Group *group, LevelKind kind, double bytes) {
  enum { SWITCHED_RINGS = 4 };
  const Spread *at = &group->at[kind], *chips = &group->at[LEVEL_INSTANCE];
  if (kind != LEVEL_CHIP) {
    add_stage(plan, group, kind, at->nodes - 1,
              bytes * foreign(at->nodes) / (at->level.link_bytes_per_ns * at->ports));
    return;
  }
  double rings = chips->nodes == 1 ? 1 : chips->level.columns ? chips->ports : SWITCHED_RINGS;
  double stops = chips->nodes == 1 ? at->nodes : ceil(at->nodes / 2.0); // see skips_ranks
  add_stage(plan, group, kind, chips->nodes * (stops - 1),
            bytes * foreign(at->nodes * chips->nodes) / (at->level.link_bytes_per_ns * rings));
}

// KangaRing: every other rank of a chip does its neighbour's work too, and so touches HBM less.
static bool skips_ranks(const Group *group) {
  return group->at[LEVEL_CHIP].nodes > 1 && group->at[LEVEL_INSTANCE].nodes > 1;
}

// A torus is a hypercube only up to four nodes a side.
static bool can_double(const Level *level) {
  enum { LONGEST_SIDE = 4 };
  return !level->columns ||
         max64(level->columns, ceil_div(level->nodes, level->columns)) <= LONGEST_SIDE;
}

// The size that picks the algorithm is a rank's, and a rank may be both cores of a stack.
static double rank_bytes(const Group *group, double bytes) {
  return bytes * groups_on_node(&group->at[LEVEL_CHIP]);
}

static Plan traffic_of(const Group *group, double bytes, double touches) {
  const Spread *chip = &group->at[LEVEL_INSTANCE];
  double moved = bytes * foreign(group->members);
  return (Plan){.moved = moved,
                .hbm = touches * moved,
                .link = bytes * foreign(group->members / chip->neighbours) / chip->neighbours};
}

// Small messages wait for their descriptors, which are written while earlier ones travel.
static Plan with_peers(const Group *group, Plan plan, double peers) {
  plan.wire_ns = fmax(plan.wire_ns, peers * group->target->collective_peer_ns);
  if (peers == 0 && plan.latency_ns == 0) // all on one stack
    plan.latency_ns = group->target->collective_round_ns;
  return plan;
}

// An all-gather whose result, or a reduce-scatter whose operand, has `bytes`.
static Plan plan_phase(const Group *group, double bytes, bool reduces) {
  bool is_small = rank_bytes(group, bytes) < (double)group->target->mesh_bytes;
  bool is_large = rank_bytes(group, bytes) > (double)group->target->ring_bytes;
  bool skips = is_large && skips_ranks(group);
  Plan plan = traffic_of(group, bytes, reduces ? (skips ? 2 : 3) : (skips ? 1.5 : 2));
  double peers = 0;
  for (LevelKind kind = 0; kind < LEVEL_COUNT; kind++) {
    const Spread *at = &group->at[kind];
    if (at->nodes == 1)
      continue;
    double shared = bytes * groups_on_node(at);
    if (is_small || (kind == LEVEL_CHIP && !is_large))
      peers += add_mesh(&plan, group, kind, shared);
    else if (kind == LEVEL_NETWORK || (!is_large && can_double(&at->level)))
      add_doubling(&plan, group, kind, shared);
    else
      add_ring(&plan, group, kind, shared);
  }
  return with_peers(group, plan, peers);
}

// Every node sends all its bytes to all the others, which saves the second phase.
static Plan plan_single_step(const Group *group, double bytes) {
  Plan plan = traffic_of(group, 2 * bytes, 2);
  double peers = 0;
  for (LevelKind kind = 0; kind < LEVEL_COUNT; kind++) {
    const Spread *at = &group->at[kind];
    if (at->nodes > 1)
      peers += add_mesh(&plan, group, kind, bytes * groups_on_node(at) * at->nodes);
  }
  return with_peers(group, plan, peers);
}

static Plan plan_all_reduce(const Group *group, double bytes) {
  Plan phases = in_sequence(plan_phase(group, bytes, true), plan_phase(group, bytes, false));
  if (rank_bytes(group, bytes) >= (double)group->target->mesh_bytes)
    return phases;
  Plan single = plan_single_step(group, bytes);
  return duration_ns(single) < duration_ns(phases) ? single : phases;
}

// Nothing can be merged on the way, so every part is routed by itself, in one step.
static Plan plan_all_to_all(const Group *group, double bytes) {
  Plan plan = traffic_of(group, bytes, 2);
  plan.link *= group->at[LEVEL_INSTANCE].neighbours;
  for (const Spread *at = group->at; at < group->at + LEVEL_COUNT; at++) {
    if (at->nodes == 1)
      continue;
    plan.latency_ns = fmax(plan.latency_ns, at->level.step_ns);
    plan.wire_ns =
        fmax(plan.wire_ns, routed_ns(at, bytes / group->members * at->tenants * at->member_hops));
  }
  return with_peers(group, plan, group->members - 1);
}

// How many pairs enter a core's node from other nodes.
static int arrivals(const IsaInstruction *isa, const Level *level, int core) {
  const CoreGroups *pairs = &isa->attributes.collective.groups;
  int64_t home = core / level->node_cores;
  int count = 0;
  for (int i = 0; i < 2 * pairs->count && isa_has_pairs(isa); i += 2)
    count += pairs->cores[i + 1] / level->node_cores == home &&
             pairs->cores[i] / level->node_cores != home;
  return count ? count : 1;
}

// From one source: a permute, a broadcast or a receive.
static Plan plan_message(const Group *group, const IsaInstruction *isa, int core, double bytes) {
  Plan plan = {group->target->collective_round_ns, .moved = bytes};
  for (LevelKind kind = 0; kind < LEVEL_COUNT; kind++) {
    const Spread *at = &group->at[kind];
    if (at->nodes == 1)
      continue;
    double load = bytes * arrivals(isa, &at->level, core) * at->node_hops;
    plan.latency_ns = at->level.step_ns;
    plan.wire_ns = at->node_hops > 1 ? routed_ns(at, load) : load / at->level.link_bytes_per_ns;
    plan.link = kind == LEVEL_CHIP ? 0 : bytes;
  }
  return plan;
}

static Plan plan_collective(const Group *group, const IsaInstruction *isa, int core) {
  double bytes = (double)exchanged_bytes(isa_operand(isa, 0));
  if (isa_has_pairs(isa))
    return plan_message(group, isa, core, bytes);
  switch (isa->attributes.collective.kind) {
  case COLLECTIVE_ALL_REDUCE: return plan_all_reduce(group, bytes);
  case COLLECTIVE_ALL_GATHER: return plan_phase(group, bytes * group->members, false);
  case COLLECTIVE_REDUCE_SCATTER: return plan_phase(group, bytes, true);
  case COLLECTIVE_ALL_TO_ALL: return plan_all_to_all(group, bytes);
  default: return plan_message(group, isa, core, bytes);
  }
}

static bool is_in_sbuf(const Simulator *sim, const IsaInstruction *isa) {
  return sim->module->allocations.items[isa_operand(isa, 0)->tensor].space == MEMORY_SBUF;
}

static Plan plan_exchange(Simulator *sim, Core *core, const IsaInstruction *isa) {
  const Target *target = sim->target;
  const Mailbox *box = mailbox_of(sim, core, isa->engine);
  bool is_barrier = isa->opcode == OPCODE_CORE_BARRIER;
  if (box->sources.count == 0 || (box->sources.count == 1 && box->sources.items[0] == core->id))
    return (Plan){target->dma_latency_ns,
                  .moved = is_barrier ? 0 : (double)exchanged_bytes(isa_operand(isa, 0))};
  Group group = {target, .members = box->sources.count};
  for (LevelKind kind = 0; kind < LEVEL_COUNT; kind++)
    group.at[kind] = spread_of(level_of(target, kind), sim->module->cores, core->id,
                               box->sources.items, box->sources.count);
  Plan plan =
      is_barrier ? (Plan){target->collective_round_ns} : plan_collective(&group, isa, core->id);
  bool is_on_stack = group.at[LEVEL_CHIP].neighbours == box->sources.count;
  if (is_on_stack && (is_barrier || (isa_has_pairs(isa) && is_in_sbuf(sim, isa)))) {
    // The DMA engines move a tile only once the cores have passed a barrier.
    bool is_transfer = !is_barrier && !isa->attributes.collective.by_gpsimd;
    plan.latency_ns = target->core_signal_ns + (is_transfer ? dma_delay_ns(target) : 0);
    return plan;
  }
  plan.latency_ns += target->collective_ns;
  if (isa->opcode == OPCODE_COLLECTIVE && collective_reduces(isa->attributes.collective.kind))
    plan.latency_ns += target->collective_reduce_ns;
  return plan;
}

// Queues for a resource, and gives the time at which it is done.
static double occupy(double *free_ns, double start_ns, double duration_ns) {
  if (duration_ns <= 0)
    return start_ns;
  return *free_ns = fmax(*free_ns, start_ns) + duration_ns;
}

static Core *first_of_stack(const Simulator *sim, Core *core) {
  return core - core->id % sim->target->hbm_stack_cores;
}

// The core of the stack whose next piece is due first, and by now; or NULL.
static Core *find_due(const Simulator *sim, Core *core) {
  const Core *end = sim->cores + sim->report.simulated_cores;
  Core *due = NULL;
  for (Core *peer = first_of_stack(sim, core); peer < end && peer->hbm_free_ns == core->hbm_free_ns;
       peer++) {
    const Trickle *rest = peer->mailbox ? &peer->mailbox->trickle : NULL;
    if (rest && rest->pieces && rest->due_ns <= sim->now &&
        (!due || rest->due_ns < due->mailbox->trickle.due_ns))
      due = peer;
  }
  return due;
}

void queue_due_pieces(Simulator *sim, Core *core) {
  for (Core *due; core->mailbox && (due = find_due(sim, core));) {
    Trickle *rest = &due->mailbox->trickle;
    occupy(due->hbm_free_ns, rest->due_ns, rest->hbm_ns);
    for (int engine = 0; engine < sim->target->dma_engines; engine++)
      occupy(&due->dma_engine_free_ns[engine], rest->due_ns, rest->engine_ns);
    rest->due_ns += rest->interval_ns;
    rest->pieces--;
  }
}

// The bytes go no faster than the links take them, so they queue for the DMA engines and HBM a
// piece at a time, between the program's own transfers. Returns when the last has moved.
static double move_bytes(Simulator *sim, Core *core, double start_ns, const Plan *plan,
                         double hbm_ns) {
  enum { MOST_PIECES = 128, LEAST_PIECE_NS = 2000 };
  const Target *target = sim->target;
  double engine_ns = dma_stream_ns(target, plan->moved), end_ns = start_ns + plan->wire_ns;
  if (engine_ns <= 0 && hbm_ns <= 0)
    return end_ns;
  queue_due_pieces(sim, core);
  Trickle *stack = &mailbox_of(sim, first_of_stack(sim, core), ENGINE_COLLECTIVE)->trickle;
  if (hbm_ns > 0)
    end_ns =
        fmax(end_ns, occupy(&stack->stack_free_ns, fmax(start_ns, *core->hbm_free_ns), hbm_ns));
  for (int engine = 0; engine < target->dma_engines && engine_ns > 0; engine++)
    end_ns = fmax(end_ns, fmax(start_ns, core->dma_engine_free_ns[engine]) + engine_ns);
  double pieces = fmin(MOST_PIECES, ceil((end_ns - start_ns) / LEAST_PIECE_NS));
  Trickle *own = &core->mailbox->trickle;
  *own = (Trickle){(int)pieces,        start_ns,        (end_ns - start_ns) / pieces,
                   engine_ns / pieces, hbm_ns / pieces, own->stack_free_ns};
  return end_ns;
}

void time_exchange(Simulator *sim, Stream *stream, Flight *flight) {
  const Target *target = sim->target;
  Core *core = stream->core;
  Moment start = stream->time;
  Plan plan = plan_exchange(sim, core, &flight->step->stmt->instruction.isa);
  double hbm_ns =
      fmax(hbm_stack_ns(target, &flight->cost), plan.hbm / target->hbm_stack_bytes_per_ns);
  double end_ns = move_bytes(sim, core, start.ns, &plan, hbm_ns) + plan.latency_ns;

  sim->report.busy_ns[stream->engine] += end_ns - start.ns;
  sim->report.exchanges += flight->step->stmt->instruction.isa.opcode != OPCODE_CORE_BARRIER;
  sim->report.link_bytes += llround(plan.link);
  report_slice(sim, stream, flight, start, end_ns, end_ns, 0);
  flight->complete_ns = end_ns + target->semaphore_ns;
  stream->time = (Moment){end_ns, flight->slice, CAUSE_ENGINE};
}
