#include "penguin/nest/rescale.h"

#include "penguin/nest/edit.h"

static bool is_map(const Node *node, ScalarOp op) {
  return node->kind == NODE_MAP && node->op == op;
}

static const Node *past_converts(const LoopNest *nest, const Node *node) {
  while (is_map(node, SCALAR_CONVERT) && dtype_is_float(nest_arg(nest, node, 0)->dtype) &&
         dtype_bytes(node->dtype) >= 2)
    node = nest_arg(nest, node, 0);
  return node;
}

// exp(x - max x)
static bool is_shifted_exponential(const LoopNest *nest, const Node *node) {
  node = past_converts(nest, node);
  if (!is_map(node, SCALAR_EXP) || !is_map(nest_arg(nest, node, 0), SCALAR_SUBTRACT))
    return false;
  const Node *difference = nest_arg(nest, node, 0), *shift = nest_arg(nest, difference, 1);
  return shift->kind == NODE_REDUCE && shift->op == SCALAR_MAXIMUM &&
         shift->args[0] == difference->args[0];
}

static bool is_softmax(const LoopNest *nest, const Node *contract, const Node *product) {
  if (!is_map(product, SCALAR_MULTIPLY) || product->dtype != DTYPE_F32)
    return false;
  const Node *scale = nest_arg(nest, product, 1);
  return is_map(scale, SCALAR_RECIPROCAL) && !(scale->axes & contract->along) &&
         is_shifted_exponential(nest, nest_arg(nest, product, 0));
}

static void defer(Context *context, LoopNest *nest, int index, int side, Node product) {
  int store = nest->nodes.count - 1;
  Node contract = nest->nodes.items[index], operand = *nest_arg(nest, &contract, side);
  Node result = {NODE_MAP, contract.dtype, SCALAR_CONVERT, 1, .location = contract.location};
  contract.dtype = DTYPE_F32;
  contract.args[side] = nest_push(context, nest,
                                  (Node){NODE_MAP,
                                         operand.dtype,
                                         SCALAR_CONVERT,
                                         1,
                                         {product.args[0]},
                                         .location = operand.location});
  product.args[0] = nest_push(context, nest, contract);
  result.args[0] = nest_push(context, nest, product);
  nest->nodes.items[index] = result;
  nest_tidy(context, nest, store);
}

void nest_defer_softmax_scale(Context *context, LoopNest *nest) {
  FOR_EACH (node, nest->nodes) {
    for (int side = 0; node->kind == NODE_CONTRACT && side < 2; side++) {
      const Node *product = past_converts(nest, nest_arg(nest, node, side));
      if (is_softmax(nest, node, product)) {
        defer(context, nest, (int)(node - nest->nodes.items), side, *product);
        return;
      }
    }
  }
}
