#include "bircodegen/bir/errors.h"
#include "sim/errors.h"
#include "tests/sim/timing/script.h"

enum { LOADED, COMPUTED, OTHER };

static IsaOperand sbuf(Script *s) { return fresh(s, MEMORY_SBUF, DTYPE_F32, 128, 64); }
static IsaOperand source(Script *s) { return rows(s, input(s, DTYPE_F32, 128L * 64), 128, 64); }

// Loads, doubles and stores; wait 1 or 2 can be left out.
static Script *doubling(int missing_wait) {
  Script *s = script("trn1");
  IsaOperand x = sbuf(s), y = sbuf(s);
  signals(s, dma(s, 0, x, source(s)), LOADED);
  BirInstruction *add = signals(s, EMIT(s, TENSOR_TENSOR, VECTOR, y, x, x), COMPUTED);
  add->isa.attributes.alu.op0 = ALU_ADD;
  BirInstruction *store = dma(s, 1, rows(s, output(s, DTYPE_F32, 128L * 64), 128, 64), y);
  if (missing_wait != 1)
    waits(s, add, LOADED, 16);
  if (missing_wait != 2)
    waits(s, store, COMPUTED, 1);
  return s;
}

static float result(const Script *s, int index) { return ((float *)s->outputs[0].data)[index]; }

Test(hazards, a_synchronised_program_passes) {
  Script *s = doubling(0);
  EXPECT_CODE(s, check, "ok");
  cr_expect_eq(result(s, 1000), 2000);
}

Test(hazards, a_missing_wait_gives_a_wrong_answer_and_is_caught) {
  for (int missing = 1; missing <= 2; missing++) {
    Script *s = doubling(missing);
    EXPECT_CODE(s, run, "ok");
    cr_expect_neq(result(s, 1000), 2000);
    EXPECT_CODE(s, check, NCC_UNWRITTEN);
  }
}

Test(hazards, a_race_is_caught_even_when_the_timing_is_lucky) {
  Script *s = script("trn1");
  IsaOperand x = sbuf(s);
  fill(s, ENGINE_VECTOR, x, 7);
  dma(s, 0, rows(s, output(s, DTYPE_F32, 128L * 64), 128, 64), x);
  EXPECT_CODE(s, run, "ok");
  cr_expect_eq(result(s, 0), 7);
  EXPECT_CODE(s, check, NCC_RACE);
  EXPECT_MESSAGE(s,
                 "I-1 (DMACopy on queue 0): it reads byte 0 of t0 (SBUF partition 0), which I-0");
}

Test(hazards, a_write_must_wait_for_every_reader) {
  Script *s = script("trn2");
  IsaOperand x = sbuf(s);
  signals(s, fill(s, ENGINE_VECTOR, x, 1), LOADED);
  signals(s, waits(s, EMIT(s, ACTIVATION, SCALAR, sbuf(s), x), LOADED, 1), COMPUTED);
  signals(s, waits(s, EMIT(s, TENSOR_COPY, GPSIMD, sbuf(s), x), LOADED, 1), OTHER);
  BirInstruction *reuse = waits(s, fill(s, ENGINE_VECTOR, x, 2), COMPUTED, 1);
  EXPECT_CODE(s, check, NCC_RACE);
  waits(s, reuse, OTHER, 1);
  EXPECT_CODE(s, check, "ok");
}

Test(hazards, two_live_buffers_may_not_overlap) {
  Script *s = script("trn1");
  IsaOperand x = sbuf(s), y = sbuf(s);
  fill(s, ENGINE_VECTOR, x, 1);
  fill(s, ENGINE_VECTOR, y, 2);
  EMIT(s, TENSOR_COPY, VECTOR, sbuf(s), x);
  EXPECT_CODE(s, check, "ok");
  s->module.allocations.items[y.access.tensor].address -= 4;
  EXPECT_CODE(s, check, NCC_OVERWRITTEN);
  EXPECT_MESSAGE(s, "byte 252 of t0");
}

Test(hazards, transfers_of_one_queue_are_unordered_without_a_wait) {
  Script *s = script("trn1");
  IsaOperand x = sbuf(s);
  signals(s, dma(s, 0, x, source(s)), LOADED);
  BirInstruction *second = dma(s, 0, sbuf(s), x);
  EXPECT_CODE(s, check, NCC_RACE);
  waits(s, second, LOADED, 16);
  EXPECT_CODE(s, check, "ok");
}

Test(hazards, a_complete_transfer_implies_the_earlier_ones_of_its_queue) {
  for (int queue = 0; queue < 2; queue++) {
    Script *s = script("trn1");
    IsaOperand x = sbuf(s);
    dma(s, 0, x, source(s));
    signals(s, dma(s, queue, sbuf(s), source(s)), LOADED);
    waits(s, EMIT(s, TENSOR_COPY, VECTOR, x, x), LOADED, 16);
    EXPECT_CODE(s, check, queue ? NCC_RACE : "ok");
  }
}

// With two transfers in flight, fifteen engines can add 30 while the last has finished neither.
Test(hazards, a_shared_semaphore_can_count_parts_of_two_transfers) {
  static const struct {
    int64_t threshold;
    const char *code;
  } cases[] = {{16, NCC_RACE}, {30, NCC_RACE}, {31, "ok"}, {32, "ok"}};
  for (int i = 0; i < COUNT_OF(cases); i++) {
    Script *s = script("trn1");
    IsaOperand x = sbuf(s);
    signals(s, dma(s, 0, x, source(s)), LOADED);
    signals(s, dma(s, 0, sbuf(s), source(s)), LOADED);
    waits(s, EMIT(s, TENSOR_COPY, VECTOR, x, x), LOADED, cases[i].threshold);
    EXPECT_CODE(s, check, cases[i].code);
  }
}

