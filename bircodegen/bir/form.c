// The rules of an instruction that no expression affects: those that its entry in isa.def states,
// then the particular ones that it names.
#include <inttypes.h>

#include "bircodegen/bir/errors.h"
#include "bircodegen/bir/limits.h"

static const IsaInstruction *isa_of(const BirCheck *check) { return &check->stmt->instruction.isa; }

static void require(const BirCheck *check, bool holds, const char *rule) {
  if (!holds)
    bir_fail(check, NCC_BIR_FORM, "%s", rule);
}

static void require_capability(const BirCheck *check, Capability capability, const char *what) {
  if (!target_has(check->target, capability))
    bir_fail(check, NCC_BIR_FORM, "%s does not have %s; it needs %s", check->target->name, what,
             capability_sources(check->context, capability));
}

// DTYPE_NONE if the operand is absent.
static DType type_among(const IsaOperand *operands, int count, int index) {
  if (index >= count || operands[index].kind == OPERAND_NONE)
    return DTYPE_NONE;
  const IsaOperand *operand = &operands[index];
  DType dtype = operand->kind == OPERAND_ACCESS ? operand->access.dtype : operand->immediate.dtype;
  return dtype == DTYPE_BOOL ? DTYPE_U8 : dtype;
}

static DType input_type(const IsaInstruction *isa, int index) {
  return type_among(isa->ins, isa->in_count, index);
}

static DType output_type(const IsaInstruction *isa) {
  return type_among(isa->outs, isa->out_count, 0);
}

static bool slot_takes(const Target *target, SlotTypes types, DType dtype) {
  switch (types) {
  case TYPES_SCALAR:
  case TYPES_ENGINE: return target_has_type(target, dtype);
  case TYPES_WORD: return dtype_bytes(dtype) <= 4;
  case TYPES_MATMUL: return target_has_type(target, dtype) && dtype_is_float(dtype);
  case TYPES_INTEGER: return dtype_is_integer(dtype);
  case TYPES_INDEX: return dtype_is_integer(dtype) && dtype_bytes(dtype) == 4;
  default: return true;
  }
}

static void check_steps(const BirCheck *check, const char *name, const AccessPattern *access) {
  const IsaInstruction *isa = isa_of(check);
  bool is_hbm = space_of(check, access) == MEMORY_HBM, is_dma = isa->engine == ENGINE_DMA;
  for (int d = 0; d < access->rank; d++) {
    const PatternDim *dim = &access->dims[d];
    if (!dim->count || dim->step > ISA_MAX_STEP || dim->step < -ISA_MAX_STEP)
      bir_fail(check, NCC_BIR_FORM, "dimension %d of %s has no count, or too large a step", d,
               name);
    if (is_hbm || dim->count->range.high <= 1)
      continue;
    if (d == 0 && dim->step != 1 && !(is_dma && dim->step == 0 && access == isa_input(isa, 0)))
      bir_fail(check, NCC_BIR_LIMIT,
               "%s steps over partitions by %" PRId64 ", but a tile's partitions are consecutive",
               name, dim->step);
    if (d > 0 && !is_dma && (dim->step < INT16_MIN || dim->step > INT16_MAX))
      bir_fail(check, NCC_BIR_LIMIT, "%s has a step of %" PRId64 " elements; the limit is %d", name,
               dim->step, INT16_MAX);
  }
}

static void check_access(const BirCheck *check, const OperandSlot *slot,
                         const AccessPattern *access) {
  if (access->tensor < 0 || access->tensor >= check->module->allocations.count || access->buffer)
    bir_fail(check, NCC_BIR_FORM, "%s does not name an allocation", slot->name);
  const BirAllocation *allocation = &check->module->allocations.items[access->tensor];
  unsigned places = slot->places;
  if (isa_of(check)->engine == ENGINE_GPSIMD)
    places &= ~(unsigned)IN_PSUM;
  if (!(places >> allocation->space & 1)) {
    Text allowed = text_create(check->context);
    for (int space = 0; space < MEMORY_COUNT; space++)
      if (places >> space & 1)
        text_printf(&allowed, "%s%s", allowed.length ? " or " : "in ",
                    enum_name(&MEMORY_TITLES, space));
    bir_fail(check, NCC_BIR_MEMORY, "%s (%s) is in %s, but must be %s", slot->name,
             allocation->name, enum_name(&MEMORY_TITLES, (int)allocation->space),
             allowed.length ? allowed.data : "an immediate");
  }
  int least = allocation->space != MEMORY_HBM;
  if (access->rank < least || access->rank > ISA_MAX_DIMS)
    bir_fail(check, NCC_BIR_LIMIT, "%s has %d dimensions, but must have %d to %d", slot->name,
             access->rank, least, ISA_MAX_DIMS);
  if (allocation->address % dtype_bytes(access->dtype))
    bir_fail(check, NCC_BIR_MEMORY, "%s reads %s as %s, to which its address is not aligned",
             slot->name, allocation->name, dtype_name(access->dtype));
  check_steps(check, slot->name, access);
}

