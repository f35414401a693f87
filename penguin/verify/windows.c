// The rules for ops that reduce, contract or index.
#include "penguin/verify/check.h"

static void append_size(const OpCheck *check, Shape *shape, int64_t size) {
  require_that(check, shape->rank < MAX_RANK, "a result of at most 16 axes");
  shape->dims[shape->rank++] = size;
}

static void append_other_sizes(const OpCheck *check, Shape *shape, const Shape *from,
                               unsigned skipped) {
  for (int i = 0; i < from->rank; i++)
    if (!(skipped >> i & 1))
      append_size(check, shape, from->dims[i]);
}

static void require_paired(const OpCheck *check, const Shape *a, const Shape *a_axes,
                           const Shape *b, const Shape *b_axes) {
  bool match = a_axes->rank == b_axes->rank;
  for (int i = 0; match && i < a_axes->rank; i++)
    match = a->dims[a_axes->dims[i]] == b->dims[b_axes->dims[i]];
  require_that(check, match, "the axes that it pairs to be as many, and of equal sizes");
}

void check_dot(const OpCheck *check) {
  const Shape *lhs = &check->srcs[0]->shape, *rhs = &check->srcs[1]->shape;
  unsigned lhs_used = 0, rhs_used = 0;
  Shape lhs_batch = keyword_axes(check, "lhs_batching_dims", lhs->rank, &lhs_used);
  Shape rhs_batch = keyword_axes(check, "rhs_batching_dims", rhs->rank, &rhs_used);
  Shape lhs_summed = keyword_axes(check, "lhs_contract_dims", lhs->rank, &lhs_used);
  Shape rhs_summed = keyword_axes(check, "rhs_contract_dims", rhs->rank, &rhs_used);
  require_paired(check, lhs, &lhs_batch, rhs, &rhs_batch);
  require_paired(check, lhs, &lhs_summed, rhs, &rhs_summed);
  Shape result = {0};
  for (int i = 0; i < lhs_batch.rank; i++)
    append_size(check, &result, lhs->dims[lhs_batch.dims[i]]);
  append_other_sizes(check, &result, lhs, lhs_used);
  append_other_sizes(check, &result, rhs, rhs_used);
  require_tensor(check, check->dsts[0], check->dsts[0]->dtype, &result, "a result");
}

void check_ragged_dot(const OpCheck *check) {
  const Shape *lhs = &check->srcs[0]->shape, *rhs = &check->srcs[1]->shape;
  const Tensor *sizes = check->srcs[2];
  bool has_matrices = attribute_find(&check->stmt->op.attributes, "rhs_group_dim");
  require_that(check, lhs->rank == 2 && rhs->rank == 2 + has_matrices,
               "a matrix on the left, and on the right one, or one for each group");
  require_that(check, sizes->dtype == DTYPE_I32 && sizes->shape.rank == 1, "a list of int32 sizes");
  int ragged = keyword_axis(check, "lhs_ragged_dim", 2);
  int summed = keyword_axis(check, "rhs_contract_dim", rhs->rank);
  require_that(check, rhs->dims[summed] == lhs->dims[has_matrices ? 1 - ragged : ragged],
               "summed axes of one size");
  Shape result = {3, {sizes->shape.dims[0], lhs->dims[1 - ragged], rhs->dims[!summed]}};
  if (has_matrices) {
    int group = keyword_axis(check, "rhs_group_dim", 3);
    require_that(check, group != summed && rhs->dims[group] == sizes->shape.dims[0],
                 "a matrix for each group");
    result = (Shape){2, {lhs->dims[ragged], rhs->dims[3 - group - summed]}};
  }
  require_tensor(check, check->dsts[0], check->dsts[0]->dtype, &result, "a result");
}

// Sources and initial values with a region, or one source with `op`.
static void check_reduction(const OpCheck *check, const Shape *result) {
  int count = check->dst_count;
  if (check->stmt->op.regions.count) {
    require_regions(check, 1);
    require_that(check, check->src_count == 2 * count,
                 "a source and an initial value for each result");
    require_combiner(check, 0, check->dsts, count);
  } else {
    ScalarOp op = op_callable(check->context, check->stmt, "op");
    require_that(check, scalar_op_info(op)->operands == 2, "an op of two operands");
    require_that(check, count == 1 && check->src_count <= 2, "a region, to reduce several sources");
  }
  for (int i = 0; i < count; i++) {
    require_tensor(check, check->srcs[i], check->srcs[i]->dtype, &check->srcs[0]->shape, "sources");
    require_tensor(check, check->dsts[i], check->dsts[i]->dtype, result, "a result");
  }
  for (int i = count; i < check->src_count; i++)
    require_that(check, tensor_elements(check->srcs[i]) == 1, "initial values of one element");
}

