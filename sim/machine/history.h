// Finds which earlier job a job must wait for on other lanes.
//
// A lane's own partitions need no waiting, since it runs jobs in order. Two accesses to the same
// bytes do if one of them writes and one is shared: made by lanes that do not own the bytes.
#pragma once

#include "sim/machine/memory.h"
#include "sim/ranges.h"

typedef struct JobAccess {
  MemorySpace space;
  ByteRange span;
  bool is_write, is_shared;
} JobAccess;

typedef struct JobHistory JobHistory;

JobHistory *history_create(Context *context, const Memory *memory);
// The number of the last job that conflicts with this access, or 0.
int64_t history_conflict(const JobHistory *history, JobAccess access);
void history_record(JobHistory *history, JobAccess access, int64_t number);
