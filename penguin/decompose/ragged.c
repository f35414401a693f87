// Ragged dots. Loops on the groups' sizes give each group about the work that its rows need.
#include "penguin/decompose/indexing.h"

enum { LONGEST_TILE = 1024 }; // rows; a group wastes half a tile, and each tile costs a barrier

typedef struct Ragged {
  Tensor *lhs, *rhs;
  int lhs_axis; // the ragged one
  int64_t rows, groups;
  Tensor *starts, *ends; // of each group, within the rows
} Ragged;

static Tensor *running_sum(Builder *b, Tensor *x) {
  Shape pairs = DIMS(x->shape.dims[0], x->shape.dims[0]);
  Tensor *is_earlier = build_binary(b, SCALAR_LESS_EQUAL, build_iota(b, DTYPE_I32, pairs, 1),
                                    build_iota(b, DTYPE_I32, pairs, 0));
  Tensor *terms = build_select(b, is_earlier, build_broadcast(b, x, pairs, DIMS(1)),
                               build_int(b, DTYPE_I32, 0));
  return build_fold(b, SCALAR_ADD, terms, DIMS(1));
}

static Ragged read_groups(Builder *b, const Stmt *stmt) {
  Ragged ragged = {src_of(stmt, 0), src_of(stmt, 1), op_axis(b, stmt, "lhs_ragged_dim")};
  ragged.rows = ragged.lhs->shape.dims[ragged.lhs_axis];
  ragged.groups = src_of(stmt, 2)->shape.dims[0];
  require_int32(b, ragged.rows * (ragged.groups + 1));
  Tensor *sizes = build_with_int(b, SCALAR_MAXIMUM, src_of(stmt, 2), 0);
  sizes = build_with_int(b, SCALAR_MINIMUM, sizes, ragged.rows);
  Tensor *ends = running_sum(b, sizes), *starts = build_binary(b, SCALAR_SUBTRACT, ends, sizes);
  ragged.starts = build_with_int(b, SCALAR_MINIMUM, starts, ragged.rows);
  ragged.ends = build_with_int(b, SCALAR_MINIMUM, ends, ragged.rows);
  return ragged;
}

static int64_t whole_folds(const Ragged *ragged, int64_t rows) {
  return min64(ragged->rows, round_up(rows, PARTITIONS));
}

static Tensor *element_at(Builder *b, Tensor *list, Tensor *index) {
  return build_reshape(b, build_dynamic_slice(b, list, 0, index, 1), NO_DIMS);
}

// A tile that starts at `first` would run past the last row, so it starts earlier.
static Tensor *tile_start(Builder *b, const Ragged *ragged, Tensor *first, int64_t tile) {
  return build_with_int(b, SCALAR_MINIMUM, first, ragged->rows - tile);
}

static Tensor *is_between(Builder *b, Tensor *row, Tensor *first, Tensor *end) {
  return build_binary(b, SCALAR_AND, build_binary(b, SCALAR_GREATER_EQUAL, row, first),
                      build_binary(b, SCALAR_LESS, row, end));
}

static CountedLoop begin_loop(Builder *b, Tensor *trips, int64_t if_even, Tensor *result) {
  CountedLoop loop = build_dynamic_loop_begin(b, trips, TENSORS(result));
  PUSH(b->context, loop.stmt->op.attributes, keyword_int("expected_trips", if_even));
  PUSH(b->context, loop.stmt->op.attributes, keyword_int("expects_even_groups", true));
  return loop;
}

// Units of work, of which each group has some, in the groups' order.
typedef struct Visits {
  Tensor *count;
  Tensor *groups; // by visit
  Tensor *ranks;  // by visit: how many earlier ones its group has
} Visits;

static Visits list_visits(Builder *b, Tensor *each, int64_t most) {
  Tensor *ends = running_sum(b, each), *visits = build_iota(b, DTYPE_I32, DIMS(most), 0);
  Shape pairs = DIMS(most, each->shape.dims[0]);
  Tensor *is_past = build_binary(b, SCALAR_GREATER_EQUAL, build_iota(b, DTYPE_I32, pairs, 0),
                                 build_broadcast(b, ends, pairs, DIMS(1)));
  Tensor *groups = build_fold(b, SCALAR_ADD, build_convert(b, is_past, DTYPE_I32), DIMS(1));
  groups = build_with_int(b, SCALAR_MINIMUM, groups, each->shape.dims[0] - 1);
  Tensor *firsts = build_take(b, build_binary(b, SCALAR_SUBTRACT, ends, each), 0, groups);
  return (Visits){build_fold(b, SCALAR_ADD, each, DIMS(0)), groups,
                  build_binary(b, SCALAR_SUBTRACT, visits, firsts)};
}

