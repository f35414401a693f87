// Drops the ops whose results nothing needs.
#include "penguin/simplify/rewriter.h"

bool op_has_effect(const TensorOp *op) {
  return !op->dsts.count || op->kind == OP_CUSTOM_OP || op->kind == OP_DEVICE_PRINT ||
         op->kind == OP_RNG || op->kind == OP_RECV || op->kind == OP_EXCHANGE;
}

void mark_tensors(bool *by_id, const Tensors *tensors) {
  FOR_EACH (tensor, *tensors)
    by_id[(*tensor)->id] = true;
}

static bool is_needed(const bool *is_live, const TensorOp *op) {
  FOR_EACH (dst, op->dsts)
    if (is_live[(*dst)->id] || attribute_find(&(*dst)->attributes, "no_opt"))
      return true;
  FOR_EACH (region, op->regions)
    FOR_EACH (stmt, (*region)->body)
      if (is_needed(is_live, &(*stmt)->op))
        return true;
  return op_has_effect(op);
}

static void sweep_block(bool *is_live, Block *block) {
  for (int i = block->count - 1; i >= 0; i--) {
    TensorOp *op = &block->items[i]->op;
    if (!is_needed(is_live, op)) {
      block->items[i] = NULL;
      continue;
    }
    mark_tensors(is_live, &op->srcs);
    FOR_EACH (region, op->regions) {
      mark_tensors(is_live, &(*region)->results);
      sweep_block(is_live, &(*region)->body);
    }
  }
  int kept = 0;
  FOR_EACH (stmt, *block)
    if (*stmt)
      block->items[kept++] = *stmt;
  block->count = kept;
}

void remove_dead_ops(Context *context, Function *function) {
  bool *is_live = NEW_ARRAY(context, bool, function->tensors.count);
  mark_tensors(is_live, &function->outputs);
  FOR_EACH (order, function->orders)
    is_live[order->before->id] = is_live[order->after->id] = true;
  sweep_block(is_live, &function->body);
}
