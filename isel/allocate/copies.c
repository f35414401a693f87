// Whole-tensor copies in HBM vanish where source and destination can be one tensor. Updates in
// place and the variables of while loops come here as such copies.
#include <stdlib.h>

#include "isel/allocate/allocate.h"
#include "isel/isel.h"
#include "penguin/cores/pair.h"
#include "support/dims.h"

static bool is_whole(const AccessPattern *pattern, const Tensor *tensor) {
  if (tensor->placement.space != MEMORY_HBM ||
      (pattern->offset && (!affine_is_constant(pattern->offset) || pattern->offset->constant)))
    return false;
  int64_t elements = 1;
  for (int d = pattern->rank - 1; d >= 0; d--) {
    const PatternDim *dim = &pattern->dims[d];
    if (!affine_is_constant(dim->count) || (dim->count->constant != 1 && dim->step != elements))
      return false;
    elements *= dim->count->constant;
  }
  return elements * dtype_bytes(pattern->dtype) == tensor_bytes(tensor);
}

Tensor *whole_copy_source(const Function *function, const Site *site) {
  const IsaInstruction *isa = &site->stmt->instruction;
  if (isa->opcode != OPCODE_DMA_COPY)
    return NULL;
  const AccessPattern *from = isa_input(isa, 0), *to = isa_output(isa, 0);
  Tensor *source = function->tensors.items[from->tensor];
  bool is_copy = from->dtype == to->dtype && is_whole(from, source) &&
                 is_whole(to, function->tensors.items[to->tensor]);
  return is_copy ? source : NULL;
}

static bool is_empty(Stmt *stmt) {
  for (int i = 0; stmt_block(stmt, i); i++)
    if (stmt_block(stmt, i)->count)
      return false;
  return stmt->kind != STMT_INSTRUCTION && stmt->kind != STMT_WHILE;
}

void remove_statements(Block *block, const bool *is_removed) {
  int kept = 0;
  FOR_EACH (item, *block) {
    Stmt *stmt = *item;
    for (int i = 0; stmt_block(stmt, i); i++)
      remove_statements(stmt_block(stmt, i), is_removed);
    if (!is_removed[stmt->id] && !is_empty(stmt))
      block->items[kept++] = stmt;
  }
  block->count = kept;
}

typedef struct Coalescer {
  Context *context;
  Function *function;
  Sites sites;
  bool *is_removed; // by Stmt.id
} Coalescer;

// The statement that stands for an instruction in its block of control flow.
static const Site *outside_scopes(const Site *site) {
  while (site->parent && site->parent->stmt->kind == STMT_SCOPE)
    site = site->parent;
  return site;
}

// Whether `site` is somewhere in the block that runs `copy` each time that it runs.
static bool is_in_block_of(const Site *site, const Site *copy) {
  const Site *anchor = outside_scopes(copy);
  return !anchor->parent || (site_contains(anchor->parent, site) &&
                             site_within(site, anchor->parent)->side == anchor->side);
}

// Whether a tensor is a temporary of the block that holds `copy`.
static bool is_local(const Coalescer *coalescer, const Tensor *tensor, const Site *copy) {
  const TensorUses *uses = &coalescer->sites.tensors[tensor->id];
  return tensor->kind == TENSOR_INTERNAL && !tensor->is_carried && uses->uses.items[0].is_write &&
         is_in_block_of(uses->uses.items[0].site, copy) &&
         is_in_block_of(uses->uses.items[uses->uses.count - 1].site, copy);
}

static int count_writes(const Sites *sites, const Tensor *tensor) {
  int writes = 0;
  FOR_EACH (use, sites->tensors[tensor->id].uses)
    writes += use->is_write;
  return writes;
}

// Whether the destination, which the copy defines, can be the source from then on.
static bool can_reuse_source(const Coalescer *coalescer, const Site *copy, Tensor *source,
                             Tensor *destination) {
  const Sites *sites = &coalescer->sites;
  const TensorUses *uses = &sites->tensors[destination->id];
  if (!is_local(coalescer, destination, copy) || uses->uses.items[0].site != copy)
    return false;
  if (source->kind != TENSOR_INTERNAL) // a caller's tensor may only be read
    return !count_writes(sites, source) && count_writes(sites, destination) == 1;
  if (slot_for(sites, source, 0).last == copy->first)
    return true;
  // Otherwise the source's next use must replace it, after the destination's last.
  FOR_EACH (use, sites->tensors[source->id].uses) {
    if (use->site->first > copy->first)
      return use->is_write && whole_copy_source(coalescer->function, use->site) &&
             is_in_block_of(use->site, copy) && is_in_block_of(copy, use->site) &&
             use->site->first >= slot_for(sites, destination, 0).last;
  }
  return false;
}

