// Reads BIR's JSON. It checks form only, and leaves the hardware's rules to the verifier.
#include "bircodegen/bir/errors.h"
#include "bircodegen/bir/json_fields.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_EXPRESSION_DEPTH = 64, MAX_TERMS = 1024, MAX_STATEMENT_ID = 1 << 24 };

static const AffineExpr *read_expr(const JsonReader *reader, const json_t *json, const char *what,
                                   int depth);

static const AffineExpr *read_axis_use(const JsonReader *reader, const char *name) {
  for (const NamedAxis *named = reader->axes; named; named = named->outer)
    if (!strcmp(named->axis->name, name))
      return affine_axis(reader->context, named->axis);
  refuse_record(reader, "it uses the axis \"%s\" outside its loop", name);
}

static const AffineExpr *read_term(const JsonReader *reader, const json_t *json, int depth) {
  Context *context = reader->context;
  AffineTermKind kind = get_enum(reader, json, "kind", &TERM_KIND_NAMES);
  if (kind == TERM_AXIS)
    return read_axis_use(reader, get_string(reader, json, "axis"));
  if (kind == TERM_REGISTER)
    return affine_register(
        context, number_in_name(reader, get_string(reader, json, "regref"), "r", REGISTER_COUNT));
  if (kind == TERM_FLOOR_DIV || kind == TERM_MODULO)
    return (kind == TERM_MODULO ? affine_modulo : affine_floor_div)(
        context, read_expr(reader, get_member(json, "numer"), "numer", depth),
        as_integer(reader, get_member(json, "denom"), "denom", 1, MAX_NUMBER));
  const AffineExpr *left = read_expr(reader, get_member(json, "lhs"), "lhs", depth);
  return (kind == TERM_MIN ? affine_min : affine_max)(
      context, left, read_expr(reader, get_member(json, "rhs"), "rhs", depth));
}

static const AffineExpr *read_expr(const JsonReader *reader, const json_t *json, const char *what,
                                   int depth) {
  if (!json_is_object(json))
    return affine_constant(reader->context, as_number(reader, json, what));
  if (depth > MAX_EXPRESSION_DEPTH)
    refuse_record(reader, "an expression nests deeper than %d levels", MAX_EXPRESSION_DEPTH);
  if (strcmp(get_string(reader, json, "kind"), "AffExprKind") != 0)
    return read_term(reader, json, depth + 1);
  const AffineExpr *sum =
      affine_constant(reader->context, as_number(reader, get_member(json, "c"), "c"));
  const json_t *terms = get_list(reader, json, "terms", 0, MAX_TERMS);
  for (size_t i = 0; i < json_array_size(terms); i++) {
    const json_t *term = json_array_get(terms, i);
    const AffineExpr *atom = read_term(reader, get_member(term, "idx"), depth + 1);
    sum = affine_add_scaled(reader->context, sum, atom,
                            as_number(reader, get_member(term, "coeff"), "coeff"));
  }
  return sum;
}

static const AffineExpr *get_expr(const JsonReader *reader, const json_t *object, const char *key) {
  return read_expr(reader, get_member(object, key), key, 0);
}

static Scalar read_scalar(const JsonReader *reader, const json_t *json) {
  DType dtype = get_type(reader, json);
  const json_t *value = get_member(json, "value");
  if (json_is_real(value))
    return scalar_from_double(dtype, json_real_value(value));
  if (value)
    return scalar_from_int(dtype, as_integer(reader, value, "value", INT64_MIN, INT64_MAX));
  char *end = NULL;
  const char *text = get_string(reader, json, "bits");
  uint64_t bits = strtoull(text, &end, 16);
  if (end == text || *end || scalar_load(dtype, &bits).bits != bits)
    refuse_record(reader, "\"bits\" must be a hexadecimal number that fits %s", dtype_name(dtype));
  return (Scalar){dtype, bits};
}

