#include "penguin/sites.h"

#include <string.h>

#include "penguin/errors.h"
#include "support/numeric.h"

// Whether it has every sequencer read memory, so that nothing may go on until all of them have.
static bool needs_barrier_after(const IsaInstruction *isa) {
  return isa->engine == ENGINE_ALL && isa->in_count > 0;
}

bool has_hidden_state(const IsaInstruction *isa) {
  AccumulatorCommand command = isa_accumulator(isa);
  const OpcodeInfo *info = opcode_info(isa->opcode);
  bool reads_out = info->outs[1].shape == SHAPE_COLUMN && isa_output(isa, 1);
  return info->has_state || command != (reads_out ? ACCUMULATOR_ZERO_ACCUMULATE : ACCUMULATOR_IDLE);
}

static bool bound_is_dynamic(const AffineExpr *bound, const Site *site) {
  for (const Site *outer = site->parent; outer; outer = outer->parent)
    if (outer->is_dynamic && affine_uses_axis(bound, outer->stmt->loop.axis))
      return true;
  return affine_uses_registers(bound);
}

static void measure_loop(Context *context, Site *site) {
  const AffineAxis *axis = site->stmt->loop.axis;
  Interval length = affine_difference_range(context, axis->ub, axis->lb);
  site->trips = max64(1, ceil_div(length.high, axis->stride));
  site->is_dynamic = bound_is_dynamic(axis->lb, site) || bound_is_dynamic(axis->ub, site);
  site->is_exact = ceil_div(length.low, axis->stride) == site->trips;
  double iterations = 1;
  for (const Site *outer = site; outer; outer = outer->parent)
    iterations *= outer->trips && !outer->is_dynamic ? (double)outer->trips : 1;
  if (iterations > INT32_MAX)
    fail(context, site->stmt->location, NCC_TOO_MANY_ITERATIONS,
         "this loop's body would run %.0f times, and a semaphore counts to %d. Use larger tiles",
         iterations, INT32_MAX);
}

static bool needs_barrier(const Site *site) {
  const Stmt *stmt = site->stmt;
  switch (stmt->kind) {
  case STMT_WHILE: return true;
  case STMT_BRANCH: return affine_uses_registers(stmt->branch.condition.predicate.expr);
  case STMT_LOOP: return site->is_dynamic;
  case STMT_INSTRUCTION:
    return stmt->instruction.opcode == OPCODE_ALL_ENGINE_BARRIER ||
           needs_barrier_after(&stmt->instruction);
  default: return false;
  }
}

// The arrays of an index.
typedef struct SiteStore {
  VECTOR(Site) statements;
  VECTOR(TensorUses) tensors;
  VECTOR(Site *) outer_first;
  VECTOR(Use) in_order, by_tensor;
  Sites sites;
} SiteStore;

// Makes a vector `length` zeros long. A function seldom grows by much between two indexes.
#define REFILL(context, vector, length)                                                            \
  do {                                                                                             \
    (vector).count = 0;                                                                            \
    RESERVE(context, vector, (length) + ((length) > (vector).capacity ? (length) / 4 : 0));        \
    memset((vector).items, 0, (length) * sizeof *(vector).items);                                  \
  } while (0)

static void add_instruction(Context *context, SiteStore *store, const Site *site) {
  const IsaInstruction *isa = &site->stmt->instruction;
  PUSH(context, store->sites.instructions, site);
  FOR_EACH_ACCESS (pattern, i, isa) {
    PUSH(context, store->in_order, (Use){site, pattern, i >= isa->in_count});
    store->tensors.items[pattern->tensor].uses.capacity++;
  }
}

// Returns whether the block has a barrier.
static bool index_block(Context *context, SiteStore *store, const Block *block, const Site *parent,
                        int side) {
  Sites *sites = &store->sites;
  bool has_barrier = false;
  FOR_EACH (item, *block) {
    Stmt *stmt = *item;
    Site *site = &sites->statements[stmt->id];
    *site = (Site){stmt, parent, .side = side, .first = sites->instructions.count};
    PUSH(context, store->outer_first, site);
    if (stmt->kind == STMT_INSTRUCTION)
      add_instruction(context, store, site);
    if (stmt->kind == STMT_LOOP) {
      measure_loop(context, site);
      PUSH(context, sites->loops, site);
    }
    for (int i = 0; stmt_block(stmt, i); i++)
      site->has_barrier |= index_block(context, store, stmt_block(stmt, i), site, i);
    if (parent && (site->holds_scopes || stmt->kind == STMT_SCOPE))
      sites->statements[parent->stmt->id].holds_scopes = true;
    // A lower bound in a register may change during the loop, and then trips cannot be counted.
    site->is_overlapped = stmt->kind == STMT_LOOP && !site->has_barrier &&
                          !affine_uses_registers(stmt->loop.axis->lb);
    site->has_barrier |= needs_barrier(site);
    site->end = sites->instructions.count;
    has_barrier |= site->has_barrier;
  }
  return has_barrier;
}

