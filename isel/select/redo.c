// Exact values at the speed of shortcuts that are right only for usual data: a transpose or a
// diagonal matmul that spreads NaN and infinity, and the quick forms of guarded nodes.
//
// A run of nests is selected twice. The first copy takes the shortcuts, and keeps witnesses of any
// that went wrong. One branch after it reads them, and the second copy, which takes none, computes
// the run's results again. A branch stops all engines, so runs are long; where it would cost more
// than it saves, only the second copy is emitted.
//
// The first copy also skips the scores that a finite mask hides. A row whose maximum is so low that
// they would count is witnessed in the same way.
#include <math.h>

#include "isel/select/search.h"
#include "isel/select/verdict.h"
#include "penguin/nest/edit.h"
#include "penguin/nest/errors.h"
#include "penguin/nest/plan.h"
#include "penguin/nest/terms.h"
#include "penguin/nest/uses.h"

// Matmuls of this much time hide their branch, and a longer run would only repeat more.
static const double LONGEST_RUN_NS = 2e6;
// A branch waits for a store, a load and the engines, and then the next nest starts cold.
enum { BRANCH_LATENCIES = 4 };
// What a run reads must last until its branch, so it also ends once that holds this much HBM.
static const int64_t MOST_HELD_BYTES = INT64_C(64) << 20;

// A mark holds the number of the run that it is true of.
typedef struct Marks {
  int is_read, is_doubtful;
  Tensor *twin; // takes the second copy's values, so that the first's can die early
} Marks;

struct Redo {
  Context *context;
  Function *function;
  const CompileOptions *options;
  CompileOptions careful;
  Uses uses;
  Marks *marks;      // by Tensor.id
  int run, position; // of the run's first nest among uses.sites
};

typedef struct Member {
  Stmt *stmt;
  const LoopNest *nest, *in_full;
  bool is_hasty;    // it takes shortcuts
  bool is_repeated; // in the second copy
  bool needs_plan;  // its schedule does not suit the second copy
} Member;

typedef struct NestRun {
  VECTOR(Member) members;
  double ns, saved_ns;
  int64_t held_bytes; // of earlier results that only the second copy still needs
} NestRun;

Redo *redo_create(Context *context, Function *function, const CompileOptions *options) {
  Redo redo = {context, function, options, *options};
  if (options->transposes == TRANSPOSES_WATCHED && !options->target->has_exact_transpose)
    redo.careful.transposes = TRANSPOSES_AVOIDED;
  redo.careful.visits_hidden_terms = true;
  redo.careful.avoids_zero_weights = true;
  redo.careful.searches_for_nan = true;
  redo.careful.plans = plan_cache_create(context);
  redo.uses = uses_find(context, function);
  redo.marks = NEW_ARRAY(context, Marks, function->tensors.count);
  return context_copy(context, &redo, 1, sizeof redo);
}

static Marks *marks_of(const Redo *redo, const Node *node) {
  return &redo->marks[node->access->tensor->id];
}

static bool has_own_shortcut(const LoopNest *nest, const Node *node) {
  return node_is_guarded(nest, node) || is_sum_of_taps(nest, node) ||
         is_search_for_extreme(nest, node);
}

// Other than transposes.
static bool has_shortcuts(const LoopNest *nest) {
  FOR_EACH (node, nest->nodes) {
    if (has_own_shortcut(nest, node))
      return true;
  }
  return false;
}

static bool may_transpose(const Node *node) {
  return node->kind == NODE_CONTRACT || (node->kind == NODE_MAP && node->op == SCALAR_AS_OPERAND);
}

static bool has_operands(const LoopNest *nest) {
  FOR_EACH (node, nest->nodes) {
    if (may_transpose(node))
      return true;
  }
  return false;
}

