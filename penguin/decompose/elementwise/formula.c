#include "penguin/decompose/elementwise/formula.h"

static Tensor *tensor_of(Builder *b, Value x, DType dtype) {
  return x.tensor ? x.tensor : build_float(b, dtype, x.number);
}

Value unary(ScalarOp op, Value x) {
  return (Value){x.builder, build_unary(x.builder, op, x.tensor)};
}

Value binary_values(ScalarOp op, Value x, Value y) {
  Value typed = x.tensor ? x : y;
  Builder *b = typed.builder;
  DType dtype = type_of(typed);
  return (Value){b, build_binary(b, op, tensor_of(b, x, dtype), tensor_of(b, y, dtype))};
}

Value where_values(Value condition, Value on_true, Value on_false) {
  Builder *b = condition.builder;
  DType dtype = on_true.tensor ? type_of(on_true) : on_false.tensor ? type_of(on_false) : DTYPE_F32;
  return (Value){b, build_select(b, condition.tensor, tensor_of(b, on_true, dtype),
                                 tensor_of(b, on_false, dtype))};
}

Value convert(Value x, DType dtype) {
  return (Value){x.builder, build_convert(x.builder, x.tensor, dtype)};
}

Value bitcast(Value x, DType dtype) {
  return (Value){x.builder, build_bitcast(x.builder, x.tensor, dtype)};
}

Value number_like(Value x, double number) {
  return (Value){x.builder, build_float(x.builder, type_of(x), number)};
}

Value bits_like(Value x, uint64_t bits) {
  return (Value){x.builder, build_bits(x.builder, type_of(x), bits)};
}

Value bits_of(Value x) { return bitcast(x, dtype_unsigned(type_of(x))); }

Value flip_sign(Value x, Value sign) {
  Value bits = bits_of(sign);
  Value sign_bit = bit_and(bits, bits_like(bits, UINT64_C(1) << (width_of(sign) - 1)));
  return bitcast(bit_xor(bits_of(x), sign_bit), type_of(x));
}

Value leading_half(Value x) {
  Value bits = bits_of(x);
  return bitcast(bit_and(bits, bits_like(bits, 0xFFFFF000)), DTYPE_F32);
}

Value horner(Value x, const double *coefficients, int count) {
  Value sum = number_like(x, coefficients[0]);
  for (int i = 1; i < count; i++)
    sum = add(mul(sum, x), number_like(x, coefficients[i]));
  return sum;
}
