#include "penguin/nest/from_ops.h"
#include "penguin/errors.h"

#include "penguin/nest/edit.h"
#include "penguin/nest/errors.h"
#include "support/dims.h"
#include "support/numeric.h"
#include "support/packing.h"

enum { LONGEST_MATMUL_VECTOR = 4096 };

// A nest under construction for one op.
typedef struct Draft {
  NestWriter *writer;
  Context *context;
  const Stmt *stmt;
  LoopNest *nest;
  bool is_empty;
} Draft;

// The axis that walks each dimension of a shape; -1 where the dimension is 1.
typedef struct DimAxes {
  int rank;
  int of[MAX_RANK];
} DimAxes;

static Draft begin(NestWriter *writer, const Stmt *stmt) {
  return (Draft){writer, writer->context, stmt, NEW(writer->context, LoopNest)};
}

static Tensor *source(const Draft *draft, int index) { return draft->stmt->op.srcs.items[index]; }
static Tensor *result(const Draft *draft) { return draft->stmt->op.dsts.items[0]; }
static Shape ints(const Draft *draft, const char *name) {
  return op_ints(draft->context, draft->stmt, name);
}

static int add_axis(Draft *draft, int64_t extent) {
  draft->is_empty |= extent <= 0;
  if (extent <= 1)
    return -1;
  if (draft->nest->axis_count == NEST_MAX_AXES)
    fail(draft->context, draft->writer->location, NCC_NEST_TOO_DEEP,
         "this op loops over more than %d dimensions; merge some with a reshape", NEST_MAX_AXES);
  draft->nest->extents[draft->nest->axis_count] = extent;
  return draft->nest->axis_count++;
}

static DimAxes add_axes(Draft *draft, const Shape *shape) {
  DimAxes axes = {shape->rank};
  for (int dim = 0; dim < shape->rank; dim++)
    axes.of[dim] = add_axis(draft, shape->dims[dim]);
  return axes;
}

static Access *strided(Draft *draft, Tensor *tensor, const DimAxes *axes, const Shape *strides) {
  Access *access = access_create(draft->context, tensor, 0);
  for (int dim = 0; dim < axes->rank; dim++)
    if (axes->of[dim] >= 0)
      access->strides[axes->of[dim]] += strides->dims[dim];
  return access;
}

// The part of a tensor from `starts` on, in `steps`; NULL means zeros and ones.
static Access *sliced(Draft *draft, Tensor *tensor, const DimAxes *axes, const Shape *starts,
                      const Shape *steps) {
  Shape strides = dims_strides(tensor->shape);
  int64_t offset = 0;
  for (int dim = 0; dim < strides.rank; dim++) {
    offset += starts ? starts->dims[dim] * strides.dims[dim] : 0;
    strides.dims[dim] *= steps && axes->of[dim] >= 0 ? steps->dims[dim] : 1;
  }
  // A tensor of rank 0 has no strides, and so is broadcast.
  Access *access = strided(draft, tensor, axes, &strides);
  access->offset = offset;
  return access;
}

static Access *whole(Draft *draft, Tensor *tensor, const DimAxes *axes) {
  return sliced(draft, tensor, axes, NULL, NULL);
}

static int push(Draft *draft, Node node) {
  node.location = draft->writer->location;
  return nest_push(draft->context, draft->nest, node);
}

static int load(Draft *draft, Access *access) {
  const Tensor *tensor = access->tensor;
  if (tensor->kind == TENSOR_SPLAT)
    return push(draft, (Node){NODE_CONSTANT, tensor->dtype, .bits = tensor->value.bits});
  return push(draft, (Node){NODE_LOAD, tensor->dtype, .access = access});
}

static int convert(Draft *draft, int value, DType dtype) {
  return push(draft, (Node){NODE_MAP, dtype, SCALAR_CONVERT, 1, {value}});
}

