// Computing a value where it is used, in place of loading it.
#pragma once

#include "penguin/nest.h"

// Returns a copy of `consumer` in which `load`, a direct load of the tensor that `producer`
// defines, is replaced by the producer's nodes. Returns NULL if the two index the tensor in ways
// that do not compose, or the result would pass a nest's limits.
LoopNest *nest_inline(Context *context, const LoopNest *consumer, int load,
                      const LoopNest *producer);
// The other way round, for a `part` that stores only some of the tensor: returns a copy of it that
// goes on to do the elementwise consumer's work on those elements. Returns NULL likewise, or if the
// load does not take each element once.
LoopNest *nest_inline_part(Context *context, const LoopNest *consumer, int load,
                           const LoopNest *part);

// The axes along which a node's value is first repeated on its way to the store.
AxisSet nest_broadcast_axes(const LoopNest *nest, int node);
// Whether the load meets some element more than once, as overlapping windows do.
bool nest_revisits(const LoopNest *nest, const Node *load);
// The axis along which a contraction sums the tensor that `producer` reduces likewise; or none.
AxisSet nest_common_sum(const LoopNest *nest, const LoopNest *producer);
// The first later node of that kind which depends on `node`, or NULL.
const Node *nest_find_user(const LoopNest *nest, int node, NodeKind kind);
