// An instance's devices, and the books of their HBM. Devices on one HBM stack share its capacity.
#pragma once

#include "runtime/handles.h"

#include <pthread.h>

typedef struct Device {
  int64_t bytes_in_use, peak_bytes, buffers, runs;
  double time_ns;
  int64_t *stack_bytes_in_use;
} Device;

struct TongaInstance {
  Context *context;
  atomic_int holders;
  const Target *target;
  int device_count, device_cores;
  pthread_mutex_t lock; // over the devices' figures
  Device *devices;
  atomic_llong versions; // how many its buffers have had
};

// Each holder calls tonga_instance_destroy.
TongaInstance *instance_hold(TongaInstance *instance);
void instance_check_device(Context *context, const TongaInstance *instance, int device);
// Adds a finished run to a device's figures.
void instance_count_run(TongaInstance *instance, int device, double time_ns);

// Room in one device's HBM. All zeros is none.
typedef struct Reservation {
  TongaInstance *instance;
  int device;
  int64_t bytes;
  bool is_buffer;
} Reservation;

// Fails, saying what `purpose` needs, if there is not that much room.
Reservation hbm_reserve(Context *context, Reservation wanted, const char *purpose);
// Takes a Reservation, and leaves it empty.
void hbm_release(void *reservation);
