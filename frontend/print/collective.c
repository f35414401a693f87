// Collectives. Their groups are printed as core numbers: replica * partitions + partition.
#include "frontend/print/printers.h"
#include "frontend/sharding.h"

#include <string.h>

typedef struct Groups {
  Integers cores;
  int size;
} Groups;

bool is_collective(const SourceOp *kind) {
  static OpPrinter *const printers[] = {
      print_all_reduce, print_all_gather, print_reduce_scatter,
      print_all_to_all, print_permute,    print_collective_broadcast,
      print_send,       print_recv,       print_partition_id};
  for (int i = 0; kind && i < COUNT_OF(printers); i++)
    if (kind->print == printers[i])
      return true;
  return false;
}

static int64_t channel_of(const Op *op) {
  Op fields = *op;
  attr_open(&fields, "channel_handle");
  return attr_int_or(&fields, "handle", 0);
}

// These may span replicas and partitions at once.
static bool has_four_modes(const Op *op) {
  OpPrinter *print = op->kind ? op->kind->print : NULL;
  return print == print_all_reduce || print == print_all_gather || print == print_reduce_scatter;
}

static bool has_global_ids(const Op *op) {
  MlirAttribute flag = attr_find(op, "use_global_device_ids");
  return flag.ptr && (!mlirAttributeIsABool(flag) || mlirBoolAttrGetValue(flag));
}

bool names_partitions(const Op *op) {
  return channel_of(op) > 0 && (!has_four_modes(op) || has_global_ids(op));
}

const char *groups_text(const Op *op, Integers cores, int size) {
  Text text = text_create(op->context);
  text_puts(&text, "[");
  for (int i = 0; i < cores.count; i++)
    text_printf(&text, "%s%s%d%s", i ? ", " : "", i % size ? "" : "[", (int)cores.items[i],
                (i + 1) % size ? "" : "]");
  text_puts(&text, "]");
  return text.data;
}

// As the op lists them, each below `limit`. No groups means one of all, and no pairs none.
static Groups listed_groups(const Op *op, const char *name, int limit) {
  Groups listed = {attr_integers(op, name), 2};
  bool has_pairs = strcmp(name, "replica_groups") != 0;
  if (listed.cores.count) {
    MlirType type = mlirAttributeGetType(attr_find(op, name));
    REQUIRE(op, mlirTypeIsARankedTensor(type) && mlirShapedTypeGetRank(type) == 2,
            "%s must be a matrix", name);
    listed.size = (int)mlirShapedTypeGetDimSize(type, 1);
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
static Groups read_groups(const Op *op, const char *name) {
  int replicas = op->printer->replicas, partitions = op->printer->partitions;
  if (has_global_ids(op))
    return listed_groups(op, name, op->printer->cores);
  bool by_partition = names_partitions(op), spans_both = !by_partition && channel_of(op) > 0;
  Groups listed = listed_groups(op, name, by_partition ? partitions : replicas);
  Groups groups = {.size = listed.size * (spans_both ? partitions : 1)};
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
static void print_each(Op *op, const char *xla_op, Groups groups, const char *split,
                       const char *joined) {
  FOR_EACH (entry, op->operands) {
    Value *source = *entry;
    Shape shape = source->shape;
    Text keywords = text_create(op->context);
    text_printf(&keywords, "replica_groups=%s", groups_text(op, groups.cores, groups.size));
    if (split) {
      int axis = attr_axis(op, split, attr_int(op, split), shape.rank);
      REQUIRE(op, shape.dims[axis] % groups.size == 0,
              "groups of %d do not divide dimension %d of its operand", groups.size, axis);
      shape.dims[axis] /= groups.size;
      text_printf(&keywords, ", %s=%d", split, axis);
    }
    if (joined) {
      int axis = attr_axis(op, joined, attr_int(op, joined), shape.rank);
      shape.dims[axis] *= groups.size;
      text_printf(&keywords, ", %s=%d", joined, axis);
    }
    if (op->kind->print == print_reduce_scatter || mlirOperationGetNumRegions(op->mlir)) {
      MlirBlock body = printer_region(op, 0, 1);
      source = widen_to_argument(op, source, body, 0);
      text_printf(&keywords, ", %s", combiner_keyword(op, body, VALUES(source), "op"));
    } else if (op->kind->print == print_all_reduce) { // cross-replica-sum
      text_puts(&keywords, ", op=np.add");
    }
    yield_value(
        op, emit_tensor(op, xla_op, VALUES(source), source->dtype, &shape, "%s", keywords.data));
  }
}

void print_all_reduce(Op *op) {
  print_each(op, "mhlo.all_reduce", read_groups(op, "replica_groups"), NULL, NULL);
}

void print_all_gather(Op *op) {
  print_each(op, "mhlo.all_gather", read_groups(op, "replica_groups"), NULL, "all_gather_dim");
}

void print_reduce_scatter(Op *op) {
  print_each(op, "mhlo.reduce_scatter", read_groups(op, "replica_groups"), "scatter_dimension",
             NULL);
}

void print_all_to_all(Op *op) {
  Groups groups = read_groups(op, "replica_groups");
  REQUIRE(op, attr_int(op, "split_count") == groups.size, "split_count must be its groups' size");
  print_each(op, "mhlo.all_to_all", groups, "split_dimension", "concat_dimension");
}

void print_permute(Op *op) {
  print_each(op, "mhlo.collective_permute", read_groups(op, "source_target_pairs"), NULL, NULL);
}

void print_collective_broadcast(Op *op) {
  print_each(op, "mhlo.collective_broadcast", read_groups(op, "replica_groups"), NULL, NULL);
}

static const char *route_keywords(Op *op) {
  if (attr_int_or(op, "is_host_transfer", false))
    refuse_host_transfer(op);
  if (!attr_find(op, "source_target_pairs").ptr)
    refuse(op, NCC_BAD_GROUPS, "it needs source_target_pairs, to say which cores it joins");
  return context_format(op->context, "replica_groups=%s, channel=%d",
                        groups_text(op, read_groups(op, "source_target_pairs").cores, 2),
                        (int)channel_of(op));
}

void print_send(Op *op) {
  const char *keywords = route_keywords(op);
  if (op->operands.count)
    emit_results(op, "mhlo.send", op->operands, (TensorTypes){0}, "%s", keywords);
  op->results = op->declared.count ? op->operands : (Values){0};
}

void print_recv(Op *op) {
  const char *keywords = route_keywords(op);
  if (op->declared.count)
    op->results = emit_results(op, "mhlo.recv", (Values){0}, op->declared, "%s", keywords);
}

Value *emit_core_id(Op *op) {
  return emit_tensor(op, "tonga.core_id", (Values){0}, DTYPE_U32, &(Shape){0}, "%s", "");
}

// One of the two digits of the core's number. `count` is how many values it takes.
static void print_id(Op *op, int count, const char *source_op) {
  Value *id = count == 1 ? constant_splat(op, (Scalar){DTYPE_U32}, &(Shape){0}) : emit_core_id(op);
  if (count > 1 && count < op->printer->cores) {
    Value *base =
        constant_splat(op, scalar_from_int(DTYPE_U32, op->printer->partitions), &(Shape){0});
    id = emit_elementwise(op, callable_for(source_op_find(source_op, strlen(source_op)), DTYPE_U32),
                          VALUES(id, base), DTYPE_U32);
  }
  yield_value(op, id);
}

void print_replica_id(Op *op) { print_id(op, op->printer->replicas, "divide"); }
void print_partition_id(Op *op) { print_id(op, op->printer->partitions, "remainder"); }
