// The primitives of a SIMD path, in plain C for any LANES.
#include "sim/machine/simd/vectors.inc"

#include <sleef.h>

// The greater and the lesser are b if either operand is a NaN.
INLINE Floats greater_of(Floats a, Floats b) { return pick(a > b, a, b); }
INLINE Floats lesser_of(Floats a, Floats b) { return pick(a < b, a, b); }
INLINE Doubles greater_doubles(Doubles a, Doubles b) { return pick_doubles((Longs)(a > b), a, b); }
INLINE Doubles lesser_doubles(Doubles a, Doubles b) { return pick_doubles((Longs)(a < b), a, b); }
INLINE Ints unordered(Floats a, Floats b) { return ~((a <= b) | (a > b)); }
INLINE Words widen_bytes(Bytes x) { return __builtin_convertvector(x, Words); }
INLINE Words widen_halves(Halves x) { return __builtin_convertvector(x, Words); }
// The words must fit.
INLINE Bytes narrow_to_bytes(Words x) { return __builtin_convertvector(x, Bytes); }
INLINE Halves narrow_to_halves(Words x) { return __builtin_convertvector(x, Halves); }
INLINE Doubles widen_floats(HalfFloats x) { return __builtin_convertvector(x, Doubles); }
// Zeros in a register of their own, made after every earlier store and not before.
INLINE Floats zero_in_order(void) { return splat(0); }

// The halves of a, then those of b.
INLINE Words narrow_pair(Words a, Words b) {
  Halves pair[] = {narrow_to_halves(a), narrow_to_halves(b)};
  return (Words)load_floats(pair);
}

INLINE bool any(Ints mask) {
  int32_t bits = 0;
  for (int i = 0; i < LANES; i++)
    bits |= mask[i];
  return bits != 0;
}

#define LANEWISE(x, value)                                                                         \
  __extension__({                                                                                  \
    __typeof__(x) lanes_ = x;                                                                      \
    for (size_t i = 0; i < sizeof(x) / sizeof((x)[0]); i++)                                        \
      lanes_[i] = value;                                                                           \
    lanes_;                                                                                        \
  })

INLINE Floats fused(Floats a, Floats b, Floats c) { return LANEWISE(a, fmaf(a[i], b[i], c[i])); }
INLINE Words permute(Words x, Words places) { return LANEWISE(x, x[places[i]]); }
INLINE Floats square_root(Floats x) { return LANEWISE(x, sqrtf(x[i])); }

INLINE Doubles fused_doubles(Doubles a, Doubles b, Doubles c) {
  return LANEWISE(a, fma(a[i], b[i], c[i]));
}

// SLEEF's "cinz" functions give the same bits on every instruction set.
#define SLEEF_FLOATS(name, ulps, x) LANEWISE(x, Sleef_cinz_##name##f1_##ulps##purec((x)[i]))
#define SLEEF_DOUBLES(name, ulps, x) LANEWISE(x, Sleef_cinz_##name##d1_##ulps##purec((x)[i]))
#define SLEEF_POWER(x, y) LANEWISE(x, Sleef_cinz_powf1_u10purec((x)[i], (y)[i]))
