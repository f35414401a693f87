// Compiles and runs a small matmul through the C API. After `cmake --install build`:
//
//   cc examples/c_api/matmul.c $(pkg-config --cflags --libs tonga) -o matmul && ./matmul
#include <stdio.h>
#include <string.h>
#include <tonga.h>

static const char MODEL[] =
    "func.func @main(%a: tensor<2x3xf32>, %b: tensor<3x2xf32>) -> tensor<2x2xf32> {\n"
    "  %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0]\n"
    "      : (tensor<2x3xf32>, tensor<3x2xf32>) -> tensor<2x2xf32>\n"
    "  return %0 : tensor<2x2xf32>\n"
    "}\n";

static TongaError *multiply(const TongaProgram *program) {
  float a[2][3] = {{1, 2, 3}, {4, 5, 6}}, b[3][2] = {{1, 0}, {0, 1}, {1, 1}}, c[2][2];
  const TongaArray *wanted = tonga_program_inputs(program, NULL);
  TongaArray inputs[] = {wanted[0], wanted[1]}, output = *tonga_program_outputs(program, NULL);
  inputs[0].data = a;
  inputs[1].data = b;
  output.data = c;
  TongaReport *report = NULL;
  TongaError *error = tonga_run(program, NULL, inputs, 2, &output, 1, &report);
  if (!error)
    printf("%g %g\n%g %g\n\n%s", c[0][0], c[0][1], c[1][0], c[1][1], tonga_report_text(report));
  tonga_report_destroy(report);
  return error;
}

int main(void) {
  TongaOptions *options = NULL;
  TongaProgram *program = NULL;
  TongaError *error = tonga_options_create(&options);
  if (!error)
    error = tonga_options_set(options, "target", "trn2");
  if (!error)
    error = tonga_compile("matmul.mlir", MODEL, strlen(MODEL), options, &program);
  if (!error)
    error = multiply(program);
  if (error)
    fprintf(stderr, "%s\n", tonga_error_text(error));
  int status = error != NULL;
  tonga_error_destroy(error);
  tonga_program_destroy(program);
  tonga_options_destroy(options);
  return status;
}
