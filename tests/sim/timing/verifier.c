// Instructions that break a limit of the hardware.
#include "bircodegen/bir/errors.h"
#include "tests/sim/timing/script.h"

static IsaOperand sbuf(Script *s, int64_t p, int64_t n) {
  return fresh(s, MEMORY_SBUF, DTYPE_F32, p, n);
}
static IsaOperand psum(Script *s, int64_t p, int64_t n) {
  return fresh(s, MEMORY_PSUM, DTYPE_F32, p, n);
}

Test(verifier, matmul_sizes) {
  static const struct {
    const char *target;
    int64_t k, m, n;
    const char *code;
  } cases[] = {{"trn1", 128, 128, 512, "ok"},
               {"trn1", 129, 128, 512, NCC_BIR_LIMIT},
               {"trn1", 128, 129, 512, NCC_BIR_LIMIT},
               {"trn1", 128, 128, 513, NCC_BIR_LIMIT},
               {"trn3", 128, 128, 4096, "ok"}};
  for (int i = 0; i < COUNT_OF(cases); i++) {
    Script *s = script(cases[i].target);
    EMIT(s, MATMUL, TENSOR, psum(s, cases[i].m, cases[i].n), sbuf(s, cases[i].k, cases[i].n),
         sbuf(s, cases[i].k, cases[i].m));
    EXPECT_CODE(s, estimate, cases[i].code);
  }
}

Test(verifier, a_matmul_stays_in_one_bank) {
  Script *s = script("trn1");
  IsaOperand dst = rows(s, tile(s, MEMORY_PSUM, DTYPE_F32, 1024), 8, 512);
  dst.access.offset = affine_scale(s->context, begin_loop(s, number(s, 2)), 256);
  EMIT(s, MATMUL, TENSOR, dst, sbuf(s, 8, 512), sbuf(s, 8, 8));
  EXPECT_CODE(s, estimate, NCC_BIR_LIMIT);
  EXPECT_MESSAGE(s, "I-1 (Matmult on Tensor): dst covers PSUM bytes 1024 to 3071");
  cr_expect_eq(context_error(s->context)->location.line, 101);
}

Test(verifier, a_matmul_that_rotates_through_banks_keeps_its_place_in_them) {
  for (int64_t first = 0; first < 2; first++) {
    Script *s = script("trn1");
    IsaOperand dst = rows(s, tile(s, MEMORY_PSUM, DTYPE_F32, 2048), 8, 512);
    dst.access.offset =
        affine_add_scaled(s->context, number(s, first), begin_loop(s, number(s, 3)), 512);
    EMIT(s, MATMUL, TENSOR, dst, sbuf(s, 8, 512), sbuf(s, 8, 8));
    EXPECT_CODE(s, estimate, first ? NCC_BIR_LIMIT : "ok");
  }
}

Test(verifier, a_sliding_tile_is_stopped_at_the_end_of_its_allocation) {
  Script *s = script("trn1");
  IsaOperand to = rows(s, tile(s, MEMORY_SBUF, DTYPE_F32, 10), 8, 8);
  to.access.offset = begin_loop(s, number(s, 5));
  fill(s, ENGINE_VECTOR, to, 1);
  EXPECT_CODE(s, estimate, NCC_BIR_OUT_OF_RANGE);
  cr_expect_eq(s->slices.count, 3);
}

Test(verifier, matmul_types) {
  static const DType pairs[][2] = {
      {DTYPE_F32, DTYPE_BF16}, {DTYPE_I8, DTYPE_I8}, {DTYPE_F8E4M3FN, DTYPE_F8E4M3FN}};
  for (int i = 0; i < COUNT_OF(pairs); i++) {
    Script *s = script("trn2");
    EMIT(s, MATMUL, TENSOR, psum(s, 8, 8), fresh(s, MEMORY_SBUF, pairs[i][0], 8, 8),
         fresh(s, MEMORY_SBUF, pairs[i][1], 8, 8));
    EXPECT_CODE(s, estimate, NCC_BIR_TYPE);
  }
}

Test(verifier, memories) {
  Script *s = script("trn1");
  dma(s, 0, sbuf(s, 8, 8), psum(s, 8, 8));
  EXPECT_CODE(s, estimate, NCC_BIR_MEMORY);
  EXPECT_MESSAGE(s, "is in PSUM, but must be in HBM or SBUF");
  s = script("trn1");
  fill(s, ENGINE_GPSIMD, psum(s, 8, 8), 0);
  EXPECT_CODE(s, estimate, NCC_BIR_MEMORY);
  s = script("trn1");
  EMIT(s, TENSOR_TENSOR, VECTOR, sbuf(s, 8, 8), psum(s, 8, 8), psum(s, 8, 8));
  EXPECT_CODE(s, estimate, NCC_BIR_MEMORY);
}

