// Ops on uniformly quantized tensors.
#pragma once

#include "frontend/op.h"

// False for an op without such tensors, and for one that only moves their integers.
bool computes_on_quantized(const Op *op);
// Calls the op's printer between dequantizing and quantizing.
void print_quantized(Op *op);
