// PJRT's buffers. Unlike the device layer's, one may be deleted while another thread uses it.
#pragma once

#include "runtime/device/buffer.h"
#include "runtime/pjrt/client.h"

enum { TOKEN_TYPE = 23 }; // among PJRT's element types

typedef struct PjrtBuffer {
  PjrtDevice *device;
  TongaBuffer *inner; // NULL for a token
  int type;           // as the caller sees it: float64, where the device has float32 in its place
  // Under the client's lock. The last user of a deleted buffer frees its memory.
  int users;
  bool is_deleted;
} PjrtBuffer;

extern const PjrtEntry BUFFER_ENTRIES[];

// PJRT's number for an element type.
int pjrt_type(DType dtype);
// With nothing inside yet. The caller destroys it.
PjrtBuffer *pjrt_buffer_create(Context *context, PjrtDevice *device, int type);
void pjrt_buffer_destroy(PjrtBuffer *buffer);
// Keeps its memory until the enclosing context_protect ends. Fails if it is deleted.
void pjrt_buffer_use(Context *context, PjrtBuffer *buffer);
// Keeps others from it, if the caller's `uses` are all that it has. It then counts as deleted.
bool pjrt_buffer_claim(PjrtBuffer *buffer, int uses);
// Takes back a claim on a buffer that was not spent.
void pjrt_buffer_restore(PjrtBuffer *buffer);
void pjrt_buffer_delete(PjrtBuffer *buffer);
