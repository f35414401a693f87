// A client, which is an instance, and its devices.
#pragma once

#include "runtime/device/instance.h"
#include "runtime/pjrt/call.h"

typedef struct PjrtClient PjrtClient;
typedef struct PjrtDevice PjrtDevice;

// One of the library's options.
typedef struct PjrtSetting {
  const char *name, *value;
} PjrtSetting;

typedef VECTOR(PjrtSetting) PjrtSettings;

struct PjrtMemory {
  const PjrtMemoryMethods *methods;
  PjrtDevice *device;
  struct PjrtNote *notes;
};

// It is also its own description.
struct PjrtDevice {
  PjrtClient *client;
  int id;
  PjrtMemory memory; // its HBM
  const char *short_text, *text, *memory_text;
};

struct PjrtClient {
  Context *context;
  atomic_int holders;
  TongaInstance *instance;
  PjrtSettings settings;
  bool demotes_f64;
  const char *version;
  int device_count;
  PjrtDevice **devices;
  PjrtMemory **memories;
  pthread_mutex_t lock; // over what its handles change
};

extern const PjrtEntry CLIENT_ENTRIES[];
extern const char MEMORY_KIND[];

// Each holder calls client_release.
PjrtClient *client_hold(PjrtClient *client);
void client_release(void *client);
PjrtDevice *client_device(Context *context, const PjrtClient *client, int64_t id);
// The client's options and then `more`. They last as long as the context.
TongaOptions *client_options(Context *context, const PjrtClient *client, const PjrtSettings *more);
