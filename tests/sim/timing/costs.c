// Each instruction against its published formula.
#include "support/cost.h"
#include "tests/sim/timing/script.h"

#define S MEMORY_SBUF
#define Q MEMORY_PSUM
#define H MEMORY_HBM

typedef struct Formula {
  const char *target;
  Opcode opcode;
  Engine engine;
  AluOp op;
  DType dtype;
  MemorySpace first_input;
  int64_t elements;
  double cycles;
} Formula;

static const Formula FORMULAS[] = {
    {"trn1", OPCODE_TENSOR_COPY, ENGINE_VECTOR, 0, DTYPE_F32, S, 500, 500},
    {"trn1", OPCODE_TENSOR_COPY, ENGINE_VECTOR, 0, DTYPE_F32, S, 1, 64},
    {"trn1", OPCODE_TENSOR_COPY, ENGINE_VECTOR, 0, DTYPE_BF16, S, 512, 512},
    {"trn2", OPCODE_TENSOR_COPY, ENGINE_VECTOR, 0, DTYPE_BF16, S, 512, 128},
    {"trn2", OPCODE_TENSOR_COPY, ENGINE_VECTOR, 0, DTYPE_BF16, Q, 512, 256},
    {"trn2", OPCODE_TENSOR_COPY, ENGINE_SCALAR, 0, DTYPE_BF16, S, 512, 512},
    {"trn3", OPCODE_TENSOR_COPY, ENGINE_SCALAR, 0, DTYPE_BF16, S, 512, 256},
    {"trn1", OPCODE_TENSOR_COPY, ENGINE_GPSIMD, 0, DTYPE_F32, S, 512, 150 + 512},
    {"trn1", OPCODE_TENSOR_TENSOR, ENGINE_VECTOR, ALU_ADD, DTYPE_F32, S, 512, 1024},
    {"trn1", OPCODE_TENSOR_TENSOR, ENGINE_VECTOR, ALU_ADD, DTYPE_F32, Q, 512, 512},
    {"trn1", OPCODE_TENSOR_TENSOR, ENGINE_VECTOR, ALU_ADD, DTYPE_BF16, S, 512, 512},
    {"trn1", OPCODE_TENSOR_TENSOR, ENGINE_VECTOR, ALU_MAX, DTYPE_BF16, S, 512, 1024},
    {"trn2", OPCODE_TENSOR_TENSOR, ENGINE_VECTOR, ALU_MAX, DTYPE_F16, S, 512, 512},
    {"trn1", OPCODE_TENSOR_SCALAR, ENGINE_VECTOR, ALU_ADD, DTYPE_F32, S, 512, 512},
    {"trn2", OPCODE_TENSOR_SCALAR, ENGINE_VECTOR, ALU_ADD, DTYPE_BF16, S, 512, 128},
    {"trn1", OPCODE_SCALAR_TENSOR_TENSOR, ENGINE_VECTOR, ALU_ADD, DTYPE_BF16, S, 512, 1024},
    {"trn1", OPCODE_SCALAR_TENSOR_TENSOR, ENGINE_VECTOR, ALU_SUBTRACT, DTYPE_BF16, S, 512, 512},
    {"trn1", OPCODE_SCALAR_TENSOR_TENSOR, ENGINE_VECTOR, ALU_SUBTRACT, DTYPE_BF16, S, 511, 1022},
    {"trn1", OPCODE_TENSOR_TENSOR_SCAN, ENGINE_VECTOR, ALU_ADD, DTYPE_F32, S, 512, 1024},
    {"trn1", OPCODE_RECIPROCAL, ENGINE_VECTOR, 0, DTYPE_F32, S, 100, 800},
    {"trn1", OPCODE_STREAM_TRANSPOSE, ENGINE_VECTOR, 0, DTYPE_F32, S, 128, 128},
    {"trn1", OPCODE_ACTIVATION, ENGINE_SCALAR, 0, DTYPE_F32, Q, 512, 512},
    {"trn1", OPCODE_ACTIVATION, ENGINE_SCALAR, 0, DTYPE_F32, S, 2, 64},
    {"trn1", OPCODE_IOTA, ENGINE_GPSIMD, 0, DTYPE_I32, S, 100, 250},
};

