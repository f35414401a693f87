// The ops' costs, summed by module and by source line. Layers repeat, so no single op costs much.
#pragma once

#include "runtime/report/profile.h"
#include "support/json.h"

typedef struct CostGroup {
  const char *name;
  const char *source; // of its first op; may be NULL
  bool is_backward;
  int op_count;
  Cost cost;
} CostGroup;

typedef VECTOR(CostGroup) CostGroups; // the costliest first

// With "*" for each index, as in "layers.*.mlp". Empty if the model names no modules.
CostGroups group_by_module(Context *context, const Profile *profile);
// Ops without a line of the user's go with those of the same kind and FLOPs.
CostGroups group_by_line(Context *context, const Profile *profile);
// The time of the ops that compute gradients.
double backward_ns(const Profile *profile);

void groups_add_json(Context *context, json_t *root, const char *key, CostGroups groups);
