// Instructions as they run, and the bytes that their operands touch.
#pragma once

#include "bircodegen/bir/bir.h"
#include "sim/ranges.h"

// An operand with its expressions evaluated and its bounds checked. Counts are positive.
typedef struct BoundOperand {
  OperandKind kind;
  DType dtype;
  uint64_t immediate;
  int allocation;
  MemorySpace space;
  int partition;
  int64_t address; // bytes to the first element: in HBM, or within each partition
  int rank;
  int64_t steps[ISA_MAX_DIMS], counts[ISA_MAX_DIMS];
} BoundOperand;

// One execution of an instruction. One with an empty operand only waits and signals, and is
// never bound.
typedef struct BoundInstruction {
  const BirStmt *stmt;
  const BoundOperand *ins, *outs; // as many as the instruction has, in one array
  int64_t parameter; // its expression attribute: a matmul's accumulate or an index pattern's base
  int core;
} BoundInstruction;

static inline const IsaInstruction *isa_of(const BoundInstruction *instruction) {
  return &instruction->stmt->instruction.isa;
}

// The HBM operand that indices move, or NULL.
const BoundOperand *indexed_operand(const BoundInstruction *instruction);
// Whether its result depends on what its first output held before.
bool reads_its_output(const BoundInstruction *instruction);

int64_t element_count(const BoundOperand *operand);
// From its lowest byte to its highest: in HBM, or within each partition.
ByteRange operand_span(const BoundOperand *operand);

typedef unsigned __int128 PartitionSet; // a bit for each; HBM has one
PartitionSet operand_partitions(const BoundOperand *operand);

// Bytes as a run that repeats along dimensions with positive steps, innermost first.
typedef struct Runs {
  int64_t address, run_bytes;
  int rank;
  int64_t steps[ISA_MAX_DIMS], counts[ISA_MAX_DIMS];
} Runs;

Runs operand_runs(const BoundOperand *operand);
// What the `rank` innermost dimensions span, if they start at `address`.
ByteRange runs_span(const Runs *runs, int rank, int64_t address);
