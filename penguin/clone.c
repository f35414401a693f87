// A copy of a function that passes may change freely. What is immutable is shared: names, constant
// data, locations, axes and expressions.
#include "penguin/clone.h"

#include "penguin/nest.h"

typedef struct Cloner {
  Context *context;
  Tensor **tensors; // the copies, by id
  Stmt **stmts;     // likewise, or NULL
} Cloner;

// Gives a vector storage of its own.
#define DETACH(cloner, vector)                                                                     \
  ((vector).capacity = (vector).count,                                                             \
   (vector).items =                                                                                \
       context_copy((cloner)->context, (vector).items, (vector).count, sizeof *(vector).items))

static void clone_block(const Cloner *cloner, Block *block);

static void redirect(const Cloner *cloner, Tensor **tensor) {
  if (*tensor)
    *tensor = cloner->tensors[(*tensor)->id];
}

static void redirect_all(const Cloner *cloner, Tensors *tensors) {
  DETACH(cloner, *tensors);
  FOR_EACH (tensor, *tensors) {
    redirect(cloner, tensor);
  }
}

static void clone_attributes(const Cloner *cloner, Attributes *attributes) {
  DETACH(cloner, *attributes);
  FOR_EACH (attribute, *attributes) {
    if (attribute->kind == ATTRIBUTE_LIST)
      clone_attributes(cloner, &attribute->list);
  }
}

Attributes attributes_clone(Context *context, const Attributes *original) {
  Attributes copy = *original;
  clone_attributes(&(Cloner){context}, &copy);
  return copy;
}

static void clone_op(const Cloner *cloner, TensorOp *op) {
  redirect_all(cloner, &op->srcs);
  redirect_all(cloner, &op->dsts);
  clone_attributes(cloner, &op->attributes);
  DETACH(cloner, op->regions);
  FOR_EACH (region, op->regions) {
    *region = context_copy(cloner->context, *region, 1, sizeof **region);
    redirect_all(cloner, &(*region)->parameters);
    redirect_all(cloner, &(*region)->results);
  }
}

static LoopNest *clone_nest(const Cloner *cloner, const LoopNest *original) {
  LoopNest *nest = nest_clone(cloner->context, original);
  FOR_EACH (node, nest->nodes) {
    if (node_has_access(node))
      redirect(cloner, &node->access->tensor);
  }
  return nest;
}

static Stmt *clone_stmt(const Cloner *cloner, const Stmt *original) {
  Stmt *stmt = context_copy(cloner->context, original, 1, sizeof *stmt);
  if (cloner->stmts)
    cloner->stmts[original->id] = stmt;
  IsaInstruction *isa = &stmt->instruction;
  switch (stmt->kind) {
  case STMT_OP: clone_op(cloner, &stmt->op); break;
  case STMT_NEST: stmt->nest = clone_nest(cloner, stmt->nest); break;
  case STMT_WHILE: redirect(cloner, &stmt->repeat.condition.tensor); break;
  case STMT_BRANCH: redirect(cloner, &stmt->branch.condition.tensor); break;
  case STMT_INSTRUCTION:
    isa->ins = context_copy(cloner->context, isa->ins, isa->in_count, sizeof *isa->ins);
    isa->outs = context_copy(cloner->context, isa->outs, isa->out_count, sizeof *isa->outs);
    break;
  default: break;
  }
  for (int i = 0; stmt_block(stmt, i); i++)
    clone_block(cloner, stmt_block(stmt, i));
  return stmt;
}

static void clone_block(const Cloner *cloner, Block *block) {
  DETACH(cloner, *block);
  FOR_EACH (stmt, *block) {
    *stmt = clone_stmt(cloner, *stmt);
  }
}

Block block_clone(Context *context, const Block *original, Tensor **tensors) {
  Block copy = *original;
  clone_block(&(Cloner){context, tensors}, &copy);
  return copy;
}

static void clone_edges(const Cloner *cloner, const Function *original, Function *function) {
  function->dep_edges = (__typeof__(function->dep_edges)){0};
  FOR_EACH (edge, original->dep_edges) {
    DependencyEdge copy = {cloner->stmts[edge->src->id], cloner->stmts[edge->dst->id], edge->kind};
    if (copy.src && copy.dst)
      PUSH(cloner->context, function->dep_edges, copy);
  }
  DETACH(cloner, function->orders);
  FOR_EACH (order, function->orders) {
    redirect(cloner, &order->before);
    redirect(cloner, &order->after);
  }
  DETACH(cloner, function->aliases);
  FOR_EACH (alias, function->aliases) {
    redirect(cloner, &alias->output);
    redirect(cloner, &alias->input);
  }
}

Function *function_clone(Context *context, const Function *original) {
  Function *function = context_copy(context, original, 1, sizeof *function);
  function->site_store = NULL;
  Cloner cloner = {context, NULL, NEW_ARRAY(context, Stmt *, original->stmt_count)};
  DETACH(&cloner, function->tensors);
  FOR_EACH (tensor, function->tensors) {
    *tensor = context_copy(context, *tensor, 1, sizeof **tensor);
    clone_attributes(&cloner, &(*tensor)->attributes);
  }
  cloner.tensors = function->tensors.items;
  clone_attributes(&cloner, &function->attributes);
  redirect_all(&cloner, &function->inputs);
  redirect_all(&cloner, &function->outputs);
  clone_block(&cloner, &function->body);
  clone_edges(&cloner, original, function);
  return function;
}
