// A large load that cannot hide behind a spare buffer becomes a loop over pieces. Work on the first
// piece then starts early, and the next load's first piece replaces it as soon as that work is
// done.
#include "isel/pipeline/pipeline.h"
#include "support/numeric.h"

// A piece takes several times the pause that its queue makes after it.
enum { LEAST_PIECE_BYTES = 1 << 19, MOST_PIECES = 16 };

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
static int64_t count_pieces(const Pipeliner *pipeliner, const Site *site) {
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

static void split_in(const Pipeliner *pipeliner, Block *block) {
  Context *context = pipeliner->context;
  FOR_EACH (place, *block) {
    Stmt *stmt = *place;
    for (int i = 0; stmt_block(stmt, i); i++)
      split_in(pipeliner, stmt_block(stmt, i));
    int64_t pieces = stmt->kind == STMT_INSTRUCTION
                         ? count_pieces(pipeliner, site_of(pipeliner->sites, stmt))
                         : 1;
    if (pieces < 2)
      continue;
    Stmt *loop = *place = stmt_create(context, pipeliner->function, STMT_LOOP, stmt->location);
    loop->loop.axis = axis_create(context, pipeliner->function, affine_constant(context, 0),
                                  affine_constant(context, pieces), 1);
    PUSH(context, loop->loop.body, stmt);
    loop->stage = stmt->stage;
    stmt->stage = 0;
    const AffineExpr *piece = affine_axis(context, loop->loop.axis);
    cut(context, &stmt->instruction.ins[0].access, piece, pieces);
    cut(context, &stmt->instruction.outs[0].access, piece, pieces);
  }
}

void split_loads(const Pipeliner *pipeliner) { split_in(pipeliner, &pipeliner->function->body); }
