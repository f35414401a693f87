// The dots that the Tensor engine cannot take as they are.
#include "penguin/decompose/convolution.h"

// The broadcast of one operand of a dot to the result's axes, followed by the contracted ones.
static Tensor *align_operand(Builder *b, Tensor *x, Shape batch, Shape contract, int first_free,
                             Shape space) {
  Shape targets = {x->shape.rank};
  for (int axis = 0; axis < x->shape.rank; axis++) {
    int in_batch = dims_find(batch, axis), in_contract = dims_find(contract, axis);
    if (in_batch >= 0)
      targets.dims[axis] = in_batch;
    else
      targets.dims[axis] =
          in_contract >= 0 ? space.rank - contract.rank + in_contract : first_free++;
  }
  return build_broadcast(b, x, space, targets);
}

// Broadcasts both operands to the result's axes, followed by the contracted ones.
static void align_operands(Builder *b, Tensor **lhs, Tensor **rhs, const DotAxes *axes) {
  Shape left = (*lhs)->shape, right = (*rhs)->shape;
  Shape rows = dims_without(left, dims_join(b, axes->lhs_batch, axes->lhs_contract));
  Shape columns = dims_without(right, dims_join(b, axes->rhs_batch, axes->rhs_contract));
  Shape result = dims_join(b, dims_pick(left, axes->lhs_batch), dims_join(b, rows, columns));
  Shape space = dims_join(b, result, dims_pick(left, axes->lhs_contract));
  int batch = axes->lhs_batch.rank;
  *lhs = align_operand(b, *lhs, axes->lhs_batch, axes->lhs_contract, batch, space);
  *rhs = align_operand(b, *rhs, axes->rhs_batch, axes->rhs_contract, batch + rows.rank, space);
}

// Products and their sum, both in `dtype`, as a multiply and a fold.
static Tensor *dot_by_fold(Builder *b, DType dtype, Tensor *lhs, Tensor *rhs, const DotAxes *axes) {
  align_operands(b, &lhs, &rhs, axes);
  lhs = build_convert(b, lhs, dtype);
  Tensor *products = build_binary(b, SCALAR_MULTIPLY, lhs, build_convert(b, rhs, dtype));
  int terms = axes->lhs_contract.rank;
  return build_fold(b, SCALAR_ADD, products, dims_range(lhs->shape.rank - terms, terms));
}

static Tensor *dot_complex(Builder *b, Tensor *lhs, Tensor *rhs, const DotAxes *axes) {
  static const ScalarOp PARTS[] = {SCALAR_REAL, SCALAR_IMAG};
  Tensor *products[2][2];
  for (int i = 0; i < 2; i++) {
    Tensor *left = build_unary(b, PARTS[i], lhs);
    for (int k = 0; k < 2; k++)
      products[i][k] = build_dot(b, DTYPE_F32, left, build_unary(b, PARTS[k], rhs), axes);
  }
  Tensor *real = build_binary(b, SCALAR_SUBTRACT, products[0][0], products[1][1]);
  Tensor *imaginary = build_binary(b, SCALAR_ADD, products[0][1], products[1][0]);
  return build_binary(b, SCALAR_COMPLEX, real, imaginary);
}

// Arranges an operand as [chunk, batch..., free..., term], padded with zero terms.
static Tensor *chunk_terms(Builder *b, Tensor *x, Shape batch, Shape contract, int64_t chunks) {
  Shape outer = dims_join(b, batch, dims_others(x->shape.rank, dims_join(b, batch, contract)));
  Shape kept = dims_pick(x->shape, outer);
  int64_t terms = dims_product(dims_pick(x->shape, contract)), length = ceil_div(terms, chunks);
  x = build_transpose(b, x, dims_join(b, outer, contract));
  x = build_reshape(b, x, dims_join(b, kept, DIMS(terms)));
  x = build_pad_axis(b, x, build_int(b, x->dtype, 0), kept.rank, 0, chunks * length - terms);
  x = build_reshape(b, x, dims_join(b, kept, DIMS(chunks, length)));
  return build_transpose(
      b, x,
      dims_join(b, dims_join(b, DIMS(kept.rank), dims_range(0, kept.rank)), DIMS(kept.rank + 1)));
}

static int64_t byte_magnitude(DType dtype) {
  return dtype == DTYPE_BOOL ? 1 : (int64_t)integer_maximum(dtype).bits + 1;
}

static Tensor *exact_dot(Builder *b, DType dtype, Tensor *lhs, Tensor *rhs, const DotAxes *axes) {
  lhs = build_convert(b, lhs, DTYPE_BF16);
  Tensor *sums = build_dot(b, DTYPE_F32, lhs, build_convert(b, rhs, DTYPE_BF16), axes);
  return build_convert(b, build_unary(b, SCALAR_NEAREST_INT32, sums), dtype);
}

