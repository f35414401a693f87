#include "support/isa_table.h"

#include <math.h>
#include <string.h>

#include "support/isa_cost.h"

enum {
  TENSOR = 1 << ENGINE_TENSOR,
  VECTOR_ENGINE = 1 << ENGINE_VECTOR,
  SCALAR = 1 << ENGINE_SCALAR,
  GPSIMD = 1 << ENGINE_GPSIMD,
  DMA = 1 << ENGINE_DMA,
  COLLECTIVE = 1 << ENGINE_COLLECTIVE,
  ALL = 1 << ENGINE_ALL,
  ANY_ENGINE = (1 << ENGINE_COUNT) - 1,
  ON_CHIP = IN_SBUF | IN_PSUM,
};

// clang-format off
#define TILE(name) {name, ON_CHIP, SHAPE_TILE, TYPES_ENGINE}
#define WORD_TILE(name) {name, ON_CHIP, SHAPE_TILE, TYPES_WORD}
#define SCALAR_OPERAND(name, absent) {name, ON_CHIP | AS_IMMEDIATE | (absent), SHAPE_COLUMN, TYPES_ENGINE}
#define READ_OUT {"reduce_res", ON_CHIP | OR_ABSENT, SHAPE_COLUMN, TYPES_ENGINE}
#define ROUTINE_INPUT(name, absent) {name, IN_SBUF | AS_IMMEDIATE | (absent)}
#define WHOLE(name, types) {name, ON_CHIP, SHAPE_FREE, types}
#define SBUF_OPERAND(name, types) {name, IN_SBUF, SHAPE_FREE, types}
#define ADDEND(name, absent) {name, IN_HBM | IN_SBUF | (absent), SHAPE_FREE, TYPES_ENGINE}
#define INDICES {"indices", IN_SBUF, SHAPE_FREE, TYPES_INDEX}

#define FIELD(key, kind, field) {key, ISA_ATTRIBUTE_##kind, offsetof(IsaAttributes, field)}
#define CHOICE(key, names, field) {key, ISA_ATTRIBUTE_ENUM, offsetof(IsaAttributes, field), &(names)}
#define TWO_STAGES \
  CHOICE("op0", ALU_NAMES, alu.op0), FIELD("reverse0", BOOL, alu.reverse0), \
  CHOICE("op1", ALU_NAMES, alu.op1), FIELD("reverse1", BOOL, alu.reverse1)
#define ACCUMULATOR CHOICE("acc", ACCUMULATOR_NAMES, alu.accumulator)
#define ACCUMULATE FIELD("accumulate", EXPR, matmul.accumulate)
#define REDUCTION CHOICE("op", ALU_NAMES, reduce.op), FIELD("negate", BOOL, reduce.negate)
#define INDIRECTION FIELD("index_stride", INT64, index_stride), FIELD("oob_skip", BOOL, skips_out_of_range)
#define GROUPS(key) FIELD(key, GROUPS, collective.groups)
#define ROUTE GROUPS("src_target_pairs"), FIELD("channel", INT, collective.channel)
#define INDEX_PATTERN FIELD("base", EXPR, index.base), FIELD("pattern", STEPS, index.steps)

