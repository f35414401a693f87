#include "runtime/errors.h"
#include "runtime/tonga.h"
#include "tests/runtime/model.h"

#include <criterion/criterion.h>
#include <string.h>

static const char SQUARE[] =
    "func.func @main(%x: tensor<2x2xf32> {tf.aliasing_output = 0 : i32}, %y: tensor<2x2xf32>)"
    "    -> tensor<2x2xf32> {\n"
    "  %0 = stablehlo.multiply %x, %y : tensor<2x2xf32>\n"
    "  return %0 : tensor<2x2xf32>\n"
    "}\n";

static TongaProgram *compile(const void *model, size_t length) {
  TongaProgram *program = NULL;
  cr_assert_null(tonga_compile("model", model, length, NULL, &program));
  return program;
}

// The executable is the only holder of the program.
static TongaExecutable *load(TongaProgram *program, TongaInstance **instance) {
  TongaExecutable *executable = NULL;
  cr_assert_null(tonga_instance_create(NULL, 2, instance));
  cr_assert_null(tonga_load(program, NULL, *instance, (int[]){1}, &executable));
  tonga_program_destroy(program);
  return executable;
}

static TongaBuffer *put(TongaInstance *instance, int64_t rows, int64_t columns, float *data) {
  TongaBuffer *buffer = NULL;
  TongaArray array = {NULL, "float32", 2, (int64_t[]){rows, columns}, data};
  cr_assert_null(tonga_buffer_create(instance, 1, &array, &buffer));
  return buffer;
}

static void expect_values(const TongaBuffer *buffer, const float expected[4]) {
  float got[4];
  cr_assert_null(tonga_buffer_read(buffer, got));
  cr_expect_arr_eq(got, expected, sizeof got);
}

static void compile_bytes(void *program, const void *bytes, size_t length) {
  *(TongaProgram **)program = compile(bytes, length);
}

Test(device, a_serialized_program_runs_and_handles_go_in_any_order) {
  TongaProgram *original = compile(MODEL, strlen(MODEL)), *program = NULL;
  cr_assert_null(tonga_program_serialize(original, compile_bytes, &program));
  tonga_program_destroy(original);
  TongaInstance *instance = NULL;
  TongaExecutable *executable = load(program, &instance);
  TongaBuffer *inputs[] = {put(instance, 2, 3, (float[]){1, 0, 0, 0, 0, 1}),
                           put(instance, 3, 2, (float[]){1, 2, 3, 4, 5, 6})};
  cr_expect_eq(tonga_device_stat(instance, 1, TONGA_BYTES_IN_USE), 4 * (6 + 6 + 4));
  cr_expect_eq(tonga_device_stat(instance, 0, TONGA_BYTES_IN_USE), 0);
  tonga_instance_destroy(instance);
  TongaBuffer *output = NULL;
  cr_assert_null(tonga_execute(executable, NULL, TONGA_VALUES, inputs, NULL, &output, NULL));
  tonga_executable_destroy(executable);
  tonga_buffer_destroy(inputs[0]);
  tonga_buffer_destroy(inputs[1]);
  expect_values(output, (float[]){2, 4, 8, 10});
  tonga_buffer_destroy(output);
}

Test(device, an_output_takes_the_place_of_a_donated_input) {
  TongaInstance *instance = NULL;
  TongaExecutable *executable = load(compile(SQUARE, strlen(SQUARE)), &instance);
  cr_expect_eq(tonga_executable_donor(executable, 0), 0);
  float values[] = {1, 2, 3, 4};
  TongaBuffer *x = put(instance, 2, 2, values), *y = put(instance, 2, 2, values), *output = NULL;
  const bool donated[] = {true, false};
  TongaError *error = tonga_execute(executable, NULL, TONGA_VALUES, (TongaBuffer *[]){x, x},
                                    donated, &output, NULL);
  cr_assert(error && !output && !tonga_buffer_is_deleted(x));
  cr_expect_str_eq(tonga_error_code(error), NCC_BAD_BUFFER);
  tonga_error_destroy(error);
  const void *place = tonga_buffer_array(x)->data;
  cr_assert_null(tonga_execute(executable, NULL, TONGA_VALUES, (TongaBuffer *[]){x, y}, donated,
                               &output, NULL));
  cr_expect(tonga_buffer_is_deleted(x) && tonga_buffer_array(output)->data == place);
  expect_values(output, (float[]){1, 4, 9, 16});
  tonga_buffer_destroy(output);
  tonga_buffer_destroy(x);
  tonga_buffer_destroy(y);
  tonga_executable_destroy(executable);
  cr_expect_eq(tonga_device_stat(instance, 1, TONGA_BYTES_IN_USE), 0);
  tonga_instance_destroy(instance);
}
