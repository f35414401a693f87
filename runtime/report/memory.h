// What a program holds in one device's HBM, along the program's order.
#pragma once

#include "runtime/driver.h"
#include "support/json.h"

typedef enum HbmRole {
  HBM_INPUTS,
  HBM_OUTPUTS, // but those that take a donated input's place
  HBM_CONSTANTS,
  HBM_PREPARED, // by the load part
  HBM_SCRATCH,
  HBM_ROLES
} HbmRole;

enum { LARGEST_TENSORS = 8 };

// It points into the program.
typedef struct HbmTensor {
  const BirAllocation *allocation;
  const Location *writer; // of scratch
  HbmRole role;
  int64_t bytes;
} HbmTensor;

typedef struct HbmPeak {
  int64_t bytes, capacity;
  int64_t by_role[HBM_ROLES];
  HbmTensor largest[LARGEST_TENSORS]; // those live at the peak; the rest have no allocation
} HbmPeak;

typedef struct HbmUse {
  HbmPeak peak;
  const int64_t *live_bytes; // by the id of an instruction
} HbmUse;

HbmUse hbm_use(Context *context, const Program *program);
// Such as "3.2 GiB of 16.00 GiB: 2 GiB inputs, 1.2 GiB scratch".
const char *hbm_peak_text(Context *context, const HbmPeak *peak);
void hbm_peak_add_json(Context *context, json_t *root, const HbmPeak *peak);
