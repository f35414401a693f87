// Dot products in their three spellings.
#include "frontend/print/printers.h"

#include <string.h>

enum { LHS, RHS, SIDES };

typedef struct DotDims {
  Shape batching[SIDES], contracting[SIDES];
} DotDims;

static Shape paired_sizes(const Op *op, const char *what, HloValues sources, const Shape *dims) {
  Shape left = dims_pick(sources.items[LHS]->shape, dims[LHS]);
  Shape right = dims_pick(sources.items[RHS]->shape, dims[RHS]);
  REQUIRE(op, dims_equal(left, right), "the %s sizes are %s on the left, but %s on the right", what,
          list_of(op, &left), list_of(op, &right));
  return left;
}

// The dimensions that are neither batched nor contracted.
static Shape free_dims_of(const Op *op, const DotDims *dims, int side, int rank) {
  uint32_t used = dims_claim(op, "batching_dims", &dims->batching[side], rank, 0);
  return dims_outside(dims_claim(op, "contracting_dims", &dims->contracting[side], rank, used),
                      rank);
}

static HloValue *emit_dot(Op *op, HloValues sources, const DotDims *dims, DType dtype) {
  Shape free_dims[SIDES];
  for (int side = LHS; side < SIDES; side++)
    free_dims[side] = free_dims_of(op, dims, side, sources.items[side]->shape.rank);
  Shape contracted = paired_sizes(op, "contracting", sources, dims->contracting);
  Shape shape = paired_sizes(op, "batch", sources, dims->batching);
  for (int side = LHS; side < SIDES; side++)
    shape = dims_extend(op, shape, dims_pick(sources.items[side]->shape, free_dims[side]));
  HloValue *result = emit_tensor(
      op, "mhlo.dot", sources, dtype, &shape,
      "lhs_batching_dims=%s, lhs_contract_dims=%s, rhs_batching_dims=%s, rhs_contract_dims=%s",
      list_of(op, &dims->batching[LHS]), list_of(op, &dims->contracting[LHS]),
      list_of(op, &dims->batching[RHS]), list_of(op, &dims->contracting[RHS]));
  op->printer->writer.mac_count +=
      (double)shape_elements(&shape) * (double)shape_elements(&contracted);
  return result;
}

// An algorithm of one pass rounds its operands to the types that it names. The others ask for
// about the precision of f32, which they get.
static void apply_algorithm(Op *op) {
  static const char *const names[SIDES] = {"lhs_precision_type", "rhs_precision_type"};
  attr_open(op, "algorithm");
  if (attr_int_or(op, "num_primitive_operations", 0) != 1)
    return;
  for (int side = LHS; side < SIDES; side++) {
    const IrAttribute *type = attr_find(op, names[side]);
    REQUIRE(op, type->kind == IR_TYPE, "its algorithm has no %s", names[side]);
    DType dtype = type->type->dtype;
    HloValue **source = &op->operands.items[side];
    if (dtype_is_float(dtype) && dtype_is_float((*source)->dtype) &&
        dtype_bytes(dtype) < dtype_bytes((*source)->dtype))
      *source = emit_convert(op, *source, dtype);
  }
}

static DotDims read_dot_dims(Op *op, const char *attribute) {
  attr_open(op, attribute);
  return (DotDims){
      {attr_dims(op, "lhs_batching_dimensions"), attr_dims(op, "rhs_batching_dimensions")},
      {attr_dims(op, "lhs_contracting_dimensions"), attr_dims(op, "rhs_contracting_dimensions")}};
}

void print_dot_general(Op *op) {
  DotDims dims = read_dot_dims(op, "dot_dimension_numbers");
  apply_algorithm(op);
  yield_value(op, emit_dot(op, op->operands, &dims, declared_type(op)->dtype));
}

void print_dot(Op *op) {
  FOR_EACH (source, op->operands)
    REQUIRE(op, (*source)->shape.rank == 1 || (*source)->shape.rank == 2,
            "its operands must be vectors or matrices");
  DotDims dims = {.contracting = {{1, {operand(op, LHS)->shape.rank - 1}}, {1, {0}}}};
  yield_value(op, emit_dot(op, op->operands, &dims, declared_type(op)->dtype));
}

// The left operand's dimensions that group_sizes may vary along, which come before its groups.
static Shape group_prefix(const Op *op, const DotDims *dims, int ragged) {
  Shape prefix = dims->batching[LHS], peers = dims->contracting[LHS];
  if (dims_find(peers, ragged) < 0)
    peers = free_dims_of(op, dims, LHS, operand(op, LHS)->shape.rank);
  peers.rank = dims_find(peers, ragged);
  return dims_extend(op, prefix, peers);
}

