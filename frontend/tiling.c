// Reads Shardy's and XLA's descriptions of which core holds which block.
#include "frontend/sharding.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

typedef struct MeshAxis {
  const char *name; // with its quotes
  int64_t size;
} MeshAxis;

typedef struct Mesh {
  VECTOR(MeshAxis) axes;
  Integers devices; // in row-major order; empty if that is their own
  int64_t size;
} Mesh;

// The numbers up to the closing bracket, which is passed.
static Integers read_numbers(const Op *op, const char **text) {
  Integers numbers = {0};
  while (**text && !strchr("])", **text)) {
    char *end = (char *)*text + 1;
    if (isdigit((unsigned char)**text))
      integers_append(op, "a sharding", &numbers, strtoll(*text, &end, 10));
    *text = end;
  }
  *text += **text != '\0';
  return numbers;
}

static const char *read_quoted(const Op *op, const char **text) {
  const char *start = *text, *end = strchr(start + 1, '"');
  REQUIRE(op, end, "an axis name has no closing quote");
  *text = end + 1;
  return context_strndup(op->context, start, *text - start);
}

static int64_t count_devices(const Op *op, int64_t count, int64_t factor) {
  if (factor < 1 || factor > MAX_CORES || count * factor > MAX_CORES)
    refuse(op, NCC_MODEL_LIMIT, "a mesh must have 1 to %d devices", MAX_CORES);
  return count * factor;
}

// ["x"=2, "y"=4], device_ids=[...]
static Mesh read_mesh(const Op *op, const char *text) {
  Mesh mesh = {.size = 1};
  REQUIRE(op, text, "its mesh is not defined");
  for (const char *quote; (quote = strchr(text, '"'));) {
    MeshAxis axis = {read_quoted(op, &quote)};
    axis.size = strtoll(quote + strspn(quote, " ="), NULL, 10);
    mesh.size = count_devices(op, mesh.size, axis.size);
    PUSH(op->context, mesh.axes, axis);
    text = quote;
  }
  if ((text = strstr(text, "device_ids")))
    mesh.devices = read_numbers(op, &text);
  return mesh;
}

static Mesh mesh_of(const Op *op, const IrOp *mesh) {
  return read_mesh(op, mesh ? ir_entry(mesh->attributes, "mesh")->dialect : NULL);
}

int64_t mesh_size(const Op *op, const IrOp *mesh) { return mesh_of(op, mesh).size; }

bool mesh_is_among(const Op *op, const IrOp *mesh, const char *axes) {
  Mesh read = mesh_of(op, mesh);
  FOR_EACH (axis, read.axes)
    if (axis->size > 1 && !strstr(axes, axis->name))
      return false;
  return true;
}

// `devices` lists the partitions in the order of `blocks` and `copies`.
static const Tiling *spread_over_cores(const Op *op, Shape counts, Integers devices,
                                       const int *blocks, const int *copies) {
  int partitions = op->printer->partitions, cores = op->printer->cores;
  Tiling *tiling = NEW(op->context, Tiling);
  *tiling =
      (Tiling){counts, NEW_ARRAY(op->context, int, cores), NEW_ARRAY(op->context, int, cores)};
  bool *is_seen = NEW_ARRAY(op->context, bool, partitions);
  for (int at = 0; at < partitions; at++) {
    int64_t device = devices.count == partitions ? devices.items[at] : devices.count ? -1 : at;
    REQUIRE(op, device >= 0 && device < partitions && !is_seen[device],
            "its sharding must list each of the %d partitions once", partitions);
    is_seen[device] = true;
    for (int core = (int)device; core < cores; core += partitions) {
      tiling->block[core] = blocks[at];
      tiling->copy[core] = core - (int)device + copies[at];
    }
  }
  return tiling;
}

// An axis, or a part of one, as a digit of a position in the mesh.
typedef struct MeshDigit {
  int64_t stride, size;
} MeshDigit;

static MeshDigit find_axis(const Op *op, const Mesh *mesh, const char *name) {
  int64_t stride = mesh->size;
  FOR_EACH (axis, mesh->axes) {
    stride /= axis->size;
    if (!strcmp(axis->name, name))
      return (MeshDigit){stride, axis->size};
  }
  refuse(op, NCC_ILL_TYPED, "its mesh has no axis %s", name);
}

