// Loop nests, loops, control flow and instructions.
#include "penguin/python/reader.h"
#include "support/numeric.h"

#include "penguin/errors.h"

static const AffineExpr *read_form(Reader *reader, Field form);

// An integer, or an AffineExpr with its `form`. NULL if absent.
static const AffineExpr *read_expr(Reader *reader, Field value) {
  if (!value.object)
    return NULL;
  if (value_is(value, "AffineExpr"))
    return read_form(reader, node_field(reader, value, "form"));
  return affine_constant(reader->context, read_int(reader, value));
}

static const AffineExpr *read_expr_or(Reader *reader, Field value, int64_t absent) {
  return value.object ? read_expr(reader, value) : affine_constant(reader->context, absent);
}

static const AffineAxis *read_axis(Reader *reader, int index) {
  if (reader->axes[index])
    return reader->axes[index];
  Field node = list_item(reader, (Field){reader->axis_nodes, "axis"}, index);
  Field stride = node_field(reader, node, "stride");
  if (read_int(reader, stride) < 1)
    fail_value(reader, stride, "positive");
  const AffineExpr *lb = read_expr_or(reader, node_field(reader, node, "lb"), 0);
  const AffineExpr *ub = read_expr_or(reader, node_field(reader, node, "ub"), 0);
  reader->axes[index] =
      axis_create(reader->context, reader->function, lb, ub, read_int(reader, stride));
  return reader->axes[index];
}

// (AffineTermKind, axis or register) or (AffineTermKind, form, divisor or form).
static const AffineExpr *read_atom(Reader *reader, Field atom) {
  Context *context = reader->context;
  AffineTermKind kind = read_int(reader, list_item(reader, atom, 0));
  Field first = list_item(reader, atom, 1);
  if (kind == TERM_AXIS)
    return affine_axis(context, read_axis(reader, read_small_int(reader, first, 0)));
  if (kind == TERM_REGISTER)
    return affine_register(context, read_small_int(reader, first, 0));
  const AffineExpr *left = read_form(reader, first);
  Field second = list_item(reader, atom, 2);
  if (kind == TERM_FLOOR_DIV || kind == TERM_MODULO)
    return (kind == TERM_MODULO ? affine_modulo : affine_floor_div)(context, left,
                                                                    read_int(reader, second));
  return (kind == TERM_MIN ? affine_min : affine_max)(context, left, read_form(reader, second));
}

// (constant, ((atom, coefficient), ...))
static const AffineExpr *read_form(Reader *reader, Field form) {
  form.name = "an affine expression";
  reader_descend(reader);
  const AffineExpr *sum = read_expr(reader, list_item(reader, form, 0));
  Field terms = list_item(reader, form, 1);
  for (int i = 0; i < list_length(reader, terms); i++) {
    Field term = list_item(reader, terms, i);
    const AffineExpr *atom = read_atom(reader, list_item(reader, term, 0));
    sum =
        affine_add_scaled(reader->context, sum, atom, read_int(reader, list_item(reader, term, 1)));
  }
  reader->depth--;
  return sum;
}

static AccessPattern read_pattern(Reader *reader, Field node) {
  Tensor *tensor = read_tensor(reader, node_field(reader, node, "tensor"));
  Field dtype = node_field(reader, node, "dtype"), dims = node_field(reader, node, "ap");
  AccessPattern pattern = {tensor->id, dtype.object ? read_dtype(reader, dtype) : tensor->dtype};
  pattern.partition = read_expr(reader, node_field(reader, node, "partition"));
  pattern.offset = read_expr_or(reader, node_field(reader, node, "offset"), 0);
  pattern.buffer = read_expr(reader, node_field(reader, node, "buffer"));
  pattern.rank = list_length(reader, dims);
  if (pattern.rank > ISA_MAX_DIMS)
    fail_value(reader, dims, "at most 5 [step, count] pairs");
  for (int d = 0; d < pattern.rank; d++) {
    Field pair = list_item(reader, dims, d);
    pattern.dims[d].step = read_int(reader, list_item(reader, pair, 0));
    pattern.dims[d].count = read_expr_or(reader, list_item(reader, pair, 1), 1);
  }
  return pattern;
}

static Scalar read_immediate(Reader *reader, Field node) {
  if (!value_is(node, "Immediate"))
    fail_value(reader, node, "an Access or an Immediate");
  return read_scalar(reader, node, read_dtype(reader, node_field(reader, node, "dtype")));
}

static IsaOperand read_operand(Reader *reader, Field node) {
  if (!node.object)
    return (IsaOperand){OPERAND_NONE};
  if (value_is(node, "Access"))
    return (IsaOperand){OPERAND_ACCESS, .access = read_pattern(reader, node)};
  return (IsaOperand){OPERAND_IMMEDIATE, .immediate = read_immediate(reader, node)};
}

