// The rules of each level of the graph. An instruction's limits are the BIR verifier's to check.
#include "penguin/nest.h"
#include "penguin/passes.h"
#include "penguin/verify/check.h"
#include "support/isa_table.h"

typedef enum Visibility { UNWRITTEN, VISIBLE, OUT_OF_SCOPE } Visibility;

typedef struct Verifier {
  Context *context;
  Function *function;
  const Location *where;
  Visibility *tensors; // by id, at tensor level
  Tensors defined;     // the visible ones, in order
  bool *open_axes;     // by id
} Verifier;

#define REQUIRE(verifier, holds, ...)                                                              \
  ((holds) ? (void)0 : fail((verifier)->context, (verifier)->where, NCC_BAD_GRAPH, __VA_ARGS__))

static void verify_block(Verifier *verifier, const Block *block);

static void use(const Verifier *verifier, const Tensor *tensor) {
  bool is_given = (tensor->kind != TENSOR_INTERNAL && tensor->kind != TENSOR_OUTPUT) ||
                  !tensor_elements(tensor);
  Visibility visibility = is_given ? VISIBLE : verifier->tensors[tensor->id];
  REQUIRE(verifier, visibility != UNWRITTEN, "%s is used before any op writes it", tensor->name);
  REQUIRE(verifier, visibility == VISIBLE, "%s is used outside the region that writes it",
          tensor->name);
}

static void define(Verifier *verifier, Tensor *tensor) {
  REQUIRE(verifier, tensor->kind == TENSOR_INTERNAL || tensor->kind == TENSOR_OUTPUT,
          "%s is an input or a constant, and cannot be written", tensor->name);
  REQUIRE(verifier, verifier->tensors[tensor->id] == UNWRITTEN,
          "%s is written twice; give each op a result of its own", tensor->name);
  verifier->tensors[tensor->id] = VISIBLE;
  PUSH(verifier->context, verifier->defined, tensor);
}

static void verify_region(Verifier *verifier, const Region *region) {
  int outside = verifier->defined.count;
  FOR_EACH (parameter, region->parameters) {
    define(verifier, *parameter);
  }
  verify_block(verifier, &region->body);
  FOR_EACH (result, region->results) {
    use(verifier, *result);
  }
  while (verifier->defined.count > outside)
    verifier->tensors[verifier->defined.items[--verifier->defined.count]->id] = OUT_OF_SCOPE;
}

static void verify_tensor_op(Verifier *verifier, Stmt *stmt) {
  const TensorOp *op = &stmt->op;
  verify_op(verifier->context, stmt);
  if (verifier->function->level != LEVEL_TENSOR) {
    REQUIRE(verifier, op->kind >= OP_CUSTOM_OP && op->kind < OP_IF,
            "%s cannot remain among loop nests", op_info(op->kind)->xla_op);
    return;
  }
  if (op->kind == OP_FUSION) // it only names what its body reads and writes
    return;
  FOR_EACH (src, op->srcs) {
    use(verifier, *src);
  }
  FOR_EACH (region, op->regions) {
    verify_region(verifier, *region);
  }
  FOR_EACH (dst, op->dsts) {
    define(verifier, *dst);
  }
}

static void verify_expression(const AffineExpr **place, void *data) {
  const Verifier *verifier = data;
  for (int i = 0; i < (*place)->term_count; i++) {
    AffineTerm term = (*place)->terms[i];
    if (term.kind == TERM_AXIS)
      REQUIRE(verifier, verifier->open_axes[term.axis->id], "the axis %s is used outside its loop",
              term.axis->name);
    if (term.kind != TERM_AXIS && term.kind != TERM_REGISTER)
      verify_expression(&term.left, data);
    if (term.kind == TERM_MIN || term.kind == TERM_MAX)
      verify_expression(&term.right, data);
  }
}

