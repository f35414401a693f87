#include "runtime/pjrt/client.h"

#include "runtime/errors.h"
#include "runtime/pjrt/package.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

const char MEMORY_KIND[] = "device";

// Two options are the plugin's own: the count of devices, and what tells this build and these
// options from others. JAX's cache of compiled programs has that in its keys.
static const OptionInfo DEVICES_OPTION = {"devices", .kind = OPTION_INTEGER};
static const char BUILD_OPTION[] = "build";

typedef struct PjrtNote {
  const void *key;
  void *value;
  void (*destroy)(void *);
  struct PjrtNote *next;
} PjrtNote;

static void *get_note(PjrtMemory *memory, const void *key) {
  pthread_mutex_lock(&memory->device->client->lock);
  const PjrtNote *note = memory->notes;
  while (note && note->key != key)
    note = note->next;
  pthread_mutex_unlock(&memory->device->client->lock);
  return note ? note->value : NULL;
}

// The latest of a key hides the others. There is no way to report that memory is short.
static void set_note(PjrtMemory *memory, const void *key, void *value, void (*destroy)(void *)) {
  PjrtNote *note = malloc(sizeof *note);
  if (!note)
    return;
  pthread_mutex_lock(&memory->device->client->lock);
  *note = (PjrtNote){key, value, destroy, memory->notes};
  memory->notes = note;
  pthread_mutex_unlock(&memory->device->client->lock);
}

static void destroy_notes(void *memory) {
  for (PjrtNote *note = ((PjrtMemory *)memory)->notes, *next = NULL; note; note = next) {
    next = note->next;
    if (note->destroy)
      note->destroy(note->value);
    free(note);
  }
}

static const PjrtMemoryMethods MEMORY_METHODS = {
    {sizeof MEMORY_METHODS}, sizeof(void *), get_note, set_note};

PjrtClient *client_hold(PjrtClient *client) {
  client->holders++;
  return client;
}

void client_release(void *client) {
  PjrtClient *held = client;
  if (held && --held->holders == 0)
    context_destroy(held->context);
}

PjrtDevice *client_device(Context *context, const PjrtClient *client, int64_t id) {
  instance_check_device(context, client->instance, id == (int)id ? (int)id : -1);
  return client->devices[id];
}

static void release_options(void *options) { tonga_options_destroy(options); }
static void release_instance(void *instance) { tonga_instance_destroy(instance); }

TongaOptions *client_options(Context *context, const PjrtClient *client, const PjrtSettings *more) {
  TongaOptions *options = NULL;
  pjrt_check(context, tonga_options_create(&options));
  context_own(context, release_options, options);
  FOR_EACH (setting, client->settings)
    pjrt_check(context, tonga_options_set(options, setting->name, setting->value));
  FOR_EACH (setting, *more)
    pjrt_check(context, tonga_options_set(options, setting->name, setting->value));
  package_listen(options);
  return options;
}

static void take_settings(Context *context, PjrtClient *client, const PjrtCreateArgs *args) {
  const char *build = "";
  int64_t count = TONGA_ALL_DEVICES;
  for (size_t i = 0; i < args->option_count; i++) {
    const PjrtNamedValue *at = &args->options[i];
    const char *name = context_strndup(context, at->name, at->name_length);
    if (at->kind != NAMED_STRING)
      fail(context, NULL, NCC_USAGE, "the value of the option '%s' must be a string", name);
    const char *value = context_strndup(context, at->string, at->count);
    if (!strcmp(name, BUILD_OPTION))
      build = value;
    else if (!strcmp(name, DEVICES_OPTION.name))
      option_store(context, &DEVICES_OPTION, &count, value);
    else
      PUSH(context, client->settings, (PjrtSetting){name, value});
  }
  client->device_count = count < INT_MAX ? (int)count : INT_MAX;
  client->version = context_format(context, "Tonga %s (%s)", tonga_version(), build);
}

