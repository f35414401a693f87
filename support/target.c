#include "support/target.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "support/errors.h"
#include "support/json.h"
#include "support/numeric.h"
#include "support/saved_text.h"

enum { TARGET_FORMAT_VERSION = 1, GENERATIONS = 3 };

typedef struct Constant {
  const char *key;
  size_t offset;
  bool is_integer;
  double least, most;
  double values[GENERATIONS];
} Constant;

#define KIB 1024.0
#define GIB (KIB * KIB * KIB)
#define INTEGER(field, least, most) #field, offsetof(Target, field), true, least, most
#define RATE(field) #field, offsetof(Target, field), false, 1e-3, 1e6
#define DELAY(field) #field, offsetof(Target, field), false, 0, 1e9

// Values are for v2, v3 and v4. Measurements are named as in tests/calibration/measurements.json.
// None exists for v4, which takes v3's fitted values.
static const Constant CONSTANTS[] = {
    // Documented. The HBM is one stack's.
    {INTEGER(hbm_bytes, KIB, 1024 * KIB * GIB), {16 * GIB, 24 * GIB, 36 * GIB}},
    {INTEGER(sbuf_partition_bytes, 16 * KIB, 4096 * KIB), {192 * KIB, 224 * KIB, 256 * KIB}},
    {INTEGER(psum_banks, 1, 64), {8, 8, 8}},
    {INTEGER(psum_bank_bytes, 512, 64 * KIB), {2 * KIB, 2 * KIB, 2 * KIB}},
    {INTEGER(matmul_psum_banks, 1, 64), {1, 1, 8}},
    {RATE(tensor_ghz), {2.8, 2.4, 2.4}},
    {RATE(vector_ghz), {1.12, 0.96, 1.2}},
    {RATE(scalar_ghz), {1.4, 1.2, 1.2}},
    {RATE(gpsimd_ghz), {1.4, 1.2, 1.2}},
    {INTEGER(dma_engines, 1, PARTITIONS), {16, 16, 16}},
    {INTEGER(hbm_stack_cores, 1, 1024), {1, 2, 2}},
    {DELAY(min_issue_cycles), {64, 64, 64}},
    {DELAY(access_cycles), {60, 60, 60}},
    {RATE(matmul_fp32_factor), {4, 4, 4}},
    {RATE(stationary_columns_per_cycle), {4, 4, 4}},
    {DELAY(vector_pipeline_cycles), {100, 100, 100}},
    {DELAY(gpsimd_start_cycles), {150, 150, 150}},
    {RATE(reciprocal_cycles), {8, 8, 8}},
    // Documented, except v2: fitted to trn1-dma-engine-32KiB (the guide has 17).
    {RATE(dma_engine_bytes_per_ns), {18.1, 23, 33}},
    // Documented, except v3: fitted to trn2-stream-lnc2-32KiB (the stack's peak is 725).
    {RATE(hbm_stack_bytes_per_ns), {410, 660, 1175}},
    // Fitted to trn1-dma-engine-4B.
    {DELAY(dma_descriptor_ns), {7, 7, 7}},
    // Fitted to trn2-dma-128x128-engine.
    {DELAY(dma_descriptor_setup_ns), {1, 1, 1}},
    // Fitted to trn1-vadd-25600-1x1 and trn2-vadd-25600-1x1.
    {DELAY(dma_issue_ns), {355, 495, 495}},
    // Fitted to trn2-vadd-25600-128x1. On v2 the host builds descriptors ahead of time.
    {DELAY(dma_issue_descriptor_ns), {0, 0.9, 0.9}},
    // Fitted to trn2-matmul-fp32-hoist and trn1-matmul-bf16-tiled.
    {DELAY(dma_queue_gap_ns), {120, 120, 120}},
    // Fitted together to trn1-matmul-bf16-tiled, trn1-matmul-bf16-block2 and trn1-rope-fp32, which
    // all move about 100 GB/s. v3 shows no such limit on the same strides.
    {INTEGER(hbm_channels, 0, 1024), {32, 0, 0}},
    {INTEGER(hbm_channel_span_bytes, 1, KIB *KIB), {KIB, KIB, KIB}},
    {RATE(hbm_channel_bytes_per_ns), {55, 55, 55}},
    // The documented 1300 ns, split as in trn2-load-exp-store-128x128.
    {DELAY(dma_latency_ns), {1000, 1000, 1000}},
    {DELAY(dma_signal_ns), {300, 300, 300}},
    // Fitted to trn1-vadd-25600-128x200 and trn2-vadd-25600-128x200.
    {DELAY(launch_ns), {14000, 9500, 9500}},
    // Fitted to trn1-act-dependent-chain.
    {DELAY(semaphore_ns), {30, 30, 30}},
    {DELAY(scalar_pipeline_cycles), {158, 158, 158}},
    // Fitted to trn1-act-table-load and trn2-act-table-load.
    {DELAY(activation_table_ns), {368, 1300, 1300}},
    // Fitted to trn2-matmul-interval-n512.
    {DELAY(matmul_gap_cycles), {14, 14, 14}},
    // Fitted to trn1-matmul-k128-m1-n128.
    {DELAY(tensor_pipeline_cycles), {384, 384, 384}},
    // Documented.
    {INTEGER(device_cores, 1, MAX_CORES), {2, 8, 8}},
    // Half of NeuronLink's documented rate within an instance, assumed to count both directions.
    {RATE(link_bytes_per_ns), {192, 512, 1280}},
    // Fitted together to trn2-allreduce-16KB-2 and trn2-allreduce-16KB-8, and assumed for v2.
    {DELAY(collective_ns), {7900, 7900, 7900}},
    {DELAY(collective_round_ns), {1800, 1800, 1800}},
    // Fitted to trn2-sendrecv-small.
    {DELAY(core_signal_ns), {800, 800, 800}},
    // Assumed.
    {DELAY(sequencer_ns), {10, 10, 10}},
    {DELAY(register_load_ns), {500, 500, 500}},
    {DELAY(custom_op_cycles), {1, 1, 1}},
};

