#include "isel/reorder/granules.h"

#include <stdlib.h>

#include "support/numeric.h"

enum { MOST_CUTS = 1 << 13 }; // bounds the work for an operand that spans its memory

void cuts_add(Context *context, Cuts *cuts, Interval bytes) {
  PUSH(context, *cuts, bytes.low);
  PUSH(context, *cuts, bytes.high + 1);
}

static int by_address(const void *first, const void *second) {
  const int64_t *a = first, *b = second;
  return (*a > *b) - (*a < *b);
}

void cuts_settle(Cuts *cuts) {
  if (!cuts->count)
    return;
  qsort(cuts->items, cuts->count, sizeof *cuts->items, by_address);
  int distinct = 1;
  for (int i = 1; i < cuts->count; i++)
    if (cuts->items[i] != cuts->items[distinct - 1])
      cuts->items[distinct++] = cuts->items[i];
  cuts->count = 0;
  for (int64_t i = 0; i < distinct; i += ceil_div(distinct, MOST_CUTS))
    cuts->items[cuts->count++] = cuts->items[i];
}

int granule_at(const Cuts *cuts, int64_t address) {
  int low = 0, high = cuts->count;
  while (low < high) {
    int middle = (low + high) / 2;
    if (cuts->items[middle] <= address)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}
