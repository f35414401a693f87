// Brings MX and sparse operands to the form that their instructions read: the contracted axis
// outermost and, for MX, in words of four values and padded to whole quadrants.
#include "penguin/decompose/structural.h"
#include "support/isa_table.h"
#include "support/packing.h"

static void require_opcode(Builder *b, Opcode opcode, const char *what, const char *chips) {
  if (!target_has_opcode(b->options->target, opcode))
    fail(b->context, b->location, NCC_NEEDS_NEWER_CHIP,
         "%s has no %s; use --target %s, or export the model without it", b->options->target->name,
         what, chips);
}

static Tensor *pad_to(Builder *b, Tensor *x, int axis, int64_t multiple) {
  int64_t size = x->shape.dims[axis];
  return build_pad_axis(b, x, build_bits(b, x->dtype, 0), axis, 0, round_up(size, multiple) - size);
}

static Tensor *trim(Builder *b, Tensor *x, int axis, int64_t size) {
  return build_slice(b, x, axis, 0, size, 1);
}

static Tensor *as_unsigned(Builder *b, Tensor *x) {
  return build_copy(b, x, dtype_bytes(x->dtype) == 1 ? DTYPE_U8 : DTYPE_U32, x->shape);
}

static Shape leading(Builder *b, int rank, Shape first) {
  return dims_join(b, first, dims_others(rank, first));
}

static bool is_innermost(const Shape *shape, int axis) {
  return dims_strides(*shape).dims[axis] == 1;
}

// [axis, batch, the rest]
static Tensor *depth_major(Builder *b, Tensor *x, int axis, Shape batch) {
  Shape first = dims_join(b, DIMS(axis), batch);
  Shape shape = DIMS(x->shape.dims[axis], dims_product(dims_pick(x->shape, batch)),
                     dims_product(dims_without(x->shape, first)));
  return build_reshape(b, build_transpose(b, x, leading(b, x->shape.rank, first)), shape);
}

// Undoes depth_major without a batch, dropping any padding.
static Tensor *restore_axis(Builder *b, Tensor *x, int axis, Shape shape) {
  Shape order = leading(b, shape.rank, DIMS(axis));
  x = build_reshape(b, trim(b, x, 0, shape.dims[axis]), dims_pick(shape, order));
  return build_transpose(b, x, dims_inverse(order));
}

// The same in words. Bytes that lie together already are packed first, since words move faster.
static Tensor *depth_major_words(Builder *b, Tensor *x, int axis, Shape batch) {
  x = as_unsigned(b, x);
  if (x->dtype == DTYPE_U32)
    return depth_major(b, x, axis, batch);
  x = pad_to(b, x, axis, MX_PACKING);
  int64_t words = x->shape.dims[axis] / MX_PACKING;
  if (is_innermost(&x->shape, axis))
    return depth_major(b, build_copy(b, x, DTYPE_U32, dims_with(x->shape, axis, words)), axis,
                       batch);
  x = depth_major(b, x, axis, batch);
  Shape shape = dims_with(x->shape, 0, words);
  x = build_reshape(b, x, DIMS(words, MX_PACKING, shape.dims[1] * shape.dims[2]));
  return build_copy(b, build_transpose(b, x, DIMS(0, 2, 1)), DTYPE_U32, shape);
}

// From words [K/4, F] to the data result of a QuantizeMX, which may be packed or plain.
static Tensor *restore_data(Builder *b, Tensor *words, int axis, const Tensor *dst) {
  bool is_packed = dtype_bytes(dst->dtype) == MX_PACKING;
  Shape shape = dst->shape;
  shape.dims[axis] /= is_packed ? 1 : MX_PACKING;
  if (is_packed || is_innermost(&shape, axis))
    return build_copy(b, restore_axis(b, words, axis, shape), dst->dtype, dst->shape);
  int64_t rows = words->shape.dims[0], columns = words->shape.dims[1];
  Tensor *bytes = build_copy(b, words, DTYPE_U8, DIMS(rows, columns, MX_PACKING));
  bytes =
      build_reshape(b, build_transpose(b, bytes, DIMS(0, 2, 1)), DIMS(rows * MX_PACKING, columns));
  return build_copy(b, restore_axis(b, bytes, axis, dst->shape), dst->dtype, dst->shape);
}

