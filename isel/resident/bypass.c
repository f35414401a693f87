// A tile that only carries data to or from a resident tensor, in the same partitions, becomes a
// part of that tensor. The transfer says where each element of the tile lies there, and the tile's
// other uses take those strides.
#include "isel/resident/resident.h"
#include "support/numeric.h"

enum { MOST_STRIDES = 12 };

// One way in which a transfer moves: along a dimension, or from trip to trip of a loop.
typedef struct Pace {
  int64_t in_tile, in_tensor;
  const AffineExpr *count;
  const AffineAxis *loop;
  const AffineExpr *last; // the furthest step of the use that was last mapped
} Pace;

typedef struct TileMap {
  Context *context;
  const Use *transfer;
  const AccessPattern *folded; // its side in the tensor
  const AffineExpr *origin;    // of the tile, in the tensor
  int rank;
  Pace strides[MOST_STRIDES]; // by descending step in the tile
} TileMap;

// Drops the free dimensions of one element, and joins those that continue each other.
static AccessPattern simplified(Context *context, const AccessPattern *pattern) {
  AccessPattern result = *pattern;
  result.rank = 1;
  for (const PatternDim *dim = pattern->dims + 1; dim < pattern->dims + pattern->rank; dim++) {
    PatternDim *outer = &result.dims[result.rank - 1];
    bool is_constant = affine_is_constant(dim->count);
    if (is_constant && dim->count->constant == 1)
      continue;
    if (result.rank > 1 && is_constant && outer->step == dim->step * dim->count->constant)
      *outer = (PatternDim){dim->step, affine_scale(context, outer->count, dim->count->constant)};
    else
      result.dims[result.rank++] = *dim;
  }
  return result;
}

static bool add_stride(TileMap *map, Pace stride) {
  if (map->rank == MOST_STRIDES || stride.in_tile <= 0)
    return false;
  int at = map->rank++;
  for (; at > 0 && map->strides[at - 1].in_tile < stride.in_tile; at--)
    map->strides[at] = map->strides[at - 1];
  map->strides[at] = stride;
  return true;
}

// Takes `count` steps off the inside of a pattern, if its last dimension holds a multiple of them.
static bool take_inner(Context *context, AccessPattern *pattern, const AffineExpr *count) {
  PatternDim *dim = &pattern->dims[pattern->rank - 1];
  if (affine_equal(dim->count, count)) {
    pattern->rank--;
    return true;
  }
  if (!affine_is_constant(count) || count->constant < 1 ||
      affine_modulo(context, dim->count, count->constant)->range.high)
    return false;
  *dim = (PatternDim){dim->step * count->constant,
                      affine_floor_div(context, dim->count, count->constant)};
  return true;
}

static bool pair_dimensions(TileMap *map, AccessPattern own, AccessPattern far) {
  while (own.rank > 1 && far.rank > 1) {
    PatternDim a = own.dims[own.rank - 1], b = far.dims[far.rank - 1];
    const AffineExpr *count = a.count->range.high < b.count->range.high ? a.count : b.count;
    if (!take_inner(map->context, &own, count) || !take_inner(map->context, &far, count) ||
        !add_stride(map, (Pace){b.step, a.step, count}))
      return false;
  }
  return own.rank == far.rank;
}

// Takes the axis's own term out of an offset, and returns its coefficient.
static int64_t take_axis(Context *context, const AffineExpr **offset, const AffineAxis *axis) {
  for (int i = 0; i < (*offset)->term_count; i++) {
    AffineTerm term = (*offset)->terms[i];
    if (term.kind == TERM_AXIS && term.axis == axis) {
      *offset = affine_add_scaled(context, *offset, affine_axis(context, axis), -term.coefficient);
      return term.coefficient;
    }
  }
  return 0;
}

// The loops in which the transfer takes the tile piece by piece.
static bool pair_loops(TileMap *map, const AffineExpr *in_tile, const Site *home) {
  for (const Site *site = map->transfer->site->parent; site != home; site = site->parent) {
    if (site->stmt->kind == STMT_BRANCH && !map->transfer->is_write)
      continue;
    const AffineAxis *axis = site->stmt->kind == STMT_LOOP ? site->stmt->loop.axis : NULL;
    if (!axis || !site->is_exact || !affine_is_number(axis->lb, 0) || axis->stride != 1)
      return false;
    Pace stride = {take_axis(map->context, &in_tile, axis),
                   take_axis(map->context, &map->origin, axis), axis->ub, axis};
    if (affine_uses_axis(map->origin, axis) || !add_stride(map, stride))
      return false;
  }
  return affine_is_number(in_tile, 0) && !affine_uses_registers(map->origin);
}

