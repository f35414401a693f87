#include "penguin/nest/rescale.h"

#include <math.h>

#include "penguin/nest/edit.h"
#include "penguin/nest/terms.h"

enum { MOST_DEPTH = 8 };

// The nodes from a sum down to one of its term's factors, and the operand by which each leads on.
typedef struct FactorPath {
  int depth;
  int nodes[MOST_DEPTH], sides[MOST_DEPTH];
} FactorPath;

static int index_of(const LoopNest *nest, const Node *node) {
  return (int)(node - nest->nodes.items);
}

// Whether the node is 1 / s or 1 / s^2, where s sums the exponential along its whole row.
static bool is_normaliser(const LoopNest *nest, const Node *node, const ShiftedExp *exponential) {
  node = past_converts(nest, node);
  if (!node_is_map(node, SCALAR_RECIPROCAL))
    return false;
  node = past_converts(nest, nest_arg(nest, node, 0));
  if (node_is_map(node, SCALAR_MULTIPLY) && node->args[0] == node->args[1])
    node = past_converts(nest, nest_arg(nest, node, 0));
  return node_is_fold(node, SCALAR_ADD) && node->along == exponential->shift->along &&
         past_converts(nest, nest_arg(nest, node, 0)) == exponential->node;
}

// The path ends at the product that has the normaliser, and leads to its other operand.
static bool find_normaliser(const LoopNest *nest, const Node *node, const ShiftedExp *exponential,
                            FactorPath *path) {
  bool multiplies = node_is_map(node, SCALAR_MULTIPLY);
  if (path->depth == MOST_DEPTH ||
      (path->depth && !multiplies && past_converts(nest, node) == node))
    return false;
  int depth = path->depth;
  path->nodes[depth] = index_of(nest, node);
  for (int side = 0; side < node->arg_count; side++) {
    path->depth = depth + 1;
    path->sides[depth] = side;
    if ((multiplies && is_normaliser(nest, nest_arg(nest, node, !side), exponential)) ||
        find_normaliser(nest, nest_arg(nest, node, side), exponential, path))
      return true;
  }
  return false;
}

static int push_map(Context *context, LoopNest *nest, DType dtype, ScalarOp op, int a, int b) {
  return nest_push(context, nest,
                   (Node){NODE_MAP,
                          dtype,
                          op,
                          scalar_op_info(op)->operands,
                          {a, b},
                          .location = nest->nodes.items[a].location});
}

static int push_scaled(Context *context, LoopNest *nest, int value, int exponent) {
  DType dtype = nest->nodes.items[value].dtype;
  if (!exponent)
    return value;
  uint64_t bits = scalar_from_double(dtype, ldexp(1, exponent)).bits;
  int factor = nest_push(context, nest, (Node){NODE_CONSTANT, dtype, .bits = bits});
  return push_map(context, nest, dtype, SCALAR_MULTIPLY, value, factor);
}

// Copies the path below the sum, without the normaliser.
static int push_term(Context *context, LoopNest *nest, const FactorPath *path) {
  int last = path->depth - 1, value = nest->nodes.items[path->nodes[last]].args[path->sides[last]];
  for (int depth = last - 1; depth > 0; depth--) {
    Node node = nest->nodes.items[path->nodes[depth]];
    node.args[path->sides[depth]] = value;
    value = nest_push(context, nest, node);
  }
  return value;
}

// sum (e * r * v) becomes sum (e * v * 2^-k) * (r * 2^k), where e = exp(x - max x) and r is a
// normaliser, or is absent if the path is only the sum.
//
// Each e is at most 1 and there are at most 2^k of them, so no partial sum passes the largest v,
// even with a maximum that is still growing. Their sum is at least 1, so what underflow loses grows
// by no more than 2^k.
static void defer(Context *context, LoopNest *nest, const FactorPath *path) {
  int store = nest->nodes.count - 1, side = path->sides[0], last = path->depth - 1;
  Node sum = nest->nodes.items[path->nodes[0]], product = nest->nodes.items[path->nodes[last]];
  DType result = sum.dtype;
  DType term = sum.kind == NODE_CONTRACT ? nest_arg(nest, &sum, side)->dtype : DTYPE_F32;
  // float16 has no room to scale down, and no values that could overflow a float32 sum.
  int k = term == DTYPE_F16 ? 0 : (int)ceil(log2((double)nest_volume(nest, sum.along)));
  int value = push_map(context, nest, term, SCALAR_CONVERT, push_term(context, nest, path), 0);
  sum.dtype = DTYPE_F32;
  sum.args[side] = push_scaled(context, nest, value, -k);
  value = nest_push(context, nest, sum);
  if (last) {
    int factor =
        push_map(context, nest, DTYPE_F32, SCALAR_CONVERT, product.args[!path->sides[last]], 0);
    value = push_map(context, nest, DTYPE_F32, SCALAR_MULTIPLY, value,
                     push_scaled(context, nest, factor, k));
  } else {
    value = push_scaled(context, nest, value, k);
  }
  nest->nodes.items[path->nodes[0]] =
      (Node){NODE_MAP, result, SCALAR_CONVERT, 1, {value}, .location = sum.location};
  nest_tidy(context, nest, store);
}