static int find_allocation(const JsonReader *reader, const json_t *name, const char *what) {
  const json_t *index = get_member(reader->allocation_indices, as_string(reader, name, what));
  if (!index)
    refuse_record(reader, "there is no allocation \"%s\"", json_string_value(name));
  return (int)json_integer_value(index);
}

static AccessPattern read_access(const JsonReader *reader, const json_t *json) {
  const json_t *pairs = get_list(reader, json, "ap", 0, ISA_MAX_DIMS);
  AccessPattern access = {
      .tensor = find_allocation(reader, get_member(json, "memsetref"), "memsetref"),
      .dtype = get_type(reader, json),
      .partition = get_member(json, "base") ? get_expr(reader, json, "base") : NULL,
      .offset = get_expr(reader, json, "offset"),
      .rank = (int)json_array_size(pairs)};
  for (int d = 0; d < access.rank; d++) {
    const json_t *pair = json_array_get(pairs, d);
    if (json_array_size(pair) != 2)
      refuse_record(reader, "\"ap\" must be a list of [step, count] pairs");
    access.dims[d] = (PatternDim){as_number(reader, json_array_get(pair, 0), "step"),
                                  read_expr(reader, json_array_get(pair, 1), "count", 0)};
  }
  return access;
}

static IsaOperand *read_operands(const JsonReader *reader, const json_t *json, const char *key,
                                 int *count) {
  const json_t *list = get_list(reader, json, key, 0, INT16_MAX);
  *count = (int)json_array_size(list);
  IsaOperand *operands = NEW_ARRAY(reader->context, IsaOperand, *count);
  for (int i = 0; i < *count; i++) {
    const json_t *item = json_array_get(list, i);
    if (json_is_null(item))
      continue;
    const char *kind = get_string(reader, item, "kind");
    if (!strcmp(kind, "imm_value"))
      operands[i] = (IsaOperand){OPERAND_IMMEDIATE, .immediate = read_scalar(reader, item)};
    else if (!strcmp(kind, "physical_ap"))
      operands[i] = (IsaOperand){OPERAND_ACCESS, .access = read_access(reader, item)};
    else
      refuse_record(reader, "an operand's \"kind\" cannot be \"%s\"", kind);
  }
  return operands;
}

static int read_numbers(const JsonReader *reader, const json_t *json, const char *key, int most,
                        int64_t low, int64_t *numbers) {
  const json_t *list = get_list(reader, json, key, 0, most);
  for (size_t i = 0; i < json_array_size(list); i++)
    numbers[i] = as_integer(reader, json_array_get(list, i), key, low, MAX_NUMBER);
  return (int)json_array_size(list);
}

static void read_arguments(const JsonReader *reader, const json_t *list, CallAttributes *call) {
  call->argument_count = (int)json_array_size(list);
  Scalar *arguments = NEW_ARRAY(reader->context, Scalar, call->argument_count);
  for (int i = 0; i < call->argument_count; i++)
    arguments[i] = read_scalar(reader, json_array_get(list, i));
  call->arguments = arguments;
}

static CoreGroups read_groups(const JsonReader *reader, const json_t *json, const char *key) {
  const json_t *rows = get_list(reader, json, key, 0, MAX_CORES);
  CoreGroups groups = {(int)json_array_size(rows), (int)json_array_size(json_array_get(rows, 0))};
  int *cores = NEW_ARRAY(reader->context, int, (size_t)groups.count *groups.size);
  groups.cores = cores;
  for (int row = 0; row < groups.count; row++) {
    const json_t *group = json_array_get(rows, row);
    if ((int)json_array_size(group) != groups.size)
      refuse_record(reader, "the lists in \"%s\" must have one length", key);
    for (int i = 0; i < groups.size; i++)
      *cores++ = (int)as_integer(reader, json_array_get(group, i), key, -1, MAX_CORES - 1);
  }
  return groups;
}

