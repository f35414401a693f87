// The rules of an instruction that no expression affects.
#include <inttypes.h>

#include "bircodegen/bir/errors.h"
#include "bircodegen/bir/limits.h"

static const int64_t MAX_STEP = INT64_C(1) << 48;

static const IsaInstruction *isa_of(const BirCheck *check) { return &check->stmt->instruction.isa; }

static void require(const BirCheck *check, bool holds, const char *rule) {
  if (!holds)
    bir_fail(check, NCC_BIR_FORM, "%s", rule);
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

static bool is_real(DType dtype) { return dtype_is_float(dtype) || dtype_is_integer(dtype); }

static bool slot_takes(const Target *target, SlotTypes types, DType dtype) {
  switch (types) {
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
    if (!dim->count || dim->step > MAX_STEP || dim->step < -MAX_STEP)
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
  if (dtype <= DTYPE_NONE || dtype >= DTYPE_COUNT || dtype == DTYPE_F64 || dtype == DTYPE_C128)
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

static void check_attributes(const BirCheck *check) {
  const IsaInstruction *isa = isa_of(check);
  for (const AttributeInfo *info = opcode_info(isa->opcode)->attributes; info->key; info++) {
    const void *field = isa_attribute(&isa->attributes, info);
    if ((info->kind == ISA_ATTRIBUTE_ENUM && !enum_name(info->names, *(const int *)field)) ||
        (info->kind == ISA_ATTRIBUTE_STRING && !*(const char *const *)field))
      bir_fail(check, NCC_BIR_FORM, "%s is missing or has no such value", info->key);
  }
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

static bool is_packed(DType dtype) { return dtype_info(dtype)->kind == KIND_PACKED; }
static bool is_scale(DType dtype) { return dtype == DTYPE_U8 || dtype == DTYPE_F8E8M0FNU; }
static bool is_wide_float(DType dtype) { return dtype == DTYPE_F32 || dtype == DTYPE_TF32; }

static void check_matmul_mode(const BirCheck *check, DType moving, DType stationary) {
  const IsaInstruction *isa = isa_of(check);
  require(check,
          !isa->attributes.matmul.double_row ||
              (check->target->generation >= 3 && dtype_is_fp8(moving) && dtype_is_fp8(stationary)),
          "double-row mode takes two fp8 tiles, from trn2 on");
  require(check,
          isa->opcode != OPCODE_MATMUL_SPARSE ||
              (!is_wide_float(moving) && input_type(isa, 2) == DTYPE_U8),
          "a sparse matmul takes floats of up to 16 bits, and uint8 places");
  require(check,
          isa->opcode != OPCODE_MATMUL_MX ||
              (is_packed(moving) && is_packed(stationary) && is_scale(input_type(isa, 2)) &&
               is_scale(input_type(isa, 3))),
          "an MX matmul takes x4 elements, and uint8 or float8_e8m0fnu scales");
}

static void check_matmul(const BirCheck *check) {
  const IsaInstruction *isa = isa_of(check);
  DType moving = input_type(isa, 0), stationary = input_type(isa, 1), dst = output_type(isa);
  int generation = check->target->generation;
  require(check, isa->attributes.matmul.is_transpose == (stationary == DTYPE_NONE),
          "a matmul has a stationary tile, and a transpose has none");
  check_matmul_mode(check, moving, stationary);
  if (stationary == DTYPE_NONE) {
    require(check, dst == DTYPE_F32 || (generation >= 3 && dst == moving),
            "a transpose writes float32, or from trn2 on its input's type");
    return;
  }
  bool mixes_e4m3 = (moving == DTYPE_F8E4M3 && stationary == DTYPE_F8E4M3FN) ||
                    (moving == DTYPE_F8E4M3FN && stationary == DTYPE_F8E4M3);
  if (is_wide_float(moving) != is_wide_float(stationary) || mixes_e4m3)
    bir_fail(check, NCC_BIR_TYPE, "a matmul cannot pair %s with %s; convert one of them",
             dtype_name(stationary), dtype_name(moving));
  require(check, dst == DTYPE_F32 || (generation >= 4 && dst == DTYPE_BF16),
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

static void check_float_column(const BirCheck *check, int index) {
  const AccessPattern *column = isa_input(isa_of(check), index);
  if (column && column->dtype != DTYPE_F32)
    bir_fail(check, NCC_BIR_TYPE, "%s is %s, but a column of scalars must be float32",
             bir_operand_name(isa_of(check), column), dtype_name(column->dtype));
}

static void check_tensor_tensor(const BirCheck *check) {
  const IsaInstruction *isa = isa_of(check);
  AluOp op = isa->attributes.alu.op0;
  require(check, op != ALU_POWER || isa->engine == ENGINE_GPSIMD, "only GpSimd has pow");
  require(check, op != ALU_RSQRT, "rsqrt takes one tile: use tensor_scalar on GpSimd");
  if (is_bitwise(op))
    check_bitwise_types(check);
}

static void check_two_stages(const BirCheck *check) {
  const IsaInstruction *isa = isa_of(check);
  const AluAttributes *alu = &isa->attributes.alu;
  bool is_tensor_scalar = isa->opcode == OPCODE_TENSOR_SCALAR;
  AluOp op1 = input_type(isa, 2) == DTYPE_NONE ? ALU_BYPASS : alu->op1;
  require(check, alu->op0 != ALU_POWER && op1 != ALU_POWER, "only GpSimd has pow");
  require(check, (alu->op0 == ALU_RSQRT) == (isa->engine == ENGINE_GPSIMD) && op1 != ALU_RSQRT,
          "only GpSimd's tensor_scalar has rsqrt, and it has no other operator");
  require(check,
          isa->engine != ENGINE_GPSIMD ||
              (op1 == ALU_BYPASS && alu->accumulator == ACCUMULATOR_IDLE && !isa_output(isa, 1)),
          "rsqrt takes no second operator and no reduction");
  if (is_bitwise(alu->op0) || is_bitwise(op1)) {
    require(check, is_tensor_scalar && isa->engine == ENGINE_VECTOR,
            "this instruction has no bitwise operators");
    require(check, is_bitwise(alu->op0) && (is_bitwise(op1) || op1 == ALU_BYPASS),
            "the two operators must be both bitwise or both arithmetic");
    check_bitwise_types(check);
    return;
  }
  if (isa->opcode != OPCODE_TENSOR_TENSOR_SCAN)
    check_float_column(check, 1);
  if (!is_tensor_scalar)
    return;
  check_float_column(check, 2);
  require(check,
          alu->accumulator < ACCUMULATOR_ACCUMULATE ||
              (alu_info(alu->reduce_op)->can_reduce && !is_bitwise(alu->reduce_op)),
          "reduce_op must be an arithmetic operator that can reduce");
  bool is_linear = (alu->op0 == ALU_MULTIPLY && (op1 == ALU_ADD || op1 == ALU_BYPASS)) ||
                   (alu->op0 == ALU_ADD && op1 == ALU_BYPASS);
  int generation = check->target->generation;
  require(check, isa->engine != ENGINE_SCALAR || generation >= 4 || (generation == 3 && is_linear),
          "the Scalar engine lacks this operator on this chip; use Vector or an activation");
}

static void check_activation(const BirCheck *check) {
  const IsaInstruction *isa = isa_of(check);
  check_float_column(check, 1);
  require(check, input_type(isa, 2) != DTYPE_TF32, "bias cannot be tfloat32");
  require(check,
          check->target->generation > 2 || input_type(isa, 2) == DTYPE_NONE ||
              isa->attributes.activation.func != ACTIVATION_RECIPROCAL,
          "the reciprocal activation takes no bias on this chip");
  AluOp fold = isa->attributes.activation.reduce_op;
  bool is_extreme =
      fold == ALU_MAX || fold == ALU_MIN || fold == ALU_ABS_MAX || fold == ALU_ABS_MIN;
  require(check,
          fold == ALU_BYPASS || fold == ALU_ADD || (is_extreme && check->target->generation > 3),
          "reduce_op must be add or, from NeuronCore-v4, max, min, abs_max or abs_min");
}

static void check_reduced_dims(const BirCheck *check, int dims) {
  const AccessPattern *data = isa_input(isa_of(check), 0);
  require(check, data && dims >= 0 && dims < data->rank,
          "dims must count trailing free dimensions of the input tile");
}

static void check_reduce(const BirCheck *check) {
  const IsaInstruction *isa = isa_of(check);
  AluOp op = isa->attributes.reduce.op;
  if (isa->opcode == OPCODE_TENSOR_REDUCE)
    check_reduced_dims(check, isa->attributes.reduce.dims);
  else
    require(check, op == ALU_ADD || op == ALU_MAX || op == ALU_BITWISE_OR || op == ALU_BITWISE_AND,
            "only add, max, bitwise_or and bitwise_and reduce across partitions");
  require(check, alu_info(op)->can_reduce, "this operator cannot reduce");
  if (is_bitwise(op))
    check_bitwise_types(check);
}

static void check_conversion(const BirCheck *check) {
  const IsaInstruction *isa = isa_of(check);
  DType from = input_type(isa, 0), to = output_type(isa);
  if (from != to && !(target_has_type(check->target, from) && target_has_type(check->target, to)))
    bir_fail(check, NCC_BIR_TYPE, "%s cannot convert %s to %s", check->target->name,
             dtype_name(from), dtype_name(to));
}

static void check_copy(const BirCheck *check) {
  check_conversion(check);
  require(check, isa_of(check)->engine != ENGINE_SCALAR || check->target->generation > 2,
          "the Scalar engine copies only through an activation on this chip");
}

static void check_predicated_copy(const BirCheck *check) {
  const IsaInstruction *isa = isa_of(check);
  require(check, !isa_input(isa, 0) || input_type(isa, 0) == output_type(isa),
          "src and dst must have one type");
  require(check, dtype_bytes(input_type(isa, 1)) <= 4, "the predicate has at most 32 bits");
}

static void check_affine_select(const BirCheck *check) {
  check_conversion(check);
  require(check, alu_info(isa_of(check)->attributes.index.compare)->kind == ALU_COMPARISON,
          "compare_op must be a comparison");
}

static void check_same_type(const BirCheck *check) {
  require(check, input_type(isa_of(check), 0) == output_type(isa_of(check)),
          "the source and dst must have one type");
}

static void check_cumulative(const BirCheck *check) {
  AluOp op = isa_of(check)->attributes.alu.op1;
  check_two_stages(check);
  require(check, op >= ALU_ADD && op <= ALU_MIN, "op1 must be add, subtract, mult, max or min");
}

static void check_range_select(const BirCheck *check) {
  const AluAttributes *alu = &isa_of(check)->attributes.alu;
  require(check,
          alu_info(alu->op0)->kind == ALU_COMPARISON && alu_info(alu->op1)->kind == ALU_COMPARISON,
          "comp_op0 and comp_op1 must be comparisons");
  check_float_column(check, 1);
  check_float_column(check, 2);
}

static void check_positions(const BirCheck *check) {
  const IsaInstruction *isa = isa_of(check);
  DType dtype = type_among(isa->outs, isa->out_count, isa->opcode == OPCODE_MATCH_REPLACE8);
  require(check, dtype == DTYPE_NONE || dtype == DTYPE_U16 || dtype == DTYPE_U32,
          "positions are uint16 or uint32");
}

static void check_shuffle(const BirCheck *check) {
  const CallAttributes *mask = &isa_of(check)->attributes.call;
  check_same_type(check);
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
  require(check,
          bounds ? bounds == 2 && check->target->generation >= 4
                 : dtype_is_integer(output_type(isa)),
          "it writes integers, or from trn3 on floats between two bounds");
  require(check, isa->engine != ENGINE_GPSIMD || check->target->generation >= 3,
          "GpSimd has a generator only from trn2 on");
}

static void check_quantize(const BirCheck *check) {
  const IsaInstruction *isa = isa_of(check);
  DType src = input_type(isa, 0), dst = output_type(isa);
  require(check, src == DTYPE_BF16 || src == DTYPE_F16, "src must be bfloat16 or float16");
  require(check, dst == DTYPE_F8E4M3FN_X4 || dst == DTYPE_F8E5M2_X4,
          "dst must be float8_e4m3fn_x4 or float8_e5m2_x4");
  require(check, is_scale(type_among(isa->outs, isa->out_count, 1)),
          "dst_scale must be uint8 or float8_e8m0fnu");
}

static void check_local_gather(const BirCheck *check) {
  int run = isa_of(check)->attributes.gather_elements;
  check_same_type(check);
  require(check, input_type(isa_of(check), 1) == DTYPE_U16, "index must be uint16");
  require(check, run >= 1 && run <= 32 && (run & (run - 1)) == 0,
          "num_elem_per_idx must be 1, 2, 4, 8, 16 or 32");
}

static void check_top_k(const BirCheck *check) {
  const IsaInstruction *isa = isa_of(check);
  require(check, input_type(isa, 0) == DTYPE_BF16 && isa_output(isa, 0)->dtype == DTYPE_BF16,
          "src and val_dst must be bfloat16");
  require(check, isa_output(isa, 1)->dtype == DTYPE_U32, "idx_dst must be uint32");
  require(check, isa->attributes.list_length >= 8 && isa->attributes.list_length <= UINT16_MAX,
          "n must be from 8 to 65535");
}

static void check_dma_transpose(const BirCheck *check) {
  check_same_type(check);
  require(check, isa_input(isa_of(check), 0)->rank >= 2,
          "src must have two dimensions to exchange");
}

static void check_dma_compute(const BirCheck *check) {
  const IsaInstruction *isa = isa_of(check);
  int scales = isa->attributes.call.argument_count;
  require(check, scales == 0 || scales == isa->in_count,
          "there is a scale for each source, or none");
}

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
  if (attributes->routine == ROUTINE_REDUCE) {
    check_reduced_dims(check, attributes->dims);
    require(check, routine_info(attributes->combiner)->inputs == 2,
            "the combiner must be a routine of two inputs");
  }
  require(check, attributes->routine != ROUTINE_ARGSORT || isa_input(isa, 0),
          "argsort takes a tile of keys");
}

static void check_indirect(const BirCheck *check) {
  int64_t stride = isa_of(check)->attributes.index_stride;
  check_conversion(check);
  require(check, stride >= -MAX_STEP && stride <= MAX_STEP, "index_stride is too large");
}

static void check_register(const BirCheck *check) {
  const IsaInstruction *isa = isa_of(check);
  const RegisterAttributes *attributes = &isa->attributes.reg;
  require(check, attributes->reg >= 0 && attributes->reg < REGISTER_COUNT,
          "a sequencer has registers 0 to 63");
  require(check, isa->opcode != OPCODE_REGISTER_ALU || attributes->value, "value is missing");
}

static void (*const OPCODE_RULES[OPCODE_COUNT])(const BirCheck *) = {
    [OPCODE_MATMUL] = check_matmul,
    [OPCODE_ACTIVATION] = check_activation,
    [OPCODE_TENSOR_TENSOR] = check_tensor_tensor,
    [OPCODE_TENSOR_SCALAR] = check_two_stages,
    [OPCODE_SCALAR_TENSOR_TENSOR] = check_two_stages,
    [OPCODE_TENSOR_TENSOR_SCAN] = check_two_stages,
    [OPCODE_TENSOR_REDUCE] = check_reduce,
    [OPCODE_PARTITION_REDUCE] = check_reduce,
    [OPCODE_TENSOR_COPY] = check_copy,
    [OPCODE_COPY_PREDICATED] = check_predicated_copy,
    [OPCODE_AFFINE_SELECT] = check_affine_select,
    [OPCODE_STREAM_TRANSPOSE] = check_same_type,
    [OPCODE_MATMUL_MX] = check_matmul,
    [OPCODE_MATMUL_SPARSE] = check_matmul,
    [OPCODE_TENSOR_SCALAR_CUMULATIVE] = check_cumulative,
    [OPCODE_RANGE_SELECT] = check_range_select,
    [OPCODE_FIND_INDEX8] = check_positions,
    [OPCODE_MATCH_REPLACE8] = check_positions,
    [OPCODE_STREAM_SHUFFLE] = check_shuffle,
    [OPCODE_DROPOUT] = check_same_type,
    [OPCODE_RANDOM] = check_random,
    [OPCODE_QUANTIZE_MX] = check_quantize,
    [OPCODE_TOP_K] = check_top_k,
    [OPCODE_LOCAL_GATHER] = check_local_gather,
    [OPCODE_GATHER] = check_same_type,
    [OPCODE_DMA_TRANSPOSE] = check_dma_transpose,
    [OPCODE_DMA_COMPUTE] = check_dma_compute,
    [OPCODE_ROUTINE] = check_routine,
    [OPCODE_DMA_COPY] = check_conversion,
    [OPCODE_INDIRECT_LOAD] = check_indirect,
    [OPCODE_INDIRECT_SAVE] = check_indirect,
    [OPCODE_REGISTER_LOAD] = check_register,
    [OPCODE_REGISTER_ALU] = check_register,
    [OPCODE_CORE_ID] = check_register,
    [OPCODE_COLLECTIVE] = bir_check_exchange,
    [OPCODE_SEND] = bir_check_exchange,
    [OPCODE_RECEIVE] = bir_check_exchange,
    [OPCODE_CORE_BARRIER] = bir_check_exchange,
};

void bir_check_form(const BirCheck *check) {
  const IsaInstruction *isa = isa_of(check);
  require(check, (unsigned)isa->opcode < OPCODE_COUNT && (unsigned)isa->engine < ENGINE_COUNT,
          "its opcode or engine is unknown");
  const OpcodeInfo *info = opcode_info(isa->opcode);
  require(check, info->engines >> isa->engine & 1, "that engine does not have this instruction");
  if (check->target->generation < info->first_generation)
    bir_fail(check, NCC_BIR_FORM, "%s does not have this instruction; it needs NeuronCore-v%d",
             check->target->name, info->first_generation);
  require(check, isa->engine != ENGINE_DMA || (isa->queue >= 0 && isa->queue < DMA_QUEUE_COUNT),
          "a core has DMA queues 0 to 15");
  check_operands(check, info->ins, isa->ins, isa->in_count);
  check_operands(check, info->outs, isa->outs, isa->out_count);
  check_attributes(check);
  check_one_input_in_psum(check);
  if (OPCODE_RULES[isa->opcode])
    OPCODE_RULES[isa->opcode](check);
}
