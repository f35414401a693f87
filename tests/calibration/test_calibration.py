"""Holds the timing model to the accuracy that docs/accuracy.md claims, and to no less."""

import re
from dataclasses import replace

import pytest
from predict import estimate_file, load_measurements, predict_kernel
from publish import errors, held_out, published_files
from results import FITS, LIBRARY_KEYS, READ_ROWS, SOURCES, load_results

RESULTS = load_results()
ADVICE = "if the change is meant, run tests/calibration/calibrate.py"


def expect_claimed_errors(results, group):
    now, claimed = errors(held_out(results, group)), errors(held_out(RESULTS, group))
    assert now[0] <= claimed[0] and now[1] <= claimed[1], f"{group}: {ADVICE}"


def test_the_docs_and_the_reports_say_what_the_results_are():
    for path, text in published_files(RESULTS).items():
        assert path.read_text() == text, f"{path}: {ADVICE}"


def test_kernels_are_as_close_as_claimed():
    results = [predict_kernel(row, {}) for row in load_measurements()]
    expect_claimed_errors(results, "instruction")
    expect_claimed_errors(results, "kernel")
    recorded = {result.id: abs(result.ratio - 1) for result in RESULTS}
    assert [r.id for r in results if abs(r.ratio - 1) > recorded[r.id] + 0.02] == [], ADVICE


def nccom_test(op, ranks, size, lnc):
    """`size` is the larger of a rank's operand and result, and its `lnc` cores have a part each."""
    whole, part = (f"tensor<{size // 4 // lnc // n}xf32>" for n in (1, ranks))
    operand, result = (
        part if op == "all_gather" else whole,
        part if op == "reduce_scatter" else whole,
    )
    groups = [list(range(half, ranks * lnc, lnc)) for half in range(lnc)]
    attributes = {
        "all_reduce": "",
        "all_gather": "all_gather_dim = 0 : i64, ",
        "reduce_scatter": "scatter_dimension = 0 : i64, ",
        "all_to_all": f"split_dimension = 0 : i64, concat_dimension = 0 : i64, split_count = {ranks} : i64, ",
    }[op]
    adder = """({ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %c = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %c : tensor<f32> })"""
    return f"""module attributes {{mhlo.num_replicas = {ranks * lnc} : i32}} {{
      func.func @main(%x: {operand}) -> {result} {{
        %y = "stablehlo.{op}"(%x) {adder if "reduce" in op else ""}
          {{{attributes}replica_groups = dense<{groups}> : tensor<{lnc}x{ranks}xi64>}}
          : ({operand}) -> {result}
        return %y : {result}
      }}
    }}"""


def test_collectives_are_as_close_as_claimed(tmp_path):
    model, results = tmp_path / "model.mlir", []
    for result in held_out(RESULTS, "collective"):
        op, ranks, size = re.fullmatch(r"\w+-(\w+)-r(\d+)-(\d+)B", result.id).groups()
        model.write_text(nccom_test(op, int(ranks), int(size), 2 if result.target == "trn2" else 1))
        report = estimate_file(model, result.target, {}, "--lnc", "1")
        results.append(replace(result, tonga=sum(report["critical_path_ns"].values()) / 1e3))
    expect_claimed_errors(results, "collective")


@pytest.mark.parametrize("fit", FITS, ids=lambda fit: fit["keys"][0])
def test_each_fitted_constant_has_five_measurements(fit):
    rows = [result for result in RESULTS if re.fullmatch(fit["rows"], result.id)]
    assert len(rows) >= 5 * len(fit["keys"])


def test_every_source_is_accounted_for():
    fitted = {key for key, source in SOURCES.items() if "fitted" in source}
    assert fitted == {key for fit in FITS for key in fit["keys"]} | set(LIBRARY_KEYS)
    assert READ_ROWS.issubset(result.id for result in RESULTS)
