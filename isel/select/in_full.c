// The full forms of guarded nodes. They are the decomposers' formulas, applied to scalars.
#include "isel/select/emitter.h"
#include "penguin/decompose/sort.h"
#include "penguin/nest/edit.h"

// Appends the ops of a function of scalars, whose first tensors are the node's operands. Returns
// the node of the result.
static int splice(const Builder *b, LoopNest *nest, const Node *node, const Tensor *result) {
  decompose_ops(b->context, b->function, b->options);
  int *node_of = NEW_ARRAY(b->context, int, b->function->tensors.count);
  for (int i = 0; i < node->arg_count; i++)
    node_of[i] = node->args[i];
  FOR_EACH (stmt, b->function->body) {
    const TensorOp *op = &(*stmt)->op;
    Node map = {NODE_MAP, op->dsts.items[0]->dtype,
                op->kind == OP_COPY ? SCALAR_BITCAST : callable_of(op), .location = node->location};
    FOR_EACH (src, op->srcs) {
      Node constant = {NODE_CONSTANT, (*src)->dtype, .bits = (*src)->value.bits};
      map.args[map.arg_count++] = (*src)->kind == TENSOR_SPLAT
                                      ? nest_push(b->context, nest, constant)
                                      : node_of[(*src)->id];
    }
    node_of[op->dsts.items[0]->id] = nest_push(b->context, nest, map);
  }
  return node_of[result->id];
}

static int append_in_full(Context *context, LoopNest *nest, const Node *node,
                          const CompileOptions *options) {
  Function *function = function_create(context, "formula");
  Builder b = {context, function, &function->body, node->location, options};
  Tensor *operands[NODE_MAX_ARGS] = {0};
  for (int i = 0; i < node->arg_count; i++)
    operands[i] = tensor_create(context, function, "", nest_arg(nest, node, i)->dtype, &NO_DIMS);
  if (node->kind == NODE_MAP)
    return splice(&b, nest, node, build_in_full(&b, node->op, operands[0], operands[1]));
  Node order = *node, first = *node;
  order.kind = NODE_ARGSORT;
  order.arg_count = 1;
  order.args[0] = splice(&b, nest, node, build_key(&b, operands[0], true, true));
  first.kind = NODE_GATHER;
  first.args[0] = nest_push(context, nest, order);
  return nest_push(context, nest, first);
}

// The quick forms are left without users, and would still count as users of their operands.
static void drop_unused(Context *context, LoopNest *nest) {
  bool *is_used = NEW_ARRAY(context, bool, nest->nodes.count);
  int *place = NEW_ARRAY(context, int, nest->nodes.count), kept = 0;
  for (int i = nest->nodes.count - 1; i >= 0; i--) {
    const Node *node = &nest->nodes.items[i];
    is_used[i] |= node->kind == NODE_STORE;
    for (int arg = 0; is_used[i] && arg < node->arg_count; arg++)
      is_used[node->args[arg]] = true;
  }
  for (int i = 0; i < nest->nodes.count; i++) {
    Node node = nest->nodes.items[i];
    for (int arg = 0; arg < node.arg_count; arg++)
      node.args[arg] = place[node.args[arg]];
    if (is_used[i])
      nest->nodes.items[place[i] = kept++] = node;
  }
  nest->nodes.count = kept;
}

const LoopNest *nest_in_full(Context *context, const LoopNest *nest,
                             const CompileOptions *options) {
  if (nest_full_size(nest) == nest->nodes.count)
    return nest;
  LoopNest *full = context_copy(context, nest, 1, sizeof *nest);
  full->nodes.items = NULL;
  full->nodes.count = full->nodes.capacity = 0;
  int *place = NEW_ARRAY(context, int, nest->nodes.count);
  for (int i = 0; i < nest->nodes.count; i++) {
    Node node = nest->nodes.items[i];
    for (int arg = 0; arg < node.arg_count; arg++)
      node.args[arg] = place[node.args[arg]];
    place[i] = node_is_guarded(full, &node) ? append_in_full(context, full, &node, options)
                                            : nest_push(context, full, node);
  }
  drop_unused(context, full);
  nest_analyze(full);
  return full;
}
