// The reverse of fusion: a value leaves its nest, and comes back through memory.
#pragma once

#include "penguin/nest.h"

// A dense access to a new tensor, which belongs to no function yet, with an element for each point
// of the node. Each of `groups` lies inside those before it; the node's other axes lie innermost.
Access *access_for_node(Context *context, const LoopNest *nest, const Node *node,
                        const AxisSet *groups, int group_count);
// Gives the nest an axis for the trips of a loop around it, along which the chosen loads are direct
// where they followed the loop's counter. Returns the axis, or -1 if no load has it.
int nest_spread_trips(LoopNest *nest, const AffineAxis *loop, const bool *is_chosen);
// The reverse, for every load along that axis. The caller then tidies the nest.
void nest_gather_trips(Context *context, LoopNest *nest, const AffineAxis *loop, int axis);
// Returns a nest that stores the node at `place`, and makes the node a load from there. The caller
// then tidies `nest`.
LoopNest *nest_outline(Context *context, LoopNest *nest, int node, const Access *place);
