// A tensor that starts as a constant, as a padded one does, is filled in whatever layout moves it
// fastest. On the chip one memset does the same, and suits any folding.
#include "isel/resident/resident.h"

// The memset that alone fills the tile that a transfer stores, or NULL.
static const IsaInstruction *stored_constant(const Sites *sites, const Use *use) {
  if (!use->is_write || use->site->stmt->instruction.opcode != OPCODE_DMA_COPY || !far_side(use))
    return NULL;
  const TensorUses *tile = &sites->tensors[far_side(use)->tensor];
  const IsaInstruction *writer = &tile->uses.items[0].site->stmt->instruction;
  bool is_constant = tile->uses.count == 2 && writer->opcode == OPCODE_MEMSET &&
                     isa_output(writer, 0)->dtype == use->pattern->dtype;
  return is_constant ? writer : NULL;
}

int count_fills(const Sites *sites, const Tensor *tensor) {
  const TensorUses *uses = &sites->tensors[tensor->id];
  const IsaInstruction *first = stored_constant(sites, &uses->uses.items[0]);
  const Site *start = nest_at(sites, uses->uses.items[0].site->first);
  int count = 0;
  for (; first && count < uses->uses.count; count++) {
    const Use *use = &uses->uses.items[count];
    const IsaInstruction *fill = stored_constant(sites, use);
    const Site *nest = nest_at(sites, use->site->first);
    if (!fill || fill->ins[0].immediate.bits != first->ins[0].immediate.bits ||
        dtype_bytes(use->pattern->dtype) != dtype_bytes(tensor->dtype) ||
        nest->stmt->kind != STMT_SCOPE || nest->end - nest->first != 2 ||
        nest->parent != start->parent || nest->side != start->side)
      break;
  }
  return count;
}

void fill_on_chip(Context *context, const Sites *sites, const Tensor *tensor, int fills,
                  bool *is_removed) {
  const Use *uses = sites->tensors[tensor->id].uses.items;
  for (int i = 0; i < fills; i++) {
    const Site *nest = nest_at(sites, uses[i].site->first);
    Stmt *memset = sites->instructions.items[nest->first]->stmt;
    is_removed[memset->id] = i > 0;
    nest->stmt->scope.count = 1;
    nest->stmt->scope.items[0] = memset;
    AccessPattern *all = &memset->instruction.outs[0].access;
    *all =
        (AccessPattern){tensor->id, all->dtype, .offset = affine_constant(context, 0), .rank = 2};
    for (int d = 0; d < all->rank; d++)
      all->dims[d] = (PatternDim){1, affine_constant(context, tensor->shape.dims[d])};
  }
}
