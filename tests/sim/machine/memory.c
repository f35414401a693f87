#include <string.h>

#include "sim/machine/errors.h"
#include "tests/sim/machine/rig.h"

static void start(void) { rig_start("trn1"); }
TestSuite(machine_memory, .init = start, .fini = rig_stop);

static BirAllocation *allocation_of(IsaOperand operand) {
  return &rig.module.allocations.items[operand.access.tensor];
}

Test(machine_memory, a_donated_input_is_updated_and_the_callers_array_is_not) {
  IsaOperand input = rig_input(DTYPE_F32, 1, 3, (float[]){1, 2, 3});
  IsaOperand output = rig_tile(MEMORY_HBM, DTYPE_F32, 1, 3);
  allocation_of(output)->kind = BIR_EXTERNAL_OUTPUT;
  allocation_of(output)->address = allocation_of(input)->address;
  allocation_of(output)->alias = 0;
  HostArray result = {"out", DTYPE_F32, {2, {1, 3}}, (float[3]){0}};
  PUSH(rig.context, rig.module.outputs, output.access.tensor);
  PUSH(rig.context, rig.outputs, result);
  emit(OPCODE_DMA_COPY, ENGINE_DMA, PLAIN, OF(ROW(DTYPE_F32, 9)), OF(VIEW(output, 1, 1, 1)));
  rig_run();
  EXPECT(result, 1, 9, 3);
  EXPECT(rig.inputs.items[0], 1, 2, 3);
}

Test(machine_memory, an_elided_constant_is_refused_by_name) {
  BirAllocation *constant = allocation_of(rig_tile(MEMORY_HBM, DTYPE_F32, 1, 3));
  constant->kind = BIR_CONST;
  constant->name = "embedding";
  cr_expect_str_eq(rig_failure(), NCC_ELIDED_CONSTANT);
  cr_expect(strstr(context_error(rig.context)->message, "embedding"));
}

static void negate(void *data, const BirStmt *stmt, const HostArray *ins, HostArray *outs) {
  (void)data, (void)stmt;
  *(float *)outs->data = -*(const float *)ins->data;
}

static void remember(void *data, int core, const char *prefix, const HostArray *arrays, int count) {
  cr_expect_eq(core, 0);
  cr_expect(strcmp(prefix, "y") == 0 && count == 1);
  *(double *)data = value_at(arrays[0], 0);
}

Test(machine_memory, hooks_see_whole_tensors) {
  IsaOperand x = emit(OPCODE_DMA_COPY, ENGINE_DMA, PLAIN, OF(ROW(DTYPE_F32, 4)),
                      OF(rig_tile(MEMORY_HBM, DTYPE_F32, 1, 1)));
  IsaOperand y = emit(OPCODE_CUSTOM_OP, ENGINE_GPSIMD, WITH(.call = {"negate"}), OF(x),
                      OF(rig_tile(MEMORY_HBM, DTYPE_F32, 1, 1)));
  emit(OPCODE_DEVICE_PRINT, ENGINE_GPSIMD, WITH(.call = {"y"}), OF(y), OF({0}));
  HostArray result = save(y);
  cr_expect_str_eq(rig_failure(), NCC_NO_CUSTOM_OP);
  double printed = 0;
  rig.hooks = (SimHooks){&printed, .on_print = remember, .call_custom_op = negate};
  rig_run();
  EXPECT(result, -4);
  cr_expect_eq(printed, -4);
}
