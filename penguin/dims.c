#include "penguin/dims.h"

#include "penguin/decompose/errors.h"

void dims_push(Builder *b, Shape *list, int64_t value) {
  if (list->rank == MAX_RANK)
    fail(b->context, b->location, NCC_TOO_MANY_AXES,
         "lowering this op needs a tensor of more than %d axes; merge adjacent axes by a reshape",
         MAX_RANK);
  list->dims[list->rank++] = value;
}

Shape dims_join(Builder *b, Shape first, Shape second) {
  for (int i = 0; i < second.rank; i++)
    dims_push(b, &first, second.dims[i]);
  return first;
}
