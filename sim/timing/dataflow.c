#include "sim/timing/dataflow.h"

#include "support/isa_table.h"

enum { NO_NODE = -1 };

// The node that each register's value comes from, at one point of the program.
typedef struct Definitions {
  int of[REGISTER_COUNT];
} Definitions;

typedef struct Tracer {
  Dataflow *flow;
  Definitions registers;
  // State that instructions pass on without naming it.
  int accumulators[ENGINE_ALL + 1], generators[ENGINE_ALL + 1], messages;
  int branch_depth;
} Tracer;

static int add_node(Dataflow *flow) {
  PUSH(flow->context, flow->nodes, (FlowNode){0});
  return flow->nodes.count - 1;
}

static void depend(Dataflow *flow, int user, int source) {
  if (source == NO_NODE)
    return;
  PUSH(flow->context, flow->nodes.items[user].sources, source);
  PUSH(flow->context, flow->nodes.items[source].users, user);
}

static void read_registers(Tracer *tracer, const BirStmt *stmt, uint64_t registers) {
  for (; registers; registers &= registers - 1)
    depend(tracer->flow, stmt->id, tracer->registers.of[__builtin_ctzll(registers)]);
}

static bool sets_register(const IsaInstruction *isa) {
  return isa->opcode == OPCODE_REGISTER_LOAD || isa->opcode == OPCODE_REGISTER_ALU ||
         isa->opcode == OPCODE_CORE_ID;
}

static void trace_hidden_state(Tracer *tracer, const BirStmt *stmt) {
  const IsaInstruction *isa = &stmt->instruction.isa;
  Dataflow *flow = tracer->flow;
  Opcode opcode = isa->opcode;
  AccumulatorCommand command = isa_accumulator(isa);
  bool is_cumulative = opcode == OPCODE_TENSOR_SCALAR_CUMULATIVE;
  bool reads_out = isa_output(isa, 1) && opcode != OPCODE_CUSTOM_OP;
  if (command != ACCUMULATOR_IDLE || is_cumulative)
    depend(flow, tracer->accumulators[isa->engine], stmt->id);
  if (command == ACCUMULATOR_ACCUMULATE ||
      (command == ACCUMULATOR_IDLE && (is_cumulative || reads_out)))
    depend(flow, stmt->id, tracer->accumulators[isa->engine]);

  bool draws = opcode_info(opcode)->uses_generator;
  // Under a branch, a collective may meet another statement on another core.
  bool meets_another = opcode == OPCODE_SEND || opcode == OPCODE_RECEIVE ||
                       (opcode == OPCODE_COLLECTIVE && tracer->branch_depth);
  if (draws || meets_another) {
    int shared = draws ? tracer->generators[isa->engine] : tracer->messages;
    depend(flow, stmt->id, shared);
    depend(flow, shared, stmt->id);
  }
}

static void trace_instruction(Tracer *tracer, const BirStmt *stmt) {
  const IsaInstruction *isa = &stmt->instruction.isa;
  Dataflow *flow = tracer->flow;
  read_registers(tracer, stmt, isa_registers(isa));
  for (int i = 0; i < isa->in_count; i++)
    if (isa_input(isa, i))
      depend(flow, stmt->id, allocation_node(flow->module, isa_input(isa, i)->tensor));
  for (int i = 0; i < isa->out_count; i++)
    if (isa_output(isa, i))
      depend(flow, allocation_node(flow->module, isa_output(isa, i)->tensor), stmt->id);
  trace_hidden_state(tracer, stmt);
  PUSH(flow->context, flow->instructions, stmt);
  if (sets_register(isa))
    tracer->registers.of[isa->attributes.reg.reg] = stmt->id;
}

static uint64_t registers_set_in(const BirStmt *stmt) {
  if (stmt->kind == BIR_INSTRUCTION) {
    const IsaInstruction *isa = &stmt->instruction.isa;
    return sets_register(isa) ? UINT64_C(1) << isa->attributes.reg.reg : 0;
  }
  uint64_t registers = 0;
  for (int i = 0; bir_block(stmt, i); i++)
    FOR_EACH (inner, *bir_block(stmt, i))
      registers |= registers_set_in(*inner);
  return registers;
}

// Gives these registers new nodes, at which another path can join.
static Definitions open_join(Tracer *tracer, uint64_t registers) {
  for (; registers; registers &= registers - 1) {
    int *definition = &tracer->registers.of[__builtin_ctzll(registers)];
    int node = add_node(tracer->flow);
    depend(tracer->flow, node, *definition);
    *definition = node;
  }
  return tracer->registers;
}

static void join(Tracer *tracer, const Definitions *at, uint64_t registers) {
  for (; registers; registers &= registers - 1) {
    int reg = __builtin_ctzll(registers);
    depend(tracer->flow, at->of[reg], tracer->registers.of[reg]);
  }
  tracer->registers = *at;
}

static void decide(Tracer *tracer, const BirStmt *stmt) {
  uint64_t registers = bir_deciding_registers(stmt);
  read_registers(tracer, stmt, registers);
  if (registers)
    PUSH(tracer->flow->context, tracer->flow->decisions, stmt);
}

static void trace_block(Tracer *tracer, const BirBlock *block);

