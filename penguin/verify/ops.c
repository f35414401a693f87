// The operands, results and keywords that each tensor op takes.
#include "penguin/verify/check.h"
#include "support/numeric.h"

#include <string.h>

static const Shape SCALAR_SHAPE = {0};

static void require_result(const OpCheck *check, const Shape *shape) {
  require_tensor(check, check->dsts[0], check->srcs[0]->dtype, shape, "a result");
}

static void check_like_source(const OpCheck *check) {
  require_result(check, &check->srcs[0]->shape);
}

static DType elementwise_result(ScalarOp op, DType operand, DType given) {
  if (op == SCALAR_CONVERT || (op == SCALAR_BITCAST && dtype_bytes(given) == dtype_bytes(operand)))
    return given;
  return scalar_op_result(op, operand);
}

// Unlike StableHLO, Penguin lets bools pass for integers.
static void check_operand_type(const OpCheck *check, ScalarOp op, DType dtype) {
  bool is_inexact = type_set_of(dtype) & ON_INEXACT;
  require_that(check, dtype_info(dtype)->kind != KIND_PACKED, "a type that is not packed");
  require_that(check, scalar_op_info(op)->types & (is_inexact ? ON_INEXACT : ON_BITS),
               is_inexact ? "integer or bool operands" : "float operands");
}

static void check_elementwise(const OpCheck *check) {
  ScalarOp op = op_callable(check->context, check->stmt, "op");
  require_that(check, check->src_count == scalar_op_info(op)->operands,
               "another number of sources");
  const Tensor *result = check->dsts[0];
  DType dtype = check->srcs[check->src_count - 1]->dtype;
  check_operand_type(check, op, dtype);
  for (int i = 0; i < check->src_count; i++)
    require_tensor(check, check->srcs[i], op == SCALAR_SELECT && i == 0 ? DTYPE_BOOL : dtype,
                   check->srcs[i]->shape.rank ? &result->shape : &SCALAR_SHAPE, "a source");
  require_tensor(check, result, elementwise_result(op, dtype, result->dtype), &result->shape,
                 "a result");
}

static void check_copy(const OpCheck *check) {
  const Tensor *from = check->srcs[0], *to = check->dsts[0];
  require_that(check,
               tensor_elements(from) * dtype_bits(from->dtype) ==
                   tensor_elements(to) * dtype_bits(to->dtype),
               "a result of as many bytes as its source");
}

static void check_transpose(const OpCheck *check) {
  Shape shape = check->srcs[0]->shape;
  Shape order = keyword_axes(check, "permutation", shape.rank, &(unsigned){0});
  require_that(check, order.rank == shape.rank, "every axis in its permutation");
  for (int i = 0; i < shape.rank; i++)
    shape.dims[i] = check->srcs[0]->shape.dims[order.dims[i]];
  require_result(check, &shape);
}

static void check_broadcast(const OpCheck *check) {
  const Shape *from = &check->srcs[0]->shape, *to = &check->dsts[0]->shape;
  Shape axes = keyword_axes(check, "broadcast_dimensions", to->rank, &(unsigned){0});
  bool fits = axes.rank == from->rank;
  for (int i = 0; fits && i < axes.rank; i++)
    fits = from->dims[i] == 1 || from->dims[i] == to->dims[axes.dims[i]];
  require_that(check, fits, "a result axis of the same size for each source axis that is not 1");
  require_result(check, to);
}

static void check_slice(const OpCheck *check) {
  Shape shape = check->srcs[0]->shape;
  Shape start = keyword_sizes(check, "start_indices", shape.rank, 0);
  Shape limit = keyword_sizes(check, "limit_indices", shape.rank, 0);
  Shape stride = keyword_sizes(check, "strides", shape.rank, 1);
  for (int i = 0; i < shape.rank; i++) {
    require_that(check, start.dims[i] <= limit.dims[i] && limit.dims[i] <= shape.dims[i],
                 "start <= limit <= size along each axis");
    shape.dims[i] = (limit.dims[i] - start.dims[i] + stride.dims[i] - 1) / stride.dims[i];
  }
  require_result(check, &shape);
}

static void check_reverse(const OpCheck *check) {
  keyword_axes(check, "dimensions", check->srcs[0]->shape.rank, &(unsigned){0});
  check_like_source(check);
}

static void check_strided_view(const OpCheck *check) {
  const Shape *shape = &check->dsts[0]->shape;
  Shape strides = keyword_sizes(check, "strides", shape->rank, INT64_MIN);
  __extension__ __int128 low = op_int(check->context, check->stmt, "offset"), high = low;
  for (int i = 0; i < shape->rank; i++)
    *(strides.dims[i] < 0 ? &low : &high) +=
        (__typeof__(low))strides.dims[i] * (shape->dims[i] - 1);
  require_that(check,
               !shape_elements(shape) || (low >= 0 && high < tensor_elements(check->srcs[0])),
               "to stay within its source");
  require_result(check, shape);
}