static bool find_map(TileMap *map, const Site *home) {
  AccessPattern own = simplified(map->context, map->folded);
  AccessPattern far = simplified(map->context, far_side(map->transfer));
  map->origin = own.offset;
  if (own.dtype != far.dtype || far.partition || !far.offset ||
      own.dims[0].step != far.dims[0].step || !pair_dimensions(map, own, far) ||
      !pair_loops(map, far.offset, home))
    return false;
  for (const Pace *inner = map->strides + 1; inner < map->strides + map->rank; inner++)
    if (inner[-1].in_tile < inner->in_tile * inner->count->range.high)
      return false;
  return true;
}

// Moves `last` on by a dimension's steps, and returns its step in the tensor; INT64_MAX if it has
// none. A step back needs no room, but must not pass the start.
static int64_t map_dimension(TileMap *map, PatternDim dim, const AffineExpr **firsts) {
  const AffineExpr *steps = affine_offset(map->context, dim.count, -1);
  int64_t rest = steps->range.high > 0 ? dim.step : 0, step = 0;
  for (int i = 0; i < map->rank; i++) {
    Pace *stride = &map->strides[i];
    int64_t digit = rest / stride->in_tile;
    const AffineExpr **end = digit < 0 ? &firsts[i] : &stride->last;
    *end = affine_add_scaled(map->context, *end, steps, digit);
    step += digit * stride->in_tensor;
    rest %= stride->in_tile;
  }
  return rest ? INT64_MAX : steps->range.high > 0 ? step : dim.step;
}

// The steps after which a dimension runs off the end of the stride that it walks; 0 if it never
// does.
static int64_t steps_to_wrap(const TileMap *map, PatternDim dim) {
  for (const Pace *stride = map->strides; stride < map->strides + map->rank; stride++) {
    if (stride->in_tile > dim.step)
      continue;
    bool is_even = stride > map->strides && stride[-1].in_tile % dim.step == 0;
    int64_t steps = is_even ? stride[-1].in_tile / dim.step : 0;
    return steps > 1 && steps < dim.count->range.high ? steps : 0;
  }
  return 0;
}

// Cuts the dimensions that cross from one stride to the next.
static bool cut_dimensions(const TileMap *map, AccessPattern *pattern) {
  AccessPattern rest = *pattern;
  PatternDim reversed[ISA_MAX_DIMS];
  int count = 0;
  for (; rest.rank > 1 && count < ISA_MAX_DIMS - 1; count++) {
    PatternDim dim = rest.dims[rest.rank - 1];
    int64_t steps = steps_to_wrap(map, dim);
    reversed[count] =
        (PatternDim){dim.step, steps ? affine_constant(map->context, steps) : dim.count};
    if (!take_inner(map->context, &rest, reversed[count].count))
      return false;
  }
  for (pattern->rank = 1; count > 0;)
    pattern->dims[pattern->rank++] = reversed[--count];
  return rest.rank == 1;
}

// Whether only the order of an operand's elements matters, and not how it is cut into dimensions.
static bool ignores_dimensions(const IsaInstruction *isa) {
  switch (isa->opcode) {
  case OPCODE_MATMUL: return !isa->attributes.matmul.double_row;
  case OPCODE_ACTIVATION:
  case OPCODE_DMA_COPY:
  case OPCODE_MEMSET:
  case OPCODE_RECIPROCAL:
  case OPCODE_SCALAR_TENSOR_TENSOR:
  case OPCODE_TENSOR_COPY:
  case OPCODE_TENSOR_SCALAR:
  case OPCODE_TENSOR_TENSOR: return true;
  default: return false;
  }
}

static const AffineExpr *trip_reached(const AffineAxis *axis, void *data) {
  const TileMap *map = data;
  for (const Pace *stride = map->strides; stride < map->strides + map->rank; stride++)
    if (stride->loop == axis)
      return stride->last;
  return NULL;
}

// Whether the transfer has more than `last` steps where the use that was last mapped lies.
static bool is_transferred(TileMap *map, const AffineExpr *last, const AffineExpr *count) {
  count = affine_map_axes(map->context, count, trip_reached, map);
  return highest_value(map->context, affine_sub(map->context, last, count)) < 0;
}

// What is written to the tile lands in the tensor at once, so the transfer must have taken it all.
static bool stays_inside(TileMap *map, const Use *use, const AffineExpr *const *firsts) {
  Context *context = map->context;
  for (int i = 0; i < map->rank; i++) {
    const Pace *stride = &map->strides[i];
    if (firsts[i]->range.low < 0 ||
        !(use->is_write ? is_transferred(map, stride->last, stride->count)
                        : highest_value(context, stride->last) < stride->count->range.high))
      return false;
  }
  const AffineExpr *last = affine_offset(context, use->pattern->dims[0].count, -1);
  if (use->pattern->partition)
    last = affine_add(context, last, use->pattern->partition);
  return !use->is_write || is_transferred(map, last, map->folded->dims[0].count);
}

