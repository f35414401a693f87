// What the semaphores prove about the order of instructions, as vector clocks.
//
// A lane is a sequence of instructions that complete in order. Each stream has two: one for its
// sequencer and engine, and one for its DMA transfers, which it does not wait for.
#pragma once

#include "bircodegen/bir/bir.h"

typedef uint32_t Epoch; // an instruction's position in its lane, from 1

typedef struct Stamp {
  int lane;
  Epoch epoch;
  Epoch *clock; // for each lane, the last instruction that surely completes before this one starts
} Stamp;

static inline bool stamp_follows(const Stamp *stamp, int lane, Epoch epoch) {
  return stamp->clock[lane] >= epoch;
}

typedef struct Order Order;

// The clocks of a core that shares memory have its own lanes, and then those of its partner.
Order *order_create(Context *context, const Target *target, int stream_count, bool is_paired);
Stamp order_create_stamp(const Order *order);
// The stream has passed a wait for semaphore `id` to reach the value.
void order_wait(Order *order, int stream, const BirStmt *stmt, int id, int64_t value);
// Stamps the stream's next instruction.
void order_issue(Order *order, int stream, bool is_transfer, Stamp *stamp);
// The instruction just issued will add to a semaphore. Fails if that could have satisfied an
// earlier wait in place of what the wait was taken to prove.
void order_signal(Order *order, const Stamp *stamp, const BirStmt *stmt, int id, int64_t increment);
void order_barrier(Order *order);
// What the stream knows so far, and how its partner's stream learns that.
void order_tell(const Order *order, int stream, Stamp *stamp);
void order_hear(Order *order, int stream, const Stamp *told);
// A stamp as the partner numbers the lanes. `mirrored` has a clock already.
void order_mirror(const Order *order, const Stamp *stamp, Stamp *mirrored);
