// The NeuronCore's instructions, as both the ISA-level graph and BIR hold them.
//
// In the comments below, a "column" is a tile of one element per partition, and a "scalar" is a
// float32 column or an immediate. Vector and Scalar engine arithmetic is float32 whatever the
// types.
#pragma once

#include "support/affine.h"
#include "support/dtype.h"
#include "support/target.h"

typedef enum Engine {
  ENGINE_TENSOR,
  ENGINE_VECTOR,
  ENGINE_SCALAR,
  ENGINE_GPSIMD,
  ENGINE_SYNC,
  ENGINE_COLLECTIVE, // all that passes between cores
  ENGINE_DMA,        // runs on the queue that IsaInstruction.queue names
  ENGINE_ALL,        // every sequencer and queue runs it
  ENGINE_COUNT
} Engine;

typedef enum MemorySpace { MEMORY_HBM, MEMORY_SBUF, MEMORY_PSUM, MEMORY_COUNT } MemorySpace;

typedef enum Opcode {
  // out[M,N] (+)= in1[K,M]^T x in0[K,N]. With is_transpose: out = in0^T, and there is no in1.
  // With double_row, the operands are fp8 [K,2,M] and [K,2,N], and the 2 is contracted too.
  OPCODE_MATMUL,
  // The same over x4 elements, with the E8M0 scales in2 of in0 and in3 of in1: see mx_scale_row.
  OPCODE_MATMUL_MX,
  // in1[K,2,M] holds two of each four weights, and uint8 in2[K,2,M] their places along in0[K,4,N].
  OPCODE_MATMUL_SPARSE,
  // out0 = func(in0 * scalar in1 + scalar in2), both optional. Optional column out1 reads the
  // accumulator, which sums the float32 results.
  OPCODE_ACTIVATION,
  // out = in0 op0 in1
  OPCODE_TENSOR_TENSOR,
  // out0 = (in0 op0 scalar in1) op1 optional scalar in2. Optional column out1 reads the
  // accumulator, which folds the float32 results with reduce_op.
  OPCODE_TENSOR_SCALAR,
  // out = (in0 op0 scalar in1) op1 in2
  OPCODE_SCALAR_TENSOR_TENSOR,
  // out[i] = (in0[i] op0 out[i - 1]) op1 in2[i], where out[-1] is scalar in1.
  OPCODE_TENSOR_TENSOR_SCAN,
  // out[i] = accumulator = (in0[i] op0 scalar in1) op1 accumulator. Optional scalar in2 loads the
  // accumulator first.
  OPCODE_TENSOR_SCALAR_CUMULATIVE,
  // out0 = exp(in0 - scalar in1). Optional column out1 reads the accumulator, which sums.
  OPCODE_EXPONENTIAL,
  // out0 = in1 (its negation, if reverse0) ? in0 : scalar in2. The accumulator and out1 take
  // maxima.
  OPCODE_SELECT_REDUCE,
  // The same, where the test is (range_start + i op0 scalar in1) and (... op1 scalar in2), and
  // immediate in3 is the other value.
  OPCODE_RANGE_SELECT,
  // Count, mean and count x variance of in0's even-numbered elements, then of its odd ones.
  OPCODE_BN_STATS,
  // The mean and variance over all of in0's such triples.
  OPCODE_BN_AGGREGATE,
  // The 8 largest of in0, descending.
  OPCODE_MAX8,
  // The first position in in0 of each of the 8 values in1, or all ones. Repeats take later matches.
  OPCODE_FIND_INDEX8,
  // out0 = in0, but immediate in2 at the first match of each of in1's 8 values, the last value
  // first. Optional out1 gets the positions.
  OPCODE_MATCH_REPLACE8,
  // In each 32 partitions, out's i-th is in0's call.arguments[i]-th; 255 leaves it alone.
  OPCODE_STREAM_SHUFFLE,
  // out = 0 with probability scalar in1, and otherwise in0.
  OPCODE_DROPOUT,
  // Random bits; or, given scalars in0 and in1, floats uniform between them.
  OPCODE_RANDOM,
  // Restarts the engine's generators from the first element of in0, or from an immediate.
  OPCODE_RANDOM_SEED,
  // x4 elements out0 and their scales out1, from in0's blocks of 8 partitions by 4 elements.
  OPCODE_QUANTIZE_MX,
  // Each 16 partitions read their uint16 in1 as one list, partitions first. In each of them, out is
  // the listed runs of `gather_elements` elements of in0.
  OPCODE_LOCAL_GATHER,
  // out[i] = in0[in1[i]], in each partition.
  OPCODE_GATHER,
  // In every 16th partition: immediate in1 plus the position of each nonzero of in0, then immediate
  // in2 as padding, and last their count.
  OPCODE_NONZERO_WITH_COUNT,
  // The start of the run of equal ids that holds each element of in0, then the end of each. The
  // id 0 gives in0's length and -1.
  OPCODE_SEQUENCE_BOUNDS,
  // Each 16 partitions list `list_length` values of in0, partitions first. As many of the largest
  // as
  // out0 has columns go to out0, ascending and listed likewise, and their positions to out1.
  OPCODE_TOP_K,
  // Folds the last `dims` dimensions of in0.
  OPCODE_TENSOR_REDUCE,
  // Folds in0 across its partitions, into one.
  OPCODE_PARTITION_REDUCE,
  OPCODE_RECIPROCAL,
  // Bit exact if the types match; otherwise through float32.
  OPCODE_TENSOR_COPY,
  // Where in1 is nonzero (zero, if reversed), out = in0: a tile of out's type or an immediate.
  OPCODE_COPY_PREDICATED,
  // out = immediate in0
  OPCODE_MEMSET,
  // out = the index pattern
  OPCODE_IOTA,
  // out = (the index pattern `compare` 0) ? in0 : immediate in1
  OPCODE_AFFINE_SELECT,
  // Transposes each 32 x 32 block where it stands. Bit exact, for types of up to 32 bits.
  OPCODE_STREAM_TRANSPOSE,
  // A named GpSimd program over SBUF tiles and immediates.
  OPCODE_ROUTINE,
  // A user's C function on GpSimd, over whole tensors in HBM.
  OPCODE_CUSTOM_OP,
  // Shows the whole HBM tensors among its inputs.
  OPCODE_DEVICE_PRINT,
  // Both sides list the same number of elements, each in the row-major order of its own pattern.
  OPCODE_DMA_COPY,
  // The same, with the first and last dimensions of in0's pattern exchanged.
  OPCODE_DMA_TRANSPOSE,
  // The same, summing up to four inputs in float32, each times its call.arguments if there are any.
  OPCODE_DMA_COMPUTE,
  // Partition p of out comes from HBM pattern in0, moved by in1[p] * index_stride elements.
  // in1 is an int32 column in SBUF.
  OPCODE_INDIRECT_LOAD,
  // The same for HBM pattern out, in partition order. A negative index skips its partition.
  OPCODE_INDIRECT_SAVE,
  // reg = the one integer element of in0
  OPCODE_REGISTER_LOAD,
  // reg = value
  OPCODE_REGISTER_ALU,
  // reg = the number of the core
  OPCODE_CORE_ID,
  // Exchanges in0 among a group of cores, into out: see CollectiveKind.
  OPCODE_COLLECTIVE,
  // The two halves of a permute, which meet through their channel. A send does not wait.
  OPCODE_SEND,
  OPCODE_RECEIVE,
  // Waits for the rest of the group. Optional out is not changed, but its uses keep to their side.
  OPCODE_CORE_BARRIER,
  // Only waits and signals.
  OPCODE_EVENT_SEMAPHORE,
  // Every engine and queue finishes its earlier work; then all semaphores return to zero.
  OPCODE_ALL_ENGINE_BARRIER,
  OPCODE_COUNT
} Opcode;

