// Writes BIR as JSON, with each allocation and instruction on a line of its own.
#include "bircodegen/bir/json_format.h"

#include <math.h>

const EnumNames ARCH_NAMES = ENUM_NAMES("sunda", "gen3", "core_v4");
const EnumNames ALLOCATION_KIND_NAMES =
    ENUM_NAMES([BIR_INTERNAL] = "Internal", [BIR_EXTERNAL_INPUT] = "ExternalInput",
               [BIR_EXTERNAL_OUTPUT] = "ExternalOutput", [BIR_CONST] = "Const");
const EnumNames TERM_KIND_NAMES =
    ENUM_NAMES([TERM_AXIS] = "AffIVKind", [TERM_REGISTER] = "IntRuntimeValueKind",
               [TERM_FLOOR_DIV] = "FloorDivKind", [TERM_MODULO] = "ModuloKind",
               [TERM_MIN] = "MinKind", [TERM_MAX] = "MaxKind");
const EnumNames CONTROL_NAMES = ENUM_NAMES([BIR_INSTRUCTION] = "", [BIR_LOOP] = "Loop",
                                           [BIR_WHILE] = "While", [BIR_BRANCH] = "Branch");

// Values are built by json_pack, which passes a lack of memory up as NULL.
typedef struct JsonWriter {
  Context *context;
  Text *text;
  json_t *pending; // the record being printed
  bool is_open;    // whether more members follow it
} JsonWriter;

// Appends to an array, or gives NULL if either is.
static json_t *append(json_t *array, json_t *item) {
  if (!json_array_append_new(array, item))
    return array;
  json_decref(array);
  return NULL;
}

static json_t *with(json_t *object, const char *key, json_t *value) {
  if (!json_object_set_new(object, key, value))
    return object;
  json_decref(object);
  return NULL;
}

static json_t *expr_json(const AffineExpr *expr);

static json_t *term_json(const AffineTerm *term) {
  const char *kind = enum_name(&TERM_KIND_NAMES, term->kind);
  switch (term->kind) {
  case TERM_AXIS:
    return json_pack("{s:s, s:o}", "kind", kind, "axis", json_sprintf("i%d", term->axis->id));
  case TERM_REGISTER:
    return json_pack("{s:s, s:o}", "kind", kind, "regref", json_sprintf("r%d", term->reg));
  case TERM_FLOOR_DIV:
  case TERM_MODULO:
    return json_pack("{s:s, s:o, s:I}", "kind", kind, "numer", expr_json(term->left), "denom",
                     (json_int_t)term->divisor);
  default:
    return json_pack("{s:s, s:o, s:o}", "kind", kind, "lhs", expr_json(term->left), "rhs",
                     expr_json(term->right));
  }
}

// NULL stands for zero.
static json_t *expr_json(const AffineExpr *expr) {
  if (!expr || affine_is_constant(expr))
    return json_integer(expr ? expr->constant : 0);
  json_t *terms = json_array();
  for (const AffineTerm *term = expr->terms; term < expr->terms + expr->term_count; term++)
    terms = append(terms, json_pack("{s:o, s:I}", "idx", term_json(term), "coeff",
                                    (json_int_t)term->coefficient));
  return json_pack("{s:s, s:o, s:I}", "kind", "AffExprKind", "terms", terms, "c",
                   (json_int_t)expr->constant);
}

static const char *type_name(DType dtype) { return dtype_info(dtype)->names[SPELLING_BIR]; }

// As a number where that is exact, and otherwise as bits.
static json_t *scalar_json(Scalar value) {
  json_t *json = json_pack("{s:s, s:s}", "kind", "imm_value", "dtype", type_name(value.dtype));
  if (dtype_is_float(value.dtype)) {
    double real = scalar_to_double(value);
    if (isfinite(real) && scalar_from_double(value.dtype, real).bits == value.bits)
      return with(json, "value", json_real(real));
  } else if (dtype_is_signed(value.dtype) ||
             (dtype_is_integer(value.dtype) && value.bits <= INT64_MAX)) {
    return with(json, "value", json_integer(scalar_to_int(value)));
  }
  return with(json, "bits", json_sprintf("0x%llx", (unsigned long long)value.bits));
}

// Tensors' names need not be unique, or even text.
static json_t *allocation_name(int index) { return json_sprintf("t%d_set", index); }

