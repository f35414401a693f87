#include "sim/operand.h"

#include "support/numeric.h"
#include "support/target.h"

const BoundOperand *indexed_operand(const BoundInstruction *instruction) {
  Opcode opcode = isa_of(instruction)->opcode;
  if (opcode == OPCODE_INDIRECT_LOAD)
    return &instruction->ins[0];
  return opcode == OPCODE_INDIRECT_SAVE ? &instruction->outs[0] : NULL;
}

bool reads_its_output(const BoundInstruction *instruction) {
  Opcode opcode = isa_of(instruction)->opcode;
  return opcode == OPCODE_COPY_PREDICATED || opcode == OPCODE_SCATTER_COLUMNS ||
         (opcode_is_matmul(opcode) && instruction->parameter);
}

int64_t element_count(const BoundOperand *operand) {
  int64_t count = 1;
  for (int d = 0; d < operand->rank; d++)
    count *= operand->counts[d];
  return count;
}

ByteRange operand_span(const BoundOperand *operand) {
  int64_t bytes = dtype_bytes(operand->dtype);
  ByteRange span = {operand->address, operand->address + bytes};
  for (int d = operand->space != MEMORY_HBM; d < operand->rank; d++) {
    int64_t reach = (operand->counts[d] - 1) * operand->steps[d] * bytes;
    *(reach < 0 ? &span.start : &span.end) += reach;
  }
  return span;
}

PartitionSet operand_partitions(const BoundOperand *operand) {
  if (operand->space == MEMORY_HBM)
    return 1;
  int64_t count = operand->steps[0] ? operand->counts[0] : 1;
  return ~(PartitionSet)0 >> (PARTITIONS - count) << operand->partition;
}

// Sorts the dimensions by step and merges into the run those that leave no gap.
Runs operand_runs(const BoundOperand *operand) {
  int64_t bytes = dtype_bytes(operand->dtype);
  Runs sorted = {operand->address};
  for (int d = operand->space != MEMORY_HBM; d < operand->rank; d++) {
    int64_t step = operand->steps[d] * bytes, count = operand->counts[d];
    if (step == 0 || count == 1)
      continue;
    sorted.address += min64(step, 0) * (count - 1);
    int at = sorted.rank++;
    for (; at > 0 && sorted.steps[at - 1] > abs64(step); at--) {
      sorted.steps[at] = sorted.steps[at - 1];
      sorted.counts[at] = sorted.counts[at - 1];
    }
    sorted.steps[at] = abs64(step);
    sorted.counts[at] = count;
  }
  Runs merged = {sorted.address, bytes};
  for (int d = 0; d < sorted.rank; d++) {
    if (sorted.steps[d] <= merged.run_bytes) {
      merged.run_bytes += sorted.steps[d] * (sorted.counts[d] - 1);
    } else {
      merged.steps[merged.rank] = sorted.steps[d];
      merged.counts[merged.rank++] = sorted.counts[d];
    }
  }
  return merged;
}

ByteRange runs_span(const Runs *runs, int rank, int64_t address) {
  ByteRange span = {address, address + runs->run_bytes};
  for (int d = 0; d < rank; d++)
    span.end += runs->steps[d] * (runs->counts[d] - 1);
  return span;
}
