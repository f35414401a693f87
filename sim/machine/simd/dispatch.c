#include "sim/machine/kernels.h"

#include <stdlib.h>
#include <string.h>

#ifdef __x86_64__
static bool is_named(const Kernels *kernels) {
  const char *name = getenv("TONGA_SIMD");
  return name && strcmp(name, kernels->name) == 0;
}

// Only AMD's processors multiply a pair as fast as a float.
static bool takes_pairs(void) {
  return __builtin_cpu_supports("avx512bf16") && !is_named(&AVX512_KERNELS) &&
         (__builtin_cpu_is("amd") || is_named(&AVX512_BF16_KERNELS)) &&
         host_rounds_pairs_in_order();
}
#endif

const Kernels *kernels_for_host(void) {
#ifdef __x86_64__
  if (is_named(&PORTABLE_KERNELS))
    return &PORTABLE_KERNELS;
  if (__builtin_cpu_supports("avx512f") && !is_named(&AVX2_KERNELS))
    return takes_pairs() ? &AVX512_BF16_KERNELS : &AVX512_KERNELS;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return &AVX2_KERNELS;
#endif
  return &PORTABLE_KERNELS;
}
