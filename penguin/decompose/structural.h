// The decomposers of the ops that move or combine elements, and what they share.
#pragma once

#include "penguin/decompose/decompose.h"
#include "penguin/errors.h"
#include "support/numeric.h"

Decomposer decompose_if, decompose_fusion, decompose_map;
Decomposer decompose_fold, decompose_reduce, decompose_reduce_window, decompose_select_and_scatter;
Decomposer decompose_dot, decompose_ragged_dot, decompose_convolution;
Decomposer decompose_dynamic_slice, decompose_dynamic_update_slice, decompose_gather;
Decomposer decompose_scatter, decompose_sort, decompose_top_k;
Decomposer decompose_rng, decompose_rng_bit_generator, decompose_dropout;
Decomposer decompose_fft, decompose_cholesky, decompose_triangular_solve;
Decomposer decompose_qr, decompose_householder_product, decompose_lu, decompose_pivot_order;
Decomposer decompose_eigh, decompose_svd;
Decomposer decompose_batch_norm_inference, decompose_batch_norm_training, decompose_batch_norm_grad;
Decomposer decompose_rms_norm, decompose_rms_norm_backward;
Decomposer decompose_softmax, decompose_softmax_backward;
Decomposer decompose_resize, decompose_collective, decompose_transfer;
Decomposer decompose_quantize_mx, decompose_scaled_dot, decompose_sparse_dot;

// Gives a WHILE that counts to a constant its `expected_trips`, which is an upper bound if another
// condition may end it sooner.
void note_expected_trips(Context *context, Stmt *loop);
// Makes a WHILE count its trips for the RNG ops inside it, as a further source of each.
void number_trips_for_rng(Builder *b, Stmt *loop);

// Reading an op, which verify_graph has checked.
static inline Tensor *src_of(const Stmt *stmt, int index) { return stmt->op.srcs.items[index]; }
static inline Tensor *dst_of(const Stmt *stmt, int index) { return stmt->op.dsts.items[index]; }
// The list is never empty, which the static analyser cannot see.
static inline Tensor *first_of(Tensors list) {
  if (list.count <= 0)
    __builtin_unreachable();
  return list.items[0];
}
int64_t optional_int(Builder *b, const Stmt *stmt, const char *name, int64_t otherwise);
Shape optional_ints(Builder *b, const Stmt *stmt, const char *name, Shape otherwise);
// One axis, or a list of axes (none if it is absent).
int op_axis(Builder *b, const Stmt *stmt, const char *name);
Shape op_axes(Builder *b, const Stmt *stmt, const char *name);
// The position in `choices`, which ends with NULL, of a string keyword.
int op_choice(Builder *b, const Stmt *stmt, const char *name, const char *const *choices);
// For what a decomposer needs beyond the verifier's rules.
void require(Builder *b, const Stmt *stmt, bool holds, const char *rule);
// Stores each value, converted to its result's type. Returns true, for the decomposer to pass on.
bool set_results(Builder *b, const Stmt *stmt, Tensor **results, Tensors values);

// The op of a region's own body that writes the tensor, looking through plain copies; or NULL.
const TensorOp *region_writer(const Region *region, const Tensor *tensor);
// Which of the region's parameters the tensor is, or -1.
int parameter_index(const Region *region, const Tensor *tensor);

// Types.
enum { FLOAT_EXACT_LIMIT = 1 << 24 }; // float32 holds every integer up to it
static inline DType widened(DType dtype) { return dtype_is_float(dtype) ? DTYPE_F32 : dtype; }
static inline Tensor *build_widen(Builder *b, Tensor *x) {
  return build_convert(b, x, widened(x->dtype));
}
// The greatest value of an integer or bool type.
Scalar integer_maximum(DType dtype);
// Fails if an int32 cannot number that many places.
void require_int32(Builder *b, int64_t count);
// The cheapest type that counts that far: float32 runs on the Vector engine.
DType counting_type(Builder *b, int64_t count);

// The same view of each tensor of a list.
Tensors slice_each(Builder *b, Tensors list, int axis, int64_t start, int64_t count,
                   int64_t stride);
Tensors reshape_each(Builder *b, Tensors list, Shape shape);
Tensors transpose_each(Builder *b, Tensors list, Shape permutation);
Tensors select_each(Builder *b, Tensor *condition, Tensors on_true, Tensors on_false);
Tensors join_tensors(Builder *b, Tensors first, Tensors second);
// Undoes a fold's loss of `axes`, by broadcasting to `shape`.
Tensor *build_spread(Builder *b, Tensor *folded, Shape shape, Shape axes);
// Each element's row-major position.
Tensor *build_positions(Builder *b, DType dtype, Shape shape);

// A branch that `estimate` leaves out. Its `builder` computes the value for when a test fails.
typedef struct RareCase {
  Builder builder;
  Stmt *choice;
} RareCase;

RareCase build_rare_begin(Builder *b, Tensor *is_usual);
Tensors build_rare_end(Builder *b, const RareCase *rare, Tensors careful, Tensors usual);
