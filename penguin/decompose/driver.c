// Offers each op to the decomposers until only core ops are left.
#include "penguin/decompose/structural.h"

static Decomposer *const DECOMPOSERS[] = {
#define TENSOR_OP(name, xla_op, sources, results, rule, decomposer, keywords) decomposer,
#include "penguin/ops.def"
};

static bool any_complex(Tensors tensors) {
  FOR_EACH (tensor, tensors)
    if ((*tensor)->dtype == DTYPE_C64)
      return true;
  return false;
}

static bool offer(Builder *b, const Stmt *stmt, Tensor **results) {
  const TensorOp *op = &stmt->op;
  Decomposer *own = DECOMPOSERS[op->kind];
  if (decompose_empty(b, stmt, results) || (own && own(b, stmt, results)))
    return true;
  return (any_complex(op->srcs) || any_complex(op->dsts)) && decompose_complex(b, stmt, results);
}

// Has the last new op write `dst` in the place of `value`, which saves a copy.
static bool redirect_last_op(Block *block, Tensor *dst, const Tensor *value) {
  if (!block->count || !dims_equal(dst->shape, value->shape) || dst->dtype != value->dtype)
    return false;
  FOR_EACH (written, block->items[block->count - 1]->op.dsts)
    if (*written == value) {
      *written = dst;
      return true;
    }
  return false;
}

static void bind_results(Builder *b, Tensors dsts, Tensor **results) {
  for (int i = 0; i < dsts.count; i++) {
    Tensor *dst = dsts.items[i];
    if (!results[i] || !tensor_elements(dst))
      continue;
    if (dsts.count > 1 || !redirect_last_op(b->block, dst, results[i]))
      build_assign(b, dst, results[i]);
  }
}

static void decompose_block(const Builder *outer, Block *block);

// Appends the core ops that stand for `stmt` to `done`.
static void decompose_stmt(const Builder *outer, Stmt *stmt, Block *done) {
  Block replacement = {0};
  Builder b = *outer;
  b.block = &replacement;
  b.location = stmt->location;
  Tensor **results = NEW_ARRAY(b.context, Tensor *, stmt->op.dsts.count);
  if (offer(&b, stmt, results)) {
    bind_results(&b, stmt->op.dsts, results);
    FOR_EACH (part, replacement)
      decompose_stmt(outer, *part, done);
    return;
  }
  if (stmt->op.kind == OP_WHILE) {
    note_expected_trips(b.context, stmt);
    number_trips_for_rng(&b, stmt);
  }
  FOR_EACH (region, stmt->op.regions)
    decompose_block(outer, &(*region)->body);
  PUSH(b.context, *done, stmt);
}

static void decompose_block(const Builder *outer, Block *block) {
  Block done = {0};
  FOR_EACH (stmt, *block)
    decompose_stmt(outer, *stmt, &done);
  *block = done;
}

void decompose_ops(Context *context, Function *function, const CompileOptions *options) {
  decompose_block(&(Builder){context, function, .options = options}, &function->body);
}
