#include "tests/sim/machine/rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/numeric.h"

Rig rig;

void rig_start(const char *target) {
  Context *context = context_create();
  rig = (Rig){context, target_load(context, target), {"test", target, .cores = 1}};
  rig.module.generation = rig.target->generation;
  // Enough work for the threads to start.
  emit(OPCODE_MEMSET, ENGINE_VECTOR, PLAIN, OF(real(0)), OF(sbuf(DTYPE_U8, PARTITIONS, 1 << 14)));
}

void rig_stop(void) { context_destroy(rig.context); }

IsaOperand rig_view(IsaOperand operand, const int64_t *numbers, int count) {
  operand.access.offset = affine_constant(rig.context, numbers[0]);
  operand.access.rank = count / 2;
  for (int d = 0; d < operand.access.rank; d++)
    operand.access.dims[d] =
        (PatternDim){numbers[1 + 2 * d], affine_constant(rig.context, numbers[2 + 2 * d])};
  return operand;
}

IsaOperand rig_tile(MemorySpace space, DType dtype, int rows, int count) {
  int index = rig.module.allocations.count;
  int64_t bytes = (int64_t)(space == MEMORY_HBM ? rows : 1) * count * dtype_bytes(dtype);
  PUSH(rig.context, rig.module.allocations,
       (BirAllocation){context_format(rig.context, "t%d", index),
                       BIR_INTERNAL,
                       dtype,
                       {2, {rows, count}},
                       space,
                       rig.used[space],
                       bytes,
                       rows,
                       .alias = -1});
  rig.used[space] += round_up(bytes, space == MEMORY_PSUM ? rig.target->psum_bank_bytes : 8);
  IsaOperand operand = {OPERAND_ACCESS, .access = {index, dtype}};
  return VIEW(operand, 0, space == MEMORY_HBM ? count : 1, rows, 1, count);
}

static HostArray host_array(IsaOperand operand, BirAllocationKind kind) {
  BirAllocation *allocation = &rig.module.allocations.items[operand.access.tensor];
  allocation->kind = kind;
  return (HostArray){allocation->name, allocation->dtype, allocation->shape,
                     context_alloc(rig.context, allocation->bytes, 1)};
}

IsaOperand rig_input(DType dtype, int rows, int count, const void *elements) {
  IsaOperand operand = rig_tile(MEMORY_HBM, dtype, rows, count);
  HostArray array = host_array(operand, BIR_EXTERNAL_INPUT);
  memcpy(array.data, elements, host_array_bytes(&array));
  PUSH(rig.context, rig.module.inputs, operand.access.tensor);
  PUSH(rig.context, rig.inputs, array);
  return operand;
}

IsaOperand load_bits(DType dtype, int rows, int count, const void *elements) {
  return emit(OPCODE_DMA_COPY, ENGINE_DMA, PLAIN, OF(rig_input(dtype, rows, count, elements)),
              OF(sbuf(dtype, rows, count)));
}

IsaOperand load(DType dtype, int rows, int count, const double *values) {
  char *elements = context_alloc(rig.context, (size_t)rows * count, dtype_bytes(dtype));
  for (int64_t i = 0; i < (int64_t)rows * count; i++)
    scalar_store(scalar_from_double(dtype, values[i]), elements + i * dtype_bytes(dtype));
  return load_bits(dtype, rows, count, elements);
}

IsaOperand real(double value) {
  return (IsaOperand){OPERAND_IMMEDIATE, .immediate = scalar_from_double(DTYPE_F32, value)};
}

IsaOperand integer(DType dtype, int64_t value) {
  return (IsaOperand){OPERAND_IMMEDIATE, .immediate = scalar_from_int(dtype, value)};
}

static IsaOperand *keep(Operands operands, int *count) {
  for (*count = COUNT_OF(operands.items); *count && !operands.items[*count - 1].kind;)
    --*count;
  return context_copy(rig.context, operands.items, *count, sizeof(IsaOperand));
}

static void append(IsaInstruction isa) {
  BirStmt *stmt = NEW(rig.context, BirStmt);
  *stmt = (BirStmt){BIR_INSTRUCTION, rig.module.stmt_count++, .instruction = {isa}};
  PUSH(rig.context, rig.module.body, stmt);
}

IsaOperand emit(Opcode opcode, Engine engine, IsaAttributes attributes, Operands ins,
                Operands outs) {
  IsaInstruction isa = {opcode, engine, .attributes = attributes};
  isa.ins = keep(ins, &isa.in_count);
  isa.outs = keep(outs, &isa.out_count);
  append(isa);
  append((IsaInstruction){OPCODE_ALL_ENGINE_BARRIER, ENGINE_ALL});
  return outs.items[0];
}

