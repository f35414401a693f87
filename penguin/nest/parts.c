// A tensor with several writers cannot be fused into its user. So an elementwise user is cut up
// instead, and each piece takes the place of one writer's store.
#include "penguin/nest/parts.h"

#include "penguin/nest/edit.h"
#include "penguin/nest/inline.h"
#include "penguin/nest/plan.h"
#include "penguin/nest/uses.h"

enum { MOST_PARTS = 9 };

typedef struct Distributor {
  Context *context;
  const CompileOptions *options;
  Uses uses;
} Distributor;

static bool is_elementwise(const LoopNest *nest) {
  FOR_EACH (node, nest->nodes) {
    if (node->along || (node_has_access(node) && node->arg_count > (node->kind == NODE_STORE)))
      return false;
  }
  return nest_count(nest, NODE_STORE) == 1 && !nest_overwrites_input(nest);
}

// Whether the part's writer would compute the same in the user's place.
static bool can_wait(const Distributor *self, const NestSite *part, const NestSite *user) {
  const LoopNest *nest = part->stmt->nest;
  if (part->block != user->block || part->position > user->position ||
      nest_count(nest, NODE_STORE) > 1 || nest_store(nest)->arg_count > 1 || nest_fixed_axes(nest))
    return false;
  FOR_EACH (node, nest->nodes) {
    const NestUses *uses = node->kind == NODE_LOAD ? uses_of(&self->uses, node->access->tensor) : 0;
    if (uses && sites_any_between(&uses->writers, part->position, user->position))
      return false;
  }
  return true;
}

static bool is_made_of_parts(const Distributor *self, const Tensor *tensor, const NestSite *user) {
  const NestUses *uses = uses_of(&self->uses, tensor);
  if (tensor->kind != TENSOR_INTERNAL || uses->is_pinned || uses->readers.count > 1 ||
      uses->writers.count < 2 || uses->writers.count > MOST_PARTS)
    return false;
  int64_t elements = 0;
  FOR_EACH (part, uses->writers) {
    const LoopNest *nest = (*part)->stmt->nest;
    if (!can_wait(self, *part, user))
      return false;
    elements += nest_volume(nest, nest_store(nest)->axes);
  }
  return elements == tensor_elements(tensor);
}

// Gives each writer its piece of the user, if the pieces are faster.
static bool try_load(const Distributor *self, const NestSite *user, int load) {
  const LoopNest *nest = user->stmt->nest;
  const Tensor *tensor = nest->nodes.items[load].access->tensor;
  if (nest_find_load(nest, tensor, 0) != load || nest_find_load(nest, tensor, load + 1) >= 0 ||
      !is_made_of_parts(self, tensor, user))
    return false;
  const NestSites *parts = &uses_of(&self->uses, tensor)->writers;
  LoopNest *pieces[MOST_PARTS];
  for (int i = 0; i < parts->count; i++)
    if (!(pieces[i] = nest_inline_part(self->context, nest, load, parts->items[i]->stmt->nest)))
      return false;
  double gain = nest_best_cost(self->context, nest, self->options);
  for (int i = 0; i < parts->count; i++)
    gain += nest_best_cost(self->context, parts->items[i]->stmt->nest, self->options) -
            nest_best_cost(self->context, pieces[i], self->options);
  for (int i = 0; gain > 0 && i < parts->count; i++)
    parts->items[i]->stmt->nest = pieces[i];
  return gain > 0;
}

// Moves the writers, in their order, to the user's place, and drops the user.
static void replace_user(const NestSite *user, const NestSites *parts) {
  Block *block = (Block *)user->block;
  int kept = 0, next = 0;
  for (int at = 0, count = block->count; at < count; at++) {
    Stmt *stmt = block->items[at];
    if (next < parts->count && stmt == parts->items[next]->stmt)
      next++;
    else if (stmt != user->stmt)
      block->items[kept++] = stmt;
    for (int i = 0; stmt == user->stmt && i < parts->count; i++)
      block->items[kept++] = parts->items[i]->stmt;
  }
  block->count = kept;
}

static bool try_user(const Distributor *self, const NestSite *user) {
  const LoopNest *nest = user->stmt->nest;
  for (int i = 0; i < nest->nodes.count; i++) {
    const Node *node = &nest->nodes.items[i];
    if (node->kind == NODE_LOAD && try_load(self, user, i)) {
      replace_user(user, &uses_of(&self->uses, node->access->tensor)->writers);
      return true;
    }
  }
  return false;
}

void distribute_over_parts(Context *context, Function *function, const CompileOptions *options) {
  Distributor self = {context, options, uses_find(context, function)};
  for (int at = 0; at < self.uses.sites.count; at++) {
    const NestSite *user = self.uses.sites.items[at];
    if (is_elementwise(user->stmt->nest) && try_user(&self, user)) {
      self.uses = uses_find(context, function);
      at--;
    }
  }
}
