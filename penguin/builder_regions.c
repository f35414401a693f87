// The builder's loops, and the inlining of regions.
#include "penguin/builder.h"

Tensor *build_parameter(Builder *b, Region *region, DType dtype, Shape shape) {
  Tensor *parameter = tensor_create(b->context, b->function, NULL, dtype, &shape);
  PUSH(b->context, region->parameters, parameter);
  return parameter;
}

static Region *add_loop_region(Builder *b, Stmt *loop) {
  Region *region = NEW(b->context, Region);
  FOR_EACH (src, loop->op.srcs)
    build_parameter(b, region, (*src)->dtype, (*src)->shape);
  PUSH(b->context, loop->op.regions, region);
  return region;
}

CountedLoop build_dynamic_loop_begin(Builder *b, Tensor *trips, Tensors initial) {
  CountedLoop loop = {.outer = b->block};
  loop.stmt = build_stmt(b, OP_WHILE, TENSORS(build_int(b, DTYPE_I32, 0)), NO_KEYWORDS);
  FOR_EACH (value, initial)
    PUSH(b->context, loop.stmt->op.srcs, *value);

  Region *test = add_loop_region(b, loop.stmt);
  b->block = &test->body;
  PUSH(b->context, test->results, build_binary(b, SCALAR_LESS, test->parameters.items[0], trips));

  Region *body = add_loop_region(b, loop.stmt);
  b->block = &body->body;
  loop.index = body->parameters.items[0];
  loop.carried = tensors_range(body->parameters, 1, initial.count);
  return loop;
}

CountedLoop build_loop_begin(Builder *b, int64_t trips, Tensors initial) {
  if (trips == 1) {
    CountedLoop once = {.index = build_int(b, DTYPE_I32, 0)};
    FOR_EACH (value, initial)
      PUSH(b->context, once.carried, *value);
    return once;
  }
  return build_dynamic_loop_begin(b, build_int(b, DTYPE_I32, trips), initial);
}

Tensors build_loop_end(Builder *b, const CountedLoop *loop, Tensors next) {
  Tensors values = {0};
  for (int i = 0; i < next.count && i < loop->carried.count; i++)
    PUSH(b->context, values, build_fill(b, next.items[i], loop->carried.items[i]->shape));
  if (!loop->stmt)
    return values;
  Region *body = loop->stmt->op.regions.items[1];
  PUSH(b->context, body->results, build_with_int(b, SCALAR_ADD, loop->index, 1));
  FOR_EACH (value, values)
    PUSH(b->context, body->results, *value);
  b->block = loop->outer;
  FOR_EACH (src, loop->stmt->op.srcs)
    build_result(b, loop->stmt, (*src)->dtype, (*src)->shape);
  return tensors_range(loop->stmt->op.dsts, 1, next.count);
}

// The tensors of a region, and those that stand for them in its copy.
typedef struct Inliner {
  Builder *b;
  Tensors originals, copies;
  bool widens; // an op on scalars takes the shape of its new operands
} Inliner;

static void bind(Inliner *inliner, Tensor *original, Tensor *copy) {
  PUSH(inliner->b->context, inliner->originals, original);
  PUSH(inliner->b->context, inliner->copies, copy);
}

static Tensors substitute(Inliner *inliner, Tensors originals) {
  Tensors copies = {0};
  FOR_EACH (original, originals) {
    int at = inliner->originals.count - 1;
    while (at >= 0 && inliner->originals.items[at] != *original)
      at--;
    PUSH(inliner->b->context, copies, at < 0 ? *original : inliner->copies.items[at]);
  }
  return copies;
}

static Tensors inline_region(Inliner *inliner, const Region *region, Tensors arguments);

