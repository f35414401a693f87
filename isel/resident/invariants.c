// An input that a loop reads on every trip, such as a recurrence's weights, applies for SBUF under
// another name. If that is granted, one load before the loop fills it.
#include "isel/allocate/allocate.h"
#include "isel/resident/resident.h"
#include "support/numeric.h"

enum { LEAST_READINGS = 3, USUAL_TRIPS = 8 };

bool is_in_rare_branch(const Site *site) {
  while (site && !(site->stmt->kind == STMT_BRANCH && site->stmt->branch.is_rare))
    site = site->parent;
  return site;
}

static double elements_moved(const Use *use) {
  double elements = 1;
  for (int d = 0; d < use->pattern->rank; d++)
    elements *= (double)use->pattern->dims[d].count->range.high;
  for (const Site *site = use->site; site; site = site->parent) {
    bool is_unknown = site->stmt->kind == STMT_WHILE || site->is_dynamic;
    elements *= is_unknown ? USUAL_TRIPS : (double)max64(1, site->trips);
  }
  return elements;
}

// The first of the function's own statements that is a loop of scopes and has one of the uses.
static const Site *first_loop_with(const TensorUses *uses) {
  FOR_EACH (use, uses->uses) {
    const Site *top = site_within(use->site, NULL);
    if ((top->stmt->kind == STMT_LOOP || top->stmt->kind == STMT_WHILE) && top->holds_scopes)
      return top;
  }
  return NULL;
}

static bool is_usual_in(const Site *loop, const Use *use) {
  return site_contains(loop, use->site) && !is_in_rare_branch(use->site);
}

// How many times over the loop's usual path reads the tensor.
static double count_readings(const Tensor *tensor, const TensorUses *uses, const Site *loop) {
  double elements = 0;
  FOR_EACH (use, uses->uses)
    elements += is_usual_in(loop, use) ? elements_moved(use) : 0;
  return elements / (double)tensor_elements(tensor);
}

Invariants rename_invariants(Context *context, Function *function, const Sites *sites) {
  Invariants invariants = {0};
  for (int id = 0, count = function->tensors.count; id < count; id++) {
    Tensor *source = function->tensors.items[id];
    const TensorUses *uses = &sites->tensors[id];
    if (source->placement.space != MEMORY_HBM || uses->is_written || is_ordered(function, source))
      continue;
    const Site *loop = first_loop_with(uses);
    double readings = loop ? count_readings(source, uses, loop) : 0;
    if (readings < LEAST_READINGS)
      continue;
    Tensor *copy = tensor_create(context, function, source->name, source->dtype, &source->shape);
    FOR_EACH (use, uses->uses)
      use->pattern->tensor = is_usual_in(loop, use) ? copy->id : id;
    PUSH(context, invariants, (Invariant){source, copy, loop->stmt, readings});
  }
  return invariants;
}

static IsaOperand *folds_of(Context *context, const Tensor *tensor, int64_t offset,
                            const int64_t steps[3], const int64_t counts[3]) {
  IsaOperand *operand = NEW(context, IsaOperand);
  *operand = (IsaOperand){
      OPERAND_ACCESS, .access = {tensor->id, tensor->dtype == DTYPE_BOOL ? DTYPE_U8 : tensor->dtype,
                                 .offset = affine_constant(context, offset), .rank = 3}};
  for (int d = 0; d < 3; d++)
    operand->access.dims[d] = (PatternDim){steps[d], affine_constant(context, counts[d])};
  return operand;
}

// Loads some of the rows of each of `folds` folds, from the fold `first` on.
static void add_load(Context *context, Function *function, const Invariant *invariant, Block *block,
                     Interval folds, int64_t rows) {
  int64_t row = invariant->folding.row, period = row * invariant->folding.partitions;
  int64_t counts[] = {rows, folds.high - folds.low + 1, row};
  if (!counts[0] || !counts[1])
    return;
  Stmt *load = stmt_create(context, function, STMT_INSTRUCTION, invariant->loop->location);
  load->instruction = (IsaInstruction){
      OPCODE_DMA_COPY,
      ENGINE_DMA,
      .in_count = 1,
      .out_count = 1,
      .ins = folds_of(context, invariant->source, folds.low * period, (int64_t[]){row, period, 1},
                      counts),
      .outs = folds_of(context, invariant->copy, folds.low * row, (int64_t[]){1, row, 1}, counts)};
  PUSH(context, *block, load);
}

static Stmt *load_whole(Context *context, Function *function, const Invariant *invariant) {
  Stmt *scope = stmt_create(context, function, STMT_SCOPE, invariant->loop->location);
  int64_t rows = tensor_elements(invariant->source) / invariant->folding.row;
  int64_t partitions = invariant->folding.partitions, whole = rows / partitions;
  add_load(context, function, invariant, &scope->scope, (Interval){0, whole - 1}, partitions);
  add_load(context, function, invariant, &scope->scope, (Interval){whole, whole},
           rows % partitions);
  return scope;
}

void settle_invariants(Context *context, Function *function, const Sites *sites,
                       const Invariants *invariants) {
  Block body = {0};
  FOR_EACH (stmt, function->body) {
    FOR_EACH (invariant, *invariants) {
      if (invariant->loop == *stmt && invariant->copy->placement.space == MEMORY_SBUF)
        PUSH(context, body, load_whole(context, function, invariant));
    }
    PUSH(context, body, *stmt);
  }
  function->body = body;
  FOR_EACH (invariant, *invariants) {
    if (invariant->copy->placement.space == MEMORY_HBM)
      FOR_EACH (use, sites->tensors[invariant->copy->id].uses)
        use->pattern->tensor = invariant->source->id;
  }
}
