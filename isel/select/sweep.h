// Sums whose terms are computed on the way, as attention's are: in one pass, a block at a time, and
// only where no mask hides them.
#pragma once

#include "isel/select/emitter.h"
#include "penguin/nest/terms.h"

// trim.c
// The greatest or least that a margin is over the frame.
const AffineExpr *margin_bound(const Emitter *e, const Access *margin, bool is_greatest);
// Leaves out the steps of an axis in which some margin is negative all over the frame; one step
// always stays. Loops inside make just the trips that they need.
void trim(Emitter *e, int axis, int64_t step, const Support *support);
// What this selection may assume, given the maximum that it computes, if any.
Checks checks_of(const Emitter *e, const Node *peak);
// Makes a witness of any row that breaks the support's condition. `peak` is the value of a shift
// that has just been computed; NULL for one that is loaded.
void check_support(Emitter *e, const Support *support, const Tile *peak);

// sweep.c
// Computes and remembers the folds along the rows of this layout that gain by sharing a pass.
void sweep_rows(Emitter *e, const Layout *layout);
// Opens the loops of a contraction whose terms are computed in the layout `summed`, if they should
// be swept. The caller closes them, and restores Emitter.sweep.
void sweep_columns(Emitter *e, const Node *contraction, const Layout *summed);
// Where a value that many trips of the sweep share is computed for all of them; else NULL.
Frame *staging_frame(const Emitter *e, const Node *node);
// Whether the sweep computes the node for each of its trips.
bool is_swept_term(const Emitter *e, const Node *node);

// mask.c: in a sweep, masks by position touch only the steps that they cut through.
// Returns NULL, having emitted nothing, for a node that is neither such a mask nor its exponential.
Producer produce_masked;
