#include <string.h>

#include "sim/machine/errors.h"
#include "tests/sim/machine/rig.h"

static void start(void) { rig_start("trn1"); }
TestSuite(machine_movement, .init = start, .fini = rig_stop);

static double *counting(int count) {
  double *values = zeros(count);
  for (int i = 0; i < count; i++)
    values[i] = i;
  return values;
}

static IsaOperand dma(IsaOperand from, IsaOperand to) {
  return emit(OPCODE_DMA_COPY, ENGINE_DMA, PLAIN, OF(from), OF(to));
}

static IsaOperand counting_in_hbm(int rows, int count) {
  return dma(load(DTYPE_F32, rows, count, counting(rows * count)),
             rig_tile(MEMORY_HBM, DTYPE_F32, rows, count));
}

Test(machine_movement, transfers_reshape_reverse_broadcast_and_convert) {
  IsaOperand source = counting_in_hbm(2, 3);
  HostArray reshaped = save(dma(VIEW(source, 5, -1, 3, -3, 2), sbuf(DTYPE_BF16, 2, 3)));
  IsaOperand row = ROW(DTYPE_I8, 7, 8);
  HostArray repeated = save(dma(VIEW(row, 0, 0, 3, 1, 2), sbuf(DTYPE_I8, 2, 3)));
  rig_run();
  EXPECT(reshaped, 5, 2, 4, 1, 3, 0);
  EXPECT(repeated, 7, 8, 7, 8, 7, 8);
}

Test(machine_movement, an_instruction_reads_before_it_writes) {
  enum { COUNT = 5000 };
  double *x = counting(COUNT);
  IsaOperand row = load(DTYPE_F32, 1, COUNT, x);
  HostArray reversed = save(emit(OPCODE_TENSOR_COPY, ENGINE_VECTOR, PLAIN,
                                 OF(VIEW(row, COUNT - 1, 1, 1, -1, COUNT)), OF(row)));
  rig_run();
  for (int i = 0; i < COUNT; i++)
    x[i] = COUNT - 1 - i;
  expect_values(reversed, x, COUNT);
}

Test(machine_movement, indirect_transfers_skip_negative_indices_and_keep_order) {
  IsaOperand table = counting_in_hbm(4, 2), row = VIEW(table, 0, 1, 2);
  IsaOperand rows =
      emit(OPCODE_INDIRECT_LOAD, ENGINE_DMA, WITH(.index_stride = 2),
           OF(row, load(DTYPE_I32, 3, 1, (double[]){3, 0, 2})), OF(sbuf(DTYPE_F32, 3, 2)));
  emit(OPCODE_INDIRECT_SAVE, ENGINE_DMA, WITH(.index_stride = 2),
       OF(rows, load(DTYPE_I32, 3, 1, (double[]){1, -1, 1})), OF(row));
  HostArray gathered = save(rows), scattered = save(table);
  rig_run();
  EXPECT(gathered, 6, 7, 0, 1, 4, 5);
  EXPECT(scattered, 0, 1, 4, 5, 4, 5, 6, 7);
}

Test(machine_movement, an_index_outside_its_tensor_is_an_error) {
  emit(OPCODE_GATHER, ENGINE_GPSIMD, PLAIN, OF(ROW(DTYPE_F32, 1, 2), ROW(DTYPE_U32, 2)),
       OF(sbuf(DTYPE_F32, 1, 1)));
  cr_expect_str_eq(rig_failure(), NCC_INDEX_OUT_OF_RANGE);
}

Test(machine_movement, an_indirect_transfer_cannot_leave_its_tensor) {
  emit(OPCODE_INDIRECT_LOAD, ENGINE_DMA, WITH(.index_stride = 2),
       OF(VIEW(counting_in_hbm(4, 2), 1, 1, 2), ROW(DTYPE_I32, 3)), OF(sbuf(DTYPE_F32, 1, 2)));
  cr_expect_str_eq(rig_failure(), NCC_INDEX_OUT_OF_RANGE);
  cr_expect(strstr(context_error(rig.context)->message, "GenericIndirectLoad"));
}

Test(machine_movement, gathers_within_partitions) {
  IsaOperand data = load(DTYPE_F32, 32, 8, counting(256));
  double indices[32 * 2], expected[32 * 36];
  for (int i = 0; i < 64; i++)
    indices[i] = random_word() % 4;
  HostArray runs =
      save(emit(OPCODE_LOCAL_GATHER, ENGINE_GPSIMD, WITH(.gather_elements = 2),
                OF(data, load(DTYPE_U16, 32, 2, indices)), OF(sbuf(DTYPE_F32, 32, 36))));
  HostArray singles =
      save(emit(OPCODE_GATHER, ENGINE_GPSIMD, PLAIN, OF(data, load(DTYPE_U32, 32, 2, indices)),
                OF(sbuf(DTYPE_F32, 32, 2))));
  rig_run();
  for (int i = 0; i < 32 * 36; i++) {
    int row = i / 36, entry = i % 36 / 2, holder = row / 16 * 16 + entry % 16;
    expected[i] = 8 * row + 2 * indices[2 * holder + entry / 16] + i % 2;
  }
  expect_values(runs, expected, 32 * 36);
  for (int i = 0; i < 64; i++)
    expected[i] = (i & -2) * 4 + indices[i];
  expect_values(singles, expected, 64);
}