static const OpcodeInfo OPCODES[OPCODE_COUNT] = {
  [OPCODE_MATMUL] = {"Matmult", "MatMulOp", TENSOR, matmul_cycles,
    {{"moving", IN_SBUF, SHAPE_FREE, TYPES_MATMUL},
     {"stationary", IN_SBUF | OR_ABSENT, SHAPE_FREE, TYPES_MATMUL}},
    {{"dst", IN_PSUM, SHAPE_FREE, TYPES_MATMUL}},
    {ACCUMULATE, FIELD("is_transpose", BOOL, matmul.is_transpose),
     FIELD("double_row", BOOL, matmul.double_row)}},
  [OPCODE_MATMUL_MX] = {"MatmultMx", "MatMulMXOp", TENSOR, matmul_cycles,
    {SBUF_OPERAND("moving", TYPES_ANY), SBUF_OPERAND("stationary", TYPES_ANY),
     SBUF_OPERAND("moving_scale", TYPES_ANY), SBUF_OPERAND("stationary_scale", TYPES_ANY)},
    {{"dst", IN_PSUM, SHAPE_FREE, TYPES_MATMUL}},
    {ACCUMULATE}, .first_generation = 4},
  [OPCODE_MATMUL_SPARSE] = {"MatmultSparse", "MatMulSparseOp", TENSOR, matmul_cycles,
    {SBUF_OPERAND("moving", TYPES_MATMUL), SBUF_OPERAND("stationary", TYPES_MATMUL),
     SBUF_OPERAND("places", TYPES_INTEGER)},
    {{"dst", IN_PSUM, SHAPE_FREE, TYPES_MATMUL}},
    {ACCUMULATE}, .first_generation = 3},
  [OPCODE_ACTIVATION] = {"Activation", "ActivationOp", SCALAR, activation_cycles,
    {TILE("data"), SCALAR_OPERAND("scale", OR_ABSENT), SCALAR_OPERAND("bias", OR_ABSENT),
     SCALAR_OPERAND("relu_param", OR_ABSENT)},
    {TILE("dst"), READ_OUT},
    {CHOICE("func", ACTIVATION_NAMES, activation.func),
     CHOICE("acc", ACCUMULATOR_NAMES, activation.accumulator),
     CHOICE("reduce_op", ALU_NAMES, activation.reduce_op)}},
  [OPCODE_TENSOR_TENSOR] = {"TensorTensor", "TensorTensorOp", VECTOR_ENGINE | GPSIMD, tensor_tensor_cycles,
    {TILE("data1"), TILE("data2")}, {TILE("dst")},
    {CHOICE("op", ALU_NAMES, alu.op0)}},
  [OPCODE_TENSOR_SCALAR] = {"TensorScalarPtr", "TensorScalarOp", VECTOR_ENGINE | SCALAR | GPSIMD, copy_cycles,
    {TILE("data"), SCALAR_OPERAND("operand0", 0), SCALAR_OPERAND("operand1", OR_ABSENT)},
    {TILE("dst"), READ_OUT},
    {TWO_STAGES, CHOICE("reduce_op", ALU_NAMES, alu.reduce_op), ACCUMULATOR}},
  [OPCODE_SCALAR_TENSOR_TENSOR] = {"ScalarTensorTensor", "ScalarTensorTensorOp", VECTOR_ENGINE, scalar_tensor_tensor_cycles,
    {TILE("data"), SCALAR_OPERAND("operand0", 0), TILE("operand1")}, {TILE("dst")},
    {TWO_STAGES}},
  [OPCODE_TENSOR_TENSOR_SCAN] = {"TensorTensorScan", "TensorTensorScanOp", VECTOR_ENGINE, scan_cycles,
    {TILE("data0"), SCALAR_OPERAND("initial", 0), TILE("data1")}, {TILE("dst")},
    {TWO_STAGES}},
  [OPCODE_TENSOR_SCALAR_CUMULATIVE] = {"TensorScalarCumulative", "TensorScalarCumulativeOp", VECTOR_ENGINE, stream_cycles,
    {TILE("src"), SCALAR_OPERAND("imm0", 0), SCALAR_OPERAND("imm1", OR_ABSENT)}, {TILE("dst")},
    {TWO_STAGES, ACCUMULATOR}},
  [OPCODE_EXPONENTIAL] = {"Exponential", "ExponentialOp", VECTOR_ENGINE, fourfold_cycles,
    {TILE("src"), SCALAR_OPERAND("max_value", OR_ABSENT)}, {TILE("dst"), READ_OUT},
    {ACCUMULATOR}, .first_generation = 4},
  [OPCODE_SELECT_REDUCE] = {"SelectReduce", "SelectReduceOp", VECTOR_ENGINE, predicated_cycles,
    {TILE("on_true"), {"predicate", ON_CHIP, SHAPE_TILE, TYPES_INTEGER}, SCALAR_OPERAND("on_false", 0)},
    {TILE("dst"), READ_OUT},
    {FIELD("reverse_pred", BOOL, alu.reverse0), ACCUMULATOR}},
  [OPCODE_RANGE_SELECT] = {"RangeSelect", "RangeSelectOp", VECTOR_ENGINE, activation_cycles,
    {TILE("on_true"), SCALAR_OPERAND("bound0", 0), SCALAR_OPERAND("bound1", 0), {"on_false", AS_IMMEDIATE}},
    {TILE("dst"), READ_OUT},
    {CHOICE("comp_op0", ALU_NAMES, alu.op0), CHOICE("comp_op1", ALU_NAMES, alu.op1),
     FIELD("range_start", EXPR, alu.range_start), ACCUMULATOR}, .first_generation = 3},
  [OPCODE_BN_STATS] = {"BNStats", "BNStatsOp", VECTOR_ENGINE, stream_cycles,
    {WHOLE("data", TYPES_ENGINE)}, {WHOLE("dst", TYPES_ENGINE)}},
  [OPCODE_BN_AGGREGATE] = {"BNStatsAggregate", "BNAggrOp", VECTOR_ENGINE, aggregate_cycles,
    {WHOLE("data", TYPES_ENGINE)}, {WHOLE("dst", TYPES_ENGINE)}},
  [OPCODE_MAX8] = {"Max", "Max8Op", VECTOR_ENGINE, stream_cycles,
    {WHOLE("src", TYPES_ENGINE)}, {WHOLE("dst", TYPES_ENGINE)}},
  [OPCODE_FIND_INDEX8] = {"MaxIndex", "FindIndex8Op", VECTOR_ENGINE, stream_cycles,
    {WHOLE("data", TYPES_ENGINE), WHOLE("vals", TYPES_ENGINE)}, {WHOLE("dst", TYPES_INTEGER)}},
  [OPCODE_MATCH_REPLACE8] = {"MatchReplace", "MatchReplace8Op", VECTOR_ENGINE, stream_cycles,
    {TILE("data"), WHOLE("vals", TYPES_ENGINE), {"imm", AS_IMMEDIATE}},
    {TILE("dst"), {"dst_idx", ON_CHIP | OR_ABSENT, SHAPE_FREE, TYPES_INTEGER}}},
  [OPCODE_STREAM_SHUFFLE] = {"StreamShuffle", "StreamShuffleOp", VECTOR_ENGINE, stream_cycles,
    {WHOLE("src", TYPES_WORD)}, {WHOLE("dst", TYPES_WORD)},
    {FIELD("mask", ARGUMENTS, call)}},
  [OPCODE_DROPOUT] = {"Dropout", "DropoutOp", VECTOR_ENGINE, stream_cycles,
    {TILE("data"), SCALAR_OPERAND("prob", 0)}, {TILE("dst")}},
  [OPCODE_RANDOM] = {"Rng", "RandomOp", VECTOR_ENGINE | GPSIMD, fourfold_cycles,
    {SCALAR_OPERAND("min", OR_ABSENT), SCALAR_OPERAND("max", OR_ABSENT)}, {TILE("dst")}},
  [OPCODE_RANDOM_SEED] = {"SetRngSeed", "RandomSeedOp", VECTOR_ENGINE | GPSIMD, seed_cycles,
    {{"seed", IN_SBUF | AS_IMMEDIATE, SHAPE_FREE, TYPES_INDEX}}},
  [OPCODE_QUANTIZE_MX] = {"QuantizeMx", "QuantizeMXOp", VECTOR_ENGINE, fourfold_cycles,
    {SBUF_OPERAND("src", TYPES_ENGINE)},
    {SBUF_OPERAND("dst", TYPES_ANY), SBUF_OPERAND("dst_scale", TYPES_ANY)}, .first_generation = 4},
  [OPCODE_LOCAL_GATHER] = {"IndirectCopy", "LocalGatherOp", GPSIMD, local_gather_cycles,
    {SBUF_OPERAND("src", TYPES_WORD), SBUF_OPERAND("index", TYPES_INTEGER)},
    {SBUF_OPERAND("dst", TYPES_WORD)},
    {FIELD("num_elem_per_idx", INT, gather_elements)}},
  [OPCODE_GATHER] = {"Gather", "GatherOp", GPSIMD, gather_cycles,
    {SBUF_OPERAND("data", TYPES_WORD), {"indices", IN_SBUF, SHAPE_TILE, TYPES_INDEX}},
    {WORD_TILE("dst")}},
  [OPCODE_NONZERO_WITH_COUNT] = {"NonzeroWithCount", "NonzeroWithCountOp", GPSIMD, gather_cycles,
    {SBUF_OPERAND("src", TYPES_ENGINE), {"index_offset", AS_IMMEDIATE}, {"padding_val", AS_IMMEDIATE}},
    {SBUF_OPERAND("dst", TYPES_INDEX)}, .first_generation = 3},
  [OPCODE_TOP_K] = {"TopK", "TopKInst", GPSIMD, top_k_cycles,
    {SBUF_OPERAND("src", TYPES_ENGINE)},
    {SBUF_OPERAND("val_dst", TYPES_ENGINE), SBUF_OPERAND("idx_dst", TYPES_INDEX)},
    {FIELD("n", INT, list_length)}, .first_generation = 3},
  [OPCODE_SEQUENCE_BOUNDS] = {"GetSequenceBounds", "SequenceBoundsOp", GPSIMD, gather_cycles,
    {SBUF_OPERAND("segment_ids", TYPES_ENGINE)}, {SBUF_OPERAND("dst", TYPES_ENGINE)}},
  [OPCODE_TENSOR_REDUCE] = {"TensorReduce", "TensorReduceOp", VECTOR_ENGINE, reduce_cycles,
    {{"data", ON_CHIP, SHAPE_FREE, TYPES_ENGINE}}, {{"dst", ON_CHIP, SHAPE_FREE, TYPES_ENGINE}},
    {REDUCTION, FIELD("dims", INT, reduce.dims)}},
  [OPCODE_PARTITION_REDUCE] = {"PartitionReduce", "PartitionReduceOp", GPSIMD, partition_reduce_cycles,
    {{"data", IN_SBUF, SHAPE_FREE, TYPES_ENGINE}}, {{"dst", IN_SBUF, SHAPE_FREE, TYPES_ENGINE}},
    {REDUCTION}},
  [OPCODE_RECIPROCAL] = {"Reciprocal", "ReciprocalOp", VECTOR_ENGINE, reciprocal_cycles,
    {TILE("data")}, {TILE("dst")}},
  [OPCODE_TENSOR_COPY] = {"TensorCopy", "TensorCopyOp", VECTOR_ENGINE | SCALAR | GPSIMD, copy_cycles,
    {WORD_TILE("src")}, {WORD_TILE("dst")}},
  [OPCODE_COPY_PREDICATED] = {"CopyPredicated", "CopyPredicatedOp", VECTOR_ENGINE, predicated_cycles,
    {{"src", ON_CHIP | AS_IMMEDIATE, SHAPE_TILE, TYPES_WORD},
     {"predicate", ON_CHIP, SHAPE_TILE, TYPES_INTEGER}},
    {WORD_TILE("dst")},
    {FIELD("reverse_pred", BOOL, reverse_predicate)}},
  [OPCODE_MEMSET] = {"Memset", "MemsetOp", VECTOR_ENGINE | GPSIMD, memset_cycles,
    {{"value", AS_IMMEDIATE}}, {WORD_TILE("dst")}},
  [OPCODE_IOTA] = {"Iota", "IndexValueInst", GPSIMD, stream_cycles,
    {{NULL}}, {TILE("dst")},
    {INDEX_PATTERN}},
  [OPCODE_AFFINE_SELECT] = {"TensorScalarAffineSelect", "AffineSelectOp", GPSIMD, stream_cycles,
    {WORD_TILE("on_true"), {"on_false", AS_IMMEDIATE}}, {WORD_TILE("dst")},
    {INDEX_PATTERN, CHOICE("compare_op", ALU_NAMES, index.compare)}},
  [OPCODE_STREAM_TRANSPOSE] = {"StreamTranspose", "StreamTransposeOp", VECTOR_ENGINE, stream_cycles,
    {{"data", ON_CHIP, SHAPE_FREE, TYPES_WORD}}, {{"dst", ON_CHIP, SHAPE_FREE, TYPES_WORD}}},
  [OPCODE_ROUTINE] = {"GpSimdRoutine", "GpSimdRoutineOp", GPSIMD, routine_cycles,
    {ROUTINE_INPUT("in0", 0), ROUTINE_INPUT("in1", OR_ABSENT), ROUTINE_INPUT("in2", OR_ABSENT)},
    {{"dst", IN_SBUF}},
    {CHOICE("routine", ROUTINE_NAMES, routine.routine),
     CHOICE("combiner", ROUTINE_NAMES, routine.combiner), FIELD("dims", INT, routine.dims)}},
  [OPCODE_CUSTOM_OP] = {"CustomOp", "CustomOpInst", GPSIMD, custom_op_cycles,
    {{"operand", IN_HBM}}, {{"result", IN_HBM}},
    {FIELD("target", STRING, call.name), FIELD("arguments", ARGUMENTS, call)}, .is_variadic = true},
  [OPCODE_DEVICE_PRINT] = {"DevicePrint", "DevicePrintInst", ANY_ENGINE & ~(ALL | DMA), NULL,
    {{"operand", IN_HBM}}, {{NULL}},
    {FIELD("prefix", STRING, call.name)}, .is_variadic = true},
  [OPCODE_DMA_COPY] = {"DMACopy", "DMACopyOp", DMA, NULL,
    {{"src", IN_HBM | IN_SBUF}}, {{"dst", IN_HBM | IN_SBUF}}},
  [OPCODE_DMA_TRANSPOSE] = {"DMATranspose", "DMATransposeOp", DMA, NULL,
    {{"src", IN_HBM | IN_SBUF, SHAPE_FREE, TYPES_WORD}}, {SBUF_OPERAND("dst", TYPES_WORD)}},
  [OPCODE_DMA_COMPUTE] = {"DMACompute", "DMAComputeOp", DMA, NULL,
    {ADDEND("src0", 0), ADDEND("src1", OR_ABSENT), ADDEND("src2", OR_ABSENT), ADDEND("src3", OR_ABSENT)},
    {ADDEND("dst", 0)},
    {FIELD("scales", ARGUMENTS, call)}},
  [OPCODE_INDIRECT_LOAD] = {"GenericIndirectLoad", "IndirectLoadOp", DMA, NULL,
    {{"src", IN_HBM}, INDICES}, {{"dst", IN_SBUF}},
    {INDIRECTION}},
  [OPCODE_INDIRECT_SAVE] = {"GenericIndirectSave", "IndirectSaveOp", DMA, NULL,
    {{"src", IN_SBUF}, INDICES}, {{"dst", IN_HBM}},
    {INDIRECTION}},
  [OPCODE_REGISTER_LOAD] = {"TensorLoad", "RegisterLoadOp", ANY_ENGINE, NULL,
    {{"src", IN_HBM | IN_SBUF, SHAPE_FREE, TYPES_INTEGER}}, {{NULL}},
    {FIELD("register", INT, reg.reg)}},
  [OPCODE_REGISTER_ALU] = {"RegisterAlu", "RegisterAluOp", ANY_ENGINE, NULL,
    {{NULL}}, {{NULL}},
    {FIELD("register", INT, reg.reg), FIELD("value", EXPR, reg.value)}},
  [OPCODE_CORE_ID] = {"GetGlobalRankId", "GetGlobalRankIdOp", ANY_ENGINE, NULL,
    {{NULL}}, {{NULL}},
    {FIELD("register", INT, reg.reg)}},
  [OPCODE_COLLECTIVE] = {"CollectiveCompute", "CollectiveComputeOp", COLLECTIVE, NULL,
    {{"src", IN_HBM | IN_SBUF}}, {{"dst", IN_HBM | IN_SBUF}},
    {CHOICE("kind", COLLECTIVE_NAMES, collective.kind), CHOICE("op", ALU_NAMES, collective.op),
     GROUPS("replica_groups"), FIELD("per_partition", BOOL, collective.per_partition)}},
  [OPCODE_SEND] = {"CollectiveSend", "CollectiveSendOp", COLLECTIVE, NULL,
    {{"src", IN_HBM}}, {{NULL}}, {ROUTE}},
  [OPCODE_RECEIVE] = {"CollectiveRecv", "CollectiveRecvOp", COLLECTIVE, NULL,
    {{NULL}}, {{"dst", IN_HBM}}, {ROUTE}},
  [OPCODE_CORE_BARRIER] = {"CoreBarrier", "CoreBarrierOp", COLLECTIVE, NULL,
    {{NULL}}, {{"dst", IN_HBM | OR_ABSENT}}, {GROUPS("replica_groups")}},
  [OPCODE_EVENT_SEMAPHORE] = {"EventSemaphore", "EventSemaphoreOp", ANY_ENGINE},
  [OPCODE_ALL_ENGINE_BARRIER] = {"AllEngineBarrier", "AllEngineBarrierOp", ALL},
};
// clang-format on

