// overlap_collectives: orders each block so that the engines, and the links, work side by side.
// Collectives are hidden behind nests, and the other engines' work goes ahead of the matmuls that
// can run beside it.
#include "penguin/nest/collectives.h"

enum { SMALL_BYTES = 1 << 18, LONG_SORT = 1024 };

static int64_t bytes_of(const LoopNest *nest, NodeKind kind) {
  int64_t bytes = 0;
  FOR_EACH (node, nest->nodes)
    bytes += node->kind == kind ? nest_volume(nest, node->axes) * dtype_bytes(node->dtype) : 0;
  return bytes;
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
  for (; to > 0 && at - to < REORDER_WINDOW && list[to - 1].stmt->kind == STMT_NEST &&
         !must_follow(&moved, &list[to - 1]);
       to--)
    matmuls += has_matmul(list[to - 1].stmt);
  int64_t written = bytes_of(moved.stmt->nest, NODE_STORE);
  bool frees_as_much = to > 0 && must_follow(&moved, &list[to - 1]) &&
                       written <= bytes_of(moved.stmt->nest, NODE_LOAD);
  if (!matmuls || (written > SMALL_BYTES && !frees_as_much) ||
      (to > 0 && is_long_sort(list[to - 1].stmt)))
    return;
  move_earlier(list, at, to);
}

static void overlap_block(Context *context, const Function *function, Block *block,
                          bool are_in_step, const CompileOptions *options) {
  Effects *list = NEW_ARRAY(context, Effects, block->count);
  for (int at = 0; at < block->count; at++) {
    list[at] = effects_of(context, function, block->items[at]);
    for (int i = 0; stmt_block(block->items[at], i); i++)
      overlap_block(context, function, stmt_block(block->items[at], i), are_in_step, options);
  }
  for (int at = 0; at < block->count; at++)
    hoist_past_matmuls(list, at);
  hide_collectives(context, list, block->count, are_in_step, options);
  for (int at = 0; at < block->count; at++)
    block->items[at] = list[at].stmt;
}

void overlap_collectives(Context *context, Function *function, const CompileOptions *options) {
  if (options->level > 0)
    overlap_block(context, function, &function->body, cores_keep_in_step(&function->body), options);
}