static double cycles_of_last(Script *s) {
  EXPECT_CODE(s, estimate, "ok");
  const SimSlice *slice = &s->slices.items[s->slices.count - 1];
  return (slice->end_ns - slice->start_ns - slice->table_load_ns) *
         engine_ghz(&s->target, slice->engine);
}

Test(costs, elementwise_instructions_follow_their_formulas) {
  for (const Formula *f = FORMULAS; f < FORMULAS + COUNT_OF(FORMULAS); f++) {
    Script *s = script(f->target);
    IsaOperand ins[ISA_MAX_INS + 1];
    int count = 0;
    for (const OperandSlot *slot = opcode_info(f->opcode)->ins;
         slot->name && !(slot->places & OR_ABSENT); slot++, count++)
      ins[count] = slot->shape == SHAPE_COLUMN
                       ? immediate(1)
                       : fresh(s, count ? S : f->first_input, f->dtype, 128, f->elements);
    ins[count].kind = (OperandKind)-1;
    BirInstruction *instruction =
        emit_list(s, f->opcode, f->engine, fresh(s, S, f->dtype, 128, f->elements), ins);
    if (f->op)
      instruction->isa.attributes.alu = (AluAttributes){f->op, ALU_MULTIPLY};
    cr_expect_float_eq(cycles_of_last(s), f->cycles, 1e-6, "row %d takes %g", (int)(f - FORMULAS),
                       cycles_of_last(s));
  }
}

Test(costs, reductions) {
  Script *s = script("trn1");
  IsaOperand half = fresh(s, S, DTYPE_BF16, 128, 1000);
  EMIT(s, TENSOR_REDUCE, VECTOR, fresh(s, S, DTYPE_F32, 128, 1), half)->isa.attributes.reduce =
      (ReduceAttributes){ALU_ADD, 1};
  EXPECT_NEAR(cycles_of_last(s), 1000);
  EMIT(s, TENSOR_REDUCE, VECTOR, fresh(s, S, DTYPE_BF16, 128, 1), half)->isa.attributes.reduce =
      (ReduceAttributes){ALU_MAX, 1};
  EXPECT_NEAR(cycles_of_last(s), 500);
  s = script("trn1");
  EMIT(s, PARTITION_REDUCE, GPSIMD, fresh(s, S, DTYPE_F32, 1, 100),
       fresh(s, S, DTYPE_F32, 128, 100))
      ->isa.attributes.reduce.op = ALU_ADD;
  EXPECT_NEAR(cycles_of_last(s), 150 + 9 * 100);
}

Test(costs, fills_and_selections) {
  Script *s = script("trn1");
  IsaOperand half = fresh(s, S, DTYPE_BF16, 128, 1000);
  fill(s, ENGINE_VECTOR, half, 0);
  EXPECT_NEAR(cycles_of_last(s), 500);
  fill(s, ENGINE_VECTOR, half, 1);
  EXPECT_NEAR(cycles_of_last(s), 1000);
  EMIT(s, COPY_PREDICATED, VECTOR, half, half, fresh(s, S, DTYPE_U8, 128, 1000));
  EXPECT_NEAR(cycles_of_last(s), 2000);
  s = script("trn1");
  half = fresh(s, S, DTYPE_BF16, 128, 1000);
  EMIT(s, AFFINE_SELECT, GPSIMD, half, half, immediate(0))->isa.attributes.index.compare = ALU_LESS;
  EXPECT_NEAR(cycles_of_last(s), 1150);
}

Test(costs, routines_pay_per_element_and_double_for_64_bits) {
  for (int wide = 0; wide < 2; wide++) {
    Script *s = script("trn1");
    IsaOperand x = fresh(s, S, wide ? DTYPE_I64 : DTYPE_I32, 128, 100);
    EMIT(s, ROUTINE, GPSIMD, x, x, x)->isa.attributes.routine.routine = ROUTINE_DIVIDE;
    EXPECT_NEAR(cycles_of_last(s), 150 + 1600 * (1 + wide));
  }
}

Test(costs, wide_strides_halve_the_v2_port) {
  Script *s = script("trn1");
  IsaOperand spread = strided(rows(s, tile(s, S, DTYPE_F32, 8000), 128, 1000), 8);
  EMIT(s, ACTIVATION, SCALAR, fresh(s, S, DTYPE_F32, 128, 1000), spread);
  EXPECT_NEAR(cycles_of_last(s), 2000);
}

