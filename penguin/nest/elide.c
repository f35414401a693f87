// update_in_place and elide_copies: the two sides of a whole copy become one tensor, unless one is
// written while the other is still needed.
#include "penguin/nest/states.h"
#include "penguin/passes.h"

typedef struct FlowStmt FlowStmt;
typedef VECTOR(FlowStmt *) FlowBlock;

struct FlowStmt {
  Stmt *stmt;
  FlowBlock blocks[2];
  int position, end; // it and all that it holds, in program order
  int depth;         // of the loops around it
  Tensors reads, writes;
  Tensors replaced; // those of its writes whose old values nothing needs
  Tensor *copied;
  bool is_removed;
};

// The tensors that have become one. Those of ops and conditions are pinned, and stay alone.
typedef struct Family {
  Tensor *head;    // any member but the head has an earlier one here
  int first, last; // the positions of their uses
  FlowStmt *birth; // the first, if it only writes
  int birth_end;   // of the block around that
  bool is_updated; // a part of one is written over, or of one that it is copied to or from
  FlowBlock users; // the statements of the function's own body that hold their uses, in order
} Family;

typedef struct Elider {
  Context *context;
  Function *function;
  Uses uses;
  Family *families;  // by Tensor.id
  FlowBlock *merged; // the storage that users_of_either reuses
  FlowBlock body, copies;
  FlowStmt *outermost; // around the statement being described
  int positions, deepest;
} Elider;

// The question whether two families are ever needed at once. Bit i of a set stands for heads[i].
typedef struct Clash {
  const Elider *elider;
  Tensor *heads[2];
  int first, last;
  bool is_found;
} Clash;

typedef unsigned LiveSet;

static Tensor *head_of(const Elider *self, const Tensor *tensor) {
  Tensor **head = &self->families[tensor->id].head;
  while (self->families[(*head)->id].head != *head)
    *head = self->families[(*head)->id].head;
  return *head;
}

static Family *family_of(const Elider *self, const Tensor *tensor) {
  return &self->families[head_of(self, tensor)->id];
}

static void note_use(const Elider *self, const Tensor *tensor, FlowStmt *flow, bool is_write) {
  Family *family = &self->families[tensor->id];
  if (!family->first) {
    family->first = flow->position;
    family->birth = is_write ? flow : NULL;
  }
  family->last = flow->position;
  if (!family->users.count || family->users.items[family->users.count - 1] != self->outermost)
    PUSH(self->context, family->users, self->outermost);
}

static void describe_nest(Elider *self, FlowStmt *flow) {
  const LoopNest *nest = flow->stmt->nest;
  FOR_EACH (node, nest->nodes) {
    if (node->kind == NODE_LOAD || node->kind == NODE_STORE) {
      Tensors *list = node->kind == NODE_LOAD ? &flow->reads : &flow->writes;
      PUSH(self->context, *list, node->access->tensor);
    }
  }
  FOR_EACH (tensor, flow->reads)
    note_use(self, *tensor, flow, false);
  FOR_EACH (tensor, flow->writes)
    note_use(self, *tensor, flow, true);
  Tensor *result = nest_store(nest)->access->tensor;
  if (nest_defines_tensor(nest))
    PUSH(self->context, flow->replaced, result);
  flow->copied = nest_copied_tensor(nest);
  if (flow->copied)
    PUSH(self->context, self->copies, flow);
  self->families[result->id].is_updated |= nest_store(nest)->arg_count > 1;
}

static void describe_block(Elider *self, const Block *block, FlowBlock *described, int depth) {
  self->deepest = depth > self->deepest ? depth : self->deepest;
  FOR_EACH (stmt, *block) {
    FlowStmt *flow = NEW(self->context, FlowStmt);
    *flow = (FlowStmt){*stmt, .position = ++self->positions, .depth = depth};
    self->outermost = described == &self->body ? flow : self->outermost;
    if ((*stmt)->kind == STMT_NEST)
      describe_nest(self, flow);
    for (int i = 0; stmt_block(*stmt, i); i++)
      describe_block(self, stmt_block(*stmt, i), &flow->blocks[i],
                     depth + ((*stmt)->kind != STMT_BRANCH));
    flow->end = self->positions;
    PUSH(self->context, *described, flow);
  }
  FOR_EACH (flow, *described)
    FOR_EACH (tensor, (*flow)->writes)
      if (self->families[(*tensor)->id].birth == *flow)
        self->families[(*tensor)->id].birth_end = self->positions;
}

