#include "support/affine.h"

#include <criterion/criterion.h>

#include "support/numeric.h"

static Context *context;
static AffineAxis axes[2];
static const AffineExpr *i, *j;

static const AffineExpr *number(int64_t value) { return affine_constant(context, value); }

static void set_up(void) {
  context = context_create();
  axes[0] = (AffineAxis){0, "i", number(0), number(7), 1};
  axes[1] = (AffineAxis){1, "j", number(0), number(4), 1};
  i = affine_axis(context, &axes[0]);
  j = affine_axis(context, &axes[1]);
}

static void tear_down(void) { context_destroy(context); }

TestSuite(affine, .init = set_up, .fini = tear_down);

static const char *spell(const AffineExpr *expr) {
  Text text = text_create(context);
  affine_print(&text, expr);
  return text.data;
}

Test(affine, sums_have_one_form) {
  cr_assert(affine_equal(affine_add(context, i, j), affine_add(context, j, i)));
  cr_assert_str_eq(spell(affine_sub(context, affine_add(context, j, i), i)), "j");
  cr_assert_str_eq(spell(affine_add_scaled(context, number(-3), i, -2)), "-2*i - 3");
}

Test(affine, ranges_resolve_divisions_and_extrema) {
  const AffineExpr *flat = affine_add_scaled(context, j, i, 4);
  cr_assert_str_eq(spell(affine_floor_div(context, flat, 4)), "i");
  cr_assert_str_eq(spell(affine_modulo(context, flat, 4)), "j");
  cr_assert_str_eq(spell(affine_modulo(context, flat, 2)), "(j % 2)");
  cr_assert_str_eq(spell(affine_min(context, j, number(3))), "j");
  cr_assert_str_eq(spell(affine_max(context, j, number(2))), "max(2, j)");
}

static const AffineExpr *twice_j(const AffineAxis *axis, void *replaced) {
  return axis == replaced ? affine_scale(context, j, 2) : NULL;
}

Test(affine, substitution_simplifies) {
  const AffineExpr *half = affine_floor_div(context, i, 2);
  cr_assert_str_eq(spell(affine_map_axes(context, half, twice_j, &axes[0])), "j");
  cr_assert(affine_uses_axis(half, &axes[0]) && !affine_uses_axis(half, &axes[1]));
  cr_assert_eq(affine_registers(affine_min(context, half, affine_register(context, 3))), 1 << 3);
}

Test(affine, simplified_forms_keep_their_values_and_ranges) {
  for (int64_t scale = -9; scale <= 9; scale++) {
    for (int64_t divisor = 1; divisor <= 9; divisor++) {
      const AffineExpr *sum = affine_add_scaled(context, affine_offset(context, j, -5), i, scale);
      const AffineExpr *expr = affine_min(context, affine_floor_div(context, sum, divisor),
                                          affine_modulo(context, sum, divisor));
      for (int64_t point = 0; point < 28; point++) {
        int64_t at[] = {point / 4, point % 4}, plain = at[1] - 5 + scale * at[0];
        int64_t value = affine_evaluate(expr, &(AffineValues){at});
        cr_assert_eq(value, min64(floor_div(plain, divisor), floor_mod(plain, divisor)));
        cr_assert(value >= expr->range.low && value <= expr->range.high);
      }
    }
  }
}
