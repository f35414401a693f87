#include "bircodegen/nki/calls.h"

#include "penguin/python/literal.h"
#include "support/isa_table.h"

#include <inttypes.h>
#include <string.h>

#define IMMEDIATE "tonga_nki.immediate"

typedef struct NkiCall {
  Text *text;
  const Function *function;
  const IsaInstruction *isa;
  const OpcodeInfo *info;
} NkiCall;

// One way to spell an opcode with nki.isa.
typedef struct Spelling {
  const char *function;
  // Each is "key" or "keyword=key", where a key is the instruction table's, or `engine`.
  const char *keywords;
  bool (*fits)(const NkiCall *);     // NULL always does
  void (*add_more)(const NkiCall *); // prints further keywords
} Spelling;

void print_nki_dtype(Text *text, DType dtype) {
  text_printf(text, "nl.%s%s", dtype_name(dtype), dtype == DTYPE_BOOL ? "_" : "");
}

static void print_expr(Text *text, const char *prefix, const AffineExpr *expr) {
  text_puts(text, prefix);
  affine_print(text, expr);
}

static void print_pair(Text *text, bool is_first, int64_t step, const AffineExpr *count) {
  text_printf(text, "%s[%" PRId64 ", ", is_first ? "" : ", ", step);
  print_expr(text, "", count);
  text_puts(text, "]");
}

// `ap` counts offsets through all the partitions, so an offset must be known to stay within one.
static void print_view(const NkiCall *call, const AccessPattern *access) {
  Text *text = call->text;
  const Tensor *tensor = call->function->tensors.items[access->tensor];
  bool is_tile = tensor->placement.space != MEMORY_HBM;
  int64_t bytes = is_tile ? tensor_bytes(tensor) / tensor->shape.dims[0] : 0;
  int64_t row = bytes > dtype_bytes(access->dtype) ? bytes / dtype_bytes(access->dtype) : 1;
  const AffineExpr *offset = access->offset;
  bool is_plain =
      !is_tile || (!access->buffer && offset->range.low >= 0 && offset->range.high < row);
  text_printf(text, is_plain ? "t%d.ap([" : "tonga_nki.view(t%d, [", tensor->id);
  for (int d = 0; d < access->rank; d++)
    print_pair(text, d == 0, access->dims[d].step * (d == 0 ? row : 1), access->dims[d].count);
  text_puts(text, access->rank ? "]" : "[1, 1]]");
  if (is_plain && is_tile && access->partition)
    offset = affine_add_scaled(text->context, offset, access->partition, row);
  if (!affine_is_number(offset, 0))
    print_expr(text, ", offset=", offset);
  if (!is_plain && access->partition)
    print_expr(text, ", partition=", access->partition);
  if (access->buffer)
    print_expr(text, ", copy=", access->buffer);
  if (access->dtype != tensor->dtype) {
    text_puts(text, ", dtype=");
    print_nki_dtype(text, access->dtype);
  }
  text_puts(text, ")");
}

// The type that nki.isa gives a bare number.
static DType implied_type(const NkiCall *call) {
  const IsaInstruction *isa = call->isa;
  bool is_bitwise =
      isa->opcode == OPCODE_TENSOR_SCALAR && alu_info(isa->attributes.alu.op0)->kind == ALU_BITWISE;
  return is_bitwise || call->info->has_typed_immediates ? isa_output(isa, 0)->dtype : DTYPE_F32;
}

static void print_operand(const NkiCall *call, const IsaOperand *operand) {
  if (operand->kind == OPERAND_ACCESS)
    print_view(call, &operand->access);
  else if (operand->immediate.dtype != implied_type(call) ||
           !print_python_number(call->text, operand->immediate))
    print_python_immediate(call->text, IMMEDIATE, operand->immediate);
}

static void start_keyword(const NkiCall *call, const char *name) {
  Text *text = call->text;
  text_printf(text, "%s%s=", text->data[text->length - 1] == '(' ? "" : ", ", name);
}

static const IsaOperand *operand_among(const OperandSlot *slots, const IsaOperand *operands,
                                       int count, const char *key) {
  for (int i = 0; i < count; i++)
    if (operands[i].kind != OPERAND_NONE && strcmp(slots[i].name, key) == 0)
      return &operands[i];
  return NULL;
}

static void print_choice(Text *text, const EnumNames *names, int value) {
  static const char *const commands[] = {[ACCUMULATOR_IDLE] = "idle",
                                         [ACCUMULATOR_ZERO] = "reset",
                                         [ACCUMULATOR_ACCUMULATE] = "reduce",
                                         [ACCUMULATOR_ZERO_ACCUMULATE] = "reset_reduce"};
  if (names == &ACCUMULATOR_NAMES)
    text_printf(text, "nisa.reduce_cmd.%s", commands[value]);
  else if (names == &DESCRIPTOR_NAMES)
    text_printf(text, "nisa.dge_mode.%s", enum_name(names, value));
  else
    text_printf(text, "nl.%s",
                enum_name(names == &ALU_NAMES ? &NKI_ALU_NAMES : &NKI_ACTIVATION_NAMES, value));
}