static void trace_loop(Tracer *tracer, const BirStmt *stmt) {
  decide(tracer, stmt);
  uint64_t changed = registers_set_in(stmt);
  Definitions top = open_join(tracer, changed);
  trace_block(tracer, &stmt->loop.body);
  join(tracer, &top, changed);
}

static void trace_while(Tracer *tracer, const BirStmt *stmt) {
  const BirWhile *repeat = &stmt->repeat;
  uint64_t changed = registers_set_in(stmt);
  Definitions top = open_join(tracer, changed);
  trace_block(tracer, &repeat->test);
  decide(tracer, stmt);
  Definitions at_exit = tracer->registers;
  trace_block(tracer, &repeat->body);
  join(tracer, &top, changed);
  tracer->registers = at_exit;
}

static void trace_branch(Tracer *tracer, const BirStmt *stmt) {
  const BirBranch *branch = &stmt->branch;
  if (branch->is_rare) { // an estimate never takes it
    trace_block(tracer, &branch->on_false);
    return;
  }
  uint64_t tested = affine_registers(branch->condition.expr);
  decide(tracer, stmt);
  uint64_t changed = registers_set_in(stmt);
  Definitions before = tracer->registers;
  tracer->branch_depth += tested != 0;
  trace_block(tracer, &branch->on_true);
  Definitions after = open_join(tracer, changed);
  tracer->registers = before;
  trace_block(tracer, &branch->on_false);
  join(tracer, &after, changed);
  tracer->branch_depth -= tested != 0;
}

static void trace_block(Tracer *tracer, const BirBlock *block) {
  static void (*const TRACE[])(Tracer *, const BirStmt *) = {[BIR_INSTRUCTION] = trace_instruction,
                                                             [BIR_LOOP] = trace_loop,
                                                             [BIR_WHILE] = trace_while,
                                                             [BIR_BRANCH] = trace_branch};
  FOR_EACH (stmt, *block)
    TRACE[(*stmt)->kind](tracer, *stmt);
}

static bool has_decisions(const BirBlock *block) {
  FOR_EACH (item, *block) {
    const BirStmt *stmt = *item;
    bool is_rare = stmt->kind == BIR_BRANCH && stmt->branch.is_rare;
    if (stmt->kind != BIR_INSTRUCTION && !is_rare && bir_deciding_registers(stmt))
      return true;
    for (int i = is_rare; bir_block(stmt, i); i++)
      if (has_decisions(bir_block(stmt, i)))
        return true;
  }
  return false;
}

Dataflow dataflow_create(Context *context, const BirModule *module) {
  Dataflow flow = {context, module};
  while (flow.nodes.count < allocation_node(module, module->allocations.count))
    add_node(&flow);
  Tracer tracer = {&flow, .messages = add_node(&flow)};
  for (int reg = 0; reg < REGISTER_COUNT; reg++)
    tracer.registers.of[reg] = NO_NODE;
  for (int engine = 0; engine <= ENGINE_ALL; engine++) {
    tracer.accumulators[engine] = add_node(&flow);
    tracer.generators[engine] = add_node(&flow);
  }
  FOR_EACH (output, module->outputs) {
    int donor = module->allocations.items[*output].alias;
    if (donor >= 0)
      depend(&flow, allocation_node(module, *output),
             allocation_node(module, module->inputs.items[donor]));
  }
  if (has_decisions(&module->body)) // nothing else asks what it depends on
    trace_block(&tracer, &module->body);
  return flow;
}

// Marks all that the pending nodes lead to: their users, or with a barrier their sources.
static const bool *spread(const Dataflow *flow, Nodes pending, const bool *barrier) {
  bool *is_marked = NEW_ARRAY(flow->context, bool, flow->nodes.count);
  while (pending.count) {
    int node = pending.items[--pending.count];
    if (is_marked[node] || (barrier && barrier[node]))
      continue;
    is_marked[node] = true;
    const FlowNode *edges = &flow->nodes.items[node];
    const Nodes *neighbours = barrier ? &edges->sources : &edges->users;
    FOR_EACH (neighbour, *neighbours)
      PUSH(flow->context, pending, *neighbour);
  }
  return is_marked;
}

const bool *dataflow_unknown(const Dataflow *flow, const SimOptions *options) {
  const BirModule *module = flow->module;
  Nodes unknown = {0};
  for (int i = 0; i < (options->inputs ? module->cores : 1) * module->inputs.count; i++)
    if (!options->inputs || !options->inputs[i].data)
      PUSH(flow->context, unknown,
           allocation_node(module, module->inputs.items[i % module->inputs.count]));
  for (int i = 0; i < module->allocations.count; i++)
    if (module->allocations.items[i].kind == BIR_CONST && !module->allocations.items[i].data)
      PUSH(flow->context, unknown, allocation_node(module, i));
  FOR_EACH (stmt, flow->instructions)
    if ((*stmt)->instruction.isa.opcode == OPCODE_CUSTOM_OP && !options->hooks.call_custom_op)
      PUSH(flow->context, unknown, (*stmt)->id);
  return spread(flow, unknown, NULL);
}

const bool *dataflow_needed(const Dataflow *flow, Nodes roots, const bool *is_unknown) {
  return spread(flow, roots, is_unknown);
}
