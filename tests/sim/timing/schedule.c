// How instructions wait for each other, and control flow.
#include "bircodegen/bir/errors.h"
#include "sim/errors.h"
#include "support/isa_table.h"
#include "tests/sim/timing/script.h"

static IsaOperand sbuf(Script *s) { return fresh(s, MEMORY_SBUF, DTYPE_F32, 128, 512); }
static IsaOperand psum(Script *s) { return fresh(s, MEMORY_PSUM, DTYPE_F32, 128, 512); }
static IsaOperand hbm(Script *s) { return fresh(s, MEMORY_HBM, DTYPE_F32, 128, 512); }

static const SimSlice *slice_of(const Script *s, int stmt) {
  FOR_EACH (slice, s->slices)
    if (slice->stmt->id == stmt)
      return slice;
  cr_assert_fail("I-%d did not run", stmt);
  return NULL;
}

Test(schedule, engines_overlap_until_a_semaphore_orders_them) {
  Script *s = script("trn1");
  signals(s, EMIT(s, TENSOR_COPY, VECTOR, sbuf(s), sbuf(s)), 0);
  BirInstruction *second = EMIT(s, ACTIVATION, SCALAR, sbuf(s), sbuf(s));
  EXPECT_CODE(s, estimate, "ok");
  EXPECT_NEAR(slice_of(s, 1)->start_ns, 0);
  waits(s, second, 0, 1);
  EXPECT_CODE(s, estimate, "ok");
  EXPECT_NEAR(slice_of(s, 1)->start_ns, (512 + 100) / 1.12 + 30);
  cr_expect_eq(slice_of(s, 1)->cause, CAUSE_SEMAPHORE);
  cr_expect_eq(slice_of(s, 1)->blocker, slice_of(s, 0)->index);
}

Test(schedule, reading_the_previous_result_drains_the_pipeline) {
  Script *s = script("trn1");
  IsaOperand x = sbuf(s), y = sbuf(s);
  EMIT(s, TENSOR_COPY, VECTOR, x, sbuf(s));
  EMIT(s, TENSOR_COPY, VECTOR, y, sbuf(s));
  EMIT(s, TENSOR_COPY, VECTOR, x, y);
  EXPECT_CODE(s, estimate, "ok");
  EXPECT_NEAR(slice_of(s, 1)->start_ns, slice_of(s, 0)->end_ns);
  EXPECT_NEAR(slice_of(s, 2)->start_ns, slice_of(s, 1)->done_ns + 30);
  cr_expect_eq(slice_of(s, 2)->cause, CAUSE_PIPELINE);
}

Test(schedule, v2_serialises_shared_ports) {
  for (int v3 = 0; v3 < 2; v3++) {
    Script *s = script(v3 ? "trn2" : "trn1");
    EMIT(s, TENSOR_COPY, VECTOR, sbuf(s), psum(s));
    EMIT(s, ACTIVATION, SCALAR, sbuf(s), psum(s));
    fill(s, ENGINE_GPSIMD, sbuf(s), 1);
    EXPECT_CODE(s, estimate, "ok");
    EXPECT_NEAR(slice_of(s, 1)->start_ns, v3 ? 0 : slice_of(s, 0)->end_ns);
    EXPECT_NEAR(slice_of(s, 2)->start_ns, v3 ? 0 : slice_of(s, 0)->end_ns);
  }
}

Test(schedule, fast_vector_modes_borrow_the_bus_of_gpsimd) {
  Script *s = script("trn2");
  IsaOperand half = fresh(s, MEMORY_SBUF, DTYPE_BF16, 128, 512);
  EMIT(s, TENSOR_COPY, VECTOR, half, half);
  fill(s, ENGINE_GPSIMD, sbuf(s), 1);
  EXPECT_CODE(s, estimate, "ok");
  EXPECT_NEAR(slice_of(s, 1)->start_ns, 128 / 0.96);
  cr_expect_eq(slice_of(s, 1)->cause, CAUSE_PORT);
}

