#include "bircodegen/codegen.h"

#include "bircodegen/sync/sync.h"
#include "support/numeric.h"
#include "support/tasks.h"

// How many of a stream's latest waits a new one is compared with.
enum { REMEMBERED_WAITS = 8 };

// A thread is worth starting for this many instructions.
enum { LEAST_THREAD_INSTRUCTIONS = 1000 };

// The segments that one thread takes, and what it makes of them.
typedef struct BodyPart {
  VECTOR(Segment) segments;
  BirBlock body;
  DependencyEdges edges;
  int scope_count;
} BodyPart;

typedef struct BirCodeGenLoop {
  Context *context;
  const Function *function;
  const Target *target;
  Sites sites;
  const DependenceTable *table;
  const Dependences *dependences; // by instruction position
  Semaphores semaphores;
  BirModule *module;
  int *allocations;  // by Tensor.id
  BirStmt **emitted; // by Stmt.id
  BirBlock **blocks; // by the Stmt.id of a loop: the block that it is about to join
  // For each stream, the waits that it is certain to have passed, and its last instruction's end.
  VECTOR(Threshold) passed[STREAM_COUNT];
  int stream_ends[STREAM_COUNT];
  int scope_count;
  BodyPart *parts;
} BirCodeGenLoop;

// bir_verify judges the numbers.
static BirSharding codegen_sharding(Context *context, const Tensor *tensor) {
  BirSharding sharding = {0};
  const Attribute *shape = attribute_find(&tensor->attributes, "global_shape");
  const Attribute *offsets = attribute_find(&tensor->attributes, "shard_offsets");
  if (!shape || !offsets || shape->kind != ATTRIBUTE_LIST || offsets->kind != ATTRIBUTE_LIST)
    return sharding;
  for (int d = 0; d < min64(shape->list.count, MAX_RANK); d++)
    sharding.shape.dims[sharding.shape.rank++] = shape->list.items[d].integer;
  FOR_EACH (offset, offsets->list)
    PUSH(context, sharding.offsets, offset->integer);
  return sharding;
}

static void codegen_packing(const Tensor *tensor, BirAllocation *allocation) {
  const Attribute *dtype = attribute_find(&tensor->attributes, "packed_dtype");
  const Attribute *length = attribute_find(&tensor->attributes, "packed_length");
  if (!dtype || !length || dtype->kind != ATTRIBUTE_STRING || length->kind != ATTRIBUTE_INT)
    return;
  allocation->packed_dtype = dtype_find(SPELLING_PENGUIN, dtype->string);
  allocation->packed_length = length->integer;
}

static int codegen_memory_loc(BirCodeGenLoop *self, const Tensor *tensor) {
  static const BirAllocationKind kinds[] = {[TENSOR_INPUT] = BIR_EXTERNAL_INPUT,
                                            [TENSOR_OUTPUT] = BIR_EXTERNAL_OUTPUT,
                                            [TENSOR_CONSTANT] = BIR_CONST,
                                            [TENSOR_SPLAT] = BIR_INTERNAL};
  const Placement *placement = &tensor->placement;
  BirAllocation allocation = {tensor->name,         kinds[tensor->kind], tensor->dtype,
                              tensor->shape,        placement->space,    placement->address,
                              tensor_bytes(tensor), .partitions = 1,     .alias = -1};
  codegen_packing(tensor, &allocation);
  if (placement->space != MEMORY_HBM) {
    allocation.bytes = buffer_bytes(tensor, self->target) * max64(1, placement->buffers);
    allocation.partitions = tensor->shape.rank ? tensor->shape.dims[0] : 1;
  }
  allocation.sharding = codegen_sharding(self->context, tensor);
  allocation.is_resident = tensor->kind == TENSOR_INPUT && tensor->is_parameter;
  allocation.is_shared = tensor_is_shared(tensor);
  if (tensor->kind == TENSOR_CONSTANT)
    allocation.data = tensor->data;
  PUSH(self->context, self->module->allocations, allocation);
  return self->module->allocations.count - 1;
}

static void codegen_allocations(BirCodeGenLoop *self) {
  const Function *function = self->function;
  BirModule *module = self->module;
  int *positions = NEW_ARRAY(self->context, int, function->tensors.count);
  RESERVE(self->context, module->allocations, function->tensors.count);
  FOR_EACH (item, function->tensors) {
    const Tensor *tensor = *item;
    if (self->sites.tensors[tensor->id].uses.count || tensor->kind == TENSOR_INPUT ||
        tensor->kind == TENSOR_OUTPUT)
      self->allocations[tensor->id] = codegen_memory_loc(self, tensor);
  }
  FOR_EACH (input, function->inputs) {
    positions[(*input)->id] = module->inputs.count;
    PUSH(self->context, module->inputs, self->allocations[(*input)->id]);
  }
  FOR_EACH (output, function->outputs)
    PUSH(self->context, module->outputs, self->allocations[(*output)->id]);
  FOR_EACH (alias, function->aliases) {
    module->allocations.items[self->allocations[alias->input->id]].is_resident = true;
    module->allocations.items[self->allocations[alias->output->id]].is_resident = true;
    if (alias->output->placement.address == alias->input->placement.address)
      module->allocations.items[self->allocations[alias->output->id]].alias =
          positions[alias->input->id];
  }
}