static const AluInfo ALU_OPS[ALU_COUNT] = {
    [ALU_BYPASS] = {"bypass"},
    [ALU_ADD] = {"add", ALU_ARITHMETIC, true},
    [ALU_SUBTRACT] = {"subtract", ALU_ARITHMETIC, true},
    [ALU_MULTIPLY] = {"mult", ALU_ARITHMETIC, true},
    [ALU_MAX] = {"max", ALU_ARITHMETIC, true},
    [ALU_MIN] = {"min", ALU_ARITHMETIC, true},
    [ALU_POWER] = {"pow"},
    [ALU_EQUAL] = {"is_equal", ALU_COMPARISON},
    [ALU_NOT_EQUAL] = {"not_equal", ALU_COMPARISON},
    [ALU_GREATER] = {"is_gt", ALU_COMPARISON},
    [ALU_GREATER_EQUAL] = {"is_ge", ALU_COMPARISON},
    [ALU_LESS] = {"is_lt", ALU_COMPARISON},
    [ALU_LESS_EQUAL] = {"is_le", ALU_COMPARISON},
    [ALU_LOGICAL_AND] = {"logical_and", ALU_ARITHMETIC, true},
    [ALU_LOGICAL_OR] = {"logical_or", ALU_ARITHMETIC, true},
    [ALU_LOGICAL_XOR] = {"logical_xor", ALU_ARITHMETIC, true},
    [ALU_ABS] = {"abs"},
    [ALU_RSQRT] = {"rsqrt"},
    [ALU_ABS_MAX] = {"abs_max", ALU_ARITHMETIC, true},
    [ALU_ABS_MIN] = {"abs_min", ALU_ARITHMETIC, true},
    [ALU_BITWISE_AND] = {"bitwise_and", ALU_BITWISE, true},
    [ALU_BITWISE_OR] = {"bitwise_or", ALU_BITWISE, true},
    [ALU_BITWISE_XOR] = {"bitwise_xor", ALU_BITWISE, true},
    [ALU_BITWISE_NOT] = {"bitwise_not", ALU_BITWISE},
    [ALU_SHIFT_LEFT] = {"logical_shift_left", ALU_BITWISE},
    [ALU_SHIFT_RIGHT_LOGICAL] = {"logical_shift_right", ALU_BITWISE},
};

