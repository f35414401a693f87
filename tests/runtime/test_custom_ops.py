import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, estimate, refusal, run, run_with_report, tonga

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
