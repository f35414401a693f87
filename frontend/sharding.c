#include "frontend/sharding.h"

#include "frontend/print/printers.h"

#include <string.h>

typedef struct Census {
  Op op;
  bool has_regions, has_collectives;
  int64_t replicas, partitions; // the fewest that the ops need
} Census;

static void note_ids(Census *census, const char *name) {
  Integers ids = attr_integers(&census->op, name);
  bool counts_partitions = names_partitions(&census->op);
  int64_t *least = counts_partitions ? &census->partitions : &census->replicas;
  FOR_EACH (id, ids)
    *least = *id < *least ? *least : *id + 1;
}

static void take_census(Census *census, MlirOperation mlir) {
  const SourceOp *kind = source_op_of(mlir);
  const char *target = mlir_string(census->op.context, mlir_op_attribute(mlir, "call_target_name"));
  census->op.mlir = mlir;
  census->op.kind = kind;
  if (prints_with(mlir, print_manual_computation) || (target && !strncmp(target, "SPMD", 4))) {
    census->has_regions = true;
  } else if (is_collective(kind)) {
    census->has_collectives = true;
    note_ids(census, "replica_groups");
    note_ids(census, "source_target_pairs");
  } else if (!strcmp(mlir_op_name(mlir), "sdy.mesh") &&
             mesh_size(&census->op, mlir) > census->partitions) {
    census->partitions = mesh_size(&census->op, mlir);
  }
  for (int i = 0; i < mlirOperationGetNumRegions(mlir); i++)
    if (mlir_op_block(mlir, i).ptr)
      FOR_EACH_MLIR_OP(inner, mlir_op_block(mlir, i))
  take_census(census, inner);
}

void count_cores(const Op *entry) {
  Printer *printer = entry->printer;
  Census census = {*entry, .replicas = 1, .partitions = 1};
  take_census(&census, printer->module->root);
  Op module = *entry;
  module.mlir = printer->module->root;
  int64_t replicas = attr_int_or(&module, "mhlo.num_replicas", census.replicas);
  int64_t partitions = attr_int_or(&module, "mhlo.num_partitions", census.partitions);
  if (partitions > 1 && !census.has_regions && !census.has_collectives) {
    printer->cores = (int)replicas;
    printer_warn_of_sharding(entry);
    partitions = 1;
  }
  if (replicas < 1 || partitions < 1 || replicas > MAX_CORES || partitions > MAX_CORES / replicas)
    refuse(entry, NCC_MODEL_LIMIT,
           "it has %lld replicas of %lld partitions; 1 to %d cores can be "
           "simulated",
           (long long)replicas, (long long)partitions, MAX_CORES);
  printer->replicas = (int)replicas;
  printer->partitions = (int)partitions;
  printer->cores = printer->writer.cores = (int)(replicas * partitions);
  printer->stacked = census.has_regions ? printer->replicas : printer->cores;
}

static bool is_divided(const Tiling *tiling) { return tiling && dims_product(tiling->counts) > 1; }

static Shape whole_shape(const Value *block, const Tiling *tiling) {
  Shape shape = block->shape;
  for (int d = 0; tiling && d < shape.rank; d++)
    shape.dims[d] *= tiling->counts.dims[d];
  return shape;
}

Value *value_in_blocks(const Op *op, Value *block, const Tiling *tiling) {
  if (tiling && !is_divided(tiling))
    return block;
  Value *whole = NEW(op->context, Value);
  *whole = (Value){block->kind, block->dtype, whole_shape(block, tiling), .block = block,
                   .tiling = tiling};
  require_size(op, &whole->shape);
  return whole;
}

