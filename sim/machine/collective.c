#include "sim/machine/collective.h"

#include <string.h>

#include "support/isa_table.h"
#include "support/numeric.h"

// The elements that lie together in memory from one of an operand's on.
typedef struct ElementRun {
  char *data;
  int64_t length;
} ElementRun;

static ElementRun run_at(const Memory *memory, const BoundOperand *operand, int64_t position) {
  ElementRun run = {first_element(memory, operand), 1};
  for (int d = operand->rank - 1; d >= 0; d--) {
    bool is_partition = d == 0 && operand->space != MEMORY_HBM;
    int64_t index = position % operand->counts[d];
    position /= operand->counts[d];
    run.data += index * operand->steps[d] *
                (is_partition ? memory->pitches[operand->space] : dtype_bytes(operand->dtype));
    if (d == operand->rank - 1 && operand->steps[d] == 1 && !is_partition)
      run.length = operand->counts[d] - index;
  }
  return run;
}

void collective_pack(const Memory *memory, const BoundOperand *operand, char *list) {
  int64_t bytes = dtype_bytes(operand->dtype);
  for (int64_t at = 0, count = element_count(operand); at < count;) {
    ElementRun run = run_at(memory, operand, at);
    memcpy(list + at * bytes, run.data, run.length * bytes);
    at += run.length;
  }
}

// Without the room after its end that on-chip memory has.
static HostTile list_tile(const char *list, DType dtype, int64_t length) {
  HostTile tile = tile_dense((char *)list, dtype, 1, length);
  tile.is_padded = false;
  return tile;
}

// Block by block, since a large group's lists do not fit the cache together.
static void fold(const Span *scratch, const IsaInstruction *isa, const char *const *lists,
                 int count, int64_t position, ElementRun to) {
  DType dtype = isa_output(isa, 0)->dtype;
  AluOp op = isa->attributes.collective.op;
  op = dtype == DTYPE_BOOL && op == ALU_ADD ? ALU_MAX : op;
  HostTile result = list_tile(to.data, dtype, to.length);
  float *totals = scratch->lane->blocks[0], *values = scratch->lane->blocks[1];
  FOR_EACH_BLOCK (block, scratch, 0, to.length) {
    for (int member = 0; member < count; member++) {
      HostTile list = list_tile(lists[member] + position * result.bytes, dtype, to.length);
      fetch(&block, &list, AS_FLOATS, member ? values : totals);
      if (member)
        apply_words(&block, op, totals, totals, values, block_words(&block));
    }
    put(&block, &result, AS_FLOATS, totals);
  }
}

void collective_fold(const Span *scratch, const IsaInstruction *isa, const char *const *lists,
                     int count, char *result, int64_t bytes) {
  fold(scratch, isa, lists, count, 0,
       (ElementRun){result, bytes / dtype_bytes(isa_output(isa, 0)->dtype)});
}

void collective_unpack(const Span *scratch, const Memory *memory,
                       const BoundInstruction *instruction, const char *const *lists, int count,
                       int rank) {
  const IsaInstruction *isa = isa_of(instruction);
  const CollectiveAttributes *attributes = &isa->attributes.collective;
  const BoundOperand *dst = instruction->outs;
  CollectiveKind kind = isa->opcode == OPCODE_COLLECTIVE ? attributes->kind : COLLECTIVE_PERMUTE;
  bool joins = kind == COLLECTIVE_ALL_GATHER || kind == COLLECTIVE_ALL_TO_ALL;
  bool splits = kind == COLLECTIVE_REDUCE_SCATTER || kind == COLLECTIVE_ALL_TO_ALL;
  int64_t bytes = dtype_bytes(dst->dtype), total = element_count(dst);
  int64_t row = attributes->per_partition ? total / dst->counts[0] : total;
  int64_t part = joins ? row / count : row;
  for (int64_t at = 0; at < total;) {
    ElementRun run = run_at(memory, dst, at);
    run.length = min64(run.length, part - at % part);
    int64_t position = (splits ? at / row * count + rank : at / row) * part + at % part;
    if (!count)
      memset(run.data, 0, run.length * bytes);
    else if (kind == COLLECTIVE_REDUCE_SCATTER)
      fold(scratch, isa, lists, count, position, run);
    else
      memcpy(run.data, lists[at % row / part] + position * bytes, run.length * bytes);
    at += run.length;
  }
}
