// The part of PJRT's C interface that the plugin uses. The layouts and numbers are those of version
// 0.112 of xla/pjrt/c/pjrt_c_api.h and its layouts and shardings extensions, in openxla/xla, which
// jaxlib 0.10.2 speaks. Later versions only append to them.
//
// Every function takes one struct, fills in some of its fields, and returns NULL or an error. Many
// of the structs have one layout, and are declared once here.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PJRT_MAJOR_VERSION = 0, PJRT_MINOR_VERSION = 112 };

// Places in the table of functions.
typedef enum PjrtSlot {
  SLOT_ERROR_DESTROY = 0,
  SLOT_ERROR_MESSAGE,
  SLOT_ERROR_STATUS,
  SLOT_PLUGIN_INITIALIZE = 3,
  SLOT_PLUGIN_ATTRIBUTES,
  SLOT_EVENT_DESTROY = 5,
  SLOT_EVENT_IS_READY,
  SLOT_EVENT_ERROR,
  SLOT_EVENT_AWAIT,
  SLOT_EVENT_ON_READY,
  SLOT_CLIENT_CREATE = 10,
  SLOT_CLIENT_DESTROY,
  SLOT_CLIENT_PLATFORM,
  SLOT_CLIENT_PROCESS,
  SLOT_CLIENT_VERSION,
  SLOT_CLIENT_DEVICES,
  SLOT_CLIENT_LOCAL_DEVICES,
  SLOT_CLIENT_FIND_DEVICE,
  SLOT_CLIENT_FIND_LOCAL_DEVICE,
  SLOT_CLIENT_MEMORIES,
  SLOT_CLIENT_COMPILE,
  SLOT_CLIENT_DEFAULT_ASSIGNMENT,
  SLOT_CLIENT_PUT,
  SLOT_DESCRIPTION_ID = 23,
  SLOT_DESCRIPTION_PROCESS,
  SLOT_DESCRIPTION_ATTRIBUTES,
  SLOT_DESCRIPTION_KIND,
  SLOT_DESCRIPTION_SHORT_TEXT,
  SLOT_DESCRIPTION_TEXT,
  SLOT_DEVICE_DESCRIPTION = 29,
  SLOT_DEVICE_IS_LOCAL,
  SLOT_DEVICE_HARDWARE_ID,
  SLOT_DEVICE_MEMORIES,
  SLOT_DEVICE_DEFAULT_MEMORY,
  SLOT_DEVICE_MEMORY_STATS,
  SLOT_MEMORY_ID = 35,
  SLOT_MEMORY_KIND,
  SLOT_MEMORY_SHORT_TEXT,
  SLOT_MEMORY_TEXT,
  SLOT_MEMORY_DEVICES,
  SLOT_EXECUTABLE_DESTROY = 40,
  SLOT_EXECUTABLE_NAME,
  SLOT_EXECUTABLE_REPLICAS,
  SLOT_EXECUTABLE_PARTITIONS,
  SLOT_EXECUTABLE_OUTPUT_COUNT,
  SLOT_EXECUTABLE_CODE_SIZE,
  SLOT_EXECUTABLE_COSTS,
  SLOT_EXECUTABLE_OUTPUT_MEMORIES,
  SLOT_EXECUTABLE_PROGRAM,
  SLOT_EXECUTABLE_SERIALIZE,
  SLOT_LOADED_DESTROY = 50,
  SLOT_LOADED_EXECUTABLE,
  SLOT_LOADED_DEVICES,
  SLOT_LOADED_EXECUTE = 55,
  SLOT_CLIENT_DESERIALIZE,
  SLOT_BUFFER_DESTROY = 58,
  SLOT_BUFFER_TYPE,
  SLOT_BUFFER_SHAPE,
  SLOT_BUFFER_UNPADDED_SHAPE,
  SLOT_BUFFER_DYNAMIC_AXES,
  SLOT_BUFFER_BYTES = 64,
  SLOT_BUFFER_DEVICE,
  SLOT_BUFFER_MEMORY,
  SLOT_BUFFER_DELETE,
  SLOT_BUFFER_IS_DELETED,
  SLOT_BUFFER_COPY_TO_DEVICE,
  SLOT_BUFFER_GET,
  SLOT_BUFFER_IS_ON_CPU,
  SLOT_BUFFER_READY_EVENT,
  SLOT_BUFFER_ADDRESS,
  SLOT_EXECUTABLE_OUTPUT_TYPES = 90,
  SLOT_EXECUTABLE_OUTPUT_SHAPES,
  SLOT_BUFFER_COPY_TO_MEMORY,
  SLOT_EXECUTABLE_MEMORY_STATS = 96,
  SLOT_MEMORY_KIND_ID,
  SLOT_LOADED_ASSIGNMENT = 117,
  SLOT_EXECUTABLE_COMPILE_OPTIONS = 124,
  SLOT_DEVICE_ATTRIBUTES = 128,
  SLOT_LOADED_PLACES = 130,
  SLOT_ERROR_PAYLOADS = 132,
  SLOT_EXECUTABLE_INPUT_MEMORIES = 134,
  SLOT_COUNT = 138
} PjrtSlot;

