#include "bircodegen/bir/bir.h"

BirBlock *bir_block(const BirStmt *stmt, int index) {
  const BirBlock *blocks[][2] = {[BIR_LOOP] = {&stmt->loop.body},
                                 [BIR_WHILE] = {&stmt->repeat.test, &stmt->repeat.body},
                                 [BIR_BRANCH] = {&stmt->branch.on_true, &stmt->branch.on_false}};
  return index < 2 ? (BirBlock *)blocks[stmt->kind][index] : NULL;
}

static void collect(Context *context, const BirBlock *block, BirBlock *all) {
  FOR_EACH (stmt, *block) {
    PUSH(context, *all, *stmt);
    for (int i = 0; bir_block(*stmt, i); i++)
      collect(context, bir_block(*stmt, i), all);
  }
}

BirBlock bir_statements(Context *context, const BirBlock *block) {
  BirBlock all = {0};
  collect(context, block, &all);
  return all;
}

uint64_t bir_deciding_registers(const BirStmt *stmt) {
  if (stmt->kind == BIR_LOOP)
    return affine_registers(stmt->loop.axis->lb) | affine_registers(stmt->loop.axis->ub);
  return affine_registers(stmt->kind == BIR_WHILE ? stmt->repeat.condition.expr
                                                  : stmt->branch.condition.expr);
}