static json_t *operand_json(const IsaOperand *operand) {
  if (operand->kind != OPERAND_ACCESS)
    return operand->kind == OPERAND_NONE ? json_null() : scalar_json(operand->immediate);
  const AccessPattern *access = &operand->access;
  json_t *pairs = json_array();
  for (const PatternDim *dim = access->dims; dim < access->dims + access->rank; dim++)
    pairs = append(pairs, json_pack("[Io]", (json_int_t)dim->step, expr_json(dim->count)));
  json_t *json = json_pack("{s:s, s:o, s:s, s:o, s:o}", "kind", "physical_ap", "memsetref",
                           allocation_name(access->tensor), "dtype", type_name(access->dtype), "ap",
                           pairs, "offset", expr_json(access->offset));
  return access->partition ? with(json, "base", expr_json(access->partition)) : json;
}

static json_t *operands_json(const IsaOperand *operands, int count) {
  json_t *list = json_array();
  for (int i = 0; i < count; i++)
    list = append(list, operand_json(&operands[i]));
  return list;
}

static json_t *arguments_json(const CallAttributes *call) {
  json_t *list = json_array();
  for (int i = 0; i < call->argument_count; i++)
    list = append(list, scalar_json(call->arguments[i]));
  return list;
}

static json_t *groups_json(const CoreGroups *groups) {
  json_t *list = json_array();
  for (int row = 0; row < groups->count; row++) {
    json_t *group = json_array();
    for (int i = 0; i < groups->size; i++)
      group = append(group, json_integer(groups->cores[row * groups->size + i]));
    list = append(list, group);
  }
  return list;
}

static json_t *attribute_json(Context *context, const IsaAttributes *attributes,
                              const AttributeInfo *info) {
  const void *field = isa_attribute(attributes, info);
  switch (info->kind) {
  case ISA_ATTRIBUTE_BOOL: return json_boolean(*(const bool *)field);
  case ISA_ATTRIBUTE_INT: return json_integer(*(const int *)field);
  case ISA_ATTRIBUTE_INT64: return json_integer(*(const int64_t *)field);
  case ISA_ATTRIBUTE_ENUM: return json_string(enum_name(info->names, *(const int *)field));
  case ISA_ATTRIBUTE_EXPR: return expr_json(*(const AffineExpr *const *)field);
  case ISA_ATTRIBUTE_STEPS: return json_integers(field, ISA_MAX_DIMS);
  case ISA_ATTRIBUTE_GROUPS: return groups_json(field);
  case ISA_ATTRIBUTE_STRING: return json_text(context, *(const char *const *)field);
  case ISA_ATTRIBUTE_ARGUMENTS: return arguments_json(field);
  }
  return NULL;
}

static json_t *sync_json(const BirInstruction *instruction) {
  json_t *waits = json_array(), *updates = json_array();
  FOR_EACH (wait, instruction->waits)
    waits = append(waits, json_pack("{s:o, s:o}", "id", expr_json(wait->semaphore), "wait_value",
                                    expr_json(wait->value)));
  const BirUpdate *update = &instruction->update;
  if (update->semaphore)
    updates = append(updates, json_pack("{s:o, s:o}", "id", expr_json(update->semaphore),
                                        "update_value", expr_json(update->value)));
  return json_pack("{s:o, s:o}", "on_wait", waits, "on_update", updates);
}

static json_t *stmt_name(const BirStmt *stmt) { return json_sprintf("I-%d", stmt->id); }

static json_t *with_instruction(Context *context, json_t *json, const BirInstruction *instruction) {
  const IsaInstruction *isa = &instruction->isa;
  json = with(json, "opcode", json_string(enum_name(&OPCODE_NAMES, isa->opcode)));
  json = with(json, "engine", json_string(enum_name(&ENGINE_NAMES, isa->engine)));
  if (isa->engine == ENGINE_DMA)
    json = with(json, "queue", json_integer(isa->queue));
  for (const AttributeInfo *info = opcode_info(isa->opcode)->attributes; info->key; info++)
    if (!isa_attribute_is_unused(&isa->attributes, info))
      json = with(json, info->key, attribute_json(context, &isa->attributes, info));
  json = with(json, "ins", operands_json(isa->ins, isa->in_count));
  json = with(json, "outs", operands_json(isa->outs, isa->out_count));
  json_t *dependencies = json_array();
  FOR_EACH (dependency, instruction->dependencies)
    dependencies = append(dependencies, json_pack("[os]", stmt_name(dependency->producer),
                                                  enum_name(&EDGE_NAMES, dependency->kind)));
  return with(with(json, "sync_info", sync_json(instruction)), "dependencies", dependencies);
}

