// How many cores a module has, and the ops that divide values among them.
#include "frontend/annotations.h"
#include "frontend/print/printers.h"
#include "frontend/printer.h"
#include "frontend/sharding.h"

#include <string.h>

typedef struct Census {
  bool has_regions, has_collectives;
  int64_t replicas, partitions; // the fewest that the ops need
} Census;

static void note_ids(Census *census, const Op *op, const char *name) {
  Integers ids = groups_by_mesh(op, name) ? (Integers){0} : attr_integers(op, name);
  int64_t *least = names_partitions(op) ? &census->partitions : &census->replicas;
  FOR_EACH (id, ids)
    *least = *id < *least ? *least : *id + 1;
}

static void take_census(Census *census, Op op, const IrOp *ir) {
  op.attributes = ir->attributes;
  op.kind = source_op_find(ir->name);
  const char *target = attr_string(&op, "call_target_name");
  if (prints_with(ir, print_manual_computation) || (target && !strncmp(target, "SPMD", 4))) {
    census->has_regions = true;
  } else if (op.kind && is_collective(op.kind->print)) {
    census->has_collectives = true;
    note_ids(census, &op, "replica_groups");
    note_ids(census, &op, "source_target_pairs");
  } else if (!strcmp(ir->name, "sdy.mesh") && mesh_size(&op, ir) > census->partitions) {
    census->partitions = mesh_size(&op, ir);
  }
  FOR_EACH (region, ir->regions)
    FOR_EACH (inner, region->ops)
      take_census(census, op, *inner);
}

void require_cores(const Op *entry, int64_t replicas, int64_t partitions) {
  if (replicas < 1 || partitions < 1 || replicas > MAX_CORES || partitions > MAX_CORES / replicas)
    refuse(entry, NCC_MODEL_LIMIT,
           "it has %lld replicas of %lld partitions; 1 to %d cores can be simulated",
           (long long)replicas, (long long)partitions, MAX_CORES);
}

// A partitioned module may say how many partitions it has only in its shardings.
static void note_shardings(Census *census, const Op *entry, const IrAttribute *shardings) {
  int64_t devices = shardings->string ? xla_sharding_devices(entry, shardings->string) : 1;
  census->partitions = devices > census->partitions ? devices : census->partitions;
  FOR_EACH (element, shardings->entries)
    note_shardings(census, entry, element->value);
}

void count_cores(const Op *entry) {
  Printer *printer = entry->printer;
  Census census = {.replicas = 1, .partitions = 1};
  take_census(&census, *entry, printer->module.root);
  const Op *module = attr_view(entry, printer->module.root->attributes);
  note_shardings(&census, entry, attr_find(module, INPUT_SHARDINGS));
  note_shardings(&census, entry, attr_find(module, OUTPUT_SHARDINGS));
  int64_t replicas = attr_int_or(module, "mhlo.num_replicas", census.replicas);
  int64_t partitions = attr_int_or(module, "mhlo.num_partitions", census.partitions);
  require_cores(entry, replicas, partitions);
  printer->replicas = (int)replicas;
  printer->partitions = (int)partitions;
  printer->cores = printer->writer.cores = (int)(replicas * partitions);
  bool has_whole_arrays = census.has_regions || is_partitioned(&printer->module) ||
                          !(census.has_collectives || is_by_core(&printer->module));
  printer->stacked = has_whole_arrays ? printer->replicas : printer->cores;
}

// The tilings of a list of shardings, each of which stands between angle brackets.
static const Tiling **read_shardings(const Op *op, const char *name, TensorTypes types) {
  const char *text = attr_find(op, name)->dialect;
  const char *axes = attr_find(op, "manual_axes")->dialect;
  REQUIRE(op, text && axes, "it needs %s and manual_axes", name);
  const Tiling **tilings = NEW_ARRAY(op->context, const Tiling *, types.count);
  for (int i = 0; i < types.count; i++) {
    text = strchr(text, '<');
    REQUIRE(op, text, "%s must have a sharding for each tensor", name);
    tilings[i] = tiling_from_sdy(op, ++text, axes, types.items[i].shape.rank);
    text += strcspn(text, ">");
  }
  return tilings;
}

void print_manual_computation(Op *op) {
  const Tiling **ins = read_shardings(op, "in_shardings", types_of(op, op->operands));
  const Tiling **outs = read_shardings(op, "out_shardings", op->declared);
  HloValues blocks = {0};
  for (int i = 0; i < op->operands.count; i++)
    PUSH(op->context, blocks, block_of(op, operand(op, i), ins[i]));
  blocks = printer_inline(op, printer_region(op, 0, 1), blocks);
  REQUIRE(op, blocks.count == op->declared.count, "its body must return each of its results");
  for (int i = 0; i < blocks.count; i++)
    yield_value(op, value_in_blocks(op, whole_value(op, blocks.items[i]), outs[i]));
}

static const Tiling *operand_tiling(const Op *op, const IrOp *sharded) {
  return tiling_from_xla(op, ir_entry(sharded->attributes, "mhlo.sharding")->string,
                         operand(op, 0)->shape.rank);
}

// The Sharding call that makes its operand says how that is divided.
void print_full_to_shard(Op *op) {
  const IrOp *hint = op->ir->operands.items[0]->owner;
  REQUIRE(op, hint, "its operand must come from a Sharding call");
  yield_value(op, block_of(op, operand(op, 0), operand_tiling(op, hint)));
}

void print_shard_to_full(Op *op) {
  yield_value(op, value_in_blocks(op, operand(op, 0), operand_tiling(op, op->ir)));
}