// Which functions share a table is assumed, except that exp and SiLU were measured not to.
enum {
  EXP_TABLE = 1 << 0,
  LOG_TABLE = 1 << 1,
  SQRT_TABLE = 1 << 2,
  RSQRT_TABLE = 1 << 3,
  RECIPROCAL_TABLE = 1 << 4,
  TRIG_TABLE = 1 << 5,
  SIGMOID_TABLE = 1 << 6,
  SOFTPLUS_TABLE = 1 << 7,
  SILU_TABLE = 1 << 8,
  GELU_TABLE = 1 << 9,
  DERIVATIVE_TABLE = 1 << 10,
  EVERY_TABLE = (1 << 11) - 1,
};

#define ANY_INPUT -INFINITY, INFINITY

static const ActivationInfo ACTIVATIONS[ACTIVATION_COUNT] = {
    [ACTIVATION_IDENTITY] = {"Identity", EVERY_TABLE, ANY_INPUT},
    [ACTIVATION_SQUARE] = {"Square", EVERY_TABLE, ANY_INPUT},
    [ACTIVATION_ABS] = {"Abs", EVERY_TABLE, ANY_INPUT},
    [ACTIVATION_SIGN] = {"Sign", EVERY_TABLE, ANY_INPUT},
    [ACTIVATION_RELU] = {"Relu", EVERY_TABLE, ANY_INPUT},
    [ACTIVATION_EXP] = {"Exp", EXP_TABLE | LOG_TABLE, ANY_INPUT},
    [ACTIVATION_LOG] = {"Ln", LOG_TABLE, 0x1p-64, 0x1p64},
    [ACTIVATION_SQRT] = {"Sqrt", SQRT_TABLE, 0x1p-116, 0x1p118},
    [ACTIVATION_RSQRT] = {"Rsqrt", RSQRT_TABLE, 0x1p-87, 0x1p97},
    [ACTIVATION_RECIPROCAL] = {"Reciprocal", RECIPROCAL_TABLE, 0x1p-42, 0x1p42, true},
    [ACTIVATION_SIN] = {"Sin", TRIG_TABLE, -(float)M_PI, (float)M_PI},
    [ACTIVATION_ARCTAN] = {"Arctan", TRIG_TABLE, -(float)M_PI_2, (float)M_PI_2},
    [ACTIVATION_TANH] = {"Tanh", EXP_TABLE | SIGMOID_TABLE | GELU_TABLE, ANY_INPUT},
    [ACTIVATION_SIGMOID] = {"Sigmoid", SIGMOID_TABLE, ANY_INPUT},
    [ACTIVATION_ERF] = {"Erf", SIGMOID_TABLE, ANY_INPUT},
    [ACTIVATION_SOFTPLUS] = {"Softplus", SOFTPLUS_TABLE, ANY_INPUT},
    [ACTIVATION_MISH] = {"Mish", SOFTPLUS_TABLE, ANY_INPUT},
    [ACTIVATION_SILU] = {"Silu", SILU_TABLE, ANY_INPUT},
    [ACTIVATION_GELU] = {"Gelu", GELU_TABLE, ANY_INPUT},
    [ACTIVATION_GELU_TANH] = {"Gelu_apprx_tanh", GELU_TABLE, ANY_INPUT},
    [ACTIVATION_GELU_SIGMOID] = {"Gelu_apprx_sigmoid", GELU_TABLE, ANY_INPUT},
    [ACTIVATION_ERF_DX] = {"Derivative_Erf", DERIVATIVE_TABLE, ANY_INPUT},
    [ACTIVATION_SILU_DX] = {"Derivative_silu", DERIVATIVE_TABLE, ANY_INPUT},
    [ACTIVATION_GELU_DX] = {"Derivative_Gelu", DERIVATIVE_TABLE, ANY_INPUT},
    [ACTIVATION_GELU_SIGMOID_DX] = {"Derivative_Gelu_apprx_sigmoid", DERIVATIVE_TABLE, ANY_INPUT},
    [ACTIVATION_PRELU] = {"Prelu", EVERY_TABLE, ANY_INPUT},
};

