// .npy, .npz and .safetensors files, down to the last element.
#include "tests/fuzz/fuzz.h"

void fuzz(Context *context, Bytes input) {
  StoredArrays arrays = {0};
  tensor_file_read(context, fuzz_file(context, input), &arrays);
  Text text = text_create(context);
  FOR_EACH (stored, arrays) {
    context_copy(context, stored->array.data, host_array_bytes(&stored->array), 1);
    array_print(&text, &stored->array);
  }
}
