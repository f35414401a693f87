#include "sim/usage.h"

#include <stdlib.h>

#include "support/isa_table.h"

static void mark_written(const BirBlock *block, bool *is_written) {
  FOR_EACH (item, *block) {
    const BirStmt *stmt = *item;
    if (stmt->kind == BIR_LOOP) {
      mark_written(&stmt->loop.body, is_written);
    } else if (stmt->kind == BIR_WHILE) {
      mark_written(&stmt->repeat.test, is_written);
      mark_written(&stmt->repeat.body, is_written);
    } else if (stmt->kind == BIR_BRANCH) {
      mark_written(&stmt->branch.on_true, is_written);
      mark_written(&stmt->branch.on_false, is_written);
    } else {
      const IsaInstruction *isa = &stmt->instruction.isa;
      for (int i = 0; i < isa->out_count; i++)
        if (isa_output(isa, i))
          is_written[isa_output(isa, i)->tensor] = true;
    }
  }
}

bool *find_written(Context *context, const BirModule *module) {
  bool *is_written = NEW_ARRAY(context, bool, module->allocations.count);
  mark_written(&module->body, is_written);
  return is_written;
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
