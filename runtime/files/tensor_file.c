#include "runtime/files/tensor_file.h"

#include "runtime/arrays.h"
#include "runtime/errors.h"

void fail_tensor_file(Context *context, const StoredArray *stored, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *problem = context_vformat(context, format, arguments);
  va_end(arguments);
  const char *name = stored->array.name;
  fail(context, &(Location){stored->path}, NCC_BAD_TENSOR_FILE, "%s %s",
       name ? context_format(context, "array '%s'", name) : "this file", problem);
}

void stored_array_attach(Context *context, StoredArray *stored, Bytes data) {
  HostArray *array = &stored->array;
  int64_t bytes = array_checked_bytes(array);
  if (bytes < 0)
    fail_tensor_file(context, stored, "has an impossible shape");
  if ((size_t)bytes != data.length)
    fail_tensor_file(context, stored, "is %s: %s takes %lld bytes, but there are %zu",
                     (size_t)bytes > data.length ? "cut off" : "too long",
                     array_type_text(context, array), (long long)bytes, data.length);
  bool is_aligned = (uintptr_t)data.data % dtype_bytes(array->dtype) == 0;
  array->data = is_aligned ? (void *)data.data : context_copy(context, data.data, bytes, 1);
  array_normalize_bools(context, array);
}

void tensor_file_read(Context *context, const char *path, StoredArrays *arrays) {
  Bytes bytes = file_map(context, path);
  StoredArray stored = {.path = path};
  if (npy_detect(bytes)) {
    npy_parse(context, bytes, &stored);
    PUSH(context, *arrays, stored);
  } else if (safetensors_detect(bytes)) {
    safetensors_parse(context, path, bytes, arrays);
  } else if (zip_detect(bytes)) {
    npz_parse(context, path, bytes, arrays);
  } else if (checkpoint_detect(bytes)) {
    checkpoint_parse(context, path, bytes, arrays);
  } else {
    fail_tensor_file(context, &stored,
                     "is not a .npy, .npz or .safetensors file; save the arrays with numpy.savez");
  }
}

void tensor_file_write(Context *context, OutputFile *file, const HostArray *arrays, int count) {
  if (path_has_suffix(file->path, ".safetensors"))
    safetensors_write(context, file, arrays, count);
  else if (!path_has_suffix(file->path, ".npy"))
    npz_write(context, file, arrays, count);
  else if (count == 1)
    npy_write(context, file, arrays, true);
  else
    output_fail(
        context, file,
        context_format(context, "a .npy file holds one array, not %d; name it .npz", count));
}