static void finish(Draft *draft, Node store) {
  if (draft->is_empty)
    return;
  store.kind = NODE_STORE;
  store.dtype = draft->nest->nodes.items[store.args[0]].dtype;
  nest_tidy(draft->context, draft->nest, push(draft, store));
  Stmt *stmt =
      stmt_create(draft->context, draft->writer->function, STMT_NEST, draft->writer->location);
  stmt->nest = draft->nest;
  PUSH(draft->context, *draft->writer->block, stmt);
}

static void store(Draft *draft, Access *access, int value) {
  finish(draft, (Node){.arg_count = 1, .args = {value}, .access = access});
}

static void store_result(Draft *draft, const DimAxes *axes, int value) {
  store(draft, whole(draft, result(draft), axes), value);
}

// Moves `count` elements of `dtype`, whatever the tensors' own types.
static void copy_as(NestWriter *writer, Tensor *from, Tensor *to, DType dtype) {
  Draft draft = begin(writer, NULL);
  DimAxes axes = add_axes(&draft, &(Shape){1, {tensor_bytes(to) / dtype_bytes(dtype)}});
  const Shape unit = {1, {1}};
  Access *access = strided(&draft, from, &axes, &unit);
  int value = push(&draft, (Node){NODE_LOAD, dtype, .access = access});
  store(&draft, strided(&draft, to, &axes, &unit), value);
}

// Each element of `to` gets the bits of `value`, which has the same width.
static void fill_with_bits(NestWriter *writer, Tensor *to, Scalar value) {
  Draft draft = begin(writer, NULL);
  DimAxes axes = add_axes(&draft, &(Shape){1, {tensor_bytes(to) / dtype_bytes(value.dtype)}});
  int constant = push(&draft, (Node){NODE_CONSTANT, value.dtype, .bits = value.bits});
  store(&draft, strided(&draft, to, &axes, &(Shape){1, {1}}), constant);
}

void write_copy_nest(NestWriter *writer, Tensor *from, Tensor *to) {
  if (from->kind != TENSOR_SPLAT) {
    copy_as(writer, from, to, to->dtype == DTYPE_C64 ? DTYPE_F32 : to->dtype);
    return;
  }
  DType dtype = dtype_bytes(from->dtype) == dtype_bytes(to->dtype) ? to->dtype : from->dtype;
  fill_with_bits(writer, to, (Scalar){dtype == DTYPE_C64 ? DTYPE_U64 : dtype, from->value.bits});
}

static int integer(Draft *draft, int64_t value) {
  return push(draft, (Node){NODE_CONSTANT, DTYPE_I32, .bits = (uint32_t)value});
}

void write_counter_nest(NestWriter *writer, const AffineExpr *value, Tensor *to) {
  if (affine_is_constant(value)) {
    fill_with_bits(writer, to, scalar_from_int(to->dtype, value->constant));
    return;
  }
  Draft draft = begin(writer, NULL);
  int64_t low = min64(value->range.low, 0);
  int count = push(&draft, (Node){NODE_COUNTER, DTYPE_I32,
                                  .count = affine_offset(writer->context, value, -low)});
  if (low)
    count = push(&draft, (Node){NODE_MAP, DTYPE_I32, SCALAR_ADD, 2, {count, integer(&draft, low)}});
  store(&draft, access_create(writer->context, to, 0), convert(&draft, count, to->dtype));
}

static int compare(Draft *draft, int left, ScalarOp op, int value) {
  int right = integer(draft, value);
  return push(draft, (Node){NODE_MAP, DTYPE_BOOL, op, 2, {left, right}});
}

Tensor *write_test_nest(NestWriter *writer, Tensor *scalar, int first, int last) {
  Draft draft = begin(writer, NULL);
  Tensor *test = tensor_create(writer->context, writer->function, NULL, DTYPE_BOOL, &(Shape){0});
  int value = load(&draft, access_create(writer->context, scalar, 0));
  int holds = compare(&draft, value, first == last ? SCALAR_EQUAL : SCALAR_GREATER_EQUAL, first);
  if (first != last) {
    int is_below = compare(&draft, value, SCALAR_LESS_EQUAL, last);
    holds = push(&draft, (Node){NODE_MAP, DTYPE_BOOL, SCALAR_AND, 2, {holds, is_below}});
  }
  store(&draft, access_create(writer->context, test, 0), holds);
  return test;
}

