#include "support/isa_table.h"

#include <math.h>
#include <string.h>

enum {
  TENSOR = 1 << ENGINE_TENSOR,
  VECTOR_ENGINE = 1 << ENGINE_VECTOR,
  SCALAR = 1 << ENGINE_SCALAR,
  GPSIMD = 1 << ENGINE_GPSIMD,
  SYNC = 1 << ENGINE_SYNC,
  DMA = 1 << ENGINE_DMA,
  COLLECTIVE = 1 << ENGINE_COLLECTIVE,
  ALL = 1 << ENGINE_ALL,
  ANY_ENGINE = (1 << ENGINE_COUNT) - 1,
  ON_CHIP = IN_SBUF | IN_PSUM,
  OFF_PSUM = IN_HBM | IN_SBUF,
};

// The notation of isa.def. First, operands and sets of types.
// clang-format off
#define BIT(number) (UINT64_C(1) << (number))
#define TYPE(name) BIT(DTYPE_##name)
#define POSITIONS (TYPE(U16) | TYPE(U32))
#define WORD_INTEGERS (TYPE(I8) | TYPE(I16) | TYPE(I32) | TYPE(U8) | POSITIONS)
#define NARROW_FLOATS (TYPE(F16) | TYPE(BF16) | TYPE(F8E3M4) | TYPE(F8E4M3) | TYPE(F8E4M3FN) | TYPE(F8E5M2))
#define FLOATS (NARROW_FLOATS | TYPE(F32) | TYPE(TF32))
#define SHORT_INTEGERS (TYPE(I8) | TYPE(I16) | TYPE(U8) | TYPE(U16))
#define SIGNED_WORDS (TYPE(F32) | TYPE(I32))
#define IN_KERNELS(types) .in_kernels = (types)
#define MX_DATA (TYPE(F8E4M3FN_X4) | TYPE(F8E5M2_X4) | TYPE(F4E2M1FN_X4))
#define MX_SCALE (TYPE(U8) | TYPE(F8E8M0FNU))
#define TILE_OF(name, ...) {name, ON_CHIP, SHAPE_TILE, __VA_ARGS__}
#define TILE(name) TILE_OF(name, TYPES_ENGINE)
#define WORDS(name) TILE_OF(name, TYPES_WORD)
#define WHOLE(name, ...) {name, ON_CHIP, SHAPE_FREE, __VA_ARGS__}
#define SBUF(name, ...) {name, IN_SBUF, SHAPE_FREE, __VA_ARGS__}
#define IMMEDIATE(name) {name, AS_IMMEDIATE}
#define COLUMN(name, absent) {name, ON_CHIP | AS_IMMEDIATE | (absent), SHAPE_COLUMN, TYPES_ENGINE}
#define FLOAT_COLUMN(name, absent) {name, ON_CHIP | AS_IMMEDIATE | (absent), SHAPE_COLUMN, TYPES_SCALAR}
#define ADDEND(name, absent) {name, OFF_PSUM | (absent), SHAPE_FREE, TYPES_ENGINE}
#define READ_OUT {"reduce_res", ON_CHIP | OR_ABSENT, SHAPE_COLUMN, TYPES_ENGINE}
#define PRODUCT {"dst", IN_PSUM, SHAPE_FREE, TYPES_MATMUL}

// Attributes, and sets of operators.
#define OP(name) (1 << ALU_##name)
enum {
  ANY = 0,
  EXTREMES = OP(MAX) | OP(MIN) | OP(ABS_MAX) | OP(ABS_MIN),
  COMPARISONS = 0
#define ALU_OP(op, name, nki_name, kind, can_reduce) | ((kind) == ALU_COMPARISON) << ALU_##op
#include "support/isa_operators.def"
  , REDUCERS = 0
#define ALU_OP(op, name, nki_name, kind, can_reduce) | (can_reduce) << ALU_##op
#include "support/isa_operators.def"
  , NOT_BITWISE = 0
#define ALU_OP(op, name, nki_name, kind, can_reduce) | ((kind) != ALU_BITWISE) << ALU_##op
#include "support/isa_operators.def"
  , FLOAT_OPS = NOT_BITWISE & ~(OP(POWER) | OP(RSQRT)) // those two are GpSimd's
};
#define FIELD(key, kind, field, ...) {key, ISA_ATTRIBUTE_##kind, offsetof(IsaAttributes, field), __VA_ARGS__}
#define CHOICE(key, names, field) FIELD(key, ENUM, field, &(names))
#define ALU(key, field, allowed) FIELD(key, ENUM, field, &ALU_NAMES, allowed)
#define STAGES(first, second) ALU("op0", alu.op0, first), FIELD("reverse0", BOOL, alu.reverse0), \
                              ALU("op1", alu.op1, second), FIELD("reverse1", BOOL, alu.reverse1)
