// Transforms, batch normalisation and random numbers.
#include "frontend/print/printers.h"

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