static void write_copy(Draft *draft) {
  write_copy_nest(draft->writer, source(draft, 0), result(draft));
}

static void write_elementwise(Draft *draft) {
  DimAxes axes = add_axes(draft, &result(draft)->shape);
  Node map = {NODE_MAP, result(draft)->dtype, op_callable(draft->context, draft->stmt, "op")};
  for (; map.arg_count < draft->stmt->op.srcs.count; map.arg_count++)
    map.args[map.arg_count] = load(draft, whole(draft, source(draft, map.arg_count), &axes));
  store_result(draft, &axes, push(draft, map));
}

static void write_transpose(Draft *draft) {
  DimAxes axes = add_axes(draft, &result(draft)->shape), from = axes;
  Shape permutation = ints(draft, "permutation");
  for (int dim = 0; dim < axes.rank; dim++)
    from.of[permutation.dims[dim]] = axes.of[dim];
  store_result(draft, &axes, load(draft, whole(draft, source(draft, 0), &from)));
}

static void write_broadcast(Draft *draft) {
  Shape dims = ints(draft, "broadcast_dimensions");
  DimAxes axes = add_axes(draft, &result(draft)->shape), from = {dims.rank};
  for (int dim = 0; dim < dims.rank; dim++)
    from.of[dim] = source(draft, 0)->shape.dims[dim] == 1 ? -1 : axes.of[dims.dims[dim]];
  store_result(draft, &axes, load(draft, whole(draft, source(draft, 0), &from)));
}

static void write_slice(Draft *draft) {
  DimAxes axes = add_axes(draft, &result(draft)->shape);
  Shape starts = ints(draft, "start_indices"), steps = ints(draft, "strides");
  store_result(draft, &axes, load(draft, sliced(draft, source(draft, 0), &axes, &starts, &steps)));
}

static void write_reverse(Draft *draft) {
  const Shape *shape = &result(draft)->shape;
  DimAxes axes = add_axes(draft, shape);
  Shape dims = ints(draft, "dimensions"), starts = {shape->rank}, steps = {shape->rank};
  for (int dim = 0; dim < shape->rank; dim++)
    steps.dims[dim] = 1;
  for (int i = 0; i < dims.rank; i++) {
    starts.dims[dims.dims[i]] = shape->dims[dims.dims[i]] - 1;
    steps.dims[dims.dims[i]] = -1;
  }
  store_result(draft, &axes, load(draft, sliced(draft, source(draft, 0), &axes, &starts, &steps)));
}

static void write_strided_view(Draft *draft) {
  DimAxes axes = add_axes(draft, &result(draft)->shape);
  Shape strides = ints(draft, "strides");
  Access *access = strided(draft, source(draft, 0), &axes, &strides);
  access->offset = op_int(draft->context, draft->stmt, "offset");
  store_result(draft, &axes, load(draft, access));
}

static void write_pad(Draft *draft) {
  Shape low = ints(draft, "edge_padding_low"), steps = ints(draft, "interior_padding");
  Shape kept = source(draft, 0)->shape, first = kept;
  for (int dim = 0; dim < kept.rank; dim++) { // negative padding drops elements
    int64_t step = ++steps.dims[dim], last = result(draft)->shape.dims[dim] - 1;
    first.dims[dim] = max64(0, ceil_div(-low.dims[dim], step));
    kept.dims[dim] =
        min64(kept.dims[dim], floor_div(last - low.dims[dim], step) + 1) - first.dims[dim];
    low.dims[dim] += first.dims[dim] * step;
  }
  DimAxes axes = add_axes(draft, &kept);
  if (draft->is_empty || shape_elements(&kept) < tensor_elements(result(draft))) {
    Draft fill = begin(draft->writer, draft->stmt);
    DimAxes all = add_axes(&fill, &result(draft)->shape);
    store_result(&fill, &all, load(&fill, access_create(draft->context, source(draft, 1), 0)));
  }
  int value = load(draft, sliced(draft, source(draft, 0), &axes, &first, NULL));
  store(draft, sliced(draft, result(draft), &axes, &low, &steps), value);
}

