#include "sim/ranges.h"

#include <string.h>

#include "support/numeric.h"

// The index of the first range that ends at or after an address.
static int first_reaching(const RangeSet *set, int64_t address) {
  int low = 0, high = set->count;
  while (low < high) {
    int middle = low + (high - low) / 2;
    if (set->items[middle].end < address)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

void ranges_add(Context *context, RangeSet *set, ByteRange range) {
  if (range_is_empty(range))
    return;
  int first = first_reaching(set, range.start), end = first, count = set->count;
  for (; end < count && set->items[end].start <= range.end; end++)
    range = (ByteRange){min64(range.start, set->items[end].start),
                        max64(range.end, set->items[end].end)};
  if (end == first)
    PUSH(context, *set, range);
  if (end != first + 1)
    memmove(set->items + first + 1, set->items + end, (count - end) * sizeof range);
  set->items[first] = range;
  set->count = count + 1 - (end - first);
}

ByteRange ranges_first_gap(const RangeSet *set, ByteRange range) {
  int next = first_reaching(set, range.start);
  if (next < set->count && set->items[next].start <= range.start)
    range.start = set->items[next++].end;
  if (next < set->count)
    range.end = min64(range.end, set->items[next].start);
  return range;
}
