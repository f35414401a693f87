// A set of addresses, as sorted ranges that neither meet nor touch. All zeros is an empty one.
#pragma once

#include "support/context.h"

typedef struct ByteRange {
  int64_t start, end;
} ByteRange;

typedef VECTOR(ByteRange) RangeSet;

void ranges_add(Context *context, RangeSet *set, ByteRange range);
// The first part of `range` that the set lacks; an empty range if there is none.
ByteRange ranges_first_gap(const RangeSet *set, ByteRange range);

static inline bool range_is_empty(ByteRange range) { return range.start >= range.end; }

#define FOR_EACH_GAP(gap, set, range)                                                              \
  for (ByteRange gap = ranges_first_gap(set, range); !range_is_empty(gap);                         \
       (gap) = ranges_first_gap(set, (ByteRange){(gap).end, (range).end}))
