// Whether a module's sharding annotations leave work for a partitioner.
#pragma once

#include "frontend/op.h"

// Where XLA leaves the shardings of a module that it has partitioned.
#define INPUT_SHARDINGS "mhlo.spmd_parameters_shardings"
#define OUTPUT_SHARDINGS "mhlo.spmd_output_sharding"

// The number of partitions that they divide values among outside manual regions, or else 1.
int annotated_partitions(const Op *entry);
bool is_partitioned(const IrModule *module);
// Whether it was partitioned and has lost them, as convert_model.py finds of HLO text.
bool is_by_core(const IrModule *module);