static void read_attribute(const JsonReader *reader, const json_t *json, const AttributeInfo *info,
                           void *field) {
  const char *key = info->key;
  switch (info->kind) {
  case ISA_ATTRIBUTE_BOOL: *(bool *)field = get_flag(reader, json, key); break;
  case ISA_ATTRIBUTE_INT: *(int *)field = get_int_or(reader, json, key, 0); break;
  case ISA_ATTRIBUTE_INT64:
    *(int64_t *)field = as_number(reader, get_member(json, key), key);
    break;
  case ISA_ATTRIBUTE_ENUM: *(int *)field = get_enum(reader, json, key, info->names); break;
  case ISA_ATTRIBUTE_EXPR: *(const AffineExpr **)field = get_expr(reader, json, key); break;
  case ISA_ATTRIBUTE_STEPS:
    read_numbers(reader, json, key, ISA_MAX_DIMS, -MAX_NUMBER, field);
    break;
  case ISA_ATTRIBUTE_GROUPS: *(CoreGroups *)field = read_groups(reader, json, key); break;
  case ISA_ATTRIBUTE_STRING: *(const char **)field = get_string_copy(reader, json, key); break;
  case ISA_ATTRIBUTE_ARGUMENTS:
    read_arguments(reader, get_list(reader, json, key, 0, INT16_MAX), field);
    break;
  }
}

static void read_sync(const JsonReader *reader, const json_t *json, BirInstruction *instruction) {
  const json_t *waits = get_list(reader, json, "on_wait", 0, INT16_MAX);
  for (size_t i = 0; i < json_array_size(waits); i++) {
    const json_t *wait = json_array_get(waits, i);
    PUSH(reader->context, instruction->waits,
         (BirWait){get_expr(reader, wait, "id"), get_expr(reader, wait, "wait_value")});
  }
  const json_t *update = json_array_get(get_list(reader, json, "on_update", 0, 1), 0);
  if (update)
    instruction->update =
        (BirUpdate){get_expr(reader, update, "id"), get_expr(reader, update, "update_value")};
}

static void read_instruction(const JsonReader *reader, const json_t *json,
                             BirInstruction *instruction) {
  IsaInstruction *isa = &instruction->isa;
  isa->opcode = get_enum(reader, json, "opcode", &OPCODE_NAMES);
  isa->engine = get_enum(reader, json, "engine", &ENGINE_NAMES);
  isa->queue = get_int_or(reader, json, "queue", 0);
  for (const AttributeInfo *info = opcode_info(isa->opcode)->attributes; info->key; info++)
    if (get_member(json, info->key))
      read_attribute(reader, json, info, isa_attribute(&isa->attributes, info));
  isa->ins = read_operands(reader, json, "ins", &isa->in_count);
  isa->outs = read_operands(reader, json, "outs", &isa->out_count);
  const json_t *sync = get_member(json, "sync_info");
  if (sync && !json_is_object(sync))
    refuse_record(reader, "\"sync_info\" must be an object");
  read_sync(reader, sync, instruction);
}

static const Location *read_location(const JsonReader *reader, const json_t *json) {
  if (!json)
    return NULL;
  Location *location = NEW(reader->context, Location);
  *location = (Location){.file = get_string_copy(reader, json, "model_file"),
                         .line = get_int_or(reader, json, "model_line", 0),
                         .column = get_int_or(reader, json, "model_column", 0),
                         .op_name = get_string_copy(reader, json, "op_name"),
                         .source_file = get_string_copy(reader, json, "filename"),
                         .source_line = get_int_or(reader, json, "lineno", 0),
                         .parent = read_location(reader, get_member(json, "parent")),
                         .module = get_string_copy(reader, json, "module"),
                         .is_backward = get_int_or(reader, json, "backward", 0)};
  return location;
}

static void read_blocks(JsonReader *reader, const json_t *json, BirBlock *first, BirBlock *second);