static inline bool opcode_is_matmul(Opcode opcode) {
  return opcode == OPCODE_MATMUL || opcode == OPCODE_MATMUL_MX || opcode == OPCODE_MATMUL_SPARSE;
}

// The partition of a scale tile that serves a partition of MX data: they share a quadrant.
static inline int mx_scale_row(int row) { return row / 32 * 32 + row % 32 / 8; }

// Comparisons and logical ops give 0 or 1. max and min return NaN if either operand is one.
typedef enum AluOp {
  ALU_BYPASS,
  ALU_ADD,
  ALU_SUBTRACT,
  ALU_MULTIPLY,
  ALU_MAX,
  ALU_MIN,
  ALU_POWER, // C's powf, on GpSimd
  ALU_EQUAL,
  ALU_NOT_EQUAL,
  ALU_GREATER,
  ALU_GREATER_EQUAL,
  ALU_LESS,
  ALU_LESS_EQUAL,
  ALU_LOGICAL_AND,
  ALU_LOGICAL_OR,
  ALU_LOGICAL_XOR,
  ALU_ABS,   // ignores its second operand
  ALU_RSQRT, // so does this, which is all that GpSimd's tensor_scalar has; it takes any input
  // The operand of greater or lesser magnitude, with its sign; the second if they tie.
  ALU_ABS_MAX,
  ALU_ABS_MIN,
  // On the bits of integers of up to 32 bits, all of one width.
  ALU_BITWISE_AND,
  ALU_BITWISE_OR,
  ALU_BITWISE_XOR,
  ALU_BITWISE_NOT,
  ALU_SHIFT_LEFT,
  ALU_SHIFT_RIGHT_LOGICAL,
  ALU_COUNT
} AluOp;