static void check_pad(const OpCheck *check) {
  Shape shape = check->srcs[0]->shape;
  Shape low = keyword_sizes(check, "edge_padding_low", shape.rank, INT64_MIN);
  Shape high = keyword_sizes(check, "edge_padding_high", shape.rank, INT64_MIN);
  Shape interior = keyword_sizes(check, "interior_padding", shape.rank, 0);
  for (int i = 0; i < shape.rank; i++) {
    int64_t gaps = shape.dims[i] ? shape.dims[i] - 1 : 0;
    require_that(check, interior.dims[i] <= INT64_MAX / 4 / (gaps + 1), "less interior padding");
    shape.dims[i] += low.dims[i] + high.dims[i] + gaps * interior.dims[i];
  }
  require_tensor(check, check->srcs[1], check->srcs[0]->dtype, &SCALAR_SHAPE, "a padding value");
  require_result(check, &shape);
}

static void check_concatenate(const OpCheck *check) {
  Shape shape = check->srcs[0]->shape;
  int axis = keyword_axis(check, "dimension", shape.rank);
  uint64_t total = 0;
  for (int i = 0; i < check->src_count; i++) {
    shape.dims[axis] = check->srcs[i]->shape.dims[axis];
    total += shape.dims[axis];
    require_tensor(check, check->srcs[i], check->srcs[0]->dtype, &shape, "a source");
  }
  shape.dims[axis] = (int64_t)total;
  require_result(check, &shape);
}

static void check_iota(const OpCheck *check) {
  keyword_axis(check, "iota_dim", check->dsts[0]->shape.rank);
}

// `window` is what is loaded or stored: the index's axes, then the window's own.
static void check_indirect(const OpCheck *check, const Tensor *window) {
  const Tensor *index = check->srcs[1];
  Shape batch = window->shape;
  require_that(check, index->shape.rank <= batch.rank,
               "an axis in its window for each of the index's");
  batch.rank = index->shape.rank;
  require_tensor(check, index, DTYPE_I32, &batch, "an index");
  require_that(check, window->dtype == check->srcs[0]->dtype, "a window of its source's type");
  op_int(check->context, check->stmt, "index_stride");
  keyword_sizes(check, "batch_strides", batch.rank, INT64_MIN);
  keyword_sizes(check, "strides", window->shape.rank - batch.rank, INT64_MIN);
}

static void check_indirect_load(const OpCheck *check) {
  check_indirect(check, check->dsts[0]);
  if (attribute_find(&check->stmt->op.attributes, "table_length"))
    require_that(check,
                 op_int(check->context, check->stmt, "table_length") > 1 &&
                     dtype_bytes(check->srcs[0]->dtype) <= 4,
                 "a table of at least 2 elements of up to 32 bits");
}

static void check_indirect_store(const OpCheck *check) {
  check_indirect(check, check->srcs[2]);
  check_like_source(check);
}

static void check_argsort(const OpCheck *check) {
  const Shape *shape = &check->srcs[0]->shape;
  require_that(check,
               shape->rank && shape->dims[shape->rank - 1] <= ARGSORT_LIMIT &&
                   !dtype_is_float(check->srcs[0]->dtype),
               "rows of at most 4096 integers");
  require_tensor(check, check->dsts[0], DTYPE_I32, shape, "a result");
}

static void check_scan(const OpCheck *check) {
  DType dtype = check->srcs[0]->dtype;
  keyword_axis(check, "dimension", check->srcs[0]->shape.rank);
  require_that(check,
               scalar_op_folds(op_callable(check->context, check->stmt, "op")) &&
                   (dtype == DTYPE_F32 || type_set_of(dtype) & ON_BITS),
               "an op that folds, on float32, integers or bools");
  check_like_source(check);
}

static void check_top_places(const OpCheck *check) {
  const Shape *rows = &check->srcs[0]->shape, *top = &check->dsts[0]->shape;
  require_that(check,
               rows->rank == 2 && rows->dims[1] >= TOP_AT_ONCE && rows->dims[1] <= ARGSORT_LIMIT &&
                   top->dims[1] <= rows->dims[1] && dtype_bytes(check->srcs[0]->dtype) <= 4,
               "rows of 8 to 4096 numbers of up to 32 bits, and no more places than those");
  require_tensor(check, check->dsts[0], DTYPE_I32, &(Shape){2, {rows->dims[0], top->dims[1]}},
                 "a result");
  require_tensor(check, check->dsts[1], check->srcs[0]->dtype, top, "a second result");
}

