// One place in each long row, as the labels of a loss pick from its logits. A gather of such points
// passes back through elementwise ops, and a scatter of them into a constant passes forward. The
// whole rows between then need not be stored.
#include "penguin/simplify/rewriter.h"

enum { LEAST_ROW = 256 };

static int64_t row_of(const Tensor *x) {
  return x->shape.rank ? x->shape.dims[x->shape.rank - 1] : 1;
}

// Whether an indirect load or store meets each row of its source, in order, at one place.
static bool takes_points(Context *context, const Stmt *stmt) {
  if (!stmt || !attribute_find(&stmt->op.attributes, "places"))
    return false;
  const Tensor *source = stmt->op.srcs.items[0], *index = stmt->op.srcs.items[1];
  int64_t row = row_of(source);
  Shape steps = op_ints(context, stmt, "batch_strides"), dense = dims_strides(index->shape);
  for (int axis = 0; axis < dense.rank; axis++)
    if (index->shape.dims[axis] > 1 && steps.dims[axis] != dense.dims[axis] * row)
      return false;
  return row >= LEAST_ROW && op_int(context, stmt, "places") == row &&
         op_int(context, stmt, "index_stride") == 1 && !op_ints(context, stmt, "strides").rank &&
         tensor_elements(index) * row == tensor_elements(source);
}

static bool is_even_along_rows(const Rewriter *r, const Tensor *x) {
  const Stmt *spread = produced_by(r, x, OP_BROADCAST);
  if (!spread)
    return x->kind == TENSOR_SPLAT || !x->shape.rank;
  int last = dims_find(op_ints(r->b->context, spread, "broadcast_dimensions"), x->shape.rank - 1);
  return last < 0 || spread->op.srcs.items[0]->shape.dims[last] == 1;
}

static int count_uneven(const Rewriter *r, const Tensors *operands) {
  int count = 0;
  FOR_EACH (operand, *operands)
    count += !is_even_along_rows(r, *operand);
  return count;
}

// The values of x at the points of `like`, whose index may be negative if it is a store.
static Tensor *pick(Rewriter *r, const Stmt *like, Tensor *x) {
  Builder *b = r->b;
  Tensor *index = like->op.srcs.items[1];
  if (!x->shape.rank)
    return x;
  if (is_even_along_rows(r, x))
    return build_reshape(b, build_slice(b, x, x->shape.rank - 1, 0, 1, 1), index->shape);
  if (like->op.kind == OP_INDIRECT_STORE)
    index = build_with_int(b, SCALAR_MAXIMUM, index, 0);
  return build_op(b, OP_INDIRECT_LOAD, x->dtype, index->shape, TENSORS(x, index),
                  like->op.attributes);
}

// An elementwise op at those points. The operand at `known`, if any, has the values `points` there.
static Tensor *apply_at_points(Rewriter *r, const Stmt *map, const Stmt *like, int known,
                               Tensor *points) {
  Tensors operands = {0};
  for (int i = 0; i < map->op.srcs.count; i++)
    PUSH(r->b->context, operands, i == known ? points : pick(r, like, map->op.srcs.items[i]));
  return rebuild_op(r->b, map, map->op.dsts.items[0]->dtype, like->op.srcs.items[1]->shape,
                    operands);
}

static Tensor *gather_earlier(Rewriter *r, const Stmt *load) {
  const Tensor *source = load->op.srcs.items[0];
  const Stmt *map = produced_by(r, source, OP_ELEMENTWISE);
  if (!map || !takes_points(r->b->context, load) || count_uneven(r, &map->op.srcs) > 1)
    return NULL;
  FOR_EACH (operand, map->op.srcs) {
    if (!is_even_along_rows(r, *operand) &&
        dtype_bytes((*operand)->dtype) > dtype_bytes(source->dtype))
      return NULL;
  }
  return apply_at_points(r, map, load, -1, NULL);
}

static const Stmt *scatter_of(const Rewriter *r, const Tensor *x) {
  const Stmt *store = produced_by(r, x, OP_INDIRECT_STORE);
  return takes_points(r->b->context, store) ? store : NULL;
}

// Once the rows are no longer constant, the scatter passes only ops that need no other rows.
static Tensor *scatter_later(Rewriter *r, const Stmt *map) {
  for (int i = 0; i < map->op.srcs.count; i++) {
    const Stmt *store = scatter_of(r, map->op.srcs.items[i]);
    Tensor *base = store ? store->op.srcs.items[0] : NULL;
    bool was_passed = store && attribute_find(&store->op.attributes, "was_passed");
    if (!store || count_uneven(r, &map->op.srcs) > (base->kind == TENSOR_SPLAT ? 2 : was_passed))
      continue;
    Tensor *rows = rebuild_with_source(r, map, i, base);
    Tensor *points = apply_at_points(r, map, store, i, store->op.srcs.items[2]);
    Attributes keywords = {0};
    FOR_EACH (keyword, store->op.attributes)
      PUSH(r->b->context, keywords, *keyword);
    if (!was_passed)
      PUSH(r->b->context, keywords, keyword_int("was_passed", true));
    return build_op(r->b, OP_INDIRECT_STORE, rows->dtype, rows->shape,
                    TENSORS(rows, store->op.srcs.items[1], points), keywords);
  }
  return NULL;
}

// The sum of a row of zeros with one point in it.
static Tensor *sum_points(Rewriter *r, const Stmt *fold) {
  Builder *b = r->b;
  const Tensor *x = fold->op.srcs.items[0], *sums = fold->op.dsts.items[0];
  const Stmt *store = scatter_of(r, x);
  if (!store || op_callable(b->context, fold, "op") != SCALAR_ADD ||
      !is_splat_of(store->op.srcs.items[0], 0) || sums->dtype != x->dtype ||
      !dims_equal(op_ints(b->context, fold, "reduce_dims"), DIMS(x->shape.rank - 1)))
    return NULL;
  Tensor *is_stored = build_with_int(b, SCALAR_GREATER_EQUAL, store->op.srcs.items[1], 0);
  Tensor *zero = build_splat(b, store->op.srcs.items[0]->value, NO_DIMS);
  Tensor *points = build_select(b, is_stored, store->op.srcs.items[2], zero);
  return build_reshape(b, build_binary(b, SCALAR_ADD, points, zero), sums->shape);
}

Tensor *simplify_points(Rewriter *r, const Stmt *stmt) {
  switch (stmt->op.kind) {
  case OP_INDIRECT_LOAD: return gather_earlier(r, stmt);
  case OP_ELEMENTWISE: return scatter_later(r, stmt);
  case OP_FOLD: return sum_points(r, stmt);
  default: return NULL;
  }
}
