// The primitives of portable.inc, for AVX2 with FMA.
#ifdef __x86_64__
#define LANES 8
#include "sim/machine/simd/vectors.inc"

#include <immintrin.h>
#include <sleef.h>

INLINE Floats greater_of(Floats a, Floats b) { return _mm256_max_ps(a, b); }
INLINE Floats lesser_of(Floats a, Floats b) { return _mm256_min_ps(a, b); }
INLINE Doubles greater_doubles(Doubles a, Doubles b) { return _mm256_max_pd(a, b); }
INLINE Doubles lesser_doubles(Doubles a, Doubles b) { return _mm256_min_pd(a, b); }
INLINE Ints unordered(Floats a, Floats b) { return (Ints)_mm256_cmp_ps(a, b, _CMP_UNORD_Q); }
INLINE Words widen_halves(Halves x) { return (Words)_mm256_cvtepu16_epi32((__m128i)x); }
INLINE Doubles widen_floats(HalfFloats x) { return _mm256_cvtps_pd(x); }
INLINE bool any(Ints mask) { return _mm256_movemask_ps((Floats)mask) != 0; }
INLINE Floats fused(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Doubles fused_doubles(Doubles a, Doubles b, Doubles c) { return _mm256_fmadd_pd(a, b, c); }
INLINE Floats square_root(Floats x) { return _mm256_sqrt_ps(x); }

INLINE Floats zero_in_order(void) {
  Floats zero;
  __asm__ volatile("vxorps %x0, %x0, %x0" : "=x"(zero) : : "memory");
  return zero;
}

INLINE Words permute(Words x, Words places) {
  return (Words)_mm256_permutevar8x32_epi32((__m256i)x, (__m256i)places);
}

INLINE Words widen_bytes(Bytes x) {
  return (Words)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((int64_t)x));
}

INLINE Halves narrow_to_halves(Words x) {
  return (Halves)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)x),
                                  _mm256_extracti128_si256((__m256i)x, 1));
}

INLINE Words narrow_pair(Words a, Words b) {
  return (Words)_mm256_permute4x64_epi64(_mm256_packus_epi32((__m256i)a, (__m256i)b), 0xD8);
}

INLINE Bytes narrow_to_bytes(Words x) {
  __m128i halves = (__m128i)narrow_to_halves(x);
  return (Bytes)_mm_cvtsi128_si64(_mm_packus_epi16(halves, halves));
}

#define SLEEF_FLOATS(name, ulps, x) Sleef_cinz_##name##f8_##ulps##avx(x)
#define SLEEF_DOUBLES(name, ulps, x) Sleef_cinz_##name##d4_##ulps##avx(x)
#define SLEEF_POWER(x, y) Sleef_cinz_powf8_u10avx(x, y)

#include "sim/machine/simd/kernels.inc"

const Kernels AVX2_KERNELS = KERNELS("avx2");
#endif