// Costs are assumed: a cycle for each input read, and more where SIMD needs a sequence.
static const RoutineInfo ROUTINES[ROUTINE_COUNT] = {
    [ROUTINE_ADD] = {"add", 2, 2},
    [ROUTINE_SUBTRACT] = {"subtract", 2, 2},
    [ROUTINE_MULTIPLY] = {"multiply", 2, 2},
    [ROUTINE_DIVIDE] = {"divide", 2, 16},
    [ROUTINE_REMAINDER] = {"remainder", 2, 18},
    [ROUTINE_MAX] = {"max", 2, 2},
    [ROUTINE_MIN] = {"min", 2, 2},
    [ROUTINE_EQUAL] = {"equal", 2, 2},
    [ROUTINE_NOT_EQUAL] = {"not_equal", 2, 2},
    [ROUTINE_GREATER] = {"greater", 2, 2},
    [ROUTINE_GREATER_EQUAL] = {"greater_equal", 2, 2},
    [ROUTINE_LESS] = {"less", 2, 2},
    [ROUTINE_LESS_EQUAL] = {"less_equal", 2, 2},
    [ROUTINE_AND] = {"and", 2, 2},
    [ROUTINE_OR] = {"or", 2, 2},
    [ROUTINE_XOR] = {"xor", 2, 2},
    [ROUTINE_SHIFT_LEFT] = {"shift_left", 2, 2},
    [ROUTINE_SHIFT_RIGHT_LOGICAL] = {"shift_right_logical", 2, 2},
    [ROUTINE_SHIFT_RIGHT_ARITHMETIC] = {"shift_right_arithmetic", 2, 2},
    [ROUTINE_POPCOUNT] = {"popcount", 1, 8},
    [ROUTINE_COUNT_LEADING_ZEROS] = {"count_leading_zeros", 1, 2},
    [ROUTINE_CONVERT] = {"convert", 1, 2},
    [ROUTINE_SELECT] = {"select", 3, 3},
    [ROUTINE_REDUCE] = {"reduce", 1, 2},
    [ROUTINE_ARGSORT] = {"argsort", 1, 2},
};

