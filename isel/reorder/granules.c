#include "isel/reorder/granules.h"

#include <stdlib.h>

#include "support/numeric.h"

enum { MOST_BORDERS = 1 << 13 }; // bounds the work for an operand that spans its memory

void borders_add(Context *context, Borders *borders, Interval bytes) {
  PUSH(context, *borders, bytes.low);
  PUSH(context, *borders, bytes.high + 1);
}

static int by_address(const void *first, const void *second) {
  const int64_t *a = first, *b = second;
  return (*a > *b) - (*a < *b);
}

void borders_settle(Borders *borders) {
  if (!borders->count)
    return;
  qsort(borders->items, borders->count, sizeof *borders->items, by_address);
  int distinct = 1;
  for (int i = 1; i < borders->count; i++)
    if (borders->items[i] != borders->items[distinct - 1])
      borders->items[distinct++] = borders->items[i];
  borders->count = 0;
  for (int64_t i = 0; i < distinct; i += ceil_div(distinct, MOST_BORDERS))
    borders->items[borders->count++] = borders->items[i];
}

int granule_at(const Borders *borders, int64_t address) {
  int low = 0, high = borders->count;
  while (low < high) {
    int middle = (low + high) / 2;
    if (borders->items[middle] <= address)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}
