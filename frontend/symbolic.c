#include "frontend/symbolic.h"

#include "frontend/penguinize.h"

static bool has_dynamic_leaf(const IrType *tuple) {
  FOR_EACH (leaf, tuple->leaves)
    if ((*leaf)->is_dynamic)
      return true;
  return false;
}

static bool has_dynamic_value(const IrOp *op) {
  FOR_EACH (region, op->regions)
    FOR_EACH (inner, region->ops)
      if (has_dynamic_value(*inner))
        return true;
  return has_dynamic_leaf(op->results.type);
}

// With -1 for each size that is not fixed.
static HostArray declared_input(const Op *entry, const IrType *type, const char *name) {
  HostArray input = {name, type->dtype, integers_as_dims(entry, type->dims)};
  for (int d = 0; d < input.shape.rank; d++)
    if (input.shape.dims[d] < 0 || dims_contain(type->bounded, d))
      input.shape.dims[d] = -1;
  return input;
}

// A bound stands for a size that no input gives.
static Shape chosen_shape(const Op *entry, const IrType *type, const HostArray *given) {
  if (given->shape.rank < 0 && type->is_dynamic)
    refuse(
        entry, NCC_DYNAMIC_SHAPE,
        "%s has the dynamic shape %s; give the inputs, or their sizes as in --shapes 'f32[8,128]'",
        given->name, type->text);
  Shape declared = integers_as_dims(entry, type->dims);
  if (given->shape.rank < 0 || !(type->is_dynamic || type->bounded))
    return declared;
  bool fits = given->shape.rank == declared.rank;
  for (int d = 0; fits && d < declared.rank; d++)
    fits = declared.dims[d] < 0 || given->shape.dims[d] == declared.dims[d] ||
           (dims_contain(type->bounded, d) && given->shape.dims[d] < declared.dims[d]);
  bool is_unranked = type->is_dynamic && !declared.rank;
  if (!fits && !is_unranked)
    refuse(entry, NCC_DYNAMIC_SHAPE, "%s is %s, so it cannot have the shape %s", given->name,
           type->text, list_of(entry, &given->shape));
  return given->shape;
}

// JAX also leaves symbolic sizes inside a function of fixed ones that calls an export.
static bool needs_specialising(const Op *entry) {
  const IrType *arguments = ir_body(entry->ir)->arguments.type;
  FOR_EACH (leaf, arguments->leaves)
    if ((*leaf)->is_dynamic || (*leaf)->bounded)
      return true;
  const IrOp *root = entry->printer->module.root;
  return attr_flag(attr_view(entry, root->attributes), "jax.uses_shape_polymorphism") &&
         has_dynamic_value(root);
}

const char *symbolic_shapes(const Op *entry) {
  if (!needs_specialising(entry))
    return NULL;
  const FrontendOptions *options = entry->printer->options;
  IrValues arguments = ir_body(entry->ir)->arguments;
  int hidden = takes_platform_index(entry->ir);
  VECTOR(HostArray) inputs = {0};
  for (int i = hidden; i < arguments.count; i++) {
    const IrType *type = arguments.items[i]->type;
    REQUIRE(entry, !type->is_tuple, "with symbolic sizes, its arguments cannot be tuples");
    if (type->is_tensor)
      PUSH(entry->context, inputs, declared_input(entry, type, input_name(entry, i, inputs.count)));
  }
  if (options->find_shapes)
    options->find_shapes(options->shapes_data, inputs.items, inputs.count);
  Text json = text_create(entry->context);
  text_puts(&json, "[");
  for (int i = 0, next = 0; i < arguments.count; i++) {
    const IrType *type = arguments.items[i]->type;
    Shape shape = {0};
    if (i >= hidden && type->is_tensor && next < inputs.count) {
      HostArray *given = &inputs.items[next++];
      given->shape.rank = options->find_shapes ? given->shape.rank : -1;
      shape = chosen_shape(entry, type, given);
    }
    text_printf(&json, "%s%s", i ? "," : "", list_of(entry, &shape));
  }
  text_puts(&json, "]");
  return json.data;
}