typedef struct NameAndTitle {
  const char *name, *title;
} NameAndTitle;

static const NameAndTitle ENGINES[ENGINE_COUNT] = {
    [ENGINE_TENSOR] = {"PE", "Tensor"},
    [ENGINE_VECTOR] = {"DVE", "Vector"},
    [ENGINE_SCALAR] = {"Activation", "Scalar"},
    [ENGINE_GPSIMD] = {"Pool", "GpSimd"},
    [ENGINE_SYNC] = {"SP", "Sync"},
    [ENGINE_COLLECTIVE] = {"CC", "CC"},
    [ENGINE_DMA] = {"DMA", "DMA"},
    [ENGINE_ALL] = {"ALL", "all engines"},
};

static const NameAndTitle MEMORIES[MEMORY_COUNT] = {
    [MEMORY_HBM] = {"DRAM", "HBM"},
    [MEMORY_SBUF] = {"SB", "SBUF"},
    [MEMORY_PSUM] = {"PSUM", "PSUM"},
};

static const char *const ACCUMULATOR_COMMANDS[] = {
    [ACCUMULATOR_IDLE] = "Idle",
    [ACCUMULATOR_ZERO] = "Zero",
    [ACCUMULATOR_ACCUMULATE] = "Accumulate",
    [ACCUMULATOR_ZERO_ACCUMULATE] = "ZeroAccumulate",
};