static json_t *location_json(Context *context, const Location *at) {
  json_t *json =
      json_pack("{s:o, s:o, s:i, s:i}", "op_name", json_text(context, at->op_name), "model_file",
                json_text(context, at->file), "model_line", at->line, "model_column", at->column);
  if (at->source_file)
    json = with(with(json, "filename", json_text(context, at->source_file)), "lineno",
                json_integer(at->source_line));
  if (at->module)
    json = with(json, "module", json_text(context, at->module));
  if (at->is_backward)
    json = with(json, "backward", json_integer(1));
  return at->parent ? with(json, "parent", location_json(context, at->parent)) : json;
}

static json_t *predicate_json(const BirAffinePredicate *predicate) {
  return json_pack("{s:o, s:b}", "expr", expr_json(predicate->expr), "is_equality",
                   predicate->is_equality);
}

static json_t *with_control(json_t *json, const BirStmt *stmt) {
  bool is_dynamic = stmt->kind == BIR_LOOP && bir_deciding_registers(stmt);
  json = with(json, "opcode",
              json_string(is_dynamic ? DYNAMIC_LOOP : enum_name(&CONTROL_NAMES, stmt->kind)));
  if (stmt->kind == BIR_BRANCH && stmt->branch.is_rare)
    json = with(json, "is_rare", json_true());
  if (stmt->kind == BIR_BRANCH)
    return with(json, "cond", predicate_json(&stmt->branch.condition));
  if (stmt->kind == BIR_WHILE && stmt->repeat.expects_even_groups)
    json = with(json, "expects_even_groups", json_true());
  if (stmt->kind == BIR_WHILE)
    return with(with(json, "cond", predicate_json(&stmt->repeat.condition)), "expected_trips",
                json_integer(stmt->repeat.expected_trips));
  const BirAxis *axis = stmt->loop.axis;
  return with(json, is_dynamic ? DYNAMIC_LOOP_AXIS : "LoopAxis",
              json_pack("{s:o, s:o, s:o, s:I}", "name", json_sprintf("i%d", axis->id), "lb",
                        expr_json(axis->lb), "ub", expr_json(axis->ub), "stride",
                        (json_int_t)axis->stride));
}

static void print_pending(Context *context, void *data) {
  const JsonWriter *writer = data;
  text_puts(writer->text, "{");
  json_print(writer->text, json_hold(context, writer->pending), JSON_COMPACT | JSON_EMBED);
  text_puts(writer->text, writer->is_open ? "," : "}");
}

// Each record is freed once printed, so the whole document is never a tree in memory.
static void print_record(JsonWriter *writer, json_t *record, bool is_open) {
  writer->pending = record;
  writer->is_open = is_open;
  if (!context_protect(writer->context, print_pending, writer))
    fail_again(writer->context);
}

static void print_blocks(JsonWriter *writer, const BirBlock *first, const BirBlock *second,
                         int depth);

static void print_stmt(JsonWriter *writer, const BirStmt *stmt, int depth) {
  bool is_control = stmt->kind != BIR_INSTRUCTION;
  json_t *json = json_pack("{s:o}", "name", stmt_name(stmt));
  json = is_control ? with_control(json, stmt)
                    : with_instruction(writer->context, json, &stmt->instruction);
  if (stmt->scope)
    json = with(json, "scope", json_integer(stmt->scope));
  if (stmt->location)
    json = with(json, "debug", location_json(writer->context, stmt->location));
  print_record(writer, json, is_control);
  if (is_control)
    print_blocks(writer, bir_block(stmt, 0), bir_block(stmt, 1), depth + 1);
}

static void print_block(JsonWriter *writer, const BirBlock *block, int depth) {
  text_puts(writer->text, "{\"instructions\":[");
  for (int i = 0; i < block->count; i++) {
    text_printf(writer->text, "%s\n%*s", i ? "," : "", depth, "");
    print_stmt(writer, block->items[i], depth);
  }
  text_printf(writer->text, "\n%*s]}", depth - 1, "");
}

// Ends an open record with its one or two blocks.
static void print_blocks(JsonWriter *writer, const BirBlock *first, const BirBlock *second,
                         int depth) {
  text_puts(writer->text, "\"blocks\":[");
  print_block(writer, first, depth);
  if (second) {
    text_puts(writer->text, ",");
    print_block(writer, second, depth);
  }
  text_puts(writer->text, "]}");
}

