#include "runtime/binding.h"

#include "runtime/errors.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct Matching {
  Context *context;
  const HostArrays *wanted;
  const char *role;
  StoredArray *places;
} Matching;

// The number in a key such as "input3", "input_3" or "arr_3", or -1.
static long key_position(const char *key, const char *role) {
  const char *prefix = strncmp(key, "arr", strlen("arr")) ? role : "arr";
  if (strncmp(key, prefix, strlen(prefix)) != 0)
    return -1;
  const char *digits = key + strlen(prefix) + (key[strlen(prefix)] == '_');
  char *end = NULL;
  long position = strtol(digits, &end, 10);
  return isdigit((unsigned char)*digits) && !*end ? position : -1;
}

static long find_by_name(const HostArrays *wanted, const char *name) {
  for (int i = 0; i < wanted->count; i++)
    if (wanted->items[i].name && !strcmp(wanted->items[i].name, name))
      return i;
  return -1;
}

const char *array_label(Context *context, const HostArrays *wanted, const char *role, int index) {
  const char *name = wanted->items[index].name;
  if (!name || key_position(name, role) == index)
    return context_format(context, "%s%d", role, index);
  return context_format(context, "%s%d ('%s')", role, index, name);
}

static const char *describe_wanted(const Matching *matching) {
  enum { LISTED = 8 };
  Context *context = matching->context;
  const HostArrays *wanted = matching->wanted;
  Text text = text_create(context);
  text_printf(&text, "the model has %d %s%s", wanted->count, matching->role,
              wanted->count == 1 ? "" : "s");
  for (int i = 0; i < wanted->count && i < LISTED; i++)
    text_printf(&text, "%s %s %s", i ? "," : ":", array_label(context, wanted, matching->role, i),
                array_type_text(context, &wanted->items[i]));
  text_puts(&text, wanted->count > LISTED ? ", ..." : "");
  return text.data;
}

static bool are_all_positions(const Matching *matching, const StoredArrays *given) {
  FOR_EACH (stored, *given) {
    long position = stored->array.name ? key_position(stored->array.name, matching->role) : 0;
    if (position < 0 || position >= matching->wanted->count)
      return false;
  }
  return true;
}

static long place_of(const Matching *matching, const char *key, bool is_position) {
  long index = is_position ? -1 : find_by_name(matching->wanted, key);
  return index < 0 ? key_position(key, matching->role) : index;
}

// A model may call its first input "input1", so a key is a name before it is a position. But keys
// that are not all names, and are all positions, may well be meant as positions.
static bool keys_are_positions(const Matching *matching, const StoredArrays *given) {
  if (!are_all_positions(matching, given))
    return false;
  const StoredArray *moved = NULL;
  bool are_all_names = true, names_collide = false;
  bool *is_taken = NEW_ARRAY(matching->context, bool, matching->wanted->count);
  FOR_EACH (stored, *given) {
    const char *key = stored->array.name;
    if (!key)
      continue;
    long index = place_of(matching, key, false);
    are_all_names &= find_by_name(matching->wanted, key) >= 0;
    moved = index == place_of(matching, key, true) ? moved : stored;
    names_collide |= is_taken[index];
    is_taken[index] = true;
  }
  if (moved && !are_all_names && !names_collide)
    fail(matching->context, &(Location){moved->path}, NCC_ARRAY_COUNT,
         "the key '%s' could be a position or the model's own name; use its names for all arrays, "
         "or arr_0, arr_1 and so on; %s",
         moved->array.name, describe_wanted(matching));
  return !are_all_names;
}

static void place_keyed(Matching *matching, const StoredArray *stored, bool is_position) {
  Context *context = matching->context;
  const char *key = stored->array.name;
  long index = place_of(matching, key, is_position);
  if (index < 0 || index >= matching->wanted->count)
    fail(context, &(Location){stored->path}, NCC_ARRAY_COUNT, "array '%s' matches no %s; %s", key,
         matching->role, describe_wanted(matching));
  if (matching->places[index].path)
    fail(context, &(Location){stored->path}, NCC_ARRAY_COUNT, "%s is given twice",
         array_label(context, matching->wanted, matching->role, (int)index));
  matching->places[index] = *stored;
}

static void place_in_order(Matching *matching, const StoredArrays *given) {
  int next = 0;
  FOR_EACH (stored, *given) {
    if (stored->array.name)
      continue;
    while (next < matching->wanted->count && matching->places[next].path)
      next++;
    if (next == matching->wanted->count)
      fail(matching->context, &(Location){stored->path}, NCC_ARRAY_COUNT,
           "this array is one too many; %s", describe_wanted(matching));
    matching->places[next] = *stored;
  }
}

static _Noreturn void fail_mismatch(Context *context, const char *code, const char *path,
                                    const char *given, const HostArray *wanted, const char *label,
                                    const char *advice) {
  fail(context, &(Location){path}, code, "%s is %s, but the model has %s; %s", label, given,
       array_type_text(context, wanted), advice);
}

static void check_shape(Context *context, const char *path, const HostArray *given,
                        const HostArray *wanted, const char *label) {
  if (!array_same_shape(given, wanted))
    fail_mismatch(context, NCC_ARRAY_SHAPE, path, array_type_text(context, given), wanted, label,
                  "give that shape, or export the model for this one");
}

// Without the checkpoints' arrays that the model has no name for.
static StoredArrays without_spares(const Matching *matching, const StoredArrays *given) {
  StoredArrays kept = {0};
  FOR_EACH (stored, *given) {
    long place = stored->may_be_spare ? place_of(matching, stored->array.name, false) : 0;
    if (!stored->may_be_spare || (place >= 0 && place < matching->wanted->count))
      PUSH(matching->context, kept, *stored);
  }
  return kept;
}

