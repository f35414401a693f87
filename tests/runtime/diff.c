#include "runtime/errors.h"
#include "runtime/tonga.h"
#include "tests/runtime/model.h"

#include <criterion/criterion.h>
#include <string.h>

static TongaError *diff_with_cast(const TongaOptions *first, TongaReport **report) {
  TongaOptions *second = NULL;
  cr_assert_null(tonga_options_create(&second));
  cr_assert_null(tonga_options_set(second, "auto-cast", "matmult"));
  float a[] = {1.003F, 0, 0, 0, 0, 1}, b[] = {1, 2, 3, 4, 5, 6};
  TongaArray inputs[] = {{NULL, "float32", 2, (int64_t[]){2, 3}, a},
                         {NULL, "float32", 2, (int64_t[]){3, 2}, b}};
  TongaError *error =
      tonga_diff("model.mlir", MODEL, strlen(MODEL), first, second, inputs, 2, 1e-4, -1, report);
  tonga_options_destroy(second);
  return error;
}

Test(diff, names_the_op_through_the_library) {
  TongaReport *report = NULL;
  cr_assert_null(diff_with_cast(NULL, &report));
  cr_expect(strstr(tonga_report_text(report), "where they part: dot_general.1 at model.mlir:3"));
  cr_expect(strstr(tonga_report_json(report), "\"outputs_part\": true"));
  cr_expect_gt(tonga_report_time_ns(report), 0);
  tonga_report_destroy(report);
}

static bool count_down(void *data, const char *stage, double fraction) {
  (void)fraction;
  return strcmp(stage, "simulating") != 0 || (*(int *)data)-- > 0;
}

// Some of these steps come while the second program waits on its thread.
Test(diff, can_be_cancelled_at_any_step) {
  TongaOptions *options = NULL;
  cr_assert_null(tonga_options_create(&options));
  TongaReport *report = NULL;
  int steps = 0;
  for (int left = 0; !report; left = ++steps) {
    tonga_options_on_progress(options, count_down, &left);
    TongaError *error = diff_with_cast(options, &report);
    cr_assert(report || !strcmp(tonga_error_code(error), NCC_CANCELLED));
    tonga_error_destroy(error);
  }
  cr_expect_gt(steps, 4);
  tonga_report_destroy(report);
  tonga_options_destroy(options);
}