// BIR has no buffers: the choice of one is part of the offset.
static void add_access_pattern(const BirCodeGenLoop *self, AccessPattern *pattern) {
  const Tensor *tensor = self->function->tensors.items[pattern->tensor];
  pattern->tensor = self->allocations[tensor->id];
  if (!pattern->offset)
    pattern->offset = affine_constant(self->context, 0);
  if (pattern->buffer)
    pattern->offset =
        affine_add_scaled(self->context, pattern->offset, pattern->buffer,
                          buffer_bytes(tensor, self->target) / dtype_bytes(pattern->dtype));
  pattern->buffer = NULL;
}

static bool has_passed(const BirCodeGenLoop *self, int stream, const Threshold *threshold) {
  int count = self->passed[stream].count;
  for (int i = max64(0, count - REMEMBERED_WAITS); i < count; i++)
    if (threshold_implies(&self->passed[stream].items[i], threshold))
      return true;
  return false;
}

// The outermost loop that an engine's wait can precede instead, since it is the same on every trip
// and would hold up the engine's first instruction there anyway. NULL if there is none.
static const Site *loop_to_precede(const BirCodeGenLoop *self, const Site *site,
                                   const Dependence *dependence, const Threshold *threshold) {
  int stream = stream_of(site);
  const Site *outermost = NULL;
  for (; stream < FIRST_QUEUE_STREAM && site->loop && site->parent == site->loop;
       site = site->loop) {
    const Site *loop = site->loop;
    if (loop->depth < dependence->shared || !loop->is_exact ||
        self->stream_ends[stream] > loop->first ||
        affine_uses_axis(threshold->signal, loop->stmt->loop.axis))
      break;
    if (loop->trips > 2)
      outermost = loop;
  }
  return outermost;
}

static void add_wait(BirCodeGenLoop *self, BirInstruction *instruction, const Site *site,
                     const Dependence *dependence) {
  Threshold threshold = threshold_for(&self->semaphores, dependence);
  int stream = stream_of(site);
  if (stream >= 0) {
    if (has_passed(self, stream, &threshold))
      return;
    PUSH(self->context, self->passed[stream], threshold);
    const Site *loop = loop_to_precede(self, site, dependence, &threshold);
    if (loop)
      instruction = append_event(self->context, self->blocks[loop->stmt->id], site->stmt->location,
                                 instruction->isa.engine);
  }
  PUSH(self->context, instruction->waits, threshold_wait(&self->semaphores, &threshold));
}

static void codegen_instruction(BirCodeGenLoop *self, BirInstruction *instruction,
                                const Site *site) {
  IsaInstruction *isa = &instruction->isa;
  *isa = site->stmt->instruction;
  isa->ins = context_copy(self->context, isa->ins, isa->in_count, sizeof(IsaOperand));
  isa->outs = context_copy(self->context, isa->outs, isa->out_count, sizeof(IsaOperand));
  FOR_EACH_ACCESS (access, i, isa)
    add_access_pattern(self, access);
  FOR_EACH (dependence, self->dependences[site->first])
    add_wait(self, instruction, site, dependence);
  int stream = stream_of(site);
  if (self->semaphores.signals[site->first])
    add_signal(&self->semaphores, instruction, stream,
               signal_at(&self->semaphores, site, stream, self->semaphores.ranks[site->first]));
  if (stream >= 0)
    self->stream_ends[stream] = site->end;
  for (int other = 0; isa->opcode == OPCODE_ALL_ENGINE_BARRIER && other < STREAM_COUNT; other++)
    self->passed[other].count = 0;
}

static void codegen_scope_region(BirCodeGenLoop *self, BirBlock *out, const Block *block);

// A block that may not run, or run many times: what it waits for is forgotten after it.
static void codegen_body(BirCodeGenLoop *self, BirBlock *out, const Block *block) {
  int counts[STREAM_COUNT];
  for (int stream = 0; stream < STREAM_COUNT; stream++)
    counts[stream] = self->passed[stream].count;
  codegen_scope_region(self, out, block);
  for (int stream = 0; stream < STREAM_COUNT; stream++)
    self->passed[stream].count = min64(self->passed[stream].count, counts[stream]);
}

