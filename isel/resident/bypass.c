// A tile that only carries data to or from a resident tensor, in the same layout, becomes a part of
// that tensor.
#include "isel/resident/resident.h"
#include "support/numeric.h"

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

// Whatever is written to the tile lands in the tensor at once, so the store must take all of it.
static bool stores_whole_tile(const AccessPattern *pattern, const Tensor *tile, const Site *store,
                              const TensorUses *uses) {
  int64_t columns =
      tensor_bytes(tile) / max64(1, tile->shape.dims[0]) / dtype_bytes(pattern->dtype);
  bool takes_rows = pattern->rank == 1 ? columns == 1
                                       : pattern->rank == 2 && pattern->dims[1].step == 1 &&
                                             affine_is_number(pattern->dims[1].count, columns);
  return takes_rows && store->parent == uses->home &&
         uses->uses.items[uses->uses.count - 1].site == store &&
         affine_is_number(pattern->offset, 0) &&
         affine_is_number(pattern->dims[0].count, tile->shape.dims[0]);
}

// Whether the transfer's tile is a scratch tile of one nest that nothing else has claimed.
static bool is_carrier(const Function *function, const Sites *sites, const Use *transfer) {
  Tensor *tile = function->tensors.items[far_side(transfer)->tensor];
  const TensorUses *uses = &sites->tensors[tile->id];
  if (tile->placement.allocated || tile->placement.buffers || tile->is_carried ||
      !uses->uses.items[0].is_write || !uses->home ||
      !site_contains(nest_at(sites, transfer->site->first), uses->home))
    return false;
  FOR_EACH (use, uses->uses) {
    if (dtype_bytes(use->pattern->dtype) != dtype_bytes(transfer->pattern->dtype) ||
        (use->is_write && !transfer->is_write && use->site != transfer->site))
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

bool bypass_transfer(Context *context, const Function *function, const Sites *sites,
                     const Use *use) {
  if (use->site->stmt->instruction.opcode != OPCODE_DMA_COPY)
    return false;
  AccessPattern own = simplified(context, use->pattern), far = simplified(context, far_side(use));
  const TensorUses *uses = &sites->tensors[far.tensor];
  if (!patterns_walk_alike(&own, &far) || !is_carrier(function, sites, use) ||
      !is_undisturbed(sites, use) ||
      (use->is_write &&
       !stores_whole_tile(&far, function->tensors.items[far.tensor], use->site, uses)))
    return false;
  const AffineExpr *shift = far.offset ? affine_sub(context, own.offset, far.offset) : own.offset;
  for (const Site *site = use->site; site != uses->home; site = site->parent)
    if (site->stmt->kind == STMT_LOOP && affine_uses_axis(shift, site->stmt->loop.axis))
      return false;
  if (affine_uses_registers(shift))
    return false;
  FOR_EACH (other, uses->uses) {
    AccessPattern *pattern = other->pattern;
    pattern->tensor = own.tensor;
    pattern->offset = pattern->offset ? affine_add(context, pattern->offset, shift) : shift;
  }
  return true;
}