// (2)4 is a part of size 4, after parts whose sizes multiply to 2.
static MeshDigit part_of_axis(const Op *op, MeshDigit axis, const char **text) {
  Integers before = read_numbers(op, text);
  int64_t size = strtoll(*text, NULL, 10);
  int64_t through = count_devices(op, count_devices(op, 1, before.count ? *before.items : 0), size);
  REQUIRE(op, axis.size % through == 0, "a sub-axis does not divide its axis");
  return (MeshDigit){axis.stride * axis.size / through, size};
}

// Divides each block further along it.
static void divide_along(const Op *op, const Mesh *mesh, MeshDigit digit, int *blocks,
                         int *copies) {
  for (int at = 0; at < mesh->size; at++) {
    blocks[at] = (int)(blocks[at] * digit.size + at / digit.stride % digit.size);
    copies[at] -= (int)(at / digit.stride % digit.size * digit.stride);
    REQUIRE(op, copies[at] >= 0, "it names an axis of its mesh twice");
  }
}

// @mesh, [{"x", "y"}, {?}]
const Tiling *tiling_from_sdy(const Op *op, const char *text, const char *manual_axes, int rank) {
  size_t length = strcspn(text, *text == '@' ? "," : ">");
  const char *head = context_strndup(op->context, text, length);
  Mesh mesh =
      *head == '@' ? mesh_of(op, ir_symbol(&op->printer->module, head + 1)) : read_mesh(op, head);
  REQUIRE(op, mesh.size == op->printer->partitions,
          "its mesh has %d devices, but the module has %d partitions", (int)mesh.size,
          op->printer->partitions);
  int *blocks = NEW_ARRAY(op->context, int, mesh.size);
  int *copies = NEW_ARRAY(op->context, int, mesh.size);
  for (int at = 0; at < mesh.size; at++)
    copies[at] = at;
  Shape counts = {0};
  Text used = text_create(op->context);
  for (text += length; *text && *text != ']';) {
    if (*text != '"') {
      if (*text++ == '{')
        dims_append(op, &counts, 1);
      continue;
    }
    const char *name = read_quoted(op, &text);
    if (!strstr(manual_axes, name))
      continue;
    REQUIRE(op, counts.rank && *text != ':' && !(used.length && strstr(used.data, name)),
            "its sharding must use the manual axis %s once and whole", name);
    text_puts(&used, name);
    MeshDigit digit = find_axis(op, &mesh, name);
    divide_along(op, &mesh, digit, blocks, copies);
    counts.dims[counts.rank - 1] *= digit.size;
  }
  REQUIRE(op, counts.rank == rank, "a sharding has %d dimensions, for a tensor of rank %d",
          counts.rank, rank);
  return spread_over_cores(op, counts, mesh.devices, blocks, copies);
}

// 0,1,2,3 or <=[2,2]T(1,0)
static Integers read_device_order(const Op *op, const char *text) {
  if (*text != '<') {
    text = context_strndup(op->context, text, strspn(text, "0123456789,"));
    return read_numbers(op, &text);
  }
  Shape shape = integers_as_dims(op, read_numbers(op, &text));
  Shape order =
      *text == 'T' ? integers_as_dims(op, read_numbers(op, &text)) : dims_range(0, shape.rank);
  dims_claim(op, "a sharding's transposition", &order, shape.rank, 0);
  int64_t count = 1;
  for (int d = 0; d < order.rank; d++)
    count = count_devices(op, count, shape.dims[order.dims[d]]);
  REQUIRE(op, order.rank == shape.rank, "a sharding's transposition lacks a dimension");
  Shape strides = dims_pick(dims_strides(shape), order);
  Integers devices = {0};
  for (int64_t at = 0; at < count; at++) {
    int64_t device = 0, rest = at;
    for (int d = order.rank - 1; d >= 0; rest /= shape.dims[order.dims[d--]])
      device += rest % shape.dims[order.dims[d]] * strides.dims[d];
    PUSH(op->context, devices, device);
  }
  return devices;
}

// Reads the tiles' counts, which follow `devices=`.
static int64_t read_tiles(const Op *op, const char **text, Shape *counts) {
  *counts = integers_as_dims(op, read_numbers(op, text));
  int64_t count = 1;
  for (int d = 0; d < counts->rank; d++)
    count = count_devices(op, count, counts->dims[d]);
  return count;
}

int64_t xla_sharding_devices(const Op *op, const char *text) {
  int64_t most = 1;
  while ((text = strstr(text, "devices="))) {
    int64_t count = read_tiles(op, &text, &(Shape){0});
    most = count > most ? count : most;
  }
  return most;
}