Test(schedule, a_table_loads_only_when_the_function_needs_another) {
  static const ActivationFunction functions[] = {ACTIVATION_IDENTITY, ACTIVATION_EXP,
                                                 ACTIVATION_RELU, ACTIVATION_SILU, ACTIVATION_EXP};
  static const double loads[] = {1300, 0, 0, 1300, 1300};
  Script *s = script("trn2");
  for (int i = 0; i < COUNT_OF(functions); i++)
    EMIT(s, ACTIVATION, SCALAR, sbuf(s), sbuf(s))->isa.attributes.activation.func = functions[i];
  EXPECT_CODE(s, estimate, "ok");
  for (int i = 0; i < COUNT_OF(functions); i++)
    EXPECT_NEAR(slice_of(s, i)->table_load_ns, loads[i]);
}

Test(schedule, another_queue_fills_the_pause_between_transfers) {
  for (int queue = 0; queue < 2; queue++) {
    Script *s = script("trn1");
    dma(s, 0, sbuf(s), hbm(s));
    dma(s, queue, sbuf(s), hbm(s));
    EXPECT_CODE(s, estimate, "ok");
    EXPECT_NEAR(slice_of(s, 1)->start_ns, slice_of(s, 0)->end_ns + (queue ? 0 : 120));
  }
}

Test(schedule, cores_of_one_stack_share_its_bandwidth) {
  Script *s = script("trn2");
  s->target.hbm_stack_bytes_per_ns = 100;
  begin_loop(s, number(s, 10));
  dma(s, 0, sbuf(s), hbm(s));
  EXPECT_CODE(s, estimate, "ok");
  double alone = s->report.time_ns;
  s->module.cores = 2;
  EXPECT_CODE(s, estimate, "ok");
  double shared = s->report.time_ns;
  cr_expect(shared > 1.8 * alone && shared < 2 * alone);
  s->module.cores = 4;
  EXPECT_CODE(s, estimate, "ok");
  EXPECT_NEAR(s->report.time_ns, shared);
}

Test(schedule, the_launch_overhead_is_part_of_the_time) {
  Script *s = script("trn1");
  s->target.launch_ns = 5000;
  fill(s, ENGINE_GPSIMD, sbuf(s), 1);
  EXPECT_CODE(s, estimate, "ok");
  EXPECT_NEAR(s->report.time_ns, 5000 + 662 / 1.4);
  cr_expect(s->report.cycles == 15324 || s->report.cycles == 15325);
}

Test(schedule, only_cores_that_form_a_logical_core_take_longer_to_launch) {
  Script *s = script("trn2");
  s->target.pair_launch_ns = 3000;
  s->module.cores = 2;
  fill(s, ENGINE_GPSIMD, sbuf(s), 1);
  int scratch = tile(s, MEMORY_HBM, DTYPE_F32, 1);
  EXPECT_CODE(s, estimate, "ok");
  EXPECT_NEAR(s->report.time_ns, 662 / 1.2);
  s->module.allocations.items[scratch].is_shared = true;
  EXPECT_CODE(s, estimate, "ok");
  EXPECT_NEAR(s->report.time_ns, 3000 + 662 / 1.2);
  EXPECT_NEAR(s->report.launch_ns, 3000);
}

Test(schedule, a_barrier_waits_for_everything_and_clears_semaphores) {
  Script *s = script("trn1");
  signals(s, dma(s, 0, sbuf(s), hbm(s)), 0);
  bare(s, OPCODE_ALL_ENGINE_BARRIER, ENGINE_ALL);
  BirInstruction *after = fill(s, ENGINE_VECTOR, sbuf(s), 1);
  EXPECT_CODE(s, estimate, "ok");
  cr_expect_gt(slice_of(s, 2)->start_ns, slice_of(s, 0)->end_ns);
  cr_expect_eq(s->report.instructions, 3);
  waits(s, after, 0, 16);
  EXPECT_CODE(s, estimate, NCC_DEADLOCK);
}

