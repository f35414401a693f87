// For each byte of one memory, the accesses that a later one could conflict with.
//
// Bytes with the same history share it, so an access does its work once for each distinct history
// that it meets. In SBUF and PSUM, a byte stands for that offset in every partition.
#pragma once

#include "sim/checker/order.h"
#include "sim/operand.h"

typedef struct Record {
  PartitionSet partitions;
  const BirStmt *stmt; // NULL for the host, which writes before the program starts
  Epoch epoch;
  int lane, allocation;
  bool is_write;
  bool is_twin; // of unordered writes that gave the same bytes, so that any one will do
} Record;

typedef VECTOR(Record) History;

typedef struct Shadow Shadow;
// Edits a copy of the history of the byte at `address`.
typedef void HistoryEditor(void *data, History *history, int64_t address);

Shadow *shadow_create(Context *context, int64_t bytes);
// Starts an access, which is applied once to each byte that shadow_visit then names.
void shadow_begin(Shadow *shadow, HistoryEditor *edit, void *data);
void shadow_visit(Shadow *shadow, int64_t address, int64_t bytes);
// Bytes with one history give one pointer, until the next access.
const History *shadow_history(const Shadow *shadow, int64_t address);
