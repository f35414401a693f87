// Normalisations, softmax and resizes, all computed in float32.
#include "penguin/decompose/indexing.h"

// A tensor's axes, split into those that a layer sums over and the rest.
typedef struct Layer {
  Builder *b;
  const Stmt *stmt;
  Shape shape, summed, kept;
} Layer;

static Layer layer_over(Builder *b, const Stmt *stmt, int operands, Shape summed) {
  require(b, stmt, stmt->op.srcs.count == operands, "it has the wrong number of operands");
  Shape shape = src_of(stmt, 0)->shape;
  return (Layer){b, stmt, shape, summed, dims_others(shape.rank, summed)};
}

static Layer row_layer(Builder *b, const Stmt *stmt, int operands) {
  return layer_over(b, stmt, operands, op_axes(b, stmt, "reduce_dims"));
}

static Layer feature_layer(Builder *b, const Stmt *stmt, int operands) {
  int rank = src_of(stmt, 0)->shape.rank;
  return layer_over(b, stmt, operands, dims_others(rank, DIMS(op_axis(b, stmt, "feature_index"))));
}

// An operand that has the given axes of the layer's shape.
static Tensor *operand_on(const Layer *layer, int index, Shape axes) {
  Tensor *x = src_of(layer->stmt, index);
  Shape shape = dims_pick(layer->shape, axes);
  require(layer->b, layer->stmt, tensor_elements(x) == dims_product(shape),
          "an operand does not have the shape that the first one calls for");
  return build_convert(layer->b, build_reshape(layer->b, x, shape), DTYPE_F32);
}

static Tensor *whole_operand(const Layer *layer, int index) {
  return operand_on(layer, index, dims_range(0, layer->shape.rank));
}

// x op y, where y has only the axes that are kept.
static Tensor *with_each(const Layer *layer, ScalarOp op, Tensor *x, Tensor *y) {
  return build_binary(layer->b, op, x, build_broadcast(layer->b, y, layer->shape, layer->kept));
}

static Tensor *sum_of_products(const Layer *layer, Tensor *x, Tensor *y) {
  return build_fold(layer->b, SCALAR_ADD, build_binary(layer->b, SCALAR_MULTIPLY, x, y),
                    layer->summed);
}

static double summed_count(const Layer *layer) {
  return (double)dims_product(dims_pick(layer->shape, layer->summed));
}

// A true division, so that equal elements less their mean are zero.
static Tensor *sum_to_mean(const Layer *layer, Tensor *sum) {
  return build_with_float(layer->b, SCALAR_DIVIDE, sum, summed_count(layer));
}

static Tensor *inverse_deviation(const Layer *layer, Tensor *variance) {
  double epsilon = op_float(layer->b->context, layer->stmt, "epsilon");
  return build_unary(layer->b, SCALAR_RSQRT,
                     build_with_float(layer->b, SCALAR_ADD, variance, epsilon));
}

// The scale and the offset are operands 1 and 2. The scale comes second: its product with the
// inverse deviation could overflow where the result does not.
static Tensor *normalise_batch(const Layer *layer, Tensor *centred, Tensor *variance) {
  Tensor *normal = with_each(layer, SCALAR_MULTIPLY, centred, inverse_deviation(layer, variance));
  Tensor *scaled = with_each(layer, SCALAR_MULTIPLY, normal, operand_on(layer, 1, layer->kept));
  return with_each(layer, SCALAR_ADD, scaled, operand_on(layer, 2, layer->kept));
}

bool decompose_batch_norm_inference(Builder *b, const Stmt *stmt, Tensor **results) {
  Layer layer = feature_layer(b, stmt, 5);
  Tensor *x = whole_operand(&layer, 0);
  x = with_each(&layer, SCALAR_SUBTRACT, x, operand_on(&layer, 3, layer.kept));
  return set_results(b, stmt, results,
                     TENSORS(normalise_batch(&layer, x, operand_on(&layer, 4, layer.kept))));
}

bool decompose_batch_norm_training(Builder *b, const Stmt *stmt, Tensor **results) {
  Layer layer = feature_layer(b, stmt, 3);
  Tensor *x = whole_operand(&layer, 0);
  Tensor *mean = sum_to_mean(&layer, build_fold(b, SCALAR_ADD, x, layer.summed));
  x = with_each(&layer, SCALAR_SUBTRACT, x, mean);
  Tensor *variance = sum_to_mean(&layer, sum_of_products(&layer, x, x));
  return set_results(b, stmt, results,
                     TENSORS(normalise_batch(&layer, x, variance), mean, variance));
}

