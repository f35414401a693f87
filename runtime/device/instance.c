#include "runtime/device/instance.h"

#include "runtime/errors.h"
#include "support/numeric.h"

#include <inttypes.h>
#include <math.h>

typedef struct InstanceCall {
  ApiCall call;
  int device_count;
  TongaInstance **instance;
} InstanceCall;

static void create_instance(Context *context, void *data) {
  const InstanceCall *self = data;
  const Target *target = target_load(context, self->call.options->target);
  int64_t cores = options_lnc(context, self->call.options, target),
          limit = target_core_limit(target);
  int64_t count = self->device_count;
  if (count == TONGA_ALL_DEVICES)
    count = (target->instances ? limit : target->device_cores) / cores;
  if (count < 1 || count * cores > limit)
    fail(context, NULL, NCC_USAGE,
         "an instance of %s has 1 to %" PRId64 " such devices, not %" PRId64, target->name,
         limit / cores, count);
  TongaInstance *instance = NEW(context, TongaInstance);
  *instance = (TongaInstance){context,
                              1,
                              target,
                              (int)count,
                              (int)cores,
                              PTHREAD_MUTEX_INITIALIZER,
                              NEW_ARRAY(context, Device, count)};
  int64_t *stacks = NEW_ARRAY(context, int64_t, count);
  for (int i = 0; i < count; i++)
    instance->devices[i].stack_bytes_in_use = &stacks[i * cores / target->hbm_stack_cores];
  *self->instance = instance;
}

TongaError *tonga_instance_create(const TongaOptions *options, int device_count,
                                  TongaInstance **instance) {
  InstanceCall self = {.call.keeps_context = true, .device_count = device_count, instance};
  *instance = NULL;
  return api_invoke(create_instance, &self.call, options);
}

TongaInstance *instance_hold(TongaInstance *instance) {
  instance->holders++;
  return instance;
}

void tonga_instance_destroy(TongaInstance *instance) {
  if (instance && --instance->holders == 0)
    context_destroy(instance->context);
}

int tonga_instance_device_count(const TongaInstance *instance) { return instance->device_count; }
const char *tonga_instance_target(const TongaInstance *instance) { return instance->target->name; }

void instance_check_device(Context *context, const TongaInstance *instance, int device) {
  if (device < 0 || device >= instance->device_count)
    fail(context, NULL, NCC_USAGE, "there is no device %d; the instance has %d", device,
         instance->device_count);
}

void instance_count_run(TongaInstance *instance, int device, double time_ns) {
  pthread_mutex_lock(&instance->lock);
  instance->devices[device].runs++;
  instance->devices[device].time_ns += time_ns;
  pthread_mutex_unlock(&instance->lock);
}

// Returns the room that was free. If that is less than `bytes`, nothing changes.
static int64_t enter(const Reservation *reservation, int sign) {
  TongaInstance *instance = reservation->instance;
  Device *device = &instance->devices[reservation->device];
  int64_t bytes = sign * reservation->bytes;
  pthread_mutex_lock(&instance->lock);
  int64_t room = instance->target->hbm_bytes - *device->stack_bytes_in_use;
  if (bytes <= room) {
    *device->stack_bytes_in_use += bytes;
    device->bytes_in_use += bytes;
    device->peak_bytes = max64(device->peak_bytes, device->bytes_in_use);
    device->buffers += reservation->is_buffer ? sign : 0;
  }
  pthread_mutex_unlock(&instance->lock);
  return room;
}

Reservation hbm_reserve(Context *context, Reservation wanted, const char *purpose) {
  const Target *target = wanted.instance->target;
  int64_t room = enter(&wanted, 1);
  if (wanted.bytes > room)
    fail(context, NULL, NCC_DEVICE_FULL,
         "device %d is out of memory: %s needs %" PRId64 " bytes, and %" PRId64 " of %" PRId64
         " are free%s; delete or donate buffers, or unload programs",
         wanted.device, purpose, wanted.bytes, room, target->hbm_bytes,
         target->hbm_stack_cores > wanted.instance->device_cores ? " in the HBM that it shares"
                                                                 : "");
  return wanted;
}

void hbm_release(void *reservation) {
  Reservation *held = reservation;
  if (held->instance)
    enter(held, -1);
  *held = (Reservation){0};
}

double tonga_device_stat(TongaInstance *instance, int device, TongaDeviceStat stat) {
  if (device < 0 || device >= instance->device_count)
    return NAN;
  const Device *at = &instance->devices[device];
  int64_t limit = instance->target->hbm_bytes;
  pthread_mutex_lock(&instance->lock);
  const double figures[] = {[TONGA_BYTES_IN_USE] = (double)at->bytes_in_use,
                            [TONGA_PEAK_BYTES_IN_USE] = (double)at->peak_bytes,
                            [TONGA_BYTES_FREE] = (double)(limit - *at->stack_bytes_in_use),
                            [TONGA_BYTES_LIMIT] = (double)limit,
                            [TONGA_BUFFERS] = (double)at->buffers,
                            [TONGA_RUNS] = (double)at->runs,
                            [TONGA_TIME_NS] = at->time_ns};
  pthread_mutex_unlock(&instance->lock);
  return (unsigned)stat < COUNT_OF(figures) ? figures[stat] : NAN;
}
