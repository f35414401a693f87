#include "support/target.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "support/errors.h"
#include "support/json.h"
#include "support/numeric.h"
#include "support/saved_text.h"

enum { TARGET_FORMAT_VERSION = 1 };

#define KIB 1024.0
#define MIB (KIB * KIB)
#define GIB (KIB * MIB)

const TargetField TARGET_FIELDS[] = {
#define TARGET_FIELD(kind, type, key, least, most, v2, v3, v4, ...)                                \
  {#key, kind, offsetof(Target, key), least, most, {v2, v3, v4}, __VA_ARGS__},
#include "support/target.def"
    {NULL}};

const NamedTarget NAMED_TARGETS[] = {
#include "support/instances.def"
    {NULL}};

int64_t target_hbm_room(const Target *target, int cores, int64_t shared_bytes) {
  int64_t tenants = max64(1, target_stack_cores(target, cores));
  int64_t copies = ceil_div(tenants, LOGICAL_CORE_SIZE);
  if (shared_bytes > target->hbm_bytes / copies)
    return target->hbm_bytes / copies;
  return shared_bytes + (target->hbm_bytes - copies * shared_bytes) / tenants;
}

const TargetField *capability_field(Capability capability) {
  const TargetField *field = TARGET_FIELDS;
  while (field->offset != capability)
    field++;
  return field;
}

const char *capability_sources(Context *context, Capability capability) {
  const TargetField *field = capability_field(capability);
  for (const NamedTarget *named = NAMED_TARGETS; named->name; named++)
    if (!named->base && field->values[named->generation - FIRST_GENERATION] != 0)
      return context_format(context, "NeuronCore-v%d (--target %s), or a target file with %s",
                            named->generation, named->name, field->key);
  return context_format(context, "a target file with %s", field->key);
}

static void set_field(Target *target, const TargetField *field, double value) {
  void *place = (char *)target + field->offset;
  if (field->kind == TARGET_INTEGER)
    *(int64_t *)place = (int64_t)value;
  else if (field->kind == TARGET_REAL)
    *(double *)place = value;
  else
    *(bool *)place = value != 0;
}

static const TargetField *find_field(Context *context, const Location *where, const char *key) {
  Text keys = text_create(context);
  for (const TargetField *field = TARGET_FIELDS; field->key; field++) {
    if (strcmp(field->key, key) == 0)
      return field;
    text_printf(&keys, ", %s", field->key);
  }
  fail(context, where, NCC_BAD_TARGET_FILE, "unknown key \"%s\"; the keys are version, base%s", key,
       keys.data);
}

static void override_field(Context *context, const Location *where, Target *target, const char *key,
                           const json_t *json) {
  const TargetField *field = find_field(context, where, key);
  bool is_flag = field->kind >= TARGET_CAPABILITY, is_integer = field->kind == TARGET_INTEGER;
  if (is_flag && !json_is_boolean(json))
    fail(context, where, NCC_BAD_TARGET_FILE, "\"%s\" must be true or false", key);
  double value = is_flag ? json_is_true(json) : json_number_value(json);
  if (!(is_flag || json_is_number(json)) || value < field->least || value > field->most ||
      (is_integer && value != floor(value)))
    fail(context, where, NCC_BAD_TARGET_FILE, "\"%s\" must be %s from %.16g to %.16g", key,
         is_integer ? "a whole number" : "a number", field->least, field->most);
  set_field(target, field, value);
}

static json_t *parse_target(Context *context, const char *path, const char *bytes, size_t length) {
  json_error_t error;
  json_t *root = json_loadb(bytes, length, JSON_REJECT_DUPLICATES, &error);
  if (!root)
    fail(context, &(Location){.file = path, .line = error.line, .column = error.column},
         NCC_BAD_TARGET_FILE, "a target file must be JSON in UTF-8: %s", error.text);
  return json_hold(context, root);
}

// Returns how many there were.
static int override_fields(Context *context, const Location *where, Target *target, json_t *root) {
  int count = 0;
  const char *key = NULL;
  json_t *value = NULL;
  json_object_foreach(root, key, value) {
    if (strcmp(key, "version") != 0 && strcmp(key, "base") != 0) {
      override_field(context, where, target, key, value);
      count++;
    }
  }
  return count;
}

static Target *create_core(Context *context, int generation) {
  Target *target = NEW(context, Target);
  target->generation = generation;
  for (const TargetField *field = TARGET_FIELDS; field->key; field++)
    set_field(target, field, field->values[generation - FIRST_GENERATION]);
  return target;
}

// NULL if no chip or instance has that name.
static Target *create_named(Context *context, const char *name) {
  const NamedTarget *named = NAMED_TARGETS;
  while (named->name && strcmp(named->name, name) != 0)
    named++;
  if (!named->name)
    return NULL;
  Target *target =
      named->base ? create_named(context, named->base) : create_core(context, named->generation);
  if (named->base)
    override_fields(context, NULL, target,
                    parse_target(context, name, named->keys, strlen(named->keys)));
  target->name = target->spec = named->name;
  if (!target->instances)
    target->chip = named->name;
  return target;
}

static const char *target_names(Context *context) {
  Text names = text_create(context);
  for (const NamedTarget *named = NAMED_TARGETS; named->name; named++)
    text_printf(&names, "%s%s", names.length ? ", " : "", named->name);
  return names.data;
}

static json_t *read_target_file(Context *context, const char *path) {
  FILE *file = fopen(path, "rb");
  if (!file)
    fail(context, NULL, NCC_UNKNOWN_TARGET,
         "the target \"%s\" is not a JSON file that opens (%s), nor one of %s", path,
         strerror(errno), target_names(context));
  char bytes[1 << 16];
  size_t length = fread(bytes, 1, sizeof bytes, file);
  (void)fclose(file);
  Location where = {.file = path};
  if (length == sizeof bytes)
    fail(context, &where, NCC_BAD_TARGET_FILE, "a target file must be smaller than 64 KiB");
  Text text = text_from_saved(context, path, bytes, length);
  return parse_target(context, path, text.data, text.length);
}

static Target *create_base_chip(Context *context, const Location *where, const json_t *root) {
  if (!json_is_object(root))
    fail(context, where, NCC_BAD_TARGET_FILE,
         "a target file holds one object, such as {\"base\": \"trn1\", \"tensor_ghz\": 3.0}");
  const json_t *version = json_object_get(root, "version");
  if (version && json_number_value(version) != TARGET_FORMAT_VERSION)
    fail(context, where, NCC_BAD_TARGET_FILE,
         "\"version\" must be %d, the only target format that this release reads",
         TARGET_FORMAT_VERSION);
  const json_t *base = json_object_get(root, "base");
  const char *name = base ? json_string_value(base) : "trn1";
  Target *target = name ? create_named(context, name) : NULL;
  if (!target)
    fail(context, where, NCC_BAD_TARGET_FILE, "\"base\" must be one of %s", target_names(context));
  return target;
}

static void check_sizes(Context *context, const Location *where, const Target *target) {
  if (target->psum_bank_bytes % 4 || target->sbuf_partition_bytes % 4 ||
      target->sbuf_reserved_bytes % 4)
    fail(context, where, NCC_BAD_TARGET_FILE,
         "\"psum_bank_bytes\", \"sbuf_partition_bytes\" and \"sbuf_reserved_bytes\" must be "
         "multiples of 4");
  if (target->sbuf_reserved_bytes > target->sbuf_partition_bytes / 2)
    fail(context, where, NCC_BAD_TARGET_FILE,
         "\"sbuf_reserved_bytes\" must be at most half of \"sbuf_partition_bytes\"");
}

const Target *target_load(Context *context, const char *name_or_path) {
  Target *target = create_named(context, name_or_path);
  if (target)
    return target;
  bool is_inline = *name_or_path == '{';
  Location where = {.file = is_inline ? "--target" : context_strdup(context, name_or_path)};
  json_t *root = is_inline ? parse_target(context, where.file, name_or_path, strlen(name_or_path))
                           : read_target_file(context, where.file);
  target = create_base_chip(context, &where, root);
  target->is_altered = override_fields(context, &where, target, root) > 0;
  if (!json_object_get(root, "sbuf_reserved_bytes")) // a much smaller SBUF keeps its proportion
    target->sbuf_reserved_bytes =
        min64(target->sbuf_reserved_bytes, target->sbuf_partition_bytes / 32 * 4);
  check_sizes(context, &where, target);
  Text spec = text_create(context);
  json_print(&spec, root, JSON_COMPACT);
  target->spec = spec.data;
  return target;
}