Test(hazards, a_late_signal_that_could_have_come_first_is_caught) {
  Script *s = script("trn2");
  IsaOperand x = sbuf(s);
  signals(s, fill(s, ENGINE_VECTOR, x, 1), COMPUTED);
  waits(s, EMIT(s, ACTIVATION, SCALAR, x, x), COMPUTED, 1);
  signals(s, dma(s, 0, sbuf(s), source(s)), LOADED);
  signals(s, waits(s, fill(s, ENGINE_GPSIMD, sbuf(s), 1), LOADED, 16), COMPUTED);
  EXPECT_CODE(s, check, NCC_AMBIGUOUS_WAIT);
}

Test(hazards, rotating_buffers_need_a_semaphore_each) {
  for (int64_t semaphores = 1; semaphores <= 2; semaphores++) {
    Script *s = script("trn1");
    Context *c = s->context;
    IsaOperand x = rows(s, tile(s, MEMORY_SBUF, DTYPE_F32, 128), 128, 64);
    const AffineExpr *i = begin_loop(s, number(s, 50));
    x.access.offset = affine_scale(c, affine_modulo(c, i, 2), 64);
    const AffineExpr *loaded = affine_offset(c, affine_modulo(c, i, semaphores), 10);
    BirInstruction *load = dma(s, 0, x, source(s));
    PUSH(c, load->waits, (BirWait){number(s, COMPUTED), affine_offset(c, i, -1)});
    load->update = (BirUpdate){loaded, number(s, 1)};
    BirInstruction *use = signals(s, EMIT(s, TENSOR_COPY, VECTOR, sbuf(s), x), COMPUTED);
    PUSH(c, use->waits,
         (BirWait){loaded,
                   affine_offset(c, affine_scale(c, affine_floor_div(c, i, semaphores), 16), 16)});
    EXPECT_CODE(s, check, semaphores == 2 ? "ok" : NCC_RACE);
  }
}

Test(hazards, interleaved_elements_and_other_partitions_do_not_conflict) {
  static const struct {
    int64_t partition, offset;
    const char *code;
  } cases[] = {{0, 1, "ok"}, {64, 0, "ok"}, {0, 2, NCC_RACE}, {0, 126, NCC_RACE}, {0, 128, "ok"}};
  for (int i = 0; i < COUNT_OF(cases); i++) {
    Script *s = script("trn2");
    IsaOperand evens = strided(rows(s, tile(s, MEMORY_SBUF, DTYPE_U8, 256), 64, 64), 2);
    fill(s, ENGINE_VECTOR, evens, 1);
    fill(s, ENGINE_GPSIMD, shifted(s, evens, cases[i].partition, cases[i].offset), 2);
    EXPECT_CODE(s, check, cases[i].code);
  }
}

Test(hazards, a_partly_written_tile_or_output_is_caught) {
  Script *s = script("trn1");
  IsaOperand x = sbuf(s);
  fill(s, ENGINE_VECTOR, rows(s, x.access.tensor, 127, 64), 1);
  EMIT(s, TENSOR_COPY, VECTOR, x, x);
  EXPECT_CODE(s, check, NCC_UNWRITTEN);
  EXPECT_MESSAGE(s, "partition 127");
  s = script("trn1");
  dma(s, 0, rows(s, output(s, DTYPE_F32, 100), 1, 99), rows(s, input(s, DTYPE_F32, 99), 1, 99));
  EXPECT_CODE(s, check, NCC_UNWRITTEN);
  EXPECT_MESSAGE(s, "byte 396 of the output");
}

Test(hazards, a_matmul_adds_only_to_a_matmul) {
  for (int v4 = 0; v4 < 2; v4++) {
    Script *s = script(v4 ? "trn3" : "trn1");
    IsaOperand x = sbuf(s), sum = fresh(s, MEMORY_PSUM, DTYPE_F32, 64, 64);
    fill(s, ENGINE_VECTOR, x, 1);
    signals(s, fill(s, ENGINE_VECTOR, sum, 0), COMPUTED);
    waits(s, EMIT(s, MATMUL, TENSOR, sum, x, x), COMPUTED, 1)->isa.attributes.matmul.accumulate =
        number(s, 1);
    EXPECT_CODE(s, check, v4 ? "ok" : NCC_UNWRITTEN);
  }
}

// Scatters rows first .. first + 3 of a table while another queue writes row 6.
static Script *scatter(int64_t first) {
  Script *s = script("trn1");
  IsaOperand indices = fresh(s, MEMORY_SBUF, DTYPE_I32, 4, 1),
             data = fresh(s, MEMORY_SBUF, DTYPE_F32, 4, 16);
  IsaOperand row = rows(s, tile(s, MEMORY_HBM, DTYPE_F32, 10L * 16), 1, 16);
  int numbers = input(s, DTYPE_I32, 64);
  dma(s, 0, data, rows(s, numbers, 4, 16));
  signals(s, dma(s, 0, indices, shifted(s, rows(s, numbers, 4, 1), 0, first)), LOADED);
  waits(s, EMIT(s, INDIRECT_SAVE, DMA, row, data, indices), LOADED, 16)
      ->isa.attributes.index_stride = 16;
  dma(s, 1, shifted(s, row, 0, 6L * 16), rows(s, numbers, 1, 16));
  return s;
}

Test(hazards, indirect_rows_are_followed_exactly) {
  Script *s = scatter(2);
  EXPECT_CODE(s, check, "ok");
  s = scatter(3);
  EXPECT_CODE(s, check, NCC_RACE);
  s = scatter(7);
  EXPECT_CODE(s, check, NCC_BIR_OUT_OF_RANGE);
  cr_expect_str_neq(run(s), "ok");
}
