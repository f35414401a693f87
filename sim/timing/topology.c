#include "sim/timing/topology.h"

#include "support/numeric.h"

enum { AXES = 2, DIRECTIONS = 2 * AXES };

// A ring of two has one link, and a longer one has two.
static int ring_ports(int64_t length) { return (int)min64(length - 1, 2); }

static Level instance_level(const Target *target) {
  int64_t chips = target->instance_chips, columns = min64(target->torus_columns, chips);
  int ports = columns ? ring_ports(columns) + ring_ports(ceil_div(chips, columns)) : 1;
  return (Level){target->device_cores,
                 chips,
                 columns,
                 target->link_bytes_per_ns / (double)max64(ports, 1),
                 columns ? target->routed_link_share : 1,
                 target->collective_round_ns};
}

Level level_of(const Target *target, LevelKind kind) {
  int64_t stacks = ceil_div(target->device_cores, target->hbm_stack_cores);
  int64_t instance_cores = target->device_cores * target->instance_chips;
  int64_t instances = target->server_instances;
  switch (kind) {
  case LEVEL_CHIP:
    return (Level){target->hbm_stack_cores,        stacks, stacks,
                   target->chip_link_bytes_per_ns, 1,      target->collective_round_ns};
  case LEVEL_INSTANCE: return instance_level(target);
  case LEVEL_SERVER:
    return (Level){instance_cores,
                   instances,
                   instances,
                   target->server_link_bytes_per_ns * (double)target->instance_chips /
                       (double)max64(ring_ports(instances), 1),
                   target->routed_link_share,
                   target->collective_round_ns};
  default:
    return (Level){instance_cores * instances,   MAX_CORES, 0,
                   target->network_bytes_per_ns, 1,         target->network_round_ns};
  }
}

// Adds the hops of the shortest route, which goes forward where both ways are as long.
static void add_route(const Level *level, int64_t from, int64_t to, int hops[DIRECTIONS]) {
  if (!level->columns) {
    hops[0] += from != to;
    return;
  }
  const int64_t lengths[AXES] = {level->columns, ceil_div(level->nodes, level->columns)};
  const int64_t offsets[AXES] = {to % level->columns - from % level->columns,
                                 to / level->columns - from / level->columns};
  for (size_t axis = 0; axis < AXES; axis++) {
    int64_t ahead = floor_mod(offsets[axis], lengths[axis]), behind = lengths[axis] - ahead;
    hops[2 * axis + (ahead > behind)] += (int)min64(ahead, behind);
  }
}

static int busiest(const int hops[DIRECTIONS]) {
  return (int)max64(max64(hops[0], hops[1]), max64(hops[2], hops[3]));
}

Spread spread_of(Level level, int program_cores, int core, const int *members, int count) {
  int64_t home = core / level.node_cores, first = home - home % level.nodes;
  Spread spread = {level, .nodes = 1,
                   .tenants =
                       (int)min64(level.node_cores, program_cores - home * level.node_cores)};
  bool is_seen[MAX_CORES] = {0};
  int node_hops[DIRECTIONS] = {0}, member_hops[DIRECTIONS] = {0};
  for (int i = 0; i < count; i++) {
    int64_t node = members[i] / level.node_cores;
    spread.neighbours += node == home;
    if (node == home || node < first || node >= first + level.nodes)
      continue;
    add_route(&level, home - first, node - first, member_hops);
    if (!is_seen[node])
      add_route(&level, home - first, node - first, node_hops);
    spread.nodes += !is_seen[node];
    is_seen[node] = true;
  }
  for (int direction = 0; direction < DIRECTIONS; direction++)
    spread.ports += node_hops[direction] > 0;
  spread.node_hops = busiest(node_hops);
  spread.member_hops = busiest(member_hops);
  return spread;
}
