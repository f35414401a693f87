// Transposed convolutions. Where the input is dilated by d, output d q + p meets its elements with
// only every d-th tap. So each phase p is a plain convolution, and the results interleave.
#include "penguin/decompose/convolution.h"

enum { MOST_SEPARATE_PHASES = 4 };

// A spatial axis: its place in each tensor, and its window.
typedef struct DilatedAxis {
  int input, kernel, output;
  int64_t dilation, low, taps;
} DilatedAxis;

typedef struct Phase {
  int64_t first_input; // of its first output
  int64_t first_tap, taps;
} Phase;

static DilatedAxis axis_of(const Convolution *conv, int i) {
  int axis = (int)conv->input.spatial.dims[i];
  const Window *window = &conv->window;
  return (DilatedAxis){axis,
                       (int)conv->kernel.spatial.dims[i],
                       (int)conv->output.spatial.dims[i],
                       window->interior.dims[axis] + 1,
                       window->low.dims[axis],
                       window->extents.dims[axis]};
}

static Phase phase_of(const DilatedAxis *axis, int64_t phase) {
  int64_t first_input = ceil_div(phase - axis->low, axis->dilation);
  int64_t first_tap = first_input * axis->dilation + axis->low - phase;
  return (Phase){first_input, first_tap,
                 max64(0, ceil_div(axis->taps - first_tap, axis->dilation))};
}

// Whether all phases read the same inputs, and so can be further features of one convolution.
static bool phases_agree(const DilatedAxis *axis) {
  Phase first = phase_of(axis, 0), last = phase_of(axis, axis->dilation - 1);
  return first.first_input == last.first_input && first.taps == last.taps;
}

static bool has_phases(const Convolution *conv, int i) {
  DilatedAxis axis = axis_of(conv, i);
  return axis.dilation > 1 && conv->window.strides.dims[axis.input] == 1 &&
         conv->window.dilations.dims[axis.input] == 1 &&
         (axis.dilation <= MOST_SEPARATE_PHASES || phases_agree(&axis));
}

// The taps of `count` phases from this one on, with the phases inside the output features.
static Tensor *phase_taps(Builder *b, const Convolution *conv, const DilatedAxis *axis,
                          Tensor *kernel, Phase phase, int64_t count) {
  Shape shape = dims_with(kernel->shape, axis->kernel, phase.taps);
  Shape strides = dims_strides(kernel->shape);
  int64_t step = strides.dims[axis->kernel];
  strides.dims[axis->kernel] *= axis->dilation;
  ViewAxes view = {0};
  for (int dim = 0; dim < shape.rank; dim++) {
    view_add(b, &view, shape.dims[dim], strides.dims[dim]);
    if (dim == conv->kernel.batch)
      view_add(b, &view, count, -step);
  }
  shape.dims[conv->kernel.batch] *= count;
  kernel = build_view(b, kernel, view.extents, phase.first_tap * step, view.strides);
  return build_reshape(b, kernel, shape);
}

// Takes the phases out of the features, to an axis of their own after the positions'.
static Tensor *set_phases_apart(Builder *b, const Convolution *conv, const DilatedAxis *axis,
                                Tensor *sums, int64_t count) {
  Shape strides = dims_strides(sums->shape);
  ViewAxes view = {0};
  for (int dim = 0; dim < strides.rank; dim++) {
    int64_t inside = dim == conv->output.feature ? count : 1;
    view_add(b, &view, sums->shape.dims[dim] / inside, strides.dims[dim] * inside);
    if (dim == axis->output)
      view_add(b, &view, count, strides.dims[conv->output.feature]);
  }
  return build_view(b, sums, view.extents, 0, view.strides);
}

// `x` is padded already. The axes before spatial axis `i` have no phases left.
static Tensor *convolve_from(Builder *b, const Convolution *conv, int i, Tensor *x, Tensor *kernel,
                             Shape shape, const DilatedAxis *axes) {
  while (i < conv->input.spatial.rank && !axes[i].dilation)
    i++;
  if (i == conv->input.spatial.rank)
    return build_convolution(b, conv, x, kernel, shape);
  const DilatedAxis *axis = &axes[i];
  int64_t count = phases_agree(axis) ? axis->dilation : 1, length = shape.dims[axis->output];
  int64_t positions = ceil_div(length, axis->dilation);
  Shape own = dims_with(shape, axis->output, positions);
  own.dims[conv->output.feature] *= count;
  Tensors parts = {0};
  for (int64_t p = 0; p < axis->dilation; p += count) {
    Phase phase = phase_of(axis, p);
    Tensor *sums = build_fill(b, build_int(b, conv->dtype, 0), own);
    if (phase.taps) {
      Convolution plain = *conv;
      plain.window.extents.dims[axis->input] = phase.taps;
      int64_t start = phase.first_input - phase_of(axis, 0).first_input;
      Tensor *inputs = build_slice(b, x, axis->input, start, positions + phase.taps - 1, 1);
      Tensor *taps = phase_taps(b, conv, axis, kernel, phase, count);
      sums = convolve_from(b, &plain, i + 1, inputs, taps, own, axes);
    }
    PUSH(b->context, parts, set_phases_apart(b, conv, axis, sums, count));
  }
  Tensor *all = build_concatenate(b, parts, axis->output + 1);
  all = build_reshape(b, all, dims_with(shape, axis->output, positions * axis->dilation));
  return build_slice(b, all, axis->output, 0, length, 1);
}

// Sets the padding that gives every phase its inputs, undilated.
static void pad_for_phases(Window *window, const DilatedAxis *axis, int64_t inputs,
                           int64_t outputs) {
  int64_t reach = INT64_MIN;
  for (int64_t p = phases_agree(axis) ? axis->dilation - 1 : 0; p < axis->dilation; p++) {
    Phase phase = phase_of(axis, p);
    reach = max64(reach, phase.first_input + phase.taps);
  }
  window->interior.dims[axis->input] = 0;
  window->low.dims[axis->input] = -phase_of(axis, 0).first_input;
  window->high.dims[axis->input] = ceil_div(outputs, axis->dilation) - 1 + reach - inputs;
}

Tensor *build_convolution_by_phases(Builder *b, Convolution conv, Tensor *x, Tensor *kernel,
                                    Shape shape) {
  DilatedAxis axes[MAX_RANK] = {0};
  Window *window = &conv.window;
  bool has_any = false;
  for (int i = 0; i < conv.input.spatial.rank; i++) {
    if (!has_phases(&conv, i) || !tensor_elements(x) || !tensor_elements(kernel))
      continue;
    axes[i] = axis_of(&conv, i);
    pad_for_phases(window, &axes[i], x->shape.dims[axes[i].input], shape.dims[axes[i].output]);
    has_any = true;
  }
  if (!has_any)
    return build_convolution(b, &conv, x, kernel, shape);
  x = build_pad(b, x, build_int(b, x->dtype, 0), window->low, window->high, window->interior);
  window->low = window->high = window->interior = dims_repeat(0, x->shape.rank);
  kernel = build_reverse(b, kernel, conv.reversed);
  conv.reversed = NO_DIMS;
  return convolve_from(b, &conv, 0, x, kernel, shape, axes);
}