Test(verifier, capacity_depends_on_the_target) {
  for (int v3 = 0; v3 < 2; v3++) {
    Script *s = script(v3 ? "trn2" : "trn1");
    tile(s, MEMORY_SBUF, DTYPE_U8, 192 * 1024 + 1);
    EXPECT_CODE(s, estimate, v3 ? "ok" : NCC_BIR_CAPACITY);
  }
}

Test(verifier, first_partitions) {
  static const struct {
    int64_t first, count;
    const char *code;
  } cases[] = {{96, 32, "ok"},
               {64, 64, "ok"},
               {32, 33, NCC_BIR_LIMIT},
               {1, 1, NCC_BIR_LIMIT},
               {64, 65, NCC_BIR_OUT_OF_RANGE}};
  for (int i = 0; i < COUNT_OF(cases); i++) {
    Script *s = script("trn1");
    fill(s, ENGINE_VECTOR, shifted(s, sbuf(s, cases[i].count, 8), cases[i].first, 0), 0);
    EXPECT_CODE(s, estimate, cases[i].code);
  }
}

Test(verifier, patterns_have_sixteen_bit_counts_and_steps) {
  Script *s = script("trn1");
  int bytes = tile(s, MEMORY_SBUF, DTYPE_U8, 100000);
  IsaOperand *to = fill(s, ENGINE_VECTOR, rows(s, bytes, 1, 65536), 0)->isa.outs;
  EXPECT_CODE(s, estimate, NCC_BIR_LIMIT);
  *to = strided(rows(s, bytes, 1, 2), 32768);
  EXPECT_CODE(s, estimate, NCC_BIR_LIMIT);
  *to = strided(*to, 32767);
  EXPECT_CODE(s, estimate, "ok");
  *to = strided(*to, -1);
  EXPECT_CODE(s, estimate, NCC_BIR_OUT_OF_RANGE);
}

Test(verifier, shapes_must_agree_on_every_trip) {
  Script *s = script("trn1");
  IsaOperand from = sbuf(s, 8, 8), to = sbuf(s, 8, 8);
  from.access.dims[1].count = affine_sub(s->context, number(s, 8), begin_loop(s, number(s, 2)));
  EMIT(s, TENSOR_COPY, VECTOR, to, from);
  EXPECT_CODE(s, estimate, NCC_BIR_SHAPE);
  cr_expect_eq(s->slices.count, 1);
}

Test(verifier, an_edge_tile_that_ranges_cannot_prove_is_accepted) {
  Script *s = script("trn1");
  IsaOperand to = sbuf(s, 8, 1000);
  to.access.offset = affine_scale(s->context, begin_loop(s, number(s, 2)), 512);
  to.access.dims[1].count = affine_min(s->context, number(s, 512),
                                       affine_sub(s->context, number(s, 1000), to.access.offset));
  fill(s, ENGINE_VECTOR, to, 1);
  EXPECT_CODE(s, estimate, "ok");
  EXPECT_NEAR(s->report.busy_ns[ENGINE_VECTOR], 1000 / 1.12);
}

Test(verifier, operators_belong_to_their_engines_and_types) {
  Script *s = script("trn1");
  IsaOperand x = sbuf(s, 8, 8);
  IsaInstruction *isa = &EMIT(s, TENSOR_TENSOR, VECTOR, x, x, x)->isa;
  isa->attributes.alu.op0 = ALU_POWER;
  EXPECT_CODE(s, estimate, NCC_BIR_FORM);
  isa->engine = ENGINE_GPSIMD;
  EXPECT_CODE(s, estimate, "ok");
  isa->attributes.alu.op0 = ALU_BITWISE_AND;
  EXPECT_CODE(s, estimate, NCC_BIR_TYPE);
  isa->engine = ENGINE_TENSOR;
  EXPECT_CODE(s, estimate, NCC_BIR_FORM);
}

Test(verifier, malformed_instructions_are_refused) {
  for (int damage = 0; damage < 8; damage++) {
    Script *s = script("trn1");
    const AffineExpr *closed_axis = begin_loop(s, number(s, 2));
    s->block = &s->module.body;
    BirInstruction *copy = dma(s, 0, sbuf(s, 8, 8), sbuf(s, 8, 8));
    AccessPattern *from = &copy->isa.ins[0].access;
    switch (damage) {
    case 0: from->tensor = 99; break;
    case 1: from->rank = 0; break;
    case 2: from->dims[1].count = NULL; break;
    case 3: from->offset = closed_axis; break;
    case 4: from->dtype = DTYPE_NONE; break;
    case 5: copy->isa.in_count = 0; break;
    case 6: copy->isa.queue = 16; break;
    default: waits(s, copy, 256, 1);
    }
    cr_expect(strncmp(estimate(s), "NCC_EBVF", 8) == 0, "damage %d", damage);
  }
}
