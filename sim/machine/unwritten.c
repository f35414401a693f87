// Two rules fill bytes with NaN, and neither can change what a correct program computes:
//
// 1. Addresses are filled when any operand first spans them.
// 2. A buffer that has another's addresses finds its old values there. So the elements that it
//    reads are filled, if they are outside all that it has spanned so far.
//
// Filling a whole buffer at its first use would be wrong: semaphores order only the bytes that two
// buffers both touch, so the earlier one may still need the rest. Nor do they order two reads, so
// the second rule's NaNs last for one instruction, unless it writes there too.
#include "sim/machine/unwritten.h"

#include <string.h>

#include "sim/ranges.h"
#include "support/pages.h"
#include "support/text.h"

// A superset of what has been touched as one allocation.
typedef struct Spanned {
  RangeSet addresses;
  PartitionSet rows;
} Spanned;

// Another buffer's bytes, while NaNs stand in their place.
typedef struct Loan {
  char *start;
  int64_t bytes;
} Loan;

struct Unwritten {
  Context *context;
  const Memory *memory;
  Crew *crew;
  bool is_zero;                // and not NaN
  RangeSet used[MEMORY_COUNT]; // addresses that hold NaN or a value, in every partition
  Spanned *spanned;            // by allocation
  VECTOR(Loan) loans;
  Text lent; // their bytes, one after another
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
  self->lent = text_create(context);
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

static bool holds_only(const char *start, int64_t bytes, int byte) {
  return (unsigned char)*start == byte && !memcmp(start, start + 1, bytes - 1);
}

static void fill(Unwritten *self, int index, ByteRange range, PartitionSet rows, bool is_loan) {
  const BirAllocation *allocation = allocation_at(self, index);
  int byte = self->is_zero ? 0 : nan_byte(allocation->dtype);
  int64_t bytes = range.end - range.start, pitch = self->memory->pitches[allocation->space];
  for (int64_t row = 0; rows && bytes; row++, rows >>= 1) {
    char *start = self->memory->starts[index] + (range.start - allocation->address) + row * pitch;
    if (!(rows & 1) || (is_loan && holds_only(start, bytes, byte)))
      continue;
    if (is_loan) {
      PUSH(self->context, self->loans, (Loan){start, bytes});
      text_append(&self->lent, start, bytes);
    }
    memset(start, byte, bytes);
  }
}

void unwritten_repay(Unwritten *self) {
  if (self->loans.count)
    crew_complete_all(self->crew);
  while (self->loans.count) {
    Loan loan = self->loans.items[--self->loans.count];
    memcpy(loan.start, self->lent.data + (self->lent.length -= loan.bytes), loan.bytes);
  }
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
  Unwritten *self = touch->self;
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
  fill(self, touch->allocation, span, touch->rows & ~spanned->rows, touch->use == USE_READ);
  FOR_EACH_GAP (gap, &spanned->addresses, span)
    fill(self, touch->allocation, gap, touch->rows & spanned->rows, touch->use == USE_READ);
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
      fill(self, touch->allocation, gap, is_hbm ? 1 : ~(PartitionSet)0, false);
  ranges_add(self->context, used, span);
  // An output may start with the values of the input whose place it takes.
  int loans = self->loans.count;
  if (touch->use <= USE_UPDATE && allocation->kind == BIR_INTERNAL)
    fill_stale_elements(touch, rank, address);
  if (self->loans.count > loans)
    return;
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
  FirstTouch touch = {self, allocation, 1, USE_UPDATE, {whole->address, whole->bytes}};
  if (whole->bytes)
    touch_runs(&touch, 0, whole->address);
}

bool unwritten_is_settled(const Unwritten *self, int allocation) {
  return has_spanned(&self->spanned[allocation], extent_of(allocation_at(self, allocation)), 1);
}
