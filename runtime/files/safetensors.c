// The safetensors format: the length of a JSON header, the header, and the elements.
#include "runtime/files/tensor_file.h"
#include "support/json.h"

#include <string.h>

static const char *const TYPE_NAMES[DTYPE_COUNT] = {
    [DTYPE_BOOL] = "BOOL",         [DTYPE_I8] = "I8",
    [DTYPE_I16] = "I16",           [DTYPE_I32] = "I32",
    [DTYPE_I64] = "I64",           [DTYPE_U8] = "U8",
    [DTYPE_U16] = "U16",           [DTYPE_U32] = "U32",
    [DTYPE_U64] = "U64",           [DTYPE_F16] = "F16",
    [DTYPE_BF16] = "BF16",         [DTYPE_F32] = "F32",
    [DTYPE_F64] = "F64",           [DTYPE_C64] = "C64",
    [DTYPE_F8E4M3FN] = "F8_E4M3",  [DTYPE_F8E4M3FNUZ] = "F8_E4M3FNUZ",
    [DTYPE_F8E5M2] = "F8_E5M2",    [DTYPE_F8E5M2FNUZ] = "F8_E5M2FNUZ",
    [DTYPE_F8E8M0FNU] = "F8_E8M0",
};

enum { LENGTH_BYTES = sizeof(uint64_t) };

// The last byte of the length tells it from text.
bool safetensors_detect(Bytes bytes) {
  return bytes.length > LENGTH_BYTES && !memcmp(bytes.data + LENGTH_BYTES - 1, "\0{", 2);
}

static void parse_entry(Context *context, json_t *entry, Bytes data, StoredArray *stored) {
  const char *type = NULL;
  json_t *shape = NULL;
  json_int_t begin = 0, end = 0;
  if (json_unpack(entry, "{s:s, s:o, s:[II!]}", "dtype", &type, "shape", &shape, "data_offsets",
                  &begin, &end) ||
      !json_is_array(shape) || json_array_size(shape) > MAX_RANK || begin < 0 || end < begin)
    fail_tensor_file(context, stored, "has a damaged entry in the header");
  if ((size_t)end > data.length)
    fail_tensor_file(context, stored, "is cut off");
  HostArray *array = &stored->array;
  for (DType dtype = 0; dtype < DTYPE_COUNT; dtype++)
    if (TYPE_NAMES[dtype] && !strcmp(TYPE_NAMES[dtype], type))
      array->dtype = dtype;
  if (array->dtype == DTYPE_NONE)
    fail_tensor_file(context, stored, "has type %s, which Tonga does not read", type);
  array->shape.rank = (int)json_array_size(shape);
  for (int d = 0; d < array->shape.rank; d++) {
    const json_t *size = json_array_get(shape, d);
    array->shape.dims[d] = json_is_integer(size) ? json_integer_value(size) : -1;
  }
  stored_array_attach(context, stored, (Bytes){data.data + begin, end - begin});
}

void safetensors_parse(Context *context, const char *path, Bytes bytes, StoredArrays *arrays) {
  const StoredArray whole = {.path = path};
  uint64_t length = 0;
  memcpy(&length, bytes.data, LENGTH_BYTES);
  if (length > bytes.length - LENGTH_BYTES)
    fail_tensor_file(context, &whole, "is cut off in its header");
  json_error_t error;
  json_t *header = json_loadb(bytes.data + LENGTH_BYTES, length, JSON_REJECT_DUPLICATES, &error);
  if (!header)
    fail_tensor_file(context, &whole, "has a damaged header: %s", error.text);
  json_hold(context, header);
  Bytes data = {bytes.data + LENGTH_BYTES + length, bytes.length - LENGTH_BYTES - length};
  for (void *at = json_object_iter(header); at; at = json_object_iter_next(header, at)) {
    StoredArray stored = {{context_strdup(context, json_object_iter_key(at))}, path};
    if (!strcmp(stored.array.name, "__metadata__"))
      continue;
    parse_entry(context, json_object_iter_value(at), data, &stored);
    PUSH(context, *arrays, stored);
  }
}

bool checkpoint_detect(Bytes bytes) { return bytes.length && *bytes.data == '{'; }

// Appends the arrays that the index places in that file.
static void read_shard(Context *context, const char *index_path, const json_t *places,
                       const char *name, StoredArrays *arrays) {
  const char *path = path_beside(context, index_path, name);
  Bytes bytes = file_map(context, path);
  if (!safetensors_detect(bytes))
    fail_tensor_file(context, &(StoredArray){.path = path}, "is not a .safetensors file");
  StoredArrays all = {0};
  safetensors_parse(context, path, bytes, &all);
  FOR_EACH (stored, all) {
    const char *place = json_string_value(json_object_get(places, stored->array.name));
    stored->may_be_spare = true;
    if (place && !strcmp(place, name))
      PUSH(context, *arrays, *stored);
  }
}

void checkpoint_parse(Context *context, const char *path, Bytes index, StoredArrays *arrays) {
  json_t *json = json_loadb(index.data, index.length, 0, NULL);
  json_t *places = json ? json_object_get(json_hold(context, json), "weight_map") : NULL;
  if (!json_is_object(places))
    fail_tensor_file(context, &(StoredArray){.path = path},
                     "is not a checkpoint's index, which is JSON with a \"weight_map\"");
  json_t *seen = json_hold(context, json_object());
  for (void *at = json_object_iter(places); at; at = json_object_iter_next(places, at)) {
    const char *name = json_string_value(json_object_iter_value(at));
    if (!name || strchr(name, '/'))
      fail_tensor_file(context, &(StoredArray){{json_object_iter_key(at)}, path},
                       "must be placed in a file beside the index");
    if (json_object_get(seen, name))
      continue;
    json_add(context, seen, name, json_true());
    read_shard(context, path, places, name, arrays);
  }
}

void safetensors_write(Context *context, OutputFile *file, const HostArray *arrays, int count) {
  json_t *entries = json_hold(context, json_object());
  int64_t offset = 0;
  for (const HostArray *array = arrays; array < arrays + count; array++) {
    if (!TYPE_NAMES[array->dtype])
      output_fail(
          context, file,
          context_format(context, "safetensors has no %s; name it .npz", dtype_name(array->dtype)));
    int64_t end = offset + host_array_bytes(array);
    json_add(context, entries, array->name,
             json_pack("{s:s, s:o, s:[II]}", "dtype", TYPE_NAMES[array->dtype], "shape",
                       json_integers(array->shape.dims, array->shape.rank), "data_offsets",
                       (json_int_t)offset, (json_int_t)end));
    offset = end;
  }
  Text header = text_create(context);
  json_print(&header, entries, JSON_COMPACT);
  while (header.length % LENGTH_BYTES)
    text_puts(&header, " ");
  uint64_t length = header.length;
  output_write(context, file, &length, LENGTH_BYTES);
  output_write(context, file, header.data, header.length);
  for (int i = 0; i < count; i++)
    output_write(context, file, arrays[i].data, host_array_bytes(&arrays[i]));
}
