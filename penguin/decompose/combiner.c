#include "penguin/decompose/combiner.h"

#include <math.h>

// The vendor's Penguin folds bools with numpy's logical functions.
static ScalarOp bitwise_spelling(ScalarOp op) {
  return scalar_op_folds(op) ? op : scalar_op_for(op, DTYPE_BOOL);
}

bool combiner_folds(const Combiner *combiner) {
  return !combiner->region && scalar_op_folds(combiner->op);
}

ScalarOp fold_of_result(const Region *region, int result) {
  const TensorOp *writer = region_writer(region, region->results.items[result]);
  ScalarOp op = bitwise_spelling(callable_of(writer));
  if (!scalar_op_folds(op))
    return SCALAR_OP_COUNT;
  int first = parameter_index(region, writer->srcs.items[0]),
      other = region->results.count + result;
  int second = parameter_index(region, writer->srcs.items[1]);
  return (first == result && second == other) || (first == other && second == result)
             ? op
             : SCALAR_OP_COUNT;
}

Combiner combiner_of(Builder *b, const Stmt *stmt, int region, const char *keyword) {
  if (region >= stmt->op.regions.count)
    return (Combiner){.op = bitwise_spelling(op_callable(b->context, stmt, keyword))};
  const Region *body = stmt->op.regions.items[region];
  ScalarOp op = body->results.count == 1 ? fold_of_result(body, 0) : SCALAR_OP_COUNT;
  return (Combiner){op == SCALAR_OP_COUNT ? body : NULL, op};
}

Tensors build_combine(Builder *b, const Combiner *combiner, Tensors earlier, Tensors later) {
  if (combiner->region)
    return build_mapped_region(b, combiner->region, join_tensors(b, earlier, later));
  Tensors merged = {0};
  PUSH(b->context, merged, build_binary(b, combiner->op, earlier.items[0], later.items[0]));
  return merged;
}

Tensor *build_identity(Builder *b, ScalarOp op, DType dtype) {
  return build_bits(b, dtype, fold_identity(op, dtype == DTYPE_C64 ? DTYPE_F32 : dtype).bits);
}

// A region that only compares its parameters and chooses among them can tell nothing but their
// order, so trying it on one pair of each order proves what it does to all.
typedef struct Trial {
  const Region *region;
  double parameters[4]; // value, index, other value, other index
  double *values;       // of the ops of the region's body
} Trial;

static double trial_value(const Trial *trial, const Tensor *tensor, bool *known) {
  int parameter = parameter_index(trial->region, tensor);
  if (parameter >= 0)
    return trial->parameters[parameter];
  for (int i = 0; i < trial->region->body.count; i++)
    if (dst_of(trial->region->body.items[i], 0) == tensor)
      return trial->values[i];
  *known = false;
  return 0;
}

static double extreme_of(ScalarOp extremum, double x, double y) {
  bool is_greater = x > y || (x == y && signbit(y));
  return isnan(x) || (!isnan(y) && is_greater == (extremum == SCALAR_MAXIMUM)) ? x : y;
}

static double trial_step(const TensorOp *op, const double *x, bool *known) {
  bool on_bools = op->srcs.items[0]->dtype == DTYPE_BOOL;
  *known &= !is_total_order(op) || !(isnan(x[0]) || isnan(x[1]));
  switch (bitwise_spelling(callable_of(op))) {
  case SCALAR_EQUAL: return x[0] == x[1];
  case SCALAR_NOT_EQUAL: return x[0] != x[1];
  case SCALAR_GREATER: return x[0] > x[1];
  case SCALAR_GREATER_EQUAL: return x[0] >= x[1];
  case SCALAR_LESS: return x[0] < x[1];
  case SCALAR_LESS_EQUAL: return x[0] <= x[1];
  case SCALAR_MAXIMUM: return extreme_of(SCALAR_MAXIMUM, x[0], x[1]);
  case SCALAR_MINIMUM: return extreme_of(SCALAR_MINIMUM, x[0], x[1]);
  case SCALAR_SELECT: return x[0] != 0 ? x[1] : x[2];
  case SCALAR_AND: *known &= on_bools; return x[0] != 0 && x[1] != 0;
  case SCALAR_OR: *known &= on_bools; return x[0] != 0 || x[1] != 0;
  default: *known = false; return 0;
  }
}