static void add_devices(Context *context, PjrtClient *client) {
  client->device_count = tonga_instance_device_count(client->instance);
  client->devices = NEW_ARRAY(context, PjrtDevice *, client->device_count);
  client->memories = NEW_ARRAY(context, PjrtMemory *, client->device_count);
  for (int id = 0; id < client->device_count; id++) {
    PjrtDevice *device = client->devices[id] = NEW(context, PjrtDevice);
    *device = (PjrtDevice){client,
                           id,
                           {&MEMORY_METHODS, device},
                           context_format(context, "tonga:%d", id),
                           context_format(context, "TongaDevice(id=%d)", id),
                           context_format(context, "TongaMemory(id=%d)", id)};
    client->memories[id] = &device->memory;
    context_own(context, destroy_notes, &device->memory);
  }
}

static void create_client(Context *context, void *data) {
  PjrtCreateArgs *args = data;
  if (args->header.size < sizeof *args)
    fail(context, NULL, NCC_USAGE, "the caller's PJRT is older than the plugin's, which is %d.%d",
         PJRT_MAJOR_VERSION, PJRT_MINOR_VERSION);
  PjrtClient *client = NEW(context, PjrtClient);
  *client = (PjrtClient){context, 1, .lock = PTHREAD_MUTEX_INITIALIZER};
  take_settings(context, client, args);
  const TongaOptions *options = client_options(context, client, &(PjrtSettings){0});
  client->demotes_f64 = import_options(options)->demote_f64;
  pjrt_check(context, tonga_instance_create(options, client->device_count, &client->instance));
  context_own(context, release_instance, client->instance);
  client->version =
      context_format(context, "%s for %s", client->version, client->instance->target->spec);
  add_devices(context, client);
  args->client = client;
}

static PjrtError *create(PjrtCreateArgs *args) { return pjrt_construct(create_client, args); }

static PjrtError *destroy(PjrtHandleArgs *args) {
  client_release(args->handle);
  return NULL;
}

static PjrtError *platform(PjrtListArgs *args) { return answer_text(args, "tonga"); }

static PjrtError *version(PjrtListArgs *args) {
  return answer_text(args, ((const PjrtClient *)args->handle)->version);
}

static PjrtError *devices(PjrtListArgs *args) {
  const PjrtClient *client = args->handle;
  return answer_list(args, (const void *)client->devices, client->device_count);
}

static PjrtError *memories(PjrtListArgs *args) {
  const PjrtClient *client = args->handle;
  return answer_list(args, (const void *)client->memories, client->device_count);
}

static void find_by_id(Context *context, void *data) {
  PjrtFindArgs *args = data;
  args->device = client_device(context, args->client, args->id);
}

static PjrtError *find_device(PjrtFindArgs *args) { return pjrt_invoke(find_by_id, args); }

static void assign_in_order(Context *context, void *data) {
  const PjrtDefaultAssignmentArgs *args = data;
  for (size_t i = 0; i < args->count; i++)
    args->ids[i] = client_device(context, args->client, (int64_t)i)->id;
}

static PjrtError *default_assignment(PjrtDefaultAssignmentArgs *args) {
  return pjrt_invoke(assign_in_order, args);
}

static PjrtError *zero(PjrtValueArgs *args) {
  args->number = 0;
  return NULL;
}

static PjrtError *is_local(PjrtValueArgs *args) {
  args->flag = true;
  return NULL;
}

static PjrtError *itself(PjrtValueArgs *args) {
  args->pointer = args->handle;
  return NULL;
}

static PjrtError *device_id(PjrtValueArgs *args) {
  args->number = ((const PjrtDevice *)args->handle)->id;
  return NULL;
}

static PjrtError *no_attributes(PjrtCountFirstArgs *args) {
  args->count = 0;
  args->items = NULL;
  return NULL;
}

static PjrtError *lend_no_attributes(PjrtLentArgs *args) { return answer_lent(args, NULL, 0); }

static PjrtError *device_kind(PjrtListArgs *args) {
  return answer_text(args,
                     tonga_instance_target(((const PjrtDevice *)args->handle)->client->instance));
}

static PjrtError *device_short_text(PjrtListArgs *args) {
  return answer_text(args, ((const PjrtDevice *)args->handle)->short_text);
}

static PjrtError *device_text(PjrtListArgs *args) {
  return answer_text(args, ((const PjrtDevice *)args->handle)->text);
}

