// Stands in for libFuzzer in an ordinary build: gives the target each file on the command line.
#include "tests/fuzz/fuzz.h"

#include <stdio.h>

static void replay(Context *context, void *path) {
  Bytes input = file_read(context, path);
  fprintf(stderr, "%s\n", (const char *)path);
  LLVMFuzzerTestOneInput((const uint8_t *)input.data, input.length);
}

int main(int count, char **paths) {
  Context *context = context_create();
  bool succeeded = count > 1;
  for (int i = 1; i < count; i++)
    succeeded &= context_protect(context, replay, paths[i]);
  context_destroy(context);
  return !succeeded;
}