// The elements that each part gives in turn, if they are too few for a transfer; else 0.
static int64_t interleaved_run(const Draft *draft, int64_t dim) {
  enum { LONGEST_RUN_BYTES = 16, LEAST_RUNS = 1024 };
  const Tensors *parts = &draft->stmt->op.srcs;
  const Tensor *first = parts->items[0];
  FOR_EACH (part, *parts) {
    if (!dims_equal((*part)->shape, first->shape))
      return 0;
  }
  int64_t run = first->shape.dims[dim] * dims_strides(first->shape).dims[dim];
  bool suits = parts->count <= MOST_INTERLEAVED && dtype_bytes(first->dtype) <= 4 &&
               run * dtype_bytes(first->dtype) <= LONGEST_RUN_BYTES &&
               tensor_elements(first) >= LEAST_RUNS * run;
  return suits ? run : 0;
}

static void write_interleaved(Draft *draft, int64_t run) {
  const Tensors *parts = &draft->stmt->op.srcs;
  Shape shape = {3, {tensor_elements(parts->items[0]) / run, parts->count, run}};
  const Shape in_part = {3, {run, 0, 1}}, counting = {3, {0, 1, 0}}, dense = dims_strides(shape);
  DimAxes axes = add_axes(draft, &shape);
  int zero = push(draft, (Node){NODE_CONSTANT, DTYPE_I32}), value = -1;
  for (int i = parts->count - 1; i >= 0; i--) {
    int part = load(draft, strided(draft, parts->items[i], &axes, &in_part));
    Access *place = strided(draft, NULL, &axes, &counting);
    place->offset = -i;
    int index = push(draft, (Node){NODE_INDEX, DTYPE_I32, .access = place});
    int is_here = push(draft, (Node){NODE_MAP, DTYPE_BOOL, SCALAR_EQUAL, 2, {index, zero}});
    Node choice = {NODE_MAP, result(draft)->dtype, SCALAR_SELECT, 3, {is_here, part, value}};
    value = value < 0 ? part : push(draft, choice);
  }
  store(draft, strided(draft, result(draft), &axes, &dense), value);
}

static void write_concatenate(Draft *draft) {
  int64_t dim = op_int(draft->context, draft->stmt, "dimension"), run = interleaved_run(draft, dim);
  if (run) {
    write_interleaved(draft, run);
    return;
  }
  Shape starts = {result(draft)->shape.rank};
  FOR_EACH (part, draft->stmt->op.srcs) {
    Draft piece = begin(draft->writer, draft->stmt);
    DimAxes axes = add_axes(&piece, &(*part)->shape);
    int value = load(&piece, whole(&piece, *part, &axes));
    store(&piece, sliced(&piece, result(draft), &axes, &starts, NULL), value);
    starts.dims[dim] += (*part)->shape.dims[dim];
  }
}

static void write_iota(Draft *draft) {
  DimAxes axes = add_axes(draft, &result(draft)->shape);
  Shape strides = {axes.rank};
  int64_t dim = op_int(draft->context, draft->stmt, "iota_dim");
  if (result(draft)->shape.dims[dim] - 1 > INT32_MAX)
    fail(draft->context, draft->stmt->location, NCC_INDEX_TOO_WIDE,
         "this op counts along an axis of %lld, and an index reaches %d; split the axis",
         (long long)result(draft)->shape.dims[dim], INT32_MAX);
  strides.dims[dim] = 1;
  Access *position = strided(draft, NULL, &axes, &strides);
  int index = push(draft, (Node){NODE_INDEX, DTYPE_I32, .access = position});
  store_result(draft, &axes, convert(draft, index, result(draft)->dtype));
}

