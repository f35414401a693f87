// Finds which earlier job a job must wait for on other lanes.
//
// A lane's own partitions need no waiting, since it runs jobs in order. Two accesses to the same
// bytes do if one of them writes and one is shared: made by lanes that do not own the bytes.
#pragma once

#include "sim/machine/memory.h"
#include "sim/ranges.h"

typedef struct Footprint {
  MemorySpace space;
  Range span;
  bool is_write, is_shared;
} Footprint;

typedef struct History History;

History *history_create(Context *context, const Memory *memory);
// The number of the last job that conflicts with this access, or 0.
int64_t history_conflict(const History *history, Footprint access);
void history_record(History *history, Footprint access, int64_t number);
