#include "frontend/bounded.h"

#include "frontend/print/printers.h"

#include <string.h>

// A rule masks the op's operands as it must, and sets the sizes of its results' dimensions. It
// returns false if the op mixes what lies past a size with the rest in some other way.
typedef bool BoundRule(Op *op, HloValue **sizes);

static HloValue *sized_copy(Op *op, HloValue *value, HloValue *const *sizes) {
  value = emit_memcpy(op, value, value->dtype, &value->shape);
  for (int d = 0; d < value->shape.rank && !value->sizes; d++)
    if (sizes[d])
      value->sizes =
          (HloValue **)context_copy(op->context, (const void *)sizes, MAX_RANK, sizeof(HloValue *));
  return value;
}

HloValue *with_size(Op *op, HloValue *value, int dim, HloValue *size) {
  HloValue *sizes[MAX_RANK] = {0};
  for (int d = 0; d < value->shape.rank; d++)
    sizes[d] = d == dim ? size : size_of(value, d);
  return sized_copy(op, value, sizes);
}

static HloValue *masked(Op *op, HloValue *value, int64_t dim, HloValue *size, HloValue *filler) {
  if (!size)
    return value;
  require_type(op, "an initial value", filler, value->dtype, &(Shape){0});
  HloValue *place = emit_tensor(op, "mhlo.iota", (HloValues){0}, DTYPE_I32, &value->shape,
                                "iota_dim=%d", (int)dim);
  HloValue *is_inside = emit_elementwise(op, SCALAR_LESS, VALUES(place, size));
  HloValue *kept = emit_elementwise(op, SCALAR_SELECT, VALUES(is_inside, value, filler));
  kept->sizes = value->sizes;
  return kept;
}

HloValue *padded_with_zeros(Op *op, HloValue *value) {
  for (int d = 0; d < value->shape.rank; d++)
    value = masked(op, value, d, size_of(value, d), constant_zero(op, value->dtype));
  return value;
}

static HloValue *either(HloValue *one, HloValue *other) { return one ? one : other; }

static bool keep_dimensions(Op *op, HloValue **sizes) {
  FOR_EACH (source, op->operands)
    for (int d = 0; d < (*source)->shape.rank; d++)
      sizes[d] = either(sizes[d], size_of(*source, d));
  return true;
}

static bool along_fixed_dimension(Op *op, HloValue **sizes) {
  keep_dimensions(op, sizes);
  int64_t axis = attr_int_or(op, "dimension", -1);
  return !sizes[checked_axis(op, "dimension", axis, operand(op, 0)->shape.rank)];
}

static Shape checked_dims(const Op *op, const char *name, int rank) {
  Shape dims = attr_dims(op, name);
  dims_claim(op, name, &dims, rank, 0);
  return dims;
}

// Gives the place after the last that it sets.
static HloValue **append_sizes(HloValue **sizes, const HloValue *source, Shape dims) {
  for (int i = 0; i < dims.rank; i++)
    sizes[i] = either(sizes[i], size_of(source, dims.dims[i]));
  return sizes + dims.rank;
}

static bool permute(Op *op, HloValue **sizes) {
  append_sizes(sizes, operand(op, 0), checked_dims(op, "permutation", operand(op, 0)->shape.rank));
  return true;
}

// A dynamic op's operand lists the sizes of its result.
static void read_listed_sizes(Op *op, int position, HloValue **sizes) {
  const IrType *type = op->ir->results.type->leaves.items[0];
  for (int d = 0; position < op->operands.count && d < type->dims.count; d++) {
    if (!dims_contain(type->bounded, d))
      continue;
    REQUIRE(op, operand(op, position)->shape.rank == 1, "its shape must be a vector");
    HloValue *size = emit_slice(op, operand(op, position), &(Shape){1, {d}}, &(Shape){1, {d + 1}},
                                &(Shape){1, {1}});
    sizes[d] = emit_convert(op, emit_memcpy(op, size, size->dtype, &(Shape){0}), DTYPE_I32);
  }
}

static bool count_to_size(Op *op, HloValue **sizes) {
  declared_type(op);
  read_listed_sizes(op, 0, sizes);
  return true;
}

static bool broadcast(Op *op, HloValue **sizes) {
  Shape dims = checked_dims(op, "broadcast_dimensions", declared_type(op)->shape.rank);
  for (int d = 0; d < dims.rank && d < operand(op, 0)->shape.rank; d++)
    sizes[dims.dims[d]] = size_of(operand(op, 0), d);
  read_listed_sizes(op, 1, sizes);
  return true;
}

