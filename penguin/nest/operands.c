// share_operands: transposes a tensor once for all the matmuls that sum over its last dimension.
//
// An input cannot be stored feature-major, and the result of a norm is better not. Each matmul that
// reads one would load and transpose it for itself, as the three projections before attention do.
#include "penguin/nest/edit.h"
#include "penguin/nest/plan.h"
#include "penguin/nest/uses.h"
#include "support/cost.h"

typedef struct Operands {
  Context *context;
  Function *function;
  const CompileOptions *options;
  Uses uses;
  Block *copies; // by the position of the nest that they precede
} Operands;

typedef struct Sharer {
  NestSite *site;
  LoopNest *nest; // its load of the tensor has the copy's strides
  Access *access;
} Sharer;

static Grid grid_of(const Tensor *tensor) {
  int64_t features = tensor->shape.dims[tensor->shape.rank - 1];
  return (Grid){2, {tensor_elements(tensor) / features, features}, {features, 1}};
}

// The matmul that alone uses a load of the whole tensor, or NULL.
static const Node *sole_matmul(const LoopNest *nest, const Tensor *tensor, int index) {
  const Node *load = &nest->nodes.items[index];
  if (load->arg_count || load->users != 1 || load->dtype != tensor->dtype ||
      nest_volume(nest, load->axes) != tensor_elements(tensor))
    return NULL;
  for (const Node *node = load; node < nest_store(nest); node++)
    if (node->kind == NODE_CONTRACT && (node->args[0] == index || node->args[1] == index))
      return node;
  return NULL;
}

static bool find_sharer(Context *context, NestSite *site, const Tensor *tensor, Sharer *sharer) {
  const LoopNest *original = site->stmt->nest;
  int index = nest_find_load(original, tensor, 0);
  const Node *matmul = index < 0 ? NULL : sole_matmul(original, tensor, index);
  if (!matmul || nest_count(original, NODE_CONTRACT) > 1)
    return false;
  LoopNest *nest = nest_clone(context, original);
  Access *access = nest->nodes.items[index].access, coordinates[2];
  Grid grid = grid_of(tensor);
  if (!nest_delinearize(nest, access, &grid, coordinates) ||
      access_axes(&coordinates[1]) != nest->nodes.items[matmul - original->nodes.items].along)
    return false;
  *access = (Access){access->tensor};
  access_add_scaled(access, &coordinates[0], 1);
  access_add_scaled(access, &coordinates[1], grid.extents[0]);
  *sharer = (Sharer){site, nest, access};
  return true;
}

static LoopNest *transposing_nest(Context *context, Tensor *from, Tensor *to,
                                  const Location *location) {
  Grid grid = grid_of(from);
  LoopNest *nest = NEW(context, LoopNest);
  *nest = (LoopNest){2, {grid.extents[1], grid.extents[0]}};
  Access *source = access_create(context, from, 0), *target = access_create(context, to, 0);
  source->strides[0] = target->strides[1] = 1;
  source->strides[1] = grid.extents[1];
  target->strides[0] = grid.extents[0];
  Node nodes[] = {{NODE_LOAD, from->dtype, .access = source},
                  {NODE_MAP, from->dtype, SCALAR_AS_OPERAND, 1, {0}},
                  {NODE_STORE, from->dtype, .arg_count = 1, .args = {1}, .access = target}};
  for (int i = 0; i < COUNT_OF(nodes); i++) {
    nodes[i].location = location;
    nest_push(context, nest, nodes[i]);
  }
  nest_tidy(context, nest, COUNT_OF(nodes) - 1);
  return nest;
}

static double cost_of(const Operands *operands, const LoopNest *nest) {
  return nest_best_cost(operands->context, nest, operands->options);
}

// A price counts the stores to HBM, which a copy in SBUF does not need.
static double copy_cost(const Operands *operands, Tensor *tensor) {
  const Target *target = operands->options->target;
  return cost_of(operands, transposing_nest(operands->context, tensor, tensor, NULL)) -
         (is_likely_resident(tensor, target) ? dma_stream_ns(target, (double)tensor_bytes(tensor))
                                             : 0);
}

static void share_operand(Operands *operands, Tensor *tensor) {
  Context *context = operands->context;
  const NestUses *uses = uses_of(&operands->uses, tensor);
  VECTOR(Sharer) sharers = {0};
  FOR_EACH (site, uses->readers) {
    const NestSite *first = sharers.count ? sharers.items[0].site : *site;
    Sharer sharer;
    if ((*site)->block == first->block &&
        !sites_any_between(&uses->writers, first->position, (*site)->position) &&
        find_sharer(context, *site, tensor, &sharer))
      PUSH(context, sharers, sharer);
  }
  if (sharers.count < 2)
    return;
  double gain = -copy_cost(operands, tensor);
  FOR_EACH (sharer, sharers) {
    LoopNest *tidy = nest_clone(context, sharer->nest);
    nest_tidy(context, tidy, tidy->nodes.count - 1);
    gain += cost_of(operands, sharer->site->stmt->nest) - cost_of(operands, tidy);
  }
  if (!(gain > 0))
    return;
  Grid grid = grid_of(tensor);
  Tensor *copy = tensor_create(context, operands->function, NULL, tensor->dtype,
                               &(Shape){2, {grid.extents[1], grid.extents[0]}});
  FOR_EACH (sharer, sharers) {
    sharer->access->tensor = copy;
    nest_tidy(context, sharer->nest, sharer->nest->nodes.count - 1);
    sharer->site->stmt->nest = sharer->nest;
  }
  const NestSite *first = sharers.items[0].site;
  Stmt *stmt = stmt_create(context, operands->function, STMT_NEST, first->stmt->location);
  stmt->nest = transposing_nest(context, tensor, copy, stmt->location);
  PUSH(context, operands->copies[first->position], stmt);
}

static void insert_copies(const Operands *operands, Block *block, int *position) {
  Block longer = {0};
  FOR_EACH (stmt, *block) {
    for (int i = 0; stmt_block(*stmt, i); i++)
      insert_copies(operands, stmt_block(*stmt, i), position);
    if ((*stmt)->kind == STMT_NEST) {
      FOR_EACH (copy, operands->copies[*position])
        PUSH(operands->context, longer, *copy);
      ++*position;
    }
    PUSH(operands->context, longer, *stmt);
  }
  *block = longer;
}

static bool is_worth_a_trial(const Tensor *tensor, const NestUses *uses) {
  return uses->readers.count > 1 && !uses->is_pinned && dtype_is_float(tensor->dtype) &&
         !dtype_is_fp8(tensor->dtype) && tensor->shape.rank > 1 && tensor_elements(tensor) &&
         grid_of(tensor).extents[0] >= PARTITIONS && grid_of(tensor).extents[1] >= PARTITIONS;
}

void share_operands(Context *context, Function *function, const CompileOptions *options) {
  if (options->level < 2)
    return;
  Operands operands = {context, function, options, uses_find(context, function)};
  operands.copies = NEW_ARRAY(context, Block, operands.uses.sites.count);
  for (int id = 0, count = function->tensors.count; id < count; id++) {
    Tensor *tensor = function->tensors.items[id];
    if (is_worth_a_trial(tensor, uses_of(&operands.uses, tensor)))
      share_operand(&operands, tensor);
  }
  insert_copies(&operands, &function->body, &(int){0});
}