Test(machine_movement, a_gather_takes_narrow_elements_without_their_neighbours) {
  IsaOperand indices = ROW(DTYPE_U32, 2, 0, 2, 1);
  HostArray bytes = save(emit(OPCODE_GATHER, ENGINE_GPSIMD, PLAIN,
                              OF(ROW(DTYPE_I8, -1, 5, -7), indices), OF(sbuf(DTYPE_I8, 1, 4))));
  HostArray halves =
      save(emit(OPCODE_GATHER, ENGINE_GPSIMD, PLAIN, OF(ROW(DTYPE_BF16, -1, 0.5, 96), indices),
                OF(sbuf(DTYPE_BF16, 1, 4))));
  rig_run();
  EXPECT(bytes, -7, -1, -7, 5);
  EXPECT(halves, 96, -1, 96, 0.5);
}

Test(machine_movement, blocks_transpose_and_shuffle_in_place) {
  enum { ROWS = 96, COUNT = 64, TOTAL = ROWS * COUNT };
  Scalar mask[32];
  for (int i = 0; i < 32; i++)
    mask[i] = scalar_from_int(DTYPE_I32, i == 5 ? 255 : 31 - i);
  IsaOperand a = load(DTYPE_U16, ROWS, COUNT, counting(TOTAL)),
             b = load(DTYPE_U16, ROWS, COUNT, counting(TOTAL));
  HostArray small = save(emit(OPCODE_STREAM_TRANSPOSE, ENGINE_VECTOR, PLAIN,
                              OF(VIEW(a, 0, 1, 2, 1, 3)), OF(sbuf(DTYPE_U16, 3, 2))));
  HostArray blocks = save(emit(OPCODE_STREAM_TRANSPOSE, ENGINE_VECTOR, PLAIN, OF(a), OF(a)));
  HostArray shuffled = save(
      emit(OPCODE_STREAM_SHUFFLE, ENGINE_VECTOR, WITH(.call = {NULL, 32, mask}), OF(b), OF(b)));
  rig_run();
  EXPECT(small, 0, 64, 1, 65, 2, 66);
  double *transposed = zeros(TOTAL), *moved = zeros(TOTAL);
  for (int i = 0; i < TOTAL; i++) {
    int row = i / COUNT, column = i % COUNT;
    transposed[i] = ((row & -32) + column % 32) * COUNT + (column & -32) + row % 32;
    moved[i] = (row % 32 == 5 ? row : row ^ 31) * COUNT + column;
  }
  expect_values(blocks, transposed, TOTAL);
  expect_values(shuffled, moved, TOTAL);
}

Test(machine_movement, every_transposer_agrees) {
  enum { ROWS = 101, COUNT = 70, TOTAL = ROWS * COUNT };
  IsaOperand tile = load(DTYPE_F32, ROWS, COUNT, counting(TOTAL)),
             out = sbuf(DTYPE_F32, COUNT, ROWS);
  HostArray results[] = {save(emit(OPCODE_MATMUL, ENGINE_TENSOR, WITH(.matmul.is_transpose = true),
                                   OF(tile), OF(rig_tile(MEMORY_PSUM, DTYPE_F32, COUNT, ROWS)))),
                         save(emit(OPCODE_DMA_TRANSPOSE, ENGINE_DMA, PLAIN, OF(tile), OF(out))),
                         save(emit(OPCODE_DMA_TRANSPOSE, ENGINE_DMA, PLAIN,
                                   OF(counting_in_hbm(ROWS, COUNT)), OF(out)))};
  rig_run();
  double *expected = zeros(TOTAL);
  for (int i = 0; i < TOTAL; i++)
    expected[i % COUNT * ROWS + i / COUNT] = i;
  for (int i = 0; i < COUNT_OF(results); i++)
    expect_values(results[i], expected, TOTAL);
}

static HostArray transpose_specials(int *warnings) {
  IsaOperand tile = load(DTYPE_F32, 2, 3, (double[]){INFINITY, -0.0, 1, 2, 3, NAN});
  HostArray result = save(emit(OPCODE_MATMUL, ENGINE_TENSOR, WITH(.matmul.is_transpose = true),
                               OF(tile), OF(rig_tile(MEMORY_PSUM, DTYPE_F32, 3, 2))));
  rig_run();
  context_warnings(rig.context, warnings);
  return result;
}

