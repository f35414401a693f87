"""Insists that another build of Tonga gives the same bits and cycles as this one.

usage: other_host.py COMMAND..., such as qemu-aarch64 build-aarch64/tonga
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from elementwise import BINARY, UNARY, Program, float_pairs
from harness import ROOT, TONGA, bf16, run_arguments
from test_collectives import collective, ids, reducer

TYPES = "i1 i8 ui8 i16 i32 ui32 i64 ui64 f16 bf16 f8E4M3FN f8E5M2".split()  # noqa: SIM905


def float_functions():
    """Hosts differ in the NaNs that they make and pass on, and in conversions out of range."""
    x, y = float_pairs(600)
    x[-2:].view(np.uint32)[:] = 0x7F800001, 0xFFC12345
    program = Program(x, y)
    results = [program.op(name, "%arg0") for name in UNARY]
    for name in [*BINARY, "add", "multiply", "maximum", "minimum"]:
        results.append(program.op(name, "%arg0", "%arg1"))
    for value in "%arg0", program.op("subtract", "%arg0", "%arg1"):
        results += [program.op("convert", value, to=type_) for type_ in TYPES]
    infinity = program.constant("0x7F800000", "%arg0")
    results.append(program.op("subtract", infinity, infinity))  # which the compiler folds
    return program.text(*results), [x, y]


def all_reduce():
    x = np.stack(float_pairs(6))
    return collective("all_reduce", ids([[0, 1]]), x, x, reducer("add", "f32"), replicas=2), [x]


def transformer():
    folder = ROOT / "examples" / "transformer"
    with np.load(folder / "inputs.npz") as inputs:
        return folder / "model.mlir", list(inputs.values())


def kernel():
    x, w = np.random.default_rng(0).standard_normal((2, 128, 512), np.float32)
    return ROOT / "examples" / "nki_linear_gelu.py", [bf16(x[:, :128]), bf16(w), w[:1]]


def observe(command, model, inputs):
    with tempfile.TemporaryDirectory() as scratch:
        arguments = [*run_arguments(Path(scratch), model, inputs), "--json", "-"]
        done = subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        report = json.loads(done.stdout)
        with np.load(Path(scratch, "outputs.npz")) as outputs:
            seen = {name: array.tobytes() for name, array in outputs.items()}
    return seen | {key: report[key] for key in ("time_ns", "cycles", "instructions")}


def main(command):
    for case in float_functions, all_reduce, transformer, kernel:
        here, there = observe([TONGA], *case()), observe(command, *case())
        different = [name for name in here if here[name] != there[name]]
        assert not different, f"{case.__name__} differs in {different}"
        print(f"{case.__name__}: the same bits and cycles")


if __name__ == "__main__":
    main(sys.argv[1:])
