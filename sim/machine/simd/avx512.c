// The primitives of portable.inc, for AVX-512F, and the matmul in pairs for AVX-512 BF16.
#ifdef __x86_64__
#define LANES 16
#include "sim/machine/simd/vectors.inc"

#include <immintrin.h>
#include <sleef.h>

INLINE Floats greater_of(Floats a, Floats b) { return _mm512_max_ps(a, b); }
INLINE Floats lesser_of(Floats a, Floats b) { return _mm512_min_ps(a, b); }
INLINE Doubles greater_doubles(Doubles a, Doubles b) { return _mm512_max_pd(a, b); }
INLINE Doubles lesser_doubles(Doubles a, Doubles b) { return _mm512_min_pd(a, b); }
INLINE Words widen_bytes(Bytes x) { return (Words)_mm512_cvtepu8_epi32((__m128i)x); }
INLINE Words widen_halves(Halves x) { return (Words)_mm512_cvtepu16_epi32((__m256i)x); }
INLINE Bytes narrow_to_bytes(Words x) { return (Bytes)_mm512_cvtepi32_epi8((__m512i)x); }
INLINE Halves narrow_to_halves(Words x) { return (Halves)_mm512_cvtepi32_epi16((__m512i)x); }
INLINE Doubles widen_floats(HalfFloats x) { return _mm512_cvtps_pd(x); }
INLINE bool any(Ints mask) { return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask) != 0; }
INLINE Floats fused(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Doubles fused_doubles(Doubles a, Doubles b, Doubles c) { return _mm512_fmadd_pd(a, b, c); }
INLINE Floats square_root(Floats x) { return _mm512_sqrt_ps(x); }

INLINE Floats zero_in_order(void) {
  Floats zero;
  __asm__ volatile("vpxord %0, %0, %0" : "=v"(zero) : : "memory");
  return zero;
}

INLINE Words narrow_pair(Words a, Words b) {
  Ints evens = 2 * lane_numbers();
  Words low = (Words)_mm512_permutex2var_epi32((__m512i)a, (__m512i)evens, (__m512i)b);
  return low | (Words)_mm512_permutex2var_epi32((__m512i)a, (__m512i)(evens + 1), (__m512i)b) << 16;
}

INLINE Words permute(Words x, Words places) {
  return (Words)_mm512_permutexvar_epi32((__m512i)places, (__m512i)x);
}

INLINE Ints unordered(Floats a, Floats b) {
  return (Ints)_mm512_maskz_set1_epi32(_mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q), -1);
}

// Its intrinsic would need a flag that lets the compiler use AVX-512BW in the other kernels.
#define HAS_FUSED_PAIRS
INLINE Floats fused_pairs(Floats a, Floats b, Floats sum) {
  __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

#define SLEEF_FLOATS(name, ulps, x) Sleef_cinz_##name##f16_##ulps##avx512fnofma(x)
#define SLEEF_DOUBLES(name, ulps, x) Sleef_cinz_##name##d8_##ulps##avx512fnofma(x)
#define SLEEF_POWER(x, y) Sleef_cinz_powf16_u10avx512fnofma(x, y)

#include "sim/machine/simd/kernels.inc"

static int multiply_pairs(const TileProduct *product) { return multiply_terms(product, 2); }

// Another order, one rounding for both terms, or truncation would each change one of these sums.
bool host_rounds_pairs_in_order(void) {
  Floats earlier = {0x1p-24F, 0x3p-25F}, later = {0x1p-23F, 0}, one = splat(1);
  Words pairs = (Words)earlier | (Words)later >> 16, ones = (Words)one | (Words)one >> 16;
  return !any(fused_pairs((Floats)pairs, (Floats)ones, one) != one + earlier + later);
}

const Kernels AVX512_KERNELS = KERNELS("avx512");
const Kernels AVX512_BF16_KERNELS =
    KERNELS("avx512_bf16", .pair_rows = pair_rows, .multiply_pairs = multiply_pairs);
#endif
