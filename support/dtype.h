// Element types, their spellings and their conversions.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum DType {
  DTYPE_NONE,
  DTYPE_BOOL, // one byte, 0 or 1; instructions see it as DTYPE_U8
  DTYPE_I8,
  DTYPE_I16,
  DTYPE_I32,
  DTYPE_I64,
  DTYPE_U8,
  DTYPE_U16,
  DTYPE_U32,
  DTYPE_U64,
  DTYPE_F16,
  DTYPE_BF16,
  DTYPE_F32,
  DTYPE_TF32, // stored in 32 bits; only a matmul's input
  DTYPE_F64,  // only on the host
  DTYPE_F8E3M4,
  DTYPE_F8E4M3,
  DTYPE_F8E4M3FN,
  DTYPE_F8E4M3FNUZ,
  DTYPE_F8E4M3B11FNUZ,
  DTYPE_F8E5M2,
  DTYPE_F8E5M2FNUZ,
  DTYPE_F8E8M0FNU,
  DTYPE_F8E4M3FN_X4, // MX data, four values to an element
  DTYPE_F8E5M2_X4,
  DTYPE_F4E2M1FN_X4,
  DTYPE_C64,
  DTYPE_C128, // only on the host
  DTYPE_I4,   // these five only in tensor ops and on the host: see sub_byte.h
  DTYPE_U4,
  DTYPE_I2,
  DTYPE_U2,
  DTYPE_F4E2M1FN,
  DTYPE_COUNT
} DType;

typedef enum DTypeKind {
  KIND_NONE,
  KIND_BOOL,
  KIND_SIGNED,
  KIND_UNSIGNED,
  KIND_FLOAT,
  KIND_PACKED,
  KIND_COMPLEX
} DTypeKind;

typedef enum DTypeSpelling {
  SPELLING_MLIR,    // "bf16", "ui8", "i1"
  SPELLING_PENGUIN, // "bfloat16", "float8_e4m3": also numpy's and ml_dtypes' name
  SPELLING_BIR,     // "float8e4"
  SPELLING_NPY,     // "f4", "b1", "V2": a descr without its byte order
  SPELLING_COUNT
} DTypeSpelling;

typedef struct DTypeInfo {
  const char *names[SPELLING_COUNT]; // NULL where a format has no such type
  DTypeKind kind;
  int bytes;
  int exponent_bits, mantissa_bits;
  int unused_bits; // of its byte
} DTypeInfo;

extern const DTypeInfo DTYPES[DTYPE_COUNT];
static inline const DTypeInfo *dtype_info(DType dtype) { return &DTYPES[dtype]; }
// DTYPE_NONE if nothing has that name.
DType dtype_find(DTypeSpelling spelling, const char *name);

static inline const char *dtype_name(DType t) { return dtype_info(t)->names[SPELLING_PENGUIN]; }
static inline int dtype_bytes(DType t) { return dtype_info(t)->bytes; }
static inline int dtype_bits(DType t) { return 8 * dtype_bytes(t) - dtype_info(t)->unused_bits; }
static inline bool dtype_is_sub_byte(DType t) { return dtype_info(t)->unused_bits; }
static inline bool dtype_is_float(DType t) { return dtype_info(t)->kind == KIND_FLOAT; }
static inline bool dtype_is_signed(DType t) { return dtype_info(t)->kind == KIND_SIGNED; }
static inline bool dtype_is_complex(DType t) { return dtype_info(t)->kind == KIND_COMPLEX; }
static inline bool dtype_is_fp8(DType t) { return dtype_is_float(t) && dtype_bits(t) == 8; }
static inline bool dtype_is_integer(DType t) {
  return dtype_is_signed(t) || dtype_info(t)->kind == KIND_UNSIGNED;
}
// The unsigned integer type of the same width.
DType dtype_unsigned(DType dtype);

// How a signed float narrower than float32 lays out its codes.
typedef struct FloatFormat {
  int mantissa_bits, bias;
  uint64_t sign, largest, overflow, nan; // the last three without the sign
  bool unsigned_zero;                    // the code of -0 is the one NaN
} FloatFormat;

FloatFormat float_format(DType dtype);

// One element as its stored bits, zero-extended. A DTYPE_C64 has its real part in the low half.
typedef struct Scalar {
  DType dtype;
  uint64_t bits;
} Scalar;

// StableHLO's convert for real types: floats round to nearest even, float to integer truncates
// and saturates (NaN gives 0), integers wrap, and anything nonzero is true.
Scalar scalar_convert(Scalar value, DType to);
Scalar scalar_from_double(DType dtype, double value);
Scalar scalar_from_int(DType dtype, int64_t value);
double scalar_to_double(Scalar value);
int64_t scalar_to_int(Scalar value);
Scalar scalar_load(DType dtype, const void *element);
void scalar_store(Scalar value, void *element);
