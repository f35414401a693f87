// divide_work: gives each core of a pair half of every nest that is worth halving, and decides
// which tensors they share. A tensor stays a core's own if both compute all of it, or if each
// touches only its own part; it may then stay in SBUF.
#include "penguin/cores/halves.h"
#include "penguin/cores/pair.h"
#include "penguin/cores/tasks.h"
#include "penguin/nest/errors.h"
#include "support/cost.h"

#include <math.h>

enum { GUESSED_TRIPS = 8 }; // of a loop that has no bound

static bool is_donated_copy(const Function *function, const LoopNest *copy) {
  FOR_EACH (alias, function->aliases)
    if (alias->input == nest_copied_tensor(copy) &&
        alias->output == nest_store(copy)->access->tensor)
      return true;
  return false;
}

// For work that takes as long as reading its source. Counts what halving saves.
static Workers plan_stream(WorkDivision *self, const Tensor *source, double trips) {
  const Target *target = self->options->target;
  double ns = dma_stream_ns(target, (double)tensor_bytes(source));
  double saved_ns = ns / LOGICAL_CORE_SIZE - meeting_ns(target);
  if (saved_ns <= 0)
    return BOTH_ALIKE;
  self->saved_ns += saved_ns * trips;
  return EACH_HALF;
}

// A whole copy stays one, so that the allocator may drop it. join_cores halves those that are left.
static void plan_copy(WorkDivision *self, Task task) {
  if (!is_donated_copy(self->function, task.nest))
    task.workers = plan_stream(self, nest_copied_tensor(task.nest), task.trips);
  PUSH(self->context, self->tasks, task);
}

// Under a branch a collective may meet another statement, so only its size may decide who runs it.
static Workers plan_op(WorkDivision *self, const Stmt *op, double trips, bool is_in_branch) {
  if (calls_pair_kernel(op)) {
    self->saved_ns = INFINITY; // it cannot run without the second core
    return EACH_HALF;
  }
  if (has_even_halves(self->context, op))
    return op->op.kind == OP_EXCHANGE ? EACH_HALF : plan_stream(self, op->op.srcs.items[0], trips);
  return happens_once(op) || (is_in_branch && op->op.kind == OP_EXCHANGE) ? FIRST_ALONE
                                                                          : BOTH_ALIKE;
}

static double trips_of(const Stmt *stmt) {
  if (stmt->kind == STMT_LOOP)
    return (double)stmt->loop.axis->ub->range.high;
  if (stmt->kind == STMT_WHILE)
    return stmt->repeat.expected_trips < 0 ? GUESSED_TRIPS : (double)stmt->repeat.expected_trips;
  return 1;
}

static void plan_block(WorkDivision *self, const Block *block, double trips, bool is_in_branch) {
  FOR_EACH (entry, *block) {
    Stmt *stmt = *entry;
    Task task = {stmt, stmt->kind == STMT_NEST ? stmt->nest : NULL, .trips = trips};
    if (task.nest) {
      (nest_copied_tensor(task.nest) ? plan_copy : plan_nest_tasks)(self, task);
      continue;
    }
    task.workers = stmt->kind == STMT_OP ? plan_op(self, stmt, trips, is_in_branch) : BOTH_ALIKE;
    PUSH(self->context, self->tasks, task);
    for (int i = 0; stmt->kind != STMT_OP && stmt_block(stmt, i); i++)
      plan_block(self, stmt_block(stmt, i), trips * trips_of(stmt),
                 is_in_branch || stmt->kind == STMT_BRANCH);
  }
}

static void note_access(WorkDivision *self, const Tensor *tensor, int64_t run, bool divides) {
  Ownership *owner = ownership_of(self, tensor);
  owner->is_divided |= divides;
  owner->is_crossed |= !run || tensor_bytes(tensor) % (LOGICAL_CORE_SIZE * run) ||
                       run % dtype_bytes(tensor->dtype) || (owner->run && owner->run != run);
  owner->run = owner->run ? owner->run : run;
}

static void note_accesses(WorkDivision *self, const Task *task) {
  const Stmt *stmt = task->stmt;
  bool divides = task->workers != BOTH_ALIKE;
  if (task->nest) {
    FOR_EACH (node, task->nest->nodes)
      if (node->kind == NODE_LOAD || node->kind == NODE_STORE)
        note_access(self, node->access->tensor, owned_run(task->nest, node),
                    divides && node->kind == NODE_STORE);
  } else if (stmt->kind == STMT_OP) {
    FOR_EACH (src, stmt->op.srcs)
      note_access(self, *src, 0, false);
    FOR_EACH (dst, stmt->op.dsts)
      note_access(self, *dst, 0, divides);
  } else if (stmt->kind != STMT_LOOP) {
    const Condition *test =
        stmt->kind == STMT_WHILE ? &stmt->repeat.condition : &stmt->branch.condition;
    note_access(self, test->tensor, 0, false);
  }
}

static bool is_external(const Tensor *tensor) {
  return tensor->kind != TENSOR_INTERNAL && tensor->kind != TENSOR_SPLAT;
}