static void check_operand(const BirCheck *check, const OperandSlot *slot,
                          const IsaOperand *operand) {
  if (!operand || operand->kind == OPERAND_NONE) {
    if (!(slot->places & OR_ABSENT))
      bir_fail(check, NCC_BIR_FORM, "%s is missing", slot->name);
    return;
  }
  DType dtype = type_among(operand, 1, 0);
  if (dtype <= DTYPE_NONE || dtype >= DTYPE_COUNT || dtype == DTYPE_F64 || dtype == DTYPE_C128 ||
      dtype_is_sub_byte(dtype))
    bir_fail(check, NCC_BIR_TYPE, "%s has no type that the chip holds", slot->name);
  if (operand->kind == OPERAND_ACCESS)
    check_access(check, slot, &operand->access);
  else if (!(slot->places & AS_IMMEDIATE))
    bir_fail(check, NCC_BIR_FORM, "%s must be a tile, not an immediate", slot->name);
  if (!slot_takes(check->target, slot->types, dtype))
    bir_fail(check, NCC_BIR_TYPE, "%s cannot be %s on %s; convert it first", slot->name,
             dtype_name(dtype), check->target->name);
}

static void check_operands(const BirCheck *check, const OperandSlot *slots,
                           const IsaOperand *operands, int count) {
  bool is_variadic = opcode_info(isa_of(check)->opcode)->is_variadic && slots->name;
  int index = 0;
  for (; is_variadic ? index < count : slots[index].name != NULL; index++)
    check_operand(check, &slots[is_variadic ? 0 : index], index < count ? &operands[index] : NULL);
  if (count > index)
    bir_fail(check, NCC_BIR_FORM, "it has %d %s, but takes at most %d", count,
             operands == isa_of(check)->ins ? "inputs" : "outputs", index);
}

// Fails on a value outside `allowed`, which has a bit for each.
static void check_among(const BirCheck *check, const char *key, int64_t value, uint64_t allowed,
                        const EnumNames *names) {
  if (!allowed || (value >= 0 && value < 64 && allowed >> value & 1))
    return;
  Text list = text_create(check->context);
  for (; allowed; allowed &= allowed - 1) {
    int each = __builtin_ctzll(allowed);
    text_puts(&list, !list.length ? "" : allowed & (allowed - 1) ? ", " : " or ");
    text_puts(&list, names ? enum_name(names, each) : context_format(check->context, "%d", each));
  }
  bir_fail(check, NCC_BIR_FORM, "%s must be %s", key, list.data);
}

static void check_attribute(const BirCheck *check, const AttributeInfo *info) {
  const void *field = isa_attribute(&isa_of(check)->attributes, info);
  if ((info->names && !enum_name(info->names, *(const int *)field)) ||
      (info->is_required && !*(const void *const *)field))
    bir_fail(check, NCC_BIR_FORM, "%s is missing or has no such value", info->key);
  if (!info->allowed && !info->most)
    return;
  int64_t value = info->kind == ISA_ATTRIBUTE_INT64 ? *(const int64_t *)field : *(const int *)field;
  check_among(check, info->key, value, info->allowed, info->names);
  if (info->most && (value < info->least || value > info->most))
    bir_fail(check, NCC_BIR_FORM, "%s must be from %" PRId64 " to %" PRId64, info->key, info->least,
             info->most);
}

static void check_float_column(const BirCheck *check, int index) {
  const AccessPattern *column = isa_input(isa_of(check), index);
  if (column && column->dtype != DTYPE_F32)
    bir_fail(check, NCC_BIR_TYPE, "%s is %s, but a column of scalars must be float32",
             bir_operand_name(isa_of(check), column), dtype_name(column->dtype));
}