// Whether a term is the exponential, the normaliser at the path's end, and at most one other
// factor.
static bool is_simple_product(const LoopNest *nest, const FactorPath *path, const Node *term) {
  int others = 0, exponentials = 0;
  for (int depth = 0; depth < path->depth; depth++) {
    const Node *node = &nest->nodes.items[path->nodes[depth]];
    bool is_last = depth == path->depth - 1;
    if (node->arg_count < 2)
      continue;
    const Node *factor = nest_arg(nest, node, is_last ? path->sides[depth] : !path->sides[depth]);
    *(past_converts(nest, factor) == term ? &exponentials : &others) += 1;
  }
  return exponentials == 1 && others <= 1;
}

static bool find_deferral(const LoopNest *nest, const Node *sum, FactorPath *path) {
  ShiftedExp exponential;
  if (!node_is_sum(sum) || !dtype_is_float(sum->dtype) ||
      !find_exponential(nest, sum, &exponential) || !is_shifted_by_peak(nest, &exponential) ||
      (exponential.shift->axes & sum->along) || !(exponential.shift->along & sum->along))
    return false;
  if (find_normaliser(nest, sum, &exponential, path))
    return is_simple_product(nest, path, exponential.node);
  for (int side = 0; sum->kind == NODE_CONTRACT && side < 2; side++) {
    const Node *operand = nest_arg(nest, sum, side);
    *path = (FactorPath){1, {index_of(nest, sum)}, {side}};
    if (past_converts(nest, operand) == exponential.node && operand->dtype != DTYPE_F16)
      return true;
  }
  return false;
}

void nest_defer_softmax_scale(Context *context, LoopNest *nest) {
  FOR_EACH (node, nest->nodes) {
    FactorPath path = {0};
    if (find_deferral(nest, node, &path)) {
      defer(context, nest, &path);
      return;
    }
  }
}

// The product that only `node` uses, through conversions and masks that fill with zero; or NULL.
static Node *masked_product(const LoopNest *nest, const Node *node) {
  Node *value = nest_arg(nest, node, 0);
  while (value->users == 1 && !node_is_map(value, SCALAR_MULTIPLY)) {
    if (node_is_map(value, SCALAR_SELECT) && node_constant(nest_arg(nest, value, 2)) == 0)
      value = nest_arg(nest, value, 1);
    else if (past_converts(nest, value) != value && value->dtype != DTYPE_F16)
      value = nest_arg(nest, value, 0);
    else
      return NULL;
  }
  return value->users == 1 && value->dtype == DTYPE_F32 ? value : NULL;
}

// (u * e) * c becomes (u * c) * e, where c is in (0, 1] and e is a softmax's exponential. Neither
// factor enlarges, so u * c overflows nowhere, and underflows only where the result does.
void nest_advance_constant_scales(Context *context, LoopNest *nest) {
  int store = nest->nodes.count - 1;
  FOR_EACH (node, nest->nodes) {
    ShiftedExp exponential;
    double scale = node_is_map(node, SCALAR_MULTIPLY) ? node_constant(nest_arg(nest, node, 1)) : 0;
    Node *product = scale > 0 && scale <= 1 ? masked_product(nest, node) : NULL;
    if (!product || !match_exponential(nest, nest_arg(nest, product, 1), &exponential))
      continue;
    int at = index_of(nest, product), other = product->args[0];
    *node = (Node){NODE_MAP, node->dtype, SCALAR_BITCAST, 1, {node->args[0]}};
    int factor = nest_push(
        context, nest,
        (Node){NODE_CONSTANT, DTYPE_F32, .bits = scalar_from_double(DTYPE_F32, scale).bits});
    int scaled = push_map(context, nest, DTYPE_F32, SCALAR_MULTIPLY, other, factor);
    nest->nodes.items[at].args[0] = scaled;
    nest_tidy(context, nest, store);
    return;
  }
}
