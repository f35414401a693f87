// The NeuronCore's instructions, as both the ISA-level graph and BIR hold them.
// isa.def says what each one means.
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
#define INSTRUCTION(opcode, ...) OPCODE_##opcode,
#include "support/isa.def"
  OPCODE_COUNT
} Opcode;

static inline bool opcode_is_matmul(Opcode opcode) {
  return opcode == OPCODE_MATMUL || opcode == OPCODE_MATMUL_MX || opcode == OPCODE_MATMUL_SPARSE;
}

// The partition of a scale tile that serves a partition of MX data: they share a quadrant.
static inline int mx_scale_row(int row) { return row / 32 * 32 + row % 32 / 8; }

typedef enum AluOp {
#define ALU_OP(name, ...) ALU_##name,
#include "support/isa_operators.def"
  ALU_COUNT
} AluOp;

typedef enum ActivationFunction {
#define ACTIVATION(name, ...) ACTIVATION_##name,
#include "support/isa_operators.def"
  ACTIVATION_COUNT
} ActivationFunction;

typedef enum Routine {
#define ROUTINE(name, ...) ROUTINE_##name,
#include "support/isa_operators.def"
  ROUTINE_COUNT
} Routine;

typedef enum AccumulatorCommand {
  ACCUMULATOR_IDLE,
  ACCUMULATOR_ZERO,
  ACCUMULATOR_ACCUMULATE,
  ACCUMULATOR_ZERO_ACCUMULATE
} AccumulatorCommand;

enum { ISA_MAX_DIMS = 5 }; // the partitions and four free dimensions
#define ISA_MAX_STEP (INT64_C(1) << 48)

// A range of the Tensor array's rows or columns. Without a size it is all of them.
typedef struct ArrayRange {
  int position, size;
} ArrayRange;

typedef struct MatmulAttributes {
  const AffineExpr *accumulate; // adds to PSUM where nonzero; NULL or zero replaces
  bool is_transpose, double_row;
  ArrayRange rows, columns; // matmuls on different parts of the array run side by side
} MatmulAttributes;

typedef struct ActivationAttributes {
  ActivationFunction func;
  AccumulatorCommand accumulator;
  AluOp reduce_op; // bypass stands for add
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
  COLLECTIVE_ALL_GATHER,     // part i of dst is member i's src
  COLLECTIVE_REDUCE_SCATTER, // member i gets part i of the fold
  COLLECTIVE_ALL_TO_ALL,     // member i's part j becomes member j's part i
  COLLECTIVE_PERMUTE,        // each group is a source and its target; other cores get zeros
  COLLECTIVE_BROADCAST,      // each group's first member is its source; other cores get zeros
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
  int by_gpsimd; // 1 where GpSimd's own DMA permutes tiles within a stack, which is quicker
} CollectiveAttributes;

static inline bool collective_reduces(CollectiveKind kind) {
  return kind == COLLECTIVE_ALL_REDUCE || kind == COLLECTIVE_REDUCE_SCATTER;
}

// Who builds a DMA's descriptors: NKI's dge_mode.
typedef enum DescriptorSource {
  DESCRIPTORS_DEFAULT,
  DESCRIPTORS_GPSIMD,
  DESCRIPTORS_HARDWARE,
  DESCRIPTORS_HOST
} DescriptorSource;

typedef struct IndirectionAttributes {
  const AffineExpr *accumulate; // as a matmul's
  int group;                    // the partitions that share a list of offsets
  bool reverse_predicate;
} IndirectionAttributes;

// The doubled scale leaves room to round a block's largest value up. With OCP's it saturates.
typedef enum MxScale { MX_SCALE_DOUBLED, MX_SCALE_OCP } MxScale;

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
    int64_t index_limit;     // every index is below it; 0 if that is not known
    bool skips_out_of_range; // rather than stopping the run
  };
  DescriptorSource descriptors;
  IndirectionAttributes indirection; // GATHER_COLUMNS, SCATTER_COLUMNS
  MxScale mx_scale;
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

static inline DescriptorSource isa_descriptors(const IsaInstruction *isa) {
  bool has_choice = isa->opcode == OPCODE_DMA_COPY || isa->opcode == OPCODE_DMA_TRANSPOSE;
  return has_choice ? isa->attributes.descriptors : DESCRIPTORS_DEFAULT;
}

// From weakest to strongest.
typedef enum EdgeKind { EDGE_ORDERED, EDGE_ANTI, EDGE_OUTPUT, EDGE_FLOW } EdgeKind;
