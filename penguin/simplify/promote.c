// --promote-f32: a model's float32 twin. Every 16-bit float gets a float32 stand-in, and only the
// inputs, the outputs and the ops that mean something else in another type keep theirs.
#include "penguin/simplify/rewriter.h"

typedef struct Promotion {
  Builder b;
  Tensor **twins; // by the id of a tensor that the function had at the start
  Block prologue; // widens the inputs and constants
} Promotion;

static bool is_half(const Tensor *tensor) {
  return tensor->dtype == DTYPE_BF16 || tensor->dtype == DTYPE_F16;
}

static bool needs_own_types(const TensorOp *op) {
  ScalarOp function = callable_of(op);
  switch (op->kind) {
  case OP_COPY: return op->srcs.items[0]->dtype != op->dsts.items[0]->dtype;
  case OP_ELEMENTWISE: return function == SCALAR_BITCAST || function == SCALAR_NEXT_AFTER;
  case OP_CUSTOM_OP:
  case OP_QUANTIZE_MX:
  case OP_QUANTIZE_COLUMNS:
  case OP_SPARSE_DOT:
  case OP_MATMUL_SPARSE: return true;
  default: return false;
  }
}

static Tensor *twin_of(Promotion *self, Tensor *tensor) {
  if (!is_half(tensor))
    return tensor;
  Tensor **twin = &self->twins[tensor->id];
  if (*twin)
    return *twin;
  Builder b = self->b;
  b.block = &self->prologue;
  if (tensor->kind == TENSOR_SPLAT)
    *twin = build_splat(&b, scalar_convert(tensor->value, DTYPE_F32), tensor->shape);
  else if (tensor->kind == TENSOR_INPUT || tensor->kind == TENSOR_CONSTANT)
    *twin = build_convert(&b, tensor, DTYPE_F32);
  else
    *twin = tensor_create(b.context, b.function, tensor->name, DTYPE_F32, &tensor->shape);
  return *twin;
}

static void promote_tensors(Promotion *self, Tensors *tensors) {
  FOR_EACH (tensor, *tensors)
    *tensor = twin_of(self, *tensor);
}

static void keep_types(Promotion *self, Stmt *stmt) {
  Builder *b = &self->b;
  FOR_EACH (src, stmt->op.srcs)
    *src = build_convert(b, twin_of(self, *src), (*src)->dtype);
  PUSH(b->context, *b->block, stmt);
  FOR_EACH (dst, stmt->op.dsts)
    if (is_half(*dst))
      self->twins[(*dst)->id] = build_convert(b, *dst, DTYPE_F32);
}

static void promote_op(Promotion *self, Stmt *stmt) {
  Builder *b = &self->b;
  promote_tensors(self, &stmt->op.srcs);
  PUSH(b->context, *b->block, stmt);
  FOR_EACH (dst, stmt->op.dsts) {
    Tensor *original = *dst;
    *dst = twin_of(self, original);
    if (*dst != original && original->kind == TENSOR_OUTPUT)
      build_assign(b, original, build_convert(b, *dst, original->dtype));
  }
}

static void promote_block(Promotion *self, Block *block) {
  Block old = *block;
  *block = (Block){0};
  FOR_EACH (item, old) {
    Stmt *stmt = *item;
    self->b.location = stmt->location;
    FOR_EACH (region, stmt->op.regions) {
      promote_tensors(self, &(*region)->parameters);
      promote_block(self, &(*region)->body);
      promote_tensors(self, &(*region)->results);
    }
    self->b.block = block;
    self->b.location = stmt->location;
    (needs_own_types(&stmt->op) ? keep_types : promote_op)(self, stmt);
  }
}

void promote_floats(Context *context, Function *function, const CompileOptions *options) {
  if (!options->promotes_f32)
    return;
  Promotion self = {{context, function, .options = options},
                    NEW_ARRAY(context, Tensor *, function->tensors.count)};
  promote_block(&self, &function->body);
  FOR_EACH (order, function->orders)
    *order = (TensorOrder){twin_of(&self, order->before), twin_of(&self, order->after)};
  FOR_EACH (stmt, function->body)
    PUSH(context, self.prologue, *stmt);
  function->body = self.prologue;
}
