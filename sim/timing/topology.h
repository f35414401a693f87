// Where a group's cores lie, at each level of links from those within a chip to the network.
#pragma once

#include "support/target.h"

typedef enum LevelKind {
  LEVEL_CHIP,     // joins HBM stacks
  LEVEL_INSTANCE, // joins chips
  LEVEL_SERVER,   // joins the instances of an UltraServer
  LEVEL_NETWORK,  // joins servers
  LEVEL_COUNT
} LevelKind;

// Nodes in a torus, filled row by row, or around a switch.
typedef struct Level {
  int64_t node_cores, nodes;
  int64_t columns;          // 0 for a switch
  double link_bytes_per_ns; // one way; for a switch, all of a node's links together
  double routed_share;      // of that rate, for traffic that nodes pass on
  double step_ns;
} Level;

Level level_of(const Target *target, LevelKind kind);

// A group as one of its cores sees it, counting only members that this level's links reach.
typedef struct Spread {
  Level level;
  int nodes;      // that hold members, its own included
  int neighbours; // members on its own node, itself included
  int tenants;    // the program's cores on that node
  int ports;      // the node's links that lead to other members
  // The hops that messages to every other node, or to every member there, take in the busiest
  // direction. When all nodes send alike, that many messages cross each link in that direction.
  int node_hops, member_hops;
} Spread;

Spread spread_of(Level level, int program_cores, int core, const int *members, int count);
