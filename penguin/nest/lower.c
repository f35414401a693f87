// lower_to_nests: regions become blocks whose values live in tensors that are written many times.
#include "penguin/nest/from_ops.h"
#include "penguin/passes.h"

typedef struct Lowering {
  NestWriter writer;
  int tensor_count;
  Tensor **bound; // by id: what a region's parameter stands for
} Lowering;

static void lower_block(Lowering *lowering, const Block *from, Block *to);

static Tensor *resolve(const Lowering *lowering, Tensor *tensor) {
  bool is_bound = tensor->id < lowering->tensor_count && lowering->bound[tensor->id];
  return is_bound ? lowering->bound[tensor->id] : tensor;
}

static Tensor *copy_of(Lowering *lowering, Tensor *tensor) {
  NestWriter *writer = &lowering->writer;
  Tensor *copy =
      tensor_create(writer->context, writer->function, NULL, tensor->dtype, &tensor->shape);
  write_copy_nest(writer, tensor, copy);
  return copy;
}

static Tensor *in_memory(Lowering *lowering, Tensor *tensor) {
  return tensor->kind == TENSOR_SPLAT ? copy_of(lowering, tensor) : tensor;
}

static Stmt *append(Lowering *lowering, StmtKind kind) {
  NestWriter *writer = &lowering->writer;
  Stmt *stmt = stmt_create(writer->context, writer->function, kind, writer->location);
  PUSH(writer->context, *writer->block, stmt);
  return stmt;
}

// Leaves the writer at the end of `block`, and the region's results resolved.
static void lower_region(Lowering *lowering, Region *region, Block *block) {
  const Location *location = lowering->writer.location;
  lower_block(lowering, &region->body, block);
  lowering->writer.location = location;
  FOR_EACH (result, region->results)
    *result = resolve(lowering, *result);
}

// The op's results serve as the loop's variables. One that the body passes through needs none.
static void bind_variables(Lowering *lowering, const TensorOp *op) {
  const Region *test = op->regions.items[0], *body = op->regions.items[1];
  for (int i = 0; i < op->dsts.count; i++) {
    bool is_invariant = body->results.items[i] == body->parameters.items[i];
    Tensor *variable = is_invariant ? op->srcs.items[i] : op->dsts.items[i];
    write_copy_nest(&lowering->writer, op->srcs.items[i], op->dsts.items[i]);
    lowering->bound[test->parameters.items[i]->id] = variable;
    lowering->bound[body->parameters.items[i]->id] = variable;
  }
}

// Through copies, since one variable's next value may be another's present one.
static void update_variables(Lowering *lowering, const TensorOp *op) {
  const Region *body = op->regions.items[1];
  for (int i = 0; i < op->dsts.count; i++) {
    Tensor **next = &body->results.items[i];
    *next = *next == resolve(lowering, body->parameters.items[i]) ? NULL : copy_of(lowering, *next);
  }
  for (int i = 0; i < op->dsts.count; i++)
    if (body->results.items[i])
      write_copy_nest(&lowering->writer, body->results.items[i], op->dsts.items[i]);
}

static void lower_while(Lowering *lowering, const TensorOp *op) {
  bind_variables(lowering, op);
  While *loop = &append(lowering, STMT_WHILE)->repeat;
  const Attribute *trips = attribute_find(&op->attributes, "expected_trips");
  loop->expected_trips = trips && trips->kind == ATTRIBUTE_INT ? trips->integer : -1;
  lower_region(lowering, op->regions.items[0], &loop->test);
  loop->condition.tensor = in_memory(lowering, op->regions.items[0]->results.items[0]);
  lower_region(lowering, op->regions.items[1], &loop->body);
  update_variables(lowering, op);
}

// A binary search among branches `first` to `last`. An index out of range fails every test, and so
// takes the last branch.
static void lower_case(Lowering *lowering, const TensorOp *op, int first, int last) {
  if (first == last) {
    Region *region = op->regions.items[first];
    lower_region(lowering, region, lowering->writer.block);
    for (int i = 0; i < op->dsts.count; i++)
      write_copy_nest(&lowering->writer, region->results.items[i], op->dsts.items[i]);
    return;
  }
  int middle = (first + last - 1) / 2;
  Tensor *test = write_test_nest(&lowering->writer, op->srcs.items[0], first, middle);
  Branch *branch = &append(lowering, STMT_BRANCH)->branch;
  branch->condition.tensor = test;
  lowering->writer.block = &branch->on_true;
  lower_case(lowering, op, first, middle);
  lowering->writer.block = &branch->on_false;
  lower_case(lowering, op, middle + 1, last);
}

static void lower_op(Lowering *lowering, Stmt *stmt) {
  FOR_EACH (src, stmt->op.srcs)
    *src = resolve(lowering, *src);
  if (stmt->op.kind == OP_MATMUL_MX || stmt->op.kind == OP_MATMUL_SPARSE) {
    FOR_EACH (src, stmt->op.srcs)
      *src = in_memory(lowering, *src);
  }
  if (stmt->op.kind == OP_WHILE) {
    lower_while(lowering, &stmt->op);
  } else if (stmt->op.kind == OP_CASE) {
    lower_case(lowering, &stmt->op, 0, stmt->op.regions.count - 1);
  } else if (!write_op_nests(&lowering->writer, stmt)) {
    FOR_EACH (src, stmt->op.srcs)
      *src = in_memory(lowering, *src);
    PUSH(lowering->writer.context, *lowering->writer.block, stmt);
  }
}

static void lower_block(Lowering *lowering, const Block *from, Block *to) {
  FOR_EACH (stmt, *from) {
    lowering->writer.block = to;
    lowering->writer.location = (*stmt)->location;
    lower_op(lowering, *stmt);
  }
  lowering->writer.block = to;
}

void lower_to_nests(Context *context, Function *function, const CompileOptions *options) {
  (void)options;
  int count = function->tensors.count;
  Lowering lowering = {{context, function}, count, NEW_ARRAY(context, Tensor *, count)};
  Block ops = function->body;
  function->body = (Block){0};
  lower_block(&lowering, &ops, &function->body);
  function->level = LEVEL_NEST;
}
