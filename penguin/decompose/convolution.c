#include "penguin/decompose/convolution.h"

static ConvLayout layout_of(Builder *b, const Stmt *stmt, const char *batch, const char *feature,
                            const char *spatial) {
  return (ConvLayout){op_axis(b, stmt, batch), op_axis(b, stmt, feature),
                      op_axes(b, stmt, spatial)};
}

static Convolution convolution_of(Builder *b, const Stmt *stmt) {
  Context *context = b->context;
  Convolution conv = {layout_of(b, stmt, "input_batch_dimension", "input_feature_dimension",
                                "input_spatial_dimensions"),
                      layout_of(b, stmt, "kernel_output_feature_dimension",
                                "kernel_input_feature_dimension", "kernel_spatial_dimensions"),
                      layout_of(b, stmt, "output_batch_dimension", "output_feature_dimension",
                                "output_spatial_dimensions"),
                      unit_window(src_of(stmt, 0)->shape.rank),
                      .feature_groups = op_int(context, stmt, "feature_group_count"),
                      .batch_groups = op_int(context, stmt, "batch_group_count")};
  conv.groups = max64(conv.feature_groups, conv.batch_groups);
  Shape kernel = src_of(stmt, 1)->shape;
  require(b, stmt, min64(conv.feature_groups, conv.batch_groups) == 1,
          "it may group its features or its batch, but not both");
  // A group with one feature on either side would keep one row or column of the array busy.
  conv.is_depthwise = conv.groups > 1 && (kernel.dims[conv.kernel.feature] == 1 ||
                                          kernel.dims[conv.kernel.batch] == conv.groups);
  conv.dtype = dst_of(stmt, 0)->dtype;
  read_padding(stmt, &conv.window, conv.input.spatial);
  for (int i = 0; i < conv.input.spatial.rank; i++) {
    int64_t axis = conv.input.spatial.dims[i];
    conv.window.extents.dims[axis] = kernel.dims[conv.kernel.spatial.dims[i]];
    conv.window.strides.dims[axis] = op_ints(context, stmt, "window_strides").dims[i];
    conv.window.dilations.dims[axis] = op_ints(context, stmt, "rhs_dilation").dims[i];
    conv.window.interior.dims[axis] = op_ints(context, stmt, "lhs_dilation").dims[i] - 1;
    if (op_ints(context, stmt, "window_reversal").dims[i])
      dims_push(b, &conv.reversed, conv.kernel.spatial.dims[i]);
  }
  return conv;
}

// The input as [group, batch, position..., tap..., feature], with no group axis for one group.
static Tensor *input_patches(Builder *b, const Convolution *conv, Tensor *x, Shape positions) {
  const Window *window = &conv->window;
  const ConvLayout *axes = &conv->input;
  x = build_pad(b, x, build_int(b, x->dtype, 0), window->low, window->high, window->interior);
  Shape strides = dims_strides(x->shape);
  int64_t batch = x->shape.dims[axes->batch] / conv->batch_groups;
  int64_t features = x->shape.dims[axes->feature] / conv->feature_groups;
  ViewAxes view = {0};
  if (conv->groups > 1)
    view_add(b, &view, conv->groups,
             conv->batch_groups > 1 ? batch * strides.dims[axes->batch]
                                    : features * strides.dims[axes->feature]);
  view_add(b, &view, batch, strides.dims[axes->batch]);
  for (int i = 0; i < axes->spatial.rank; i++) {
    int64_t axis = axes->spatial.dims[i];
    view_add(b, &view, positions.dims[i], strides.dims[axis] * window->strides.dims[axis]);
  }
  for (int i = 0; i < axes->spatial.rank; i++) {
    int64_t axis = axes->spatial.dims[i];
    view_add(b, &view, window->extents.dims[axis],
             strides.dims[axis] * window->dilations.dims[axis]);
  }
  view_add(b, &view, features, strides.dims[axes->feature]);
  return build_view(b, x, view.extents, 0, view.strides);
}

// The kernel as [group, output feature, tap..., feature], likewise.
static Tensor *kernel_by_group(Builder *b, const Convolution *conv, Tensor *kernel) {
  const ConvLayout *axes = &conv->kernel;
  Shape terms = dims_join(b, axes->spatial, DIMS(axes->feature));
  Shape groups = DIMS(conv->groups, kernel->shape.dims[axes->batch] / conv->groups);
  Shape grouped = dims_join(b, groups, dims_pick(kernel->shape, terms));
  kernel = build_reverse(b, kernel, conv->reversed);
  kernel = build_transpose(b, kernel, dims_join(b, DIMS(axes->batch), terms));
  return conv->groups > 1 ? build_reshape(b, kernel, grouped) : kernel;
}

// From [group, batch, position..., output feature] to the result's own order.
static Tensor *arrange_output(Builder *b, const Convolution *conv, Tensor *sums, Shape shape) {
  int grouped = conv->groups > 1;
  Shape order = {0};
  for (int axis = 0; axis < shape.rank; axis++) {
    if (axis == conv->output.feature && grouped)
      dims_push(b, &order, 0);
    dims_push(b, &order,
              axis == conv->output.feature ? sums->shape.rank - 1
                                           : grouped + 1 + dims_find(conv->output.spatial, axis));
  }
  return build_reshape(b, build_transpose(b, sums, order), shape);
}

// Reorders the input so that each feature's images lie together, as each partition will want them.
// It costs nothing where padding copies the input anyway.
static Tensor *put_features_first(Builder *b, Convolution *conv, Tensor *x) {
  Shape order = dims_join(b, DIMS(conv->input.feature, conv->input.batch), conv->input.spatial);
  Window *window = &conv->window;
  *window = (Window){dims_pick(window->extents, order),   dims_pick(window->strides, order),
                     dims_pick(window->dilations, order), dims_pick(window->low, order),
                     dims_pick(window->high, order),      dims_pick(window->interior, order)};
  conv->input = (ConvLayout){1, 0, dims_range(2, conv->input.spatial.rank)};
  return build_transpose(b, x, order);
}

Tensor *build_convolution(Builder *b, const Convolution *conv, Tensor *x, Tensor *kernel,
                          Shape shape) {
  x = input_patches(b, conv, x, dims_pick(shape, conv->output.spatial));
  kernel = kernel_by_group(b, conv, kernel);
  int terms = conv->input.spatial.rank + 1;
  Shape group = dims_range(0, conv->groups > 1);
  DotAxes axes = {group, dims_range(x->shape.rank - terms, terms), group,
                  dims_range(kernel->shape.rank - terms, terms)};
  Tensor *sums = conv->is_depthwise ? sum_taps(b, conv->dtype, x, kernel, &axes)
                                    : build_dot(b, conv->dtype, x, kernel, &axes);
  return arrange_output(b, conv, build_convert(b, sums, conv->dtype), shape);
}

bool decompose_convolution(Builder *b, const Stmt *stmt, Tensor **results) {
  Convolution conv = convolution_of(b, stmt);
  Tensor *x = conv.is_depthwise ? put_features_first(b, &conv, src_of(stmt, 0)) : src_of(stmt, 0);
  results[0] = build_convolution_by_phases(b, conv, x, src_of(stmt, 1), dst_of(stmt, 0)->shape);
  return true;
}