static void link_loop(Site *site) {
  const Site *parent = site->parent;
  site->loop = !parent || parent->is_overlapped ? parent : parent->loop;
  site->depth = site->loop ? site->loop->depth + 1 : 0;
}

void find_home(TensorUses *tensor) {
  const Site *home = tensor->uses.items[0].site;
  while (home && !site_contains(home, tensor->uses.items[tensor->uses.count - 1].site))
    home = home->parent;
  tensor->home = home;
  if (home)
    tensor->loop = home->is_overlapped ? home : home->loop;
}

static void deal_uses(Context *context, SiteStore *store, int tensor_count) {
  TensorUses *tensors = store->tensors.items;
  RESERVE(context, store->by_tensor, store->in_order.capacity);
  for (int id = 0, dealt = 0; id < tensor_count; dealt += tensors[id++].uses.capacity)
    tensors[id].uses.items = store->by_tensor.items + dealt;
  FOR_EACH (use, store->in_order) {
    TensorUses *tensor = &tensors[use->pattern->tensor];
    PUSH(context, tensor->uses, *use);
    tensor->is_written |= use->is_write;
  }
  for (int id = 0; id < tensor_count; id++)
    if (tensors[id].uses.count)
      find_home(&tensors[id]);
}

Sites index_sites(Context *context, Function *function) {
  if (!function->site_store)
    function->site_store = NEW(context, SiteStore);
  SiteStore *store = function->site_store;
  Sites *sites = &store->sites;
  REFILL(context, store->statements, function->stmt_count);
  REFILL(context, store->tensors, function->tensors.count);
  sites->statements = store->statements.items;
  sites->tensors = store->tensors.items;
  sites->instructions.count = sites->loops.count = 0;
  store->outer_first.count = store->in_order.count = 0;
  index_block(context, store, &function->body, NULL, 0);
  FOR_EACH (site, store->outer_first)
    link_loop(*site);
  deal_uses(context, store, function->tensors.count);
  return *sites;
}

const Site *site_within(const Site *site, const Site *outer) {
  while (site->parent != outer)
    site = site->parent;
  return site;
}

const AffineExpr *loop_trip(Context *context, const Site *loop) {
  const AffineAxis *axis = loop->stmt->loop.axis;
  if (loop->trips == 1)
    return affine_constant(context, 0);
  const AffineExpr *distance = affine_sub(context, affine_axis(context, axis), axis->lb);
  return axis->stride == 1 ? distance : affine_floor_div(context, distance, axis->stride);
}

const AffineExpr *loop_iteration(Context *context, const Site *loop) {
  const AffineExpr *trip = loop_trip(context, loop);
  if (!loop->loop)
    return trip;
  return affine_add_scaled(context, trip, loop_iteration(context, loop->loop), loop->trips);
}

static int64_t count_iterations(const Site *loop, bool leaves_scope) {
  int64_t iterations = 1;
  for (; loop && (leaves_scope || !loop->holds_scopes); loop = loop->loop)
    iterations = min64(INT32_MAX, iterations * min64(INT32_MAX, loop->trips));
  return iterations;
}

int64_t loop_iterations(const Site *loop) { return count_iterations(loop, true); }
int64_t nest_iterations(const Site *loop) { return count_iterations(loop, false); }

int64_t buffer_bytes(const Tensor *tensor, const Target *target) {
  int64_t bytes = dtype_bytes(tensor->dtype);
  for (int i = 1; i < tensor->shape.rank; i++)
    bytes *= tensor->shape.dims[i];
  bool in_psum = tensor->placement.space == MEMORY_PSUM;
  return round_up(max64(bytes, 1), in_psum ? target->psum_bank_bytes : SBUF_ALIGNMENT);
}