static bool must_share(WorkDivision *self, const Tensor *tensor) {
  const Ownership *owner = ownership_of(self, tensor);
  return is_external(tensor) || (owner->is_divided && owner->is_crossed);
}

static bool writes_shared(WorkDivision *self, const Task *task) {
  bool is_shared = false;
  if (task->nest) {
    FOR_EACH_STORE (store, task->nest)
      is_shared |= must_share(self, store->access->tensor);
  } else if (task->stmt->kind == STMT_OP) {
    FOR_EACH (dst, task->stmt->op.dsts)
      is_shared |= must_share(self, *dst);
  }
  return is_shared;
}

// Both cores must not write one place. Returns whether a task has changed, and so maybe a tensor.
static bool settle_writers(WorkDivision *self) {
  self->tensors.count = 0;
  FOR_EACH (task, self->tasks)
    note_accesses(self, task);
  bool has_changed = false;
  FOR_EACH (task, self->tasks) {
    if (task->workers != BOTH_ALIKE || !writes_shared(self, task))
      continue;
    bool halves = task->nest ? nest_copied_tensor(task->nest) || force_halves(self, task)
                             : has_even_halves(self->context, task->stmt);
    task->workers = halves ? EACH_HALF : FIRST_ALONE;
    has_changed = true;
  }
  return has_changed;
}

// Work for the first core alone lies in a branch, which stops its engines.
static double fences_ns(const WorkDivision *self) {
  double fences = 0;
  FOR_EACH (task, self->tasks)
    if (task->workers == FIRST_ALONE &&
        (task == self->tasks.items || task[-1].workers != FIRST_ALONE))
      fences += task->trips;
  return fences * dma_delay_ns(self->options->target);
}

static bool is_compact(WorkDivision *self, const Tensor *tensor) {
  return ownership_of(self, tensor)->is_divided && !must_share(self, tensor);
}

static void place_tensors(WorkDivision *self) {
  FOR_EACH (task, self->tasks)
    for (int i = 0; task->nest && i < task->nest->nodes.count; i++) {
      const Node *node = &task->nest->nodes.items[i];
      if (node_has_access(node) && node->access->tensor && is_compact(self, node->access->tensor))
        access_compact(node->access);
    }
  FOR_EACH (tensor, self->function->tensors) {
    if (must_share(self, *tensor))
      set_flag(self->context, &(*tensor)->attributes, "shared");
    else if (is_compact(self, *tensor))
      (*tensor)->shape = (Shape){1, {tensor_elements(*tensor) / LOGICAL_CORE_SIZE}};
  }
}

// Takes the tasks of a block from `next` on, and returns the one after them.
static const Task *rebuild(const WorkDivision *self, Block *block, const Task *next) {
  const Task *end = self->tasks.items + self->tasks.count;
  Block old = *block;
  *block = (Block){0};
  FOR_EACH (entry, old) {
    Stmt *stmt = *entry;
    if (stmt->kind != STMT_NEST) {
      PUSH(self->context, *block, stmt);
      next++;
    }
    for (; next < end && next->stmt == stmt; next++) {
      Stmt *piece = stmt_create(self->context, self->function, STMT_NEST, stmt->location);
      piece->nest = next->nest;
      PUSH(self->context, *block, piece);
    }
    for (int i = 0; stmt->kind != STMT_OP && stmt_block(stmt, i); i++)
      next = rebuild(self, stmt_block(stmt, i), next);
  }
  return next;
}

static void define_side(const WorkDivision *self) {
  bool is_read = false;
  FOR_EACH (task, self->tasks)
    is_read |= task->nest && nest_find_load(task->nest, self->side, 0) >= 0;
  if (!is_read)
    return;
  Stmt *stmt =
      stmt_create(self->context, self->function, STMT_OP, self->tasks.items->stmt->location);
  stmt->op.kind = OP_CORE_ID;
  PUSH(self->context, stmt->op.dsts, self->side);
  set_flag(self->context, &stmt->op.attributes, WITHIN_PAIR);
  Block body = {0};
  PUSH(self->context, body, stmt);
  FOR_EACH (other, self->function->body)
    PUSH(self->context, body, *other);
  self->function->body = body;
}

void divide_work(Context *context, Function *function, const CompileOptions *options) {
  if (options->lnc < LOGICAL_CORE_SIZE)
    return;
  if (function->cores > MAX_CORES / LOGICAL_CORE_SIZE)
    fail(context, NULL, NCC_TOO_MANY_CORES,
         "the model has %d devices, and at most %d cores can be simulated; give --lnc 1",
         function->cores, MAX_CORES);
  set_flag(context, &function->attributes, PAIRED);
  WorkDivision self = {context, function, options,
                       tensor_create(context, function, "side", DTYPE_U32, &(Shape){0})};
  plan_block(&self, &function->body, 1, false);

  while (self.saved_ns > 0 && settle_writers(&self)) {
  }
  if (self.saved_ns <= fences_ns(&self)) {
    set_flag(context, &function->attributes, UNDIVIDED);
    self.tasks.count = self.tensors.count = 0;
  } else {
    rebuild(&self, &function->body, self.tasks.items);
    define_side(&self);
  }
  place_tensors(&self);
}
