"""The host's part of a call, and the error band that a report gives."""

import pytest
from harness import emit, estimate, module, tonga, typed

SIZE = 1024
MATRIX, MATRIX_BYTES = typed((SIZE, SIZE)), 4 * SIZE * SIZE
SUM = module(f"%y = stablehlo.add %arg0, %arg1 : {MATRIX}", [MATRIX] * 2, {"%y": MATRIX})
HOST = ["--target", '{"dispatch_ns": 1000, "pcie_bytes_per_ns": 1}']


def copied_matrices(model, *flags):
    report = estimate(model, [*HOST, *flags])
    return round((report["end_to_end_ns"] - report["time_ns"] - 1000) / MATRIX_BYTES, 6)


def test_only_what_is_not_on_the_device_is_copied():
    assert copied_matrices(SUM) == 3
    assert copied_matrices(SUM, "--weights", "1:") == 2
    assert copied_matrices(emit(SUM, "bir", ["--weights", ":"])) == 1
    donated = SUM.replace(f"%arg0: {MATRIX}", f"%arg0: {MATRIX} {{tf.aliasing_output = 0 : i32}}")
    assert copied_matrices(donated) == 1


def matmul(rows):
    left, right = typed((rows, 4096), "bf16"), typed((4096, 4096), "bf16")
    body = f"%y = stablehlo.dot %arg0, %arg1 : ({left}, {right}) -> {left}"
    return module(body, [left, right], {"%y": left})


@pytest.mark.parametrize(
    ("model", "target", "kind", "is_validated"),
    [
        (matmul(4096), "inf2.xlarge", "matmul", True),
        (matmul(1), "trn1", "decode", True),
        (SUM, "trn1", "elementwise", False),
        (matmul(4096), "trn3", "matmul", False),
        (matmul(4096), '{"base": "inf2", "tensor_ghz": 2}', "matmul", False),
    ],
)
def test_a_report_gives_the_band_of_its_kind_and_chip(model, target, kind, is_validated):
    band = estimate(model, ["--target", target])["error_band"]
    assert band["kind"] == kind
    assert ("unvalidated" not in band["text"]) == is_validated == ("low" in band)
    assert not is_validated or band["low"] <= band["median"] <= band["high"]
    assert band["text"] in tonga("estimate", "-", "--target", target, input=model).stdout


def test_the_summary_names_throttling():
    for target, is_named in (("inf2", True), ('{"base": "inf2", "throttling": 0}', False)):
        summary = tonga("estimate", "-", "--target", target, input=matmul(4096)).stdout
        assert ("throttled for power" in summary) == is_named
