// The cost formulas that the instruction table names.
#pragma once

#include "support/isa_table.h"

double matmul_cycles(const CostQuery *query);
double stream_cycles(const CostQuery *query);
double activation_cycles(const CostQuery *query);
double copy_cycles(const CostQuery *query);
double tensor_tensor_cycles(const CostQuery *query);
double scalar_tensor_tensor_cycles(const CostQuery *query);
double scan_cycles(const CostQuery *query);
double reduce_cycles(const CostQuery *query);
double partition_reduce_cycles(const CostQuery *query);
double reciprocal_cycles(const CostQuery *query);
double predicated_cycles(const CostQuery *query);
double memset_cycles(const CostQuery *query);
double fourfold_cycles(const CostQuery *query);
double aggregate_cycles(const CostQuery *query);
double seed_cycles(const CostQuery *query);
double local_gather_cycles(const CostQuery *query);
double gather_cycles(const CostQuery *query);
double top_k_cycles(const CostQuery *query);
double routine_cycles(const CostQuery *query);
double custom_op_cycles(const CostQuery *query);
