#include "runtime/advice/resize.h"

#include "penguin/builder.h"

#include <string.h>

static const char *const SIZE_KEYWORDS[] = {"start_indices", "limit_indices", "slice_sizes"};

static void scale(int64_t *size, const Resize *resize) {
  if (*size % resize->from == 0)
    *size = *size / resize->from * resize->to;
}

static void resize_keywords(TensorOp *op, const Resize *resize) {
  FOR_EACH (attribute, op->attributes)
    for (int i = 0; i < COUNT_OF(SIZE_KEYWORDS); i++)
      if (attribute->kind == ATTRIBUTE_LIST && !strcmp(attribute->name, SIZE_KEYWORDS[i]))
        FOR_EACH (size, attribute->list)
          scale(&size->integer, resize);
}

// Where the size is a sum, as of patches and a class token, the largest part gives way.
static void trim_parts(Builder *b, Stmt *stmt) {
  int axis = (int)op_int(b->context, stmt, "dimension");
  int64_t excess = -stmt->op.dsts.items[0]->shape.dims[axis];
  Tensor **largest = stmt->op.srcs.items;
  FOR_EACH (part, stmt->op.srcs) {
    excess += (*part)->shape.dims[axis];
    largest = (*part)->shape.dims[axis] > (*largest)->shape.dims[axis] ? part : largest;
  }
  if (excess > 0 && excess < (*largest)->shape.dims[axis])
    *largest = build_slice(b, *largest, axis, 0, (*largest)->shape.dims[axis] - excess, 1);
}

static void resize_block(Builder b, Block *block, const Resize *resize) {
  Block old = *block;
  *block = (Block){0};
  b.block = block;
  FOR_EACH (item, old) {
    b.location = (*item)->location;
    resize_keywords(&(*item)->op, resize);
    FOR_EACH (region, (*item)->op.regions)
      resize_block(b, &(*region)->body, resize);
    if ((*item)->op.kind == OP_CONCATENATE)
      trim_parts(&b, *item);
    PUSH(b.context, *block, *item);
  }
}

void resize_axes(Context *context, Function *function, const CompileOptions *options,
                 void *resize) {
  FOR_EACH (tensor, function->tensors)
    for (int d = 0; d < (*tensor)->shape.rank; d++)
      scale(&(*tensor)->shape.dims[d], resize);
  resize_block((Builder){context, function, .options = options}, &function->body, resize);
  verify_graph(context, function, options);
}
