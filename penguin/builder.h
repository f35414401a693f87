// Appends tensor ops to a block. Each function returns the tensor that holds its result, which is
// the operand itself when there is nothing to do.
#pragma once

#include "penguin/graph.h"
#include "support/dims.h"

typedef struct Builder {
  Context *context;
  Function *function;
  Block *block;
  const Location *location; // of the source op that the new ops stand for
  const struct CompileOptions *options;
} Builder;

// Shape doubles as a short list of integers: axes, strides, bounds.
#define DIMS(...)                                                                                  \
  ((Shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define NO_DIMS ((Shape){0})
// These fail at the builder's op if the list would outgrow MAX_RANK.
void dims_push(Builder *b, Shape *list, int64_t value);
Shape dims_join(Builder *b, Shape first, Shape second);

// Lists for build_op, which copies them.
#define LIST_OF(List, Item, ...)                                                                   \
  ((List){(Item[]){__VA_ARGS__}, (int)(sizeof((Item[]){__VA_ARGS__}) / sizeof(Item)), 0})
#define TENSORS(...) LIST_OF(Tensors, Tensor *, __VA_ARGS__)
#define KEYWORDS(...) LIST_OF(Attributes, Attribute, __VA_ARGS__)
#define NO_TENSORS ((Tensors){0})
#define NO_KEYWORDS ((Attributes){0})

// Part of a list, sharing its storage.
static inline Tensors tensors_range(Tensors list, int first, int count) {
  return (Tensors){count ? list.items + first : NULL, count, count};
}

Attribute keyword_int(const char *name, int64_t value);
Attribute keyword_string(const char *name, const char *value);
Attribute keyword_callable(const char *name, ScalarOp value);
Attribute keyword_ints(Builder *b, const char *name, Shape values);

// Any op. The first has no results or regions yet; the second has one result.
Stmt *build_stmt(Builder *b, OpKind kind, Tensors srcs, Attributes keywords);
Tensor *build_op(Builder *b, OpKind kind, DType dtype, Shape shape, Tensors srcs,
                 Attributes keywords);
Tensor *build_result(Builder *b, Stmt *stmt, DType dtype, Shape shape);
// Makes `dst`, which has no writer yet, hold `value`. A rank-0 value is broadcast.
void build_assign(Builder *b, Tensor *dst, Tensor *value);

// Constants: splats, of rank 0 unless a shape is given.
Tensor *build_splat(Builder *b, Scalar value, Shape shape);
Tensor *build_float(Builder *b, DType dtype, double value); // also bool, integer and complex types
Tensor *build_int(Builder *b, DType dtype, int64_t value);  // likewise; wraps
Tensor *build_bits(Builder *b, DType dtype, uint64_t bits);
Tensor *build_iota(Builder *b, DType dtype, Shape shape, int axis);

// Elementwise ops. Operands have one shape, or rank 0. The result's type follows from the op:
// bool for tests, real for REAL, IMAG and a complex ABS, and otherwise the last operand's.
Tensor *build_elementwise(Builder *b, ScalarOp op, DType dtype, Tensors operands);
Tensor *build_unary(Builder *b, ScalarOp op, Tensor *x);
Tensor *build_binary(Builder *b, ScalarOp op, Tensor *x, Tensor *y);
// x op constant, the constant taking x's type.
Tensor *build_with_float(Builder *b, ScalarOp op, Tensor *x, double constant);
Tensor *build_with_int(Builder *b, ScalarOp op, Tensor *x, int64_t constant);
Tensor *build_select(Builder *b, Tensor *condition, Tensor *on_true, Tensor *on_false);
Tensor *build_convert(Builder *b, Tensor *x, DType dtype);
Tensor *build_bitcast(Builder *b, Tensor *x, DType dtype); // between types of one width

// Views.
Tensor *build_copy(Builder *b, Tensor *x, DType dtype, Shape shape); // the same bytes
Tensor *build_reshape(Builder *b, Tensor *x, Shape shape);
Tensor *build_transpose(Builder *b, Tensor *x, Shape permutation);
// Axis i of x becomes axis axes[i] of the result.
Tensor *build_broadcast(Builder *b, Tensor *x, Shape shape, Shape axes);
// x has that shape already, or rank 0.
Tensor *build_fill(Builder *b, Tensor *x, Shape shape);
// `count` elements along one axis, `stride` apart.
Tensor *build_slice(Builder *b, Tensor *x, int axis, int64_t start, int64_t count, int64_t stride);
Tensor *build_reverse(Builder *b, Tensor *x, Shape axes);
Tensor *build_view(Builder *b, Tensor *x, Shape shape, int64_t offset, Shape strides);

Tensor *build_pad(Builder *b, Tensor *x, Tensor *value, Shape low, Shape high, Shape interior);
Tensor *build_pad_axis(Builder *b, Tensor *x, Tensor *value, int axis, int64_t low, int64_t high);
Tensor *build_concatenate(Builder *b, Tensors parts, int axis);
// Along one axis, from a rank-0 start that is clamped.
Tensor *build_dynamic_slice(Builder *b, Tensor *x, int axis, Tensor *start, int64_t count);
Tensor *build_dynamic_update(Builder *b, Tensor *x, int axis, Tensor *start, Tensor *update);

Tensor *build_fold(Builder *b, ScalarOp op, Tensor *x, Shape axes);

typedef struct DotAxes {
  Shape lhs_batch, lhs_contract, rhs_batch, rhs_contract;
} DotAxes;

// The result's axes are the batch, then what is left of lhs, then what is left of rhs.
Tensor *build_dot(Builder *b, DType dtype, Tensor *lhs, Tensor *rhs, const DotAxes *axes);

// Applies a region on scalars to every element of its arguments, which have one shape or rank 0.
// The results have that shape.
Tensors build_mapped_region(Builder *b, const Region *region, Tensors arguments);
// Whether it does so on whole tensors, and not in a loop over their elements.
bool region_is_elementwise(const Region *region);
Tensor *build_parameter(Builder *b, Region *region, DType dtype, Shape shape);

// A counted loop. Between begin and end the builder appends to the body, which reads `index`
// (an int32 from 0) and `carried`. `next` and the results are in the order of `initial`.
typedef struct CountedLoop {
  Tensor *index;
  Tensors carried;
  Stmt *stmt; // NULL for a single trip, which needs no loop
  Block *outer;
} CountedLoop;

CountedLoop build_loop_begin(Builder *b, int64_t trips, Tensors initial);
CountedLoop build_dynamic_loop_begin(Builder *b, Tensor *trips, Tensors initial);
Tensors build_loop_end(Builder *b, const CountedLoop *loop, Tensors next);