// Whether the source, which dies at the copy, can be computed in the destination's place.
static bool can_reuse_destination(const Coalescer *coalescer, const Site *copy, Tensor *source,
                                  const Tensor *destination) {
  if (!is_local(coalescer, source, copy))
    return false;
  Slot lifetime = slot_for(&coalescer->sites, source, 0);
  if (function_is_divided(coalescer->function) &&
      tensor_is_shared(source)) // no barrier parts a nest
    lifetime.first = widen_to_nests(&coalescer->sites, lifetime).first;
  FOR_EACH (use, coalescer->sites.tensors[destination->id].uses) {
    if (use->site != copy && lifetime.first <= use->site->first && use->site->first <= copy->first)
      return false;
  }
  return lifetime.last == copy->first;
}

// A custom operator or a print sees its operand's own type and shape, and not just its bytes.
static bool can_stand_for(const Coalescer *coalescer, const Tensor *kept, const Tensor *old) {
  if (kept->dtype == old->dtype && dims_equal(kept->shape, old->shape))
    return true;
  FOR_EACH (use, coalescer->sites.tensors[old->id].uses) {
    Opcode opcode = use->site->stmt->instruction.opcode;
    if ((opcode == OPCODE_CUSTOM_OP && !use->site->stmt->stands_for) ||
        opcode == OPCODE_DEVICE_PRINT)
      return false;
  }
  return true;
}

static int by_position(const void *left, const void *right) {
  const Use *a = left, *b = right;
  return a->site != b->site ? a->site->first - b->site->first : a->is_write - b->is_write;
}

// Drops the copy, and gives the uses of `old` to `kept`.
static void merge(Coalescer *coalescer, const Site *copy, Tensor *kept, const Tensor *old) {
  TensorUses *both[] = {&coalescer->sites.tensors[kept->id], &coalescer->sites.tensors[old->id]};
  TensorUses merged = {0};
  for (int i = 0; i < (kept == old ? 1 : 2); i++) {
    FOR_EACH (use, both[i]->uses) {
      use->pattern->tensor = kept->id;
      if (use->site != copy)
        PUSH(coalescer->context, merged.uses, *use);
    }
  }
  if (merged.uses.count) {
    qsort(merged.uses.items, merged.uses.count, sizeof(Use), by_position);
    find_home(&merged);
  }
  *both[1] = (TensorUses){0};
  *both[0] = merged;
  coalescer->is_removed[copy->stmt->id] = true;
}

bool is_ordered(const Function *function, const Tensor *tensor) {
  FOR_EACH (order, function->orders) {
    if (order->before == tensor || order->after == tensor)
      return true;
  }
  return false;
}

// The lifetimes here are one core's. A model's barriers come later and will order the other's, but
// a kernel's are already written. Which cores write a tensor depends on whether it is shared.
static bool may_be_one(const Function *function, const Tensor *a, const Tensor *b) {
  if (function_is_divided(function))
    return tensor_is_shared(a) == tensor_is_shared(b);
  return function_is_undivided(function) || !(tensor_is_shared(a) || tensor_is_shared(b));
}

void coalesce_copies(Context *context, Function *function, const CompileOptions *options) {
  if (options->level == 0)
    return;
  Coalescer coalescer = {context, function, index_sites(context, function),
                         NEW_ARRAY(context, bool, function->stmt_count)};
  FOR_EACH (item, coalescer.sites.instructions) {
    const Site *copy = *item;
    Tensor *source = whole_copy_source(function, copy);
    if (!source)
      continue;
    Tensor *destination = function->tensors.items[isa_output(&copy->stmt->instruction, 0)->tensor];
    if (is_ordered(function, source) || is_ordered(function, destination) ||
        !may_be_one(function, source, destination))
      continue;
    if (source == destination || (can_reuse_source(&coalescer, copy, source, destination) &&
                                  can_stand_for(&coalescer, source, destination)))
      merge(&coalescer, copy, source, destination);
    else if (can_reuse_destination(&coalescer, copy, source, destination) &&
             can_stand_for(&coalescer, destination, source))
      merge(&coalescer, copy, destination, source);
  }
  remove_statements(&function->body, coalescer.is_removed);
}
