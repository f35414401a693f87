// Arrays that stay in a device's HBM between runs.
#pragma once

#include "runtime/device/instance.h"

struct TongaBuffer {
  TongaInstance *instance;
  int device;
  Reservation room; // empty once it is deleted
  HostArray array;  // owns its data, which is NULL if it has no values
  TongaArray exported;
  int64_t version; // changes with its values, and is no other buffer's
};

// With neither room nor values yet. The caller destroys it.
TongaBuffer *buffer_create(Context *context, TongaInstance *instance, int device,
                           const HostArray *type);
// Gives it room in HBM and, if it is to have values, zeroed memory on the host.
void buffer_allocate(Context *context, TongaBuffer *buffer, bool has_values, const char *purpose);
// Takes the room and the memory of another of its size, which is then deleted.
void buffer_take_over(TongaBuffer *buffer, TongaBuffer *donor);
// To be called when its values have been written over.
void buffer_note_change(TongaBuffer *buffer);
void buffer_forget_values(TongaBuffer *buffer);
// Fails if it is deleted, or lacks values that are needed.
void buffer_check(Context *context, const TongaBuffer *buffer, bool needs_values,
                  const char *label);
