#include "sim/usage.h"

#include <stdlib.h>

#include "support/isa_table.h"
#include "support/numeric.h"

bool *find_written(Context *context, const BirModule *module) {
  bool *is_written = NEW_ARRAY(context, bool, module->allocations.count);
  BirBlock all = bir_statements(context, &module->body);
  FOR_EACH (stmt, all) {
    const IsaInstruction *isa = &(*stmt)->instruction.isa;
    for (int i = 0; (*stmt)->kind == BIR_INSTRUCTION && i < isa->out_count; i++)
      if (isa_output(isa, i))
        is_written[isa_output(isa, i)->tensor] = true;
  }
  return is_written;
}

int64_t end_of_allocations(const BirModule *module, MemorySpace space) {
  int64_t end = 0;
  FOR_EACH (allocation, module->allocations)
    if (allocation->space == space)
      end = max64(end, allocation->address + allocation->bytes);
  return end;
}

typedef struct Extent {
  int64_t start, end;
  int allocation;
} Extent;

static int compare_extents(const void *left, const void *right) {
  const Extent *a = left, *b = right;
  return (a->start > b->start) - (a->start < b->start);
}

bool *find_overlaps(Context *context, const BirModule *module) {
  bool *overlaps = NEW_ARRAY(context, bool, module->allocations.count);
  Extent *extents = NEW_ARRAY(context, Extent, module->allocations.count);
  int count = 0;
  FOR_EACH (allocation, module->allocations)
    if (allocation->space == MEMORY_HBM && allocation->bytes)
      extents[count++] = (Extent){allocation->address, allocation->address + allocation->bytes,
                                  (int)(allocation - module->allocations.items)};
  qsort(extents, count, sizeof *extents, compare_extents);
  const Extent *furthest = extents;
  for (const Extent *extent = extents + 1; extent < extents + count; extent++) {
    if (extent->start < furthest->end)
      overlaps[extent->allocation] = overlaps[furthest->allocation] = true;
    if (extent->end > furthest->end)
      furthest = extent;
  }
  return overlaps;
}
