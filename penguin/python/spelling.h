// Names that IRWriter prints and the reader knows.
#pragma once

#include "penguin/nest.h"
#include "support/isa_table.h"

enum { PENGUIN_FORMAT_VERSION = 1 };

extern const EnumNames LEVEL_NAMES, TENSOR_KIND_NAMES, NODE_KIND_NAMES;

// The members of a Schedule other than its tiles and order. A NULL name ends the table.
typedef struct ScheduleField {
  const char *name;
  size_t offset, size; // a bool, or an integer of 32 or 64 bits
} ScheduleField;

extern const ScheduleField SCHEDULE_FIELDS[];

int64_t schedule_get(const Schedule *schedule, const ScheduleField *field);
void schedule_set(Schedule *schedule, const ScheduleField *field, int64_t value);
