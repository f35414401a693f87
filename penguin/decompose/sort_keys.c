// Finds the integer keys behind a sort's comparator. The comparators that frameworks emit are
// f(x) < f(y), or a lexicographic chain of such tests.
#include "penguin/decompose/elementwise/formula.h"
#include "penguin/decompose/sort.h"
#include "support/dtype.h"

enum { MOST_KEYS = 16, MOST_MATCH_STEPS = 2000 };

// Outside the total order the zeros are equal, and NaN, which has no place, goes last.
static Tensor *float_key(Builder *b, Tensor *tensor, bool is_total) {
  Value x = {b, tensor};
  // Where a type has one zero, its NaN has the bits of the other. Widening forgets a NaN's sign.
  if (dtype_is_fp8(type_of(x)) && (!is_total || float_format(type_of(x)).unsigned_zero))
    x = convert(x, DTYPE_F32);
  Value key = total_order_key(x);
  if (is_total)
    return key.tensor;
  Value greatest = bits_like(key, integer_maximum(type_of(key)).bits);
  return where(is_nan(x), greatest, where(equal(x, 0), 0, key)).tensor;
}

Tensor *build_key(Builder *b, Tensor *x, bool descends, bool is_total) {
  if (x->dtype == DTYPE_BOOL)
    x = build_convert(b, x, DTYPE_U8);
  else if (dtype_is_float(x->dtype))
    x = float_key(b, x, is_total);
  return descends ? build_with_int(b, SCALAR_XOR, x, -1) : x;
}

typedef struct Matcher {
  const Region *region;
  int steps;
  int count;
  struct {
    Tensor *value; // a function of the even parameters
    bool descends, is_total;
  } keys[MOST_KEYS];
} Matcher;

// Whether y is the same function of the odd parameters as x is of the even ones.
static bool mirrors(Matcher *matcher, const Tensor *x, const Tensor *y) {
  const Region *region = matcher->region;
  if (matcher->steps++ > MOST_MATCH_STEPS || x->dtype != y->dtype)
    return false;
  int left = parameter_index(region, x), right = parameter_index(region, y);
  if (left >= 0 || right >= 0)
    return left % 2 == 0 && right == left + 1;
  if (x->kind == TENSOR_SPLAT && y->kind == TENSOR_SPLAT)
    return x->value.bits == y->value.bits;
  const TensorOp *first = region_writer(region, x), *second = region_writer(region, y);
  if (!first || !second)
    return false;
  if (first->kind != second->kind || callable_of(first) != callable_of(second) ||
      is_total_order(first) != is_total_order(second) ||
      (first->kind != OP_COPY && callable_of(first) == SCALAR_OP_COUNT))
    return false;
  for (int i = 0; i < first->srcs.count; i++)
    if (!mirrors(matcher, first->srcs.items[i], second->srcs.items[i]))
      return false;
  return true;
}

// Adds the key of a strict comparison or, as the last key, of any ordering one.
static bool match_comparison(Matcher *matcher, const TensorOp *compare, bool is_last) {
  ScalarOp op = callable_of(compare);
  bool is_strict = op == SCALAR_LESS || op == SCALAR_GREATER;
  if (!is_strict && !(is_last && (op == SCALAR_LESS_EQUAL || op == SCALAR_GREATER_EQUAL)))
    return false;
  for (int side = 0; side < 2 && matcher->count < MOST_KEYS; side++) {
    Tensor *value = compare->srcs.items[side];
    if (value->dtype == DTYPE_C64 || !mirrors(matcher, value, compare->srcs.items[1 - side]))
      continue;
    matcher->keys[matcher->count].value = value;
    matcher->keys[matcher->count].descends =
        (op == SCALAR_GREATER || op == SCALAR_GREATER_EQUAL) == (side == 0);
    matcher->keys[matcher->count++].is_total = is_total_order(compare);
    return true;
  }
  return false;
}

static const TensorOp *operand_writer(const Matcher *matcher, const TensorOp *op, int operand) {
  return region_writer(matcher->region, op->srcs.items[operand]);
}

// Matches `x < y`, or `x < y | (x == y & rest)`.
static bool match_chain(Matcher *matcher, const TensorOp *test) {
  ScalarOp op = callable_of(test);
  if (op != SCALAR_OR && op != SCALAR_LOGICAL_OR)
    return match_comparison(matcher, test, true);
  const TensorOp *less = operand_writer(matcher, test, 0), *tie = operand_writer(matcher, test, 1);
  if ((callable_of(tie) != SCALAR_AND && callable_of(tie) != SCALAR_LOGICAL_AND) ||
      !match_comparison(matcher, less, false))
    return false;
  const TensorOp *equal = operand_writer(matcher, tie, 0);
  return callable_of(equal) == SCALAR_EQUAL && is_total_order(equal) == is_total_order(less) &&
         equal->srcs.items[0] == less->srcs.items[0] &&
         equal->srcs.items[1] == less->srcs.items[1] &&
         match_chain(matcher, operand_writer(matcher, tie, 1));
}

Tensors build_comparator_keys(Builder *b, const Region *comparator, Tensors operands) {
  Matcher matcher = {comparator};
  if (!region_is_elementwise(comparator) ||
      !match_chain(&matcher, region_writer(comparator, comparator->results.items[0])))
    return NO_TENSORS;
  Region extractor = {comparator->parameters, .body = comparator->body};
  Tensors arguments = {0};
  for (int i = 0; i < matcher.count; i++)
    PUSH(b->context, extractor.results, matcher.keys[i].value);
  for (int i = 0; i < 2 * operands.count; i++)
    PUSH(b->context, arguments, operands.items[i / 2]);
  Tensors keys = build_mapped_region(b, &extractor, arguments);
  for (int i = 0; i < keys.count; i++)
    keys.items[i] = build_key(b, keys.items[i], matcher.keys[i].descends, matcher.keys[i].is_total);
  return keys;
}
