#include "sim/checker/harmless.h"

#include <string.h>

static int64_t end_of_like_bytes(const Shadow *shadow, ByteRange run) {
  int64_t end = run.start + 1;
  while (end < run.end && shadow_history(shadow, end) == shadow_history(shadow, run.start))
    end++;
  return end;
}

void excuser_fill(const Excuser *self, const Shadow *shadow, const Record *read, ByteRange run) {
  for (int64_t end = 0; run.start < run.end; run.start = end) {
    end = end_of_like_bytes(shadow, run);
    PartitionSet rows = read->partitions;
    FOR_EACH (record, *shadow_history(shadow, run.start))
      if (record->is_write && (!record->stmt || record->allocation == read->allocation))
        rows &= ~record->partitions;
    for (int row = 0; rows; row++, rows >>= 1)
      if (rows & 1)
        memset(machine_bytes(self->own, read->allocation, row, (ByteRange){run.start, end}),
               self->excuses->fill, end - run.start);
  }
}

void excuser_watch(Excuser *self, const Shadow *shadow, const Record *write, ByteRange run) {
  machine_send(self->sibling, NULL, NULL);
  for (int64_t end = 0; run.start < run.end; run.start = end) {
    end = end_of_like_bytes(shadow, run);
    const History *history = shadow_history(shadow, run.start);
    if (!history->items[history->count - 1].is_twin)
      continue;
    const char *bytes = machine_bytes(self->own, write->allocation, 0, (ByteRange){run.start, end});
    PUSH(self->context, self->unconfirmed,
         (Rewritten){write->allocation, run.start, end - run.start,
                     context_copy(self->context, bytes, end - run.start, 1)});
  }
}

void excuser_confirm(Excuser *self) {
  FOR_EACH (each, self->unconfirmed) {
    ByteRange range = {each->address, each->address + each->bytes};
    if (memcmp(machine_bytes(self->own, each->allocation, 0, range), each->before, each->bytes) !=
        0)
      fail(self->context, &self->race.location, self->race.code, "%s", self->race.message);
  }
  if (self->unconfirmed.count && !self->excuses->rewrite.message)
    self->excuses->rewrite = self->race;
  self->unconfirmed.count = 0;
}
