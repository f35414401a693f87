#include "frontend/sharding.h"

#include <string.h>

const char *groups_text(const Op *op, Integers cores, int size) {
  Text text = text_create(op->context);
  text_puts(&text, "[");
  for (int i = 0; i < cores.count; i++)
    text_printf(&text, "%s%s%d%s", i ? ", " : "", i % size ? "" : "[", (int)cores.items[i],
                (i + 1) % size ? "" : "]");
  text_puts(&text, "]");
  return text.data;
}

HloValue *emit_core_id(Op *op) {
  return emit_tensor(op, "tonga.core_id", (HloValues){0}, DTYPE_U32, &(Shape){0}, "%s", "");
}

static bool is_divided(const Tiling *tiling) { return tiling && dims_product(tiling->counts) > 1; }

static Shape whole_shape(const HloValue *block, const Tiling *tiling) {
  Shape shape = block->shape;
  for (int d = 0; tiling && d < shape.rank; d++)
    shape.dims[d] *= tiling->counts.dims[d];
  return shape;
}

HloValue *value_in_blocks(const Op *op, HloValue *block, const Tiling *tiling) {
  if (tiling && !is_divided(tiling))
    return block;
  HloValue *whole =
      value_create(op->context, (HloValue){block->kind, block->dtype, whole_shape(block, tiling),
                                           .block = block, .tiling = tiling});
  require_size(op, &whole->shape);
  return whole;
}

// With the blocks stacked in row-major order, interleaves their axes with the blocks' own.
static HloValue *assemble(Op *op, HloValue *stacked, const HloValue *whole) {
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
  HloValue *ordered = emit_transpose(op, emit_memcpy(op, stacked, whole->dtype, &view), &order);
  return emit_memcpy(op, ordered, whole->dtype, &whole->shape);
}

static HloValue *gather_blocks(Op *op, const HloValue *whole) {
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
  HloValue *stacked =
      emit_tensor(op, "mhlo.all_gather", VALUES(whole->block), whole->dtype, &shape,
                  "replica_groups=%s, all_gather_dim=0", groups_text(op, groups, size));
  return assemble(op, stacked, whole);
}

HloValue *whole_value(Op *op, HloValue *value) {
  if (!value->block)
    return value;
  value->is_placed = true;
  if (!value->tiling)
    return value->block;
  if (!value->gathered || value->gathered->parent != op->printer->writer.scope)
    value->gathered = gather_blocks(op, value);
  return value->gathered;
}

void make_whole(Op *op, HloValues values) {
  FOR_EACH (value, values)
    *value = whole_value(op, *value);
}

static int64_t block_start(const Tiling *tiling, const Shape *block, int core, int dim) {
  int64_t index = tiling->block[core] / dims_strides(tiling->counts).dims[dim];
  return index % tiling->counts.dims[dim] * block->dims[dim];
}

// Each core looks up where its block starts in a table.
static HloValue *slice_block(Op *op, HloValue *whole, const Tiling *tiling, const Shape *shape) {
  int cores = op->printer->cores;
  HloValue *id = emit_core_id(op);
  HloValues sources = {0};
  PUSH(op->context, sources, whole);
  for (int d = 0; d < shape->rank; d++) {
    if (tiling->counts.dims[d] == 1) {
      PUSH(op->context, sources, constant_zero(op, DTYPE_I32));
      continue;
    }
    int32_t *starts = NEW_ARRAY(op->context, int32_t, cores);
    for (int core = 0; core < cores; core++)
      starts[core] = (int32_t)block_start(tiling, shape, core, d);
    HloValue *table = value_create(
        op->context, (HloValue){VALUE_CONSTANT, DTYPE_I32, {1, {cores}}, .data = starts});
    HloValue *start = emit_tensor(op, "mhlo.dynamic_slice", VALUES(table, id), DTYPE_I32,
                                  &(Shape){1, {1}}, "%s", "");
    PUSH(op->context, sources, emit_memcpy(op, start, DTYPE_I32, &(Shape){0}));
  }
  return emit_tensor(op, "mhlo.dynamic_slice", sources, whole->dtype, shape, "%s", "");
}

HloValue *block_of(Op *op, HloValue *value, const Tiling *tiling) {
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

void place_on_host(const Op *entry, HloValue *block, const Tiling *tiling) {
  const Printer *printer = entry->printer;
  if (!is_divided(tiling) && printer->stacked == 1)
    return;
  Shape whole = whole_shape(block, tiling), strides = dims_strides(whole);
  Shape shape = dims_extend(entry, dims_repeat(printer->stacked, printer->stacked > 1), whole);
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