static const struct {
  const char *name;
  int generation;
} CHIPS[] = {{"trn1", 2}, {"trn1n", 2}, {"inf2", 2}, {"trn2", 3}, {"trn3", 4}};

double target_channel_ns(const Target *target, int64_t runs, int64_t run_bytes,
                         int64_t stride_bytes) {
  if (!target->hbm_channels)
    return 0;
  int64_t period = target->hbm_channels * target->hbm_channel_span_bytes;
  int64_t places = min64(runs, period / gcd64(period, stride_bytes));
  int64_t channels =
      min64(target->hbm_channels, places * ceil_div(run_bytes, target->hbm_channel_span_bytes));
  return (double)runs * (double)run_bytes / ((double)channels * target->hbm_channel_bytes_per_ns);
}

int64_t target_hbm_room(const Target *target, int cores, int64_t shared_bytes) {
  int64_t tenants = max64(1, target_stack_cores(target, cores));
  int64_t copies = ceil_div(tenants, LOGICAL_CORE_SIZE);
  if (shared_bytes > target->hbm_bytes / copies)
    return target->hbm_bytes / copies;
  return shared_bytes + (target->hbm_bytes - copies * shared_bytes) / tenants;
}

static void set_constant(Target *target, const Constant *constant, double value) {
  void *field = (char *)target + constant->offset;
  if (constant->is_integer)
    *(int64_t *)field = (int64_t)value;
  else
    *(double *)field = value;
}

// NULL if no chip has that name.
static Target *create_chip(Context *context, const char *name) {
  for (int i = 0; i < COUNT_OF(CHIPS); i++) {
    if (strcmp(CHIPS[i].name, name) != 0)
      continue;
    Target *target = NEW(context, Target);
    target->name = target->spec = CHIPS[i].name;
    target->generation = CHIPS[i].generation;
    for (int k = 0; k < COUNT_OF(CONSTANTS); k++)
      set_constant(target, &CONSTANTS[k],
                   CONSTANTS[k].values[target->generation - FIRST_GENERATION]);
    return target;
  }
  return NULL;
}

static const Constant *find_constant(Context *context, const Location *where, const char *key) {
  Text keys = text_create(context);
  for (int k = 0; k < COUNT_OF(CONSTANTS); k++) {
    if (strcmp(CONSTANTS[k].key, key) == 0)
      return &CONSTANTS[k];
    text_printf(&keys, ", %s", CONSTANTS[k].key);
  }
  fail(context, where, NCC_BAD_TARGET_FILE, "unknown key \"%s\"; the keys are version, base%s", key,
       keys.data);
}

static void override_constant(Context *context, const Location *where, Target *target,
                              const char *key, const json_t *json) {
  const Constant *constant = find_constant(context, where, key);
  double value = json_number_value(json);
  if (!json_is_number(json) || value < constant->least || value > constant->most ||
      (constant->is_integer && value != floor(value)))
    fail(context, where, NCC_BAD_TARGET_FILE, "\"%s\" must be %s from %.16g to %.16g", key,
         constant->is_integer ? "a whole number" : "a number", constant->least, constant->most);
  set_constant(target, constant, value);
}

static json_t *parse_target(Context *context, const char *path, const char *bytes, size_t length) {
  json_error_t error;
  json_t *root = json_loadb(bytes, length, JSON_REJECT_DUPLICATES, &error);
  if (!root)
    fail(context, &(Location){.file = path, .line = error.line, .column = error.column},
         NCC_BAD_TARGET_FILE, "a target file must be JSON in UTF-8: %s", error.text);
  return json_hold(context, root);
}

static json_t *read_target_file(Context *context, const char *path) {
  FILE *file = fopen(path, "rb");
  if (!file)
    fail(context, NULL, NCC_UNKNOWN_TARGET,
         "the target \"%s\" is not trn1, inf2, trn2 or trn3, nor a JSON file that opens (%s)", path,
         strerror(errno));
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
  Target *target = name ? create_chip(context, name) : NULL;
  if (!target)
    fail(context, where, NCC_BAD_TARGET_FILE,
         "\"base\" must be \"trn1\", \"inf2\", \"trn2\" or \"trn3\"");
  return target;
}

const Target *target_load(Context *context, const char *name_or_path) {
  Target *target = create_chip(context, name_or_path);
  if (target)
    return target;
  bool is_inline = *name_or_path == '{';
  Location where = {.file = is_inline ? "--target" : context_strdup(context, name_or_path)};
  json_t *root = is_inline ? parse_target(context, where.file, name_or_path, strlen(name_or_path))
                           : read_target_file(context, where.file);
  target = create_base_chip(context, &where, root);
  const char *key = NULL;
  json_t *value = NULL;
  json_object_foreach(root, key, value) {
    if (strcmp(key, "version") != 0 && strcmp(key, "base") != 0)
      override_constant(context, &where, target, key, value);
  }
  if (target->psum_bank_bytes % 4 || target->sbuf_partition_bytes % 4)
    fail(context, &where, NCC_BAD_TARGET_FILE,
         "\"psum_bank_bytes\" and \"sbuf_partition_bytes\" must be multiples of 4");
  Text spec = text_create(context);
  json_print(&spec, root, JSON_COMPACT);
  target->spec = spec.data;
  return target;
}
