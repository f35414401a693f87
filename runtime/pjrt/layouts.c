#include "runtime/pjrt/layouts.h"

#include "runtime/pjrt/buffers.h"

#include <stdio.h>
#include <string.h>

static char layouts[MAX_RANK + 1][sizeof "{}" + sizeof "99" * MAX_RANK];

static void spell_layouts(void) {
  for (int rank = 0; rank <= MAX_RANK; rank++) {
    char *at = stpcpy(layouts[rank], "{");
    for (int axis = rank - 1; axis >= 0; axis--)
      at += snprintf(at, sizeof "99,", axis ? "%d," : "%d", axis);
    *at = '}';
  }
}

const char *row_major_layout(size_t rank) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, spell_layouts);
  return layouts[rank];
}

PjrtError *layout_serialize(PjrtLentArgs *args) {
  return answer_lent(args, args->handle, strlen(args->handle));
}

static void find_default(Context *context, void *data) {
  PjrtDefaultLayoutArgs *args = data;
  import_array(context, &(TongaArray){NULL, "bool", (int)args->rank, args->shape}, "the array",
               false);
  args->layout = row_major_layout(args->rank);
}

PjrtError *layout_by_default(PjrtDefaultLayoutArgs *args) {
  return pjrt_invoke(find_default, args);
}

PjrtError *layout_of_buffer(PjrtValueArgs *args) {
  const TongaBuffer *inner = ((const PjrtBuffer *)args->handle)->inner;
  args->pointer = row_major_layout(inner ? inner->array.shape.rank : 0);
  return NULL;
}