static BirAffinePredicate read_condition(const JsonReader *reader, const json_t *json) {
  const json_t *condition = get_member(json, "cond");
  return (BirAffinePredicate){get_expr(reader, condition, "expr"),
                              get_flag(reader, condition, "is_equality")};
}

static bool is_dynamic_loop(const JsonReader *reader, const json_t *json) {
  return !strcmp(get_string(reader, json, "opcode"), DYNAMIC_LOOP);
}

static void read_loop(JsonReader *reader, const json_t *json, BirLoop *loop) {
  const json_t *header =
      get_member(json, is_dynamic_loop(reader, json) ? DYNAMIC_LOOP_AXIS : "LoopAxis");
  BirAxis *axis = NEW(reader->context, BirAxis);
  *axis = (BirAxis){reader->module->axis_count++,
                    context_strdup(reader->context, get_string(reader, header, "name")),
                    get_expr(reader, header, "lb"), get_expr(reader, header, "ub"),
                    as_integer(reader, get_member(header, "stride"), "stride", 1, MAX_NUMBER)};
  loop->axis = axis;
  NamedAxis named = {axis, reader->axes};
  reader->axes = &named;
  read_blocks(reader, json, &loop->body, NULL);
  reader->axes = named.outer;
}

// Gives the record the next index of its kind.
static void enter_record(JsonReader *reader, const json_t *json, json_t *indices) {
  reader->record = get_string(reader, json, "name");
  if (get_member(indices, reader->record))
    refuse_record(reader, "this name is used twice");
  json_add(reader->context, indices, reader->record,
           json_integer((json_int_t)json_object_size(indices)));
}

static BirStmt *read_stmt(JsonReader *reader, const json_t *json) {
  enter_record(reader, json, reader->stmt_indices);
  BirStmt *stmt = NEW(reader->context, BirStmt);
  PUSH(reader->context, reader->stmts, (ReadStmt){stmt, json});
  stmt->id = number_in_name(reader, reader->record, "I-", MAX_STATEMENT_ID);
  if (stmt->id >= reader->module->stmt_count)
    reader->module->stmt_count = stmt->id + 1;
  stmt->scope = get_int_or(reader, json, "scope", 0);
  stmt->location = read_location(reader, get_member(json, "debug"));
  int control = is_dynamic_loop(reader, json)
                    ? BIR_LOOP
                    : enum_find(&CONTROL_NAMES, get_string(reader, json, "opcode"));
  stmt->kind = control < 0 ? BIR_INSTRUCTION : control;
  switch (stmt->kind) {
  case BIR_INSTRUCTION: read_instruction(reader, json, &stmt->instruction); break;
  case BIR_LOOP: read_loop(reader, json, &stmt->loop); break;
  case BIR_WHILE:
    stmt->repeat.condition = read_condition(reader, json);
    stmt->repeat.expected_trips =
        as_number(reader, get_member(json, "expected_trips"), "expected_trips");
    stmt->repeat.expects_even_groups = get_flag(reader, json, "expects_even_groups");
    read_blocks(reader, json, &stmt->repeat.test, &stmt->repeat.body);
    break;
  case BIR_BRANCH:
    stmt->branch.condition = read_condition(reader, json);
    stmt->branch.is_rare = get_flag(reader, json, "is_rare");
    read_blocks(reader, json, &stmt->branch.on_true, &stmt->branch.on_false);
    break;
  }
  return stmt;
}

// Jansson's own limit on nesting bounds this recursion.
static void read_blocks(JsonReader *reader, const json_t *json, BirBlock *first, BirBlock *second) {
  int count = second ? 2 : 1;
  const json_t *blocks = get_list(reader, json, "blocks", count, count);
  for (int b = 0; b < count; b++) {
    const json_t *list = get_member(json_array_get(blocks, b), "instructions");
    if (!json_is_array(list))
      refuse_record(reader, "a block must have a list of \"instructions\"");
    BirBlock *block = b ? second : first;
    for (size_t i = 0; i < json_array_size(list); i++)
      PUSH(reader->context, *block, read_stmt(reader, json_array_get(list, i)));
  }
}

