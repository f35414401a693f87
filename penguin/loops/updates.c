// narrow_updates: rewrites updates so that they can work in place, and touch only what changes.
#include "penguin/decompose/control.h"
#include "penguin/decompose/indexing.h"
#include "penguin/loops/facts.h"
#include "penguin/simplify/rewriter.h"

typedef struct Narrower {
  Builder b;
  LoopFacts facts;
  Block *replacements;         // by Stmt.id; empty to keep the op
  int *first_read, *last_read; // by Tensor.id: positions in the block at hand
} Narrower;

// A slab that is read, and the stores that then change it, the last first.
typedef struct EditedSlab {
  Slab slab;
  const Stmt *read;
  VECTOR(const Stmt *) stores;
} EditedSlab;

static bool is_reshape(Context *context, const Stmt *stmt) {
  if (stmt->op.kind != OP_COPY && stmt->op.kind != OP_BROADCAST)
    return false;
  const Tensor *from = src_of(stmt, 0), *to = dst_of(stmt, 0);
  Shape axes =
      stmt->op.kind == OP_BROADCAST ? op_ints(context, stmt, "broadcast_dimensions") : NO_DIMS;
  for (int i = 1; i < axes.rank; i++)
    if (axes.dims[i] < axes.dims[i - 1])
      return false;
  return from->dtype == to->dtype && tensor_elements(from) == tensor_elements(to);
}

// The slab that a store puts back where it came from, though perhaps of another tensor.
static EditedSlab find_edited_slab(const Narrower *self, const Stmt *store) {
  const LoopFacts *facts = &self->facts;
  Slab written = slab_of(facts, store);
  const Block *block = loop_tensor(facts, dst_of(store, 0)).block;
  EditedSlab edited = {0};
  const Tensor *value = src_of(store, 2);
  for (; written.whole; value = src_of(edited.read, 0)) {
    LoopTensor known = loop_tensor(facts, value);
    if (known.block != block || !known.producer || value->attributes.count ||
        self->replacements[known.producer->id].count)
      break;
    edited.read = known.producer;
    if (edited.read->op.kind == OP_INDIRECT_STORE) {
      PUSH(facts->context, edited.stores, edited.read);
    } else if (!is_reshape(facts->context, edited.read)) {
      Slab read = slab_of(facts, edited.read);
      if (read.whole && slabs_start_alike(facts, &read, &written))
        edited.slab = read;
      break;
    }
  }
  return edited;
}

// A scan that edits each slab of its input for its output starts that output as the input, and
// takes the slabs from there. Each is still as it was, since every trip writes another.
static void start_from_input(const Narrower *self, Stmt *loop, int variable) {
  const Stmt *store = filling_store(&self->facts, loop, variable);
  if (!store)
    return;
  EditedSlab edited = find_edited_slab(self, store);
  const Region *body = loop->op.regions.items[1];
  Tensor *input = edited.slab.whole, *carried = body->parameters.items[variable];
  if (!input || !edited.stores.count || !dims_equal(input->shape, carried->shape))
    return;
  int passed = parameter_index(body, input);
  if (passed >= 0 ? !passes_through(&loop->op, passed)
                  : loop_tensor(&self->facts, input).block == &body->body)
    return;
  loop->op.srcs.items[variable] = passed >= 0 ? src_of(loop, passed) : input;
  edited.read->op.srcs.items[0] = carried;
}

// Does to the whole tensor what the store did to its slab.
static Tensor *store_within(Builder *b, Tensor *whole, const Slab *slab, const Stmt *store,
                            int64_t unit) {
  Tensor *index = src_of(store, 1);
  int64_t stride = op_int(b->context, store, "index_stride");
  Tensor *start = slab->index ? build_reshape(b, slab->index, NO_DIMS) : build_int(b, DTYPE_I32, 1);
  Tensor *place =
      build_binary(b, SCALAR_ADD, build_with_int(b, SCALAR_MULTIPLY, index, stride / unit),
                   build_with_int(b, SCALAR_MULTIPLY, start, slab->stride / unit));
  place = build_select(b, build_with_int(b, SCALAR_LESS, index, 0), index, place);
  Addressing at = {place, unit, op_ints(b->context, store, "batch_strides"),
                   dims_without(src_of(store, 2)->shape, dims_range(0, index->shape.rank)),
                   op_ints(b->context, store, "strides")};
  return build_indirect_store(b, whole, &at, src_of(store, 2));
}

static Tensor *read_slab(Builder *b, Tensor *whole, const Slab *slab) {
  if (!slab->index)
    return build_view(b, whole, DIMS(slab->elements), slab->stride, DIMS(1));
  Addressing at = {build_reshape(b, slab->index, NO_DIMS), slab->stride, NO_DIMS,
                   DIMS(slab->elements), DIMS(1)};
  return build_indirect_load(b, whole, &at);
}

