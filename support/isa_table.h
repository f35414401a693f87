// isa.def and isa_operators.def as data.
#pragma once

#include "support/isa.h"

// The names of an enum's values, read from a column of any table.
typedef struct EnumNames {
  const char *const *first;
  size_t stride;
  int count;
} EnumNames;

#define NAME_LIST(...) ((const char *const[]){__VA_ARGS__})
#define ENUM_NAMES(...)                                                                            \
  { NAME_LIST(__VA_ARGS__), sizeof(const char *), COUNT_OF(NAME_LIST(__VA_ARGS__)) }

// NULL if the value is out of range.
const char *enum_name(const EnumNames *names, int value);
// -1 if no value has that name.
int enum_find(const EnumNames *names, const char *name);

extern const EnumNames OPCODE_NAMES;       // BIR's: "Matmult"
extern const EnumNames OPCODE_CLASS_NAMES; // Penguin's: "MatMulOp"
extern const EnumNames ENGINE_NAMES;       // BIR's: "PE", "DVE"
extern const EnumNames ENGINE_TITLES;      // the public ones: "Tensor", "Vector"
extern const EnumNames MEMORY_NAMES;       // BIR's: "DRAM", "SB", "PSUM"
extern const EnumNames MEMORY_TITLES;      // "HBM", "SBUF", "PSUM"
extern const EnumNames COLLECTIVE_NAMES;   // "AllReduce"
extern const EnumNames MEASURE_NAMES;      // "partitions"
extern const EnumNames ALU_NAMES, ACTIVATION_NAMES, ROUTINE_NAMES, ACCUMULATOR_NAMES, EDGE_NAMES;
extern const EnumNames DESCRIPTOR_NAMES, MX_SCALE_NAMES;
extern const EnumNames NKI_ALU_NAMES, NKI_ACTIVATION_NAMES; // nki.language's

typedef enum AluClass { ALU_ARITHMETIC, ALU_COMPARISON, ALU_BITWISE } AluClass;

typedef struct AluInfo {
  const char *name, *nki_name;
  AluClass kind;
  bool can_reduce;
} AluInfo;

typedef struct ActivationInfo {
  const char *name, *nki_name;
  unsigned tables;  // a bit for each function table that holds it
  double low, high; // the valid inputs, inclusive
  bool by_magnitude;
} ActivationInfo;

typedef struct RoutineInfo {
  const char *name;
  int inputs;
  double cycles; // per element of a partition, of up to 32 bits
} RoutineInfo;

const AluInfo *alu_info(AluOp op);
const ActivationInfo *activation_info(ActivationFunction function);
const RoutineInfo *routine_info(Routine routine);

typedef enum IsaAttributeKind {
  ISA_ATTRIBUTE_BOOL,
  ISA_ATTRIBUTE_INT,
  ISA_ATTRIBUTE_INT64,
  ISA_ATTRIBUTE_ENUM,     // an int, spelled through `names`
  ISA_ATTRIBUTE_EXPR,     // const AffineExpr *, which may be NULL
  ISA_ATTRIBUTE_STEPS,    // int64_t[ISA_MAX_DIMS]
  ISA_ATTRIBUTE_GROUPS,   // CoreGroups
  ISA_ATTRIBUTE_STRING,   // const char *
  ISA_ATTRIBUTE_ARGUMENTS // the argument_count and arguments of a CallAttributes
} IsaAttributeKind;

// An attribute that is left out is all zeros.
typedef struct AttributeInfo {
  const char *key;
  IsaAttributeKind kind;
  size_t offset; // within IsaAttributes
  const EnumNames *names;
  uint64_t allowed;    // a bit for each value that an enum or integer may have; 0 for any
  int64_t least, most; // an integer's range, unless both are 0
  bool is_required;    // of a string or expression
  bool is_rare;        // of an enum or integer: files leave it out where it is 0
} AttributeInfo;

// The field that `info` describes; it keeps the constness of `attributes` only by convention.
static inline void *isa_attribute(const IsaAttributes *attributes, const AttributeInfo *info) {
  return (char *)attributes + info->offset;
}

