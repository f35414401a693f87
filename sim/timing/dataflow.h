// What each statement's values, or its choice of path, are computed from.
//
// The nodes are the statements, by id, then the allocations, then others of no interest outside. An
// allocation depends on all that write it anywhere, so the answers err towards more dependence.
#pragma once

#include "sim/sim.h"

typedef VECTOR(int) Nodes;

typedef struct FlowNode {
  Nodes sources, users;
} FlowNode;

typedef struct Dataflow {
  Context *context;
  const BirModule *module;
  VECTOR(FlowNode) nodes;
  VECTOR(const BirStmt *) decisions; // the loops and branches that read registers
  VECTOR(const BirStmt *) instructions;
} Dataflow;

Dataflow dataflow_create(Context *context, const BirModule *module);

static inline int allocation_node(const BirModule *module, int allocation) {
  return module->stmt_count + allocation;
}

// By node: whether it depends on an elided constant, or on an input or a custom operator that the
// options do not supply.
const bool *dataflow_unknown(const Dataflow *flow, const SimOptions *options);
// By node: whether one of the roots is computed from it. Unknown nodes are left out.
const bool *dataflow_needed(const Dataflow *flow, Nodes roots, const bool *is_unknown);
