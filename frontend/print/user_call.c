// Custom calls of the user's C functions. See docs/custom-ops.md.
#include "frontend/print/printers.h"

#include <inttypes.h>
#include <string.h>

static void write_scalar_argument(const Op *op, Text *out, const char *name, Scalar value) {
  text_printf(out, "(%s, '%s', ", python_string(op->context, name, '\''), dtype_name(value.dtype));
  if (dtype_is_float(value.dtype))
    text_printf(out, "%s), ", python_float(op->context, scalar_to_double(value)));
  else if (value.dtype == DTYPE_U64)
    text_printf(out, "%" PRIu64 "), ", value.bits);
  else
    text_printf(out, "%" PRId64 "), ", scalar_to_int(value));
}

// The numbers in backend_config, by name.
static const char *scalar_arguments(Op *op) {
  Text arguments = text_create(op->context);
  attr_open_backend_config(op);
  FOR_EACH (entry, op->fields->entries)
    if (entry->name && (entry->value->kind == IR_INTEGER || entry->value->kind == IR_FLOAT))
      write_scalar_argument(op, &arguments, entry->name, constant_scalar(op, entry->value));
  return arguments.data;
}

// Each tensor's dimensions as they lie in memory, outermost first. A layout lists them the other
// way.
static Shape *memory_orders(const Op *op, const char *name, TensorTypes types) {
  Integers layouts = attr_integers(op, name);
  Shape *orders = NEW_ARRAY(op->context, Shape, types.count);
  int used = 0;
  for (int i = 0; i < types.count; i++) {
    int rank = types.items[i].shape.rank;
    orders[i] = dims_range(0, rank);
    used += rank;
    for (int d = 0; d < rank && used <= layouts.count; d++)
      orders[i].dims[d] = layouts.items[used - 1 - d];
    dims_claim(op, name, &orders[i], rank, 0);
  }
  REQUIRE(op, !layouts.count || used == layouts.count, "%s must list each tensor's dimensions",
          name);
  return orders;
}

static HloValue *reordered(Op *op, HloValue *value, Shape order) {
  return dims_equal(order, dims_range(0, order.rank)) ? value : emit_transpose(op, value, &order);
}

// The position, among a tuple's leaves, of the tensor that a path through it leads to.
static int leaf_at(const Op *op, const IrType *type, Integers path) {
  int leaf = 0;
  FOR_EACH (index, path) {
    REQUIRE(op, *index >= 0 && *index < type->parts.count, "an alias is out of range");
    leaf += ir_first_leaf(type, *index);
    type = type->parts.items[*index];
  }
  REQUIRE(op, type->is_tensor, "an alias must join two tensors");
  return leaf;
}

// " R=O" for each result R that is computed in the place of operand O.
static const char *aliases_text(const Op *op, TensorTypes results) {
  const IrType *ins = op->ir->operands.type, *outs = op->ir->results.type;
  Text text = text_create(op->context);
  FOR_EACH (entry, attr_find(op, "output_operand_aliases")->entries) {
    const Op *alias = attr_view(op, entry->value);
    int64_t source = attr_int(alias, "operand_index");
    REQUIRE(op, source >= 0 && source < ins->parts.count, "an alias is out of range");
    int from = ir_first_leaf(ins, source) +
               leaf_at(op, ins->parts.items[source], attr_integers(alias, "operand_tuple_indices"));
    int to = leaf_at(op, outs->parts.count == 1 ? outs->parts.items[0] : outs,
                     attr_integers(alias, "output_tuple_indices"));
    require_type(op, "an aliased operand, as it lies in memory,", operand(op, from),
                 results.items[to].dtype, &results.items[to].shape);
    text_printf(&text, " %d=%d", to, from);
  }
  return text.data;
}

// The function sees row-major tensors, so any other layout is a transpose on each side of the call.
static void print_call_of(Op *op, const char *function) {
  REQUIRE(op, !strchr(function, ' '), "the name of a C function cannot hold a space");
  if (op->ir->operands.type->holds_double || op->ir->results.type->holds_double)
    refuse(op, NCC_F64_IN_MODEL,
           "its function expects f64, which --demote-f64 does not keep; export it with f32");
  const Shape *ins = memory_orders(op, "operand_layouts", types_of(op, op->operands));
  const Shape *outs = memory_orders(op, "result_layouts", op->declared);
  for (int i = 0; i < op->operands.count; i++)
    op->operands.items[i] = reordered(op, operand(op, i), ins[i]);
  TensorTypes stored = type_leaves(op, op->ir->results.type);
  for (int i = 0; i < stored.count; i++)
    stored.items[i].shape = dims_pick(stored.items[i].shape, outs[i]);
  const char *target = context_format(op->context, "%s%s", function, aliases_text(op, stored));
  HloValues results =
      emit_results(op, "mhlo.custom_call", op->operands, stored, "target_name=%s, arguments=[%s]",
                   python_string(op->context, target, '\''), scalar_arguments(op));
  for (int i = 0; i < results.count; i++)
    yield_value(op, reordered(op, results.items[i], dims_inverse(outs[i])));
}

void print_user_call(Op *op) { print_call_of(op, attr_string(op, "call_target_name")); }

// Its backend_config is like "version=1.0;name=f;path=...". The path is never opened.
void print_neuron_custom_op(Op *op) {
  const char *config = attr_string(op, "backend_config");
  const char *name = strstr(context_format(op->context, ";%s", config ? config : ""), ";name=");
  REQUIRE(op, name, "backend_config does not name a function");
  name += strlen(";name=");
  print_call_of(op, context_strndup(op->context, name, strcspn(name, ";")));
}