static void print_attribute(const NkiCall *call, const char *keyword, const AttributeInfo *info) {
  const void *place = isa_attribute(&call->isa->attributes, info);
  bool is_expr = info->kind == ISA_ATTRIBUTE_EXPR;
  if ((info->kind == ISA_ATTRIBUTE_BOOL && !*(const bool *)place) ||
      (is_expr && !*(const AffineExpr *const *)place) ||
      isa_attribute_is_unused(&call->isa->attributes, info))
    return;
  start_keyword(call, keyword);
  if (info->kind == ISA_ATTRIBUTE_ENUM)
    print_choice(call->text, info->names, *(const int *)place);
  else if (is_expr)
    affine_print(call->text, *(const AffineExpr *const *)place);
  else
    text_puts(call->text, "True");
}

static void print_keyword(const NkiCall *call, const char *keyword, const char *key) {
  static const char *const engines[ENGINE_COUNT] = {"tensor", "vector", "scalar", "gpsimd"};
  const IsaInstruction *isa = call->isa;
  const IsaOperand *operand = operand_among(call->info->outs, isa->outs, isa->out_count, key);
  if (operand || (operand = operand_among(call->info->ins, isa->ins, isa->in_count, key))) {
    start_keyword(call, keyword);
    print_operand(call, operand);
  } else if (strcmp(key, "engine") == 0) {
    text_printf(call->text, ", engine=nisa.engine.%s", engines[isa->engine]);
  }
  for (const AttributeInfo *info = call->info->attributes; info->key; info++)
    if (strcmp(info->key, key) == 0)
      print_attribute(call, keyword, info);
}

static bool is_transpose(const NkiCall *call) { return call->isa->attributes.matmul.is_transpose; }

static bool replaces(const NkiCall *call) {
  return is_transpose(call) && affine_is_number(call->isa->attributes.matmul.accumulate, 0);
}

static bool multiplies(const NkiCall *call) { return !is_transpose(call); }

static void add_accumulation(const NkiCall *call) {
  const MatmulAttributes *matmul = &call->isa->attributes.matmul;
  if (!matmul->accumulate || affine_is_constant(matmul->accumulate)) {
    text_printf(call->text, ", accumulate=%s",
                affine_is_number(matmul->accumulate, 0) ? "False" : "True");
  } else {
    print_expr(call->text, ", accumulate=", matmul->accumulate);
    text_puts(call->text, " != 0");
  }
  if (matmul->double_row)
    text_puts(call->text, ", perf_mode=nisa.matmul_perf_mode.double_row");
  if (matmul->rows.size || matmul->columns.size)
    text_printf(call->text, ", tile_position=(%d, %d), tile_size=(%d, %d)", matmul->rows.position,
                matmul->columns.position, matmul->rows.size ? matmul->rows.size : PARTITIONS,
                matmul->columns.size ? matmul->columns.size : PARTITIONS);
}

static void add_sum(const NkiCall *call) {
  const ActivationAttributes *activation = &call->isa->attributes.activation;
  if (activation->accumulator == ACCUMULATOR_IDLE)
    return;
  text_puts(call->text, ", reduce_op=nl.add");
  print_keyword(call, "reduce_cmd", "acc");
}

static bool has_second_stage(const NkiCall *call) {
  return call->isa->in_count > 2 && call->isa->ins[2].kind != OPERAND_NONE;
}

static bool is_unreduced(const NkiCall *call) {
  return call->isa->attributes.alu.accumulator == ACCUMULATOR_IDLE && !isa_output(call->isa, 1);
}

static bool is_one_reduced_stage(const NkiCall *call) {
  return !has_second_stage(call) && isa_output(call->isa, 1) && call->isa->engine == ENGINE_VECTOR;
}

static void add_second_stage(const NkiCall *call) {
  static const char *const keys[] = {"op1", "operand1", "reverse1"};
  for (int i = 0; has_second_stage(call) && i < COUNT_OF(keys); i++)
    print_keyword(call, keys[i], keys[i]);
}

static bool reduces_some(const NkiCall *call) { return call->isa->attributes.reduce.dims > 0; }
static bool is_not_negated(const NkiCall *call) { return !call->isa->attributes.reduce.negate; }

