// The reverse of fusion: a value leaves its nest, and comes back through memory.
#pragma once

#include "penguin/nest.h"

// A dense access to a new tensor, which belongs to no function yet, with an element for each point
// of the node. Each of `groups` lies inside those before it; the node's other axes lie innermost.
Access *access_for_node(Context *context, const LoopNest *nest, const Node *node,
                        const AxisSet *groups, int group_count);
// Returns a nest that stores the node at `place`, and makes the node a load from there. The caller
// then tidies `nest`.
LoopNest *nest_outline(Context *context, LoopNest *nest, int node, const Access *place);