#define ACCUMULATOR CHOICE("acc", ACCUMULATOR_NAMES, alu.accumulator)
#define ACCUMULATE FIELD("accumulate", EXPR, matmul.accumulate)
#define ARRAY_RANGE(key, field) FIELD(key "_position", INT, matmul.field.position, .most = PARTITIONS - 1, .is_rare = true), \
                                FIELD(key "_size", INT, matmul.field.size, .most = PARTITIONS, .is_rare = true)
#define ARRAY_TILE ARRAY_RANGE("row_tile", rows), ARRAY_RANGE("column_tile", columns)
#define DESCRIPTORS FIELD("dge_mode", ENUM, descriptors, &DESCRIPTOR_NAMES, .is_rare = true)
#define INDEX_PATTERN FIELD("base", EXPR, index.base), FIELD("pattern", STEPS, index.steps)
#define INDIRECTION FIELD("index_stride", INT64, index_stride, .least = -ISA_MAX_STEP, .most = ISA_MAX_STEP), \
                    FIELD("oob_skip", BOOL, skips_out_of_range)
#define INDEX_GROUP FIELD("group", INT, indirection.group, .allowed = BIT(16) | BIT(32))
#define REGISTER FIELD("register", INT, reg.reg, .most = REGISTER_COUNT - 1)
#define GROUPS(key) FIELD(key, GROUPS, collective.groups)
#define ROUTE GROUPS("src_target_pairs"), FIELD("channel", INT, collective.channel)

// Sizes. The last quadrant's MX scales take only its first four partitions.
enum { IN0, IN1, IN2, IN3, OUT0 = ISA_MAX_INS, OUT1 };
#define ROWS(operand) MEASURE_ROWS, operand
#define WIDTH(operand) MEASURE_WIDTH, operand
#define TOTAL(operand) MEASURE_TOTAL, operand
#define ATTRIBUTE(index) MEASURE_ATTRIBUTE, index
#define NUMBER(value) MEASURE_ONE TIMES(value)
#define TIMES(factor) , .times = (factor)
#define PLUS(addend) , .plus = (addend)
#define SAME(size, bound) {SIZE_SAME, {size}, {bound}}
#define AT_MOST(size, bound) {SIZE_AT_MOST, {size}, {bound}}
#define AT_LEAST(size, bound) {SIZE_AT_LEAST, {size}, {bound}}
#define MULTIPLE(size, bound) {SIZE_MULTIPLE, {size}, {bound}}
#define SHAPED(operand, rows, width) {SIZE_SAME, {ROWS(operand)}, {rows}}, {SIZE_SAME, {WIDTH(operand)}, {width}}
#define MOVES(source) SAME(TOTAL(OUT0), TOTAL(source))
#define SEARCHED(data) AT_LEAST(WIDTH(data), NUMBER(8)), AT_MOST(WIDTH(data), NUMBER(16384))
#define EIGHT(operand) SHAPED(operand, ROWS(IN0), NUMBER(8))
#define SCALES(scales, data) MULTIPLE(ROWS(data), NUMBER(32)), \
  AT_LEAST(ROWS(scales), ROWS(data) PLUS(4 - 32)), SAME(WIDTH(scales), WIDTH(data))

// What a kernel may choose.
#define WITH(keyword, values) .other_keyword = (keyword), .other_values = (values)
#define INDIRECT(operands, ...) {"indirect", operands, __VA_ARGS__}
#define DGE_MODES(modes, ...) {"dge_mode", modes, __VA_ARGS__}
#define HARDWARE_DGE DGE_MODES("hwdge", NEEDS(has_hardware_descriptors))
#define PRIORITIES {"priority", "0 1 2 3", NEEDS(has_dma_priority)}

// Traits.
#define KEEPS_TYPE .type_rule = TYPE_RULE_KEEPS
#define CONVERTS .type_rule = TYPE_RULE_CONVERTS
#define HAS_STATE .has_state = true
#define USES_GENERATOR HAS_STATE, .uses_generator = true
#define TYPED_IMMEDIATES .has_typed_immediates = true
#define NEEDS(capability) .needs = CAPABILITY_OF(capability)
#define NEEDS_ON(engine, capability) .needs_on[ENGINE_##engine] = CAPABILITY_OF(capability)

const OpcodeInfo OPCODES[OPCODE_COUNT] = {
#define INSTRUCTION(opcode, name, class_name, engines, meaning, ...) {name, class_name, engines, meaning, __VA_ARGS__},
#define FIELDS(...) __VA_ARGS__,
#define COSTS(function) .cycles = #function,
#include "support/isa.def"
};
// clang-format on

