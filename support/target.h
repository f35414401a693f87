// A kind of NeuronCore, its chip and the instances around it. target.def lists the constants and
// capabilities, and instances.def the names.
#pragma once

#include "support/context.h"

enum {
  PARTITIONS = 128,
  QUADRANT = 32,
  SEMAPHORE_COUNT = 256,
  REGISTER_COUNT = 64,
  DMA_QUEUE_COUNT = 16
};
enum { MAX_CORES = 1024, LOGICAL_CORE_SIZE = 2 };
enum { FIRST_GENERATION = 2, GENERATIONS = 3 }; // NeuronCore-v2 to v4

typedef struct Target {
  const char *name;
  const char *spec; // gives target_load this target: the name, or a JSON object without spaces
  const char *chip; // the chip's name, where `name` may be an instance's
  bool is_altered;  // by a target file, so that it is no real machine
  int generation;   // its base chip's, to show to users. Code asks a capability instead
#define TARGET_FIELD(kind, type, key, ...) type key;
#include "support/target.def"
} Target;

typedef enum TargetFieldKind {
  TARGET_INTEGER,
  TARGET_REAL,
  TARGET_CAPABILITY,
  TARGET_FAST_MODE
} TargetFieldKind;

typedef struct TargetField {
  const char *key;
  TargetFieldKind kind;
  size_t offset;
  double least, most, values[GENERATIONS];
  const char *meaning, *source;
} TargetField;

extern const TargetField TARGET_FIELDS[]; // a NULL key ends it

typedef struct NamedTarget {
  const char *name, *base;
  int generation; // where there is no base
  const char *meaning, *keys;
} NamedTarget;

extern const NamedTarget NAMED_TARGETS[]; // a NULL name ends it

// Names one of a Target's bools in a table: CAPABILITY_OF(has_mx). Every target has capability 0.
typedef size_t Capability;
#define CAPABILITY_OF(key) offsetof(Target, key)

static inline bool target_has(const Target *target, Capability capability) {
  return !capability || *(const bool *)((const char *)target + capability);
}

const TargetField *capability_field(Capability capability);
// Such as "NeuronCore-v3 (--target trn2), or a target file with has_top_k".
const char *capability_sources(Context *context, Capability capability);

// A chip's or an instance's name, or JSON that overrides one: an object, or a file's path.
const Target *target_load(Context *context, const char *name_or_path);

// The physical cores that a program may use: an instance's all, or for a chip's name MAX_CORES.
static inline int64_t target_core_limit(const Target *target) {
  int64_t cores = target->instances * target->instance_chips * target->device_cores;
  return cores && cores < MAX_CORES ? cores : MAX_CORES;
}

// What the runtime leaves of each SBUF partition.
static inline int64_t target_sbuf_room(const Target *target) {
  return target->sbuf_partition_bytes - target->sbuf_reserved_bytes;
}

// The cores of a program that use the fullest HBM stack.
static inline int64_t target_stack_cores(const Target *target, int cores) {
  return cores < target->hbm_stack_cores ? cores : target->hbm_stack_cores;
}

// How far each core's HBM addresses may reach, if `shared_bytes` of them have one copy for a pair.
int64_t target_hbm_room(const Target *target, int cores, int64_t shared_bytes);
