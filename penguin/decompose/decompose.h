// The decomposers, which reduce every op to the core of ops.def and scalar_ops.def.
#pragma once

#include "penguin/builder.h"
#include "penguin/passes.h"

// Builds ops that compute what `stmt` does, and stores in results[i] the value of its i-th result
// (a rank-0 value stands for its broadcast; NULL, for a new op that writes the result itself). The
// new ops are decomposed in turn, so they need not be core.
// Returns false, having built nothing, to leave the op as it is.
//
// The driver offers each op to decompose_empty, then to its kind's decomposer, and then, if any of
// its tensors is complex, to decompose_complex. The regions of an op that stays are decomposed.
typedef bool Decomposer(Builder *b, const Stmt *stmt, Tensor **results);

// Whether a matmul takes these two types as they are, the first of 16 bits and the second of 8.
bool pairs_with_fp8(const Target *target, DType half, DType fp8);

Decomposer decompose_empty, decompose_complex, decompose_elementwise, decompose_reduce_precision;
