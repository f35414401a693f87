#include "penguin/python/spelling.h"

static const char *const LEVELS[] = {[LEVEL_TENSOR] = "tensor",
                                     [LEVEL_NEST] = "nest",
                                     [LEVEL_ISA] = "isa",
                                     [LEVEL_ALLOCATED] = "allocated"};

static const char *const TENSOR_KINDS[] = {[TENSOR_INTERNAL] = "internal",
                                           [TENSOR_INPUT] = "input",
                                           [TENSOR_OUTPUT] = "output",
                                           [TENSOR_CONSTANT] = "constant",
                                           [TENSOR_SPLAT] = "splat"};

static const char *const NODE_KINDS[NODE_KIND_COUNT] = {
    [NODE_CONSTANT] = "constant", [NODE_INDEX] = "index",   [NODE_LOAD] = "load",
    [NODE_MAP] = "map",           [NODE_REDUCE] = "reduce", [NODE_CONTRACT] = "contract",
    [NODE_ARGSORT] = "argsort",   [NODE_STORE] = "store"};

const EnumNames LEVEL_NAMES = {LEVELS, sizeof *LEVELS, COUNT_OF(LEVELS)};
const EnumNames TENSOR_KIND_NAMES = {TENSOR_KINDS, sizeof *TENSOR_KINDS, COUNT_OF(TENSOR_KINDS)};
const EnumNames NODE_KIND_NAMES = {NODE_KINDS, sizeof *NODE_KINDS, COUNT_OF(NODE_KINDS)};

#define FIELD(name)                                                                                \
  { #name, offsetof(Schedule, name), sizeof(((Schedule *)0)->name) }

const ScheduleField SCHEDULE_FIELDS[] = {
    FIELD(lead),
    FIELD(packed),
    FIELD(contraction_axes),
    FIELD(psum_banks),
    FIELD(resident),
    FIELD(fold_across_partitions),
    FIELD(invariant_in_psum),
    FIELD(engines),
    {0},
};

int64_t schedule_get(const Schedule *schedule, const ScheduleField *field) {
  const void *place = (const char *)schedule + field->offset;
  if (field->size == sizeof(bool))
    return *(const bool *)place;
  return field->size == sizeof(int) ? *(const int *)place : *(const int64_t *)place;
}

void schedule_set(Schedule *schedule, const ScheduleField *field, int64_t value) {
  void *place = (char *)schedule + field->offset;
  if (field->size == sizeof(bool))
    *(bool *)place = value != 0;
  else if (field->size == sizeof(int))
    *(int *)place = (int)value;
  else
    *(int64_t *)place = value;
}

static const char *const NKI_ALU_OPS[ALU_COUNT] = {
    [ALU_BYPASS] = "bypass",
    [ALU_ADD] = "add",
    [ALU_SUBTRACT] = "subtract",
    [ALU_MULTIPLY] = "multiply",
    [ALU_MAX] = "maximum",
    [ALU_MIN] = "minimum",
    [ALU_POWER] = "power",
    [ALU_EQUAL] = "equal",
    [ALU_NOT_EQUAL] = "not_equal",
    [ALU_GREATER] = "greater",
    [ALU_GREATER_EQUAL] = "greater_equal",
    [ALU_LESS] = "less",
    [ALU_LESS_EQUAL] = "less_equal",
    [ALU_LOGICAL_AND] = "logical_and",
    [ALU_LOGICAL_OR] = "logical_or",
    [ALU_LOGICAL_XOR] = "logical_xor",
    [ALU_ABS] = "abs",
    [ALU_RSQRT] = "rsqrt",
    [ALU_ABS_MAX] = "abs_max",
    [ALU_ABS_MIN] = "abs_min",
    [ALU_BITWISE_AND] = "bitwise_and",
    [ALU_BITWISE_OR] = "bitwise_or",
    [ALU_BITWISE_XOR] = "bitwise_xor",
    [ALU_BITWISE_NOT] = "invert",
    [ALU_SHIFT_LEFT] = "left_shift",
    [ALU_SHIFT_RIGHT_LOGICAL] = "right_shift",
};

static const char *const NKI_ACTIVATIONS[ACTIVATION_COUNT] = {
    [ACTIVATION_IDENTITY] = "copy",
    [ACTIVATION_SQUARE] = "square",
    [ACTIVATION_ABS] = "abs",
    [ACTIVATION_SIGN] = "sign",
    [ACTIVATION_RELU] = "relu",
    [ACTIVATION_EXP] = "exp",
    [ACTIVATION_LOG] = "log",
    [ACTIVATION_SQRT] = "sqrt",
    [ACTIVATION_RSQRT] = "rsqrt",
    [ACTIVATION_RECIPROCAL] = "reciprocal",
    [ACTIVATION_SIN] = "sin",
    [ACTIVATION_ARCTAN] = "arctan",
    [ACTIVATION_TANH] = "tanh",
    [ACTIVATION_SIGMOID] = "sigmoid",
    [ACTIVATION_ERF] = "erf",
    [ACTIVATION_SOFTPLUS] = "softplus",
    [ACTIVATION_MISH] = "mish",
    [ACTIVATION_SILU] = "silu",
    [ACTIVATION_GELU] = "gelu",
    [ACTIVATION_GELU_TANH] = "gelu_apprx_tanh",
    [ACTIVATION_GELU_SIGMOID] = "gelu_apprx_sigmoid",
    [ACTIVATION_ERF_DX] = "erf_dx",
    [ACTIVATION_SILU_DX] = "silu_dx",
    [ACTIVATION_GELU_DX] = "gelu_dx",
    [ACTIVATION_GELU_SIGMOID_DX] = "gelu_apprx_sigmoid_dx",
    [ACTIVATION_PRELU] = "prelu",
};

const EnumNames NKI_ALU_NAMES = {NKI_ALU_OPS, sizeof(char *), ALU_COUNT};
const EnumNames NKI_ACTIVATION_NAMES = {NKI_ACTIVATIONS, sizeof(char *), ACTIVATION_COUNT};