typedef enum ActivationFunction {
  ACTIVATION_IDENTITY,
  ACTIVATION_SQUARE,
  ACTIVATION_ABS,
  ACTIVATION_SIGN,
  ACTIVATION_RELU,
  ACTIVATION_EXP,
  ACTIVATION_LOG,
  ACTIVATION_SQRT,
  ACTIVATION_RSQRT,
  ACTIVATION_RECIPROCAL,
  ACTIVATION_SIN,
  ACTIVATION_ARCTAN,
  ACTIVATION_TANH,
  ACTIVATION_SIGMOID,
  ACTIVATION_ERF,
  ACTIVATION_SOFTPLUS,
  ACTIVATION_MISH,
  ACTIVATION_SILU,
  ACTIVATION_GELU,
  ACTIVATION_GELU_TANH,
  ACTIVATION_GELU_SIGMOID,
  ACTIVATION_ERF_DX,
  ACTIVATION_SILU_DX,
  ACTIVATION_GELU_DX,
  ACTIVATION_GELU_SIGMOID_DX,
  ACTIVATION_PRELU, // negative values times scalar in3, or 0
  ACTIVATION_COUNT
} ActivationFunction;

// Elementwise unless noted, with StableHLO's exact results for integers of 8 to 64 bits.
// Any input may be an immediate.
typedef enum Routine {
  ROUTINE_ADD,
  ROUTINE_SUBTRACT,
  ROUTINE_MULTIPLY,
  ROUTINE_DIVIDE,
  ROUTINE_REMAINDER, // also for floats, as fmodf
  ROUTINE_MAX,
  ROUTINE_MIN,
  ROUTINE_EQUAL, // comparisons write uint8
  ROUTINE_NOT_EQUAL,
  ROUTINE_GREATER,
  ROUTINE_GREATER_EQUAL,
  ROUTINE_LESS,
  ROUTINE_LESS_EQUAL,
  ROUTINE_AND,
  ROUTINE_OR,
  ROUTINE_XOR,
  ROUTINE_SHIFT_LEFT,
  ROUTINE_SHIFT_RIGHT_LOGICAL,
  ROUTINE_SHIFT_RIGHT_ARITHMETIC,
  ROUTINE_POPCOUNT,
  ROUTINE_COUNT_LEADING_ZEROS,
  ROUTINE_CONVERT, // scalar_convert between any real types; copies bits if they match
  ROUTINE_SELECT,  // in0 ? in1 : in2, for any type
  ROUTINE_REDUCE,  // folds the last `dims` dimensions with `combiner`
  ROUTINE_ARGSORT, // each partition's stable ascending order of integer keys, as int32
  ROUTINE_COUNT
} Routine;

typedef enum AccumulatorCommand {
  ACCUMULATOR_IDLE,
  ACCUMULATOR_ZERO,
  ACCUMULATOR_ACCUMULATE,
  ACCUMULATOR_ZERO_ACCUMULATE
} AccumulatorCommand;

enum { ISA_MAX_DIMS = 5 }; // the partitions and four free dimensions

typedef struct MatmulAttributes {
  const AffineExpr *accumulate; // adds to PSUM where nonzero; NULL or zero replaces
  bool is_transpose, double_row;
} MatmulAttributes;

typedef struct ActivationAttributes {
  ActivationFunction func;
  AccumulatorCommand accumulator;
  AluOp reduce_op; // bypass stands for add, which is all that chips before v4 have
} ActivationAttributes;