static void require_alike(const OpCheck *check, const Tensors *tensors, const Tensors *models,
                          const char *role) {
  if (tensors->count != models->count)
    require_that(check, false, context_format(check->context, "%d %s", models->count, role));
  for (int i = 0; i < tensors->count; i++)
    require_tensor(check, tensors->items[i], models->items[i]->dtype, &models->items[i]->shape,
                   role);
}

static void check_while(const OpCheck *check) {
  const TensorOp *op = &check->stmt->op;
  require_regions(check, 2);
  const Region *condition = op->regions.items[0], *body = op->regions.items[1];
  require_alike(check, &op->dsts, &op->srcs, "results");
  require_alike(check, &condition->parameters, &op->srcs, "condition parameters");
  require_alike(check, &body->parameters, &op->srcs, "body parameters");
  require_alike(check, &body->results, &op->srcs, "body results");
  require_that(check, condition->results.count == 1, "one result from its condition");
  require_tensor(check, condition->results.items[0], DTYPE_BOOL, &SCALAR_SHAPE, "a condition");
}

static void check_branches(const OpCheck *check) {
  const TensorOp *op = &check->stmt->op;
  if (op->kind == OP_IF)
    require_regions(check, 2);
  require_that(check, op->regions.count > 0, "a region for each branch");
  require_tensor(check, check->srcs[0], op->kind == OP_IF ? DTYPE_BOOL : DTYPE_I32, &SCALAR_SHAPE,
                 "a selector");
  FOR_EACH (region, op->regions) {
    require_that(check, (*region)->parameters.count == 0, "branches without parameters");
    require_alike(check, &(*region)->results, &op->dsts, "branch results");
  }
}

// `window` lies within the first source, at the indices that start with source `first_index`.
static void check_dynamic_window(const OpCheck *check, const Tensor *window, int first_index) {
  const Tensor *whole = check->srcs[0];
  bool fits = window->shape.rank == whole->shape.rank && window->dtype == whole->dtype;
  for (int i = 0; fits && i < whole->shape.rank; i++)
    fits = window->shape.dims[i] <= whole->shape.dims[i];
  require_that(check, fits, "a slice that fits in its source, and has its type");
  require_that(check, check->src_count == first_index + whole->shape.rank,
               "an index for each axis");
  for (int i = first_index; i < check->src_count; i++)
    require_that(check, !check->srcs[i]->shape.rank && dtype_is_integer(check->srcs[i]->dtype),
                 "integer indices of rank 0");
}

static void check_dynamic_slice(const OpCheck *check) {
  check_dynamic_window(check, check->dsts[0], 1);
}

static void check_dynamic_update(const OpCheck *check) {
  check_dynamic_window(check, check->srcs[1], 2);
  check_like_source(check);
}

static void check_sort(const OpCheck *check) {
  const TensorOp *op = &check->stmt->op;
  keyword_axis(check, "dimension", check->srcs[0]->shape.rank);
  require_alike(check, &op->dsts, &op->srcs, "results");
  FOR_EACH (src, op->srcs) {
    require_tensor(check, *src, (*src)->dtype, &check->srcs[0]->shape, "sources");
  }
  if (op->regions.count)
    require_comparator(check, 0, 2 * check->src_count);
  else
    op_string(check->context, check->stmt, "comparison_dir");
}

static void check_top_k(const OpCheck *check) {
  Shape shape = check->srcs[0]->shape;
  int axis = keyword_axis(check, "axis", shape.rank);
  int64_t k = op_int(check->context, check->stmt, "k");
  require_that(check, k >= 0 && k <= shape.dims[axis], "k to be at most the size of its axis");
  shape.dims[axis] = k;
  require_result(check, &shape);
  require_tensor(check, check->dsts[1], check->dsts[1]->dtype, &shape, "indices");
}

static void check_map(const OpCheck *check) {
  require_regions(check, 1);
  const Region *region = check->stmt->op.regions.items[0];
  require_that(check, region->parameters.count == check->src_count && region->results.count == 1,
               "a region with a parameter for each source, and one result");
  for (int i = 0; i < check->src_count; i++) {
    require_tensor(check, check->srcs[i], check->srcs[i]->dtype, &check->dsts[0]->shape, "sources");
    require_tensor(check, region->parameters.items[i], check->srcs[i]->dtype, &SCALAR_SHAPE,
                   "a region parameter");
  }
  require_tensor(check, region->results.items[0], check->dsts[0]->dtype, &SCALAR_SHAPE,
                 "a region result");
}

