// Solvers and factorisations: StableHLO's ops, XLA's custom calls, and the calls of LAPACK,
// cuSOLVER and hipSOLVER that JAX makes. Layouts say only how a library wants its memory, so none
// matters.
#include "frontend/print/printers.h"
#include "support/numeric.h"

#include <string.h>

static const HloValue *square_matrices(const Op *op) {
  const HloValue *a = operand(op, 0);
  int rank = a->shape.rank;
  REQUIRE(op, rank >= 2 && a->shape.dims[rank - 1] == a->shape.dims[rank - 2],
          "%s does not hold square matrices", type_text(op, value_type(a)));
  return a;
}

// The shape with one element for each on each matrix's diagonal.
static Shape diagonal_shape(const Op *op, const HloValue *a) {
  Shape shape = a->shape;
  REQUIRE(op, shape.rank >= 2, "%s does not hold matrices", type_text(op, value_type(a)));
  shape.rank--;
  shape.dims[shape.rank - 1] = min64(shape.dims[shape.rank - 1], shape.dims[shape.rank]);
  return shape;
}

static TensorType spectrum_type(const Op *op, const HloValue *a) {
  return (TensorType){a->dtype == DTYPE_C64 ? DTYPE_F32 : a->dtype, diagonal_shape(op, a)};
}

// One of LAPACK's options, which are letters.
static char letter_option(Op *op, const char *name, const char *choices) {
  attr_open_backend_config(op);
  int64_t letter = attr_int(op, name);
  REQUIRE(op, letter > 0 && letter <= 'Z' && strchr(choices, (int)letter),
          "%s must be the code of one of the letters %s", name, choices);
  return (char)letter;
}

static bool reads_lower(Op *op) {
  attr_open_backend_config(op);
  return attr_find(op, "lower")->kind ? attr_flag(op, "lower")
                                      : letter_option(op, "uplo", "LU") == 'L';
}

// LAPACK's `info`: the first place, from 1, where a test along the last axis holds; or 0.
static void yield_status(Op *op, HloValue *has_failed) {
  Shape shape = has_failed->shape, batch = shape;
  int last = --batch.rank;
  HloValue *none = constant_integer(op, shape.dims[last] + 1);
  HloValue *place =
      emit_tensor(op, "mhlo.iota", (HloValues){0}, DTYPE_I32, &shape, "iota_dim=%d", last);
  place = emit_elementwise(op, SCALAR_ADD, VALUES(place, constant_integer(op, 1)));
  place = emit_elementwise(op, SCALAR_SELECT, VALUES(has_failed, place, none));
  place = emit_tensor(op, "mhlo.reduce", VALUES(place, none), DTYPE_I32, &batch,
                      "reduce_dims=[%d], op=np.minimum", last);
  yield_value(op, emit_elementwise(op, SCALAR_REMAINDER, VALUES(place, none)));
}

static HloValue *emit_is_nan(Op *op, HloValue *x) {
  return emit_elementwise(op, SCALAR_NOT_EQUAL, VALUES(x, x));
}

static HloValue *emit_diagonal(Op *op, HloValue *a) {
  Shape shape = diagonal_shape(op, a), strides = dims_strides(a->shape);
  strides.dims[--strides.rank - 1]++;
  if (!shape_elements(&shape))
    return constant_splat(op, (Scalar){a->dtype}, &shape);
  return emit_tensor(op, "tonga.strided_view", VALUES(a), a->dtype, &shape, "offset=0, strides=%s",
                     list_of(op, &strides));
}

static HloValue *emit_cholesky(Op *op, bool is_lower) {
  const HloValue *a = square_matrices(op);
  return emit_tensor(op, "mhlo.cholesky", op->operands, a->dtype, &a->shape, "lower=%s",
                     python_bool(is_lower));
}

void print_cholesky(Op *op) { yield_value(op, emit_cholesky(op, attr_int_or(op, "lower", false))); }

void print_potrf(Op *op) {
  HloValue *factor = emit_cholesky(op, reads_lower(op));
  yield_value(op, factor);
  yield_status(op, emit_is_nan(op, emit_diagonal(op, factor)));
}

static void print_solve(Op *op, bool left_side, bool is_lower, bool is_unit, const char *form) {
  const HloValue *a = square_matrices(op), *b = operand(op, 1);
  Shape shape = a->shape;
  int free_dim = shape.rank - (left_side ? 1 : 2);
  shape.dims[free_dim] = b->shape.dims[free_dim];
  require_type(op, "the right-hand side", b, a->dtype, &shape);
  YIELD_TENSOR(op, "mhlo.triangular_solve", a->dtype, &shape,
               "left_side=%s, lower=%s, unit_diagonal=%s, transpose_a='%s'", python_bool(left_side),
               python_bool(is_lower), python_bool(is_unit), form);
}

void print_triangular_solve(Op *op) {
  bool left_side = attr_int(op, "left_side"), is_lower = attr_int(op, "lower");
  bool is_unit = attr_int(op, "unit_diagonal");
  print_solve(op, left_side, is_lower, is_unit,
              attr_enum(op, "transpose_a", "NO_TRANSPOSE TRANSPOSE ADJOINT", NULL));
}

