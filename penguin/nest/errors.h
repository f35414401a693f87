#pragma once

// A loop nest has more axes than Tonga allows.
#define NCC_NEST_TOO_DEEP "NCC_ETIL001"
// A loop nest read from Penguin Python is malformed.
#define NCC_BAD_NEST "NCC_ETIL002"
// No tiling of an op fits the target's SBUF and PSUM.
#define NCC_NO_TILING "NCC_ETIL003"
// A custom operator's scalar argument is malformed.
#define NCC_BAD_CALL_ARGUMENT "NCC_ETIL004"
// A model has more devices than can be simulated with two cores each.
#define NCC_TOO_MANY_CORES "NCC_ETIL005"
