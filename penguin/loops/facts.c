#include "penguin/loops/facts.h"

#include "penguin/decompose/control.h"
#include "penguin/simplify/rewriter.h"
#include "support/numeric.h"

LoopTensor loop_tensor(const LoopFacts *facts, const Tensor *tensor) {
  return tensor->id < facts->tensor_count ? facts->tensors[tensor->id] : (LoopTensor){0};
}

static bool is_countable(const Tensor *tensor) {
  return tensor_elements(tensor) == 1 &&
         (dtype_is_integer(tensor->dtype) || tensor->dtype == DTYPE_BOOL);
}

// Whether both the type and an int32 hold all its values, so that nothing has wrapped around.
static bool holds(DType dtype, const AffineExpr *value) {
  const int64_t ends[] = {value->range.low, value->range.high};
  for (int i = 0; i < COUNT_OF(ends); i++)
    if (abs64(ends[i]) > INT32_MAX / 2 ||
        scalar_to_double(scalar_from_int(dtype, ends[i])) != (double)ends[i])
      return false;
  return true;
}

const AffineExpr *known_value(const LoopFacts *facts, const Tensor *tensor) {
  if (tensor->kind != TENSOR_SPLAT || !is_countable(tensor))
    return loop_tensor(facts, tensor).value;
  double value = scalar_to_double(tensor->value);
  return value >= INT32_MIN && value <= INT32_MAX ? affine_constant(facts->context, (int64_t)value)
                                                  : NULL;
}

static void note_value(const LoopFacts *facts, const Tensor *tensor, const AffineExpr *value) {
  if (!value || !is_countable(tensor) || !holds(tensor->dtype, value))
    return;
  bool is_fixed = value->range.low == value->range.high;
  facts->tensors[tensor->id].value =
      is_fixed ? affine_constant(facts->context, value->range.low) : value;
}

// NULL unless it comes out the same on every trip.
static const AffineExpr *compare(Context *context, ScalarOp op, Interval difference) {
  bool may_be[] = {difference.low < 0, difference.low <= 0 && difference.high >= 0,
                   difference.high > 0};
  bool gives[] = {op == SCALAR_LESS || op == SCALAR_LESS_EQUAL || op == SCALAR_NOT_EQUAL,
                  op == SCALAR_EQUAL || op == SCALAR_LESS_EQUAL || op == SCALAR_GREATER_EQUAL,
                  op == SCALAR_GREATER || op == SCALAR_GREATER_EQUAL || op == SCALAR_NOT_EQUAL};
  bool outcomes[2] = {0};
  for (int sign = 0; sign < COUNT_OF(gives); sign++)
    outcomes[gives[sign]] |= may_be[sign];
  return outcomes[0] && outcomes[1] ? NULL : affine_constant(context, outcomes[1]);
}

static const AffineExpr *combine(Context *context, ScalarOp op, const AffineExpr *x,
                                 const AffineExpr *y) {
  bool are_constant = affine_is_constant(x) && affine_is_constant(y);
  bool divides = affine_is_constant(y) && y->constant > 0 && x->range.low >= 0;
  switch (op) {
  case SCALAR_ADD: return affine_add(context, x, y);
  case SCALAR_SUBTRACT: return affine_sub(context, x, y);
  case SCALAR_MINIMUM: return affine_min(context, x, y);
  case SCALAR_MAXIMUM: return affine_max(context, x, y);
  case SCALAR_INT_DIVIDE: return divides ? affine_floor_div(context, x, y->constant) : NULL;
  case SCALAR_REMAINDER: return divides ? affine_modulo(context, x, y->constant) : NULL;
  case SCALAR_AND: return are_constant ? affine_constant(context, x->constant & y->constant) : NULL;
  case SCALAR_OR: return are_constant ? affine_constant(context, x->constant | y->constant) : NULL;
  case SCALAR_XOR: return are_constant ? affine_constant(context, x->constant ^ y->constant) : NULL;
  case SCALAR_MULTIPLY:
    return affine_is_constant(x)   ? affine_scale(context, y, x->constant)
           : affine_is_constant(y) ? affine_scale(context, x, y->constant)
                                   : NULL;
  default:
    return scalar_op_compares(op) ? compare(context, op, affine_difference_range(context, x, y))
                                  : NULL;
  }
}