// Older exports have a third operand, which scales the right-hand side.
void print_trsm(Op *op) {
  if (op->operands.count == 3) {
    require_type(op, "alpha", operand(op, 2), operand(op, 1)->dtype, &(Shape){0});
    op->operands.items[1] = emit_elementwise(op, SCALAR_MULTIPLY, values_range(op->operands, 1, 2));
    op->operands.count--;
  }
  require_operands(op, 2, ON_INEXACT);
  char form = letter_option(op, "trans_x", "NTC");
  print_solve(op, letter_option(op, "side", "LR") == 'L', reads_lower(op),
              letter_option(op, "diag", "UN") == 'U',
              form == 'N'   ? "NO_TRANSPOSE"
              : form == 'T' ? "TRANSPOSE"
                            : "ADJOINT");
}

void print_qr(Op *op) {
  const HloValue *a = operand(op, 0);
  TensorType types[] = {value_type(a), {a->dtype, diagonal_shape(op, a)}};
  op->results = emit_results(op, "tonga.qr", op->operands, (TensorTypes){types, 2}, "%s", "");
}

void print_householder_product(Op *op) {
  const HloValue *a = operand(op, 0), *taus = operand(op, 1);
  Shape shape = diagonal_shape(op, a);
  int last = shape.rank - 1;
  REQUIRE(op, a->shape.dims[last + 1] <= a->shape.dims[last], "it has more columns than rows");
  shape.dims[last] = min64(shape.dims[last], taus->shape.dims[last]);
  require_type(op, "the taus", taus, a->dtype, &shape);
  YIELD_TENSOR(op, "tonga.householder_product", a->dtype, &a->shape, "%s", "");
}

void print_lu(Op *op) {
  const HloValue *a = operand(op, 0);
  TensorType types[] = {value_type(a), {DTYPE_I32, diagonal_shape(op, a)}, {DTYPE_I32, a->shape}};
  types[2].shape.rank--;
  op->results = emit_results(op, "tonga.lu", op->operands, (TensorTypes){types, 3}, "%s", "");
}

void print_getrf(Op *op) {
  print_lu(op);
  HloValue **found = op->results.items;
  found[1] = emit_elementwise(op, SCALAR_ADD, VALUES(found[1], constant_integer(op, 1)));
  op->results.count = 2;
  HloValue *pivots = emit_diagonal(op, found[0]), *zero = constant_zero(op, pivots->dtype);
  yield_status(op, emit_elementwise(op, SCALAR_EQUAL, VALUES(pivots, zero)));
}

void print_pivot_order(Op *op) {
  YIELD_TENSOR(op, "tonga.pivot_order", DTYPE_I32, &declared_type(op)->shape, "%s", "");
}

static void yield_eigenpairs(Op *op, bool is_lower) {
  const HloValue *a = square_matrices(op);
  TensorType types[] = {spectrum_type(op, a), value_type(a)};
  HloValues found = emit_results(op, "tonga.eigh", op->operands, (TensorTypes){types, 2},
                                 "lower=%s", python_bool(is_lower));
  yield_value(op, found.items[1]);
  yield_value(op, found.items[0]);
}

// Its backend_config is "lower,sort,iterations,tolerance". Sorted values are a valid unsorted
// answer.
void print_eigh(Op *op) {
  const char *config = attr_string(op, "backend_config");
  REQUIRE(op, config && strspn(config, "01") == 1, "backend_config must start with 0 or 1");
  yield_eigenpairs(op, *config == '1');
}

void print_syevd(Op *op) {
  yield_eigenpairs(op, reads_lower(op));
  yield_status(op, emit_is_nan(op, op->results.items[1]));
}

// Gives scratch, the values, U, V^H and the status. What is not computed is zero.
static void yield_svd(Op *op, bool has_vectors, bool is_full) {
  const HloValue *a = operand(op, 0);
  TensorType types[] = {spectrum_type(op, a), value_type(a), value_type(a)};
  int row = a->shape.rank - 2, column = row + 1;
  types[1].shape.dims[column] = is_full ? a->shape.dims[row] : types[0].shape.dims[row];
  types[2].shape.dims[row] = is_full ? a->shape.dims[column] : types[0].shape.dims[row];
  REQUIRE(op, op->declared.count == 5, "it has five results");
  HloValues found = emit_results(op, "tonga.svd", op->operands,
                                 (TensorTypes){types, has_vectors ? 3 : 1}, "%s", "");
  for (int i = 0; i < 4; i++)
    yield_value(op, i && i <= found.count ? found.items[i - 1]
                                          : constant_zeros(op, op->declared.items[i]));
  yield_status(op, emit_is_nan(op, found.items[0]));
}

void print_gesdd(Op *op) {
  char mode = letter_option(op, "mode", "ASN");
  yield_svd(op, mode != 'N', mode == 'A');
}

// With `transposed`, the library works on the transpose, so U and V^H trade places.
void print_gpu_gesvd(Op *op) {
  attr_open_backend_config(op);
  bool has_vectors = attr_flag(op, "compute_uv");
  yield_svd(op, has_vectors, attr_flag(op, "full_matrices"));
  HloValue **found = op->results.items, *left = found[2];
  if (has_vectors && attr_flag(op, "transposed")) {
    found[2] = found[3];
    found[3] = left;
  }
}

// It gives V, and not its adjoint.
void print_gpu_gesvdj(Op *op) {
  print_gpu_gesvd(op);
  if (!attr_flag(op, "compute_uv"))
    return;
  HloValue *v = op->results.items[3];
  int row = v->shape.rank - 2;
  Shape order = dims_extend(op, dims_range(0, row), (Shape){2, {row + 1, row}});
  v = emit_transpose(op, v, &order);
  op->results.items[3] = v->dtype == DTYPE_C64 ? emit_elementwise(op, SCALAR_CONJ, VALUES(v)) : v;
}