static const char *const COLLECTIVES[COLLECTIVE_KIND_COUNT] = {
    [COLLECTIVE_ALL_REDUCE] = "AllReduce",
    [COLLECTIVE_ALL_GATHER] = "AllGather",
    [COLLECTIVE_REDUCE_SCATTER] = "ReduceScatter",
    [COLLECTIVE_ALL_TO_ALL] = "AllToAll",
    [COLLECTIVE_PERMUTE] = "Permute",
    [COLLECTIVE_BROADCAST] = "Broadcast",
};

static const char *const EDGES[] = {[EDGE_ORDERED] = "Ordered",
                                    [EDGE_ANTI] = "Anti",
                                    [EDGE_OUTPUT] = "Output",
                                    [EDGE_FLOW] = "Flow"};

#define COLUMN(table, member)                                                                      \
  { &(table)[0].member, sizeof((table)[0]), COUNT_OF(table) }
#define LIST(table)                                                                                \
  { table, sizeof((table)[0]), COUNT_OF(table) }

const EnumNames OPCODE_NAMES = COLUMN(OPCODES, name);
const EnumNames OPCODE_CLASS_NAMES = COLUMN(OPCODES, class_name);
const EnumNames ENGINE_NAMES = COLUMN(ENGINES, name);
const EnumNames ENGINE_TITLES = COLUMN(ENGINES, title);
const EnumNames MEMORY_NAMES = COLUMN(MEMORIES, name);
const EnumNames MEMORY_TITLES = COLUMN(MEMORIES, title);
const EnumNames ALU_NAMES = COLUMN(ALU_OPS, name);
const EnumNames ACTIVATION_NAMES = COLUMN(ACTIVATIONS, name);
const EnumNames ROUTINE_NAMES = COLUMN(ROUTINES, name);
const EnumNames ACCUMULATOR_NAMES = LIST(ACCUMULATOR_COMMANDS);
const EnumNames COLLECTIVE_NAMES = LIST(COLLECTIVES);
const EnumNames EDGE_NAMES = LIST(EDGES);

