#include "isel/cores/sides.h"

#include "penguin/cores/pair.h"
#include "penguin/nest.h"

const AffineExpr *core_side(Context *context) {
  return affine_modulo(context, affine_register(context, OWN_CORE_REGISTER), LOGICAL_CORE_SIZE);
}

Stmt *first_core_branch(Context *context, Function *function, const Location *location) {
  Stmt *stmt = stmt_create(context, function, STMT_BRANCH, location);
  stmt->branch.condition.predicate = (AffinePredicate){core_side(context), .is_equality = true};
  return stmt;
}

bool is_first_core_branch(const Stmt *stmt) {
  return stmt->kind == STMT_BRANCH && !stmt->branch.condition.tensor &&
         affine_registers(stmt->branch.condition.predicate.expr) >> OWN_CORE_REGISTER;
}

static bool is_for_one_core(Context *context, const Stmt *stmt) {
  bool writes_shared = false;
  if (stmt->kind == STMT_NEST) {
    FOR_EACH_STORE (store, stmt->nest)
      writes_shared |= tensor_is_shared(store->access->tensor) && !store->access->core_stride;
    return writes_shared && !nest_copied_tensor(stmt->nest);
  }
  if (stmt->kind != STMT_OP || calls_pair_kernel(stmt) || stmt->stands_for)
    return false;
  FOR_EACH (dst, stmt->op.dsts)
    writes_shared |= tensor_is_shared(*dst);
  return happens_once(stmt) || (writes_shared && !has_even_halves(context, stmt));
}

void confine_to_first_core(Context *context, Function *function, Block *block) {
  Block old = *block;
  Stmt *branch = NULL;
  *block = (Block){0};
  FOR_EACH (entry, old) {
    Stmt *stmt = *entry;
    if (!is_for_one_core(context, stmt)) {
      for (int i = 0; stmt->kind != STMT_OP && stmt_block(stmt, i); i++)
        confine_to_first_core(context, function, stmt_block(stmt, i));
      PUSH(context, *block, stmt);
      branch = NULL;
      continue;
    }
    if (!branch)
      PUSH(context, *block, branch = first_core_branch(context, function, stmt->location));
    PUSH(context, branch->branch.on_true, stmt);
  }
}
