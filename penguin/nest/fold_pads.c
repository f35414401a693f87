// fold_pads: where that is faster, the readers of a padded tensor load what lies inside it, and add
// the borders on the chip. An input is then never copied, and a large result is stored densely.
#include "penguin/cores/halves.h"
#include "penguin/nest/borders.h"
#include "penguin/nest/edit.h"
#include "penguin/nest/pads.h"
#include "penguin/nest/plan.h"
#include "support/cost.h"
#include "support/numeric.h"

// A smaller share of SBUF is likely to stay there, where its borders cost one memset.
static const double SPILLED_SHARE = 0.55;
enum { LEAST_ELEMENTS = 1 << 14, MOST_READERS = 16 };

// A padded tensor, as a grid with a box in it.
typedef struct Box {
  Grid grid;
  int64_t starts[NEST_MAX_AXES], counts[NEST_MAX_AXES];
  Access source; // of the box's elements, with a stride for each dimension
  uint64_t fill;
} Box;

typedef struct Folder {
  Context *context;
  Function *function;
  const CompileOptions *options;
  Uses uses;
} Folder;

static bool find_box(const LoopNest *inside, Box *box) {
  const Access *access = nest_store(inside)->access;
  Grid *grid = &box->grid;
  *grid = nest_stored_grid(inside);
  int64_t outer = tensor_elements(access->tensor);
  for (int dim = 0; dim < grid->rank; outer = grid->strides[dim++]) {
    if (grid->strides[dim] <= 0 || (dim > 0 && outer % grid->strides[dim]))
      return false;
    box->counts[dim] = grid->extents[dim];
    grid->extents[dim] = ceil_div(outer, grid->strides[dim]);
    box->starts[dim] = access->offset / grid->strides[dim] % grid->extents[dim];
    if (box->starts[dim] + box->counts[dim] > grid->extents[dim])
      return false;
  }
  return outer == 1 && grid->rank > 0 && grid->rank < NEST_MAX_AXES;
}

// Gives the runs of `length` in the last dimension one of their own, which has no border.
static bool split_last(Box *box, int64_t length) {
  int last = box->grid.rank - 1, added = box->grid.rank++;
  int64_t *cut[] = {&box->grid.extents[last], &box->starts[last], &box->counts[last]};
  for (int i = 0; i < COUNT_OF(cut); i++) {
    if (*cut[i] % length)
      return false;
    *cut[i] /= length;
  }
  box->grid.extents[added] = box->counts[added] = length;
  box->grid.strides[added] = 1;
  box->grid.strides[last] = length;
  box->source.strides[added] = box->source.strides[last];
  box->source.strides[last] *= length;
  return true;
}

// Makes the load's place that of a pad around a load of the box. Fails if it cannot be one.
static bool pad_load(Context *context, LoopNest *nest, int load, const Box *box) {
  Node loaded = nest->nodes.items[load];
  Access indices[NEST_MAX_AXES];
  if (!nest_delinearize(nest, loaded.access, &box->grid, indices))
    return false;
  loaded.access = access_create(context, box->source.tensor, box->source.offset);
  Node pad = {NODE_PAD, loaded.dtype, .arg_count = 1, .bits = box->fill,
              .location = loaded.location};
  pad.args[0] = nest_push(context, nest, loaded);
  for (int dim = 0; dim < box->grid.rank; dim++) {
    Access *index = context_copy(context, &indices[dim], 1, sizeof(Access));
    index->offset -= box->starts[dim];
    index->places = box->counts[dim];
    access_add_scaled(loaded.access, index, box->source.strides[dim]);
    Interval range = access_range(nest, index);
    if (range.low >= 0 && range.high < index->places)
      continue;
    if (pad.arg_count == NODE_MAX_ARGS || !access_axes(index))
      return false;
    pad.args[pad.arg_count++] = nest_push(
        context, nest, (Node){NODE_INDEX, DTYPE_I32, .access = index, .location = loaded.location});
  }
  nest->nodes.items[load] = pad.arg_count > 1 ? pad : loaded;
  return pad_is_well_formed(nest, &pad);
}

// Tidying has merged a padded dimension with those inside it, such as a pixel's channels. Tries
// them apart again, at the longest of the load's strides first.
static LoopNest *with_pad(Context *context, const LoopNest *reader, int load, const Box *box) {
  const Access *access = reader->nodes.items[load].access;
  for (int64_t tried = box->grid.extents[box->grid.rank - 1]; tried > 1;) {
    int64_t length = 1;
    FOR_EACH_AXIS (axis, access_axes(access))
      length = access->strides[axis] < tried ? max64(length, access->strides[axis]) : length;
    Box finer = *box;
    LoopNest *nest = nest_clone(context, reader);
    if (split_last(&finer, length) && pad_load(context, nest, load, &finer))
      return nest;
    tried = length;
  }
  return NULL;
}

// The cores of a pair cannot part along a padded axis, so they need another.
static bool can_be_halved(const LoopNest *nest, const Tensor *source) {
  AxisSet loaded = nest->nodes.items[nest_find_load(nest, source, 0)].axes;
  FOR_EACH_AXIS (axis, divisible_axes(nest)) {
    if (has_axis(loaded, axis) || nest->extents[axis] >= 2 * PARTITIONS)
      return true;
  }
  return false;
}

