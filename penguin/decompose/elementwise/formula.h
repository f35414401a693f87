// A notation for elementwise formulas: `add(mul(x, x), 1)` builds two ops.
//
// A C number may stand for any operand but one, whose type it takes. Formulas may use ops outside
// the core, since what they build is decomposed in turn.
#pragma once

#include <math.h>

#include "penguin/builder.h"

typedef struct Value {
  Builder *builder;
  Tensor *tensor; // NULL for a bare number
  double number;
} Value;

static inline Value value_itself(Value value) { return value; }
static inline Value value_of_number(double number) { return (Value){.number = number}; }
#define VALUE(x) _Generic((x), Value : value_itself, default : value_of_number)(x)

static inline DType type_of(Value x) { return x.tensor->dtype; }
static inline int width_of(Value x) { return 8 * dtype_bytes(type_of(x)); }

Value unary(ScalarOp op, Value x);
Value binary_values(ScalarOp op, Value x, Value y);
// Two bare numbers are float32.
Value where_values(Value condition, Value on_true, Value on_false);
Value convert(Value x, DType dtype);
Value bitcast(Value x, DType dtype);
// Constants of x's type. A double cannot hold every 64-bit pattern.
Value number_like(Value x, double number);
Value bits_like(Value x, uint64_t bits);

#define binary(op, x, y) binary_values(op, VALUE(x), VALUE(y))
#define where(condition, x, y) where_values(condition, VALUE(x), VALUE(y))
#define add(x, y) binary(SCALAR_ADD, x, y)
#define sub(x, y) binary(SCALAR_SUBTRACT, x, y)
#define mul(x, y) binary(SCALAR_MULTIPLY, x, y)
#define divide(x, y) binary(SCALAR_DIVIDE, x, y)
#define maximum(x, y) binary(SCALAR_MAXIMUM, x, y)
#define minimum(x, y) binary(SCALAR_MINIMUM, x, y)
#define equal(x, y) binary(SCALAR_EQUAL, x, y)
#define unequal(x, y) binary(SCALAR_NOT_EQUAL, x, y)
#define less(x, y) binary(SCALAR_LESS, x, y)
#define less_equal(x, y) binary(SCALAR_LESS_EQUAL, x, y)
#define greater(x, y) binary(SCALAR_GREATER, x, y)
#define greater_equal(x, y) binary(SCALAR_GREATER_EQUAL, x, y)
#define bit_and(x, y) binary(SCALAR_AND, x, y)
#define bit_or(x, y) binary(SCALAR_OR, x, y)
#define bit_xor(x, y) binary(SCALAR_XOR, x, y)
#define shift_left(x, y) binary(SCALAR_SHIFT_LEFT, x, y)
#define shift_right(x, y) binary(SCALAR_SHIFT_RIGHT_LOGICAL, x, y)

static inline Value negate(Value x) { return mul(x, -1); }
static inline Value square(Value x) { return mul(x, x); }
static inline Value magnitude(Value x) { return unary(SCALAR_FLOAT_ABS, x); }
static inline Value reciprocal(Value x) { return unary(SCALAR_RECIPROCAL, x); }
static inline Value exponential(Value x) { return unary(SCALAR_EXP, x); }
static inline Value is_nan(Value x) { return unequal(x, x); }
static inline Value is_infinite(Value x) { return equal(magnitude(x), INFINITY); }
static inline Value is_finite(Value x) { return less(magnitude(x), INFINITY); }
static inline Value logical_not(Value x) { return bit_xor(x, 1); }
// 1.0 where a condition holds, and 0.0 elsewhere.
static inline Value indicator(Value condition) { return convert(condition, DTYPE_F32); }

// Any real value's bits, as an unsigned integer.
Value bits_of(Value x);
// x, negated where the sign bit of `sign` is set.
Value flip_sign(Value x, Value sign);
// The float32 x, cut to its leading 12 bits, so that a product of two such is exact.
Value leading_half(Value x);
// Coefficients go from the highest power down.
Value horner(Value x, const double *coefficients, int count);
#define polynomial(x, coefficients) horner(x, coefficients, COUNT_OF(coefficients))

// The formulas of scalar_ops.def, by their number of operands. They are right over the whole range.
typedef Value Formula1(Value x);
typedef Value Formula2(Value x, Value y);
#define CORE_OP(...)
#define FORMULA_OP(name, source, callable, operands, types, real, ...) Formula##operands real;
#include "support/scalar_ops.def"

// Within 2 ulp. For bfloat16 operands, it rounds to bfloat16 as the true quotient does.
Value rough_quotient(Value x, Value y);

// For a dividend of at most 12 significant bits.
Formula2 short_quotient;
// sqrt(x) + y
Formula2 offset_sqrt;

// Whether x / y is just a reciprocal, or a product with one that is exact.
bool is_plain_quotient(Value x, Value y);
// These hold only within the ranges that usual.c lists.
Formula2 usual_quotient, usual_short_quotient, usual_offset_sqrt;
Formula1 usual_sqrt, usual_sin, usual_cos;

enum { USUAL_ANGLE = 1 << 15, MODERATE_ANGLE = 1 << 18 };
// sin(x + phase pi), for a phase of 0 or 1/2 and |x| <= bound <= MODERATE_ANGLE.
Value moderate_sine(Value x, double phase, double bound);

// For a float of any type, a signed integer that compares as IEEE 754's totalOrder does.
Value total_order_key(Value x);

// These return a Value without a tensor for an op that is core. Unary ops ignore y.
Value decompose_bool_op(ScalarOp op, Value x, Value y);
Value decompose_integer_op(ScalarOp op, Value x, Value y);