// bfloat16 holds bytes exactly, and float32 holds their sums of products while those are short.
static Tensor *dot_in_chunks(Builder *b, DType dtype, Tensor *lhs, Tensor *rhs, const DotAxes *axes,
                             int64_t greatest_product) {
  int64_t terms = dims_product(dims_pick(lhs->shape, axes->lhs_contract));
  int64_t chunks = ceil_div(terms, FLOAT_EXACT_LIMIT / greatest_product);
  if (chunks == 1)
    return exact_dot(b, dtype, lhs, rhs, axes);
  lhs = chunk_terms(b, lhs, axes->lhs_batch, axes->lhs_contract, chunks);
  rhs = chunk_terms(b, rhs, axes->rhs_batch, axes->rhs_contract, chunks);
  Shape batch = dims_range(0, axes->lhs_batch.rank + 1);
  DotAxes chunked = {batch, DIMS(lhs->shape.rank - 1), batch, DIMS(rhs->shape.rank - 1)};
  return build_fold(b, SCALAR_ADD, exact_dot(b, dtype, lhs, rhs, &chunked), DIMS(0));
}

// factor * the sum of x's terms, which keeps an axis of 1 for each of theirs.
static Tensor *scaled_sum(Builder *b, DType dtype, Tensor *x, Shape contract, int64_t factor) {
  Shape shape = x->shape;
  for (int i = 0; i < contract.rank; i++)
    shape.dims[contract.dims[i]] = 1;
  Tensor *sum = build_fold(b, SCALAR_ADD, build_widen(b, x), contract);
  sum = build_convert(b, build_unary(b, SCALAR_NEAREST_INT32, sum), dtype);
  return build_reshape(b, build_with_int(b, SCALAR_MULTIPLY, sum, factor), shape);
}

// The result's rows or its columns, whichever are fewer.
static int64_t narrower_side(const Tensor *lhs, const Tensor *rhs, const DotAxes *axes) {
  return min64(tensor_elements(lhs), tensor_elements(rhs)) /
         dims_product(dims_pick(lhs->shape, axes->lhs_batch)) /
         dims_product(dims_pick(lhs->shape, axes->lhs_contract));
}

// Unsigned bytes less their middle are half as large, so their chunks are up to four times as long:
// sum((x + m)(y + n)) = sum(x y) + n sum(x) + m sum(y) + m n terms. That pays for its passes over
// the operands if the chunks' results outnumber those.
static Tensor *dot_bytes(Builder *b, DType dtype, Tensor *lhs, Tensor *rhs, const DotAxes *axes) {
  enum { MIDDLE = 128, FEW_CHUNKS = 2 };
  int64_t terms = dims_product(dims_pick(lhs->shape, axes->lhs_contract));
  int64_t greatest = byte_magnitude(lhs->dtype) * byte_magnitude(rhs->dtype);
  int64_t chunks = ceil_div(terms, FLOAT_EXACT_LIMIT / greatest);
  int64_t narrower = narrower_side(lhs, rhs, axes);
  if (greatest <= (int64_t)MIDDLE * MIDDLE || chunks <= FEW_CHUNKS || narrower * chunks < terms ||
      terms > FLOAT_EXACT_LIMIT / MIDDLE)
    return dot_in_chunks(b, dtype, lhs, rhs, axes, greatest);
  int64_t m = lhs->dtype == DTYPE_U8 ? MIDDLE : 0, n = rhs->dtype == DTYPE_U8 ? MIDDLE : 0;
  Tensor *x = build_with_float(b, SCALAR_ADD, build_convert(b, lhs, DTYPE_BF16), -(double)m);
  Tensor *y = build_with_float(b, SCALAR_ADD, build_convert(b, rhs, DTYPE_BF16), -(double)n);
  Tensor *rows = scaled_sum(b, dtype, x, axes->lhs_contract, n);
  Tensor *columns = scaled_sum(b, dtype, y, axes->rhs_contract, m);
  rows = build_with_int(b, SCALAR_ADD, rows, m * n * terms);
  align_operands(b, &rows, &columns, axes);
  Tensor *sums = dot_in_chunks(b, dtype, x, y, axes, (int64_t)MIDDLE * MIDDLE);
  sums = build_binary(b, SCALAR_ADD, sums, build_reshape(b, rows, sums->shape));
  return build_binary(b, SCALAR_ADD, sums, build_reshape(b, columns, sums->shape));
}

static Tensor *byte_of(Builder *b, Tensor *x, int place) {
  return build_convert(b, build_with_int(b, SCALAR_SHIFT_RIGHT_LOGICAL, x, INT64_C(8) * place),
                       DTYPE_U8);
}

