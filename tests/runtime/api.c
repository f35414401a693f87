#include "runtime/errors.h"
#include "runtime/tonga.h"
#include "tests/runtime/model.h"

#include <criterion/criterion.h>
#include <pthread.h>
#include <string.h>

static TongaProgram *compile(void) {
  TongaProgram *program = NULL;
  TongaError *error = tonga_compile("model.mlir", MODEL, strlen(MODEL), NULL, &program);
  cr_assert_null(error, "%s", error ? tonga_error_text(error) : "");
  return program;
}

static void expect_error(TongaError *error, const char *code) {
  cr_assert_not_null(error);
  cr_expect_str_eq(tonga_error_code(error), code, "%s", tonga_error_text(error));
  tonga_error_destroy(error);
}

// Multiplies [[x, 0, 0], [0, 0, x]] by [[1, 2], [3, 4], [5, 6]].
static TongaError *run(const TongaProgram *program, const TongaOptions *options, float x,
                       float result[4]) {
  float a[] = {x, 0, 0, 0, 0, x}, b[] = {1, 2, 3, 4, 5, 6};
  TongaArray inputs[] = {{NULL, "float32", 2, (int64_t[]){2, 3}, a},
                         {NULL, "float32", 2, (int64_t[]){3, 2}, b}};
  TongaArray output = {NULL, "float32", 2, (int64_t[]){2, 2}, result};
  TongaReport *report = NULL;
  TongaError *error = tonga_run(program, options, inputs, 2, &output, 1, &report);
  tonga_report_destroy(report);
  return error;
}

static bool computes(const TongaProgram *program, float x) {
  float got[4], expected[] = {x + 1, 2 * x + 2, 5 * x + 3, 6 * x + 4};
  bool is_right = !run(program, NULL, x, got);
  for (int i = 0; is_right && i < 4; i++)
    is_right = got[i] == expected[i];
  return is_right;
}

Test(api, a_program_describes_itself_and_runs_again) {
  TongaProgram *program = compile();
  int count = 0;
  const TongaArray *inputs = tonga_program_inputs(program, &count);
  cr_expect(count == 2 && inputs[1].rank == 2 && inputs[1].shape[0] == 3);
  cr_expect_str_eq(inputs[1].dtype, "float32");
  cr_expect(computes(program, 2) && computes(program, -7));
  TongaReport *report = NULL;
  cr_assert_null(tonga_estimate(program, NULL, &report));
  tonga_program_destroy(program);
  cr_expect_gt(tonga_report_time_ns(report), 0);
  cr_expect(strstr(tonga_report_json(report), "\"target\": \"trn1\""));
  tonga_report_destroy(report);
}

Test(api, any_byte_but_zero_is_true) {
  const char *model = "func.func @main(%x: tensor<3xi1>) -> tensor<3xi32> {"
                      "%0 = stablehlo.convert %x : (tensor<3xi1>) -> tensor<3xi32>\n"
                      "return %0 : tensor<3xi32> }";
  TongaProgram *program = NULL;
  cr_assert_null(tonga_compile("model.mlir", model, strlen(model), NULL, &program));
  uint8_t flags[] = {0, 2, 255};
  int32_t counts[3];
  TongaArray input = {NULL, "bool", 1, (int64_t[]){3}, flags};
  TongaArray output = {NULL, "int32", 1, (int64_t[]){3}, counts};
  TongaReport *report = NULL;
  cr_assert_null(tonga_run(program, NULL, &input, 1, &output, 1, &report));
  cr_expect(counts[0] == 0 && counts[1] == 1 && counts[2] == 1 && flags[1] == 2);
  tonga_report_destroy(report);
  tonga_program_destroy(program);
}

Test(api, errors_have_a_code_and_a_place) {
  TongaProgram *program = NULL;
  TongaError *error = tonga_compile("cut.mlir", MODEL, strlen(MODEL) / 2, NULL, &program);
  cr_assert(error && !program);
  int line = 0;
  cr_expect_str_eq(tonga_error_location(error, &line, NULL), "cut.mlir");
  cr_expect_eq(line, 3);
  cr_expect(strstr(tonga_error_text(error), tonga_error_message(error)));
  tonga_error_destroy(error);
}

