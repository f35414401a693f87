#include "penguin/nest/effects.h"

#include <string.h>

Effects effects_of(Context *context, const Function *function, Stmt *stmt) {
  Effects effects = {stmt};
  if (stmt->kind == STMT_OP) {
    effects.writes = stmt->op.dsts;
    FOR_EACH (src, stmt->op.srcs)
      PUSH(context, effects.reads, *src);
  } else if (stmt->kind == STMT_NEST) {
    FOR_EACH (node, stmt->nest->nodes)
      if (node->kind == NODE_LOAD)
        PUSH(context, effects.reads, node->access->tensor);
    FOR_EACH_STORE (store, stmt->nest)
      PUSH(context, effects.writes, store->access->tensor);
  }
  FOR_EACH (order, function->orders)
    if (tensors_contain(&effects.writes, order->after))
      PUSH(context, effects.reads, order->before);
  return effects;
}

bool tensors_intersect(const Tensors *some, const Tensors *others) {
  FOR_EACH (one, *some)
    if (tensors_contain(others, *one))
      return true;
  return false;
}

bool effects_conflict(const Effects *a, const Effects *b) {
  return tensors_intersect(&a->reads, &b->writes) || tensors_intersect(&a->writes, &b->reads) ||
         tensors_intersect(&a->writes, &b->writes);
}

bool must_follow(const Effects *later, const Effects *earlier) {
  StmtKind a = later->stmt->kind, b = earlier->stmt->kind;
  if ((a != STMT_NEST && a != STMT_OP) || (b != STMT_NEST && b != STMT_OP))
    return true;
  return (a == STMT_OP && b == STMT_OP) || effects_conflict(later, earlier);
}

void move_earlier(Effects *list, int from, int to) {
  Effects moved = list[from];
  memmove(&list[to + 1], &list[to], (from - to) * sizeof *list);
  list[to] = moved;
}