static void replace(Narrower *self, const Stmt *stmt) {
  self->b.block = &self->replacements[stmt->id];
  self->b.location = stmt->location;
}

// A slab that is taken out, edited and put back is edited where it lies.
static void edit_in_place(Narrower *self, const Stmt *store) {
  EditedSlab edited = find_edited_slab(self, store);
  Tensor *whole = edited.slab.whole;
  int64_t unit = edited.slab.stride;
  FOR_EACH (inner, edited.stores)
    unit = gcd64(unit, op_int(self->b.context, *inner, "index_stride"));
  if (whole != src_of(store, 0) || !edited.stores.count || !unit ||
      tensor_elements(whole) / unit > INT32_MAX)
    return;
  for (int i = edited.stores.count - 1; i >= 0; i--) {
    const Stmt *inner = edited.stores.items[i];
    replace(self, inner);
    whole = store_within(&self->b, whole, &edited.slab, inner, unit);
    Tensor *slab = read_slab(&self->b, whole, &edited.slab);
    build_assign(&self->b, dst_of(inner, 0),
                 build_reshape(&self->b, slab, dst_of(inner, 0)->shape));
  }
  replace(self, store);
  build_assign(&self->b, dst_of(store, 0), whole);
}

static void narrow_block(Narrower *self, Block *block) {
  FOR_EACH (entry, *block) {
    Stmt *stmt = *entry;
    for (int i = 0; stmt->op.kind == OP_WHILE && i < stmt->op.srcs.count; i++)
      start_from_input(self, stmt, i);
    if (stmt->op.kind == OP_INDIRECT_STORE)
      edit_in_place(self, stmt);
    for (int i = 0; stmt_block(stmt, i); i++)
      narrow_block(self, stmt_block(stmt, i));
  }
  Block old = *block;
  *block = (Block){0};
  FOR_EACH (stmt, old) {
    const Block *replacement = &self->replacements[(*stmt)->id];
    FOR_EACH (kept, replacement->count ? *replacement : ((Block){stmt, 1}))
      PUSH(self->b.context, *block, *kept);
  }
}

static void note_reads(const Narrower *self, const Tensors *tensors, int position) {
  FOR_EACH (tensor, *tensors) {
    self->last_read[(*tensor)->id] = position;
    self->first_read[(*tensor)->id] = (int)min64(self->first_read[(*tensor)->id], position);
  }
}

static void note_op(const Narrower *self, const TensorOp *op, int position) {
  note_reads(self, &op->srcs, position);
  FOR_EACH (region, op->regions) {
    note_reads(self, &(*region)->results, position);
    FOR_EACH (stmt, (*region)->body)
      note_op(self, &(*stmt)->op, position);
  }
}

// A store waits for the last reader of the old values, unless the new ones are needed sooner.
static void delay_stores(const Narrower *self, Block *block) {
  Context *context = self->b.context;
  FOR_EACH (stmt, *block) {
    for (int i = 0; stmt_block(*stmt, i); i++)
      delay_stores(self, stmt_block(*stmt, i));
    FOR_EACH (dst, (*stmt)->op.dsts)
      self->first_read[(*dst)->id] = INT32_MAX;
  }
  for (int at = 0; at < block->count; at++)
    note_op(self, &block->items[at]->op, at);
  Block old = *block, *delayed = NEW_ARRAY(context, Block, old.count);
  *block = (Block){0};
  for (int at = 0; at < old.count; at++) {
    Stmt *stmt = old.items[at];
    int last = stmt->op.kind == OP_INDIRECT_STORE ? self->last_read[src_of(stmt, 0)->id] : at;
    if (last > at && last < self->first_read[dst_of(stmt, 0)->id])
      PUSH(context, delayed[last], stmt);
    else
      PUSH(context, *block, stmt);
    FOR_EACH (store, delayed[at])
      PUSH(context, *block, *store);
  }
}

static bool has_store(const Block *block) {
  FOR_EACH (stmt, *block) {
    for (int i = 0; stmt_block(*stmt, i); i++)
      if (has_store(stmt_block(*stmt, i)))
        return true;
    if ((*stmt)->op.kind == OP_INDIRECT_STORE)
      return true;
  }
  return false;
}

void narrow_updates(Context *context, Function *function, const CompileOptions *options) {
  if (options->level == 0 || function->orders.count || !has_store(&function->body))
    return;
  Narrower self = {{context, function, .options = options},
                   find_loop_facts(context, function),
                   NEW_ARRAY(context, Block, function->stmt_count)};
  int stmt_count = function->stmt_count;
  narrow_block(&self, &function->body);
  if (function->stmt_count > stmt_count)
    simplify_ops(context, function, options);
  self.first_read = NEW_ARRAY(context, int, function->tensors.count);
  self.last_read = NEW_ARRAY(context, int, function->tensors.count);
  delay_stores(&self, &function->body);
}