static Region *copy_region(Inliner *inliner, const Region *region) {
  Builder *b = inliner->b;
  Block *outer = b->block;
  Region *copy = NEW(b->context, Region);
  FOR_EACH (parameter, region->parameters)
    build_parameter(b, copy, (*parameter)->dtype, (*parameter)->shape);
  b->block = &copy->body;
  copy->results = inline_region(inliner, region, copy->parameters);
  b->block = outer;
  return copy;
}

static void inline_op(Inliner *inliner, const TensorOp *op) {
  Stmt *copy = build_stmt(inliner->b, op->kind, substitute(inliner, op->srcs), op->attributes);
  FOR_EACH (region, op->regions)
    PUSH(inliner->b->context, copy->op.regions, copy_region(inliner, *region));
  FOR_EACH (dst, op->dsts) {
    Shape shape = (*dst)->shape;
    FOR_EACH (src, copy->op.srcs)
      if (inliner->widens && (*src)->shape.rank)
        shape = (*src)->shape;
    bind(inliner, *dst, build_result(inliner->b, copy, (*dst)->dtype, shape));
  }
}

static Tensors inline_region(Inliner *inliner, const Region *region, Tensors arguments) {
  for (int i = 0; i < region->parameters.count && i < arguments.count; i++)
    bind(inliner, region->parameters.items[i], arguments.items[i]);
  FOR_EACH (stmt, region->body) {
    const TensorOp *op = &(*stmt)->op;
    if (op->kind == OP_BROADCAST && inliner->widens)
      bind(inliner, op->dsts.items[0], substitute(inliner, op->srcs).items[0]);
    else if (op->kind != OP_FUSION)
      inline_op(inliner, op);
  }
  return substitute(inliner, region->results);
}

bool region_is_elementwise(const Region *region) {
  FOR_EACH (stmt, region->body) {
    const TensorOp *op = &(*stmt)->op;
    if (op->kind == OP_FUSION)
      continue;
    if (op->kind != OP_ELEMENTWISE && op->kind != OP_REDUCE_PRECISION && op->kind != OP_COPY &&
        op->kind != OP_BROADCAST)
      return false;
    if (op->dsts.items[0]->shape.rank || op->srcs.items[0]->shape.rank)
      return false;
  }
  return true;
}

// Runs the region once for each element.
static Tensors map_serially(Builder *b, const Region *region, Tensors arguments, Shape shape) {
  Shape flat = DIMS(dims_product(shape));
  Tensors lists = {0}, blanks = {0}, elements = {0};
  FOR_EACH (argument, arguments)
    PUSH(b->context, lists, build_reshape(b, build_fill(b, *argument, shape), flat));
  FOR_EACH (result, region->results)
    PUSH(b->context, blanks, build_splat(b, (Scalar){(*result)->dtype}, flat));

  CountedLoop loop = build_loop_begin(b, flat.dims[0], blanks);
  FOR_EACH (list, lists)
    PUSH(b->context, elements,
         build_reshape(b, build_dynamic_slice(b, *list, 0, loop.index, 1), NO_DIMS));
  Tensors values = inline_region(&(Inliner){b}, region, elements);
  for (int i = 0; i < loop.carried.count && i < values.count; i++)
    values.items[i] = build_dynamic_update(b, loop.carried.items[i], 0, loop.index,
                                           build_reshape(b, values.items[i], DIMS(1)));
  Tensors results = {0}, finals = build_loop_end(b, &loop, values);
  FOR_EACH (list, finals)
    PUSH(b->context, results, build_reshape(b, *list, shape));
  return results;
}

Tensors build_mapped_region(Builder *b, const Region *region, Tensors arguments) {
  Shape shape = NO_DIMS;
  FOR_EACH (argument, arguments)
    if ((*argument)->shape.rank)
      shape = (*argument)->shape;
  if (!region_is_elementwise(region))
    return map_serially(b, region, arguments, shape);
  Tensors results = inline_region(&(Inliner){b, .widens = true}, region, arguments);
  FOR_EACH (result, results)
    *result = build_fill(b, *result, shape);
  return results;
}