static int fold(Draft *draft, ScalarOp op, int value, AxisSet along) {
  DType dtype = result(draft)->dtype;
  if (!along)
    return convert(draft, value, dtype);
  return push(draft, (Node){NODE_REDUCE, dtype, op, 1, {value}, along});
}

static void write_fold(Draft *draft) {
  Shape dims = ints(draft, "reduce_dims");
  DimAxes axes = add_axes(draft, &source(draft, 0)->shape), kept = {0};
  AxisSet along = 0;
  for (int dim = 0; dim < axes.rank; dim++) {
    if (dims_find(dims, dim) >= 0)
      along |= axis_bit(axes.of[dim]);
    else
      kept.of[kept.rank++] = axes.of[dim];
  }
  int value = load(draft, whole(draft, source(draft, 0), &axes));
  ScalarOp op = op_callable(draft->context, draft->stmt, "op");
  store_result(draft, &kept, fold(draft, op, value, along));
}

// Sums products on the Vector engine: for a dot with nothing to sum, or of long vectors or a
// batch of them, where a matmul would fill one cell of the array.
static int sum_products(Draft *draft, int lhs, int rhs, AxisSet along) {
  Node product = {NODE_MAP, DTYPE_F32, SCALAR_MULTIPLY, 2};
  product.args[0] = convert(draft, lhs, DTYPE_F32);
  product.args[1] = convert(draft, rhs, DTYPE_F32);
  return fold(draft, SCALAR_ADD, push(draft, product), along);
}

static void write_dot(Draft *draft) {
  const Shape batching[] = {ints(draft, "lhs_batching_dims"), ints(draft, "rhs_batching_dims")};
  const Shape summed[] = {ints(draft, "lhs_contract_dims"), ints(draft, "rhs_contract_dims")};
  DimAxes axes = add_axes(draft, &result(draft)->shape), contracted = {summed[0].rank};
  AxisSet along = 0, batch = 0, free = 0;
  for (int i = 0; i < contracted.rank; i++) {
    contracted.of[i] = add_axis(draft, source(draft, 0)->shape.dims[summed[0].dims[i]]);
    along |= axis_bit(contracted.of[i]);
  }
  int operands[2], next_free = batching[0].rank;
  for (int side = 0; side < 2; side++) {
    DimAxes from = {source(draft, side)->shape.rank};
    for (int i = 0; i < batching[side].rank; i++)
      batch |= axis_bit(from.of[batching[side].dims[i]] = axes.of[i]);
    for (int i = 0; i < contracted.rank; i++)
      from.of[summed[side].dims[i]] = contracted.of[i];
    for (int dim = 0; dim < from.rank; dim++)
      if (dims_find(batching[side], dim) < 0 && dims_find(summed[side], dim) < 0)
        free |= axis_bit(from.of[dim] = axes.of[next_free++]);
    operands[side] = load(draft, whole(draft, source(draft, side), &from));
  }
  Node contract = {NODE_CONTRACT, result(draft)->dtype, .arg_count = 2,
                   .args = {operands[0], operands[1]}, .along = along};
  bool suits_matmul =
      along && (free || (!batch && nest_volume(draft->nest, along) <= LONGEST_MATMUL_VECTOR));
  store_result(draft, &axes,
               suits_matmul ? push(draft, contract)
                            : sum_products(draft, operands[0], operands[1], along));
}

// Loads a source as a row-major array over these axes, of which -1 stands for a dimension of 1.
static int load_over(Draft *draft, int index, DType dtype, DimAxes axes) {
  Shape shape = {axes.rank};
  for (int dim = 0; dim < axes.rank; dim++)
    shape.dims[dim] = axes.of[dim] < 0 ? 1 : draft->nest->extents[axes.of[dim]];
  Shape strides = dims_strides(shape);
  Access *access = strided(draft, source(draft, index), &axes, &strides);
  return push(draft, (Node){NODE_LOAD, dtype, .access = access});
}

