#include "support/dtype.h"

#include <math.h>
#include <string.h>

const DTypeInfo DTYPES[DTYPE_COUNT] = {
    [DTYPE_NONE] = {{NULL, "none", NULL, NULL}, KIND_NONE, 0},
    [DTYPE_BOOL] = {{"i1", "bool", "bool", "b1"}, KIND_BOOL, 1},
    [DTYPE_I8] = {{"i8", "int8", "int8", "i1"}, KIND_SIGNED, 1},
    [DTYPE_I16] = {{"i16", "int16", "int16", "i2"}, KIND_SIGNED, 2},
    [DTYPE_I32] = {{"i32", "int32", "int32", "i4"}, KIND_SIGNED, 4},
    [DTYPE_I64] = {{"i64", "int64", "int64", "i8"}, KIND_SIGNED, 8},
    [DTYPE_U8] = {{"ui8", "uint8", "uint8", "u1"}, KIND_UNSIGNED, 1},
    [DTYPE_U16] = {{"ui16", "uint16", "uint16", "u2"}, KIND_UNSIGNED, 2},
    [DTYPE_U32] = {{"ui32", "uint32", "uint32", "u4"}, KIND_UNSIGNED, 4},
    [DTYPE_U64] = {{"ui64", "uint64", "uint64", "u8"}, KIND_UNSIGNED, 8},
    [DTYPE_F16] = {{"f16", "float16", "float16", "f2"}, KIND_FLOAT, 2, 5, 10},
    [DTYPE_BF16] = {{"bf16", "bfloat16", "bfloat16", "V2"}, KIND_FLOAT, 2, 8, 7},
    [DTYPE_F32] = {{"f32", "float32", "float32", "f4"}, KIND_FLOAT, 4, 8, 23},
    [DTYPE_TF32] = {{"tf32", "tfloat32", "float32r", "f4"}, KIND_FLOAT, 4, 8, 10},
    [DTYPE_F64] = {{"f64", "float64", "float64", "f8"}, KIND_FLOAT, 8, 11, 52},
    [DTYPE_F8E3M4] = {{"f8E3M4", "float8_e3m4", "float8e3", "V1"}, KIND_FLOAT, 1, 3, 4},
    [DTYPE_F8E4M3] = {{"f8E4M3", "float8_e4m3", "float8e4", "V1"}, KIND_FLOAT, 1, 4, 3},
    [DTYPE_F8E4M3FN] = {{"f8E4M3FN", "float8_e4m3fn", "float8_e4m3fn", "V1"}, KIND_FLOAT, 1, 4, 3},
    [DTYPE_F8E4M3FNUZ] =
        {{"f8E4M3FNUZ", "float8_e4m3fnuz", "float8_e4m3fnuz", "V1"}, KIND_FLOAT, 1, 4, 3},
    [DTYPE_F8E4M3B11FNUZ] =
        {{"f8E4M3B11FNUZ", "float8_e4m3b11fnuz", "float8_e4m3b11fnuz", "V1"}, KIND_FLOAT, 1, 4, 3},
    [DTYPE_F8E5M2] = {{"f8E5M2", "float8_e5m2", "float8e5", "V1"}, KIND_FLOAT, 1, 5, 2},
    [DTYPE_F8E5M2FNUZ] =
        {{"f8E5M2FNUZ", "float8_e5m2fnuz", "float8_e5m2fnuz", "V1"}, KIND_FLOAT, 1, 5, 2},
    [DTYPE_F8E8M0FNU] =
        {{"f8E8M0FNU", "float8_e8m0fnu", "float8_e8m0fnu", "V1"}, KIND_FLOAT, 1, 8, 0},
    [DTYPE_F8E4M3FN_X4] =
        {{NULL, "float8_e4m3fn_x4", "float8_e4m3fn_x4", "V4"}, KIND_PACKED, 4, 4, 3},
    [DTYPE_F8E5M2_X4] = {{NULL, "float8_e5m2_x4", "float8_e5m2_x4", "V4"}, KIND_PACKED, 4, 5, 2},
    [DTYPE_F4E2M1FN_X4] =
        {{NULL, "float4_e2m1fn_x4", "float4_e2m1fn_x4", "V2"}, KIND_PACKED, 2, 2, 1},
    [DTYPE_C64] = {{"complex<f32>", "complex64", "complex64", "c8"}, KIND_COMPLEX, 8, 8, 23},
    [DTYPE_C128] = {{"complex<f64>", "complex128", "complex128", "c16"}, KIND_COMPLEX, 16, 11, 52},
    [DTYPE_I4] = {{"i4", "int4", "int4", "V1"}, KIND_SIGNED, 1, .unused_bits = 4},
    [DTYPE_U4] = {{"ui4", "uint4", "uint4", "V1"}, KIND_UNSIGNED, 1, .unused_bits = 4},
    [DTYPE_I2] = {{"i2", "int2", "int2", "V1"}, KIND_SIGNED, 1, .unused_bits = 6},
    [DTYPE_U2] = {{"ui2", "uint2", "uint2", "V1"}, KIND_UNSIGNED, 1, .unused_bits = 6},
    [DTYPE_F4E2M1FN] =
        {{"f4E2M1FN", "float4_e2m1fn", "float4_e2m1fn", "V1"}, KIND_FLOAT, 1, 2, 1, 4},
};

