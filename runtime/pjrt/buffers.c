#include "runtime/pjrt/buffers.h"

#include "runtime/errors.h"

#include <stdlib.h>
#include <string.h>

// In PJRT's order, by numpy's and ml_dtypes' names.
static const char *const TYPE_NAMES[] = {"invalid",
                                         "bool",
                                         "int8",
                                         "int16",
                                         "int32",
                                         "int64",
                                         "uint8",
                                         "uint16",
                                         "uint32",
                                         "uint64",
                                         "float16",
                                         "float32",
                                         "float64",
                                         "bfloat16",
                                         "complex64",
                                         "complex128",
                                         "float8_e5m2",
                                         "float8_e4m3fn",
                                         "float8_e4m3b11fnuz",
                                         "float8_e5m2fnuz",
                                         "float8_e4m3fnuz",
                                         "int4",
                                         "uint4",
                                         "token",
                                         "int2",
                                         "uint2",
                                         "float8_e4m3",
                                         "float8_e3m4",
                                         "float8_e8m0fnu",
                                         "float4_e2m1fn",
                                         "int1",
                                         "uint1"};

int pjrt_type(DType dtype) {
  int type = COUNT_OF(TYPE_NAMES) - 1;
  while (type && strcmp(TYPE_NAMES[type], dtype_name(dtype)) != 0)
    type--;
  return type;
}

static const char *type_name(int type) {
  return type >= 0 && type < COUNT_OF(TYPE_NAMES) ? TYPE_NAMES[type] : "unknown";
}

PjrtBuffer *pjrt_buffer_create(Context *context, PjrtDevice *device, int type) {
  PjrtBuffer *buffer = malloc(sizeof *buffer);
  if (!buffer)
    fail(context, NULL, NCC_OUT_OF_HOST_MEMORY, OUT_OF_MEMORY_MESSAGE);
  *buffer = (PjrtBuffer){device, .type = type};
  client_hold(device->client);
  return buffer;
}

void pjrt_buffer_destroy(PjrtBuffer *buffer) {
  if (!buffer)
    return;
  tonga_buffer_destroy(buffer->inner);
  client_release(buffer->device->client);
  free(buffer);
}

static void lock(const PjrtBuffer *buffer) { pthread_mutex_lock(&buffer->device->client->lock); }

static void unlock(PjrtBuffer *buffer) {
  if (buffer->is_deleted && !buffer->users && buffer->inner)
    tonga_buffer_delete(buffer->inner);
  pthread_mutex_unlock(&buffer->device->client->lock);
}

static void end_use(void *data) {
  PjrtBuffer *buffer = data;
  lock(buffer);
  buffer->users--;
  unlock(buffer);
}

void pjrt_buffer_use(Context *context, PjrtBuffer *buffer) {
  lock(buffer);
  buffer->users++;
  bool is_deleted = buffer->is_deleted;
  unlock(buffer);
  context_defer(context, end_use, buffer);
  if (is_deleted)
    fail(context, NULL, NCC_BAD_BUFFER, "the buffer has been deleted or donated");
}

bool pjrt_buffer_claim(PjrtBuffer *buffer, int uses) {
  lock(buffer);
  bool is_alone = buffer->users == uses && !buffer->is_deleted;
  buffer->is_deleted |= is_alone;
  unlock(buffer);
  return is_alone;
}

static void set_deleted(PjrtBuffer *buffer, bool is_deleted) {
  lock(buffer);
  buffer->is_deleted = is_deleted;
  unlock(buffer);
}

void pjrt_buffer_restore(PjrtBuffer *buffer) { set_deleted(buffer, false); }
void pjrt_buffer_delete(PjrtBuffer *buffer) { set_deleted(buffer, true); }

static void check_layout(Context *context, const PjrtLayout *layout) {
  bool is_row_major = !layout || (!layout->is_by_strides && !layout->tile_count);
  for (size_t i = 0; layout && is_row_major && i < layout->rank; i++)
    is_row_major = layout->minor_to_major[i] == (int64_t)(layout->rank - 1 - i);
  if (!is_row_major)
    fail(context, NULL, NCC_USAGE, "arrays on Tonga's devices are row-major; ask for no layout");
}