static void write_matmul_mx(Draft *draft) {
  DimAxes axes = add_axes(draft, &result(draft)->shape);
  int quadrant = add_axis(draft, source(draft, 2)->shape.dims[0] / MX_QUADRANT_BLOCKS);
  int block = add_axis(draft, MX_QUADRANT_BLOCKS), row = add_axis(draft, MX_BLOCK_ROWS);
  Node contract = {NODE_CONTRACT, DTYPE_F32, .arg_count = CONTRACT_MX,
                   .along = axis_bit(quadrant) | axis_bit(block) | axis_bit(row)};
  for (int side = 0; side < 2; side++) {
    const char *element = op_string(draft->context, draft->stmt, side ? "rhs_dtype" : "lhs_dtype");
    int batch = axes.of[0], own = axes.of[1 + side];
    contract.args[side] =
        load_over(draft, side, dtype_packed(dtype_find(SPELLING_PENGUIN, element)),
                  (DimAxes){5, {quadrant, block, row, batch, own}});
    contract.args[2 + side] =
        load_over(draft, 2 + side, DTYPE_U8, (DimAxes){4, {quadrant, block, batch, own}});
  }
  store_result(draft, &axes, push(draft, contract));
}

static void write_matmul_sparse(Draft *draft) {
  DimAxes axes = add_axes(draft, &result(draft)->shape);
  int group = add_axis(draft, source(draft, 0)->shape.dims[0]);
  int place = add_axis(draft, SPARSE_GROUP), kept = add_axis(draft, SPARSE_KEPT);
  Node contract = {NODE_CONTRACT, DTYPE_F32, .arg_count = CONTRACT_SPARSE,
                   .along = axis_bit(group) | axis_bit(place) | axis_bit(kept)};
  DimAxes values = {3, {group, axes.of[0], axes.of[0]}}, weights = {3, {group, kept, axes.of[1]}};
  values.of[op_int(draft->context, draft->stmt, "place_dim")] = place;
  for (int i = 0; i < CONTRACT_SPARSE; i++)
    contract.args[i] = load_over(draft, i, source(draft, i)->dtype, i ? weights : values);
  store_result(draft, &axes, push(draft, contract));
}

// The index's dimensions lead those of the elements that it moves.
static Access *indirect(Draft *draft, Tensor *tensor, const DimAxes *axes, int *index) {
  Shape strides = ints(draft, "batch_strides"), inner = ints(draft, "strides");
  DimAxes batch = *axes;
  batch.rank = strides.rank;
  for (int i = 0; i < inner.rank; i++)
    strides.dims[strides.rank++] = inner.dims[i];
  *index = load(draft, whole(draft, source(draft, 1), &batch));
  Access *access = strided(draft, tensor, axes, &strides);
  access->index_stride = op_int(draft->context, draft->stmt, "index_stride");
  if (attribute_find(&draft->stmt->op.attributes, "places"))
    access->places = op_int(draft->context, draft->stmt, "places");
  return access;
}

// Loads all that an indirect load's index might pick, and picks on the chip.
static Node gather_on_chip(Draft *draft, const Node *indirect_load) {
  Access *table = indirect_load->access;
  int axis = add_axis(draft, op_int(draft->context, draft->stmt, "table_length"));
  table->strides[axis] = table->index_stride;
  table->index_stride = table->places = 0;
  return (Node){NODE_GATHER, indirect_load->dtype, .arg_count = 2,
                .args = {load(draft, table), indirect_load->args[0]}, .along = axis_bit(axis)};
}

static void write_indirect_load(Draft *draft) {
  DimAxes axes = add_axes(draft, &result(draft)->shape);
  Node node = {NODE_LOAD, result(draft)->dtype, .arg_count = 1};
  node.access = indirect(draft, source(draft, 0), &axes, &node.args[0]);
  if (attribute_find(&draft->stmt->op.attributes, "table_length")) {
    store_result(draft, &axes, push(draft, gather_on_chip(draft, &node)));
    return;
  }
  bool is_splat = source(draft, 0)->kind == TENSOR_SPLAT;
  store_result(draft, &axes, is_splat ? load(draft, node.access) : push(draft, node));
}

