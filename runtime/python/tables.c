// What the Python package needs beyond tonga.h.
#include "penguin/python/python.h"
#include "runtime/pjrt/plugin.h"
#include "runtime/tonga.h"

// NOLINTNEXTLINE(readability-identifier-naming): jaxlib looks for this name
TONGA_API const PjrtTable *GetPjrtApi(void) { return pjrt_table(); }

// Fills the globals of tonga_penguin.host. False if memory is short.
TONGA_API bool tonga_fill_tables(void *dict) {
  Context *context = context_create();
  bool succeeded = context && context_protect(context, python_fill_tables, dict);
  context_destroy(context);
  return succeeded;
}
