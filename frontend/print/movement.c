// Ops that rearrange elements at positions known when compiling.
#include "frontend/bounded.h"
#include "frontend/print/printers.h"

#include <inttypes.h>

Integers attribute_or_operand(const Op *op, const char *name, int index) {
  return index < op->operands.count ? constant_integers(op, name, operand(op, index))
                                    : attr_integers(op, name);
}

// One entry for each dimension of the first operand.
static Shape per_dimension(const Op *op, const char *name, int operand_index) {
  Shape dims = integers_as_dims(op, attribute_or_operand(op, name, operand_index));
  int rank = operand(op, 0)->shape.rank;
  REQUIRE(op, dims.rank == rank, "%s has %d entries, but the rank is %d", name, dims.rank, rank);
  return dims;
}

HloValue *emit_broadcast(Op *op, HloValue *source, const Shape *shape, const Shape *dims) {
  REQUIRE(op, dims->rank == source->shape.rank,
          "broadcast_dimensions has %d entries, but the operand's rank is %d", dims->rank,
          source->shape.rank);
  dims_claim(op, "broadcast_dimensions", dims, shape->rank, 0);
  for (int i = 0; i < dims->rank; i++)
    REQUIRE(op, source->shape.dims[i] == 1 || source->shape.dims[i] == shape->dims[dims->dims[i]],
            "dimension %d of %s cannot be broadcast to the shape %s", i,
            type_text(op, value_type(source)), list_of(op, shape));
  require_size(op, shape);
  if (source->kind == VALUE_SPLAT)
    return constant_splat(op, source->splat, shape);
  Shape identity = dims_range(0, shape->rank);
  if (dims_equal(source->shape, *shape) && dims_equal(*dims, identity))
    return source;
  return emit_tensor(op, "mhlo.broadcast_in_dim", VALUES(source), source->dtype, shape,
                     "broadcast_dimensions=%s", list_of(op, dims));
}

void print_broadcast_in_dim(Op *op) {
  Shape dims = attr_dims(op, "broadcast_dimensions");
  yield_value(op, emit_broadcast(op, operand(op, 0), &declared_type(op)->shape, &dims));
}

void print_broadcast(Op *op) {
  HloValue *source = operand(op, 0);
  Shape shape = dims_extend(op, attr_dims(op, "broadcast_sizes"), source->shape);
  Shape dims = dims_range(shape.rank - source->shape.rank, source->shape.rank);
  yield_value(op, emit_broadcast(op, source, &shape, &dims));
}

void print_reshape(Op *op) {
  HloValue *source = operand(op, 0);
  const Shape *shape = &declared_type(op)->shape;
  REQUIRE(op, shape_elements(shape) == shape_elements(&source->shape),
          "%s and %s differ in their number of elements", type_text(op, value_type(source)),
          type_text(op, *declared_type(op)));
  yield_value(op, source->kind == VALUE_SPLAT ? constant_splat(op, source->splat, shape)
                                              : emit_memcpy(op, source, source->dtype, shape));
}

void print_bitcast_convert(Op *op) {
  HloValue *source = operand(op, 0);
  DType dtype = declared_type(op)->dtype;
  if (op->ir->operands.items[0]->type->holds_double != op->ir->results.type->holds_double)
    refuse(op, NCC_F64_IN_MODEL,
           "it needs the bits of an f64, which --demote-f64 does not keep; export it with f32");
  if ((source->dtype == DTYPE_BOOL) != (dtype == DTYPE_BOOL))
    refuse(op, NCC_UNSUPPORTED_SOURCE_TYPE,
           "an i1 takes a whole byte here; use shifts and convert");
  Shape shape = source->shape;
  int from = dtype_bits(source->dtype), to = dtype_bits(dtype);
  if (from > to)
    dims_append(op, &shape, from / to);
  else if (from < to)
    REQUIRE(op, shape.rank && shape.dims[--shape.rank] == to / from,
            "the operand's last dimension must be %d", to / from);
  yield_value(op, emit_memcpy(op, source, dtype, &shape));
}

