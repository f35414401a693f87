// Collectives. Their groups are printed as core numbers: replica * partitions + partition.
#include "frontend/print/printers.h"
#include "frontend/printer.h"
#include "frontend/sharding.h"

#include <string.h>

typedef struct ReplicaGroups {
  Integers cores;
  int size;
} ReplicaGroups;

bool is_collective(OpPrinter *print) {
  return print == print_all_reduce || print == print_all_gather || print == print_reduce_scatter ||
         print == print_all_to_all || print == print_permute ||
         print == print_collective_broadcast || print == print_send || print == print_recv ||
         print == print_partition_id;
}

static int64_t channel_of(const Op *op) {
  return attr_int_or(attr_view(op, attr_find(op, "channel_handle")), "handle", 0);
}

// These may span replicas and partitions at once.
static bool has_four_modes(const Op *op) {
  OpPrinter *print = op->kind->print;
  return print == print_all_reduce || print == print_all_gather || print == print_reduce_scatter;
}

bool names_partitions(const Op *op) {
  return channel_of(op) > 0 && (!has_four_modes(op) || attr_flag(op, "use_global_device_ids"));
}

const char *groups_by_mesh(const Op *op, const char *name) {
  const char *text = attr_find(op, name)->dialect;
  return text && strstr(text, "axis_ref") ? text : NULL;
}

// As the op lists them, each below `limit`. No groups means one of all, and no pairs none.
static ReplicaGroups listed_groups(const Op *op, const char *name, int limit) {
  const char *by_mesh = groups_by_mesh(op, name);
  ReplicaGroups listed = {by_mesh ? (Integers){0} : attr_integers(op, name), 2};
  bool has_pairs = strcmp(name, "replica_groups") != 0;
  if (by_mesh) {
    listed.cores = mesh_groups(op, by_mesh, &listed.size);
  } else if (listed.cores.count) {
    Integers dims = attr_find(op, name)->type->dims;
    REQUIRE(op, dims.count == 2, "%s must be a matrix", name);
    listed.size = (int)dims.items[1];
    REQUIRE(op, !has_pairs || listed.size == 2, "%s must have two columns", name);
  } else if (!has_pairs) {
    for (listed.size = 0; listed.size < limit; listed.size++)
      PUSH(op->context, listed.cores, listed.size);
  }
  FOR_EACH (id, listed.cores)
    if (*id >= limit || *id < (op->kind->print == print_all_reduce ? -1 : 0))
      refuse(op, NCC_BAD_GROUPS, "%s names %lld, but the module's ids run from 0 to %d", name,
             (long long)*id, limit - 1);
  return listed;
}

// StableHLO's four modes: flattened_ids, cross_partition, cross_replica and
// cross_replica_and_partition.
static ReplicaGroups read_groups(const Op *op, const char *name) {
  int replicas = op->printer->replicas, partitions = op->printer->partitions;
  if (attr_flag(op, "use_global_device_ids"))
    return listed_groups(op, name, op->printer->cores);
  bool by_partition = names_partitions(op), spans_both = !by_partition && channel_of(op) > 0;
  ReplicaGroups listed = listed_groups(op, name, by_partition ? partitions : replicas);
  ReplicaGroups groups = {.size = listed.size * (spans_both ? partitions : 1)};
  for (int row = 0; row < listed.cores.count; row += listed.size)
    for (int other = 0; other < (by_partition ? replicas : partitions); other++)
      for (int i = 0; i < listed.size; i++) {
        int64_t id = listed.cores.items[row + i];
        PUSH(op->context, groups.cores,
             id < 0         ? -1
             : by_partition ? (int64_t)other * partitions + id
                            : id * partitions + other);
      }
  return groups;
}

// One op for each operand. An axis is NULL if the op splits or joins none.
static void print_each(Op *op, const char *xla_op, const char *split, const char *joined) {
  bool has_pairs = op->kind->print == print_permute;
  ReplicaGroups groups = read_groups(op, has_pairs ? "source_target_pairs" : "replica_groups");
  REQUIRE(op, !split || !joined || attr_int(op, "split_count") == groups.size,
          "split_count must be its groups' size");
  FOR_EACH (entry, op->operands) {
    HloValue *source = *entry;
    Shape shape = source->shape;
    Text keywords = text_create(op->context);
    text_printf(&keywords, "replica_groups=%s", groups_text(op, groups.cores, groups.size));
    if (split) {
      int axis = attr_axis(op, split, shape.rank);
      REQUIRE(op, shape.dims[axis] % groups.size == 0,
              "groups of %d do not divide dimension %d of its operand", groups.size, axis);
      shape.dims[axis] /= groups.size;
      text_printf(&keywords, ", %s=%d", split, axis);
    }
    if (joined) {
      int axis = attr_axis(op, joined, shape.rank);
      shape.dims[axis] *= groups.size;
      text_printf(&keywords, ", %s=%d", joined, axis);
    }
    if (op->kind->print == print_reduce_scatter || op->ir->regions.count) {
      const IrRegion *body = printer_region(op, 0, 1);
      source = widen_to_argument(op, source, body, 0);
      text_printf(&keywords, ", %s", combiner_keyword(op, body, VALUES(source), "op"));
    } else if (op->kind->print == print_all_reduce) { // cross-replica-sum
      text_puts(&keywords, ", op=np.add");
    }
    yield_value(
        op, emit_tensor(op, xla_op, VALUES(source), source->dtype, &shape, "%s", keywords.data));
  }
}

