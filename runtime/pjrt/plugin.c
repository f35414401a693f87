#include "runtime/pjrt/plugin.h"

#include "runtime/pjrt/buffers.h"
#include "runtime/pjrt/launch.h"
#include "runtime/pjrt/layouts.h"
#include "runtime/pjrt/loaded.h"
#include "runtime/pjrt/queries.h"

#define FUNCTION(name) ((PjrtFunction *)(name))

static const struct {
  PjrtExtension base;
  PjrtFunction *of_inputs, *of_outputs;
} SHARDINGS = {{sizeof SHARDINGS, EXTENSION_SHARDINGS},
               FUNCTION(query_input_shardings),
               FUNCTION(query_output_shardings)};

static const struct {
  PjrtExtension base;
  PjrtFunction *destroy, *serialize, *by_default, *of_buffer, *in_topology, *of_outputs, *of_inputs;
} LAYOUTS = {{sizeof LAYOUTS, EXTENSION_LAYOUTS, &SHARDINGS.base},
             FUNCTION(pjrt_do_nothing),
             FUNCTION(layout_serialize),
             FUNCTION(layout_by_default),
             FUNCTION(layout_of_buffer),
             FUNCTION(pjrt_unimplemented),
             FUNCTION(query_output_layouts),
             FUNCTION(query_input_layouts)};

// The caller's own jaxlib reads its programs back, so it need not lower them to an older StableHLO.
static PjrtNamedValue stablehlo_version;

static PjrtError *attributes(PjrtAttributesArgs *args) {
  args->items = &stablehlo_version;
  args->count = 1;
  return NULL;
}

static const PjrtEntry PLUGIN_ENTRIES[] = {
    ENTRY(SLOT_PLUGIN_INITIALIZE, pjrt_do_nothing), ENTRY(SLOT_PLUGIN_ATTRIBUTES, attributes), {0}};

static PjrtTable table = {{sizeof table, &LAYOUTS.base},
                          {sizeof(PjrtHeader) + 2 * sizeof(int)},
                          PJRT_MAJOR_VERSION,
                          PJRT_MINOR_VERSION};

static void fill_table(void) {
  static const int64_t LATEST[] = {1, 999, 0};
  static const PjrtEntry *const LISTS[] = {PLUGIN_ENTRIES, CALL_ENTRIES,   CLIENT_ENTRIES,
                                           BUFFER_ENTRIES, LOADED_ENTRIES, QUERY_ENTRIES,
                                           LAUNCH_ENTRIES};
  stablehlo_version = named_value("stablehlo_current_version", NAMED_INTEGERS, COUNT_OF(LATEST));
  stablehlo_version.integers = LATEST;
  for (int slot = 0; slot < SLOT_COUNT; slot++)
    table.functions[slot] = FUNCTION(pjrt_unimplemented);
  for (int i = 0; i < COUNT_OF(LISTS); i++)
    for (const PjrtEntry *entry = LISTS[i]; entry->function; entry++)
      table.functions[entry->slot] = entry->function;
}

const PjrtTable *pjrt_table(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, fill_table);
  return &table;
}
