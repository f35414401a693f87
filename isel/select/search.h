// The least position at which a test holds, as an argmax needs it, by the Vector engine's search.
#pragma once

#include "isel/select/emitter.h"

// Emits the fold and returns true, if it is the minimum of `test ? position : something larger`.
bool fold_by_search(Emitter *e, const Fold *fold, const Layout *layout);
// Whether the node is such a fold, and in rows without NaN could look for their extreme itself.
bool is_search_for_extreme(const LoopNest *nest, const Node *node);
