// Local rewrites of instructions, which keep every bit of the results.
#include "isel/allocate/allocate.h"
#include "isel/isel.h"

// A hoisted tile lives through its loop. Together they stay within the margin that tiling leaves.
enum { HOISTED_SHARE = 64 };

typedef struct Peephole {
  Context *context;
  Function *function;
  const Target *target;
  Sites sites;
  const Site **hoisted_from; // by Tensor.id: the last loop that its writer left
  int64_t room;              // what the current nest may still hoist
} Peephole;

static bool is_scratch(const Tensor *tensor) {
  const Placement *placement = &tensor->placement;
  return placement->space == MEMORY_SBUF && !placement->allocated && !placement->buffers &&
         !tensor->is_carried;
}

// The tile that an instruction writes, if it has no other effect and nothing else writes there.
static const Tensor *sole_result(const Peephole *self, const IsaInstruction *isa) {
  if (isa->out_count != 1 || !isa_output(isa, 0) || has_hidden_state(isa) ||
      isa_accumulator(isa) != ACCUMULATOR_IDLE)
    return NULL;
  const Tensor *tile = self->function->tensors.items[isa_output(isa, 0)->tensor];
  const TensorUses *uses = &self->sites.tensors[tile->id];
  FOR_EACH (use, uses->uses) {
    if (use->is_write != (use == uses->uses.items))
      return NULL;
  }
  return is_scratch(tile) ? tile : NULL;
}

typedef struct AxisSearch {
  const AffineAxis *axis;
  bool is_found;
} AxisSearch;

static void find_axis(const AffineExpr **expr, void *data) {
  AxisSearch *search = data;
  search->is_found |= affine_uses_axis(*expr, search->axis) || affine_uses_registers(*expr);
}

static bool is_invariant(const Peephole *self, IsaInstruction *isa, const Site *loop) {
  AxisSearch search = {loop->stmt->loop.axis};
  isa_visit_expressions(isa, find_axis, &search);
  for (int i = 0; i < isa->in_count && !search.is_found; i++) {
    const AccessPattern *input = isa_input(isa, i);
    if (!input || self->hoisted_from[input->tensor] == loop)
      continue;
    FOR_EACH (use, self->sites.tensors[input->tensor].uses)
      search.is_found |= use->is_write && site_contains(loop, use->site);
  }
  return !search.is_found;
}

// Moves to `before` the instructions that give the same small tile on every trip.
static void hoist_invariants(Peephole *self, const Site *loop, Block *before) {
  Block *body = &loop->stmt->loop.body;
  int kept = 0;
  FOR_EACH (item, *body) {
    Stmt *stmt = *item;
    const Tensor *tile =
        stmt->kind == STMT_INSTRUCTION ? sole_result(self, &stmt->instruction) : NULL;
    int64_t bytes = tile && !self->hoisted_from[tile->id] ? buffer_bytes(tile, self->target) : 0;
    if (!tile || bytes > self->room || !is_invariant(self, &stmt->instruction, loop)) {
      body->items[kept++] = stmt;
      continue;
    }
    self->room -= bytes;
    self->hoisted_from[tile->id] = loop;
    stmt->stage = loop->stmt->stage;
    PUSH(self->context, *before, stmt);
  }
  body->count = kept;
}

static void hoist_in(Peephole *self, Block *block) {
  Block old = *block;
  *block = (Block){0};
  FOR_EACH (item, old) {
    const Site *site = site_of(&self->sites, *item);
    if (site->first < site->end && nest_at(&self->sites, site->first) == site)
      self->room = self->target->sbuf_partition_bytes / HOISTED_SHARE;
    for (int i = 0; stmt_block(*item, i); i++)
      hoist_in(self, stmt_block(*item, i));
    if (site->is_overlapped && site->is_exact)
      hoist_invariants(self, site, block);
    PUSH(self->context, *block, *item);
  }
}

static bool is_one_stage(const IsaInstruction *isa) {
  return isa->opcode == OPCODE_TENSOR_SCALAR && isa->engine == ENGINE_VECTOR &&
         (isa->in_count == 2 || isa->ins[2].kind == OPERAND_NONE) &&
         alu_info(isa->attributes.alu.op0)->kind != ALU_BITWISE;
}

static bool is_same_pattern(const AccessPattern *a, const AccessPattern *b) {
  return patterns_walk_alike(a, b) && a->offset && b->offset && affine_equal(a->offset, b->offset);
}

// Two tensor_scalars in a row, with a float32 tile between them, become the two stages of one.
static bool chain_tensor_scalars(const Peephole *self, const Site *first, const Site *second) {
  const IsaInstruction *producer = &first->stmt->instruction;
  IsaInstruction *consumer = &second->stmt->instruction;
  if (first->parent != second->parent || first->side != second->side ||
      first->stmt->stage != second->stmt->stage || !is_one_stage(producer) ||
      !is_one_stage(consumer))
    return false;
  const Tensor *between = sole_result(self, producer);
  const AccessPattern *input = isa_input(consumer, 0), *output = isa_output(consumer, 0);
  if (!between || self->sites.tensors[between->id].uses.count != 2 || !input ||
      input->tensor != between->id || input->dtype != DTYPE_F32 ||
      !is_same_pattern(input, isa_output(producer, 0)))
    return false;
  for (int i = 0; i < 2; i++)
    if (isa_input(producer, i) && isa_input(producer, i)->tensor == output->tensor)
      return false;
  IsaOperand ins[] = {producer->ins[0], producer->ins[1], consumer->ins[1]};
  AluAttributes *alu = &consumer->attributes.alu;
  consumer->ins = context_copy(self->context, ins, COUNT_OF(ins), sizeof *ins);
  consumer->in_count = COUNT_OF(ins);
  alu->op1 = alu->op0;
  alu->reverse1 = alu->reverse0;
  alu->op0 = producer->attributes.alu.op0;
  alu->reverse0 = producer->attributes.alu.reverse0;
  return true;
}

void peephole_optimizations(Context *context, Function *function, const CompileOptions *options) {
  if (options->level < 2 || is_kernel(function))
    return;
  Peephole self = {context, function, options->target, index_sites(context, function),
                   NEW_ARRAY(context, const Site *, function->tensors.count)};
  bool *is_removed = NEW_ARRAY(context, bool, function->stmt_count);
  bool has_chained = false;
  for (int at = 0; at + 1 < self.sites.instructions.count; at++) {
    const Site *const *pair = &self.sites.instructions.items[at];
    has_chained |= is_removed[pair[0]->stmt->id] = chain_tensor_scalars(&self, pair[0], pair[1]);
  }
  if (has_chained) {
    remove_statements(&function->body, is_removed);
    self.sites = index_sites(context, function);
  }
  hoist_in(&self, &function->body);
}
