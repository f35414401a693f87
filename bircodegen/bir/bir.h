// BIR: allocated engine instructions in structured loops, ordered only by semaphores.
//
// Every engine and DMA queue walks the same control flow with its own axes and registers, and
// runs the instructions that name it.
#pragma once

#include "support/isa.h"
#include "support/shape.h"

typedef AffineAxis BirAxis; // ids are dense, from 0
typedef AffineExpr BirQuasiAffineExpr;
typedef AffinePredicate BirAffinePredicate;

typedef enum BirAllocationKind {
  BIR_INTERNAL,
  BIR_EXTERNAL_INPUT,
  BIR_EXTERNAL_OUTPUT,
  BIR_CONST
} BirAllocationKind;

// An input or output of which each core holds one block. Without offsets, each holds all of it.
typedef struct BirSharding {
  Shape shape;             // of the host's array, which may have more leading dimensions
  VECTOR(int64_t) offsets; // by core: the position in that array of its block's first element
} BirSharding;

typedef struct BirAllocation {
  const char *name;
  BirAllocationKind kind;
  DType dtype;
  Shape shape;
  MemorySpace space;
  int64_t address; // bytes: in HBM, or within each partition
  int64_t bytes;   // likewise, over all of a rotating tensor's buffers
  int partitions;
  const void *data; // a constant's elements; NULL if the model elided them
  int alias;        // for an output: the position of the donated input whose place it takes, or -1
  BirSharding sharding;
  bool is_shared;   // in HBM: cores 2k and 2k + 1 have one copy between them
  bool is_resident; // it stays on the device between calls: a weight, a donated input or its heir
  // If its bytes are packed rows of a narrower type (support/sub_byte.h): that, and their length.
  DType packed_dtype;
  int64_t packed_length;
} BirAllocation;

// Of its tensor, without padding or further buffers.
static inline int64_t bir_tensor_bytes(const BirAllocation *allocation) {
  return shape_elements(&allocation->shape) * dtype_bytes(allocation->dtype);
}

// One core's part of an input or output, as the host sees it.
static inline HostArray bir_block_array(const BirAllocation *allocation, void *data) {
  HostArray block = {allocation->name, allocation->dtype, allocation->shape, data};
  if (allocation->packed_dtype)
    block.dtype = allocation->packed_dtype;
  if (allocation->packed_dtype && block.shape.rank)
    block.shape.dims[block.shape.rank - 1] = allocation->packed_length;
  return block;
}

// Blocks until semaphore >= value.
typedef struct BirWait {
  const BirQuasiAffineExpr *semaphore, *value;
} BirWait;

// Added on completion. For a DMA, each of the 16 engines adds `value` as it finishes its share.
typedef struct BirUpdate {
  const BirQuasiAffineExpr *semaphore, *value;
} BirUpdate;

typedef struct BirStmt BirStmt;
typedef VECTOR(BirStmt *) BirBlock;

// Why the waits are there. The simulator does not enforce these.
typedef struct BirDependency {
  const BirStmt *producer;
  EdgeKind kind;
} BirDependency;

typedef struct BirInstruction {
  IsaInstruction isa;
  VECTOR(BirWait) waits;
  BirUpdate update; // none if its semaphore is NULL
  VECTOR(BirDependency) dependencies;
} BirInstruction;

typedef struct BirLoop {
  const BirAxis *axis;
  BirBlock body;
} BirLoop;

// Runs `test`, leaves if `condition` fails, runs `body`, and repeats.
typedef struct BirWhile {
  BirBlock test;
  BirAffinePredicate condition;
  BirBlock body;
  int64_t expected_trips;   // what an estimate uses; negative if unknown
  bool expects_even_groups; // those are not its most trips, but a ragged dot's on even groups
} BirWhile;

typedef struct BirBranch {
  BirAffinePredicate condition;
  BirBlock on_true, on_false;
  bool is_rare; // `on_true` is a slow path, which an estimate leaves out
} BirBranch;

typedef enum BirStmtKind { BIR_INSTRUCTION, BIR_LOOP, BIR_WHILE, BIR_BRANCH } BirStmtKind;

struct BirStmt {
  BirStmtKind kind;
  int id; // dense, from 0; its name is I-<id>
  const Location *location;
  int scope; // the fused op that it belongs to, from 1, or 0. Only reports use it.
  union {
    BirInstruction instruction;
    BirLoop loop;
    BirWhile repeat;
    BirBranch branch;
  };
};

// A control statement's blocks in order, and then NULL.
BirBlock *bir_block(const BirStmt *stmt, int index);
// Every statement in a block, at any depth, each before those inside it.
BirBlock bir_statements(Context *context, const BirBlock *block);
// A bit for each register that decides a control statement's path.
uint64_t bir_deciding_registers(const BirStmt *stmt);

typedef struct BirModule {
  const char *name;
  const char *target_spec; // as Target.spec
  int generation;
  int cores;        // each runs the same program
  bool has_kernels; // some of it was written by hand, in NKI
  VECTOR(BirAllocation) allocations;
  VECTOR(int) inputs;
  VECTOR(int) outputs;
  BirBlock body;
  int axis_count, stmt_count;
  // What runs once, before any call, or NULL. It has this one's first inputs, and gives the rest.
  const struct BirModule *load;
} BirModule;

// How many of its inputs the caller gives.
static inline int bir_given_inputs(const BirModule *module) {
  return module->load ? module->load->inputs.count : module->inputs.count;
}

// Fails, naming the instruction, if the module breaks a rule of the instruction table or target.
void bir_verify(Context *context, const BirModule *module, const Target *target);
// One self-contained document, constants included.
void bir_write_json(Text *text, const BirModule *module);
BirModule *bir_read_json(Context *context, const char *path, const char *json, size_t length);
