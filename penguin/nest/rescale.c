// (e * r) . v becomes ((e * 2^-k) . v) * (r * 2^k), where e = exp(x - max x) and r = 1 / sum e.
//
// Each e is at most 1 and there are at most 2^k of them, so no partial sum passes the largest v.
// Their sum is at least 1, so what underflow loses grows by no more than 2^k.
#include "penguin/nest/rescale.h"

#include <math.h>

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

static bool is_fold(const Node *node, ScalarOp op, AxisSet along) {
  return node->kind == NODE_REDUCE && node->op == op && node->along == along;
}

// exp(x - max x)
static bool is_shifted_exponential(const LoopNest *nest, const Node *node, AxisSet along) {
  if (!is_map(node, SCALAR_EXP) || !is_map(nest_arg(nest, node, 0), SCALAR_SUBTRACT))
    return false;
  const Node *difference = nest_arg(nest, node, 0), *shift = nest_arg(nest, difference, 1);
  return is_fold(shift, SCALAR_MAXIMUM, along) && shift->args[0] == difference->args[0];
}

// The maximum and the sum must be over the same terms, and those must hold all that are contracted.
static bool is_softmax(const LoopNest *nest, const Node *contract, const Node *product) {
  if (!is_map(product, SCALAR_MULTIPLY) || product->dtype != DTYPE_F32 ||
      !is_map(nest_arg(nest, product, 1), SCALAR_RECIPROCAL))
    return false;
  const Node *term = past_converts(nest, nest_arg(nest, product, 0));
  const Node *sum = past_converts(nest, nest_arg(nest, nest_arg(nest, product, 1), 0));
  return is_fold(sum, SCALAR_ADD, sum->along) && !(sum->axes & contract->along) &&
         past_converts(nest, nest_arg(nest, sum, 0)) == term &&
         is_shifted_exponential(nest, term, sum->along);
}

static int push_scaled(Context *context, LoopNest *nest, int value, int exponent) {
  Node node = nest->nodes.items[value];
  if (!exponent)
    return value;
  uint64_t bits = scalar_from_double(node.dtype, ldexp(1, exponent)).bits;
  int factor = nest_push(context, nest, (Node){NODE_CONSTANT, node.dtype, .bits = bits});
  return nest_push(
      context, nest,
      (Node){NODE_MAP, node.dtype, SCALAR_MULTIPLY, 2, {value, factor}, .location = node.location});
}

static int push_converted(Context *context, LoopNest *nest, int value, const Node *like) {
  return nest_push(
      context, nest,
      (Node){NODE_MAP, like->dtype, SCALAR_CONVERT, 1, {value}, .location = like->location});
}

static void defer(Context *context, LoopNest *nest, int index, int side, Node product) {
  int store = nest->nodes.count - 1;
  Node contract = nest->nodes.items[index], operand = *nest_arg(nest, &contract, side);
  Node result = {NODE_MAP, contract.dtype, SCALAR_CONVERT, 1, .location = contract.location};
  // float16 has no room to scale down, and no values that could overflow a float32 sum.
  int k =
      operand.dtype == DTYPE_F16 ? 0 : (int)ceil(log2((double)nest_volume(nest, contract.along)));
  contract.dtype = DTYPE_F32;
  contract.args[side] =
      push_scaled(context, nest, push_converted(context, nest, product.args[0], &operand), -k);
  product.args[0] = nest_push(context, nest, contract);
  product.args[1] = push_scaled(context, nest, product.args[1], k);
  result.args[0] = nest_push(context, nest, product);
  nest->nodes.items[index] = result;
  nest_tidy(context, nest, store);
}

void nest_defer_softmax_scale(Context *context, LoopNest *nest) {
  FOR_EACH (node, nest->nodes) {
    for (int side = 0; node->kind == NODE_CONTRACT && side < 2; side++) {
      const Node *product = past_converts(nest, nest_arg(nest, node, side));
      if (!node_is_packed(node) && is_softmax(nest, node, product)) {
        defer(context, nest, (int)(node - nest->nodes.items), side, *product);
        return;
      }
    }
  }
}