static IsaOperand *read_operands(Reader *reader, Field node, const OperandSlot *slots,
                                 bool is_variadic, int *count) {
  Field list = {0};
  if (is_variadic && slots->name) {
    list = node_field(reader, node, slots->name);
    *count = list_length(reader, list);
  }
  for (int i = 0; !is_variadic && slots[i].name; i++)
    if (node_field(reader, node, slots[i].name).object)
      *count = i + 1;
  IsaOperand *operands = NEW_ARRAY(reader->context, IsaOperand, *count);
  for (int i = 0; i < *count; i++)
    operands[i] = read_operand(reader, is_variadic ? list_item(reader, list, i)
                                                   : node_field(reader, node, slots[i].name));
  return operands;
}

static void read_arguments(Reader *reader, Field list, CallAttributes *call) {
  call->argument_count = list_length(reader, list);
  Scalar *arguments = NEW_ARRAY(reader->context, Scalar, call->argument_count);
  for (int i = 0; i < call->argument_count; i++)
    arguments[i] = read_immediate(reader, list_item(reader, list, i));
  call->arguments = arguments;
}

static CoreGroups read_groups(Reader *reader, Field rows) {
  CoreGroups groups = {list_length(reader, rows)};
  for (int row = 0; row < groups.count; row++)
    groups.size = (int)max64(groups.size, list_length(reader, list_item(reader, rows, row)));
  int *cores = NEW_ARRAY(reader->context, int, (size_t)groups.count *groups.size);
  groups.cores = cores;
  for (int row = 0; row < groups.count; row++) {
    Field group = list_item(reader, rows, row);
    for (int i = 0, length = list_length(reader, group); i < groups.size; i++)
      *cores++ = i < length ? read_small_int(reader, list_item(reader, group, i), -1) : -1;
  }
  return groups;
}

static void read_isa_attribute(Reader *reader, Field value, const AttributeInfo *info, void *to) {
  switch (info->kind) {
  case ISA_ATTRIBUTE_BOOL: *(bool *)to = read_bool(reader, value); break;
  case ISA_ATTRIBUTE_INT: *(int *)to = read_small_int(reader, value, 0); break;
  case ISA_ATTRIBUTE_INT64: *(int64_t *)to = read_int_or(reader, value, 0); break;
  case ISA_ATTRIBUTE_ENUM: *(int *)to = read_choice(reader, value, info->names); break;
  case ISA_ATTRIBUTE_EXPR: *(const AffineExpr **)to = read_expr(reader, value); break;
  case ISA_ATTRIBUTE_STEPS: read_ints(reader, value, to, ISA_MAX_DIMS); break;
  case ISA_ATTRIBUTE_GROUPS: *(CoreGroups *)to = read_groups(reader, value); break;
  case ISA_ATTRIBUTE_STRING: *(const char **)to = read_string(reader, value); break;
  case ISA_ATTRIBUTE_ARGUMENTS: read_arguments(reader, value, to); break;
  }
}

static void read_instruction(Reader *reader, Field node, Stmt *stmt) {
  IsaInstruction *isa = &stmt->instruction;
  isa->opcode = read_choice(reader, node_field(reader, node, "_opcode"), &OPCODE_CLASS_NAMES);
  const OpcodeInfo *info = opcode_info(isa->opcode);
  Field engine = node_field(reader, node, "engine");
  isa->engine =
      engine.object ? read_choice(reader, engine, &ENGINE_NAMES) : __builtin_ctz(info->engines);
  isa->queue = read_small_int(reader, node_field(reader, node, "queue"), 0);
  isa->ins = read_operands(reader, node, info->ins, info->is_variadic, &isa->in_count);
  isa->outs = read_operands(reader, node, info->outs, info->is_variadic, &isa->out_count);
  for (const AttributeInfo *attribute = info->attributes; attribute->key; attribute++)
    read_isa_attribute(reader, node_field(reader, node, attribute->key), attribute,
                       isa_attribute(&isa->attributes, attribute));
}

static Condition read_condition(Reader *reader, Field node) {
  Field value = node_field(reader, node, "condition");
  if (!value_is(value, "AffinePredicate"))
    return (Condition){read_tensor(reader, value)};
  return (Condition){NULL,
                     {read_expr_or(reader, node_field(reader, value, "expr"), 0),
                      read_bool(reader, node_field(reader, value, "is_equality"))}};
}

static void read_while(Reader *reader, Field node, Stmt *stmt) {
  stmt->repeat.test = read_block(reader, node_field(reader, node, "test"));
  stmt->repeat.condition = read_condition(reader, node);
  stmt->repeat.body = read_block(reader, node_field(reader, node, "body"));
  stmt->repeat.expected_trips = read_int_or(reader, node_field(reader, node, "expected_trips"), -1);
  stmt->repeat.expects_even_groups =
      read_bool(reader, node_field(reader, node, "expects_even_groups"));
}

static void read_branch(Reader *reader, Field node, Stmt *stmt) {
  stmt->branch.condition = read_condition(reader, node);
  stmt->branch.on_true = read_block(reader, node_field(reader, node, "on_true"));
  stmt->branch.on_false = read_block(reader, node_field(reader, node, "on_false"));
  stmt->branch.is_rare = read_int_or(reader, node_field(reader, node, "is_rare"), 0);
}

