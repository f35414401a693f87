#include "isel/allocate/allocate.h"

#include <inttypes.h>

#include "isel/isel.h"

const char *describe_largest(Context *context, const Slots *slots, int position) {
  enum { SHOWN = 5 };
  Text text = text_create(context);
  bool *is_shown = NEW_ARRAY(context, bool, slots->count);
  for (int shown = 0; shown < SHOWN; shown++) {
    const Slot *largest = NULL;
    FOR_EACH (slot, *slots) {
      if (slot->first <= position && position <= slot->last && !is_shown[slot - slots->items] &&
          (!largest || slot->bytes > largest->bytes))
        largest = slot;
    }
    if (!largest)
      break;
    is_shown[largest - slots->items] = true;
    text_printf(&text, "%s%s (%" PRId64 " bytes)", shown ? ", " : "", largest->tensor->name,
                largest->bytes);
  }
  return text.data;
}

void allocate_memory(Context *context, Function *function, const CompileOptions *options) {
  Sites sites = index_sites(context, function);
  allocate_hbm(context, function, &sites, options);
  if (function->aliases.count)
    sites = index_sites(context, function);
  allocate_tiles(context, function, &sites, MEMORY_SBUF, options);
  allocate_tiles(context, function, &sites, MEMORY_PSUM, options);
  assign_queues(function, &sites);
  function->level = LEVEL_ALLOCATED;
}
