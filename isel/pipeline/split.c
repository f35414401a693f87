// A long instruction that another engine waits for becomes a loop over pieces, so that work on the
// first piece starts early. Such are a load that cannot hide behind a spare buffer, and the steps
// of a formula that passes between the Vector and Scalar engines within one stage.
#include "isel/pipeline/pipeline.h"
#include "support/numeric.h"

// A piece takes several times the pause that its queue makes after it.
enum { LEAST_PIECE_BYTES = 1 << 19, MOST_PIECES = 16 };
// Likewise several times the wait for another engine.
enum { LEAST_STEP_ELEMENTS = 256, MOST_STEP_PIECES = 4 };

static bool can_cut(const AccessPattern *pattern, int64_t pieces) {
  const AffineExpr *count = pattern->rank > 1 ? pattern->dims[1].count : NULL;
  return count && affine_is_constant(count) && count->constant % pieces == 0;
}

static void cut(Context *context, AccessPattern *pattern, const AffineExpr *piece, int64_t pieces) {
  PatternDim *dim = &pattern->dims[1];
  int64_t count = dim->count->constant / pieces;
  dim->count = affine_constant(context, count);
  pattern->offset =
      affine_add_scaled(context, pattern->offset ? pattern->offset : affine_constant(context, 0),
                        piece, count * dim->step);
}

// 1 unless the statement is a load that is worth cutting.
static int64_t count_load_pieces(const Pipeliner *pipeliner, const Site *site) {
  const IsaInstruction *isa = &site->stmt->instruction;
  const AccessPattern *from = isa_input(isa, 0), *to = isa_output(isa, 0);
  if (isa->opcode != OPCODE_DMA_COPY || !from || !to || from->rank < 2)
    return 1;
  const Tensor *source = pipeliner->function->tensors.items[from->tensor];
  const Tensor *tile = pipeliner->function->tensors.items[to->tensor];
  const TensorUses *uses = &pipeliner->sites->tensors[to->tensor];
  if (source->placement.space != MEMORY_HBM || tile->placement.space != MEMORY_SBUF ||
      !affine_equal(from->dims[0].count, to->dims[0].count) || uses->uses.count < 2 ||
      uses->uses.items[0].site != site)
    return 1;
  bool is_hidden = pipeliner->spares[tile->id] > 0 && nest_iterations(uses->loop) > MOST_PIECES;
  int64_t bytes = largest_row(to) * to->dims[0].count->range.high * dtype_bytes(to->dtype);
  int64_t pieces = min64(min64(MOST_PIECES, bytes / LEAST_PIECE_BYTES),
                         largest_row(to) / max64(1, largest_row(uses->uses.items[1].pattern)));
  while (pieces > 1 && !(can_cut(from, pieces) && can_cut(to, pieces)))
    pieces--;
  return is_hidden ? 1 : pieces;
}

static bool is_elementwise_step(const IsaInstruction *isa) {
  switch (isa->opcode) {
  case OPCODE_ACTIVATION:
  case OPCODE_COPY_PREDICATED:
  case OPCODE_RECIPROCAL:
  case OPCODE_SCALAR_TENSOR_TENSOR:
  case OPCODE_TENSOR_COPY:
  case OPCODE_TENSOR_SCALAR:
  case OPCODE_TENSOR_TENSOR:
    return (isa->engine == ENGINE_VECTOR || isa->engine == ENGINE_SCALAR) &&
           isa_accumulator(isa) == ACCUMULATOR_IDLE && !isa_output(isa, 1);
  default: return false;
  }
}

// The stage of the innermost loop around that has several.
static int stage_of(const Site *site) {
  while (site && !site->stmt->stage)
    site = site->parent;
  return site ? site->stmt->stage : 0;
}