static void write_indirect_store(Draft *draft) {
  if (source(draft, 0) != result(draft))
    write_copy(draft);
  DimAxes axes = add_axes(draft, &source(draft, 2)->shape);
  Node node = {.arg_count = 2, .args = {load(draft, whole(draft, source(draft, 2), &axes))}};
  node.access = indirect(draft, result(draft), &axes, &node.args[1]);
  finish(draft, node);
}

static void write_argsort(Draft *draft) {
  DimAxes axes = add_axes(draft, &result(draft)->shape);
  AxisSet along = axis_bit(axes.of[axes.rank - 1]);
  int keys = load(draft, whole(draft, source(draft, 0), &axes));
  Node order = {NODE_ARGSORT, DTYPE_I32, .arg_count = 1, .args = {keys}, .along = along};
  store_result(draft, &axes, push(draft, along ? order : (Node){NODE_CONSTANT, DTYPE_I32}));
}

static void write_scan(Draft *draft) {
  DimAxes axes = add_axes(draft, &result(draft)->shape);
  Node scan = {op_int(draft->context, draft->stmt, "is_reversed") ? NODE_SUFFIX : NODE_PREFIX,
               result(draft)->dtype,
               op_callable(draft->context, draft->stmt, "op"),
               1,
               {load(draft, whole(draft, source(draft, 0), &axes))},
               axis_bit(axes.of[op_int(draft->context, draft->stmt, "dimension")])};
  store_result(draft, &axes, scan.along ? push(draft, scan) : scan.args[0]);
}

static void write_top_places(Draft *draft) {
  DimAxes axes = add_axes(draft, &result(draft)->shape), rows = axes;
  rows.of[1] = add_axis(draft, source(draft, 0)->shape.dims[1]);
  Node rank = {NODE_INDEX, DTYPE_I32, .access = strided(draft, NULL, &axes, &(Shape){2, {0, 1}})};
  Node top = {NODE_TOP, DTYPE_I32, .arg_count = 2, .along = axis_bit(rows.of[1])};
  top.args[0] = load(draft, whole(draft, source(draft, 0), &rows));
  top.args[1] = push(draft, rank);
  int places = push(draft, top);
  Tensor *values = draft->stmt->op.dsts.items[1];
  int picked = push(draft, (Node){NODE_GATHER, values->dtype, .arg_count = 2,
                                  .args = {top.args[0], places}, .along = top.along});
  push(draft, (Node){NODE_STORE, values->dtype, .arg_count = 1, .args = {picked},
                     .access = whole(draft, values, &axes)});
  store_result(draft, &axes, places);
}

bool write_op_nests(NestWriter *writer, const Stmt *stmt) {
  static void (*const writers[OP_KIND_COUNT])(Draft *) = {
      [OP_ELEMENTWISE] = write_elementwise,
      [OP_COPY] = write_copy,
      [OP_TRANSPOSE] = write_transpose,
      [OP_BROADCAST] = write_broadcast,
      [OP_SLICE] = write_slice,
      [OP_REVERSE] = write_reverse,
      [OP_STRIDED_VIEW] = write_strided_view,
      [OP_PAD] = write_pad,
      [OP_CONCATENATE] = write_concatenate,
      [OP_IOTA] = write_iota,
      [OP_FOLD] = write_fold,
      [OP_DOT] = write_dot,
      [OP_MATMUL_MX] = write_matmul_mx,
      [OP_MATMUL_SPARSE] = write_matmul_sparse,
      [OP_INDIRECT_LOAD] = write_indirect_load,
      [OP_INDIRECT_STORE] = write_indirect_store,
      [OP_ARGSORT] = write_argsort,
      [OP_SCAN] = write_scan,
      [OP_TOP_PLACES] = write_top_places,
  };
  if (!writers[stmt->op.kind])
    return false;
  Draft draft = begin(writer, stmt);
  if (tensor_elements(result(&draft)))
    writers[stmt->op.kind](&draft);
  return true;
}