static const AluInfo ALU_OPS[ALU_COUNT] = {
#define ALU_OP(op, ...) {__VA_ARGS__},
#include "support/isa_operators.def"
};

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
#define ACTIVATION(function, ...) {__VA_ARGS__},
#include "support/isa_operators.def"
};

static const RoutineInfo ROUTINES[ROUTINE_COUNT] = {
#define ROUTINE(routine, ...) {__VA_ARGS__},
#include "support/isa_operators.def"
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

#define NAMES_IN(table, member)                                                                    \
  { &(table)[0].member, sizeof((table)[0]), COUNT_OF(table) }

const EnumNames OPCODE_NAMES = NAMES_IN(OPCODES, name);
const EnumNames OPCODE_CLASS_NAMES = NAMES_IN(OPCODES, class_name);
const EnumNames ENGINE_NAMES = NAMES_IN(ENGINES, name);
const EnumNames ENGINE_TITLES = NAMES_IN(ENGINES, title);
const EnumNames MEMORY_NAMES = NAMES_IN(MEMORIES, name);
const EnumNames MEMORY_TITLES = NAMES_IN(MEMORIES, title);
const EnumNames ALU_NAMES = NAMES_IN(ALU_OPS, name);
const EnumNames ACTIVATION_NAMES = NAMES_IN(ACTIVATIONS, name);
const EnumNames NKI_ALU_NAMES = NAMES_IN(ALU_OPS, nki_name);
const EnumNames NKI_ACTIVATION_NAMES = NAMES_IN(ACTIVATIONS, nki_name);
const EnumNames ROUTINE_NAMES = NAMES_IN(ROUTINES, name);
const EnumNames ACCUMULATOR_NAMES = ENUM_NAMES(
    [ACCUMULATOR_IDLE] = "Idle", [ACCUMULATOR_ZERO] = "Zero",
    [ACCUMULATOR_ACCUMULATE] = "Accumulate", [ACCUMULATOR_ZERO_ACCUMULATE] = "ZeroAccumulate");
const EnumNames MX_SCALE_NAMES = ENUM_NAMES("doubled", "ocp");
const EnumNames DESCRIPTOR_NAMES =
    ENUM_NAMES([DESCRIPTORS_DEFAULT] = "unknown", [DESCRIPTORS_GPSIMD] = "swdge",
               [DESCRIPTORS_HARDWARE] = "hwdge", [DESCRIPTORS_HOST] = "none");
const EnumNames COLLECTIVE_NAMES =
    ENUM_NAMES([COLLECTIVE_ALL_REDUCE] = "AllReduce", [COLLECTIVE_ALL_GATHER] = "AllGather",
               [COLLECTIVE_REDUCE_SCATTER] = "ReduceScatter", [COLLECTIVE_ALL_TO_ALL] = "AllToAll",
               [COLLECTIVE_PERMUTE] = "Permute", [COLLECTIVE_BROADCAST] = "Broadcast");
const EnumNames EDGE_NAMES = ENUM_NAMES([EDGE_ORDERED] = "Ordered", [EDGE_ANTI] = "Anti",
                                        [EDGE_OUTPUT] = "Output", [EDGE_FLOW] = "Flow");
const EnumNames MEASURE_NAMES =
    ENUM_NAMES([MEASURE_ROWS] = "partitions", [MEASURE_WIDTH] = "elements per partition",
               [MEASURE_TOTAL] = "elements");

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
  case DTYPE_F8E4M3FN: return target->has_fp8_e4m3fn;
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

static const AffineExpr **parameter_place(const IsaInstruction *isa) {
  for (const AttributeInfo *info = OPCODES[isa->opcode].attributes; info->key; info++)
    if (info->kind == ISA_ATTRIBUTE_EXPR)
      return (const AffineExpr **)isa_attribute(&isa->attributes, info);
  return NULL;
}

static void note_registers(const AffineExpr **expr, void *registers) {
  *(uint64_t *)registers |= affine_registers(*expr);
}

uint64_t isa_registers(const IsaInstruction *isa) {
  uint64_t registers = 0;
  isa_visit_expressions((IsaInstruction *)isa, note_registers, &registers);
  return registers;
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
  FOR_EACH_ACCESS (access, i, isa) {
    visit_place(&access->partition, visit, data);
    visit_place(&access->offset, visit, data);
    visit_place(&access->buffer, visit, data);
    for (int d = 0; d < access->rank; d++)
      visit_place(&access->dims[d].count, visit, data);
  }
  visit_place(parameter_place(isa), visit, data);
}