// A producer may come later in a loop. One that an edit has removed is passed over.
static void read_dependencies(JsonReader *reader, const ReadStmt *read) {
  reader->record = get_string(reader, read->json, "name");
  const json_t *list = get_list(reader, read->json, "dependencies", 0, INT_MAX);
  for (size_t i = 0; i < json_array_size(list); i++) {
    const json_t *pair = json_array_get(list, i);
    const json_t *index = get_member(reader->stmt_indices,
                                     as_string(reader, json_array_get(pair, 0), "dependencies"));
    EdgeKind kind = as_enum(reader, json_array_get(pair, 1), "dependencies", &EDGE_NAMES);
    if (index)
      PUSH(reader->context, read->stmt->instruction.dependencies,
           (BirDependency){reader->stmts.items[json_integer_value(index)].stmt, kind});
  }
}

static int hex_digit(char digit) { return digit <= '9' ? digit - '0' : (digit | ' ') - 'a' + 10; }

static const void *read_constant(const JsonReader *reader, const char *hex,
                                 const BirAllocation *allocation) {
  double wanted = dtype_bytes(allocation->dtype);
  for (int d = 0; d < allocation->shape.rank; d++)
    wanted *= (double)allocation->shape.dims[d];
  size_t length = strspn(hex, "0123456789abcdefABCDEF");
  if (hex[length] || (double)length != 2 * wanted)
    refuse_record(reader, "\"value\" must be %.0f hexadecimal digits", 2 * wanted);
  unsigned char *data = context_alloc(reader->context, length / 2, 1);
  for (size_t i = 0; i < length / 2; i++)
    data[i] = hex_digit(hex[2 * i]) << 4 | hex_digit(hex[2 * i + 1]);
  return data;
}

static BirSharding read_sharding(const JsonReader *reader, const json_t *json) {
  BirSharding sharding = {0};
  sharding.shape.rank =
      read_numbers(reader, json, "global_shape", MAX_RANK, 0, sharding.shape.dims);
  const json_t *list = get_list(reader, json, "shard_offsets", 0, MAX_CORES);
  for (size_t i = 0; i < json_array_size(list); i++)
    PUSH(reader->context, sharding.offsets,
         as_number(reader, json_array_get(list, i), "shard_offsets"));
  return sharding;
}

static BirAllocation read_allocation(JsonReader *reader, const json_t *json) {
  enter_record(reader, json, reader->allocation_indices);
  const json_t *place = json_array_get(get_list(reader, json, "memorylocations", 1, 1), 0);
  const json_t *dims = get_list(reader, place, "dims", 2, 2);
  const char *name = get_string_copy(reader, get_member(json, "debug"), "tensor_name");
  BirAllocation allocation = {
      .name = name ? name : get_string_copy(reader, json, "name"),
      .kind = get_enum(reader, json, "kind", &ALLOCATION_KIND_NAMES),
      .dtype = get_member(json, "dtype") ? get_type(reader, json) : DTYPE_NONE,
      .space = get_enum(reader, place, "type", &MEMORY_NAMES),
      .address = as_number(reader, get_member(place, "addr"), "addr"),
      .partitions = (int)as_integer(reader, json_array_get(dims, 0), "dims", 0, INT_MAX),
      .bytes = as_number(reader, json_array_get(dims, 1), "dims"),
      .sharding = read_sharding(reader, json),
      .is_shared = get_flag(reader, json, "shared"),
      .is_resident = get_flag(reader, json, "resident"),
      .alias = get_int_or(reader, json, "alias", -1)};
  allocation.shape.rank =
      read_numbers(reader, json, "tensor_shape", MAX_RANK, 0, allocation.shape.dims);
  const json_t *packed = get_member(json, "packed");
  if (packed) {
    allocation.packed_dtype = get_type(reader, packed);
    allocation.packed_length = as_number(reader, get_member(packed, "length"), "length");
  }
  if (get_member(json, "value"))
    allocation.data = read_constant(reader, get_string(reader, json, "value"), &allocation);
  return allocation;
}