static PjrtError *device_memories(PjrtListArgs *args) {
  const PjrtDevice *device = args->handle;
  return answer_list(args, (const void *)&device->client->memories[device->id], 1);
}

static PjrtError *default_memory(PjrtValueArgs *args) {
  args->pointer = &((const PjrtDevice *)args->handle)->memory;
  return NULL;
}

static PjrtOptionalCount stat_of(const PjrtDevice *device, TongaDeviceStat stat) {
  return (PjrtOptionalCount){(int64_t)tonga_device_stat(device->client->instance, device->id, stat),
                             true};
}

static PjrtError *memory_stats(PjrtDeviceStatsArgs *args) {
  args->stats = (PjrtDeviceStats){stat_of(args->device, TONGA_BYTES_IN_USE).value,
                                  stat_of(args->device, TONGA_PEAK_BYTES_IN_USE),
                                  stat_of(args->device, TONGA_BUFFERS),
                                  .limit = stat_of(args->device, TONGA_BYTES_LIMIT)};
  return NULL;
}

static PjrtError *memory_id(PjrtValueArgs *args) {
  args->number = ((const PjrtMemory *)args->handle)->device->id;
  return NULL;
}

static PjrtError *memory_kind(PjrtListArgs *args) { return answer_text(args, MEMORY_KIND); }

static PjrtError *memory_text(PjrtListArgs *args) {
  return answer_text(args, ((const PjrtMemory *)args->handle)->device->memory_text);
}

static PjrtError *memory_devices(PjrtListArgs *args) {
  return answer_list(args, (const void *)&((const PjrtMemory *)args->handle)->device, 1);
}

const PjrtEntry CLIENT_ENTRIES[] = {
    ENTRY(SLOT_CLIENT_CREATE, create),
    ENTRY(SLOT_CLIENT_DESTROY, destroy),
    ENTRY(SLOT_CLIENT_PLATFORM, platform),
    ENTRY(SLOT_CLIENT_PROCESS, zero),
    ENTRY(SLOT_CLIENT_VERSION, version),
    ENTRY(SLOT_CLIENT_DEVICES, devices),
    ENTRY(SLOT_CLIENT_LOCAL_DEVICES, devices),
    ENTRY(SLOT_CLIENT_FIND_DEVICE, find_device),
    ENTRY(SLOT_CLIENT_FIND_LOCAL_DEVICE, find_device),
    ENTRY(SLOT_CLIENT_MEMORIES, memories),
    ENTRY(SLOT_CLIENT_DEFAULT_ASSIGNMENT, default_assignment),
    ENTRY(SLOT_DESCRIPTION_ID, device_id),
    ENTRY(SLOT_DESCRIPTION_PROCESS, zero),
    ENTRY(SLOT_DESCRIPTION_ATTRIBUTES, no_attributes),
    ENTRY(SLOT_DESCRIPTION_KIND, device_kind),
    ENTRY(SLOT_DESCRIPTION_SHORT_TEXT, device_short_text),
    ENTRY(SLOT_DESCRIPTION_TEXT, device_text),
    ENTRY(SLOT_DEVICE_DESCRIPTION, itself),
    ENTRY(SLOT_DEVICE_ATTRIBUTES, lend_no_attributes),
    ENTRY(SLOT_DEVICE_IS_LOCAL, is_local),
    ENTRY(SLOT_DEVICE_HARDWARE_ID, device_id),
    ENTRY(SLOT_DEVICE_MEMORIES, device_memories),
    ENTRY(SLOT_DEVICE_DEFAULT_MEMORY, default_memory),
    ENTRY(SLOT_DEVICE_MEMORY_STATS, memory_stats),
    ENTRY(SLOT_MEMORY_ID, memory_id),
    ENTRY(SLOT_MEMORY_KIND, memory_kind),
    ENTRY(SLOT_MEMORY_KIND_ID, zero),
    ENTRY(SLOT_MEMORY_SHORT_TEXT, memory_text),
    ENTRY(SLOT_MEMORY_TEXT, memory_text),
    ENTRY(SLOT_MEMORY_DEVICES, memory_devices),
    {0},
};
