"""Damages a compiled program as a hand edit might. The checker or the verifier must notice."""

import json
import random
import re
import subprocess

import numpy as np
import pytest
from harness import TONGA, emit, module

X, W, Y = "tensor<700x160xf32>", "tensor<160x600xf32>", "tensor<700x600xf32>"
MODEL = module(
    f"%0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : ({X}, {W}) -> {Y}\n"
    f"%1 = stablehlo.tanh %0 : {Y}\n"
    f"%2 = stablehlo.multiply %0, %1 : {Y}",
    [X, W],
    {"%2": Y},
)


@pytest.fixture(scope="module")
def compiled():
    # The waits of a slow path that never runs could all be removed unnoticed.
    return emit(MODEL, "bir", ["--no-exact-transposes"])


def records(node):
    """Every JSON object, outermost first."""
    if isinstance(node, dict):
        yield node
    for child in node.values() if isinstance(node, dict) else node:
        if isinstance(child, dict | list):
            yield from records(child)


def run_edited(folder, bir):
    """Return the error code, or the output's bytes."""
    (folder / "edited.json").write_text(json.dumps(bir))
    flags = ["--random", "0", "--check-hazards", "--threads", "1", "-o", "out.npz"]
    done = subprocess.run(
        [TONGA, "run", "edited.json", *flags],
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert done.returncode in (0, 1), done.stderr
    if done.returncode:
        return re.search(r"error (NCC_\w+):", done.stderr)[1]
    with np.load(folder / "out.npz") as saved:
        return saved["output0"].tobytes()


def test_each_removed_wait_is_caught_or_harmless(compiled, tmp_path):
    bir = json.loads(compiled)
    right = run_edited(tmp_path, bir)
    assert isinstance(right, bytes)
    caught = harmless = 0
    for waits in [record["on_wait"] for record in records(bir) if record.get("on_wait")]:
        for position in range(len(waits)):
            wait = waits.pop(position)
            outcome = run_edited(tmp_path, bir)
            waits.insert(position, wait)
            assert outcome == right or outcome[:8] == "NCC_EHAZ"
            caught += outcome != right
            harmless += outcome == right
    assert caught > harmless


def test_tiles_placed_on_each_other_are_caught(compiled, tmp_path):
    bir = json.loads(compiled)
    for record in records(bir):
        if record.get("type") == "SB":
            record["addr"] = 0
    assert run_edited(tmp_path, bir)[:8] == "NCC_EHAZ"


def numbers(node):
    """The container and key of every integer."""
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        if isinstance(child, dict | list):
            yield from numbers(child)
        elif type(child) is int:
            yield node, key


def test_any_changed_number_gives_a_result_or_a_coded_error(compiled, tmp_path):
    bir, choices = json.loads(compiled), random.Random(0)
    outcomes = set()
    for container, key in choices.sample(list(numbers(bir)), 40):
        old = container[key]
        container[key] = choices.choice([-1, 0, old + 1, 2 * old + 3, 2**31, 2**63 - 1, -(2**63)])
        outcomes.add(run_edited(tmp_path, bir)[:8])
        container[key] = old
    assert "NCC_EBVF" in outcomes
