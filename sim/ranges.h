// A set of addresses, as sorted ranges that neither meet nor touch. All zeros is an empty one.
#pragma once

#include "support/context.h"

typedef struct Range {
  int64_t start, end;
} Range;

typedef VECTOR(Range) RangeSet;

void ranges_add(Context *context, RangeSet *set, Range range);
// The first part of `range` that the set lacks; an empty range if there is none.
Range ranges_first_gap(const RangeSet *set, Range range);

static inline bool range_is_empty(Range range) { return range.start >= range.end; }

#define FOR_EACH_GAP(gap, set, range)                                                              \
  for (Range gap = ranges_first_gap(set, range); !range_is_empty(gap);                             \
       (gap) = ranges_first_gap(set, (Range){(gap).end, (range).end}))