// The left operand once for each group, along a new first dimension, and zero outside that group.
static HloValue *split_into_groups(Op *op, const DotDims *dims, int ragged) {
  HloValue *lhs = operand(op, LHS), *sizes = operand(op, 2);
  int last = checked_axis(op, "the axis of group_sizes", -1, sizes->shape.rank);
  REQUIRE(op, dtype_is_integer(sizes->dtype), "group_sizes must hold integers");
  Shape shape = dims_extend(op, dims_repeat(sizes->shape.dims[last], 1), lhs->shape);
  Shape places = last ? group_prefix(op, dims, ragged) : (Shape){0};
  for (int i = 0; i < places.rank; i++)
    places.dims[i]++;
  dims_append(op, &places, 0);
  sizes = emit_convert(op, sizes, DTYPE_I32);
  HloValue *ends = emit_running_sum(op, sizes, sizes->shape.rank - 1);
  HloValue *starts = emit_elementwise(op, SCALAR_SUBTRACT, VALUES(ends, sizes));
  HloValue *index =
      emit_tensor(op, "mhlo.iota", (HloValues){0}, DTYPE_I32, &shape, "iota_dim=%d", ragged + 1);
  starts = emit_broadcast(op, starts, &shape, &places);
  ends = emit_broadcast(op, ends, &shape, &places);
  HloValue *started = emit_elementwise(op, SCALAR_GREATER_EQUAL, VALUES(index, starts));
  HloValue *unfinished = emit_elementwise(op, SCALAR_LESS, VALUES(index, ends));
  HloValue *inside = emit_elementwise(op, SCALAR_AND, VALUES(started, unfinished));
  Shape own = dims_range(1, lhs->shape.rank);
  HloValue *copies = emit_broadcast(op, lhs, &shape, &own);
  HloValue *zeros = constant_splat(op, (Scalar){lhs->dtype}, &shape);
  return emit_elementwise(op, SCALAR_SELECT, VALUES(inside, copies, zeros));
}

// The forms that jax.lax.ragged_dot and its gradients take; NULL for any other.
static HloValue *emit_ragged_matmul(Op *op, const DotDims *dims, int ragged) {
  HloValue *lhs = operand(op, LHS), *rhs = operand(op, RHS), *sizes = operand(op, 2);
  if (lhs->shape.rank != 2 || sizes->shape.rank != 1 || !dtype_is_integer(sizes->dtype) ||
      dims->batching[LHS].rank || dims->contracting[LHS].rank != 1 ||
      dims->contracting[RHS].rank != 1)
    return NULL;
  bool has_matrices = dims->contracting[LHS].dims[0] != ragged;
  if (rhs->shape.rank != 2 + has_matrices)
    return NULL;
  const TensorType *type = declared_type(op);
  const char *group = has_matrices
                          ? context_format(op->context, ", rhs_group_dim=%d",
                                           attr_axis(op, "rhs_group_dimensions", rhs->shape.rank))
                          : "";
  op->printer->writer.mac_count +=
      (double)shape_elements(&lhs->shape) * (double)type->shape.dims[1 + !has_matrices];
  return emit_tensor(op, "tonga.ragged_dot", VALUES(lhs, rhs, emit_convert(op, sizes, DTYPE_I32)),
                     type->dtype, &type->shape, "lhs_ragged_dim=%d, rhs_contract_dim=%d%s", ragged,
                     (int)dims->contracting[RHS].dims[0], group);
}

// In a form with batches or more axes, every group takes a whole product.
void print_ragged_dot(Op *op) {
  DotDims dims = read_dot_dims(op, "ragged_dot_dimension_numbers");
  DType dtype = declared_type(op)->dtype;
  int ragged = attr_axis(op, "lhs_ragged_dimensions", operand(op, LHS)->shape.rank);
  if (dims_find(dims.batching[LHS], ragged) >= 0) {
    yield_value(op, emit_dot(op, values_range(op->operands, 0, SIDES), &dims, dtype));
    return;
  }
  HloValue *matmul = emit_ragged_matmul(op, &dims, ragged);
  if (matmul) {
    yield_value(op, matmul);
    return;
  }
  bool keeps_groups = dims_find(dims.contracting[LHS], ragged) >= 0;
  HloValue *groups = split_into_groups(op, &dims, ragged);
  int batch = dims.batching[LHS].rank;
  for (int i = 0; i < batch; i++)
    dims.batching[LHS].dims[i]++;
  for (int i = 0; i < dims.contracting[LHS].rank; i++)
    dims.contracting[LHS].dims[i]++;
  if (!keeps_groups) {
    dims_append(op, &dims.contracting[LHS], 0);
    dims_append(op, &dims.contracting[RHS], attr_int(op, "rhs_group_dimensions"));
  }
  HloValue *product = emit_dot(op, VALUES(groups, operand(op, RHS)), &dims, dtype);
  Shape groups_first = dims_range(0, product->shape.rank);
  for (int i = 0; i <= batch; i++)
    groups_first.dims[i] = i ? i - 1 : batch;
  yield_value(op, keeps_groups && batch ? emit_transpose(op, product, &groups_first) : product);
}

