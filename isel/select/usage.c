// What a nest's instructions cost each engine, and the sharing of work between Vector and Scalar.

#include <stdlib.h>

#include "isel/cost.h"
#include "isel/select/emitter.h"
#include "support/isa_table.h"

static const double DRAINED_SHARE = 0.7;
enum { LEAST_MOVED_ELEMENTS = 64 }; // less is not worth a trip between engines

static double exposed_ns(const IsaInstruction *isa, InstructionCost cost) {
  bool is_streamed = isa->engine == ENGINE_DMA || isa->engine == ENGINE_TENSOR;
  // Most other instructions wait for the one before to drain.
  return cost.busy_ns + (is_streamed ? 0 : DRAINED_SHARE * cost.delay_ns);
}

static double instruction_ns(const Emitter *e, const IsaInstruction *isa) {
  return exposed_ns(isa, instruction_cost(e->function, isa, e->options->target));
}

static void add_charge(const Emitter *e, Usage *usage, const Charge *charge) {
  const IsaInstruction *isa = charge->isa;
  InstructionCost cost = instruction_cost(e->function, isa, e->options->target);
  double ns = exposed_ns(isa, cost);
  // On v2 GpSimd and Vector share a port to SBUF, and Vector and Scalar one to PSUM.
  bool shares_ports = !e->options->target->has_own_ports;
  Engine engine = shares_ports && isa->engine == ENGINE_GPSIMD ? ENGINE_VECTOR : isa->engine;
  usage->busy_ns[engine] += ns * charge->trips;
  usage->first_ns[engine] += ns * charge->trips_per_tile;
  FOR_EACH_ACCESS (pattern, i, isa) {
    if (usage->transfer_ns && isa->engine == ENGINE_DMA)
      usage->transfer_ns[pattern->tensor] += ns * charge->trips;
  }
  if (shares_ports && (engine == ENGINE_VECTOR || engine == ENGINE_SCALAR) && cost.uses_psum)
    usage->psum_port_ns += ns * charge->trips;
}

static bool is_zero(const IsaOperand *operand) {
  return operand->kind == OPERAND_IMMEDIATE && !operand->immediate.bits;
}

// A tensor_scalar whose stages come in the order multiply, add, max with zero.
static bool convert_tensor_scalar(const Emitter *e, const IsaInstruction *isa,
                                  IsaInstruction *form) {
  const AluAttributes *alu = &isa->attributes.alu;
  const AluOp ops[] = {alu->op0, alu->op1};
  int stages = isa->in_count > 2 ? 2 : 1, stage = 0;
  if (ops[stage] == ALU_MULTIPLY)
    form->ins[1] = isa->ins[++stage];
  if (stage < stages && ops[stage] == ALU_ADD)
    form->ins[2] = isa->ins[++stage];
  if (stage < stages && ops[stage] == ALU_MAX && is_zero(&isa->ins[stage + 1])) {
    form->attributes.activation.func = ACTIVATION_RELU;
    stage++;
  }
  form->attributes.activation.accumulator = alu->accumulator;
  return stage == stages && (!alu->accumulator || alu->reduce_op == ALU_ADD) &&
         (form->ins[2].kind != OPERAND_IMMEDIATE || e->options->target->has_constant_bias);
}

// The Scalar engine sums a row as it copies it, here to a tile that nothing reads.
static bool convert_sum(const IsaInstruction *isa, IsaInstruction *form) {
  form->attributes.activation.accumulator = ACCUMULATOR_ZERO_ACCUMULATE;
  form->out_count = 2;
  form->outs[1] = isa->outs[0];
  form->outs[0] = isa->ins[0];
  return isa->attributes.reduce.op == ALU_ADD && largest_row(&isa->outs[0].access) == 1;
}

static void add_discarded_tile(const Emitter *e, AccessPattern *copy) {
  Shape shape = {2, {copy->dims[0].count->range.high, largest_row(copy)}};
  Tensor *tensor = tensor_create(e->context, e->function, NULL, DTYPE_BF16, &shape);
  tensor->placement.space = MEMORY_SBUF;
  copy->tensor = tensor->id;
  copy->dtype = tensor->dtype;
  copy->offset = affine_constant(e->context, 0);
  int64_t step = 1;
  for (int dim = copy->rank - 1; dim > 0; dim--) {
    copy->dims[dim].step = step;
    step *= copy->dims[dim].count->range.high;
  }
}