void check_reduce(const OpCheck *check) {
  unsigned reduced = 0;
  keyword_axes(check, "reduce_dims", check->srcs[0]->shape.rank, &reduced);
  Shape result = {0};
  append_other_sizes(check, &result, &check->srcs[0]->shape, reduced);
  check_reduction(check, &result);
}

// The sum of the low and high padding of each axis.
static Shape total_padding(const OpCheck *check, int rank) {
  const Attribute *padding = attribute_find(&check->stmt->op.attributes, "padding");
  const char *rule = "padding to be a (low, high) pair for each axis";
  require_that(check, padding && padding->kind == ATTRIBUTE_LIST && padding->list.count == rank,
               rule);
  Shape total = {rank};
  for (int i = 0; padding && i < rank; i++) {
    const Attribute *pair = &padding->list.items[i];
    require_that(check, pair->kind == ATTRIBUTE_LIST && pair->list.count == 2, rule);
    FOR_EACH (end, pair->list) {
      require_that(check, end->kind == ATTRIBUTE_INT && end->integer == (int32_t)end->integer,
                   rule);
      total.dims[i] += end->integer;
    }
  }
  return total;
}

static int64_t dilated(const OpCheck *check, int64_t size, int64_t dilation) {
  require_that(check, dilation <= INT64_MAX / 4 / (size + 1), "a smaller dilation");
  return size ? (size - 1) * dilation + 1 : 0;
}

static int64_t window_count(int64_t padded, int64_t window, int64_t stride) {
  return padded <= 0 || window > padded ? 0 : (padded - window) / stride + 1;
}

static Shape windowed_shape(const OpCheck *check) {
  Shape shape = check->srcs[0]->shape;
  Shape window = keyword_sizes(check, "window_shape", shape.rank, 1);
  Shape stride = keyword_sizes(check, "stride", shape.rank, 1);
  Shape base_dilation = keyword_sizes(check, "base_dilations", shape.rank, 1);
  Shape window_dilation = keyword_sizes(check, "window_dilations", shape.rank, 1);
  Shape padding = total_padding(check, shape.rank);
  for (int i = 0; i < shape.rank; i++)
    shape.dims[i] =
        window_count(dilated(check, shape.dims[i], base_dilation.dims[i]) + padding.dims[i],
                     dilated(check, window.dims[i], window_dilation.dims[i]), stride.dims[i]);
  return shape;
}

void check_reduce_window(const OpCheck *check) {
  Shape result = windowed_shape(check);
  check_reduction(check, &result);
}

void check_select_and_scatter(const OpCheck *check) {
  Shape windows = windowed_shape(check);
  require_tensor(check, check->srcs[1], check->srcs[1]->dtype, &windows, "a second source");
  require_that(check, check->srcs[2]->shape.rank == 0, "an initial value of rank 0");
  require_tensor(check, check->dsts[0], check->dsts[0]->dtype, &check->srcs[0]->shape, "a result");
  require_regions(check, 2);
  require_comparator(check, 0, 2);
  require_combiner(check, 1, check->dsts, 1);
}

// A convolution's two named axes, then its spatial ones.
static Shape convolution_axes(const OpCheck *check, const char *first, const char *second,
                              const char *spatial, int rank) {
  Shape axes = {2, {keyword_axis(check, first, rank), keyword_axis(check, second, rank)}};
  unsigned seen = 1U << axes.dims[0] | 1U << axes.dims[1];
  Shape rest = keyword_axes(check, spatial, rank, &seen);
  require_that(check, axes.dims[0] != axes.dims[1] && rest.rank == rank - 2,
               "a role for each axis");
  for (int i = 0; i < rest.rank; i++)
    axes.dims[axes.rank++] = rest.dims[i];
  return axes;
}