typedef void PjrtFunction(void); // stands for any of them

// Extensions form a list, and each is followed by its own table of functions.
enum { EXTENSION_LAYOUTS = 4, EXTENSION_SHARDINGS = 19 };
typedef struct PjrtExtension {
  size_t size;
  int kind;
  const struct PjrtExtension *next;
} PjrtExtension;

// How nearly every struct starts.
typedef struct PjrtHeader {
  size_t size; // of the whole struct, as its maker knows it
  const PjrtExtension *extensions;
} PjrtHeader;

typedef struct PjrtTable {
  PjrtHeader header, version_header;
  int major_version, minor_version;
  PjrtFunction *functions[SLOT_COUNT];
} PjrtTable;

// Abseil's status codes.
typedef enum PjrtStatus {
  STATUS_CANCELLED = 1,
  STATUS_INVALID_ARGUMENT = 3,
  STATUS_RESOURCE_EXHAUSTED = 8,
  STATUS_UNIMPLEMENTED = 12,
  STATUS_INTERNAL = 13
} PjrtStatus;

// An error starts with a pointer to these.
typedef struct PjrtError PjrtError;
typedef struct PjrtErrorMethods {
  size_t size, error_size;
  const PjrtExtension *extensions;
  void (*destroy)(PjrtError *error);
  void (*message)(const PjrtError *error, const char **text, size_t *length);
  PjrtStatus (*status)(const PjrtError *error);
  void (*visit_payloads)(const PjrtError *error, PjrtFunction *visit, void *data);
} PjrtErrorMethods;

// And a memory with a pointer to these, by which the caller keeps notes on it.
typedef struct PjrtMemory PjrtMemory;
typedef struct PjrtMemoryMethods {
  PjrtHeader header;
  size_t memory_size;
  void *(*get_note)(PjrtMemory *memory, const void *key);
  void (*set_note)(PjrtMemory *memory, const void *key, void *note, void (*destroy)(void *));
} PjrtMemoryMethods;

typedef enum PjrtValueKind { NAMED_STRING = 0, NAMED_INTEGERS = 2, NAMED_FLOAT = 3 } PjrtValueKind;
typedef struct PjrtNamedValue {
  PjrtHeader header;
  const char *name;
  size_t name_length;
  PjrtValueKind kind;
  union {
    const char *string;
    const int64_t *integers;
    float real;
  };
  size_t count;
} PjrtNamedValue;

// Questions about a handle, by the form of the answer. An answer lasts as long as the handle.

typedef struct PjrtHandleArgs {
  PjrtHeader header;
  void *handle;
} PjrtHandleArgs;

typedef struct PjrtValueArgs {
  PjrtHeader header;
  void *handle;
  union {
    bool flag;
    int number;
    size_t count;
    const void *pointer;
  };
} PjrtValueArgs;

// An array or a string.
typedef struct PjrtListArgs {
  PjrtHeader header;
  void *handle;
  const void *items;
  size_t count;
} PjrtListArgs;

typedef struct PjrtCountFirstArgs {
  PjrtHeader header;
  void *handle;
  size_t count;
  const void *items;
} PjrtCountFirstArgs;

// Items of various lengths.
typedef struct PjrtRaggedArgs {
  PjrtHeader header;
  void *handle;
  size_t count;
  const void *items;
  const size_t *lengths;
} PjrtRaggedArgs;

// A list that lasts until the caller calls release(owner).
typedef struct PjrtLentArgs {
  PjrtHeader header;
  void *handle;
  const void *items;
  size_t count;
  void *owner;
  void (*release)(void *owner);
} PjrtLentArgs;

// The other functions. Fields after an empty line are results.

typedef struct PjrtAttributesArgs {
  PjrtHeader header;

  const PjrtNamedValue *items;
  size_t count;
} PjrtAttributesArgs;

typedef struct PjrtOnReadyArgs {
  PjrtHeader header;
  void *event;
  void (*callback)(PjrtError *error, void *data);
  void *data;
} PjrtOnReadyArgs;

