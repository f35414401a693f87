// Ops that slide a window over a tensor.
#include "frontend/print/printers.h"
#include "frontend/printer.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct HloWindow {
  Shape sizes, strides, base_dilations, window_dilations;
  Integers padding; // low, high, low, ...; empty for none
} HloWindow;

static int64_t padding_at(const HloWindow *window, int index) {
  return window->padding.count ? window->padding.items[index] : 0;
}

// How many positions the window has along each dimension of `base`.
static Shape window_positions(const Op *op, const HloWindow *window, const Shape *base) {
  REQUIRE(op, !window->padding.count || window->padding.count == 2 * base->rank,
          "padding must have %d pairs", base->rank);
  Shape positions = *base;
  for (int i = 0; i < base->rank; i++) {
    int64_t padded = dilated_extent(op, base->dims[i], window->base_dilations.dims[i]) +
                     padding_at(window, 2 * i) + padding_at(window, 2 * i + 1);
    int64_t extent = dilated_extent(op, window->sizes.dims[i], window->window_dilations.dims[i]);
    positions.dims[i] =
        padded <= 0 || extent > padded ? 0 : (padded - extent) / window->strides.dims[i] + 1;
  }
  return positions;
}

static const char *padding_text(const Op *op, const HloWindow *window) {
  Text text = text_create(op->context);
  text_puts(&text, "[");
  for (int i = 0; i < window->sizes.rank; i++)
    text_printf(&text, "%s(%" PRId64 ", %" PRId64 ")", i ? ", " : "", padding_at(window, 2 * i),
                padding_at(window, 2 * i + 1));
  text_puts(&text, "]");
  return text.data;
}

static HloWindow read_pooling_window(const Op *op) {
  int rank = operand(op, 0)->shape.rank;
  return (HloWindow){attr_factors(op, "window_dimensions", rank),
                     attr_factors(op, "window_strides", rank),
                     attr_factors(op, "base_dilations", rank),
                     attr_factors(op, "window_dilations", rank), attr_integers(op, "padding")};
}

static const char *pooling_keywords(const Op *op, const HloWindow *window) {
  return context_format(op->context, "window_shape=%s, stride=%s, padding=%s",
                        list_of(op, &window->sizes), list_of(op, &window->strides),
                        padding_text(op, window));
}

void print_reduce_window(Op *op) {
  const IrRegion *body = printer_region(op, 0, 1);
  HloValues inputs = reduction_inputs(op, body);
  HloWindow window = read_pooling_window(op);
  Shape shape = window_positions(op, &window, &operand(op, 0)->shape);
  const char *combiner = combiner_keyword(op, body, inputs, "op");
  op->results = emit_results(
      op, "mhlo.reduce_window", op->operands, types_with_shape(op, inputs, &shape),
      "%s, base_dilations=%s, window_dilations=%s, %s", pooling_keywords(op, &window),
      list_of(op, &window.base_dilations), list_of(op, &window.window_dilations), combiner);
}

HloValue *emit_running_sum(Op *op, HloValue *source, int axis) {
  int64_t length = source->shape.dims[axis] ? source->shape.dims[axis] : 1;
  Shape ones = dims_repeat(1, source->shape.rank);
  HloWindow window = {dims_with(ones, axis, length), ones};
  for (int i = 0; i < 2 * source->shape.rank; i++)
    PUSH(op->context, window.padding, i == 2 * axis ? length - 1 : 0);
  HloValue *zero = constant_zero(op, source->dtype);
  return emit_tensor(op, "mhlo.reduce_window", VALUES(source, zero), source->dtype, &source->shape,
                     "%s, op=np.add", pooling_keywords(op, &window));
}

