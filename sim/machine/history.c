#include "sim/machine/history.h"

#include "sim/usage.h"
#include "support/numeric.h"

// Each memory is tracked in at most this many equal granules.
enum { GRANULES = 2048, LEAST_GRANULE_SHIFT = 6 };

// The last job to touch each granule, by [space][is_write][only shared accesses].
struct JobHistory {
  int shifts[MEMORY_COUNT];
  int64_t last[MEMORY_COUNT][2][2][GRANULES];
};

JobHistory *history_create(Context *context, const Memory *memory) {
  JobHistory *history = map_zeroed(context, sizeof(JobHistory));
  for (MemorySpace space = MEMORY_HBM; space < MEMORY_COUNT; space++) {
    history->shifts[space] = LEAST_GRANULE_SHIFT;
    int64_t end = end_of_allocations(memory->module, space);
    while (end >> history->shifts[space] >= GRANULES)
      history->shifts[space]++;
  }
  return history;
}

static int64_t latest(const JobHistory *history, JobAccess access, bool writes) {
  const int64_t *last = history->last[access.space][writes][!access.is_shared];
  int shift = history->shifts[access.space];
  int64_t number = 0;
  for (int64_t i = access.span.start >> shift; i <= (access.span.end - 1) >> shift; i++)
    number = max64(number, last[i]);
  return number;
}

int64_t history_conflict(const JobHistory *history, JobAccess access) {
  return max64(latest(history, access, true), access.is_write ? latest(history, access, false) : 0);
}

void history_record(JobHistory *history, JobAccess access, int64_t number) {
  int shift = history->shifts[access.space];
  for (int only_shared = 0; only_shared <= access.is_shared; only_shared++) {
    int64_t *last = history->last[access.space][access.is_write][only_shared];
    for (int64_t i = access.span.start >> shift; i <= (access.span.end - 1) >> shift; i++)
      last[i] = number;
  }
}
