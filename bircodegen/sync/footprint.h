// The bytes that an access touches, as a function of the loops around it.
#pragma once

#include "penguin/sites.h"

// step * x, where x takes values in `span`.
typedef struct Stride {
  int64_t step;
  Interval span;
} Stride;

// What one loop adds: step * x, where x = factor * axis + [0, width) and stays in `span`. A width
// above 1 is a dimension of the pattern that the axis tiles, and that is cut short at the far edge.
typedef struct LoopStride {
  int64_t step;
  Interval span;
  int64_t factor, width;
} LoopStride;

// A term that is not linear in the loops. Only the outer `depth` loops change it.
typedef struct OpaqueStride {
  int64_t step;
  Interval span;
  const AffineTerm *term;
  int depth;
} OpaqueStride;

// A set of integers: the constant plus one value from each stride.
typedef struct Coordinate {
  int64_t constant;
  LoopStride *loops; // by depth
  VECTOR(OpaqueStride) opaque;
  Stride dims[ISA_MAX_DIMS + 1];
  int dim_count;
  Interval hull;
} Coordinate;

typedef struct Footprint {
  const Site *site;
  const Tensor *tensor;
  const Site **loops;      // those around it, outermost first
  const Interval *visited; // by depth: the values of each axis that its guards let through
  Coordinate bytes;        // within the first buffer, if it rotates
  Coordinate partitions;
  Stride buffers;  // what the choice of buffer adds to `bytes`
  Interval extent; // every byte that it ever touches
  int fixed_depth; // the outer loops that move nothing but its buffer
  // The tile is its own buffer number (loop_iteration(rotation) + shift) mod its buffers.
  const Site *rotation;
  int shift;
} Footprint;

// What footprints share: `loops` and `visited`.
Footprint footprint_frame(Context *context, const Site *site);
// Fills in the rest of a frame. A NULL pattern stands for the whole tensor. `home_loop` is the
// innermost loop around all of the tensor's uses. Returns false if the access is always empty.
bool footprint_describe(Context *context, Footprint *footprint, const Tensor *tensor,
                        const AccessPattern *pattern, const Site *home_loop, const Target *target);

// Which pairs of executions to compare.
typedef struct Relation {
  int same;          // this many outer loops are on the same trip
  Interval distance; // unless {0, 0}, the next loop's trip is this far behind in the earlier one
  bool same_buffer;
} Relation;

// False only if no such pair touches the same byte.
bool footprints_may_meet(const Footprint *earlier, const Footprint *later, Relation relation);

// The last trip of the earlier access's loop at `depth` that can meet the later access, in terms of
// the later one's axes. NULL if that may be any trip.
const AffineExpr *last_meeting_trip(Context *context, const Footprint *earlier,
                                    const Footprint *later, Relation relation, int depth);