// Each bounded dimension must stay whole, with as many elements before it.
static bool reshape(Op *op, HloValue **sizes) {
  const HloValue *source = operand(op, 0);
  Shape to = declared_type(op)->shape;
  for (int d = 0; d < source->shape.rank; d++) {
    int64_t before = dims_product(dims_pick(source->shape, dims_range(0, d)));
    int place = 0;
    while (place < to.rank && (dims_product(dims_pick(to, dims_range(0, place))) != before ||
                               to.dims[place] != source->shape.dims[d]))
      place++;
    if (size_of(source, d) && place == to.rank)
      return false;
    if (size_of(source, d))
      sizes[place] = size_of(source, d);
  }
  return source->sizes || op->operands.count == 1;
}

// StableHLO lets a reduction apply its initial value any number of times.
static bool reduce(Op *op, HloValue **sizes) {
  int count = op->operands.count / 2, rank = operand(op, 0)->shape.rank;
  Shape dims = checked_dims(op, "dimensions", rank);
  HloValue *given[MAX_RANK] = {0};
  keep_dimensions(op, given);
  for (int i = 0; i < count; i++) {
    require_type(op, "an input", operand(op, i), operand(op, i)->dtype, &operand(op, 0)->shape);
    for (int d = 0; d < dims.rank; d++)
      op->operands.items[i] =
          masked(op, operand(op, i), dims.dims[d], given[dims.dims[d]], operand(op, count + i));
  }
  append_sizes(sizes, &(HloValue){.sizes = given}, dims_others(rank, dims));
  return true;
}

static bool contract(Op *op, HloValue **sizes) {
  static const char *const names[][2] = {{"lhs_batching_dimensions", "lhs_contracting_dimensions"},
                                         {"rhs_batching_dimensions", "rhs_contracting_dimensions"}};
  HloValue *depths[MAX_RANK] = {0}, **next = NULL;
  Shape summed[2];
  attr_open(op, "dot_dimension_numbers");
  for (int side = 0; side < 2; side++) {
    const HloValue *source = operand(op, side);
    int rank = source->shape.rank;
    Shape batch = checked_dims(op, names[side][0], rank);
    summed[side] = op->kind->print == print_dot ? dims_range(side ? 0 : rank - 1, rank > 0)
                                                : checked_dims(op, names[side][1], rank);
    append_sizes(depths, source, summed[side]);
    HloValue **after_batch = append_sizes(sizes, source, batch);
    next = append_sizes(side ? next : after_batch, source,
                        dims_others(rank, dims_extend(op, batch, summed[side])));
  }
  for (int side = 0; side < 2; side++)
    for (int i = 0; i < summed[side].rank; i++)
      op->operands.items[side] = masked(op, operand(op, side), summed[side].dims[i], depths[i],
                                        constant_zero(op, operand(op, side)->dtype));
  return true;
}

// A NULL rule is for a printer that passes the sizes on itself.
static const struct {
  OpPrinter *print;
  BoundRule *rule;
} rules[] = {
    {print_return},
    {print_call},
    {print_forward},
    {print_barrier},
    {print_get_tuple_element},
    {print_composite},
    {print_dimension_size},
    {print_set_dimension_size},
    {print_elementwise, keep_dimensions},
    {print_complex, keep_dimensions},
    {print_compare, keep_dimensions},
    {print_select, keep_dimensions},
    {print_clamp, keep_dimensions},
    {print_convert, keep_dimensions},
    {print_reduce_precision, keep_dimensions},
    {print_constant_like, keep_dimensions},
    {print_concatenate, along_fixed_dimension},
    {print_sort, along_fixed_dimension},
    {print_transpose, permute},
    {print_iota, count_to_size},
    {print_broadcast_in_dim, broadcast},
    {print_reshape, reshape},
    {print_reduce, reduce},
    {print_dot_general, contract},
    {print_dot, contract},
};

static bool has_sizes(const Op *op) {
  FOR_EACH (source, op->operands)
    if ((*source)->sizes)
      return true;
  FOR_EACH (leaf, op->ir->results.type->leaves)
    if ((*leaf)->bounded && strstr(op->kind->name, "dynamic_"))
      return true;
  return false;
}

void print_with_sizes(Op *op) {
  HloValue *sizes[2 * MAX_RANK] = {0}; // a dot's rank is checked only by its printer
  BoundRule *rule = NULL;
  bool is_known = !has_sizes(op);
  for (int i = 0; !is_known && i < COUNT_OF(rules); i++) {
    is_known = rules[i].print == op->kind->print;
    rule = rules[i].rule;
  }
  if (!is_known || (rule && !rule(op, sizes)))
    refuse(op, NCC_DYNAMIC_SHAPE,
           "it cannot work along a dimension of bounded size; give that dimension its whole bound "
           "with set_dimension_size, and mask the rest");
  op->kind->print(op);
  for (int i = 0; rule && i < op->results.count; i++)
    op->results.items[i] = sized_copy(op, op->results.items[i], sizes);
}
