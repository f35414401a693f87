#include "penguin/verify/check.h"

#include <inttypes.h>
#include <string.h>

// Keeps the arithmetic on keywords far from overflow.
#define MAX_KEYWORD (INT64_C(1) << 56)

static void print_type(Text *text, DType dtype, const Shape *shape) {
  text_puts(text, dtype_name(dtype));
  dims_print(text, *shape);
}

static void print_types(Text *text, Tensor *const *tensors, int count) {
  for (int i = 0; i < count; i++) {
    text_puts(text, i ? ", " : "");
    print_type(text, tensors[i]->dtype, &tensors[i]->shape);
  }
}

void require_that(const OpCheck *check, bool holds, const char *rule) {
  if (holds)
    return;
  const TensorOp *op = &check->stmt->op;
  ScalarOp callable = callable_of(op);
  Text text = text_create(check->context);
  text_printf(&text, "%s(",
              callable < SCALAR_OP_COUNT ? scalar_op_info(callable)->callable
                                         : op_info(op->kind)->xla_op);
  print_types(&text, check->srcs, check->src_count);
  text_puts(&text, ") -> (");
  print_types(&text, check->dsts, check->dst_count);
  fail(check->context, check->stmt->location, NCC_BAD_OPERANDS, "%s) needs %s", text.data, rule);
}

void require_tensor(const OpCheck *check, const Tensor *tensor, DType dtype, const Shape *shape,
                    const char *role) {
  if (tensor->dtype == dtype && dims_equal(tensor->shape, *shape))
    return;
  Text rule = text_create(check->context);
  text_printf(&rule, "%s of ", role);
  print_type(&rule, dtype, shape);
  require_that(check, false, rule.data);
}

static bool is_optional_and_absent(const OpCheck *check, const char *name) {
  return !attribute_find(&check->stmt->op.attributes, name) &&
         !strstr(op_info(check->stmt->op.kind)->keywords, name);
}

Shape keyword_sizes(const OpCheck *check, const char *name, int count, int64_t least) {
  Shape sizes = {count};
  for (int i = 0; i < count; i++)
    sizes.dims[i] = least;
  if (!is_optional_and_absent(check, name))
    sizes = op_ints(check->context, check->stmt, name);
  bool fits = sizes.rank == count;
  for (int i = 0; i < sizes.rank; i++)
    fits &= sizes.dims[i] >= least && sizes.dims[i] >= -MAX_KEYWORD && sizes.dims[i] <= MAX_KEYWORD;
  if (!fits && least == INT64_MIN)
    require_that(check, false, context_format(check->context, "%d integers in %s", count, name));
  if (!fits)
    require_that(check, false,
                 context_format(check->context, "%d integers of %" PRId64 " or more in %s", count,
                                least, name));
  return sizes;
}

Shape keyword_axes(const OpCheck *check, const char *name, int rank, unsigned *seen) {
  if (is_optional_and_absent(check, name))
    return (Shape){0};
  Shape axes = op_ints(check->context, check->stmt, name);
  for (int i = 0; i < axes.rank; i++) {
    if (axes.dims[i] < 0 || axes.dims[i] >= rank || *seen >> axes.dims[i] & 1)
      require_that(
          check, false,
          context_format(check->context, "%s to be axes below %d, each used once", name, rank));
    *seen |= 1U << axes.dims[i];
  }
  return axes;
}

int keyword_axis(const OpCheck *check, const char *name, int rank) {
  int64_t axis = op_int(check->context, check->stmt, name);
  if (axis < 0 || axis >= rank)
    require_that(check, false,
                 context_format(check->context, "%s to be an axis below %d", name, rank));
  return (int)axis;
}

void require_regions(const OpCheck *check, int count) {
  if (check->stmt->op.regions.count != count)
    require_that(check, false, context_format(check->context, "%d regions", count));
}

void require_combiner(const OpCheck *check, int index, Tensor *const *like, int count) {
  const Region *region = check->stmt->op.regions.items[index];
  require_that(check, region->parameters.count == 2 * count && region->results.count == count,
               "a region with two parameters and a result for each value");
  for (int i = 0; i < 2 * count; i++)
    require_tensor(check, region->parameters.items[i], like[i % count]->dtype, &(Shape){0},
                   "a region parameter");
  for (int i = 0; i < count; i++)
    require_tensor(check, region->results.items[i], like[i]->dtype, &(Shape){0}, "a region result");
}

void require_comparator(const OpCheck *check, int index, int parameters) {
  const Region *region = check->stmt->op.regions.items[index];
  require_that(check, region->parameters.count == parameters && region->results.count == 1,
               "a comparator with two parameters for each value, and one result");
  for (int i = 0; i < parameters; i++)
    require_tensor(check, region->parameters.items[i], check->srcs[i / 2]->dtype, &(Shape){0},
                   "a comparator's parameter");
  require_tensor(check, region->results.items[0], DTYPE_BOOL, &(Shape){0}, "a comparator's result");
}