static bool map_use(TileMap *map, const Use *use, AccessPattern *mapped) {
  Context *context = map->context;
  const IsaInstruction *isa = &use->site->stmt->instruction;
  *mapped = *use->pattern;
  if (!mapped->offset || (ignores_dimensions(isa) && !cut_dimensions(map, mapped)))
    return false;
  const AffineExpr *rest = mapped->offset, *firsts[MOST_STRIDES];
  for (int i = 0; i < MOST_STRIDES; i++)
    firsts[i] = rest;
  mapped->tensor = map->folded->tensor;
  mapped->offset = map->origin;
  for (int i = 0; i < map->rank; i++) {
    Pace *stride = &map->strides[i];
    firsts[i] = stride->last = affine_floor_div(context, rest, stride->in_tile);
    mapped->offset = affine_add_scaled(context, mapped->offset, firsts[i], stride->in_tensor);
    rest = affine_modulo(context, rest, stride->in_tile);
  }
  for (PatternDim *dim = mapped->dims + 1; dim < mapped->dims + mapped->rank; dim++) {
    int64_t step = map_dimension(map, *dim, firsts);
    // An instruction with rules of its own may need its rows contiguous.
    if (abs64(step) > INT16_MAX || (dim->step == 1 && step != 1 && !ignores_dimensions(isa)))
      return false;
    dim->step = step;
  }
  return affine_is_number(rest, 0) && stays_inside(map, use, firsts);
}

// Whether the transfer's tile is a scratch tile of one nest that nothing else has claimed.
static bool is_carrier(const Function *function, const Sites *sites, const Use *transfer) {
  int id = far_side(transfer)->tensor;
  const Tensor *tile = function->tensors.items[id];
  const TensorUses *uses = &sites->tensors[id];
  if (tile->placement.allocated || tile->placement.buffers || tile->is_carried ||
      !uses->uses.items[0].is_write || !uses->home || uses->home == transfer->site ||
      !site_contains(nest_at(sites, transfer->site->first), uses->home))
    return false;
  FOR_EACH (use, uses->uses) {
    bool changes_it_later =
        transfer->is_write ? use->site->first > transfer->site->first : use->site != transfer->site;
    if (dtype_bytes(use->pattern->dtype) != dtype_bytes(transfer->pattern->dtype) ||
        (use->is_write && changes_it_later))
      return false;
  }
  return true;
}

// Whether the nest's other transfers leave the tensor alone while the tile stands in for it.
static bool is_undisturbed(const Sites *sites, const Use *transfer) {
  const Site *nest = nest_at(sites, transfer->site->first);
  FOR_EACH (use, sites->tensors[transfer->pattern->tensor].uses) {
    if (use != transfer && site_contains(nest, use->site) && (use->is_write || transfer->is_write))
      return false;
  }
  return true;
}

// The patterns that the tile's uses would have, in their order; NULL if some can have none.
static AccessPattern *map_uses(Context *context, const Function *function, const Sites *sites,
                               const Use *transfer, const AccessPattern *folded) {
  if (transfer->site->stmt->instruction.opcode != OPCODE_DMA_COPY)
    return NULL;
  const TensorUses *uses = &sites->tensors[far_side(transfer)->tensor];
  TileMap map = {context, transfer, folded};
  if (!is_carrier(function, sites, transfer) || !is_undisturbed(sites, transfer) ||
      !find_map(&map, uses->home))
    return NULL;
  AccessPattern *mapped = NEW_ARRAY(context, AccessPattern, uses->uses.count);
  for (int i = 0; i < uses->uses.count; i++) {
    const Use *use = &uses->uses.items[i];
    mapped[i] = *folded;
    if (use->site != transfer->site && !map_use(&map, use, &mapped[i]))
      return NULL;
  }
  return mapped;
}

bool can_bypass(Context *context, const Function *function, const Sites *sites, const Use *transfer,
                const AccessPattern *folded) {
  PoolMark mark = context_mark(context);
  bool is_mapped = map_uses(context, function, sites, transfer, folded);
  context_rewind(context, mark);
  return is_mapped;
}

bool bypass_transfer(Context *context, const Function *function, const Sites *sites,
                     const Use *transfer) {
  const AccessPattern *mapped = map_uses(context, function, sites, transfer, transfer->pattern);
  if (!mapped)
    return false;
  const TensorUses *uses = &sites->tensors[far_side(transfer)->tensor];
  FOR_EACH (use, uses->uses)
    *use->pattern = *mapped++;
  return true;
}