static const AffineExpr *value_of_op(const LoopFacts *facts, const TensorOp *op) {
  const AffineExpr *values[3] = {0};
  for (int i = 0; i < op->srcs.count && i < COUNT_OF(values); i++)
    values[i] = known_value(facts, op->srcs.items[i]);
  ScalarOp callable = callable_of(op);
  if (callable == SCALAR_CONVERT || (op_only_moves(op->kind) && op->srcs.count == 1 &&
                                     op->srcs.items[0]->dtype == op->dsts.items[0]->dtype))
    return values[0];
  if (callable == SCALAR_SELECT)
    return values[0] && affine_is_constant(values[0]) ? values[values[0]->constant ? 1 : 2] : NULL;
  for (int side = 0; side < 2 && callable == SCALAR_AND; side++)
    if (values[side] && affine_is_number(values[side], 0))
      return values[side];
  return values[0] && values[1] ? combine(facts->context, callable, values[0], values[1]) : NULL;
}

static bool is_pure(const Block *block) {
  FOR_EACH (stmt, *block)
    if (op_has_effect(&(*stmt)->op) || (*stmt)->op.regions.count)
      return false;
  return true;
}

static void note_variable(const LoopFacts *facts, const TensorOp *loop, const AffineAxis *axis,
                          int index) {
  Context *context = facts->context;
  const AffineExpr *start = known_value(facts, loop->srcs.items[index]);
  const Tensor *inside = loop->regions.items[1]->parameters.items[index];
  int64_t step = axis ? counter_step(loop, index) : 0;
  if (!start || !(step || passes_through(loop, index)))
    return;
  const AffineExpr *last = step ? affine_offset(context, start, step * axis->ub->constant) : start;
  if (!holds(inside->dtype, start) || !holds(inside->dtype, last))
    return;
  note_value(facts, inside,
             step ? affine_add_scaled(context, start, affine_axis(context, axis), step) : start);
  note_value(facts, loop->dsts.items[index], last);
}

static void note_loop(const LoopFacts *facts, const Stmt *stmt) {
  Context *context = facts->context;
  int64_t trips = exact_trips(&stmt->op);
  if (trips > 0 && trips < INT32_MAX / 2 && is_pure(&stmt->op.regions.items[0]->body))
    facts->axes[stmt->id] = axis_create(context, facts->function, affine_constant(context, 0),
                                        affine_constant(context, trips), 1);
  for (int i = 0; i < stmt->op.srcs.count; i++)
    note_variable(facts, &stmt->op, facts->axes[stmt->id], i);
}

static void count_uses(const LoopFacts *facts, const Tensors *tensors) {
  FOR_EACH (tensor, *tensors)
    facts->tensors[(*tensor)->id].uses++;
}

static void note_block(const LoopFacts *facts, const Block *block) {
  FOR_EACH (stmt, *block) {
    const TensorOp *op = &(*stmt)->op;
    count_uses(facts, &op->srcs);
    FOR_EACH (dst, op->dsts)
      facts->tensors[(*dst)->id] = (LoopTensor){NULL, *stmt, block};
    if (op->kind == OP_WHILE)
      note_loop(facts, *stmt);
    else if (op->dsts.count == 1 && is_countable(op->dsts.items[0]))
      note_value(facts, op->dsts.items[0], value_of_op(facts, op));
    FOR_EACH (region, op->regions) {
      FOR_EACH (parameter, (*region)->parameters)
        facts->tensors[(*parameter)->id].block = &(*region)->body;
      note_block(facts, &(*region)->body);
      count_uses(facts, &(*region)->results);
    }
  }
}

