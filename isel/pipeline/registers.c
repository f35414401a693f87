// A register load on every sequencer needs a barrier, which stops all overlap. One whose value only
// the next instruction uses runs on that instruction's engine or queue alone.
#include "isel/pipeline/pipeline.h"

typedef uint64_t RegisterSet;

static RegisterSet read_by(Stmt *stmt) {
  switch (stmt->kind) {
  case STMT_INSTRUCTION: return isa_registers(&stmt->instruction);
  case STMT_LOOP:
    return affine_registers(stmt->loop.axis->lb) | affine_registers(stmt->loop.axis->ub);
  case STMT_WHILE: return affine_registers(stmt->repeat.condition.predicate.expr);
  case STMT_BRANCH: return affine_registers(stmt->branch.condition.predicate.expr);
  default: return 0;
  }
}

// Empty unless the statement is a register load on every sequencer.
static RegisterSet loaded_by(const Stmt *stmt) {
  const IsaInstruction *isa = &stmt->instruction;
  if (stmt->kind != STMT_INSTRUCTION || isa->opcode != OPCODE_REGISTER_LOAD ||
      isa->engine != ENGINE_ALL)
    return 0;
  return (RegisterSet)1 << (unsigned)isa->attributes.reg.reg % REGISTER_COUNT;
}

static bool does_work(const Stmt *stmt) {
  return stmt->kind == STMT_INSTRUCTION && stmt->instruction.engine != ENGINE_ALL &&
         stmt->instruction.out_count > 0;
}

// The registers that are read anywhere but by an instruction just after their loads.
static RegisterSet find_shared(const Block *block) {
  RegisterSet shared = 0, fresh = 0;
  FOR_EACH (stmt, *block) {
    shared |= read_by(*stmt) & ~(does_work(*stmt) ? fresh : 0);
    fresh = loaded_by(*stmt) ? fresh | loaded_by(*stmt) : 0;
    for (int i = 0; stmt_block(*stmt, i); i++)
      shared |= find_shared(stmt_block(*stmt, i));
  }
  return shared;
}

static void narrow_in(const Block *block, RegisterSet shared) {
  const Stmt *user = NULL;
  for (int at = block->count - 1; at >= 0; at--) {
    Stmt *stmt = block->items[at];
    for (int i = 0; stmt_block(stmt, i); i++)
      narrow_in(stmt_block(stmt, i), shared);
    if (user && loaded_by(stmt) & ~shared)
      stmt->instruction.engine = user->instruction.engine;
    else
      user = does_work(stmt) ? stmt : NULL;
  }
}

void narrow_register_loads(const Function *function) {
  narrow_in(&function->body, find_shared(&function->body));
}