Test(machine_movement, the_v2_tensor_engine_spreads_infinities_and_warns) {
  int warnings;
  EXPECT(transpose_specials(&warnings), INFINITY, NAN, 0, 3, NAN, NAN);
  cr_expect(strstr(context_warnings(rig.context, &warnings)->message, "on the chip too"));
  rig_stop();
  rig_start("trn2");
  EXPECT(transpose_specials(&warnings), INFINITY, 2, -0.0, 3, 1, NAN);
  cr_expect_eq(warnings, 0);
}

Test(machine_movement, transfers_can_sum) {
  Scalar scales[] = {real(2).immediate, real(-1).immediate};
  HostArray sum = save(emit(OPCODE_DMA_COMPUTE, ENGINE_DMA, WITH(.call = {NULL, 2, scales}),
                            OF(counting_in_hbm(2, 2), ROW(DTYPE_BF16, 10, 20, 30, 40)),
                            OF(sbuf(DTYPE_F32, 2, 2))));
  rig_run();
  EXPECT(sum, -10, -18, -26, -34);
}

// Every step reads what other lanes wrote, and overwrites what they read.
Test(machine_movement, threads_keep_program_order_across_partitions) {
  enum { SIZE = 128, TOTAL = SIZE * SIZE, ROUNDS = 200 };
  double *x = counting(TOTAL);
  IsaOperand tile = load(DTYPE_F32, SIZE, SIZE, x),
             hbm = rig_tile(MEMORY_HBM, DTYPE_F32, SIZE, SIZE);
  IsaOperand psum = rig_tile(MEMORY_PSUM, DTYPE_F32, SIZE, SIZE);
  for (int round = 0; round < ROUNDS; round++) {
    emit(OPCODE_MATMUL, ENGINE_TENSOR, WITH(.matmul.is_transpose = true), OF(tile), OF(psum));
    emit(OPCODE_TENSOR_SCALAR, ENGINE_VECTOR, WITH(.alu = {ALU_ADD}), OF(psum, real(1)), OF(tile));
    dma(tile, hbm);
    dma(VIEW(hbm, TOTAL - SIZE, -SIZE, SIZE, 1, SIZE), tile);
  }
  HostArray result = save(tile);
  rig_run();
  for (int i = 0; i < TOTAL; i++)
    x[i] += ROUNDS;
  expect_values(result, x, TOTAL);
}

// The first copies are enough work for threads, which share rows by their partitions.
Test(machine_movement, any_partition_is_broadcast_to_every_row_in_hbm) {
  enum { COUNT = 8192, PARTITION = 100 };
  static const int row_counts[] = {40, PARTITIONS};
  double *x = counting(PARTITIONS * COUNT);
  IsaOperand tile = load(DTYPE_F32, PARTITIONS, COUNT, x);
  dma(tile, sbuf(DTYPE_F32, PARTITIONS, COUNT));
  HostArray results[COUNT_OF(row_counts)];
  for (int i = 0; i < COUNT_OF(row_counts); i++) {
    IsaOperand repeated = VIEW(tile, 0, 0, row_counts[i], 1, COUNT);
    repeated.access.partition = affine_constant(rig.context, PARTITION);
    results[i] = save(repeated);
  }
  rig_run();
  for (int i = 0; i < COUNT_OF(row_counts); i++)
    for (int64_t row = 0; row < row_counts[i]; row++)
      cr_assert_eq(value_at(results[i], row * COUNT + 7), PARTITION * COUNT + 7);
}

Test(machine_movement, random_patterns_list_their_elements_in_order) {
  enum { ROWS = 40, WIDTH = 4000 };
  static const DType types[] = {DTYPE_U8, DTYPE_U16, DTYPE_U32, DTYPE_U64};
  static const int counts[] = {1, 2, 3, 5, 9, 17, 33};
  for (int trial = 0; trial < 24; trial++) {
    DType dtype = types[trial % 4];
    uint64_t *bits = NEW_ARRAY(rig.context, uint64_t, ROWS * WIDTH);
    for (int i = 0; i < ROWS * WIDTH; i++)
      bits[i] = (uint64_t)random_word() << 32 | random_word();
    int outer = counts[random_word() % 7], inner = counts[random_word() % 7];
    int pitch = trial % 3 ? 1 : 2000, outer_step = (int)(random_word() % 90) - 20;
    int inner_step = trial % 5 < 2 ? 1 : (int)(random_word() % 3) * 35;
    IsaOperand source = rig_input(dtype, ROWS, WIDTH, bits);
    HostArray copy = save(dma(VIEW(source, 1000, pitch, ROWS, outer_step, outer, inner_step, inner),
                              sbuf(dtype, ROWS, outer * inner)));
    rig_run();
    for (int i = 0; i < ROWS * outer * inner; i++) {
      int at = 1000 + i / (outer * inner) * pitch + i / inner % outer * outer_step +
               i % inner * inner_step;
      if (element(copy, i).bits != element(rig.inputs.items[trial], at).bits)
        cr_assert_fail("trial %d, element %d", trial, i);
    }
  }
}