static void add_axes(const NkiCall *call) {
  int64_t axes[ISA_MAX_DIMS];
  int count = call->isa->attributes.reduce.dims;
  for (int i = 0; i < count; i++)
    axes[i] = isa_input(call->isa, 0)->rank - count + i;
  text_puts(call->text, ", axis=");
  print_python_tuple(call->text, axes, count);
}

static bool has_free_dims(const NkiCall *call) { return isa_output(call->isa, 0)->rank > 1; }

static void add_index_pattern(const NkiCall *call) {
  const AccessPattern *dst = isa_output(call->isa, 0);
  const int64_t *steps = call->isa->attributes.index.steps;
  text_puts(call->text, ", pattern=[");
  for (int d = 1; d < dst->rank; d++)
    print_pair(call->text, d == 1, steps[d], dst->dims[d].count);
  text_printf(call->text, "], channel_multiplier=%" PRId64, steps[0]);
}

static bool is_one_block(const NkiCall *call) {
  enum { BLOCK = 32 };
  const AccessPattern *data = isa_input(call->isa, 0);
  bool fits = data->rank == 2;
  for (int d = 0; fits && d < data->rank; d++)
    fits = affine_is_constant(data->dims[d].count) && data->dims[d].count->constant <= BLOCK;
  return fits;
}

static bool transposes_whole_view(const NkiCall *call) {
  const AccessPattern *src = isa_input(call->isa, 0);
  return src->rank >= 2 && src->rank <= 4;
}

static const AccessPattern *indexed_side(const IsaInstruction *isa) {
  return isa->opcode == OPCODE_INDIRECT_LOAD ? isa_input(isa, 0) : isa_output(isa, 0);
}

// NKI takes an index's stride from the tensor's shape.
static bool indexes_rows(const NkiCall *call) {
  const AccessPattern *row = indexed_side(call->isa);
  const Tensor *tensor = call->function->tensors.items[row->tensor];
  int64_t stride = call->isa->attributes.index_stride;
  return row->dtype == tensor->dtype && row->rank < ISA_MAX_DIMS && stride > 0 &&
         tensor_elements(tensor) > 0 && tensor_elements(tensor) % stride == 0;
}

// The instructions always skip a negative index, which in NKI only that mode does.
static void add_indexed_side(const NkiCall *call) {
  const AccessPattern *row = indexed_side(call->isa), *indices = isa_input(call->isa, 1);
  bool is_load = call->isa->opcode == OPCODE_INDIRECT_LOAD;
  int64_t stride = call->isa->attributes.index_stride;
  text_printf(call->text, ", %s=t%d.reshape((-1, %" PRId64 ")).ap([", is_load ? "src" : "dst",
              row->tensor, stride);
  print_pair(call->text, true, stride, indices->dims[0].count);
  for (int d = 0; d < row->rank; d++)
    print_pair(call->text, false, row->dims[d].step, row->dims[d].count);
  print_expr(call->text, "], offset=", row->offset);
  text_puts(call->text, ", vector_offset=");
  print_view(call, indices);
  bool skips = call->isa->attributes.skips_out_of_range || dtype_is_signed(indices->dtype);
  text_puts(call->text, skips ? "), oob_mode=nisa.oob_mode.skip" : ")");
}

static bool is_plain_activation(const NkiCall *call) {
  const ActivationAttributes *attributes = &call->isa->attributes.activation;
  return attributes->func != ACTIVATION_PRELU && attributes->reduce_op == ALU_BYPASS;
}

enum { MAX_SPELLINGS = 2 };

static const Spelling SPELLINGS[OPCODE_COUNT][MAX_SPELLINGS + 1] = {
#define NKI(...) {__VA_ARGS__},
#include "support/isa.def"
};

static void print_spelled(const NkiCall *call, const Spelling *spelling) {
  text_printf(call->text, "nisa.%s(", spelling->function);
  char *rest = NULL, *words = context_strdup(call->text->context, spelling->keywords);
  for (char *word = strtok_r(words, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
    char *equals = strchr(word, '=');
    if (equals)
      *equals = '\0';
    print_keyword(call, word, equals ? equals + 1 : word);
  }
  if (spelling->add_more)
    spelling->add_more(call);
  text_puts(call->text, ")");
}

static void print_any_view(void *call, const AccessPattern *access) { print_view(call, access); }

void print_nki_call(Text *text, const Function *function, const IsaInstruction *isa) {
  NkiCall call = {text, function, isa, opcode_info(isa->opcode)};
  for (const Spelling *s = SPELLINGS[isa->opcode]; s->function; s++) {
    if (!s->fits || s->fits(&call)) {
      print_spelled(&call, s);
      return;
    }
  }
  print_python_instruction(text, isa, &(CallStyle){"tonga_nki", IMMEDIATE, print_any_view, &call});
  text_puts(text, ")");
}