const char *enum_name(const EnumNames *names, int value) {
  if (value < 0 || value >= names->count)
    return NULL;
  return *(const char *const *)((const char *)names->first + (size_t)value * names->stride);
}

int enum_find(const EnumNames *names, const char *name) {
  for (int value = 0; value < names->count; value++)
    if (enum_name(names, value) && strcmp(enum_name(names, value), name) == 0)
      return value;
  return -1;
}

const OpcodeInfo *opcode_info(Opcode opcode) { return &OPCODES[opcode]; }
const AluInfo *alu_info(AluOp op) { return &ALU_OPS[op]; }
const ActivationInfo *activation_info(ActivationFunction function) {
  return &ACTIVATIONS[function];
}
const RoutineInfo *routine_info(Routine routine) { return &ROUTINES[routine]; }

bool target_has_type(const Target *target, DType dtype) {
  switch (dtype) {
  case DTYPE_BOOL:
  case DTYPE_F16:
  case DTYPE_BF16:
  case DTYPE_F32:
  case DTYPE_TF32:
  case DTYPE_F8E3M4:
  case DTYPE_F8E4M3:
  case DTYPE_F8E5M2: return true;
  case DTYPE_F8E4M3FN: return target->generation >= 4;
  default: return dtype_is_integer(dtype) && dtype_bytes(dtype) <= 4;
  }
}

int64_t largest_row(const AccessPattern *pattern) {
  int64_t elements = 1;
  for (int d = 1; d < pattern->rank; d++)
    elements *= pattern->dims[d].count->range.high;
  return elements;
}

bool patterns_walk_alike(const AccessPattern *a, const AccessPattern *b) {
  bool is_same = a->rank == b->rank && a->dtype == b->dtype && !a->partition && !b->partition;
  for (int d = 0; is_same && d < a->rank; d++)
    is_same =
        a->dims[d].step == b->dims[d].step && affine_equal(a->dims[d].count, b->dims[d].count);
  return is_same;
}

static const AccessPattern *access_among(const IsaOperand *operands, int count, int index) {
  return index < count && operands[index].kind == OPERAND_ACCESS ? &operands[index].access : NULL;
}

const AccessPattern *isa_input(const IsaInstruction *isa, int index) {
  return access_among(isa->ins, isa->in_count, index);
}

const AccessPattern *isa_output(const IsaInstruction *isa, int index) {
  return access_among(isa->outs, isa->out_count, index);
}

static const AffineExpr **parameter_place(const IsaInstruction *isa) {
  for (const AttributeInfo *info = OPCODES[isa->opcode].attributes; info->key; info++)
    if (info->kind == ISA_ATTRIBUTE_EXPR)
      return (const AffineExpr **)isa_attribute(&isa->attributes, info);
  return NULL;
}

bool isa_is_mx_scale(const IsaInstruction *isa, const AccessPattern *access) {
  if (isa->opcode == OPCODE_QUANTIZE_MX)
    return access == isa_output(isa, 1);
  return isa->opcode == OPCODE_MATMUL_MX &&
         (access == isa_input(isa, 2) || access == isa_input(isa, 3));
}

AccumulatorCommand isa_accumulator(const IsaInstruction *isa) {
  for (const AttributeInfo *info = OPCODES[isa->opcode].attributes; info->key; info++)
    if (info->names == &ACCUMULATOR_NAMES)
      return *(const AccumulatorCommand *)isa_attribute(&isa->attributes, info);
  return ACCUMULATOR_IDLE;
}

const AffineExpr *isa_parameter(const IsaInstruction *isa) {
  const AffineExpr **place = parameter_place(isa);
  return place ? *place : NULL;
}

static void visit_place(const AffineExpr **place, void (*visit)(const AffineExpr **, void *),
                        void *data) {
  if (place && *place)
    visit(place, data);
}

void isa_visit_expressions(IsaInstruction *isa, void (*visit)(const AffineExpr **, void *),
                           void *data) {
  for (int i = 0; i < isa->in_count + isa->out_count; i++) {
    IsaOperand *operand = i < isa->in_count ? &isa->ins[i] : &isa->outs[i - isa->in_count];
    if (operand->kind != OPERAND_ACCESS)
      continue;
    visit_place(&operand->access.partition, visit, data);
    visit_place(&operand->access.offset, visit, data);
    visit_place(&operand->access.buffer, visit, data);
    for (int d = 0; d < operand->access.rank; d++)
      visit_place(&operand->access.dims[d].count, visit, data);
  }
  visit_place(parameter_place(isa), visit, data);
}