static Elider begin(Context *context, Function *function) {
  Elider self = {context, function, uses_find(context, function),
                 NEW_ARRAY(context, Family, function->tensors.count), NEW(context, FlowBlock)};
  FOR_EACH (tensor, function->tensors)
    self.families[(*tensor)->id].head = *tensor;
  describe_block(&self, &function->body, &self.body, 0);
  // A tensor that is written in parts, and lives in one block, holds nothing before the first.
  FOR_EACH (tensor, function->tensors) {
    const Family *family = &self.families[(*tensor)->id];
    if (family->birth && family->last <= family->birth_end)
      PUSH(context, family->birth->replaced, *tensor);
  }
  return self;
}

static LiveSet members_among(const Clash *clash, const Tensors *tensors) {
  LiveSet set = 0;
  FOR_EACH (tensor, *tensors) {
    const Tensor *head = head_of(clash->elider, *tensor);
    set |= (head == clash->heads[0]) | (head == clash->heads[1]) << 1;
  }
  return set;
}

// Whether each element that it writes is computed from the same element of either family alone.
static bool works_in_place(const Clash *clash, const LoopNest *nest) {
  const Node *store = nest_store(nest);
  FOR_EACH (node, nest->nodes) {
    if (node->along || (node->kind == NODE_STORE && node != store))
      return false;
    if (node->kind != NODE_LOAD || !members_among(clash, &(Tensors){&node->access->tensor, 1}))
      continue;
    if (node->arg_count || node->access->offset ||
        dtype_bytes(node->dtype) != dtype_bytes(store->dtype))
      return false;
    FOR_EACH_AXIS (axis, nest_axes(nest))
      if (node->access->strides[axis] != store->access->strides[axis])
        return false;
  }
  return nest_defines_tensor(nest);
}

static LiveSet live_before_nest(Clash *clash, const FlowStmt *flow, LiveSet live, bool checks) {
  LiveSet read = members_among(clash, &flow->reads), written = members_among(clash, &flow->writes);
  LiveSet others = (written & 1) << 1 | written >> 1;
  if (checks && written && !(flow->copied && read == others))
    clash->is_found |= written == 3 || (live & others) ||
                       ((read & others) && !works_in_place(clash, flow->stmt->nest));
  return (live & ~members_among(clash, &flow->replaced)) | read;
}

static LiveSet live_before(Clash *clash, const FlowBlock *block, LiveSet live, bool checks);

// What a trip needs is needed at the end of the one before.
static LiveSet live_before_loop(Clash *clash, const FlowStmt *flow, LiveSet live, bool checks) {
  bool is_counted = flow->stmt->kind == STMT_LOOP;
  const FlowBlock *test = &flow->blocks[is_counted], *body = &flow->blocks[!is_counted];
  LiveSet at_head = live_before(clash, test, live | live_before(clash, body, 0, false), false);
  if (checks)
    live_before(clash, test, live | live_before(clash, body, at_head, true), true);
  return at_head;
}

static LiveSet live_before(Clash *clash, const FlowBlock *block, LiveSet live, bool checks) {
  for (int i = block->count - 1; i >= 0 && block->items[i]->end >= clash->first; i--) {
    const FlowStmt *flow = block->items[i];
    if (flow->position > clash->last || flow->is_removed || flow->stmt->kind == STMT_OP)
      continue;
    if (flow->stmt->kind == STMT_NEST)
      live = live_before_nest(clash, flow, live, checks);
    else if (flow->stmt->kind == STMT_BRANCH)
      live = live_before(clash, &flow->blocks[0], live, checks) |
             live_before(clash, &flow->blocks[1], live, checks);
    else
      live = live_before_loop(clash, flow, live, checks);
  }
  return live;
}

static const FlowBlock *users_of_either(const Elider *self, const Family *a, const Family *b) {
  FlowBlock *users = self->merged;
  users->count = 0;
  for (int i = 0, j = 0; i < a->users.count || j < b->users.count;) {
    int left = i < a->users.count ? a->users.items[i]->position : INT32_MAX;
    int right = j < b->users.count ? b->users.items[j]->position : INT32_MAX;
    PUSH(self->context, *users, left < right ? a->users.items[i] : b->users.items[j]);
    i += left <= right;
    j += right <= left;
  }
  return users;
}

// `outlasts` says which of them the caller still has afterwards.
static bool clash(const Elider *self, Tensor *from, Tensor *to, LiveSet outlasts) {
  const Family *a = family_of(self, from), *b = family_of(self, to);
  Clash clash = {self,
                 {from, to},
                 a->first < b->first ? a->first : b->first,
                 a->last > b->last ? a->last : b->last};
  live_before(&clash, users_of_either(self, a, b), outlasts, true);
  return clash.is_found;
}

