// Offers each op to the decomposers until only core ops are left.
#include "penguin/decompose/structural.h"

static Decomposer *const DECOMPOSERS[OP_KIND_COUNT] = {
    [OP_ELEMENTWISE] = decompose_elementwise,
    [OP_FOLD] = decompose_fold,
    [OP_DOT] = decompose_dot,
    [OP_IF] = decompose_if,
    [OP_FUSION] = decompose_fusion,
    [OP_REDUCE] = decompose_reduce,
    [OP_REDUCE_WINDOW] = decompose_reduce_window,
    [OP_CONVOLUTION] = decompose_convolution,
    [OP_QUANTIZE_MX] = decompose_quantize_mx,
    [OP_SCALED_DOT] = decompose_scaled_dot,
    [OP_SPARSE_DOT] = decompose_sparse_dot,
    [OP_DYNAMIC_SLICE] = decompose_dynamic_slice,
    [OP_DYNAMIC_UPDATE_SLICE] = decompose_dynamic_update_slice,
    [OP_GATHER] = decompose_gather,
    [OP_MAP] = decompose_map,
    [OP_REDUCE_PRECISION] = decompose_reduce_precision,
    [OP_SELECT_AND_SCATTER] = decompose_select_and_scatter,
    [OP_SCATTER] = decompose_scatter,
    [OP_SORT] = decompose_sort,
    [OP_TOP_K] = decompose_top_k,
    [OP_RNG] = decompose_rng,
    [OP_RNG_BIT_GENERATOR] = decompose_rng_bit_generator,
    [OP_FFT] = decompose_fft,
    [OP_CHOLESKY] = decompose_cholesky,
    [OP_TRIANGULAR_SOLVE] = decompose_triangular_solve,
    [OP_BATCH_NORM_INFERENCE] = decompose_batch_norm_inference,
    [OP_BATCH_NORM_TRAINING] = decompose_batch_norm_training,
    [OP_BATCH_NORM_GRAD] = decompose_batch_norm_grad,
    [OP_RMS_NORM] = decompose_rms_norm,
    [OP_RMS_NORM_BACKWARD] = decompose_rms_norm_backward,
    [OP_SOFTMAX] = decompose_softmax,
    [OP_SOFTMAX_BACKWARD] = decompose_softmax_backward,
    [OP_DROPOUT] = decompose_dropout,
    [OP_RESIZE_NEAREST] = decompose_resize,
    [OP_RESIZE_BILINEAR] = decompose_resize,
    [OP_ALL_REDUCE] = decompose_all_reduce,
    [OP_ALL_GATHER] = decompose_all_gather,
    [OP_REDUCE_SCATTER] = decompose_reduce_scatter,
    [OP_ALL_TO_ALL] = decompose_all_to_all,
    [OP_COLLECTIVE_BROADCAST] = decompose_transfer,
    [OP_COLLECTIVE_PERMUTE] = decompose_transfer,
    [OP_SEND] = decompose_transfer,
    [OP_RECV] = decompose_transfer,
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
