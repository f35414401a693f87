// Two rules fill bytes with NaN, and neither can change what a correct program computes:
//
// 1. Addresses are filled when any operand first spans them.
// 2. A buffer that has another's addresses finds its old values there. So the elements that it
//    reads are filled, if they are outside all that it has spanned so far.
//
// Filling a whole buffer at its first use would be wrong: semaphores order only the bytes that two
// buffers both touch, so the earlier one may still need the rest.
#include "sim/machine/unwritten.h"

#include <string.h>

#include "sim/ranges.h"
#include "support/pages.h"

// A superset of what has been touched as one allocation.
typedef struct Spanned {
  RangeSet addresses;
  PartitionSet rows;
} Spanned;

struct Unwritten {
  Context *context;
  const Memory *memory;
  Crew *crew;
  bool is_zero;                // and not NaN
  RangeSet used[MEMORY_COUNT]; // addresses that hold NaN or a value, in every partition
  Spanned *spanned;            // by allocation
};

static const BirAllocation *allocation_at(const Unwritten *self, int index) {
  return &self->memory->module->allocations.items[index];
}

static ByteRange extent_of(const BirAllocation *allocation) {
  return (ByteRange){allocation->address, allocation->address + allocation->bytes};
}

Unwritten *unwritten_create(Context *context, const Memory *memory, Crew *crew, bool is_zero) {
  int count = memory->module->allocations.count;
  Unwritten *self = NEW(context, Unwritten);
  *self =
      (Unwritten){context, memory, crew, is_zero, .spanned = NEW_ARRAY(context, Spanned, count)};
  for (int i = 0; i < count; i++) {
    const BirAllocation *allocation = allocation_at(self, i);
    if (allocation->kind != BIR_EXTERNAL_INPUT && allocation->kind != BIR_CONST)
      continue;
    ranges_add(context, &self->used[MEMORY_HBM], extent_of(allocation));
    ranges_add(context, &self->spanned[i].addresses, extent_of(allocation));
    self->spanned[i].rows = 1;
  }
  return self;
}

// All ones is NaN in every float type but those that spend negative zero on it.
static int nan_byte(DType dtype) {
  bool is_fnuz =
      dtype == DTYPE_F8E4M3FNUZ || dtype == DTYPE_F8E4M3B11FNUZ || dtype == DTYPE_F8E5M2FNUZ;
  return is_fnuz ? 0x80 : 0xFF;
}

static void fill(const Unwritten *self, int index, ByteRange range, PartitionSet rows) {
  const BirAllocation *allocation = allocation_at(self, index);
  char *start = self->memory->starts[index] + (range.start - allocation->address);
  int byte = self->is_zero ? 0 : nan_byte(allocation->dtype);
  for (int64_t row = 0; rows; row++, rows >>= 1)
    if (rows & 1)
      memset(start + row * self->memory->pitches[allocation->space], byte, range.end - range.start);
}

static bool has_spanned(const Spanned *spanned, ByteRange span, PartitionSet rows) {
  return !(rows & ~spanned->rows) && range_is_empty(ranges_first_gap(&spanned->addresses, span));
}

typedef struct FirstTouch {
  Unwritten *self;
  int allocation;
  PartitionSet rows;
  UseKind use;
  Runs runs;
} FirstTouch;

// Rule 2.
static void fill_stale_elements(const FirstTouch *touch, int rank, int64_t address) {
  const Unwritten *self = touch->self;
  const Spanned *spanned = &self->spanned[touch->allocation];
  ByteRange span = runs_span(&touch->runs, rank, address);
  if (has_spanned(spanned, span, touch->rows))
    return;
  if (rank) {
    for (int64_t i = 0; i < touch->runs.counts[rank - 1]; i++)
      fill_stale_elements(touch, rank - 1, address + i * touch->runs.steps[rank - 1]);
    return;
  }
  crew_complete_all(self->crew);
  fill(self, touch->allocation, span, touch->rows & ~spanned->rows);
  FOR_EACH_GAP (gap, &spanned->addresses, span)
    fill(self, touch->allocation, gap, touch->rows & spanned->rows);
}

static void touch_runs(const FirstTouch *touch, int rank, int64_t address) {
  Unwritten *self = touch->self;
  const BirAllocation *allocation = allocation_at(self, touch->allocation);
  bool is_hbm = allocation->space == MEMORY_HBM;
  // Whole pages of the host that the steps pass over must stay untouched.
  if (is_hbm && rank && touch->runs.steps[rank - 1] > HUGE_PAGE) {
    for (int64_t i = 0; i < touch->runs.counts[rank - 1]; i++)
      touch_runs(touch, rank - 1, address + i * touch->runs.steps[rank - 1]);
    return;
  }
  ByteRange span = runs_span(&touch->runs, rank, address);
  RangeSet *used = &self->used[allocation->space];
  // Rule 1. No pending job touches these addresses.
  if (!is_hbm || touch->use != USE_OVERWRITE || rank)
    FOR_EACH_GAP (gap, used, span)
      fill(self, touch->allocation, gap, is_hbm ? 1 : ~(PartitionSet)0);
  ranges_add(self->context, used, span);
  // An output may start with the values of the input whose place it takes.
  if (touch->use == USE_READ && allocation->kind == BIR_INTERNAL)
    fill_stale_elements(touch, rank, address);
  ranges_add(self->context, &self->spanned[touch->allocation].addresses, span);
  self->spanned[touch->allocation].rows |= touch->rows;
}

void unwritten_touch(Unwritten *self, const BoundOperand *operand, UseKind use) {
  PartitionSet rows = operand_partitions(operand);
  if (has_spanned(&self->spanned[operand->allocation], operand_span(operand), rows))
    return;
  FirstTouch touch = {self, operand->allocation, rows, use, operand_runs(operand)};
  touch_runs(&touch, touch.runs.rank, touch.runs.address);
}

void unwritten_touch_whole(Unwritten *self, int allocation) {
  const BirAllocation *whole = allocation_at(self, allocation);
  FirstTouch touch = {self, allocation, 1, USE_READ, {whole->address, whole->bytes}};
  if (whole->bytes)
    touch_runs(&touch, 0, whole->address);
}

bool unwritten_is_settled(const Unwritten *self, int allocation) {
  return has_spanned(&self->spanned[allocation], extent_of(allocation_at(self, allocation)), 1);
}