static void read_scope(Reader *reader, Field node, Stmt *stmt) {
  stmt->scope = read_block(reader, node_field(reader, node, "body"));
}

static void read_loop(Reader *reader, Field node, Stmt *stmt) {
  stmt->loop.axis = read_axis(reader, read_small_int(reader, node_field(reader, node, "axis"), 0));
  stmt->loop.body = read_block(reader, node_field(reader, node, "body"));
}

static AxisSet read_axis_set(Reader *reader, Field list) {
  int64_t axes[NEST_MAX_AXES];
  AxisSet set = 0;
  for (int i = read_ints(reader, list, axes, NEST_MAX_AXES) - 1; i >= 0; i--) {
    if (axes[i] < 0 || axes[i] >= NEST_MAX_AXES)
      fail_value(reader, list, "axes of the nest");
    set |= axis_bit((int)axes[i]);
  }
  return set;
}

static Access *read_access(Reader *reader, Field node, NodeKind kind) {
  Access *access = NEW(reader->context, Access);
  if (kind != NODE_INDEX)
    access->tensor = read_tensor(reader, node_field(reader, node, "tensor"));
  if (kind != NODE_LOAD)
    access->places = read_int_or(reader, node_field(reader, node, "places"), 0);
  access->offset = read_int_or(reader, node_field(reader, node, "offset"), 0);
  access->index_stride = read_int_or(reader, node_field(reader, node, "index_stride"), 0);
  access->core_stride = read_int_or(reader, node_field(reader, node, "core_stride"), 0);
  read_ints(reader, node_field(reader, node, "strides"), access->strides, NEST_MAX_AXES);
  return access;
}

static int read_small_ints(Reader *reader, Field list, int *values, int capacity) {
  int64_t wide[NEST_MAX_AXES];
  int count = read_ints(reader, list, wide, capacity);
  for (int i = 0; i < count; i++)
    values[i] = read_small_int(reader, list_item(reader, list, i), 0);
  return count;
}

static Node read_nest_node(Reader *reader, Field value) {
  Node node = {.location = read_location(reader, value)};
  node.kind = read_choice(reader, node_field(reader, value, "kind"), &NODE_KIND_NAMES);
  node.dtype = read_dtype(reader, node_field(reader, value, "dtype"));
  if (node_has_op(&node))
    node.op = read_callable(reader, node_field(reader, value, "op"));
  node.arg_count =
      read_small_ints(reader, node_field(reader, value, "args"), node.args, NODE_MAX_ARGS);
  node.along = read_axis_set(reader, node_field(reader, value, "along"));
  if (node_has_access(&node))
    node.access = read_access(reader, value, node.kind);
  if (node.kind == NODE_COUNTER)
    node.count = read_expr_or(reader, node_field(reader, value, "count"), 0);
  if (node.kind == NODE_CONSTANT || node.kind == NODE_PAD)
    node.bits = read_scalar(reader, value, node.dtype).bits;
  return node;
}

static void read_nest(Reader *reader, Field node, Stmt *stmt) {
  LoopNest *nest = stmt->nest = NEW(reader->context, LoopNest);
  nest->axis_count =
      read_ints(reader, node_field(reader, node, "extents"), nest->extents, NEST_MAX_AXES);
  Schedule *schedule = &nest->schedule;
  Field plan = node_field(reader, node, "schedule"), nodes = node_field(reader, node, "nodes");
  read_ints(reader, node_field(reader, plan, "tiles"), schedule->tiles, NEST_MAX_AXES);
  read_small_ints(reader, node_field(reader, plan, "order"), schedule->order, NEST_MAX_AXES);
  for (const ScheduleField *field = SCHEDULE_FIELDS; field->name; field++)
    schedule_set(schedule, field, read_int_or(reader, node_field(reader, plan, field->name), 0));
  for (int i = 0; i < list_length(reader, nodes); i++)
    PUSH(reader->context, nest->nodes, read_nest_node(reader, list_item(reader, nodes, i)));
  nest_verify(reader->context, nest, stmt->location);
}

void read_lowered_stmt(Reader *reader, Field node, Stmt *stmt) {
  static const struct {
    const char *class_name;
    StmtKind kind;
    void (*read)(Reader *, Field, Stmt *);
  } kinds[] = {
      {"Instruction", STMT_INSTRUCTION, read_instruction},
      {"Loop", STMT_LOOP, read_loop},
      {"LoopNest", STMT_NEST, read_nest},
      {"ScopeRegion", STMT_SCOPE, read_scope},
      {"While", STMT_WHILE, read_while},
      {"Branch", STMT_BRANCH, read_branch},
  };
  for (int i = 0; i < COUNT_OF(kinds); i++) {
    if (value_is(node, kinds[i].class_name)) {
      stmt->kind = kinds[i].kind;
      kinds[i].read(reader, node, stmt);
      return;
    }
  }
  fail_value(reader, node, "a list of statements");
}