// The reader with pads in the place of its loads of the tensor, or NULL.
static LoopNest *with_pads(const Folder *self, LoopNest *nest, const Tensor *padded,
                           const Box *box) {
  int store = nest->nodes.count - 1;
  for (int load = 0; nest && (load = nest_find_load(nest, padded, load)) >= 0; load++) {
    const Node *node = &nest->nodes.items[load];
    bool suits = !node->arg_count && node->dtype == padded->dtype &&
                 nest_tidied_size(nest) + NODE_MAX_ARGS <= NEST_MAX_NODES;
    nest = suits ? with_pad(self->context, nest, load, box) : NULL;
  }
  if (!nest)
    return NULL;
  nest_tidy(self->context, nest, store);
  return self->options->lnc == 1 || can_be_halved(nest, box->source.tensor) ? nest : NULL;
}

// Whether the nest only copies from a tensor that is in HBM anyway, and never changes.
static bool copies_input(const Folder *self, const LoopNest *nest) {
  const Node *load = &nest->nodes.items[0];
  if (nest->nodes.count != 2 || load->kind != NODE_LOAD)
    return false;
  const Tensor *source = load->access->tensor;
  const NestUses *uses = uses_of(&self->uses, source);
  return (source->kind == TENSOR_INPUT || source->kind == TENSOR_CONSTANT) &&
         !uses->writers.count && !uses->is_pinned;
}

// The nest with its main store in a new tensor that has no borders.
static LoopNest *stored_densely(const Folder *self, const LoopNest *inside) {
  LoopNest *nest = nest_clone(self->context, inside);
  const Node *store = nest_store(nest);
  Tensor *dense = tensor_create(self->context, self->function, NULL, store->dtype,
                                &(Shape){1, {nest_volume(nest, store->axes)}});
  *store->access = (Access){dense};
  FOR_EACH_AXIS (axis, store->axes)
    store->access->strides[axis] = nest_volume(nest, store->axes & ~(axis_bit(axis + 1) - 1));
  return nest;
}

static bool is_plain_pad(const Folder *self, const LoopNest *fill, const LoopNest *inside) {
  const Tensor *padded = nest_store(fill)->access->tensor;
  const NestUses *uses = uses_of(&self->uses, padded);
  FOR_EACH_STORE (store, inside) {
    if ((store->access->tensor == padded) != (store == nest_store(inside)))
      return false;
  }
  FOR_EACH (reader, uses->readers) {
    const LoopNest *nest = (*reader)->stmt->nest;
    if (!(nest_along(nest, NODE_CONTRACT) | nest_along(nest, NODE_REDUCE)) ||
        nest_ordered_axes(nest))
      return false;
  }
  return padded->kind == TENSOR_INTERNAL && !uses->is_pinned &&
         uses->readers.count <= MOST_READERS && tensor_elements(padded) >= LEAST_ELEMENTS &&
         fill->nodes.items[0].kind == NODE_CONSTANT && nest_store(fill)->dtype == padded->dtype &&
         nest_store(inside)->dtype == padded->dtype && nest_store(inside)->arg_count == 1;
}

static bool would_spill(const Folder *self, const Tensor *tensor) {
  int64_t sbuf = self->options->lnc * PARTITIONS * self->options->target->sbuf_partition_bytes;
  return (double)tensor_bytes(tensor) > SPILLED_SHARE * (double)sbuf;
}

static double cost_of(const Folder *self, const LoopNest *nest) {
  return nest_best_cost(self->context, nest, self->options);
}

static void try_folding(const Folder *self, NestSite *fill, NestSite *inside) {
  const LoopNest *before = inside->stmt->nest;
  const Tensor *padded = nest_store(before)->access->tensor;
  Box box = {.fill = fill->stmt->nest->nodes.items[0].bits};
  bool is_copy = copies_input(self, before);
  if (!(is_copy || would_spill(self, padded)) || !find_box(before, &box))
    return;
  LoopNest *dense = is_copy ? NULL : stored_densely(self, before), *folded[MOST_READERS];
  box.source = *(dense ? nest_store(dense) : before->nodes.items)->access;
  const NestSites *readers = &uses_of(&self->uses, padded)->readers;
  for (int i = 0; i < readers->count; i++)
    if (!(folded[i] = with_pads(self, readers->items[i]->stmt->nest, padded, &box)))
      return;
  if (dense)
    nest_tidy(self->context, dense, dense->nodes.count - 1);
  double gain = border_cost(self->context, fill->stmt->nest, before, self->options) +
                cost_of(self, before) - (dense ? cost_of(self, dense) : 0);
  int loads = 0;
  for (int i = 0; i < readers->count; i++) {
    gain += cost_of(self, readers->items[i]->stmt->nest) - cost_of(self, folded[i]);
    loads += nest_count(folded[i], NODE_PAD);
  }
  if (loads > 1 && !would_spill(self, padded)) // one copy on the chip would serve them all
    gain -= (loads - 1) * dma_stream_ns(self->options->target, (double)tensor_bytes(padded));
  if (!(gain > 0))
    return;
  for (int i = 0; i < readers->count; i++)
    readers->items[i]->stmt->nest = folded[i];
  fill->is_removed = true;
  inside->is_removed = !dense;
  inside->stmt->nest = dense ? dense : inside->stmt->nest;
}

void fold_pads(Context *context, Function *function, const CompileOptions *options) {
  if (options->level < 2)
    return;
  Folder self = {context, function, options, uses_find(context, function)};
  FOR_EACH (site, self.uses.sites) {
    NestSite *inside = find_inside(&self.uses, (*site)->stmt);
    if (inside && is_plain_pad(&self, (*site)->stmt->nest, inside->stmt->nest))
      try_folding(&self, *site, inside);
  }
  uses_sweep(&self.uses, function);
}
