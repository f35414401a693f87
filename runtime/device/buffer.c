#include "runtime/device/buffer.h"

#include "runtime/errors.h"
#include "support/numeric.h"

#include <stdlib.h>
#include <string.h>

static void *allocate(Context *context, int64_t bytes) {
  context_reserve(context, bytes);
  void *memory = calloc(max64(bytes, 1), 1);
  if (!memory)
    fail(context, NULL, NCC_OUT_OF_HOST_MEMORY, OUT_OF_MEMORY_MESSAGE);
  return memory;
}

void buffer_note_change(TongaBuffer *buffer) { buffer->version = ++buffer->instance->versions; }

static void set_data(TongaBuffer *buffer, void *data) {
  buffer_note_change(buffer);
  buffer->array.data = data;
  buffer->exported = export_array(&buffer->array);
}

TongaBuffer *buffer_create(Context *context, TongaInstance *instance, int device,
                           const HostArray *type) {
  TongaBuffer *buffer = allocate(context, sizeof *buffer);
  *buffer =
      (TongaBuffer){instance_hold(instance), device, .array = {NULL, type->dtype, type->shape}};
  set_data(buffer, NULL);
  return buffer;
}

void buffer_allocate(Context *context, TongaBuffer *buffer, bool has_values, const char *purpose) {
  int64_t bytes = host_array_bytes(&buffer->array);
  Reservation room = {buffer->instance, buffer->device, array_stored_bytes(&buffer->array), true};
  buffer->room = hbm_reserve(context, room, purpose);
  if (has_values)
    set_data(buffer, allocate(context, bytes));
}

void buffer_take_over(TongaBuffer *buffer, TongaBuffer *donor) {
  buffer->room = donor->room;
  set_data(buffer, donor->array.data);
  donor->room = (Reservation){0};
  set_data(donor, NULL);
}

void buffer_forget_values(TongaBuffer *buffer) {
  free(buffer->array.data);
  set_data(buffer, NULL);
}

void buffer_check(Context *context, const TongaBuffer *buffer, bool needs_values,
                  const char *label) {
  if (tonga_buffer_is_deleted(buffer))
    fail(context, NULL, NCC_BAD_BUFFER, "%s has been deleted or donated", label);
  if (needs_values && !buffer->array.data)
    fail(context, NULL, NCC_BAD_BUFFER,
         "%s has no values, since it was made without data, by an estimate or in a profile "
         "without values",
         label);
}

typedef struct BufferCall {
  ApiCall call;
  TongaInstance *instance;
  int device;
  const TongaArray *array;
  TongaBuffer *buffer;
  void *destination;
} BufferCall;

static void put(Context *context, void *data) {
  BufferCall *self = data;
  instance_check_device(context, self->instance, self->device);
  HostArray array = import_array(context, self->array, "the array", false);
  int64_t bytes = host_array_bytes(&array);
  self->buffer = buffer_create(context, self->instance, self->device, &array);
  buffer_allocate(context, self->buffer, array.data || !bytes, "a buffer");
  void *copy = self->buffer->array.data;
  if (copy && array.data) {
    memcpy(copy, array.data, bytes);
    array_copy_bools(&array, copy);
  }
}

TongaError *tonga_buffer_create(TongaInstance *instance, int device, const TongaArray *array,
                                TongaBuffer **buffer) {
  BufferCall self = {.instance = instance, device, array};
  TongaError *error = api_invoke(put, &self.call, NULL);
  if (error)
    tonga_buffer_destroy(self.buffer);
  *buffer = error ? NULL : self.buffer;
  return error;
}

static void get(Context *context, void *data) {
  const BufferCall *self = data;
  const HostArray *array = &self->buffer->array;
  buffer_check(context, self->buffer, true, "the buffer");
  if (host_array_bytes(array))
    memcpy(self->destination, array->data, host_array_bytes(array));
}

TongaError *tonga_buffer_read(const TongaBuffer *buffer, void *destination) {
  return api_invoke(get, &(BufferCall){.buffer = (TongaBuffer *)buffer, destination}.call, NULL);
}

const TongaArray *tonga_buffer_array(const TongaBuffer *buffer) { return &buffer->exported; }
int tonga_buffer_device(const TongaBuffer *buffer) { return buffer->device; }
bool tonga_buffer_is_deleted(const TongaBuffer *buffer) { return !buffer->room.instance; }

void tonga_buffer_delete(TongaBuffer *buffer) {
  buffer_forget_values(buffer);
  hbm_release(&buffer->room);
}

void tonga_buffer_destroy(TongaBuffer *buffer) {
  if (!buffer)
    return;
  tonga_buffer_delete(buffer);
  tonga_instance_destroy(buffer->instance);
  free(buffer);
}