const Tiling *tiling_from_xla(const Op *op, const char *text, int rank) {
  int partitions = op->printer->partitions;
  REQUIRE(op, text, "it has no mhlo.sharding");
  Shape counts = dims_repeat(1, rank);
  Integers devices = {0};
  if ((text = strstr(text, "devices="))) {
    int64_t count = read_tiles(op, &text, &counts);
    REQUIRE(op, counts.rank >= rank && count == partitions,
            "its sharding does not fit rank %d and %d partitions", rank, partitions);
    counts.rank = rank; // the rest count copies
    devices = read_device_order(op, text);
  }
  int *blocks = NEW_ARRAY(op->context, int, partitions);
  int *copies = NEW_ARRAY(op->context, int, partitions);
  for (int at = 0, each = partitions / (int)dims_product(counts); at < partitions; at++) {
    blocks[at] = at / each;
    copies[at] = at % each;
  }
  return spread_over_cores(op, counts, devices, blocks, copies);
}

typedef VECTOR(const Tiling *) Tilings;

// A token has a sharding too, but no tiling.
static void read_leaves(const Op *op, const char **text, const IrType *type, Tilings *tilings) {
  FOR_EACH (part, type->parts)
    read_leaves(op, text, *part, tilings);
  if (type->is_tuple)
    return;
  const char *start = *text;
  while (*start && !(*start == '{' && isalpha((unsigned char)start[1])))
    start++;
  REQUIRE(op, *start, "the module lists too few shardings for its inputs and outputs");
  const char *leaf = context_strndup(op->context, start, strcspn(start, "}"));
  *text = start + strlen(leaf);
  if (!type->is_tensor)
    return;
  if (strstr(leaf, "unreduced") || (strstr(leaf, "maximal") && !strstr(leaf, "device=0")))
    refuse(op, NCC_NOT_PARTITIONED,
           "an input or output has the sharding %s}; only tiled and replicated ones can be "
           "exchanged with the host",
           leaf);
  PUSH(op->context, *tilings, tiling_from_xla(op, leaf, type->dims.count));
}

const Tiling **boundary_tilings(const Op *entry, const char *attribute, const IrType *tuple) {
  const IrAttribute *listed = ir_entry(entry->printer->module.root->attributes, attribute);
  Text joined = text_create(entry->context);
  text_puts(&joined, listed->string ? listed->string : "");
  FOR_EACH (element, listed->entries)
    text_puts(&joined, element->value->string ? element->value->string : "");
  const char *text = joined.data;
  Tilings tilings = {0};
  read_leaves(entry, &text, tuple, &tilings);
  return tilings.items;
}

// mesh = @mesh, axes = [#stablehlo.axis_ref<name = "x", sub_axis_info = (1)2>, ...]
Integers mesh_groups(const Op *op, const char *text, int *size) {
  const char *symbol = strchr(text, '@');
  REQUIRE(op, symbol, "its groups must name a mesh of the module");
  const char *name = context_strndup(op->context, symbol + 1, strcspn(symbol + 1, ", "));
  Mesh mesh = mesh_of(op, ir_symbol(&op->printer->module, name));
  int *member = NEW_ARRAY(op->context, int, mesh.size),
      *first = NEW_ARRAY(op->context, int, mesh.size);
  for (int at = 0; at < mesh.size; at++)
    first[at] = at;
  int64_t members = 1;
  for (text = symbol; (text = strchr(text, '"'));) {
    MeshDigit digit = find_axis(op, &mesh, read_quoted(op, &text));
    if (text[strcspn(text, "(>")] == '(')
      digit = part_of_axis(op, digit, &text);
    members = count_devices(op, members, digit.size);
    divide_along(op, &mesh, digit, member, first);
  }
  REQUIRE(op, mesh.size % members == 0 && (!mesh.devices.count || mesh.devices.count == mesh.size),
          "its groups do not fit their mesh");
  Integers devices = {NEW_ARRAY(op->context, int64_t, mesh.size), (int)mesh.size};
  int *row_of = NEW_ARRAY(op->context, int, mesh.size), rows = 0; // by first member, from 1
  for (int at = 0; at < mesh.size; at++) {
    int *row = &row_of[first[at]];
    *row = *row ? *row : ++rows;
    REQUIRE(op, rows * members <= mesh.size, "its groups do not fit their mesh");
    devices.items[(*row - 1) * members + member[at]] =
        mesh.devices.count ? mesh.devices.items[at] : at;
  }
  *size = (int)members;
  return devices;
}
