#define LANES 4
#include "sim/machine/simd/portable.inc"

#include "sim/machine/simd/kernels.inc"

const Kernels PORTABLE_KERNELS = KERNELS("portable");