// Makes up the signals of one side of a branch, at its place among those of the other.
static void skip_side(BirCodeGenLoop *self, BirBlock *out, const Site *site, int side) {
  const Semaphores *semaphores = &self->semaphores;
  const SignalTally *before = semaphores->before[site->stmt->id];
  const SignalTally *sides = semaphores->blocks[site->stmt->id];
  for (int stream = 0; stream < STREAM_COUNT && !site->has_barrier; stream++) {
    int64_t rank = before->signals[stream] + side * sides[0].signals[stream];
    if (sides[side].signals[stream])
      make_up_signals(semaphores, out, site->stmt->location, stream,
                      signal_at(semaphores, site, stream, rank),
                      affine_constant(self->context, sides[side].signals[stream]));
  }
}

static void codegen_branch(BirCodeGenLoop *self, BirBranch *branch, const Site *site) {
  branch->condition = site->stmt->branch.condition.predicate;
  branch->is_rare = site->stmt->branch.is_rare;
  codegen_body(self, &branch->on_true, &site->stmt->branch.on_true);
  skip_side(self, &branch->on_true, site, 1);
  skip_side(self, &branch->on_false, site, 0);
  codegen_body(self, &branch->on_false, &site->stmt->branch.on_false);
}

// Makes up the signals of the trips by which a loop fell short of its most.
static void skip_trips(BirCodeGenLoop *self, BirBlock *out, const Site *site) {
  Context *context = self->context;
  const Semaphores *semaphores = &self->semaphores;
  const AffineAxis *axis = site->stmt->loop.axis;
  const AffineExpr *length = affine_sub(context, axis->ub, axis->lb);
  const AffineExpr *made = affine_max(
      context, affine_constant(context, 0),
      affine_floor_div(context, affine_offset(context, length, axis->stride - 1), axis->stride));
  const AffineExpr *missed = affine_sub(context, affine_constant(context, site->trips), made);
  BirStmt *guard = NEW(context, BirStmt);
  *guard = (BirStmt){BIR_BRANCH, .location = site->stmt->location,
                     .branch.condition = {affine_offset(context, missed, -1)}};
  for (int stream = 0; stream < STREAM_COUNT; stream++) {
    int64_t each = semaphores->blocks[site->stmt->id]->signals[stream];
    if (!each)
      continue;
    const AffineExpr *start =
        signal_at(semaphores, site, stream, semaphores->before[site->stmt->id]->signals[stream]);
    make_up_signals(semaphores, &guard->branch.on_true, guard->location, stream,
                    affine_add_scaled(context, start, made, each),
                    affine_scale(context, missed, each));
  }
  if (guard->branch.on_true.count)
    PUSH(context, *out, guard);
}

static void codegen_loop(BirCodeGenLoop *self, BirLoop *loop, const Site *site) {
  loop->axis = site->stmt->loop.axis;
  codegen_body(self, &loop->body, &site->stmt->loop.body);
}

static void codegen_while(BirCodeGenLoop *self, BirWhile *out, const While *repeat) {
  out->condition = repeat->condition.predicate;
  out->expected_trips = repeat->expected_trips;
  out->expects_even_groups = repeat->expects_even_groups;
  codegen_body(self, &out->test, &repeat->test);
  codegen_body(self, &out->body, &repeat->body);
}

static void add_stmt_to_bir(BirCodeGenLoop *self, BirBlock *out, const Site *site) {
  const Stmt *stmt = site->stmt;
  BirStmt *emitted = self->emitted[stmt->id] = NEW(self->context, BirStmt);
  emitted->location = stmt->location;
  self->blocks[stmt->id] = out;
  if (stmt->kind == STMT_INSTRUCTION) {
    codegen_instruction(self, &emitted->instruction, site);
  } else if (stmt->kind == STMT_LOOP) {
    emitted->kind = BIR_LOOP;
    codegen_loop(self, &emitted->loop, site);
  } else if (stmt->kind == STMT_BRANCH) {
    emitted->kind = BIR_BRANCH;
    codegen_branch(self, &emitted->branch, site);
  } else {
    emitted->kind = BIR_WHILE;
    codegen_while(self, &emitted->repeat, &stmt->repeat);
  }
  PUSH(self->context, *out, emitted);
  if (site->is_overlapped && !site->is_exact && !site->is_dynamic)
    skip_trips(self, out, site);
}

static void codegen_scope_region(BirCodeGenLoop *self, BirBlock *out, const Block *block) {
  FOR_EACH (stmt, *block) {
    if ((*stmt)->kind != STMT_SCOPE) {
      add_stmt_to_bir(self, out, site_of(&self->sites, *stmt));
      continue;
    }
    int first = out->count, scope = ++self->scope_count;
    codegen_scope_region(self, out, &(*stmt)->scope);
    for (int i = first; i < out->count; i++)
      if (!out->items[i]->scope)
        out->items[i]->scope = scope;
  }
}

