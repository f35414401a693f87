#include "runtime/report/host_time.h"

#include "support/numeric.h"

// Every logical core needs its own copy of an input, but one copy of an output is enough.
static int64_t copied_bytes(const Program *program, int allocation) {
  const BirAllocation *array = &program->module->allocations.items[allocation];
  if (array->is_resident)
    return 0;
  if (array->kind == BIR_EXTERNAL_OUTPUT && !array->sharding.offsets.count)
    return bir_tensor_bytes(array);
  int64_t cores = min64(program->module->cores, program->target->device_cores);
  return bir_tensor_bytes(array) * (array->is_shared ? ceil_div(cores, LOGICAL_CORE_SIZE) : cores);
}

double host_copy_ns(const Program *program) {
  int64_t bytes = 0;
  for (int i = 0; i < program->inputs.count; i++)
    bytes += copied_bytes(program, program->module->inputs.items[i]);
  for (int i = 0; i < program->outputs.count; i++)
    bytes += copied_bytes(program, program->module->outputs.items[i]);
  return (double)bytes / program->target->pcie_bytes_per_ns;
}
