#include "penguin/nest/uses.h"

void sites_add(Context *context, NestSites *sites, NestSite *site) {
  for (int i = sites->count - 1; i >= 0; i--)
    if (sites->items[i] == site)
      return;
  PUSH(context, *sites, site);
}

bool sites_any_between(const NestSites *sites, int first, int last) {
  FOR_EACH (site, *sites) {
    if (!(*site)->is_removed && (*site)->position >= first && (*site)->position <= last)
      return true;
  }
  return false;
}

// Searches the site's few tensors, since a tensor may have any number of readers.
static void add_read(Context *context, const Uses *uses, NestSite *site, Tensor *tensor) {
  if (tensors_contain(&site->read, tensor))
    return;
  PUSH(context, site->read, tensor);
  PUSH(context, uses_of(uses, tensor)->readers, site);
}

void uses_add_reads(Context *context, const Uses *uses, NestSite *site, const LoopNest *nest) {
  FOR_EACH (node, nest->nodes) {
    if (node->kind == NODE_LOAD)
      add_read(context, uses, site, node->access->tensor);
  }
}

static void pin(const Uses *uses, const Tensors *tensors) {
  FOR_EACH (tensor, *tensors)
    uses_of(uses, *tensor)->is_pinned = true;
}

static int last_awaited(const Uses *uses, const Tensors *tensors) {
  int last = 0;
  FOR_EACH (tensor, *tensors)
    if (uses_of(uses, *tensor)->awaited > last)
      last = uses_of(uses, *tensor)->awaited;
  return last;
}

static void add_op(Uses *uses, const Stmt *stmt) {
  pin(uses, &stmt->op.srcs);
  pin(uses, &stmt->op.dsts);
  int awaited =
      stmt->op.kind == OP_EXCHANGE ? ++uses->collectives : last_awaited(uses, &stmt->op.srcs);
  FOR_EACH (tensor, stmt->op.dsts)
    uses_of(uses, *tensor)->awaited = awaited;
}

static void add_nest(Context *context, Uses *uses, Stmt *stmt, const Block *block,
                     const NestLoop *loop) {
  NestSite *site = NEW(context, NestSite);
  *site = (NestSite){stmt, block, uses->sites.count, .loop = loop};
  PUSH(context, uses->sites, site);
  uses_add_reads(context, uses, site, stmt->nest);
  FOR_EACH (node, stmt->nest->nodes) {
    for (int i = 0; node_is_packed(node) && i < node->arg_count; i++)
      uses_of(uses, nest_arg(stmt->nest, node, i)->access->tensor)->is_pinned = true;
  }
  FOR_EACH_STORE (store, stmt->nest) {
    NestUses *result = uses_of(uses, store->access->tensor);
    if (!result->writers.count || result->writers.items[result->writers.count - 1] != site)
      PUSH(context, result->writers, site);
    result->awaited = last_awaited(uses, &site->read);
  }
}

static void add_block(Context *context, Uses *uses, const Block *block, const NestLoop *loop);

static void add_control_flow(Context *context, Uses *uses, Stmt *stmt, const NestLoop *outer) {
  if (stmt->kind != STMT_LOOP) {
    const Condition *condition =
        stmt->kind == STMT_WHILE ? &stmt->repeat.condition : &stmt->branch.condition;
    uses_of(uses, condition->tensor)->is_pinned = true;
  }
  NestLoop *loop = NEW(context, NestLoop);
  *loop = (NestLoop){outer, uses->sites.count};
  if (stmt->kind == STMT_LOOP)
    loop->trips = stmt->loop.axis->ub->range.high - stmt->loop.axis->lb->range.low;
  for (int i = 0; stmt_block(stmt, i); i++)
    add_block(context, uses, stmt_block(stmt, i), stmt->kind == STMT_BRANCH ? outer : loop);
  loop->last = uses->sites.count - 1;
}

static void add_block(Context *context, Uses *uses, const Block *block, const NestLoop *loop) {
  FOR_EACH (entry, *block) {
    Stmt *stmt = *entry;
    if (stmt->kind == STMT_NEST)
      add_nest(context, uses, stmt, block, loop);
    else if (stmt->kind == STMT_OP)
      add_op(uses, stmt);
    else
      add_control_flow(context, uses, stmt, loop);
  }
}

int last_position_between(const NestSite *earlier, const NestSite *later) {
  int last = later->position;
  for (const NestLoop *loop = later->loop; loop && loop->first > earlier->position;
       loop = loop->outer)
    last = loop->last;
  return last;
}

Uses uses_find(Context *context, Function *function) {
  Uses uses = {.tensors = NEW_ARRAY(context, NestUses, function->tensors.count)};
  add_block(context, &uses, &function->body, NULL);
  FOR_EACH (order, function->orders)
    uses_of(&uses, order->before)->is_pinned = uses_of(&uses, order->after)->is_pinned = true;
  FOR_EACH (tensor, function->tensors) {
    const Attributes *attributes = &(*tensor)->attributes;
    if (attribute_find(attributes, "no_opt") || attribute_find(attributes, "no-opt"))
      uses_of(&uses, *tensor)->is_pinned = true;
  }
  return uses;
}

static void sweep_block(const Uses *uses, Block *block, int *position) {
  int kept = 0;
  FOR_EACH (entry, *block) {
    Stmt *stmt = *entry;
    for (int i = 0; stmt_block(stmt, i); i++)
      sweep_block(uses, stmt_block(stmt, i), position);
    if (stmt->kind != STMT_NEST || !uses->sites.items[(*position)++]->is_removed)
      block->items[kept++] = stmt;
  }
  block->count = kept;
}

void uses_sweep(const Uses *uses, Function *function) {
  int position = 0;
  sweep_block(uses, &function->body, &position);
}
