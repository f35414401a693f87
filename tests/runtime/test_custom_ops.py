import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, emit, estimate, module, refusal, run, run_with_report, tonga

EXAMPLE = ROOT / "examples" / "custom_op"
MODEL = EXAMPLE / "model.mlir"
X = np.arange(-7, 8, dtype=np.float32).reshape(3, 5)


def build(source):
    subprocess.run(
        ["cc", "-shared", "-fPIC", source, "-o", "ops.so", "-Wl,--no-as-needed", "-lc"], check=True
    )
    return ["--custom-op", "ops.so"]


def test_the_example_runs_on_gpsimd():
    result = run_with_report(MODEL, X, flags=build(EXAMPLE / "leaky_relu.c"))
    assert (result.outputs[0] == 2 * np.where(X < 0, X / 8, X)).all()
    assert result.report["engines"]["gpsimd"]["busy_ns"] > 0
    assert estimate(MODEL)["cycles"] == result.report["cycles"]


def test_operands_results_and_attributes_make_the_signature():
    Path("ops.c").write_text("""
        void both(const int *a, const short *b, int *sum, float *scaled,
                  _Bool a_flag, signed char b_small, double c_wide) {
          for (int i = 0; i < 2; i++) {
            sum[i] = a[i] + b[i] + a_flag + b_small;
            scaled[i] = a[i] * c_wide;
          }
        }""")
    model = """func.func @main(%a: tensor<2xi32>, %b: tensor<2xi16>) -> (tensor<2xi32>, tensor<2xf32>) {
      %0:2 = stablehlo.custom_call @both(%a, %b) {api_version = 4 : i32,
          backend_config = {c_wide = 0.25 : f64, a_flag = true, b_small = -3 : i8}}
          : (tensor<2xi32>, tensor<2xi16>) -> (tensor<2xi32>, tensor<2xf32>)
      return %0#0, %0#1 : tensor<2xi32>, tensor<2xf32>
    }"""
    outputs = run(model, np.int32([10, 20]), np.int16([1, 2]), flags=build("ops.c"))
    assert [output.tolist() for output in outputs] == [[9, 20], [2.5, 5]]


@pytest.mark.parametrize("name", ["absent", "abort"])
def test_only_the_librarys_own_functions_are_bound(name):
    model = MODEL.read_text().replace("@leaky_relu", f"@{name}")
    assert "no given library exports it" in refusal(model, X, flags=build(EXAMPLE / "leaky_relu.c"))


def test_a_missing_library_is_named():
    assert "--custom-op LIB.so" in refusal(MODEL, X)
    assert "cannot load" in refusal(MODEL, X, flags=["--custom-op", "absent.so"])


def test_device_print_shows_values():
    model = """func.func @main(%x: tensor<2x2xi32>) -> tensor<2x2xi32> {
      %0 = stablehlo.negate %x : tensor<2x2xi32>
      stablehlo.custom_call @AwsNeuronDevicePrint(%0) {has_side_effect = true, backend_config = "%s:"}
          : (tensor<2x2xi32>) -> ()
      return %x : tensor<2x2xi32>
    }"""
    assert (
        "%s:\n[[-1, -2],\n [-3, -4]]\n" in run_with_report(model, np.int32([[1, 2], [3, 4]])).stdout
    )


def test_a_second_ctrl_c_ends_a_stuck_operator_and_leaves_no_file():
    Path("ops.c").write_text("""#include <signal.h>
        void leaky_relu(void) { for (;;) raise(SIGINT); }""")
    command = ["run", MODEL, "--random", "0", *build("ops.c"), "-o", "o.npz", "--trace", "t.json"]
    before = sorted(Path().iterdir())
    tonga(
        *command,
        status=-signal.SIGINT,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert sorted(Path().iterdir()) == before


@pytest.mark.parametrize(
    "definition",
    ["int leaky_relu = 1;", "const char leaky_relu[8] = {1};", "_Thread_local int leaky_relu;"],
)
def test_data_is_not_called(definition):
    Path("ops.c").write_text(definition)
    assert "as a function" in refusal(MODEL, X, flags=build("ops.c"))


def test_an_indirect_function_is_called():
    Path("ops.c").write_text("""
        static void chosen(const float *x, float *y) { for (int i = 0; i < 15; i++) y[i] = x[i]; }
        static void (*choose(void))(const float *, float *) { return chosen; }
        void leaky_relu(const float *, float *) __attribute__((ifunc("choose")));""")
    assert (run(MODEL, X, flags=build("ops.c"))[0] == 2 * X).all()


def test_any_byte_but_zero_in_a_result_is_true():
    Path("ops.c").write_text("void flags(char *y) { y[0] = 0, y[1] = 2, y[2] = -1; }")
    body = """%0 = stablehlo.custom_call @flags() : () -> tensor<3xi1>
      %1 = stablehlo.convert %0 : (tensor<3xi1>) -> tensor<3xi32>"""
    model = module(body, [], {"%1": "tensor<3xi32>"})
    assert run(model, flags=build("ops.c"))[0].tolist() == [0, 1, 1]


def test_a_function_of_doubles_is_not_given_floats():
    model = MODEL.read_text().replace("xf32>", "xf64>")
    flags = ["--demote-f64", *build(EXAMPLE / "leaky_relu.c")]
    assert "expects f64" in refusal(model, X, flags=flags)


# As jax.ffi.ffi_call prints input_output_aliases={1: 0}, and the layouts (1, 2, 0) and (2, 0, 1).
CUBE = "tensor<2x3x4xf32>"
IN_PLACE = module(
    f"""%0:2 = stablehlo.custom_call @update(%arg0, %arg1) {{
      operand_layouts = [dense<> : tensor<0xindex>, dense<[0, 2, 1]> : tensor<3xindex>],
      output_operand_aliases = [#stablehlo.output_operand_alias<output_tuple_indices = [0],
          operand_index = 1, operand_tuple_indices = []>],
      result_layouts = [dense<[0, 2, 1]> : tensor<3xindex>, dense<[1, 0, 2]> : tensor<3xindex>]
    }} : (tensor<f32>, {CUBE}) -> ({CUBE}, {CUBE})
    %1 = stablehlo.negate %arg1 : {CUBE}""",
    ["tensor<f32>", CUBE],
    {"%0#0": CUBE, "%0#1": CUBE, "%1": CUBE},
)


@pytest.mark.parametrize("stage", [None, "penguin", "isa", "bir"])
def test_aliases_and_layouts_are_honoured(stage):
    Path("ops.c").write_text("""
        void update(const float *step, float *x, float *same, float *count) {
          x[1] += *step;
          same[2] += *step;
          for (int i = 0; i < 24; i++) count[i] = i;
        }""")
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    model = emit(IN_PLACE, stage) if stage else IN_PLACE
    updated, count, negated = run(model, np.float32(100), x, flags=build("ops.c"))
    expected = x.copy()
    expected[1, 0, 0] += 100  # the first dimension is the innermost, and then the last
    expected[0, 0, 1] += 100
    np.testing.assert_array_equal(updated, expected)
    np.testing.assert_array_equal(
        count, np.fromfunction(lambda i, j, k: 6 * k + 3 * i + j, x.shape)
    )
    np.testing.assert_array_equal(negated, -x)
