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
// The most that it would leave.
int64_t trimmed_size(const Emitter *e, int axis, int64_t step, const Support *support);
// Whether the limit hides the end of the axis, and that is long enough to be worth skipping.
bool can_stop_at(const Emitter *e, int axis, const Limit *limit);
// How many of its points some row of the frame then sees, at least one. It is read into a register.
const AffineExpr *load_reach(Emitter *e, int axis, const Limit *limit);
// Runs what follows, between barriers, only if the axis's range starts within the reach.
void skip_beyond(Emitter *e, int axis, const AffineExpr *reach);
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

// Whether a sum's terms depend on a contraction, and on no fold along the sum's own axes.
bool has_computed_terms(const Emitter *e, const Node *sum);
// As much of it as this selection may use.
Support support_of(const Emitter *e, const Node *node, const Node *peak);

// crosswise.c: false, having emitted nothing, unless several matmuls sum over the exponential.
bool sweep_crosswise(Emitter *e, const Node *exponential, const Layout *layout);

// matmul.c: a contraction in steps. Its sums start at zero in PSUM, and take each frame's products.
const Tile *start_products(Emitter *e, const Node *node, const Layout *layout);
// Those that are terms of the sweep, or the others.
void evaluate_operands(Emitter *e, const Node *node, const Layout *summed, bool are_terms);
void add_products(Emitter *e, const Node *node, const Tile *sums);

// stores.c: does nothing the second time.
void store_once(Emitter *e, const Node *store, const Layout *layout);

// mask.c: fills the tile where the margin is negative.
void mask_outside(Emitter *e, const Access *margin, const Node *fill, const Layout *layout,
                  const Tile *tile);

// cut.c
// The maximum of the scores in the frame, which it computes and remembers.
// Given `scaled`, the product that their select keeps, it may leave them in `e->sweep.unscaled`.
const Tile *find_peak(Emitter *e, const Node *peak, const Layout *layout, const Node *scaled);
// Returns NULL, having emitted nothing, for a node that is neither a mask by position in a sweep
// nor its exponential.
Producer produce_masked;