// With the blocks stacked in row-major order, interleaves their axes with the blocks' own.
static Value *assemble(Op *op, Value *stacked, const Value *whole) {
  Shape counts = whole->tiling->counts, view = {0}, order = {0};
  int positions[MAX_RANK];
  for (int d = 0; d < counts.rank; d++)
    if (counts.dims[d] > 1) {
      positions[d] = view.rank;
      dims_append(op, &view, counts.dims[d]);
    }
  for (int d = 0; d < counts.rank; d++) {
    if (counts.dims[d] > 1)
      dims_append(op, &order, positions[d]);
    dims_append(op, &order, view.rank);
    dims_append(op, &view, whole->block->shape.dims[d]);
  }
  Value *ordered = emit_transpose(op, emit_memcpy(op, stacked, whole->dtype, &view), &order);
  return emit_memcpy(op, ordered, whole->dtype, &whole->shape);
}

static Value *gather_blocks(Op *op, const Value *whole) {
  const Tiling *tiling = whole->tiling;
  int cores = op->printer->cores, size = (int)dims_product(tiling->counts), rows = 0;
  Integers groups = {NEW_ARRAY(op->context, int64_t, cores), cores};
  int *row_of = NEW_ARRAY(op->context, int, cores); // by copy, from 1
  for (int core = 0; core < cores; core++) {
    int *row = &row_of[tiling->copy[core]];
    *row = *row ? *row : ++rows;
    groups.items[(*row - 1) * size + tiling->block[core]] = core;
  }
  Shape shape = dims_with(whole->block->shape, 0, whole->block->shape.dims[0] * size);
  Value *stacked =
      emit_tensor(op, "mhlo.all_gather", VALUES(whole->block), whole->dtype, &shape,
                  "replica_groups=%s, all_gather_dim=0", groups_text(op, groups, size));
  return assemble(op, stacked, whole);
}

Value *whole_value(Op *op, Value *value) {
  if (!value->block)
    return value;
  value->is_placed = true;
  if (!value->tiling)
    return value->block;
  if (!value->gathered || value->gathered->parent != op->printer->writer.scope)
    value->gathered = gather_blocks(op, value);
  return value->gathered;
}

static int64_t block_start(const Tiling *tiling, const Shape *block, int core, int dim) {
  int64_t index = tiling->block[core] / dims_strides(tiling->counts).dims[dim];
  return index % tiling->counts.dims[dim] * block->dims[dim];
}

// Each core looks up where its block starts in a table.
static Value *slice_block(Op *op, Value *whole, const Tiling *tiling, const Shape *shape) {
  int cores = op->printer->cores;
  Value *id = emit_core_id(op);
  Values sources = {0};
  PUSH(op->context, sources, whole);
  for (int d = 0; d < shape->rank; d++) {
    if (tiling->counts.dims[d] == 1) {
      PUSH(op->context, sources, constant_splat(op, (Scalar){DTYPE_I32}, &(Shape){0}));
      continue;
    }
    int32_t *starts = NEW_ARRAY(op->context, int32_t, cores);
    for (int core = 0; core < cores; core++)
      starts[core] = (int32_t)block_start(tiling, shape, core, d);
    Value *table = NEW(op->context, Value);
    *table = (Value){VALUE_CONSTANT, DTYPE_I32, {1, {cores}}, .data = starts};
    Value *start = emit_tensor(op, "mhlo.dynamic_slice", VALUES(table, id), DTYPE_I32,
                               &(Shape){1, {1}}, "%s", "");
    PUSH(op->context, sources, emit_memcpy(op, start, DTYPE_I32, &(Shape){0}));
  }
  return emit_tensor(op, "mhlo.dynamic_slice", sources, whole->dtype, shape, "%s", "");
}