static inline bool isa_attribute_is_unused(const IsaAttributes *attributes,
                                           const AttributeInfo *info) {
  return info->is_rare && !*(const int *)isa_attribute(attributes, info);
}

enum {
  IN_HBM = 1 << MEMORY_HBM,
  IN_SBUF = 1 << MEMORY_SBUF,
  IN_PSUM = 1 << MEMORY_PSUM,
  AS_IMMEDIATE = 1 << MEMORY_COUNT,
  OR_ABSENT = AS_IMMEDIATE << 1,
};

typedef enum SlotShape {
  SHAPE_FREE,   // only the opcode's size rules bind it
  SHAPE_TILE,   // as many partitions and elements as the instruction's other such operands
  SHAPE_COLUMN, // as many partitions, and one element in each
} SlotShape;

typedef enum SlotTypes {
  TYPES_ANY,
  TYPES_ENGINE, // what the float engines convert: see target_has_type
  TYPES_SCALAR, // the same for an immediate, but a column is float32
  TYPES_WORD,   // any type of up to 32 bits
  TYPES_MATMUL,
  TYPES_INTEGER,
  TYPES_INDEX, // 32-bit integers
} SlotTypes;

typedef struct OperandSlot {
  const char *name;
  unsigned places;
  SlotShape shape;
  SlotTypes types;
  uint64_t only;       // a bit for each DType to which the instruction narrows those; 0 for all
  uint64_t in_kernels; // the same for NKI, where AWS's compiler allows fewer than the engine does
} OperandSlot;

// How the first output's type follows from that of the first input, if that is a tile.
typedef enum TypeRule {
  TYPE_RULE_NONE,
  TYPE_RULE_KEEPS,
  TYPE_RULE_CONVERTS, // it is the same, or both are TYPES_ENGINE
} TypeRule;

enum { ISA_MAX_INS = 4, ISA_MAX_OUTS = 2, ISA_MAX_ATTRIBUTES = 7, ISA_MAX_SIZE_RULES = 8 };

typedef enum Measure {
  MEASURE_ONE,
  MEASURE_ROWS,     // an operand's partitions
  MEASURE_WIDTH,    // its elements in each
  MEASURE_TOTAL,    // all its elements
  MEASURE_ATTRIBUTE // the value of an ISA_ATTRIBUTE_INT
} Measure;

typedef struct Quantity {
  Measure measure;
  int index;          // of the attribute or the input, or ISA_MAX_INS plus that of the output
  double times, plus; // applied to the measure; a `times` of 0 stands for 1
} Quantity;

typedef enum SizeRelation {
  SIZE_SAME = 1,
  SIZE_AT_MOST,
  SIZE_AT_LEAST,
  SIZE_MULTIPLE
} SizeRelation;

// It holds if an operand that it names is absent.
typedef struct SizeRule {
  SizeRelation relation;
  Quantity size, bound; // `size` is an operand's plain measure
} SizeRule;

// Values that NKI allows for a keyword of the call, as words. Any other is refused, unless it is
// the default. The keyword "indirect" stands for the operands that may be such views.
typedef struct KernelChoice {
  const char *keyword, *values;
  Capability needs;
  const char *other_keyword, *other_values; // what they also ask of the call, or NULL
} KernelChoice;

enum { ISA_MAX_CHOICES = 4 };

// Each list ends at its first entry of zeros.
typedef struct OpcodeInfo {
  const char *name, *class_name;
  unsigned engines; // a bit for each Engine
  const char *meaning;
  const char *cycles; // the name of its cost formula; NULL for DMA and sequencer instructions
  OperandSlot ins[ISA_MAX_INS + 1], outs[ISA_MAX_OUTS + 1];
  AttributeInfo attributes[ISA_MAX_ATTRIBUTES + 1];
  SizeRule sizes[ISA_MAX_SIZE_RULES + 1];
  KernelChoice choices[ISA_MAX_CHOICES + 1];
  TypeRule type_rule;
  bool is_variadic;    // the first slot of each list describes any number of operands
  bool has_state;      // its place among the engine's instructions matters, whatever its operands
  bool uses_generator; // that state is its engine's random numbers
  bool has_typed_immediates; // in NKI a bare number has dst's type, not float32
  Capability needs, needs_on[ENGINE_COUNT];
} OpcodeInfo;