void print_select_and_scatter(Op *op) {
  HloValue *base = operand(op, 0);
  HloWindow window = read_pooling_window(op);
  Shape positions = window_positions(op, &window, &base->shape);
  require_type(op, "the source", operand(op, 1), base->dtype, &positions);
  require_type(op, "the initial value", operand(op, 2), base->dtype, &(Shape){0});
  const IrRegion *scatter_body = printer_region(op, 1, 2);
  HloValue *source = widen_to_argument(op, operand(op, 1), scatter_body, 0);
  HloValue *initial = widen_to_argument(op, operand(op, 2), scatter_body, 0);
  int select =
      printer_nest(op, printer_region(op, 0, 2), scalar_types(op, VALUES(base), 2), PREDICATE_TYPE);
  int scatter = printer_nest(op, scatter_body, scalar_types(op, VALUES(source), 2),
                             scalar_types(op, VALUES(source), 1));
  yield_value(op, emit_tensor(op, "mhlo.select_and_scatter", VALUES(base, source, initial),
                              source->dtype, &base->shape, "%s, regions=[v%d, v%d]",
                              pooling_keywords(op, &window), select, scatter));
}

enum { INPUT, KERNEL, OUTPUT, ROLES };
// The two dimensions that are not spatial: batch and feature, or the kernel's input and output.
enum { BATCH, FEATURE, KERNEL_IN = BATCH, KERNEL_OUT = FEATURE };

typedef struct DimRoles {
  Shape named, spatial;
} DimRoles;

static const struct {
  const char *letters, *named[2], *spatial;
} roles[ROLES] = {
    {"bf", {"input_batch_dimension", "input_feature_dimension"}, "input_spatial_dimensions"},
    {"io",
     {"kernel_input_feature_dimension", "kernel_output_feature_dimension"},
     "kernel_spatial_dimensions"},
    {"bf", {"output_batch_dimension", "output_feature_dimension"}, "output_spatial_dimensions"},
};

// Reads the next list like [b, 0, 1, f]. What it does not name stays -1, which the checks refuse.
static DimRoles parse_layout(const Op *op, const char **text, const char *letters, int rank) {
  DimRoles layout = {{2, {-1, -1}}, dims_repeat(-1, rank - 2)};
  const char *at = strchr(*text, '[');
  for (int position = 0; at && *at != ']'; position++, at = strpbrk(at, ",]")) {
    at += 1 + strspn(at + 1, " \t\r\n");
    long spatial = isdigit((unsigned char)*at) ? strtol(at, NULL, 10) : rank;
    bool is_named = *at == letters[0] || *at == letters[1];
    REQUIRE(op, is_named || spatial < rank - 2, "dim_numbers does not fit operands of rank %d",
            rank);
    *(is_named ? &layout.named.dims[*at == letters[1]] : &layout.spatial.dims[spatial]) = position;
  }
  REQUIRE(op, at, "dim_numbers must be like [b, 0, f]x[0, i, o]->[b, 0, f]");
  *text = at;
  return layout;
}

static void read_layouts(Op *op, DimRoles *layouts, int rank) {
  const char *text = attr_find(op, "dimension_numbers")->dialect;
  bool is_compact = text && !strchr(text, '=');
  if (!is_compact)
    attr_open(op, "dimension_numbers");
  for (int role = INPUT; role < ROLES; role++) {
    DimRoles *layout = &layouts[role];
    if (is_compact)
      *layout = parse_layout(op, &text, roles[role].letters, rank);
    else
      *layout = (DimRoles){
          {2, {attr_int_or(op, roles[role].named[0], 0), attr_int_or(op, roles[role].named[1], 0)}},
          attr_dims(op, roles[role].spatial)};
    REQUIRE(op, layout->spatial.rank == rank - 2, "%s must have %d entries", roles[role].spatial,
            rank - 2);
    dims_claim(op, "dim_numbers", &layout->spatial, rank,
               dims_claim(op, "dim_numbers", &layout->named, rank, 0));
  }
}

static const char *layout_keywords(const Op *op, const DimRoles *layouts) {
  Text text = text_create(op->context);
  for (int role = INPUT; role < ROLES; role++) {
    for (int i = 0; i < 2; i++)
      text_printf(&text, "%s=%" PRId64 ", ", roles[role].named[i], layouts[role].named.dims[i]);
    text_printf(&text, "%s=%s, ", roles[role].spatial, list_of(op, &layouts[role].spatial));
  }
  return text.data;
}