typedef struct AluAttributes {
  AluOp op0, op1;
  bool reverse0, reverse1; // swap that stage's operands
  AluOp reduce_op;
  AccumulatorCommand accumulator;
  const AffineExpr *range_start;
} AluAttributes;

typedef struct ReduceAttributes {
  AluOp op;
  int dims;
  bool negate;
} ReduceAttributes;

// base + the sum of steps[d] * (index along out's dimension d), in int32.
typedef struct IndexAttributes {
  const AffineExpr *base;
  int64_t steps[ISA_MAX_DIMS];
  AluOp compare;
} IndexAttributes;

typedef struct RoutineAttributes {
  Routine routine, combiner;
  int dims;
} RoutineAttributes;

typedef struct RegisterAttributes {
  int reg;
  const AffineExpr *value;
} RegisterAttributes;

typedef struct CallAttributes {
  const char *name; // a custom operator's target, or the prefix to print
  int argument_count;
  const Scalar *arguments; // its scalar attributes, sorted by name
} CallAttributes;

// Operands are lists of elements in the order of their patterns, cut into equal parts if need be.
typedef enum CollectiveKind {
  COLLECTIVE_ALL_REDUCE,     // folds in float32, in the group's order
  COLLECTIVE_ALL_GATHER,     // part i of out is member i's in0
  COLLECTIVE_REDUCE_SCATTER, // member i gets part i of the fold
  COLLECTIVE_ALL_TO_ALL,     // member i's part j becomes member j's part i
  COLLECTIVE_PERMUTE,        // each group is a source and its target; other cores get zeros
  COLLECTIVE_BROADCAST,      // each group's first member is its source; other cores get zeros
  COLLECTIVE_KIND_COUNT
} CollectiveKind;

// Rows of core numbers. -1 pads a short row.
typedef struct CoreGroups {
  int count, size;
  const int *cores;
} CoreGroups;

typedef struct CollectiveAttributes {
  CollectiveKind kind;
  AluOp op;
  int channel;
  bool per_partition; // each partition of an SBUF tile is a list of its own
  CoreGroups groups;
} CollectiveAttributes;

static inline bool collective_reduces(CollectiveKind kind) {
  return kind == COLLECTIVE_ALL_REDUCE || kind == COLLECTIVE_REDUCE_SCATTER;
}

typedef union IsaAttributes {
  MatmulAttributes matmul;
  ActivationAttributes activation;
  AluAttributes alu;
  ReduceAttributes reduce; // TENSOR_REDUCE, PARTITION_REDUCE
  IndexAttributes index;   // IOTA, AFFINE_SELECT
  RoutineAttributes routine;
  RegisterAttributes reg;
  CallAttributes call;
  CollectiveAttributes collective;
  bool reverse_predicate;
  struct {
    int64_t index_stride;
    bool skips_out_of_range; // rather than stopping the run
  };
  int gather_elements;
  int list_length;
} IsaAttributes;

typedef struct PatternDim {
  int64_t step; // in elements; zero repeats, and it may be negative
  const AffineExpr *count;
} PatternDim;

// Elements of one tensor, read as `dtype`, outermost dimension first. In SBUF and PSUM, dims[0]
// walks partitions with step 1 (or 0, in a DMA's source), and `offset` is within a partition.
// Operands of one elementwise instruction have equal element counts per partition, not equal ranks.
typedef struct AccessPattern {
  int tensor; // Tensor.id in the graph; an index into the allocations in BIR
  DType dtype;
  const AffineExpr *partition; // the first one; NULL is 0
  const AffineExpr *offset;
  const AffineExpr *buffer; // graph only: which copy of a rotating tensor; NULL is 0
  int rank;
  PatternDim dims[ISA_MAX_DIMS];
} AccessPattern;

typedef enum OperandKind { OPERAND_NONE, OPERAND_ACCESS, OPERAND_IMMEDIATE } OperandKind;

typedef struct IsaOperand {
  OperandKind kind;
  union {
    AccessPattern access;
    Scalar immediate;
  };
} IsaOperand;

// An optional operand is absent if it is past the count or OPERAND_NONE.
typedef struct IsaInstruction {
  Opcode opcode;
  Engine engine;
  int queue;
  IsaAttributes attributes;
  int in_count, out_count;
  IsaOperand *ins, *outs;
} IsaInstruction;

// From weakest to strongest.
typedef enum EdgeKind { EDGE_ORDERED, EDGE_ANTI, EDGE_OUTPUT, EDGE_FLOW } EdgeKind;