// Operands: x, scale, mean, variance, and the result's gradient.
bool decompose_batch_norm_grad(Builder *b, const Stmt *stmt, Tensor **results) {
  Layer layer = feature_layer(b, stmt, 5);
  Tensor *x = whole_operand(&layer, 0), *dy = whole_operand(&layer, 4);
  Tensor *inverse = inverse_deviation(&layer, operand_on(&layer, 3, layer.kept));
  x = with_each(&layer, SCALAR_SUBTRACT, x, operand_on(&layer, 2, layer.kept));
  x = with_each(&layer, SCALAR_MULTIPLY, x, inverse);
  Tensor *dscale = sum_of_products(&layer, dy, x);
  Tensor *doffset = build_fold(b, SCALAR_ADD, dy, layer.summed);
  Tensor *dx = with_each(&layer, SCALAR_SUBTRACT, dy, sum_to_mean(&layer, doffset));
  dx = build_binary(b, SCALAR_SUBTRACT, dx,
                    with_each(&layer, SCALAR_MULTIPLY, x, sum_to_mean(&layer, dscale)));
  dx = with_each(&layer, SCALAR_MULTIPLY, dx,
                 build_binary(b, SCALAR_MULTIPLY, operand_on(&layer, 1, layer.kept), inverse));
  return set_results(b, stmt, results, TENSORS(dx, dscale, doffset));
}

static Tensor *inverse_rms(const Layer *layer, Tensor *x) {
  Tensor *squares = sum_of_products(layer, x, x);
  return inverse_deviation(
      layer, build_with_float(layer->b, SCALAR_MULTIPLY, squares, 1 / summed_count(layer)));
}

// The weight has the axes that are summed over, or all of them.
static Tensor *times_weight(const Layer *layer, Tensor *x, int index) {
  bool is_whole = dims_equal(src_of(layer->stmt, index)->shape, layer->shape);
  Shape axes = dims_others(layer->shape.rank, is_whole ? NO_DIMS : layer->kept);
  Tensor *weight = build_broadcast(layer->b, operand_on(layer, index, axes), layer->shape, axes);
  return build_binary(layer->b, SCALAR_MULTIPLY, x, weight);
}

bool decompose_rms_norm(Builder *b, const Stmt *stmt, Tensor **results) {
  Layer layer = row_layer(b, stmt, 2);
  Tensor *x = whole_operand(&layer, 0);
  x = with_each(&layer, SCALAR_MULTIPLY, x, inverse_rms(&layer, x));
  return set_results(b, stmt, results, TENSORS(times_weight(&layer, x, 1)));
}

// Results: the gradients of x and, if there is a second, of the weight.
bool decompose_rms_norm_backward(Builder *b, const Stmt *stmt, Tensor **results) {
  Layer layer = row_layer(b, stmt, 3);
  Tensor *dy = whole_operand(&layer, 0), *x = whole_operand(&layer, 1);
  Tensor *inverse = inverse_rms(&layer, x);
  x = with_each(&layer, SCALAR_MULTIPLY, x, inverse);
  Tensor *dx = times_weight(&layer, dy, 2);
  Tensor *along_x = sum_to_mean(&layer, sum_of_products(&layer, dx, x));
  dx = build_binary(b, SCALAR_SUBTRACT, dx, with_each(&layer, SCALAR_MULTIPLY, x, along_x));
  dx = with_each(&layer, SCALAR_MULTIPLY, dx, inverse);
  Shape weight = src_of(stmt, 2)->shape;
  Tensor *dweight = build_fold(b, SCALAR_ADD, build_binary(b, SCALAR_MULTIPLY, dy, x),
                               dims_equal(weight, layer.shape) ? NO_DIMS : layer.kept);
  return set_results(b, stmt, results, TENSORS(dx, build_reshape(b, dweight, weight)));
}

bool decompose_softmax(Builder *b, const Stmt *stmt, Tensor **results) {
  Layer layer = row_layer(b, stmt, 1);
  Tensor *x = whole_operand(&layer, 0);
  x = with_each(&layer, SCALAR_SUBTRACT, x, build_fold(b, SCALAR_MAXIMUM, x, layer.summed));
  x = build_unary(b, SCALAR_EXP, x);
  Tensor *share = build_unary(b, SCALAR_RECIPROCAL, build_fold(b, SCALAR_ADD, x, layer.summed));
  return set_results(b, stmt, results, TENSORS(with_each(&layer, SCALAR_MULTIPLY, x, share)));
}

bool decompose_softmax_backward(Builder *b, const Stmt *stmt, Tensor **results) {
  Layer layer = row_layer(b, stmt, 2);
  Tensor *dy = whole_operand(&layer, 0), *y = whole_operand(&layer, 1);
  dy = with_each(&layer, SCALAR_SUBTRACT, dy, sum_of_products(&layer, dy, y));
  return set_results(b, stmt, results, TENSORS(build_binary(b, SCALAR_MULTIPLY, dy, y)));
}

// Where a resize's i-th sample lies in the source: (i * step + start) / divisor, in exact integers.
typedef struct Sampling {
  int64_t step, start, divisor;
} Sampling;