Test(api, arrays_and_options_are_checked) {
  TongaOptions *options = NULL;
  cr_assert_null(tonga_options_create(&options));
  expect_error(tonga_options_set(options, "speed", "high"), NCC_USAGE);
  expect_error(tonga_options_set(options, "O", "9"), NCC_USAGE);
  tonga_options_destroy(options);
  TongaProgram *program = compile();
  TongaReport *report = NULL;
  float data[6] = {0};
  TongaArray wide = {NULL, "float32", 2, (int64_t[]){2, 3}, data}, inputs[] = {wide, wide};
  expect_error(tonga_run(program, NULL, inputs, 1, &wide, 1, &report), NCC_ARRAY_COUNT);
  expect_error(tonga_run(program, NULL, inputs, 2, &wide, 1, &report), NCC_ARRAY_SHAPE);
  inputs[0].dtype = "int32";
  expect_error(tonga_run(program, NULL, inputs, 2, &wide, 1, &report), NCC_ARRAY_TYPE);
  tonga_program_destroy(program);
}

static bool cancel(void *data, const char *stage, double fraction) {
  (void)data, (void)stage, (void)fraction;
  return false;
}

Test(api, the_progress_callback_cancels) {
  TongaOptions *options = NULL;
  cr_assert_null(tonga_options_create(&options));
  tonga_options_on_progress(options, cancel, NULL);
  TongaProgram *program = NULL;
  expect_error(tonga_compile("model.mlir", MODEL, strlen(MODEL), options, &program), NCC_CANCELLED);
  program = compile();
  expect_error(run(program, options, 1, (float[4]){0}), NCC_CANCELLED);
  cr_expect(computes(program, 1));
  tonga_program_destroy(program);
  tonga_options_destroy(options);
}

Test(api, cancelled_options_stop_a_call) {
  TongaOptions *options = NULL;
  cr_assert_null(tonga_options_create(&options));
  tonga_options_cancel(options);
  TongaProgram *program = compile();
  expect_error(run(program, options, 1, (float[4]){0}), NCC_CANCELLED);
  tonga_program_destroy(program);
  tonga_options_destroy(options);
}

Test(api, arrays_are_compared_within_a_tolerance) {
  TongaArray got = {"y", "float32", 1, (int64_t[]){2}, (float[]){1, 2}};
  TongaArray expected = {NULL, "float64", 1, (int64_t[]){2}, (double[]){1, 2.01}};
  cr_expect_null(tonga_compare(&got, &expected, 0.01, 0));
  expect_error(tonga_compare(&got, &expected, -1, -1), NCC_MISMATCH);
  expected.shape = (int64_t[]){-2};
  expect_error(tonga_compare(&got, &expected, -1, -1), NCC_ARRAY_SHAPE);
}

typedef struct Worker {
  pthread_t thread;
  const TongaProgram *shared;
  float x;
  int right_answers;
} Worker;

enum { ROUNDS = 8 };

static void *work(void *data) {
  Worker *worker = data;
  for (int round = 0; round < ROUNDS; round++) {
    TongaProgram *own = NULL;
    tonga_error_destroy(tonga_compile("model.mlir", MODEL, strlen(MODEL), NULL, &own));
    worker->right_answers += own && computes(own, worker->x);
    worker->right_answers += worker->shared && computes(worker->shared, worker->x);
    tonga_program_destroy(own);
  }
  return NULL;
}

static void work_in_pairs(const TongaProgram *shared) {
  Worker workers[] = {{.shared = shared, .x = 3}, {.shared = shared, .x = -5}};
  for (int i = 0; i < 2; i++)
    cr_assert_eq(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
  for (int i = 0; i < 2; i++) {
    pthread_join(workers[i].thread, NULL);
    cr_expect_eq(workers[i].right_answers, shared ? 2 * ROUNDS : ROUNDS);
  }
}

Test(api, two_threads_compile_and_run_at_once) {
  work_in_pairs(NULL); // both also race to start the interpreter
  TongaProgram *shared = compile();
  work_in_pairs(shared);
  tonga_program_destroy(shared);
}