LoopFacts find_loop_facts(Context *context, Function *function) {
  LoopFacts facts = {context, function, function->tensors.count,
                     NEW_ARRAY(context, LoopTensor, function->tensors.count),
                     NEW_ARRAY(context, const AffineAxis *, function->stmt_count)};
  note_block(&facts, &function->body);
  return facts;
}

// Whether elements that lie these strides apart form one run.
static bool is_run(Shape extents, Shape strides) {
  Shape dense = dims_strides(extents);
  for (int dim = 0; dim < extents.rank; dim++)
    if (extents.dims[dim] > 1 && strides.dims[dim] != dense.dims[dim])
      return false;
  return true;
}

static Slab slab_of_slice(Context *context, const Stmt *stmt) {
  Tensor *whole = stmt->op.srcs.items[0], *part = stmt->op.dsts.items[0];
  Shape starts = op_ints(context, stmt, "start_indices"), steps = op_ints(context, stmt, "strides");
  Shape strides = dims_strides(whole->shape);
  Slab slab = {whole, .elements = tensor_elements(part)};
  for (int dim = 0; dim < strides.rank; dim++) {
    slab.stride += starts.dims[dim] * strides.dims[dim];
    strides.dims[dim] *= part->shape.dims[dim] > 1 ? steps.dims[dim] : 1;
  }
  return is_run(part->shape, strides) ? slab : (Slab){0};
}

Slab slab_of(const LoopFacts *facts, const Stmt *stmt) {
  Context *context = facts->context;
  const TensorOp *op = &stmt->op;
  if (op->kind == OP_SLICE)
    return slab_of_slice(context, stmt);
  if ((op->kind != OP_INDIRECT_LOAD && op->kind != OP_INDIRECT_STORE) ||
      tensor_elements(op->srcs.items[1]) != 1)
    return (Slab){0};
  Tensor *index = op->srcs.items[1];
  const Tensor *part = op->kind == OP_INDIRECT_LOAD ? op->dsts.items[0] : op->srcs.items[2];
  if (!is_run(dims_without(part->shape, dims_range(0, index->shape.rank)),
              op_ints(context, stmt, "strides")))
    return (Slab){0};
  return (Slab){op->srcs.items[0], index, op_int(context, stmt, "index_stride"),
                tensor_elements(part)};
}

static const AffineExpr *slab_start(const LoopFacts *facts, const Slab *slab) {
  const AffineExpr *index =
      slab->index ? known_value(facts, slab->index) : affine_constant(facts->context, 1);
  return index ? affine_scale(facts->context, index, slab->stride) : NULL;
}

bool slabs_start_alike(const LoopFacts *facts, const Slab *a, const Slab *b) {
  const AffineExpr *first = slab_start(facts, a), *second = slab_start(facts, b);
  return first && second ? affine_equal(first, second)
                         : a->index == b->index && a->stride == b->stride;
}

const Stmt *filling_store(const LoopFacts *facts, const Stmt *loop, int variable) {
  const AffineAxis *axis = facts->axes[loop->id];
  const Region *test = loop->op.regions.items[0], *body = loop->op.regions.items[1];
  const Tensor *before = body->parameters.items[variable], *after = body->results.items[variable];
  LoopTensor result = loop_tensor(facts, after);
  if (!axis || !result.producer || result.producer->op.kind != OP_INDIRECT_STORE ||
      result.uses != 1 || after->attributes.count || facts->function->orders.count ||
      loop_tensor(facts, before).uses != 1 ||
      loop_tensor(facts, test->parameters.items[variable]).uses)
    return NULL;
  Slab slab = slab_of(facts, result.producer);
  const AffineExpr *start = slab.whole == before ? slab_start(facts, &slab) : NULL;
  bool fills = start && start->term_count == 1 && start->terms->kind == TERM_AXIS &&
               start->terms->axis == axis && abs64(start->terms->coefficient) == slab.elements &&
               start->range.low == 0 &&
               start->range.high + slab.elements == tensor_elements(before);
  return fills ? result.producer : NULL;
}