// A tensor with a letter for each dimension.
typedef struct Labelled {
  HloValue *value;
  char labels[2 * MAX_RANK + 1];
} Labelled;

static void add_label(Labelled *tensor, char label) {
  tensor->labels[strlen(tensor->labels)] = label;
}

// Reads letters up to `terminator`, and moves past it.
static Labelled read_labels(const Op *op, const char **config, const char *terminator, int rank) {
  Labelled tensor = {0};
  const char *end = *terminator ? strstr(*config, terminator) : strchr(*config, '\0');
  REQUIRE(op, end, "einsum_config must be like \"ab,bc->ac\"");
  for (const char *at = *config; at < end; at++) {
    if (*at == ' ')
      continue;
    if (*at == '.' || strchr(tensor.labels, *at))
      refuse(op, NCC_UNSUPPORTED_SOURCE_OP,
             "einsum_config has an ellipsis or a diagonal; write the op as dot_general");
    REQUIRE(op, (int)strlen(tensor.labels) < rank, "einsum_config has too many letters");
    add_label(&tensor, *at);
  }
  REQUIRE(op, (int)strlen(tensor.labels) == rank, "einsum_config has too few letters");
  *config = end + strlen(terminator);
  return tensor;
}

static Labelled sum_unwanted(Op *op, const Labelled *tensor, const char *wanted, DType dtype) {
  Labelled sum = {0};
  Shape dims = {0};
  for (int i = 0; tensor->labels[i]; i++)
    if (strchr(wanted, tensor->labels[i]))
      add_label(&sum, tensor->labels[i]);
    else
      dims_append(op, &dims, i);
  sum.value =
      dims.rank ? emit_sum(op, emit_convert(op, tensor->value, dtype), dims) : tensor->value;
  return sum;
}

static Labelled contract(Op *op, const Labelled *sides, const char *wanted, DType dtype) {
  Labelled product = {0};
  DotDims dims = {0};
  for (int i = 0; sides[LHS].labels[i]; i++) {
    char label = sides[LHS].labels[i];
    const char *partner = strchr(sides[RHS].labels, label);
    if (!partner)
      continue;
    Shape *pair = strchr(wanted, label) ? dims.batching : dims.contracting;
    dims_append(op, &pair[LHS], i);
    dims_append(op, &pair[RHS], partner - sides[RHS].labels);
    if (pair == dims.batching)
      add_label(&product, label);
  }
  for (int side = LHS; side < SIDES; side++)
    for (const char *label = sides[side].labels; *label; label++)
      if (!strchr(sides[!side].labels, *label))
        add_label(&product, *label);
  product.value = emit_dot(op, VALUES(sides[LHS].value, sides[RHS].value), &dims, dtype);
  return product;
}

void print_einsum(Op *op) {
  const char *config = attr_string(op, "einsum_config");
  REQUIRE(op, config, "the attribute einsum_config is missing");
  const TensorType *type = declared_type(op);
  int count = op->operands.count;
  Labelled sides[SIDES] = {0};
  for (int i = 0; i < count; i++) {
    sides[i] = read_labels(op, &config, i + 1 < count ? "," : "->", operand(op, i)->shape.rank);
    sides[i].value = operand(op, i);
  }
  Labelled output = read_labels(op, &config, "", type->shape.rank);
  for (int i = 0; i < count; i++) {
    const char *wanted = context_format(op->context, "%s%s", output.labels, sides[!i].labels);
    sides[i] = sum_unwanted(op, &sides[i], wanted, type->dtype);
  }
  Labelled result = count == SIDES ? contract(op, sides, output.labels, type->dtype) : sides[LHS];
  Shape permutation = {0};
  for (const char *label = output.labels; *label; label++) {
    REQUIRE(op, strchr(result.labels, *label), "no operand has the letter '%c'", *label);
    dims_append(op, &permutation, strchr(result.labels, *label) - result.labels);
  }
  yield_value(op, emit_transpose(op, result.value, &permutation));
}