// A place that nothing fills has no path.
static void place_all(Matching *matching, const StoredArrays *given) {
  matching->places = NEW_ARRAY(matching->context, StoredArray, matching->wanted->count);
  StoredArrays kept = without_spares(matching, given);
  bool are_positions = keys_are_positions(matching, &kept);
  FOR_EACH (stored, kept)
    if (stored->array.name)
      place_keyed(matching, stored, are_positions);
  place_in_order(matching, &kept);
}

StoredArray *match_arrays(Context *context, const HostArrays *wanted, const char *role,
                          const StoredArrays *given) {
  Matching matching = {context, wanted, role};
  place_all(&matching, given);
  for (int i = 0; i < wanted->count; i++)
    if (!matching.places[i].path)
      fail(context, &(Location){given->count ? given->items[0].path : NULL}, NCC_ARRAY_COUNT,
           "%s is missing; %s%s", array_label(context, wanted, role, i), describe_wanted(&matching),
           given->count ? "" : "; give --inputs or --random SEED");
  for (int i = 0; i < wanted->count; i++)
    check_shape(context, matching.places[i].path, &matching.places[i].array, &wanted->items[i],
                array_label(context, wanted, role, i));
  return matching.places;
}

void match_shapes(Context *context, const HostArrays *wanted, const StoredArrays *given) {
  Matching matching = {context, wanted, "input"};
  place_all(&matching, given);
  for (int i = 0; i < wanted->count; i++)
    wanted->items[i].shape = matching.places[i].path ? matching.places[i].array.shape : (Shape){-1};
}

static HostArray narrow_exactly(Context *context, const StoredArray *stored,
                                const HostArray *wanted, const char *label) {
  const HostArray *wide = &stored->array;
  HostArray narrow = array_convert(context, wide, wanted->dtype);
  for (int64_t i = 0, count = shape_elements(&wide->shape); i < count; i++) {
    double before = scalar_to_double(array_element(wide, i));
    double after = scalar_to_double(array_element(&narrow, i));
    if (before != after && !(isnan(before) && isnan(after)))
      fail_mismatch(
          context, NCC_ARRAY_TYPE, stored->path, array_type_text(context, wide), wanted, label,
          context_format(context, "%.9g at %s is not a %s, so round the array first", before,
                         array_index_text(context, &wide->shape, i), dtype_name(wanted->dtype)));
  }
  return narrow;
}

// Whether the voids may hold that type.
static bool is_void_of(DType dtype, const StoredArray *stored) {
  bool is_foreign = saved_type(dtype) != dtype || dtype_info(dtype)->kind == KIND_PACKED;
  return is_foreign && dtype_bytes(dtype) == dtype_bytes(stored->array.dtype) &&
         !(dtype == DTYPE_F8E5M2 && stored->is_from_ml_dtypes);
}

HostArray coerce_array(Context *context, const StoredArray *stored, const HostArray *wanted,
                       const char *label, bool demotes_f64) {
  HostArray array = stored->array;
  DType from = array.dtype, to = wanted->dtype;
  if (stored->is_void ? is_void_of(to, stored) : from == to) {
    array.dtype = to;
    return array;
  }
  if (!stored->is_void && from == saved_type(to))
    return narrow_exactly(context, stored, wanted, label);
  if (demotes_f64 &&
      ((from == DTYPE_F64 && to == DTYPE_F32) || (from == DTYPE_C128 && to == DTYPE_C64)))
    return array_convert(context, &array, to);
  const char *given =
      stored->is_void
          ? context_format(context, "of %d-byte voids%s", dtype_bytes(from),
                           stored->is_from_ml_dtypes ? " that stand for another type" : "")
          : array_type_text(context, &array);
  fail_mismatch(context, NCC_ARRAY_TYPE, stored->path, given, wanted, label,
                context_format(context, "save it as %s", dtype_name(to)));
}

void check_array(Context *context, const HostArray *given, const HostArray *wanted,
                 const char *label) {
  check_shape(context, NULL, given, wanted, label);
  if (given->dtype != wanted->dtype)
    fail_mismatch(context, NCC_ARRAY_TYPE, NULL, array_type_text(context, given), wanted, label,
                  context_format(context, "convert it to %s", dtype_name(wanted->dtype)));
}

HostArrays kernel_signature(Context *context, const StoredArrays *given) {
  HostArrays tensors = {NEW_ARRAY(context, HostArray, given->count), given->count, given->count};
  bool are_positions = are_all_positions(&(Matching){context, &tensors, "input"}, given);
  for (int i = 0; i < given->count; i++) {
    const StoredArray *stored = &given->items[i];
    HostArray tensor = stored->array;
    if (stored->is_void && dtype_bytes(tensor.dtype) != dtype_bytes(DTYPE_BF16))
      fail(context, &(Location){stored->path}, NCC_ARRAY_TYPE,
           "numpy's files do not say which type these voids are; give --shapes");
    tensor.dtype = stored->is_void ? DTYPE_BF16 : tensor.dtype;
    long index = are_positions && tensor.name ? key_position(tensor.name, "input") : i;
    tensor.name = are_positions ? NULL : tensor.name;
    if (tensors.items[index].dtype)
      fail(context, &(Location){stored->path}, NCC_ARRAY_COUNT, "input%ld is given twice", index);
    tensors.items[index] = tensor;
  }
  return tensors;
}