static json_t *hex_json(Context *context, const BirAllocation *constant) {
  static const char digits[] = "0123456789abcdef";
  int64_t bytes = bir_tensor_bytes(constant);
  const unsigned char *data = constant->data;
  char *hex = context_alloc(context, bytes, 2);
  for (int64_t i = 0; i < bytes; i++) {
    hex[2 * i] = digits[data[i] >> 4];
    hex[2 * i + 1] = digits[data[i] & 15];
  }
  return json_stringn_nocheck(hex, 2 * bytes);
}

static json_t *allocation_json(Context *context, const BirAllocation *allocation, int index) {
  json_t *value =
      allocation->kind == BIR_CONST && allocation->data ? hex_json(context, allocation) : NULL;
  json_t *json = json_pack(
      "{s:s, s:o, s:s, s:s?, s:o, s:[{s:s, s:s, s:I, s:[iI]}], s:{s:o}}", "Skind",
      "memory_location_set", "name", allocation_name(index), "kind",
      enum_name(&ALLOCATION_KIND_NAMES, allocation->kind), "dtype", type_name(allocation->dtype),
      "tensor_shape", json_integers(allocation->shape.dims, allocation->shape.rank),
      "memorylocations", "Skind", "memory_location", "type",
      enum_name(&MEMORY_NAMES, allocation->space), "addr", (json_int_t)allocation->address, "dims",
      allocation->partitions, (json_int_t)allocation->bytes, "debug", "tensor_name",
      json_text(context, allocation->name));
  const BirSharding *sharding = &allocation->sharding;
  if (sharding->offsets.count) {
    json = with(json, "global_shape", json_integers(sharding->shape.dims, sharding->shape.rank));
    json = with(json, "shard_offsets",
                json_integers(sharding->offsets.items, sharding->offsets.count));
  }
  if (allocation->is_resident)
    json = with(json, "resident", json_true());
  if (allocation->packed_dtype)
    json = with(json, "packed",
                json_pack("{s:s, s:I}", "dtype", type_name(allocation->packed_dtype), "length",
                          (json_int_t)allocation->packed_length));
  if (allocation->is_shared)
    json = with(json, "shared", json_true());
  if (allocation->kind == BIR_EXTERNAL_OUTPUT && allocation->alias >= 0)
    json = with(json, "alias", json_integer(allocation->alias));
  return allocation->kind == BIR_CONST && allocation->data ? with(json, "value", value) : json;
}

static json_t *names_json(const int *indices, int count) {
  json_t *list = json_array();
  for (int i = 0; i < count; i++)
    list = append(list, allocation_name(indices[i]));
  return list;
}

static void print_function(JsonWriter *writer, const BirModule *module) {
  Context *context = writer->context;
  print_record(writer,
               json_pack("{s:o, s:o, s:o}", "name", json_text(context, module->name), "inputs",
                         names_json(module->inputs.items, module->inputs.count), "outputs",
                         names_json(module->outputs.items, module->outputs.count)),
               true);
  text_puts(writer->text, "\"allocations\":[");
  for (int i = 0; i < module->allocations.count; i++) {
    text_puts(writer->text, i ? ",\n " : "\n ");
    print_record(writer, allocation_json(context, &module->allocations.items[i], i), false);
  }
  text_puts(writer->text, "\n],");
  print_blocks(writer, &module->body, NULL, 1);
}

void bir_write_json(Text *text, const BirModule *module) {
  Context *context = text->context;
  JsonWriter writer = {context, text};
  const char *spec = module->target_spec;
  json_t *target = spec && *spec == '{' ? json_loads(spec, 0, NULL) : json_text(context, spec);
  print_record(&writer,
               json_pack("{s:i, s:i, s:s?, s:o, s:i, s:o*}", "version", BIR_VENDOR_VERSION,
                         "tonga_version", BIR_TONGA_VERSION, "arch",
                         enum_name(&ARCH_NAMES, module->generation - FIRST_GENERATION), "target",
                         target, "cores", module->cores, "has_kernels",
                         module->has_kernels ? json_true() : NULL),
               true);
  text_puts(text, "\"functions\":[\n");
  print_function(&writer, module);
  if (module->load) {
    text_puts(text, ",\n");
    print_function(&writer, module->load);
  }
  text_puts(text, "]}\n");
}
