// Branches, maps, composite hints, and the trip counts of loops.
#include "penguin/decompose/control.h"

#include "penguin/decompose/structural.h"

bool decompose_if(Builder *b, const Stmt *stmt, Tensor **results) {
  Tensor *index =
      build_select(b, src_of(stmt, 0), build_int(b, DTYPE_I32, 0), build_int(b, DTYPE_I32, 1));
  Stmt *branch = build_stmt(b, OP_CASE, TENSORS(index), stmt->op.attributes);
  branch->op.regions = stmt->op.regions;
  branch->op.dsts = stmt->op.dsts;
  (void)results;
  return true;
}

bool decompose_fusion(Builder *b, const Stmt *stmt, Tensor **results) {
  (void)b, (void)stmt, (void)results;
  return true;
}

bool decompose_map(Builder *b, const Stmt *stmt, Tensor **results) {
  return set_results(b, stmt, results,
                     build_mapped_region(b, stmt->op.regions.items[0], stmt->op.srcs));
}

// Whether a tensor, as one of the loop's regions sees it, is the same small integer on every trip.
static bool loop_constant(const TensorOp *loop, const Region *region, const Tensor *tensor,
                          int64_t *value) {
  int carried = parameter_index(region, tensor);
  if (carried >= 0 && passes_through(loop, carried))
    tensor = loop->srcs.items[carried];
  if (tensor->kind != TENSOR_SPLAT || !dtype_is_integer(tensor->dtype))
    return false;
  *value = scalar_to_int(tensor->value);
  return *value >= (dtype_is_signed(tensor->dtype) ? INT32_MIN : 0) && *value <= INT32_MAX;
}

int64_t counter_step(const TensorOp *loop, int counter) {
  const Region *body = loop->regions.items[1];
  const TensorOp *advance = region_writer(body, body->results.items[counter]);
  ScalarOp op = callable_of(advance);
  int64_t step = 0;
  for (int side = 0; side < (op == SCALAR_ADD ? 2 : op == SCALAR_SUBTRACT); side++)
    if (advance->srcs.items[side] == body->parameters.items[counter] &&
        loop_constant(loop, body, advance->srcs.items[1 - side], &step))
      return op == SCALAR_ADD ? step : -step;
  return 0;
}

// The trips of a loop whose test has the counter on that side; -1 if they are unknown.
static int64_t count_trips(const TensorOp *loop, const TensorOp *compare, ScalarOp op, int side) {
  const Region *test = loop->regions.items[0];
  int counter = parameter_index(test, compare->srcs.items[side]);
  int64_t start = 0, bound = 0;
  if (counter < 0 || !loop_constant(loop, test, loop->srcs.items[counter], &start) ||
      !loop_constant(loop, test, compare->srcs.items[1 - side], &bound))
    return -1;
  int64_t step = counter_step(loop, counter), distance = bound - start;
  if (op == SCALAR_NOT_EQUAL)
    return step && distance % step == 0 ? max64(distance / step, -1) : -1;
  bool ascends = (op == SCALAR_LESS || op == SCALAR_LESS_EQUAL) == (side == 0);
  if (ascends ? step <= 0 : step >= 0)
    return -1;
  distance =
      (ascends ? distance : -distance) + (op == SCALAR_LESS_EQUAL || op == SCALAR_GREATER_EQUAL);
  int64_t trips = max64(ceil_div(distance, abs64(step)), 0), last = start + trips * step;
  // A counter that wraps around does not stop there.
  DType dtype = loop->srcs.items[counter]->dtype;
  return scalar_to_double(scalar_from_int(dtype, last)) == (double)last ? trips : -1;
}

static int64_t trips_of_comparison(const TensorOp *loop, const TensorOp *compare, ScalarOp op) {
  return scalar_op_compares(op) && op != SCALAR_EQUAL
             ? max64(count_trips(loop, compare, op, 0), count_trips(loop, compare, op, 1))
             : -1;
}

int64_t exact_trips(const TensorOp *loop) {
  const Region *test = loop->regions.items[0];
  const TensorOp *writer = region_writer(test, test->results.items[0]);
  return trips_of_comparison(loop, writer, callable_of(writer));
}

static ScalarOp opposite_of(ScalarOp op) {
  switch (op) {
  case SCALAR_EQUAL: return SCALAR_NOT_EQUAL;
  case SCALAR_NOT_EQUAL: return SCALAR_EQUAL;
  case SCALAR_GREATER: return SCALAR_LESS_EQUAL;
  case SCALAR_GREATER_EQUAL: return SCALAR_LESS;
  case SCALAR_LESS: return SCALAR_GREATER_EQUAL;
  case SCALAR_LESS_EQUAL: return SCALAR_GREATER;
  case SCALAR_AND:
  case SCALAR_LOGICAL_AND: return SCALAR_OR;
  case SCALAR_OR:
  case SCALAR_LOGICAL_OR: return SCALAR_AND;
  default: return op;
  }
}

// The most trips for which a boolean of the test stays true (false, if negated), or -1.
static int64_t bound_trips(const TensorOp *loop, const Tensor *holds, bool is_negated, int depth) {
  // A larger bound beside another condition stands for "no limit".
  enum { DEEPEST = 8, LARGEST_BOUND = 1000000 };
  const TensorOp *writer = region_writer(loop->regions.items[0], holds);
  ScalarOp op = is_negated ? opposite_of(callable_of(writer)) : callable_of(writer);
  if (scalar_op_compares(op))
    return trips_of_comparison(loop, writer, op);
  if (depth == DEEPEST)
    return -1;
  if (op == SCALAR_NOT || op == SCALAR_LOGICAL_NOT)
    return writer->srcs.items[0]->dtype == DTYPE_BOOL
               ? bound_trips(loop, writer->srcs.items[0], !is_negated, depth + 1)
               : -1;
  int64_t least = -1;
  for (int side = 0; side < 2 && (op == SCALAR_AND || op == SCALAR_LOGICAL_AND); side++) {
    int64_t trips = bound_trips(loop, writer->srcs.items[side], is_negated, depth + 1);
    if (trips >= 0 && trips <= LARGEST_BOUND && (least < 0 || trips < least))
      least = trips;
  }
  return least;
}

void note_expected_trips(Context *context, Stmt *loop) {
  int64_t trips = bound_trips(&loop->op, loop->op.regions.items[0]->results.items[0], false, 0);
  if (trips >= 0 && !attribute_find(&loop->op.attributes, "expected_trips"))
    PUSH(context, loop->op.attributes, keyword_int("expected_trips", trips));
}