static void verify_operand(const Verifier *verifier, const OpcodeInfo *info,
                           const OperandSlot *slot, const IsaOperand *operand) {
  unsigned place = operand->kind == OPERAND_NONE ? OR_ABSENT : AS_IMMEDIATE;
  const char *given = operand->kind == OPERAND_NONE ? "absent" : "an immediate";
  if (operand->kind == OPERAND_ACCESS) {
    const Tensor *tensor = verifier->function->tensors.items[operand->access.tensor];
    MemorySpace space = tensor->placement.space;
    place = 1U << space;
    given = enum_name(&MEMORY_TITLES, space);
    REQUIRE(verifier, operand->access.rank > 0 || space == MEMORY_HBM,
            "%s: %s needs a [step, count] pair for its partitions", info->class_name, slot->name);
    for (int d = 0; d < operand->access.rank; d++) {
      int64_t step = operand->access.dims[d].step;
      REQUIRE(verifier, step >= -ISA_MAX_STEP && step <= ISA_MAX_STEP,
              "%s: dimension %d of %s has too large a step", info->class_name, d, slot->name);
    }
  }
  REQUIRE(verifier, slot->places & place, "%s: %s cannot be %s%s", info->class_name, slot->name,
          operand->kind == OPERAND_ACCESS ? "in " : "", given);
}

static void verify_operands(const Verifier *verifier, const OpcodeInfo *info,
                            const OperandSlot *slots, const IsaOperand *operands, int count) {
  for (int i = 0; info->is_variadic ? i < count : slots[i].name != NULL; i++)
    verify_operand(verifier, info, &slots[info->is_variadic ? 0 : i],
                   i < count ? &operands[i] : &(IsaOperand){OPERAND_NONE});
}

static void verify_instruction(Verifier *verifier, Stmt *stmt) {
  IsaInstruction *isa = &stmt->instruction;
  const OpcodeInfo *info = opcode_info(isa->opcode);
  REQUIRE(verifier, info->engines >> isa->engine & 1, "%s cannot run on the %s engine",
          info->class_name, enum_name(&ENGINE_TITLES, isa->engine));
  REQUIRE(verifier, isa->queue >= 0 && isa->queue < DMA_QUEUE_COUNT, "there is no DMA queue %d",
          isa->queue);
  verify_operands(verifier, info, info->ins, isa->ins, isa->in_count);
  verify_operands(verifier, info, info->outs, isa->outs, isa->out_count);
  if (isa->opcode == OPCODE_REGISTER_LOAD || isa->opcode == OPCODE_REGISTER_ALU)
    REQUIRE(verifier, isa->attributes.reg.reg >= 0 && isa->attributes.reg.reg < REGISTER_COUNT,
            "a sequencer has %d registers", REGISTER_COUNT);
  isa_visit_expressions(isa, verify_expression, verifier);
}

static void verify_loop(Verifier *verifier, Stmt *stmt) {
  AffineAxis axis = *stmt->loop.axis;
  REQUIRE(verifier, !verifier->open_axes[axis.id], "two nested loops have the axis %s", axis.name);
  REQUIRE(verifier,
          verifier->function->level >= LEVEL_ISA ||
              (affine_is_constant(axis.lb) && affine_is_constant(axis.ub)),
          "at this level a loop's bounds are constants");
  verify_expression(&axis.lb, verifier);
  verify_expression(&axis.ub, verifier);
  verifier->open_axes[axis.id] = true;
  verify_block(verifier, &stmt->loop.body);
  verifier->open_axes[axis.id] = false;
}

static void verify_blocks(Verifier *verifier, Stmt *stmt) {
  for (int i = 0; stmt_block(stmt, i); i++)
    verify_block(verifier, stmt_block(stmt, i));
}

static void verify_control_flow(Verifier *verifier, Stmt *stmt) {
  Condition *condition =
      stmt->kind == STMT_WHILE ? &stmt->repeat.condition : &stmt->branch.condition;
  if (verifier->function->level < LEVEL_ISA) {
    REQUIRE(verifier, condition->tensor && tensor_elements(condition->tensor) > 0,
            "at this level a condition is a tensor");
  } else {
    REQUIRE(verifier, condition->predicate.expr, "at this level a condition is an AffinePredicate");
    verify_expression(&condition->predicate.expr, verifier);
  }
  verify_blocks(verifier, stmt);
}

