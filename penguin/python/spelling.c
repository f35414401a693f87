#include "penguin/python/spelling.h"

const EnumNames LEVEL_NAMES = ENUM_NAMES([LEVEL_TENSOR] = "tensor", [LEVEL_NEST] = "nest",
                                         [LEVEL_ISA] = "isa", [LEVEL_ALLOCATED] = "allocated");
const EnumNames TENSOR_KIND_NAMES =
    ENUM_NAMES([TENSOR_INTERNAL] = "internal", [TENSOR_INPUT] = "input", [TENSOR_OUTPUT] = "output",
               [TENSOR_CONSTANT] = "constant", [TENSOR_SPLAT] = "splat");
const EnumNames NODE_KIND_NAMES = ENUM_NAMES(
    [NODE_CONSTANT] = "constant", [NODE_INDEX] = "index", [NODE_LOAD] = "load", [NODE_MAP] = "map",
    [NODE_REDUCE] = "reduce", [NODE_CONTRACT] = "contract", [NODE_ARGSORT] = "argsort",
    [NODE_PREFIX] = "prefix", [NODE_SUFFIX] = "suffix", [NODE_GATHER] = "gather",
    [NODE_TOP] = "top", [NODE_COUNTER] = "counter", [NODE_PAD] = "pad", [NODE_STORE] = "store");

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
    FIELD(chains_in_psum),
    FIELD(transposes_by_dma),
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
