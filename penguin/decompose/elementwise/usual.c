#include "penguin/decompose/elementwise/usual.h"

#include "penguin/decompose/elementwise/formula.h"

// The branch after a guard takes about as long as this many elements take on the Vector engine.
enum { BRANCH_ELEMENTS = 1 << 20 };

typedef struct AnyFormula {
  Formula1 *of_1;
  Formula2 *of_2;
} AnyFormula;

static Value ranged_rsqrt(Value x) { return unary(SCALAR_RANGED_RSQRT, x); }
static Value ranged_log(Value x) { return unary(SCALAR_RANGED_LOG, x); }
static Value ranged_quotient(Value x, Value y) {
  return mul(x, unary(SCALAR_RANGED_RECIPROCAL, y));
}

static const struct {
  AnyFormula quick, full;
  int saved_cycles; // for each element, at least
  UsualRange ranges[2], result;
} GUARDS[SCALAR_OP_COUNT] = {
    [SCALAR_USUAL_DIVIDE] = {{.of_2 = usual_quotient},
                             {.of_2 = real_divide},
                             8,
                             {{0x1p-64, 0x1p80, true}, {0x1p-42, 0x1p42}}},
    [SCALAR_USUAL_SHORT_DIVIDE] = {{.of_2 = usual_short_quotient},
                                   {.of_2 = short_quotient},
                                   8,
                                   {{0x1p-64, 0x1p80, true}, {0x1p-42, 0x1p42}}},
    [SCALAR_USUAL_ROUGH_DIVIDE] = {{.of_2 = ranged_quotient},
                                   {.of_2 = rough_quotient},
                                   16,
                                   {{0, INFINITY}, {0x1p-42, 0x1p42}}},
    [SCALAR_USUAL_SQRT] = {{usual_sqrt}, {real_sqrt}, 8, {{0x1p-90, 0x1p100, true}}},
    [SCALAR_USUAL_OFFSET_SQRT] = {{.of_2 = usual_offset_sqrt},
                                  {.of_2 = offset_sqrt},
                                  8,
                                  {{0, 0x1p78}, {0x1p-40, 1}},
                                  {0x1p-40, 0x1p40}},
    [SCALAR_USUAL_RSQRT] = {{ranged_rsqrt}, {real_rsqrt}, 8, {{0x1p-87, 0x1p97}}},
    [SCALAR_USUAL_LOG] = {{ranged_log}, {real_log}, 16, {{0x1p-63, 0x1p63}}},
    [SCALAR_USUAL_SIN] = {{usual_sin}, {real_sin}, 128, {{0, USUAL_ANGLE}}},
    [SCALAR_USUAL_COS] = {{usual_cos}, {real_cos}, 128, {{0, USUAL_ANGLE}}},
};

const UsualRange *usual_range(ScalarOp guard, int operand) {
  return &GUARDS[guard].ranges[operand];
}

bool is_usual_result(ScalarOp op, const UsualRange *range) {
  const UsualRange *result = &GUARDS[op].result;
  return result->high && result->low >= range->low && result->high <= range->high;
}

static Value wide(Builder *b, Tensor *x) { return convert((Value){b, x}, DTYPE_F32); }

static Value apply(AnyFormula formula, Value x, Value y) {
  return formula.of_1 ? formula.of_1(x) : formula.of_2(x, y);
}

bool guard_pays(ScalarOp guard, int64_t elements) {
  return elements >= BRANCH_ELEMENTS / GUARDS[guard].saved_cycles;
}

Tensor *build_guarded(Builder *b, ScalarOp guard, Tensor *x, Tensor *y) {
  Value first = wide(b, x), second = wide(b, y);
  Tensor *quick = apply(GUARDS[guard].quick, first, second).tensor;
  Tensors operands = GUARDS[guard].quick.of_1 ? TENSORS(first.tensor, quick)
                                              : TENSORS(first.tensor, second.tensor, quick);
  return build_convert(b, build_elementwise(b, guard, DTYPE_F32, operands), x->dtype);
}

Tensor *build_in_full(Builder *b, ScalarOp guard, Tensor *x, Tensor *y) {
  return convert(apply(GUARDS[guard].full, wide(b, x), wide(b, y)), x->dtype).tensor;
}