// Each trip multiplies a tile of rows by one group's matrix, and stores those that are the group's.
static Tensor *multiply_rows(Builder *b, const Stmt *stmt, const Ragged *ragged) {
  const Tensor *dst = dst_of(stmt, 0);
  int64_t mean = ceil_div(ragged->rows, ragged->groups), pieces = ceil_div(mean, LONGEST_TILE);
  int64_t tile = whole_folds(ragged, ceil_div(mean, pieces)), columns = dst->shape.dims[1];
  Shape space = DIMS(min64(ragged->rows, ragged->rows / tile + ragged->groups), tile);
  Tensor *sizes = build_binary(b, SCALAR_SUBTRACT, ragged->ends, ragged->starts);
  Tensor *tiles =
      build_with_int(b, SCALAR_DIVIDE, build_with_int(b, SCALAR_ADD, sizes, tile - 1), tile);
  Visits visits = list_visits(b, tiles, space.dims[0]);
  Tensor *firsts = build_binary(b, SCALAR_ADD, build_take(b, ragged->starts, 0, visits.groups),
                                build_with_int(b, SCALAR_MULTIPLY, visits.ranks, tile));
  Tensor *starts = tile_start(b, ragged, firsts, tile);
  Tensor *rows = build_binary(b, SCALAR_ADD, build_broadcast(b, starts, space, DIMS(0)),
                              build_iota(b, DTYPE_I32, space, 1));
  Tensor *ends = build_take(b, ragged->ends, 0, visits.groups);
  Tensor *is_own = is_between(b, rows, build_broadcast(b, firsts, space, DIMS(0)),
                              build_broadcast(b, ends, space, DIMS(0)));
  rows = build_select(b, is_own, rows, build_int(b, DTYPE_I32, -1));

  CountedLoop loop = begin_loop(b, visits.count, min64(ragged->rows, ragged->groups) * pieces,
                                build_splat(b, (Scalar){dst->dtype}, dst->shape));
  Tensor *lhs = build_dynamic_slice(b, ragged->lhs, ragged->lhs_axis,
                                    element_at(b, starts, loop.index), tile);
  Tensor *rhs = build_dynamic_slice(b, ragged->rhs, op_axis(b, stmt, "rhs_group_dim"),
                                    element_at(b, visits.groups, loop.index), 1);
  DotAxes axes = {.lhs_contract = DIMS(1 - ragged->lhs_axis),
                  .rhs_contract = DIMS(op_axis(b, stmt, "rhs_contract_dim"))};
  Addressing at = {build_reshape(b, build_dynamic_slice(b, rows, 0, loop.index, 1), DIMS(tile)),
                   columns, DIMS(0), DIMS(columns), DIMS(1)};
  Tensor *next = build_indirect_store(b, first_of(loop.carried), &at,
                                      build_dot(b, dst->dtype, lhs, rhs, &axes));
  return first_of(build_loop_end(b, &loop, TENSORS(next)));
}

// `length` rows that hold all of a group's, and zeros for the others.
static Tensor *group_rows(Builder *b, const Ragged *ragged, Tensor *x, int axis, Tensor *group,
                          int64_t length) {
  Tensor *first = element_at(b, ragged->starts, group);
  Tensor *start = tile_start(b, ragged, first, length);
  Tensor *rows = build_binary(b, SCALAR_ADD, build_iota(b, DTYPE_I32, DIMS(length), 0), start);
  Tensor *is_own = is_between(b, rows, first, element_at(b, ragged->ends, group));
  Tensor *part = build_dynamic_slice(b, x, axis, start, length);
  return build_select(b, build_broadcast(b, is_own, part->shape, DIMS(axis)), part,
                      build_int(b, x->dtype, 0));
}

static Tensor *store_group_sum(Builder *b, const Stmt *stmt, const Ragged *ragged, Tensor *result,
                               Tensor *group, int64_t length) {
  int rhs_axis = op_axis(b, stmt, "rhs_contract_dim");
  Tensor *lhs = group_rows(b, ragged, ragged->lhs, ragged->lhs_axis, group, length);
  Tensor *rhs = group_rows(b, ragged, ragged->rhs, rhs_axis, group, length);
  DotAxes axes = {.lhs_contract = DIMS(ragged->lhs_axis), .rhs_contract = DIMS(rhs_axis)};
  Tensor *sum = build_dot(b, result->dtype, lhs, rhs, &axes);
  return build_dynamic_update(b, result, 0, group,
                              build_reshape(b, sum, dims_with(result->shape, 0, 1)));
}

// A group's sum is one matmul, so it is rounded once. All groups take one of the mean length, and
// the longer ones then another, of the first doubled length that holds them.
static Tensor *sum_rows(Builder *b, const Stmt *stmt, const Ragged *ragged) {
  const Tensor *dst = dst_of(stmt, 0);
  int64_t length = whole_folds(ragged, ceil_div(ragged->rows, ragged->groups));
  CountedLoop loop = build_loop_begin(b, ragged->groups,
                                      TENSORS(build_splat(b, (Scalar){dst->dtype}, dst->shape)));
  Tensor *result = store_group_sum(b, stmt, ragged, first_of(loop.carried), loop.index, length);
  result = first_of(build_loop_end(b, &loop, TENSORS(result)));
  Tensor *sizes = build_binary(b, SCALAR_SUBTRACT, ragged->ends, ragged->starts);
  while (length < ragged->rows) {
    Tensor *too_short = build_int(b, DTYPE_I32, length + 1);
    length = min64(2 * length, ragged->rows);
    Tensor *fits = is_between(b, sizes, too_short, build_int(b, DTYPE_I32, length + 1));
    Visits visits = list_visits(b, build_convert(b, fits, DTYPE_I32), ragged->groups);
    loop = begin_loop(b, visits.count, 0, result);
    result = store_group_sum(b, stmt, ragged, first_of(loop.carried),
                             element_at(b, visits.groups, loop.index), length);
    result = first_of(build_loop_end(b, &loop, TENSORS(result)));
  }
  return result;
}

bool decompose_ragged_dot(Builder *b, const Stmt *stmt, Tensor **results) {
  if (!tensor_elements(src_of(stmt, 0)) || !tensor_elements(src_of(stmt, 2)))
    return set_results(b, stmt, results, TENSORS(build_int(b, dst_of(stmt, 0)->dtype, 0)));
  Ragged ragged = read_groups(b, stmt);
  bool has_matrices = attribute_find(&stmt->op.attributes, "rhs_group_dim");
  return set_results(b, stmt, results,
                     TENSORS((has_matrices ? multiply_rows : sum_rows)(b, stmt, &ragged)));
}