static Value *block_of(Op *op, Value *value, const Tiling *tiling) {
  if (!is_divided(tiling))
    return whole_value(op, value);
  Shape shape = value->shape;
  for (int d = 0; d < shape.rank; d++) {
    REQUIRE(op, shape.dims[d] % tiling->counts.dims[d] == 0,
            "its sharding does not divide dimension %d of %s", d, type_text(op, value_type(value)));
    shape.dims[d] /= tiling->counts.dims[d];
  }
  if (value->block && !value->tiling && !value->is_placed) {
    value->tiling = tiling;
    value->block->shape = shape;
  }
  if (value->tiling && dims_equal(value->tiling->counts, tiling->counts) &&
      !memcmp(value->tiling->block, tiling->block, sizeof(int) * op->printer->cores))
    return value->block;
  if (value->kind == VALUE_SPLAT && !value->block)
    return constant_splat(op, value->splat, &shape);
  return slice_block(op, whole_value(op, value), tiling, &shape);
}

void place_on_host(const Op *entry, Value *block, const Tiling *tiling) {
  const Printer *printer = entry->printer;
  if (!tiling && printer->stacked == 1)
    return;
  Shape whole = whole_shape(block, tiling), strides = dims_strides(whole), shape = {0};
  if (printer->stacked > 1)
    dims_append(entry, &shape, printer->stacked);
  for (int d = 0; d < whole.rank; d++)
    dims_append(entry, &shape, whole.dims[d]);
  Text offsets = text_create(entry->context);
  for (int core = 0; core < printer->cores; core++) {
    int64_t offset = core / (printer->cores / printer->stacked) * dims_product(whole);
    for (int d = 0; tiling && d < whole.rank; d++)
      offset += block_start(tiling, &block->shape, core, d) * strides.dims[d];
    text_printf(&offsets, "%s%lld%s", core ? ", " : "[", (long long)offset,
                core + 1 < printer->cores ? "" : "]");
  }
  value_add_attr(entry->context, block, "global_shape", list_of(entry, &shape));
  value_add_attr(entry->context, block, "shard_offsets", offsets.data);
}

bool keeps_blocks(const Op *op) {
  static OpPrinter *const printers[] = {print_return,
                                        print_call,
                                        print_forward,
                                        print_get_tuple_element,
                                        print_inline_region,
                                        print_sharding_hint,
                                        print_manual_computation,
                                        print_full_to_shard,
                                        print_nothing,
                                        print_custom_call /* until its target is known */};
  for (int i = 0; i < COUNT_OF(printers); i++)
    if (op->kind->print == printers[i])
      return true;
  return false;
}

// The tilings of a list of shardings, each of which stands between angle brackets.
static const Tiling **read_shardings(const Op *op, const char *name, TensorTypes types) {
  const char *text = attr_dialect_text(op, attr_find(op, name));
  const char *axes = attr_dialect_text(op, attr_find(op, "manual_axes"));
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
  Values blocks = {0};
  for (int i = 0; i < op->operands.count; i++)
    PUSH(op->context, blocks, block_of(op, operand(op, i), ins[i]));
  blocks = printer_inline(op, printer_region(op, 0, 1), blocks);
  REQUIRE(op, blocks.count == op->declared.count, "its body must return each of its results");
  for (int i = 0; i < blocks.count; i++)
    yield_value(op, value_in_blocks(op, whole_value(op, blocks.items[i]), outs[i]));
}

// The Sharding call that makes its operand says how that is divided.
void print_full_to_shard(Op *op) {
  MlirValue source = mlirOperationGetOperand(op->mlir, 0);
  Op hint = *op;
  REQUIRE(op, mlirValueIsAOpResult(source), "its operand must come from a Sharding call");
  hint.mlir = mlirOpResultGetOwner(source);
  const Tiling *tiling =
      tiling_from_xla(op, attr_string(&hint, "mhlo.sharding"), operand(op, 0)->shape.rank);
  yield_value(op, block_of(op, operand(op, 0), tiling));
}

void print_shard_to_full(Op *op) {
  const Tiling *tiling =
      tiling_from_xla(op, attr_string(op, "mhlo.sharding"), operand(op, 0)->shape.rank);
  yield_value(op, value_in_blocks(op, operand(op, 0), tiling));
}
