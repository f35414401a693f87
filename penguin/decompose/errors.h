// The decomposers' error codes.
#pragma once

// An op's lowering needs a tensor of more than MAX_RANK axes.
#define NCC_TOO_MANY_AXES "NCC_EDEC001"
// A gather, scatter, sort or iota addresses more places than a 32-bit index can.
#define NCC_INDEX_TOO_WIDE "NCC_EDEC002"
// An MX or sparse op, on a chip without its instruction.
#define NCC_NEEDS_NEWER_CHIP "NCC_EDEC003"