// Whether a PSUM tile holds bits that a transpose moved there.
static bool is_transposed(const Emitter *e, const AccessPattern *tile) {
  FOR_EACH (charge, e->charges) {
    const AccessPattern *out = isa_output(charge->isa, 0);
    if (out && out->tensor == tile->tensor)
      return charge->isa->opcode == OPCODE_MATMUL && charge->isa->attributes.matmul.is_transpose &&
             e->options->target->has_exact_transpose;
  }
  return false;
}

// The activation instruction that does the same as a Vector one, or NULL.
static IsaInstruction *scalar_form(const Emitter *e, const IsaInstruction *isa) {
  const AccessPattern *in = isa_input(isa, 0), *out = isa_output(isa, 0);
  if (isa->engine != ENGINE_VECTOR || !in || largest_row(in) < LEAST_MOVED_ELEMENTS ||
      pattern_space(e->function, out) == MEMORY_PSUM)
    return NULL;
  if (!dtype_is_float(out->dtype) &&
      (isa->opcode != OPCODE_TENSOR_COPY || !dtype_is_float(in->dtype)))
    return NULL;
  IsaOperand ins[3] = {isa->ins[0]}, outs[2] = {isa->outs[0], isa->outs[isa->out_count - 1]};
  IsaInstruction form = {OPCODE_ACTIVATION,           ENGINE_SCALAR, .in_count = COUNT_OF(ins),
                         .out_count = isa->out_count, .ins = ins,    .outs = outs};
  // The Scalar engine may change a NaN's bits, so it never takes a plain copy of the user's data.
  bool converts = isa->opcode == OPCODE_TENSOR_COPY
                      ? in->dtype != out->dtype ||
                            (pattern_space(e->function, in) == MEMORY_PSUM && !is_transposed(e, in))
                  : isa->opcode == OPCODE_TENSOR_SCALAR
                      ? convert_tensor_scalar(e, isa, &form)
                      : isa->opcode == OPCODE_TENSOR_REDUCE && convert_sum(isa, &form);
  if (!converts)
    return NULL;
  form.ins = context_copy(e->context, ins, COUNT_OF(ins), sizeof *ins);
  form.outs = context_copy(e->context, outs, COUNT_OF(outs), sizeof *outs);
  return context_copy(e->context, &form, 1, sizeof form);
}

typedef struct Choice {
  const Charge *charge;
  const IsaInstruction *scalar_form;
  double vector_ns;
} Choice;

static int heaviest_first(const void *a, const void *b) {
  const Choice *left = a, *right = b;
  if (left->vector_ns != right->vector_ns)
    return left->vector_ns < right->vector_ns ? 1 : -1;
  return left->charge < right->charge ? -1 : 1;
}

static void choose_engine(const Emitter *e, const Usage *usage, const Choice *choice) {
  IsaInstruction *isa = choice->charge->isa;
  double scalar_ns = choice->charge->trips * instruction_ns(e, choice->scalar_form);
  EngineChoice engines = e->nest->schedule.engines;
  bool stays =
      engines == ENGINES_PREFER_VECTOR ||
      (engines != ENGINES_PREFER_SCALAR && usage->busy_ns[ENGINE_VECTOR] + choice->vector_ns <=
                                               usage->busy_ns[ENGINE_SCALAR] + scalar_ns);
  if (stays)
    return;
  if (isa->opcode == OPCODE_TENSOR_REDUCE)
    add_discarded_tile(e, &choice->scalar_form->outs[0].access);
  *isa = *choice->scalar_form;
}

Usage balance_engines(const Emitter *e) {
  Usage usage = {.is_illegal = e->is_illegal};
  if (e->function->body.count == 1) // as in a trial of one nest
    usage.transfer_ns = NEW_ARRAY(e->context, double, e->function->tensors.count);
  VECTOR(Choice) choices = {0};
  FOR_EACH (charge, e->charges) {
    const IsaInstruction *form = scalar_form(e, charge->isa);
    if (form)
      PUSH(e->context, choices,
           (Choice){charge, form, charge->trips * instruction_ns(e, charge->isa)});
    else
      add_charge(e, &usage, charge);
  }
  if (choices.count)
    qsort(choices.items, choices.count, sizeof(Choice), heaviest_first);
  FOR_EACH (choice, choices) {
    choose_engine(e, &usage, choice);
    add_charge(e, &usage, choice->charge);
  }
  return usage;
}