void check_convolution(const OpCheck *check) {
  const int64_t *lhs = check->srcs[0]->shape.dims, *rhs = check->srcs[1]->shape.dims;
  int rank = check->srcs[0]->shape.rank;
  require_that(check, check->srcs[1]->shape.rank == rank, "sources of one rank");
  Shape input = convolution_axes(check, "input_batch_dimension", "input_feature_dimension",
                                 "input_spatial_dimensions", rank);
  Shape kernel =
      convolution_axes(check, "kernel_input_feature_dimension", "kernel_output_feature_dimension",
                       "kernel_spatial_dimensions", rank);
  Shape output = convolution_axes(check, "output_batch_dimension", "output_feature_dimension",
                                  "output_spatial_dimensions", rank);
  int64_t groups = op_int(check->context, check->stmt, "feature_group_count");
  int64_t batch_groups = op_int(check->context, check->stmt, "batch_group_count");
  int64_t batch = lhs[input.dims[0]], features = lhs[input.dims[1]], filters = rhs[kernel.dims[1]];
  require_that(
      check,
      groups > 0 && batch_groups > 0 && features % groups == 0 && filters % groups == 0 &&
          batch % batch_groups == 0 && filters % batch_groups == 0 &&
          features / groups == rhs[kernel.dims[0]],
      "group counts that divide the batch and features, and a group's features in the kernel");
  Shape stride = keyword_sizes(check, "window_strides", rank - 2, 1);
  Shape lhs_dilation = keyword_sizes(check, "lhs_dilation", rank - 2, 1);
  Shape rhs_dilation = keyword_sizes(check, "rhs_dilation", rank - 2, 1);
  keyword_sizes(check, "window_reversal", rank - 2, 0);
  Shape padding = total_padding(check, rank - 2), result = {rank};
  result.dims[output.dims[0]] = batch / batch_groups;
  result.dims[output.dims[1]] = filters;
  for (int i = 0; i < rank - 2; i++)
    result.dims[output.dims[i + 2]] =
        window_count(dilated(check, lhs[input.dims[i + 2]], lhs_dilation.dims[i]) + padding.dims[i],
                     dilated(check, rhs[kernel.dims[i + 2]], rhs_dilation.dims[i]), stride.dims[i]);
  require_tensor(check, check->dsts[0], check->dsts[0]->dtype, &result, "a result");
}

// Checks what gather and scatter share. `spread` is the result or the updates. Returns the size
// of the window along each axis of the operand, with -1 where `spread` has no such axis.
static Shape check_indexing(const OpCheck *check, const Tensor *indices, const Shape *spread) {
  const IndexKeywords *names = index_keywords(check->stmt->op.kind);
  const Shape *operand = &check->srcs[0]->shape, *index = &indices->shape;
  require_that(check, dtype_is_integer(indices->dtype), "integer indices");
  int vector = keyword_axis(check, "index_vector_dim", index->rank + 1);
  unsigned dropped = 0, in_window = 0, index_used = 1U << vector;
  Shape operand_batch = keyword_axes(check, names->operand_batch, operand->rank, &dropped);
  Shape index_batch = keyword_axes(check, names->index_batch, index->rank, &index_used);
  require_paired(check, operand, &operand_batch, index, &index_batch);
  unsigned mapped = dropped;
  Shape map = keyword_axes(check, names->index_map, operand->rank, &mapped);
  require_that(check, map.rank == (vector < index->rank ? index->dims[vector] : 1),
               "an operand axis for each element of an index vector");
  keyword_axes(check, names->dropped, operand->rank, &dropped);
  Shape window = keyword_axes(check, names->window, spread->rank, &in_window);
  require_that(check, window.rank + __builtin_popcount(dropped) == operand->rank,
               "each operand axis to be in the window, dropped or a batch");
  Shape positions = {0}, expected = {0}, sizes = {operand->rank};
  append_other_sizes(check, &positions, spread, in_window);
  append_other_sizes(check, &expected, index, 1U << vector);
  require_that(check, dims_equal(positions, expected), "a window for each index vector");
  for (int i = 0, next = 0; i < operand->rank; i++) {
    sizes.dims[i] = dropped >> i & 1 ? -1 : spread->dims[window.dims[next++]];
    require_that(check, sizes.dims[i] <= operand->dims[i], "a window that fits in the operand");
  }
  return sizes;
}

void check_gather(const OpCheck *check) {
  Shape window = check_indexing(check, check->srcs[1], &check->dsts[0]->shape);
  Shape sizes = keyword_sizes(check, "slice_sizes", window.rank, 0);
  for (int i = 0; i < window.rank; i++)
    require_that(check, window.dims[i] < 0 ? sizes.dims[i] <= 1 : sizes.dims[i] == window.dims[i],
                 "slice_sizes that match the result");
}

void check_scatter(const OpCheck *check) {
  int count = check->dst_count;
  require_that(check, check->src_count == 2 * count + 1, "operands, indices, then as many updates");
  const Shape *updates = &check->srcs[count + 1]->shape, *operand = &check->srcs[0]->shape;
  check_indexing(check, check->srcs[count], updates);
  for (int i = 0; i < count; i++) {
    require_tensor(check, check->srcs[i], check->srcs[i]->dtype, operand, "operands");
    require_tensor(check, check->srcs[count + 1 + i], check->srcs[i]->dtype, updates, "updates");
    require_tensor(check, check->dsts[i], check->dsts[i]->dtype, operand, "a result");
  }
  if (check->stmt->op.regions.count)
    require_combiner(check, 0, check->dsts, count);
  else if (attribute_find(&check->stmt->op.attributes, "scatter_kind"))
    require_that(
        check,
        scalar_op_info(op_callable(check->context, check->stmt, "scatter_kind"))->operands == 2,
        "a scatter_kind of two operands");
}