static void check_narrowed_types(const BirCheck *check, const OperandSlot *slots,
                                 const IsaOperand *operands, int count) {
  const EnumNames names = {&dtype_info(DTYPE_NONE)->names[SPELLING_PENGUIN], sizeof(DTypeInfo),
                           DTYPE_COUNT};
  for (int i = 0; slots[i].name; i++) {
    DType dtype = type_among(operands, count, i);
    if (dtype != DTYPE_NONE)
      check_among(check, slots[i].name, dtype, slots[i].only, &names);
    if (slots[i].types == TYPES_SCALAR)
      check_float_column(check, i);
  }
}

static void check_type_rule(const BirCheck *check, const OpcodeInfo *info) {
  const IsaInstruction *isa = isa_of(check);
  DType from = input_type(isa, 0), to = output_type(isa);
  if (!info->type_rule || !isa_input(isa, 0) || from == to)
    return;
  if (info->type_rule == TYPE_RULE_KEEPS)
    bir_fail(check, NCC_BIR_FORM, "%s and dst must have one type", info->ins->name);
  if (!target_has_type(check->target, from) || !target_has_type(check->target, to))
    bir_fail(check, NCC_BIR_TYPE, "%s cannot convert %s to %s", check->target->name,
             dtype_name(from), dtype_name(to));
}

static void check_one_input_in_psum(const BirCheck *check) {
  const IsaInstruction *isa = isa_of(check);
  const OpcodeInfo *info = opcode_info(isa->opcode);
  int tiles = 0;
  for (int i = 0; i < isa->in_count && !info->is_variadic; i++)
    tiles += isa_input(isa, i) && info->ins[i].shape == SHAPE_TILE &&
             space_of(check, isa_input(isa, i)) == MEMORY_PSUM;
  if (tiles > 1)
    bir_fail(check, NCC_BIR_MEMORY, "at most one input tile may be in PSUM; copy one to SBUF");
}

static bool is_wide_float(DType dtype) { return dtype == DTYPE_F32 || dtype == DTYPE_TF32; }

static bool is_on_grid(ArrayRange range) {
  if (!range.size)
    return !range.position;
  return range.size >= QUADRANT && PARTITIONS % range.size == 0 && range.position % range.size == 0;
}

static void check_descriptors(const BirCheck *check) {
  if (isa_descriptors(isa_of(check)) == DESCRIPTORS_HARDWARE)
    require_capability(check, CAPABILITY_OF(has_hardware_descriptors), "hardware descriptors");
}

static void check_matmul(const BirCheck *check) {
  const IsaInstruction *isa = isa_of(check);
  require(
      check, is_on_grid(isa->attributes.matmul.rows) && is_on_grid(isa->attributes.matmul.columns),
      "a tile of the array has 32, 64 or 128 rows or columns, and starts at a multiple of that");
  DType moving = input_type(isa, 0), stationary = input_type(isa, 1), dst = output_type(isa);
  require(check, isa->attributes.matmul.is_transpose == (stationary == DTYPE_NONE),
          "a matmul has a stationary tile, and a transpose has none");
  if (isa->attributes.matmul.double_row) {
    require_capability(check, CAPABILITY_OF(has_double_row), "double-row mode");
    require(check, dtype_is_fp8(moving) && dtype_is_fp8(stationary),
            "double-row mode takes two fp8 tiles");
  }
  if (stationary == DTYPE_NONE) {
    require(check, dst == DTYPE_F32 || (check->target->has_exact_transpose && dst == moving),
            "a transpose writes float32, or from trn2 on its input's type");
    return;
  }
  bool mixes_e4m3 = (moving == DTYPE_F8E4M3 && stationary == DTYPE_F8E4M3FN) ||
                    (moving == DTYPE_F8E4M3FN && stationary == DTYPE_F8E4M3);
  if (is_wide_float(moving) != is_wide_float(stationary) || mixes_e4m3)
    bir_fail(check, NCC_BIR_TYPE, "a matmul cannot pair %s with %s; convert one of them",
             dtype_name(stationary), dtype_name(moving));
  require(check, dst == DTYPE_F32 || (check->target->has_bf16_matmul_dst && dst == DTYPE_BF16),
          "a matmul writes float32, or from trn3 on bfloat16");
}

static bool is_bitwise(AluOp op) { return alu_info(op)->kind == ALU_BITWISE; }

