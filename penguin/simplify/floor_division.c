// Integer division that rounds down, as numpy's does. Frameworks spell it as a truncating quotient
// or remainder and a correction, and each of those two takes GpSimd eight times as long as a sum.
#include "penguin/decompose/elementwise/formula.h"
#include "penguin/simplify/rewriter.h"

static bool is_op_of(const Rewriter *r, const Tensor *tensor, ScalarOp op, const Tensor *x,
                     double number) {
  Tensor *const *operands = operands_of(r, tensor, op);
  return operands && operands[0] == x && is_splat_of(operands[1], number);
}

// 0 unless the tensor is a positive constant that a double holds exactly.
static int64_t positive_constant(const Tensor *tensor) {
  double number = tensor->kind == TENSOR_SPLAT ? scalar_to_double(tensor->value) : 0;
  return number > 0 && number < 0x1p53 ? (int64_t)number : 0;
}

static bool is_power_of_two(int64_t number) { return number && !(number & (number - 1)); }

static Value sign_bits(Value x) {
  return binary(SCALAR_SHIFT_RIGHT_ARITHMETIC, x, width_of(x) - 1);
}

static Tensor *const *divided_operands(const Rewriter *r, const Tensor *quotient) {
  Tensor *const *operands = operands_of(r, quotient, SCALAR_DIVIDE);
  return operands ? operands : operands_of(r, quotient, SCALAR_INT_DIVIDE);
}

static bool is_positive_sign(const Rewriter *r, const Tensor *tensor) {
  const Stmt *broadcast = produced_by(r, tensor, OP_BROADCAST);
  Tensor *const *of = operands_of(r, broadcast ? broadcast->op.srcs.items[0] : tensor, SCALAR_SIGN);
  return of ? positive_constant(of[0]) > 0 : is_splat_of(tensor, 1);
}

// Whether a test is `sign(x) != 1 and x % divisor != 0`.
static bool tests_negative_fraction(const Rewriter *r, Tensor *const *tests, const Tensor *x,
                                    int64_t divisor) {
  Tensor *const *signs = operands_of(r, tests[0], SCALAR_NOT_EQUAL);
  Tensor *const *rest = operands_of(r, tests[1], SCALAR_NOT_EQUAL);
  Tensor *const *signed_x = signs ? operands_of(r, signs[0], SCALAR_SIGN) : NULL;
  return signed_x && signed_x[0] == x && rest && is_splat_of(rest[1], 0) &&
         is_positive_sign(r, signs[1]) &&
         is_op_of(r, rest[0], SCALAR_REMAINDER, x, (double)divisor);
}

// The complement of a negative number is not negative, and so has its quotient rounded down.
static Tensor *match_quotient(Rewriter *r, Tensor *const *tests, Tensor *lower, Tensor *quotient) {
  Tensor *const *operands = divided_operands(r, quotient);
  int64_t divisor = operands ? positive_constant(operands[1]) : 0;
  if (!divisor || !is_op_of(r, lower, SCALAR_SUBTRACT, quotient, 1) ||
      !tests_negative_fraction(r, tests, operands[0], divisor))
    return NULL;
  Value x = {r->b, operands[0]};
  if (is_power_of_two(divisor))
    return binary(SCALAR_SHIFT_RIGHT_ARITHMETIC, x, __builtin_ctzll(divisor)).tensor;
  Value sign = sign_bits(x);
  return bit_xor(binary(SCALAR_INT_DIVIDE, bit_xor(x, sign), (double)divisor), sign).tensor;
}

// Whether the test is `rest < 0`, perhaps compared with the divisor's own false.
static bool tests_sign(const Rewriter *r, const Tensor *test, const Tensor *rest) {
  Tensor *const *differs = operands_of(r, test, SCALAR_NOT_EQUAL);
  return is_op_of(r, differs && is_splat_of(differs[1], 0) ? differs[0] : test, SCALAR_LESS, rest,
                  0);
}

static Tensor *match_modulus(Rewriter *r, Tensor *const *tests, Tensor *raised, Tensor *rest) {
  Tensor *const *operands = operands_of(r, rest, SCALAR_REMAINDER);
  int64_t divisor = operands ? positive_constant(operands[1]) : 0;
  if (!divisor || !is_op_of(r, raised, SCALAR_ADD, rest, (double)divisor) ||
      !tests_sign(r, tests[0], rest) || !is_op_of(r, tests[1], SCALAR_NOT_EQUAL, rest, 0))
    return NULL;
  Value x = {r->b, operands[0]}, truncated = {r->b, rest};
  if (is_power_of_two(divisor))
    return bit_and(x, (double)(divisor - 1)).tensor;
  return add(truncated, bit_and(sign_bits(truncated), (double)divisor)).tensor;
}

// For any divisor, the test's remainder follows from the quotient. That holds for x / 0 as well.
static Tensor *share_division(Rewriter *r, const Stmt *stmt, Tensor *const *tests) {
  Tensor *quotient = stmt->op.srcs.items[2];
  Tensor *const *divided = divided_operands(r, quotient);
  Tensor *const *rest = operands_of(r, tests[1], SCALAR_NOT_EQUAL);
  Tensor *const *left = rest ? operands_of(r, rest[0], SCALAR_REMAINDER) : NULL;
  if (!divided || !left || left[0] != divided[0] || left[1] != divided[1] ||
      !is_splat_of(rest[1], 0))
    return NULL;
  Tensor *whole = build_binary(r->b, SCALAR_MULTIPLY, quotient, divided[1]);
  Tensor *is_inexact = build_binary(r->b, SCALAR_NOT_EQUAL, whole, divided[0]);
  return rebuild_with_source(r, stmt, 0, build_binary(r->b, SCALAR_AND, tests[0], is_inexact));
}

Tensor *match_floor_division(Rewriter *r, const Stmt *stmt) {
  Tensor *const *srcs = stmt->op.srcs.items;
  Tensor *const *tests = operands_of(r, srcs[0], SCALAR_AND);
  if (!tests || !dtype_is_integer(srcs[1]->dtype) || !dtype_is_signed(srcs[1]->dtype))
    return NULL;
  Tensor *found = match_quotient(r, tests, srcs[1], srcs[2]);
  found = found ? found : match_modulus(r, tests, srcs[1], srcs[2]);
  return found ? found : share_division(r, stmt, tests);
}
