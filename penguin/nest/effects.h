// What a statement reads and writes, for passes that reorder a block.
#pragma once

#include "penguin/nest.h"

// How far a statement may move. What moves lives longer, so this also bounds the cost in HBM.
enum { REORDER_WINDOW = 32 };

typedef struct Effects {
  Stmt *stmt;
  Tensors reads, writes;
} Effects;

Effects effects_of(Context *context, const Function *function, Stmt *stmt);
bool tensors_intersect(const Tensors *some, const Tensors *others);
// Whether one writes what the other reads or writes.
bool effects_conflict(const Effects *a, const Effects *b);
// Ops also keep their order among themselves, and nothing crosses control flow.
bool must_follow(const Effects *later, const Effects *earlier);
// Moves list[from] to the earlier place `to`.
void move_earlier(Effects *list, int from, int to);
static inline bool has_matmul(const Stmt *stmt) {
  return stmt->kind == STMT_NEST && nest_count(stmt->nest, NODE_CONTRACT);
}
