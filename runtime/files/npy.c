// numpy's .npy format, versions 1 to 3: a magic string, a Python dict, and the elements.
#include "runtime/arrays.h"
#include "runtime/files/tensor_file.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const char MAGIC[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof MAGIC - 1, VERSION_BYTES = 2, HEADER_ALIGNMENT = 64 };

bool npy_detect(Bytes bytes) {
  return bytes.length >= MAGIC_BYTES && !memcmp(bytes.data, MAGIC, MAGIC_BYTES);
}

static const char *find_value(Context *context, const StoredArray *stored, const char *header,
                              const char *key) {
  const char *found = strstr(header, key);
  const char *colon = found ? strchr(found, ':') : NULL;
  if (!colon)
    fail_tensor_file(context, stored, "has a damaged header, without '%s'", key);
  return colon + 1 + strspn(colon + 1, " ");
}

// Returns whether the elements are big-endian.
static bool parse_descr(Context *context, StoredArray *stored, const char *value) {
  if ((*value != '\'' && *value != '"') || !value[1] || !strchr("<>|=", value[1]))
    fail_tensor_file(context, stored, "holds records; save each field as a plain array");
  const char *code = context_strndup(context, value + 2, strcspn(value + 2, "'\""));
  // ml_dtypes describes float8_e5m2 as <f1 and its other types as <V; numpy's own voids are |V.
  stored->is_void = code[0] == 'V';
  stored->is_from_ml_dtypes = stored->is_void && value[1] != '|';
  const char *lookup = stored->is_void ? context_format(context, "u%s", code + 1) : code;
  stored->array.dtype = strcmp(code, "f1") ? dtype_find(SPELLING_NPY, lookup) : DTYPE_F8E5M2;
  if (stored->array.dtype == DTYPE_NONE)
    fail_tensor_file(context, stored, "has numpy type '%s'; save an array of plain numbers", code);
  return value[1] == '>';
}

static void parse_shape(Context *context, StoredArray *stored, const char *value) {
  Shape *shape = &stored->array.shape;
  const char *at = *value == '(' ? value + 1 : "";
  while (isdigit((unsigned char)*(at += strspn(at, " ,L")))) {
    if (shape->rank == MAX_RANK)
      fail_tensor_file(context, stored, "has more than %d dimensions", MAX_RANK);
    char *end = NULL;
    shape->dims[shape->rank++] = strtoll(at, &end, 10);
    at = end;
  }
  if (*at != ')')
    fail_tensor_file(context, stored, "has a damaged shape in its header");
}

static void swap_bytes(Context *context, HostArray *array) {
  bool is_complex = dtype_is_complex(array->dtype);
  int64_t last = dtype_bytes(array->dtype) / (is_complex ? 2 : 1) - 1;
  int64_t bytes = host_array_bytes(array);
  const char *from = array->data;
  char *to = array->data = context_alloc(context, bytes, 1);
  for (int64_t i = 0; i < bytes; i++)
    to[i] = from[i ^ last];
}

static void reorder_from_fortran(Context *context, HostArray *array) {
  const Shape *shape = &array->shape;
  int64_t size = dtype_bytes(array->dtype), elements = shape_elements(shape);
  int64_t strides[MAX_RANK] = {0}, index[MAX_RANK] = {0}, offset = 0;
  for (int d = 0; d < shape->rank; d++)
    strides[d] = d ? strides[d - 1] * shape->dims[d - 1] : size;
  const char *from = array->data;
  char *to = array->data = context_alloc(context, elements, size);
  for (int64_t i = 0; i < elements; i++) {
    memcpy(to + i * size, from + offset, size);
    for (int d = shape->rank - 1; d >= 0; d--) {
      offset += strides[d];
      if (++index[d] < shape->dims[d])
        break;
      offset -= index[d] * strides[d];
      index[d] = 0;
    }
  }
}

void npy_parse(Context *context, Bytes bytes, StoredArray *stored) {
  if (!npy_detect(bytes))
    fail_tensor_file(context, stored, "is not in numpy's format; save the arrays with numpy.savez");
  size_t start = MAGIC_BYTES + VERSION_BYTES;
  size_t length_bytes = bytes.length > start && bytes.data[MAGIC_BYTES] == 1 ? 2 : 4;
  uint32_t length = 0;
  if (bytes.length >= start + length_bytes)
    memcpy(&length, bytes.data + start, length_bytes);
  start += length_bytes;
  if (bytes.length < start + length)
    fail_tensor_file(context, stored, "is cut off in its header");
  const char *header = context_strndup(context, bytes.data + start, length);
  bool is_big_endian = parse_descr(context, stored, find_value(context, stored, header, "descr"));
  parse_shape(context, stored, find_value(context, stored, header, "shape"));
  start += length;
  stored_array_attach(context, stored, (Bytes){bytes.data + start, bytes.length - start});
  if (is_big_endian)
    swap_bytes(context, &stored->array);
  if (*find_value(context, stored, header, "fortran_order") == 'T')
    reorder_from_fortran(context, &stored->array);
}

static Bytes make_header(Context *context, const HostArray *array) {
  const char *code = dtype_info(array->dtype)->names[SPELLING_NPY];
  Text text = text_create(context);
  text_puts(&text, MAGIC);
  text_append(&text, "\x01\0\0", VERSION_BYTES + sizeof(uint16_t));
  size_t start = text.length;
  text_printf(&text, "{'descr': '%c%s', 'fortran_order': False, 'shape': (", code ? '<' : '|',
              code ? code : context_format(context, "V%d", dtype_bytes(array->dtype)));
  for (int d = 0; d < array->shape.rank; d++)
    text_printf(&text, "%lld,", (long long)array->shape.dims[d]);
  text_puts(&text, ")}");
  text_printf(&text, "%*s\n", (int)(HEADER_ALIGNMENT - 1 - text.length % HEADER_ALIGNMENT), "");
  uint16_t length = text.length - start;
  memcpy(text.data + start - sizeof length, &length, sizeof length);
  return (Bytes){text.data, text.length};
}

NpyStream npy_stream(Context *context, const HostArray *array, bool widens) {
  HostArray saved = *array;
  saved.dtype = widens ? saved_type(array->dtype) : array->dtype;
  Bytes header = make_header(context, &saved);
  return (NpyStream){array, saved.dtype, header, 0, header.length + host_array_bytes(&saved)};
}

size_t npy_stream_read(NpyStream *stream, void *buffer, size_t room) {
  size_t start = stream->header.length, at = stream->position, size = dtype_bytes(stream->dtype);
  size_t left = (at < start ? start : stream->size) - at, length = left < room ? left : room;
  if (at < start) {
    memcpy(buffer, stream->header.data + at, length);
  } else if (stream->dtype != stream->array->dtype) {
    length -= length % size;
    array_convert_part(stream->array, (at - start) / size, length / size, stream->dtype, buffer);
  } else if (length) {
    memcpy(buffer, (const char *)stream->array->data + at - start, length);
  }
  stream->position += length;
  return length;
}

void npy_write(Context *context, OutputFile *file, const HostArray *array, bool widens) {
  NpyStream stream = npy_stream(context, array, widens);
  char block[1 << 16];
  for (size_t length = 0; (length = npy_stream_read(&stream, block, sizeof block));)
    output_write(context, file, block, length);
  output_close(context, file);
}