void print_transpose(Op *op) {
  Shape permutation = per_dimension(op, "permutation", 1);
  yield_value(op, emit_transpose(op, operand(op, 0), &permutation));
}

void print_reverse(Op *op) {
  const HloValue *source = operand(op, 0);
  Shape dims = attr_dims(op, "dimensions");
  dims_claim(op, "dimensions", &dims, source->shape.rank, 0);
  YIELD_TENSOR(op, "mhlo.reverse", source->dtype, &source->shape, "dimensions=%s",
               list_of(op, &dims));
}

HloValue *emit_slice(Op *op, HloValue *source, const Shape *starts, const Shape *limits,
                     const Shape *strides) {
  Shape shape = source->shape;
  for (int i = 0; i < shape.rank; i++) {
    int64_t start = starts->dims[i], limit = limits->dims[i], stride = strides->dims[i];
    REQUIRE(op, 0 <= start && start <= limit && limit <= shape.dims[i] && stride > 0,
            "%" PRId64 ":%" PRId64 ":%" PRId64 " is not a range within dimension %d of %s", start,
            limit, stride, i, type_text(op, value_type(source)));
    shape.dims[i] = (limit - start + stride - 1) / stride;
  }
  return emit_tensor(op, "mhlo.slice", VALUES(source), source->dtype, &shape,
                     "start_indices=%s, limit_indices=%s, strides=%s", list_of(op, starts),
                     list_of(op, limits), list_of(op, strides));
}

void print_slice(Op *op) {
  Shape starts = per_dimension(op, "start_indices", 1);
  Shape limits = per_dimension(op, "limit_indices", 2), strides = per_dimension(op, "strides", 3);
  yield_value(op, emit_slice(op, operand(op, 0), &starts, &limits, &strides));
}

void print_pad(Op *op) {
  const HloValue *source = operand(op, 0);
  require_type(op, "the padding value", operand(op, 1), source->dtype, &(Shape){0});
  Shape low = per_dimension(op, "edge_padding_low", 2);
  Shape high = per_dimension(op, "edge_padding_high", 3);
  Shape interior = per_dimension(op, "interior_padding", 4), shape = source->shape;
  for (int i = 0; i < shape.rank; i++) {
    REQUIRE(op, interior.dims[i] >= 0, "interior_padding cannot be negative");
    shape.dims[i] =
        low.dims[i] + dilated_extent(op, shape.dims[i], interior.dims[i] + 1) + high.dims[i];
  }
  yield_value(op,
              emit_tensor(op, "mhlo.pad", values_range(op->operands, 0, 2), source->dtype, &shape,
                          "edge_padding_low=%s, edge_padding_high=%s, interior_padding=%s",
                          list_of(op, &low), list_of(op, &high), list_of(op, &interior)));
}

void print_concatenate(Op *op) {
  const HloValue *first = operand(op, 0);
  Shape shape = first->shape;
  int dim = attr_axis(op, "dimension", shape.rank);
  int64_t total = 0;
  FOR_EACH (source, op->operands) {
    shape.dims[dim] = (*source)->shape.dims[dim];
    require_type(op, "an operand", *source, first->dtype, &shape);
    total += shape.dims[dim];
  }
  shape.dims[dim] = total;
  YIELD_TENSOR(op, "mhlo.concatenate", first->dtype, &shape, "dimension=%d", dim);
}

void print_set_dimension_size(Op *op) {
  HloValue *source = operand(op, 0);
  int dim = attr_axis(op, "dimension", source->shape.rank);
  declared_type(op);
  if (dims_contain(op->ir->results.type->leaves.items[0]->bounded, dim)) {
    require_type(op, "the size", operand(op, 1), DTYPE_I32, &(Shape){0});
    yield_value(op, with_size(op, source, dim, operand(op, 1)));
    return;
  }
  Integers size = constant_integers(op, "the size", operand(op, 1));
  if (size.count != 1 || size.items[0] != source->shape.dims[dim])
    refuse(op, NCC_DYNAMIC_SHAPE, "it makes a shape dynamic; give its result's type a bound");
  yield_value(op, source->sizes ? with_size(op, source, dim, NULL) : source);
}