DType dtype_unsigned(DType dtype) {
  static const DType BY_BYTES[] = {
      [1] = DTYPE_U8, [2] = DTYPE_U16, [4] = DTYPE_U32, [8] = DTYPE_U64};
  return BY_BYTES[dtype_bytes(dtype)];
}

DType dtype_find(DTypeSpelling spelling, const char *name) {
  for (DType dtype = DTYPE_BOOL; dtype < DTYPE_COUNT; dtype++)
    if (DTYPES[dtype].names[spelling] && strcmp(DTYPES[dtype].names[spelling], name) == 0)
      return dtype;
  return DTYPE_NONE;
}

FloatFormat float_format(DType dtype) {
  int exponent_bits = DTYPES[dtype].exponent_bits, mantissa_bits = DTYPES[dtype].mantissa_bits;
  uint64_t sign = UINT64_C(1) << (exponent_bits + mantissa_bits);
  uint64_t infinity = sign - (UINT64_C(1) << mantissa_bits);
  int bias = (1 << (exponent_bits - 1)) - 1;
  if (dtype == DTYPE_F8E4M3FN)
    return (FloatFormat){mantissa_bits, bias, sign, sign - 2, sign - 1, sign - 1, false};
  if (dtype == DTYPE_F4E2M1FN) // which saturates, and makes -0 of NaN
    return (FloatFormat){mantissa_bits, bias, sign, sign - 1, sign - 1, sign, false};
  if (dtype == DTYPE_F8E4M3B11FNUZ)
    return (FloatFormat){mantissa_bits, 11, sign, sign - 1, sign, sign, true};
  if (dtype == DTYPE_F8E4M3FNUZ || dtype == DTYPE_F8E5M2FNUZ)
    return (FloatFormat){mantissa_bits, bias + 1, sign, sign - 1, sign, sign, true};
  uint64_t quiet = (sign - infinity) / 2;
  return (FloatFormat){mantissa_bits, bias, sign, infinity - 1, infinity, infinity | quiet, false};
}

static double decode_narrow(FloatFormat format, uint64_t bits) {
  uint64_t code = bits & (format.sign - 1), unit = UINT64_C(1) << format.mantissa_bits;
  if (format.unsigned_zero && bits == format.nan)
    return NAN;
  int exponent = (int)(code >> format.mantissa_bits);
  uint64_t significand = exponent ? unit | (code & (unit - 1)) : code;
  double magnitude =
      ldexp((double)significand, (exponent ? exponent : 1) - format.bias - format.mantissa_bits);
  if (code > format.largest)
    magnitude = code == format.overflow && code != format.nan ? INFINITY : NAN;
  return bits & format.sign ? -magnitude : magnitude;
}

static uint64_t encode_narrow(FloatFormat format, double value) {
  uint64_t sign = signbit(value) ? format.sign : 0;
  if (!isfinite(value))
    return sign | (isnan(value) ? format.nan : format.overflow);
  int least = 1 - format.bias, exponent = value != 0 && ilogb(value) > least ? ilogb(value) : least;
  // A significand that rounds up to the next power of two carries into the exponent.
  uint64_t code = ((uint64_t)(exponent - least) << format.mantissa_bits) +
                  (uint64_t)rint(ldexp(fabs(value), format.mantissa_bits - exponent));
  if (code > format.largest)
    return sign | format.overflow;
  return code == 0 && format.unsigned_zero ? 0 : sign | code;
}

enum { E8M0_BIAS = 127, E8M0_NAN = 255, TF32_PADDING = 13 };

// Only positive powers of two: ties round up, and zero is NaN.
static uint64_t encode_e8m0(double value) {
  if (!(value > 0) || isinf(value))
    return E8M0_NAN;
  int exponent = ilogb(value);
  int code = exponent + E8M0_BIAS + (ldexp(value, -exponent) >= 1.5);
  if (code < 0)
    return 0;
  return code > E8M0_NAN ? E8M0_NAN : code;
}