// A large dot is a long multiplication of bytes, without the products that would wrap away.
static Tensor *dot_integers(Builder *b, DType dtype, Tensor *lhs, Tensor *rhs,
                            const DotAxes *axes) {
  enum { LEAST_SIDE = 128 };
  if (dtype_bytes(dtype) > 4 || narrower_side(lhs, rhs, axes) < LEAST_SIDE ||
      dims_product(dims_pick(lhs->shape, axes->lhs_contract)) < LEAST_SIDE)
    return dot_by_fold(b, dtype, lhs, rhs, axes);
  lhs = build_convert(b, lhs, dtype);
  rhs = build_convert(b, rhs, dtype);
  Tensor *total = NULL;
  for (int place = dtype_bytes(dtype) - 1; place >= 0; place--) {
    total = total ? build_with_int(b, SCALAR_SHIFT_LEFT, total, 8) : NULL;
    for (int i = 0; i <= place; i++) {
      Tensor *left = byte_of(b, lhs, i);
      Tensor *part = dot_bytes(b, dtype, left, byte_of(b, rhs, place - i), axes);
      total = total ? build_binary(b, SCALAR_ADD, total, part) : part;
    }
  }
  return total;
}

static bool is_byte(DType dtype) { return dtype_bytes(dtype) == 1 && !dtype_is_float(dtype); }

static bool tensor_engine_takes(const Target *target, DType dtype) {
  return dtype == DTYPE_BF16 || dtype == DTYPE_F16 || dtype == DTYPE_F32 || dtype == DTYPE_TF32 ||
         dtype == DTYPE_F8E4M3 || dtype == DTYPE_F8E5M2 ||
         (dtype == DTYPE_F8E4M3FN && target->has_fp8_e4m3fn);
}

bool pairs_with_fp8(const Target *target, DType half, DType fp8) {
  return (half == DTYPE_BF16 || half == DTYPE_F16) && dtype_is_fp8(fp8) &&
         tensor_engine_takes(target, fp8);
}

// The narrowest of the Tensor engine's types that holds both of these.
static DType common_matmul_type(const Target *target, DType lhs, DType rhs) {
  if (lhs == rhs && tensor_engine_takes(target, lhs))
    return lhs;
  bool lhs_fits = lhs == DTYPE_BF16 || dtype_bytes(lhs) == 1;
  return lhs_fits && (rhs == DTYPE_BF16 || dtype_bytes(rhs) == 1) ? DTYPE_BF16 : DTYPE_F32;
}

static DotAxes dot_axes_of(Builder *b, const Stmt *stmt) {
  return (DotAxes){op_axes(b, stmt, "lhs_batching_dims"), op_axes(b, stmt, "lhs_contract_dims"),
                   op_axes(b, stmt, "rhs_batching_dims"), op_axes(b, stmt, "rhs_contract_dims")};
}

// NULL if the dot is core.
static Tensor *lower_dot(Builder *b, DType dtype, Tensor *lhs, Tensor *rhs, const DotAxes *axes) {
  if (dtype == DTYPE_C64) {
    lhs = build_convert(b, lhs, dtype);
    return dot_complex(b, lhs, build_convert(b, rhs, dtype), axes);
  }
  if (dims_product(dims_pick(lhs->shape, axes->lhs_contract)) == 1)
    return dot_by_fold(b, widened(dtype), lhs, rhs, axes);
  if (dtype == DTYPE_BOOL) {
    lhs = build_convert(b, lhs, dtype);
    return dot_bytes(b, dtype, lhs, build_convert(b, rhs, dtype), axes);
  }
  if (dtype_is_integer(dtype))
    return is_byte(lhs->dtype) && is_byte(rhs->dtype) ? dot_bytes(b, dtype, lhs, rhs, axes)
                                                      : dot_integers(b, dtype, lhs, rhs, axes);
  DType common = common_matmul_type(b->options->target, lhs->dtype, rhs->dtype);
  if ((lhs->dtype == common && rhs->dtype == common) ||
      pairs_with_fp8(b->options->target, lhs->dtype, rhs->dtype) ||
      pairs_with_fp8(b->options->target, rhs->dtype, lhs->dtype))
    return NULL;
  lhs = build_convert(b, lhs, common);
  return build_dot(b, dtype, lhs, build_convert(b, rhs, common), axes);
}

bool decompose_dot(Builder *b, const Stmt *stmt, Tensor **results) {
  DotAxes axes = dot_axes_of(b, stmt);
  Tensor *product = lower_dot(b, dst_of(stmt, 0)->dtype, src_of(stmt, 0), src_of(stmt, 1), &axes);
  return product && set_results(b, stmt, results, TENSORS(product));
}

Tensor *sum_taps(Builder *b, DType dtype, Tensor *x, Tensor *kernel, const DotAxes *axes) {
  if (!dtype_is_integer(dtype) || !is_byte(x->dtype) || !is_byte(kernel->dtype) ||
      dims_product(dims_pick(x->shape, axes->lhs_contract)) >
          FLOAT_EXACT_LIMIT / byte_magnitude(x->dtype) / byte_magnitude(kernel->dtype))
    return dot_by_fold(b, widened(dtype), x, kernel, axes);
  return build_unary(b, SCALAR_NEAREST_INT32, dot_by_fold(b, DTYPE_F32, x, kernel, axes));
}
