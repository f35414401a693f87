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