typedef struct GroupCounts {
  int64_t feature, batch;
} GroupCounts;

static GroupCounts read_groups(const Op *op, const Shape *input, const Shape *kernel) {
  GroupCounts groups = {attr_int_or(op, "feature_group_count", 1),
                        attr_int_or(op, "batch_group_count", 1)};
  REQUIRE(op, groups.feature > 0 && groups.batch > 0 && (groups.feature == 1 || groups.batch == 1),
          "the group counts must be positive, and one of them 1");
  REQUIRE(op,
          input->dims[BATCH] % groups.batch == 0 && input->dims[FEATURE] % groups.feature == 0 &&
              kernel->dims[KERNEL_OUT] % (groups.feature * groups.batch) == 0,
          "the group counts must divide the batch and the features");
  REQUIRE(op, input->dims[FEATURE] / groups.feature == kernel->dims[KERNEL_IN],
          "the input has %" PRId64 " features in a group, but the kernel takes %" PRId64,
          input->dims[FEATURE] / groups.feature, kernel->dims[KERNEL_IN]);
  return groups;
}

static Shape read_reversal(const Op *op, int count) {
  Shape reversal = attr_dims(op, "window_reversal");
  REQUIRE(op, !reversal.rank || reversal.rank == count, "window_reversal must have %d entries",
          count);
  reversal.rank = count;
  return reversal;
}

void print_convolution(Op *op) {
  const Shape *input = &operand(op, INPUT)->shape, *kernel = &operand(op, KERNEL)->shape;
  int rank = input->rank, spatial = rank - 2;
  REQUIRE(op, rank >= 2 && kernel->rank == rank, "its operands must have one rank, of at least 2");
  DimRoles layouts[ROLES];
  read_layouts(op, layouts, rank);
  Shape input_sizes = dims_pick(*input, layouts[INPUT].named);
  Shape kernel_sizes = dims_pick(*kernel, layouts[KERNEL].named);
  GroupCounts groups = read_groups(op, &input_sizes, &kernel_sizes);
  HloWindow window = {
      dims_pick(*kernel, layouts[KERNEL].spatial), attr_factors(op, "window_strides", spatial),
      attr_factors(op, "lhs_dilation", spatial), attr_factors(op, "rhs_dilation", spatial),
      attribute_or_operand(op, "padding", 2)};
  Shape base = dims_pick(*input, layouts[INPUT].spatial), reversal = read_reversal(op, spatial);
  Shape positions = window_positions(op, &window, &base), shape = {rank};
  shape.dims[layouts[OUTPUT].named.dims[BATCH]] = input_sizes.dims[BATCH] / groups.batch;
  shape.dims[layouts[OUTPUT].named.dims[FEATURE]] = kernel_sizes.dims[KERNEL_OUT];
  for (int i = 0; i < spatial; i++)
    shape.dims[layouts[OUTPUT].spatial.dims[i]] = positions.dims[i];
  yield_value(op, emit_tensor(op, "mhlo.convolution", values_range(op->operands, 0, 2),
                              declared_type(op)->dtype, &shape,
                              "window_strides=%s, padding=%s, lhs_dilation=%s, rhs_dilation=%s, "
                              "window_reversal=%s, %sfeature_group_count=%" PRId64
                              ", batch_group_count=%" PRId64,
                              list_of(op, &window.strides), padding_text(op, &window),
                              list_of(op, &window.base_dilations),
                              list_of(op, &window.window_dilations), list_of(op, &reversal),
                              layout_keywords(op, layouts), groups.feature, groups.batch));
  op->printer->writer.mac_count +=
      (double)shape_elements(&shape) *
      (double)(shape_elements(&window.sizes) * kernel_sizes.dims[KERNEL_IN]);
}
