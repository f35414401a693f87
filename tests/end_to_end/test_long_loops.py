"""Estimates that skip a loop's trips, against runs, which simulate every instruction."""

import numpy as np
import pytest
from harness import estimate, module, run_with_report

ROW = "tensor<2x8xf32>"
INDEX = "tensor<i32>"


def counted_loop(trips):
    body = f"""%zero = stablehlo.constant dense<0> : {INDEX}
      %r:2 = stablehlo.while(%i = %zero, %v = %arg0) : {INDEX}, {ROW} cond {{
        %n = stablehlo.constant dense<{trips}> : {INDEX}
        %c = stablehlo.compare LT, %i, %n : ({INDEX}, {INDEX}) -> tensor<i1>
        stablehlo.return %c : tensor<i1>
      }} do {{
        %one = stablehlo.constant dense<1> : {INDEX}
        %j = stablehlo.add %i, %one : {INDEX}
        %t = stablehlo.tanh %v : {ROW}
        %w = stablehlo.add %t, %arg0 : {ROW}
        stablehlo.return %j, %w : {INDEX}, {ROW}
      }}"""
    return module(body, [ROW], {"%r#1": ROW})


@pytest.mark.parametrize("target", ["trn1", "trn2"])
def test_an_estimate_reports_what_a_run_does(target):
    model, flags = counted_loop(50_000), ["--target", target]
    whole = run_with_report(model, np.ones((2, 8), np.float32), flags=flags).report
    skipped = estimate(model, flags)
    for key in ("time_ns", "instructions", "hbm_read_bytes", "hbm_write_bytes"):
        assert skipped[key] == whole[key]
    assert skipped["critical_path_ns"] == pytest.approx(whole["critical_path_ns"], rel=1e-4)
    for ours, theirs in zip(skipped["ops"], whole["ops"], strict=True):
        assert ours["time_ns"] == pytest.approx(theirs["time_ns"], rel=1e-4)
        assert ours["instructions"] == theirs["instructions"]


def test_a_loop_past_the_instruction_limit_is_estimated():
    short, long = (estimate(counted_loop(trips)) for trips in (10**6, 10**9))
    assert long["instructions"] > 2e9
    assert long["time_ns"] == pytest.approx(1000 * short["time_ns"], rel=1e-4)