HostArray save(IsaOperand operand) {
  const AccessPattern *access = &operand.access;
  DType dtype = access->dtype;
  int rows = (int)access->dims[0].count->constant, count = 1;
  for (int d = 1; d < access->rank; d++)
    count *= (int)access->dims[d].count->constant;
  if (rig.module.allocations.items[access->tensor].space == MEMORY_PSUM)
    operand =
        emit(OPCODE_TENSOR_COPY, ENGINE_VECTOR, PLAIN, OF(operand), OF(sbuf(dtype, rows, count)));
  IsaOperand out = emit(OPCODE_DMA_COPY, ENGINE_DMA, PLAIN, OF(operand),
                        OF(rig_tile(MEMORY_HBM, dtype, rows, count)));
  PUSH(rig.context, rig.module.outputs, out.access.tensor);
  PUSH(rig.context, rig.outputs, host_array(out, BIR_EXTERNAL_OUTPUT));
  return rig.outputs.items[rig.outputs.count - 1];
}

static void verify_and_simulate(Context *context, void *options) {
  bir_verify(context, &rig.module, rig.target);
  simulate(context, &rig.module, rig.target, options);
}

static bool attempt(const char *path, int threads, HostArray *outputs) {
  setenv("TONGA_SIMD", path, true);
  SimOptions options = {true,
                        rig.inputs.items,
                        outputs,
                        .check_hazards = threads == 1,
                        .threads = threads,
                        .hooks = rig.hooks};
  return context_protect(rig.context, verify_and_simulate, &options);
}

// Adds the outputs to the test's file in $TONGA_TEST_RESULTS, for comparing one host with another.
static void record_outputs(void) {
  const char *folder = getenv("TONGA_TEST_RESULTS");
  if (!folder)
    return;
  const struct criterion_test *test = criterion_current_test;
  FILE *file =
      fopen(context_format(rig.context, "%s/%s.%s", folder, test->category, test->name), "ab");
  cr_assert(file);
  for (const HostArray *out = rig.outputs.items; out < rig.outputs.items + rig.outputs.count; out++)
    cr_assert_eq(fwrite(out->data, 1, host_array_bytes(out), file), host_array_bytes(out));
  cr_assert(!fclose(file));
}

void rig_run(void) {
  static const struct {
    const char *path;
    int threads;
  } others[] = {{"avx2", 2}, {"avx512", 3}, {"avx512_bf16", 8}};
  cr_assert(attempt("portable", 1, rig.outputs.items), "%s", context_error(rig.context)->message);
  record_outputs();
  HostArray *again = context_copy(rig.context, rig.outputs.items, rig.outputs.count, sizeof *again);
  for (int run = 0; run < COUNT_OF(others); run++) {
    for (int i = 0; i < rig.outputs.count; i++)
      again[i].data = context_alloc(rig.context, host_array_bytes(&again[i]), 1);
    cr_assert(attempt(others[run].path, others[run].threads, again));
    for (int i = 0; i < rig.outputs.count; i++)
      cr_assert_arr_eq(again[i].data, rig.outputs.items[i].data, host_array_bytes(&again[i]),
                       "output %d differs with %d threads", i, others[run].threads);
  }
}

const char *rig_failure(void) {
  cr_assert(!attempt("portable", 1, rig.outputs.items));
  cr_assert(!attempt("avx512", 2, rig.outputs.items));
  return context_error(rig.context)->code;
}

Scalar element(HostArray array, int64_t index) {
  return scalar_load(array.dtype, (char *)array.data + index * dtype_bytes(array.dtype));
}

double value_at(HostArray array, int64_t index) { return scalar_to_double(element(array, index)); }

void expect_values(HostArray array, const double *expected, int64_t count) {
  cr_assert_eq(shape_elements(&array.shape), count);
  for (int64_t i = 0; i < count; i++) {
    double got = value_at(array, i);
    if (isnan(got) ? !isnan(expected[i])
                   : got != expected[i] || !signbit(got) != !signbit(expected[i]))
      cr_assert_fail("%s %s[%d] is %a, not %a", dtype_name(array.dtype), array.name, (int)i, got,
                     expected[i]);
  }
}

uint32_t random_word(void) {
  rig.random = rig.random * 6364136223846793005 + 1442695040888963407;
  return rig.random >> 32;
}

double *zeros(int64_t count) { return NEW_ARRAY(rig.context, double, count); }

double rounded(DType dtype, double value) {
  return scalar_to_double(scalar_from_double(dtype, value));
}

double *random_values(DType dtype, int64_t count, int spread) {
  double *values = zeros(count);
  for (int64_t i = 0; i < count; i++) {
    int exponent = (int)(random_word() % (2 * spread + 1)) - spread;
    values[i] = rounded(dtype, ldexp((int32_t)random_word(), exponent - 31));
  }
  return values;
}