static void check_reduce_precision(const OpCheck *check) {
  require_that(check,
               dtype_is_float(check->srcs[0]->dtype) &&
                   op_int(check->context, check->stmt, "exponent_bits") > 0 &&
                   op_int(check->context, check->stmt, "mantissa_bits") >= 0,
               "a float source, 1 or more exponent bits and 0 or more mantissa bits");
  check_like_source(check);
}

static void check_fft(const OpCheck *check) {
  const char *type = op_string(check->context, check->stmt, "fft_type");
  bool from_real = strcmp(type, "RFFT") == 0, to_real = strcmp(type, "IRFFT") == 0;
  Shape shape = check->srcs[0]->shape, lengths = op_ints(check->context, check->stmt, "fft_length");
  require_that(check, lengths.rank > 0 && lengths.rank <= shape.rank,
               "a length for each of some axes");
  for (int i = 0; i < lengths.rank; i++)
    shape.dims[shape.rank - lengths.rank + i] = lengths.dims[i];
  Shape half = shape;
  int64_t *last = &half.dims[half.rank - 1];
  *last = *last ? *last / 2 + 1 : 0;
  require_tensor(check, check->srcs[0], from_real ? DTYPE_F32 : DTYPE_C64, to_real ? &half : &shape,
                 "a source");
  require_tensor(check, check->dsts[0], to_real ? DTYPE_F32 : DTYPE_C64, from_real ? &half : &shape,
                 "a result");
}

// Every other operand is like the first, or has one element for each feature.
static void check_batch_norm(const OpCheck *check) {
  const Shape *shape = &check->srcs[0]->shape;
  Shape features = {1, {shape->dims[keyword_axis(check, "feature_index", shape->rank)]}};
  int gradient = check->stmt->op.kind == OP_BATCH_NORM_GRAD ? 4 : 0;
  for (int i = 1; i < check->src_count; i++)
    require_tensor(check, check->srcs[i], check->srcs[i]->dtype, i == gradient ? shape : &features,
                   "a source");
  for (int i = 0; i < check->dst_count; i++)
    require_tensor(check, check->dsts[i], check->dsts[i]->dtype, i ? &features : shape, "a result");
}

static void check_normalization(const OpCheck *check) {
  const Shape *shape = &check->srcs[0]->shape;
  OpKind kind = check->stmt->op.kind;
  keyword_axes(check, "reduce_dims", shape->rank, &(unsigned){0});
  if (kind == OP_SOFTMAX_BACKWARD || kind == OP_RMS_NORM_BACKWARD)
    require_tensor(check, check->srcs[1], check->srcs[1]->dtype, shape, "a second source");
  require_tensor(check, check->dsts[0], check->dsts[0]->dtype, shape, "a result");
}

static void check_resize(const OpCheck *check) {
  require_that(check, check->srcs[0]->shape.rank == check->dsts[0]->shape.rank,
               "a result of its rank");
}

// A negative count has a lower bound only.
#define FROM(least) (~(least))
#define ANY FROM(0)

static const struct {
  int srcs, dsts;
  OpRule *rule;
} RULES[] = {
#define TENSOR_OP(name, xla_op, sources, results, rule, ...) {sources, results, rule},
#include "penguin/ops.def"
};

static void check_count(const OpCheck *check, int count, int needed, const char *what) {
  if (needed < 0 ? count < ~needed : count != needed)
    require_that(check, false,
                 context_format(check->context, "%s%d %s", needed < 0 ? "at least " : "",
                                needed < 0 ? ~needed : needed, what));
}

static void check_keywords_present(const OpCheck *check) {
  const OpInfo *info = op_info(check->stmt->op.kind);
  for (const char *word = info->keywords; *word; word += strspn(word, " ")) {
    int length = (int)strcspn(word, " ");
    bool found = false;
    FOR_EACH (attribute, check->stmt->op.attributes) {
      found |= strncmp(attribute->name, word, length) == 0 && !attribute->name[length];
    }
    if (!found)
      fail(check->context, check->stmt->location, NCC_BAD_KEYWORD, "%s needs the keyword %.*s",
           info->xla_op, length, word);
    word += length;
  }
}

void verify_op(Context *context, const Stmt *stmt) {
  const TensorOp *op = &stmt->op;
  OpCheck check = {context, stmt, op->srcs.items, op->dsts.items, op->srcs.count, op->dsts.count};
  check_keywords_present(&check);
  check_count(&check, check.src_count, RULES[op->kind].srcs, "sources");
  check_count(&check, check.dst_count, RULES[op->kind].dsts, "results");
  if (RULES[op->kind].rule)
    RULES[op->kind].rule(&check);
}