// Returns where the dense copy ends.
static char *copy_strided(char *to, const char *from, const int64_t *shape, const int64_t *strides,
                          size_t rank, int64_t bytes) {
  for (; rank && (strides[rank - 1] == bytes || shape[rank - 1] == 1); rank--)
    bytes *= shape[rank - 1];
  if (!rank)
    return mempcpy(to, from, bytes);
  for (int64_t i = 0; i < *shape; i++)
    to = copy_strided(to, from + i * *strides, shape + 1, strides + 1, rank - 1, bytes);
  return to;
}

static void copy_from_host(const PjrtPutArgs *args, const HostArray *array) {
  if (args->stride_count)
    copy_strided(array->data, args->data, args->shape, args->strides, args->rank,
                 dtype_bytes(array->dtype));
  else
    memcpy(array->data, args->data, host_array_bytes(array));
  array_copy_bools(array, array->data);
}

static void convert_into(const HostArray *to, const HostArray *from) {
  HostArray real = array_as_real(from);
  array_convert_part(&real, 0, shape_elements(&real.shape), array_as_real(to).dtype, to->data);
}

static DType demoted(DType dtype) {
  return dtype == DTYPE_F64 ? DTYPE_F32 : dtype == DTYPE_C128 ? DTYPE_C64 : dtype;
}

static void put_array(Context *context, void *data) {
  PjrtPutArgs *args = data;
  PjrtDevice *device = args->device ? args->device : args->memory->device;
  PjrtBuffer *buffer = args->buffer = pjrt_buffer_create(context, device, args->type);
  if (args->type == TOKEN_TYPE)
    return;
  check_layout(context, args->layout);
  TongaArray type = {NULL, type_name(args->type), (int)args->rank, args->shape};
  HostArray given = import_array(context, &type, "the array", false), stored = given;
  stored.dtype = device->client->demotes_f64 ? demoted(given.dtype) : given.dtype;
  buffer->inner = buffer_create(context, device->client->instance, device->id, &stored);
  buffer_allocate(context, buffer->inner, true, "an array");
  if (!host_array_bytes(&given))
    return;
  bool converts = stored.dtype != given.dtype;
  given.data =
      converts ? context_alloc(context, host_array_bytes(&given), 1) : buffer->inner->array.data;
  copy_from_host(args, &given);
  if (converts)
    convert_into(&buffer->inner->array, &given);
}

// The body leaves its new buffer in `made`, even if it then fails.
static PjrtError *make_buffer(void (*body)(Context *, void *), void *args, void **made) {
  *made = NULL;
  PjrtError *error = pjrt_invoke(body, args);
  if (error)
    pjrt_buffer_destroy(*made);
  return error;
}

static PjrtError *put(PjrtPutArgs *args) {
  args->copied_event = &READY_EVENT;
  return make_buffer(put_array, args, &args->buffer);
}

static void get_array(Context *context, void *data) {
  PjrtGetArgs *args = data;
  PjrtBuffer *buffer = args->buffer;
  pjrt_buffer_use(context, buffer);
  check_layout(context, args->layout);
  if (!buffer->inner)
    return;
  const HostArray *stored = &buffer->inner->array;
  HostArray wanted = {NULL, dtype_find(SPELLING_PENGUIN, type_name(buffer->type)), stored->shape,
                      args->destination};
  size_t size = host_array_bytes(&wanted);
  if (args->destination && args->size < size)
    fail(context, NULL, NCC_USAGE, "the array needs %zu bytes, not %zu", size, args->size);
  args->size = size;
  if (!args->destination || !size)
    return;
  buffer_check(context, buffer->inner, true, "the array");
  if (wanted.dtype == stored->dtype)
    memcpy(wanted.data, stored->data, size);
  else
    convert_into(&wanted, stored);
}

static PjrtError *get(PjrtGetArgs *args) {
  args->copied_event = &READY_EVENT;
  return pjrt_invoke(get_array, args);
}

static void copy_array(Context *context, void *data) {
  PjrtCopyArgs *args = data;
  PjrtBuffer *source = args->buffer;
  PjrtDevice *device = args->place;
  pjrt_buffer_use(context, source);
  PjrtBuffer *copy = args->copy = pjrt_buffer_create(context, device, source->type);
  if (source->inner)
    pjrt_check(context, tonga_buffer_create(device->client->instance, device->id,
                                            tonga_buffer_array(source->inner), &copy->inner));
}

