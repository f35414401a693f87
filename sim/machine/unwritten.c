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

#include "sim/machine/prepare.h"
#include "sim/machine/ranges.h"
#include "support/numeric.h"
#include "support/pages.h"

typedef unsigned __int128 Rows; // a bit for each partition; HBM has one

// A superset of what has been touched as one allocation.
typedef struct Spanned {
  RangeSet addresses;
  Rows rows;
} Spanned;

struct Unwritten {
  Context *context;
  const Memory *memory;
  Crew *crew;
  RangeSet used[MEMORY_COUNT]; // addresses that hold NaN or a value, in every partition
  Spanned *spanned;            // by allocation
};

static const BirAllocation *allocation_at(const Unwritten *self, int index) {
  return &self->memory->module->allocations.items[index];
}

static Range extent_of(const BirAllocation *allocation) {
  return (Range){allocation->address, allocation->address + allocation->bytes};
}

Unwritten *unwritten_create(Context *context, const Memory *memory, Crew *crew) {
  int count = memory->module->allocations.count;
  Unwritten *self = NEW(context, Unwritten);
  *self = (Unwritten){context, memory, crew, .spanned = NEW_ARRAY(context, Spanned, count)};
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

static void fill(const Unwritten *self, int index, Range range, Rows rows) {
  const BirAllocation *allocation = allocation_at(self, index);
  char *start = self->memory->starts[index] + (range.start - allocation->address);
  for (int64_t row = 0; rows; row++, rows >>= 1)
    if (rows & 1)
      memset(start + row * self->memory->pitches[allocation->space], nan_byte(allocation->dtype),
             range.end - range.start);
}

static Rows rows_of(const BoundOperand *operand) {
  if (operand->space == MEMORY_HBM)
    return 1;
  int64_t count = operand->steps[0] ? operand->counts[0] : 1;
  return ~(Rows)0 >> (PARTITIONS - count) << operand->partition;
}

static Range span_of(const BoundOperand *operand) {
  Footprint footprint = operand_footprint(operand);
  return (Range){footprint.start, footprint.end};
}

// The outermost dimension that leaves gaps, or -1 if the elements are one run in each row.
static int gapped_dimension(const BoundOperand *operand) {
  int first = operand->space != MEMORY_HBM;
  int64_t run = 1;
  for (int d = operand->rank - 1; d >= first; d--) {
    if (operand->counts[d] > 1 && abs64(operand->steps[d]) > run) {
      while (operand->counts[first] == 1 || !operand->steps[first])
        first++;
      return first;
    }
    run += abs64(operand->steps[d]) * (operand->counts[d] - 1);
  }
  return -1;
}

static BoundOperand slice_of(const BoundOperand *operand, int dimension, int64_t index) {
  BoundOperand slice = *operand;
  slice.address += index * operand->steps[dimension] * dtype_bytes(operand->dtype);
  slice.counts[dimension] = 1;
  return slice;
}

static bool has_spanned(const Spanned *spanned, Range span, Rows rows) {
  return !(rows & ~spanned->rows) && range_is_empty(ranges_first_gap(&spanned->addresses, span));
}

// Rule 1. No pending job touches these addresses.
static void fill_new_addresses(Unwritten *self, const BoundOperand *operand, Range span, Use use) {
  RangeSet *used = &self->used[operand->space];
  bool is_hbm = operand->space == MEMORY_HBM;
  if (!is_hbm || use != USE_OVERWRITE || gapped_dimension(operand) >= 0)
    FOR_EACH_GAP (gap, used, span)
      fill(self, operand->allocation, gap, is_hbm ? 1 : ~(Rows)0);
  ranges_add(self->context, used, span);
}

// Rule 2.
static void fill_stale_elements(const Unwritten *self, const BoundOperand *operand) {
  const Spanned *spanned = &self->spanned[operand->allocation];
  Range span = span_of(operand);
  Rows rows = rows_of(operand);
  if (has_spanned(spanned, span, rows))
    return;
  int dimension = gapped_dimension(operand);
  if (dimension >= 0) {
    for (int64_t i = 0; i < operand->counts[dimension]; i++) {
      BoundOperand slice = slice_of(operand, dimension, i);
      fill_stale_elements(self, &slice);
    }
    return;
  }
  crew_complete_all(self->crew);
  fill(self, operand->allocation, span, rows & ~spanned->rows);
  FOR_EACH_GAP (gap, &spanned->addresses, span)
    fill(self, operand->allocation, gap, rows & spanned->rows);
}

// A dimension whose steps pass whole pages of the host, which must stay untouched; or -1.
static int sparse_dimension(const BoundOperand *operand) {
  for (int d = 0; d < operand->rank && operand->space == MEMORY_HBM; d++)
    if (operand->counts[d] > 1 &&
        abs64(operand->steps[d]) * dtype_bytes(operand->dtype) > HUGE_PAGE)
      return d;
  return -1;
}

void unwritten_touch(Unwritten *self, const BoundOperand *operand, Use use) {
  Spanned *spanned = &self->spanned[operand->allocation];
  Range span = span_of(operand);
  if (has_spanned(spanned, span, rows_of(operand)))
    return;
  int dimension = sparse_dimension(operand);
  if (dimension >= 0) {
    for (int64_t i = 0; i < operand->counts[dimension]; i++) {
      BoundOperand slice = slice_of(operand, dimension, i);
      unwritten_touch(self, &slice, use);
    }
    return;
  }
  fill_new_addresses(self, operand, span, use);
  // An output may start with the values of the input whose place it takes.
  if (use == USE_READ && allocation_at(self, operand->allocation)->kind == BIR_INTERNAL)
    fill_stale_elements(self, operand);
  ranges_add(self->context, &spanned->addresses, span);
  spanned->rows |= rows_of(operand);
}

void unwritten_touch_whole(Unwritten *self, int allocation) {
  const BirAllocation *whole = allocation_at(self, allocation);
  BoundOperand bytes = {OPERAND_ACCESS,
                        DTYPE_U8,
                        .allocation = allocation,
                        .space = MEMORY_HBM,
                        .address = whole->address,
                        .rank = 1,
                        .steps = {1},
                        .counts = {whole->bytes}};
  if (whole->bytes)
    unwritten_touch(self, &bytes, USE_READ);
}

bool unwritten_is_settled(const Unwritten *self, int allocation) {
  return has_spanned(&self->spanned[allocation], extent_of(allocation_at(self, allocation)), 1);
}
