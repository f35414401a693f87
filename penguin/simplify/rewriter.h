// One forward sweep over a tensor-level function, on which the algebraic passes are built.
#pragma once

#include "penguin/builder.h"
#include "penguin/passes.h"

typedef struct Rewriter Rewriter;

// Returns the value of an op of one result (rank 0 stands for its broadcast), or NULL, having
// built nothing, to keep the op. The ops that it builds are offered to it in turn.
typedef Tensor *RewriteRule(Rewriter *r, const Stmt *stmt);

typedef struct TensorFacts {
  Tensor *replacement;
  const Stmt *producer;
  bool is_pinned; // it has attributes or anchors an order, so its op stays and is opaque
} TensorFacts;

typedef struct SharedOp {
  const Stmt *stmt;
  const Block *block;
  uint64_t hash;
} SharedOp;

// The ops seen so far, in an open hash table.
typedef struct SharedOps {
  SharedOp *slots;
  int64_t count, capacity;
} SharedOps;

struct Rewriter {
  Builder *b;
  RewriteRule *rule;
  const void *data; // the rule's own
  VECTOR(TensorFacts) facts;
  SharedOps shared;
};

// Applies the rule to every op, shares equal ops within each block, and drops dead ones.
void rewrite_function(Context *context, Function *function, const CompileOptions *options,
                      RewriteRule *rule, const void *data);

// The op that computes a tensor, or NULL.
const Stmt *producer_of(const Rewriter *r, const Tensor *tensor);
// The same, if it is of that kind.
const Stmt *produced_by(const Rewriter *r, const Tensor *tensor, OpKind kind);
// Likewise the operands of an elementwise op; NULL for any other.
Tensor *const *operands_of(const Rewriter *r, const Tensor *tensor, ScalarOp op);
static inline ScalarOp scalar_op_of(const Stmt *stmt) {
  return callable_of(stmt ? &stmt->op : NULL);
}
// Whether each element of an op's result is an element of one of its sources, at a fixed place.
static inline bool op_only_moves(OpKind kind) { return kind >= OP_COPY && kind <= OP_CONCATENATE; }
static inline bool op_is_matmul(OpKind kind) {
  return kind == OP_DOT || kind == OP_RAGGED_DOT || kind == OP_CONVOLUTION;
}
// Whether a real tensor is a splat of that value; the zeros are equal.
bool is_splat_of(const Tensor *tensor, double value);
// The same op on other sources, for another result.
Tensor *rebuild_op(Builder *b, const Stmt *stmt, DType dtype, Shape shape, Tensors srcs);
// The same op, with one source replaced.
Tensor *rebuild_with_source(Rewriter *r, const Stmt *stmt, int index, Tensor *source);

// An earlier op of the block that computes the same; failing that, records this one.
const Stmt *find_equal_op(Context *context, SharedOps *shared, const Block *block,
                          const Stmt *stmt);
// Whether an op matters beyond its results, its regions aside.
bool op_has_effect(const TensorOp *op);
void mark_tensors(bool *by_id, const Tensors *tensors);
void remove_dead_ops(Context *context, Function *function);

// What the engines compute from scalars. False where that is left to them.
bool fold_scalars(ScalarOp op, const Scalar *operands, DType dtype, Scalar *result);
// The rules of simplify_ops.
RewriteRule simplify_elementwise;
RewriteRule simplify_view;
RewriteRule simplify_points;
// The parts of recognize_activations that pick a cheaper form of arithmetic.
RewriteRule match_gradient;
RewriteRule match_moderate_angle;
RewriteRule match_floor_division;
RewriteRule match_index_constant;
RewriteRule match_whole_conversion;
Pass relax_arithmetic;
// Whether these are exp(x - max x) and its sum, with both folds over the same axes and broadcast
// back along them. The denominator is then NaN or at least 1.
bool is_softmax(const Rewriter *r, const Tensor *numerator, const Tensor *denominator);