static void check_bitwise_types(const BirCheck *check) {
  const IsaInstruction *isa = isa_of(check);
  DType dst = output_type(isa);
  bool holds = dtype_is_integer(dst) && !isa_output(isa, 1);
  for (int i = 0; i < isa->in_count; i++) {
    DType dtype = input_type(isa, i);
    holds &= dtype == DTYPE_NONE || dtype_is_integer(dtype);
    holds &= !isa_input(isa, i) || dtype_bytes(dtype) == dtype_bytes(dst);
  }
  if (!holds)
    bir_fail(check, NCC_BIR_TYPE, "bitwise operators take and give integers of one width");
}

static void check_tensor_tensor(const BirCheck *check) {
  const IsaInstruction *isa = isa_of(check);
  AluOp op = isa->attributes.alu.op0;
  require(check, op != ALU_POWER || isa->engine == ENGINE_GPSIMD, "only GpSimd has pow");
  require(check, op != ALU_RSQRT, "rsqrt takes one tile: use tensor_scalar on GpSimd");
  if (is_bitwise(op))
    check_bitwise_types(check);
}

static void check_tensor_scalar(const BirCheck *check) {
  const IsaInstruction *isa = isa_of(check);
  const AluAttributes *alu = &isa->attributes.alu;
  AluOp op1 = input_type(isa, 2) == DTYPE_NONE ? ALU_BYPASS : alu->op1;
  require(check, alu->op0 != ALU_POWER && op1 != ALU_POWER, "only GpSimd has pow");
  require(check, (alu->op0 == ALU_RSQRT) == (isa->engine == ENGINE_GPSIMD) && op1 != ALU_RSQRT,
          "only GpSimd's tensor_scalar has rsqrt, and it has no other operator");
  require(check,
          isa->engine != ENGINE_GPSIMD ||
              (op1 == ALU_BYPASS && alu->accumulator == ACCUMULATOR_IDLE && !isa_output(isa, 1)),
          "rsqrt takes no second operator and no reduction");
  if (is_bitwise(alu->op0) || is_bitwise(op1)) {
    require(check, isa->engine == ENGINE_VECTOR, "only Vector has bitwise operators");
    require(check, is_bitwise(alu->op0) && (is_bitwise(op1) || op1 == ALU_BYPASS),
            "the two operators must be both bitwise or both arithmetic");
    check_bitwise_types(check);
    return;
  }
  check_float_column(check, 1);
  check_float_column(check, 2);
  require(check,
          alu->accumulator < ACCUMULATOR_ACCUMULATE ||
              (alu_info(alu->reduce_op)->can_reduce && !is_bitwise(alu->reduce_op)),
          "reduce_op must be an arithmetic operator that can reduce");
  bool is_linear = (alu->op0 == ALU_MULTIPLY && (op1 == ALU_ADD || op1 == ALU_BYPASS)) ||
                   (alu->op0 == ALU_ADD && op1 == ALU_BYPASS);
  if (isa->engine == ENGINE_SCALAR && !is_linear)
    require_capability(check, CAPABILITY_OF(has_scalar_alu), "this operator on the Scalar engine");
}

static void check_activation(const BirCheck *check) {
  const ActivationAttributes *activation = &isa_of(check)->attributes.activation;
  DType bias = input_type(isa_of(check), 2);
  require(check, bias != DTYPE_TF32, "bias cannot be tfloat32");
  if (bias != DTYPE_NONE && activation->func == ACTIVATION_RECIPROCAL)
    require_capability(check, CAPABILITY_OF(has_reciprocal_bias), "a bias for the reciprocal");
  if (activation->reduce_op != ALU_BYPASS && activation->reduce_op != ALU_ADD)
    require_capability(check, CAPABILITY_OF(has_activate2), "a reduce_op other than add");
}

static void check_reduced_dims(const BirCheck *check, int dims) {
  const AccessPattern *data = isa_input(isa_of(check), 0);
  require(check, data && dims >= 0 && dims < data->rank,
          "dims must count trailing free dimensions of the input tile");
}

static void check_reduce(const BirCheck *check) {
  const ReduceAttributes *reduce = &isa_of(check)->attributes.reduce;
  check_reduced_dims(check, reduce->dims);
  if (is_bitwise(reduce->op))
    check_bitwise_types(check);
}

static void check_mask(const BirCheck *check) {
  const CallAttributes *mask = &isa_of(check)->attributes.call;
  bool holds = mask->argument_count == 32;
  for (int i = 0; i < mask->argument_count; i++) {
    int64_t source = scalar_to_int(mask->arguments[i]);
    holds &= (source >= 0 && source < 32) || source == 255;
  }
  require(check, holds, "the mask has 32 entries, each from 0 to 31, or 255");
}

