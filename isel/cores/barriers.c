// A core barrier names a tensor, and on each core follows all earlier uses of its addresses and
// precedes all later ones. It holds up nothing else. One goes before each statement that touches
// shared addresses that an earlier one has, if either writes: so also where addresses are reused.
// Within one statement the cores keep apart by themselves, and so they do in a kernel for both.
#include "isel/cores/sides.h"
#include "isel/select/exchange.h"
#include "penguin/cores/pair.h"
#include "support/isa_table.h"

typedef struct SharedUse {
  Tensor *tensor;
  int64_t start, end;
  bool is_write, is_first_cores;
} SharedUse;

typedef VECTOR(SharedUse) SharedUses;

typedef struct Orderer {
  Context *context;
  Function *function;
  bool *may_change; // by tensor id: it is shared, and something writes its addresses
  CoreGroups pairs;
  Engine engine;
  SharedUses pending; // since the last barrier on their addresses
} Orderer;

static void add_touch(Context *context, SharedUses *touches, SharedUse touch) {
  FOR_EACH (known, *touches) {
    if (known->tensor == touch.tensor && known->start == touch.start && known->end == touch.end) {
      known->is_write |= touch.is_write;
      known->is_first_cores &= touch.is_first_cores;
      return;
    }
  }
  PUSH(context, *touches, touch);
}

static void find_touches(const Orderer *self, Stmt *stmt, bool is_first_cores,
                         SharedUses *touches) {
  for (int i = 0; stmt_block(stmt, i); i++)
    FOR_EACH (inner, *stmt_block(stmt, i))
      find_touches(self, *inner, is_first_cores || is_first_core_branch(stmt), touches);
  if (stmt->kind != STMT_INSTRUCTION)
    return;
  const IsaInstruction *isa = &stmt->instruction;
  FOR_EACH_ACCESS (pattern, i, isa) {
    Tensor *tensor = self->function->tensors.items[pattern->tensor];
    int64_t start = tensor->placement.address;
    if (self->may_change[tensor->id])
      add_touch(self->context, touches,
                (SharedUse){tensor, start, start + tensor_bytes(tensor), i >= isa->in_count,
                            is_first_cores});
  }
}

static bool needs_barrier(const Orderer *self, const SharedUse *touch) {
  FOR_EACH (earlier, self->pending)
    if (earlier->start < touch->end && touch->start < earlier->end &&
        (earlier->is_write || touch->is_write) &&
        !(earlier->is_first_cores && touch->is_first_cores))
      return true;
  return false;
}

static void add_barrier(Orderer *self, Block *block, const SharedUse *touch,
                        const Location *location) {
  Stmt *barrier = stmt_create(self->context, self->function, STMT_INSTRUCTION, location);
  barrier->instruction = (IsaInstruction){
      OPCODE_CORE_BARRIER, self->engine, .attributes.collective.groups = self->pairs,
      .out_count = 1, .outs = whole_tensors(self->context, &touch->tensor, 1, DTYPE_NONE)};
  PUSH(self->context, *block, barrier);
  for (int i = 0; i < self->pending.count; i++) {
    SharedUse *earlier = &self->pending.items[i], above = *earlier;
    if (earlier->end <= touch->start || touch->end <= earlier->start)
      continue;
    above.start = touch->end;
    earlier->end = touch->start;
    if (earlier->start >= earlier->end)
      self->pending.items[i--] = self->pending.items[--self->pending.count];
    if (above.start < above.end)
      PUSH(self->context, self->pending, above);
  }
}

// Barriers run in order, and a statement reads before it writes.
static void add_barriers(Orderer *self, Block *block, const SharedUses *touches,
                         const Location *location) {
  for (int writes = 0; writes < 2; writes++)
    FOR_EACH (touch, *touches)
      if (touch->is_write == writes && needs_barrier(self, touch))
        add_barrier(self, block, touch, location);
}

static void add_pending(Orderer *self, const SharedUses *touches) {
  FOR_EACH (touch, *touches)
    add_touch(self->context, &self->pending, *touch);
}

static void order_block(Orderer *self, Block *block);

// Whatever it holds may have run, or not, both before each of its blocks and by its end.
static void order_within(Orderer *self, Stmt *stmt, const SharedUses *touches) {
  if (stmt->kind != STMT_BRANCH)
    add_pending(self, touches);
  SharedUses before = self->pending;
  for (int i = 0; stmt_block(stmt, i); i++) {
    self->pending = (SharedUses){0};
    FOR_EACH (touch, before)
      PUSH(self->context, self->pending, *touch);
    order_block(self, stmt_block(stmt, i));
  }
  self->pending = before;
}

// A core redoes one nest by its own verdict. The model's own rare branches may hold more.
static bool may_be_redo(const Branch *branch) {
  return branch->is_rare && !branch->on_false.count && branch->on_true.count == 1 &&
         branch->on_true.items[0]->kind == STMT_SCOPE;
}

// Whether both cores take the same way through it, so that they can meet inside.
static bool is_common_control(const Stmt *stmt) {
  if (stmt->kind == STMT_BRANCH)
    return !may_be_redo(&stmt->branch) && !is_first_core_branch(stmt);
  return stmt->kind == STMT_WHILE || stmt->kind == STMT_LOOP;
}

static void order_block(Orderer *self, Block *block) {
  Block old = *block;
  *block = (Block){0};
  FOR_EACH (entry, old) {
    Stmt *stmt = *entry;
    SharedUses touches = {0};
    find_touches(self, stmt, false, &touches);
    if (stmt->kind != STMT_BRANCH || !is_common_control(stmt))
      add_barriers(self, block, &touches, stmt->location);
    if (is_common_control(stmt))
      order_within(self, stmt, &touches);
    add_pending(self, &touches);
    if (!calls_pair_kernel(stmt)) {
      PUSH(self->context, *block, stmt);
      continue;
    }
    while (++entry < old.items + old.count && !calls_pair_kernel(*entry))
      PUSH(self->context, *block, *entry);
  }
}

// A barrier on its stream would wait until it has landed.
static bool has_collective(const Block *block) {
  FOR_EACH (entry, *block) {
    if ((*entry)->kind == STMT_INSTRUCTION && (*entry)->instruction.opcode == OPCODE_COLLECTIVE)
      return true;
    for (int i = 0; stmt_block(*entry, i); i++)
      if (has_collective(stmt_block(*entry, i)))
        return true;
  }
  return false;
}

void order_shared_accesses(Context *context, Function *function) {
  int *cores = NEW_ARRAY(context, int, function->cores);
  for (int core = 0; core < function->cores; core++)
    cores[core] = core;
  Orderer self = {context,
                  function,
                  NEW_ARRAY(context, bool, function->tensors.count),
                  {function->cores / LOGICAL_CORE_SIZE, LOGICAL_CORE_SIZE, cores},
                  has_collective(&function->body) ? ENGINE_SYNC : ENGINE_COLLECTIVE};
  FOR_EACH (tensor, function->tensors)
    self.may_change[(*tensor)->id] = tensor_is_shared(*tensor) && (*tensor)->kind != TENSOR_INPUT &&
                                     (*tensor)->kind != TENSOR_CONSTANT;
  FOR_EACH (alias, function->aliases)
    self.may_change[alias->input->id] = true;
  order_block(&self, &function->body);
}
