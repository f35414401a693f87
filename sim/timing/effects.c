// Hands instructions to the machine and the checker.
#include "sim/timing/state.h"

static void bind_operand(const BirModule *module, const AffineValues *values,
                         const IsaOperand *operand, BoundOperand *bound) {
  *bound = (BoundOperand){.kind = operand->kind};
  if (operand->kind == OPERAND_IMMEDIATE) {
    bound->dtype = operand->immediate.dtype;
    bound->immediate = operand->immediate.bits;
  }
  if (operand->kind != OPERAND_ACCESS)
    return;
  const AccessPattern *access = &operand->access;
  const BirAllocation *allocation = &module->allocations.items[access->tensor];
  bound->dtype = access->dtype;
  bound->allocation = access->tensor;
  bound->space = allocation->space;
  bound->partition = allocation->space == MEMORY_HBM ? 0 : (int)evaluate(access->partition, values);
  bound->address =
      allocation->address + evaluate(access->offset, values) * dtype_bytes(access->dtype);
  bound->rank = access->rank;
  for (int d = 0; d < access->rank; d++) {
    bound->steps[d] = access->dims[d].step;
    bound->counts[d] = evaluate(access->dims[d].count, values);
  }
}

void bind_flight(const Simulator *sim, const Stream *stream, Flight *flight) {
  const IsaInstruction *isa = &flight->step->stmt->instruction.isa;
  const AffineValues *values = &stream->walker.values;
  const BirModule *module = sim->memories ? sim->memories : sim->module;
  BoundOperand *ins = flight->operands, *outs = ins + isa->in_count;
  for (int i = 0; i < isa->in_count; i++)
    bind_operand(module, values, &isa->ins[i], &ins[i]);
  for (int i = 0; i < isa->out_count; i++)
    bind_operand(module, values, &isa->outs[i], &outs[i]);
  flight->bound = (BoundInstruction){flight->step->stmt, ins, outs,
                                     evaluate(isa_parameter(isa), values), stream->core->id};
}

void apply_flight(const Core *core, const Flight *flight) {
  const BoundInstruction *bound = &flight->bound;
  int64_t indices[PARTITIONS];
  bool has_indices = flight->machine && core->checker && indexed_operand(bound);
  for (int p = 0; has_indices && p < bound->ins[1].counts[0]; p++)
    indices[p] = machine_read_integer(flight->machine, &bound->ins[1], p);
  if (core->checker)
    checker_access(core->checker, &flight->stamp, bound, has_indices ? indices : NULL);
  if (flight->machine)
    machine_execute(flight->machine, bound);
  if (core->checker)
    checker_confirm(core->checker);
}
