#include "sim/machine/collective.h"

#include <math.h>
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

// Hosts differ in which NaN a sum gives.
static float combine(AluOp op, float a, float b) {
  if (op == ALU_ADD || isnan(a) || isnan(b))
    return isnan(a + b) ? NAN : a + b;
  bool is_less = a < b || (a == b && signbit(a));
  return is_less == (op == ALU_MIN) ? a : b;
}

static void widen(float *values, DType dtype, const char *elements, int64_t count) {
  if (dtype == DTYPE_F32) {
    memcpy(values, elements, count * sizeof *values);
    return;
  }
  if (dtype == DTYPE_BF16) {
    for (int64_t i = 0; i < count; i++) {
      uint16_t half = 0;
      memcpy(&half, elements + i * sizeof half, sizeof half);
      memcpy(&values[i], &(uint32_t){(uint32_t)half << 16}, sizeof *values);
    }
    return;
  }
  for (int64_t i = 0, bytes = dtype_bytes(dtype); i < count; i++)
    values[i] = (float)scalar_to_double(scalar_load(dtype, elements + i * bytes));
}

// Member by member, since a large group's lists do not fit the cache together.
static void fold(AluOp op, DType dtype, const char *const *lists, int count, int64_t position,
                 ElementRun to) {
  enum { BLOCK = 1024 };
  int64_t bytes = dtype_bytes(dtype);
  float totals[BLOCK], values[BLOCK];
  for (int64_t first = 0; first < to.length; first += BLOCK) {
    int64_t length = min64(BLOCK, to.length - first), offset = (position + first) * bytes;
    widen(totals, dtype, lists[0] + offset, length);
    for (int member = 1; member < count; member++) {
      widen(values, dtype, lists[member] + offset, length);
      for (int64_t i = 0; i < length; i++)
        totals[i] = combine(op, totals[i], values[i]);
    }
    for (int64_t i = 0; i < length; i++)
      scalar_store(scalar_from_double(dtype, totals[i]), to.data + (first + i) * bytes);
  }
}

void collective_fold(const IsaInstruction *isa, const char *const *lists, int count, char *result,
                     int64_t bytes) {
  DType dtype = isa_output(isa, 0)->dtype;
  fold(isa->attributes.collective.op, dtype, lists, count, 0,
       (ElementRun){result, bytes / dtype_bytes(dtype)});
}

void collective_unpack(const Memory *memory, const BoundInstruction *instruction,
                       const char *const *lists, int count, int rank) {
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
    else if (collective_reduces(kind))
      fold(attributes->op, dst->dtype, lists, count, position, run);
    else
      memcpy(run.data, lists[at % row / part] + position * bytes, run.length * bytes);
    at += run.length;
  }
}
