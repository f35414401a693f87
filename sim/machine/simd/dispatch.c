#include "sim/machine/kernels.h"

#include <stdlib.h>
#include <string.h>

const Kernels *kernels_for_host(void) {
#ifdef __x86_64__
  const char *limit = getenv("TONGA_SIMD");
  if (limit && strcmp(limit, PORTABLE_KERNELS.name) == 0)
    return &PORTABLE_KERNELS;
  if (__builtin_cpu_supports("avx512f") && !(limit && strcmp(limit, AVX2_KERNELS.name) == 0))
    return &AVX512_KERNELS;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return &AVX2_KERNELS;
#endif
  return &PORTABLE_KERNELS;
}
