"""Every stage that `compile` writes runs again with the same bits and cycles."""

import json
from pathlib import Path

import numpy as np
import pytest
from harness import emit, refusal, run, run_with_report, tonga
from models import CONTROL_FLOW, SUBTRACT, TRANSFORMER, X, Y


def figures(result):
    report = {key: result.report[key] for key in ("target", "cycles", "instructions", "engines")}
    return report, [output.tobytes() for output in result.outputs]


@pytest.mark.parametrize("name", ["transformer", "control_flow"])
def test_round_trips(name):
    if name == "transformer":
        model, flags = TRANSFORMER / "model.mlir", ["--target", "trn2", "--auto-cast", "matmult"]
        inputs = list(np.load(TRANSFORMER / "inputs.npz").values())
    else:
        model, flags = Path("model.mlir"), ["-O0"]
        model.write_text(CONTROL_FLOW)
        inputs = [np.float32([1, 2, 3, 4]), np.int32(3)]
    direct = figures(run_with_report(model, *inputs, flags=flags))
    for stage in "penguin", "graph", "isa", "bir":
        Path(stage).mkdir()
        saved = Path(stage, "saved.json" if stage == "bir" else "saved.py")
        tonga("compile", model, "--emit", stage, "-o", saved, *flags)
        assert figures(run_with_report(saved, *inputs)) == direct, stage


@pytest.mark.parametrize("stage", ["penguin", "isa"])
def test_two_models_keep_their_constants_in_one_folder(stage):
    for name, first in ("a", "1.5"), ("it's", "2.5"):
        Path("model.mlir").write_text(CONTROL_FLOW.replace("1.5", first))
        tonga("compile", "model.mlir", "--emit", stage, "-o", f"{name}.py")
    inputs = np.zeros(4, np.float32), np.int32(1)
    assert [run(Path(name), *inputs)[0][0] for name in ("a.py", "it's.py")] == [-1.5, -2.5]


def test_nki_runs_again_with_the_same_bits():
    model, inputs = TRANSFORMER / "model.mlir", list(np.load(TRANSFORMER / "inputs.npz").values())
    tonga("compile", model, "--emit", "nki", "-o", "kernel.py", "--target", "trn2")
    again = run_with_report(Path("kernel.py"), *inputs)
    assert again.report["target"] == "trn2"
    assert (
        again.outputs[0].tobytes() == run(model, *inputs, flags=["--target", "trn2"])[0].tobytes()
    )


def test_bir_is_written_as_it_was_read():
    once = emit(CONTROL_FLOW, "bir")
    twice = emit(once, "bir")
    assert emit(twice, "bir") == twice
    assert len(twice.splitlines()) == len(once.splitlines())


def test_a_stage_cannot_go_back():
    tonga("compile", "model.mlir", "--emit", "isa", "-o", "isa.py")
    failed = tonga("compile", "isa.py", "--emit", "graph", "-o", "graph.py", status=1)
    assert "already past" in failed.stderr


def test_a_newer_or_cut_off_bir_is_refused():
    text = emit(SUBTRACT, "bir")
    assert "tonga_version" in refusal(json.dumps(json.loads(text) | {"tonga_version": 2}), X, Y)
    assert "not valid JSON" in refusal(text[:-20], X, Y)
    line = text[: text.index("DMACopy")].count("\n") + 1
    assert f"model.json:{line}:" in refusal(text.replace("DMACopy", "Teleport"), X, Y)