// False if the region does more than compare and choose.
static bool run_trial(Trial *trial, double *value, double *index) {
  const Region *region = trial->region;
  bool known = true;
  for (int i = 0; i < region->body.count; i++) {
    const TensorOp *op = &region->body.items[i]->op;
    double operands[3] = {0};
    for (int k = 0; k < op->srcs.count; k++)
      operands[k] = trial_value(trial, op->srcs.items[k], &known);
    trial->values[i] = trial_step(op, operands, &known);
  }
  *value = trial_value(trial, region->results.items[0], &known);
  *index = trial_value(trial, region->results.items[1], &known);
  return known;
}

// Whether the region keeps the extreme value, or else a NaN, and of equals the lower index.
static bool trial_passes(Trial *trial, ScalarOp extremum) {
  const double *x = trial->parameters;
  bool first_wins = isnan(x[0]) || (extremum == SCALAR_MAXIMUM ? x[0] > x[2] : x[0] < x[2]) ||
                    (x[0] == x[2] && x[1] < x[3]);
  const double *winner = first_wins ? x : x + 2;
  double value, index;
  return run_trial(trial, &value, &index) && index == winner[1] &&
         (isnan(value) ? isnan(winner[0]) : value == winner[0]);
}

// A fold takes +0 for greater than -0. The region must agree, in one order of its operands at
// least.
static bool may_choose_zero_by_sign(Trial *trial, ScalarOp extremum, double index_of_negative) {
  const double pairs[] = {-0.0, index_of_negative, 0.0, 1 - index_of_negative};
  for (int first = 0; first < 4; first += 2) {
    double value, index;
    for (int i = 0; i < 4; i++)
      trial->parameters[i] = pairs[(first + i) % 4];
    if (run_trial(trial, &value, &index) && !signbit(value) == (extremum == SCALAR_MAXIMUM))
      return true;
  }
  return false;
}

static bool all_trials_pass(Context *context, const Region *region, ScalarOp extremum) {
  // Indices lie at and around the values, in case the region compares one with another.
  static const double VALUES[] = {0, 1, NAN}, INDICES[] = {-2, -1, 0, 0.25, 0.5, 1, 2, 3};
  bool is_float = dtype_is_float(region->results.items[0]->dtype);
  int values = is_float ? 3 : 2, indices = COUNT_OF(INDICES);
  Trial trial = {region, .values = NEW_ARRAY(context, double, region->body.count)};
  for (int v = 0; v < values * values; v++)
    for (int i = 0; i < indices * indices; i++) {
      trial.parameters[0] = VALUES[v / values];
      trial.parameters[1] = INDICES[i / indices];
      trial.parameters[2] = VALUES[v % values];
      trial.parameters[3] = INDICES[i % indices];
      if (!trial_passes(&trial, extremum))
        return false;
    }
  return !is_float || (may_choose_zero_by_sign(&trial, extremum, 0) &&
                       may_choose_zero_by_sign(&trial, extremum, 1));
}

ScalarOp match_arg_extremum(Context *context, const Region *region) {
  if (region->results.count != 2 || region->results.items[0]->dtype == DTYPE_C64 ||
      !dtype_is_integer(region->results.items[1]->dtype))
    return SCALAR_OP_COUNT;
  FOR_EACH (stmt, region->body)
    if ((*stmt)->op.kind != OP_ELEMENTWISE)
      return SCALAR_OP_COUNT;
  if (all_trials_pass(context, region, SCALAR_MAXIMUM))
    return SCALAR_MAXIMUM;
  return all_trials_pass(context, region, SCALAR_MINIMUM) ? SCALAR_MINIMUM : SCALAR_OP_COUNT;
}
