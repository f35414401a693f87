#include "bircodegen/sync/sync.h"

typedef struct Fencer {
  Context *context;
  Function *function;
  Sites sites;
  bool is_quiet; // nothing has run since the last barrier
} Fencer;

static void fence(Fencer *fencer, Block *block, const Location *location) {
  if (fencer->is_quiet)
    return;
  Stmt *barrier = stmt_create(fencer->context, fencer->function, STMT_INSTRUCTION, location);
  barrier->instruction = (IsaInstruction){OPCODE_ALL_ENGINE_BARRIER, ENGINE_ALL};
  PUSH(fencer->context, *block, barrier);
  fencer->is_quiet = true;
}

static void fence_block(Fencer *fencer, Block *block);

static void fence_control_flow(Fencer *fencer, const Site *site) {
  for (int i = 0; stmt_block(site->stmt, i) && !site->is_overlapped; i++) {
    fence_block(fencer, stmt_block(site->stmt, i));
    fence(fencer, stmt_block(site->stmt, i), site->stmt->location);
  }
  fencer->is_quiet = !site->is_overlapped;
}

static void fence_block(Fencer *fencer, Block *block) {
  Block old = *block;
  bool is_due = false;
  *block = (Block){0};
  FOR_EACH (item, old) {
    Stmt *stmt = *item;
    const Site *site = site_of(&fencer->sites, stmt);
    bool is_instruction = stmt->kind == STMT_INSTRUCTION;
    bool is_barrier = is_instruction && stmt->instruction.opcode == OPCODE_ALL_ENGINE_BARRIER;
    bool is_control = site->has_barrier && !is_instruction && stmt->kind != STMT_SCOPE;
    // Register loads in a row share the barrier after them.
    if (is_control || (is_due && !(is_instruction && site->has_barrier)))
      fence(fencer, block, stmt->location);
    if (is_control)
      fence_control_flow(fencer, site);
    else if (site->has_barrier && !is_instruction)
      fence_block(fencer, &stmt->scope);
    else if (site->first < site->end)
      fencer->is_quiet = is_barrier;
    PUSH(fencer->context, *block, stmt);
    is_due = site->has_barrier && stmt->kind != STMT_SCOPE;
  }
  if (is_due)
    fence(fencer, block, old.items[old.count - 1]->location);
}

void insert_barriers(Context *context, Function *function) {
  fence_block(&(Fencer){context, function, index_sites(context, function), true}, &function->body);
}
