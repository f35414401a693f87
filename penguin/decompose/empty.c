// Removes every tensor without elements from the ops.
#include "penguin/decompose/combiner.h"

static int count_empty(Tensors tensors) {
  int count = 0;
  FOR_EACH (tensor, tensors)
    count += !tensor_elements(*tensor);
  return count;
}

static Tensors without_empty(Builder *b, Tensors tensors) {
  Tensors kept = {0};
  FOR_EACH (tensor, tensors)
    if (tensor_elements(*tensor))
      PUSH(b->context, kept, *tensor);
  return kept;
}

// The same loop or branch, carrying only what has elements.
static void drop_empty_values(Builder *b, const TensorOp *op) {
  Stmt *slim = build_stmt(b, op->kind, without_empty(b, op->srcs), op->attributes);
  slim->op.dsts = without_empty(b, op->dsts);
  FOR_EACH (old, op->regions) {
    Region *region = NEW(b->context, Region);
    *region = (Region){without_empty(b, (*old)->parameters), without_empty(b, (*old)->results),
                       (*old)->body};
    PUSH(b->context, slim->op.regions, region);
  }
}

// The result of an op that has an empty source, or NULL to leave it to the op's own decomposer.
static Tensor *result_without_data(Builder *b, const Stmt *stmt) {
  DType dtype = dst_of(stmt, 0)->dtype;
  switch (stmt->op.kind) {
  case OP_FOLD: return build_identity(b, op_callable(b->context, stmt, "op"), dtype);
  case OP_DOT:
  case OP_SCALED_DOT:
  case OP_SPARSE_DOT:
  case OP_CONVOLUTION:
  case OP_INDIRECT_LOAD: return build_int(b, dtype, 0);
  case OP_PAD: return src_of(stmt, 1);
  case OP_INDIRECT_STORE:
  case OP_DYNAMIC_UPDATE_SLICE: return src_of(stmt, 0);
  case OP_CONCATENATE:
    return build_concatenate(b, without_empty(b, stmt->op.srcs), op_axis(b, stmt, "dimension"));
  default: return NULL;
  }
}

bool decompose_empty(Builder *b, const Stmt *stmt, Tensor **results) {
  const TensorOp *op = &stmt->op;
  int empty_dsts = count_empty(op->dsts);
  if (!empty_dsts && !count_empty(op->srcs))
    return false;
  if (op->kind == OP_WHILE || op->kind == OP_CASE || op->kind == OP_IF) {
    drop_empty_values(b, op);
    return true;
  }
  if (op->kind == OP_CUSTOM_OP && !op->dsts.count) // it is there for its side effect
    return false;
  if (empty_dsts == op->dsts.count)
    return true;
  results[0] = result_without_data(b, stmt);
  return results[0] != NULL;
}