// Marks the nodes that could be spoilt: by an access, or with `by_shortcuts` by those too.
static void mark_doubtful(const Redo *redo, const LoopNest *nest, bool by_shortcuts,
                          bool *doubtful) {
  FOR_EACH (node, nest->nodes) {
    bool is_access = node->kind == NODE_LOAD || node->kind == NODE_STORE;
    doubtful[node - nest->nodes.items] =
        is_access ? marks_of(redo, node)->is_doubtful == redo->run
                  : by_shortcuts && (may_transpose(node) || has_own_shortcut(nest, node));
  }
  nest_mark_dependents(nest, doubtful);
}

// The second copy must find what the first one read, and write all the places that it wrote.
static bool can_repeat(const Redo *redo, const LoopNest *nest) {
  bool doubtful[NEST_MAX_NODES];
  mark_doubtful(redo, nest, true, doubtful);
  FOR_EACH_STORE (store, nest) {
    if (marks_of(redo, store)->is_read == redo->run ||
        (store->arg_count > 1 && doubtful[store->args[1]]))
      return false;
  }
  return !nest_overwrites_input(nest);
}

static void add_member(Redo *redo, NestRun *run, Stmt *stmt) {
  const LoopNest *nest = stmt->nest;
  Member member = {stmt, nest, nest_in_full(redo->context, nest, redo->options)};
  bool avoids = redo->careful.transposes != redo->options->transposes;
  if ((avoids && has_operands(nest)) || has_shortcuts(nest) || nest_hides_by_shift(nest)) {
    double hasty_ns = nest_price(redo->context, nest, redo->options);
    double careful_ns = nest_price(redo->context, member.in_full, &redo->careful);
    member.needs_plan = !isfinite(careful_ns);
    member.is_hasty = member.needs_plan || hasty_ns < careful_ns || member.in_full != nest;
    run->ns += hasty_ns;
    run->saved_ns += member.needs_plan ? INFINITY : fmax(0, careful_ns - hasty_ns);
  }
  bool doubtful[NEST_MAX_NODES];
  mark_doubtful(redo, nest, false, doubtful);
  member.is_repeated = member.is_hasty;
  FOR_EACH_STORE (store, nest)
    member.is_repeated |= doubtful[store - nest->nodes.items];
  FOR_EACH (node, nest->nodes) {
    if (node->kind == NODE_LOAD)
      marks_of(redo, node)->is_read = redo->run;
    else if (node->kind == NODE_STORE && member.is_repeated)
      marks_of(redo, node)->is_doubtful = redo->run;
  }
  PUSH(redo->context, run->members, member);
}

// The results of nests before the run that the nest at `position` is the last to read.
static int64_t bytes_last_read(const Redo *redo, const LoopNest *nest, int position) {
  int64_t bytes = 0;
  FOR_EACH (node, nest->nodes) {
    const Tensor *tensor = node->kind == NODE_LOAD ? node->access->tensor : NULL;
    if (!tensor || tensor->kind != TENSOR_INTERNAL ||
        nest_find_load(nest, tensor, 0) != node - nest->nodes.items)
      continue;
    const NestUses *uses = uses_of(&redo->uses, tensor);
    if (uses->writers.count && uses->writers.items[0]->position < redo->position &&
        uses->readers.items[uses->readers.count - 1]->position == position)
      bytes += tensor_bytes(tensor);
  }
  return bytes;
}

static NestRun find_run(Redo *redo, Stmt *const *stmts, int count) {
  NestRun run = {0};
  redo->run++;
  if (!can_repeat(redo, stmts[0]->nest)) {
    add_member(redo, &run, stmts[0]);
    run.saved_ns = 0;
    return run;
  }
  for (int i = 0; i < count && run.ns < LONGEST_RUN_NS && run.held_bytes < MOST_HELD_BYTES; i++) {
    if (stmts[i]->kind != STMT_NEST || !can_repeat(redo, stmts[i]->nest))
      break;
    add_member(redo, &run, stmts[i]);
    run.held_bytes += bytes_last_read(redo, stmts[i]->nest, redo->position + i);
  }
  return run;
}