static void check_random(const BirCheck *check) {
  const IsaInstruction *isa = isa_of(check);
  int bounds = (input_type(isa, 0) != DTYPE_NONE) + (input_type(isa, 1) != DTYPE_NONE);
  require(check, bounds ? bounds == 2 : dtype_is_integer(output_type(isa)),
          "it writes integers, or floats between two bounds");
  if (bounds)
    require_capability(check, CAPABILITY_OF(has_uniform_random), "random floats");
}

static void check_dma_transpose(const BirCheck *check) {
  check_descriptors(check);
  require(check, isa_input(isa_of(check), 0)->rank >= 2,
          "src must have two dimensions to exchange");
}

static void check_dma_compute(const BirCheck *check) {
  const IsaInstruction *isa = isa_of(check);
  int scales = isa->attributes.call.argument_count;
  require(check, scales == 0 || scales == isa->in_count,
          "there is a scale for each source, or none");
}

static bool is_real(DType dtype) { return dtype_is_float(dtype) || dtype_is_integer(dtype); }

static bool routine_takes(const IsaInstruction *isa, DType dtype) {
  switch (isa->attributes.routine.routine) {
  case ROUTINE_SELECT: return true;
  case ROUTINE_CONVERT:
    return dtype == output_type(isa) || (is_real(dtype) && is_real(output_type(isa)));
  case ROUTINE_REMAINDER: return is_real(dtype);
  default: return dtype_is_integer(dtype);
  }
}

static void check_routine(const BirCheck *check) {
  const IsaInstruction *isa = isa_of(check);
  const RoutineAttributes *attributes = &isa->attributes.routine;
  const RoutineInfo *info = routine_info(attributes->routine);
  for (int i = 0; i < ISA_MAX_INS; i++) {
    DType dtype = input_type(isa, i);
    if ((dtype != DTYPE_NONE) != (i < info->inputs))
      bir_fail(check, NCC_BIR_FORM, "the routine %s takes %d inputs", info->name, info->inputs);
    if (dtype != DTYPE_NONE && !routine_takes(isa, dtype))
      bir_fail(check, NCC_BIR_TYPE, "the routine %s does not take %s", info->name,
               dtype_name(dtype));
  }
  if (attributes->routine == ROUTINE_REDUCE)
    check_reduced_dims(check, attributes->dims);
  if (attributes->routine == ROUTINE_REDUCE || attributes->routine == ROUTINE_SCAN)
    require(check,
            routine_info(attributes->combiner)->inputs == 2 && attributes->combiner != ROUTINE_SCAN,
            "the combiner must be an elementwise routine of two inputs");
  require(check, attributes->routine != ROUTINE_ARGSORT || isa_input(isa, 0),
          "argsort takes a tile of keys");
}

static const struct {
  void (*check)(const BirCheck *);
} NAMED_RULES[OPCODE_COUNT] = {
#define FORM_RULE(function) function
#include "support/isa.def"
};

void bir_check_form(const BirCheck *check) {
  const IsaInstruction *isa = isa_of(check);
  require(check, (unsigned)isa->opcode < OPCODE_COUNT && (unsigned)isa->engine < ENGINE_COUNT,
          "its opcode or engine is unknown");
  const OpcodeInfo *info = opcode_info(isa->opcode);
  require(check, info->engines >> isa->engine & 1, "that engine does not have this instruction");
  require_capability(check, info->needs, "this instruction");
  require(check, isa->engine != ENGINE_DMA || (isa->queue >= 0 && isa->queue < DMA_QUEUE_COUNT),
          "a core has DMA queues 0 to 15");
  check_operands(check, info->ins, isa->ins, isa->in_count);
  check_operands(check, info->outs, isa->outs, isa->out_count);
  check_one_input_in_psum(check);
  check_type_rule(check, info);
  for (const AttributeInfo *attribute = info->attributes; attribute->key; attribute++)
    check_attribute(check, attribute);
  check_narrowed_types(check, info->ins, isa->ins, isa->in_count);
  check_narrowed_types(check, info->outs, isa->outs, isa->out_count);
  if (NAMED_RULES[isa->opcode].check)
    NAMED_RULES[isa->opcode].check(check);
  require_capability(check, info->needs_on[isa->engine], "this instruction on that engine");
}
