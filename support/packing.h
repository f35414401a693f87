// The geometry of microscaled (MX) data and of 2:4 sparse weights.
#pragma once

#include "support/dtype.h"

enum {
  MX_PACKING = 4, // values in a word
  MX_BLOCK = 32,  // values that share a scale
  MX_BLOCK_ROWS = MX_BLOCK / MX_PACKING,
  MX_QUADRANT_BLOCKS = 4,
  MX_QUADRANT = MX_QUADRANT_BLOCKS * MX_BLOCK, // the least depth that an instruction takes
  SPARSE_GROUP = 4,
  SPARSE_KEPT = 2, // of each group
};

// The type of four such values in a word; DTYPE_NONE unless it is one of MX's fp8 types.
static inline DType dtype_packed(DType element) {
  if (element == DTYPE_F8E5M2)
    return DTYPE_F8E5M2_X4;
  return element == DTYPE_F8E4M3FN ? DTYPE_F8E4M3FN_X4 : DTYPE_NONE;
}
