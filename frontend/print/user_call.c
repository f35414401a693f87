// Custom calls of the user's C functions. See docs/custom-ops.md.
#include "frontend/print/printers.h"

#include <inttypes.h>
#include <string.h>

static void write_scalar_argument(const Op *op, Text *out, MlirNamedAttribute entry) {
  if (!mlirAttributeIsAInteger(entry.attribute) && !mlirAttributeIsAFloat(entry.attribute))
    return;
  Scalar value = constant_scalar(op, entry.attribute);
  text_printf(out, "(%s, '%s', ",
              python_string(op->context, mlirIdentifierStr(entry.name).data, '\''),
              dtype_name(value.dtype));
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
  if (op->fields.ptr && mlirAttributeIsADictionary(op->fields))
    for (int i = 0; i < mlirDictionaryAttrGetNumElements(op->fields); i++)
      write_scalar_argument(op, &arguments, mlirDictionaryAttrGetElement(op->fields, i));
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

static Value *reordered(Op *op, Value *value, Shape order) {
  return dims_equal(order, dims_range(0, order.rank)) ? value : emit_transpose(op, value, &order);
}

typedef VECTOR(MlirType) PortTypes;

static PortTypes port_types(const Op *op, bool of_results) {
  PortTypes types = {0};
  for (int i = 0;
       i < (of_results ? mlirOperationGetNumResults : mlirOperationGetNumOperands)(op->mlir); i++)
    PUSH(op->context, types,
         mlirValueGetType(
             (of_results ? mlirOperationGetResult : mlirOperationGetOperand)(op->mlir, i)));
  return types;
}

// The position, among the flattened tensors, of the one that a path through tuples leads to.
static int leaf_at(const Op *op, PortTypes types, Shape path) {
  int leaf = 0;
  MlirType type = {0};
  for (int step = 0; step < path.rank; step++) {
    REQUIRE(op, path.dims[step] >= 0 && path.dims[step] < types.count, "an alias is out of range");
    for (int i = 0; i < path.dims[step]; i++)
      leaf += type_leaves(op, types.items[i]).count;
    type = types.items[path.dims[step]];
    types = (PortTypes){0};
    for (int i = 0; mlirTypeIsATuple(type) && i < mlirTupleTypeGetNumTypes(type); i++)
      PUSH(op->context, types, mlirTupleTypeGetType(type, i));
  }
  REQUIRE(op, type.ptr && mlirTypeIsATensor(type), "an alias must join two tensors");
  return leaf;
}

static Shape path_from(const Op *op, Shape start, const char *name) {
  Integers rest = attr_integers(op, name);
  FOR_EACH (index, rest)
    dims_append(op, &start, *index);
  return start;
}

// " R=O" for each result R that is computed in the place of operand O.
static const char *aliases_text(const Op *op, TensorTypes results) {
  MlirAttribute list = attr_find(op, "output_operand_aliases"), alias;
  PortTypes outs = port_types(op, true), ins = port_types(op, false);
  Text text = text_create(op->context);
  Op fields = *op;
  for (int i = 0; (alias = mlir_array_element(list, i)).ptr; i++) {
    attr_open_value(&fields, "an alias", alias);
    Shape sole_result = {outs.count == 1}, source = {1, {attr_int(&fields, "operand_index")}};
    int to = leaf_at(op, outs, path_from(&fields, sole_result, "output_tuple_indices"));
    int from = leaf_at(op, ins, path_from(&fields, source, "operand_tuple_indices"));
    require_type(op, "an aliased operand, as it lies in memory,", operand(op, from),
                 results.items[to].dtype, &results.items[to].shape);
    text_printf(&text, " %d=%d", to, from);
  }
  return text.data;
}

static bool holds_double(MlirType type) {
  for (int i = 0; mlirTypeIsATuple(type) && i < mlirTupleTypeGetNumTypes(type); i++)
    if (holds_double(mlirTupleTypeGetType(type, i)))
      return true;
  return mlirTypeIsATensor(type) && mlir_type_is_double(type);
}

static void refuse_doubles(const Op *op, PortTypes types) {
  FOR_EACH (type, types)
    if (holds_double(*type))
      refuse(op, NCC_F64_IN_MODEL,
             "its function expects f64, which --demote-f64 does not keep; export it with f32");
}

// The function sees row-major tensors, so any other layout is a transpose on each side of the call.
static void print_call_of(Op *op, const char *function) {
  REQUIRE(op, !strchr(function, ' '), "the name of a C function cannot hold a space");
  refuse_doubles(op, port_types(op, false));
  refuse_doubles(op, port_types(op, true));
  const Shape *ins = memory_orders(op, "operand_layouts", types_of(op, op->operands));
  const Shape *outs = memory_orders(op, "result_layouts", op->declared);
  for (int i = 0; i < op->operands.count; i++)
    op->operands.items[i] = reordered(op, operand(op, i), ins[i]);
  TensorTypes stored = {0};
  for (int i = 0; i < op->declared.count; i++)
    PUSH(
        op->context, stored,
        (TensorType){op->declared.items[i].dtype, dims_pick(op->declared.items[i].shape, outs[i])});
  const char *target = context_format(op->context, "%s%s", function, aliases_text(op, stored));
  Values results =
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