Test(schedule, deadlock_names_the_instruction_and_its_line) {
  Script *s = script("trn1");
  signals(s, fill(s, ENGINE_VECTOR, sbuf(s), 1), 3);
  waits(s, fill(s, ENGINE_GPSIMD, sbuf(s), 1), 3, 2);
  EXPECT_CODE(s, estimate, NCC_DEADLOCK);
  EXPECT_MESSAGE(s, "I-1 (Memset on GpSimd)");
  EXPECT_MESSAGE(s, "semaphore 3 to reach 2, but it stays at 1");
  cr_expect_eq(context_error(s->context)->location.line, 101);
}

static void set_register(Script *s, const AffineExpr *value) {
  bare(s, OPCODE_REGISTER_ALU, ENGINE_ALL)->isa.attributes.reg.value = value;
}

// Loads 5 into r0, and counts it down while it is at least 1.
static BirWhile *count_down(Script *s, int64_t step) {
  const AffineExpr *r0 = affine_register(s->context, 0);
  EMIT(s, REGISTER_LOAD, ALL, NOTHING, shifted(s, rows(s, input(s, DTYPE_I32, 8), 1, 1), 0, 5));
  BirWhile *repeat = begin_while(s, affine_offset(s->context, r0, -1));
  fill(s, ENGINE_VECTOR, sbuf(s), 1);
  set_register(s, affine_offset(s->context, r0, -step));
  return repeat;
}

Test(schedule, an_estimate_says_what_it_assumed_about_a_while_loop) {
  Script *s = script("trn1");
  BirWhile *repeat = count_down(s, 1);
  EXPECT_CODE(s, run, "ok");
  cr_expect_eq(s->report.instructions, 1 + 2 * 5);
  cr_expect_eq(s->report.assumptions.count, 0);
  double exact_ns = s->report.time_ns;
  EXPECT_CODE(s, estimate, "ok");
  cr_expect_eq(s->report.instructions, 1 + 2);
  cr_assert_eq(s->report.assumptions.count, 1);
  cr_expect(
      strstr(s->report.assumptions.items[0], "(test.mlir:101) depends on data: assumed 1 trip"));
  repeat->expected_trips = 5;
  EXPECT_CODE(s, estimate, "ok");
  EXPECT_NEAR(s->report.time_ns, exact_ns);
}

Test(schedule, an_endless_loop_meets_the_trip_limit) {
  Script *s = script("trn1");
  count_down(s, 0);
  s->options.trip_limit = 100;
  EXPECT_CODE(s, run, NCC_TRIP_LIMIT);
}

Test(schedule, an_enormous_program_is_refused_at_once) {
  Script *s = script("trn1");
  begin_loop(s, number(s, INT64_C(1) << 50));
  fill(s, ENGINE_VECTOR, sbuf(s), 1);
  EXPECT_CODE(s, estimate, NCC_TOO_MANY_INSTRUCTIONS);
}

Test(schedule, an_empty_operand_only_waits_and_signals) {
  Script *s = script("trn1");
  const AffineExpr *i = begin_loop(s, number(s, 3));
  IsaOperand to = sbuf(s), from = hbm(s);
  to.access.dims[1].count = from.access.dims[1].count = i;
  signals(s, dma(s, 0, to, from), 0);
  s->block = &s->module.body;
  waits(s, fill(s, ENGINE_VECTOR, sbuf(s), 1), 0, 48);
  EXPECT_CODE(s, run, "ok");
  cr_expect_eq(s->report.hbm_read_bytes, 128L * 4 * (0 + 1 + 2));
}

Test(schedule, an_address_from_a_register_is_checked_as_it_runs) {
  for (int64_t offset = 0; offset < 2; offset++) {
    Script *s = script("trn1");
    set_register(s, number(s, offset));
    IsaOperand from = hbm(s);
    from.access.offset = affine_register(s->context, 0);
    dma(s, 0, sbuf(s), from);
    EXPECT_CODE(s, estimate, offset ? NCC_BIR_OUT_OF_RANGE : "ok");
  }
}