static void read_function(JsonReader *reader, const json_t *json) {
  Context *context = reader->context;
  BirModule *module = reader->module;
  reader->allocation_indices = json_hold(context, json_object());
  reader->stmt_indices = json_hold(context, json_object());
  module->name = get_string_copy(reader, json, "name");
  const json_t *list = get_list(reader, json, "allocations", 0, INT_MAX);
  for (size_t i = 0; i < json_array_size(list); i++)
    PUSH(context, module->allocations, read_allocation(reader, json_array_get(list, i)));
  reader->record = NULL;
  list = get_list(reader, json, "inputs", 0, INT_MAX);
  for (size_t i = 0; i < json_array_size(list); i++)
    PUSH(context, module->inputs, find_allocation(reader, json_array_get(list, i), "inputs"));
  list = get_list(reader, json, "outputs", 0, INT_MAX);
  for (size_t i = 0; i < json_array_size(list); i++)
    PUSH(context, module->outputs, find_allocation(reader, json_array_get(list, i), "outputs"));
  read_blocks(reader, json, &module->body, NULL);
  FOR_EACH (read, reader->stmts)
    if (read->stmt->kind == BIR_INSTRUCTION)
      read_dependencies(reader, read);
}

static void check_version(const JsonReader *reader, const json_t *root) {
  const json_t *version = get_member(root, "tonga_version");
  if (!version)
    fail(reader->context, &(Location){reader->path}, NCC_BIR_JSON,
         "this JSON has no \"tonga_version\", so it is not Tonga's BIR; for a program from "
         "neuronx-cc, give its penguin.py or its StableHLO");
  if (json_integer_value(version) != BIR_TONGA_VERSION)
    refuse_record(reader, "this release reads only \"tonga_version\": %d", BIR_TONGA_VERSION);
}

static const char *read_target(JsonReader *reader, json_t *root) {
  const json_t *target = json_object_get(root, "target");
  if (!json_is_object(target))
    return context_strdup(reader->context, get_string(reader, root, "target"));
  Text spec = text_create(reader->context);
  json_print(&spec, target, JSON_COMPACT);
  return spec.data;
}

static void read_document(Context *context, void *data) {
  JsonReader *reader = data;
  json_error_t error;
  json_t *root = json_loadb(reader->text, reader->length, JSON_REJECT_DUPLICATES, &error);
  if (!root)
    fail(context, &(Location){reader->path, error.line, error.column}, NCC_BIR_JSON,
         "this BIR is not valid JSON: %s", error.text);
  check_version(reader, json_hold(context, root));
  BirModule *module = reader->module;
  module->generation = FIRST_GENERATION + get_enum(reader, root, "arch", &ARCH_NAMES);
  module->target_spec = read_target(reader, root);
  module->cores = get_int_or(reader, root, "cores", 1);
  module->has_kernels = get_flag(reader, root, "has_kernels");
  const json_t *functions = get_list(reader, root, "functions", 1, 2);
  if (json_array_size(functions) > 1) {
    JsonReader load = *reader;
    module->load = load.module = context_copy(context, module, 1, sizeof *module);
    read_function(&load, json_array_get(functions, 1));
  }
  read_function(reader, json_array_get(functions, 0));
}

BirModule *bir_read_json(Context *context, const char *path, const char *json, size_t length) {
  JsonReader reader = {context, path, json, length, .module = NEW(context, BirModule)};
  if (!context_protect(context, read_document, &reader))
    fail_again(context);
  return reader.module;
}