static Sampling sampling_of(Builder *b, const Stmt *stmt, int64_t from, int64_t to) {
  if (optional_int(b, stmt, "align_corners", false))
    return (Sampling){from - 1, 0, max64(to - 1, 1)};
  if (optional_int(b, stmt, "half_pixel_centers", false))
    return (Sampling){2 * from, from - to, 2 * to};
  return (Sampling){from, 0, to};
}

// For each of `to` samples: the int32 places on either side of it, and the later one's share. A
// nearest sample has only the first.
typedef struct SamplePlaces {
  Tensor *before, *after, *share;
} SamplePlaces;

static Tensor *as_place(Builder *b, Tensor *places, int64_t length) {
  return build_convert(b, build_with_int(b, SCALAR_MINIMUM, places, length - 1), DTYPE_I32);
}

static SamplePlaces sample_places(Builder *b, const Stmt *stmt, int64_t from, int64_t to) {
  bool is_nearest = !optional_int(b, stmt, "bilinear", stmt->op.kind == OP_RESIZE_BILINEAR);
  Sampling at = sampling_of(b, stmt, from, to);
  if (is_nearest && (at.start || optional_int(b, stmt, "align_corners", false)))
    at.start += at.divisor / 2;
  Tensor *scaled = build_convert(b, build_iota(b, DTYPE_I32, DIMS(to), 0), DTYPE_I64);
  scaled = build_with_int(b, SCALAR_MULTIPLY, scaled, at.step);
  scaled = build_with_int(b, SCALAR_MAXIMUM, build_with_int(b, SCALAR_ADD, scaled, at.start), 0);
  Tensor *whole = build_with_int(b, SCALAR_INT_DIVIDE, scaled, at.divisor);
  if (is_nearest)
    return (SamplePlaces){as_place(b, whole, from)};
  Tensor *rest =
      build_convert(b, build_with_int(b, SCALAR_REMAINDER, scaled, at.divisor), DTYPE_F32);
  return (SamplePlaces){as_place(b, whole, from),
                        as_place(b, build_with_int(b, SCALAR_ADD, whole, 1), from),
                        build_with_float(b, SCALAR_MULTIPLY, rest, 1 / (double)at.divisor)};
}

static Tensor *times_share(Builder *b, Tensor *x, int axis, SamplePlaces of) {
  return build_binary(b, SCALAR_MULTIPLY, x, build_broadcast(b, of.share, x->shape, DIMS(axis)));
}

static Tensor *resize_axis(Builder *b, const Stmt *stmt, Tensor *x, int axis, int64_t length) {
  SamplePlaces of = sample_places(b, stmt, x->shape.dims[axis], length);
  if (!of.share)
    return build_take(b, x, axis, of.before);
  x = build_convert(b, x, DTYPE_F32);
  Tensor *before = build_take(b, x, axis, of.before);
  Tensor *rise = build_binary(b, SCALAR_SUBTRACT, build_take(b, x, axis, of.after), before);
  return build_binary(b, SCALAR_ADD, before, times_share(b, rise, axis, of));
}

// Adds each sample's gradient to the places that it was taken from.
static Tensor *return_along_axis(Builder *b, const Stmt *stmt, Tensor *x, int axis,
                                 int64_t length) {
  SamplePlaces of = sample_places(b, stmt, length, x->shape.dims[axis]);
  Tensor *places = of.before;
  x = build_convert(b, x, DTYPE_F32);
  if (of.share) {
    Tensor *later = times_share(b, x, axis, of);
    x = build_concatenate(b, TENSORS(build_binary(b, SCALAR_SUBTRACT, x, later), later), axis);
    places = build_concatenate(b, TENSORS(of.before, of.after), 0);
  }
  Shape shape = dims_with(x->shape, axis, length);
  return build_op(
      b, OP_SCATTER, DTYPE_F32, shape,
      TENSORS(build_splat(b, (Scalar){DTYPE_F32}, shape), places, x),
      KEYWORDS(keyword_ints(b, "update_window_dims", dims_others(shape.rank, DIMS(axis))),
               keyword_ints(b, "inserted_window_dims", DIMS(axis)),
               keyword_ints(b, "scatter_dims_to_operand_dims", DIMS(axis)),
               keyword_int("index_vector_dim", 1), keyword_callable("scatter_kind", SCALAR_ADD)));
}

// Resizes every axis whose length changes, so the layout does not matter.
bool decompose_resize(Builder *b, const Stmt *stmt, Tensor **results) {
  Tensor *x = src_of(stmt, 0);
  Shape shape = dst_of(stmt, 0)->shape;
  require(b, stmt, x->shape.rank == shape.rank && tensor_elements(x),
          "its source must have elements, and the result's rank");
  for (int axis = 0; axis < shape.rank; axis++)
    if (x->shape.dims[axis] != shape.dims[axis])
      x = (stmt->op.kind == OP_RESIZE_GRADIENT ? return_along_axis : resize_axis)(b, stmt, x, axis,
                                                                                  shape.dims[axis]);
  return set_results(b, stmt, results, TENSORS(x));
}
