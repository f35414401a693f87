// Instruction selection keeps float32 between the 16-bit ops that happen to share an instruction,
// but a conversion always rounds. So such ops become float32 ones, with a conversion after the
// last.
#include "penguin/nest/rounding.h"

#include "penguin/nest/edit.h"
#include "penguin/nest/terms.h"

typedef struct Widener {
  Context *context;
  LoopNest *nest;
  int wide[NEST_MAX_NODES]; // each node's float32 form, counted from 1
} Widener;

static bool is_half(const Node *node) {
  return dtype_is_float(node->dtype) && dtype_bytes(node->dtype) == 2;
}

// A sum keeps its rounding, by which a mask's large constant may absorb a score.
static bool may_skip_rounding(const Node *node) {
  if (node->kind != NODE_MAP)
    return node->kind == NODE_CONTRACT && !node_is_packed(node) && is_half(node);
  return is_half(node) && node->op != SCALAR_CONVERT && node->op != SCALAR_BITCAST &&
         node->op != SCALAR_ADD && node->op != SCALAR_SUBTRACT && node->op != SCALAR_SELECT;
}

static Node conversion(const Node *like, DType dtype, int value) {
  return (Node){NODE_MAP, dtype, SCALAR_CONVERT, 1, {value}, .location = like->location};
}

static int widen(Widener *self, int index) {
  if (self->wide[index])
    return self->wide[index] - 1;
  Node node = self->nest->nodes.items[index], wide = node;
  wide.dtype = DTYPE_F32;
  if (node.kind == NODE_CONSTANT)
    wide.bits = scalar_convert((Scalar){node.dtype, node.bits}, DTYPE_F32).bits;
  else if (!may_skip_rounding(&node) && !node_is_map(&node, SCALAR_SELECT))
    wide = conversion(&node, DTYPE_F32, index);
  else
    for (int i = node.op == SCALAR_SELECT; node.kind == NODE_MAP && i < node.arg_count; i++)
      wide.args[i] = widen(self, node.args[i]);
  int added = nest_push(self->context, self->nest, wide);
  if (may_skip_rounding(&node))
    self->nest->nodes.items[index] = conversion(&node, node.dtype, added);
  self->wide[index] = added + 1;
  return added;
}

void nest_pin_roundings(Context *context, LoopNest *nest) {
  int count = nest->nodes.count;
  bool is_in_score[NEST_MAX_NODES] = {0};
  FOR_EACH (node, nest->nodes) {
    ShiftedExp exponential;
    if (match_exponential(nest, node, &exponential))
      nest_mark_sources(nest, exponential.score, is_in_score);
    if (node_is_fold(node, SCALAR_MAXIMUM))
      nest_mark_sources(nest, node, is_in_score);
  }
  const LoopNest *before = nest_clone(context, nest);
  Widener self = {context, nest};
  for (int i = 0; i < count; i++) {
    const Node *node = &before->nodes.items[i];
    const Node *narrow = node_is_map(node, SCALAR_CONVERT) ? nest_arg(before, node, 0) : NULL;
    if (narrow && is_half(narrow) && node->dtype == DTYPE_F32 &&
        (is_in_score[i] || narrow->kind == NODE_CONTRACT)) {
      int wide = widen(&self, node->args[0]);
      nest->nodes.items[i] = conversion(node, DTYPE_F32, wide);
    } else if (is_in_score[i] && may_skip_rounding(node)) {
      widen(&self, i);
    }
  }
  nest_tidy(context, nest, count - 1);
}
