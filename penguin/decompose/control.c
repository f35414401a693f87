// Branches, maps, composite hints, and the trip counts of loops.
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
  const Region *body = loop->regions.items[1];
  int carried = parameter_index(region, tensor);
  if (carried >= 0 && body->results.items[carried] == body->parameters.items[carried])
    tensor = loop->srcs.items[carried];
  if (tensor->kind != TENSOR_SPLAT || !dtype_is_integer(tensor->dtype))
    return false;
  *value = scalar_to_int(tensor->value);
  return *value >= INT32_MIN && *value <= INT32_MAX;
}

// What each trip adds to a carried value; 0 if that is not a constant.
static int64_t counter_step(const TensorOp *loop, int counter) {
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
static int64_t count_trips(const TensorOp *loop, const TensorOp *compare, int side) {
  const Region *test = loop->regions.items[0];
  int counter = parameter_index(test, compare->srcs.items[side]);
  int64_t start = 0, bound = 0;
  if (counter < 0 || !loop_constant(loop, test, loop->srcs.items[counter], &start) ||
      !loop_constant(loop, test, compare->srcs.items[1 - side], &bound))
    return -1;
  ScalarOp op = callable_of(compare);
  int64_t step = counter_step(loop, counter), distance = bound - start;
  if (op == SCALAR_NOT_EQUAL)
    return step && distance % step == 0 ? max64(distance / step, -1) : -1;
  bool ascends = (op == SCALAR_LESS || op == SCALAR_LESS_EQUAL) == (side == 0);
  if (ascends ? step <= 0 : step >= 0)
    return -1;
  distance =
      (ascends ? distance : -distance) + (op == SCALAR_LESS_EQUAL || op == SCALAR_GREATER_EQUAL);
  return max64(ceil_div(distance, abs64(step)), 0);
}

void note_expected_trips(Context *context, Stmt *loop) {
  const Region *test = loop->op.regions.items[0];
  const TensorOp *compare = region_writer(test, test->results.items[0]);
  ScalarOp op = callable_of(compare);
  if (op < SCALAR_NOT_EQUAL || op > SCALAR_LESS_EQUAL ||
      attribute_find(&loop->op.attributes, "expected_trips"))
    return;
  int64_t trips = max64(count_trips(&loop->op, compare, 0), count_trips(&loop->op, compare, 1));
  if (trips >= 0)
    PUSH(context, loop->op.attributes, keyword_int("expected_trips", trips));
}