// Whether the other of the two engines passes a tile to or from this step, without a trip between.
static bool is_in_relay(const Pipeliner *pipeliner, const Site *site) {
  const IsaInstruction *isa = &site->stmt->instruction;
  FOR_EACH_ACCESS (pattern, i, isa) {
    const TensorUses *uses = &pipeliner->sites->tensors[pattern->tensor];
    if (largest_row(pattern) == 1 || !uses->home ||
        !site_contains(nest_at(pipeliner->sites, site->first), uses->home))
      continue;
    FOR_EACH (use, uses->uses) {
      const IsaInstruction *other = &use->site->stmt->instruction;
      if (other->engine != isa->engine && is_elementwise_step(other) &&
          use->is_write != (i >= isa->in_count) && stage_of(use->site) == stage_of(site))
        return true;
    }
  }
  return false;
}

static bool can_cut_step(const IsaInstruction *isa, int64_t pieces) {
  FOR_EACH_ACCESS (pattern, i, isa) {
    if ((largest_row(pattern) > 1 && !can_cut(pattern, pieces)) ||
        (i < isa->in_count && pattern->tensor == isa_output(isa, 0)->tensor))
      return false;
  }
  return true;
}

static int64_t count_step_pieces(const Pipeliner *pipeliner, const Site *site) {
  const IsaInstruction *isa = &site->stmt->instruction;
  int64_t pieces = min64(MOST_STEP_PIECES, largest_row(isa_output(isa, 0)) / LEAST_STEP_ELEMENTS);
  while (pieces > 1 && !can_cut_step(isa, pieces))
    pieces--;
  return pieces > 1 && is_in_relay(pipeliner, site) ? pieces : 1;
}

// The fill of a padded tensor on the chip, whose first rows are wanted first.
static int64_t count_fill_pieces(const IsaInstruction *isa) {
  enum { LEAST_FILL_ELEMENTS = 2048 };
  int64_t pieces = min64(MOST_PIECES, largest_row(isa_output(isa, 0)) / LEAST_FILL_ELEMENTS);
  while (pieces > 1 && !can_cut(isa_output(isa, 0), pieces))
    pieces--;
  return pieces;
}

static int64_t count_pieces(const Pipeliner *pipeliner, const Site *site) {
  if (is_hand_written(pipeliner->function, &site->stmt->instruction))
    return 1;
  if (site->stmt->instruction.opcode == OPCODE_MEMSET && !site->loop)
    return count_fill_pieces(&site->stmt->instruction);
  return is_elementwise_step(&site->stmt->instruction) ? count_step_pieces(pipeliner, site)
                                                       : count_load_pieces(pipeliner, site);
}

static void split_in(const Pipeliner *pipeliner, Block *block, const int64_t *pieces_of) {
  Context *context = pipeliner->context;
  FOR_EACH (place, *block) {
    Stmt *stmt = *place;
    for (int i = 0; stmt_block(stmt, i); i++)
      split_in(pipeliner, stmt_block(stmt, i), pieces_of);
    int64_t pieces = pieces_of[stmt->id];
    if (pieces < 2)
      continue;
    Stmt *loop = *place = stmt_create(context, pipeliner->function, STMT_LOOP, stmt->location);
    loop->loop.axis = axis_create(context, pipeliner->function, affine_constant(context, 0),
                                  affine_constant(context, pieces), 1);
    PUSH(context, loop->loop.body, stmt);
    loop->stage = stmt->stage;
    stmt->stage = 0;
    const AffineExpr *piece = affine_axis(context, loop->loop.axis);
    FOR_EACH_ACCESS (pattern, i, &stmt->instruction) {
      if (largest_row(pattern) > 1)
        cut(context, pattern, piece, pieces);
    }
  }
}

void split_instructions(const Pipeliner *pipeliner) {
  int64_t *pieces_of = NEW_ARRAY(pipeliner->context, int64_t, pipeliner->function->stmt_count);
  FOR_EACH (site, pipeliner->sites->instructions)
    pieces_of[(*site)->stmt->id] = count_pieces(pipeliner, *site);
  split_in(pipeliner, &pipeliner->function->body, pieces_of);
}