static bool are_in_run(const Redo *redo, const NestRun *run, const NestSites *sites) {
  FOR_EACH (site, *sites) {
    int member = (*site)->position - redo->position;
    if (member < 0 || member >= run->members.count)
      return false;
  }
  return true;
}

static bool is_local(const Redo *redo, const NestRun *run, const Tensor *tensor) {
  const NestUses *uses = uses_of(&redo->uses, tensor);
  return tensor->kind == TENSOR_INTERNAL && !uses->is_pinned &&
         are_in_run(redo, run, &uses->writers) && are_in_run(redo, run, &uses->readers);
}

// The second copy computes the run's intermediates again too, or they would have to be kept for it.
static void give_twins(Redo *redo, NestRun *run) {
  for (int i = run->members.count - 1; i >= 0; i--) {
    Member *member = &run->members.items[i];
    FOR_EACH_STORE (store, member->nest)
      member->is_repeated |= marks_of(redo, store)->twin != NULL;
    FOR_EACH (node, member->nest->nodes) {
      if (!member->is_repeated || node->kind != NODE_LOAD || marks_of(redo, node)->twin)
        continue;
      const Tensor *tensor = node->access->tensor;
      if (is_local(redo, run, tensor))
        marks_of(redo, node)->twin = tensor_create(redo->context, redo->function, tensor->name,
                                                   tensor->dtype, &tensor->shape);
    }
  }
}

static Tensors select_member(const Redo *redo, Stmt *stmt, const CompileOptions *options) {
  Usage usage = select_nest(redo->context, redo->function, stmt, options);
  if (usage.is_illegal)
    fail(redo->context, stmt->location, NCC_NO_TILING,
         "this loop nest's tiles are too large for an instruction; make them smaller");
  return usage.witnesses;
}

static Stmt *select_carefully(const Redo *redo, const Member *member) {
  Stmt *stmt = stmt_create(redo->context, redo->function, STMT_NEST, member->stmt->location);
  stmt->nest = nest_clone(redo->context, member->in_full);
  FOR_EACH (node, stmt->nest->nodes) {
    if ((node->kind == NODE_LOAD || node->kind == NODE_STORE) && marks_of(redo, node)->twin)
      node->access->tensor = marks_of(redo, node)->twin;
  }
  if (member->needs_plan)
    nest_plan(redo->context, stmt->nest, &redo->careful);
  select_member(redo, stmt, &redo->careful);
  return stmt;
}

static void select_twice(Redo *redo, NestRun *run, Block *selected) {
  Verdict verdict = {redo->context, redo->function};
  FOR_EACH (member, run->members) {
    const CompileOptions *options = member->is_hasty ? redo->options : &redo->careful;
    Tensors witnesses = select_member(redo, member->stmt, options);
    verdict_hear(&verdict, member->stmt, &witnesses);
    PUSH(redo->context, *selected, member->stmt);
  }
  if (!verdict.record)
    return;
  Block *again = verdict_branch(&verdict, selected);
  give_twins(redo, run);
  FOR_EACH (member, run->members) {
    if (member->is_repeated)
      PUSH(redo->context, *again, select_carefully(redo, member));
  }
}

int select_run(Redo *redo, Stmt *const *stmts, int count, Block *selected) {
  const Target *target = redo->options->target;
  NestRun run = find_run(redo, stmts, count);
  if (run.saved_ns > BRANCH_LATENCIES * (target->dma_latency_ns + target->dma_signal_ns)) {
    select_twice(redo, &run, selected);
  } else {
    FOR_EACH (member, run.members) {
      member->needs_plan |= member->is_hasty && has_shortcuts(member->nest);
      PUSH(redo->context, *selected, select_carefully(redo, member));
    }
  }
  redo->position += run.members.count;
  return run.members.count;
}
