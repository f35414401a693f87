#include "penguin/simplify/rewriter.h"

static TensorFacts *facts_of(Rewriter *r, const Tensor *tensor) {
  while (r->facts.count <= tensor->id)
    PUSH(r->b->context, r->facts, (TensorFacts){0});
  return &r->facts.items[tensor->id];
}

const Stmt *producer_of(const Rewriter *r, const Tensor *tensor) {
  return tensor->id < r->facts.count ? r->facts.items[tensor->id].producer : NULL;
}

const Stmt *produced_by(const Rewriter *r, const Tensor *tensor, OpKind kind) {
  const Stmt *producer = producer_of(r, tensor);
  return producer && producer->op.kind == kind ? producer : NULL;
}

Tensor *const *operands_of(const Rewriter *r, const Tensor *tensor, ScalarOp op) {
  const Stmt *producer = producer_of(r, tensor);
  return producer && scalar_op_of(producer) == op ? producer->op.srcs.items : NULL;
}

bool is_splat_of(const Tensor *tensor, double value) {
  return tensor->kind == TENSOR_SPLAT && tensor->dtype != DTYPE_C64 &&
         scalar_to_double(tensor->value) == value;
}

Tensor *rebuild_op(Builder *b, const Stmt *stmt, DType dtype, Shape shape, Tensors srcs) {
  return build_op(b, stmt->op.kind, dtype, shape, srcs, stmt->op.attributes);
}

static Tensor *current_value(Rewriter *r, Tensor *tensor) {
  TensorFacts *facts = facts_of(r, tensor);
  if (facts->replacement)
    return facts->replacement;
  bool is_scalar = tensor->kind == TENSOR_CONSTANT && tensor->data && tensor_elements(tensor) == 1;
  if (!is_scalar || facts->is_pinned || tensor->is_parameter)
    return tensor;
  facts->replacement = build_splat(r->b, scalar_load(tensor->dtype, tensor->data), tensor->shape);
  return facts->replacement;
}

static void update_tensors(Rewriter *r, Tensors *tensors) {
  FOR_EACH (tensor, *tensors)
    *tensor = current_value(r, *tensor);
}

static void replace_result(Rewriter *r, Block *block, const Stmt *stmt, int index, Tensor *value) {
  Tensor *dst = stmt->op.dsts.items[index];
  facts_of(r, dst)->replacement = value;
  if (dst->kind != TENSOR_OUTPUT)
    return;
  r->b->block = block;
  r->b->location = stmt->location;
  build_assign(r->b, dst, value);
}

static void rewrite_block(Rewriter *r, Block *block);
static void rewrite_op(Rewriter *r, Block *block, Stmt *stmt);

static bool apply_rule(Rewriter *r, Block *block, const Stmt *stmt) {
  if (stmt->op.dsts.count != 1)
    return false;
  Block built = {0};
  r->b->block = &built;
  r->b->location = stmt->location;
  Tensor *value = r->rule(r, stmt);
  if (value)
    value = build_fill(r->b, value, stmt->op.dsts.items[0]->shape);
  r->b->block = block;
  if (!value)
    return false;
  FOR_EACH (new_op, built)
    rewrite_op(r, block, *new_op);
  replace_result(r, block, stmt, 0, current_value(r, value));
  return true;
}

static bool share_op(Rewriter *r, Block *block, const Stmt *stmt) {
  const Stmt *earlier = find_equal_op(r->b->context, &r->shared, block, stmt);
  for (int i = 0; earlier && i < stmt->op.dsts.count; i++)
    replace_result(r, block, stmt, i, earlier->op.dsts.items[i]);
  return earlier != NULL;
}

static void rewrite_op(Rewriter *r, Block *block, Stmt *stmt) {
  update_tensors(r, &stmt->op.srcs);
  FOR_EACH (region, stmt->op.regions) {
    rewrite_block(r, &(*region)->body);
    update_tensors(r, &(*region)->results);
  }
  bool is_replaceable = !stmt->op.regions.count && !op_has_effect(&stmt->op) &&
                        !attribute_find(&stmt->op.attributes, "is_barrier");
  FOR_EACH (dst, stmt->op.dsts)
    is_replaceable &= !facts_of(r, *dst)->is_pinned;
  if (is_replaceable) {
    if (apply_rule(r, block, stmt) || share_op(r, block, stmt))
      return;
    FOR_EACH (dst, stmt->op.dsts)
      facts_of(r, *dst)->producer = stmt;
  }
  PUSH(r->b->context, *block, stmt);
}

static void rewrite_block(Rewriter *r, Block *block) {
  Block old = *block;
  *block = (Block){0};
  FOR_EACH (stmt, old)
    rewrite_op(r, block, *stmt);
}

void rewrite_function(Context *context, Function *function, const CompileOptions *options,
                      RewriteRule *rule, const void *data) {
  Builder builder = {.context = context, .function = function, .options = options};
  Rewriter r = {.b = &builder, .rule = rule, .data = data};
  FOR_EACH (tensor, function->tensors)
    facts_of(&r, *tensor)->is_pinned = (*tensor)->attributes.count > 0;
  FOR_EACH (order, function->orders) {
    facts_of(&r, order->before)->is_pinned = true;
    facts_of(&r, order->after)->is_pinned = true;
  }
  rewrite_block(&r, &function->body);
  remove_dead_ops(context, function);
}

Tensor *rebuild_with_source(Rewriter *r, const Stmt *stmt, int index, Tensor *source) {
  const Tensor *dst = stmt->op.dsts.items[0];
  Tensors srcs = stmt->op.srcs;
  srcs.items = context_copy(r->b->context, srcs.items, srcs.count, sizeof(Tensor *));
  srcs.items[index] = source;
  return rebuild_op(r->b, stmt, dst->dtype, dst->shape, srcs);
}