static uint64_t width_mask(DType dtype) {
  int bits = dtype_bits(dtype);
  return bits >= 64 ? UINT64_MAX : (UINT64_C(1) << bits) - 1;
}

static uint64_t truncate_to_integer(DType dtype, double value) {
  uint64_t mask = width_mask(dtype), largest = dtype_is_signed(dtype) ? mask >> 1 : mask;
  if (isnan(value))
    return 0;
  if (value >= (double)largest)
    return largest;
  if (!dtype_is_signed(dtype))
    return value > 0 ? (uint64_t)value : 0;
  return value <= -(double)largest - 1 ? largest + 1 : (uint64_t)(int64_t)value & mask;
}

static uint64_t encode(DType dtype, double value) {
  uint64_t bits = 0;
  float single = (float)value;
  if (dtype == DTYPE_BOOL)
    bits = value != 0;
  else if (dtype_is_integer(dtype))
    bits = truncate_to_integer(dtype, value);
  else if (dtype == DTYPE_F64)
    memcpy(&bits, &value, sizeof value);
  else if (dtype == DTYPE_F32 || dtype == DTYPE_C64)
    memcpy(&bits, &single, sizeof single);
  else if (dtype == DTYPE_TF32)
    bits = encode_narrow(float_format(dtype), value) << TF32_PADDING;
  else if (dtype == DTYPE_F8E8M0FNU)
    bits = encode_e8m0(value);
  else if (dtype_is_float(dtype))
    bits = encode_narrow(float_format(dtype), value);
  return bits;
}

Scalar scalar_from_double(DType dtype, double value) {
  return (Scalar){dtype, encode(dtype, value)};
}

double scalar_to_double(Scalar value) {
  DType dtype = value.dtype;
  if (dtype == DTYPE_F64) {
    double wide;
    memcpy(&wide, &value.bits, sizeof wide);
    return wide;
  }
  if (dtype == DTYPE_F32 || dtype == DTYPE_TF32 || dtype == DTYPE_C64) {
    float single;
    memcpy(&single, &value.bits, sizeof single);
    return single;
  }
  if (dtype == DTYPE_F8E8M0FNU)
    return value.bits == E8M0_NAN ? NAN : ldexp(1, (int)value.bits - E8M0_BIAS);
  if (dtype_is_float(dtype))
    return decode_narrow(float_format(dtype), value.bits);
  return dtype_is_signed(dtype) ? (double)scalar_to_int(value) : (double)value.bits;
}

static bool is_inexact(DType dtype) {
  return dtype_is_float(dtype) || DTYPES[dtype].kind == KIND_COMPLEX;
}

int64_t scalar_to_int(Scalar value) {
  if (is_inexact(value.dtype))
    return (int64_t)truncate_to_integer(DTYPE_I64, scalar_to_double(value));
  uint64_t mask = width_mask(value.dtype);
  bool negative = dtype_is_signed(value.dtype) && value.bits > mask >> 1;
  return (int64_t)(negative ? value.bits | ~mask : value.bits);
}

// Like XLA and ml_dtypes, an integer reaches a narrow float by way of float32.
Scalar scalar_from_int(DType dtype, int64_t value) {
  if (dtype == DTYPE_BOOL)
    return (Scalar){dtype, value != 0};
  if (is_inexact(dtype))
    return scalar_from_double(dtype, dtype == DTYPE_F64 ? (double)value : (float)value);
  return (Scalar){dtype, (uint64_t)value & width_mask(dtype)};
}

Scalar scalar_convert(Scalar value, DType to) {
  if (value.dtype == to)
    return value;
  if (is_inexact(value.dtype))
    return scalar_from_double(to, scalar_to_double(value));
  if (value.dtype == DTYPE_U64 && is_inexact(to))
    return scalar_from_double(to, to == DTYPE_F64 ? (double)value.bits : (float)value.bits);
  return scalar_from_int(to, scalar_to_int(value));
}

static size_t scalar_bytes(DType dtype) { return dtype_bytes(dtype) < 8 ? dtype_bytes(dtype) : 8; }

Scalar scalar_load(DType dtype, const void *element) {
  Scalar value = {dtype, 0};
  memcpy(&value.bits, element, scalar_bytes(dtype));
  value.bits &= width_mask(dtype);
  return value;
}

void scalar_store(Scalar value, void *element) {
  memcpy(element, &value.bits, scalar_bytes(value.dtype));
}
