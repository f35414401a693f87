// overlap_collectives: an engine runs in order, so one that waits for a collective's result holds
// up all its later work. This moves what does not need that result ahead of the wait. Likewise it
// puts the other engines' work ahead of the matmuls that can run beside it.
#include <string.h>

#include "penguin/nest.h"
#include "penguin/passes.h"

// How far ahead to look. What moves lives longer, so this also bounds the cost in HBM.
enum { WINDOW = 32, SMALL_BYTES = 1 << 18, LONG_SORT = 1024 };

typedef struct Effects {
  Stmt *stmt;
  Tensors reads, writes;
} Effects;

static bool is_exchange(const Stmt *stmt) {
  return stmt->kind == STMT_OP && stmt->op.kind == OP_EXCHANGE;
}

static Effects effects_of(Context *context, const Function *function, Stmt *stmt) {
  Effects effects = {stmt};
  if (stmt->kind == STMT_OP)
    return (Effects){stmt, stmt->op.srcs, stmt->op.dsts};
  if (stmt->kind != STMT_NEST)
    return effects;
  FOR_EACH (node, stmt->nest->nodes)
    if (node->kind == NODE_LOAD)
      PUSH(context, effects.reads, node->access->tensor);
  FOR_EACH_STORE (store, stmt->nest)
    PUSH(context, effects.writes, store->access->tensor);
  FOR_EACH (order, function->orders)
    if (tensors_contain(&effects.writes, order->after))
      PUSH(context, effects.reads, order->before);
  return effects;
}

static bool intersect(const Tensors *some, const Tensors *others) {
  FOR_EACH (one, *some)
    if (tensors_contain(others, *one))
      return true;
  return false;
}

// Ops keep their order among themselves, and nothing crosses control flow.
static bool must_follow(const Effects *later, const Effects *earlier) {
  StmtKind a = later->stmt->kind, b = earlier->stmt->kind;
  if ((a != STMT_NEST && a != STMT_OP) || (b != STMT_NEST && b != STMT_OP))
    return true;
  return (a == STMT_OP && b == STMT_OP) || intersect(&later->reads, &earlier->writes) ||
         intersect(&later->writes, &earlier->reads) || intersect(&later->writes, &earlier->writes);
}

// Gathers behind the collective at list[0] the statements that depend on it in no way.
static void gather_independent(Effects *list, int count) {
  int gathered = 1;
  for (int at = 1; at < count && at <= WINDOW; at++) {
    bool is_free = !intersect(&list[at].reads, &list[0].writes) &&
                   !intersect(&list[at].writes, &list[0].reads);
    for (int passed = gathered; is_free && passed < at; passed++)
      is_free = !must_follow(&list[at], &list[passed]);
    if (!is_free)
      continue;
    Effects moved = list[at];
    memmove(&list[gathered + 1], &list[gathered], (at - gathered) * sizeof *list);
    list[gathered++] = moved;
  }
}

static int64_t bytes_of(const LoopNest *nest, NodeKind kind) {
  int64_t bytes = 0;
  FOR_EACH (node, nest->nodes)
    bytes += node->kind == kind ? nest_volume(nest, node->axes) * dtype_bytes(node->dtype) : 0;
  return bytes;
}

static bool has_matmul(const Stmt *stmt) {
  return stmt->kind == STMT_NEST && nest_count(stmt->nest, NODE_CONTRACT);
}

// Its users had better wait until GpSimd has had the time of some matmuls for it.
static bool is_long_sort(const Stmt *stmt) {
  return stmt->kind == STMT_NEST && nest_count(stmt->nest, NODE_ARGSORT) &&
         nest_volume(stmt->nest, nest_along(stmt->nest, NODE_ARGSORT)) >= LONG_SORT;
}

// Moves a nest without a matmul ahead of those that it does not need, unless more would then be
// kept meanwhile.
static void hoist_past_matmuls(Effects *list, int at) {
  const Effects moved = list[at];
  if (moved.stmt->kind != STMT_NEST || has_matmul(moved.stmt) ||
      nest_copied_tensor(moved.stmt->nest))
    return;
  int to = at, matmuls = 0;
  for (; to > 0 && at - to < WINDOW && list[to - 1].stmt->kind == STMT_NEST &&
         !must_follow(&moved, &list[to - 1]);
       to--)
    matmuls += has_matmul(list[to - 1].stmt);
  int64_t written = bytes_of(moved.stmt->nest, NODE_STORE);
  bool frees_as_much = to > 0 && must_follow(&moved, &list[to - 1]) &&
                       written <= bytes_of(moved.stmt->nest, NODE_LOAD);
  if (!matmuls || (written > SMALL_BYTES && !frees_as_much) ||
      (to > 0 && is_long_sort(list[to - 1].stmt)))
    return;
  memmove(&list[to + 1], &list[to], (at - to) * sizeof *list);
  list[to] = moved;
}

static void overlap_block(Context *context, const Function *function, Block *block) {
  Effects *list = NEW_ARRAY(context, Effects, block->count);
  for (int at = 0; at < block->count; at++) {
    list[at] = effects_of(context, function, block->items[at]);
    for (int i = 0; stmt_block(block->items[at], i); i++)
      overlap_block(context, function, stmt_block(block->items[at], i));
  }
  for (int at = 0; at < block->count; at++)
    hoist_past_matmuls(list, at);
  for (int at = 0; at < block->count; at++) {
    if (is_exchange(list[at].stmt))
      gather_independent(&list[at], block->count - at);
    block->items[at] = list[at].stmt;
  }
}

void overlap_collectives(Context *context, Function *function, const CompileOptions *options) {
  if (options->level > 0)
    overlap_block(context, function, &function->body);
}