static PjrtError *copy_to_device(PjrtCopyArgs *args) {
  return make_buffer(copy_array, args, &args->copy);
}

static PjrtError *copy_to_memory(PjrtCopyArgs *args) {
  PjrtCopyArgs to_device = {args->header, args->buffer, ((PjrtMemory *)args->place)->device};
  PjrtError *error = copy_to_device(&to_device);
  args->copy = to_device.copy;
  return error;
}

static PjrtError *destroy(PjrtHandleArgs *args) {
  pjrt_buffer_destroy(args->handle);
  return NULL;
}

static PjrtError *free_memory(PjrtHandleArgs *args) {
  pjrt_buffer_delete(args->handle);
  return NULL;
}

static PjrtError *is_deleted(PjrtValueArgs *args) {
  PjrtBuffer *buffer = args->handle;
  lock(buffer);
  args->flag = buffer->is_deleted;
  unlock(buffer);
  return NULL;
}

static PjrtError *element_type(PjrtValueArgs *args) {
  args->number = ((const PjrtBuffer *)args->handle)->type;
  return NULL;
}

static PjrtError *shape(PjrtListArgs *args) {
  const TongaBuffer *inner = ((const PjrtBuffer *)args->handle)->inner;
  return answer_list(args, inner ? inner->array.shape.dims : NULL,
                     inner ? inner->array.shape.rank : 0);
}

static PjrtError *no_axes(PjrtListArgs *args) { return answer_list(args, NULL, 0); }

static PjrtError *size_in_bytes(PjrtValueArgs *args) {
  const TongaBuffer *inner = ((const PjrtBuffer *)args->handle)->inner;
  args->count = inner ? array_stored_bytes(&inner->array) : 0;
  return NULL;
}

// What it has in place of an address in HBM, and hands on when it is donated.
static PjrtError *address(PjrtValueArgs *args) {
  const TongaBuffer *inner = ((const PjrtBuffer *)args->handle)->inner;
  args->pointer = inner ? inner->array.data : NULL;
  return NULL;
}

static PjrtError *its_device(PjrtValueArgs *args) {
  args->pointer = ((const PjrtBuffer *)args->handle)->device;
  return NULL;
}

static PjrtError *its_memory(PjrtValueArgs *args) {
  args->pointer = &((const PjrtBuffer *)args->handle)->device->memory;
  return NULL;
}

static PjrtError *is_on_cpu(PjrtValueArgs *args) {
  args->flag = false;
  return NULL;
}

static PjrtError *ready_event(PjrtValueArgs *args) {
  args->pointer = &READY_EVENT;
  return NULL;
}

const PjrtEntry BUFFER_ENTRIES[] = {
    ENTRY(SLOT_CLIENT_PUT, put),
    ENTRY(SLOT_BUFFER_GET, get),
    ENTRY(SLOT_BUFFER_COPY_TO_DEVICE, copy_to_device),
    ENTRY(SLOT_BUFFER_COPY_TO_MEMORY, copy_to_memory),
    ENTRY(SLOT_BUFFER_DESTROY, destroy),
    ENTRY(SLOT_BUFFER_DELETE, free_memory),
    ENTRY(SLOT_BUFFER_IS_DELETED, is_deleted),
    ENTRY(SLOT_BUFFER_TYPE, element_type),
    ENTRY(SLOT_BUFFER_SHAPE, shape),
    ENTRY(SLOT_BUFFER_UNPADDED_SHAPE, shape),
    ENTRY(SLOT_BUFFER_DYNAMIC_AXES, no_axes),
    ENTRY(SLOT_BUFFER_BYTES, size_in_bytes),
    ENTRY(SLOT_BUFFER_ADDRESS, address),
    ENTRY(SLOT_BUFFER_DEVICE, its_device),
    ENTRY(SLOT_BUFFER_MEMORY, its_memory),
    ENTRY(SLOT_BUFFER_IS_ON_CPU, is_on_cpu),
    ENTRY(SLOT_BUFFER_READY_EVENT, ready_event),
    {0},
};