static void unite(const Elider *self, Tensor *head, const Tensor *other) {
  Family *kept = family_of(self, head), *joined = family_of(self, other);
  kept->first = kept->first < joined->first ? kept->first : joined->first;
  kept->last = kept->last > joined->last ? kept->last : joined->last;
  FlowBlock spare = kept->users.count > joined->users.count ? kept->users : joined->users;
  kept->users = *users_of_either(self, kept, joined);
  *self->merged = spare;
  joined->head = head;
}

static bool is_donated_to(const Function *function, const Tensor *input, const Tensor *output) {
  FOR_EACH (alias, function->aliases)
    if (alias->input == input || alias->output == output)
      return alias->input == input && alias->output == output;
  return false;
}

static void try_eliding(const Elider *self, FlowStmt *copy) {
  Tensor *from = head_of(self, copy->copied), *to = head_of(self, copy->writes.items[0]);
  bool is_given = from->kind != TENSOR_INTERNAL, is_returned = to->kind != TENSOR_INTERNAL;
  if (from != to) {
    if ((is_given && is_returned) || uses_of(&self->uses, from)->is_pinned ||
        uses_of(&self->uses, to)->is_pinned || clash(self, from, to, is_given | is_returned << 1))
      return;
    unite(self, is_given ? from : to, is_given ? to : from);
  }
  copy->is_removed = true;
}

// The output stands for its donated input from the start, where the allocator drops the copy.
static void try_donating(const Elider *self, FlowStmt *copy, Block *opening) {
  Tensor *input = head_of(self, copy->copied), *output = head_of(self, copy->writes.items[0]);
  if (copy->is_removed || !is_donated_to(self->function, input, output) ||
      uses_of(&self->uses, input)->is_pinned || uses_of(&self->uses, output)->is_pinned ||
      clash(self, input, output, 2))
    return;
  unite(self, output, input);
  copy->is_removed = true;
  LoopNest *nest = copy->stmt->nest;
  nest->nodes.items[0].access->tensor = input;
  nest_store(nest)->access->tensor = output;
  PUSH(self->context, *opening, copy->stmt);
}

static void rebuild(const Elider *self, const FlowBlock *described, Block *block) {
  FOR_EACH (entry, *described) {
    const FlowStmt *flow = *entry;
    // A copy that had to stay may have had its sides joined by later ones.
    if (flow->is_removed ||
        (flow->copied && head_of(self, flow->copied) == head_of(self, flow->writes.items[0])))
      continue;
    PUSH(self->context, *block, flow->stmt);
    for (int i = 0; stmt_block(flow->stmt, i); i++) {
      stmt_block(flow->stmt, i)->count = 0;
      rebuild(self, &flow->blocks[i], stmt_block(flow->stmt, i));
    }
    for (int i = 0; flow->stmt->kind == STMT_NEST && i < flow->stmt->nest->nodes.count; i++) {
      const Node *node = &flow->stmt->nest->nodes.items[i];
      if (node->kind == NODE_LOAD || node->kind == NODE_STORE)
        node->access->tensor = head_of(self, node->access->tensor);
    }
  }
}

// The copies that run most often go first, since each that goes may keep another.
static void elide(Elider *self) {
  for (int depth = self->deepest; depth >= 0; depth--)
    for (int i = self->copies.count - 1; i >= 0; i--)
      if (self->copies.items[i]->depth == depth)
        try_eliding(self, self->copies.items[i]);
  Block body = {0};
  FOR_EACH (copy, self->copies)
    try_donating(self, *copy, &body);
  rebuild(self, &self->body, &body);
  self->function->body = body;
}

// Keeps the copies that lead to or from a tensor with an indexed store.
static void keep_copies_of_updated(Elider *self) {
  for (bool has_grown = true; has_grown;) {
    has_grown = false;
    FOR_EACH (copy, self->copies) {
      bool *from = &self->families[(*copy)->copied->id].is_updated;
      bool *to = &self->families[(*copy)->writes.items[0]->id].is_updated;
      has_grown |= *from != *to;
      *from = *to = *from || *to;
    }
  }
  int kept = 0;
  FOR_EACH (copy, self->copies)
    if (self->families[(*copy)->copied->id].is_updated)
      self->copies.items[kept++] = *copy;
  self->copies.count = kept;
}

void update_in_place(Context *context, Function *function, const CompileOptions *options) {
  (void)options;
  Elider self = begin(context, function);
  keep_copies_of_updated(&self);
  elide(&self);
}

void elide_copies(Context *context, Function *function, const CompileOptions *options) {
  Elider self = begin(context, function);
  elide(&self);
  if (options->level > 1)
    detach_states(context, function, options->target);
}
