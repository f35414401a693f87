// Where HBM's channels take addresses in turn, the pieces of rows that lie a large power of two
// apart all meet in a few channels, and a matmul's tile moves at a fraction of the bandwidth. With
// one channel's span between the rows, each starts in the next channel.
#include "penguin/nest/skew.h"

#include "penguin/nest/edit.h"
#include "penguin/nest/uses.h"
#include "support/numeric.h"

// A stride of this many spans reaches too few channels to keep the DMA engines busy.
enum { CROWDED_SPANS = 8 };

// The least crowded stride at which a matmul walks the tensor; 0 if there is none.
static int64_t crowded_row(const NestSites *sites, const Tensor *tensor, int64_t span) {
  int64_t row = 0;
  FOR_EACH (site, *sites) {
    const LoopNest *nest = (*site)->stmt->nest;
    FOR_EACH (node, nest->nodes) {
      if (!node_has_access(node) || node->access->tensor != tensor ||
          !nest_count(nest, NODE_CONTRACT))
        continue;
      FOR_EACH_AXIS (axis, access_axes(node->access)) {
        int64_t stride = abs64(node->access->strides[axis]);
        if (stride % (CROWDED_SPANS * span) == 0 && nest->extents[axis] >= PARTITIONS / 2)
          row = row ? min64(row, stride) : stride;
      }
    }
  }
  return row;
}

static bool indexes_within_rows(const LoopNest *nest, const Node *node, const Access *column,
                                int64_t row) {
  const Access *access = node->access;
  return node->arg_count == (node->kind == NODE_STORE) ||
         (access->places > 0 && access->index_stride > 0 &&
          access_range(nest, column).high + (access->places - 1) * access->index_stride < row);
}

// The nest with the grid's rows `pitch` elements apart, or NULL.
static LoopNest *with_pitch(Context *context, const LoopNest *original, const Tensor *tensor,
                            const Grid *grid, int64_t pitch) {
  LoopNest *nest = nest_clone(context, original);
  FOR_EACH (node, nest->nodes) {
    if (!node_has_access(node) || node->access->tensor != tensor)
      continue;
    Access coordinates[2];
    if (nest_copied_tensor(original) || dtype_bytes(node->dtype) != dtype_bytes(tensor->dtype) ||
        !nest_delinearize(nest, node->access, grid, coordinates) ||
        !indexes_within_rows(nest, node, &coordinates[1], grid->strides[0]))
      return NULL;
    access_add_scaled(node->access, &coordinates[0], pitch - grid->strides[0]);
  }
  nest_tidy(context, nest, nest->nodes.count - 1);
  return nest;
}

static void try_skewing(Context *context, Tensor *tensor, const NestUses *uses, int64_t span) {
  NestSites sites = {0};
  FOR_EACH (site, uses->writers)
    sites_add(context, &sites, *site);
  FOR_EACH (site, uses->readers)
    sites_add(context, &sites, *site);
  int64_t row = crowded_row(&sites, tensor, span);
  if (!row || tensor_elements(tensor) % row)
    return;
  Grid grid = {2, {tensor_elements(tensor) / row, row}, {row, 1}};
  LoopNest **skewed = NEW_ARRAY(context, LoopNest *, sites.count);
  for (int i = 0; i < sites.count; i++)
    if (!(skewed[i] = with_pitch(context, sites.items[i]->stmt->nest, tensor, &grid, row + span)))
      return;
  for (int i = 0; i < sites.count; i++)
    sites.items[i]->stmt->nest = skewed[i];
  tensor->shape = (Shape){2, {grid.extents[0], row + span}};
}

void skew_rows(Context *context, Function *function, const CompileOptions *options) {
  const Target *target = options->target;
  if (options->level < 2 || !target->hbm_channels)
    return;
  Uses uses = uses_find(context, function);
  FOR_EACH (item, function->tensors) {
    Tensor *tensor = *item;
    int64_t span = target->hbm_channel_span_bytes / dtype_bytes(tensor->dtype);
    if (tensor->kind == TENSOR_INTERNAL && !uses_of(&uses, tensor)->is_pinned && span &&
        tensor_bytes(tensor) > target->sbuf_partition_bytes * PARTITIONS / 2)
      try_skewing(context, tensor, uses_of(&uses, tensor), span);
  }
}