void print_all_reduce(Op *op) { print_each(op, "mhlo.all_reduce", NULL, NULL); }
void print_all_gather(Op *op) { print_each(op, "mhlo.all_gather", NULL, "all_gather_dim"); }
void print_permute(Op *op) { print_each(op, "mhlo.collective_permute", NULL, NULL); }
void print_collective_broadcast(Op *op) { print_each(op, "mhlo.collective_broadcast", NULL, NULL); }

void print_reduce_scatter(Op *op) {
  print_each(op, "mhlo.reduce_scatter", "scatter_dimension", NULL);
}

// HLO's tuple form sends each operand to one core of the group. Stacked, they are the usual form.
static void print_tuple_all_to_all(Op *op) {
  ReplicaGroups groups = read_groups(op, "replica_groups");
  REQUIRE(op, op->operands.count == groups.size, "it needs an operand for each core of a group");
  TensorType each = value_type(operand(op, 0));
  Shape row = {2, {1, shape_elements(&each.shape)}}, all = dims_with(row, 0, groups.size);
  FOR_EACH (source, op->operands) {
    require_type(op, "an operand", *source, each.dtype, &each.shape);
    *source = emit_memcpy(op, *source, each.dtype, &row);
  }
  HloValue *rows =
      emit_tensor(op, "mhlo.concatenate", op->operands, each.dtype, &all, "dimension=0");
  rows = emit_tensor(op, "mhlo.all_to_all", VALUES(rows), each.dtype, &all,
                     "replica_groups=%s, split_dimension=0, concat_dimension=0",
                     groups_text(op, groups.cores, groups.size));
  for (int i = 0; i < groups.size; i++) {
    Shape start = {2, {i}}, limit = dims_with(row, 0, i + 1), steps = dims_repeat(1, 2);
    yield_value(
        op, emit_memcpy(op, emit_slice(op, rows, &start, &limit, &steps), each.dtype, &each.shape));
  }
}

void print_all_to_all(Op *op) {
  if (attr_find(op, "split_dimension")->kind)
    print_each(op, "mhlo.all_to_all", "split_dimension", "concat_dimension");
  else
    print_tuple_all_to_all(op);
}

static const char *route_keywords(Op *op) {
  if (!attr_find(op, "source_target_pairs")->kind)
    refuse(op, NCC_BAD_GROUPS, "it needs source_target_pairs, to say which cores it joins");
  return context_format(op->context, "replica_groups=%s, channel=%d",
                        groups_text(op, read_groups(op, "source_target_pairs").cores, 2),
                        (int)channel_of(op));
}

void print_send(Op *op) {
  if (attr_flag(op, "is_host_transfer")) {
    print_outfeed(op);
    return;
  }
  const char *keywords = route_keywords(op);
  if (op->operands.count)
    emit_results(op, "mhlo.send", op->operands, (TensorTypes){0}, "%s", keywords);
  op->results = op->declared.count ? op->operands : (HloValues){0};
}

void print_recv(Op *op) {
  if (attr_flag(op, "is_host_transfer")) {
    print_infeed(op);
    return;
  }
  const char *keywords = route_keywords(op);
  if (op->declared.count)
    op->results = emit_results(op, "mhlo.recv", (HloValues){0}, op->declared, "%s", keywords);
}

// One of the two digits of the core's number. `count` is how many values it takes.
static void print_id(Op *op, int count, ScalarOp function) {
  HloValue *id = count == 1 ? constant_zero(op, DTYPE_U32) : emit_core_id(op);
  if (count > 1 && count < op->printer->cores) {
    HloValue *base =
        constant_splat(op, scalar_from_int(DTYPE_U32, op->printer->partitions), &(Shape){0});
    id = emit_elementwise(op, function, VALUES(id, base));
  }
  yield_value(op, id);
}

void print_replica_id(Op *op) { print_id(op, op->printer->replicas, SCALAR_DIVIDE); }
void print_partition_id(Op *op) { print_id(op, op->printer->partitions, SCALAR_REMAINDER); }