Test(costs, reading_the_accumulator_adds_an_interval) {
  Script *s = script("trn1");
  IsaOperand x = fresh(s, S, DTYPE_F32, 128, 512);
  IsaInstruction *isa = &EMIT(s, ACTIVATION, SCALAR, x, x)->isa;
  isa->outs[isa->out_count++] = fresh(s, S, DTYPE_F32, 128, 1);
  EXPECT_NEAR(cycles_of_last(s), 512 + 64);
}

static double matmul_interval(DType dtype, int64_t m, int64_t n) {
  Script *s = script("trn1");
  begin_loop(s, number(s, 3));
  EMIT(s, MATMUL, TENSOR, fresh(s, Q, DTYPE_F32, m, n), fresh(s, S, dtype, 128, n),
       fresh(s, S, dtype, 128, m));
  EXPECT_CODE(s, estimate, "ok");
  cr_expect_eq(s->report.flops, m * n * 128 * 2 * 3);
  return (s->slices.items[2].start_ns - s->slices.items[1].start_ns) * s->target.tensor_ghz;
}

Test(costs, matmuls_hide_the_next_stationary_load) {
  EXPECT_NEAR(matmul_interval(DTYPE_BF16, 128, 512), 512 + 14);
  EXPECT_NEAR(matmul_interval(DTYPE_F32, 128, 512), 4 * 512 + 14);
  EXPECT_NEAR(matmul_interval(DTYPE_BF16, 64, 1), 64 + 14);
  EXPECT_NEAR(matmul_interval(DTYPE_BF16, 128, 1), 60 + 128.0 / 4);
}

Test(costs, a_transpose_streams_its_partitions) {
  Script *s = script("trn1");
  EMIT(s, MATMUL, TENSOR, fresh(s, Q, DTYPE_F32, 100, 128), fresh(s, S, DTYPE_BF16, 128, 100))
      ->isa.attributes.matmul.is_transpose = true;
  EXPECT_NEAR(cycles_of_last(s), 128 + 14);
}

static double transfer_ns(Script *s, IsaOperand to, IsaOperand from) {
  dma(s, 0, to, from);
  EXPECT_CODE(s, estimate, "ok");
  const SimSlice *slice = &s->slices.items[s->slices.count - 1];
  return slice->end_ns - slice->start_ns;
}

Test(costs, a_dma_engine_takes_eight_partitions) {
  Script *s = script("trn2");
  double row_ns = 1 + 4096 / 23.0;
  EXPECT_NEAR(transfer_ns(s, fresh(s, S, DTYPE_F32, 128, 1024), fresh(s, H, DTYPE_F32, 128, 1024)),
              8 * row_ns);
  EXPECT_NEAR(s->report.busy_ns[ENGINE_DMA], 8 * row_ns);
  EXPECT_NEAR(s->slices.items[0].start_ns, 495 + 128 + 1000);
  EXPECT_NEAR(transfer_ns(s, fresh(s, H, DTYPE_F32, 4, 1024), fresh(s, S, DTYPE_F32, 4, 1024)),
              4 * row_ns);
  cr_expect_eq(s->report.hbm_read_bytes, 128L * 4096);
  cr_expect_eq(s->report.hbm_write_bytes, 4L * 4096);
}

Test(costs, each_contiguous_run_is_a_descriptor) {
  Script *s = script("trn1");
  IsaOperand transposed = strided(fresh(s, H, DTYPE_F32, 128, 128), 128);
  transposed.access.dims[0].step = 1;
  EXPECT_NEAR(transfer_ns(s, fresh(s, S, DTYPE_F32, 128, 128), transposed), 8 * 128 * 7);
}

Test(costs, short_runs_at_a_large_power_of_two_stride_crowd_into_few_channels) {
  Script *s = script("trn1");
  IsaOperand from = rows(s, tile(s, H, DTYPE_U8, 128L * 17000), 128, 1024);
  from.access.dims[0].step = 16384;
  EXPECT_NEAR(transfer_ns(s, fresh(s, S, DTYPE_U8, 128, 1024), from), 128 * 1024 / (2 * 55.0));
  from.access.dims[0].step = 16384 + 256;
  EXPECT_NEAR(transfer_ns(s, fresh(s, S, DTYPE_U8, 128, 1024), from), 8 * (1 + 1024 / 18.1));
}
