// lower_to_nests: regions become blocks whose values live in tensors that are written many times.
#include "penguin/decompose/control.h"
#include "penguin/loops/facts.h"
#include "penguin/nest/from_ops.h"
#include "penguin/passes.h"

typedef struct Lowering {
  NestWriter writer;
  LoopFacts facts;
  Tensor **bound; // by id: the variable that a region's parameter or result stands for
} Lowering;

static void lower_block(Lowering *lowering, const Block *from, Block *to);

static Tensor *resolve(const Lowering *lowering, Tensor *tensor) {
  bool is_bound = tensor->id < lowering->facts.tensor_count && lowering->bound[tensor->id];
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

// Whether the counter decides it, so that it needs no variable.
static bool is_counted(const Lowering *lowering, const TensorOp *op, int index) {
  return !passes_through(op, index) &&
         known_value(&lowering->facts, op->regions.items[1]->parameters.items[index]);
}

// The op's results serve as the loop's variables. One that the body passes through needs none, and
// one that it fills needs no first value.
static void bind_variables(Lowering *lowering, const Stmt *stmt) {
  const TensorOp *op = &stmt->op;
  const Region *test = op->regions.items[0], *body = op->regions.items[1];
  for (int i = 0; i < op->dsts.count; i++) {
    if (is_counted(lowering, op, i))
      continue;
    Tensor *variable = passes_through(op, i) ? op->srcs.items[i] : op->dsts.items[i];
    if (filling_store(&lowering->facts, stmt, i))
      lowering->bound[body->results.items[i]->id] = variable;
    else
      write_copy_nest(&lowering->writer, op->srcs.items[i], op->dsts.items[i]);
    lowering->bound[test->parameters.items[i]->id] = variable;
    lowering->bound[body->parameters.items[i]->id] = variable;
  }
}

// Through copies, since one variable's next value may be another's present one.
static void lower_body(Lowering *lowering, const TensorOp *op, Block *block) {
  Region *body = op->regions.items[1];
  bool *is_fixed = NEW_ARRAY(lowering->writer.context, bool, op->dsts.count);
  for (int i = 0; i < op->dsts.count; i++)
    is_fixed[i] = is_counted(lowering, op, i);
  lower_region(lowering, body, block);
  for (int i = 0; i < op->dsts.count; i++) {
    Tensor **next = &body->results.items[i];
    is_fixed[i] |= *next == resolve(lowering, body->parameters.items[i]);
    *next = is_fixed[i] ? NULL : copy_of(lowering, *next);
  }
  for (int i = 0; i < op->dsts.count; i++)
    if (body->results.items[i])
      write_copy_nest(&lowering->writer, body->results.items[i], op->dsts.items[i]);
}

static void write_counters(Lowering *lowering, const TensorOp *op, const Tensors *tensors) {
  for (int i = 0; i < tensors->count; i++)
    if (is_counted(lowering, op, i))
      write_counter_nest(&lowering->writer, known_value(&lowering->facts, tensors->items[i]),
                         tensors->items[i]);
}

static void lower_counted_loop(Lowering *lowering, const TensorOp *op, const AffineAxis *axis) {
  write_counters(lowering, op, &op->dsts);
  Loop *loop = &append(lowering, STMT_LOOP)->loop;
  loop->axis = axis;
  lowering->writer.block = &loop->body;
  write_counters(lowering, op, &op->regions.items[1]->parameters);
  lower_body(lowering, op, &loop->body);
}

static void lower_while(Lowering *lowering, const Stmt *stmt) {
  const TensorOp *op = &stmt->op;
  bind_variables(lowering, stmt);
  if (lowering->facts.axes[stmt->id]) {
    lower_counted_loop(lowering, op, lowering->facts.axes[stmt->id]);
    return;
  }
  While *loop = &append(lowering, STMT_WHILE)->repeat;
  const Attribute *trips = attribute_find(&op->attributes, "expected_trips");
  loop->expected_trips = trips && trips->kind == ATTRIBUTE_INT ? trips->integer : -1;
  loop->expects_even_groups = attribute_find(&op->attributes, "expects_even_groups");
  lower_region(lowering, op->regions.items[0], &loop->test);
  loop->condition.tensor = in_memory(lowering, op->regions.items[0]->results.items[0]);
  lower_body(lowering, op, &loop->body);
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
  branch->is_rare = middle == 0 && attribute_find(&op->attributes, "first_is_rare");
  lowering->writer.block = &branch->on_true;
  lower_case(lowering, op, first, middle);
  lowering->writer.block = &branch->on_false;
  lower_case(lowering, op, middle + 1, last);
}

static void lower_op(Lowering *lowering, Stmt *stmt) {
  FOR_EACH (src, stmt->op.srcs)
    *src = resolve(lowering, *src);
  FOR_EACH (dst, stmt->op.dsts)
    *dst = resolve(lowering, *dst);
  if (stmt->op.kind == OP_MATMUL_MX || stmt->op.kind == OP_MATMUL_SPARSE) {
    FOR_EACH (src, stmt->op.srcs)
      *src = in_memory(lowering, *src);
  }
  if (stmt->op.kind == OP_WHILE) {
    lower_while(lowering, stmt);
  } else if (stmt->op.dsts.count == 1 && known_value(&lowering->facts, stmt->op.dsts.items[0])) {
    Tensor *dst = stmt->op.dsts.items[0];
    write_counter_nest(&lowering->writer, known_value(&lowering->facts, dst), dst);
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
  Lowering lowering = {{context, function},
                       find_loop_facts(context, function),
                       NEW_ARRAY(context, Tensor *, function->tensors.count)};
  Block ops = function->body;
  function->body = (Block){0};
  lower_block(&lowering, &ops, &function->body);
  function->level = LEVEL_NEST;
}
