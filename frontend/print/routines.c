// Transforms, solvers, batch normalisation and random numbers.
#include "frontend/print/printers.h"
#include "support/numeric.h"

#include <string.h>

static int64_t half_spectrum(int64_t length) { return length ? length / 2 + 1 : 0; }

void print_fft(Op *op) {
  const HloValue *source = operand(op, 0);
  const char *type = attr_enum(op, "fft_type", "FFT IFFT RFFT IRFFT", NULL);
  bool from_real = strcmp(type, "RFFT") == 0, to_real = strcmp(type, "IRFFT") == 0;
  Shape lengths = attr_dims(op, "fft_length"), signal = source->shape;
  REQUIRE(op, lengths.rank >= 1 && lengths.rank <= 3 && lengths.rank <= signal.rank,
          "fft_length must have 1 to 3 entries, and no more than the rank");
  for (int i = 0; i < lengths.rank; i++)
    signal.dims[signal.rank - lengths.rank + i] = lengths.dims[i];
  Shape spectrum = signal;
  if (from_real || to_real)
    spectrum.dims[signal.rank - 1] = half_spectrum(signal.dims[signal.rank - 1]);
  require_type(op, "the operand", source, from_real ? DTYPE_F32 : DTYPE_C64,
               to_real ? &spectrum : &signal);
  YIELD_TENSOR(op, "mhlo.fft", to_real ? DTYPE_F32 : DTYPE_C64, to_real ? &signal : &spectrum,
               "fft_type='%s', fft_length=%s", type, list_of(op, &lengths));
}

static const HloValue *square_matrices(const Op *op) {
  const HloValue *a = operand(op, 0);
  int rank = a->shape.rank;
  REQUIRE(op, rank >= 2 && a->shape.dims[rank - 1] == a->shape.dims[rank - 2],
          "%s does not hold square matrices", type_text(op, value_type(a)));
  return a;
}

void print_cholesky(Op *op) {
  const HloValue *a = square_matrices(op);
  YIELD_TENSOR(op, "mhlo.cholesky", a->dtype, &a->shape, "lower=%s",
               python_bool(attr_int_or(op, "lower", false)));
}

// The shape with one element for each reflection of each matrix.
static Shape taus_shape(const Op *op, const HloValue *a) {
  Shape shape = a->shape;
  REQUIRE(op, shape.rank >= 2, "%s does not hold matrices", type_text(op, value_type(a)));
  shape.rank--;
  shape.dims[shape.rank - 1] = min64(shape.dims[shape.rank - 1], shape.dims[shape.rank]);
  return shape;
}

void print_qr(Op *op) {
  const HloValue *a = operand(op, 0);
  TensorType types[] = {value_type(a), {a->dtype, taus_shape(op, a)}};
  op->results = emit_results(op, "tonga.qr", op->operands, (TensorTypes){types, 2}, "%s", "");
}

void print_householder_product(Op *op) {
  const HloValue *a = operand(op, 0), *taus = operand(op, 1);
  Shape shape = taus_shape(op, a);
  int last = shape.rank - 1;
  REQUIRE(op, a->shape.dims[last + 1] <= a->shape.dims[last], "it has more columns than rows");
  shape.dims[last] = min64(shape.dims[last], taus->shape.dims[last]);
  require_type(op, "the taus", taus, a->dtype, &shape);
  YIELD_TENSOR(op, "tonga.householder_product", a->dtype, &a->shape, "%s", "");
}

void print_triangular_solve(Op *op) {
  const HloValue *a = square_matrices(op), *b = operand(op, 1);
  bool left_side = attr_int(op, "left_side");
  Shape shape = a->shape;
  int free_dim = shape.rank - (left_side ? 1 : 2);
  shape.dims[free_dim] = b->shape.dims[free_dim];
  require_type(op, "the right-hand side", b, a->dtype, &shape);
  YIELD_TENSOR(op, "mhlo.triangular_solve", a->dtype, &shape,
               "left_side=%s, lower=%s, unit_diagonal=%s, transpose_a='%s'", python_bool(left_side),
               python_bool(attr_int(op, "lower")), python_bool(attr_int(op, "unit_diagonal")),
               attr_enum(op, "transpose_a", "NO_TRANSPOSE TRANSPOSE ADJOINT", NULL));
}

// Operands 1 to `vectors`, and all results but the first, have one element for each feature.
static void print_batch_norm(Op *op, const char *xla_op, int vectors, int results) {
  const HloValue *source = operand(op, 0);
  int feature = attr_axis(op, "feature_index", source->shape.rank);
  TensorType vector = {source->dtype, {1, {source->shape.dims[feature]}}};
  for (int i = 1; i < op->operands.count; i++)
    require_type(op, context_format(op->context, "operand %d", i), operand(op, i), source->dtype,
                 i <= vectors ? &vector.shape : &source->shape);
  TensorType types[] = {value_type(source), vector, vector};
  op->results = emit_results(op, xla_op, op->operands, (TensorTypes){types, results},
                             "epsilon=%s, feature_index=%d",
                             python_float(op->context, attr_float(op, "epsilon")), feature);
}

void print_batch_norm_inference(Op *op) { print_batch_norm(op, "mhlo.batch_norm_inference", 4, 1); }
void print_batch_norm_training(Op *op) { print_batch_norm(op, "mhlo.batch_norm_training", 2, 3); }
void print_batch_norm_grad(Op *op) { print_batch_norm(op, "mhlo.batch_norm_grad", 3, 3); }

void print_rng(Op *op) {
  const TensorType *type = declared_type(op);
  const char *choices = dtype_is_float(type->dtype) ? "UNIFORM NORMAL" : "UNIFORM";
  HloValues parameters = values_range(op->operands, 0, 2);
  FOR_EACH (parameter, parameters)
    require_type(op, "a parameter", *parameter, type->dtype, &(Shape){0});
  yield_value(op, emit_tensor(op, "mhlo.rng", parameters, type->dtype, &type->shape,
                              "rng_distribution='%s'",
                              attr_enum(op, "rng_distribution", choices, NULL)));
}

void print_rng_bit_generator(Op *op) {
  REQUIRE(op, op->declared.count == 2, "it gives a state and an output");
  TensorType types[] = {value_type(operand(op, 0)), op->declared.items[1]};
  op->results = emit_results(op, "mhlo.rng_bit_generator", op->operands,
                             (TensorTypes){types, COUNT_OF(types)}, "rng_algorithm='%s'",
                             attr_enum(op, "rng_algorithm", "DEFAULT THREE_FRY PHILOX", NULL));
}