// One pair of instructions keeps only its strongest kind.
static void add_dependency(BirCodeGenLoop *self, const DependencyEdge *edge) {
  BirInstruction *consumer = &self->emitted[edge->dst->id]->instruction;
  const BirStmt *producer = self->emitted[edge->src->id];
  FOR_EACH (dependency, consumer->dependencies) {
    if (dependency->producer == producer) {
      dependency->kind = max64(dependency->kind, edge->kind);
      return;
    }
  }
  PUSH(self->context, consumer->dependencies, (BirDependency){producer, edge->kind});
}

static void number_statements(BirModule *module, const BirBlock *block, int scope,
                              int scopes_before) {
  FOR_EACH (item, *block) {
    BirStmt *stmt = *item;
    stmt->scope = stmt->scope ? scopes_before + stmt->scope : scope;
    stmt->id = module->stmt_count++;
    for (int i = 0; bir_block(stmt, i); i++)
      number_statements(module, bir_block(stmt, i), stmt->scope, scopes_before);
  }
}

// Control flow that holds a barrier has one before it too, so this is true of every path.
static bool ends_with_barrier(const Sites *sites, const Site *site) {
  return site->first < site->end &&
         sites->instructions.items[site->end - 1]->stmt->instruction.opcode ==
             OPCODE_ALL_ENGINE_BARRIER;
}

// Deals the body's segments, in order, to parts of about one size.
static BodyPart *divide_body(const BirCodeGenLoop *self, int count) {
  BodyPart *parts = NEW_ARRAY(self->context, BodyPart, count);
  const Block *body = &self->function->body;
  Segment segment = {{body->items}};
  FOR_EACH (item, *body) {
    const Site *site = site_of(&self->sites, *item);
    segment.body.count++;
    segment.end = site->end;
    if (item + 1 < body->items + body->count && !ends_with_barrier(&self->sites, site))
      continue;
    int64_t part = (int64_t)segment.first * count / (self->sites.instructions.count + 1);
    PUSH(self->context, parts[part].segments, segment);
    segment = (Segment){{item + 1}, segment.end};
  }
  return parts;
}

static void codegen_part(Context *context, void *data, int index) {
  BirCodeGenLoop self = *(const BirCodeGenLoop *)data;
  BodyPart *part = &self.parts[index];
  Context *scratch = context_scratch(context);
  self.context = self.semaphores.context = context;
  FOR_EACH (segment, part->segments) {
    self.dependences = find_dependences(context, scratch, self.table, segment, &part->edges);
    count_signals(scratch, &self.semaphores, &self.sites, segment, self.dependences);
    codegen_scope_region(&self, &part->body, &segment->body);
    context_clear(scratch);
  }
  part->scope_count = self.scope_count;
}

static void codegen_parts(BirCodeGenLoop *self, TaskTeam *team) {
  BirModule *module = self->module;
  int count = (int)max64(
      1, min64(task_team_size(team), self->sites.instructions.count / LEAST_THREAD_INSTRUCTIONS));
  self->parts = divide_body(self, count);
  run_lasting_tasks(self->context, team, codegen_part, self, count);
  FOR_EACH (edge, self->function->dep_edges)
    add_dependency(self, edge);
  for (const BodyPart *part = self->parts; part < self->parts + count; part++) {
    FOR_EACH (edge, part->edges)
      add_dependency(self, edge);
    number_statements(module, &part->body, 0, self->scope_count);
    self->scope_count += part->scope_count;
    FOR_EACH (stmt, part->body)
      PUSH(self->context, module->body, *stmt);
  }
}

BirModule *codegen_function(Context *context, Function *function, const CompileOptions *options) {
  const Target *target = options->target;
  insert_barriers(context, function);
  BirCodeGenLoop self = {context,
                         function,
                         target,
                         index_sites(context, function),
                         .module = NEW(context, BirModule),
                         .allocations = NEW_ARRAY(context, int, function->tensors.count),
                         .emitted = NEW_ARRAY(context, BirStmt *, function->stmt_count),
                         .blocks = NEW_ARRAY(context, BirBlock *, function->stmt_count)};
  self.table = dependence_table_create(context, function, &self.sites, target);
  self.semaphores = semaphores_create(context, function, &self.sites, target);
  *self.module = (BirModule){function->name,
                             target->spec,
                             target->generation,
                             function->cores,
                             .has_kernels = attribute_find(&function->attributes, "nki_kernel") ||
                                            attribute_find(&function->attributes, "calls_kernels"),
                             .axis_count = function->axis_count};
  codegen_allocations(&self);
  codegen_parts(&self, options->team);
  return self.module;
}