bool decompose_quantize_mx(Builder *b, const Stmt *stmt, Tensor **results) {
  require_opcode(b, OPCODE_QUANTIZE_MX, "MX quantization (QuantizeMX)", "trn3");
  int axis = op_axis(b, stmt, "dim");
  Tensor *x = src_of(stmt, 0);
  int64_t depth = x->shape.dims[axis], columns = tensor_elements(x) / depth;
  int dim = columns > 1 && is_innermost(&x->shape, axis);
  x = dim ? build_reshape(b, x, DIMS(columns, depth))
          : build_reshape(b, depth_major(b, x, axis, NO_DIMS), DIMS(depth, columns));
  x = pad_to(b, x, dim, MX_QUADRANT);
  depth = x->shape.dims[dim];
  Stmt *core =
      build_stmt(b, OP_QUANTIZE_COLUMNS, TENSORS(x),
                 KEYWORDS(keyword_string("mx_dtype", op_string(b->context, stmt, "mx_dtype")),
                          keyword_int("dim", dim)));
  Tensor *words = build_result(b, core, DTYPE_U32, DIMS(depth / MX_PACKING, columns));
  Tensor *scales = build_result(b, core, DTYPE_U8, DIMS(depth / MX_BLOCK, columns));
  Shape blocks = dst_of(stmt, 1)->shape;
  results[0] = restore_data(b, words, axis, dst_of(stmt, 0));
  results[1] = build_copy(b, restore_axis(b, scales, axis, blocks), dst_of(stmt, 1)->dtype, blocks);
  return true;
}

static const char *element_name(Builder *b, const Stmt *stmt, DType dtype) {
  if (dtype == DTYPE_U32)
    return op_string(b->context, stmt, "element_dtype");
  return dtype_name(dtype == DTYPE_F8E5M2 || dtype == DTYPE_F8E5M2_X4 ? DTYPE_F8E5M2
                                                                      : DTYPE_F8E4M3FN);
}

// Either side may be stationary, which takes an even number of columns.
bool decompose_scaled_dot(Builder *b, const Stmt *stmt, Tensor **results) {
  static const char *const BATCH[] = {"lhs_batching_dims", "rhs_batching_dims"};
  static const char *const SUMMED[] = {"lhs_contract_dims", "rhs_contract_dims"};
  require_opcode(b, OPCODE_MATMUL_MX, "MX matmul (a block-scaled dot)", "trn3");
  Tensor *words[2], *scales[2];
  int64_t widths[2];
  for (int side = 0; side < 2; side++) {
    Shape batch = op_axes(b, stmt, BATCH[side]);
    int axis = (int)op_axes(b, stmt, SUMMED[side]).dims[0];
    words[side] = depth_major_words(b, src_of(stmt, side), axis, batch);
    scales[side] = depth_major(b, as_unsigned(b, src_of(stmt, 2 + side)), axis, batch);
    widths[side] = words[side]->shape.dims[2];
    words[side] = pad_to(b, pad_to(b, words[side], 0, MX_QUADRANT / MX_PACKING), 2, 2);
    scales[side] = pad_to(b, pad_to(b, scales[side], 0, MX_QUADRANT_BLOCKS), 2, 2);
  }
  Shape shape = DIMS(words[0]->shape.dims[1], words[0]->shape.dims[2], words[1]->shape.dims[2]);
  Tensor *product = build_op(
      b, OP_MATMUL_MX, DTYPE_F32, shape, TENSORS(words[0], words[1], scales[0], scales[1]),
      KEYWORDS(keyword_string("lhs_dtype", element_name(b, stmt, src_of(stmt, 0)->dtype)),
               keyword_string("rhs_dtype", element_name(b, stmt, src_of(stmt, 1)->dtype))));
  product = trim(b, trim(b, product, 1, widths[0]), 2, widths[1]);
  return set_results(b, stmt, results, TENSORS(build_reshape(b, product, dst_of(stmt, 0)->shape)));
}

bool decompose_sparse_dot(Builder *b, const Stmt *stmt, Tensor **results) {
  require_opcode(b, OPCODE_MATMUL_SPARSE, "sparse matmul (TongaSparseMatmul)", "trn2 or trn3");
  Tensor *x = src_of(stmt, 0), *weights = src_of(stmt, 1);
  DType dtype = target_has_type(b->options->target, x->dtype) ? x->dtype : DTYPE_BF16;
  int last = x->shape.rank - 1, place_dim = dtype_bytes(dtype) == 1 ? 2 : 1;
  int64_t groups = x->shape.dims[last] / SPARSE_GROUP,
          rows = tensor_elements(x) / x->shape.dims[last];
  x = build_convert(b, x, dtype);
  if (place_dim == 2) // a group of bytes moves as one word
    x = build_copy(b, depth_major_words(b, x, last, NO_DIMS), dtype,
                   DIMS(groups, rows, SPARSE_GROUP));
  else
    x = build_reshape(b, depth_major(b, x, last, NO_DIMS), DIMS(groups, SPARSE_GROUP, rows));
  Tensor *product = build_op(b, OP_MATMUL_SPARSE, DTYPE_F32, DIMS(rows, weights->shape.dims[1]),
                             TENSORS(x, build_convert(b, weights, dtype), src_of(stmt, 2)),
                             KEYWORDS(keyword_int("place_dim", place_dim)));
  return set_results(b, stmt, results, TENSORS(build_reshape(b, product, dst_of(stmt, 0)->shape)));
}