typedef struct PjrtCreateArgs {
  PjrtHeader header;
  const PjrtNamedValue *options;
  size_t option_count;
  void *for_many_processes[4];

  void *client;
} PjrtCreateArgs;

typedef struct PjrtFindArgs {
  PjrtHeader header;
  void *client;
  int id;

  void *device;
} PjrtFindArgs;

typedef struct PjrtDefaultAssignmentArgs {
  PjrtHeader header;
  void *client;
  int replicas, partitions;
  size_t count;
  int *ids; // to fill
} PjrtDefaultAssignmentArgs;

typedef struct PjrtOptionalCount {
  int64_t value;
  bool is_known;
} PjrtOptionalCount;

typedef struct PjrtDeviceStats {
  int64_t bytes_in_use;
  PjrtOptionalCount peak_bytes, allocations, largest_allocation, limit, others[6];
} PjrtDeviceStats;

typedef struct PjrtDeviceStatsArgs {
  PjrtHeader header;
  void *device;

  PjrtDeviceStats stats;
} PjrtDeviceStatsArgs;

typedef struct PjrtLayout {
  PjrtHeader header, inner_header;
  const int64_t *minor_to_major;
  size_t rank;
  const int64_t *tile_sizes;
  const size_t *tile_ranks;
  size_t tile_count;
  int is_by_strides; // in which case the fields above mean something else
} PjrtLayout;

typedef struct PjrtPutArgs {
  PjrtHeader header;
  void *client;
  const char *data;
  int type;
  const int64_t *shape;
  size_t rank;
  const int64_t *strides; // in bytes
  size_t stride_count;    // 0 if the array is dense
  int how_long_data_lasts;
  void *device; // or else NULL, and the memory says
  PjrtMemory *memory;
  const PjrtLayout *layout; // may be NULL

  const void *copied_event;
  void *buffer;
} PjrtPutArgs;

typedef struct PjrtGetArgs {
  PjrtHeader header;
  void *buffer;
  const PjrtLayout *layout; // may be NULL
  void *destination;        // NULL to ask for the size
  size_t size;

  const void *copied_event;
} PjrtGetArgs;

typedef struct PjrtCopyArgs {
  PjrtHeader header;
  void *buffer, *place; // a device or a memory

  void *copy;
} PjrtCopyArgs;

typedef struct PjrtDefaultLayoutArgs {
  PjrtHeader header;
  void *client;
  int type;
  const int64_t *shape;
  size_t rank;

  const void *layout;
} PjrtDefaultLayoutArgs;

typedef struct PjrtProgram {
  PjrtHeader header;
  char *code;
  size_t length;
  const char *format;
  size_t format_length;
} PjrtProgram;

typedef struct PjrtCompileArgs {
  PjrtHeader header;
  void *client;
  const PjrtProgram *program;
  const char *options; // a CompileOptionsProto
  size_t options_length;

  void *executable;
} PjrtCompileArgs;

typedef struct PjrtDeserializeArgs {
  PjrtHeader header;
  void *client;
  const char *bytes;
  size_t length;
  void *executable;    // the result
  const char *options; // may be NULL; they replace those that it was compiled with
  size_t options_length;
} PjrtDeserializeArgs;

typedef struct PjrtProgramArgs {
  PjrtHeader header;
  void *executable;
  PjrtProgram *program; // to fill; with no room for the code, only its length
} PjrtProgramArgs;

typedef struct PjrtFootprint {
  int64_t code, inputs, outputs, aliased, scratch, on_host[5], peak, total, others[3];
} PjrtFootprint;

typedef struct PjrtFootprintArgs {
  PjrtHeader header;
  void *executable;

  PjrtFootprint bytes;
} PjrtFootprintArgs;

typedef struct PjrtPlace {
  int replica, partition;
} PjrtPlace;

typedef struct PjrtExecuteOptions {
  PjrtHeader header;
  void *send_callbacks, *receive_callbacks;
  size_t send_count, receive_count;
  int launch_id;
  const int64_t *kept_inputs; // which are not to be donated
  size_t kept_count;
} PjrtExecuteOptions;

typedef struct PjrtExecuteArgs {
  PjrtHeader header;
  void *executable;
  const PjrtExecuteOptions *options;
  void *const *const *inputs; // by device
  size_t device_count, input_count;
  void **const *outputs; // by device, to fill
  const void **events;   // by device, to fill; may be NULL
  void *device;          // may be NULL
} PjrtExecuteArgs;