extern const OpcodeInfo OPCODES[OPCODE_COUNT];
static inline const OpcodeInfo *opcode_info(Opcode opcode) { return &OPCODES[opcode]; }

static inline bool target_has_opcode(const Target *target, Opcode opcode) {
  return target_has(target, opcode_info(opcode)->needs);
}

static inline bool opcode_is_transfer(Opcode opcode) {
  return opcode_info(opcode)->engines == 1U << ENGINE_DMA;
}

// Whether it meets other cores.
static inline bool opcode_is_exchange(Opcode opcode) {
  return opcode_info(opcode)->engines == 1U << ENGINE_COLLECTIVE || opcode == OPCODE_CORE_BARRIER;
}

// BIR's name for it, or for a collective that of its kind.
static inline const char *isa_title(const IsaInstruction *isa) {
  return isa->opcode == OPCODE_COLLECTIVE
             ? enum_name(&COLLECTIVE_NAMES, (int)isa->attributes.collective.kind)
             : opcode_info(isa->opcode)->name;
}

// Whether an exchange's groups are (source, target) pairs.
static inline bool isa_has_pairs(const IsaInstruction *isa) {
  return isa->opcode == OPCODE_COLLECTIVE ? isa->attributes.collective.kind == COLLECTIVE_PERMUTE
                                          : isa->opcode != OPCODE_CORE_BARRIER;
}

// The bytes that a program may fill: of a whole HBM stack, or of each partition.
static inline int64_t target_capacity(const Target *target, MemorySpace space) {
  if (space == MEMORY_PSUM)
    return target->psum_banks * target->psum_bank_bytes;
  return space == MEMORY_HBM ? target->hbm_bytes : target_sbuf_room(target);
}

// Whether the Vector and Scalar engines and DMA convert to and from this type.
bool target_has_type(const Target *target, DType dtype);

// NULL if the operand is absent or an immediate.
static inline const AccessPattern *access_among(const IsaOperand *operands, int count, int index) {
  return index < count && operands[index].kind == OPERAND_ACCESS ? &operands[index].access : NULL;
}
static inline const AccessPattern *isa_input(const IsaInstruction *isa, int index) {
  return access_among(isa->ins, isa->in_count, index);
}
static inline const AccessPattern *isa_output(const IsaInstruction *isa, int index) {
  return access_among(isa->outs, isa->out_count, index);
}
// The same, numbering the inputs and then the outputs. It is for passes to edit too.
static inline AccessPattern *isa_operand(const IsaInstruction *isa, int index) {
  return (AccessPattern *)(index < isa->in_count ? isa_input(isa, index)
                                                 : isa_output(isa, index - isa->in_count));
}

// Over the operands that are accesses, with their numbers. `break` does not leave it.
#define FOR_EACH_ACCESS(access, index, isa)                                                        \
  for (int index = 0; (index) < (isa)->in_count + (isa)->out_count; (index)++)                     \
    for (AccessPattern * (access) = isa_operand(isa, index); access; (access) = NULL)

// The most elements that it ever has in one partition.
int64_t largest_row(const AccessPattern *pattern);
// Whether both start at partition 0 and agree in type, steps and counts.
bool patterns_walk_alike(const AccessPattern *a, const AccessPattern *b);

// Visits the place of each expression in the operands and attributes that is not NULL.
void isa_visit_expressions(IsaInstruction *isa, void (*visit)(const AffineExpr **, void *),
                           void *data);
// A bit for each register that those expressions read.
uint64_t isa_registers(const IsaInstruction *isa);
// Such an operand may lie anywhere in its quadrants, beside the scales of other tiles.
bool isa_is_mx_scale(const IsaInstruction *isa, const AccessPattern *access);
// ACCUMULATOR_IDLE if the opcode has no such attribute.
AccumulatorCommand isa_accumulator(const IsaInstruction *isa);
// The instruction's one ISA_ATTRIBUTE_EXPR, or NULL.
const AffineExpr *isa_parameter(const IsaInstruction *isa);