static void verify_nest(Verifier *verifier, Stmt *stmt) {
  nest_verify(verifier->context, stmt->nest, stmt->location);
  FOR_EACH (node, stmt->nest->nodes)
    if (node->kind == NODE_COUNTER)
      verify_expression(&node->count, verifier);
}

static void verify_block(Verifier *verifier, const Block *block) {
  static const struct {
    const char *name;
    GraphLevel first, last;
    void (*verify)(Verifier *, Stmt *);
  } kinds[] = {
      [STMT_OP] = {"a tensor op", LEVEL_TENSOR, LEVEL_NEST, verify_tensor_op},
      [STMT_NEST] = {"a LoopNest", LEVEL_NEST, LEVEL_NEST, verify_nest},
      [STMT_WHILE] = {"a While", LEVEL_NEST, LEVEL_ALLOCATED, verify_control_flow},
      [STMT_BRANCH] = {"a Branch", LEVEL_NEST, LEVEL_ALLOCATED, verify_control_flow},
      [STMT_SCOPE] = {"a ScopeRegion", LEVEL_ISA, LEVEL_ALLOCATED, verify_blocks},
      [STMT_LOOP] = {"a Loop", LEVEL_NEST, LEVEL_ALLOCATED, verify_loop},
      [STMT_INSTRUCTION] = {"an instruction", LEVEL_ISA, LEVEL_ALLOCATED, verify_instruction},
  };
  const Location *outer = verifier->where;
  GraphLevel level = verifier->function->level;
  FOR_EACH (stmt, *block) {
    StmtKind kind = (*stmt)->kind;
    verifier->where = (*stmt)->location ? (*stmt)->location : outer;
    REQUIRE(verifier, level >= kinds[kind].first && level <= kinds[kind].last,
            "%s does not belong at this Function's level", kinds[kind].name);
    REQUIRE(verifier, (*stmt)->stage >= 0, "a stage cannot be negative");
    kinds[kind].verify(verifier, *stmt);
  }
  verifier->where = outer;
}

static void verify_placement(const Verifier *verifier, const Tensor *tensor) {
  const Placement *placement = &tensor->placement;
  REQUIRE(verifier, placement->buffers >= 0 && placement->address >= 0,
          "%s has a negative address or number of buffers", tensor->name);
  if (placement->space == MEMORY_HBM)
    return;
  REQUIRE(verifier, tensor->kind == TENSOR_INTERNAL, "%s must be in HBM", tensor->name);
  REQUIRE(verifier, tensor->shape.rank > 0 && tensor->shape.dims[0] <= PARTITIONS,
          "the first axis of the tile %s must have at most %d partitions", tensor->name,
          PARTITIONS);
}

void verify_graph(Context *context, Function *function, const CompileOptions *options) {
  (void)options;
  Verifier verifier = {context, function};
  verifier.tensors = NEW_ARRAY(context, Visibility, function->tensors.count);
  verifier.open_axes = NEW_ARRAY(context, bool, function->axis_count);
  REQUIRE(&verifier, function->cores > 0, "a function needs at least one core");
  FOR_EACH (tensor, function->tensors) {
    verify_placement(&verifier, *tensor);
  }
  verify_block(&verifier, &function->body);
  FOR_EACH (output, function->outputs) {
    REQUIRE(&verifier, (*output)->kind == TENSOR_OUTPUT,
            "%s is listed as an output, and is not one", (*output)->name);
    if (function->level == LEVEL_TENSOR)
      use(&verifier, *output);
  }
  FOR_EACH (alias, function->aliases) {
    REQUIRE(&verifier,
            alias->output->kind == TENSOR_OUTPUT && alias->input->kind == TENSOR_INPUT &&
                tensor_bytes(alias->output) == tensor_bytes(alias->input),
            "to alias %s with %s, they must be an output and an input of one size",
            alias->output->name, alias->input->name);
  }
}
